"""Schedule the turns, pauses, interruptions and backchannels of a simulated conversation."""

from typing import NamedTuple, Self

import numpy as np
from conversation_speakers import MIN_PAUSE_FRAMES
from manifest import HANGOVER_FRAMES, HOP_LENGTH, SAMPLE_RATE
from numpy.random import Generator
from scipy import signal
from synthetic_sounds import draw_log_uniform

MIN_UTTERANCE_SAMPLES = SAMPLE_RATE // 4
FADE_SAMPLES = 3 * HOP_LENGTH
#: At each end of a phrase, these samples are outside its reference segment.
MARGIN_SAMPLES = (HANGOVER_FRAMES - 2) * HOP_LENGTH
_FADE = np.sin(np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype=np.float32)) ** 2
_MURMUR_FILTER = signal.butter(2, 500, fs=SAMPLE_RATE, output="sos")


class Style(NamedTuple):
    """The turn-taking statistics of one conversation."""

    median_turn_seconds: float
    mean_pause_seconds: float
    interruption_probability: float  #: that a turn starts before the previous one ends
    backchannels_per_second: float  #: of a turn, from all listeners together

    @classmethod
    def from_random(cls, rng: Generator, interactivity: float) -> Self:
        """`interactivity` is about 0.1 for a broadcast, 0.5 for a meeting and 1 for a heated discussion."""
        return cls(
            median_turn_seconds=draw_log_uniform(rng, 1.3, 3) / (interactivity + 0.1),
            mean_pause_seconds=draw_log_uniform(rng, 0.25, 1.3),
            interruption_probability=0.7 * interactivity,
            backchannels_per_second=rng.uniform(0.2, 0.45) * interactivity,
        )


class Utterance(NamedTuple):
    """A phrase, or a part of one, at its position in the conversation."""

    speaker_index: int
    start: int  #: in samples
    waveform: np.ndarray

    @property
    def stop(self) -> int:
        return self.start + len(self.waveform)


def convert_to_samples(seconds: float) -> int:
    """Round to whole frames."""
    return round(seconds * SAMPLE_RATE / HOP_LENGTH) * HOP_LENGTH


def find_cut(phrase: np.ndarray, n_samples: int) -> int:
    """Return a low-energy position near `n_samples`, or the end of `phrase` if little would remain."""
    low = max(MIN_UTTERANCE_SAMPLES, n_samples - SAMPLE_RATE // 8) // HOP_LENGTH
    high = low + SAMPLE_RATE // 4 // HOP_LENGTH
    if high * HOP_LENGTH + MIN_UTTERANCE_SAMPLES > len(phrase):
        return len(phrase)
    frames = phrase[low * HOP_LENGTH : high * HOP_LENGTH].astype(np.float32).reshape(-1, HOP_LENGTH)
    return (low + int(frames.var(axis=1).argmin())) * HOP_LENGTH


class TurnScheduler:
    """Consumes each speaker's phrases in order. With `repeat`, they start again when none is left."""

    def __init__(
        self, rng: Generator, phrases: list[list[np.ndarray]], style: Style, *, repeat: bool
    ) -> None:
        self.rng, self.phrases, self.style, self.repeat = rng, phrases, style, repeat
        self.queues = [speaker_phrases[::-1] for speaker_phrases in phrases]
        # Speakers take unequal numbers of turns. Without repeats, the weights follow their amounts of speech.
        amounts = [1 if repeat else sum(map(len, speaker_phrases)) for speaker_phrases in phrases]
        self.weights = rng.dirichlet(np.full(len(phrases), 3)) * amounts
        self.stops = np.zeros(len(phrases), int)  #: where each speaker's last utterance ends
        self.utterances: list[Utterance] = []

    def choose_speaker(self, excluded_index: int | None) -> int | None:
        """Return None if no other speaker has speech left."""
        weights = self.weights * [bool(queue) and i != excluded_index for i, queue in enumerate(self.queues)]
        return int(self.rng.choice(len(weights), p=weights / weights.sum())) if weights.any() else None

    def add_utterance(self, index: int, start: int, n_samples: int, gain_db: float) -> Utterance:
        """Schedule up to about `n_samples` of the speaker's next phrase."""
        queue = self.queues[index]
        phrase = queue.pop()
        cut = find_cut(phrase, n_samples)
        if cut < len(phrase):
            queue.append(phrase[cut:])
        elif self.repeat and not queue:
            queue.extend(self.phrases[index][::-1])
        waveform = phrase[:cut].astype(np.float32) * np.float32(10 ** (gain_db / 20))
        waveform[:FADE_SAMPLES] *= _FADE
        waveform[-FADE_SAMPLES:] *= _FADE[::-1]
        self.utterances.append(Utterance(index, max(start, int(self.stops[index])), waveform))
        self.stops[index] = self.utterances[-1].stop
        return self.utterances[-1]

    def add_turn(self, index: int, start: int) -> int:
        """Schedule phrases and the pauses between them, and return where the last one ends."""
        rng = self.rng
        stop = start + convert_to_samples(self.style.median_turn_seconds * rng.lognormal(0, 0.9))
        gain_db = rng.normal(0, 2)
        while True:
            n_samples = min(stop - start, convert_to_samples(rng.uniform(1.5, 8)))
            utterance = self.add_utterance(index, start, n_samples, gain_db + rng.normal(0, 1.5))
            start = utterance.stop + convert_to_samples(rng.exponential(0.6 * self.style.mean_pause_seconds))
            if start >= stop - MIN_UTTERANCE_SAMPLES or not self.queues[index]:
                return utterance.stop

    def add_backchannels(self, floor_index: int, start: int, stop: int) -> None:
        """Schedule the listeners' short responses, and their failed attempts to take the turn."""
        rng = self.rng
        count = rng.poisson(self.style.backchannels_per_second * (stop - start) / SAMPLE_RATE)
        for frame in np.sort(rng.integers(start // HOP_LENGTH, stop // HOP_LENGTH, count)):
            if (index := self.choose_speaker(floor_index)) is None:
                return
            is_short = rng.random() < 0.65
            seconds = rng.uniform(0.3, 0.7) if is_short else draw_log_uniform(rng, 0.7, 2.5)
            gain_db = rng.normal(-4 if is_short else -1, 3)
            utterance = self.add_utterance(
                index, int(frame) * HOP_LENGTH, convert_to_samples(seconds), gain_db
            )
            if is_short and rng.random() < 0.25:  # with closed lips, as in "mm-hm"
                utterance.waveform[:] = signal.sosfilt(_MURMUR_FILTER, utterance.waveform)

    def schedule(self, n_samples: int) -> list[Utterance]:
        """Return the utterances that start within `n_samples`, or fewer if the speech runs out."""
        rng, index = self.rng, self.choose_speaker(None)
        start = convert_to_samples(rng.exponential(self.style.mean_pause_seconds))
        while index is not None and start < n_samples:
            stop = self.add_turn(index, start)
            self.add_backchannels(index, start, stop)
            if rng.random() < self.style.interruption_probability:
                start = max(stop - convert_to_samples(0.15 + rng.exponential(0.8)), start + FADE_SAMPLES)
            else:
                start = int(self.stops.max()) + convert_to_samples(
                    rng.exponential(self.style.mean_pause_seconds)
                )
            next_index = self.choose_speaker(index)
            index = index if next_index is None and self.queues[index] else next_index
        return [utterance for utterance in self.utterances if utterance.start < n_samples]


def compute_segments(utterances: list[Utterance], n_samples: int) -> list[tuple[int, int, int]]:
    """Return the reference's (start, stop, speaker_index) in samples, with short pauses bridged."""
    segments: list[tuple[int, int, int]] = []
    for utterance in sorted(utterances, key=lambda utterance: (utterance.speaker_index, utterance.start)):
        # An end that was cut inside a phrase has speech up to its fade.
        head, tail = (
            MARGIN_SAMPLES if edge.std() < 0.1 * utterance.waveform.std() else HOP_LENGTH
            for edge in (utterance.waveform[:MARGIN_SAMPLES], utterance.waveform[-MARGIN_SAMPLES:])
        )
        start, stop = utterance.start + head, min(utterance.stop - tail, n_samples)
        index = utterance.speaker_index
        if start >= stop:
            continue
        if segments and segments[-1][2] == index and start - segments[-1][1] < MIN_PAUSE_FRAMES * HOP_LENGTH:
            start = segments.pop()[0]
        segments.append((start, stop, index))
    return sorted(segments)
