"""Atomic writes, with Windows file locking mocked."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skspeaker.utils import _atomic_files, lock_file, open_atomically

requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires POSIX files and permission bits")


def write_atomically(path, **options):
    with open_atomically(path, **options) as file:
        file.write(b"new")


@pytest.fixture
def mock_locked_file(monkeypatch):
    """Make the first `n_attempts` calls of `Path.replace` fail, as on Windows while a reader has the file."""

    def install_mock(n_attempts, timeout):
        attempts, replace = iter(range(n_attempts)), Path.replace

        def replace_or_raise(source, target):
            if next(attempts, None) is not None:
                raise PermissionError(13, "Access is denied")
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", replace_or_raise)
        monkeypatch.setattr(_atomic_files, "_REPLACE_TIMEOUT", timeout)

    return install_mock


def test_open_atomically_retries_while_file_is_locked(tmp_path, mock_locked_file):
    mock_locked_file(2, timeout=10)
    write_atomically(tmp_path / "model")
    assert (tmp_path / "model").read_text() == "new"


def test_open_atomically_times_out_and_preserves_file(tmp_path, mock_locked_file):
    (tmp_path / "model").write_text("old")
    mock_locked_file(1000, timeout=0.1)
    with pytest.raises(PermissionError, match=r"model cannot be replaced.*another program has it open"):
        write_atomically(tmp_path / "model")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@requires_posix
def test_open_atomically_uses_private_directory(tmp_path):
    with open_atomically(tmp_path / "model"):
        modes = [path.stat().st_mode for path in tmp_path.iterdir() if path.suffix != ".lock"]
    assert modes == [0o40700]


@requires_posix
def test_open_atomically_syncs_file_then_directory(tmp_path, monkeypatch):
    path, calls = tmp_path / "model", []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, path.exists()))
    )
    write_atomically(path)
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@requires_posix
def test_open_atomically_retains_mode_unless_private(tmp_path):
    path, reference = tmp_path / "scores", tmp_path / "reference"
    reference.touch()
    write_atomically(path, private=False)
    assert path.stat().st_mode == reference.stat().st_mode
    path.chmod(0o640)
    for private, expected in (False, 0o640), (True, 0o600):
        write_atomically(path, private=private)
        assert stat.S_IMODE(path.stat().st_mode) == expected


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can change a file's owner")
def test_open_atomically_retains_owner(tmp_path):
    path = tmp_path / "model"
    path.touch()
    os.chown(path, 1234, 5678)
    with open_atomically(path):  # if this process were killed, the owner could lock and clean up
        assert [directory.stat().st_uid for directory in tmp_path.glob(".*.tmp")] == [1234]
        assert stat.S_IMODE((tmp_path / ".model.lock").stat().st_mode) == 0o666
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@requires_posix
def test_open_atomically_writes_into_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path)
        assert (reader.read(), path.is_fifo()) == (b"new", True)


def test_open_atomically_does_not_create_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        write_atomically(tmp_path / "missing" / "model")
    assert not list(tmp_path.iterdir())


def test_open_atomically_deletes_only_own_stale_directories(tmp_path):
    for name in [".m[1].abcd_123.tmp", ".m[1].old.abcd_123.tmp", ".m1.abcd_123.tmp"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "contents").touch()
    write_atomically(tmp_path / "m[1]")
    assert {path.name for path in tmp_path.iterdir()} == {
        "m[1]",
        ".m[1].old.abcd_123.tmp",
        ".m1.abcd_123.tmp",
    }


def test_lock_file_remains_held_after_nested_write(tmp_path):
    def raise_timeout():
        raise TimeoutError

    def try_lock():
        with lock_file(tmp_path / "model", on_wait=raise_timeout):
            pass

    with ThreadPoolExecutor(1) as pool:
        with lock_file(tmp_path / "model"):
            write_atomically(tmp_path / "model")
            assert isinstance(pool.submit(try_lock).exception(), TimeoutError)
        pool.submit(try_lock).result()


def test_lock_file_serializes_processes(tmp_path):
    script = """
import pathlib, sys
from skspeaker.utils import lock_file
path = pathlib.Path(sys.argv[1])
print(flush=True)
sys.stdin.read()
for _ in range(500):
    with lock_file(path):
        path.write_text(str(int(path.read_text()) + 1))
"""
    (path := tmp_path / "counter").write_text("0")
    command = [sys.executable, "-c", script, path]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:  # the end of the input starts the loop
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0]
    assert (path.read_text(), list(tmp_path.iterdir())) == ("1000", [path])
