"""Embed each recording of a collection once, and score the embeddings against any grouping of them."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from skspeaker._typing import Batch, FilePath, Scores, Waveform
from skspeaker.audio import UnusableRecording, annotate_recording_error, decode_recordings
from skspeaker.backend import (
    COHORT_CAPACITY,
    Calibration,
    EmbeddingSystem,
    JointCalibration,
    ScoringBackend,
    UtteranceEmbedding,
    Voiceprint,
)
from skspeaker.base import Enrolment, Purpose, clone_and_prepare
from skspeaker.calibration import CalibratedBackend, EmbeddingLike
from skspeaker.features import SAMPLE_RATE, apply_vad_batch, check_bandwidth
from skspeaker.utils import check_count, group_indices, map_items, select_indices

_BLOCK_SIZE = 512  # test utterances that are scored at a time


class UtteranceScorer(NamedTuple):
    """Scores a fixed list of utterances against voiceprints that are built from groups of them."""

    utterances: list[UtteranceEmbedding]
    system: EmbeddingSystem

    @property
    def calibration(self) -> Calibration | JointCalibration:
        return self.system.calibration

    def score_against_groups(self, test_indices: np.ndarray, groups: Sequence[np.ndarray]) -> Scores:
        """Enroll each group of indices as a speaker, and return z-scores of shape (n_tests, n_groups).

        The groups also form the cohort. Several may belong to one speaker, which would lower that speaker's
        S-normalized scores, so the result is the maximum of the scores with and without the cohort.
        """
        voiceprints = [Voiceprint.from_utterances(select_indices(self.utterances, group)) for group in groups]
        z_scores = self._score_in_blocks(self.system.copy_with_cohort([]), test_indices, voiceprints)
        # A singleton often belongs to another group's speaker, so it is excluded from the cohort.
        by_size = sorted((group for group in groups if len(group) > 1), key=len, reverse=True)
        cohort_system = self.system.copy_with_cohort(
            [Enrolment(None, select_indices(self.utterances, group)) for group in by_size[:COHORT_CAPACITY]]
        )
        if cohort_system.cohort.speakers:
            np.maximum(
                z_scores, self._score_in_blocks(cohort_system, test_indices, voiceprints), out=z_scores
            )
        return z_scores

    def score_group_pairs(self, labels: np.ndarray) -> Scores:
        """Return symmetric z-scores between the groups in `labels`, of shape (n_groups, n_groups).

        Each is a weighted mean of both directions, in which a voiceprint counts by its number of utterances.
        """
        groups = [indices for _, indices in group_indices(labels)]
        z_scores = self.score_against_groups(np.arange(len(labels)), groups)
        mean_scores = np.array([z_scores[group].mean(axis=0) for group in groups])
        sizes = np.array(list(map(len, groups)), np.float32)
        mean_scores *= sizes / (sizes[:, None] + sizes)
        return mean_scores + mean_scores.T

    def _score_in_blocks(
        self, system: EmbeddingSystem, test_indices: np.ndarray, voiceprints: list[Voiceprint]
    ) -> Scores:
        gallery = system.build_gallery(voiceprints)
        z_scores = np.empty((len(test_indices), len(voiceprints)), np.float32)
        for start in range(0, len(test_indices), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            z_scores[block] = system.compute_z_scores(
                select_indices(self.utterances, test_indices[block]), gallery
            )
        return z_scores


class EmbeddedCollection(NamedTuple):
    """The embeddings of the usable recordings, and the errors of the unusable ones."""

    scorer: UtteranceScorer
    usable_indices: np.ndarray  #: the index in `X` of each of the scorer's utterances
    excerpts: list  #: the output of `extract_excerpt` for each of them
    errors: list[UnusableRecording]


def embed_collection(
    X: Batch,
    *,
    embedding: EmbeddingLike | None,
    reference: FilePath | None,
    sample_rate: int | None,
    max_duration: float,
    n_jobs: int | None,
    skip_unusable: bool,
    extract_excerpt: Callable[[Waveform], object] | None = None,
) -> EmbeddedCollection:
    """Decode and embed each recording. The other parameters are those of `SpeakerClustering`."""
    if sample_rate is not None:
        check_count(sample_rate, "sample_rate", 2000)
    backend = cast(ScoringBackend, clone_and_prepare(CalibratedBackend(embedding, reference)))
    decode = partial(
        decode_recordings, sample_rate=SAMPLE_RATE, max_duration=max_duration, default_sample_rate=sample_rate
    )
    results = map_items(
        partial(_embed_recordings, backend, decode, skip_unusable, extract_excerpt), X, n_jobs
    )
    usable_indices, utterances, excerpts, errors = [], [], [], []
    for index, result in enumerate(results):
        if isinstance(result, UnusableRecording):
            result.index = index
            errors.append(result)
        else:
            usable_indices.append(index)
            utterances.append(result[0])
            excerpts.append(result[1])
    scorer = UtteranceScorer(utterances, backend.get_system())
    return EmbeddedCollection(scorer, np.array(usable_indices, int), excerpts, errors)


def _embed_recordings(
    backend: ScoringBackend,
    decode: Callable[[Batch], list[Waveform]],
    skip_unusable: bool,
    extract_excerpt: Callable[[Waveform], object] | None,
    X: Batch,
) -> list[tuple[UtteranceEmbedding, object] | UnusableRecording]:
    results: list[tuple[UtteranceEmbedding, object] | UnusableRecording] = []
    for index, source in enumerate(X):
        try:
            with annotate_recording_error(index, source):
                waveforms = decode([source])
                (speech,) = apply_vad_batch(waveforms)
                check_bandwidth(speech)
                (utterance,) = backend.extract([speech], Purpose.TEST)
            results.append((utterance, extract_excerpt(waveforms[0]) if extract_excerpt else None))
        except UnusableRecording as error:
            if not skip_unusable:
                raise
            results.append(copy(error))  # drops the traceback, which holds a reference to the samples
    return results
