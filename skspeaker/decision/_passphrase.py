"""Passphrase verification: dynamic time warping (DTW) against the enrollment utterances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Scores, Waveform
from skspeaker.audio import Reason
from skspeaker.backend import ZScoreVerifier
from skspeaker.base import Enrolment, Purpose
from skspeaker.features import FIRST_VAD_MODEL, SubbandMFCC, as_speech, normalize_rows
from skspeaker.verifiers import DTWTemplates

_N_CEPSTRA = 12
_FRONT_END = SubbandMFCC(
    n_bands=1, n_mfcc=_N_CEPSTRA, fmin=100, fmax=4000, energy=False, c0=True, max_duration=np.inf
)
# The weights of the cepstra, deltas and energy balance their contributions to a length-normalized frame.
_LIFTER = np.sqrt(np.arange(1, _N_CEPSTRA + 1))
_FEATURE_WEIGHTS = np.r_[_LIFTER, 2 * _LIFTER, 3].astype(np.float32)
N_FEATURES = len(_FEATURE_WEIGHTS)
_ENDPOINT_RANGE = 7.0  # the phrase spans the frames within this log power of the loudest frame
# max_distance = _DISTANCE_SCALE * sqrt(intra-speaker distance)
_DISTANCE_SCALE = 0.9
_DEFAULT_INTRA_DISTANCE, _MAX_INTRA_DISTANCE = 0.35, 0.4  # the default applies to a single utterance
_ACCEPT_Z_SCORE, _REJECT_Z_SCORE = 1e9, -10.0  # beyond any threshold


def _extract_phrase_frames(speech: Sequence[Waveform]) -> list[np.ndarray]:
    """Return the endpointed frames of each utterance, mean- and length-normalized to remove the channel."""
    phrases = []
    for features in _FRONT_END.transform_speech(speech):
        energy = features.joined[:, -1]
        loud_indices = np.flatnonzero(energy >= energy.max() - _ENDPOINT_RANGE)
        frames = features.joined[loud_indices[0] : loud_indices[-1] + 1] * _FEATURE_WEIGHTS
        phrases.append(normalize_rows(frames - frames.mean(axis=0)))
    return phrases


@register_tag("word-model")
class PassphraseModel(NamedTuple):
    """The passphrase templates of one speaker."""

    templates: list[np.ndarray]  #: one for each utterance, of shape (n_frames, N_FEATURES)
    max_distance: float  #: the threshold on the DTW distance to the nearest template

    def is_valid(self) -> bool:
        """Return whether the values are in the range that enrollment can produce."""
        is_bounded = all(np.abs(template).max() < 1.01 for template in self.templates)
        return is_bounded and 0 < self.max_distance < 1.01 * _DISTANCE_SCALE * np.sqrt(_MAX_INTRA_DISTANCE)


class _PassphraseGallery(NamedTuple):
    templates: DTWTemplates
    starts: np.ndarray  #: the index of each speaker's first template
    max_distances: np.ndarray


@register_tag("word-guard")
class PassphraseVerifier(ZScoreVerifier):
    """Rejects an utterance whose DTW distance to the speaker's nearest template exceeds `max_distance`."""

    can_add_takes = True
    rejection_reason = Reason.OTHER_WORDS

    def extract(self, X: Sequence[Waveform], purpose: Purpose) -> list[np.ndarray]:
        return _extract_phrase_frames([as_speech(speech, FIRST_VAD_MODEL) for speech in X])

    def build(self, enrolments: list[Enrolment[np.ndarray, PassphraseModel]]) -> list[PassphraseModel]:
        models = []
        for _, utterances, previous in enrolments:
            templates = (previous.templates if previous else []) + utterances
            max_distance = _DISTANCE_SCALE * np.sqrt(_compute_intra_distance(templates))
            models.append(PassphraseModel(templates, max_distance))
        return models

    def gather(self, models: list[PassphraseModel]) -> _PassphraseGallery:
        starts = np.cumsum([0] + [len(model.templates) for model in models[:-1]])
        templates = DTWTemplates.from_arrays([template for model in models for template in model.templates])
        return _PassphraseGallery(templates, starts, np.array([model.max_distance for model in models]))

    def match(self, encoded: list[np.ndarray], gallery: _PassphraseGallery) -> Scores:
        distances = gallery.templates.compute_distances(encoded)
        min_distances = np.minimum.reduceat(distances, gallery.starts, axis=1)
        return np.where(
            min_distances <= gallery.max_distances, _ACCEPT_Z_SCORE, _REJECT_Z_SCORE - min_distances
        )


def _compute_intra_distance(templates: list[np.ndarray]) -> float:
    """Return the mean DTW distance from a template to the nearest other template of the same speaker."""
    if len(templates) == 1:
        return _DEFAULT_INTRA_DISTANCE
    distances = DTWTemplates.from_arrays(templates).compute_distances(templates[:10])
    np.fill_diagonal(distances, np.inf)
    # A duplicate recording carries no information about intra-speaker variability.
    min_distances = np.where(distances > 1e-3, distances, _MAX_INTRA_DISTANCE).min(axis=1)
    return min(min_distances.mean(), _MAX_INTRA_DISTANCE)
