"""Dynamic time warping of recordings against many templates at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._simd import LANES, allocate_aligned
from skspeaker.features import concatenate_frames
from skspeaker.utils import check_option, check_range
from skspeaker.verifiers._kernels.dtw import align_to_templates
from skspeaker.verifiers._validation import check_array

_NO_LATTICE = np.empty((0, 0), np.float32)


def dtw_distance(
    A: Sequence[ArrayLike],
    B: Sequence[ArrayLike],
    *,
    step_pattern: str = "symmetric",
    band: float | None = None,
) -> np.ndarray:
    r"""Squared distance along the best alignment in time, for each recording in `A` and template in `B`.

    For a recording :math:`a` of :math:`n` frames and a template :math:`b` of :math:`m`, the symmetric
    distance is :math:`D_{nm} / (n + m)`, where

    .. math:: D_{ij} = \lVert a_i - b_j \rVert^2 + \min(D_{i-1,j},\ D_{i,j-1},\ D_{i-1,j-1})

    and the asymmetric one is :math:`D_{nm} / n`, where

    .. math:: D_{ij} = \lVert a_i - b_j \rVert^2 + \min(D_{i-1,j},\ D_{i-1,j-1},\ D_{i-1,j-2})

    If these steps cannot reach the end of the template, longer skips are allowed. The score of `DTWVerifier`
    is minus this distance. It is computed in float32, in memory that is linear in :math:`n` and :math:`m`.

    Parameters
    ----------
    A, B : lists of array-likes of shape (n_frames, n_features)
        The lengths may differ. A single frame is duplicated.
    step_pattern : {"symmetric", "asymmetric"}, default="symmetric"
    band : float, optional
        The half-width of the Sakoe-Chiba band around the diagonal, as a fraction of the template's length.
        It is widened if it would contain no complete path.

    Returns
    -------
    distances : ndarray of shape (len(A), len(B))

    References
    ----------
    .. [1] W.-Y. Choi, K. Lee and Y. Chung, "Speaker Verification System Using Support Vector
       Machine", eq. 1-2: the sum that "asymmetric" minimizes. The paper gives no recursion.

    Examples
    --------
    >>> slow, rise, fall = [[0], [0], [2], [2]], [[0], [2]], [[2], [0]]
    >>> dtw_distance([slow], [rise, fall]).round(2)
    array([[0., 2.]])
    """
    check_dtw_parameters(step_pattern, band)
    recordings, templates = _validate_and_center(A, B)
    return DTWTemplates.from_arrays(templates).compute_distances(
        recordings, step_pattern == "symmetric", band
    )


def dtw_path(
    a: ArrayLike, b: ArrayLike, *, step_pattern: str = "symmetric", band: float | None = None
) -> np.ndarray:
    r"""The alignment of two recordings along which `dtw_distance` is measured.

    Of the paths from the first frames to the last that the steps allow, it is

    .. math:: \arg\min_P \sum_{(i, j) \in P} \lVert a_i - b_j \rVert^2

    Memory grows with the product of the lengths.

    Parameters
    ----------
    a : array-like of shape (n_frames, n_features)
    b : array-like of shape (n_template_frames, n_features)
    step_pattern : {"symmetric", "asymmetric"}, default="symmetric"
    band : float, optional
        As in `dtw_distance`.

    Returns
    -------
    path : ndarray of shape (n_steps, 2)
        Each row has a frame index in `a` and the aligned frame index in `b`, in time order.

    References
    ----------
    .. [1] W.-Y. Choi, K. Lee and Y. Chung, "Speaker Verification System Using Support Vector
       Machine", eq. 1-2: the sum that "asymmetric" minimizes. The paper gives no recursion.

    Examples
    --------
    >>> dtw_path([[0], [0], [2]], [[0], [2]]).tolist()
    [[0, 0], [1, 0], [2, 1]]
    """
    check_dtw_parameters(step_pattern, band)
    (recording,), (template,) = _validate_and_center([a], [b])
    is_symmetric = step_pattern == "symmetric"
    cumulative_costs = np.empty((max(len(recording), 2), max(len(template), 2)), np.float32)
    DTWTemplates.from_arrays([template]).compute_distances([recording], is_symmetric, band, cumulative_costs)
    path = _trace_back(cumulative_costs, is_symmetric)
    # A single frame was duplicated for the alignment; merge the copies.
    return np.unique(np.minimum(path, [len(recording) - 1, len(template) - 1]), axis=0)


def check_dtw_parameters(step_pattern: str, band: float | None) -> None:
    """Raise a ValueError if `step_pattern` or `band` is invalid."""
    check_option(step_pattern, "step_pattern", ["symmetric", "asymmetric"])
    if band is not None:
        check_range(band, "band", 0, 1)


def _validate_and_center(
    A: Sequence[ArrayLike], B: Sequence[ArrayLike]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Validate the frames, and center them to limit float32 cancellation."""
    if not (len(A) and len(B)):
        raise ValueError(f"A and B must each have at least one recording; got {len(A)} and {len(B)}.")
    n_features = check_array(B[0], "Each template", "n_frames", "n_features").shape[1]
    recordings = [check_array(frames, "Each recording", "n_frames", n_features) for frames in A]
    templates = [check_array(frames, "Each template", "n_frames", n_features) for frames in B]
    center = np.concatenate(templates).mean(axis=0)
    return (
        [(frames - center).astype(np.float32, order="C") for frames in recordings],
        [(frames - center).astype(np.float32, order="C") for frames in templates],
    )


def _trace_back(cumulative_costs: np.ndarray, is_symmetric: bool) -> list[tuple[int, int]]:
    """Backtrack from the last cell to the first, through the predecessors of minimum cumulative cost."""
    i, j = len(cumulative_costs) - 1, cumulative_costs.shape[1] - 1
    max_skip = max(2, math.ceil(j / i))
    steps = [(1, 1), (1, 0), (0, 1)] if is_symmetric else [(1, skip) for skip in range(max_skip + 1)]
    path = [(i, j)]
    while i or j:
        predecessors = [
            (i - row_step, j - column_step)
            for row_step, column_step in steps
            if row_step <= i and column_step <= j
        ]
        i, j = min(predecessors, key=lambda cell: cumulative_costs[cell])
        path.append((i, j))
    return path[::-1]


class _TemplateGroup(NamedTuple):
    """Templates of similar length, one per SIMD lane."""

    template_indices: np.ndarray  #: their indices among all the templates
    lengths: np.ndarray  #: padded to `LANES` with ones
    #: ``[x, 1, |x|**2]`` times this gives the squared distances: (n_features + 2, n_frames * LANES)
    coefficients: np.ndarray


class DTWTemplates(NamedTuple):
    """Templates of float32 frames, packed in SIMD groups for alignment."""

    groups: list[_TemplateGroup]
    size: int

    @classmethod
    def from_arrays(cls, templates: list[np.ndarray]) -> DTWTemplates:
        templates = _pad_to_two_frames(templates)
        order = np.argsort([len(template) for template in templates], kind="stable")
        groups, template_indices = [], [order[0]]
        for index in order[1:]:
            # Padding costs time and memory, so a much longer template starts a new group.
            if len(template_indices) == LANES or len(templates[index]) > 2 * len(
                templates[template_indices[0]]
            ):
                groups.append(_interleave_templates(templates, template_indices))
                template_indices = []
            template_indices.append(index)
        return cls([*groups, _interleave_templates(templates, template_indices)], len(templates))

    def compute_distances(
        self,
        recordings: list[np.ndarray],
        symmetric: bool = True,
        band: float | None = None,
        lattice: np.ndarray = _NO_LATTICE,
    ) -> np.ndarray:
        """Return `dtw_distance` for float32 frames, of shape (n_recordings, n_templates).

        With one recording and one template, `lattice` receives the cumulative cost matrix.
        """
        frames, bounds = concatenate_frames(_pad_to_two_frames(recordings))
        augmented_frames = np.c_[
            frames, np.ones(len(frames), np.float32), np.einsum("ti,ti->t", frames, frames)
        ]
        width = 1.0 if band is None else float(band)
        distances = np.empty((len(recordings), self.size))
        for template_indices, lengths, coefficients in self.groups:
            lane_distances = align_to_templates(
                augmented_frames, bounds, lengths, coefficients, symmetric, width, lattice
            )
            distances[:, template_indices] = lane_distances[:, : len(template_indices)]
        return distances


def _pad_to_two_frames(recordings: list[np.ndarray]) -> list[np.ndarray]:
    """Duplicate a single frame, because an alignment needs distinct first and last frames."""
    return [frames if len(frames) > 1 else frames.repeat(2, axis=0) for frames in recordings]


def _interleave_templates(templates: list[np.ndarray], template_indices: list) -> _TemplateGroup:
    """Interleave the templates at `template_indices`, one per SIMD lane."""
    lengths = np.ones(LANES, int)
    lengths[: len(template_indices)] = [len(templates[index]) for index in template_indices]
    width = templates[0].shape[1] + 2
    n_frames = lengths.max() | 1  # odd, so that rows map to different cache sets
    coefficients = allocate_aligned(width, n_frames * LANES).reshape(width, n_frames, LANES)
    for lane, index in enumerate(template_indices):
        coefficients[:-2, : lengths[lane], lane] = -2 * templates[index].T
        coefficients[-2, : lengths[lane], lane] = np.einsum("ti,ti->t", templates[index], templates[index])
    coefficients[-1] = 1
    return _TemplateGroup(np.array(template_indices), lengths, coefficients.reshape(width, -1))
