"""Log determinants of many sums of two matrices, which are given as lower triangles, row by row."""

import numpy as np

from skspeaker._jit import kernel

_LANES = 128  # speakers per pass of the kernel
RIDGE = 1e-9  #: relative to each variance; a clip with too few frames has a singular covariance


@kernel
def group_matrices(half_triangles: np.ndarray) -> np.ndarray:
    """Interleave matrices in groups of `_LANES`. The last group is padded by repetition."""
    n_lanes = min(_LANES, len(half_triangles))
    groups = np.empty(
        (-(-len(half_triangles) // n_lanes), half_triangles.shape[1], half_triangles.shape[2], n_lanes)
    )
    for index in range(len(groups) * n_lanes):
        group, triangle = groups[index // n_lanes], half_triangles[min(index, len(half_triangles) - 1)]
        for band in range(half_triangles.shape[1]):
            for entry in range(half_triangles.shape[2]):
                group[band, entry, index % n_lanes] = triangle[band, entry]
    return groups


@kernel
def compute_log_dets(half_triangles: np.ndarray) -> np.ndarray:
    """Return log|A| summed over bands, from the lower triangle of each A / 2."""
    return compute_pairwise_log_dets(np.zeros_like(half_triangles[:1]), group_matrices(2 * half_triangles))[
        0, : len(half_triangles)
    ]


@kernel
def compute_pairwise_log_dets(tests: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return log|A + B| for each test A and grouped B, summed over bands, by LDL factorization."""
    n_groups, n_bands, n_entries, n_lanes = groups.shape
    size = int(np.sqrt(2 * n_entries))
    result = np.zeros((len(tests), n_groups, n_lanes))
    # L times D is in `lower`. Its last row is zero, which pads the sums below to multiples of three.
    lower, scaled = np.zeros((n_entries + 1, n_lanes)), np.zeros((size + 2, n_lanes))
    inverse, product, total = np.empty((size, n_lanes)), np.ones(n_lanes), np.empty(n_lanes)
    for group in range(n_groups):
        for test in range(len(tests)):
            for band in range(n_bands):
                for i in range(size):
                    row = i * (i + 1) // 2
                    for j in range(i + 1):
                        other_row, entry, source = (
                            j * (j + 1) // 2,
                            tests[test, band, row + j],
                            groups[group, band, row + j],
                        )
                        for k in range(0, max(j, 1), 3):
                            a0, a1, a2 = scaled[k], scaled[k + 1], scaled[k + 2]
                            b0, b1 = (
                                lower[other_row + k if k < j else -1],
                                lower[other_row + k + 1 if k + 1 < j else -1],
                            )
                            b2 = lower[other_row + k + 2 if k + 2 < j else -1]
                            if k == 0:
                                for lane in range(n_lanes):
                                    terms = a0[lane] * b0[lane] + a1[lane] * b1[lane] + a2[lane] * b2[lane]
                                    total[lane] = entry + source[lane] - terms
                            else:
                                for lane in range(n_lanes):
                                    total[lane] -= (
                                        a0[lane] * b0[lane] + a1[lane] * b1[lane] + a2[lane] * b2[lane]
                                    )
                        if j < i:
                            for lane in range(n_lanes):
                                lower[row + j, lane] = total[lane]
                                scaled[j, lane] = total[lane] * inverse[j, lane]
                    for lane in range(n_lanes):
                        pivot = max(total[lane], RIDGE / 2)
                        inverse[i, lane] = 1 / pivot
                        product[lane] *= pivot
                    # Take one logarithm per 32 pivots, whose product does not underflow.
                    n_pivots = band * size + i + 1
                    if n_pivots % 32 == 0 or n_pivots == n_bands * size:
                        for lane in range(n_lanes):
                            result[test, group, lane] += np.log(product[lane])
                            product[lane] = 1
    return result.reshape(len(tests), -1)
