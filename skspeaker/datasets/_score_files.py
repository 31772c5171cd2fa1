"""Reading and writing of Kaldi score files."""

import math
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import FilePath, Scores
from skspeaker.datasets._kaldi_tables import check_kaldi_name
from skspeaker.datasets._text import make_line_error, open_text
from skspeaker.datasets._trial_layout import LABEL_VALUES
from skspeaker.datasets._trials import Trials
from skspeaker.utils import open_atomically


def load_scores(
    path: FilePath, trials: Trials | None = None, *, return_trials: bool = False, encoding: str = "utf-8-sig"
) -> np.ndarray | tuple[np.ndarray, Trials]:
    """Load a score file, as :func:`save_scores`, Kaldi and WeSpeaker write it.

    A line is ``enroll test score``, separated by whitespace. A fourth column must be a label such as
    ``target`` or ``nontarget``, and later columns are ignored.

    Parameters
    ----------
    path : path
    trials : Trials, optional
        From :func:`load_trials`. The scores are matched to it by name, so the file may have any order and
        additional trials. A trial without a score raises a ValueError.
    return_trials : bool, default=False
        Whether to return ``trials`` too.
    encoding : str, default="utf-8-sig"
        The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    scores : ndarray of shape (n_trials,)
        In the order of `trials`, or else of the lines.
    trials : Trials
        `trials` if it was passed, and otherwise those of the file, with its labels if it has any.

    Examples
    --------
    >>> import tempfile
    >>> trials = Trials(["ana"], ["a2", "b1"], np.array([0, 0]), np.array([0, 1]), None)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "scores").write_text("ana b1 -7\\nana a2 4.25")
    ...     load_scores(Path(directory, "scores"), trials).tolist()
    [4.25, -7.0]
    """
    scores, file_trials = _read_score_file(path, encoding)
    if trials is not None:
        scores = _select_scores(path, scores, file_trials, trials)
    return (scores, trials or file_trials) if return_trials else scores


def _read_score_file(path: FilePath, encoding: str) -> tuple[np.ndarray, Trials]:
    enroll_names: dict[str, int] = {}
    test_names: dict[str, int] = {}
    enroll_indices, test_indices, scores, y_true = array("i"), array("i"), array("d"), bytearray()
    n_columns = 0
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(file, 1):
            if not (fields := line.split()):
                continue
            n_columns = n_columns or len(fields)
            try:
                scores.append(_parse_score(fields, n_columns))
            except ValueError as error:
                raise make_line_error(path, line_number, f"{error}, got {line.strip()!r:.200}") from None
            enroll_indices.append(enroll_names.setdefault(fields[0], len(enroll_names)))
            test_indices.append(test_names.setdefault(fields[1], len(test_names)))
            if n_columns > 3:
                y_true.append(LABEL_VALUES[fields[3].lower()])
    if not scores:
        raise ValueError(f"{path} lists no scores.")
    return np.asarray(scores), Trials(
        list(enroll_names),
        list(test_names),
        np.asarray(enroll_indices),
        np.asarray(test_indices),
        np.frombuffer(y_true, bool) if y_true else None,
    )


def _parse_score(fields: list[str], n_columns: int) -> float:
    """Validate the fields of a line, and return its score."""
    if len(fields) != n_columns:
        raise ValueError(f"expected {n_columns} values as on the first line")
    try:
        score = float(fields[2])
    except IndexError, ValueError:
        raise ValueError("expected 'enroll test score'") from None
    if math.isnan(score):
        raise ValueError("expected a score that is not NaN")
    if n_columns > 3 and fields[3].lower() not in LABEL_VALUES:
        raise ValueError("expected target, nontarget, tgt, imp, 1 or 0 after the score")
    return score


def _select_scores(path: FilePath, scores: np.ndarray, file_trials: Trials, trials: Trials) -> np.ndarray:
    """Return the score of each of `trials`, from the `scores` of `file_trials`."""
    n_tests = len(file_trials.test_names)
    file_keys = file_trials.enroll_index.astype(np.int64) * n_tests + file_trials.test_index
    unique_keys, first_indices, inverse = np.unique(file_keys, return_index=True, return_inverse=True)
    # A trial list may repeat a trial, whose scores then agree up to float32 rounding.
    is_consistent = np.isclose(scores, scores[first_indices][inverse], atol=1e-5)
    if not is_consistent.all():
        raise ValueError(
            f"{path} has different scores for the trial {_format_trial(file_trials, is_consistent.argmin())}."
        )
    enroll_indices = _find_names(trials.enroll_names, file_trials.enroll_names)[trials.enroll_index]
    test_indices = _find_names(trials.test_names, file_trials.test_names)[trials.test_index]
    keys = enroll_indices * n_tests + test_indices
    indices = unique_keys.searchsorted(keys).clip(max=len(unique_keys) - 1)
    is_missing = (unique_keys[indices] != keys) | (enroll_indices < 0) | (test_indices < 0)
    if is_missing.any():
        raise ValueError(
            f"{path} has no score for {is_missing.sum()} of the {len(keys)} trials, such as "
            f"{_format_trial(trials, is_missing.argmax())}."
        )
    return scores[first_indices[indices]]


def _find_names(names: list[str], file_names: list[str]) -> np.ndarray:
    """Return the index of each of `names` in `file_names`, or -1."""
    indices = {name: index for index, name in enumerate(file_names)}
    return np.array([indices.get(name, -1) for name in names], np.int64)


def _format_trial(trials: Trials, index: np.intp) -> str:
    enroll_index, test_index = trials.enroll_index[index], trials.test_index[index]
    return repr(f"{trials.enroll_names[enroll_index]} {trials.test_names[test_index]}")


def save_scores(path: FilePath, trials: Trials, scores: ArrayLike) -> None:
    """Write a trial list's scores in Kaldi's format: ``enroll test score``, one trial per line.

    Parameters
    ----------
    path : path
        The file, which is written atomically, as UTF-8.
    trials : Trials
        From :func:`load_trials`. Names must not contain whitespace or control characters.
    scores : array-like of shape (n_trials,)
        From :func:`score_trial_list`.

    Examples
    --------
    >>> import tempfile
    >>> trials = Trials(["ana"], ["a2", "b1"], np.array([0, 0]), np.array([0, 1]), None)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_scores(Path(directory, "scores"), trials, [4.25, -7.0])
    ...     print(Path(directory, "scores").read_text())
    ana a2 4.25
    ana b1 -7
    """
    values = np.asarray(scores, float)
    if values.shape != (len(trials.test_index),):
        raise ValueError(
            f"scores has shape {values.shape}; expected ({len(trials.test_index)},), one per trial."
        )
    check_kaldi_names(trials)
    with open_atomically(Path(path).expanduser(), private=False) as file:
        file.writelines(f"{line}\n".encode() for line in format_score_lines(trials, values))


def check_kaldi_names(trials: Trials) -> None:
    """Raise a ValueError unless `save_scores` can write every name in `trials`."""
    for name in [*trials.enroll_names, *trials.test_names]:
        check_kaldi_name(name)


def iter_named_scores(trials: Trials, scores: Scores) -> Iterator[tuple[str, str, float]]:
    """Yield ``(enroll name, test name, score)`` for each trial."""
    for enroll, test, score in zip(trials.enroll_index, trials.test_index, scores, strict=True):
        yield trials.enroll_names[enroll], trials.test_names[test], float(score)


def format_score_lines(trials: Trials, scores: Scores) -> Iterator[str]:
    """Yield the score line of each trial. Nine significant digits round-trip any float32."""
    return (f"{enroll} {test} {score:.9g}" for enroll, test, score in iter_named_scores(trials, scores))
