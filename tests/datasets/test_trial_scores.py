"""The score file writer."""

import numpy as np
import pytest

from skspeaker.datasets import Trials, save_scores


def make_trials(name):
    return Trials([name], ["b"], np.array([0]), np.array([0]), None)


@pytest.mark.parametrize("character", ["\0", "\x1b", "\x7f", "\x9b", "\u202e", "\udcff"], ids=ascii)
def test_save_scores_raises_on_control_character(tmp_path, character):
    with pytest.raises(ValueError, match="contains a control character"):
        save_scores(tmp_path / "scores", make_trials(f"a{character}b"), [0.5])
    assert not list(tmp_path.iterdir())


def test_save_scores_accepts_zero_width_non_joiner(tmp_path):
    save_scores(tmp_path / "scores", make_trials("a\u200cb"), [0.5])  # as in Persian names
    assert (tmp_path / "scores").read_text("utf-8") == "a\u200cb b 0.5\n"
