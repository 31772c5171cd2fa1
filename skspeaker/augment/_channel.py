"""Channel simulation: room response, noise, microphone response, clipping and codec."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import soxr
from scipy import fft

from skspeaker.audio import load_audio

SAMPLE_RATE = 16000
_IMPULSE_RESPONSE_SECONDS = 0.5
_FAST_ENCODER_OPTIONS = {"libopus": {"compression_level": "3"}, "aac": {"aac_coder": "fast"}}


class Codec(NamedTuple):
    """An FFmpeg encoder, and a container that records its delay."""

    encoder: str
    container: str
    sample_rate: int
    bit_rates: tuple[int, ...]

    def transmit(self, samples: np.ndarray, bit_rate: int) -> np.ndarray:
        """Encode and decode samples at `SAMPLE_RATE`, preserving the length."""
        import av

        resampled = soxr.resample(samples * (0.7 / np.abs(samples).max()), SAMPLE_RATE, self.sample_rate)
        frame = av.AudioFrame.from_ndarray(resampled[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = self.sample_rate, 0
        file, options = io.BytesIO(), _FAST_ENCODER_OPTIONS.get(self.encoder, {})
        with av.open(file, "w", format=self.container) as container:
            stream = container.add_stream(self.encoder, self.sample_rate, options, layout="mono")
            assert isinstance(stream, av.AudioStream)
            stream.codec_context.bit_rate = bit_rate
            container.mux(stream.encode(frame) + stream.encode(None))
        decoded = load_audio(file.getvalue(), SAMPLE_RATE)[: len(samples)]
        return np.pad(decoded, (0, len(samples) - len(decoded)))


CODECS = (
    Codec("libopus", "ogg", 16000, (6000, 8000, 10000, 12000, 16000, 24000)),
    Codec("libopus", "ogg", 8000, (6000, 8000, 12000)),
    Codec("libmp3lame", "mp3", 16000, (16000, 24000, 32000, 48000)),
    Codec("aac", "mp4", 16000, (12000, 16000, 24000, 32000)),
    Codec("g722", "wav", 16000, (64000,)),
    Codec("g726", "wav", 8000, (16000, 24000, 32000)),
    Codec("pcm_alaw", "wav", 8000, (64000,)),
)


@dataclass(frozen=True)
class Channel:
    """A simulated recording channel. The stages apply in field order, and None disables a stage."""

    impulse_response: np.ndarray | None = None  #: room impulse response
    noise: np.ndarray | None = None  #: noise samples, from which a random segment is added
    snr: float = np.inf  #: in dB
    frequency_response: np.ndarray | None = None  #: linear gains from 0 Hz to the Nyquist frequency
    clipping_level: float | None = None  #: as a fraction of the peak amplitude
    codec: Codec | None = None
    bit_rate: int = 0

    @classmethod
    def from_random(cls, rng: np.random.Generator, noises: Sequence[np.ndarray] = ()) -> Self:
        """Sample a random channel. Additive noise comes from `noises`, if given, with probability 0.5."""
        noise = None
        if rng.random() < 0.45:
            is_recorded = len(noises) > 0 and rng.random() < 0.5
            noise = (
                noises[int(rng.integers(len(noises)))]
                if is_recorded
                else make_stationary_noise(rng, 4 * SAMPLE_RATE)
            )
        codec = CODECS[rng.integers(len(CODECS))]
        return cls(
            impulse_response=_make_room_response(rng) if rng.random() < 0.35 else None,
            noise=noise,
            snr=rng.uniform(6, 30),
            frequency_response=_make_microphone_response(rng) if rng.random() < 0.7 else None,
            clipping_level=10 ** rng.uniform(-1.1, -0.2) if rng.random() < 0.12 else None,
            codec=codec if rng.random() < 0.35 else None,
            bit_rate=int(rng.choice(codec.bit_rates)),
        )

    def __call__(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply the channel to float32 samples at `SAMPLE_RATE`. `rng` selects the noise segment."""
        if self.impulse_response is not None:
            samples = _apply_fir_filter(samples, self.impulse_response)
        if self.noise is not None:
            start = rng.integers(len(self.noise))
            noise_segment = self.noise.take(np.arange(start, start + len(samples)), mode="wrap")
            gain = samples.std() / max(noise_segment.std(), 1e-9) * 10 ** (-self.snr / 20)
            samples = samples + np.float32(gain) * noise_segment
        if self.frequency_response is not None:
            delay = len(self.frequency_response) - 1
            taps = fft.fftshift(fft.irfft(self.frequency_response)) * np.hanning(2 * delay)
            samples = _apply_fir_filter(samples, taps.astype(np.float32), delay)
        if self.clipping_level is not None:
            limit = np.float32(self.clipping_level * np.abs(samples).max())
            samples = samples.clip(-limit, limit)
        return samples if self.codec is None else self.codec.transmit(samples, self.bit_rate)


def make_stationary_noise(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return `length` samples of periodic noise with a broadband, narrowband or harmonic spectrum."""
    frequencies = fft.rfftfreq(length, 1 / SAMPLE_RATE)
    gains = make_random_gain_curve(rng, frequencies, 6, 10) * (1 + frequencies / 200) ** -rng.uniform(
        -0.25, 1.25
    )
    type_draw = rng.random()
    if type_draw < 0.25:
        center, half_width = np.exp(rng.uniform(np.log(200), np.log(5000))), rng.uniform(50, 500)
        gains = 1 / (1 + ((frequencies - center) / half_width) ** 8)
    elif type_draw < 0.45:
        spacing = int(frequencies.searchsorted(rng.uniform(45, 400)))
        gains[spacing::spacing] *= np.sqrt(spacing) * rng.uniform(0.5, 5)
    spectrum = gains * (rng.standard_normal(len(frequencies)) + 1j * rng.standard_normal(len(frequencies)))
    return fft.irfft(spectrum * (frequencies > 20), length).astype(np.float32)


def _make_room_response(rng: np.random.Generator) -> np.ndarray:
    """Return a room impulse response: direct path, early reflections and a frequency-dependent decay."""
    times = np.arange(round(_IMPULSE_RESPONSE_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
    decay = 10 ** (-3 * times / rng.uniform(0.15, 0.9))
    high_band = rng.standard_normal(len(times)) * decay ** rng.uniform(1, 1.8)
    low_band = np.convolve(rng.standard_normal(len(times)), np.hanning(11) / 5, "same") * decay
    reverberation = (high_band + rng.uniform(0, 2) * low_band) * (times > rng.uniform(0.002, 0.02))
    reflection_indices = rng.integers(SAMPLE_RATE // 1000, SAMPLE_RATE // 30, 6)
    reverberation[reflection_indices] += (
        rng.normal(0, 0.3, len(reflection_indices)) * rng.random() * np.linalg.norm(reverberation)
    )
    response = reverberation * 10 ** (rng.uniform(-14, 4) / 20) / np.linalg.norm(reverberation)
    response[0] = 1
    return response.astype(np.float32)


def _make_microphone_response(rng: np.random.Generator) -> np.ndarray:
    """Return a frequency response: smooth gain, resonances, and optional high-pass and low-pass filters."""
    frequencies = np.linspace(1, SAMPLE_RATE / 2, 257)
    gains = make_random_gain_curve(rng, frequencies, 4, 6) * make_random_gain_curve(rng, frequencies, 1.5, 30)
    is_telephone = rng.random() < 0.2
    if is_telephone or rng.random() < 0.25:
        gains /= np.sqrt(1 + (rng.uniform(80, 420) / frequencies) ** (2 * rng.integers(2, 10)))
    if is_telephone or rng.random() < 0.2:
        cutoff = rng.uniform(3000, 4000 if is_telephone else 7500)
        gains /= np.sqrt(1 + (frequencies / cutoff) ** (2 * rng.choice([4, 8, 16, 64])))
    return gains


def make_random_gain_curve(
    rng: np.random.Generator, frequencies: np.ndarray, std_db: float, n_knots: int
) -> np.ndarray:
    """Return linear gains, interpolated between mel-spaced knots drawn from N(0, std_db**2) in dB."""
    mels = np.log1p(frequencies / 700)
    return 10 ** (np.interp(mels, np.linspace(0, mels[-1], n_knots), rng.normal(0, std_db, n_knots)) / 20)


def _apply_fir_filter(samples: np.ndarray, taps: np.ndarray, delay: int = 0) -> np.ndarray:
    from scipy.signal import oaconvolve  # lazy: the import is slower than a verification

    return oaconvolve(samples, taps)[delay : delay + len(samples)]
