"""Linear score-level fusion of several systems."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skspeaker._typing import Batch, Scores
from skspeaker.audio import decode_recordings, is_raw_array
from skspeaker.base import AudioFormat, Purpose, Takes, VerifierLike, clone_and_prepare
from skspeaker.fusion._base import FusionTrials, WeightedFusion, check_weights
from skspeaker.utils import check_option


class ScoreFusion(WeightedFusion):
    """Fuse the scores of several verifiers or pipelines on the same input by a weighted sum.

    Each sub-verifier's scores are first mapped so that held-out impostor scores have mean 0 and variance 1:
    see `score_mapping` and `fuse_scores`.

    Parameters
    ----------
    estimators : list of (str, estimator) tuples
        The sub-verifiers. ``set_params`` addresses them by name, and "drop" disables one.
    weights : {"equal", "learned"} or array-like of shape (n_estimators,), default="equal"
        "learned" fits a logistic regression, with non-negative weights, to held-out training scores.
        Weights are scaled to sum to 1.
    mapping : bool, default=True
        Whether to map the scores. False suits sub-verifiers that already have a common scale.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    estimators_ : list of length n_estimators
        Each sub-verifier's shared part. The speakers' models are in `models_`, one tuple per speaker.
    named_estimators_ : Bunch
        The same, by name.
    score_means_, score_scales_, weights_ : ndarray of shape (n_estimators,)

    Examples
    --------
    >>> from skspeaker import CovarianceVerifier, GMMVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> fusion = ScoreFusion([("covariance", CovarianceVerifier()), ("gmm", GMMVerifier(8))])
    >>> fusion.fit(SubbandMFCC().transform(X), y).weights_
    array([0.5, 0.5])
    """

    def __init__(
        self,
        estimators: list[tuple[str, VerifierLike | Literal["drop"]]],
        weights: str | ArrayLike = "equal",
        *,
        mapping: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.mapping = mapping
        self.n_jobs = n_jobs

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**dict(zip(self._get_active_estimators(), self.estimators_, strict=True)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, and with `deep` those of the sub-verifiers, as ``name__parameter``."""
        params = super().get_params(deep=False)
        if deep and _is_named_list(self.estimators):
            for name, estimator in self.estimators:
                inner = estimator.get_params() if isinstance(estimator, BaseEstimator) else {}
                params[name] = estimator
                params |= {f"{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a sub-verifier by name, or set its parameters as ``name__parameter``."""
        if "estimators" in params:
            super().set_params(estimators=params.pop("estimators"))
        if _is_named_list(self.estimators) and any(name in params for name, _ in self.estimators):
            replaced = [(name, params.pop(name, estimator)) for name, estimator in self.estimators]
            super().set_params(estimators=replaced)
        return super().set_params(**params)

    def _get_active_estimators(self) -> dict[str, VerifierLike]:
        """Return the sub-verifiers that are not dropped, by name."""
        return {name: estimator for name, estimator in self.estimators if estimator != "drop"}

    def prepare(self) -> None:
        self._check_names()
        self.weights_ = self._get_active_weights()
        self.estimators_ = [
            clone_and_prepare(estimator) for estimator in self._get_active_estimators().values()
        ]

    def _check_names(self) -> None:
        if not (_is_named_list(self.estimators) and self._get_active_estimators()):
            raise ValueError(
                f"estimators must be a list of (name, estimator) pairs; got {self.estimators!r}."
            )
        names = [name for name, _ in self.estimators] + list(self.get_params(deep=False))
        for name in names:
            if "__" in name or names.count(name) > 1:
                raise ValueError(
                    f"Estimator names must be unique, differ from parameter names, and not contain '__'; "
                    f"got {name!r}."
                )

    def _get_active_weights(self) -> np.ndarray:
        """Return the weights of the sub-verifiers that are not dropped. Learned weights start equal."""
        weights = self.weights
        if isinstance(weights, str):
            check_option(weights, "weights", ["equal", "learned"])
            weights = np.ones(len(self.estimators))
        weights = check_weights(weights, len(self.estimators), "estimator")
        active_weights = weights[[estimator != "drop" for _, estimator in self.estimators]]
        return check_weights(active_weights, len(active_weights), "estimator")

    def audio_format(self) -> AudioFormat | None:
        formats = [
            audio_format for estimator in self.estimators_ if (audio_format := estimator.audio_format())
        ]
        if not formats:
            return None
        return AudioFormat(
            sample_rate=max(audio_format.sample_rate for audio_format in formats),
            max_duration=min(audio_format.max_duration for audio_format in formats),
        )

    def extract(self, X: Batch, purpose: Purpose) -> list[tuple]:
        formats = {estimator.audio_format() for estimator in self.estimators_}
        # Only a sub-verifier knows whether it was given the sample rate of raw arrays.
        if len(formats) == 1 and (common_format := formats.pop()) and not any(map(is_raw_array, X)):
            X = decode_recordings(X, *common_format, None)  # decode once for all sub-verifiers
        extracted = [estimator.extract(X, purpose) for estimator in self.estimators_]
        return list(zip(*extracted, strict=True))

    def fit_shared(self, takes: Takes[tuple]) -> list[tuple]:
        encoded = self.fit_members(takes)
        is_learned = isinstance(self.weights, str) and self.weights == "learned"
        trials = self.fit_mapping(encoded, needs_trials=is_learned)
        if is_learned:
            self.weights_ = _learn_weights(trials)
        return list(zip(*(estimator.items for estimator in encoded), strict=True))

    def match(self, encoded: list[tuple], gallery: list) -> Scores:
        return self.compute_weighted_sum(encoded, gallery, self.weights_)


def _is_named_list(estimators: object) -> bool:
    """Return whether `estimators` is a list of (name, estimator) pairs. Only `fit` validates it."""
    return isinstance(estimators, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) for item in estimators
    )


def _learn_weights(trials: FusionTrials) -> np.ndarray:
    """Fit class-balanced logistic regression. The L2 penalty favors equal weights on separable data."""
    from scipy.optimize import minimize

    scores, is_target = trials
    # The last input is the intercept's. Non-target inputs are negated, so correct margins are positive.
    inputs = np.where(is_target, 1, -1) * np.vstack([scores, np.ones(len(is_target))])
    sample_weights = np.where(is_target, 0.5 / is_target.sum(), 0.5 / (~is_target).sum())
    penalty = np.append(np.full(len(scores), 1e-2), 0)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = weights @ inputs
        value = sample_weights @ np.logaddexp(0, -margins) + penalty @ weights**2 / 2
        gradient = penalty * weights - inputs @ (sample_weights * expit(-margins))
        return value, gradient

    bounds = [(1e-6, None)] * len(scores) + [(None, None)]
    solution = minimize(compute_loss, np.ones(len(inputs)), jac=True, bounds=bounds)
    weights = solution.x[:-1]
    return weights / weights.sum()
