"""Rechunking of a stream's variable-size blocks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from skspeaker.audio._inputs import as_array, is_waveform_pair
from skspeaker.audio._recording import UnusableRecording
from skspeaker.audio._samples import MAX_CHANNELS, check_audio_format, compute_peak, convert_to_float32


class FixedSizeChunker:
    """Buffer that converts blocks of any size to new float32 chunks of shape (n_channels, size).

    Examples
    --------
    >>> chunker = FixedSizeChunker(size=4, rate=8000)
    >>> [len(list(chunker.push_block(np.ones(n_samples)))) for n_samples in (3, 0, 6)]
    [0, 0, 2]
    """

    def __init__(self, size: int, rate: int) -> None:
        check_audio_format(rate, 1, None)
        self._size, self._rate = size, rate
        self._buffer: np.ndarray | None = None  # allocated when the channel count is known
        self._n_filled = 0

    def push_block(self, block: ArrayLike) -> Iterator[np.ndarray]:
        """Append `block`, of shape (n_samples,) or (n_samples, n_channels), and yield completed chunks."""
        samples = self._validate_block(block)
        while len(samples):
            if self._buffer is None:
                self._buffer = np.zeros((samples.shape[1], self._size), np.float32)
            head = samples[: self._size - self._n_filled]
            self._buffer[:, self._n_filled : self._n_filled + len(head)] = convert_to_float32(head).T
            self._n_filled += len(head)
            samples = samples[len(head) :]
            if self._n_filled == self._size:
                yield from self.flush()

    def flush(self) -> Iterator[np.ndarray]:
        """Yield the partial chunk, if there is one, padded with zeros."""
        if self._buffer is not None and self._n_filled:
            chunk, self._buffer, self._n_filled = self._buffer, np.zeros_like(self._buffer), 0
            yield chunk

    def _validate_block(self, block: ArrayLike) -> np.ndarray:
        if isinstance(block, bytes | bytearray | memoryview):
            raise UnusableRecording(
                "block must be an array, got bytes. For 16-bit PCM, pass np.frombuffer(block, np.int16)"
            )
        if is_waveform_pair(block):
            raise UnusableRecording("block must be an array of samples, got a (samples, rate) pair")
        samples = as_array(block)
        if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2):
            raise UnusableRecording(
                "block must be integers or floats of shape (n_samples,) or (n_samples, n_channels), "
                f"got {samples.dtype} of shape {samples.shape}"
            )
        if not samples.size:
            return np.empty((0, 1))
        samples = samples.reshape(len(samples), -1)
        if samples.shape[1] > MAX_CHANNELS:
            raise UnusableRecording(
                f"block of shape {samples.shape} has {samples.shape[1]} channels; expected at most "
                f"{MAX_CHANNELS}. If the layout is (n_channels, n_samples), pass block.T"
            )
        if self._buffer is not None and samples.shape[1] != len(self._buffer):
            raise UnusableRecording(
                f"block has {samples.shape[1]} channels; expected {len(self._buffer)}, as in previous blocks"
            )
        if samples.dtype.kind == "f":
            compute_peak(convert_to_float32(samples))  # raises on NaN and infinity
        return samples
