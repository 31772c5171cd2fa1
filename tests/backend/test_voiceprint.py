"""The quantization error, the size and the channel compensation of voiceprints."""

import pickle

import numpy as np
import pytest

from skspeaker.backend import UtteranceEmbedding, Voiceprint
from skspeaker.backend._quantization import dequantize_sums
from skspeaker.features import normalize_rows
from tests.backend.simulation import get_compensation, make_linear_channel_condition


def build_voiceprint(*embeddings_by_extractor):
    return Voiceprint.from_utterances(
        [
            UtteranceEmbedding(embeddings, 1, 1.0, np.zeros(16))
            for embeddings in zip(*embeddings_by_extractor, strict=True)
        ]
    )


@pytest.mark.parametrize("n_dimensions", [192, 7062])
@pytest.mark.parametrize("n_utterances", [1, 5, 300])
def test_voiceprint_approximates_embedding_sum(n_dimensions, n_utterances):
    rng = np.random.default_rng(0)
    embeddings = rng.laplace(size=n_dimensions) + rng.laplace(size=(n_utterances, n_dimensions))
    embeddings = normalize_rows(embeddings.astype(np.float32))
    error = dequantize_sums(build_voiceprint(embeddings).embedding_sums)[0] - embeddings.sum(axis=0)
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(embeddings.sum(axis=0))


def test_voiceprint_of_three_extractors_fits_in_8_kb():
    rng = np.random.default_rng(0)
    by_extractor = [
        normalize_rows(rng.normal(size=(5, size)).astype(np.float32)) for size in (192, 192, 7062)
    ]
    voiceprint = build_voiceprint(*by_extractor)
    assert len(pickle.dumps(voiceprint)) <= 7800  # the remainder is for the speaker's name
    for embedding_sum, embeddings in zip(voiceprint.embedding_sums, by_extractor, strict=True):
        (actual,) = normalize_rows(dequantize_sums([embedding_sum]))
        (expected,) = normalize_rows(embeddings.sum(axis=0, keepdims=True))
        assert actual @ expected > 0.99


def test_compensate_voiceprints_matches_voiceprint_of_compensated_utterances():
    compensation = get_compensation()
    utterances = make_linear_channel_condition(np.random.default_rng(1))[0].enrollment_utterances
    (compensated,) = compensation.compensate_voiceprints([Voiceprint.from_utterances(utterances)], 0)
    reference = Voiceprint.from_utterances(compensation.compensate_utterances(utterances, 0))
    actual, expected = dequantize_sums(compensated.embedding_sums + reference.embedding_sums)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
