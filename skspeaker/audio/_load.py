"""Loading of recordings as mono float32 samples at a target sample rate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from numbers import Real
from typing import NamedTuple

import numpy as np
import soxr

from skspeaker._typing import Waveform
from skspeaker.audio._channel_selection import find_source_channels
from skspeaker.audio._decode import open_tracks
from skspeaker.audio._files import FileView, open_source
from skspeaker.audio._inputs import (
    as_array,
    check_not_block_sequence,
    is_encoded,
    is_raw_array,
    is_waveform_pair,
    normalize_source,
)
from skspeaker.audio._reason import Reason
from skspeaker.audio._recording import (
    Recording,
    RecordingLike,
    Recordings,
    UnusableRecording,
    annotate_recording_error,
    get_recording_name,
)
from skspeaker.audio._samples import (
    BLOCK_SIZE,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    SampleBlock,
    check_audio_format,
    check_duration,
    get_sample_range,
    rescale_extreme_gain,
)

DEFAULT_SAMPLE_RATE = 16000
MAX_DURATION = 3600.0
_MAX_BUFFERED_BLOCKS = 8  # multichannel blocks retained in memory


class _LoadOptions(NamedTuple):
    """The arguments of `iter_sources`."""

    sample_rate: int
    max_duration: float
    default_sample_rate: int | None
    allow_several: bool


def load_audio(
    source: RecordingLike, sample_rate: int = DEFAULT_SAMPLE_RATE, *, max_duration: float = MAX_DURATION
) -> np.ndarray:
    """Read one recording as mono samples.

    The format is detected from the content, never from the file name, and no other resource is opened.
    Among several channels or audio tracks, the one with the most speech energy is selected, because
    downmixing can cause cancellation or comb filtering. In a video container, a late start and timestamp
    gaps are filled with silence, so that times are those of a player.

    Parameters
    ----------
    source : path, bytes, binary file, (samples, rate) pair, Hugging Face audio, Recording or array
        A file object is read from offset 0. A pair may be in either order, and its samples (an array or
        a tensor) may be channels-first or channels-last. An array without a sample rate must be mono
        and at `sample_rate`. Sample rates from 2 to 768 kHz and up to 64 channels are supported.
    sample_rate : int, default=16000
        The output sample rate, in Hz.
    max_duration : float, default=3600.0
        The maximum duration, in seconds. Longer recordings raise `UnusableRecording`.

    Returns
    -------
    samples : float32 ndarray of shape (n_samples,)
        Integers are scaled to [-1, 1]. Floats are not scaled, unless their peak is outside about
        [1e-10, 1e10], in which case it is normalized to about 1. May share memory with `source`.

    Raises
    ------
    UnusableRecording
        If `source` is missing, undecodable, corrupt, empty, not finite or too long, or its channels or
        tracks contain different speakers and none was specified.

    Examples
    --------
    >>> import numpy as np
    >>> load_audio((np.ones(8000, dtype=np.int16), 8000)).shape
    (16000,)
    """
    (samples,) = iter_sources(source, sample_rate, max_duration, sample_rate)
    return samples


def decode_recordings(
    X: Recordings, sample_rate: int, max_duration: float, default_sample_rate: int | None
) -> list[Waveform]:
    """Load recordings as ``(samples, sample_rate)`` pairs. Errors carry the index of the recording.

    Raw arrays are at `default_sample_rate`, and raise if it is None.
    """
    waveforms = []
    for index, source in enumerate(X):
        with annotate_recording_error(index, source):
            (samples,) = iter_sources(source, sample_rate, max_duration, default_sample_rate)
        waveforms.append((samples, sample_rate))
    return waveforms


def load_waveforms(
    X: Recordings, sample_rate: int, max_duration: float, default_sample_rate: int | None = None
) -> list[Waveform]:
    """Call `decode_recordings`, with raw arrays at `sample_rate` unless there is a `default_sample_rate`."""
    return decode_recordings(X, sample_rate, max_duration, default_sample_rate or sample_rate)


def iter_sources(
    source: RecordingLike,
    sample_rate: int,
    max_duration: float,
    default_sample_rate: int | None,
    *,
    allow_several: bool = False,
) -> Iterator[np.ndarray]:
    """Yield the mono samples of each distinct sound source among a recording's channels and tracks.

    There is at least one. More than one raises `UnusableRecording`, unless `allow_several` is True.
    A raw array is at `default_sample_rate`, and raises if that is None.
    """
    if not (isinstance(sample_rate, (int, Real)) and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE):
        raise ValueError(
            f"sample_rate must be from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, got {sample_rate!r}."
        )
    if not (isinstance(max_duration, (float, Real)) and max_duration > 0):
        raise ValueError(f"max_duration must be a positive number of seconds, got {max_duration!r}.")
    try:
        if (
            samples := get_conforming_samples(source, sample_rate, max_duration, default_sample_rate)
        ) is not None:
            yield rescale_extreme_gain(samples)
            return
        recording = source if isinstance(source, Recording) else Recording(source)
        options = _LoadOptions(sample_rate, max_duration, default_sample_rate, allow_several)
        is_empty = True
        for samples in _iter_recording_sources(recording, options):
            if samples.size:
                is_empty = False
                yield rescale_extreme_gain(samples)
        if is_empty:
            raise UnusableRecording(
                f"the audio ends before start={recording.start} s"
                if recording.start
                else "the audio is empty"
            )
    except UnusableRecording as error:
        error.name = get_recording_name(source)
        raise


def get_conforming_samples(
    source: RecordingLike, sample_rate: int, max_duration: float, default_sample_rate: int | None
) -> np.ndarray | None:
    """Return the samples if dtype, layout, rate and length need no conversion, and otherwise None."""
    samples, rate = source if type(source) is tuple and len(source) == 2 else (source, default_sample_rate)
    if type(samples) is not np.ndarray or type(rate) is not int:
        return None
    is_contiguous_float32 = samples.dtype == np.float32 and samples.strides == (4,)  # implies mono
    is_conforming = is_contiguous_float32 and rate == sample_rate and 0 < len(samples) <= max_duration * rate
    return samples if is_conforming else None


def _iter_recording_sources(recording: Recording, options: _LoadOptions) -> Iterator[np.ndarray]:
    """Dispatch on the input type, which is a file or an array."""
    content = recording.source
    if is_encoded(content) or is_encoded(content := normalize_source(content)):
        with open_source(content, options.max_duration) as file:
            yield from _iter_file_sources(file, recording, options)
    else:
        yield from _iter_array_sources(content, recording, options)


def _iter_file_sources(file: FileView, recording: Recording, options: _LoadOptions) -> Iterator[np.ndarray]:
    with open_tracks(file, recording.track) as tracks:
        if len(tracks) > 1 and recording.channel is None:
            yield from _iter_track_sources(file, [track.index for track in tracks], recording, options)
            return
        decoded = tracks[0].iter_blocks(recording, options.max_duration)
        if not (buffered_blocks := list(islice(decoded, _MAX_BUFFERED_BLOCKS))):
            return
        n_channels, rate = len(buffered_blocks[0].samples), buffered_blocks[0].rate
        blocks: Iterable[SampleBlock] = chain(buffered_blocks, decoded)
        channels = [recording.channel or 0]
        if recording.channel is None and n_channels > 1:
            channels = _select_channels((block.samples for block in blocks), rate, recording, options)
            if len(buffered_blocks) == _MAX_BUFFERED_BLOCKS:
                # A long file is decoded again, to bound the memory that its unselected channels use.
                for channel in channels:
                    yield from _iter_file_sources(file, replace(recording, channel=channel), options)
                return
            blocks = buffered_blocks
        for channel in channels:
            mono = (np.ascontiguousarray(block.samples[channel]) for block in blocks)
            yield (
                np.concatenate(list(mono))
                if rate == options.sample_rate
                else _resample(mono, rate, options.sample_rate)
            )


def _iter_track_sources(
    file: FileView, tracks: list[int], recording: Recording, options: _LoadOptions
) -> Iterator[np.ndarray]:
    """Load each of several audio tracks, and compare them like the channels of one."""
    if not (sources := _load_tracks(file, tracks, recording, options)):
        return
    length, step = max(len(samples) for _, samples in sources), BLOCK_SIZE // len(sources)
    blocks = (
        _stack_padded([samples[start : start + step] for _, samples in sources])
        for start in range(0, length, step)
    )
    selected = [sources[index] for index in find_source_channels(blocks, options.sample_rate)]
    if len(selected) > 1 and not options.allow_several:
        raise _make_several_sources_error("track", [track for track, _ in selected])
    yield from (samples for _, samples in selected)


def _load_tracks(
    file: FileView, tracks: list[int], recording: Recording, options: _LoadOptions
) -> list[tuple[int, np.ndarray]]:
    """Return ``(track, samples)`` for each source. An unusable track raises, since it may have a speaker."""
    sources, errors = [], []
    for track in tracks:
        try:
            track_sources = list(_iter_file_sources(file, replace(recording, track=track), options))
        except UnusableRecording as error:
            errors.append((track, error))
        else:
            sources += [(track, samples) for samples in track_sources if samples.size]
    if not errors:
        return sources
    failed_track, cause = errors[0]
    if not sources or cause.code == Reason.SEVERAL_VOICES:  # the latter already names the track
        raise cause
    raise UnusableRecording(
        f"in track {failed_track}, {cause.reason}; "
        f"select another track with Recording(source, track={sources[0][0]})",
        code=cause.code,
    ) from cause


def _stack_padded(rows: list[np.ndarray]) -> np.ndarray:
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row))) for row in rows])


def _iter_array_sources(
    content: RecordingLike, recording: Recording, options: _LoadOptions
) -> Iterator[np.ndarray]:
    samples, rate = _as_channels_first(content, recording.channel, options)
    check_audio_format(rate, len(samples), recording.channel)
    if recording.track:
        raise UnusableRecording(f"track={recording.track} is out of range; an array has only track 0")
    samples = samples[:, slice(*get_sample_range(recording, rate))]
    if samples.size == 0:
        return
    check_duration(samples.shape[1] / rate, options.max_duration)
    channels = [recording.channel or 0]
    if recording.channel is None and len(samples) > 1:
        blocks = np.array_split(samples, 1 + samples.size // BLOCK_SIZE, axis=1)
        channels = _select_channels(blocks, rate, recording, options)
    for channel in channels:
        mono = np.ascontiguousarray(rescale_extreme_gain(samples[channel]))
        yield mono if rate == options.sample_rate else _resample([mono], rate, options.sample_rate)


def _as_channels_first(
    source: RecordingLike, channel: int | None, options: _LoadOptions
) -> tuple[np.ndarray, float]:
    """Return the samples of a pair or a raw array with shape (n_channels, n_samples), and their rate."""
    values: object
    if has_rate := is_waveform_pair(source):
        values, rate = source
    elif not is_raw_array(source):
        raise UnusableRecording(
            f"expected a path, bytes, a binary file or a (samples, rate) pair, got {source!r:.60}"
        )
    elif options.default_sample_rate is None:
        raise UnusableRecording(
            "the array's sample rate is unknown. Pass (samples, rate), or set sample_rate"
        )
    else:
        values, rate = source, options.default_sample_rate
    rate = rate.item() if hasattr(rate, "item") else rate
    check_not_block_sequence(values, rate, channel)
    samples = as_array(values)
    if samples.dtype.kind not in "iuf":
        raise UnusableRecording(f"samples must be integers or floats, got {samples.dtype}")
    if samples.ndim == 1 or samples.size == 0:
        return samples.reshape(1, -1), rate
    if samples.ndim != 2 or not (has_rate or 1 in samples.shape):
        raise UnusableRecording(
            f"samples has shape {samples.shape}; expected mono, or a 2-D array in a (samples, rate) pair"
        )
    return (samples if samples.shape[0] <= samples.shape[1] else samples.T), rate


def _select_channels(
    blocks: Iterable[np.ndarray], rate: float, recording: Recording, options: _LoadOptions
) -> list[int]:
    channels = find_source_channels(blocks, rate)
    if len(channels) > 1 and not options.allow_several:
        raise _make_several_sources_error("channel", channels, recording.track)
    return channels


def _make_several_sources_error(
    parameter: str, indices: list[int], track: int | None = None
) -> UnusableRecording:
    track_argument = "" if track is None else f", track={track}"
    return UnusableRecording(
        f"{parameter}s {indices[0]} and {indices[1]} contain different speakers or sound sources; "
        f"select one with Recording(source, {parameter}={indices[0]}{track_argument})",
        code=Reason.SEVERAL_VOICES,
    )


def _resample(blocks: Iterable[np.ndarray], rate: float, sample_rate: int) -> np.ndarray:
    """Resample, preserving leading and trailing digital silence and avoiding DC-offset edge transients."""
    resampler = soxr.ResampleStream(rate, sample_rate, 1)
    parts: list[np.ndarray] = []
    n_read = 0
    start = stop = 0  # non-silent range, in input samples
    dc_offset = np.float32(0)
    for block in blocks:
        is_nonzero = block != 0
        if is_nonzero.any():
            end = len(block) - int(is_nonzero[::-1].argmax())
            stop = n_read + end
            if not parts:
                n_zeros = int(is_nonzero.argmax())
                # Up to 1 ms of zeros is part of the signal; skipping it would cause a fractional delay.
                first = n_zeros if n_zeros > rate / 1000 else 0
                start = n_read + first
                dc_offset = block[first:end].mean()
        if stop:
            n_skipped = max(0, start - n_read)
            parts.append(resampler.resample_chunk(block[n_skipped:] - dc_offset))
        n_read += len(block)
    parts.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))

    n_leading, n_nonsilent, n_output = (
        round(count * sample_rate / rate) for count in (start, stop - start, n_read)
    )
    padding = np.zeros(2, np.float32)  # covers the rounding error of the length
    samples = np.concatenate([np.zeros(n_leading, np.float32), *parts, padding])[:n_output]
    samples[n_leading : n_leading + n_nonsilent] += dc_offset
    samples[n_leading + n_nonsilent :] = 0
    return samples
