"""Base classes of the verifiers that delegate to one or several inner verifiers."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from skspeaker._typing import Batch, Scores
from skspeaker.base._open_set import MetaVerifier
from skspeaker.base._steps import AudioFormat
from skspeaker.base._training_data import Enrolment, Purpose, Takes, Unwanted
from skspeaker.base._verifier import BaseVerifier


class WrappingVerifier(MetaVerifier):
    """Delegates each step to `estimator_`, which `prepare` must set."""

    estimator_: BaseVerifier

    @property
    def can_add_takes(self) -> bool:  # type: ignore[override]
        return self.estimator_.can_add_takes

    def get_inner_verifiers(self) -> Sequence[BaseVerifier]:
        return [self.estimator_]

    def get_inner_models(self, index: int) -> list:
        return self.models_

    def extract(self, X: Batch, purpose: Purpose) -> list:
        return self.estimator_.extract(X, purpose)

    def fit_shared(self, takes: Takes) -> list:
        return self.estimator_.fit_shared(takes)

    def encode(self, items: list, purpose: Purpose) -> list:
        return self.estimator_.encode(items, purpose)

    def build(self, enrolments: list[Enrolment]) -> list:
        return self.estimator_.build(enrolments)

    def gather(self, models: list) -> Any:
        return self.estimator_.gather(models)

    def match(self, encoded: list, gallery: Any) -> Scores:
        return self.estimator_.match(encoded, gallery)

    def forget(self, unwanted: Unwanted, models: list) -> list:
        self.estimator_ = copy(self.estimator_)
        return self.estimator_.forget(unwanted, models)

    def audio_format(self) -> AudioFormat | None:
        return self.estimator_.audio_format()


class EnsembleVerifier(MetaVerifier[Any, Any, tuple, list]):
    """Delegates each step to all of `estimators_`. Items and models are tuples with one entry per member.

    A subclass may wrap the item tuples, if it unwraps them before calling these methods.
    """

    estimators_: list[BaseVerifier]

    @property
    def can_add_takes(self) -> bool:  # type: ignore[override]
        return all(member.can_add_takes for member in self.estimators_)

    def get_inner_verifiers(self) -> Sequence[BaseVerifier]:
        return self.estimators_

    def get_inner_models(self, index: int) -> list:
        return _get_member_entries(self.models_, index)

    def fit_members(self, takes: Takes[tuple]) -> list[Takes]:
        """Fit each member's shared parameters, and return the training set as each member encodes it."""
        encoded = []
        for index, member in enumerate(self.estimators_):
            member_data = takes.with_items(
                _get_member_entries(takes.items, index), _get_member_entries(takes.background, index)
            )
            encoded.append(takes.with_items(member.fit_shared(member_data)))
        return encoded

    def encode(self, items: list, purpose: Purpose) -> list:
        results_by_member = [
            member.encode(_get_member_entries(items, index), purpose)
            for index, member in enumerate(self.estimators_)
        ]
        return list(zip(*results_by_member, strict=True))

    def build(self, enrolments: list[Enrolment]) -> list[tuple]:
        results_by_member = [
            member.build([enrollment.member(index) for enrollment in enrolments])
            for index, member in enumerate(self.estimators_)
        ]
        return list(zip(*results_by_member, strict=True))

    def gather(self, models: list[tuple]) -> list:
        return [
            member.gather(_get_member_entries(models, index)) for index, member in enumerate(self.estimators_)
        ]

    def score_members(self, encoded: list[tuple], gallery: list) -> Iterator[Scores]:
        """Yield each member's score matrix."""
        for index, member in enumerate(self.estimators_):
            yield member.match(_get_member_entries(encoded, index), gallery[index])

    def forget(self, unwanted: Unwanted, models: list[tuple]) -> list[tuple]:
        self.estimators_ = [copy(member) for member in self.estimators_]
        results_by_member = [
            member.forget(unwanted, _get_member_entries(models, index))
            for index, member in enumerate(self.estimators_)
        ]
        return list(zip(*results_by_member, strict=True))


def _get_member_entries(tuples: list[tuple], index: int) -> list:
    """Return entry `index` of each tuple."""
    return [entries[index] for entries in tuples]
