"""Simulated conditions: groups of reference speakers who enroll and are tested through one random channel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from skspeaker.audio import UnusableRecording
from skspeaker.augment import Channel
from skspeaker.features import SAMPLE_RATE
from skspeaker.utils import group_indices, map_on_threads, select_indices

_SEGMENT_DURATIONS = (0.6, 1.2, 2.0, 3.0, 5.0)  # seconds; a shorter recording is used whole
MAX_SEGMENT_SECONDS = max(_SEGMENT_DURATIONS)
SPEAKER_COUNT_RANGE = (10, 44)  #: the default minimum and maximum per condition
_MAX_ENROLLMENT_UTTERANCES = 5
_MAX_TEST_UTTERANCES = 2
_MAX_PAUSE_SIZE = SAMPLE_RATE // 2  # samples, before and after the speech
# The fraction of the differences between speakers' log spectra that is attributed to their microphones.
_EQUALIZATION_STRENGTH = 0.7


class ReferenceCorpus(NamedTuple):
    """Calibration speech after VAD, with one entry per recording. Its speakers are never enrolled."""

    speech: Sequence[np.ndarray]
    speakers: np.ndarray
    groups: np.ndarray  #: such as a language or a device; the speakers of one condition share a group
    phrases: np.ndarray  #: the phrase of each recording, or "" for text-independent speech


class SimulatedSpeaker[Utterance](NamedTuple):
    """One speaker in a condition. The test and enrollment utterances come from different recordings."""

    enrollment_utterances: list[Utterance]
    clean_enrollment_utterances: list[Utterance]  #: the same segments, without the simulated channel
    test_utterances: list[Utterance]

    @property
    def can_enroll(self) -> bool:
        return bool(self.enrollment_utterances and self.clean_enrollment_utterances)


class _Segment(NamedTuple):
    recording_index: int
    start: int
    stop: int

    def get_samples(self, reference: ReferenceCorpus) -> np.ndarray:
        return reference.speech[self.recording_index][self.start : self.stop]


def simulate_conditions[Utterance](
    reference: ReferenceCorpus,
    embed: Callable[[np.ndarray], Utterance],
    n_conditions: int,
    speaker_count_range: tuple[int, int],
    seed: int,
    n_jobs: int = 1,
) -> Iterator[list[SimulatedSpeaker[Utterance]]]:
    """Yield the speakers of each condition. A segment is skipped if `embed` raises `UnusableRecording`."""
    embed_clean = cache(lambda segment: embed(segment.get_samples(reference)))

    def simulate_condition(rng: np.random.Generator) -> list[SimulatedSpeaker[Utterance]]:
        indices_by_speaker = _sample_speakers(reference, speaker_count_range, rng)
        channel = _draw_channel(reference, indices_by_speaker, rng)
        if rng.random() < 0.5:
            equalizers = _design_equalizers(reference, indices_by_speaker)
        else:
            equalizers = [Channel()] * len(indices_by_speaker)
        enrollment_seconds = rng.choice(_SEGMENT_DURATIONS)
        test_seconds = enrollment_seconds if rng.random() < 0.6 else rng.choice(_SEGMENT_DURATIONS)

        def simulate_speaker(indices: np.ndarray, equalizer: Channel) -> SimulatedSpeaker[Utterance]:
            def embed_degraded(segment: _Segment) -> Utterance:
                samples = equalizer(segment.get_samples(reference), rng)
                if channel.noise is not None:  # the VAD must also handle the pauses, which hold only noise
                    samples = np.pad(samples, rng.integers(_MAX_PAUSE_SIZE, size=2))
                return embed(channel(samples, rng))

            n_test_recordings = 1 if len(indices) < 4 else _MAX_TEST_UTTERANCES
            test_segments = _split_recordings(reference, indices[:n_test_recordings], test_seconds)
            enrollment_segments = _split_recordings(
                reference, indices[n_test_recordings:], enrollment_seconds
            )
            return SimulatedSpeaker(
                _embed_usable_segments(embed_degraded, enrollment_segments[:_MAX_ENROLLMENT_UTTERANCES]),
                _embed_usable_segments(embed_clean, enrollment_segments[:_MAX_ENROLLMENT_UTTERANCES]),
                _embed_usable_segments(embed_degraded, test_segments[:_MAX_TEST_UTTERANCES]),
            )

        return list(map(simulate_speaker, indices_by_speaker, equalizers, strict=True))

    return map_on_threads(simulate_condition, np.random.default_rng(seed).spawn(n_conditions), n_jobs)


def _sample_speakers(
    reference: ReferenceCorpus, speaker_count_range: tuple[int, int], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the shuffled recording indices of some speakers of one group, usually with one phrase."""
    groups = [indices for _, indices in group_indices(reference.groups)]
    weights = np.sqrt([len(np.unique(reference.speakers[indices])) for indices in groups])
    candidates = groups[rng.choice(len(groups), p=weights / weights.sum())]
    if rng.random() < 0.85:
        candidates = candidates[reference.phrases[candidates] == reference.phrases[rng.choice(candidates)]]
    indices_by_speaker = [
        rng.permutation(candidates[indices]) for _, indices in group_indices(reference.speakers[candidates])
    ]
    # Prefer speakers with several recordings, since only they have target trials.
    order = np.argsort([rng.random() - min(len(indices), 3) / 3 for indices in indices_by_speaker])
    n_speakers = round(np.exp(rng.uniform(*np.log(speaker_count_range))))
    return [indices_by_speaker[index] for index in order[:n_speakers]]


def _draw_channel(
    reference: ReferenceCorpus, indices_by_speaker: list[np.ndarray], rng: np.random.Generator
) -> Channel:
    """Return a random channel: at times a clean one, or one with a background talker or a narrow band."""
    channel = Channel.from_random(rng) if rng.random() < 0.8 else Channel()
    is_other = ~np.isin(
        reference.speakers, reference.speakers[[indices[0] for indices in indices_by_speaker]]
    )
    if rng.random() < 0.1 and is_other.any():
        durations = is_other * np.fromiter(map(len, reference.speech), float)
        talker = rng.choice(reference.speakers, p=durations / durations.sum())
        speech = select_indices(reference.speech, np.flatnonzero(reference.speakers == talker))
        return replace(channel, noise=np.concatenate(speech), snr=rng.uniform(6, 20))
    if rng.random() < 0.1:
        relative_frequencies = np.linspace(0, SAMPLE_RATE / 2, 257) / rng.uniform(1800, 3800)
        gains = (1 + relative_frequencies ** (2 * rng.choice([6, 16, 64]))) ** -0.5
        return replace(channel, frequency_response=gains)
    return channel


def _design_equalizers(reference: ReferenceCorpus, indices_by_speaker: list[np.ndarray]) -> list[Channel]:
    """Return filters that move each speaker's long-term spectrum toward the median: a shared microphone."""
    spectra = [
        _compute_power_spectrum(np.concatenate([reference.speech[index] for index in indices[:4]]))
        for indices in indices_by_speaker
    ]
    log_magnitudes = np.log(np.maximum(spectra, 1e-20)) / 2
    offsets = log_magnitudes - np.median(log_magnitudes, axis=0)
    offsets -= np.median(offsets, axis=1, keepdims=True)
    responses = np.exp(-_EQUALIZATION_STRENGTH * offsets.clip(-2, 2))
    return [Channel(frequency_response=response) for response in responses]


def _compute_power_spectrum(samples: np.ndarray, frame_size: int = 64) -> np.ndarray:
    """Average the frames' periodograms. scipy's `welch` would take a third of the training time."""
    frames = samples[: len(samples) // frame_size * frame_size].reshape(-1, frame_size)
    return np.mean(np.abs(np.fft.rfft(frames * np.hanning(frame_size))) ** 2, axis=0)


def _split_recordings(reference: ReferenceCorpus, indices: np.ndarray, seconds: float) -> list[_Segment]:
    """Return segments of at most `seconds`, sorted by their start. A phrase is never split."""
    segment_size, segments = round(seconds * SAMPLE_RATE), []
    for index in indices.tolist():
        n_samples = len(reference.speech[index])
        if reference.phrases[index]:
            segments.append(_Segment(index, 0, n_samples))
        else:
            starts = range(0, max(n_samples // segment_size, 1) * segment_size, segment_size)
            segments += [_Segment(index, start, start + segment_size) for start in starts]
    return sorted(segments, key=lambda segment: segment.start)


def _embed_usable_segments[Utterance](
    embed: Callable[[_Segment], Utterance], segments: list[_Segment]
) -> list[Utterance]:
    utterances = []
    for segment in segments:
        try:
            utterances.append(embed(segment))
        except UnusableRecording:
            continue
    return utterances
