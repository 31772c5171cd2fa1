"""The base class of the pretrained embedding extractors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Waveform
from skspeaker.audio import RecordingLike, Recordings, as_recordings, decode_recordings
from skspeaker.base import StatelessTransformer, VectorOutputMixin
from skspeaker.features._channel_features import CHANNEL_MODEL, FIRST_CHANNEL_MODEL
from skspeaker.features._filterbank import SAMPLE_RATE
from skspeaker.features._vad import FIRST_VAD_MODEL, VAD_MODEL, apply_vad_batch
from skspeaker.utils import check_option, map_blocks


class AuxiliaryModels(NamedTuple):
    """The models besides the extractors on which voiceprints and calibrations depend."""

    vad: str
    channel: str


AUXILIARY_MODELS = AuxiliaryModels(VAD_MODEL, CHANNEL_MODEL)
FIRST_AUXILIARY_MODELS = AuxiliaryModels(FIRST_VAD_MODEL, FIRST_CHANNEL_MODEL)


class EmbeddingExtractor(VectorOutputMixin, StatelessTransformer):
    """A stateless transformer from recordings to L2-normalized speaker embeddings."""

    #: Saved estimators refer to these names, so a released file is immutable: new weights get a new name.
    models: ClassVar[tuple[str, ...]]
    _max_block_size: ClassVar[int | None] = None  #: the maximum number of recordings per job
    model: str
    sample_rate: int | None
    max_duration: float
    n_jobs: int | None

    @property
    def auxiliary_models(self) -> AuxiliaryModels:
        """Those with which `model` was released. In a system of several extractors, the last one decides."""
        return FIRST_AUXILIARY_MODELS

    @property
    def model_id(self) -> str:
        """The name or digest by which a voiceprint refers to the weights."""
        return self.model

    @abstractmethod
    def embed(self, speech: Sequence[Waveform]) -> np.ndarray:
        """Return the embeddings of `speech` from `apply_vad_batch`, so that extractors can share one VAD."""

    def fit(self, X: Recordings | None = None, y: ArrayLike | None = None) -> Self:
        """Validate the parameters. The transformer is stateless, so `X` and `y` are ignored."""
        self._check_model()
        return self

    def transform(self, X: Recordings) -> np.ndarray:
        """Extract the speaker embedding of each recording.

        Parameters
        ----------
        X : list of length n_recordings
            Paths, bytes, binary files, ``(samples, rate)`` pairs, `Recording` objects, or mono
            arrays if `sample_rate` is set.

        Returns
        -------
        embeddings : float32 ndarray of shape (n_recordings, n_dimensions)
        """
        self._check_model()
        blocks = map_blocks(
            self._transform_block, as_recordings(X), self.n_jobs, max_items=self._max_block_size
        )
        return np.concatenate(list(blocks))

    def _check_model(self) -> None:
        """Validate `model`, before any recording is decoded."""
        check_option(self.model, "model", self.models)

    def _get_n_dimensions(self) -> int:
        self._check_model()
        noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32)
        return self.embed([(noise, SAMPLE_RATE)]).shape[1]

    def _transform_block(self, X: Sequence[RecordingLike]) -> np.ndarray:
        return self._transform_waveforms(
            decode_recordings(X, SAMPLE_RATE, self.max_duration, self.sample_rate)
        )

    def _transform_waveforms(self, waveforms: Sequence[Waveform]) -> np.ndarray:
        return self.embed(apply_vad_batch(waveforms, self.auxiliary_models.vad))
