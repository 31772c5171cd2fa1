"""Baseline implementations with librosa, scikit-learn and other libraries, vectorized where possible."""

import copy
import warnings
from functools import cache

import librosa
import numpy as np
from pyriemann.geometry.distance import distance_logdet
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_curve
from sklearn.mixture import GaussianMixture

from skspeaker import GMMVerifier, SubbandMFCC

SAMPLE_RATE, N_ITER = 16000, 20
warnings.filterwarnings("ignore", category=ConvergenceWarning)  # both sides run a fixed number of iterations


def make_matching_front_end(**options):
    """Return a SubbandMFCC with the framing, filterbank and 40 dimensions of `compute_mfcc`."""
    return SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=20, energy=False, speech_only=False, **options)


def make_matching_gmm(n_components=32, **options):
    """Return a GMMVerifier with the iteration count of `make_gaussian_mixture`."""
    return GMMVerifier(n_components, max_iter=N_ITER, tol=0, **options)


def compute_mfcc(samples):
    """Return mean-subtracted cepstra and their deltas, of shape (..., n_frames, 40)."""
    framing = {"n_fft": 512, "win_length": 410, "hop_length": 205, "window": "hamming", "center": False}
    cepstra = librosa.feature.mfcc(y=samples, sr=SAMPLE_RATE, n_mfcc=20, n_mels=40, htk=True, **framing)
    cepstra -= cepstra.mean(axis=-1, keepdims=True)
    deltas = librosa.feature.delta(cepstra, width=5, mode="nearest")
    return np.concatenate([cepstra, deltas], axis=-2).swapaxes(-1, -2)


def compute_batched_mfcc(waveforms, batch_size=32):
    """Return `compute_mfcc` of equal-length `waveforms`, in batches of `batch_size`."""
    return [
        frames
        for start in range(0, len(waveforms), batch_size)
        for frames in compute_mfcc(np.stack(waveforms[start : start + batch_size]))
    ]


def make_gaussian_mixture(n_components):
    """Return a mixture with scikit-learn's fastest initialization."""
    options = {"covariance_type": "diag", "init_params": "random_from_data", "reg_covar": 0.01}
    return GaussianMixture(n_components, max_iter=N_ITER, tol=0, random_state=0, **options)


def stack_frames(arrays):
    """Return all the rows in one array, and a function that averages over each input's rows."""
    lengths = np.array([len(array) for array in arrays])
    starts = lengths.cumsum() - lengths
    return np.concatenate(arrays), lambda values: np.add.reduceat(values, starts) / lengths


class GmmUbm(BaseEstimator):
    """A GMM-UBM with MAP adaptation of the means, on float32 frames."""

    def __init__(self, n_components=32, relevance=3.0):
        self.n_components = n_components
        self.relevance = relevance

    def make_mixture(self):
        return make_gaussian_mixture(self.n_components)

    def fit(self, X, y):
        frames = np.concatenate(X)
        self.scale_ = frames.std(axis=0)
        frames /= self.scale_
        self.ubm_ = self.make_mixture().fit(frames)
        posteriors, frame_labels = self.ubm_.predict_proba(frames), np.repeat(y, [len(array) for array in X])
        self.classes_, self.speakers_ = np.unique(y), []
        for label in self.classes_:
            is_speaker, speaker = frame_labels == label, copy.copy(self.ubm_)
            counts = posteriors[is_speaker].sum(axis=0)[:, None]
            shifts = (posteriors[is_speaker].T @ frames[is_speaker] - counts * speaker.means_) / (
                counts + self.relevance
            )
            speaker.means_ = (speaker.means_ + shifts).astype(frames.dtype)
            self.speakers_.append(speaker)
        return self

    def decision_function(self, X, n_speakers=None):
        frames, average = stack_frames(X)
        frames /= self.scale_
        scores = np.array([average(speaker.score_samples(frames)) for speaker in self.speakers_[:n_speakers]])
        return (scores - average(self.ubm_.score_samples(frames))).T

    def score(self, X, y):
        return -compute_eer((y[:, None] == self.classes_).ravel(), self.decision_function(X).ravel())


def compute_band_covariances(X):
    """Return covariances of shape (n_recordings, n_bands, n_coeffs, n_coeffs)."""
    centered = [(utterance.frames - utterance.frames.mean(axis=0)).swapaxes(0, 1) for utterance in X]
    return np.array([bands.mT @ bands / bands.shape[1] + 1e-3 * np.eye(bands.shape[2]) for bands in centered])


def compute_log_det_distances(X, speakers):
    """Return distances of shape (n_recordings, n_speakers, n_bands), one batched call per recording."""
    return np.array(
        [
            distance_logdet(speakers, np.broadcast_to(covariances, speakers.shape), squared=True)
            for covariances in compute_band_covariances(X)
        ]
    )


def compute_error_rates(y_true, y_score):
    """Return the FAR and FRR at every threshold."""
    far, tpr, _ = roc_curve(y_true, y_score, drop_intermediate=False)
    return far, 1 - tpr


def compute_eer(y_true, y_score):
    far, frr = compute_error_rates(y_true, y_score)
    return np.interp(0, far - frr, far)


def compute_default_mfcc(samples):
    """Return cepstra and deltas as tutorials compute them: unbatched, with librosa's defaults."""
    cepstra = librosa.feature.mfcc(y=samples, sr=SAMPLE_RATE, n_mfcc=20, n_fft=512, hop_length=160)
    frames = np.r_[cepstra, librosa.feature.delta(cepstra)].T.astype(float)
    return frames - frames.mean(axis=0)


class DefaultGmmUbm(GmmUbm):
    """`GmmUbm` with scikit-learn's default initialization and tolerance."""

    def make_mixture(self):
        return GaussianMixture(self.n_components, covariance_type="diag", max_iter=25, random_state=0)


@cache
def _load_sherpa_extractor(model_path):
    import sherpa_onnx

    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=model_path, num_threads=1)
    return sherpa_onnx.SpeakerEmbeddingExtractor(config)


def extract_sherpa_embedding(samples, model_path):
    """Return the embedding of 16 kHz `samples`, from the ONNX file at `model_path`."""
    stream = _load_sherpa_extractor(model_path).create_stream()
    stream.accept_waveform(16000, samples)
    stream.input_finished()
    return np.array(_load_sherpa_extractor(model_path).compute(stream))


@cache
def _load_onnx_session(model_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model_path, options)


def extract_campplus_embedding(samples, model_path):
    """Return the embedding of 16 kHz `samples` by kaldi-native-fbank and onnxruntime, without a VAD.

    This is the accuracy baseline. sherpa-onnx 2.0 miscomputes CAM++'s last pooling window (its issue 4201).
    """
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    filterbank = kaldi_native_fbank.OnlineFbank(options)
    filterbank.accept_waveform(16000, samples.tolist())
    filterbank.input_finished()
    frames = np.array([filterbank.get_frame(index) for index in range(filterbank.num_frames_ready)], "f4")
    return _load_onnx_session(model_path).run(None, {"x": (frames - frames.mean(axis=0))[None]})[0][0]
