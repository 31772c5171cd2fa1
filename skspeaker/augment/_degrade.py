"""A transformer that degrades recordings, for testing and training under noise."""

import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Waveform
from skspeaker.audio import (
    DEFAULT_SAMPLE_RATE,
    MAX_DURATION,
    RecordingLike,
    Recordings,
    as_recordings,
    decode_recordings,
    is_raw_array,
    is_single_recording,
)
from skspeaker.augment._filters import check_band, check_rt60, limit_band, reverberate
from skspeaker.augment._noise import (
    add_coloured_noise,
    add_narrowband_noise,
    add_noise_segment,
    check_center_frequency,
    check_snr,
    load_noise,
)
from skspeaker.augment._perturbation import (
    ValueOrRange,
    change_pitch,
    change_speed,
    check_value_or_range,
    sample_parameter,
)
from skspeaker.base import ListOutputMixin, StatelessTransformer
from skspeaker.utils import check_count, check_option, check_range

_NOISE_EXPONENTS = {"white": 0.0, "pink": 1.0, "brown": 2.0}
_NOISE_NAMES = ["narrowband", *_NOISE_EXPONENTS]


def make_content_rng(samples: np.ndarray, random_state: int) -> np.random.Generator:
    """Return a generator seeded by a checksum of `samples`, so that it is independent of batch order.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
    random_state : int
        A non-negative seed, which is combined with the checksum.

    Returns
    -------
    rng : numpy.random.Generator

    Examples
    --------
    >>> samples = np.arange(100.0)
    >>> make_content_rng(samples, 0).random() == make_content_rng(samples.copy(), 0).random()
    True
    """
    check_count(random_state, "random_state", 0)
    checksum = zlib.crc32(np.ascontiguousarray(samples, dtype="<f4").data)
    return np.random.default_rng([checksum, len(samples), random_state])


class Degrade(ListOutputMixin, StatelessTransformer):
    """Audio augmentation: speed and pitch perturbation, then reverberation, noise and band limiting.

    As the first step of a pipeline, it allows enrollment on clean speech and testing on degraded speech.
    The output for a recording is independent of its batch. The transformer is stateless.

    Parameters
    ----------
    noise : {"narrowband", "white", "pink", "brown"}, recording or list of recordings, optional
        A noise type, or noise recordings. Each input gets a random segment of a random noise recording.
    snr : float, default=10.0
        The signal-to-noise ratio in dB, over the whole recording and before band limiting.
    centre : float, default=1250.0
        The center frequency of narrowband noise, in Hz. The bandwidth is 400 Hz.
    band : (float, float), optional
        The passband, in Hz. The telephone band is ``(300, 3400)``.
    rt60 : float, optional
        The reverberation time in seconds. The reverberation is 5 dB below the direct sound.
    speed : float or (float, float), optional
        The tempo factor, from 0.25 to 4. The pitch is preserved. A pair is a range, which is sampled
        uniformly for each recording.
    pitch : float or (float, float), optional
        The pitch shift in semitones, from -12 to 12, or a range as for `speed`. The duration is preserved.
        The formants also shift, so two semitones change the speaker identity. `speed` and `pitch` use
        librosa's phase vocoder, which adds slight reverberation artifacts.
    apply : {"predict", "fit", "both"}, default="predict"
        With "predict", `transform` degrades and `fit_transform` leaves recordings clean.
        "fit" is the reverse.
    sample_rate : int, optional
        The sample rate of the output and of raw arrays, in Hz. Without it, the output is at 16 kHz, and a
        raw array raises an error.
    max_duration : float, default=3600.0
        The maximum duration, in seconds. Longer recordings raise `UnusableRecording`.
    random_state : int, default=0
        The seed of all random draws, which is combined with a checksum of each recording.

    Examples
    --------
    >>> tone = np.sin(np.arange(16000) / 10)
    >>> [(noisy, rate)] = Degrade("pink", snr=20).transform([(tone, 16000)])
    >>> round(float(tone.var() / (noisy - tone).var())), rate
    (100, 16000)
    >>> [(faster, rate)] = Degrade(speed=1.25).transform([(tone, 16000)])
    >>> len(faster) / rate
    0.8
    """

    def __init__(
        self,
        noise: RecordingLike | Recordings | None = None,
        *,
        snr: float = 10.0,
        centre: float = 1250.0,
        band: tuple[float, float] | None = None,
        rt60: float | None = None,
        speed: ValueOrRange | None = None,
        pitch: ValueOrRange | None = None,
        apply: str = "predict",
        sample_rate: int | None = None,
        max_duration: float = MAX_DURATION,
        random_state: int = 0,
    ) -> None:
        self.noise = noise
        self.snr = snr
        self.centre = centre
        self.band = band
        self.rt60 = rt60
        self.speed = speed
        self.pitch = pitch
        self.apply = apply
        self.sample_rate = sample_rate
        self.max_duration = max_duration
        self.random_state = random_state

    @property
    def _output_rate(self) -> int:
        return DEFAULT_SAMPLE_RATE if self.sample_rate is None else self.sample_rate

    def fit(self, X: Recordings, y: ArrayLike | None = None) -> Self:
        """Check the parameters. `X` and `y` are ignored."""
        self._check_parameters()
        return self

    def transform(self, X: Recordings) -> list[Waveform]:
        """Decode test recordings, and degrade them unless ``apply="fit"``.

        Parameters
        ----------
        X : list of n_recordings recordings

        Returns
        -------
        recordings : list of n_recordings (samples, rate) pairs
        """
        return self._transform(X, degrade=self.apply != "fit")

    def transform_enrolment(self, X: Recordings) -> list[Waveform]:
        """Decode enrollment recordings, and degrade them unless ``apply="predict"``.

        Parameters
        ----------
        X : list of n_recordings recordings

        Returns
        -------
        recordings : list of n_recordings (samples, rate) pairs
        """
        return self._transform(X, degrade=self.apply != "predict")

    def fit_transform(self, X: Recordings, y: ArrayLike | None = None) -> list[Waveform]:
        """Call `transform_enrolment`. The result differs from ``fit(X).transform(X)``."""
        return self.transform_enrolment(X)

    def _transform(self, X: Recordings, *, degrade: bool) -> list[Waveform]:
        self._check_parameters()
        sources = as_recordings(X)
        noise_sources = self._get_noise_sources() if degrade else []
        noises = [load_noise(source, self._output_rate, self.max_duration) for source in noise_sources]
        waveforms = decode_recordings(sources, self._output_rate, self.max_duration, self.sample_rate)
        return (
            [(self._degrade(samples, noises), rate) for samples, rate in waveforms] if degrade else waveforms
        )

    def _degrade(self, samples: np.ndarray, noises: list[np.ndarray]) -> np.ndarray:
        rate, rng = self._output_rate, make_content_rng(samples, self.random_state)
        if self.speed is not None:
            samples = change_speed(samples, rate, sample_parameter(self.speed, rng))
        if self.pitch is not None:
            samples = change_pitch(samples, rate, sample_parameter(self.pitch, rng))
        if self.rt60 is not None:
            samples = reverberate(samples, rate, rt60=self.rt60, random_state=rng)
        if noises:
            samples = add_noise_segment(samples, noises[rng.integers(len(noises))], self.snr, rng)
        elif self.noise == "narrowband":
            samples = add_narrowband_noise(samples, rate, centre=self.centre, snr=self.snr, random_state=rng)
        elif isinstance(self.noise, str):
            exponent = _NOISE_EXPONENTS[self.noise]
            samples = add_coloured_noise(samples, rate, exponent=exponent, snr=self.snr, random_state=rng)
        if self.band is not None:
            low, high = self.band
            samples = limit_band(samples, rate, low=low, high=high)
        return samples

    def _get_noise_sources(self) -> list[RecordingLike]:
        """Return the recordings in `noise`, or an empty list if it is None or a noise type."""
        noise = self.noise
        if noise is None or (isinstance(noise, str) and noise in _NOISE_NAMES):
            return []
        message = f"noise must be one of {_NOISE_NAMES}, a recording or a list of recordings"
        if isinstance(noise, str) and not Path(noise).exists():
            raise ValueError(f"{message}, but there is no file {noise!r}.")
        try:
            return [noise] if is_single_recording(noise) else as_recordings(noise)
        except ValueError as error:
            raise ValueError(f"{message}. {error}") from error

    def _check_parameters(self) -> None:
        if all(value is None for value in [self.noise, self.band, self.rt60, self.speed, self.pitch]):
            raise ValueError("At least one of noise, band, rt60, speed and pitch must be set; all are None.")
        check_option(self.apply, "apply", ["predict", "fit", "both"])
        check_range(self._output_rate, "sample_rate", 1)
        check_snr(self.snr)
        # A Generator is not accepted, because its draws would depend on the batch order.
        check_count(self.random_state, "random_state", 0)
        noise_sources = self._get_noise_sources()
        if self.sample_rate is None and any(map(is_raw_array, noise_sources)):
            raise ValueError("The sample rate of noise is unknown. Pass (samples, rate), or set sample_rate.")
        if not noise_sources and self.noise == "narrowband":
            check_center_frequency(self.centre, self._output_rate)
        if self.band is not None:
            if np.shape(self.band) != (2,):
                raise ValueError(f"band must be a (low, high) pair in Hz, got {self.band!r}.")
            check_band(*self.band, self._output_rate)
        if self.rt60 is not None:
            check_rt60(self.rt60)
        if self.speed is not None:
            check_value_or_range(self.speed, "speed", 0.25, 4)
        if self.pitch is not None:
            check_value_or_range(self.pitch, "pitch", -12, 12)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"speed": None, "pitch": None} | state)  # format 1 has neither
