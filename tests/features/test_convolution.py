"""The convolution kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate

from skspeaker.features._convolution import Convolution
from skspeaker.features._winograd import WinogradConvolution


@pytest.mark.parametrize("seed", range(20))
def test_convolution_equals_scipy_correlate(seed):
    rng = np.random.default_rng(seed)
    n_steps, n_bins, n_in, n_out = rng.integers(1, [40, 9, 20, 40])
    n_time_taps, n_frequency_taps = rng.choice([1, 3, 5], 2)
    time_stride, frequency_stride, dilation = rng.integers(1, 4, 3).tolist()
    x = rng.standard_normal((n_steps, n_bins, n_in), np.float32)
    weights = rng.standard_normal((n_time_taps, n_frequency_taps, n_in, n_out), np.float32)
    bias = rng.standard_normal(n_out, np.float32)

    dilated = np.zeros((dilation * (n_time_taps - 1) + 1, *weights.shape[1:]))
    dilated[::dilation] = weights
    padded = np.pad(x.astype(float), [(len(dilated) // 2,) * 2, (n_frequency_taps // 2,) * 2, (0, 0)])
    sums = np.concatenate([correlate(padded, dilated[..., index], "valid") for index in range(n_out)], axis=2)
    expected = np.maximum(sums[::time_stride, ::frequency_stride] + bias, 0)

    convolution = Convolution.from_weights(weights, bias, (time_stride, frequency_stride, dilation))
    assert_allclose(convolution(x), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_convolution_equals_scipy_correlate(seed):
    rng = np.random.default_rng(seed)
    n_steps, n_bins, frequency_stride = rng.integers(1, [30, 12, 3]).tolist()
    n_in, n_out = rng.choice([16, 32, 48], 2)
    x = rng.standard_normal((n_steps, n_bins, n_in), np.float32)
    weights, bias = rng.standard_normal((3, 3, n_in, n_out)), rng.standard_normal(n_out)

    padded = np.pad(x.astype(float), [(1, 1), (1, 1), (0, 0)])
    sums = np.concatenate([correlate(padded, weights[..., index], "valid") for index in range(n_out)], axis=2)
    expected = sums[:, ::frequency_stride] + bias
    residual = rng.standard_normal(expected.shape, np.float32)

    convolution = WinogradConvolution.from_weights(weights, bias, frequency_stride)
    assert_allclose(convolution(x), np.maximum(expected, 0), atol=3e-4)
    assert_allclose(convolution(x, residual), np.maximum(expected + residual, 0), atol=3e-4)


def test_winograd_convolution_rejects_shapes_that_would_be_out_of_bounds():
    with pytest.raises(ValueError, match=r"weights \(3, 3, 8, 16\)"):
        WinogradConvolution.from_weights(np.ones((3, 3, 8, 16)), np.ones(16), 1)
    convolution = WinogradConvolution.from_weights(np.ones((3, 3, 16, 16)), np.ones(16), 1)
    with pytest.raises(ValueError, match=r"shape \(4, 5, 32\)"):
        convolution(np.ones((4, 5, 32), np.float32))
    with pytest.raises(ValueError, match=r"residual has the shape \(3, 5, 16\)"):
        convolution(np.ones((4, 5, 16), np.float32), np.ones((3, 5, 16), np.float32))
