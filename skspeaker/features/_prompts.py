"""Find and remove a recorded prompt, such as a device's "Please say your passphrase".

Two utterances that contain the same prompt have similar embeddings, whoever speaks after it. A replayed
recording repeats the fine structure of its spectrogram and its waveform, which a repeated phrase does not.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import fft

from skspeaker._jit import kernel
from skspeaker.features._filterbank import HOP_LENGTH, SAMPLE_RATE, compute_centered_mel_powers
from skspeaker.features._vad import VAD_FRAME_SIZE, compute_vad_mask

_BANDS = slice(4, 48)  # about 200 to 4,000 Hz
_TIME_LAG, _BAND_LAG = 3, 2  # frames and mel bands
PROMPT_FINGERPRINT_WIDTH = _BANDS.stop - _BANDS.start - _BAND_LAG
_POWER_FLOOR = 1e-2  # of the mean power; weaker cells hold noise, which a replay does not repeat
_MAX_CODE = 127
_MIN_SAMPLES = SAMPLE_RATE // 4
# A match is a run of frames on one alignment. Its score is the sum of (cosine - _MIN_COSINE) over the run.
_MIN_COSINE = 0.2
_MIN_CANDIDATE_SCORE, _MIN_REMOVAL_SCORE = 10.0, 18.0  # a candidate must also pass the coherence test
_MIN_COHERENCE, _MAX_REPETITION_COHERENCE = 16.0, 13.0  # of a replay, and of a word that is spoken twice
_BLOCK_FRAMES = 10
_MIN_PROMPT_FRAMES = 35  # one steady vowel may be coherent by chance
_MIN_SPEECH_SAMPLES = round(0.15 * SAMPLE_RATE)
_MARGIN_FRAMES = 5  # removed on each side of a match
_MAX_PROMPTS_PER_UTTERANCE = 3


class _Match(NamedTuple):
    """Frames `start` to `stop` of one fingerprint recur in another, `offset` frames later."""

    score: float
    start: int
    stop: int
    offset: int


def find_prompts(waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the fingerprint of each prompt that two of the `waveforms`, at 16 kHz, have in common."""
    prompts: list[np.ndarray] = []
    while len(prompts) < _MAX_PROMPTS_PER_UTTERANCE:
        utterances = [(samples, compute_fingerprint(samples)) for samples in waveforms]
        found = [_find_prompt(*a, *b) for a, b in combinations(utterances, 2)]
        if not (candidates := [prompt for prompt in found if prompt is not None]):
            break
        prompts.append(max(candidates, key=len))  # noise may have hidden a part of the others
        waveforms = [remove_prompts(samples, prompts[-1:]) for samples in waveforms]
    return prompts


def remove_prompts(samples: np.ndarray, prompts: Sequence[np.ndarray]) -> np.ndarray:
    """Return `samples`, at 16 kHz, without every whole or partial replay of `prompts`."""
    if not prompts:
        return samples
    fingerprint, is_kept = compute_fingerprint(samples), np.ones(len(samples), bool)
    for prompt in prompts:
        for _, start, stop, _ in _find_matches(fingerprint, prompt, _MIN_REMOVAL_SCORE):
            is_kept[max(start - _MARGIN_FRAMES, 0) * HOP_LENGTH : (stop + _MARGIN_FRAMES) * HOP_LENGTH] = (
                False
            )
    return samples[is_kept]


def compute_fingerprint(samples: np.ndarray) -> np.ndarray:
    """Return one int8 row per frame, with a norm of 127, or less in a pause.

    A row holds second differences of the log mel spectrogram, across time and frequency, in which a fixed
    filter cancels (Haitsma and Kalker, 2002). It has no level or phase, so the audio cannot be restored.
    """
    if len(samples) < _MIN_SAMPLES or not np.ptp(samples):
        return np.zeros((0, PROMPT_FINGERPRINT_WIDTH), np.int8)
    powers = compute_centered_mel_powers(samples)[:, _BANDS]
    log_mels = np.log(powers / powers.mean() + np.float32(_POWER_FLOOR))
    slopes = log_mels[:, _BAND_LAG:] - log_mels[:, :-_BAND_LAG]
    rows = np.zeros(slopes.shape, np.float32)
    rows[1 : 1 - _TIME_LAG] = slopes[_TIME_LAG:] - slopes[:-_TIME_LAG]
    gains = _MAX_CODE / np.sqrt(np.einsum("ti,ti->t", rows, rows) + 1)
    return np.rint(rows * gains[:, None]).astype(np.int8)


def _find_prompt(
    a: np.ndarray, a_fingerprint: np.ndarray, b: np.ndarray, b_fingerprint: np.ndarray
) -> np.ndarray | None:
    """Return the fingerprint of speech that is replayed in `a` and `b`, beside speech that differs.

    Copies and overlapping excerpts of one utterance have no speech that differs, and give None.
    """
    matches = sorted(_find_matches(a_fingerprint, b_fingerprint, _MIN_CANDIDATE_SCORE), reverse=True)
    for _, start, stop, offset in matches[:_MAX_PROMPTS_PER_UTTERANCE]:
        start, stop = _trim_incoherent_ends(a, b, start, stop, offset)
        a_before, a_match, a_after = np.split(a, HOP_LENGTH * np.array([start, stop]))
        b_before, b_match, b_after = np.split(b, HOP_LENGTH * (np.array([start, stop]) + offset))
        coherence = _compute_coherence(a_match, b_match)
        if stop - start < _MIN_PROMPT_FRAMES or coherence < _MIN_COHERENCE or not _has_speech(a_match):
            continue
        for a_side, b_side, step in (a_before, b_before, -1), (a_after, b_after, 1):
            if not (_has_speech(a_side) and _has_speech(b_side)):
                continue
            # The coherence of a copy grows with the square root of its length.
            copy_coherence = coherence * (min(len(a_side), len(b_side)) / len(a_match)) ** 0.5
            if _compute_coherence(a_side[::step], b_side[::step]) < min(
                copy_coherence / 3, _MAX_REPETITION_COHERENCE
            ):
                return a_fingerprint[start:stop].copy()
    return None


def _trim_incoherent_ends(
    a: np.ndarray, b: np.ndarray, start: int, stop: int, offset: int
) -> tuple[int, int]:
    """Shrink a match to its replayed part. It may have run on into a phrase that the speaker repeated."""
    frames = np.linspace(start, stop, 1 + max((stop - start) // _BLOCK_FRAMES, 1)).astype(int)
    a_blocks, b_blocks = (
        np.split(a, frames * HOP_LENGTH)[1:-1],
        np.split(b, (frames + offset) * HOP_LENGTH)[1:-1],
    )
    coherences = np.array(list(map(_compute_coherence, a_blocks, b_blocks, strict=True)))
    # The maximum subarray of the blocks' coherences, less half of the highest.
    sums = np.r_[0, np.cumsum(coherences - coherences.max() / 2)]
    last = (sums - np.minimum.accumulate(sums)).argmax()
    return int(frames[sums[:last].argmin()]), int(frames[last])


def _has_speech(samples: np.ndarray) -> bool:
    return bool(compute_vad_mask(samples).sum() * VAD_FRAME_SIZE >= _MIN_SPEECH_SAMPLES)


def _compute_coherence(a: np.ndarray, b: np.ndarray) -> float:
    """Return the peak of GCC-PHAT within 15 ms of lag 0, as a z-score: about 3 for unrelated waveforms."""
    length, max_lag = min(len(a), len(b)), 3 * HOP_LENGTH // 4  # lags are at half the sample rate
    size = fft.next_fast_len(length + 4 * max_lag, real=True)
    cross_spectrum = fft.rfft(a[:length], size) * fft.rfft(b[:length], size).conj()
    phases = np.exp(1j * np.angle(cross_spectrum[size // 80 : size // 4]))  # 200 to 4,000 Hz
    correlation = np.abs(fft.ifft(phases, size // 2, norm="forward"))
    return float(max(correlation[:max_lag].max(), correlation[-max_lag:].max()) / len(phases) ** 0.5)


def _find_matches(a: np.ndarray, b: np.ndarray, min_score: float) -> list[_Match]:
    scale = np.float32(1 / _MAX_CODE)
    a, b = a * scale, b * scale
    # Near 0 for a frame in a pause, which therefore does not end a match.
    a_costs, b_costs = (np.float32(_MIN_COSINE / 2) * np.square(rows).sum(axis=1) for rows in (a, b))
    return [_Match(*fields) for fields in _scan_diagonals(a, b.T.copy(), a_costs, b_costs, min_score)]


@kernel
def _scan_diagonals(
    a: np.ndarray, b_columns: np.ndarray, a_costs: np.ndarray, b_costs: np.ndarray, min_score: float
) -> list[tuple[float, int, int, int]]:
    """Run Kadane's maximum subarray search along each diagonal of ``a @ b_columns``, less the costs."""
    n_rows, n_columns = len(a), len(b_costs)
    scores, best_scores = np.zeros(n_rows + n_columns), np.zeros(n_rows + n_columns)
    lengths, stops = np.zeros(n_rows + n_columns, np.int64), np.zeros(n_rows + n_columns, np.int64)
    products, matches = np.empty(n_columns, np.float32), []
    for row in range(n_rows):
        for column in range(n_columns):
            products[column] = -a_costs[row] - b_costs[column]
        for band in range(a.shape[1]):
            value, b_band = a[row, band], b_columns[band]
            for column in range(n_columns):
                products[column] += value * b_band[column]
        for column in range(n_columns):
            diagonal = column - row + n_rows
            scores[diagonal] += products[column]
            lengths[diagonal] += 1
            if scores[diagonal] > best_scores[diagonal]:
                best_scores[diagonal], stops[diagonal] = scores[diagonal], row + 1
            if scores[diagonal] <= 0 or row == n_rows - 1 or column == n_columns - 1:
                if best_scores[diagonal] > min_score:
                    start = row + 1 - lengths[diagonal]
                    matches.append((best_scores[diagonal], start, stops[diagonal], column - row))
                scores[diagonal], best_scores[diagonal], lengths[diagonal] = 0, 0, 0
    return matches
