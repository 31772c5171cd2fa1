"""Read raw PCM from a pipe and feed it to a `Stream`."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from skspeaker.audio import check_audio_format
from skspeaker.decision import Decision, Stream
from skspeaker.utils import check_count

#: The NumPy dtype of each ffmpeg sample format.
PCM_FORMATS = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}
_BLOCKS_PER_SECOND = 25  # a block is short enough that a stream decides at most once in it
_FILE_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04", b"FORM", b"\x1aE\xdf\xa3")


def read_pcm_blocks(
    pipe: BinaryIO, sample_rate: int, sample_format: str, n_channels: int, channel: int | None
) -> Iterator[np.ndarray]:
    """Yield arrays of shape (n_samples, n_channels), or (n_samples,) if `channel` is set."""
    check_count(n_channels, "--channels", 1)
    check_count(channel or 0, "--channel", 0)
    check_audio_format(sample_rate, n_channels, channel)
    frame_dtype = np.dtype((PCM_FORMATS[sample_format], (n_channels,)))
    block_bytes = sample_rate // _BLOCKS_PER_SECOND * frame_dtype.itemsize
    data = pipe.read(block_bytes)
    if not data:
        raise ValueError("Standard input is empty; expected raw PCM samples.")
    if data.startswith(_FILE_SIGNATURES):
        raise ValueError(
            "Standard input holds an audio file; expected raw PCM samples. Use 'skspeaker verify', "
            "or set the recorder to raw output, as in 'arecord -t raw'."
        )
    while data:
        block = np.frombuffer(data, frame_dtype, count=len(data) // frame_dtype.itemsize)
        yield block if channel is None else block[:, channel]
        data = pipe.read(block_bytes)


def iter_decisions(
    stream: Stream, blocks: Iterator[np.ndarray], sample_rate: int
) -> Iterator[tuple[float, Decision]]:
    """Yield the elapsed audio seconds and the current decision, after each block and at the end."""
    n_samples = 0
    for block in blocks:
        n_samples += len(block)
        yield n_samples / sample_rate, stream.feed(block)
    yield n_samples / sample_rate, stream.flush()
