"""
From embeddings to minDCF
=========================

A back end scores a trial list from speaker embeddings. This one has the usual stages: LDA, centering, length
normalization, PLDA, adaptive S-norm (AS-norm), and calibration with quality measures.
"""

# %%
# Embeddings
# ----------
# They come from the built-in network here. For another toolkit's, use
# ``embeddings, y = load_kaldi_embeddings("exp/xvectors")``. Every second speaker trains the back end and
# is in the cohort, and the others are in the trials.
import matplotlib.pyplot as plt
import numpy as np
from _data import load_speech
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import skspeaker as sk
from skspeaker.datasets import Trials, compute_quality_measures, score_trial_list
from skspeaker.metrics import cllr, detection_cost, equal_error_rate, min_cllr, min_detection_cost
from skspeaker.plots import DetCurveDisplay

X, y = load_speech(n_speakers=26, n_recordings=10, duration=0.8, snr=15)
embeddings = sk.XVector().transform(X)
names = [f"utterance-{index}" for index in range(len(X))]
embedding_by_name = dict(zip(names, embeddings, strict=True))
is_training = np.isin(y, np.unique(y)[::2])
cohort = embeddings[is_training]


# %%
# Trial lists
# -----------
# ``load_trials`` reads a list from a file. These two have all pairs of their recordings: the development
# list trains the calibration, and the evaluation list measures it. They share speakers only because
# there are so few. For a result to publish, use different speakers.
def make_trials(indices):
    enroll_index, test_index = np.triu_indices(len(indices), 1)
    list_names = [names[index] for index in indices]
    is_target = y[indices][enroll_index] == y[indices][test_index]
    return Trials(list_names, list_names, enroll_index, test_index, is_target)


trial_indices = np.flatnonzero(~is_training)
development, evaluation = make_trials(trial_indices[::2]), make_trials(trial_indices[1::2])

# %%
# LDA, PLDA and AS-norm
# ---------------------
# The back end is a Pipeline. ``as_verifier`` passes ``background`` through its steps, and
# ``cohort="background"`` makes all of those embeddings the cohort.
n_top = len(cohort) // 2


def make_backend(verifier):
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.5)
    # Two speakers yield one LDA dimension, which length normalization would reduce to its sign.
    normalizer = Normalizer() if len(set(y[is_training])) > 2 else "passthrough"
    return sk.as_verifier(make_pipeline(lda, StandardScaler(with_std=False), normalizer, verifier))


plda = sk.EmbeddingVerifier("plda")
systems = {
    "Cosine": sk.EmbeddingVerifier("cosine"),
    "LDA, PLDA": make_backend(plda),
    "LDA, PLDA, AS-norm": make_backend(sk.CohortNormalizer(plda, "as", cohort="background", n_top=n_top)),
}
for system in systems.values():
    system.fit(embeddings[is_training], y[is_training], background=cohort)
scores = {name: score_trial_list(system, evaluation, embedding_by_name) for name, system in systems.items()}


# %%
# Calibration and fusion
# ----------------------
# ``ScoreCalibrator`` maps columns of scores and quality measures to log-likelihood ratios (LLRs).
# With so few development trials, it needs a stronger penalty than the default.
def compute_columns(trials):
    fused_systems = [systems["Cosine"], systems["LDA, PLDA, AS-norm"]]
    columns = [score_trial_list(system, trials, embedding_by_name) for system in fused_systems]
    measures = compute_quality_measures(trials, embeddings=embedding_by_name, cohort=cohort, n_top=n_top)
    return np.column_stack([*columns, measures])


calibrator = sk.ScoreCalibrator(p_target=0.05, alpha=0.01)
calibrator.fit(compute_columns(development), development.y_true)
llrs = scores["Calibrated fusion"] = calibrator.decision_function(compute_columns(evaluation))

# %%
# Results
# -------
# The EER and minDCF measure discrimination. The actual DCF and Cllr need LLRs, and exceed their minima
# by the calibration loss. LDA and PLDA need far more speakers than these to outperform cosine scoring.
is_target = evaluation.y_true
figure, ax = plt.subplots(figsize=(5.5, 5.5), layout="constrained")
for name, values in scores.items():
    eer, min_dcf = equal_error_rate(is_target, values), min_detection_cost(is_target, values, p_target=0.05)
    print(f"{name:20} EER {eer:6.2%}  minDCF(0.05) {min_dcf:.3f}")
    DetCurveDisplay.from_predictions(is_target, values, name=name, ax=ax)
print(f"Actual DCF(0.05) {detection_cost(is_target, llrs, p_target=0.05):.3f}")
print(f"Cllr {cllr(is_target, llrs):.3f}, minCllr {min_cllr(is_target, llrs):.3f}")
plt.show()
