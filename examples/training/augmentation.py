"""Simulate channels on batches of crops, on the default torch device. Nothing here waits for the GPU.

Each `GROUP_SIZE` consecutive crops share one channel: its room, kind of noise, filters and clipping.
"""

import math

import torch
from network import SAMPLE_RATE
from torch import Tensor
from torch.nn import functional

GROUP_SIZE = 8


def compute_rms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=1, keepdim=True) / x.shape[1] ** 0.5 + 1e-9


def draw_uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count, 1)


def draw_log_uniform(count: int, low: float, high: float) -> Tensor:
    return draw_uniform(count, math.log(low), math.log(high)).exp()


def convert_db_to_gain(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 20)).exp()


def draw_flags(count: int, probability: float) -> Tensor:
    return torch.rand(count, 1) < probability


def expand_groups(x: Tensor) -> Tensor:
    """Repeat each row `GROUP_SIZE` times. `repeat_interleave` may wait for the GPU."""
    return x[:, None].expand(len(x), GROUP_SIZE, *x.shape[1:]).flatten(0, 1)


def make_impulse_responses(count: int = 4096, length: int = 9600) -> Tensor:
    """An exponential tail that decays faster at high frequencies, mixed with sparse early reflections."""

    def draw(low: float, high: float) -> Tensor:
        return draw_uniform(count, low, high)

    t, frequencies = torch.arange(length) / SAMPLE_RATE, torch.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    rt60, noise = torch.exp(draw(math.log(0.08), 0.0)), torch.randn(count, length)
    low = torch.fft.irfft(torch.fft.rfft(noise) / (1 + (frequencies / draw(500, 3000)) ** 2))
    tail = low * 10 ** (-3 * t / rt60) + draw(0.3, 1) * (noise - low) * 10 ** (-3 * t / (rt60 * draw(0.4, 1)))
    tail = functional.normalize(tail * (t > draw(0.001, 0.015)))
    is_reflection = torch.rand(count, length) < draw(0.002, 0.02)
    early = functional.normalize(
        torch.randn(count, length) * is_reflection * torch.exp(-t / draw(0.005, 0.03))
    )
    early_fraction = draw(0, 1) ** 2
    responses = ((1 - early_fraction).sqrt() * tail + early_fraction.sqrt() * early) * 10 ** (
        -draw(-5, 16) / 20
    )
    responses[:, 0] = 1
    return responses


def draw_equalizers(frequencies: Tensor, strengths_db: Tensor) -> Tensor:
    """Return smooth random gains, of shape (len(strengths_db), len(frequencies))."""
    position, orders = torch.log1p(frequencies / 500) / math.log1p(8000 / 500), torch.arange(1, 17.0)
    gains = (torch.randn(len(strengths_db), 16) / orders**0.9) @ torch.cos(
        math.pi * orders[:, None] * position
    )
    return convert_db_to_gain(strengths_db * gains)


def draw_passbands(frequencies: Tensor, is_degraded: Tensor) -> Tensor:
    """Return Butterworth magnitudes: telephone bands, other band limits, and a few of under 3.2 kHz."""
    n = len(is_degraded)
    is_telephone = draw_flags(n, 0.15) & is_degraded
    low = 1 + (draw_flags(n, 0.35) & is_degraded) * draw_uniform(n, 50, 350)
    low = torch.where(is_telephone, draw_uniform(n, 200, 400), low)
    high = torch.where(draw_flags(n, 0.2) & is_degraded, draw_uniform(n, 3800, 7500), 1e5)
    high = torch.where(is_telephone, draw_uniform(n, 3200, 3900), high)
    high = torch.where(draw_flags(n, 0.05) & is_degraded, draw_uniform(n, 1500, 3200), high)
    high_pass = 1 + (low / (frequencies + 1)) ** draw_log_uniform(n, 2, 32)
    low_pass = 1 + (frequencies / high) ** draw_log_uniform(n, 8, 96)
    return high_pass.rsqrt() * low_pass.rsqrt()


class Augmenter:
    """Applies rooms, noise, background talkers, equalizers, band limits and clipping."""

    def __init__(self, noise: Tensor) -> None:
        self.noise, self.impulse_responses = noise, make_impulse_responses()

    def degrade(self, spectra: Tensor, interferers: Tensor, degraded_fraction: float) -> Tensor:
        """Map the spectra of crops to waveforms. `interferers` holds one crop of another speaker for each."""
        n, length = len(spectra) // GROUP_SIZE, interferers.shape[1]
        frequencies = torch.arange(spectra.shape[1]) * (SAMPLE_RATE / length)
        is_degraded = draw_flags(n, degraded_fraction)
        speech = torch.fft.irfft(spectra, length)
        speech = speech / compute_rms(speech)
        noise = self._draw_noise_spectra(speech, frequencies)
        noise_gain = (draw_flags(n, 0.6) & is_degraded) * convert_db_to_gain(-draw_uniform(n, 3, 30))

        # A VAD keeps the pauses in which a background talker is audible, so the target pauses here too.
        talker_gain = expand_groups(
            (draw_flags(n, 0.15) & is_degraded) * convert_db_to_gain(-draw_uniform(n, 5, 20))
        )
        pause_length = (talker_gain > 0) * draw_uniform(len(speech), -0.3, 0.4) * length
        distances = (torch.arange(length) - draw_uniform(len(speech), 0, length)).abs()
        speech = speech * ((distances - pause_length / 2) / 160 + 1).clamp(0, 1)
        spectra = torch.fft.rfft(speech + interferers * (talker_gain / compute_rms(interferers)))

        rooms = torch.fft.rfft(
            self.impulse_responses[torch.randint(len(self.impulse_responses), (n,))], length
        )
        has_room = (draw_flags(n, 0.5) & is_degraded).float()
        spectra = spectra * expand_groups(rooms * has_room + (1 - has_room))
        spectra = spectra / compute_rms(spectra) + noise * expand_groups(noise_gain)
        equalizers = draw_equalizers(frequencies, draw_uniform(n, 0, 1) * (1.5 + 4.5 * is_degraded))
        waveforms = torch.fft.irfft(
            spectra * expand_groups(draw_passbands(frequencies, is_degraded) * equalizers), length
        )
        waveforms = waveforms / compute_rms(waveforms)
        limit = expand_groups(torch.where(draw_flags(n, 0.12) & is_degraded, draw_uniform(n, 0.7, 4), 1e3))
        is_hard = expand_groups(draw_flags(n, 0.5))
        waveforms = torch.where(
            is_hard, waveforms.clamp(-limit, limit), limit * torch.tanh(waveforms / limit)
        )
        return waveforms + 1e-4 * torch.randn_like(waveforms)

    def _draw_noise_spectra(self, speech: Tensor, frequencies: Tensor) -> Tensor:
        """Recorded noise, babble, colored noise, narrowband noise or hum, at unit RMS."""
        (batch_size, length), n = speech.shape, len(speech) // GROUP_SIZE
        starts = expand_groups(torch.randint(len(self.noise) - length - 48000, (n, 1)))
        recorded = self.noise[starts + torch.randint(48000, (batch_size, 1)) + torch.arange(length)].float()
        babble = sum(speech.roll((7 * k + 3, 1777 * k), (0, 1)) for k in range(1, 6))
        kind, white = draw_uniform(n, 0, 1), torch.randn(batch_size, length)
        noise = torch.where(expand_groups(kind < 0.58), babble, white)
        noise = torch.where(expand_groups(kind < 0.48), recorded + 0.01 * white, noise)
        colored = (frequencies + 60) ** -draw_uniform(n, 0, 1.1)
        centers = draw_log_uniform(n, 200, 4500)
        narrowband = 1 / (1 + ((frequencies - centers) / draw_uniform(n, 60, 500)) ** 8)
        harmonics = frequencies / draw_uniform(n, 45, 250)
        hum = colored * torch.exp(-(((harmonics - harmonics.round()) / 0.03) ** 2))
        envelope = torch.where(kind < 0.83, colored, torch.where(kind < 0.95, narrowband, hum))
        envelope = torch.where(kind < 0.58, 1.0, envelope) * draw_equalizers(
            frequencies, draw_uniform(n, 0, 8)
        )
        noise = torch.fft.rfft(noise) * expand_groups(envelope * (frequencies > 40))
        return noise / compute_rms(noise)
