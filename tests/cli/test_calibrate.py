"""``skspeaker calibrate``, and fine-tuned networks as ``--embedding``."""

import json
import shutil
from pathlib import Path

import joblib
import pytest

from skspeaker import XVector
from skspeaker.calibration import as_extractor
from skspeaker.cli import main
from skspeaker.cli._arguments import make_verifier
from skspeaker.cli._parser import make_parser
from skspeaker.datasets import make_speakers
from tests.support import write_corpus


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_calibrate_saves_report_and_retains_speakers(capsys):
    write_corpus(Path("domain"), *make_speakers(10, 2, duration=0.8))
    assert main(["enroll", "model", "ada", str(min(Path("domain").rglob("*.wav")))]) == 0
    assert main(["info", "model"]) == 0
    assert "Not calibrated" in capsys.readouterr().out
    assert main(["calibrate", "domain", "model"]) == 0
    model = joblib.load("model")
    assert capsys.readouterr().out == f"{model.calibration_report_}\n"
    assert main(["info", "model", "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert (output["calibration"]["n_speakers"], output["speakers"]) == (10, ["ada"])
    assert main(["calibrate", "domain", "new", "--false-accept-rate", "0.05", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["calibration"]["false_accept_rate"] == 0.05
    assert not len(joblib.load("new").classes_)


def test_failed_calibrate_leaves_files_unchanged(capsys):
    write_corpus(Path("domain"), *make_speakers(2, 2, duration=0.8))
    assert main(["fit", "domain", "model"]) == 0
    content = Path("model").read_bytes()
    assert [main(["calibrate", "domain", name]) for name in ("model", "new")] == [2, 2]
    assert "speakers" in capsys.readouterr().err
    assert (Path("model").read_bytes(), Path("new").exists()) == (content, False)


def test_embedding_option_accepts_fine_tuned_network(capsys):
    shutil.copy(XVector().get_file(), "tuned.npz")
    args = make_parser().parse_args(["fit", "domain", "model", "--embedding", "tuned.npz"])
    assert as_extractor(make_verifier(args).embedding).get_file() == Path("tuned.npz").absolute()
    write_corpus(Path("domain"), *make_speakers(1, 1))
    assert main(["diarize", str(min(Path("domain").rglob("*.wav"))), "--embedding", "tuned.npz"]) == 0
    assert "speaker_0" in capsys.readouterr().out
