"""`check_verifier` accepts conforming custom verifiers, and names the check that a faulty one fails."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skspeaker as sk
from skspeaker.testing import check_verifier
from skspeaker.testing._check_verifier import _CHECKS


class MinimalVerifier(sk.BaseVerifier):
    """Implements only the required steps, and ignores `previous`."""

    def extract(self, X, purpose):
        return sk.EmbeddingVerifier().extract(X, purpose)

    def build(self, enrolments):
        return [np.mean(enrollment.items, axis=0) for enrollment in enrolments]

    def match(self, encoded, gallery):
        return np.array(encoded) @ np.array(gallery).T


class IncrementalVerifier(MinimalVerifier):
    can_add_takes = True

    def build(self, enrolments):
        return [(enrollment.previous or []) + enrollment.items for enrollment in enrolments]

    def gather(self, models):
        return [np.mean(model, axis=0) for model in models]


class SetsAttributeInInit(MinimalVerifier):
    def __init__(self, size=1):
        self.size = size
        self.width = size


class OmitsTrailingUnderscore(MinimalVerifier):
    def prepare(self):
        self.scale = 1


class ModifiesInput(MinimalVerifier):
    def extract(self, X, purpose):
        items = super().extract(X, purpose)
        X[0][0] = 0
        return items


class AlwaysReportsFitted(MinimalVerifier):
    def __sklearn_is_fitted__(self):
        return True


class Unseeded(MinimalVerifier):
    def prepare(self):
        self.gain_ = np.random.default_rng().uniform(1, 2)

    def encode(self, items, purpose):
        return [self.gain_ * item for item in items]


class CentersEachBatch(MinimalVerifier):
    def match(self, encoded, gallery):
        return super().match(encoded - np.mean(encoded, axis=0), gallery)


class DependsOnThreads(MinimalVerifier):
    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def match(self, encoded, gallery):
        return super().match(encoded, gallery) * (self.n_jobs or 1)


class ReturnsDistances(MinimalVerifier):
    def match(self, encoded, gallery):
        return -super().match(encoded, gallery)


class RequiresStringLabels(MinimalVerifier):
    def build(self, enrolments):
        return [model * isinstance(enrolments[0].label, str | None) for model in super().build(enrolments)]


class AcceptsNaN(MinimalVerifier):
    def extract(self, X, purpose):
        return list(np.asarray(X, float))


class ReadsEnrolledModels(MinimalVerifier):
    def gather(self, models):
        return self.models_


class CentersGallery(MinimalVerifier):
    def gather(self, models):
        return models - np.mean(models, axis=0)


class RequiresTwoUtterances(MinimalVerifier):
    def build(self, enrolments):
        return [(enrollment.items[0] + enrollment.items[1]) / 2 for enrollment in enrolments]


class IgnoresUnseenSpeakers(MinimalVerifier):
    def fit_shared(self, takes):
        self.names_ = set(takes.speakers.tolist())
        return takes.items

    def build(self, enrolments):
        return [
            np.mean(enrollment.items, axis=0) * (enrollment.label in self.names_) for enrollment in enrolments
        ]


class EncodesDifferentlyInFit(MinimalVerifier):
    def fit_shared(self, takes):
        return [2 * item for item in takes.items]


class IgnoresPrevious(MinimalVerifier):
    can_add_takes = True


class AddsInPlace(IncrementalVerifier):
    def build(self, enrolments):
        models = [enrollment.previous or [] for enrollment in enrolments]
        for model, enrollment in zip(models, enrolments, strict=True):
            model += enrollment.items
        return models


class RetainsTrainingData(IncrementalVerifier):
    def fit_shared(self, takes):
        self.negatives_ = np.array(takes.items)
        return takes.items


class ForgetsInPlace(MinimalVerifier):
    def forget(self, unwanted, models):
        for model in models:
            model *= 2
        return models


class FailsToRemoveLastSpeaker(MinimalVerifier):
    def forget(self, unwanted, models):
        return list(np.stack(models))


CHECK_BY_FAULTY_CLASS = {
    SetsAttributeInInit: "check_parameters",
    OmitsTrailingUnderscore: "check_fit_side_effects",
    ModifiesInput: "check_fit_side_effects",
    AlwaysReportsFitted: "check_not_fitted",
    Unseeded: "check_repeatable",
    CentersEachBatch: "check_batches",
    DependsOnThreads: "check_threads",
    ReturnsDistances: "check_scores",
    RequiresStringLabels: "check_names",
    AcceptsNaN: "check_unusable",
    ReadsEnrolledModels: "check_steps_alone",
    CentersGallery: "check_listed_trials",
    RequiresTwoUtterances: "check_pairs",
    IgnoresUnseenSpeakers: "check_enroll",
    EncodesDifferentlyInFit: "check_replace",
    IgnoresPrevious: "check_add",
    AddsInPlace: "check_add",
    RetainsTrainingData: "check_remove",
    ForgetsInPlace: "check_remove",
    FailsToRemoveLastSpeaker: "check_remove_everyone",
}
WRAPPERS = {
    "unwrapped": lambda verifier: verifier,
    "cohort": sk.CohortNormalizer,
    "fusion": lambda verifier: sk.ScoreFusion([("builtin", sk.EmbeddingVerifier()), ("custom", verifier)]),
    "pipeline": lambda verifier: make_pipeline(StandardScaler(), verifier),
    "decisions": sk.SpeakerVerifier,
}


@pytest.mark.parametrize("cls", [MinimalVerifier, IncrementalVerifier])
@pytest.mark.parametrize("wrapper", ["unwrapped", "cohort", "fusion"])
def test_check_verifier_accepts_conforming_verifier(cls, wrapper):
    check_verifier(WRAPPERS[wrapper](cls()))


def test_check_verifier_supports_pipeline():
    check_verifier(make_pipeline(sk.TimeSegments(1), sk.EmbeddingVerifier()))
    with pytest.raises(AssertionError, match="Pipeline fails check_add"):
        check_verifier(make_pipeline(sk.TimeSegments(1), IgnoresPrevious()))


def test_check_threads_applies_inside_pipeline():
    pipeline = make_pipeline(StandardScaler(), DependsOnThreads())
    with pytest.raises(AssertionError, match="Pipeline fails check_threads"):
        check_verifier(pipeline, takes="vectors", skip=set(_CHECKS) - {"check_threads"})


@pytest.mark.parametrize("cls", CHECK_BY_FAULTY_CLASS)
def test_check_verifier_detects_fault(cls):
    with pytest.raises(AssertionError, match=f"{cls.__name__} fails {CHECK_BY_FAULTY_CLASS[cls]}:"):
        check_verifier(cls(), takes="vectors", skip=set(_CHECKS) - {CHECK_BY_FAULTY_CLASS[cls]})


def test_faulty_classes_cover_every_check():
    assert set(CHECK_BY_FAULTY_CLASS.values()) == set(_CHECKS)


def test_check_verifier_validates_skip():
    check_verifier(IgnoresPrevious(), skip=["check_add"])
    with pytest.raises(ValueError, match="check_add"):
        check_verifier(MinimalVerifier(), skip=["check_adding"])


def test_check_verifier_reports_fit_error_of_every_input_kind():
    with pytest.raises(AssertionError, match="cannot be fitted") as exc_info:
        check_verifier(sk.EmbeddingVerifier("manhattan"))
    assert len(exc_info.value.__cause__.exceptions) == 3


def test_check_verifier_runs_without_pytest():
    code = (
        "import sys; sys.modules['pytest'] = None; import skspeaker, skspeaker.testing; "
        "skspeaker.testing.check_verifier(skspeaker.EmbeddingVerifier(), takes='vectors')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_enroll_add_raises_without_can_add_takes(wrapper):
    y = np.repeat(np.arange(4), 4)
    X = 4 * np.eye(4)[y] + np.random.default_rng(0).normal(scale=0.2, size=(16, 4))
    model = sk.as_verifier(WRAPPERS[wrapper](MinimalVerifier())).fit(X, y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="cannot add utterances to 0"):
        model.enroll(X[4:8], 0, if_exists="add")
    assert_array_equal(model.decision_function(X), expected)
    assert 9 in model.enroll(X[4:8], 9, if_exists="add").classes_
