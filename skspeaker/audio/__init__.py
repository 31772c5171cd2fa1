"""Audio decoding, resampling and input validation. The output is mono float32 samples."""

from skspeaker.audio._chunking import FixedSizeChunker
from skspeaker.audio._inputs import (
    as_recordings,
    is_encoded,
    is_raw_array,
    is_single_recording,
    is_waveform_pair,
)
from skspeaker.audio._load import (
    DEFAULT_SAMPLE_RATE,
    MAX_DURATION,
    decode_recordings,
    get_conforming_samples,
    iter_sources,
    load_audio,
    load_waveforms,
)
from skspeaker.audio._probe import probe_duration
from skspeaker.audio._reason import Reason
from skspeaker.audio._recording import (
    Recording,
    RecordingLike,
    Recordings,
    UnusableRecording,
    annotate_background_error,
    annotate_recording_error,
    get_recording_name,
)
from skspeaker.audio._samples import check_audio_format

__all__ = [
    "DEFAULT_SAMPLE_RATE",
    "MAX_DURATION",
    "FixedSizeChunker",
    "Reason",
    "Recording",
    "RecordingLike",
    "Recordings",
    "UnusableRecording",
    "annotate_background_error",
    "annotate_recording_error",
    "as_recordings",
    "check_audio_format",
    "decode_recordings",
    "get_conforming_samples",
    "get_recording_name",
    "is_encoded",
    "is_raw_array",
    "is_single_recording",
    "is_waveform_pair",
    "iter_sources",
    "load_audio",
    "load_waveforms",
    "probe_duration",
]
