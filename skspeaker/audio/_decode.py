"""Block-wise decoding of a file's audio tracks with FFmpeg."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from skspeaker.audio._files import FileView
from skspeaker.audio._formats import (
    DURATION_TOLERANCE,
    FILE_SIGNATURES,
    PCM_BATCH_BYTES,
    OggLossCounter,
    batch_pcm_packets,
    check_not_concatenated,
    check_not_shorten,
    skip_mp3_tags,
)
from skspeaker.audio._recording import Recording, UnusableRecording
from skspeaker.audio._samples import (
    BLOCK_SIZE,
    SampleBlock,
    check_audio_format,
    check_duration,
    compute_peak,
    convert_to_float32,
    get_sample_range,
)
from skspeaker.audio._timestamps import BROADCAST_FORMATS, DiscontinuityDetector
from skspeaker.audio._wav import (
    WAV_HEADER,
    check_wav_trailing_data,
    is_truncated_wav,
    make_big_endian_codec,
    merge_concatenated_wav,
    strip_wav_id3_tags,
)

if TYPE_CHECKING:
    from av import AudioFormat, AudioFrame, AudioLayout, Packet
    from av.container import InputContainer

_DEMUXER_OPTIONS = {
    # Only self-contained formats (no playlists) and no protocols, so that FFmpeg opens no other resource.
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,ircam,loas,matroska,mov,"
    "mp3,mpc,mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,qcp,rm,sox,tak,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
    # Otherwise FFmpeg repeatedly runs every format probe on the samples of a 16-bit WAV file.
    "max_probe_packets": "1",
}
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# FLAC has checksums, which its decoder ignores by default.
_STRICT_DECODER_OPTIONS: dict = {"err_detect": "crccheck+explode"}
_AMR_MAX_DTX_BYTES = 6  # a speech frame has at least 13 bytes
_AMR_FRAME_SECONDS = 0.02
# The containers that schedule audio by timestamp.
_TIMESTAMPED_FORMATS = {"asf", "avi", "matroska", "mov", "mxf", "nut", *BROADCAST_FORMATS}
_MIN_GAP_SECONDS = 0.2  # a smaller offset is timestamp jitter or codec delay
_MIN_RESTART_SECONDS = 1.0  # a larger backward jump is a clock discontinuity, as in concatenated files


@contextmanager
def open_tracks(file: FileView, track: int | None = None) -> Iterator[list[AudioTrack]]:
    """Yield the audio track of index `track`, or by default every track that FFmpeg has a decoder for.

    The tracks share one demuxer, so only one of them can be decoded, and only once.
    """
    import av

    if file.size == 0:
        raise UnusableRecording("the file is empty")
    if file.head.startswith(b"ID3"):
        file = strip_wav_id3_tags(file)
    format, options = None, _DEMUXER_OPTIONS
    if wav_header := WAV_HEADER.match(file.head):
        file = merge_concatenated_wav(file)
        format, options = wav_header.lastgroup, options | {"probesize": "32"}  # the header suffices
        # Large packets are fast to read but slow to open, because FFmpeg probes the first for compressed
        # audio under a PCM header. Packets smaller than the default would defeat that probe.
        if file.size > 2**20:
            options["max_size"] = str(PCM_BATCH_BYTES)
    try:
        # A new view has its own position, so that several demuxers can read one file.
        with av.open(FileView(file.raw, file.start), "r", format, container_options=options) as container:
            streams = container.streams.audio
            if not streams:
                raise UnusableRecording("the file has no audio track")
            if track is not None and track >= len(streams):
                raise UnusableRecording(f"track={track} is out of range; expected 0 to {len(streams) - 1}")
            decodable = [index for index, stream in enumerate(streams) if stream.codec_context is not None]
            indices = (decodable or [0]) if track is None else [track]
            yield [AudioTrack(container, file, index) for index in indices]
    except av.FFmpegError as error:
        if file.head.startswith(b"RIFX"):
            raise UnusableRecording(
                "the big-endian WAV file (RIFX) is corrupt or compressed; expected integer or float PCM. "
                "Convert it to little-endian WAV"
            ) from error
        raise UnusableRecording("the file cannot be decoded: it is corrupt or not audio") from error


class AudioTrack:
    """One audio track of a file. Decoding raises if the track is truncated or corrupt."""

    def __init__(self, container: InputContainer, file: FileView, index: int) -> None:
        self.container, self.file, self.index = container, file, index
        self.stream = container.streams.audio[index]
        self.format = container.format.name.partition(",")[0]
        self.codec = self.stream.codec_context
        if self.format == "nistsphere" and (self.codec is None or self.codec.name != "shorten"):
            check_not_shorten(file)
        if self.codec is None:
            raise UnusableRecording("the file cannot be decoded: the codec is unknown")
        if self.format == "flac":
            self.codec.options = _STRICT_DECODER_OPTIONS
        if self.format == "wav" and self.codec.name.endswith("le") and file.head.startswith(b"RIFX"):
            self.codec = make_big_endian_codec(self.codec)
        self.is_pcm = self.codec.name.startswith("pcm_")
        self.time_base = cast(Fraction, self.stream.time_base)  # only a stream being written lacks one
        self.declared_duration = self._read_declared_duration()
        self._discontinuity_detector = DiscontinuityDetector() if self.format in BROADCAST_FORMATS else None

    def _read_declared_duration(self) -> float:
        """Return the header's duration in seconds, or 0 if FFmpeg only estimated it from the bit rate."""
        if self.format == "matroska":
            is_declared = self.stream.duration is None and len(self.container.streams) == 1
            return (self.container.duration or 0) / 1e6 if is_declared else 0
        seconds = (self.stream.duration or 0) * float(self.time_base or 0)
        if self.format == "mp3":  # an estimate never exceeds the file size
            return seconds if seconds * (self.codec.bit_rate or 0) > 8 * self.file.size else 0
        return seconds if self.is_pcm or self.format in {"flac", "mov", "ogg", "wv"} else 0

    def sum_packet_durations(self, limit: float) -> float:
        """Return the total duration of the packets in seconds, without decoding, and stop at `limit`."""
        total, max_total = 0, limit / self.time_base
        for packet in self.container.demux(self.stream):
            if (total := total + (packet.duration or 0)) >= max_total:
                return limit
        return float(total * self.time_base)

    def iter_blocks(self, recording: Recording, max_duration: float) -> Iterator[SampleBlock]:
        """Yield the samples from ``recording.start`` to ``recording.stop``, if there are any.

        The frames are buffered as bytes, and converted per block to amortize the NumPy overhead.
        """
        from av.audio.plane import AudioPlane

        frames = self._iter_frames(recording.start or 0)
        if self.format in _TIMESTAMPED_FORMATS:
            frames = self._fill_timestamp_gaps(frames)
        if (first_item := next(frames, None)) is None:
            return
        _, frame = first_item
        frame_format = frame.sample_rate, frame.layout.nb_channels, frame.format.name
        rate, n_channels, sample_format = frame_format
        check_audio_format(rate, n_channels, recording.channel)
        start, stop = get_sample_range(recording, rate)
        if self.format not in {"flac", "ogg"}:  # their headers may overstate the duration
            declared_stop = min(self.declared_duration - DURATION_TOLERANCE, stop / rate)
            check_duration(declared_stop - start / rate, max_duration)

        # A planar format (suffix "p") has one plane per channel; a packed format has one interleaved plane.
        dtype = np.dtype(_DTYPES[sample_format.removesuffix("p")])
        n_planes = n_channels if sample_format.endswith("p") else 1
        stride = dtype.itemsize * n_channels // n_planes
        planes: list[list[bytes]] = [[] for _ in range(n_planes)]
        n_samples = 0
        for offset, frame in chain([first_item], frames):
            next_format = frame.sample_rate, frame.layout.nb_channels, frame.format.name
            if next_format != frame_format:
                raise UnusableRecording(
                    f"(rate, channels, sample format) changes mid-stream from {frame_format} to {next_format}"
                )
            first, last = max(start - offset, 0), min(stop - offset, frame.samples)
            if first < last:
                check_duration((offset + last - start) / rate, max_duration)
                if n_samples * n_channels >= BLOCK_SIZE:
                    yield SampleBlock(_merge_planes(planes, dtype, n_channels), rate)
                    planes, n_samples = [[] for _ in planes], 0
                for index, plane in enumerate(planes):
                    plane.append(bytes(memoryview(AudioPlane(frame, index))[first * stride : last * stride]))
                n_samples += last - first
            if offset + frame.samples >= stop:
                break
        if n_samples:
            yield SampleBlock(_merge_planes(planes, dtype, n_channels), rate)

    def _iter_frames(self, start: float) -> Iterator[tuple[int, AudioFrame]]:
        """Yield ``(sample offset, frame)``, beginning at or before `start` seconds."""
        import av

        is_contiguous_pcm = self.is_pcm and self.format in {"aiff", "nistsphere", "wav"}
        is_seeking = start > 0 and (is_contiguous_pcm or self.format == "flac") and self._seek(start)
        packets, loss_counter = self.container.demux(self.stream), None
        if is_contiguous_pcm:
            packets = batch_pcm_packets(packets)
        elif self._discontinuity_detector:
            packets = self._discontinuity_detector.demux_stream(self.container, self.stream)
        elif self.format == "mp3":
            packets = skip_mp3_tags(packets, self.container)
        elif self.format == "ogg":
            loss_counter = OggLossCounter()
            packets = loss_counter.count_packets(packets)

        offset, frame, last_packet, has_failed = 0, None, None, False
        for packet in packets:
            if has_failed and packet.size:
                raise UnusableRecording("the file has a corrupt packet mid-stream")
            try:
                decoded = self.codec.decode(packet)
            except av.InvalidDataError, av.PatchWelcomeError:
                if not (self.codec.name in {"amrnb", "amrwb"} and 0 < packet.size <= _AMR_MAX_DTX_BYTES):
                    has_failed = True  # harmless in the last packet, which may be padding or a tag
                    continue
                # An AMR discontinuous transmission frame, which older FFmpeg rejects.
                rate = self.codec.sample_rate
                decoded = [_make_silent_frame("fltp", "mono", rate, round(_AMR_FRAME_SECONDS * rate))]
            for frame in decoded:
                if is_seeking:
                    offset = round(cast(int, packet.pts) * self.time_base * frame.sample_rate)
                    is_seeking = False
                yield offset, frame
                offset += frame.samples
            if decoded and packet.size:
                last_packet = packet
        if frame is not None and last_packet is not None:
            self._check_complete(offset, frame, last_packet, loss_counter)

    def _seek(self, start: float) -> bool:
        """Seek to `start` seconds if the track's timestamps are sample offsets, and return whether it did."""
        import av

        if self.stream.start_time not in (0, None) or start >= self.declared_duration:
            return False
        try:
            self.container.seek(int(start / self.time_base), stream=self.stream)
        except av.FFmpegError:  # seeking fails in some final FLAC blocks
            self.container.seek(0, stream=self.stream)
        return True

    def _fill_timestamp_gaps(
        self, frames: Iterator[tuple[int, AudioFrame]]
    ) -> Iterator[tuple[int, AudioFrame]]:
        """Insert silence before late frames, so that sample offsets follow the playback clock."""
        start_time = self.container.start_time  # of the earliest audio or video stream, in microseconds
        origin, n_inserted = None if start_time is None else start_time / 1e6, 0
        detector = self._discontinuity_detector
        for offset, frame in frames:
            if (time := frame.time) is not None:
                rate = frame.sample_rate
                origin = time if origin is None else origin
                gap = time - origin - (offset + n_inserted) / rate
                # The first frame's offset is a late start, never a discontinuity.
                is_clock_jump = offset > 0 and detector and detector.is_discontinuity(time - gap, time)
                if is_clock_jump or gap <= -_MIN_RESTART_SECONDS:
                    origin += gap
                elif gap > _MIN_GAP_SECONDS:
                    n_missing = round(gap * rate)
                    for n_remaining in range(n_missing, 0, -rate):  # a second at a time, to bound memory
                        silence = _make_silent_frame(frame.format, frame.layout, rate, min(n_remaining, rate))
                        yield offset + n_inserted, silence
                        n_inserted += silence.samples
            yield offset + n_inserted, frame

    def _check_complete(
        self, n_samples: int, last_frame: AudioFrame, last_packet: Packet, loss_counter: OggLossCounter | None
    ) -> None:
        """Raise if the file is truncated or corrupt, or contains audio that was not decoded."""
        end = self.file.size if last_packet.pos is None else last_packet.pos + last_packet.size
        if self.format in FILE_SIGNATURES:
            check_not_concatenated(self.file, self.format, end)
        if self.format == "wav" and self.is_pcm:  # the packets of other codecs have inexact positions
            check_wav_trailing_data(self.file, end, self.stream.codec_context.bit_rate or 0)
        seconds = n_samples / last_frame.sample_rate
        end_time = (last_frame.time or 0) + last_frame.samples / last_frame.sample_rate
        if self.format in {"matroska", "mov"}:  # timestamps may have an offset or gaps
            seconds = max(seconds, end_time)
        is_truncated = seconds < self.declared_duration - DURATION_TOLERANCE
        if is_truncated and loss_counter:  # Ogg granule positions may have an offset or gaps
            is_truncated = loss_counter.has_lost_pages()
        if is_truncated and self.format == "flac":  # a stream copy retains the original duration
            first_time = float((self.stream.start_time or 0) * self.time_base)
            has_gap = end_time - first_time > seconds + DURATION_TOLERANCE
            is_truncated = has_gap or end < self.file.size
        if is_truncated or (self.format == "wav" and is_truncated_wav(self.file)):
            raise UnusableRecording(
                f"the file is truncated or corrupt: it ends at {seconds:.2f} s, before its declared end"
            )


def _make_silent_frame(
    format: AudioFormat | str, layout: AudioLayout | str, rate: int, n_samples: int
) -> AudioFrame:
    from av import AudioFrame
    from av.audio.plane import AudioPlane

    frame = AudioFrame(format, layout, n_samples)
    frame.sample_rate = rate
    zero = b"\x80" if frame.format.name.startswith("u8") else b"\0"
    for index in range(frame.layout.nb_channels if frame.format.is_planar else 1):
        plane = AudioPlane(frame, index)
        plane.update(zero * plane.buffer_size)
    return frame


def _merge_planes(planes: list[list[bytes]], dtype: np.dtype, n_channels: int) -> np.ndarray:
    """Convert the byte buffers of each plane to float32 samples of shape (n_channels, n_samples)."""
    samples = np.frombuffer(b"".join(chain.from_iterable(planes)), dtype)
    if dtype.kind == "f" and compute_peak(samples) > np.finfo(np.float32).max:
        raise UnusableRecording("the samples exceed the float32 range")
    samples = convert_to_float32(samples)
    return samples.reshape(n_channels, -1) if len(planes) > 1 else samples.reshape(-1, n_channels).T
