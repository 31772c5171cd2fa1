import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skspeaker.datasets import Trials, load_scores, save_scores

TRIALS = Trials(["a", "b"], ["x", "y"], np.array([0, 1]), np.array([1, 0]), None)


@pytest.mark.parametrize("seed", range(5))
def test_load_scores_matches_shuffled_file_to_trials(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "scores"
    matrix = rng.normal(size=(6, 9)).astype(np.float32)
    indices = rng.integers(matrix.shape, size=(40, 2)).T  # with repeated trials
    trials = Trials(list("abcdef"), list("123456789"), *indices, None)
    save_scores(path, trials, matrix[*indices])
    assert_array_equal(load_scores(path).astype(np.float32), matrix[*indices])
    path.write_text("\n".join(rng.permutation([*path.read_text().splitlines(), "other 1 0.5"])))
    assert_array_equal(load_scores(path, trials).astype(np.float32), matrix[*indices])


def test_load_scores_reads_labels_bom_and_crlf(tmp_path):
    (tmp_path / "scores").write_bytes(b"\xef\xbb\xbfa y 0.5 target 21.5\r\n\r\nb\ty\t-inf\tnontarget\t9\r\n")
    scores, trials = load_scores(tmp_path / "scores", return_trials=True)
    assert scores.tolist() == [0.5, -np.inf]
    assert (trials.enroll_names, trials.test_names) == (["a", "b"], ["y"])
    assert [column.tolist() for column in trials[2:]] == [[0, 1], [0, 0], [True, False]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "lists no scores"),
        ("a y target", "line 1: expected 'enroll test score'"),
        ("a,y,0.5", "line 1: expected 'enroll test score'"),
        ("a y 1\nb x", "line 2: expected 3 values"),
        ("a y nan", "line 1: .*NaN"),
        ("a y 1 0.5", "line 1: expected target, nontarget"),
        ("a y 1\nb x 2\na y 3", "different scores for the trial 'a y'"),
        ("a y 1\nb y 2", "no score for 1 of the 2 trials, such as 'b x'"),
        ("a x 1\nb y 2", "no score for 2 of the 2 trials, such as 'a y'"),
    ],
)
def test_load_scores_raises_for_invalid_file(tmp_path, text, message):
    (tmp_path / "scores").write_text(text)
    with pytest.raises(ValueError, match=f"scores.*{message}"):
        load_scores(tmp_path / "scores", TRIALS)
