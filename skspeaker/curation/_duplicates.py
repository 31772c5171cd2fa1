"""Duplicate detection that is robust to transcoding.

Embeddings alone are insufficient: a codec can change one more than repeating the same word does. So they only
select candidate pairs, whose waveforms are then cross-correlated.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from skspeaker._typing import Waveform
from skspeaker.audio import load_audio
from skspeaker.backend import UtteranceEmbedding

_EXCERPT_SAMPLE_RATE = 4000
_EXCERPT_SECONDS = 8
_PASSBAND = (300, 1800)  # Hz; common to all codecs and telephone lines
_DUPLICATE_CORRELATION = 0.8  # lossy copies stay above it, and distinct utterances below
_N_NEIGHBORS = 4


def extract_excerpt(waveform: Waveform) -> np.ndarray:
    """Return a pre-emphasized excerpt centered on the energy's median time, which padding does not affect."""
    samples = np.diff(load_audio(waveform, _EXCERPT_SAMPLE_RATE, max_duration=np.inf))
    cumulative_energy = np.cumsum(np.square(samples, dtype=float))
    center = cumulative_energy.searchsorted(cumulative_energy[-1] / 2)
    size = _EXCERPT_SECONDS * _EXCERPT_SAMPLE_RATE
    start = np.clip(center - size // 2, 0, max(len(samples) - size, 0))
    excerpt = samples[start : start + size]
    return (excerpt / np.abs(excerpt).max()).astype(np.float16)


def find_original_indices(
    utterances: Sequence[UtteranceEmbedding], excerpts: Sequence[np.ndarray]
) -> np.ndarray:
    """Return, for each recording, the index of the first one with the same audio, which may be itself."""
    from sklearn.neighbors import NearestNeighbors  # lazy, to reduce the import time

    original_indices = np.arange(len(utterances))
    if len(utterances) < 2:
        return original_indices
    search = NearestNeighbors(n_neighbors=min(_N_NEIGHBORS, len(utterances) - 1), metric="cosine")
    graph = search.fit([utterance.embeddings[0] for utterance in utterances]).kneighbors_graph()
    for i, j in np.unique(np.sort(graph.nonzero(), axis=0), axis=1).T:
        first, second = np.sort(original_indices[[i, j]])
        if first != second and _compute_peak_correlation(excerpts[i], excerpts[j]) > _DUPLICATE_CORRELATION:
            original_indices[original_indices == second] = first
    return original_indices


def _compute_peak_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the peak of the generalized cross-correlation over all lags and phases, from 0 to 1."""
    n_fft = fft.next_fast_len(len(a) + len(b))
    low_bin, high_bin = (n_fft * frequency // _EXCERPT_SAMPLE_RATE for frequency in _PASSBAND)
    spectra = np.array([fft.rfft(excerpt.astype(np.float32), n_fft)[low_bin:high_bin] for excerpt in (a, b)])
    # Partial whitening (PHAT, exponent 0.5), or one strong harmonic would match two utterances of a vowel.
    spectra /= np.sqrt(np.abs(spectra)) + np.finfo(np.float32).tiny
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
    return float(np.abs(fft.ifft(spectra[0] * spectra[1].conj(), n_fft, norm="forward")).max())
