import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyriemann.classification import MDM

from skspeaker import CovarianceVerifier, SubbandMFCC, SubbandPCA
from tests.support import make_frames, select_by_mask


def compute_equation_7(frames):
    mean = frames.mean(axis=0, dtype=float)
    return sum(np.outer(frame - mean, frame - mean) for frame in frames) / len(frames)


def compute_equation_8(A, B):
    return np.log(np.linalg.det((A + B) / 2) / np.sqrt(np.linalg.det(A) * np.linalg.det(B))) / 2


@pytest.mark.parametrize("shrinkage", [0, 0.3])
@pytest.mark.parametrize(("n_speakers", "shape"), [(3, (4, 7)), (70, (1, 2)), (2, (2, 25)), (1, (3, 1))])
def test_covariance_verifier_matches_equations_7_and_8(shrinkage, n_speakers, shape):
    X, y = make_frames(n_speakers, 2, shape, lengths=(60, 90))
    X_test = make_frames(2, 1, shape, lengths=(60, 90), seed=1)[0]
    expected = np.zeros((2, n_speakers))
    for band in range(shape[0]):
        prior = shrinkage * compute_equation_7(np.concatenate(X)[:, band])
        enrolled = [np.concatenate(select_by_mask(X, y == speaker)) for speaker in range(n_speakers)]
        A, B = (
            [(1 - shrinkage) * compute_equation_7(x[:, band]) + prior for x in part]
            for part in (X_test, enrolled)
        )
        expected -= [[compute_equation_8(a, b) for b in B] for a in A]
    assert_allclose(
        CovarianceVerifier(shrinkage).fit(X, y).decision_function(X_test), expected, rtol=1e-3, atol=1e-7
    )


def test_covariance_verifier_matches_pyriemann():
    X, y = make_frames(5, 1)
    covariances = np.array([compute_equation_7(frames) for frames in X])
    reference = MDM(metric={"mean": "euclid", "distance": "logdet"}).fit(covariances, y)
    expected = -(reference.transform(covariances) ** 2) / 2
    assert_allclose(CovarianceVerifier(0).fit(X, y).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("shrinkage", [0, 0.2])
def test_covariance_verifier_is_invariant_to_linear_map(shrinkage):
    X, y = make_frames()
    mapped = [frames @ np.tri(5) * [1e-6, 1, 1e6, 3, 1] for frames in X]
    expected = CovarianceVerifier(shrinkage).fit(X, y).decision_function(X)
    assert_allclose(
        CovarianceVerifier(shrinkage).fit(mapped, y).decision_function(mapped), expected, atol=1e-4
    )


def test_covariance_verifier_is_finite_for_singular_covariances():
    X, y = make_frames(shape=(4, 25), lengths=(1, 6))
    scores = CovarianceVerifier(0).fit(X, y).decision_function(X)
    assert np.isfinite(scores).all()
    assert (scores < 1e-3).all()


def test_covariance_verifier_parameter_counts_match_table_3(synthetic_corpus):
    X, y = synthetic_corpus
    full_band = SubbandMFCC(n_bands=1, n_mfcc=12, deltas=False, energy=False).transform(X)
    bands = SubbandPCA(4).fit_transform(SubbandMFCC(n_bands=4).transform(X))
    assert CovarianceVerifier().fit(full_band, y).models_[0].covariance.size == 144
    assert CovarianceVerifier().fit(bands, y).models_[0].covariance.size == 64


@pytest.mark.parametrize("shrinkage", [-0.1, 1, np.nan, "auto"])
def test_covariance_verifier_raises_on_invalid_shrinkage(shrinkage):
    with pytest.raises(ValueError, match="shrinkage"):
        CovarianceVerifier(shrinkage).fit(*make_frames())
