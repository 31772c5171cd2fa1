"""Scorers that count every pair of recording and enrolled speaker as a trial."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skspeaker._estimator import PersistenceMixin
from skspeaker._persistence import register_tag
from skspeaker._typing import Scores
from skspeaker.base import Inputs, get_final_step
from skspeaker.metrics import cllr, detection_cost, equal_error_rate
from skspeaker.utils import check_option, compute_target_mask

type Scorer = Callable[[BaseEstimator, Inputs, ArrayLike], float]


def eer_scorer(estimator: BaseEstimator, X: Inputs, y: ArrayLike) -> float:
    """Return the negated equal error rate (EER) over every pair of recording and enrolled speaker.

    Pass it as ``scoring=``. The sign makes higher better, as in scikit-learn's error scorers.

    Parameters
    ----------
    estimator : fitted estimator
        Any estimator with `classes_` and `decision_function`.
    X : list of length n_recordings
    y : array-like of shape (n_recordings,)
        The speaker label of each recording. A speaker who is not enrolled yields only non-target trials.

    Returns
    -------
    float
        From -1 to 0.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> from skspeaker.evaluation import OpenSetKFold
    >>> X, y = make_speakers()
    >>> features = SubbandMFCC().transform(X)
    >>> cross_val_score(CovarianceVerifier(), features, y, scoring=eer_scorer, cv=OpenSetKFold()).shape
    (3,)
    """
    return make_eer_scorer()(estimator, X, y)


eer_scorer.__module__ = "skspeaker"  # a pickled search must refer to it by its public path


def make_eer_scorer(impostors: str = "all") -> Scorer:
    """Make a scorer like :func:`eer_scorer`, with a choice of impostors.

    Parameters
    ----------
    impostors : {"all", "unseen"}, default="all"
        "unseen" counts only the impostors who are not enrolled, such as `OpenSetKFold` provides.

    Returns
    -------
    scorer : callable

    Examples
    --------
    >>> make_eer_scorer("unseen")
    make_trial_scorer(equal_error_rate, impostors='unseen')
    """
    return make_trial_scorer(equal_error_rate, impostors=impostors)


def make_trial_scorer(metric: Callable[..., float], *, impostors: str = "all", **params: object) -> Scorer:
    """Make a scorer that returns a negated error metric.

    Parameters
    ----------
    metric : callable
        ``metric(y_true, y_score, **params)``, where lower is better. It receives the scores of
        `decision_function`, except that `cllr` and `detection_cost` receive the log-likelihood ratios
        of `score_samples` if the estimator has that method.
    impostors : {"all", "unseen"}, default="all"
        "unseen" counts only the impostors who are not enrolled.
    **params
        Passed to `metric`.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``, for ``scoring=``, alone or in a dict.

    Examples
    --------
    >>> from skspeaker.metrics import min_detection_cost
    >>> make_trial_scorer(min_detection_cost, p_target=0.05)
    make_trial_scorer(min_detection_cost, impostors='all', p_target=0.05)
    """
    if not callable(metric):
        raise TypeError(f"metric must be callable, such as a function of skspeaker.metrics; got {metric!r}.")
    check_option(impostors, "impostors", ["all", "unseen"])
    return _TrialScorer(metric, impostors, params)


def make_multimetric_scorer(
    scorers: Mapping[str, Scorer],
) -> Callable[[BaseEstimator, Inputs, ArrayLike], dict[str, float]]:
    """Combine scorers into one that scores the test recordings once for all of them.

    With a plain dict as ``scoring=``, each scorer runs the front end and the verifier again.

    Parameters
    ----------
    scorers : dict of str to scorer
        Each is :func:`eer_scorer`, or a result of :func:`make_eer_scorer` or :func:`make_trial_scorer`.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``, for ``scoring=``. It returns a dict with the keys of `scorers`.

    Examples
    --------
    >>> from sklearn.model_selection import cross_validate
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> from skspeaker.metrics import min_cllr
    >>> X, y = make_speakers()
    >>> scorer = make_multimetric_scorer({"eer": eer_scorer, "min_cllr": make_trial_scorer(min_cllr)})
    >>> list(cross_validate(CovarianceVerifier(), SubbandMFCC().transform(X), y, scoring=scorer))
    ['fit_time', 'score_time', 'test_eer', 'test_min_cllr']
    """
    if not (isinstance(scorers, Mapping) and scorers):
        raise TypeError(f"scorers must be a non-empty dict of names to scorers; got {scorers!r}.")
    trial_scorers = {}
    for name, scorer in scorers.items():
        trial_scorer = make_eer_scorer() if scorer is eer_scorer else scorer
        if not isinstance(trial_scorer, _TrialScorer):
            raise TypeError(
                f"scorers[{name!r}] must be eer_scorer, or a result of make_eer_scorer or "
                f"make_trial_scorer; got {scorer!r}."
            )
        trial_scorers[name] = trial_scorer
    return _MultimetricScorer(trial_scorers)


@register_tag("trial-scorer")
class _TrialScorer(PersistenceMixin):
    def __init__(self, metric: Callable[..., float], impostors: str, params: dict[str, object]) -> None:
        self.metric = metric
        self.impostors = impostors
        self.params = params

    def __call__(self, estimator: BaseEstimator, X: Inputs, y: ArrayLike) -> float:
        method = "score_samples" if self.uses_llrs(estimator) else "decision_function"
        scores = compute_score_matrix(estimator, X, method)
        return self.compute_metric(compute_target_mask(y, estimator.classes_, len(scores)), scores)

    def uses_llrs(self, estimator: BaseEstimator) -> bool:
        function = getattr(self.metric, "func", self.metric)  # unwrap a functools.partial
        return function in (cllr, detection_cost) and hasattr(estimator, "score_samples")

    def compute_metric(self, is_target: np.ndarray, scores: Scores) -> float:
        """Return the negated metric of two matrices of shape (n_recordings, n_speakers)."""
        is_unseen = is_target.sum(axis=1, keepdims=True) == 0
        mask = compute_trial_mask(is_target, is_unseen, self.impostors)
        return -self.metric(is_target[mask], scores[mask], **self.params)

    def __repr__(self) -> str:
        options = {"impostors": self.impostors, **self.params}
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"make_trial_scorer({getattr(self.metric, '__name__', self.metric)}, {arguments})"


@register_tag("multimetric-scorer")
class _MultimetricScorer(PersistenceMixin):
    def __init__(self, scorers: dict[str, _TrialScorer]) -> None:
        self.scorers = scorers

    def __call__(self, estimator: BaseEstimator, X: Inputs, y: ArrayLike) -> dict[str, float]:
        scores = llrs = compute_score_matrix(estimator, X)
        if any(scorer.uses_llrs(estimator) for scorer in self.scorers.values()):
            llrs = compute_llr_matrix(estimator, X, scores)
        is_target = compute_target_mask(y, estimator.classes_, len(scores))
        return {
            name: scorer.compute_metric(is_target, llrs if scorer.uses_llrs(estimator) else scores)
            for name, scorer in self.scorers.items()
        }

    def __repr__(self) -> str:
        return f"make_multimetric_scorer({self.scorers!r})"


def compute_llr_matrix(estimator: BaseEstimator, X: Inputs, scores: Scores) -> Scores:
    """Return ``estimator.score_samples(X)``. A `SpeakerVerifier` converts its `scores` without rescoring."""
    final_step = get_final_step(estimator)
    if hasattr(final_step, "to_llr"):
        return final_step.to_llr(scores)
    return compute_score_matrix(estimator, X, "score_samples")


def compute_score_matrix(estimator: BaseEstimator, X: Inputs, method: str = "decision_function") -> Scores:
    """Return a fitted estimator's scores, of shape (n_recordings, n_speakers)."""
    scores = np.asarray(getattr(estimator, method)(X))
    n_speakers = len(estimator.classes_)
    if method == "decision_function" and scores.ndim == 1 and n_speakers == 2:
        return np.column_stack([-scores, scores])  # scikit-learn's classifiers score the second class only
    if scores.shape[1:] != (n_speakers,):
        raise ValueError(f"{method} returned shape {scores.shape}; expected (n_recordings, {n_speakers}).")
    return scores


def compute_trial_mask(is_target: np.ndarray, is_unseen: np.ndarray, impostors: str) -> np.ndarray:
    """Return a mask of the target trials and the non-target trials that `impostors` selects.

    Raise ValueError if either class is empty.
    """
    check_option(impostors, "impostors", ["all", "unseen"])
    if not is_target.any():
        raise ValueError("There is no target trial: none of the test speakers is enrolled.")
    if impostors == "unseen" and not is_unseen.any():
        raise ValueError(
            "There is no unseen impostor trial: every test speaker is enrolled. Split 3 or more speakers "
            "with OpenSetKFold, or pass impostors='all'."
        )
    if is_target.all():
        raise ValueError("There is no impostor trial: the only speaker tested is the only one enrolled.")
    return is_target | is_unseen | (impostors == "all")
