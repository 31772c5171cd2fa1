"""Estimation of a file's duration from its header and packets, without decoding."""

import math
import os
from contextlib import suppress

from skspeaker._typing import EncodedAudio
from skspeaker.audio._decode import open_tracks
from skspeaker.audio._files import is_seekable, open_source


def probe_duration(source: EncodedAudio, limit: float = math.inf) -> float:
    """Return the duration in seconds: infinity if it is unknown, and 0 if the file cannot be opened.

    The header of concatenated files covers only the first, so compressed packets are counted too, until
    the duration reaches `limit` seconds. A pipe is not read, so its duration is unknown.
    """
    with suppress(ValueError):  # an `UnusableRecording` or a closed file, which decoding reports
        if isinstance(source, str | os.PathLike):
            if not os.path.isfile(source):  # noqa: PTH113
                return math.inf if os.path.exists(source) else 0  # noqa: PTH110
        elif hasattr(source, "read") and not is_seekable(source):
            return math.inf
        with open_source(source, math.inf) as file, open_tracks(file) as tracks:
            track = tracks[0]
            header_duration = (track.container.duration or math.inf) / 1e6
            if track.is_pcm or header_duration >= limit:
                return header_duration
            return max(header_duration, track.sum_packet_durations(limit))
    return 0
