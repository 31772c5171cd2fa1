"""The front ends, against Choi, Lee and Seo's eq. 1-6, librosa, SciPy and scikit-learn."""

import tracemalloc
from itertools import product

import librosa
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker import LPCC, SubbandMFCC, SubbandPCA, UnusableRecording
from skspeaker.augment import add_coloured_noise, add_narrowband_noise
from skspeaker.datasets import make_speakers
from tests.support import make_frames

SAMPLE_RATE, FRAME_SIZE, HOP_LENGTH = 16000, 410, 205
FRAMING_PARAMS = {"frame_length": 0.0256, "hop_length": 0.0128, "deltas": True, "energy": True}
PAPER_PARAMS = {
    "n_bands": 4,
    "n_mels": 24,
    "n_mfcc": 3,
    "fmin": 0,
    "fmax": 8000,
    "normalization": "mean",
    **FRAMING_PARAMS,
}
WINDOW = 0.54 - 0.46 * np.cos(2 * np.pi * np.arange(FRAME_SIZE) / FRAME_SIZE)


@pytest.fixture(scope="module")
def samples():
    """Speech at an SNR that makes the front ends' noise floor negligible."""
    samples = make_speakers(1, 1, snr=10)[0][0][0].astype(float)
    return samples - samples.mean()


def make_windowed_frames(samples, preemphasis=0.0):
    emphasized = samples - preemphasis * np.r_[samples[0], samples[:-1]]
    return [
        emphasized[start : start + FRAME_SIZE] * WINDOW
        for start in range(0, len(samples) - FRAME_SIZE + 1, HOP_LENGTH)
    ]


def compute_deltas(values):
    padded = np.pad(values, [(2, 2), (0, 0)], mode="edge")
    return np.array([np.polyfit(range(5), padded[t : t + 5], 1)[0] for t in range(len(values))])


def make_padded_speech(rate=SAMPLE_RATE):
    """One second of speech between two half seconds of low-level noise."""
    speech = make_speakers(1, 1, sample_rate=rate)[0][0][0]
    return np.pad(speech, rate // 2) + np.random.default_rng(0).normal(0, 5e-4, 2 * rate)


def assert_same_features(actual, expected, atol=0.01):
    assert_allclose(actual.frames, expected.frames, atol=atol)
    assert_allclose(actual.noise_level, expected.noise_level, atol=10 * atol)
    assert_allclose(actual.speech_level, expected.speech_level, atol=10 * atol)


@pytest.mark.parametrize("preemphasis", [0, 0.97])
def test_subband_mfcc_matches_equations_1_to_3(samples, preemphasis):
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 26) / 2595) - 1)
    frequencies = np.arange(257) * SAMPLE_RATE / 512
    filterbank = [
        np.minimum((frequencies - low) / (center - low), (high - frequencies) / (high - center)).clip(min=0)
        for low, center, high in zip(edges, edges[1:], edges[2:], strict=False)
    ]
    e = np.array(
        [
            filterbank @ abs(np.fft.rfft(frame, 512)) ** 2
            for frame in make_windowed_frames(samples, preemphasis)
        ]
    )
    [features] = SubbandMFCC(
        **PAPER_PARAMS, preemphasis=preemphasis, speech_only=False, sample_rate=SAMPLE_RATE
    ).transform([samples])
    assert features.frames.shape == (len(e), 4, 7)
    for k in range(4):
        log_e, c = np.log(e[:, 6 * k : 6 * k + 6]), np.zeros((len(e), 3))
        for j in range(1, 4):
            for i in range(1, 7):
                c[:, j - 1] += np.sqrt(2 / 6) * log_e[:, i - 1] * np.cos(np.pi * j / 6 * (i - 0.5))
        expected = np.c_[
            c - c.mean(axis=0),
            compute_deltas(np.log(np.exp(log_e).sum(axis=1, keepdims=True))),
            compute_deltas(c),
        ]
        # Pre-emphasis attenuates the lowest filters toward the noise floor.
        assert_allclose(features.frames[:, k], expected, atol=0.1 if preemphasis and k == 0 else 2e-3)


def test_filter_edges_match_published_values():
    edges = np.round(SubbandMFCC(**PAPER_PARAMS).filter_edges() / 31.25) * 31.25
    assert_array_equal(edges[[2, 7, 6, 13]], [156.25, 718.75, 593.75, 1906.25])


def test_subband_mfcc_with_one_band_matches_librosa(samples):
    # librosa centers the window in the FFT's frame.
    power = librosa.feature.melspectrogram(
        y=np.pad(samples, (512 - FRAME_SIZE) // 2),
        sr=SAMPLE_RATE,
        n_fft=512,
        win_length=FRAME_SIZE,
        hop_length=HOP_LENGTH,
        window="hamming",
        center=False,
        n_mels=24,
        htk=True,
        norm=None,
    )
    cepstra = librosa.feature.mfcc(S=np.log(power), n_mfcc=13)[1:]
    deltas = librosa.feature.delta(cepstra, width=5, mode="nearest")
    params = PAPER_PARAMS | {"n_bands": 1, "n_mfcc": 12, "energy": False, "normalization": None}
    [features] = SubbandMFCC(**params, preemphasis=0, speech_only=False, sample_rate=SAMPLE_RATE).transform(
        [samples]
    )
    assert_allclose(features.joined, np.r_[cepstra, deltas].T, atol=2e-3)


@pytest.mark.parametrize(("order", "n_cepstra"), [(12, 12), (7, 16), (16, 5)])
def test_lpcc_matches_toeplitz_solver(samples, order, n_cepstra):
    expected = []
    for frame in make_windowed_frames(samples):
        lags = np.correlate(frame, frame, "full")[FRAME_SIZE - 1 : FRAME_SIZE + order]
        predictor = scipy.linalg.solve_toeplitz(lags[:-1], lags[1:])
        expected.append(
            np.fft.irfft(-2 * np.log(abs(np.fft.rfft(np.r_[1, -predictor], 8192))))[1 : n_cepstra + 1]
        )
    front_end = LPCC(
        SAMPLE_RATE, order, n_cepstra, **FRAMING_PARAMS, preemphasis=0, normalization=None, speech_only=False
    )
    assert_allclose(front_end.transform([samples])[0].joined[:, :n_cepstra], expected, atol=2e-3)


def test_lpcc_memory_is_bounded_for_long_frames():
    tracemalloc.start()
    try:
        LPCC(frame_length=0.25).fit()
        assert tracemalloc.get_traced_memory()[1] < 5e6  # a square matrix of its 2,049 bins takes 34 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "columns"),
    [({"deltas": False}, [0, 1, 2, 3]), ({"energy": False}, [0, 1, 2, 4, 5, 6])],
)
def test_subband_mfcc_omits_disabled_deltas_and_energy(samples, options, columns):
    [full], [part] = (
        SubbandMFCC(**PAPER_PARAMS | change, sample_rate=SAMPLE_RATE).transform([samples])
        for change in ({}, options)
    )
    assert_allclose(part.frames, full.frames[..., columns], atol=1e-6)


def test_subband_mfcc_appends_delta_deltas_and_c0(samples):
    params = {"n_bands": 1, "n_mfcc": 5, "speech_only": False}
    [base] = SubbandMFCC(**params, normalization=None, sample_rate=SAMPLE_RATE).transform([samples])
    [extended] = SubbandMFCC(
        **params, deltas=3, delta_deltas=2, c0=True, normalization=0.5, sample_rate=SAMPLE_RATE
    ).transform([samples])
    cepstra, deltas, c0 = base.joined[:, :5], base.joined[:, 5:], extended.joined[:, -1:]
    expected = np.c_[cepstra - cepstra.mean(axis=0) / 2, deltas[:, :4], compute_deltas(deltas[:, :3])]
    assert_allclose(extended.joined[:, :-1], expected, atol=1e-4)
    assert_allclose(compute_deltas(c0), deltas[:, :1], atol=1e-4)
    assert c0.mean() == pytest.approx(0, abs=1e-5)


def test_nuisance_whitening_matches_matrix_square_root():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(8), 5)
    X = rng.normal(size=(8, 6))[y] + rng.normal(size=(40, 6)) * [5, 3, 1, 1, 0.5, 0.1]
    within = np.mean([np.cov(X[y == speaker].T) for speaker in range(8)], axis=0)
    floor = 2 * np.trace(within) / 6
    expected = (X - X.mean(axis=0)) @ np.linalg.inv(scipy.linalg.sqrtm(within + floor * np.eye(6)))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(sk.NuisanceWhitening(floor=2).fit_transform(X, y), expected, atol=1e-4)


def test_voice_embedding_assumes_sample_rate_for_raw_arrays():
    [(samples, rate)], _ = make_speakers(1, 1, sample_rate=8000)
    embeddings = sk.VoiceEmbedding(rate).transform([samples, sk.Recording(samples)])
    assert_allclose(embeddings, sk.VoiceEmbedding().transform([(samples, rate)] * 2), atol=1e-6)
    assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_subband_mfcc_applies_cmvn_and_feature_warping(samples):
    mean, variance, warp = (
        SubbandMFCC(normalization=kind, sample_rate=SAMPLE_RATE).transform([samples])[0].joined
        for kind in ("mean", "variance", "warp")
    )
    assert_allclose(mean[:, :3].mean(axis=0), 0, atol=1e-5)
    assert_allclose(variance, mean / mean.std(axis=0), atol=1e-5)
    assert_allclose(
        warp, scipy.stats.norm.ppf((scipy.stats.rankdata(mean, axis=0) - 0.5) / len(mean)), atol=1e-4
    )


@pytest.mark.parametrize("front_end", [SubbandMFCC(), LPCC()], ids=["mfcc", "lpcc"])
@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize(
    "change",
    [lambda x: x * 1e-20, lambda x: x * -3e4, lambda x: x + 0.2, lambda x: np.pad(x, (12345, 30000))],
    ids=["quiet", "loud", "offset", "padded"],
)
def test_front_end_is_invariant_to_gain_dc_offset_and_zero_padding(front_end, rate, change):
    clip = make_padded_speech(rate)
    actual, expected = front_end.transform([(change(clip), rate), (clip, rate)])
    assert_same_features(actual, expected, atol=0.02)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_subband_mfcc_frame_times_are_independent_of_sample_rate(rate):
    [features] = SubbandMFCC(rate, **FRAMING_PARAMS, speech_only=False).transform([make_padded_speech(rate)])
    assert_allclose(np.diff(features.times), 0.0128, rtol=0.01)
    assert features.times[0] == pytest.approx(0.0128, rel=0.01)


@pytest.mark.parametrize("center", [None, 450, 1250, 3000])
def test_energy_vad_detects_speech_in_narrowband_noise(center):
    clip = make_padded_speech()
    noisy = clip if center is None else add_narrowband_noise(clip, SAMPLE_RATE, centre=center, snr=5)
    [times] = [features.times for features in SubbandMFCC(sample_rate=SAMPLE_RATE).transform([noisy])]
    assert 0.25 < times[0] < 0.6
    assert 1.4 < times[-1] < 1.75
    assert ((times > 0.5) & (times < 1.5)).sum() * 0.0128 > 0.6


def test_energy_vad_retains_frames_of_trimmed_clip(synthetic_corpus):
    for clip, _ in synthetic_corpus[0][::6]:
        vowel = clip[500:2400]
        [speech_frames], [all_frames] = (
            SubbandMFCC(speech_only=speech_only, sample_rate=SAMPLE_RATE).transform([vowel])
            for speech_only in (True, False)
        )
        assert len(speech_frames.frames) >= 0.9 * len(all_frames.frames)


def test_noise_level_increases_most_in_noisy_band():
    clip = make_padded_speech()
    clean, noisy = SubbandMFCC(**PAPER_PARAMS, sample_rate=SAMPLE_RATE).transform(
        [clip, add_narrowband_noise(clip, SAMPLE_RATE, centre=1250, snr=10)]
    )
    assert (noisy.noise_level - clean.noise_level).argmax() == 1
    assert (clean.noise_level > 0).all()
    assert (clean.speech_level > clean.noise_level).all()


def make_stationary_signal(kind, duration, rate):
    time = np.arange(int(duration * rate)) / rate
    if kind in ("white", "pink", "brown"):
        exponent = ["white", "pink", "brown"].index(kind)
        return add_coloured_noise(np.sin(time), rate, exponent=exponent, snr=-60)
    if kind == "narrowband":
        return add_narrowband_noise(np.sin(time), rate, snr=-60)
    frequencies = {"hum": [50], "buzz": range(60, 1200, 60), "beep": [1000]}[kind]
    return sum(np.sin(2 * np.pi * frequency * time) / frequency for frequency in frequencies)


@pytest.mark.parametrize(
    ("kind", "duration"),
    # Over 0.3 s, the level of narrowband noise varies as much as that of noisy speech.
    [
        ("narrowband", 1),
        ("narrowband", 5),
        *product(["white", "pink", "brown", "hum", "buzz", "beep"], [0.3, 1, 5]),
    ],
)
def test_check_recordings_reports_stationary_signals(kind, duration):
    errors = sk.check_recordings(
        list(make_stationary_signal(kind, 10 * duration, SAMPLE_RATE).reshape(10, -1))
    )
    assert ["no speech" in error.reason for error in errors] == [True] * 10


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_subband_mfcc_raises_on_zero_padded_noise(rate):
    with pytest.raises(UnusableRecording, match="no speech"):
        SubbandMFCC().transform([(np.pad(make_stationary_signal("white", 1, rate), rate // 2), rate)])


def test_check_recordings_passes_real_speech(speech_directory):
    paths = sorted(
        path
        for path in (speech_directory / "passphrase").rglob("*.*")
        if path.suffix in (".flac", ".wav", ".ogg", ".opus")
    )
    assert paths
    assert sk.check_recordings(paths[::10]) == []


UNUSABLE_SIGNALS = {
    "empty": np.zeros(0),
    "silent": np.zeros(SAMPLE_RATE),
    "too short": np.random.default_rng(0).normal(size=300),
    "not finite": np.r_[np.ones(SAMPLE_RATE), np.inf, np.nan],
}


@pytest.mark.parametrize("reason", UNUSABLE_SIGNALS)
@pytest.mark.parametrize(("index", "n_jobs"), [(1, 1), (300, 1), (300, 2)])
def test_front_end_error_has_recording_index_and_path(samples, tmp_path, reason, index, n_jobs):
    path = tmp_path / "door.wav"
    soundfile.write(path, UNUSABLE_SIGNALS[reason], SAMPLE_RATE, subtype="FLOAT")
    X = [samples[:6000]] * index + [path, samples]
    model = sk.as_verifier(
        make_pipeline(SubbandMFCC(n_jobs=n_jobs, sample_rate=SAMPLE_RATE), sk.CovarianceVerifier())
    )
    for call in [
        SubbandMFCC(n_jobs=n_jobs, sample_rate=SAMPLE_RATE).transform,
        lambda X: model.fit(X, [0] * len(X)),
    ]:
        with pytest.raises(
            UnusableRecording, match=rf"Recording {index} \(.*door\.wav\).*{reason}"
        ) as caught:
            call(X)
        assert caught.value.index == index


def test_check_recordings_returns_every_error(samples):
    errors = sk.check_recordings([samples, *UNUSABLE_SIGNALS.values(), np.full(SAMPLE_RATE, 0.3), samples])
    assert [error.index for error in errors] == [1, 2, 3, 4, 5]
    assert all(
        reason in error.reason for reason, error in zip([*UNUSABLE_SIGNALS, "silent"], errors, strict=True)
    )


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        (SubbandMFCC(n_mels=24, n_bands=5), "n_mels=24 must be a multiple of n_bands=5"),
        (SubbandMFCC(n_mels=200), "filters are empty"),
        (SubbandMFCC(n_mels=24, n_bands=4, n_mfcc=6), "n_mfcc=6 must be less than"),
        (SubbandMFCC(n_bands=0), "n_bands"),
        (SubbandMFCC(fmax=9000), "fmax"),
        (SubbandMFCC(fmin=4000, fmax=300), "fmin"),
        (SubbandMFCC(frame_length=400), "in seconds"),
        (SubbandMFCC(normalization="cmvn"), "normalization"),
        (LPCC(order=500), "order=500"),
    ],
)
def test_front_end_raises_on_invalid_parameters(samples, front_end, message):
    for method in [front_end.fit, front_end.transform]:
        with pytest.raises(ValueError, match=message):
            method([samples])


def test_subband_pca_matches_equations_4_and_6_and_sklearn(synthetic_features):
    X = synthetic_features[0]
    model, frames = SubbandPCA(4).fit(X), np.concatenate([item.frames for item in X]).astype(float)
    projected = model.transform(X)
    for band in range(4):
        centered = frames[:, band] - frames[:, band].mean(axis=0)
        covariance = sum(np.outer(frame, frame) for frame in centered) / len(frames)
        axes = model.components_[band].T
        assert_allclose(covariance @ axes, axes * model.explained_variance_[band], atol=1e-5)
        reference_pca = PCA(4).fit(frames[:, band])
        assert_allclose(
            model.explained_variance_ratio_[band], reference_pca.explained_variance_ratio_, rtol=1e-5
        )
        assert_allclose(
            projected[3].frames[:, band], reference_pca.transform(X[3].frames[:, band]), atol=1e-4
        )
    assert_array_equal(projected[3].noise_level, X[3].noise_level)
    assert_array_equal(projected[3].speech_level, X[3].speech_level)


@pytest.mark.parametrize("ratio", [0.1, 0.6, 0.9, 0.99, 1.0])
def test_subband_pca_information_ratio_matches_equation_5(synthetic_features, ratio):
    frames = np.concatenate([item.frames for item in synthetic_features[0]])
    eigenvalues = [np.linalg.eigvalsh(np.cov(frames[:, band].T))[::-1] for band in range(4)]
    expected = min(
        q
        for q in range(1, 8)
        if all(
            band_eigenvalues[:q].sum() / band_eigenvalues.sum() >= ratio for band_eigenvalues in eigenvalues
        )
    )
    assert SubbandPCA(ratio).fit(synthetic_features[0]).n_components_ == expected


@pytest.mark.parametrize("n_components", [0, 8, 1.5, "all"])
def test_subband_pca_raises_on_invalid_n_components(synthetic_features, n_components):
    with pytest.raises(ValueError, match="n_components"):
        SubbandPCA(n_components).fit(synthetic_features[0])


def test_time_segments_returns_means_of_equal_segments():
    X = make_frames(lengths=(24, 25))[0]
    scaled = (X - np.mean(X, axis=(0, 1))) / np.std(X, axis=(0, 1))
    expected = scaled.reshape(12, 4, 6, 5).mean(axis=2).reshape(12, -1)
    assert_allclose(sk.TimeSegments(4).fit_transform(X), expected, atol=1e-5)


def test_log_covariance_norm_matches_matrix_logarithm():
    X = make_frames()[0]
    population = np.cov(np.concatenate(X).T, bias=True)
    for frames, vector in zip(X, sk.LogCovariance(0.2).fit_transform(X), strict=True):
        ratios = scipy.linalg.eigvalsh(0.8 * np.cov(frames.T, bias=True) + 0.2 * population, population)
        logarithm, mean = np.split(vector, [-len(population)])
        offset = frames.mean(axis=0) - np.concatenate(X).mean(axis=0)
        assert np.linalg.norm(logarithm) == pytest.approx(np.linalg.norm(np.log(ratios)), rel=1e-4)
        assert mean @ mean == pytest.approx(offset @ np.linalg.solve(population, offset), rel=1e-3)
