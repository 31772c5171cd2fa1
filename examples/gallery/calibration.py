"""
DET curves and calibration
==========================

A DET curve measures *discrimination*: how well the scores separate targets from impostors.
*Calibration* determines whether a threshold can be set on those scores before any test data is seen.
"""

# %%
# Held-out trials
# ---------------
# ``cross_val_trials`` scores each held-out recording against each enrolled speaker, with one row per trial.
import matplotlib.pyplot as plt
import numpy as np
from _data import load_speech
from scipy.stats import norm
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.metrics import cllr, min_cllr
from skspeaker.plots import DetCurveDisplay, ScoreDistributionDisplay

X, y = load_speech(n_speakers=24, n_recordings=9, duration=0.8, snr=10)
systems = {
    "SpeakerVerifier": sk.SpeakerVerifier(),
    "GMM": make_pipeline(sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24), sk.GMMVerifier()),
    "Four-band covariance": make_pipeline(sk.SubbandMFCC(), sk.MappedWeightedFusion()),
}
system_trials = {name: sk.cross_val_trials(system, X, y) for name, system in systems.items()}

# %%
# DET curves
# ----------
# A detection error trade-off (DET) curve plots the false reject rate (FRR) against the false accept rate
# (FAR) at every threshold. The bottom left is best, and the dot marks the equal error rate (EER). Normally
# distributed scores give a straight line. Only unseen impostors are included, since the model was trained
# on the enrolled speakers.
figure, ax = plt.subplots(figsize=(5.5, 5.5), layout="constrained")
for name, trials_table in system_trials.items():
    DetCurveDisplay.from_trials(trials_table, impostors="unseen", name=name, ax=ax)

# %%
# Score distributions
# -------------------
# An application uses one operating point. ``SpeakerVerifier`` calibrates its scores so that a threshold of 0
# should give a FAR of at most 1%. The other two systems' scores are uncalibrated.
trials = system_trials["SpeakerVerifier"]
ScoreDistributionDisplay.from_trials(trials, impostors="unseen", name="SpeakerVerifier")

# %%
# Measured FAR and the FAR setting
# --------------------------------
# Scores are in standard deviations of impostor scores, so changing ``false_accept_rate`` only shifts the
# threshold and needs no refit. The setting is met where the FAR curve is on or below the dotted line.
# With so few speakers, one similar pair can raise the left end of that curve.
impostor_scores, target_scores = trials.score[trials.is_unseen], trials.score[trials.is_target]
far_settings = np.geomspace(0.001, 0.3, 60)
thresholds = norm.isf(far_settings) - norm.isf(0.01)
far_percent = [100 * np.mean(impostor_scores > threshold) for threshold in thresholds]
frr_percent = [100 * np.mean(target_scores <= threshold) for threshold in thresholds]

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.plot(100 * far_settings, 100 * far_settings, ":", color="0.4", label="FAR setting")
ax.plot(100 * far_settings, far_percent, "C1", label=f"FAR, of {len(impostor_scores):,} non-target trials")
ax.plot(100 * far_settings, frr_percent, "C0", label=f"FRR, of {len(target_scores):,} target trials")
ax.set(xscale="log", xlabel="false_accept_rate (%)", ylabel="Measured (%)")
ax.set_yscale("symlog", linthresh=0.1, linscale=0.3)
ax.set_ylim(-0.02, 200)
for axis in (ax.xaxis, ax.yaxis):
    axis.set_major_formatter("{x:g}")
ax.legend(loc="upper center")
plt.show()

# %%
# Log-likelihood-ratio cost
# -------------------------
# ``cllr`` is the cost of the log-likelihood ratios in bits: 0 is perfect, and 1 is uninformative.
# ``min_cllr`` is the cost after optimal recalibration, so their difference is the calibration loss.
# The :doc:`system description </system>` defines the calibration, which was trained on real speech.
is_included = trials.is_target | trials.is_unseen
for metric in (cllr, min_cllr):
    print(f"{metric.__name__}: {metric(trials.is_target[is_included], trials.llr[is_included]):.2f}")
