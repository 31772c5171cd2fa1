"""Atomic file writes: a reader sees either the old contents or the new, and writers are serialized."""

import errno
import glob
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from skspeaker._typing import FilePath

#: In seconds. Only Windows fails to replace a file while a reader has it open.
_REPLACE_TIMEOUT = 10.0 if os.name == "nt" else 0.0


@contextmanager
def open_atomically(path: FilePath, *, private: bool = True) -> Iterator[BinaryIO]:
    """Lock `path`, and yield a temporary file that replaces it if the block succeeds.

    The file retains the owner of an existing one. Its mode is 0600 if `private`, and otherwise that of the
    existing file, or the default. A pipe or device cannot be replaced, so it is written directly.
    """
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    with lock_file(target), _create_temporary_directory(target) as directory:
        temporary_path, mode = directory / "contents", 0o600 if private else 0o666
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if os.name == "posix":
                _copy_permissions(target, file.fileno(), directory, copy_mode=not private)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_with_retry(temporary_path, target)
        _sync_directory(target.parent)


@contextmanager
def lock_file(path: FilePath, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold the writer lock of `path`, against other threads and processes. The lock is reentrant.

    `on_wait` is called before waiting for another writer.
    """
    from filelock import FileLock, Timeout

    target = Path(path).resolve()
    if not target.parent.is_dir():  # FileLock would create it
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(target.parent))
    lock_path = target.with_name(f".{target.name}.lock")
    # Locking needs write access, also to the empty file that another user's killed process left.
    lock = FileLock(lock_path, mode=0o666, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                lock_path.unlink()  # before the release: a waiter that locks an unlinked file retries
        lock.release()


@contextmanager
def _create_temporary_directory(target: Path) -> Iterator[Path]:
    """Yield a private directory beside `target`, after deleting those of killed writers. Needs the lock."""
    prefix, suffix = f".{target.name}.", ".tmp"
    for stale_directory in target.parent.glob(f"{glob.escape(prefix)}{'[a-z0-9_]' * 8}{suffix}/"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    # Windows ignores the file mode, but makes a temporary directory private, and a file retains the
    # access control list that it inherits from its directory.
    with tempfile.TemporaryDirectory(suffix, prefix, target.parent) as directory:
        yield Path(directory)


def _copy_permissions(target: Path, descriptor: int, directory: Path, *, copy_mode: bool) -> None:
    """Copy the owner and group of `target`, if it exists, as far as this process is permitted to."""
    with suppress(OSError):
        status = target.stat()
        if copy_mode:
            os.fchmod(descriptor, status.st_mode & 0o777)
        os.fchown(descriptor, -1, status.st_gid)  # separately, since only root may change the owner
        os.fchown(descriptor, status.st_uid, -1)
        os.lchown(directory, status.st_uid, -1)  # so that the owner can delete it if this process is killed


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some file systems cannot, and the file is already replaced."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace_with_retry(temporary_path: Path, target: Path) -> None:
    deadline = time.monotonic() + _REPLACE_TIMEOUT
    while True:
        try:
            temporary_path.replace(target)
        except PermissionError as error:
            if time.monotonic() >= deadline:
                raise PermissionError(
                    f"{target} cannot be replaced, and is unchanged. It is read-only, or another program "
                    "has it open. On Windows, loading with mmap_mode keeps a file open."
                ) from error
            time.sleep(0.05)
        else:
            return
