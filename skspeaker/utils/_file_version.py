"""Detection of changed files, for caches of their contents."""

from pathlib import Path


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes when the file at `path` is replaced or overwritten.

    Both times are needed: a copy can preserve `st_mtime`, and on Windows `st_ctime` is the creation time.
    """
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
