import pickle
import tracemalloc
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from skspeaker.audio import UnusableRecording
from skspeaker.augment import (
    Degrade,
    add_coloured_noise,
    add_narrowband_noise,
    add_noise,
    limit_band,
    make_content_rng,
    reverberate,
)

SAMPLE_RATE = 16000


def make_tone(n_samples=SAMPLE_RATE, frequency=440):
    return (0.1 * np.sin(2 * np.pi * frequency * np.arange(n_samples) / SAMPLE_RATE)).astype(np.float32)


def make_white_noise(n_samples):
    return np.random.default_rng(0).standard_normal(n_samples, dtype=np.float32)


def compute_snr(noisy, clean):
    return 10 * np.log10(clean.var(dtype=float) / (noisy - clean).var(dtype=float))


def find_peak_frequency(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples)


NOISE_FUNCTIONS = [
    add_narrowband_noise,
    partial(add_coloured_noise, exponent=2),
    partial(add_noise, noise=make_white_noise(5000) + 3),
]
RANDOMIZED_FUNCTIONS = [*NOISE_FUNCTIONS, reverberate]


@pytest.mark.parametrize("add", NOISE_FUNCTIONS)
@pytest.mark.parametrize(("n_samples", "snr"), [(50, 10), (4999, -5), (16001, 30), (2**20 + 5000, 10)])
def test_noise_snr_is_exact_and_ignores_dc_offset(add, n_samples, snr):
    clean = make_tone(n_samples) + 0.5
    assert compute_snr(add(clean, SAMPLE_RATE, snr=snr), clean) == pytest.approx(snr, abs=0.01)


@pytest.mark.parametrize("degrade", RANDOMIZED_FUNCTIONS)
def test_degradation_is_determined_by_random_state(degrade):
    first = degrade(make_tone(), SAMPLE_RATE, random_state=1)
    assert_array_equal(first, degrade(make_tone(), SAMPLE_RATE, random_state=np.random.default_rng(1)))
    assert not np.allclose(first, degrade(make_tone(), SAMPLE_RATE, random_state=2))


@pytest.mark.parametrize("degrade", [*RANDOMIZED_FUNCTIONS, limit_band])
def test_degradation_preserves_length_and_does_not_modify_input(degrade):
    for clean in [
        make_white_noise(1),
        make_white_noise(7),
        make_tone() * 1e9,
        make_tone() * 1e-9,
        make_tone() * 0,
    ]:
        clean.flags.writeable = False
        degraded = degrade(clean, SAMPLE_RATE)
        assert (degraded.shape, degraded.dtype) == (clean.shape, np.float32)
        assert np.isfinite(degraded).all()
        assert degraded.any() == clean.any()


@pytest.mark.parametrize("degrade", [*RANDOMIZED_FUNCTIONS, limit_band])
def test_degradation_peak_memory_is_bounded(degrade):
    clean = np.tile(make_tone(), 400)
    degrade(make_tone(), SAMPLE_RATE)  # compiles the kernels
    tracemalloc.start()
    try:
        degrade(clean, SAMPLE_RATE)
        assert tracemalloc.get_traced_memory()[1] < 1.7 * clean.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("rate", "n_taps", "center"), [(16000, 101, 437.5), (16000, 101, 1250), (48000, 301, 1250)]
)
def test_add_narrowband_noise_matches_firwin_spectrum(rate, n_taps, center):
    clean = make_tone(30 * rate)
    noise = add_narrowband_noise(clean, rate, centre=center) - clean
    frequencies, power = signal.welch(noise, rate, nperseg=rate // 10, detrend=False)
    taps = signal.firwin(n_taps, [center - 200, center + 200], pass_zero=False, fs=rate)
    expected = np.abs(signal.freqz(taps, worN=frequencies, fs=rate)[1]) ** 2
    assert_allclose(power / power.sum(), expected / expected.sum(), rtol=0.2, atol=1e-5)


@pytest.mark.parametrize("exponent", [-1, 0, 1, 2])
def test_add_coloured_noise_spectral_slope_matches_exponent(exponent):
    clean = make_tone(10 * SAMPLE_RATE)
    frequencies, power = signal.welch(
        add_coloured_noise(clean, SAMPLE_RATE, exponent=exponent) - clean, SAMPLE_RATE, nperseg=1024
    )
    slope = np.polyfit(np.log(frequencies[8:-1]), np.log(power[8:-1]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.03)


def test_add_noise_uses_segment_or_loop():
    clean, noise = make_tone(), make_white_noise(3 * SAMPLE_RATE)
    added = add_noise(clean, SAMPLE_RATE, noise=noise) - clean
    start = signal.correlate(noise, added, "valid").argmax()
    assert np.corrcoef(added, noise[start : start + SAMPLE_RATE])[0, 1] > 0.9999
    added = add_noise(clean, SAMPLE_RATE, noise=noise[:1000]) - clean
    assert_allclose(added[1000:], added[:-1000], atol=1e-7)


def test_add_noise_skips_silent_segments():
    noise = np.pad(make_white_noise(500), 10 * SAMPLE_RATE)
    for seed in range(5):
        assert compute_snr(
            add_noise(make_tone(), SAMPLE_RATE, noise=noise, random_state=seed), make_tone()
        ) == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("n_samples", [100, 600_000])
@pytest.mark.parametrize(
    ("low", "high", "cutoff", "kind"),
    [(300, 3400, [300, 3400], "bandpass"), (0, 3400, 3400, "lowpass"), (300, np.inf, 300, "highpass")],
)
def test_limit_band_matches_scipy(n_samples, low, high, cutoff, kind):
    taps = signal.firwin(513, cutoff, pass_zero=kind, scale=False, fs=SAMPLE_RATE)
    expected = signal.fftconvolve(make_white_noise(n_samples), taps, "same")
    assert_allclose(
        limit_band(make_white_noise(n_samples), SAMPLE_RATE, low=low, high=high), expected, atol=1e-5
    )


@pytest.mark.parametrize(("rt60", "ratio"), [(0.3, 5), (0.9, -3)])
def test_reverberate_matches_rt60_and_drr(rt60, ratio):
    apply_reverberation = partial(
        reverberate, sample_rate=SAMPLE_RATE, rt60=rt60, direct_to_reverberant=ratio
    )
    response = apply_reverberation(np.r_[1.0, np.zeros(SAMPLE_RATE)])
    assert 10 * np.log10(response[0] ** 2 / np.sum(response[1:] ** 2)) == pytest.approx(ratio, abs=0.01)
    remaining = np.cumsum(response[:0:-1] ** 2)[::-1]  # Schroeder's decay curve
    decay = remaining / remaining[0]
    assert 2 * np.sum((decay < 10**-0.5) & (decay > 10**-3.5)) / SAMPLE_RATE == pytest.approx(rt60, rel=0.05)
    assert_allclose(
        apply_reverberation(make_white_noise(300_000)),
        signal.fftconvolve(make_white_noise(300_000), response)[:300_000],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("degrade", "message"),
    [
        (partial(add_narrowband_noise, centre=9000), "centre"),
        (partial(add_narrowband_noise, width=0), "width"),
        (partial(add_coloured_noise, snr=np.nan), "snr"),
        (partial(add_coloured_noise, exponent="pink"), "exponent"),
        (partial(add_noise, noise=np.zeros(100)), "noise cannot be used: it is silent"),
        (partial(limit_band, low=3400, high=300), "high cutoff"),
        (partial(reverberate, rt60=400), "rt60"),
    ],
)
def test_degradation_rejects_invalid_parameters(degrade, message):
    with pytest.raises(ValueError, match=message):
        degrade(make_tone(), SAMPLE_RATE)


def test_make_content_rng_depends_on_samples_and_seed():
    draws = {
        make_content_rng(make_tone(frequency=hz), seed).random() for hz in [440, 440, 441] for seed in [0, 1]
    }
    assert len(draws) == 4


@pytest.mark.parametrize(
    ("apply", "at_fit", "at_predict"), [("predict", False, True), ("fit", True, False), ("both", True, True)]
)
def test_degrade_apply_selects_fit_or_predict(apply, at_fit, at_predict):
    degrade = Degrade("white", apply=apply, sample_rate=SAMPLE_RATE)
    pipeline = make_pipeline(degrade)
    for method, expected in [
        (pipeline.fit_transform, at_fit),
        (degrade.transform_enrolment, at_fit),
        (pipeline.transform, at_predict),
    ]:
        [(samples, rate)] = method([make_tone()])
        assert rate == SAMPLE_RATE
        assert np.array_equal(samples, make_tone()) != expected


@pytest.mark.parametrize(
    "noise",
    ["narrowband", "pink", make_white_noise(5000), [(make_white_noise(900), 8000), make_white_noise(40000)]],
)
def test_degrade_is_independent_of_batch_and_input_type(noise, tmp_path):
    degrade = Degrade(noise, rt60=0.3, band=(300, 3400), sample_rate=SAMPLE_RATE)
    check_is_fitted(degrade)
    soundfile.write(tmp_path / "a.wav", make_tone(), SAMPLE_RATE, "FLOAT")
    single_output = degrade.transform([make_tone()])[0][0]
    batch = pickle.loads(pickle.dumps(clone(degrade))).transform([make_white_noise(999), tmp_path / "a.wav"])
    assert_array_equal(batch[1][0], single_output)
    assert not np.allclose(degrade.set_params(random_state=1).transform([make_tone()])[0][0], single_output)


def test_degrade_forwards_parameters():
    clean = make_tone()
    noisy = Degrade("narrowband", centre=3000, snr=3, sample_rate=SAMPLE_RATE).transform([clean])[0][0]
    assert compute_snr(noisy, clean) == pytest.approx(3, abs=0.01)
    assert find_peak_frequency(noisy - clean) == pytest.approx(3000, abs=200)
    assert (
        find_peak_frequency(Degrade("brown", sample_rate=SAMPLE_RATE).transform([clean])[0][0] - clean) < 60
    )
    assert_array_equal(
        Degrade(band=(500, 900), sample_rate=SAMPLE_RATE).transform([clean])[0][0],
        limit_band(clean, SAMPLE_RATE, low=500, high=900),
    )
    expected = reverberate(clean, SAMPLE_RATE, rt60=0.7, random_state=make_content_rng(clean, 0))
    assert_array_equal(Degrade(rt60=0.7, sample_rate=SAMPLE_RATE).transform([clean])[0][0], expected)
    [(samples, rate)] = Degrade("white", sample_rate=8000).transform([(clean, SAMPLE_RATE)])
    assert (len(samples), rate) == (8000, 8000)


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize(("speed", "pitch"), [(1.25, None), (0.5, None), (None, 3), (None, -12), (0.8, -2)])
def test_degrade_changes_speed_and_pitch_independently(speed, pitch, rate):
    """The input is 1 s of a harmonic signal at 200 Hz, then 1 s of silence."""
    time = np.arange(2 * rate) / rate
    harmonic_signal = sum(np.sin(2 * np.pi * 200 * k * time) / k**2 for k in range(1, 6)) * (time < 1)
    [(changed, _)] = Degrade(speed=speed, pitch=pitch, sample_rate=rate).transform([harmonic_signal])
    assert (changed.dtype, len(changed)) == (np.float32, round(2 * rate / (speed or 1)))
    last_active_index = np.flatnonzero(abs(changed) > abs(changed).max() / 4)[-1]
    assert last_active_index / rate == pytest.approx(1 / (speed or 1), abs=0.05)
    frequencies, powers = signal.periodogram(changed, rate)
    assert frequencies[powers.argmax()] == pytest.approx(200 * 2 ** ((pitch or 0) / 12), abs=1)


def test_degrade_samples_speed_and_pitch_per_recording():
    degrade = Degrade(speed=(0.8, 1.25), pitch=(-2, 2), sample_rate=SAMPLE_RATE)
    tones = [gain * make_tone() for gain in np.linspace(1, 2, 12)]
    changed = [samples for samples, _ in degrade.transform(tones)]
    speeds = np.array([SAMPLE_RATE / len(samples) for samples in changed])
    peaks = np.array([abs(np.fft.rfft(samples, 4 * SAMPLE_RATE)).argmax() / 4 for samples in changed])
    semitones = 12 * np.log2(peaks / 440)
    assert 0.8 <= speeds.min() < 0.95 and 1.1 < speeds.max() <= 1.25
    assert -2.05 < semitones.min() < -0.5 and 0.5 < semitones.max() < 2.05
    assert_array_equal(degrade.transform(tones[-1:])[0][0], changed[-1])
    assert len(degrade.set_params(random_state=1).transform(tones[-1:])[0][0]) != len(changed[-1])


def test_degrade_speed_has_no_phase_drift_on_long_recording():
    [(changed, _)] = Degrade(speed=1, sample_rate=SAMPLE_RATE).transform([make_tone(30 * SAMPLE_RATE, 7000)])
    assert (
        compute_snr(changed[-SAMPLE_RATE:-1000], make_tone(30 * SAMPLE_RATE, 7000)[-SAMPLE_RATE:-1000]) > 60
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_samples", [1, 100])
def test_degrade_speed_and_pitch_accept_less_than_one_frame(n_samples):
    [(changed, _)] = Degrade(speed=4, pitch=1, sample_rate=SAMPLE_RATE).transform(
        [make_white_noise(n_samples)]
    )
    assert len(changed) == max(n_samples // 4, 1)


def test_degrade_from_format_1_has_default_speed_and_pitch():
    degrade, _, _ = joblib.load(Path(__file__).parents[1] / "compatibility/saved/format-1/Degrade.joblib")
    assert clone(degrade).get_params() == Degrade(band=(300, 3400), sample_rate=SAMPLE_RATE).get_params()
    assert len(degrade.set_params(speed=2).transform([make_tone()])[0][0]) == SAMPLE_RATE // 2


def test_degrade_uses_every_noise_file(tmp_path):
    for frequency in [1000, 2000]:
        soundfile.write(tmp_path / f"{frequency}.wav", make_tone(frequency=frequency), SAMPLE_RATE)
    clean = [make_tone(frequency=100 + index) for index in range(12)]
    noisy = Degrade(sorted(tmp_path.iterdir()), sample_rate=SAMPLE_RATE).transform(clean)
    assert {find_peak_frequency(pair[0] - x) for pair, x in zip(noisy, clean, strict=True)} == {1000, 2000}


@pytest.mark.parametrize(
    ("degrade", "message"),
    [
        (Degrade(), "must be set"),
        (Degrade("purple"), "no file 'purple'"),
        (Degrade([]), "noise must be"),
        (Degrade("white", apply="test"), "apply"),
        (Degrade("white", snr=None), "snr"),
        (Degrade("white", random_state=np.random.RandomState(0)), "random_state"),
        (Degrade("narrowband", centre=5000, sample_rate=8000), "centre"),
        (Degrade(band=3400), "pair"),
        (Degrade(band=(9000, 9500)), "low cutoff"),
        (Degrade(rt60=-1), "rt60"),
        (Degrade(speed=0), "speed must be a number in"),
        (Degrade(speed=(1.1, 0.9)), "upper bound of speed"),
        (Degrade(speed=(0.9, 1, 1.1)), "speed must be a number or a"),
        (Degrade(pitch=220), "pitch must be a number in"),
        (Degrade(pitch=(0, np.nan)), "upper bound of pitch"),
        (Degrade(pitch="up"), "pitch must be a number in"),
    ],
)
def test_degrade_rejects_invalid_parameters(degrade, message):
    for method in [degrade.fit, degrade.fit_transform, degrade.transform]:
        with pytest.raises(ValueError, match=message):
            method([make_tone()])


def test_degrade_errors_identify_recording_or_noise():
    with pytest.raises(UnusableRecording, match=r"Recording 1 \(missing.wav\)"):
        Degrade("white", sample_rate=SAMPLE_RATE).transform([make_tone(), "missing.wav"])
    with pytest.raises(UnusableRecording, match=r"Recording 0 .* exceeds max_duration"):
        Degrade("white", max_duration=0.5, sample_rate=SAMPLE_RATE).transform([make_tone()])
    with pytest.raises(ValueError, match=r"The noise \(missing.wav\)") as caught:
        Degrade(["missing.wav"], sample_rate=SAMPLE_RATE).transform([make_tone()])
    assert not isinstance(caught.value, UnusableRecording)
