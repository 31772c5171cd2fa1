"""Simulated deployments: random choices of a cohort and of enrolled speakers within a simulated condition."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skspeaker.backend import (
    Cohort,
    CohortSpeaker,
    TrialScores,
    UtteranceEmbedding,
    Voiceprint,
    VoiceprintGallery,
    score_trials,
)
from skspeaker.calibration._simulation import SimulatedSpeaker

type SimulatedCondition = list[SimulatedSpeaker[UtteranceEmbedding]]

_DEPLOYMENTS_PER_CONDITION = 8
_MAX_ENROLLED_SPEAKERS = 12


class Deployment(NamedTuple):
    """All test utterances of a condition against the enrolled speakers. Masks are (n_tests, n_speakers)."""

    trials: TrialScores
    is_target: np.ndarray
    is_impostor: np.ndarray  #: excludes cohort speakers, since unseen impostors are the harder case

    def has_both_classes(self) -> bool:
        return bool(self.is_target.any() and self.is_impostor.any())

    def select_impostor_values(self, values: np.ndarray) -> np.ndarray:
        """Broadcast `values` over the trials, and return those of the impostor trials."""
        return np.broadcast_to(values, self.is_impostor.shape)[self.is_impostor]


def simulate_deployments(
    condition: SimulatedCondition, speaker_similarity_margin: float, rng: np.random.Generator
) -> Iterator[Deployment]:
    """Yield deployments without a cohort, with in-cohort speakers, or with out-of-cohort speakers.

    Some use clean utterances for the cohort, or for both the cohort and the enrollment: a channel mismatch.
    """
    candidates = [speaker for speaker in condition if speaker.can_enroll]
    test_speakers = [speaker for speaker in condition for _ in speaker.test_utterances]
    test_utterances = [utterance for speaker in condition for utterance in speaker.test_utterances]
    if len(candidates) < 4 or not test_utterances:
        return
    for _ in range(_DEPLOYMENTS_PER_CONDITION):
        speakers = [candidates[index] for index in rng.permutation(len(candidates))]
        n_utterances = int(rng.choice([1, 2, 3, 5, 5]))
        cohort_size = rng.integers(2, len(speakers) - 1) if rng.random() < 0.55 else 0
        is_out_of_cohort = cohort_size == 0 or rng.random() < 0.4
        is_enrollment_clean = rng.random() < 0.2
        is_cohort_clean = is_enrollment_clean or (is_out_of_cohort and rng.random() < 0.4)

        cohort_speakers = speakers[:cohort_size]
        enrolled = (speakers[cohort_size:] if is_out_of_cohort else cohort_speakers)[:_MAX_ENROLLED_SPEAKERS]
        cohort_utterances = _select_enrollment_utterances(cohort_speakers, n_utterances, is_cohort_clean)
        cohort = Cohort.from_speakers(
            [CohortSpeaker.from_utterances(None, utterances) for utterances in cohort_utterances]
        )
        enrollment_utterances = _select_enrollment_utterances(enrolled, n_utterances, is_enrollment_clean)
        voiceprints = list(map(Voiceprint.from_utterances, enrollment_utterances))
        gallery = VoiceprintGallery.from_voiceprints(voiceprints, cohort)
        trials = score_trials(test_utterances, gallery, cohort, speaker_similarity_margin)
        is_target = _match_speakers(test_speakers, enrolled)
        is_in_cohort = _match_speakers(test_speakers, cohort_speakers).any(axis=1, keepdims=True)
        yield Deployment(trials, is_target, ~is_target & ~is_in_cohort)


def _select_enrollment_utterances(
    speakers: SimulatedCondition, n_utterances: int, is_clean: bool
) -> list[list[UtteranceEmbedding]]:
    return [
        (speaker.clean_enrollment_utterances if is_clean else speaker.enrollment_utterances)[:n_utterances]
        for speaker in speakers
    ]


def _match_speakers(test_speakers: Sequence[SimulatedSpeaker], speakers: SimulatedCondition) -> np.ndarray:
    """Return the same-speaker mask, of shape (len(test_speakers), len(speakers))."""
    return np.array([[tested is speaker for speaker in speakers] for tested in test_speakers], bool)
