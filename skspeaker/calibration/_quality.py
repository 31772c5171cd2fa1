"""Duration and SNR of a recording, relative to the recordings on which an estimator was calibrated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker.features import SubbandMFCC

SHORT_DURATION = 0.3  #: seconds; the duration of the truncated copies in the held-out trials
_SUBBAND_FRONT_END = SubbandMFCC(n_bands=8, n_mfcc=1, max_duration=np.inf)
# The degradation rises from 0 to 1 over this range of the largest per-band SNR loss, in dB.
_SNR_LOSS_RANGE = (2.0, 6.0)


@register_tag("quality")
class RecordingQuality(NamedTuple):
    duration: float  #: in seconds, without digital silence
    snr: np.ndarray | None  #: of each band, in dB

    def compute_shortness(self, reference: RecordingQuality) -> float:
        """Return 0 at the duration of `reference`, 1 at `SHORT_DURATION`, and more below that.

        It is linear in ``duration ** -0.5``, like the standard deviation of a score.
        """
        if self.duration >= reference.duration:
            return 0.0
        reference_std = reference.duration**-0.5
        return (self.duration**-0.5 - reference_std) / (SHORT_DURATION**-0.5 - reference_std)

    def compute_degradation(self, reference: RecordingQuality) -> float:
        """Return a value from 0, at the SNR of `reference`, to 1, which also stands for an unknown SNR."""
        if self.snr is None or reference.snr is None:
            return 1.0
        return float(np.interp((reference.snr - self.snr).max(), _SNR_LOSS_RANGE, [0, 1]))


UNKNOWN_QUALITY = RecordingQuality(np.inf, None)


def measure_qualities(waveforms: Sequence) -> list[RecordingQuality]:
    """Return the quality of each (samples, sample_rate) pair."""
    durations = [np.count_nonzero(samples) / sample_rate for samples, sample_rate in waveforms]
    subband_features = _SUBBAND_FRONT_END.transform(waveforms)
    snrs = [np.subtract(item.speech_level, item.noise_level) for item in subband_features]  # type: ignore[arg-type]
    return list(map(RecordingQuality, durations, snrs, strict=True))


def compute_reference_quality(qualities: Sequence[RecordingQuality]) -> RecordingQuality:
    """Return the median duration, and the 10th percentile of each band's SNR."""
    durations, snrs = zip(*qualities, strict=True)
    duration = max(float(np.median(durations)), 2 * SHORT_DURATION)
    return RecordingQuality(duration, None if snrs[0] is None else np.quantile(snrs, 0.1, axis=0))
