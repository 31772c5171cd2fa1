"""Resolution of the names in a trial list to recordings."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from skspeaker._typing import FilePath
from skspeaker.audio import Recording, RecordingLike, get_recording_name
from skspeaker.datasets._text import find_file
from skspeaker.datasets._trial_layout import SIDE_CHANNELS
from skspeaker.datasets._trials import Trials

_AUDIO_SUFFIXES = ["", ".sph", ".flac", ".wav"]  # NIST trial lists omit the suffix


def iter_trial_files(trials: Trials, recordings: FilePath | Mapping[str, RecordingLike]) -> Iterator[Path]:
    """Yield the file of each name in `trials` that resolves to one in `recordings`."""
    for name in [*trials.enroll_names, *trials.test_names]:
        if (file_name := get_recording_name(_find_recording_or_side(name, recordings))) is not None:
            yield Path(file_name)


def find_recordings(
    names: list[str], recordings: FilePath | Mapping[str, RecordingLike], hint: str = ""
) -> list[RecordingLike]:
    """Resolve all names before scoring, so that a missing recording fails early."""
    if not isinstance(recordings, (str, os.PathLike, Mapping)):
        raise TypeError(f"recordings must be a directory or a mapping, got {type(recordings).__name__}.")
    resolved = []
    for name in names:
        if (recording := _find_recording_or_side(name, recordings)) is None:
            location = "a key of recordings" if isinstance(recordings, Mapping) else f"a file in {recordings}"
            raise ValueError(f"trials contains {name!r}, which is not {location}.{hint}")
        resolved.append(recording)
    return resolved


def _find_recording_or_side(
    name: str, recordings: FilePath | Mapping[str, RecordingLike]
) -> RecordingLike | None:
    """Return the recording `name`, or the channel that its ``:a`` or ``:b`` suffix specifies, or None."""
    if (recording := _find_recording(name, recordings)) is not None:
        return recording
    call_name, _, side = name.rpartition(":")
    channel = SIDE_CHANNELS.get(side.lower())
    if channel is None or (call := _find_recording(call_name, recordings)) is None:
        return None
    if not isinstance(call, Recording):
        return Recording(call, channel=channel)
    if call.channel not in (None, channel):
        raise ValueError(
            f"trials contains {name!r}, but the recording {call_name!r} is channel {call.channel}."
        )
    return replace(call, channel=channel)


def _find_recording(name: str, recordings: FilePath | Mapping[str, RecordingLike]) -> RecordingLike | None:
    if isinstance(recordings, Mapping):
        return recordings.get(name)
    directory = Path(recordings).expanduser()
    return next(filter(None, (find_file(name + suffix, directory) for suffix in _AUDIO_SUFFIXES)), None)
