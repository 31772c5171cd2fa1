"""`check_verifier`, which runs all the checks on a verifier."""

from collections.abc import Collection

from skspeaker.base import BaseVerifier, VerifierLike, as_verifier
from skspeaker.testing._behavior import BEHAVIOR_CHECKS
from skspeaker.testing._conventions import CONVENTION_CHECKS
from skspeaker.testing._fixture import INPUT_KINDS, EstimatorFixture, InputKind
from skspeaker.utils import check_option

_CHECKS = {check.__name__: check for check in CONVENTION_CHECKS + BEHAVIOR_CHECKS}


def check_verifier(
    estimator: VerifierLike, *, takes: InputKind | None = None, skip: Collection[str] = ()
) -> None:
    """Check the invariants that fusion, score normalization, calibration and persistence rely on.

    Clones of `estimator` are fitted about twenty times, on a few well-separated synthetic speakers.
    skspeaker's verifiers pass the same checks. No test runner is required.

    Parameters
    ----------
    estimator : verifier or Pipeline
        It is not modified. Its class must be importable by ``pickle``.
    takes : {"audio", "frames", "vectors"}, optional
        The input type: a ``(samples, sample_rate)`` pair, `Features` with 2 bands of 9 coefficients, or
        a 48-dimensional embedding. By default, the first of these on which `fit` succeeds.
    skip : collection of str, default=()
        The names of checks to skip, as they appear in failure messages.

    Raises
    ------
    AssertionError
        On the first failed check, with its name and the violated invariant.

    Examples
    --------
    >>> from skspeaker import EmbeddingVerifier
    >>> check_verifier(EmbeddingVerifier())
    """
    check_option(takes, "takes", [*INPUT_KINDS, None])
    for name in skip:
        check_option(name, "Each item of skip", _CHECKS)
    verifier = as_verifier(estimator)
    fixture = EstimatorFixture(verifier, takes or _infer_input_kind(verifier))
    for name, check in _CHECKS.items():
        if name in skip:
            continue
        try:
            check(fixture)
        except Exception as error:
            raise AssertionError(
                f"{type(estimator).__name__} fails {name}: {check.__doc__}\n{type(error).__name__}: {error}"
            ) from error


def _infer_input_kind(verifier: BaseVerifier) -> InputKind:
    """Return the first of `INPUT_KINDS` on which `verifier` can be fitted."""
    errors = []
    for kind in INPUT_KINDS:
        try:
            EstimatorFixture(verifier, kind).get_fitted()
        except Exception as error:
            error.add_note(f"Raised with takes={kind!r}.")
            errors.append(error)
        else:
            return kind
    message = f"{type(verifier).__name__} cannot be fitted on audio, on frames or on vectors."
    raise AssertionError(message) from ExceptionGroup("fit failed for every input kind", errors)
