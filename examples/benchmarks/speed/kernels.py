"""the numerical core, through the public methods."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import baselines
import numpy as np
from dtaidistance import dtw_ndim
from harness import Result, measure_speedup, register_case, scale_count, settings
from hmmlearn.hmm import GMMHMM
from numba.core.codegen import get_host_cpu_features
from sklearn.svm import SVC
from workloads import concatenate_by_speaker, get_joined_frames, make_clips, make_features

from skspeaker import CovarianceVerifier, DTWVerifier, GMMVerifier, HMMVerifier, SubbandMFCC, SVMVerifier
from skspeaker.datasets import make_speakers

N_STATES, N_GAUSSIANS, N_HMM_ITER = 8, 4, 10
logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it logs a warning for every small model


@register_case("`SubbandMFCC.transform`, 60 s clips", "librosa `mfcc` + `delta`, batched or not", 8, 60, 2)
@register_case("`SubbandMFCC.transform`, 1 s clips", "librosa `mfcc` + `delta`, batched or not", 400, 1, 4)
def time_mfcc(count, seconds, target):
    X, size = make_clips(count, seconds)
    waveforms, front_end = [samples for samples, _ in X], baselines.make_matching_front_end()
    baseline_calls = (
        lambda: baselines.compute_batched_mfcc(waveforms),
        lambda: [baselines.compute_mfcc(samples) for samples in waveforms],
    )
    return measure_speedup(size, lambda: front_end.transform(X), *baseline_calls, target=target)


@register_case("`CovarianceVerifier.decision_function`", "pyRiemann `distance_logdet`, batched")
def time_covariance_scoring():
    n_speakers = scale_count(1000)
    X, y = make_features(n_speakers, 2)
    model, speakers = CovarianceVerifier().fit(X[::2], y[::2]), baselines.compute_band_covariances(X[::2])
    X_test = X[1::2]
    return measure_speedup(
        f"{n_speakers:,} recordings x {n_speakers:,} speakers, 4 bands of 7",
        lambda: model.decision_function(X_test),
        lambda: baselines.compute_log_det_distances(X_test[:30], speakers),
        target=20,
        work_fraction=len(X_test[:30]) / n_speakers,
    )


@register_case("`GMMVerifier.fit`, enrollment included", "`GaussianMixture`, float32, background model only")
def time_gmm_fit():
    X, y = make_features(scale_count(100), 6)
    frames = np.concatenate(get_joined_frames(X))
    frames /= frames.std(axis=0)
    return measure_speedup(
        f"{len(frames):,} frames, 64 components, {baselines.N_ITER} iterations",
        lambda: baselines.make_matching_gmm(64).fit(X, y),
        lambda: baselines.make_gaussian_mixture(64).fit(frames),
        target=5,
    )


@register_case("`GMMVerifier.decision_function`", "`score_samples` per speaker, float32")
def time_gmm_scoring():
    n_speakers = scale_count(200)
    X, y = make_features(n_speakers, 2)
    model, baseline = (
        baselines.make_matching_gmm(64).fit(X[::2], y[::2]),
        baselines.GmmUbm(64).fit(get_joined_frames(X[::2]), y[::2]),
    )
    X_test, frames, n_scored = X[1::2], get_joined_frames(X[1::2]), min(n_speakers, 39)
    return measure_speedup(
        f"{n_speakers:,} recordings x {n_speakers:,} speakers, 64 components",
        lambda: model.decision_function(X_test),
        lambda: baseline.decision_function(frames, n_scored),
        target=15,
        work_fraction=(n_scored + 1) / (n_speakers + 1),  # the background model is scored once
    )


@register_case("`GMMVerifier` EER with the default `n_best`", "`n_best=None`")
def measure_n_best_eer():
    X, y = make_speakers(scale_count(200), 8, snr=15)  # text-independent and noisy, for a nonzero EER
    X = SubbandMFCC().transform(X)
    models = GMMVerifier(64), GMMVerifier(64, n_best=None)
    fast, exact = (100 * (1 - model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])) for model in models)
    size, gap = f"{len(X) // 2:,} recordings x {y[-1] + 1:,} speakers", fast - exact
    return Result(size, f"{fast:.2f}%", f"{exact:.2f}%", f"{gap:+.2f} point", "within 0.1", abs(gap) <= 0.1)


@register_case("`DTWVerifier.decision_function`", "dtaidistance's C distance matrix")
def time_dtw_scoring():
    X, y = make_features(scale_count(50), 5)
    model, X_test = DTWVerifier("euclidean").fit(X, y), X[::5]
    n_baseline_tests = min(len(X_test), 10)
    # The C implementation of dtaidistance requires float64.
    series = [array.astype(float) for array in get_joined_frames(X_test[:n_baseline_tests] + X)]
    block = (0, n_baseline_tests), (n_baseline_tests, len(series))
    return measure_speedup(
        f"{len(X_test):,} recordings x {len(X):,} templates",
        lambda: model.decision_function(X_test),
        lambda: dtw_ndim.distance_matrix_fast(series, block=block, compact=True, parallel=False),
        target=10,
        work_fraction=n_baseline_tests / len(X_test),
    )


@register_case("`DTWVerifier.decision_function`, compiled for AVX2", "dtaidistance's C distance matrix")
def time_dtw_scoring_avx2():
    """Run in a subprocess, since numba selects its target CPU at import."""
    if "+avx512f" not in get_host_cpu_features():
        return Result("skipped: this CPU has no AVX-512 to disable")
    if settings.quick:
        return Result("skipped with --quick")
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    program = (
        f"import json, kernels; kernels.settings.scale = {settings.scale}; "
        "print(json.dumps(kernels.time_dtw_scoring()))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, env=os.environ | haswell
    )
    return Result(*json.loads(output))


def make_matching_hmm():
    return HMMVerifier(N_STATES, N_GAUSSIANS, adaptation=None, max_iter=N_HMM_ITER, tol=0)


def fit_hmmlearn_models(X, y):
    """Fit one left-to-right model per speaker. The priors keep sparse states finite."""
    models = []
    for speaker, frames in enumerate(concatenate_by_speaker(X, y)):
        priors = {
            "weights_prior": 2,
            "transmat_prior": 2,
            "means_weight": 0.01,
            "covars_prior": 0,
            "covars_weight": 1,
        }
        model = GMMHMM(
            N_STATES,
            N_GAUSSIANS,
            n_iter=N_HMM_ITER,
            tol=-np.inf,
            init_params="mcw",
            params="tmcw",
            random_state=0,
            **priors,
        )
        transitions = np.eye(N_STATES) + np.eye(N_STATES, k=1)
        model.startprob_, model.transmat_ = (
            np.eye(N_STATES)[0],
            transitions / transitions.sum(axis=1, keepdims=True),
        )
        models.append(model.fit(frames, [len(X[index].frames) for index in np.flatnonzero(y == speaker)]))
    return models


@register_case("`HMMVerifier.fit`, Baum-Welch for each speaker", "hmmlearn `GMMHMM` per speaker")
def time_hmm_fit():
    X, y = make_features(scale_count(50), 5)
    return measure_speedup(
        f"{len(X) // 5:,} speakers, {N_STATES} states of {N_GAUSSIANS}, {N_HMM_ITER} iterations",
        lambda: make_matching_hmm().fit(X, y),
        lambda: fit_hmmlearn_models(X[:15], y[:15]),
        target=15,
        work_fraction=15 / len(X),
    )


@register_case("`HMMVerifier.decision_function`", "hmmlearn `GMMHMM.score`")
def time_hmm_scoring():
    X, y = make_features(scale_count(50), 5)
    model, baseline_models, X_test = (
        make_matching_hmm().fit(X, y),
        fit_hmmlearn_models(X[:10], y[:10]),
        X[::5],
    )
    frames = get_joined_frames(X_test)
    return measure_speedup(
        f"{len(X_test):,} recordings x {len(X_test):,} speakers",
        lambda: model.decision_function(X_test),
        lambda: [baseline.score(array) for baseline in baseline_models for array in frames],
        target=15,
        work_fraction=len(baseline_models) / len(X_test),
    )


@register_case(
    "`SVMVerifier.decision_function`, from frames", "one `SVC` per speaker, given the vectors", False
)
@register_case("`SVMVerifier.fit`, from frames", "one `SVC` per speaker, given the vectors", True)
def time_svm(is_fit):
    n_speakers = scale_count(100)
    X, y = make_features(n_speakers, 6)
    model, speakers = SVMVerifier().fit(X, y), range(min(n_speakers, 20))
    vectors = model.vectors(X).astype(float)
    size, work_fraction = (
        f"{len(X):,} recordings x {n_speakers:,} speakers, {vectors.shape[1]} dimensions",
        len(speakers) / n_speakers,
    )

    def fit_baseline_svms():
        return [SVC(C=model.C, gamma=model.gamma).fit(vectors, y == speaker) for speaker in speakers]

    if is_fit:
        return measure_speedup(
            size, lambda: SVMVerifier().fit(X, y), fit_baseline_svms, target=3, work_fraction=work_fraction
        )
    svms = fit_baseline_svms()
    return measure_speedup(
        size,
        lambda: model.decision_function(X),
        lambda: [classifier.decision_function(vectors) for classifier in svms],
        target=10,
        work_fraction=work_fraction,
    )
