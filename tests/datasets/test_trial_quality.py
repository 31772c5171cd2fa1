import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity

from skspeaker import SpeakerVerifier, UnusableRecording
from skspeaker.datasets import Trials, compute_quality_measures, make_speakers

PAIRS = np.array([[0, 1], [1, 0], [0, 2], [1, 2]])  # indices of "a", "b" and "c"
TRIALS = Trials(["a", "b"], ["c", "b", "a"], PAIRS[:, 0], 2 - PAIRS[:, 1], None)
VECTORS, COHORT = np.split(np.random.default_rng(0).normal(size=(23, 6)), [3])
EMBEDDINGS = dict(zip("abc", VECTORS, strict=True))


def stack_sorted_pairs(*measures):
    return np.hstack([np.sort(np.array(values)[PAIRS]) for values in measures])


@pytest.mark.parametrize("n_top", [None, 1, 7])
def test_embedding_measures_match_formulas(n_top):
    cohort_means = np.sort(cosine_similarity(VECTORS, COHORT))[:, ::-1][:, :n_top].mean(axis=1)
    expected = stack_sorted_pairs(np.sqrt((VECTORS**2).sum(axis=1)), cohort_means)
    assert_allclose(
        compute_quality_measures(TRIALS, embeddings=EMBEDDINGS, cohort=COHORT, n_top=n_top), expected
    )


def test_recording_measures_match_explain(tmp_path):
    paths = [tmp_path / f"{name}.wav" for name in "abc"]
    for path, duration, snr in zip(paths, [0.6, 1.2, 2], [30, 10, 20], strict=True):
        soundfile.write(path, *make_speakers(1, 1, duration=duration, snr=snr)[0][0])
    decisions = SpeakerVerifier().enroll(paths[2], "c").explain(paths)
    measures, names = compute_quality_measures(TRIALS, tmp_path, embeddings=EMBEDDINGS, return_names=True)
    expected = stack_sorted_pairs(
        *zip(*[(np.log(item.speech_seconds), item.snr_db) for item in decisions], strict=True)
    )
    assert_allclose(measures[:, :4], expected, atol=1e-4)
    assert names[::2] == ["min_log_duration", "min_snr_db", "min_embedding_norm"]

    soundfile.write(paths[1], np.zeros(16000), 16000)
    with pytest.raises(UnusableRecording, match=r"b\.wav.*silent"):
        compute_quality_measures(TRIALS, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"embeddings": None}, "both None"),
        ({"embeddings": None, "recordings": ".", "cohort": COHORT}, "cohort requires embeddings"),
        ({"n_top": 3}, "n_top=3 requires a cohort"),
        ({"cohort": COHORT, "n_top": 21}, "n_top=21 exceeds the cohort's 20"),
        ({"cohort": COHORT[:, :5]}, r"cohort has shape \(20, 5\); expected \(n_cohort, 6\)"),
        ({"embeddings": {"a": [1.0]}}, "'b', which is not a key of embeddings"),
        ({"embeddings": EMBEDDINGS | {"c": [1.0]}}, r"\['c'\] has shape \(1,\); expected \(6,\)"),
        ({"embeddings": EMBEDDINGS | {"c": [np.nan] * 6}}, r"\['c'\] is not finite"),
    ],
)
def test_compute_quality_measures_raises_for_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_quality_measures(TRIALS, **{"embeddings": EMBEDDINGS} | arguments)
