"""Download and caching of public corpora, stored as one directory per speaker."""

import gzip
import hashlib
import os
import re
import shutil
import tarfile
import zlib
from pathlib import Path

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.datasets._directory import load_folder
from skspeaker.datasets._download import download_to_file, open_session

# GitHub archives are not byte-stable, so these URLs pin a commit instead of a checksum.
_ARABIC_COMMANDS_URL = (
    "https://github.com/abdulkaderghandoura/arabic-speech-commands-dataset/archive/"
    "72f3438212ff6cf8fbe5ae8068361840646429bd.tar.gz"
)
_FSDD_URL = (
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1.tar.gz"
)
_LIBRISPEECH_URL = "https://www.openslr.org/resources/12/{subset}.tar.gz"
# As published in torchaudio.datasets.librispeech.
_LIBRISPEECH_SHA256 = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
}


def fetch_arabic_commands(
    phrase: str | None = None,
    *,
    return_phrases: bool = False,
    data_home: FilePath | None = None,
    url: str | None = None,
) -> tuple:
    """Download the Arabic Speech Commands dataset: 30 speakers say 40 words 10 times each.

    The recordings last one second, at 16 kHz, and take about 384 MB. They are by Abdulkader
    Ghandoura, Farouk Hjabo and Oumayma Al Dakkak, "Building and Benchmarking an Arabic Speech
    Commands Dataset for Small-Footprint Keyword Spotting" (2021), under CC BY 4.0.

    Parameters
    ----------
    phrase : str, default=None
        Return only this word, by its English name, such as ``"rotate"``.
    return_phrases : bool, default=False
        Whether to return ``phrases`` too.
    data_home : path, default=None
        The download directory. The default is ``$SKSPEAKER_DATA`` if set, or the user's cache directory.
    url : str, default=None
        A mirror of the ``.tar.gz`` archive.

    Returns
    -------
    X : list of Path
        The recordings.
    y : ndarray of str, shape (n_recordings,)
        The speaker labels.
    phrases : ndarray of str, shape (n_recordings,)
        The word spoken in each recording.

    Examples
    --------
    >>> X, y = fetch_arabic_commands("rotate")  # doctest: +SKIP
    """
    member_pattern = r"dataset/(?P<group>\w[\w -]*)/(?P<file>(?P<speaker>\d+)_NO_\d+\.wav)"
    directory = _fetch_corpus("arabic-commands", url or _ARABIC_COMMANDS_URL, member_pattern, data_home)
    return _load_phrases(directory, phrase, return_phrases)


def fetch_fsdd(
    phrase: int | str | None = None,
    *,
    return_phrases: bool = False,
    data_home: FilePath | None = None,
    url: str | None = None,
) -> tuple:
    """Download the Free Spoken Digit Dataset: 6 speakers say 10 English digits 50 times each.

    The recordings are at 8 kHz, and trimmed of almost all silence. They are by Zohar Jackson and
    contributors, under CC BY-SA 4.0.

    Parameters
    ----------
    phrase : int or str, default=None
        Return only this digit.
    return_phrases, data_home, url
        As in :func:`fetch_arabic_commands`.

    Returns
    -------
    X, y, phrases
        As in :func:`fetch_arabic_commands`.

    Examples
    --------
    >>> X, y = fetch_fsdd(7)  # doctest: +SKIP
    """
    member_pattern = r"recordings/(?P<file>(?P<group>\d)_(?P<speaker>\w+)_\d+\.wav)"
    return _load_phrases(
        _fetch_corpus("fsdd", url or _FSDD_URL, member_pattern, data_home), phrase, return_phrases
    )


def fetch_librispeech(
    subset: str = "dev-clean",
    *,
    return_sessions: bool = False,
    data_home: FilePath | None = None,
    url: str | None = None,
) -> tuple:
    """Download a subset of LibriSpeech: English audiobooks, at 16 kHz.

    The corpus is by Vassil Panayotov, Guoguo Chen, Daniel Povey and Sanjeev Khudanpur,
    "Librispeech: an ASR corpus based on public domain audio books" (2015), under CC BY 4.0.
    The download is verified against its SHA-256 checksum.

    Parameters
    ----------
    subset : str, default="dev-clean"
        ``"dev-clean"`` (40 speakers, 337 MB), ``"dev-other"``, ``"test-clean"``, ``"test-other"``,
        or, at many gigabytes each, ``"train-clean-100"``, ``"train-clean-360"`` or ``"train-other-500"``.
    return_sessions : bool, default=False
        Whether to return ``sessions`` too.
    data_home, url
        As in :func:`fetch_arabic_commands`.

    Returns
    -------
    X, y, sessions
        As in :func:`load_folder`. A session is a chapter.

    Examples
    --------
    >>> X, y, chapters = fetch_librispeech(return_sessions=True)  # doctest: +SKIP
    """
    if subset not in _LIBRISPEECH_SHA256:
        raise ValueError(f"subset must be one of {', '.join(_LIBRISPEECH_SHA256)}; got {subset!r}.")
    member_pattern = rf"{subset}/(?P<speaker>\d+)/(?P<group>\d+)/(?P<file>[\d-]+\.flac)"
    url = url or _LIBRISPEECH_URL.format(subset=subset)
    directory = _fetch_corpus(
        f"librispeech-{subset}", url, member_pattern, data_home, _LIBRISPEECH_SHA256[subset]
    )
    return load_folder(directory, return_sessions=return_sessions)


def _load_phrases(directory: Path, phrase: int | str | None, return_phrases: bool) -> tuple:
    X, y = load_folder(directory)
    phrases = np.array([file.parent.name for file in X])
    if phrase is not None:
        indices = np.flatnonzero(phrases == str(phrase))
        if not len(indices):
            raise ValueError(f"phrase must be one of {', '.join(np.unique(phrases))}; got {phrase!r}.")
        X, y, phrases = [X[i] for i in indices], y[indices], phrases[indices]
    return (X, y, phrases) if return_phrases else (X, y)


def _fetch_corpus(
    name: str, url: str, member_pattern: str, data_home: FilePath | None, sha256: str | None = None
) -> Path:
    """Return the directory of a corpus, downloading it if necessary. It is created by an atomic rename."""
    from filelock import FileLock

    cache_directory = get_data_home(data_home)
    directory, staging_directory = cache_directory / name, cache_directory / f"{name}.partial"
    if directory.is_dir():
        return directory
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / f"{name}.lock"):
        if directory.is_dir():  # another process has just fetched it
            return directory
        if staging_directory.exists():  # left by a process that was killed
            shutil.rmtree(staging_directory)
        try:
            staging_directory.mkdir()
            archive = _download_archive(url, sha256, staging_directory / "archive.tar.gz")
            if not _extract_recordings(archive, member_pattern, staging_directory / name):
                raise OSError(f"The archive from {url} contains no recordings of {name}.")
            (staging_directory / name).rename(directory)
        except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
            raise OSError(f"The download from {url} is corrupt or truncated; retry. ({error})") from error
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    return directory


def _download_archive(url: str, sha256: str | None, path: Path) -> Path:
    with open_session() as session, path.open("w+b") as file:
        download_to_file(session, url, file, progress=True)
        file.seek(0)
        if sha256 and (digest := hashlib.file_digest(file, "sha256").hexdigest()) != sha256:
            raise ValueError(
                f"The download from {url} has the SHA256 hash {digest}; expected {sha256}. Retry."
            )
    return path


def _extract_recordings(archive: Path, member_pattern: str, directory: Path) -> int:
    """Extract the recordings to ``speaker/group/file``, and return their count.

    Only regular files whose names match `member_pattern` are written, which prevents path traversal.
    """
    n_extracted = 0
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
        for member in members:
            match = re.fullmatch(f"[^/]+/{member_pattern}", member.name)
            if match and member.isfile() and (content := members.extractfile(member)):
                file = directory.joinpath(*match.group("speaker", "group", "file"))
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as output:
                    shutil.copyfileobj(content, output)
                n_extracted += 1
        stream.seek(0, os.SEEK_END)  # gzip checks its CRC only at the end
    return n_extracted


def get_data_home(data_home: FilePath | None = None) -> Path:
    """Return `data_home` if given, else ``$SKSPEAKER_DATA`` if set, else the user's cache directory."""
    import pooch

    return Path(data_home or os.environ.get("SKSPEAKER_DATA") or pooch.os_cache("skspeaker")).expanduser()
