"""Chunk embeddings, normalized with statistics of the recording so that any extractor has one scale."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sklearn.base import clone

from skspeaker._typing import Waveform
from skspeaker.audio import load_audio
from skspeaker.base import unwrap_frozen
from skspeaker.calibration import CalibratedBackend, EmbeddingLike, as_extractor
from skspeaker.diarization._chunks import CHUNK_FRAMES, Chunks
from skspeaker.features import SAMPLE_RATE, EmbeddingExtractor, NeuralEmbedding, normalize_rows
from skspeaker.utils import map_items

#: Speech that is resampled by these factors has another speaker's pitch and formants, on the same channel.
_SPEED_FACTORS = (0.65, 1.5, 0.7, 1.25, 0.6, 1.35)
_EXTRACTOR_WEIGHT_RATIO = 0.4  # each further extractor is more sensitive to the phonetic content
_MIN_SAME_SPEAKER_COSINE, _MAX_SAME_SPEAKER_COSINE = 0.02, 0.95


def load_extractors(embedding: EmbeddingLike | None) -> list[EmbeddingExtractor]:
    """Return the fitted extractors that `embedding` selects in a SpeakerVerifier, without a calibration."""
    match as_extractor(unwrap_frozen(embedding)):
        case None:
            backend = CalibratedBackend()
            backend.prepare()
            return backend.extractors_
        case NeuralEmbedding() as network:
            return [clone(network).fit(), *load_extractors(None)]
        case EmbeddingExtractor() as extractor:
            return [clone(extractor).fit()]
    raise ValueError(
        "embedding must be XVector(), VoiceEmbedding(), a NeuralEmbedding, or the name or path of a "
        f"pretrained network; got {embedding!r}."
    )


def embed_chunks(
    sources: Sequence[np.ndarray],
    chunks: Chunks,
    extractors: Sequence[EmbeddingExtractor],
    n_jobs: int | None,
) -> np.ndarray:
    """Return the L2-normalized concatenation of each chunk's embeddings.

    Each extractor's common component is removed, and its cosines are scaled by its same-speaker cosine.
    """
    items = list(zip(chunks.source_indices.tolist(), chunks.frame_indices, strict=True))
    rows = map_items(partial(_embed_block, sources, extractors), items, n_jobs)
    perturbed_speech = _make_perturbed_speech(sources, chunks)
    parts = []
    for index, extractor in enumerate(extractors):
        embeddings = np.array([row[index] for row in rows])
        embeddings = remove_common_component(embeddings, extractor.embed(perturbed_speech))
        embeddings *= (_EXTRACTOR_WEIGHT_RATIO**index / estimate_same_speaker_cosine(embeddings)) ** 0.5
        parts.append(embeddings)
    del rows
    return normalize_rows(np.hstack(parts))


def remove_common_component(embeddings: np.ndarray, impostor_embeddings: np.ndarray) -> np.ndarray:
    """Shift `embeddings` along the impostors' mean until their mean is orthogonal to it, and normalize them.

    A network that was trained on long utterances adds a speaker-independent offset to short ones.
    """
    direction = normalize_rows(impostor_embeddings.mean(axis=0, keepdims=True))[0]
    return normalize_rows(embeddings - max((embeddings @ direction).mean(), 0) * direction)


def estimate_same_speaker_cosine(embeddings: np.ndarray) -> float:
    """Return the median cosine of adjacent chunks, most of which share a speaker."""
    cosines = np.einsum("ij,ij->i", embeddings[1:], embeddings[:-1])
    median = np.median(cosines) if len(cosines) else 1
    return float(np.clip(median, _MIN_SAME_SPEAKER_COSINE, _MAX_SAME_SPEAKER_COSINE))


def _embed_block(
    sources: Sequence[np.ndarray],
    extractors: Sequence[EmbeddingExtractor],
    items: Sequence[tuple[int, np.ndarray]],
) -> list[tuple[np.ndarray, ...]]:
    speech = [(sources[source_index][indices].ravel(), SAMPLE_RATE) for source_index, indices in items]
    return list(zip(*(extractor.embed(speech) for extractor in extractors), strict=True))


def _make_perturbed_speech(sources: Sequence[np.ndarray], chunks: Chunks) -> list[Waveform]:
    """Return speed-perturbed excerpts from across the recording, each as long as a chunk."""
    frame_indices = np.concatenate(chunks.frame_indices)
    source_indices = chunks.source_indices.repeat(list(map(len, chunks.frame_indices)))
    speech = []
    for factor, quantile in zip(_SPEED_FACTORS, np.linspace(0, 1, len(_SPEED_FACTORS)), strict=True):
        n_frames = round(CHUNK_FRAMES * factor)
        start = round(quantile * max(len(frame_indices) - n_frames, 0))
        excerpt = zip(source_indices[start:][:n_frames], frame_indices[start:][:n_frames], strict=True)
        samples = np.concatenate([sources[source_index][index] for source_index, index in excerpt])
        speech.append((load_audio((samples, round(SAMPLE_RATE * factor)), SAMPLE_RATE), SAMPLE_RATE))
    return speech
