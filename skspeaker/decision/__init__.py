"""SpeakerVerifier: preprocessing, enrollment checks, decisions, streaming, and voiceprint export."""

from skspeaker.decision._decision import Decision
from skspeaker.decision._default_system import make_default_system
from skspeaker.decision._enrollment import EnrolmentWarning
from skspeaker.decision._export import UnusableVoiceprint
from skspeaker.decision._stream import Stream
from skspeaker.decision._verifier import SpeakerVerifier
from skspeaker.decision._voiceprint_format import is_voiceprint_file

__all__ = [
    "Decision",
    "EnrolmentWarning",
    "SpeakerVerifier",
    "Stream",
    "UnusableVoiceprint",
    "is_voiceprint_file",
    "make_default_system",
]
