"""Load and identify the reference speech on which a pretrained network is calibrated."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.audio import Recording, RecordingLike, UnusableRecording, load_audio
from skspeaker.calibration._simulation import MAX_SEGMENT_SECONDS, ReferenceCorpus
from skspeaker.features import SAMPLE_RATE, apply_vad
from skspeaker.utils import (
    get_file_version,
    group_indices,
    map_on_threads,
    sample_speaker_indices,
    select_indices,
)

MIN_SPEAKERS = 30
MIN_SECONDS_PER_SPEAKER = 2
# The simulation would not sample more than this.
_MAX_SPEAKERS = 400
_MAX_RECORDINGS_PER_SPEAKER = 24
_MAX_SECONDS_PER_RECORDING = 20


class ReferenceSpeech:
    """A directory or a manifest, or the default public corpus if `path` is None.

    Nothing is downloaded or decoded before `load_corpus`.
    """

    def __init__(self, path: FilePath | None) -> None:
        self.path = path

    def compute_digest(self) -> str:
        """Return a hash of the recordings' contents and labels, which does not depend on their paths."""
        if self.path is None:
            from skspeaker.datasets import REFERENCE_SPEECH_LIST  # it lists each file's SHA-256

            return hashlib.sha256(REFERENCE_SPEECH_LIST.read_bytes()).hexdigest()
        X, y = self._list_recordings()
        return hashlib.sha256(repr([*map(_compute_recording_key, X), y.tolist()]).encode()).hexdigest()

    def load_corpus(self, n_jobs: int) -> ReferenceCorpus:
        """Decode the recordings and apply VAD, skipping unusable ones."""
        X, y = self._list_recordings()
        speech = list(map_on_threads(_load_speech, X, n_jobs))
        by_speaker = [_merge_recordings(select_indices(speech, indices)) for _, indices in group_indices(y)]
        by_speaker = [recordings for recordings in by_speaker if len(recordings) > 1]
        if len(by_speaker) < MIN_SPEAKERS:
            raise ValueError(
                f"reference={self.path} has {len(by_speaker)} usable speakers of {len(np.unique(y))}; "
                f"expected at least {MIN_SPEAKERS}, each with {MIN_SECONDS_PER_SPEAKER} s of speech or more "
                "in two or more usable recordings."
            )
        speakers = np.repeat(range(len(by_speaker)), list(map(len, by_speaker)))
        merged_speech = [samples for recordings in by_speaker for samples in recordings]
        unlabeled = np.full(len(speakers), "")
        return ReferenceCorpus(merged_speech, speakers, groups=unlabeled, phrases=unlabeled)

    def _list_recordings(self) -> tuple[list[RecordingLike], np.ndarray]:
        from skspeaker.datasets import fetch_reference_speech, load_corpus  # lazy, to reduce the import time

        if self.path is None:
            X, y = fetch_reference_speech()
        else:
            X, y, _ = load_corpus(Path(self.path).expanduser())
        indices = sample_speaker_indices(y, _MAX_SPEAKERS, _MAX_RECORDINGS_PER_SPEAKER)
        return select_indices(X, indices), y[indices]


def _load_speech(source: RecordingLike) -> np.ndarray:
    """Return the samples after VAD, or an empty array for an unusable recording."""
    try:
        samples, _ = apply_vad(load_audio(source, SAMPLE_RATE))
        return samples[: _MAX_SECONDS_PER_RECORDING * SAMPLE_RATE].copy()
    except UnusableRecording:
        return np.zeros(0, np.float32)


def _merge_recordings(recordings: list[np.ndarray]) -> list[np.ndarray]:
    """Concatenate one speaker's short recordings, so that long test utterances are calibrated too."""
    recordings = [samples for samples in recordings if len(samples)]
    seconds = sum(map(len, recordings)) / SAMPLE_RATE
    if len(recordings) < 2 or seconds < MIN_SECONDS_PER_SPEAKER:
        return []
    n_groups = np.clip(seconds // MAX_SEGMENT_SECONDS, 2, len(recordings))
    return [
        np.concatenate(select_indices(recordings, indices))
        for indices in np.array_split(range(len(recordings)), n_groups)
    ]


def _compute_recording_key(source: RecordingLike) -> tuple:
    """Return the file's hash, and the selected time range and channel."""
    recording = source if isinstance(source, Recording) else Recording(source)
    path = Path(cast(FilePath, recording.source))
    digest = _hash_file(path, get_file_version(path))
    return digest, recording.start, recording.stop, recording.channel


@lru_cache(maxsize=_MAX_SPEAKERS * _MAX_RECORDINGS_PER_SPEAKER)
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    """Return the file's SHA-256. `version` serves only as part of the cache key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
