"""Detection of clock discontinuities in broadcast containers, by comparison with their other streams."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import AudioStream, Packet
    from av.container import InputContainer

#: The containers whose clock can jump without any playback time elapsing.
BROADCAST_FORMATS = {"flv", "mpeg", "mpegts"}
_MIN_JUMP_SECONDS = 10.0  # FFmpeg's threshold for a discontinuity


class DiscontinuityDetector:
    """Distinguishes a jump of the container's clock from a gap in one audio stream."""

    def __init__(self) -> None:
        #: By stream index, the first and last time of its latest run of packets without a jump.
        self._continuous_ranges: dict[int, tuple[float, float]] = {}

    def demux_stream(self, container: InputContainer, stream: AudioStream) -> Iterator[Packet]:
        """Yield the packets of `stream`, and record the timestamps of the other audio and video streams."""
        for packet in container.demux(*container.streams.audio, *container.streams.video):
            index = packet.stream_index
            if index == stream.index:
                yield packet
            elif packet.dts is not None:
                time = float(packet.dts * packet.time_base)
                start, stop = self._continuous_ranges.get(index, (time, time))
                self._continuous_ranges[index] = start if abs(time - stop) < _MIN_JUMP_SECONDS else time, time

    def is_discontinuity(self, start: float, stop: float) -> bool:
        """Return whether the jump from `start` to `stop` seconds is long, and no other stream spans it."""
        midpoint = (start + stop) / 2  # the endpoints would depend on how the streams are interleaved
        return stop - start >= _MIN_JUMP_SECONDS and not any(
            first <= midpoint <= last for first, last in self._continuous_ranges.values()
        )
