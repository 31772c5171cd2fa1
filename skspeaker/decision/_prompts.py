"""The recorded prompts that a SpeakerVerifier stores, and the search for them in an enrollment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Label
from skspeaker.audio import UnusableRecording
from skspeaker.base import Input, Unwanted
from skspeaker.decision._enrollment import emit_warnings
from skspeaker.features import SAMPLE_RATE, find_prompts, remove_prompts
from skspeaker.utils import group_indices

#: The most prompts that a model stores, since each adds to the time of every trial.
MAX_PROMPTS = 32
_GROUP_SIZE = 3  # recordings that are compared pairwise
_SEARCH_SECONDS = 15  # from the start of each


@register_tag("recorded-prompt")
class RecordedPrompt(NamedTuple):
    fingerprint: np.ndarray
    speakers: frozenset[Label]  #: whose enrollment contained it; it is deleted with the last of them


def find_enrollment_prompts(
    X: Batch, speakers: np.ndarray, decode: Callable[[Input], np.ndarray], known: Sequence[RecordedPrompt]
) -> list[RecordedPrompt]:
    """Return the `known` prompts and any others that recur in `X`. `decode` returns samples at 16 kHz."""
    fingerprints, occurrences = [prompt.fingerprint for prompt in known], list(known)

    def strip_prompts(samples: np.ndarray, speaker: Label, candidates: list[np.ndarray]) -> np.ndarray:
        for fingerprint in candidates:
            if len(remainder := remove_prompts(samples, [fingerprint])) < len(samples):
                occurrences.append(RecordedPrompt(fingerprint, frozenset([speaker])))
                samples = remainder
        return samples

    names = speakers.tolist()
    for indices in _iter_groups(speakers):
        waveforms = {}
        for index in indices:
            with suppress(UnusableRecording):  # the enrollment itself raises it, with the right index
                samples = decode(X[index])[: _SEARCH_SECONDS * SAMPLE_RATE]
                waveforms[index] = strip_prompts(samples, names[index], fingerprints)
        new_fingerprints = find_prompts(list(waveforms.values()))
        for index, samples in waveforms.items():
            strip_prompts(samples, names[index], new_fingerprints)
        fingerprints += new_fingerprints
        if len(fingerprints) > MAX_PROMPTS:
            break
    return merge_prompts(occurrences)


def merge_prompts(prompts: Iterable[RecordedPrompt]) -> list[RecordedPrompt]:
    """Merge equal fingerprints and return the first `MAX_PROMPTS`. Warn if there are more."""
    merged: dict[bytes, tuple[np.ndarray, set[Label]]] = {}
    for fingerprint, speakers in prompts:
        merged.setdefault(fingerprint.tobytes(), (fingerprint, set()))[1].update(speakers)
    if len(merged) > MAX_PROMPTS:
        message = (
            f"There are more than {MAX_PROMPTS} recorded prompts, and only {MAX_PROMPTS} are removed. "
            "An impostor's recording that contains another may be accepted. Cut them from the recordings."
        )
        emit_warnings([message])
    distinct = [RecordedPrompt(fingerprint, frozenset(speakers)) for fingerprint, speakers in merged.values()]
    return distinct[:MAX_PROMPTS]


def remove_speaker_prompts(prompts: Sequence[RecordedPrompt], unwanted: Unwanted) -> list[RecordedPrompt]:
    """Return the prompts that the enrollment of another speaker than `unwanted` contained."""
    remaining = (
        RecordedPrompt(fingerprint, frozenset(name for name in speakers if not unwanted.is_speaker(name)))
        for fingerprint, speakers in prompts
    )
    return [prompt for prompt in remaining if prompt.speakers]


def _iter_groups(speakers: np.ndarray) -> Iterator[Sequence[int]]:
    """Yield the indices of each speaker's first, middle and last recordings, then of single recordings."""
    single_indices, last_group = [], [0]
    for _, indices in group_indices(speakers):
        if len(indices) > 1:
            yield (last_group := np.unique(indices[[0, len(indices) // 2, -1]]).tolist())
        else:
            single_indices += indices.tolist()
    for group in batched(single_indices, _GROUP_SIZE, strict=False):
        yield group if len(group) > 1 else sorted({*group, last_group[-1]})
