"""The methods that every verifier with a false accept rate and an LLR calibration shares."""

from abc import abstractmethod
from typing import Self

import numpy as np

from skspeaker._typing import Scores
from skspeaker.backend import LinearCalibration, compute_bayes_threshold
from skspeaker.base import BaseVerifier, Input, Inputs, get_initialized_copy, wrap_single_input
from skspeaker.utils import check_range


class LlrVerifier(BaseVerifier):
    """A verifier whose scores are margins over the threshold for its `false_accept_rate` parameter."""

    llr_calibration_: LinearCalibration

    @abstractmethod
    def to_llr(self, margins: Scores, *, of_pairs: bool = False) -> Scores:
        """Convert margins to natural log-likelihood ratios."""

    def compare(self, A: Input | Inputs, B: Input | Inputs) -> float | np.ndarray:
        """Return log-likelihood ratios that two recordings are from one speaker, enrolled or not.

        A `SpeakerVerifier` without an `estimator` does not require `fit`.

        Parameters
        ----------
        A, B : recordings, or lists of length n_pairs
            A single recording is paired with each element of a list.

        Returns
        -------
        llr : float, or ndarray of shape (n_pairs,)
            Symmetric in `A` and `B`.
        """
        model = get_initialized_copy(self)
        (A, is_single_a), (B, is_single_b) = wrap_single_input(A), wrap_single_input(B)
        if len(A) != len(B) and not (is_single_a or is_single_b):
            raise ValueError(f"A has {len(A)} recordings, but B has {len(B)}; expected equal lengths.")
        a_indices, b_indices = np.broadcast_arrays(np.arange(len(A)), np.arange(len(B)))
        margins = (
            model.score_pairs(A, B, a_indices, b_indices) + model.score_pairs(B, A, b_indices, a_indices)
        ) / 2
        llr = model.to_llr(margins, of_pairs=True)
        return float(llr[0]) if is_single_a and is_single_b else llr

    def set_operating_point(
        self,
        false_accept_rate: float | None = None,
        *,
        p_target: float | None = None,
        cost_miss: float = 1.0,
        cost_false_accept: float = 1.0,
    ) -> Self:
        """Set the threshold from a FAR or a detection cost, without refitting.

        In both cases the `false_accept_rate` parameter is updated.

        Parameters
        ----------
        false_accept_rate : float, optional
        p_target : float, optional
            The prior probability of a target trial, instead of `false_accept_rate`. The threshold is then
            the Bayes threshold, which minimizes the expected cost.
        cost_miss, cost_false_accept : float, default=1.0
            With `p_target`, the costs of a false reject and of a false accept.

        Returns
        -------
        self
        """
        if (false_accept_rate is None) == (p_target is None):
            raise ValueError(
                "Expected exactly one of false_accept_rate and p_target, "
                f"got false_accept_rate={false_accept_rate!r} and p_target={p_target!r}."
            )
        if p_target is not None:
            llr = compute_bayes_threshold(p_target, cost_miss, cost_false_accept)
            false_accept_rate = get_initialized_copy(self).llr_calibration_.compute_false_accept_rate(llr)
        check_range(false_accept_rate, "false_accept_rate", 0, 1, "neither")
        return self.set_params(false_accept_rate=false_accept_rate)
