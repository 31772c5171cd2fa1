"""Trials between in-domain speakers, each scored with a cohort that has neither of its speakers."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from skspeaker.backend import EmbeddingSystem, UtteranceEmbedding, Voiceprint
from skspeaker.base import Enrolment
from skspeaker.utils import select_indices

type DomainSpeaker = Enrolment[UtteranceEmbedding, Voiceprint]

_N_REPEATS = 5
_MAX_SPLITS = 30
# Few folds shrink the cohort, which raises the threshold. Small folds have few impostor pairs.
_FOLD_COUNT_RANGE, _MIN_FOLD_SIZE, _MAX_FOLD_SIZE = (3, 6), 6, 40
_MAX_COHORT_SIZE = 60


class EnrollmentSize(IntEnum):
    """The number of recordings in a voiceprint, in decreasing order."""

    ALL_BUT_ONE = auto()
    THREE = auto()
    ONE = auto()


#: Selects the enrollment from a speaker's shuffled recordings, or nothing if that size would not be distinct.
_ENROLLMENTS: dict[EnrollmentSize, Callable[[np.ndarray], np.ndarray]] = {
    EnrollmentSize.ALL_BUT_ONE: lambda indices: indices[1:],
    EnrollmentSize.THREE: lambda indices: indices[:3] if len(indices) > 5 else indices[:0],
    EnrollmentSize.ONE: lambda indices: indices[:1],
}


class DomainTrials(NamedTuple):
    """One entry per trial."""

    scores: np.ndarray  #: with the in-domain cohort
    shipped_z_scores: np.ndarray
    test_speakers: np.ndarray  #: the index of the true speaker
    enrolled_speakers: np.ndarray  #: the index of the enrolled speaker
    test_indices: np.ndarray  #: among the utterances of all speakers, in order
    n_utterances: np.ndarray  #: of the voiceprint, in which each chunk counts as one
    chunk_seconds: np.ndarray  #: of the test utterance
    enrollment_sizes: np.ndarray  #: an `EnrollmentSize`

    @property
    def is_single(self) -> np.ndarray:
        return self.enrollment_sizes == EnrollmentSize.ONE

    @property
    def is_target(self) -> np.ndarray:
        return self.test_speakers == self.enrolled_speakers

    def select(self, mask: np.ndarray) -> DomainTrials:
        return DomainTrials(*(column[mask] for column in self))


def score_held_out_trials(
    system: EmbeddingSystem,
    speakers: Sequence[DomainSpeaker],
    adapt_system: Callable[[list[DomainSpeaker]], EmbeddingSystem],
    random_state: int,
) -> DomainTrials:
    """Run repeated k-fold cross-validation over speakers. `adapt_system` receives each training fold."""
    rng, blocks = np.random.default_rng(random_state), []
    counts = [len(speaker.items) for speaker in speakers]
    utterances = [utterance for speaker in speakers for utterance in speaker.items]
    labels = np.repeat(range(len(speakers)), counts)
    for training, held_out in _split_speakers(len(speakers), rng):
        adapted = adapt_system(select_indices(speakers, training))
        adapted = adapted.copy_with_cohort(select_indices(speakers, training[:_MAX_COHORT_SIZE]))
        tests = np.flatnonzero(np.isin(labels, held_out))
        shuffled = [rng.permutation(np.flatnonzero(labels == speaker)) for speaker in held_out]
        sized = [(size, select(indices)) for indices in shuffled for size, select in _ENROLLMENTS.items()]
        sizes, enrollments = zip(*((size, indices) for size, indices in sized if len(indices)), strict=True)
        voiceprints = [
            Voiceprint.from_utterances(select_indices(utterances, indices)) for indices in enrollments
        ]
        test_utterances = select_indices(utterances, tests)
        columns = np.broadcast_arrays(
            adapted.compute_z_scores(test_utterances, adapted.build_domain_gallery(voiceprints)),
            system.compute_z_scores(test_utterances, system.build_gallery(voiceprints)),
            labels[tests, None],
            labels[[indices[0] for indices in enrollments]],
            tests[:, None],
            np.array([voiceprint.n_utterances for voiceprint in voiceprints]),
            np.array([[utterance.chunk_seconds] for utterance in test_utterances]),
            np.array(sizes),
        )
        is_enrolled = np.transpose([np.isin(tests, indices) for indices in enrollments])
        blocks.append([column[~is_enrolled] for column in columns])
    return DomainTrials(*map(np.concatenate, zip(*blocks, strict=True)))


def _split_speakers(n_speakers: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield shuffled training indices and held-out indices. Many speakers need fewer repeats."""
    n_folds = max(np.clip(n_speakers // _MIN_FOLD_SIZE, *_FOLD_COUNT_RANGE), -(-n_speakers // _MAX_FOLD_SIZE))
    for _ in range(min(_N_REPEATS, _MAX_SPLITS // n_folds)):
        order = rng.permutation(n_speakers)
        for fold in range(n_folds):
            yield np.delete(order, np.s_[fold::n_folds]), order[fold::n_folds]
