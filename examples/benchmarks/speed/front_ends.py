"""decoding, augmentation and feature extraction."""

from functools import partial

import baselines
import librosa
import numpy as np
import soundfile
import soxr
from harness import measure_speedup, register_case, scale_count
from scipy import fft, signal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from workloads import SAMPLE_RATE, get_joined_frames, make_clips, make_features, make_waveforms, write_corpus

import skspeaker
from skspeaker import augment

SHAPES = {"one short": (1, 0.5), "one long": (1, 600), "many": (300, 0.5)}
rng = np.random.default_rng(0)


def time_load_audio(suffix, sample_rate, count, seconds):
    X, _ = make_clips(count, seconds)
    _, paths = write_corpus(X, [0] * len(X), suffix, sample_rate)

    def read(path):
        samples, _ = soundfile.read(path, dtype="float32")
        return samples if sample_rate == SAMPLE_RATE else soxr.resample(samples, sample_rate, SAMPLE_RATE)

    size = f"{len(X):,} x {len(X[0][0]) / sample_rate:.3g} s"
    run_skspeaker, run_baseline = (
        lambda load=load: [load(path) for path in paths] for load in (skspeaker.load_audio, read)
    )
    return measure_speedup(size, run_skspeaker, run_baseline, target=None)  # the decoder dominates the time


def time_mfcc(count, seconds):
    X, size = make_clips(count, seconds)
    waveforms, front_end = [samples for samples, _ in X], baselines.make_matching_front_end()
    return measure_speedup(
        size, lambda: front_end.transform(X), lambda: baselines.compute_batched_mfcc(waveforms)
    )


def time_lpcc(count, seconds):
    X, size = make_clips(count, seconds)
    front_end, window = skspeaker.LPCC(speech_only=False), np.hamming(410).astype(np.float32)
    frames = np.concatenate(
        [librosa.util.frame(samples, frame_length=410, hop_length=205, axis=0) for samples, _ in X]
    )
    frame_subset = frames[:3000]
    return measure_speedup(
        size,
        lambda: front_end.transform(X),
        lambda: librosa.lpc(frame_subset * window, order=20),
        work_fraction=len(frame_subset) / len(frames),
    )


for name, shape in SHAPES.items():
    register_case(f"`load_audio`, WAV, {name}", "soundfile", "wav", SAMPLE_RATE, *shape)(time_load_audio)
    register_case(f"`SubbandMFCC.transform`, {name}", "librosa, batched", *shape)(time_mfcc)
    register_case(f"`LPCC.transform`, {name}", "librosa `lpc`, batched, no cepstra", *shape)(time_lpcc)
register_case("`load_audio`, 48 kHz FLAC", "soundfile + soxr", "flac", 48000, 50, 9)(time_load_audio)


@register_case("`SubbandMFCC.transform`, paths of WAV files", "a loop of soundfile + librosa")
def time_mfcc_from_files():
    X, size = make_clips(300, 0.5)
    _, paths = write_corpus(X, [0] * len(X))
    front_end = baselines.make_matching_front_end()
    return measure_speedup(
        size,
        lambda: front_end.transform(paths),
        lambda: [baselines.compute_mfcc(soundfile.read(path, dtype="float32")[0]) for path in paths],
        target=3,
    )


@register_case("`check_recordings`", "`SubbandMFCC.transform`")
def time_check_recordings():
    X, size = make_clips(300, 1)
    return measure_speedup(
        size, lambda: skspeaker.check_recordings(X), lambda: skspeaker.SubbandMFCC().transform(X), target=None
    )


@register_case("`VoiceEmbedding.transform`, many", "librosa MFCCs alone", 100, 3)
@register_case("`VoiceEmbedding.transform`, one long", "librosa MFCCs alone", 1, 600)
def time_voice_embedding(count, seconds):
    X, size = make_clips(count, seconds)
    waveforms, embedding = [samples for samples, _ in X], skspeaker.VoiceEmbedding()
    return measure_speedup(
        size, lambda: embedding.transform(X), lambda: baselines.compute_batched_mfcc(waveforms), target=None
    )


def mix_noise(samples, noise):
    return samples + noise * (samples.std() / noise.std() / 10**0.5)


def make_white_noise(count):
    return rng.standard_normal(count, np.float32)


def apply_filter(samples, taps):
    return signal.oaconvolve(samples, taps.astype(np.float32), "same")


def add_pink_noise(samples):
    spectrum = fft.rfft(make_white_noise(len(samples)))
    return mix_noise(
        samples, fft.irfft(spectrum / np.arange(1, len(spectrum) + 1, dtype=np.float32) ** 0.5, len(samples))
    )


NOISE_SAMPLES = make_white_noise(SAMPLE_RATE)
NARROWBAND_TAPS = signal.firwin(101, [1050, 1450], pass_zero=False, fs=SAMPLE_RATE)
TELEPHONE_TAPS = signal.firwin(401, [300, 3400], pass_zero=False, fs=SAMPLE_RATE)
DECAY = np.geomspace(1, 1e-3, int(0.4 * SAMPLE_RATE))
DEGRADATIONS = {
    "add_coloured_noise": ({"exponent": 1}, add_pink_noise),
    "add_narrowband_noise": (
        {},
        lambda x: mix_noise(x, apply_filter(make_white_noise(len(x)), NARROWBAND_TAPS)),
    ),
    "add_noise": (
        {"noise": NOISE_SAMPLES},
        lambda x: mix_noise(x, np.resize(np.roll(NOISE_SAMPLES, rng.integers(SAMPLE_RATE)), len(x))),
    ),
    "limit_band": ({}, lambda x: apply_filter(x, TELEPHONE_TAPS)),
    "reverberate": ({}, lambda x: apply_filter(x, make_white_noise(len(DECAY)) * DECAY)),
}


def time_degradation(name, count, seconds):
    X, size = make_clips(count, seconds)
    options, run_baseline = DEGRADATIONS[name]
    run_skspeaker = partial(getattr(augment, name), **options)
    return measure_speedup(
        size,
        lambda: [run_skspeaker(*recording) for recording in X],
        lambda: [run_baseline(samples) for samples, _ in X],
        target=1 if name == "reverberate" else 2,
    )


for name in DEGRADATIONS:
    for shape in "many", "one long":
        register_case(f"`{name}`, {shape}", "NumPy and SciPy, float32", name, *SHAPES[shape])(
            time_degradation
        )


@register_case("`Degrade.transform`: reverberation, pink noise, telephone", "NumPy and SciPy, float32")
def time_degrade():
    X, size = make_clips(200, 1)
    step, (_, reverberate) = (
        skspeaker.Degrade("pink", band=(300, 3400), rt60=0.4),
        DEGRADATIONS["reverberate"],
    )
    return measure_speedup(
        size,
        lambda: step.transform(X),
        lambda: [apply_filter(add_pink_noise(reverberate(samples)), TELEPHONE_TAPS) for samples, _ in X],
    )


@register_case("`SubbandPCA.fit_transform`", "scikit-learn `PCA` per band")
def time_pca():
    X, _ = make_features(scale_count(100), 6)

    def run_baseline():
        bands = np.concatenate([utterance.frames for utterance in X]).swapaxes(0, 1)
        projected = np.stack([PCA(4).fit_transform(band) for band in bands], axis=1)
        return np.split(projected, np.cumsum([len(utterance.frames) for utterance in X])[:-1])

    return measure_speedup(
        f"{len(X):,} x 1 s", lambda: skspeaker.SubbandPCA(4).fit_transform(X), run_baseline
    )


def compute_segment_means(arrays):
    return [np.concatenate([part.mean(axis=0) for part in np.array_split(array, 8)]) for array in arrays]


def compute_log_covariances(arrays):
    values, axes = np.linalg.eigh([np.cov(array.T, dtype=np.float32) for array in arrays])
    return axes * np.log(values.clip(1e-3))[:, None] @ axes.mT


def compute_supervectors(arrays):
    frames = np.concatenate(arrays)
    frames /= frames.std(axis=0)
    bounds = np.cumsum([len(array) for array in arrays])[:-1]
    posteriors = np.split(baselines.make_gaussian_mixture(32).fit(frames).predict_proba(frames), bounds)
    return [
        p.T @ x / (p.sum(axis=0)[:, None] + 1)
        for p, x in zip(posteriors, np.split(frames, bounds), strict=True)
    ]


@register_case(
    "`Supervector.fit_transform`",
    "`GaussianMixture`",
    skspeaker.Supervector(max_iter=baselines.N_ITER, tol=0),
    compute_supervectors,
)
@register_case(
    "`LogCovariance.fit_transform`",
    "NumPy `eigh`, batched",
    skspeaker.LogCovariance(),
    compute_log_covariances,
)
@register_case("`TimeSegments.fit_transform`", "NumPy", skspeaker.TimeSegments(), compute_segment_means)
def time_vector_transformer(transformer, run_baseline):
    X, _ = make_features(scale_count(100), 6)
    arrays = get_joined_frames(X)
    return measure_speedup(
        f"{len(X):,} x 1 s", lambda: transformer.fit_transform(X), lambda: run_baseline(arrays)
    )


@register_case("`NuisanceWhitening.fit_transform`", "scikit-learn `PCA` of the residuals")
def time_nuisance_whitening():
    X, y = make_features(scale_count(100), 6)
    embeddings, n_components = skspeaker.Supervector().fit_transform(X), min(60, len(X) // 2)

    def run_baseline():
        grouped = embeddings.reshape(-1, 6, embeddings.shape[1])
        axes = (
            PCA(n_components)
            .fit((grouped - grouped.mean(axis=1, keepdims=True)).reshape(embeddings.shape))
            .components_
        )
        return embeddings - embeddings @ axes.T @ axes

    size = f"{len(embeddings):,} x {embeddings.shape[1]} dimensions"
    return measure_speedup(
        size, lambda: skspeaker.NuisanceWhitening(n_components).fit_transform(embeddings, y), run_baseline
    )


@register_case(
    "`Augmented.fit`, 4 copies", "the unaugmented pipeline on 5 times the recordings, not degraded"
)
def time_augmented_fit():
    X, y = make_waveforms(scale_count(20), 5)
    pipeline = make_pipeline(skspeaker.SubbandMFCC(), skspeaker.GMMVerifier())
    model = skspeaker.Augmented(pipeline)
    return measure_speedup(
        f"{len(X):,} x 1 s", lambda: model.fit(X, y), lambda: pipeline.fit(X * 5, np.tile(y, 5)), target=None
    )
