"""examples/voxceleb1.py, on synthetic speech in the directory layout of VoxCeleb."""

import runpy
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from skspeaker import XVector, equal_error_rate
from skspeaker.datasets import load_scores, make_speakers

SCRIPT = Path(__file__).parents[2] / "examples" / "voxceleb1.py"


def test_script_scores_every_trial_by_cosine_and_as_norm(tmp_path, monkeypatch, capsys):
    X, y = make_speakers(9, 2, duration=0.6, phrase=0)
    X[5] = np.zeros(16000), 16000
    names = [f"id{speaker}/video/{index:02}.wav" for index, speaker in enumerate(y)]
    paths = [tmp_path / ("wav" if index < 6 else "cohort") / name for index, name in enumerate(names)]
    for path, recording in zip(paths, X, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, *recording)
    pairs = np.array(list(combinations(range(6), 2)))
    is_target, is_usable = np.equal(*y[pairs].T), pairs[:, 1] != 5
    lines = [
        f"{label:d} {names[a]} {names[b]}" for label, (a, b) in zip(is_target.tolist(), pairs, strict=True)
    ]
    (tmp_path / "trials.txt").write_text("\n".join(lines))
    monkeypatch.chdir(tmp_path)
    options = ["--cohort", "cohort", "--n-top", "5", "--output", "scores", "--n-jobs", "1"]
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, "wav", "trials.txt", *options])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    output = capsys.readouterr().out
    assert output.startswith("15 trials, 6 recordings, 1 unusable")

    embeddings, cohort = np.split(XVector().transform(paths[:5] + paths[6:]).astype(float), [5])
    top_scores = np.sort(embeddings @ normalize(cohort[::2] + cohort[1::2]).T)[:, -5:]
    sides = pairs[is_usable].T
    cosines = np.vecdot(*embeddings[sides])
    as_norm = np.mean((cosines - top_scores.mean(axis=1)[sides]) / top_scores.std(axis=1)[sides], axis=0)
    for name, expected in [("cosine", cosines), ("as-norm", as_norm)]:
        scores = load_scores(f"scores/{name}.scores")
        assert_allclose(scores[is_usable], expected, atol=1e-4)
        assert scores[~is_usable].max() < expected.min()
        assert f"{name:8} EER {equal_error_rate(is_target, scores):.3%}" in output

    paths[0].unlink()
    with pytest.raises(SystemExit, match="1 of the 6 recordings are missing"):
        runpy.run_path(str(SCRIPT), run_name="__main__")
