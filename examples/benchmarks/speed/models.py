"""verifiers and fusions, on features."""

from functools import cache

import baselines
import numpy as np
from harness import measure_speedup, register_case, scale_count
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity
from workloads import concatenate_by_speaker, get_joined_frames, make_features

import skspeaker as sk

#: The number of test recordings, their length in seconds, and the number of speakers.
SHAPES = {
    "one short, 2 speakers": (1, 0.5, 2),
    "one short, 5,000 speakers": (1, 0.5, 5000),
    "one long, 2 speakers": (1, 600, 2),
    "10,000 short, 2 speakers": (10_000, 0.5, 2),
}
MAX_BASELINE_SPEAKERS = 50


def fit_k_means(X, y):
    return [
        KMeans(32, init="random", n_init=1, max_iter=10, random_state=0).fit(frames)
        for frames in concatenate_by_speaker(X, y)
    ]


def make_gmm_baseline(X, y, X_test):
    baseline, frames = baselines.GmmUbm().fit(get_joined_frames(X), y), get_joined_frames(X_test)
    return lambda: baseline.decision_function(frames)


def make_covariance_baseline(X, y, X_test):
    speakers = baselines.compute_band_covariances(X[::2])
    return lambda: baselines.compute_log_det_distances(X_test, speakers)


def make_vq_baseline(X, y, X_test):
    codebooks, arrays = (
        np.array([clustering.cluster_centers_ for clustering in fit_k_means(X, y)]),
        get_joined_frames(X_test),
    )
    norms = (codebooks**2).sum(axis=2, keepdims=True)

    def score():
        frames, average = baselines.stack_frames(arrays)
        return [
            average((norm - 2 * codebook @ frames.T).min(axis=0))
            for codebook, norm in zip(codebooks, norms, strict=True)
        ]

    return score


SCORING_BASELINES = {
    "CovarianceVerifier": ("pyRiemann, batched", make_covariance_baseline),
    "GMMVerifier": ("`score_samples` per speaker", make_gmm_baseline),
    "VQVerifier": ("one NumPy product per speaker", make_vq_baseline),
}


def time_scoring(name, n_tests, seconds, n_speakers):
    n_tests, n_speakers = (count if count <= 2 else scale_count(count) for count in (n_tests, n_speakers))
    seconds = seconds if seconds < 1 else scale_count(seconds)
    (X, y), (X_test, _) = make_features(n_speakers, 2), make_features(n_tests, 1, seconds)
    model, baseline_tests = getattr(sk, name)().fit(X, y), X_test[:2000]
    # pyRiemann takes all the speakers in one call, so its cost is not linear in them.
    n_baseline_speakers = (
        n_speakers if name == "CovarianceVerifier" else min(n_speakers, MAX_BASELINE_SPEAKERS)
    )
    return measure_speedup(
        f"{n_tests:,} x {seconds:g} s, {n_speakers:,} speakers",
        lambda: model.decision_function(X_test),
        SCORING_BASELINES[name][1](
            X[: 2 * n_baseline_speakers], y[: 2 * n_baseline_speakers], baseline_tests
        ),
        target=1 if name == "VQVerifier" else 2,
        work_fraction=n_baseline_speakers / n_speakers * len(baseline_tests) / n_tests,
    )


for name, (baseline_name, _) in SCORING_BASELINES.items():
    for label, shape in SHAPES.items():
        register_case(f"`{name}.decision_function`, {label}", baseline_name, name, *shape)(time_scoring)


@register_case("`VQVerifier.fit`", "`KMeans` per speaker", sk.VQVerifier(), fit_k_means)
@register_case(
    "`CovarianceVerifier.fit`",
    "NumPy",
    sk.CovarianceVerifier(),
    lambda X, y: baselines.compute_band_covariances(X),
)
def time_fit(model, run_baseline):
    X, y = make_features(scale_count(100), 6)
    return measure_speedup(
        f"{len(X):,} x 1 s, {y[-1] + 1:,} speakers", lambda: model.fit(X, y), lambda: run_baseline(X, y)
    )


@cache
def make_embeddings(n_speakers):
    X, y = make_features(n_speakers, 2)
    return sk.TimeSegments().fit_transform(X), y


@register_case("`EmbeddingVerifier.decision_function`, cosine, many", "`cosine_similarity`", 1000)
@register_case("`EmbeddingVerifier.decision_function`, cosine, one", "`cosine_similarity`", 1)
def time_cosine_scoring(n_tests):
    X, y = make_embeddings(scale_count(5000))
    model, means, X_test = (
        sk.EmbeddingVerifier().fit(X, y),
        X[::2] + X[1::2],
        X[: scale_count(n_tests) if n_tests > 1 else 1],
    )
    size = f"{len(X_test):,} x {len(means):,} speakers"
    return measure_speedup(
        size, lambda: model.decision_function(X_test), lambda: cosine_similarity(X_test, means), target=1
    )


@register_case("`EmbeddingVerifier`, PLDA, fit and score", "`LinearDiscriminantAnalysis`")
def time_plda():
    X, y = make_embeddings(scale_count(1000))
    run_skspeaker, run_baseline = (
        lambda model=model: model.fit(X, y).decision_function(X)
        for model in (sk.EmbeddingVerifier("plda"), LinearDiscriminantAnalysis())
    )
    return measure_speedup(f"{len(X):,} x {y[-1] + 1:,} speakers", run_skspeaker, run_baseline, target=1)


@register_case("`MappedWeightedFusion.decision_function`", "pyRiemann, batched, and a weighted sum")
def time_band_fusion():
    X, y = make_features(scale_count(100), 6)
    model, speakers = sk.MappedWeightedFusion().fit(X, y), baselines.compute_band_covariances(X[::6])
    return measure_speedup(
        f"{len(X):,} x {len(speakers):,} speakers",
        lambda: model.decision_function(X),
        lambda: baselines.compute_log_det_distances(X, speakers) @ np.full(4, 0.25),
    )


def time_meta_estimator(wrapper, members):
    """Measure the overhead of the held-out or cohort scoring of `wrapper`, relative to its `members`."""
    X, y = make_features(scale_count(50), 5)
    return measure_speedup(
        f"{len(X):,} x {y[-1] + 1:,} speakers",
        lambda: wrapper.fit(X, y).decision_function(X),
        lambda: [member.fit(X, y).decision_function(X) for member in members],
        target=None,
    )


GMM, COVARIANCE, VQ = sk.GMMVerifier(), sk.CovarianceVerifier(), sk.VQVerifier()
for name, (wrapper, members) in {
    "MappedWeightedFusion(GMMVerifier())": (sk.MappedWeightedFusion(GMM), [GMM]),
    'MappedWeightedFusion(weights="search")': (sk.MappedWeightedFusion(weights="search"), [COVARIANCE]),
    "CohortNormalizer(VQVerifier())": (sk.CohortNormalizer(VQ), [VQ]),
    'CohortNormalizer(VQVerifier(), "s")': (sk.CohortNormalizer(VQ, "s"), [VQ]),
    "ScoreFusion": (sk.ScoreFusion([("gmm", GMM), ("covariance", COVARIANCE)]), [GMM, COVARIANCE]),
}.items():
    register_case(f"`{name}`, fit and score", "the inner verifiers alone", wrapper, members)(
        time_meta_estimator
    )
