"""Inference for WeSpeaker and 3D-Speaker ONNX networks."""

import hashlib
import logging
import os
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import soxr

from skspeaker.features._campplus import CamPlusPlus
from skspeaker.features._filterbank import SAMPLE_RATE
from skspeaker.features._kaldi_filterbank import KaldiFilterbank
from skspeaker.features._nuisance import normalize_rows
from skspeaker.utils import get_file_version

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_CHUNK_SIZE = 20 * SAMPLE_RATE  #: samples per inference call, which bounds memory
MIN_FRAMES = 20  #: statistics pooling needs several frames after the network's strides
TARGET_RMS = 0.05  #: well above the filterbank's power floor
_WIDEBAND_N_MELS = 80  # WeSpeaker's 8 kHz recipes have 40 or 64
CACHE_SIZE = 50_000  #: embeddings per network
_CHECK_FRAME_COUNTS = 250, 41  # more than one of CAM++'s segments, and an odd count for the padding
_MAX_RELATIVE_ERROR = 1e-4  # float32 rounding gives about 1e-6


class _Framework(NamedTuple):
    """A toolkit's input conventions. Both toolkits use mean-normalized Kaldi fbank features."""

    window: Literal["povey", "hamming"]
    full_scale: int  #: the amplitude of a full-scale sample
    tensors: tuple[str, str]  #: input and output names from its exporter, which writes no metadata


_FRAMEWORKS = {
    "3d-speaker": _Framework("povey", 1, ("feature", "embedding")),
    "wespeaker": _Framework("hamming", 2**15, ("feats", "embs")),
}
#: Keyed by the metadata's `normalize_samples`.
_FULL_SCALES = {"1": 1, "0": 2**15}


def import_neural_dependency(name: str) -> ModuleType:
    """Import a module of the extra ``skspeaker[neural]``, or raise an ImportError that names the extra."""
    # onnxruntime otherwise starts a telemetry thread on import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"NeuralEmbedding needs {name}: pip install 'skspeaker[neural]'") from error


class OnnxNetwork:
    """A network and its front end. It owns no threads or locks, so it is thread-safe and fork-safe."""

    def __init__(self, file: Path, default_sample_rate: int | None) -> None:
        content = file.read_bytes()  # read once, so that the digest matches the loaded weights
        self.file = file
        self.digest = hashlib.sha256(content).hexdigest()
        session = _start_session(content, file)
        self._filterbank, self._full_scale = _read_front_end_config(session, file, default_sample_rate)
        self._run_inference = _select_runtime(session, content, self._filterbank.n_mels)
        self._embedding_cache: OrderedDict[bytes, np.ndarray] = OrderedDict()

    def extract_embedding(self, speech: np.ndarray) -> np.ndarray:
        """Return the L2-normalized embedding of float32 samples at `SAMPLE_RATE`.

        Results are cached, because a parameter search repeats them for every fold and candidate.
        """
        key = hashlib.sha256(np.ascontiguousarray(speech).data).digest()
        embedding = self._embedding_cache.get(key)
        if embedding is None:
            embedding = self._embedding_cache[key] = self._average_chunk_embeddings(speech)
            if len(self._embedding_cache) > CACHE_SIZE:
                self._embedding_cache.popitem(last=False)
        return embedding

    def _average_chunk_embeddings(self, speech: np.ndarray) -> np.ndarray:
        chunks = np.array_split(speech, -(-len(speech) // MAX_CHUNK_SIZE))
        embeddings = np.array([self._run_inference(self._compute_fbank(chunk)) for chunk in chunks])
        if not np.isfinite(embeddings).all():
            raise ValueError(f"{self.file} is corrupt: its output is not finite. Replace the file.")
        return normalize_rows(normalize_rows(embeddings).mean(axis=0, keepdims=True))[0]

    def _compute_fbank(self, samples: np.ndarray) -> np.ndarray:
        if self._filterbank.sample_rate != SAMPLE_RATE:
            samples = soxr.resample(samples, SAMPLE_RATE, self._filterbank.sample_rate)
        gain = TARGET_RMS * self._full_scale / (float(samples.std()) or 1)
        frames = self._filterbank(samples * gain)
        if len(frames) < MIN_FRAMES:
            frames = np.resize(frames, (MIN_FRAMES, frames.shape[1]))  # cyclic padding
        return frames - frames.mean(axis=0)


def open_network(file: Path, default_sample_rate: int | None = None) -> OnnxNetwork:
    """Return the network in `file`. It is cached per process until the file changes."""
    return _open_cached_network(file.absolute(), get_file_version(file), default_sample_rate)


@lru_cache(maxsize=4)
def _open_cached_network(
    file: Path, version: tuple[int, ...], default_sample_rate: int | None
) -> OnnxNetwork:
    return OnnxNetwork(file, default_sample_rate)


def _start_session(content: bytes, file: Path) -> InferenceSession:
    onnxruntime = import_neural_dependency("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # `n_jobs` parallelizes over recordings instead
    # Memory patterns and the arena give no speedup on variable-length input. They also retain memory,
    # and have locks that a forked process could inherit while another thread holds them.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no other common base class
        raise ValueError(
            f"{file} is corrupt, or is not an ONNX model that onnxruntime can read. ({error})"
        ) from error


def _select_runtime(
    session: InferenceSession, content: bytes, n_mels: int
) -> CamPlusPlus | Callable[[np.ndarray], np.ndarray]:
    """Return a function from fbank features to an embedding: `CamPlusPlus` if it agrees with `session`."""
    input_name = session.get_inputs()[0].name

    def run_session(frames: np.ndarray) -> np.ndarray:
        return session.run(None, {input_name: frames[None]})[0][0]

    try:
        network = CamPlusPlus.from_graph(import_module("onnx").load_from_string(content).graph)
        for n_frames in _CHECK_FRAME_COUNTS:
            # The level rises, since stationary noise would hide a difference in the pooling over segments.
            levels = np.geomspace(1, 10, n_frames, dtype=np.float32)[:, None]
            frames = levels * np.random.default_rng(0).standard_normal((n_frames, n_mels), np.float32)
            expected = run_session(frames)
            distance = np.linalg.norm(network(frames) - expected)
            if not distance < _MAX_RELATIVE_ERROR * np.linalg.norm(expected):
                raise ValueError(f"the embeddings of {n_frames} frames differ")
    except Exception as error:  # onnxruntime runs any file that it has opened, so no cause is fatal
        logging.getLogger("skspeaker").info("skspeaker: the network runs in onnxruntime: %r", error)
        return run_session
    return network


def _read_front_end_config(
    session: InferenceSession, file: Path, default_sample_rate: int | None
) -> tuple[KaldiFilterbank, int]:
    """Return the network's filterbank and full-scale amplitude, from its sherpa-onnx metadata."""

    def make_error(reason: str) -> ValueError:
        return ValueError(f"{file} is not a supported WeSpeaker or 3D-Speaker network: {reason}.")

    metadata = session.get_modelmeta().custom_metadata_map
    tensors = [*session.get_inputs(), *session.get_outputs()]
    exporters = {framework.tensors: name for name, framework in _FRAMEWORKS.items()}
    name = metadata.get("framework") or exporters.get(tuple(tensor.name for tensor in tensors))
    if name not in _FRAMEWORKS:
        raise make_error(f"its framework is {name!r}" if name else "its metadata names no framework")

    match [tensor.shape for tensor in tensors]:
        case [[_, str() | None, int(n_mels)], [_, _]] if tensors[0].type == "tensor(float)":
            pass
        case shapes:
            raise make_error(
                f"its tensor shapes are {shapes}; expected float32 (batch, frames, n_mels) with a dynamic "
                "frame axis, and (batch, n_dimensions)"
            )

    if (
        name == "wespeaker"
        and n_mels < _WIDEBAND_N_MELS
        and not metadata.get("sample_rate", default_sample_rate)
    ):
        raise ValueError(
            f"{file} has {n_mels} mel bins and does not state its sample rate, so it may be for 8 kHz. "
            "Pass NeuralEmbedding(..., network_sample_rate=8000) or 16000, as in its training recipe."
        )
    sample_rate = metadata.get("sample_rate", str(default_sample_rate or SAMPLE_RATE))
    if sample_rate not in ("8000", "16000"):
        raise make_error(f"its sample_rate is {sample_rate}; expected 8000 or 16000")
    normalization = metadata.get("feature_normalize_type") or "global-mean"
    if normalization != "global-mean":
        raise make_error(f"its feature_normalize_type is {normalization!r}; expected 'global-mean'")

    framework = _FRAMEWORKS[name]
    full_scale = _FULL_SCALES.get(metadata.get("normalize_samples"), framework.full_scale)
    return KaldiFilterbank(int(sample_rate), n_mels, framework.window), full_scale
