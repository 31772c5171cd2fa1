"""Argument validation for the public scoring functions."""

import numpy as np
from numpy.typing import ArrayLike


def check_array(values: ArrayLike, name: str, *shape: int | str) -> np.ndarray:
    """Return `values` as a finite float array of `shape`, in which a string matches any positive length."""
    array = np.asarray(values, dtype=float)
    has_shape = array.ndim == len(shape) and all(
        length > 0 if isinstance(expected, str) else length == expected
        for length, expected in zip(array.shape, shape, strict=True)
    )
    if not has_shape:
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}); got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, with no NaN or infinity.")
    return array


def check_covariances(matrices: np.ndarray, name: str) -> None:
    """Raise a ValueError unless the last two axes hold symmetric, positive definite matrices."""
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be square and positive definite.") from None
    if not np.allclose(matrices, matrices.mT, atol=1e-6 * matrices.max()):
        raise ValueError(f"{name} must be symmetric.")
