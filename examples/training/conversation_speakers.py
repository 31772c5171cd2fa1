"""Load the speakers of a manifest as phrases, from which conversations.py builds turns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from manifest import HANGOVER_FRAMES, HOP_LENGTH, SAMPLE_RATE, Clip, Entry, load_speaker_clips, read_manifest
from numpy.random import Generator
from scipy import fft, ndimage

MIN_SNR_DB = 22  #: a noisier clip marks its speaker's turns with its noise floor
MIN_PAUSE_FRAMES = 30  #: a shorter pause is part of a phrase, as in NIST's Rich Transcription references
SPECTRUM_SIZE = 512  #: samples per frame of the long-term spectrum


class Speaker(NamedTuple):
    name: str
    corpus: str
    #: float16 at unit level, in whole frames, with up to `HANGOVER_FRAMES` of non-speech at each end
    phrases: list[np.ndarray]
    spectrum_db: np.ndarray  #: the smoothed long-term spectrum, from 0 Hz to the Nyquist frequency


def split_phrases(clip: Clip) -> Iterator[np.ndarray]:
    """Yield the speech regions of `clip` that pauses of `MIN_PAUSE_FRAMES` separate."""
    width = MIN_PAUSE_FRAMES - 2 * HANGOVER_FRAMES
    is_phrase = ndimage.binary_closing(np.pad(clip.is_speech, width), np.ones(width))[width:-width]
    waveform = clip.waveform / clip.remove_pauses().std()
    for (frames,) in ndimage.find_objects(ndimage.label(is_phrase)[0]):
        yield waveform[frames.start * HOP_LENGTH : frames.stop * HOP_LENGTH].astype(np.float16)


def compute_long_term_spectrum(phrases: list[np.ndarray]) -> np.ndarray:
    samples = np.concatenate(phrases, dtype=np.float32)
    frames = samples[: len(samples) // SPECTRUM_SIZE * SPECTRUM_SIZE].reshape(-1, SPECTRUM_SIZE)
    powers = np.mean(np.abs(fft.rfft(frames * np.hanning(SPECTRUM_SIZE).astype(np.float32))) ** 2, axis=0)
    return ndimage.gaussian_filter1d(10 * np.log10(powers + 1e-6), 8)


def load_speaker(entries: list[Entry], max_seconds: float) -> Speaker | None:
    """Read about `max_seconds` of speech from the largest session. Return None if no clip is usable."""
    ((session, _),) = Counter(entry.session for entry in entries).most_common(1)
    clips = load_speaker_clips([entry for entry in entries if entry.session == session], max_seconds)
    phrases = [phrase for clip in clips if clip.snr_db > MIN_SNR_DB for phrase in split_phrases(clip)]
    if not phrases:
        return None
    return Speaker(entries[0].speaker, entries[0].corpus, phrases, compute_long_term_spectrum(phrases))


def load_speakers(
    manifest: Path, *, held_out: bool, max_seconds: float, max_per_corpus: int
) -> list[Speaker]:
    """Load the `max_per_corpus` training or held-out speakers of each corpus who have the most clips."""
    corpora = defaultdict(list)
    for entries in sorted(read_manifest(manifest, held_out=held_out), key=len, reverse=True):
        corpora[entries[0].corpus].append(entries)
    selected = [entries for speakers in corpora.values() for entries in speakers[:max_per_corpus]]
    return [speaker for entries in selected if (speaker := load_speaker(entries, max_seconds))]


def compute_speaker_probabilities(speakers: list[Speaker]) -> np.ndarray:
    """Return sampling probabilities in proportion to the speech, in which phrases under 2 s count less."""
    durations = [np.array(list(map(len, speaker.phrases))) / SAMPLE_RATE for speaker in speakers]
    weights = np.array([seconds @ seconds.clip(max=2) for seconds in durations])
    return weights / weights.sum()


def draw_speakers(
    rng: Generator, speakers: list[Speaker], probabilities: np.ndarray, count: int
) -> list[Speaker]:
    return [speakers[index] for index in rng.choice(len(speakers), count, replace=False, p=probabilities)]
