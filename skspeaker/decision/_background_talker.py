"""Measure how much of an enrollment recording has a background talker."""

from skspeaker.backend import UtteranceEmbedding
from skspeaker.diarization import OVERLAP_MODEL, compute_overlap_probabilities
from skspeaker.features import Speech, load_network

# The mean overlap probability. Held-out speech without a talker is usually far below it.
_MIN_PROBABILITY = 0.2
_MAX_FRAMES = 1000  # 10 s, since a talker who matters is present throughout


def measure_background_talker(utterance: UtteranceEmbedding, speech: Speech) -> UtteranceEmbedding:
    """Return `utterance` with its `talker_level`, from the recording in which the VAD found `speech`."""
    mel_powers = speech.source.mel_powers if speech.source else speech.mel_powers
    probabilities = compute_overlap_probabilities(load_network(OVERLAP_MODEL), mel_powers[:_MAX_FRAMES])
    level = max(float(probabilities.mean()) - _MIN_PROBABILITY, 0.0)
    secondary = tuple(
        (system_id, item._replace(talker_level=level)) for system_id, item in utterance.secondary
    )
    return utterance._replace(talker_level=level, secondary=secondary)
