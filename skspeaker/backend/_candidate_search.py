"""Candidate search: the nearest voiceprints by cosine, over int8-quantized embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from skspeaker.backend._compensation import stack_embeddings
from skspeaker.backend._scoring_backend import ScoringBackend
from skspeaker.backend._voiceprint import PRIMARY_SYSTEM, UtteranceEmbedding, Voiceprint, select_system
from skspeaker.base import EnsembleVerifier, get_speaker_arrays
from skspeaker.utils import group_indices, select_indices

UNPACK_BLOCK_SIZE = 1024  # speakers that are dequantized at a time, so that a block fits in the CPU cache


class CandidateIndex(NamedTuple):
    """An exhaustive nearest-neighbor index over the first extractor, whose dimension is low.

    That dimension is the same in all the systems of one back end.
    """

    codes: np.ndarray  #: int8, of shape (n_speakers, n_dimensions)
    steps: np.ndarray  #: quantization steps, of shape (n_speakers,)
    system_hashes: np.ndarray  #: of each speaker's system ID; the index is never saved

    @classmethod
    def from_voiceprints(cls, backend: ScoringBackend, voiceprints: Sequence[Voiceprint]) -> CandidateIndex:
        system_ids = [voiceprint.system_id for voiceprint in voiceprints]
        order, codes, steps = [], [], []
        for system_id, indices in group_indices(np.array(system_ids)):
            order.append(indices)
            for start in range(0, len(indices), UNPACK_BLOCK_SIZE):
                block = select_indices(voiceprints, indices[start : start + UNPACK_BLOCK_SIZE])
                embeddings = backend.get_system(system_id).compute_unit_embeddings(block)
                steps.append(np.abs(embeddings).max(axis=1) / np.iinfo(np.int8).max)
                codes.append(np.rint(embeddings / steps[-1][:, None]).astype(np.int8))
        rows = np.argsort(np.concatenate(order))
        return cls(
            np.concatenate(codes)[rows], np.concatenate(steps)[rows], np.array([*map(hash, system_ids)])
        )

    @classmethod
    def from_verifier(cls, snapshot: EnsembleVerifier, backend_index: int) -> CandidateIndex:
        """Return the cached index of the enrolled speakers, which `enroll` and `remove` update row by row."""
        backend = cast(ScoringBackend, snapshot.estimators_[backend_index])

        def compute_rows(models: list[tuple]) -> CandidateIndex:
            return cls.from_voiceprints(backend, [model[backend_index] for model in models])

        return cls(*get_speaker_arrays(snapshot, "candidate_index", compute_rows))

    def find_nearest(
        self, backend: ScoringBackend, utterances: list[UtteranceEmbedding], count: int
    ) -> np.ndarray:
        """Return the sorted indices of up to `count` speakers per system, nearest to the mean utterance."""
        nearest = []
        for system_id in PRIMARY_SYSTEM, *backend.active_system_ids_:
            compensated = backend.get_system(system_id).compensate_channel(
                select_system(utterances, system_id)
            )
            query = stack_embeddings(compensated).mean(axis=0)
            products = [
                self.codes[start : start + UNPACK_BLOCK_SIZE].astype(np.float32) @ query
                for start in range(0, len(self.codes), UNPACK_BLOCK_SIZE)
            ]
            indices = np.flatnonzero(self.system_hashes == hash(system_id))
            cosines = (np.concatenate(products) * self.steps)[indices]
            nearest.append(
                indices[np.argpartition(-cosines, count)[:count]] if len(indices) > count else indices
            )
        return np.sort(np.concatenate(nearest))
