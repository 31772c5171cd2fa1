"""Sub-band mel-frequency cepstral coefficients (MFCC)."""

import numpy as np
from scipy.linalg import block_diag

from skspeaker.audio import MAX_DURATION
from skspeaker.features._frontend import FilterDesign, FrontEnd, compute_fft_size
from skspeaker.utils import check_count, check_range


class SubbandMFCC(FrontEnd):
    """Mel-frequency cepstral coefficients of each speech frame, computed separately in each sub-band.

    Narrowband noise then corrupts one band's coefficients only. The defaults are those of Choi, Lee
    and Seo (2007), eq. 1-3; ``n_bands=1, n_mfcc=12`` gives standard full-band MFCCs. The result
    does not depend on gain, on a DC offset, or on digital silence at the ends.

    Parameters
    ----------
    sample_rate : int, optional
        The rate in Hz to which recordings are resampled, and that of raw arrays. Without it, recordings
        are resampled to 16 kHz, and a raw array raises `UnusableRecording`.
    n_bands : int, default=4
        The number of bands. The filters are divided equally among them.
    n_mels : int, default=24
        The number of triangular filters, evenly spaced on the HTK mel scale.
    n_mfcc : int, default=3
        The number of cepstra in each band, from c1 up.
    frame_length, hop_length : float, default=0.0256 and 0.0128
        The length of the Hamming window, and the time between frames, in seconds.
    fmin, fmax : float, default=0 and None
        The range of the filters in Hz. None is half the sample rate.
    preemphasis : float, default=0.97
        The coefficient of a first-order high-pass filter; 0 disables it.
    deltas, delta_deltas : bool or int, default=True and False
        Whether to append the deltas (a five-frame regression) and the delta-deltas of the cepstra. An int
        limits them to that number of leading cepstra.
    energy : bool, default=True
        Whether to prepend the delta log energy to the deltas, and its delta to any delta-deltas.
    c0 : bool, default=False
        Whether to append the band's mean-normalized log energy.
    normalization : {"mean", "variance", "warp", None} or float, default="mean"
        "mean" is cepstral mean normalization (CMN), which removes a fixed channel; a float subtracts
        that fraction of the mean. "variance" also scales every feature to unit variance (CMVN). "warp" is
        feature warping to a standard normal distribution in a sliding window of 3 s.
    speech_only : bool, default=True
        Whether to drop the frames that the energy VAD marks as non-speech.
    max_duration : float, default=3600.0
        The maximum duration of a recording, in seconds. A longer one raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads, or of jobs on the backend selected by ``joblib.parallel_config``.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers()
    >>> SubbandMFCC().transform(X)[0].frames.shape[1:]
    (4, 7)
    """

    def __init__(
        self,
        sample_rate: int | None = None,
        n_bands: int = 4,
        n_mels: int = 24,
        n_mfcc: int = 3,
        *,
        frame_length: float = 0.0256,
        hop_length: float = 0.0128,
        fmin: float = 0.0,
        fmax: float | None = None,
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
        self.n_bands = n_bands
        self.n_mels = n_mels
        self.n_mfcc = n_mfcc
        self.frame_length = frame_length
        self.hop_length = hop_length
        self.fmin = fmin
        self.fmax = fmax
        self.preemphasis = preemphasis
        self.deltas = deltas
        self.delta_deltas = delta_deltas
        self.energy = energy
        self.c0 = c0
        self.normalization = normalization
        self.speech_only = speech_only
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    def filter_edges(self) -> np.ndarray:
        """Return the ``n_mels + 2`` edges of the filters in Hz. Filter i runs from edge i to i + 2."""
        nyquist = self.effective_sample_rate / 2
        fmax = nyquist if self.fmax is None else self.fmax
        check_range(fmax, "fmax", 0, nyquist, "right")
        check_range(self.fmin, "fmin", 0, fmax, "left")
        return np.geomspace(700 + self.fmin, 700 + fmax, self.n_mels + 2) - 700

    def band_edges(self) -> np.ndarray:
        """Return the ``n_bands + 1`` edges of the bands in Hz. Inner edges are filter crossovers."""
        edges = self.filter_edges()
        midpoints = (edges[:-1] + edges[1:]) / 2
        filters_per_band = self.n_mels // self.n_bands
        return np.array([edges[0], *midpoints[filters_per_band:-1:filters_per_band], edges[-1]])

    def _design_filters(self, frame_size: int) -> FilterDesign:
        for name in ["n_bands", "n_mels", "n_mfcc"]:
            check_count(getattr(self, name), name)
        filters_per_band, remainder = divmod(self.n_mels, self.n_bands)
        if remainder:
            raise ValueError(f"n_mels={self.n_mels} must be a multiple of n_bands={self.n_bands}.")
        if self.n_mfcc >= filters_per_band:
            raise ValueError(
                f"n_mfcc={self.n_mfcc} must be less than n_mels // n_bands = {filters_per_band}."
            )
        frequencies = np.fft.rfftfreq(compute_fft_size(frame_size), 1 / self.effective_sample_rate)
        edges = self.filter_edges()
        filters = np.array([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(self.n_mels)])
        if not filters.any(axis=1).all():
            raise ValueError(
                f"With n_mels={self.n_mels}, some filters are empty: they fall between the FFT's bins. "
                "Use fewer filters or a longer frame_length."
            )
        angles = (
            np.pi
            / filters_per_band
            * np.outer(np.arange(filters_per_band) + 0.5, np.arange(1, self.n_mfcc + 1))
        )
        cosines = np.sqrt(2 / filters_per_band) * np.cos(angles)
        # The mean of each band's filters is prepended. The transform passes it through as the log energy.
        bands = filters.reshape(self.n_bands, filters_per_band, -1)
        filterbank = np.concatenate([bands.mean(axis=1, keepdims=True), bands], axis=1)
        return FilterDesign(
            weights=filterbank.reshape(-1, len(frequencies)),
            n_bands=int(self.n_bands),
            n_cepstra=self.n_mfcc,
            transform=block_diag(1, cosines.T),
        )
