"""A kernel's disk cache is invalidated if and only if one of its dependencies changes."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from skspeaker import _jit

SOURCES = {
    "settings": "OFFSET = 100\nUNUSED = 1\n",
    "lowest": """
from numba import int64
from numba.extending import intrinsic
from skspeaker._jit import kernel

@intrinsic
def thousands(typing_context):
    return int64(), lambda context, *_: context.get_constant(int64, 1000)

@kernel
def unused():
    return 0
""",
    "inner": """
from skspeaker._jit import kernel

@kernel
def units():
    return 1
""",
    "middle": """
from skspeaker._jit import kernel
from toy import inner

@kernel
def tens():
    return 10 + sum([inner.units() for _ in range(1)])
""",
    "outer": """
from skspeaker._jit import kernel
from toy.lowest import thousands
from toy.middle import tens
from toy.settings import OFFSET

@kernel
def total():
    return thousands() + OFFSET + tens()
""",
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """The directory of a small package whose kernels are compiled and cached."""
    directory = tmp_path / "toy"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the .pyc cache misses edits within one second
    assert reimport_kernel()() == 1111
    return directory


def reimport_kernel():
    """Import the outermost kernel as a new process would."""
    for name in ["toy", *(f"toy.{module}" for module in SOURCES)]:
        sys.modules.pop(name, None)
    return importlib.import_module("toy.outer").total


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [("inner", "1", "2", 1112), ("settings", "100", "200", 1211), ("lowest", "1000", "2000", 2111)],
    ids=["callee's callee", "constant", "intrinsic"],
)
def test_kernel_recompiles_when_dependency_changes(package_directory, module, old, new, expected):
    replace_in_file(package_directory / f"{module}.py", old, new)
    assert reimport_kernel()() == expected


def test_kernel_cache_survives_unrelated_change(package_directory):
    replace_in_file(package_directory / "settings.py", "UNUSED = 1", "UNUSED = 2")
    compiled_kernel = reimport_kernel()
    assert compiled_kernel() == 1111
    assert compiled_kernel.stats.cache_hits
    assert not compiled_kernel.stats.cache_misses


def test_kernel_cache_ignores_code_compiled_by_stale_process(package_directory):
    replace_in_file(package_directory / "inner.py", "1", "2")
    stale_kernel = reimport_kernel()
    replace_in_file(package_directory / "inner.py", "2", "3")
    assert stale_kernel() == 1112
    assert reimport_kernel()() == 1113


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "data"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-50],
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    ],
    ids=["empty", "truncated", "bit flip"],
)
def test_kernel_recompiles_and_repairs_corrupt_cache(package_directory, pattern, corrupt):
    for path in Path(reimport_kernel().stats.cache_path).glob(f"outer.{pattern}"):
        path.write_bytes(corrupt(path.read_bytes()))
    for expected_miss_count in 1, 0:
        compiled_kernel = reimport_kernel()
        assert (compiled_kernel(), len(compiled_kernel.stats.cache_misses)) == (1111, expected_miss_count)


@pytest.mark.parametrize("failing_suffix", [".nbi", ".nbc"], ids=["index", "data"])
def test_kernel_runs_on_full_disk_and_caches_no_stale_code(package_directory, monkeypatch, failing_suffix):
    replace = os.replace

    def replace_or_raise(source, target):
        if target.endswith(failing_suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    for path in Path(reimport_kernel().stats.cache_path).glob("outer.*.nbi"):
        path.unlink()  # so that numba reuses the name of the existing data file
    replace_in_file(package_directory / "settings.py", "100", "200")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_or_raise)
        assert reimport_kernel()() == 1211
    assert reimport_kernel()() == 1211


def test_kernel_logs_compilation_once_and_not_on_cache_hit(package_directory, caplog):
    _jit._log_compilation_once.cache_clear()
    assert reimport_kernel()() == 1111
    assert not caplog.messages
    (package_directory / "settings.py").write_text("OFFSET = 200\n")
    assert reimport_kernel()() == 1211
    assert ["compiling" in message for message in caplog.messages] == [True]


def test_kernel_results_do_not_depend_on_load_order():
    """The VAD and the MFCC front end share a kernel."""
    script = (
        "import sys, skspeaker as sk, skspeaker.datasets; X, _ = sk.datasets.make_speakers(1, 1); {}"
        "sys.stdout.buffer.write(sk.SubbandMFCC().transform(X)[0].frames.tobytes())"
    )
    without_warmup, with_warmup = (
        subprocess.check_output([sys.executable, "-c", script.format(warmup)])
        for warmup in ["", "sk.XVector().transform(X); "]
    )
    assert without_warmup == with_warmup
