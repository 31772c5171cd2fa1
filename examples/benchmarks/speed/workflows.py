"""end-to-end tasks, parallelism and process startup."""

import subprocess
import sys
from functools import cache, partial
from timeit import timeit
from unittest import mock

import av
import baselines
import librosa
import numpy as np
from harness import (
    Result,
    format_duration,
    measure_best_times,
    measure_speedup,
    measure_time_ratio,
    register_case,
    scale_count,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from workloads import (
    SAMPLE_RATE,
    make_clips,
    make_features,
    make_large_verifier,
    make_temporary_directory,
    make_waveforms,
    write_corpus,
)

import skspeaker as sk
from skspeaker.datasets import load_folder

DEFAULT_BASELINE, TUNED_BASELINE = (
    "librosa + `GaussianMixture` with default settings",
    "the same, batched and in float32",
)
PARAM_GRID = {"n_components": [8, 16, 32], "relevance": [2.0, 4.0, 8.0, 16.0]}


def extract_default_features(X):
    return [baselines.compute_default_mfcc(samples) for samples, _ in X]


def extract_tuned_features(X):
    return baselines.compute_batched_mfcc([samples for samples, _ in X])


@register_case(
    "Waveforms to scores, fit included", TUNED_BASELINE, extract_tuned_features, baselines.GmmUbm, 2
)
@register_case(
    "Waveforms to scores, fit included",
    DEFAULT_BASELINE,
    extract_default_features,
    baselines.DefaultGmmUbm,
    6,
)
def time_fit_and_score(extract, model, target):
    X, y = make_waveforms(scale_count(50), 10)
    pipeline = make_pipeline(baselines.make_matching_front_end(), baselines.make_matching_gmm())
    return measure_speedup(
        f"{len(X):,} x 1 s, {y[-1] + 1:,} speakers, 32 components",
        lambda: pipeline.fit(X[::2], y[::2]).decision_function(X[1::2]),
        lambda: model().fit(extract(X[::2]), y[::2]).decision_function(extract(X[1::2])),
        target=target,
    )


def run_grid_search(directory):
    X, y = load_folder(directory, decode=True)
    search = GridSearchCV(
        baselines.make_matching_gmm(),
        PARAM_GRID,
        scoring=sk.eer_scorer,
        cv=sk.OpenSetKFold(),
        error_score="raise",
    )
    return search.fit(baselines.make_matching_front_end().transform(X), y)


@register_case(
    "Grid search from files, 12 candidates", TUNED_BASELINE, extract_tuned_features, baselines.GmmUbm, 2
)
@register_case(
    "Grid search from files, 12 candidates",
    DEFAULT_BASELINE,
    extract_default_features,
    baselines.DefaultGmmUbm,
    5,
)
def time_grid_search(extract, model, target):
    directory, paths = write_corpus(*make_waveforms(scale_count(20), 6))

    def run_baseline():
        X = extract([librosa.load(path, sr=SAMPLE_RATE) for path in paths])
        search = GridSearchCV(model(), PARAM_GRID, cv=sk.OpenSetKFold(), error_score="raise")
        return search.fit(X, np.array([path.parent.name for path in paths]))

    return measure_speedup(
        f"{len(paths):,} x 1 s", lambda: run_grid_search(directory), run_baseline, target=target
    )


@register_case("Grid search from files, decoder calls", "the number of files")
def count_decoder_calls():
    directory, paths = write_corpus(*make_waveforms(scale_count(20), 6))
    with mock.patch("av.open", wraps=av.open) as decoder:
        run_grid_search(directory)
    calls, count = decoder.call_count, len(paths)
    return Result(
        f"{count:,} x 1 s", str(calls), str(count), f"{calls / count:.2f}x", "once each", calls == count
    )


@cache
def get_fitted_verifier(n_speakers, seconds=1.0):
    X, y = make_waveforms(n_speakers, 3, seconds)
    # The VAD rejects a few of the speed-perturbed recordings.
    indices = np.delete(np.arange(len(X)), [error.index for error in sk.check_recordings(X)])
    return sk.SpeakerVerifier().fit([X[index] for index in indices], y[indices])


@register_case("`SpeakerVerifier.fit`", f"one fit of {DEFAULT_BASELINE}")
def time_fit():
    X, y = make_waveforms(scale_count(20), 5)
    return measure_time_ratio(
        f"{len(X):,} x 1 s",
        lambda: sk.SpeakerVerifier().fit(X, y),
        lambda: baselines.DefaultGmmUbm().fit(extract_default_features(X), y),
        limit=10,
    )


@register_case("`SpeakerVerifier.enroll`", "`SpeakerVerifier.fit`")
def time_enroll():
    X, y = make_waveforms(scale_count(20) + 1, 5)
    model = sk.SpeakerVerifier().fit(X[:-5], y[:-5])
    return measure_time_ratio(
        f"5 x 1 s, after {len(X) - 5:,}",
        lambda: model.enroll(X[-5:], y[-1], if_exists="replace", strict=False),
        lambda: sk.SpeakerVerifier().fit(X[:-5], y[:-5]),
        limit=0.1,
    )


@register_case("`SpeakerVerifier.import_speaker`", "a tenth of the speakers")
def time_import_speaker():
    n_speakers, data = scale_count(100_000, minimum=40), get_fitted_verifier(4).export_speaker(0)
    run_large, run_small = (
        lambda count=count: sk.SpeakerVerifier().import_speaker([data] * count, np.arange(count))
        for count in (n_speakers, n_speakers // 10)
    )
    return measure_time_ratio(f"{n_speakers:,} speakers", run_large, run_small, limit=12)


@register_case("`SpeakerVerifier.identify`, among imported speakers", "")
def time_large_identify():
    n_speakers, ([recording], _) = scale_count(100_000, minimum=40), make_clips(1, 3)
    (seconds,) = measure_best_times(partial(make_large_verifier(n_speakers).identify, recording))
    return Result(
        f"1 x 3 s, {n_speakers:,} speakers",
        format_duration(seconds),
        target="under 30 ms",
        is_target_met=seconds < 0.03,
    )


@register_case("`SpeakerVerifier.explain`", "`verify`")
def time_explain():
    model, (X, _) = get_fitted_verifier(20), make_waveforms(20, 3, 1.0)
    return measure_speedup(
        f"{len(X):,} x 1 s", lambda: model.explain(X, 0), lambda: model.verify(X, 0), target=None
    )


@register_case("`SpeakerVerifier.verify`, many enrolled", "the same with 20")
def time_large_verify():
    n_speakers, ([recording], _) = scale_count(2000), make_clips(1, 1)
    run_large, run_small = (
        partial(get_fitted_verifier(count).verify, recording, 0) for count in (n_speakers, 20)
    )
    # The times should be equal; the limit allows for timing noise.
    return measure_time_ratio(f"1 x 1 s, {n_speakers:,} speakers", run_large, run_small, limit=1.2)


@register_case(
    "`SpeakerVerifier.compare`",
    "`verify` of one recording",
    lambda model, recording_input: model.compare(recording_input, recording_input),
)
@register_case(
    "`SpeakerVerifier.identify`",
    "`verify` of one recording",
    lambda model, recording_input: model.identify(recording_input),
)
def time_decision_method(decide):
    n_speakers, ([recording], _) = scale_count(2000), make_clips(1, 1)
    run_skspeaker, baseline = (
        partial(decide, get_fitted_verifier(n_speakers), recording),
        partial(get_fitted_verifier(n_speakers).verify, recording, 0),
    )
    return measure_speedup(f"1 x 1 s, {n_speakers:,} speakers", run_skspeaker, baseline, target=None)


def time_two_jobs(size, run):
    return measure_speedup(size, lambda: run(2), lambda: run(1), target=1.6)


@register_case("`n_jobs=2`: `SubbandMFCC.transform`", "one thread")
def time_parallel_features():
    X, size = make_clips(4000, 3)
    return time_two_jobs(size, lambda n_jobs: sk.SubbandMFCC(n_jobs=n_jobs).transform(X))


@register_case("`n_jobs=2`: `GMMVerifier.decision_function`", "one thread", sk.GMMVerifier, 200)
@register_case(
    "`n_jobs=2`: `CovarianceVerifier.decision_function`", "one thread", sk.CovarianceVerifier, 1000
)
def time_parallel_scoring(estimator_class, n_speakers):
    model, (X, _) = (
        estimator_class().fit(*make_features(scale_count(n_speakers), 2)),
        make_features(scale_count(3000), 2),
    )
    size = f"{len(X):,} x {len(model.classes_):,} speakers"
    return time_two_jobs(size, lambda n_jobs: model.set_params(n_jobs=n_jobs).decision_function(X))


@register_case("`n_jobs=2`: `SpeakerVerifier.decision_function`", "one thread")
def time_parallel_decisions():
    X, size = make_clips(300, 3)
    models = {
        n_jobs: sk.SpeakerVerifier(n_jobs=n_jobs).fit(*make_waveforms(scale_count(20), 3))
        for n_jobs in (1, 2)
    }
    return time_two_jobs(size, lambda n_jobs: models[n_jobs].decision_function(X))


@register_case("`n_jobs=2` inside `GridSearchCV(n_jobs=2)`, workers started", "one thread")
def time_parallel_search():
    X, y = make_features(scale_count(50), 5)

    def search(n_jobs):
        options = {"scoring": sk.eer_scorer, "cv": sk.OpenSetKFold(), "refit": False, "error_score": "raise"}
        return GridSearchCV(
            baselines.make_matching_gmm(n_jobs=n_jobs), PARAM_GRID, n_jobs=n_jobs, **options
        ).fit(X, y)

    return time_two_jobs(f"{len(X):,} x 1 s, 12 candidates", search)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    is_rejection = process.returncode == 1 and "verify" in arguments and not process.stderr
    if process.returncode and not is_rejection:
        raise RuntimeError(process.stderr)


LOAD_AND_VERIFY = "import joblib, sys; joblib.load(sys.argv[1]).verify(sys.argv[3], sys.argv[2])"


@register_case("Command line: `skspeaker verify`", "`import sklearn.svm`", "-m", "skspeaker", "verify")
@register_case("New process: import, load, verify a file", "`import sklearn.svm`", "-c", LOAD_AND_VERIFY)
def time_startup(*command):
    (directory, paths), model_path = (
        write_corpus(*make_waveforms(scale_count(20), 3, 3)),
        make_temporary_directory() / "model.joblib",
    )
    sk.SpeakerVerifier().fit(*load_folder(directory)).save(model_path)
    run_skspeaker = partial(run_python, *command, model_path, paths[0].parent.name, paths[0])
    return measure_time_ratio(
        "1 x 3 s", run_skspeaker, partial(run_python, "-c", "import sklearn.svm"), limit=1.5
    )


@register_case("Command line: the first `skspeaker verify` after installing", "")
def time_first_startup():
    (directory, paths), model_path = (
        write_corpus(*make_waveforms(2, 3, 3)),
        make_temporary_directory() / "model.joblib",
    )
    sk.SpeakerVerifier().fit(*load_folder(directory)).save(model_path)
    with mock.patch.dict("os.environ", NUMBA_CACHE_DIR=str(make_temporary_directory())):
        seconds = timeit(
            lambda: run_python("-m", "skspeaker", "verify", model_path, paths[0].parent.name, paths[0]),
            number=1,
        )
    return Result("1 x 3 s", format_duration(seconds), target="under 10 s", is_target_met=seconds < 10)


@register_case("`SpeakerClustering.fit`", "`SpeakerVerifier.fit`", lambda X, y: sk.SpeakerClustering().fit(X))
@register_case("`audit`", "`SpeakerVerifier.fit`", sk.audit)
def time_curation(function):
    X, y = make_waveforms(scale_count(100), 6, 3)
    return measure_time_ratio(
        f"{len(X):,} x 3 s", partial(function, X, y), lambda: sk.SpeakerVerifier().fit(X, y), limit=3
    )


@register_case('`evaluate(by="pitch")`', "`evaluate`")
def time_evaluate_by_pitch():
    X, y = make_waveforms(scale_count(30), 6, 3)
    run_evaluate = partial(sk.evaluate, sk.SpeakerVerifier(), X, y)
    return measure_time_ratio(
        f"{len(X):,} x 3 s", partial(run_evaluate, by="pitch"), run_evaluate, limit=1.25
    )


@register_case("Command line: `skspeaker fit`", "`SpeakerVerifier.fit` in a running process")
def time_command_line_fit():
    directory, paths = write_corpus(*make_waveforms(scale_count(20), 5))
    return measure_speedup(
        f"{len(paths):,} x 1 s",
        lambda: run_python("-m", "skspeaker", "fit", directory, make_temporary_directory() / "model.joblib"),
        lambda: sk.SpeakerVerifier().fit(*load_folder(directory)),
        target=None,
    )


def make_conversation(seconds):
    """Return the samples of six synthetic speakers, in turns of 2 to 8 s with no pauses."""
    X, y = make_waveforms(6, 24)
    rng = np.random.default_rng(0)
    turns = (
        rng.choice(np.flatnonzero(y == rng.integers(6)), rng.integers(2, 9)) for _ in range(seconds // 2)
    )
    return np.concatenate([X[index][0] for turn in turns for index in turn])[: seconds * SAMPLE_RATE]


def measure_real_time_speedup(seconds, call, *, target):
    (elapsed,) = measure_best_times(call)
    speed = seconds / elapsed
    return Result(
        f"{seconds:,} s",
        format_duration(elapsed),
        "",
        f"{speed:.0f}x",
        f"at least {target}x",
        speed >= target,
    )


@register_case("`SpeakerVerifier.timeline`", "real time")
def time_diarization():
    seconds = min(scale_count(3600, minimum=20), 3600)
    recording, model = (make_conversation(seconds), SAMPLE_RATE), get_fitted_verifier(20)
    return measure_real_time_speedup(seconds, lambda: model.timeline(recording, progress=False), target=120)


@register_case("`Stream.feed`, 48 kHz in blocks of 20 ms", "real time")
def time_streaming():
    seconds, model = scale_count(120, minimum=10), get_fitted_verifier(20)
    blocks = np.array_split(sk.load_audio((make_conversation(seconds), SAMPLE_RATE), 48000), 50 * seconds)
    return measure_real_time_speedup(
        seconds, lambda: list(map(model.stream(0, sample_rate=48000).feed, blocks)), target=50
    )
