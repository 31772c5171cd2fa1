"""Signal quality measures that can explain a rejection: speech duration, SNR, clipping and bandwidth."""

from typing import NamedTuple

import numpy as np

from skspeaker._typing import Waveform
from skspeaker.audio import Reason, load_audio
from skspeaker.features import MIN_BANDWIDTH, SAMPLE_RATE, as_speech, estimate_bandwidth, estimate_snr_db

# These limits select the `Reason` of a rejection. They never change a decision.
_MIN_SNR_DB = 10.0
_MIN_SECONDS_TO_REJECT, _MIN_SECONDS_TO_ACCEPT = 0.3, 1.5


class SignalQuality(NamedTuple):
    """The quality measures of one recording. The defaults apply to features and embeddings."""

    speech_seconds: float = np.nan
    snr_db: float = np.nan
    clipped: bool = False
    bandwidth: float = np.nan  #: in Hz

    @classmethod
    def from_waveform(cls, waveform: Waveform, speech: Waveform) -> SignalQuality:
        """Measure `waveform`, given the `speech` that the VAD found in it, at 16 kHz."""
        samples = load_audio(waveform, SAMPLE_RATE, max_duration=np.inf)
        speech_samples, _ = speech
        return cls(
            len(speech_samples) / SAMPLE_RATE,
            estimate_snr_db(samples, speech_samples),
            _is_clipped(speech_samples),
            estimate_bandwidth(as_speech(speech).mel_powers),
        )

    def find_rejection_reason(self, llr: float) -> Reason | None:
        """Return the quality problem that explains a rejection at `llr`, or None."""
        if self.clipped:
            return Reason.CLIPPED
        if self.snr_db < _MIN_SNR_DB:
            return Reason.TOO_NOISY
        if self.bandwidth < MIN_BANDWIDTH:
            return Reason.NARROW_BANDWIDTH
        # One word can be enough to reject an impostor, but too short to accept a target.
        if self.speech_seconds < (_MIN_SECONDS_TO_ACCEPT if llr > 0 else _MIN_SECONDS_TO_REJECT):
            return Reason.TOO_LITTLE_SPEECH
        return None


def _is_clipped(speech: np.ndarray) -> bool:
    """Return whether the amplitude histogram has a peak near its maximum. Gain and resampling preserve it."""
    amplitudes = np.abs(speech)
    counts, _ = np.histogram(amplitudes, np.quantile(amplitudes, 0.995) * np.geomspace(0.6, 1.05, 8))
    counts += 10  # additive smoothing, so that a few samples do not form a peak
    return bool((counts > 2 * np.minimum.accumulate(counts)).any())
