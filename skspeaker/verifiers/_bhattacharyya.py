"""The Bhattacharyya distance between covariances."""

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.verifiers._kernels import determinants
from skspeaker.verifiers._validation import check_array, check_covariances


def bhattacharyya_distance(A: ArrayLike, B: ArrayLike) -> np.ndarray:
    r"""Distance between zero-mean Gaussians, for each pair of a covariance in `A` and one in `B`.

    .. math:: d(A, B) = \tfrac12 \ln \frac{|(A + B) / 2|}{\sqrt{|A|\,|B|}}

    It is invariant to invertible linear maps of the features. The score of `CovarianceVerifier` is its
    negated sum over the bands.

    Parameters
    ----------
    A : array-like of shape (n_a, n_features, n_features)
    B : array-like of shape (n_b, n_features, n_features)
        Positive definite matrices. A variance below about 1e-9 of the largest is floored at that value.

    Returns
    -------
    distances : ndarray of shape (n_a, n_b)

    References
    ----------
    .. [1] M. Choi, Y. Lee and C. Seo, "PCA Covariance Model Based on Multiband for Speaker
       Verification", 2007, eq. 8.

    Examples
    --------
    >>> bhattacharyya_distance([[[1.0]]], [[[4.0]], [[9.0]]]).round(3)
    array([[0.112, 0.255]])
    """
    A = check_array(A, "A", "n_a", "n_features", "n_features")
    B = check_array(B, "B", "n_b", *A.shape[1:])
    check_covariances(A, "A")
    check_covariances(B, "B")
    # The kernel multiplies pivots, which can overflow unless the variances are at most about 1.
    stds = np.sqrt(np.concatenate([A, B]).diagonal(axis1=1, axis2=2).max(axis=0))
    return compute_gallery_distances(
        _pack_half_triangles(A, stds), *pack_gallery(_pack_half_triangles(B, stds))
    )


def _pack_half_triangles(covariances: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Return each scaled lower triangle divided by 2, as one band of shape (n, 1, n_entries)."""
    rows, columns = np.tril_indices(len(stds))
    triangles = covariances[:, rows, columns] / (stds[rows] * stds[columns])
    return np.ascontiguousarray(triangles[:, None] / 2)


def pack_gallery(half_triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Precompute the matrices B in SIMD groups, and their log determinants."""
    return determinants.group_matrices(half_triangles), determinants.compute_log_dets(half_triangles)


def compute_gallery_distances(
    half_triangles: np.ndarray, groups: np.ndarray, log_dets: np.ndarray
) -> np.ndarray:
    """Return the distance from each A to each B from `pack_gallery`, summed over the bands.

    `half_triangles` has the lower triangle of each A / 2, of shape (n_a, n_bands, n_entries).
    """
    distances = determinants.compute_pairwise_log_dets(half_triangles, groups)[:, : len(log_dets)]
    distances -= log_dets / 2
    distances -= determinants.compute_log_dets(half_triangles)[:, None] / 2
    distances *= 0.5
    return distances
