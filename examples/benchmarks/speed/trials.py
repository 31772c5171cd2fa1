"""metrics, evaluation, loaders and plots."""

import io
from functools import partial

import baselines
import numpy as np
import pandas as pd
from harness import measure_speedup, measure_time_ratio, register_case, scale_count
from matplotlib.figure import Figure
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import DetCurveDisplay
from sklearn.model_selection import StratifiedKFold, cross_val_score
from workloads import make_features, make_temporary_directory

import skspeaker as sk
from skspeaker import datasets, metrics, plots


def make_random_trials(count):
    y_true = np.arange(count) % 20 == 0
    return y_true, np.random.default_rng(0).normal(3 * y_true)


def compute_min_dcf(y_true, y_score):
    far, frr = baselines.compute_error_rates(y_true, y_score)
    return (frr + 99 * far).min()


def compute_dcf(y_true, y_score):
    accepted = y_score >= np.log(99)
    return 1 - accepted[y_true].mean() + 99 * accepted[~y_true].mean()


def compute_miss_rate(y_true, y_score):
    return np.mean(y_score[y_true] <= np.quantile(y_score[~y_true], 0.99))


def compute_cllr(y_true, y_score):
    return (np.logaddexp(0, -y_score[y_true]).mean() + np.logaddexp(0, y_score[~y_true]).mean()) / np.log(4)


def compute_min_cllr(y_true, y_score):
    posteriors = IsotonicRegression().fit_transform(y_score, y_true).clip(1e-12, 1 - 1e-12)
    return compute_cllr(y_true, np.log(posteriors / (1 - posteriors) * (~y_true).sum() / y_true.sum()))


def time_metric(name, run_baseline, count):
    trials, run_skspeaker = make_random_trials(scale_count(count, 100)), getattr(metrics, name)
    return measure_speedup(
        f"{len(trials[0]):,} trials", lambda: run_skspeaker(*trials), lambda: run_baseline(*trials)
    )


for name, baseline_name, run_baseline, count in [
    ("equal_error_rate", "`roc_curve` + interpolation", baselines.compute_eer, 10_000_000),
    ("equal_error_rate", "`roc_curve` + interpolation", baselines.compute_eer, 1000),
    ("error_rates", "`roc_curve`", baselines.compute_error_rates, 1_000_000),
    ("min_detection_cost", "`roc_curve`", compute_min_dcf, 1_000_000),
    ("detection_cost", "NumPy", compute_dcf, 1_000_000),
    ("miss_rate_at", "NumPy `quantile`", compute_miss_rate, 1_000_000),
    ("cllr", "NumPy", compute_cllr, 1_000_000),
    ("min_cllr", "`IsotonicRegression`", compute_min_cllr, 1_000_000),
]:
    register_case(f"`{name}`", baseline_name, name, run_baseline, count)(time_metric)


@register_case(
    "`paired_confidence_interval`", "`roc_curve` on each resample", metrics.paired_confidence_interval, 2
)
@register_case("`confidence_interval`", "`roc_curve` on each resample", metrics.confidence_interval, 1)
def time_confidence_interval(run_skspeaker, n_systems):
    n_speakers, rng = scale_count(100, 10), np.random.default_rng(0)
    speakers, claimed_speakers = np.indices((n_speakers, n_speakers)).repeat(2, axis=1).reshape(2, -1)
    y_true = speakers == claimed_speakers
    systems = [rng.normal(3 * y_true) for _ in range(n_systems)]

    def run_baseline():
        for resampled_speakers in rng.integers(n_speakers, size=(20, n_speakers)):
            indices = np.arange(len(y_true)).reshape(n_speakers, -1)[resampled_speakers].ravel()
            for scores in systems:
                baselines.compute_eer(y_true[indices], scores[indices])

    size = f"{len(y_true):,} trials, 1,000 resamples"
    return measure_speedup(
        size,
        lambda: run_skspeaker(metrics.equal_error_rate, y_true, *systems, speakers, claimed_speakers),
        run_baseline,
        work_fraction=0.02,
    )


@register_case("`OpenSetKFold.split`", "`StratifiedKFold`")
def time_split():
    y = np.arange(scale_count(5000)).repeat(6)
    run_skspeaker, run_baseline = (
        lambda cv=cv: list(cv.split(y[:, None], y)) for cv in (sk.OpenSetKFold(), StratifiedKFold(3))
    )
    return measure_speedup(f"{len(y):,} recordings", run_skspeaker, run_baseline)


def score_baseline_eer(model, X, y):
    return -baselines.compute_eer((y[:, None] == model.classes_).ravel(), model.decision_function(X).ravel())


@register_case("`eer_scorer`", "`decision_function` + `roc_curve`")
def time_eer_scorer():
    X, y = make_features(scale_count(1000), 2)
    model = sk.CovarianceVerifier().fit(X, y)
    size = f"{len(X):,} x {y[-1] + 1:,} speakers"
    return measure_speedup(
        size, lambda: sk.eer_scorer(model, X, y), lambda: score_baseline_eer(model, X, y), target=None
    )


CROSS_VALIDATION_BASELINE = "`cross_val_score` of the same model + `roc_curve`"


@register_case(
    "`evaluate`, with its intervals",
    CROSS_VALIDATION_BASELINE,
    sk.evaluate,
    partial(measure_time_ratio, limit=4),
)
@register_case(
    "`cross_val_trials`",
    CROSS_VALIDATION_BASELINE,
    sk.cross_val_trials,
    partial(measure_speedup, target=None),
)
def time_cross_validation(run_skspeaker, measure):
    (X, y), model = make_features(scale_count(100, 8), 6), sk.CovarianceVerifier()
    return measure(
        f"{len(X):,} recordings",
        lambda: run_skspeaker(model, X, y),
        lambda: cross_val_score(model, X, y, scoring=score_baseline_eer, cv=sk.OpenSetKFold()),
    )


def make_trial_list(n_recordings, n_trials):
    """Return a fitted model, random trials, and the recordings that they name."""
    X, y = make_features(n_recordings // 2, 2)
    names = [str(index) for index in range(len(X))]
    enroll, test = np.random.default_rng(0).integers(len(X), size=(2, n_trials), dtype=np.int32)
    trials = datasets.Trials(names, names, enroll, test, y[enroll] == y[test])
    return sk.CovarianceVerifier().fit(X, y), trials, dict(zip(names, X, strict=True))


@register_case("`score_trial_list`", "pyRiemann on the pairs, batched")
def time_score_trial_list():
    model, trials, recordings = make_trial_list(scale_count(2000), scale_count(40_000))

    def run_baseline():
        matrices = baselines.compute_band_covariances(recordings.values())
        return baselines.distance_logdet(matrices[trials.enroll_index], matrices[trials.test_index]).sum(
            axis=1
        )

    size = f"{len(trials.y_true):,} trials of {len(recordings):,} recordings"
    return measure_speedup(size, lambda: datasets.score_trial_list(model, trials, recordings), run_baseline)


@register_case("`load_trials`", "pandas `read_csv`, as categories")
def time_load_trials():
    path, pairs = (
        make_temporary_directory() / "trials",
        np.random.default_rng(0).integers(5000, size=(scale_count(400_000), 2)),
    )
    path.write_text("".join(f"{(a + b) % 2} id{a}/1.wav id{b}/2.wav\n" for a, b in pairs.tolist()))
    return measure_speedup(
        f"{len(pairs):,} lines",
        lambda: datasets.load_trials(path),
        lambda: pd.read_csv(path, sep=" ", header=None, dtype="category"),
        target=1,
    )


def find_existing_paths(directory, table, **options):
    paths = pd.read_csv(directory / table, dtype=str, **options)["path"]
    return [directory / path for path in paths if (directory / path).is_file()]


def load_kaldi_with_pandas(directory):
    return find_existing_paths(directory, "wav.scp", sep=" ", names=["name", "path"]), pd.read_csv(
        directory / "utt2spk", sep=" "
    )


@register_case(
    "`load_kaldi`",
    "pandas + `is_file`",
    lambda path: datasets.load_kaldi(path, root=path),
    load_kaldi_with_pandas,
)
@register_case(
    "`load_manifest`",
    "pandas + `is_file`",
    lambda path: datasets.load_manifest(path / "list.csv"),
    lambda path: find_existing_paths(path, "list.csv"),
)
@register_case(
    "`load_folder`",
    "`Path.rglob`",
    lambda path: datasets.load_folder(path / "audio"),
    lambda path: sorted(path.rglob("*.wav")),
)
def time_loader(run_skspeaker, run_baseline):
    directory = make_temporary_directory()
    rows = [
        (f"u{index}", f"s{index // 10}", f"audio/s{index // 10}/{index}.wav")
        for index in range(scale_count(10_000, 20))
    ]
    for _, _, path in rows:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    (directory / "list.csv").write_text(
        "path,speaker\n" + "".join(f"{path},{speaker}\n" for _, speaker, path in rows)
    )
    (directory / "wav.scp").write_text("".join(f"{name} {path}\n" for name, _, path in rows))
    (directory / "utt2spk").write_text("".join(f"{name} {speaker}\n" for name, speaker, _ in rows))
    return measure_speedup(
        f"{len(rows):,} files", lambda: run_skspeaker(directory), lambda: run_baseline(directory)
    )


def plot_histograms(y_true, y_score, ax):
    for scores in y_score[y_true], y_score[~y_true]:
        ax.hist(scores, 50, density=True)


@register_case(
    "`ScoreDistributionDisplay`, to PNG",
    "Matplotlib `hist`",
    plots.ScoreDistributionDisplay.from_predictions,
    plot_histograms,
)
@register_case(
    "`DetCurveDisplay`, to PNG",
    "scikit-learn's",
    plots.DetCurveDisplay.from_predictions,
    DetCurveDisplay.from_predictions,
)
def time_plot(run_skspeaker, run_baseline):
    trials = make_random_trials(scale_count(1_000_000))

    def draw(plot):
        figure = Figure()
        plot(*trials, ax=figure.subplots())
        figure.savefig(io.BytesIO())

    return measure_speedup(
        f"{len(trials[0]):,} trials", lambda: draw(run_skspeaker), lambda: draw(run_baseline), target=None
    )
