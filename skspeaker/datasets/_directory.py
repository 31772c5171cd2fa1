"""Loading of corpora with one directory per speaker."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.audio import MAX_DURATION, Recording, UnusableRecording, load_audio, load_waveforms

# A file with one of these suffixes is listed even if it is undecodable, so that the error is reported.
_AUDIO_SUFFIX = re.compile(
    r"\.(3gp|aac|aif|aifc|aiff|amr|au|caf|flac|gsm|m4a|mka|mkv|mov|mp3|mp4|oga|ogg|opus|pcm|raw|shn|sph|spx"
    r"|w64|wav|wave|webm|wma|wv)"
)
# Common metadata files, which are too numerous to probe by decoding.
_NON_AUDIO_SUFFIX = re.compile(r"\.(csv|jpg|json|lab|npy|npz|phn|png|textgrid|tsv|txt|wrd|xml)")
_SYSTEM_DIRECTORIES = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


def load_folder(
    path: FilePath,
    *,
    decode: bool = False,
    sample_rate: int = 16_000,
    return_sessions: bool = False,
) -> tuple:
    """Load recordings from a directory with one subdirectory per speaker.

    A speaker's directory may have one subdirectory per session. Hidden files and directories,
    ``__MACOSX``, transcripts and other non-audio files are skipped. Audio files with an unknown or
    missing suffix are detected by content.

    Parameters
    ----------
    path : path
        The parent of the speaker directories. A recording directly in it raises a ValueError.
    decode : bool, default=False
        Whether to decode the audio now, so that a parameter search does not decode it repeatedly.
    sample_rate : int, default=16000
        The sample rate for decoding, in Hz.
    return_sessions : bool, default=False
        Whether to return ``sessions`` too.

    Returns
    -------
    X : list of Path, or of (samples, rate) pairs if decoded
        The recordings, sorted by directory and name.
    y : ndarray of str, shape (n_recordings,)
        The speaker labels, which are the directory names.
    sessions : ndarray of str, shape (n_recordings,)
        ``"speaker/subdirectory"``, or ``"speaker"`` if there is no subdirectory. Pass it as ``groups``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "ana", "bo":
    ...         Path(directory, name, "monday").mkdir(parents=True)
    ...         Path(directory, name, "monday", "hello.wav").touch()
    ...     X, y, sessions = load_folder(directory, return_sessions=True)
    >>> y.tolist(), sessions.tolist()
    (['ana', 'bo'], ['ana/monday', 'bo/monday'])
    """
    root = Path(path).expanduser().absolute()
    X: list = []
    speakers, sessions = [], []
    for file, parent_names in find_audio_files(root):
        if not parent_names:
            raise ValueError(
                f"{file} is not in a speaker directory; expected one subdirectory per speaker in {root}."
            )
        X.append(file)
        speakers.append(parent_names[0])
        sessions.append("/".join(parent_names[:2]))
    if not X:
        raise ValueError(f"There are no recordings in {root}; expected one subdirectory per speaker.")
    if decode:
        X = load_waveforms(X, sample_rate, MAX_DURATION)
    return (X, np.array(speakers), np.array(sessions)) if return_sessions else (X, np.array(speakers))


def find_audio_files(
    directory: Path, parent_names: tuple[str, ...] = (), ancestors: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield each audio file under `directory`, with the directory names of its relative path."""
    resolved = directory.resolve()
    if resolved in ancestors:  # symlink cycle
        return
    # macOS stores file names in NFD, whereas typed speaker names are NFC.
    with os.scandir(directory) as scan:
        entries = [(unicodedata.normalize("NFC", entry.name), entry) for entry in scan]
    for name, entry in sorted(entries, key=lambda item: item[0]):
        if name.startswith(".") or name in _SYSTEM_DIRECTORIES:
            continue
        path = directory / entry.name
        if entry.is_dir():
            yield from find_audio_files(path, (*parent_names, name), (*ancestors, resolved))
        elif is_audio_file(path):
            yield path, parent_names


def is_audio_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if _AUDIO_SUFFIX.fullmatch(suffix):
        return True
    if _NON_AUDIO_SUFFIX.fullmatch(suffix) or not path.is_file():
        return False
    try:
        load_audio(Recording(path, channel=0, stop=0.1))
    except UnusableRecording:
        return False
    return True
