"""Scalar quantization of sums of L2-normalized embeddings.

The quantization step is fixed until a sum would overflow it. Until then addition is exact, so enrolling
utterances one at a time gives the same voiceprint as enrolling them together.
"""

from collections.abc import Sequence
from functools import cache
from typing import NewType

import numpy as np

#: One record of `_make_record_dtype`, as bytes: a tuple that holds an array would add 160 bytes of headers.
EmbeddingSum = NewType("EmbeddingSum", bytes)

_CODE_BUDGET_BYTES = 7450  # for all codes of one voiceprint, so that the voiceprint fits in 8 kB
_HEADROOM = 42  # the range of a code, in multiples of a unit vector's RMS coordinate


def quantize_sums(vectors: Sequence[np.ndarray]) -> tuple[EmbeddingSum, ...]:
    """Quantize one voiceprint's sum for each extractor: to int16 if the budget allows, otherwise to int8."""
    spare_bytes = _CODE_BUDGET_BYTES - sum(map(len, vectors))
    return tuple(
        quantize_sum(vector, np.int16 if len(vector) <= spare_bytes else np.int8) for vector in vectors
    )


def quantize_sum(vector: np.ndarray, dtype: type[np.integer]) -> EmbeddingSum:
    """Round `vector` to integer codes of `dtype`, times one step."""
    full_scale = max(_HEADROOM / len(vector) ** 0.5, float(np.abs(vector).max()))
    step = full_scale / np.iinfo(dtype).max
    return pack_vector(step, np.rint(vector / step).astype(dtype))


def pack_vector(step: float, codes: np.ndarray) -> EmbeddingSum:
    """Serialize the vector ``step * codes``."""
    record_dtype = _make_record_dtype(len(codes), codes.itemsize)
    return EmbeddingSum(np.array((step, codes, codes.itemsize), record_dtype).tobytes())


def unpack_vectors(embedding_sums: Sequence[EmbeddingSum]) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps of one extractor's sums, and their codes, of shape (n_sums, n_dimensions)."""
    code_size = embedding_sums[0][-1]
    n_codes = (len(embedding_sums[0]) - _make_record_dtype(0, code_size).itemsize) // code_size
    records = np.frombuffer(b"".join(embedding_sums), _make_record_dtype(n_codes, code_size))
    return records["step"], records["codes"]


def dequantize_sums(embedding_sums: Sequence[EmbeddingSum]) -> np.ndarray:
    """Return one extractor's sums as a float32 array of shape (n_sums, n_dimensions)."""
    steps, codes = unpack_vectors(embedding_sums)
    vectors = codes.astype(np.float32)
    vectors *= steps.astype(np.float32)[:, None]
    return vectors


def compute_sum_norm(embedding_sum: EmbeddingSum) -> float:
    """Return the L2 norm. Unlike `dequantize_sums`, it does not overflow float32 on a corrupt step."""
    (step,), (codes,) = unpack_vectors([embedding_sum])
    return float(step) * float(np.linalg.norm(codes.astype(np.float32)))


@cache
def _make_record_dtype(n_codes: int, code_size: int) -> np.dtype:
    return np.dtype([("step", "<f8"), ("codes", f"<i{code_size}", (n_codes,)), ("code_size", "u1")])
