"""The migration from format 1, which release 0.1 wrote. It imports every estimator package.

A format 1 file is a plain pickle, which imports each class from its private module path in 0.1.
`install_legacy_paths` resolves each path to the current class, or to a data-only `LegacyRecord` that a
function here converts. The converted states use format 2 names, and `_persistence._renames` then applies.

A path that still resolves is not redirected, so pickle instantiates that class directly. A name in
`_TUPLE_SPECS` may therefore be reused in its 0.1 module only for a NamedTuple with the same fields.
"""

import sys
from collections.abc import Callable, Container
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skspeaker._estimator import LEGACY_RESTORERS, create_with_state_converter
from skspeaker._persistence import rename_fields, rename_state, resolve_stable_name
from skspeaker.augment import Augmented
from skspeaker.backend import (
    COHORT_CAPACITY,
    Cohort,
    CohortSpeaker,
    UtteranceEmbedding,
    Voiceprint,
    pack_channel_features,
    quantize_sums,
)
from skspeaker.base import BaseVerifier, WrappingVerifier, clone_and_prepare
from skspeaker.calibration import CalibratedBackend
from skspeaker.decision import SpeakerVerifier
from skspeaker.features import VoiceEmbedding
from skspeaker.fusion import CohortNormalizer, MappedWeightedFusion, ScoreFusion
from skspeaker.utils import subsample_evenly

#: An estimator's attributes by name, including parameters. Only the fixtures verify their types.
type State = dict[str, Any]
_ASSUMED_SPEECH_SECONDS = 2.0  # per cohort recording; format 1 does not store it
_UNKNOWN_CHANNEL_FEATURES = np.full(16, np.nan, np.float32)


class LegacyRecord:
    """The fields or state of an instance of a 0.1 class, as attributes."""

    #: The path of the class in 0.1, such as "decision._voice.VoiceGuard".
    legacy_path: ClassVar[str]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The format 1 {self.legacy_path} has no attribute {name!r}.")


class _TupleSpec(NamedTuple):
    """The layout of a 0.1 NamedTuple."""

    fields: str
    tag: str | None = None  #: of the current class; None yields a `LegacyRecord`


#: The public classes and functions that a saved model or search may refer to, by 0.1 module.
_PUBLIC_NAMES_BY_MODULE = {
    "audio._recording": ["Recording"],
    "augment._augmented": ["Augmented"],
    "augment._degrade": ["Degrade"],
    "decision._verifier": ["SpeakerVerifier"],
    "evaluation._scorers": ["eer_scorer"],
    "evaluation._split": ["OpenSetKFold"],
    "features._container": ["Features"],
    "features._lpcc": ["LPCC"],
    "features._mfcc": ["SubbandMFCC"],
    "features._nuisance": ["NuisanceWhitening"],
    "features._pca": ["SubbandPCA"],
    "features._pretrained": ["VoiceEmbedding"],
    "features._vectors": ["LogCovariance", "Supervector", "TimeSegments"],
    "fusion._bands": ["MappedWeightedFusion"],
    "fusion._cohort": ["CohortNormalizer"],
    "fusion._scores": ["ScoreFusion"],
    "metrics._costs": ["cllr", "detection_cost", "min_cllr", "min_detection_cost"],
    "metrics._rates": ["equal_error_rate", "miss_rate_at"],
    "verifiers._covariance": ["CovarianceVerifier"],
    "verifiers._dtw": ["DTWVerifier"],
    "verifiers._embedding": ["EmbeddingVerifier"],
    "verifiers._gmm": ["GMMVerifier"],
    "verifiers._hmm": ["HMMVerifier"],
    "verifiers._svm": ["SVMVerifier"],
    "verifiers._vq": ["VQVerifier"],
}
#: The tags of the private classes whose state needs no conversion, by 0.1 path.
_UNCHANGED_CLASS_TAGS = {
    "evaluation._scorers._TrialScorer": "trial-scorer",
    "protocol._pipeline.Chain": "chain",
}
_TUPLE_SPECS = {
    "_mixture.Mixture": _TupleSpec("weights means variances", "mixture"),
    "features._moments.Moments": _TupleSpec("n_frames mean covariance", "moments"),
    "fusion._cohort._Member": _TupleSpec("owner value", "cohort-member"),
    "fusion._cohort._Model": _TupleSpec("inner label mean deviation", "cohort-model"),
    "verifiers._chains.HMM": _TupleSpec("stay emissions", "hmm"),
    "verifiers._chains.Statistics": _TupleSpec("moves emissions", "hmm-statistics"),
    "verifiers._embedding._Model": _TupleSpec("n_vectors total", "embedding-model"),
    "verifiers._svm._Model": _TupleSpec(
        "label positives positive_coefs negative_coefs intercept", "svm-model"
    ),
    # Parts of a cohort's gallery, which is rebuilt on loading.
    "decision._voice._Gallery": _TupleSpec("models means floors steps trust"),
    "verifiers._covariance._Gallery": _TupleSpec("halves log_dets"),
    "verifiers._warping.Templates": _TupleSpec("groups size"),
    "verifiers._warping._Group": _TupleSpec("columns lengths coefficients"),
    # Parts of a SpeakerVerifier. `_TUPLE_CONVERTERS` converts the last two.
    "decision._calibration._Model": _TupleSpec("inner offset", "held-out-model"),
    "decision._quality.Quality": _TupleSpec("duration snr", "quality"),
    "decision._words._Model": _TupleSpec("templates limit", "word-model"),
    "decision._voice._Kind": _TupleSpec("is_free_speech is_narrowband"),
    "decision._voice._Model": _TupleSpec("n_takes total likeness kind words kinship"),
    "decision._voice._Take": _TupleSpec("vector words is_narrowband audio"),
}
#: The sub-verifiers of a SpeakerVerifier, which `_migrate_speaker_verifier` receives as records.
_SUB_VERIFIER_PATHS = [
    "decision._calibration.Calibrated",
    "decision._voice.VoiceGuard",
    "decision._words.WordGuard",
]

#: Maps the class bound at each of `_SUB_VERIFIER_PATHS` to its record class.
_RECORD_CLASSES: dict[type, type[LegacyRecord]] = {}


def install_legacy_paths() -> None:
    """Make every class path in a format 1 file importable. Call it after importing the package."""
    for module, names in _PUBLIC_NAMES_BY_MODULE.items():
        package = "skspeaker.metrics" if module.startswith("metrics") else "skspeaker"
        for name in names:
            _register_legacy_path(f"{module}.{name}", resolve_stable_name(f"{package}.{name}"))
    for legacy_path, tag in _UNCHANGED_CLASS_TAGS.items():
        _register_legacy_path(legacy_path, resolve_stable_name(tag))
    for legacy_path in _TUPLE_SPECS:
        _register_legacy_path(legacy_path, _make_tuple_factory(legacy_path))
    for legacy_path in _SUB_VERIFIER_PATHS:
        record_class = _make_record_class(legacy_path)
        _RECORD_CLASSES[_register_legacy_path(legacy_path, record_class)] = record_class
    LEGACY_RESTORERS[1] = _restore_format_1


def _register_legacy_path(legacy_path: str, replacement: Callable) -> Any:
    """Bind `replacement` at `legacy_path` unless that is already defined, and return the bound object."""
    module, _, name = f"skspeaker.{legacy_path}".rpartition(".")
    return vars(_import_or_create_module(module)).setdefault(name, replacement)


def _import_or_create_module(name: str) -> ModuleType:
    """Import the module `name`, or register an empty module if it no longer exists."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, but one of its imports is missing
        return sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, loader=None)))


def _make_record_class(legacy_path: str) -> type[LegacyRecord]:
    return type("LegacyRecord", (LegacyRecord,), {"legacy_path": legacy_path})


def _make_tuple_factory(legacy_path: str) -> type[LegacyRecord]:
    """Return a class that converts the values of a 0.1 tuple to the current tuple, or to a record."""
    fields, tag = _TUPLE_SPECS[legacy_path]

    def create_instance(cls: type[LegacyRecord], *values: object) -> object:
        state = dict(zip(fields.split(), values, strict=True))
        if tag is not None:
            return resolve_stable_name(tag)(**rename_fields(tag, state))
        if legacy_path in _TUPLE_CONVERTERS:
            return _TUPLE_CONVERTERS[legacy_path](**state)
        record = object.__new__(cls)
        vars(record).update(state)
        return record

    return type("LegacyRecord", (LegacyRecord,), {"legacy_path": legacy_path, "__new__": create_instance})


def _restore_format_1(cls: type) -> object:
    """Return an empty estimator or record, whose format 1 state pickle then sets."""
    if cls in _RECORD_CLASSES:
        return _RECORD_CLASSES[cls]()
    return create_with_state_converter(cls, partial(_migrate_state, cls))


def _migrate_state(cls: type, state: State) -> State:
    container_names = state.keys() & {"models_", "cohort_models_", "cohort_recordings_"}
    state = state | {name: _drop_legacy_system_entries(state[name]) for name in container_names}
    for migrated_class, convert in [
        (SpeakerVerifier, _migrate_speaker_verifier),
        (CohortNormalizer, _migrate_cohort_normalizer),
    ]:
        if issubclass(cls, migrated_class):
            return rename_state(cls, convert(state))
    return rename_state(cls, state)


def _migrate_cohort_normalizer(state: State) -> State:
    """Migrate a CohortNormalizer, which is the only estimator that stores encoded recordings."""
    if "cohort_recordings_" not in state:
        return state
    inner, recordings = state["estimator_"], state["cohort_recordings_"]
    migrated = [entry._replace(value=_migrate_encoded_recording(inner, entry.value)) for entry in recordings]
    return state | {"cohort_recordings_": migrated}


def _migrate_encoded_recording(verifier: BaseVerifier, encoded_item: Any) -> object:
    """Convert to the current encoding of `verifier`. In 0.1, band fusion used ``(*bands, weights)``."""
    match verifier:
        case SpeakerVerifier() if verifier.estimator is not None:
            (item, quality), *other_items = encoded_item
            return resolve_stable_name("held-out-recording")(
                _migrate_encoded_recording(verifier.estimators_[0], item), quality
            ), *other_items
        case MappedWeightedFusion():
            *bands, weights = encoded_item
            encoded = tuple(map(_migrate_encoded_recording, verifier.estimators_, bands, strict=True))
            return resolve_stable_name("banded-recording")(encoded, weights)
        case ScoreFusion():
            return tuple(map(_migrate_encoded_recording, verifier.estimators_, encoded_item, strict=True))
        case Augmented():
            return [_migrate_encoded_recording(verifier.estimator_, copy) for copy in encoded_item]
        case WrappingVerifier():
            return _migrate_encoded_recording(verifier.estimator_, encoded_item)
    return encoded_item


def _create_from_state(tag: str, state: State) -> object:
    """Return an instance of the class registered as `tag`, from a state with format 2 names."""
    instance = object.__new__(resolve_stable_name(tag))  # type: ignore[arg-type]
    instance.__setstate__(rename_fields(tag, state))
    return instance


# SpeakerVerifier. `_TUPLE_CONVERTERS` has already converted its recordings and models during unpickling.


def _migrate_speaker_verifier(state: State) -> State:
    """Migrate a SpeakerVerifier. An unfitted one has no `estimators_`."""
    state = state | {"embedding": None, "reference": None}
    if "estimators_" not in state:
        return state
    records = {member.legacy_path.rpartition(".")[2]: member for member in state["estimators_"]}
    if state["estimator"] is None:
        # Format 1 voiceprints have only this embedding. The 0.1 thresholds were unsafe, and are discarded.
        state["embedding"] = VoiceEmbedding()
        primary: Any = clone_and_prepare(CalibratedBackend(state["embedding"]))
        # 0.1 stored the fitted names only with ten or more speakers. A nested SpeakerVerifier has no
        # `models_`, since the outer verifier stores them.
        if "Calibrated" in records and "models_" in state:
            primary.cohort_ = _rebuild_cohort(state, records["Calibrated"].fitted_names_)
        llr_calibrations: tuple = primary.llr_calibration_, primary.pair_llr_calibration_
    else:
        primary = _migrate_held_out_calibration(records["Calibrated"])
        llr_calibrations = (
            _migrate_llr_calibration(state["llr_line_"]),
            _migrate_llr_calibration(state["pair_llr_line_"]),
        )
    passphrase_verifiers = [resolve_stable_name("word-guard")()] if "WordGuard" in records else []
    state["llr_line_"], state["pair_llr_line_"] = llr_calibrations
    return state | {
        "estimators_": [primary, *passphrase_verifiers],
        "passphrase_": bool(passphrase_verifiers),
    }


def _rebuild_cohort(state: State, fitted_names: Container) -> Cohort:
    enrolled = zip(state["classes_"].tolist(), state["models_"], strict=True)
    cohort_speakers = [
        CohortSpeaker(name, voiceprint, [voiceprint])
        for name, (voiceprint, *_) in enrolled
        if name in fitted_names
    ]
    return Cohort.from_speakers(subsample_evenly(cohort_speakers, COHORT_CAPACITY))


def _migrate_held_out_calibration(record: LegacyRecord) -> object:
    distribution = resolve_stable_name("score-scale")
    unchanged_names = [
        "estimator",
        "random_state",
        "estimator_",
        "fitted_names_",
        "usual_",
        "newcomer_offset_",
    ]
    state = {name: getattr(record, name) for name in unchanged_names} | {
        "clean_scales_": [distribution(*moments) for moments in record.lines_],
        "degraded_scales_": [distribution(*moments) for moments in record.degraded_lines_],
        "short_scales_": [distribution(*moments) for moments in record.short_lines_],
        "cautious_scale_": distribution(*record.cautious_line_),
    }
    return _create_from_state("held-out-calibration", state)


def _migrate_llr_calibration(coefficients: tuple[float, float]) -> object:
    return resolve_stable_name("llr-line")(*coefficients)


def _migrate_voiceprint(n_takes: int, total: np.ndarray, likeness: float | None, **_: object) -> Voiceprint:
    if likeness is None:  # a single utterance, possibly enrolled repeatedly
        total, n_takes = total / n_takes, 1
    return Voiceprint(
        quantize_sums([total]), n_takes, pack_channel_features(_UNKNOWN_CHANNEL_FEATURES), fingerprints=b""
    )


def _migrate_utterance(vector: np.ndarray, **_: object) -> UtteranceEmbedding:
    return UtteranceEmbedding((vector,), 1, _ASSUMED_SPEECH_SECONDS, _UNKNOWN_CHANNEL_FEATURES)


_TUPLE_CONVERTERS: dict[str, Callable] = {
    "decision._voice._Model": _migrate_voiceprint,
    "decision._voice._Take": _migrate_utterance,
}


def _drop_legacy_system_entries(value: Any) -> Any:
    """Recursively drop the tuple entry that 0.1 stored before a voiceprint or an utterance embedding.

    A default SpeakerVerifier with ten or more speakers had that entry, and may be nested in any verifier.
    """
    if type(value) is tuple and len(value) > 1 and isinstance(value[1], UtteranceEmbedding | Voiceprint):
        return value[1:]
    if type(value) in (list, tuple):
        return type(value)(map(_drop_legacy_system_entries, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_drop_legacy_system_entries, value))
    return value
