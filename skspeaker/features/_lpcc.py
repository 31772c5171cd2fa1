"""Linear prediction cepstral coefficients (LPCC)."""

import numpy as np

from skspeaker.audio import MAX_DURATION
from skspeaker.features._frontend import FilterDesign, FrontEnd, compute_fft_size
from skspeaker.utils import check_count


class LPCC(FrontEnd):
    """Linear prediction cepstral coefficients of each speech frame, as `Features` with one band.

    The all-pole model is estimated by the autocorrelation method, so it is always stable.

    Parameters
    ----------
    sample_rate : int, optional
        The rate in Hz to which recordings are resampled, and that of raw arrays. Without it, recordings
        are resampled to 16 kHz, and a raw array raises `UnusableRecording`.
    order : int, default=20
        The prediction order (the number of poles).
    n_cepstra : int, default=20
        The number of cepstra, from c1 up.
    frame_length, hop_length, preemphasis, deltas, delta_deltas, energy, c0 : optional
        As in `SubbandMFCC`. The energy is that of the prediction error.
    normalization, speech_only, max_duration, n_jobs : optional
        As in `SubbandMFCC`.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> LPCC(n_cepstra=12).transform(X)[0].frames.shape[1:]
    (1, 25)
    """

    def __init__(
        self,
        sample_rate: int | None = None,
        order: int = 20,
        n_cepstra: int = 20,
        *,
        frame_length: float = 0.0256,
        hop_length: float = 0.0128,
        preemphasis: float = 0.97,
        deltas: int = True,
        delta_deltas: int = False,
        energy: bool = True,
        c0: bool = False,
        normalization: str | float | None = "mean",
        speech_only: bool = True,
        max_duration: float = MAX_DURATION,
        n_jobs: int | None = None,
    ) -> None:
        self.sample_rate = sample_rate
        self.order = order
        self.n_cepstra = n_cepstra
        self.frame_length = frame_length
        self.hop_length = hop_length
        self.preemphasis = preemphasis
        self.deltas = deltas
        self.delta_deltas = delta_deltas
        self.energy = energy
        self.c0 = c0
        self.normalization = normalization
        self.speech_only = speech_only
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    def _design_filters(self, frame_size: int) -> FilterDesign:
        check_count(self.order, "order")
        check_count(self.n_cepstra, "n_cepstra")
        if self.order >= frame_size:
            raise ValueError(f"order={self.order} must be less than the frame size of {frame_size} samples.")
        # The autocorrelation is the inverse DFT of the power spectrum, zero-padded against circular aliasing.
        n_fft = compute_fft_size(frame_size + self.order)
        angles = 2 * np.pi / n_fft * np.outer(np.arange(self.order + 1), np.arange(n_fft // 2 + 1))
        lags = np.cos(angles) / n_fft
        lags[:, 1:-1] *= 2  # accounts for the negative frequencies
        return FilterDesign(weights=lags, n_bands=1, n_cepstra=self.n_cepstra, transform=None)
