import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skspeaker._simd import LANES, allocate_aligned, exp, load, log, matmul, store


def apply_lanewise(function, values):
    @numba.njit
    def apply(array):
        for start in range(0, len(array), LANES):
            store(array, start, function(load(array, start)))
        return array

    return apply(values.copy())


def test_exp_and_log_match_numpy():
    powers = np.linspace(-59, 79, 100 * LANES, dtype=np.float32)
    assert_allclose(apply_lanewise(exp, powers), np.exp(powers, dtype=float), rtol=1e-5)
    values = np.exp(powers)
    assert_allclose(apply_lanewise(log, values), np.log(values, dtype=float), rtol=2e-7, atol=2e-7)


@pytest.mark.parametrize(("n_rows", "depth", "width"), [(1, 1, 16), (7, 3, 16), (8, 20, 48), (17, 5, 32)])
def test_matmul_writes_only_the_product_rows(n_rows, depth, width):
    rng = np.random.default_rng(0)
    A, B = rng.random((depth, n_rows), np.float32).T, rng.random((depth, width), np.float32)
    out = allocate_aligned(n_rows + 8, width)
    matmul(A, B, out)
    assert_allclose(out[:n_rows], A @ B, rtol=1e-5)
    assert not out[n_rows:].any()
    assert out.ctypes.data % 64 == 0
