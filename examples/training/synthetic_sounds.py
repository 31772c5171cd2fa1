"""Synthesize non-speech sounds for the VAD: animal calls, machines, tones, impacts and music.

Each `synthesize_` function returns `length` samples at an arbitrary level. `length` is a multiple of
`HOP_LENGTH`.
"""

from typing import NamedTuple

import numpy as np
from manifest import HOP_LENGTH, SAMPLE_RATE
from numpy.random import Generator
from scipy import fft, signal
from vocoder import (
    FREQUENCIES,
    apply_envelope,
    draw_white_noise,
    synthesize_pulses,
    upsample_track,
    warp_envelope,
)

CONTROL_HOP = 40  #: samples per value of a control track
CONTROL_RATE = SAMPLE_RATE // CONTROL_HOP
FRAME_STRIDE = HOP_LENGTH // CONTROL_HOP

type Range = tuple[float, float]


class CallType(NamedTuple):
    """The ranges of one kind of animal call, from which each animal's parameters are drawn."""

    weight: float  #: the relative frequency in training
    duration: Range  #: of one call, in seconds
    gap: Range  #: between calls, in seconds
    f0: Range  #: in Hz
    f0_excursion: Range  #: the extent of the contour, in natural log units
    formant_spacing: Range  #: in Hz; about 1,000 for an adult human
    jitter: Range  #: from about 0.1 the voice is chaotic
    noise: Range  #: the amplitude of aspiration, relative to the pulses
    tilt_db: Range = (3, 15)  #: the attenuation per octave above the spectral peak
    tremolo_probability: float = 0.15


# fmt: off
CALL_TYPES = {
    "bark": CallType(
        5, duration=(0.09, 0.35), gap=(0.06, 0.7), f0=(220, 900), f0_excursion=(0.15, 0.9),
        formant_spacing=(550, 1600), jitter=(0.01, 0.2), noise=(0.1, 1.5),
    ),
    "woof": CallType(
        2, duration=(0.12, 0.4), gap=(0.1, 0.8), f0=(110, 400), f0_excursion=(0.2, 0.9),
        formant_spacing=(450, 1000), jitter=(0.04, 0.3), noise=(0.3, 2), tilt_db=(7, 18),
    ),
    "bleat": CallType(
        4, duration=(0.4, 1.6), gap=(0.2, 1.5), f0=(120, 520), f0_excursion=(0.04, 0.3),
        formant_spacing=(700, 1700), jitter=(0.005, 0.08), noise=(0.05, 0.7), tilt_db=(3, 13),
        tremolo_probability=0.75,
    ),
    "moo": CallType(
        4, duration=(0.7, 3), gap=(0.2, 1.5), f0=(60, 300), f0_excursion=(0.1, 0.7),
        formant_spacing=(330, 1000), jitter=(0.003, 0.05), noise=(0.02, 0.5),
    ),
    "meow": CallType(
        3, duration=(0.35, 1.6), gap=(0.15, 1), f0=(300, 950), f0_excursion=(0.1, 0.6),
        formant_spacing=(1100, 2400), jitter=(0.002, 0.04), noise=(0.02, 0.3),
    ),
    "caw": CallType(
        3, duration=(0.15, 0.6), gap=(0.08, 0.6), f0=(150, 650), f0_excursion=(0.08, 0.5),
        formant_spacing=(1000, 3000), jitter=(0.02, 0.2), noise=(0.1, 1),
    ),
    "quack": CallType(
        3, duration=(0.08, 0.3), gap=(0.04, 0.35), f0=(130, 600), f0_excursion=(0.08, 0.5),
        formant_spacing=(800, 2400), jitter=(0.005, 0.12), noise=(0.05, 0.7), tilt_db=(2, 12),
    ),
    "roar": CallType(
        3, duration=(0.5, 3), gap=(0.1, 1), f0=(35, 260), f0_excursion=(0.1, 0.7),
        formant_spacing=(280, 1000), jitter=(0.04, 0.35), noise=(0.2, 2.5), tilt_db=(5, 16),
        tremolo_probability=0.4,
    ),
    "grunt": CallType(
        3, duration=(0.08, 0.5), gap=(0.04, 0.6), f0=(25, 130), f0_excursion=(0.1, 0.7),
        formant_spacing=(400, 1400), jitter=(0.05, 0.35), noise=(0.1, 1.5),
    ),
    "howl": CallType(
        2, duration=(0.6, 3), gap=(0.1, 1), f0=(230, 1100), f0_excursion=(0.08, 0.7),
        formant_spacing=(600, 2000), jitter=(0.001, 0.015), noise=(0.01, 0.15), tilt_db=(8, 24),
    ),
    "hoot": CallType(
        2, duration=(0.1, 0.6), gap=(0.04, 0.5), f0=(230, 900), f0_excursion=(0.04, 0.4),
        formant_spacing=(500, 1800), jitter=(0.001, 0.03), noise=(0.01, 0.3), tilt_db=(14, 35),
    ),
    "crow": CallType(
        2, duration=(0.15, 1.3), gap=(0.01, 0.12), f0=(380, 950), f0_excursion=(0.05, 0.35),
        formant_spacing=(1000, 2800), jitter=(0.003, 0.08), noise=(0.03, 0.5),
    ),
    "whinny": CallType(
        2, duration=(0.6, 2), gap=(0.1, 0.8), f0=(350, 1600), f0_excursion=(0.3, 1),
        formant_spacing=(600, 1600), jitter=(0.01, 0.1), noise=(0.1, 1), tilt_db=(3, 14),
        tremolo_probability=0.9,
    ),
    "cluck": CallType(
        2, duration=(0.03, 0.14), gap=(0.02, 0.3), f0=(220, 1000), f0_excursion=(0.1, 0.6),
        formant_spacing=(800, 2600), jitter=(0.01, 0.15), noise=(0.05, 0.8),
    ),
    "squeal": CallType(
        3, duration=(0.1, 1.2), gap=(0.04, 0.6), f0=(550, 2500), f0_excursion=(0.1, 0.8),
        formant_spacing=(800, 3000), jitter=(0.003, 0.15), noise=(0.02, 1),
    ),
    "chirp": CallType(
        1, duration=(0.03, 0.4), gap=(0.02, 0.3), f0=(1400, 5000), f0_excursion=(0.1, 0.8),
        formant_spacing=(2000, 5000), jitter=(0.001, 0.02), noise=(0.01, 0.1), tilt_db=(5, 25),
        tremolo_probability=0.4,
    ),
    "croak": CallType(
        2, duration=(0.1, 0.8), gap=(0.05, 0.6), f0=(15, 140), f0_excursion=(0.03, 0.4),
        formant_spacing=(900, 3000), jitter=(0.003, 0.08), noise=(0.01, 0.3), tilt_db=(2, 14),
        tremolo_probability=0.5,
    ),
    "buzz": CallType(
        2, duration=(0.8, 5), gap=(0.02, 0.4), f0=(100, 700), f0_excursion=(0.03, 0.3),
        formant_spacing=(500, 2500), jitter=(0.001, 0.02), noise=(0.02, 0.3),
    ),
    "snort": CallType(
        2, duration=(0.1, 0.9), gap=(0.05, 0.6), f0=(20, 90), f0_excursion=(0.1, 0.6),
        formant_spacing=(500, 1800), jitter=(0.05, 0.3), noise=(1, 10), tilt_db=(2, 12),
        tremolo_probability=0.4,
    ),
}
# fmt: on
CALL_PROBABILITIES = np.array([call_type.weight for call_type in CALL_TYPES.values()], float)
CALL_PROBABILITIES /= CALL_PROBABILITIES.sum()


class CallTracks(NamedTuple):
    """The control tracks of a series of calls, at `CONTROL_RATE`."""

    log_f0: np.ndarray  #: relative to the animal's base f0
    amplitude: np.ndarray
    opening: np.ndarray  #: of the mouth, from 0 to 1
    progress: np.ndarray  #: through the current call, from 0 to 1


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def draw_optional(rng: Generator, probability: float, low: float, high: float) -> float:
    """Return a log-uniform value with `probability`, and otherwise 0."""
    return draw_log_uniform(rng, low, high) if rng.random() < probability else 0.0


def draw_drift(rng: Generator, count: int, knots_per_second: float) -> np.ndarray:
    """Return a piecewise linear random control track of about unit std."""
    n_knots = 2 + int(count / CONTROL_RATE * knots_per_second)
    return np.interp(np.arange(count), np.linspace(0, count, n_knots), rng.normal(size=n_knots))


def draw_equalizer(rng: Generator, std_db: float, n_knots: int) -> np.ndarray:
    """Return gains at `FREQUENCIES`, interpolated between random knots on the mel scale."""
    mels = np.log1p(FREQUENCIES / 700)
    gains_db = np.interp(mels, np.linspace(0, mels[-1], n_knots), rng.normal(0, std_db, n_knots))
    return (10 ** (gains_db / 20)).astype(np.float32)


def apply_equalizer(waveform: np.ndarray, gains: np.ndarray) -> np.ndarray:
    size = fft.next_fast_len(len(waveform) + 256, real=True)
    bin_gains = upsample_track(gains, 16)[np.arange(size // 2 + 1) * (32 * (len(gains) - 1)) // size]
    return fft.irfft(fft.rfft(waveform.astype(np.float32), size) * bin_gains, size)[: len(waveform)]


def normalize_level(waveform: np.ndarray) -> np.ndarray:
    return waveform / (waveform.std() + 1e-9)


def draw_call_type(rng: Generator) -> CallType:
    return list(CALL_TYPES.values())[rng.choice(len(CALL_TYPES), p=CALL_PROBABILITIES)]


def draw_call_tracks(rng: Generator, count: int, call_type: CallType) -> CallTracks:
    """Return `count` values of a series of calls that vary around one shape."""
    duration, gap = draw_log_uniform(rng, *call_type.duration), draw_log_uniform(rng, *call_type.gap)
    if duration * CONTROL_RATE > count > call_type.duration[0] * CONTROL_RATE:
        duration = count / CONTROL_RATE
    excursion, variability = rng.uniform(*call_type.f0_excursion), draw_log_uniform(rng, 0.3, 2)
    skew, flatness = draw_log_uniform(rng, 0.35, 1.6), draw_log_uniform(rng, 0.25, 1.5)
    arch, slope, contour = (
        rng.uniform(-0.1, 1),
        rng.normal(-0.2, 0.45),
        rng.normal(0, 0.25, rng.integers(3, 9)),
    )
    attack, release = draw_log_uniform(rng, 0.03, 0.4), draw_log_uniform(rng, 0.08, 0.9)
    decay, register_jump = draw_optional(rng, 0.4, 0.5, 3), rng.normal(0, 0.4) * (rng.random() < 0.25)
    alternation = rng.normal(0, 0.5) * (rng.random() < 0.15)  # as between inhalation and exhalation
    max_calls = rng.choice([1, 2, 3, 100], p=[0.15, 0.1, 0.1, 0.65])
    tracks, start = np.zeros((4, count)), 0
    for index in range(max_calls):
        size = max(round(duration * rng.lognormal(0, 0.25 * variability) * CONTROL_RATE), 8)
        if start >= count or (index and start + size // 2 > count):
            break
        t = np.linspace(0, 1, size)
        bow = np.sin(np.pi * t ** (skew * rng.lognormal(0, 0.2 * variability))).clip(min=0) ** flatness
        knots = contour + rng.normal(0, 0.12 * variability, len(contour))
        log_f0 = arch * (bow - 0.8) + slope * (t - 0.5) + np.interp(t, np.linspace(0, 1, len(knots)), knots)
        log_f0 = excursion * log_f0 + rng.normal(0, 0.08 * variability) + alternation * (index % 2)
        log_f0 += register_jump * ((t > rng.uniform(0, 0.5)) & (t < rng.uniform(0.6, 1.3)))
        amplitude = np.sin(np.pi / 2 * np.minimum(t / attack, (1 - t) / release).clip(0, 1)) ** 2
        amplitude *= np.exp(-decay * t) * rng.lognormal(0, 0.35 * variability)
        opening = bow * rng.uniform(1 - 0.4 * variability, 1)
        tracks[:, start : start + size] = np.array([log_f0, amplitude, opening, t])[:, : count - start]
        start += size + round(gap * rng.lognormal(0, 0.5 * variability) * CONTROL_RATE)
    log_f0, amplitude, opening, progress = tracks
    log_f0 += draw_log_uniform(rng, 0.005, 0.07) * draw_drift(rng, count, draw_log_uniform(rng, 5, 50))
    amplitude *= np.exp(
        draw_log_uniform(rng, 0.05, 0.5) * draw_drift(rng, count, draw_log_uniform(rng, 4, 50))
    )
    if rng.random() < call_type.tremolo_probability:
        rate = draw_log_uniform(rng, 6, 18 if rng.random() < 0.75 else 60)
        tremolo = np.sin(
            np.cumsum(rate * np.exp(0.15 * draw_drift(rng, count, 6))) * 2 * np.pi / CONTROL_RATE
        )
        log_f0 += draw_log_uniform(rng, 0.01, 0.15) * tremolo
        amplitude *= np.exp(rng.uniform(0.15, 1.1) * tremolo)
    return CallTracks(log_f0, amplitude, opening, progress)


def draw_vocal_tract(rng: Generator, call_type: CallType, f0: float, tracks: CallTracks) -> np.ndarray:
    """Return the spectral envelope of a tube whose formants follow the opening of the mouth."""
    opening, progress = (track[::FRAME_STRIDE, None].astype(np.float32) for track in tracks[2:])
    spacing, mobility = draw_log_uniform(rng, *call_type.formant_spacing), draw_log_uniform(rng, 0.08, 0.7)
    centers = spacing * (np.arange(8) + 0.6 + rng.normal(0, 0.2, 8).clip(-0.3, 0.4))
    drift_std, drift_rate = draw_log_uniform(rng, 0.05, 0.5), draw_log_uniform(rng, 3, 20)
    bandwidth, prominence = draw_log_uniform(rng, 35, 250), rng.uniform(0.6, 1.3)
    resonances = np.full((len(opening), len(FREQUENCIES)), draw_log_uniform(rng, 0.003, 0.1), np.float32)
    for index, center in enumerate(centers[centers < 7500].tolist()):
        shift = (rng.normal(0, 0.6) + (index == 0)) * (opening - 0.8) + rng.normal(0, 0.4) * (progress - 0.5)
        shift += drift_std * draw_drift(rng, len(tracks.opening), drift_rate)[::FRAME_STRIDE, None]
        detuning = FREQUENCIES - center * np.exp(mobility * shift / (1 + 0.6 * index))
        width = bandwidth * rng.lognormal(0, 0.3) * (1 + center / 3000)
        resonances += rng.lognormal(0, 0.6) / (1 + (detuning / width) ** 2)
    peak = max(f0 * rng.uniform(0.8, 2), spacing * draw_log_uniform(rng, 0.3, 1.5))
    exponent = draw_log_uniform(rng, *call_type.tilt_db) + rng.uniform(0, 8) * (1 - opening)
    low_pass = np.exp(np.log1p((FREQUENCIES / peak) ** 4) * (-exponent / 24))
    high_pass = (FREQUENCIES / np.hypot(FREQUENCIES, peak * 0.7)) ** rng.uniform(0.2, 3)
    return resonances**prominence * low_pass * high_pass


def synthesize_calls(rng: Generator, length: int, vowel_envelope: np.ndarray | None = None) -> np.ndarray:
    """A source-filter animal voice, with jitter, subharmonics, chaotic episodes and biphonation.

    If given, the frames of `vowel_envelope` are stretched over each call in place of a synthetic tract.
    """
    count, call_type = length // CONTROL_HOP, draw_call_type(rng)
    tracks, base_f0 = draw_call_tracks(rng, count, call_type), draw_log_uniform(rng, *call_type.f0)
    f0 = (base_f0 * np.exp(tracks.log_f0)).clip(10, 7000)
    roughness = np.exp(rng.uniform(0, 1) * draw_drift(rng, count, draw_log_uniform(rng, 3, 20)))
    jitter = (draw_log_uniform(rng, *call_type.jitter) * roughness).clip(max=0.35)
    subharmonic_depth = draw_optional(rng, 0.35, 0.1, 0.9) * (2 * draw_drift(rng, count, 6) + 0.5).clip(0, 1)
    pulses = synthesize_pulses(rng, f0, CONTROL_HOP, jitter, subharmonic_depth)
    if rng.random() < 0.1:
        second_f0 = (f0 * draw_log_uniform(rng, 0.4, 2.5) * np.exp(0.05 * draw_drift(rng, count, 5))).clip(
            max=7000
        )
        pulses += rng.uniform(0.2, 0.8) * synthesize_pulses(rng, second_f0, CONTROL_HOP, jitter)
    noise = draw_white_noise(rng, length)
    if rng.random() < 0.6:  # aspiration grows with frequency
        noise[1:] -= 0.8 * noise[:-1].copy()
    noise *= upsample_track(draw_log_uniform(rng, *call_type.noise) * roughness, CONTROL_HOP)
    if vowel_envelope is None:
        envelope = draw_vocal_tract(rng, call_type, base_f0, tracks)
    else:
        indices = np.rint(tracks.progress[::FRAME_STRIDE] * (len(vowel_envelope) - 1)).astype(int)
        ratio = (draw_log_uniform(rng, *call_type.formant_spacing) / 1000) ** 0.8
        ratios = ratio * np.exp(rng.uniform(0, 0.3) * (tracks.opening[::FRAME_STRIDE] - 0.8))
        envelope = warp_envelope(vowel_envelope[indices], ratios)
    envelope = envelope * draw_equalizer(rng, rng.uniform(1, 6), rng.integers(6, 40))
    for _ in range(rng.integers(3)):  # irregular changes of timbre
        weights = draw_drift(rng, count, draw_log_uniform(rng, 3, 25))[::FRAME_STRIDE, None].astype(
            np.float32
        )
        envelope *= np.exp(weights * np.log(draw_equalizer(rng, rng.uniform(1, 5), rng.integers(4, 25))))
    return apply_envelope((pulses + noise) * upsample_track(tracks.amplitude, CONTROL_HOP), envelope)


def synthesize_call_mixture(rng: Generator, length: int) -> np.ndarray:
    """Two kinds of call that overlap or alternate, as in a flock or a growl before a bark."""
    first, second = (normalize_level(synthesize_calls(rng, length)) for _ in range(2))
    crossfade = (0.5 + rng.uniform(0, 3) * draw_drift(rng, length // CONTROL_HOP, 3)).clip(0, 1)
    return first + upsample_track(crossfade, CONTROL_HOP) * (np.roll(second, rng.integers(length)) - first)


def synthesize_looped_calls(rng: Generator, length: int, vowel: np.ndarray) -> np.ndarray:
    """Animal calls with a real voice's texture: `vowel`, looped back and forth at a non-human speed."""
    call_type = draw_call_type(rng)
    tracks = draw_call_tracks(rng, length // CONTROL_HOP, call_type)
    if call_type.duration[0] >= 0.5 and length > SAMPLE_RATE:  # no vowel of speech is so long
        speed = draw_log_uniform(rng, 0.4, 2.2)
    else:
        speed = draw_log_uniform(rng, *((0.3, 0.6) if rng.random() < 0.35 else (1.8, 3.5)))
    positions = np.cumsum(upsample_track(speed * np.exp(0.6 * tracks.log_f0), CONTROL_HOP), dtype=float)
    last = len(vowel) - 1
    waveform = np.interp(np.abs(positions % (2 * last) - last), np.arange(len(vowel)), vowel)
    waveform = np.tanh(normalize_level(waveform) * draw_log_uniform(rng, 0.1, 2))
    return apply_equalizer(
        waveform * upsample_track(tracks.amplitude, CONTROL_HOP), draw_equalizer(rng, 6, 10)
    )


def synthesize_noise(rng: Generator, length: int) -> np.ndarray:
    """Stationary noise, from rumble to hiss, or in one band."""
    gains = draw_equalizer(rng, rng.uniform(0, 7), 10) * (1 + FREQUENCIES / 200) ** -rng.uniform(-0.25, 1.25)
    if rng.random() < 0.15:
        gains = 1 / (1 + ((FREQUENCIES - draw_log_uniform(rng, 200, 5000)) / rng.uniform(50, 500)) ** 8)
    return apply_equalizer(draw_white_noise(rng, length), gains)


def synthesize_machine(rng: Generator, length: int) -> np.ndarray:
    """An engine, drill, saw, hum or creaking hinge: pulses and noise through fixed resonances."""
    count = length // CONTROL_HOP
    speed = draw_optional(rng, 0.7, 0.01, 0.5) * draw_drift(rng, count, draw_log_uniform(rng, 0.5, 8))
    f0, jitter = draw_log_uniform(rng, 15, 700) * np.exp(speed), draw_log_uniform(rng, 0.001, 0.1)
    pulses = synthesize_pulses(rng, f0, CONTROL_HOP, jitter, draw_optional(rng, 0.4, 0.1, 0.9))
    gains = draw_equalizer(rng, rng.uniform(4, 12), rng.integers(8, 50))
    motor = apply_equalizer(pulses, gains * (1 + FREQUENCIES / 400) ** -rng.uniform(0, 2))
    noise = normalize_level(synthesize_noise(rng, length))
    log_level = speed + draw_optional(rng, 0.6, 0.1, 1) * draw_drift(
        rng, count, draw_log_uniform(rng, 0.5, 12)
    )
    strokes = np.sin(np.arange(count) * (2 * np.pi * draw_log_uniform(rng, 1, 20) / CONTROL_RATE))
    level = upsample_track(np.exp(log_level + draw_optional(rng, 0.3, 0.3, 2) * strokes), CONTROL_HOP)
    return (normalize_level(motor) * draw_log_uniform(rng, 0.1, 30) + noise) * level


def synthesize_turbulence(rng: Generator, length: int) -> np.ndarray:
    """Splashes, scrapes, gusts and breaths: noise whose level and resonances move."""
    count, rate = length // CONTROL_HOP, draw_log_uniform(rng, 2, 25)
    envelope = 0
    for _ in range(rng.integers(1, 4)):
        gains = draw_equalizer(rng, 10, rng.integers(5, 30)) * (1 + FREQUENCIES / 500) ** -rng.uniform(0, 2)
        ratios = np.exp(rng.uniform(0, 0.3) * draw_drift(rng, count, rate)[::FRAME_STRIDE])
        level = np.exp(rng.uniform(0.5, 2) * draw_drift(rng, count, rate)[::FRAME_STRIDE, None])
        envelope = envelope + warp_envelope(normalize_level(gains)[None], ratios) * level
    return apply_envelope(draw_white_noise(rng, length), envelope)


def add_reverberation(rng: Generator, waveform: np.ndarray) -> np.ndarray:
    """Add a tail with an RT60 of 0.1 to 1.2 s and a direct-to-reverberant ratio of -5 to 15 dB."""
    rt60 = draw_log_uniform(rng, 0.1, 1.2)
    size = round(0.7 * rt60 * SAMPLE_RATE)
    tail = draw_white_noise(rng, size) * make_note_envelope(size, 0.005, np.log(1000) / rt60, 0.005)
    response = tail * float(10 ** (-rng.uniform(-5, 15) / 20) / np.linalg.norm(tail))
    response[0] = 1
    return signal.fftconvolve(waveform, response)[: len(waveform)]


def draw_wavetable(rng: Generator, max_f0: float) -> np.ndarray:
    """Return one period of an instrument, with no harmonic above the Nyquist frequency at `max_f0`."""
    numbers = np.arange(1, min(rng.choice([1, 3, 7, 20, 60]), max(SAMPLE_RATE // 2 // max_f0, 1)) + 1)
    amplitudes = numbers ** -rng.uniform(0.3, 2.5) * rng.lognormal(0, rng.uniform(0, 1), len(numbers))
    amplitudes[1::2] *= rng.choice([1, 1, 0.05])
    return normalize_level(fft.irfft(np.r_[0, amplitudes] * 1j, 4096)).astype(np.float32)


def play_wavetable(wavetable: np.ndarray, f0: np.ndarray) -> np.ndarray:
    """`f0` has one value per sample."""
    phase = np.cumsum(np.minimum(f0, 7500), dtype=float) * (len(wavetable) / SAMPLE_RATE)
    return wavetable[phase.astype(int) & (len(wavetable) - 1)]


def make_note_envelope(length: int, attack: float, decay: float, release: float) -> np.ndarray:
    """`attack` and `release` are in seconds, and `decay` is in nepers per second."""
    t = np.arange(length, dtype=np.float32) / SAMPLE_RATE
    return np.minimum(t / attack, (t[-1] - t) / release).clip(0, 1) * np.exp(np.maximum(-decay * t, -30))


def synthesize_melody(rng: Generator, length: int, key_range: Range = (55, 1500)) -> np.ndarray:
    """Notes of one instrument, which may be a bell with inharmonic partials."""
    key, beat = draw_log_uniform(rng, *key_range), draw_log_uniform(rng, 0.08, 0.8)
    attack, release = draw_log_uniform(rng, 0.001, 0.1), draw_log_uniform(rng, 0.002, 0.1)
    wavetable, decay = draw_wavetable(rng, 1.5 * key), draw_optional(rng, 0.5, 1, 25)
    partials = [1, *rng.uniform(1.1, 6, 3).tolist()] if rng.random() < 0.2 else [1]
    vibrato, legato = draw_optional(rng, 0.35, 0.003, 0.03), draw_log_uniform(rng, 0.5, 2)
    breath, scoop = draw_optional(rng, 0.5, 0.005, 0.2), draw_optional(rng, 0.25, 0.02, 0.25)
    waveform, start = np.zeros(length, np.float32), 0
    while start < length - 200:
        interval = round(beat * rng.choice([1, 1, 1, 2]) * SAMPLE_RATE)
        size = min(round(interval * legato), length - start)
        t = np.arange(size, dtype=np.float32) / SAMPLE_RATE
        bend = 1 + vibrato * np.sin(2 * np.pi * rng.uniform(4, 7) * t) - scoop * np.exp(-25 * t)
        f0 = key * 2 ** (rng.integers(-7, 8) / 12) * bend
        note = sum(play_wavetable(wavetable, f0 * ratio) / ratio for ratio in partials)
        note += breath * draw_white_noise(rng, size)
        waveform[start : start + size] += note * make_note_envelope(size, attack, decay, release)
        start += interval
    return apply_equalizer(waveform, draw_equalizer(rng, rng.uniform(0, 9), rng.integers(6, 30)))


def synthesize_chime(rng: Generator, length: int) -> np.ndarray:
    return synthesize_melody(rng, length, (250, 3500))


def synthesize_beeps(rng: Generator, length: int) -> np.ndarray:
    """Beeps, horns and sirens: one or two tones that are steady or sweep, and are gated on and off."""
    count = length // CONTROL_HOP
    t = np.arange(count) / CONTROL_RATE
    sweep = draw_optional(rng, 0.25, 0.05, 0.4) * draw_drift(rng, count, draw_log_uniform(rng, 0.5, 10))
    sweep += draw_optional(rng, 0.25, 0.1, 0.5) * np.sin(2 * np.pi * draw_log_uniform(rng, 0.3, 8) * t)
    tones = [draw_log_uniform(rng, 150, 4000) * np.exp(sweep) for _ in range(rng.integers(1, 3))]
    waveform = sum(
        play_wavetable(draw_wavetable(rng, f0.max()), upsample_track(f0, CONTROL_HOP)) for f0 in tones
    )
    is_on = t * draw_log_uniform(rng, 0.5, 10) % 1 < rng.uniform(0.3, 1.2)
    return waveform * upsample_track(is_on, CONTROL_HOP)


def synthesize_impacts(rng: Generator, length: int) -> np.ndarray:
    """Claps, steps, drums or keys: noise bursts with an exponential decay."""
    gap, irregularity = draw_log_uniform(rng, 0.06, 0.9), rng.uniform(0, 0.6)
    burst = make_note_envelope(SAMPLE_RATE // 2, 0.001, draw_log_uniform(rng, 8, 200), 0.001)
    level, start = np.zeros(length, np.float32), 0
    while start < length - 50:
        level[start : start + len(burst)] += rng.lognormal(0, 0.4) * burst[: length - start]
        start += 1 + round(gap * rng.lognormal(0, irregularity) * SAMPLE_RATE)
    gains = draw_equalizer(rng, rng.uniform(3, 16), rng.choice([4, 10, 40]))
    return apply_equalizer(level * draw_white_noise(rng, length), gains)


def synthesize_music(rng: Generator, length: int) -> np.ndarray:
    parts = [synthesize_melody(rng, length) for _ in range(rng.integers(1, 4))]
    parts += [synthesize_impacts(rng, length) for _ in range(rng.integers(2))]
    return sum(normalize_level(part) * rng.lognormal(0, 0.6) for part in parts)
