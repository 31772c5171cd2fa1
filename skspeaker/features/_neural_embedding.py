"""Speaker embeddings from a pretrained ONNX network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from skspeaker._typing import FilePath, Waveform
from skspeaker.audio import MAX_DURATION
from skspeaker.features._hub import HUB_FILES, download
from skspeaker.features._network_file import NetworkFileExtractor
from skspeaker.features._onnx_network import OnnxNetwork, import_neural_dependency, open_network


class NeuralEmbedding(NetworkFileExtractor[OnnxNetwork]):
    """Extract an L2-normalized speaker embedding from each recording with a pretrained network.

    A neural VAD first removes non-speech. The network then runs on Kaldi fbank features, as in its
    training, in equal chunks of up to 20 s whose embeddings are averaged. Each process caches its most
    recent embeddings, so a parameter search over later steps runs the network once per recording.

    It needs the extra ``skspeaker[neural]``. A saved estimator stores `digest_`, not the weights.

    Parameters
    ----------
    model : "campplus" or path, default="campplus"
        The name of a network, which is downloaded on first use, or any ONNX file of WeSpeaker or
        3D-Speaker. "campplus" is 3D-Speaker's CAM++ for Chinese and English: 28 MB, under Apache-2.0.
    path : path, optional
        Read `model` from this file instead. If the file moves, set this again: no new `fit` is needed.
    network_sample_rate : {8000, 16000}, optional
        The rate at which the network was trained, if its file does not state one. It is required for a
        WeSpeaker export with fewer than 80 mel bins. For any other, the default is 16000.
    sample_rate : int, optional
        The sample rate of raw arrays, in Hz. Without it, a raw array raises `UnusableRecording`.
    max_duration : float, default=3600.0
        The maximum duration of a recording, in seconds. A longer one raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads, or of jobs on the backend selected by ``joblib.parallel_config``.

    Attributes
    ----------
    digest_ : str
        The SHA-256 of the network's file, in hexadecimal. `fit` sets it, or else the first use does.
        Any other file then raises until the next `fit`, because its embeddings are not comparable.

    References
    ----------
    Wang, Zheng, Chen, Cheng and Chen (2023). CAM++: a fast and efficient network for speaker
    verification using context-aware masking. Interspeech.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=2)
    >>> NeuralEmbedding("campplus").transform(X).shape  # doctest: +SKIP
    (12, 192)
    """

    models = tuple(HUB_FILES)
    network_sample_rate: int | None = 16000  # what a model that was saved without the parameter has used
    _file_type = "an ONNX file"
    _max_block_size = 1  # batching gives no speedup, and single recordings balance the load

    def __init__(
        self,
        model: FilePath = "campplus",
        path: FilePath | None = None,
        *,
        network_sample_rate: int | None = None,
        sample_rate: int | None = None,
        max_duration: float = MAX_DURATION,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model  # type: ignore[assignment]
        self.path = path
        self.network_sample_rate = network_sample_rate
        self.sample_rate = sample_rate
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    @property
    def model_id(self) -> str:
        return f"{self.digest_}@8000" if self.network_sample_rate == 8000 else self.digest_

    def embed(self, speech: Sequence[Waveform]) -> np.ndarray:
        network = self._get_verified_network()
        return np.array([network.extract_embedding(samples) for samples, _ in speech], np.float32)

    def _open_network(self, file: Path) -> OnnxNetwork:
        if self.network_sample_rate not in (8000, 16000, None):
            raise ValueError(
                f"network_sample_rate must be 8000, 16000 or None; got {self.network_sample_rate!r}."
            )
        return open_network(file, self.network_sample_rate)

    def _locate_named_model(self) -> Path:
        import_neural_dependency("onnxruntime")  # fail before the download
        return download(HUB_FILES[self.model])
