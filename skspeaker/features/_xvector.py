"""X-vectors from the built-in convolutional network, or from a fine-tuned one."""

import hashlib
import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from skspeaker._typing import FilePath, Waveform
from skspeaker.audio import MAX_DURATION
from skspeaker.features._cnn import Network, iter_log_mel_chunks
from skspeaker.features._embedding import AUXILIARY_MODELS, FIRST_AUXILIARY_MODELS, AuxiliaryModels
from skspeaker.features._filterbank import N_MELS, compute_mel_powers
from skspeaker.features._network_file import NetworkFileExtractor
from skspeaker.features._nuisance import normalize_rows
from skspeaker.features._vad import as_speech
from skspeaker.utils import get_file_version

MIN_VARIANCE = 1e-4
_FIRST_MODEL = "xvector-1"


class XVectorFile(NamedTuple):
    file: Path
    digest: str
    network: Network


class XVector(NetworkFileExtractor[XVectorFile]):
    """Extract a 192-dimensional x-vector (a speaker embedding) from each recording.

    A neural VAD first removes non-speech. A convolutional network then runs on log mel features, followed
    by statistics pooling, a linear projection and L2 normalization. It was trained with simulated
    reverberation, microphones and noise, and real codecs.

    Parameters
    ----------
    sample_rate : int, optional
        The sample rate of raw arrays, in Hz. Without it, a raw array raises `UnusableRecording`.
    model : "xvector-1" or path, default="xvector-1"
        The built-in network, or a file from the scripts in examples/training, such as a fine-tuned network.
        The embeddings of different models are not comparable.
    path : path, optional
        Read `model` from this file instead. If the file moves, set this again: no new `fit` is needed.
    max_duration : float, default=3600.0
        The maximum duration of a recording, in seconds. A longer one raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads, or of jobs on the backend selected by ``joblib.parallel_config``.

    Attributes
    ----------
    digest_ : str
        The SHA-256 of the network's file, in hexadecimal. `fit` sets it, or else the first use does.
        Any other file then raises until the next `fit`.

    References
    ----------
    Snyder, Garcia-Romero, Sell, Povey and Khudanpur (2018). X-vectors: robust DNN embeddings for
    speaker recognition. ICASSP.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=2)
    >>> XVector().transform(X).shape
    (12, 192)
    """

    models = (_FIRST_MODEL,)
    _file_type = "an .npz file"

    def __init__(
        self,
        sample_rate: int | None = None,
        *,
        model: FilePath = "xvector-1",
        path: FilePath | None = None,
        max_duration: float = MAX_DURATION,
        n_jobs: int | None = None,
    ) -> None:
        self.sample_rate = sample_rate
        self.model = model  # type: ignore[assignment]
        self.path = path
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    @property
    def auxiliary_models(self) -> AuxiliaryModels:
        return FIRST_AUXILIARY_MODELS if self.model == _FIRST_MODEL else AUXILIARY_MODELS

    @property
    def model_id(self) -> str:
        return self.model if self.model in self.models else self.digest_

    def embed(self, speech: Sequence[Waveform]) -> np.ndarray:
        network = self._get_verified_network().network
        # xvector-1's voiceprints depend on a spectrogram of the joined speech frames.
        spectrograms = (
            compute_mel_powers(waveform[0]) if self.model == _FIRST_MODEL else as_speech(waveform).mel_powers
            for waveform in speech
        )
        # One recording at a time, since BLAS rounds a row differently in batches of different sizes.
        embeddings = [network.head(pool_statistics(network, powers)) for powers in spectrograms]
        return normalize_rows(np.array(embeddings, np.float32))

    def _open_network(self, file: Path) -> XVectorFile:
        return _read_network(file.absolute(), get_file_version(file))

    def _locate_named_model(self) -> Path:
        return Path(__file__).with_name("models") / f"{self.model}.npz"


@lru_cache(maxsize=4)
def _read_network(file: Path, version: tuple[int, ...]) -> XVectorFile:
    """`version` serves only as part of the cache key."""
    content = file.read_bytes()  # read once, so that the digest matches the loaded weights
    try:
        network = Network.from_arrays(np.load(io.BytesIO(content)))
        np.asarray_chkfinite(network.head(pool_statistics(network, np.ones((8, N_MELS), np.float32))))
    except (
        ArithmeticError,
        AttributeError,
        BadZipFile,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"{file} is corrupt, or is not a network from examples/training/export_network.py or "
            f"fine_tune.py. ({error})"
        ) from error
    return XVectorFile(file, hashlib.sha256(content).hexdigest(), network)


def pool_statistics(network: Network, mel_powers: np.ndarray) -> np.ndarray:
    """Return the mean and standard deviation over time of the network's frame-level features.

    The input has two channels. The first is mean-normalized, and so invariant to linear filtering. The second
    is the mean spectrum, which depends on the microphone but has much of a short utterance's information.
    """
    moments = []
    for log_mels in iter_log_mel_chunks(mel_powers):
        mean = log_mels.mean(axis=0)
        features = network.compute_frame_features(
            np.stack(np.broadcast_arrays(log_mels - mean, mean - mean.mean()), axis=-1)
        )
        weights = network.compute_pooling_weights(features)
        weighted = weights * features
        moments.append([weights.sum(axis=0), weighted.sum(axis=0), np.einsum("ti,ti->i", weighted, features)])
    weight_sum, feature_sum, square_sum = np.sum(moments, axis=0)
    mean = feature_sum / weight_sum
    return np.hstack([mean, np.sqrt(np.maximum(square_sum / weight_sum - mean**2, MIN_VARIANCE))])
