"""Overlapped speech detection, by a network that was trained on simulated conversations."""

import numpy as np
from scipy.special import expit

from skspeaker.features import Network

OVERLAP_MODEL = "overlap-1"
# The network was trained on windows of this many mel frames, with this floor relative to their mean power.
_WINDOW_FRAMES, _POWER_FLOOR = 400, np.float32(5e-5)
_CROSSFADE_FRAMES = 100  # shared by consecutive windows, since the network lacks context at their ends
_FRAMES_PER_STEP = 2  # one output for each VAD frame
# On simulated conversations of held-out speakers, these maximize the true minus the false detections.
_SMOOTHING_STEPS, _OVERLAP_THRESHOLD = 21, 0.7


def compute_overlap_probabilities(network: Network, mel_powers: np.ndarray) -> np.ndarray:
    """Return the probability that several speakers are active, for each VAD frame of 20 ms.

    `network` is `OVERLAP_MODEL`. `mel_powers`, of shape (n_frames, n_mels) and with any gain, is the centered
    spectrogram of a recording with its pauses. Besides the result, the memory use is constant.
    """
    n_steps, window_steps = -(-len(mel_powers) // _FRAMES_PER_STEP), _WINDOW_FRAMES // _FRAMES_PER_STEP
    fade_steps = _CROSSFADE_FRAMES // _FRAMES_PER_STEP
    fade_in = np.linspace(0, 1, fade_steps, dtype=np.float32)
    probabilities, stop = np.empty(n_steps, np.float32), 0
    while stop < n_steps:
        previous_stop = stop
        stop = min(stop + window_steps - (fade_steps if stop else 0), n_steps)
        start = max(stop - window_steps, 0)  # the last window has the full length too
        window = _run_window(network, mel_powers[start * _FRAMES_PER_STEP : stop * _FRAMES_PER_STEP])
        probabilities[previous_stop:stop] = window[previous_stop - start :]
        if previous_stop:
            shared = probabilities[previous_stop - fade_steps : previous_stop]
            shared += fade_in * (window[: previous_stop - start][-fade_steps:] - shared)
    return probabilities


def compute_overlap_mask(overlap_probabilities: np.ndarray) -> np.ndarray:
    """Return whether each VAD frame should get a second speaker, from the probabilities' moving average."""
    from scipy.ndimage import uniform_filter1d  # lazy: only diarization needs it

    return uniform_filter1d(overlap_probabilities, _SMOOTHING_STEPS, mode="nearest") > _OVERLAP_THRESHOLD


def _run_window(network: Network, mel_powers: np.ndarray) -> np.ndarray:
    """Return the network's second output. Its first, speech activity, is an auxiliary training target."""
    powers = np.asarray(mel_powers, np.float32)
    if not (mean_power := powers.mean()) > 0:  # digital silence
        return np.zeros(-(-len(powers) // _FRAMES_PER_STEP), np.float32)
    log_mels = np.log(powers / mean_power + _POWER_FLOOR)
    inputs = np.stack([log_mels, log_mels - log_mels.mean(axis=0)], axis=-1)
    return expit(network.head(network.compute_frame_features(inputs))[:, 1])
