"""Error rates by group: ``evaluate(by=column)`` and ``evaluate(by="pitch")``."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.signal import sawtooth
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.cli import main
from skspeaker.evaluation import _report
from skspeaker.evaluation._pitch import estimate_speaker_pitches

rng = np.random.default_rng(0)
y = np.arange(24).repeat(4)
EMBEDDINGS = (
    rng.normal(size=(24, 12))[y] + rng.normal(size=(len(y), 12)) * np.where(y < 12, 0.3, 1.5)[:, None]
)
SCORER = sk.EmbeddingVerifier("cosine")


@pytest.fixture(autouse=True)
def reduce_resample_count(monkeypatch):
    monkeypatch.setattr(_report, "_N_RESAMPLES", 10)


def count_recordings_by(column):
    by_group = sk.evaluate(SCORER, EMBEDDINGS, y, by=column).by_group
    return [(name, metrics.n_recordings) for name, metrics in by_group.items()]


def make_sawtooth(pitch, sample_rate=16000):
    """Return two sawtooth bursts at `pitch` Hz, over low-level noise."""
    time = np.arange(sample_rate) / sample_rate
    envelope = np.sin(4 * np.pi * time).clip(min=0)
    return envelope * sawtooth(2 * np.pi * pitch * time) + 0.003 * rng.normal(size=sample_rate), sample_rate


def test_group_metrics_match_trial_table():
    group_names = np.where(y < 12, "low_variance", "high_variance")
    report = sk.evaluate(sk.SpeakerVerifier(SCORER, 0.1), EMBEDDINGS, y, by=group_names)
    trials = pd.DataFrame(report.trials)
    for group_name, metrics in report.by_group.items():
        group_trials = trials[trials.claim.isin(y[group_names == group_name])]
        targets, impostors = group_trials[group_trials.is_target], group_trials[group_trials.is_unseen]
        same_group = impostors[impostors.speaker.isin(y[group_names == group_name])]
        eer_trials = pd.concat([targets, same_group])
        assert (metrics.n_speakers, metrics.n_targets) == (12, len(targets))
        assert (metrics.n_impostors, metrics.n_same_group) == (len(impostors), len(same_group))
        assert metrics.refusal_rate == pytest.approx(1 - targets.is_accepted.mean())
        assert metrics.false_accept_rate == impostors.is_accepted.mean() > 0
        assert metrics.same_group_false_accept_rate == same_group.is_accepted.mean()
        assert metrics.eer == sk.equal_error_rate(eer_trials.is_target, eer_trials.score)
    metrics = report.by_group["high_variance"]
    low, high = metrics.refusal_interval
    assert report.by_group["low_variance"].refusal_rate < low < metrics.refusal_rate < high
    assert json.loads(json.dumps(report.to_dict()))["by_group"]["high_variance"]["eer"] == metrics.eer


def test_group_metrics_use_1_percent_far_threshold_without_verify():
    report = sk.evaluate(SCORER, EMBEDDINGS, y, by=["all"] * len(y))
    assert 0.005 < report.by_group["all"].false_accept_rate <= 0.01
    assert report.by_group["all"].refusal_rate == pytest.approx(report.unseen.miss_rate_at_1_percent)
    assert "1% FAR over all unseen impostors" in str(report)


def test_group_metrics_flag_small_group_and_omit_undefined_rates():
    report = sk.evaluate(SCORER, EMBEDDINGS, y, by=np.where(y == 23, "single", "rest"))
    single_speaker = report.by_group["single"]
    assert single_speaker.n_impostors > single_speaker.n_same_group == 0
    assert (
        single_speaker.eer
        is single_speaker.same_group_false_accept_rate
        is single_speaker.refusal_interval
        is None
    )
    assert "single *" in str(report) and "rest *" not in str(report)


def test_evaluate_by_value_may_vary_within_speaker():
    report = sk.evaluate(SCORER, EMBEDDINGS, y, by=["phone", "phone", "phone", "laptop"] * 24)
    laptop, phone = report.by_group.values()
    assert laptop.n_targets + phone.n_targets == report.all.n_targets
    assert laptop.n_same_group + phone.n_same_group == phone.n_impostors == report.unseen.n_impostors


QUARTILES = [("under 26", 24), ("26 to under 32", 24), ("32 to under 38", 24), ("38 or more", 24)]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (20 + y, QUARTILES),
        ((20 + y).astype(str), QUARTILES),
        (np.maximum(y, 13), [("under 14", 56), ("14 to under 18", 16), ("18 or more", 24)]),
        (["10", "9", "n/a", "9.0"] * 24, [("9", 48), ("10", 24), ("(missing)", 24)]),
        (["NA", None, np.nan, " "] * 23 + ["EU"] * 4, [("EU", 4), ("NA", 23), ("(missing)", 69)]),
        (pd.Series([True, False, pd.NA] * 32), [("False", 32), ("True", 32), ("(missing)", 32)]),
        (
            pd.cut(y, [0, 5, 10, 99, 100]),
            [("(0, 5]", 20), ("(5, 10]", 20), ("(10, 99]", 52), ("(missing)", 4)],
        ),
        ([None] * 96, [("(missing)", 96)]),
    ],
    ids=["ages", "as-text", "ties", "codes", "missing", "booleans", "bins", "empty"],
)
def test_evaluate_by_groups_each_column_type(column, expected):
    assert count_recordings_by(column) == expected


@pytest.mark.parametrize(
    ("by", "message"), [("sex", "got 'sex'"), ([1, 2], "each of the 96"), ("pitch", "needs audio")]
)
def test_evaluate_raises_on_invalid_by(by, message):
    with pytest.raises(ValueError, match=message):
        count_recordings_by(by)


def test_estimate_speaker_pitches_at_any_sample_rate():
    X = [
        make_sawtooth(90),
        make_sawtooth(150, 44100),
        make_sawtooth(90, 8000),
        make_sawtooth(310, 22050)[0],
        (np.zeros(99), 8000),
    ]
    pitches = estimate_speaker_pitches(sk.SpeakerVerifier(sample_rate=22050), X, np.array([2, 1, 2, 0, 3]))
    np.testing.assert_allclose(pitches, [90, 150, 90, 310, np.nan], rtol=0.01)


def test_evaluate_by_pitch_bins_speakers():
    pitches = np.repeat([100, 110, 200, 300], 2)
    X, model = list(map(make_sawtooth, pitches)), make_pipeline(sk.SubbandMFCC(), sk.CovarianceVerifier())
    by_group = sk.evaluate(model, X, pitches, by="pitch").by_group
    counts = {name: metrics.n_speakers for name, metrics in by_group.items()}
    assert counts == {"under 125 Hz": 2, "175 to under 225 Hz": 1, "225 Hz or more": 1}
    with pytest.raises(sk.UnusableRecording, match=r"Recording 7 \(absent.wav\)"):
        sk.evaluate(model, [*X[:7], "absent.wav"], pitches, by="pitch")


def test_evaluate_command_groups_by_manifest_column(synthetic_corpus, tmp_path, capsys):
    manifest, rows = tmp_path / "list.csv", ["path,speaker,Sex"]
    for index in range(0, 24, 3):
        soundfile.write(tmp_path / f"{index}.wav", *synthetic_corpus[0][index])
        rows.append(f"{index}.wav,{index // 6},{['f', 'f', 'm', ''][index // 6]}")
    manifest.write_text("\n".join(rows))
    assert main(["evaluate", str(manifest), "--by", "Sex", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["by_group"]) == ["f", "m", "(missing)"]
    assert main(["evaluate", str(manifest), "--by", "pitch"]) == 0
    assert " Hz" in capsys.readouterr().out
    assert main(["evaluate", str(manifest), "--by", "age"]) == 2
    assert "choose from pitch, sex" in capsys.readouterr().err


def test_verify_does_not_import_librosa():
    code = """
import sys, skspeaker.cli
from skspeaker.datasets import make_speakers
X, y = make_speakers(2, 2, duration=0.6, phrase=0)
model = skspeaker.SpeakerVerifier().fit(X, y)
model.verify(X[0], 0), model.explain(X[0]), model.compare(X[0], X[1])
assert "librosa" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
