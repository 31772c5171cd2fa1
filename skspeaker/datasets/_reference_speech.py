"""Download of the reference corpus on which a network's thresholds are calibrated."""

import csv
import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.datasets._download import download_to_file, open_session
from skspeaker.datasets._fetch import get_data_home
from skspeaker.utils import check_count

if TYPE_CHECKING:
    from requests import Session

_COMMON_VOICE_URL = (
    "https://raw.githubusercontent.com/omnilingo/rsample-100-cv-corpus-6.1-2020-12-11/"
    "6785f863fec9770151abfe50a5e3e3787fd20ba2"
)
REFERENCE_SPEECH_LIST = files("skspeaker.datasets") / "lists" / "reference-speech-1.csv"
_MAX_CONCURRENT_DOWNLOADS = 4


class _Clip(NamedTuple):
    """A row of `REFERENCE_SPEECH_LIST`."""

    path: str  #: relative to the repository root
    speaker: str  #: an integer; speakers are numbered by descending clip count
    sha256: str

    def get_local_path(self, directory: Path) -> Path:
        return directory / self.speaker / PurePosixPath(self.path).name

    def is_cached(self, directory: Path) -> bool:
        file = self.get_local_path(directory)
        return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == self.sha256


def fetch_reference_speech(
    n_speakers: int | None = None, *, data_home: FilePath | None = None, url: str | None = None
) -> tuple[list[Path], np.ndarray]:
    """Download read sentences of 320 speakers in 58 languages, each with a different microphone.

    There are two to five MP3 files per speaker, 34 MB in total. They are from Common Voice 6.1, by Mozilla
    and its contributors, under CC0. None of these speakers trained the built-in networks.

    Every file is verified against its SHA-256 checksum, and only missing or corrupt files are
    downloaded, so an interrupted download resumes. Rate limits and server errors are retried.

    Parameters
    ----------
    n_speakers : int, default=None
        Fetch at most this many speakers, those with the most recordings first. The first 179 have
        three or more.
    data_home : path, default=None
        The download directory. The default is ``$SKSPEAKER_DATA`` if set, or the user's cache directory.
    url : str, default=None
        A mirror of the root of the repository ``omnilingo/rsample-100-cv-corpus-6.1-2020-12-11``.

    Returns
    -------
    X : list of Path
        The recordings.
    y : ndarray of str, shape (n_recordings,)
        The speaker labels, which are zero-padded integers.

    References
    ----------
    Ardila et al. (2020). Common Voice: a massively-multilingual speech corpus. LREC.

    Examples
    --------
    >>> X, y = fetch_reference_speech()  # doctest: +SKIP
    """
    with REFERENCE_SPEECH_LIST.open(encoding="utf-8") as file:
        clips = [_Clip(**row) for row in csv.DictReader(file)]
    if n_speakers is not None:
        check_count(n_speakers, "n_speakers")
        clips = [clip for clip in clips if int(clip.speaker) < n_speakers]
    directory = get_data_home(data_home) / "reference-speech"
    # A complete cache needs no lock, so it may be read-only.
    if missing := [clip for clip in clips if not clip.is_cached(directory)]:
        _download_clips(missing, (url or _COMMON_VOICE_URL).rstrip("/"), directory)
    return [clip.get_local_path(directory) for clip in clips], np.array([clip.speaker for clip in clips])


def _download_clips(clips: list[_Clip], url: str, directory: Path) -> None:
    """Download `clips` concurrently. The first failure cancels the pending downloads."""
    from filelock import FileLock
    from tqdm import tqdm

    directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(directory.with_suffix(".lock")),
        open_session() as session,
        ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as pool,
    ):
        clips = [clip for clip in clips if not clip.is_cached(directory)]  # recheck under the lock
        downloads = pool.map(lambda clip: _download_clip(session, clip, url, directory), clips)
        list(tqdm(downloads, "Reference speech", len(clips), unit="file", disable=None))


def _download_clip(session: Session, clip: _Clip, url: str, directory: Path) -> None:
    clip_url, content = f"{url}/{clip.path}", io.BytesIO()
    try:
        download_to_file(session, clip_url, content)
    except OSError as error:
        raise OSError(
            f"The download of {clip_url} failed ({error}). Call again to resume, "
            f"or copy {directory} from another machine."
        ) from error
    if hashlib.sha256(content.getvalue()).hexdigest() != clip.sha256:
        raise OSError(f"The download of {clip_url} is corrupt; expected SHA-256 {clip.sha256}. Retry.")
    clip.get_local_path(directory).parent.mkdir(parents=True, exist_ok=True)
    clip.get_local_path(directory).write_bytes(content.getvalue())
