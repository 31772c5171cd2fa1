"""Seekable, anonymous views of paths, bytes and file objects."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, cast

from skspeaker._typing import EncodedAudio
from skspeaker.audio._reason import Reason
from skspeaker.audio._recording import UnusableRecording

_MEGABYTE = 2**20

# One lock per id(file), because recordings on several threads may use the same file object.
_file_locks: weakref.WeakValueDictionary[int, AbstractContextManager] = weakref.WeakValueDictionary()
_file_locks_mutex = threading.Lock()
# A pipe can be read only once, but a parameter search reads each recording many times.
_spooled_streams: weakref.WeakKeyDictionary[IO[bytes], IO[bytes]] = weakref.WeakKeyDictionary()


class FileView:
    """The bytes of `raw` from offset `start`. It allows any seek, and has no name for FFmpeg to probe by."""

    def __init__(self, raw: IO[bytes], start: int = 0) -> None:
        self.raw, self.start = raw, start
        raw.seek(0, os.SEEK_END)
        self.size = raw.tell() - start
        self._position = 0
        self.head = self.read_at(0, 28)  #: long enough for every signature

    def read(self, size: int) -> bytes:
        data = self.read_at(self._position, size)
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        """Read up to `size` bytes at `position`, without changing the current position."""
        if not 0 <= position < self.size:
            return b""
        self.raw.seek(self.start + position)
        return self.raw.read(min(size, self.size - position))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = 0, self._position, self.size  # of SEEK_SET, SEEK_CUR and SEEK_END
        self._position = origins[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position


@contextmanager
def open_source(source: EncodedAudio, max_duration: float) -> Iterator[FileView]:
    """Yield a view of all of `source`. A caller's file object stays open, and its position is restored."""
    try:
        if isinstance(source, (str, os.PathLike)):
            if "\0" in os.fsdecode(source):
                raise UnusableRecording("it cannot be read (the path contains a null character)")
            with open(source, "rb", buffering=0) as file:  # noqa: PTH123
                yield FileView(file if file.seekable() else _spool_stream(file, max_duration))
        elif hasattr(source, "read"):
            with _lock_file(cast(IO[bytes], source), max_duration) as seekable:
                yield FileView(seekable)
        else:
            yield FileView(io.BytesIO(source))
    except OSError as error:
        raise UnusableRecording(f"it cannot be read ({error.strerror or error})") from error
    except UnicodeEncodeError as error:
        raise UnusableRecording(f"it cannot be read (the path is invalid: {error.reason})") from error


@contextmanager
def _lock_file(file: IO[bytes], max_duration: float) -> Iterator[IO[bytes]]:
    """Lock a caller's file object for this thread, and restore its position on exit."""
    with _file_locks_mutex:
        lock = _file_locks.setdefault(id(file), threading.RLock())
    with lock:
        seekable = _ensure_seekable(file, max_duration)
        position = seekable.tell()
        try:
            yield seekable
        finally:
            seekable.seek(position)


def _ensure_seekable(file: IO[bytes], max_duration: float) -> IO[bytes]:
    """Return `file` if it is seekable, and otherwise a spooled copy with the same lifetime."""
    if isinstance(file, io.TextIOBase):
        raise UnusableRecording("the file is open in text mode; open it with mode 'rb'")
    if getattr(file, "closed", False):
        if file in _spooled_streams:
            return _spooled_streams[file]
        raise UnusableRecording("the file is closed")
    return file if is_seekable(file) else _spool_stream(file, max_duration)


def is_seekable(file: object) -> bool:
    return file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")


def _spool_stream(file: IO[bytes], max_duration: float) -> IO[bytes]:
    """Append the remainder of a non-seekable stream to its spooled copy, and return the copy."""
    if file not in _spooled_streams:
        _spooled_streams[file] = tempfile.SpooledTemporaryFile(16 * _MEGABYTE)  # noqa: SIM115
        weakref.finalize(file, _spooled_streams[file].close)
    spool = _spooled_streams[file]
    spool.seek(0, os.SEEK_END)
    max_megabytes = 16 + max_duration  # 1 MB/s exceeds 24-bit stereo at 96 kHz
    while spool.tell() <= max_megabytes * _MEGABYTE:
        if not (data := file.read(_MEGABYTE)):
            return spool
        spool.write(data)
    raise UnusableRecording(
        f"the stream exceeds {max_megabytes:.0f} MB, the limit for max_duration={max_duration:g}; "
        "increase max_duration, or pass a seekable file",
        code=Reason.TOO_LONG,
    )
