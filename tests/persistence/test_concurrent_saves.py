"""`SpeakerVerifier.save` beside other writers and readers of the same file."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import joblib
import pytest
from filelock import FileLock

from skspeaker import SpeakerVerifier
from skspeaker.cli import main
from skspeaker.datasets import make_speakers
from skspeaker.utils import lock_file


@pytest.fixture
def model():
    X, _ = make_speakers(2, 1, duration=0.8)
    return SpeakerVerifier().enroll(X, ["ada", "bo"])


def test_save_takes_snapshot_after_acquiring_lock(model, tmp_path, monkeypatch):
    path, is_acquiring, acquire = tmp_path / "model", Event(), FileLock.acquire

    def signal_and_acquire(*args, **kwargs):
        is_acquiring.set()
        return acquire(*args, **kwargs)

    with ThreadPoolExecutor(1) as pool:
        with lock_file(path):
            monkeypatch.setattr(FileLock, "acquire", signal_and_acquire)
            earlier_save = pool.submit(model.save, path)
            assert is_acquiring.wait(timeout=60)
            model.remove("ada").save(path)
        earlier_save.result()
    assert joblib.load(path).classes_.tolist() == ["bo"]


def test_save_survives_read_only_command(model, tmp_path, monkeypatch):
    path, dump = tmp_path / "model", joblib.dump
    model.save(path)

    def dump_during_command(value, file):
        assert main(["export", str(path), "ada", str(tmp_path / "ada.voice")]) == 0
        dump(value, file)

    monkeypatch.setattr(joblib, "dump", dump_during_command)
    model.remove("ada").save(path)
    assert joblib.load(path).classes_.tolist() == ["bo"]
