"""Checks that a recording can support a decision."""

import numpy as np

from skspeaker.audio import (
    MAX_DURATION,
    Reason,
    Recordings,
    UnusableRecording,
    annotate_recording_error,
    as_recordings,
    decode_recordings,
)
from skspeaker.features._filterbank import SAMPLE_RATE, compute_peak_db_above
from skspeaker.features._mfcc import SubbandMFCC
from skspeaker.features._vad import Speech, apply_vad_batch

MIN_BANDWIDTH = 2800  # Hz
# The peak level above it that speech of these durations reaches on a telephone band. One word may have only
# vowels and nasals, so it is left to the calibration's bandwidth penalty unless the band is empty.
_DURATIONS, _MIN_PEAKS_DB = (1.0, 2.0), (-40.0, -20.0)


def check_bandwidth(speech: Speech) -> None:
    """Raise `UnusableRecording` for speech in so narrow a band that different speakers sound alike."""
    min_peak_db = np.interp(len(speech[0]) / SAMPLE_RATE, _DURATIONS, _MIN_PEAKS_DB)
    if compute_peak_db_above(speech.mel_powers, MIN_BANDWIDTH) < min_peak_db:
        raise UnusableRecording(
            f"its bandwidth is too narrow, with no energy above {MIN_BANDWIDTH} Hz. "
            "Use a sample rate of 8 kHz or more, and a microphone that is not covered",
            code=Reason.NARROW_BANDWIDTH,
        )


def check_recordings(
    X: Recordings, *, sample_rate: int = 16000, max_duration: float = MAX_DURATION
) -> list[UnusableRecording]:
    """Return an error for every recording that `SpeakerVerifier` cannot use, instead of raising the first.

    A recording is unusable if it is unreadable, too long, too short or silent, has no speech, or has no
    energy above 2.8 kHz.

    Parameters
    ----------
    X : list of length n_recordings
    sample_rate : int, default=16000
        The rate assumed for arrays without a sample rate.
    max_duration : float, default=3600.0
        The maximum duration of a recording, in seconds.

    Returns
    -------
    problems : list of UnusableRecording
        Each has its `index` in `X`, with a `reason` and a `code`. The list is empty if all are usable.

    Examples
    --------
    >>> import numpy as np
    >>> [(problem.index, problem.reason) for problem in check_recordings([np.zeros(16000)])]
    [(0, 'it is silent')]
    """
    errors = []
    for index, source in enumerate(as_recordings(X)):
        try:
            with annotate_recording_error(index, source):
                waveforms = decode_recordings([source], SAMPLE_RATE, max_duration, sample_rate)
                SubbandMFCC(max_duration=np.inf).transform(waveforms)  # runs the energy VAD
                check_bandwidth(*apply_vad_batch(waveforms))
        except UnusableRecording as error:
            errors.append(error.with_traceback(None))  # a traceback would retain the samples
    return errors
