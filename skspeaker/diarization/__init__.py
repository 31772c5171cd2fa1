"""Speaker diarization.

`run_stages` calls one module for each stage::

    _sources -> _activity -> _chunks -> _embeddings -> _clustering -> _resegmentation -> _turns

`_identification` then names enrolled speakers, `_utterances` cuts out a speaker's speech, and `_rttm` writes
the result. A *chunk* is the unit of embedding and clustering, a *turn* is a run of one speaker's frames,
and a *segment* is a turn in seconds, as a `Span`.
"""

from skspeaker.diarization._diarizer import SpeakerDiarizer, run_stages
from skspeaker.diarization._identification import IDENTIFICATION_MIN_SIMILARITY, identify_speakers
from skspeaker.diarization._overlap import OVERLAP_MODEL, compute_overlap_mask, compute_overlap_probabilities
from skspeaker.diarization._rttm import format_speaker, to_rttm
from skspeaker.diarization._sources import FRAMES_PER_SECOND
from skspeaker.metrics import Span

__all__ = [
    "FRAMES_PER_SECOND",
    "IDENTIFICATION_MIN_SIMILARITY",
    "OVERLAP_MODEL",
    "Span",
    "SpeakerDiarizer",
    "compute_overlap_mask",
    "compute_overlap_probabilities",
    "format_speaker",
    "identify_speakers",
    "run_stages",
    "to_rttm",
]
