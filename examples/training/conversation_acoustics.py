"""Render scheduled utterances through a room, microphones, noise and a transmission channel."""

from dataclasses import replace
from typing import Literal

import numpy as np
import synthetic_sounds as sounds
from conversation_speakers import SPECTRUM_SIZE, Speaker
from conversation_turns import Utterance
from manifest import SAMPLE_RATE
from numpy.random import Generator
from scipy import fft, signal
from synthetic_sounds import draw_log_uniform, normalize_level

from skspeaker.augment import Channel
from skspeaker.augment._channel import CODECS, make_random_gain_curve

#: "headset": a mix of close microphones. "room": one microphone at a table. "far": one distant microphone.
#: "telephone": a line for each speaker, and one narrowband codec.
type Setting = Literal["headset", "room", "far", "telephone"]

#: The ranges of the RT60 in seconds, the direct-to-reverberant ratio in dB and the SNR in dB.
SETTINGS: dict[Setting, tuple[tuple[float, float], ...]] = {
    "headset": ((0.15, 0.7), (6, 28), (15, 45)),
    "room": ((0.2, 0.7), (-1, 10), (12, 35)),
    "far": ((0.3, 0.9), (-8, 2), (6, 28)),
    "telephone": ((0.15, 0.6), (5, 28), (14, 40)),
}
SPEAKER_LEVEL_STD_DB = 3
FREQUENCIES = fft.rfftfreq(SPECTRUM_SIZE, 1 / SAMPLE_RATE)
_LOW_BAND_FILTER = signal.butter(1, 1500, fs=SAMPLE_RATE)
_TELEPHONE_GAINS = ((1 + (280 / (FREQUENCIES + 1)) ** 8) * (1 + (FREQUENCIES / 3500) ** 40)) ** -0.5


def make_room_response(rng: Generator, rt60: float, direct_ratio_db: float) -> np.ndarray:
    """Return a direct path, early reflections, and a tail whose high frequencies decay faster."""
    times = np.arange(round(0.8 * rt60 * SAMPLE_RATE)) / SAMPLE_RATE
    decay, noise = 10 ** (-3 * times / rt60), rng.standard_normal(len(times))
    low_band = signal.lfilter(*_LOW_BAND_FILTER, noise)
    tail = (low_band * decay + (noise - low_band) * decay**1.4) * (times > rng.uniform(0.002, 0.015))
    reflection_indices = rng.integers(SAMPLE_RATE // 1000, SAMPLE_RATE // 25, 8)
    tail[reflection_indices] += rng.normal(0, 0.3 * rng.random(), 8) * np.linalg.norm(tail)
    response = tail * 10 ** (-direct_ratio_db / 20) / np.linalg.norm(tail)
    response[0] = 1
    return response / np.linalg.norm(response)


def make_speaker_responses(rng: Generator, speakers: list[Speaker], setting: Setting) -> list[np.ndarray]:
    """Return the impulse response from each speaker's clips to the mixture, including their level."""
    rt60_range, ratio_range, _ = SETTINGS[setting]
    rt60, ratio_db = rng.uniform(*rt60_range), rng.uniform(*ratio_range)
    mean_spectrum_db = np.mean([speaker.spectrum_db for speaker in speakers], axis=0)
    responses = []
    for speaker in speakers:
        if setting in ("room", "far"):
            # The clips come from different microphones. Matching their spectra removes most of that cue.
            gains = 10 ** (0.8 * (mean_spectrum_db - speaker.spectrum_db).clip(-15, 15) / 20)
        else:
            gains = make_random_gain_curve(rng, FREQUENCIES, 2, 6)
        if setting == "telephone":
            rt60, ratio_db = rng.uniform(*rt60_range), rng.uniform(*ratio_range)
            gains *= _TELEPHONE_GAINS
        powers = 10 ** (speaker.spectrum_db / 10)
        gains *= (
            10 ** (rng.normal(0, SPEAKER_LEVEL_STD_DB) / 20) / np.average(gains**2, weights=powers) ** 0.5
        )
        taps = fft.fftshift(fft.irfft(gains)) * np.hanning(SPECTRUM_SIZE)
        room_response = make_room_response(rng, rt60, ratio_db + rng.normal(0, 2))
        responses.append(signal.fftconvolve(room_response, taps).astype(np.float32))
    return responses


def draw_background(rng: Generator, noises: list[np.ndarray], n_samples: int) -> np.ndarray:
    """Return stationary noise, recorded noise or music at unit level, looped to `n_samples`."""
    kind = rng.random()
    if kind < 0.3 and noises:
        noise = noises[rng.integers(len(noises))]
        source = np.roll(noise, rng.integers(len(noise)))[:n_samples]
    elif kind > 0.95:
        source = sounds.synthesize_music(rng, 8 * SAMPLE_RATE)
    else:
        source = sounds.synthesize_noise(rng, 8 * SAMPLE_RATE)
    return np.resize(normalize_level(source).astype(np.float32), n_samples)


def add_sound_events(rng: Generator, mixture: np.ndarray) -> None:
    """Add breaths, rustling and knocks, in place."""
    for _ in range(rng.poisson(draw_log_uniform(rng, 0.02, 0.4) * len(mixture) / SAMPLE_RATE)):
        synthesize = sounds.synthesize_turbulence if rng.random() < 0.6 else sounds.synthesize_impacts
        sound = normalize_level(synthesize(rng, int(rng.integers(3, 13)) * SAMPLE_RATE // 10))
        sound = sound * signal.windows.tukey(len(sound), 0.5) * draw_log_uniform(rng, 0.02, 0.6)
        target = mixture[rng.integers(len(mixture)) :][: len(sound)]
        target += sound[: len(target)]


def draw_channel(rng: Generator, setting: Setting, codec_probability: float) -> Channel:
    """Return the microphone response, the clipping and the codec that all speakers share."""
    channel = replace(Channel.from_random(rng), impulse_response=None, noise=None, codec=None)
    if setting == "telephone":
        channel = replace(channel, frequency_response=_TELEPHONE_GAINS)
    elif rng.random() < 0.6:  # most recordings have the full bandwidth
        channel = replace(channel, frequency_response=make_random_gain_curve(rng, FREQUENCIES, 3, 8))
    if rng.random() < codec_probability:
        codecs = [codec for codec in CODECS if (codec.sample_rate < SAMPLE_RATE) == (setting == "telephone")]
        codec = codecs[rng.integers(len(codecs))]
        channel = replace(channel, codec=codec, bit_rate=int(rng.choice(codec.bit_rates)))
    return channel


def render_conversation(
    rng: Generator,
    utterances: list[Utterance],
    speakers: list[Speaker],
    noises: list[np.ndarray],
    *,
    n_samples: int,
    setting: Setting,
    codec_probability: float,
) -> np.ndarray:
    """Return the float32 mixture, with a peak of 0.7."""
    responses, delay = make_speaker_responses(rng, speakers, setting), SPECTRUM_SIZE // 2
    mixture = np.zeros(n_samples, np.float32)
    for index, start, waveform in utterances:
        wet = signal.fftconvolve(waveform, responses[index])[delay : delay + n_samples - start]
        mixture[start : start + len(wet)] += wet
    add_sound_events(rng, mixture)
    mixture += draw_background(rng, noises, n_samples) * 10 ** (-rng.uniform(*SETTINGS[setting][2]) / 20)
    mixture = draw_channel(rng, setting, codec_probability)(mixture, rng)
    return mixture * (0.7 / np.abs(mixture).max())
