"""CalibratedVerifierCV: decisions and LLRs from any verifier, by cross-validated calibration."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from skspeaker._typing import Batch, Label, Scores
from skspeaker.audio import decode_recordings, is_raw_array
from skspeaker.backend import compute_z_threshold
from skspeaker.base import (
    Input,
    Inputs,
    Purpose,
    Takes,
    VerifierLike,
    WrappingVerifier,
    get_snapshot,
    wrap_single_input,
)
from skspeaker.calibration._cross_validation import HeldOutCalibration
from skspeaker.calibration._decision_rules import (
    convert_margins_to_llr,
    get_llr_calibrations,
    resolve_unknown_label,
    select_speakers,
)
from skspeaker.calibration._held_out_trials import check_impostor_count
from skspeaker.calibration._llr_verifier import LlrVerifier
from skspeaker.utils import broadcast_labels, check_count, check_range


class CalibratedVerifierCV(WrappingVerifier, LlrVerifier):
    """Give a verifier a threshold at a false accept rate (FAR), and log-likelihood ratios (LLRs).

    `fit` cross-validates `estimator` over speakers, with the held-out speakers as impostors, and then uses
    a clone that is fitted on all the data. The estimator decides alone: unlike `SpeakerVerifier`, this runs
    neither the built-in embeddings, nor their VAD, nor checks of the enrollment recordings.

    Methods return one result for a single recording, and one result per recording for a list.

    Parameters
    ----------
    estimator : verifier or Pipeline
        On audio, features or embeddings. On audio, noisy, band-limited and short copies are calibrated too.
    false_accept_rate : float, default=0.01
        The fraction of impostor trials that may be accepted. A change takes effect without refitting.
    cv : int, default=10
        The maximum number of speaker folds. Each has at least two speakers, except that with under ten
        speakers each is a fold. Fewer folds fit faster, but can raise the FAR of an estimator whose score
        scale depends on the number of training speakers, such as PLDA.
    unknown_label : str or int, optional
        The label that `predict` returns for an unknown speaker. The default is "unknown" for string labels
        and -1 for integer labels.
    random_state : int, default=0
        The seed of the augmented copies.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
        The names of the enrolled speakers, sorted.
    llr_calibration_, pair_llr_calibration_ : tuple of (intercept, slope)
        The maps from z-scores to LLRs, for `score_samples` and for `compare`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import EmbeddingVerifier, XVector
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4, n_recordings=4, duration=0.8, phrase=0)
    >>> model = CalibratedVerifierCV(make_pipeline(XVector(), EmbeddingVerifier())).fit(X[1:], y[1:])
    >>> model.verify(X[0], 0), model.verify(X[0], 1)
    (True, False)
    """

    estimator_: HeldOutCalibration

    def __init__(
        self,
        estimator: VerifierLike,
        false_accept_rate: float = 0.01,
        *,
        cv: int = 10,
        unknown_label: Label | None = None,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.false_accept_rate = false_accept_rate
        self.cv = cv
        self.unknown_label = unknown_label
        self.random_state = random_state
        self.n_jobs = n_jobs

    def verify(self, X: Input | Inputs, claimed: Label | ArrayLike) -> bool | np.ndarray:
        """Accept or reject claimed identities.

        Parameters
        ----------
        X : recording, or list of length n_recordings
        claimed : str, int or array-like of shape (n_recordings,)
            An enrolled name, or one per recording.

        Returns
        -------
        is_accepted : bool, or ndarray of shape (n_recordings,)
        """
        model, (X, is_single) = get_snapshot(self), wrap_single_input(X)
        names = broadcast_labels(claimed, len(X), "claimed", model.classes_)
        is_accepted = model.score_trials(X, np.arange(len(X)), names) > 0
        return bool(is_accepted[0]) if is_single else is_accepted

    def identify(self, X: Input | Inputs) -> Label | np.ndarray | None:
        """Return the speaker of each recording, or None for an unknown speaker (open-set identification).

        Each trial runs at `false_accept_rate` divided by the number of enrolled speakers.

        Parameters
        ----------
        X : recording, or list of length n_recordings

        Returns
        -------
        names : str, int or None, or an object array of shape (n_recordings,) of these
        """
        X, is_single = wrap_single_input(X)
        names = get_snapshot(self)._identify_speakers(X, np.array([None]))
        return names[0] if is_single else names

    def predict(self, X: Input | Inputs) -> Label | np.ndarray:  # type: ignore[override]
        """Return the result of `identify` with `unknown_label` instead of None, in the dtype of the names."""
        model, (X, is_single) = get_snapshot(self), wrap_single_input(X)
        names = model._identify_speakers(X, resolve_unknown_label(model.unknown_label, model.classes_))
        return names[0].item() if is_single else names

    def decision_function(self, X: Input | Inputs) -> Scores:
        """Score recordings against each enrolled speaker. `verify` accepts where the score is positive.

        Parameters
        ----------
        X : recording, or list of length n_recordings

        Returns
        -------
        margins : ndarray of shape (n_speakers,) or (n_recordings, n_speakers)
            The z-score minus the threshold, in standard deviations of impostor scores.
        """
        X, is_single = wrap_single_input(X)
        margins = super().decision_function(X)
        return margins[0] if is_single else margins

    def score_samples(self, X: Input | Inputs) -> Scores:
        """Return natural log-likelihood ratios, target against impostor, shaped like the margins."""
        model = get_snapshot(self)
        return model.to_llr(model.decision_function(X))

    def to_llr(self, margins: Scores, *, of_pairs: bool = False) -> Scores:
        """Convert margins to natural log-likelihood ratios.

        Parameters
        ----------
        margins : ndarray
            From `decision_function` or `score_trials`, at the current `false_accept_rate`.
        of_pairs : bool, default=False
            Whether `margins` are from `score_pairs` instead.

        Returns
        -------
        llr : ndarray of the same shape
        """
        # Inside a meta-estimator it is calibrated but stores no speakers, for which `get_snapshot` raises.
        model = self if hasattr(self, "llr_calibration_") else get_snapshot(self)
        calibration = model.pair_llr_calibration_ if of_pairs else model.llr_calibration_
        return convert_margins_to_llr(margins, calibration, model.false_accept_rate)

    # The steps of BaseVerifier

    def prepare(self) -> None:
        check_range(self.false_accept_rate, "false_accept_rate", 0, 1, "neither")
        check_count(self.cv, "cv", 2)
        check_count(self.random_state, "random_state", 0)
        self.estimator_ = clone(HeldOutCalibration(self.estimator, self.random_state, self.cv))
        self.estimator_.prepare()

    def extract(self, X: Batch, purpose: Purpose) -> list:
        if audio_format := self.audio_format():  # augmented copies and quality measures need waveforms
            default_sample_rate = self._get_default_sample_rate() if any(map(is_raw_array, X)) else None
            X = decode_recordings(X, *audio_format, default_sample_rate)
        return super().extract(X, purpose)

    def fit_shared(self, takes: Takes) -> list:
        check_impostor_count(takes)
        encoded = super().fit_shared(takes)
        self.llr_calibration_, self.pair_llr_calibration_ = get_llr_calibrations([self.estimator_])
        return encoded

    def match(self, encoded: list, gallery: object) -> Scores:
        return super().match(encoded, gallery) - compute_z_threshold(self.false_accept_rate)

    def _get_default_sample_rate(self) -> int | None:
        """Return the rate of raw arrays: the first `sample_rate` that is set in the fitted estimator."""
        params = self.estimator_.get_params()
        return next((params[name] for name in params if name.endswith("sample_rate") and params[name]), None)

    def _identify_speakers(self, X: Batch, unknown_label: np.ndarray) -> np.ndarray:
        if not self.models_:
            return unknown_label.repeat(len(X))
        return select_speakers(
            self.decision_function(X),
            self.classes_,
            n_enrolled=len(self.classes_),
            false_accept_rate=self.false_accept_rate,
            unknown_label=unknown_label,
        )
