"""Quality measures of the trials in a trial list, for `ScoreCalibrator`."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Batch, FilePath
from skspeaker.audio import MAX_DURATION, RecordingLike, decode_recordings
from skspeaker.datasets._trial_recordings import find_recordings
from skspeaker.datasets._trials import Trials
from skspeaker.features import SAMPLE_RATE, apply_vad_batch, estimate_snr_db, normalize_rows
from skspeaker.utils import check_count, map_items

_BLOCK_SIZE = 1024  # embeddings that are scored against the cohort at a time


def compute_quality_measures(
    trials: Trials,
    recordings: FilePath | Mapping[str, RecordingLike] | None = None,
    *,
    embeddings: Mapping[str, ArrayLike] | None = None,
    cohort: ArrayLike | None = None,
    n_top: int | None = None,
    return_names: bool = False,
    sample_rate: int | None = None,
    max_duration: float = MAX_DURATION,
    n_jobs: int | None = None,
) -> np.ndarray | tuple[np.ndarray, list[str]]:
    """Compute the quality measures of each trial, as columns for `ScoreCalibrator`.

    Each measure has two columns, its minimum and its maximum over the trial's two utterances, so that the
    calibration is symmetric. Each utterance is measured once, regardless of its number of trials.

    ================  ========================  ==========================================================
    Measure           Requires                  Value
    ================  ========================  ==========================================================
    `log_duration`    `recordings`              The natural log of the seconds of speech, by the VAD.
    `snr_db`          `recordings`              The SNR, as in `Decision.snr_db`.
    `embedding_norm`  `embeddings`              The L2 norm.
    `cohort_mean`     `embeddings`, `cohort`    The mean of the `n_top` highest cosines with the cohort.
    ================  ========================  ==========================================================

    Parameters
    ----------
    trials : Trials
        From :func:`load_trials`.
    recordings : path, or mapping of str to recording, optional
        As in :func:`score_trial_list`.
    embeddings : mapping of str to array-like of shape (n_features,), optional
        The embedding of each name, before length normalization.
    cohort : array-like of shape (n_cohort, n_features), optional
        Embeddings of other speakers.
    n_top : int, optional
        The default is the whole cohort.
    return_names : bool, default=False
        Whether to return ``names`` too.
    sample_rate : int, optional
        The sample rate of raw arrays in `recordings`, in Hz.
    max_duration : float, default=3600.0
        The maximum duration in seconds. A longer recording raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads.

    Returns
    -------
    measures : ndarray of shape (n_trials, n_columns)
        In the order of the table.
    names : list of str
        The name of each column, such as "min_snr_db".

    Examples
    --------
    >>> trials = Trials(["a1"], ["a2", "b1"], np.array([0, 0]), np.array([0, 1]), None)
    >>> compute_quality_measures(trials, embeddings={"a1": [3, 4], "a2": [6, 8], "b1": [0, 1]})
    array([[ 5., 10.],
           [ 1.,  5.]])
    """
    if recordings is None and embeddings is None:
        raise ValueError("recordings and embeddings are both None; expected at least one of them.")
    if cohort is not None and embeddings is None:
        raise ValueError("cohort requires embeddings, got embeddings=None.")
    if n_top is not None and cohort is None:
        raise ValueError(f"n_top={n_top!r} requires a cohort, got cohort=None.")
    if sample_rate is not None:
        check_count(sample_rate, "sample_rate", 2000)
    names = list(dict.fromkeys([*trials.enroll_names, *trials.test_names]))
    # The embeddings are measured first, so that an error in them precedes the slow decoding.
    measures = {} if embeddings is None else _measure_embeddings(names, embeddings, cohort, n_top)
    if recordings is not None:
        measure = partial(_measure_recordings, sample_rate, max_duration)
        log_durations, snrs = np.transpose(map_items(measure, find_recordings(names, recordings), n_jobs))
        measures = {"log_duration": log_durations, "snr_db": snrs} | measures

    name_indices = {name: index for index, name in enumerate(names)}
    enroll_indices = np.array([name_indices[name] for name in trials.enroll_names])[trials.enroll_index]
    test_indices = np.array([name_indices[name] for name in trials.test_names])[trials.test_index]
    columns = {
        f"{prefix}_{name}": combine(values[enroll_indices], values[test_indices])
        for name, values in measures.items()
        for prefix, combine in [("min", np.minimum), ("max", np.maximum)]
    }
    table = np.column_stack(list(columns.values()))
    return (table, list(columns)) if return_names else table


def _measure_recordings(sample_rate: int | None, max_duration: float, X: Batch) -> list[tuple[float, float]]:
    """Return the log of the speech duration, and the SNR, of each recording."""
    waveforms = decode_recordings(X, SAMPLE_RATE, max_duration, sample_rate)
    return [
        (np.log(len(speech) / SAMPLE_RATE), estimate_snr_db(samples, speech))
        for (samples, _), (speech, _) in zip(waveforms, apply_vad_batch(waveforms), strict=True)
    ]


def _measure_embeddings(
    names: list[str], embeddings: Mapping[str, ArrayLike], cohort: ArrayLike | None, n_top: int | None
) -> dict[str, np.ndarray]:
    vectors = _stack_embeddings(names, embeddings)
    measures = {"embedding_norm": np.linalg.norm(vectors, axis=1)}
    if cohort is not None:
        measures["cohort_mean"] = _compute_cohort_means(vectors, np.asarray(cohort, float), n_top)
    return measures


def _stack_embeddings(names: list[str], embeddings: Mapping[str, ArrayLike]) -> np.ndarray:
    if not isinstance(embeddings, Mapping):
        raise TypeError(
            f"embeddings must be a mapping, such as dict(zip(names, X)); got {type(embeddings).__name__}."
        )
    vectors: list[np.ndarray] = []
    for name in names:
        if name not in embeddings:
            raise ValueError(f"trials contains {name!r}, which is not a key of embeddings.")
        vectors.append(vector := np.asarray(embeddings[name], float))
        if vector.shape != (vectors[0].size,):
            raise ValueError(f"embeddings[{name!r}] has shape {vector.shape}; expected ({vectors[0].size},).")
        if not np.isfinite(vector).all():
            raise ValueError(f"embeddings[{name!r}] is not finite (NaN or infinity).")
    return np.array(vectors)


def _compute_cohort_means(vectors: np.ndarray, cohort: np.ndarray, n_top: int | None) -> np.ndarray:
    if cohort.shape[1:] != vectors.shape[1:] or not len(cohort):
        raise ValueError(f"cohort has shape {cohort.shape}; expected (n_cohort, {vectors.shape[1]}).")
    if not np.isfinite(cohort).all():
        raise ValueError("cohort is not finite (NaN or infinity).")
    n_top = len(cohort) if n_top is None else n_top
    check_count(n_top, "n_top")
    if n_top > len(cohort):
        raise ValueError(f"n_top={n_top} exceeds the cohort's {len(cohort)} embeddings.")
    cohort = normalize_rows(cohort)
    blocks = np.array_split(normalize_rows(vectors), 1 + len(vectors) // _BLOCK_SIZE)
    return np.concatenate(
        [np.partition(block @ cohort.T, -n_top)[:, -n_top:].mean(axis=1) for block in blocks]
    )
