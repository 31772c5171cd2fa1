"""Utterance embeddings, and the voiceprints that accumulate them."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Waveform
from skspeaker.backend._quantization import EmbeddingSum, compute_sum_norm, dequantize_sums, quantize_sums
from skspeaker.features import (
    SAMPLE_RATE,
    AuxiliaryModels,
    EmbeddingExtractor,
    as_speech,
    compute_channel_features,
    estimate_bandwidth,
    normalize_rows,
)

PRIMARY_SYSTEM = ""  #: the `system_id` of a voiceprint from the primary system of its back end
FINGERPRINT_SIZE = 4  #: bytes
_FINGERPRINT_DIMENSIONS = 512  # embedding coordinates whose signs are hashed
_DUPLICATE_COSINE = 0.99  # distinct utterances stay below it
_DUPLICATE_WINDOW = 32  # previous utterances that are checked; among more, a duplicate has little effect
_MAX_CHANNEL_FEATURE = 1e3  # real recordings reach about 10
_CHANNEL_FEATURE_DTYPE = np.dtype("<f4")


@register_tag("voice")
class UtteranceEmbedding(NamedTuple):
    """The embeddings of one utterance. A long one is split into chunks, which are enrolled as utterances."""

    embeddings: tuple[np.ndarray, ...]  #: for each extractor, the mean of the L2-normalized chunk embeddings
    n_chunks: int
    speech_seconds: float
    channel_features: np.ndarray  #: the mean over the chunks
    bandwidth: float = SAMPLE_RATE / 2  #: in Hz
    main_speaker_fraction: float = 1.0  #: of the speech; below 1 if an enrollment dropped another speaker's
    talker_level: float = 0.0  #: from 0 to 1, if an enrollment found a background talker
    secondary: tuple[tuple[str, UtteranceEmbedding], ...] = ()  #: the ID and output of each secondary system

    @property
    def chunk_seconds(self) -> float:
        return self.speech_seconds / self.n_chunks


def select_system(utterances: list[UtteranceEmbedding], system_id: str) -> list[UtteranceEmbedding]:
    """Return the embeddings of `utterances` that are comparable with voiceprints of `system_id`."""
    if system_id == PRIMARY_SYSTEM:
        return utterances
    return [dict(utterance.secondary)[system_id] for utterance in utterances]


def embed_utterances(
    waveforms: Sequence[Waveform],
    extractors: Sequence[EmbeddingExtractor],
    auxiliary_models: AuxiliaryModels,
    chunk_seconds: float,
) -> list[UtteranceEmbedding]:
    """Embed the output of `apply_vad_batch`, in equal chunks of at most `chunk_seconds`."""
    speech = [as_speech(waveform, auxiliary_models.vad) for waveform in waveforms]
    durations = [len(samples) / SAMPLE_RATE for samples, _ in speech]
    counts = [math.ceil(duration / chunk_seconds) for duration in durations]
    chunks = [chunk for item, count in zip(speech, counts, strict=True) for chunk in item.split_evenly(count)]
    values = [extractor.embed(chunks) for extractor in extractors]
    values.append(np.array([compute_channel_features(chunk, auxiliary_models.channel) for chunk in chunks]))
    utterances = []
    for item, duration, count, stop in zip(speech, durations, counts, np.cumsum(counts), strict=True):
        *embeddings, channel_features = (rows[stop - count : stop].mean(axis=0) for rows in values)
        bandwidth = estimate_bandwidth(item.mel_powers)
        utterances.append(UtteranceEmbedding(tuple(embeddings), count, duration, channel_features, bandwidth))
    return utterances


@register_tag("voiceprint")
class Voiceprint(NamedTuple):
    r"""A speaker model: for each extractor, the sum of the L2-normalized enrollment embeddings.

    .. math:: m_e = \sum_{i=1}^{k} x_{e,i}

    It depends only on the utterances and the extractors, not on a calibration or a cohort.
    Its fields are bytes, since array headers would take it over 8 kB in memory.
    """

    embedding_sums: tuple[EmbeddingSum, ...]  #: :math:`m_e`, for each extractor
    n_utterances: int  #: :math:`k`, in which each chunk counts as one
    packed_channel_features: bytes
    fingerprints: bytes  #: hashes of the latest utterances, to detect one that is enrolled again
    talker_level: float = 0.0  #: the mean over the utterances
    system_id: str = PRIMARY_SYSTEM

    @property
    def channel_features(self) -> np.ndarray:
        """The mean over the utterances, or NaN if any has none, as in format 1."""
        return np.frombuffer(self.packed_channel_features, _CHANNEL_FEATURE_DTYPE)

    @classmethod
    def from_utterances(
        cls, utterances: Sequence[UtteranceEmbedding], previous: Voiceprint | None = None
    ) -> Voiceprint:
        """Sum the distinct `utterances`, and add them to `previous`."""
        return cls.merge(build_distinct_voiceprints(utterances, previous))

    @classmethod
    def from_utterance(cls, utterance: UtteranceEmbedding) -> Voiceprint:
        embedding_sums = quantize_sums([utterance.n_chunks * embedding for embedding in utterance.embeddings])
        signs = np.concatenate(utterance.embeddings)[:_FINGERPRINT_DIMENSIONS] > 0  # robust to rounding
        fingerprint = zlib.crc32(signs.tobytes()).to_bytes(FINGERPRINT_SIZE, "little")
        packed_features = pack_channel_features(utterance.channel_features)
        return cls(embedding_sums, utterance.n_chunks, packed_features, fingerprint, utterance.talker_level)

    @classmethod
    def merge(cls, voiceprints: Sequence[Voiceprint]) -> Voiceprint:
        """Return the voiceprint of all the utterances in `voiceprints`, with the `system_id` of the first."""
        embedding_sums = quantize_sums(
            [dequantize_sums(sums).sum(axis=0) for sums in group_sums_by_extractor(voiceprints)]
        )
        counts = [voiceprint.n_utterances for voiceprint in voiceprints]
        channel_features = np.average(
            [voiceprint.channel_features for voiceprint in voiceprints], axis=0, weights=counts
        )
        fingerprints = b"".join(voiceprint.fingerprints for voiceprint in voiceprints)
        latest_fingerprints = fingerprints[-_DUPLICATE_WINDOW * FINGERPRINT_SIZE :]
        packed_features = pack_channel_features(channel_features)
        talker_level = float(
            np.dot([voiceprint.talker_level for voiceprint in voiceprints], counts) / sum(counts)
        )
        return cls(
            embedding_sums,
            sum(counts),
            packed_features,
            latest_fingerprints,
            talker_level,
            voiceprints[0].system_id,
        )

    def is_valid(self) -> bool:
        """Whether the values are in range: a sum of k unit vectors has a norm of at most k, plus rounding."""
        features = self.channel_features
        has_valid_features = np.abs(features).max() < _MAX_CHANNEL_FEATURE or np.isnan(features).all()
        return (
            bool(has_valid_features)
            and 0 <= self.talker_level <= 1
            and all(
                0.1 < norm < 1.5 * self.n_utterances for norm in map(compute_sum_norm, self.embedding_sums)
            )
        )


def pack_channel_features(channel_features: np.ndarray) -> bytes:
    return channel_features.astype(_CHANNEL_FEATURE_DTYPE).tobytes()


def build_distinct_voiceprints(
    utterances: Sequence[UtteranceEmbedding], previous: Voiceprint | None = None
) -> list[Voiceprint]:
    """Return `previous`, if given, and one voiceprint per utterance.

    Duplicates are dropped, since they would inflate the enrollment similarity.
    """
    voiceprints = list(map(Voiceprint.from_utterance, utterances))
    distinct = [voiceprints[index] for index in find_distinct_utterances(voiceprints, previous)]
    return [previous, *distinct] if previous else distinct


def find_distinct_utterances(
    voiceprints: Sequence[Voiceprint], previous: Voiceprint | None = None
) -> list[int]:
    """Return the indices of single-utterance `voiceprints` that duplicate no earlier one, nor `previous`."""
    if not previous:
        return find_unique_indices(voiceprints, _DUPLICATE_COSINE, _DUPLICATE_WINDOW)
    _, *shifted_indices = find_unique_indices([previous, *voiceprints], _DUPLICATE_COSINE, _DUPLICATE_WINDOW)
    indices = [index - 1 for index in shifted_indices]
    return [index for index in indices if voiceprints[index].fingerprints not in previous.fingerprints]


def find_unique_indices(voiceprints: Sequence[Voiceprint], max_cosine: float, window_size: int) -> list[int]:
    """Return the indices of voiceprints that are below `max_cosine` with the `window_size` preceding ones.

    The cosine is the mean over the extractors.
    """
    unit_vectors = normalize_rows(
        np.hstack([normalize_rows(dequantize_sums(sums)) for sums in group_sums_by_extractor(voiceprints)])
    )
    return [
        index
        for index, vector in enumerate(unit_vectors)
        if (unit_vectors[max(index - window_size, 0) : index] @ vector < max_cosine).all()
    ]


def group_sums_by_extractor(voiceprints: Sequence[Voiceprint]) -> list[list[EmbeddingSum]]:
    """Return, for each extractor, the embedding sum of each voiceprint."""
    return list(map(list, zip(*(voiceprint.embedding_sums for voiceprint in voiceprints), strict=True)))
