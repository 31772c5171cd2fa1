"""Cut one speaker's speech out of a diarized recording, for scoring or enrollment."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from skspeaker._typing import Label, Waveform
from skspeaker.diarization._activity import MAX_CROSSTALK_POWER_RATIO
from skspeaker.diarization._resegmentation import NO_SPEAKER
from skspeaker.diarization._sources import FRAMES_PER_SECOND
from skspeaker.diarization._turns import Diarization, fill_short_pauses, iter_turns
from skspeaker.features import SAMPLE_RATE, EmbeddingExtractor, normalize_rows
from skspeaker.metrics import Span

_MAX_FRAMES = 60 * FRAMES_PER_SECOND  # per speaker; more speech has little effect on a score
_MAX_UTTERANCE_FRAMES = 5 * FRAMES_PER_SECOND  # `enroll` screens utterances, so short ones isolate an error
_MIN_TURN_FRAMES = FRAMES_PER_SECOND  # a shorter turn is often mislabeled, and its embedding is unreliable
_SUFFICIENT_FRAMES = 20 * FRAMES_PER_SECOND  # shorter turns are added only up to this total
_MIN_RELATIVE_COSINE = 0.85  # of a turn with the speaker's other turns, as a fraction of the median
_NOISE_QUANTILE, _NOISE_MARGIN = 0.05, 2  # frame powers up to this multiple of the quantile are noise


def concatenate_speaker_turns(diarization: Diarization, max_pause: float) -> list[Waveform]:
    """Return the longest turns of each speaker as one waveform, with pauses of up to `max_pause` seconds."""
    turns_by_speaker: list[list[np.ndarray]] = [[] for _ in range(diarization.n_speakers)]
    for frames, labels in zip(diarization.sources, diarization.labels, strict=True):
        for start, stop, speaker in iter_turns(fill_short_pauses(labels, max_pause)):
            turns_by_speaker[speaker].append(frames[start:stop])
    return [_concatenate_turns(_select_longest_turns(turns)) for turns in turns_by_speaker]


def select_speaker_turns(
    sources: Sequence[np.ndarray], spans: Iterable[Span], speaker: Label, offset: float
) -> list[np.ndarray]:
    """Return the frames of each turn of `speaker` in their source, except where others are audible."""
    n_frames = max(map(len, sources))
    masks: defaultdict[Label, np.ndarray] = defaultdict(lambda: np.zeros(n_frames, bool))
    for span in spans:
        start, stop = (max(round((time - offset) * FRAMES_PER_SECOND), 0) for time in (span.start, span.stop))
        masks[span.label][start:stop] = True
    if speaker not in masks:
        raise ValueError(f"speaker={speaker!r} has no span; expected one of {list(masks)}.")
    source_index, audible_speakers = _find_speaker_source(sources, masks, speaker)
    frames, is_selected = sources[source_index], masks[speaker]
    for other in audible_speakers:
        is_selected &= ~masks[other]
    labels = np.where(is_selected[: len(frames)], 0, NO_SPEAKER)
    if not (turns := [frames[turn.start : turn.stop] for turn in iter_turns(labels)]):
        raise ValueError(f"speaker={speaker!r} has no speech in the recording that is free of overlap.")
    return turns


def make_utterances(turns: list[np.ndarray], extractor: EmbeddingExtractor) -> list[Waveform]:
    """Return the longest `turns` as utterances, without outliers. Only long turns are split."""
    turns = _select_longest_turns(turns)
    parts = [
        part
        for frames in turns
        if len(frames) >= _MIN_TURN_FRAMES
        for part in np.array_split(frames, -(-len(frames) // _MAX_UTTERANCE_FRAMES))
    ]
    selected = _drop_outliers(parts, extractor) if parts else []
    for frames in turns:
        if len(frames) < _MIN_TURN_FRAMES and sum(map(len, selected)) < _SUFFICIENT_FRAMES:
            selected.append(frames)
    groups: list[list[np.ndarray]] = []
    for frames in selected:
        if groups and sum(map(len, groups[-1])) + len(frames) <= _MAX_UTTERANCE_FRAMES:
            groups[-1].append(frames)
        else:
            groups.append([frames])
    return list(map(_concatenate_turns, groups))


def _find_speaker_source(
    sources: Sequence[np.ndarray], masks: dict[Label, np.ndarray], speaker: Label
) -> tuple[int, list[Label]]:
    """Return the index of the source of `speaker`, and the other speakers who are audible in it."""
    others = [label for label in masks if label != speaker]
    if len(sources) == 1:
        return 0, others
    powers = np.zeros((len(sources), len(masks[speaker])))
    for source_powers, frames in zip(powers, sources, strict=True):
        if len(frames):
            energies = np.einsum("ij,ij->i", frames, frames)
            energies = (energies - _NOISE_MARGIN * np.quantile(energies, _NOISE_QUANTILE)).clip(min=0)
            source_powers[: len(frames)] = energies / (energies.sum() or 1)  # independent of the gain
    is_single_speaker = sum(masks.values()) == 1
    levels = {}  # each speaker's mean power in each source, without overlap if possible
    for label, mask in masks.items():
        is_measured = mask & is_single_speaker if (mask & is_single_speaker).any() else mask
        levels[label] = powers[:, is_measured].sum(axis=1) / max(is_measured.sum(), 1)
    index = int(levels[speaker].argmax())
    return index, [
        label
        for label in others
        if levels[label].argmax() == index
        or (
            (masks[label] & is_single_speaker).any()
            and levels[label][index] > MAX_CROSSTALK_POWER_RATIO * levels[speaker][index]
        )
    ]


def _drop_outliers(turns: list[np.ndarray], extractor: EmbeddingExtractor) -> list[np.ndarray]:
    """Drop the turn that is least similar to the others, while it is far less so than the median turn."""
    embeddings = extractor.embed([(frames.ravel(), SAMPLE_RATE) for frames in turns])
    weighted = embeddings * np.array(list(map(len, turns)))[:, None]
    indices = np.arange(len(turns))
    while len(indices) > 2:  # of two dissimilar turns, either could be the outlier
        other_centroids = normalize_rows(weighted[indices].sum(axis=0) - weighted[indices])
        cosines = np.einsum("ij,ij->i", embeddings[indices], other_centroids)
        if cosines.min() >= _MIN_RELATIVE_COSINE * np.median(cosines):
            break
        indices = np.delete(indices, cosines.argmin())
    return [turns[index] for index in indices]


def _select_longest_turns(turns: list[np.ndarray]) -> list[np.ndarray]:
    """Return up to `_MAX_FRAMES` frames in total. Long turns are the least likely to be mislabeled."""
    selected, n_remaining = [], _MAX_FRAMES
    for frames in sorted(turns, key=len, reverse=True):
        if n_remaining:
            selected.append(frames[:n_remaining])
            n_remaining -= len(selected[-1])
    return selected


def _concatenate_turns(turns: list[np.ndarray]) -> Waveform:
    return np.concatenate(turns).ravel(), SAMPLE_RATE
