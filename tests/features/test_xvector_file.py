"""`XVector` with a network from a user's file."""

import hashlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import skspeaker as sk
from skspeaker.features import Network
from skspeaker.features._xvector import pool_statistics
from tests.tiny_network import write_xvector_file


def test_xvector_file_with_built_in_weights_gives_similar_embeddings(synthetic_corpus, tmp_path):
    """Only the VAD and the spectrogram's framing differ."""
    X, path = synthetic_corpus[0][::6], write_xvector_file(tmp_path / "copy.npz")
    extractor = sk.XVector(model=path).fit()
    assert extractor.digest_ == hashlib.sha256(path.read_bytes()).hexdigest()
    assert np.vecdot(extractor.transform(X), sk.XVector().transform(X)).min() > 0.9


def test_saved_xvector_verifies_the_digest_and_can_be_relocated(synthetic_corpus, tmp_path):
    X, path = synthetic_corpus[0][:2], write_xvector_file(tmp_path / "tuned.npz", seed=1)
    extractor = sk.XVector(model=path)
    expected = extractor.fit_transform(X)
    loaded, moved = pickle.loads(pickle.dumps(extractor)), path.rename(tmp_path / "moved.npz")
    with pytest.raises(FileNotFoundError, match=extractor.digest_):
        loaded.transform(X)
    write_xvector_file(path, seed=2)
    with pytest.raises(ValueError, match="has different weights"):
        loaded.transform(X)
    assert_allclose(loaded.set_params(path=moved).transform(X), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"head.bias": None},
        {"head.bias": np.full(192, np.nan)},
        {"head.bias": np.array([{}])},
        {"spectral.0.bias": np.zeros(3)},
        {"spectral.1.steps": np.array([0, 1, 1])},
        {"spectral.1.weights": np.zeros((3, 3, 15, 32))},
    ],
    ids=["missing", "nan", "pickled", "bias", "stride", "channels"],
)
def test_xvector_raises_for_an_invalid_network(tmp_path, changes):
    path = write_xvector_file(tmp_path / "invalid.npz")
    arrays = {**np.load(path), **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match=r"invalid\.npz is corrupt"):
        sk.XVector(model=path).fit()


@pytest.mark.parametrize("size", [0, 3, 5000])
def test_xvector_raises_for_a_truncated_file(tmp_path, size):
    path = write_xvector_file(tmp_path / "truncated.npz")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match=r"truncated\.npz is corrupt"):
        sk.XVector(model=path).fit()


def test_residual_block_and_attentive_pooling_match_their_formulas():
    """Every convolution has one tap, so it is a matrix product."""
    rng, arrays = np.random.default_rng(0), {}
    shapes = {
        "temporal.0.first": (1, 1, 128, 5),
        "temporal.0.second": (1, 1, 5, 128),
        "temporal.0.squeeze": (128, 3),
        "temporal.0.excite": (3, 128),
        "attention.0": (128, 4),
        "attention.1": (4, 128),
        "head": (256, 2),
    }
    for name, shape in shapes.items():
        arrays[f"{name}.weights"], arrays[f"{name}.bias"] = (
            rng.normal(0, 0.3, shape),
            rng.normal(size=shape[-1]),
        )
        arrays[f"{name}.steps"] = np.ones(3, int)

    def apply_layer(name, x):
        return x @ arrays[f"{name}.weights"].reshape(shapes[name][-2:]) + arrays[f"{name}.bias"]

    powers = rng.lognormal(size=(30, 64)).astype(np.float32)
    logs = np.log(powers / powers.mean() + 5e-5)
    x = np.dstack([logs - logs.mean(axis=0), np.tile(logs.mean(axis=0) - logs.mean(), (30, 1))]).reshape(
        30, -1
    )
    y = apply_layer("temporal.0.second", apply_layer("temporal.0.first", x).clip(min=0))
    gate = expit(
        apply_layer("temporal.0.excite", apply_layer("temporal.0.squeeze", y.mean(axis=0)).clip(min=0))
    )
    features = (x + gate * y).clip(min=0)
    weights = softmax(apply_layer("attention.1", np.tanh(apply_layer("attention.0", features))), axis=0)
    mean = np.average(features, axis=0, weights=weights)
    std = np.sqrt(np.average((features - mean) ** 2, axis=0, weights=weights).clip(min=1e-4))
    assert_allclose(pool_statistics(Network.from_arrays(arrays), powers), np.r_[mean, std], atol=1e-3)
