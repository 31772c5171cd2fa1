from pathlib import Path
from types import SimpleNamespace

import pytest

from skspeaker.utils import get_file_version


@pytest.mark.parametrize("changed_time", ["st_mtime_ns", "st_ctime_ns"], ids=["windows", "preserved-mtime"])
def test_get_file_version_detects_overwrite_of_same_size(monkeypatch, changed_time):
    status = SimpleNamespace(st_ino=1, st_size=2, st_mtime_ns=3, st_ctime_ns=3)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", lambda self: status)
        version = get_file_version(Path("network.onnx"))
        setattr(status, changed_time, 4)
        assert get_file_version(Path("network.onnx")) != version
