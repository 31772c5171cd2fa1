"""Machine-readable reason codes for decisions and errors."""

from enum import StrEnum


class Reason(StrEnum):
    """Why a recording was accepted, rejected or unusable. Each value is the member's name in lowercase.

    Attributes
    ----------
    ACCEPTED
        The recording matches the claimed speaker.
    ANOTHER_VOICE
        The score favors an impostor, and the signal quality is adequate.
    INCONCLUSIVE
        The log-likelihood ratio is positive, but below the threshold that `false_accept_rate` requires.
    OTHER_WORDS
        The speaker matches, but the passphrase does not.
    TOO_LITTLE_SPEECH
        The speech duration is too short for a decision.
    TOO_NOISY
        The signal-to-noise ratio is too low.
    CLIPPED
        The signal is distorted by clipping.
    NARROW_BANDWIDTH
        The speech has little or no energy above 2.8 kHz.
    NO_SPEECH
        Voice activity detection (VAD) found no speech.
    SEVERAL_VOICES
        An enrollment recording contains several speakers, or the channels or audio tracks of a recording
        contain different speakers and none was specified.
    TOO_LONG
        The duration exceeds `max_duration`.
    UNREADABLE
        The input is missing, empty, corrupt or not audio.

    Examples
    --------
    >>> Reason.TOO_NOISY == "too_noisy"
    True
    """

    ACCEPTED = "accepted"
    ANOTHER_VOICE = "another_voice"
    INCONCLUSIVE = "inconclusive"
    OTHER_WORDS = "other_words"
    TOO_LITTLE_SPEECH = "too_little_speech"
    TOO_NOISY = "too_noisy"
    CLIPPED = "clipped"
    NARROW_BANDWIDTH = "narrow_bandwidth"
    NO_SPEECH = "no_speech"
    SEVERAL_VOICES = "several_voices"
    TOO_LONG = "too_long"
    UNREADABLE = "unreadable"

    def __repr__(self) -> str:
        return repr(self.value)
