"""Prior-weighted logistic calibration and fusion of trial scores."""

from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, expit, logit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from skspeaker._estimator import Estimator
from skspeaker.utils import check_range

# A column with a lower std, relative to its mean, is constant up to float32 rounding.
_MIN_RELATIVE_STD = 1e-6


class ScoreCalibrator(ClassifierMixin, Estimator):
    r"""Map scores and quality measures to log-likelihood ratios (LLRs), by prior-weighted regression.

    One sample is one trial. One column of scores is calibrated, and several columns are also fused. The LLR
    is :math:`\ell = w^\top x + b`, and `fit` minimizes the cross-entropy at the prior :math:`\pi`:

    .. math::

        \frac{\pi}{N_\mathrm{tar}} \sum_\mathrm{tar} \ln \bigl( 1 + e^{-\ell - \mathrm{logit}\,\pi} \bigr) +
        \frac{1 - \pi}{N_\mathrm{non}} \sum_\mathrm{non} \ln \bigl( 1 + e^{\ell + \mathrm{logit}\,\pi} \bigr)

    The result does not depend on the fraction of target trials in the training set.

    Parameters
    ----------
    p_target : float, default=0.5
        :math:`\pi`, the prior of the operating point at which the calibration matters most. 0.5 minimizes
        `cllr`. It affects only `fit`: the LLRs include no prior.
    alpha : float, default=1e-6
        The L2 penalty on the weights of the standardized columns, relative to the entropy of the prior.
        A positive value keeps the LLRs finite if the classes are separable.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of the non-target and the target trials, sorted.
    coef_ : ndarray of shape (1, n_features)
        :math:`w`. It is 0 for a constant column.
    intercept_ : ndarray of shape (1,)
        :math:`b`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if `X` has string column names.

    Examples
    --------
    The LLR of unit-variance scores with the class means 0 and 2 is ``2 * score - 2``.

    >>> is_target = np.arange(20000) < 5000
    >>> scores = np.random.default_rng(0).normal(2.0 * is_target)
    >>> calibrator = ScoreCalibrator().fit(scores[:, None], is_target)
    >>> calibrator.decision_function([[0.0], [3.0]]).round()
    array([-2.,  4.])
    """

    def __init__(self, p_target: float = 0.5, *, alpha: float = 1e-6) -> None:
        self.p_target = p_target
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the weights and the offset, on trials that did not train the scoring systems.

        Parameters
        ----------
        X : array-like of shape (n_trials, n_features)
            A column for each system's scores, and for each quality measure.
        y : array-like of shape (n_trials,)
            True or 1 for a target trial. Of any other two labels, the target's must sort last.
        sample_weight : array-like of shape (n_trials,), optional
            The weight of each trial within its class.

        Returns
        -------
        self
        """
        check_range(self.p_target, "p_target", 0, 1, "neither")
        check_range(self.alpha, "alpha", 0, closed="left")
        working_copy = copy(self)  # `validate_data` sets attributes, which a failed call must not change
        columns, labels = validate_data(working_copy, X, y, dtype=np.float64)
        check_classification_targets(labels)
        if (target_type := type_of_target(labels, input_name="y")) != "binary":
            raise ValueError(
                f"Only binary classification is supported. y is {target_type}; expected whether each trial "
                "is a target trial."
            )
        classes, class_indices = np.unique(labels, return_inverse=True)
        weights = _check_sample_weight(sample_weight, len(labels))
        class_weights = np.bincount(class_indices, weights, minlength=2)
        if not class_weights.all():
            raise ValueError(
                f"y has only one class with a positive weight, {classes.tolist()[class_weights.argmax()]!r}; "
                "expected target and non-target trials."
            )
        priors = np.array([1 - self.p_target, self.p_target])
        working_copy._fit_weights(columns, class_indices, weights * (priors / class_weights)[class_indices])
        working_copy.classes_ = classes
        self.__dict__ = working_copy.__dict__
        return self

    def _fit_weights(self, X: np.ndarray, is_target: np.ndarray, trial_weights: np.ndarray) -> None:
        """Set `coef_` and `intercept_`. The `trial_weights` of each class sum to its prior."""
        from sklearn.linear_model import LogisticRegression  # lazy, to reduce the import time

        means = trial_weights @ X
        stds = np.sqrt(trial_weights @ (X - means) ** 2)
        is_variable = stds > _MIN_RELATIVE_STD * abs(means)
        self.coef_, self.intercept_ = np.zeros((1, X.shape[1])), np.zeros(1)
        if not is_variable.any():
            return
        penalty = self.alpha * (entr(self.p_target) + entr(1 - self.p_target))
        regression = LogisticRegression(alpha=penalty, solver="newton-cholesky", tol=1e-10).fit(
            (X - means)[:, is_variable] / stds[is_variable], is_target, trial_weights
        )
        self.coef_[:, is_variable] = regression.coef_ / stds[is_variable]
        self.intercept_ = regression.intercept_ - self.coef_ @ means - logit(self.p_target)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the natural log-likelihood ratio of each trial, target against non-target.

        Parameters
        ----------
        X : array-like of shape (n_trials, n_features)

        Returns
        -------
        llrs : ndarray of shape (n_trials,)
        """
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the posteriors of `classes_` at equal priors, of shape (n_trials, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the target label where the LLR is positive: the Bayes decision at equal priors and costs."""
        is_target = self.decision_function(X) > 0
        return self.classes_[is_target.astype(int)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`. To evaluate the LLRs, use `skspeaker.metrics.cllr`."""
        # The inherited docstring has a cross-reference that resolves only in scikit-learn's manual.
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _check_sample_weight(sample_weight: ArrayLike | None, n_trials: int) -> np.ndarray:
    weights = np.ones(n_trials) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (n_trials,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({n_trials},), one per trial.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample_weight must be finite and non-negative, with at least one non-zero weight.")
    return weights
