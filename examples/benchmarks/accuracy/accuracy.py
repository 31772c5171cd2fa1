"""Measure the EER, FAR and FRR on unseen impostors, with clean enrollment and degraded test recordings.

    python examples/benchmarks/accuracy/accuracy.py [DIRECTORY] [--noise DIRECTORY] [--campplus FILE]
        [--plot det.png]

For each phrase, each of three folds holds out a third of the speakers, who are the impostors in its trials.
"""

import re
import sys
from functools import cache
from pathlib import Path

import numpy as np
from _corpus import (
    add_network_options,
    format_percent,
    load_phrases,
    make_enrollment_folds,
    make_parser,
    print_table,
)
from sklearn.base import BaseEstimator, clone
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize

import skspeaker as sk

sys.path.append(str(Path(__file__).parents[1]))  # the baseline systems are shared with the speed benchmark
from speed.baselines import DefaultGmmUbm, compute_default_mfcc, extract_campplus_embedding


def extract_baseline_features(X):
    return [compute_default_mfcc(samples) for samples, _ in X]


@cache
def embed_with_baseline(sample_bytes):
    """Embed float32 samples. They are passed as bytes to be hashable, since three folds reuse them."""
    return extract_campplus_embedding(np.frombuffer(sample_bytes, np.float32), args.campplus)


def embed_batch_with_baseline(X):
    return np.array([embed_with_baseline(samples.tobytes()) for samples, _ in X])


class CosineScorer(BaseEstimator):
    """Cosine similarity to the mean of each speaker's L2-normalized embeddings."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = [normalize(X[y == speaker]).mean(axis=0) for speaker in self.classes_]
        return self

    def decision_function(self, X):
        return cosine_similarity(X, self.means_)


def make_full_band_system(*steps):
    return make_pipeline(sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24), *steps)


SYSTEMS = {
    "`SpeakerVerifier()`": sk.SpeakerVerifier(),
    "`make_default_system()`": sk.make_default_system(),
    "librosa + scikit-learn GMM-UBM": make_pipeline(
        FunctionTransformer(extract_baseline_features), DefaultGmmUbm()
    ),
    "Four-band covariance": make_pipeline(sk.SubbandMFCC(), sk.SubbandPCA(), sk.MappedWeightedFusion()),
    "Four-band GMM": make_pipeline(
        sk.SubbandMFCC(n_mels=40, n_mfcc=6), sk.MappedWeightedFusion(sk.GMMVerifier())
    ),
    "GMM": make_full_band_system(sk.GMMVerifier()),
    "HMM": make_full_band_system(sk.HMMVerifier()),
    "SVM": make_full_band_system(sk.SVMVerifier()),
    "i-vector + PLDA": make_full_band_system(sk.IVector(), sk.EmbeddingVerifier("plda")),
    "T-normalized DTW": make_full_band_system(sk.CohortNormalizer(sk.DTWVerifier())),
    "T-normalized VQ": make_full_band_system(sk.CohortNormalizer(sk.VQVerifier())),
}


def make_degradations(noise_directory):
    noise = sorted(noise_directory.iterdir()) if noise_directory else "pink"
    return {
        "440 Hz noise": sk.Degrade("narrowband", centre=437.5),
        "1250 Hz noise": sk.Degrade("narrowband", centre=1250),
        "Broadband noise": sk.Degrade(noise),
        "Telephone band": sk.Degrade(band=(300, 3400)),
        "Reverberation": sk.Degrade(rt60=0.4),
    }


def score_or_reject(model, X):
    """Return `decision_function`, with the lowest score for a recording that the VAD rejects."""
    is_usable, scores = np.ones(len(X), bool), np.full((len(X), len(model.classes_)), -1e9)
    while True:
        indices = np.flatnonzero(is_usable)
        try:
            scores[indices] = model.decision_function([X[index] for index in indices])
        except sk.UnusableRecording as error:
            is_usable[indices[error.index]] = False
        else:
            return scores


def score_trials(system, phrase, test_sets):
    """Return (is_target, scores) for each of `test_sets`, pooled over the folds."""
    results = [([], []) for _ in test_sets]
    for enrolled in make_enrollment_folds(phrase):
        model = clone(system).fit(*phrase.select_enrollment(enrolled))
        is_target = phrase.y_test[:, None] == model.classes_
        is_included = is_target | ~np.isin(phrase.y_test, enrolled)[:, None]
        for (y_true, scores), X in zip(results, test_sets, strict=True):
            y_true.extend(is_target[is_included])
            scores.extend(score_or_reject(model, X)[is_included])
    return [(np.array(y_true), np.array(scores)) for y_true, scores in results]


parser = make_parser(__doc__)
parser.add_argument("--noise", type=Path, help="directory of noise recordings (default: pink noise)")
add_network_options(parser)
parser.add_argument("--plot", help="output file for the DET curves of the clean trials")
parser.add_argument("--only", default="", help="evaluate only the systems whose name matches this regex")
args, phrases = parser.parse_args(), load_phrases(parser)
if args.campplus:
    network = sk.NeuralEmbedding("campplus", path=args.campplus)
    SYSTEMS = {
        '`SpeakerVerifier(embedding="campplus")`': sk.SpeakerVerifier(
            embedding=network, reference=args.reference
        ),
        "`NeuralEmbedding` with cosine scoring": make_pipeline(network, sk.EmbeddingVerifier("cosine")),
        "CAM++ alone": make_pipeline(FunctionTransformer(embed_batch_with_baseline), CosineScorer()),
    } | SYSTEMS

SYSTEMS = {name: system for name, system in SYSTEMS.items() if re.search(args.only, name)}
degradations = make_degradations(args.noise)
phrase_test_sets = [
    [phrase.X_test, *(degradation.transform(phrase.X_test) for degradation in degradations.values())]
    for phrase in phrases
]
rows, decision_rows, curves = [], [], {}
for name, system in SYSTEMS.items():
    results = [
        score_trials(system, phrase, test_sets)
        for phrase, test_sets in zip(phrases, phrase_test_sets, strict=True)
    ]
    eers = np.array(
        [[sk.equal_error_rate(*labeled_scores) for labeled_scores in result] for result in results]
    )
    rows.append([name, *map(format_percent, eers.T), format_percent(eers[:, 1:])])
    pooled = [
        tuple(map(np.concatenate, zip(*condition, strict=True))) for condition in zip(*results, strict=True)
    ]
    curves[name] = pooled[0]
    if isinstance(system, sk.SpeakerVerifier):
        decision_rows.append(
            [name, "FAR", *(format_percent(scores[~y_true] > 0) for y_true, scores in pooled)]
        )
        decision_rows.append(
            [name, "FRR", *(format_percent(scores[y_true] <= 0) for y_true, scores in pooled)]
        )
print_table("Equal error rates", ["System", "Clean", *degradations, "Mean degraded"], rows)
print_table("FAR and FRR", ["System", "Metric", "Clean", *degradations], decision_rows)

if args.plot:
    from skspeaker.plots import DetCurveDisplay

    ax = None
    for name in [label for label in curves if label.startswith(("`SpeakerVerifier", "librosa"))]:
        ax = DetCurveDisplay.from_predictions(*curves[name], name=name.strip("`"), ax=ax).ax_
    ax.figure.savefig(args.plot, dpi=100, bbox_inches="tight")
