"""`BaseVerifier`, the meta-estimator and transformer bases, and the Pipeline adapter."""

from skspeaker.base._adapters import (
    as_verifier,
    clone_and_prepare,
    flatten_pipeline,
    get_final_step,
    unwrap_frozen,
)
from skspeaker.base._batch_processing import extract_and_encode, score_all_speakers, score_listed_trials
from skspeaker.base._enrollment import AlreadyEnrolled, EnrollmentTransaction, begin_enrollment
from skspeaker.base._inputs import Background, Input, Inputs, as_background_batch, as_batch, wrap_single_input
from skspeaker.base._meta_estimators import EnsembleVerifier, WrappingVerifier
from skspeaker.base._open_set import is_open_set, iter_open_set_verifiers
from skspeaker.base._state import (
    copy_without_speakers,
    get_cached,
    get_enrolled_gallery,
    get_initialized_copy,
    get_snapshot,
    get_speaker_arrays,
    modify_atomically,
    set_speakers,
)
from skspeaker.base._steps import AudioFormat
from skspeaker.base._training_data import Enrolment, Purpose, Takes, Unwanted
from skspeaker.base._transformer import (
    ListOutputMixin,
    ListTransformer,
    StatelessTransformer,
    VectorOutputMixin,
)
from skspeaker.base._verifier import BaseVerifier, VerifierLike

__all__ = [
    "AlreadyEnrolled",
    "AudioFormat",
    "Background",
    "BaseVerifier",
    "EnrollmentTransaction",
    "Enrolment",
    "EnsembleVerifier",
    "Input",
    "Inputs",
    "ListOutputMixin",
    "ListTransformer",
    "Purpose",
    "StatelessTransformer",
    "Takes",
    "Unwanted",
    "VectorOutputMixin",
    "VerifierLike",
    "WrappingVerifier",
    "as_background_batch",
    "as_batch",
    "as_verifier",
    "begin_enrollment",
    "clone_and_prepare",
    "copy_without_speakers",
    "extract_and_encode",
    "flatten_pipeline",
    "get_cached",
    "get_enrolled_gallery",
    "get_final_step",
    "get_initialized_copy",
    "get_snapshot",
    "get_speaker_arrays",
    "is_open_set",
    "iter_open_set_verifiers",
    "modify_atomically",
    "score_all_speakers",
    "score_listed_trials",
    "set_speakers",
    "unwrap_frozen",
    "wrap_single_input",
]
