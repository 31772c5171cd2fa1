"""Audit a labeled collection for unusable recordings, duplicates and label errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import FilePath, Label
from skspeaker.audio import MAX_DURATION, Reason, Recordings, as_recordings, get_recording_name
from skspeaker.calibration import EmbeddingLike
from skspeaker.curation._duplicates import extract_excerpt, find_original_indices
from skspeaker.curation._embeddings import EmbeddedCollection, embed_collection
from skspeaker.curation._label_errors import find_duplicate_speakers, find_label_errors
from skspeaker.utils import check_labels


@dataclass(frozen=True)
class Problem:
    """One finding of :func:`audit`. ``str`` returns its message, and a list of them converts to a DataFrame.

    Attributes
    ----------
    kind : {"unusable", "duplicate", "same_person", "wrong_label"}
    message : str
    name : str or int
        The label of the recording or, for "same_person", the first of the speaker's two labels.
    index : int or None
        The index of the recording in `X`. None for "same_person".
    other_name : str, int or None
        For "duplicate", the label of the original. For "same_person", the second label.
        For "wrong_label", the label of the matching speaker, if there is one.
    other_index : int or None
        For "duplicate", the index of the original: the first recording with the same audio.
    llr : float or None
        The natural log-likelihood ratio that the label is wrong, or that two labels are one speaker.
    code : Reason or None
        For "unusable", the reason.
    """

    kind: Literal["unusable", "duplicate", "same_person", "wrong_label"]
    message: str
    name: Label
    index: int | None = None
    other_name: Label | None = None
    other_index: int | None = None
    llr: float | None = None
    code: Reason | None = None

    def __str__(self) -> str:
        return self.message


def audit(
    X: Recordings,
    y: ArrayLike,
    *,
    embedding: EmbeddingLike | None = None,
    reference: FilePath | None = None,
    sample_rate: int | None = None,
    max_duration: float = MAX_DURATION,
    n_jobs: int | None = None,
) -> list[Problem]:
    """Find unusable recordings, duplicates, speakers with several labels, and probable label errors.

    A duplicate may have another format or another label. A label is flagged if the recording is more likely
    from another speaker, in cross-validation against the label's other recordings. So a label's only
    recording is never flagged, and if it has two that do not match, both are.

    Parameters
    ----------
    X : list of length n_recordings
    y : array-like of shape (n_recordings,)
        The speaker labels.
    embedding, reference, sample_rate, max_duration, n_jobs
        As in `SpeakerVerifier`.

    Returns
    -------
    problems : list of Problem
        Sorted by `kind`, in the order above. "same_person" and "wrong_label" are sorted by descending LLR.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, _ = make_speakers(n_speakers=2, n_recordings=4, phrase=0)
    >>> for problem in audit([*X, X[0]], ["ada"] * 5 + ["bo"] * 3 + ["ada"]):
    ...     print(problem)
    Recording 8 is a duplicate of recording 0.
    Recording 4 is labeled 'ada', but matches speaker 'bo'.
    """
    X = as_recordings(X)
    labels = check_labels(y, len(X))
    collection = embed_collection(
        X,
        embedding=embedding,
        reference=reference,
        sample_rate=sample_rate,
        max_duration=max_duration,
        n_jobs=n_jobs,
        skip_unusable=True,
        extract_excerpt=extract_excerpt,
    )
    problems = [
        Problem("unusable", f"{error}.", labels[error.index].item(), error.index, code=error.code)
        for error in collection.errors
    ]
    if len(collection.usable_indices):
        problems += _audit_usable_recordings(collection, labels.tolist(), list(map(get_recording_name, X)))
    return problems


def _audit_usable_recordings(
    collection: EmbeddedCollection, labels: list[Label], filenames: list[str | None]
) -> Iterator[Problem]:
    def describe_recording(index: int) -> str:
        return f"{index} ({filenames[index]})" if filenames[index] else str(index)

    scorer, indices = collection.scorer, collection.usable_indices.tolist()
    original_indices = find_original_indices(scorer.utterances, collection.excerpts)
    for index, original in zip(indices, collection.usable_indices[original_indices].tolist(), strict=True):
        if index != original:
            name, other_name = labels[index], labels[original]
            conflict = "" if name == other_name else f", but is labeled {name!r} and not {other_name!r}"
            message = (
                f"Recording {describe_recording(index)} is a duplicate of "
                f"recording {describe_recording(original)}{conflict}."
            )
            yield Problem("duplicate", message, name, index, other_name, original)

    unique_labels, speakers = np.unique([labels[index] for index in indices], return_inverse=True)
    names = unique_labels.tolist()
    label_errors = list(find_label_errors(scorer, speakers, original_indices))
    duplicate_speakers = sorted(
        find_duplicate_speakers(scorer, speakers, label_errors), key=lambda pair: -pair[2]
    )
    # A speaker's labels are merged into the first, or their recordings would be reported as mislabeled.
    merged_speakers = np.arange(len(names))
    for first, second, llr in duplicate_speakers:
        message = f"{names[first]!r} and {names[second]!r} are probably the same speaker."
        yield Problem("same_person", message, names[first], other_name=names[second], llr=llr)
        retained, replaced = np.sort(merged_speakers[[first, second]])
        merged_speakers[merged_speakers == replaced] = retained

    if duplicate_speakers:
        label_errors = list(find_label_errors(scorer, merged_speakers[speakers], original_indices))
    for utterance_index, suggested_speaker, llr in sorted(label_errors, key=lambda error: -error.llr):
        index = indices[utterance_index]
        suggested_name = None if suggested_speaker is None else names[suggested_speaker]
        finding = (
            "is probably another speaker" if suggested_name is None else f"matches speaker {suggested_name!r}"
        )
        message = f"Recording {describe_recording(index)} is labeled {labels[index]!r}, but {finding}."
        yield Problem("wrong_label", message, labels[index], index, suggested_name, llr=llr)
