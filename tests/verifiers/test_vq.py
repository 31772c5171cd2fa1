import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.vq import vq

from skspeaker import VQVerifier
from tests.support import make_frames, select_by_mask, standardize_frames


@pytest.mark.parametrize(("n_speakers", "n_codewords"), [(3, 1), (40, 8), (2, 300)])
def test_vq_score_is_negative_mean_distortion(n_speakers, n_codewords):
    model = VQVerifier(n_codewords).fit(*make_frames(n_speakers))
    X_test = make_frames(3, 1, lengths=(200, 600), seed=1)[0]
    expected = [
        [np.mean(vq(standardize_frames(model, x), codebook)[1] ** 2) for codebook in model.codebooks_]
        for x in X_test
    ]
    assert_allclose(-model.decision_function(X_test), expected, rtol=1e-4)


def test_vq_codewords_are_centroids():
    X, y = make_frames()
    model = VQVerifier(4, max_iter=200).fit(X, y)
    for speaker, codebook in enumerate(model.codebooks_):
        frames = standardize_frames(model, np.concatenate(select_by_mask(X, y == speaker)))
        nearest = vq(frames, codebook)[0]
        assert_allclose(codebook, [frames[nearest == k].mean(axis=0) for k in range(4)], atol=1e-5)


def test_vq_enroll_accumulates_added_recordings():
    X, y = make_frames()
    model = VQVerifier(1).fit(X, y).enroll(X[3:5], 0, if_exists="add")
    assert_allclose(
        model.codebooks_[0, 0], standardize_frames(model, np.concatenate(X[:5])).mean(axis=0), atol=1e-5
    )
