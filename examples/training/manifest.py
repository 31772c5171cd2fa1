"""Read the training manifest, and label the speech in its clips with an energy VAD.

The manifest is a CSV file with the columns path and speaker, and optionally session, corpus and phrase.
`phrase` names a word that several speakers say. Relative paths start at the manifest's directory.
"""

import csv
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skspeaker import Recording, UnusableRecording, load_audio

SAMPLE_RATE, HOP_LENGTH = 16000, 160
HELD_OUT_SPEAKERS = frozenset(Path(__file__).with_name("held_out.txt").read_text().split())
HANGOVER_FRAMES = 6  #: kept on each side of speech, for weak consonants and decays


class Entry(NamedTuple):
    """One row of the manifest."""

    path: Path
    speaker: str
    session: str
    corpus: str
    phrase: str


class Clip(NamedTuple):
    """A decoded entry."""

    entry: Entry
    waveform: np.ndarray  #: float16, with a peak of 1 and a whole number of frames
    is_speech: np.ndarray  #: one label per `HOP_LENGTH` samples, with the hangover
    snr_db: float  #: of the loudest frames over the quietest

    def remove_pauses(self) -> np.ndarray:
        return self.waveform[self.is_speech.repeat(HOP_LENGTH)].astype(np.float32)


def read_manifest(path: Path, *, held_out: bool | None) -> list[list[Entry]]:
    """Return the entries of each training, held-out or (for None) any speaker, with sessions interleaved."""
    speakers: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        if not {"path", "speaker"} <= set(rows.fieldnames or ()):
            raise ValueError(f"{path} has the columns {rows.fieldnames}; expected path and speaker.")
        for row in rows:
            if held_out in (None, row["speaker"] in HELD_OUT_SPEAKERS):
                entry = Entry(path.parent / row["path"], *(row.get(name, "") for name in Entry._fields[1:]))
                # Corpora share some clips, under one filename. In a single corpus, filenames may repeat.
                key = entry.path.name if entry.corpus else row["path"]
                speakers[entry.speaker][entry.session][key] = entry

    def shuffle_session(entries: dict[str, Entry]) -> list[Entry]:
        return [entries[name] for name in sorted(entries, key=lambda name: zlib.crc32(name.encode()))]

    return [
        list(filter(None, chain(*zip_longest(*map(shuffle_session, sessions.values())))))
        for sessions in speakers.values()
    ]


def load_clip(entry: Entry) -> Clip | None:
    """Return None for a clip that is unreadable, or in which no sound stands out from the noise floor."""
    try:
        waveform = np.trim_zeros(load_audio(entry.path, SAMPLE_RATE))
    except UnusableRecording:
        return None
    frames = waveform[: len(waveform) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH)
    if len(frames) < 30:
        return None
    # The mean level of the waveform and of its derivative, so that fricatives count and rumble does not.
    level_db = 5 * np.log10((frames.var(axis=1) + 1e-10) * (np.diff(frames).var(axis=1) + 1e-10))
    level_db = ndimage.uniform_filter1d(level_db, 3)
    if np.sum(level_db > -95) < 25:
        return None
    floor, peak = np.quantile(level_db[level_db > -95], [0.08, 0.98])
    is_loud = level_db > max(floor + 0.3 * (peak - floor), peak - 32)
    # Closing fills the stops within a word. Opening then removes clicks, and the peak test breaths.
    is_loud = ndimage.binary_closing(np.pad(is_loud, 10), np.ones(10))[10:-10]
    runs, n_runs = ndimage.label(ndimage.binary_opening(is_loud, np.ones(12)))
    run_peaks = ndimage.maximum(level_db, runs, np.arange(n_runs + 1))
    is_speech = (runs > 0) & (run_peaks[runs] > floor + 0.6 * (peak - floor))
    if peak - floor < 10 or is_speech.sum() < 15:
        return None
    is_speech = ndimage.binary_dilation(is_speech, iterations=HANGOVER_FRAMES)
    waveform = (frames.ravel() / np.abs(frames).max()).astype(np.float16)
    return Clip(entry, waveform, is_speech, float(peak - floor))


def load_speaker_clips(entries: list[Entry], max_seconds: float) -> Iterator[Clip]:
    """Yield one speaker's usable clips until they hold `max_seconds` of speech."""
    seconds = 0.0
    for clip in filter(None, map(load_clip, entries)):
        yield clip
        seconds += clip.is_speech.sum() * HOP_LENGTH / SAMPLE_RATE
        if seconds >= max_seconds:
            return


def load_sounds(directory: Path) -> list[np.ndarray]:
    """Return the first channel of each audio file in `directory`."""
    paths = sorted(path for path in directory.iterdir() if path.suffix in (".flac", ".mp3", ".ogg", ".wav"))
    return [load_audio(Recording(path, channel=0), SAMPLE_RATE) for path in paths]
