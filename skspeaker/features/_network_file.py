"""The base class of the extractors that can read their network from a user's file."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Protocol, Self

from numpy.typing import ArrayLike

from skspeaker._typing import FilePath
from skspeaker.audio import Recordings
from skspeaker.features._embedding import EmbeddingExtractor

_PATH_HINT = (
    "with set_params(path=...), which is embedding__path in a SpeakerVerifier, "
    "or with --embedding on the command line"
)


class NetworkFile(Protocol):
    @property
    def file(self) -> Path: ...

    @property
    def digest(self) -> str:
        """The SHA-256 of the file, in hexadecimal."""


class NetworkFileExtractor[Network: NetworkFile](EmbeddingExtractor):
    """An extractor whose `model` is one of `models` or a path. It saves a digest instead of the weights."""

    path: FilePath | None = None  #: replaces the file of `model`
    digest_: str
    _file_type: ClassVar[str]  #: for error messages

    @abstractmethod
    def _open_network(self, file: Path) -> Network:
        """Return the network in `file`, which exists."""

    @abstractmethod
    def _locate_named_model(self) -> Path:
        """Return the file of `model`, which is one of `models`."""

    @property
    def model_id(self) -> str:
        return self.digest_

    def fit(self, X: Recordings | None = None, y: ArrayLike | None = None) -> Self:
        """Load the network, downloading it if necessary, and set `digest_`. `X` and `y` are ignored."""
        self.digest_ = self._load_network().digest
        return self

    def get_file(self) -> Path:
        """Return the path of the network's file, downloading it if necessary."""
        return self._get_verified_network().file

    def prepare(self) -> None:
        self.fit()

    def _check_model(self) -> None:
        self._get_verified_network()

    def _get_verified_network(self) -> Network:
        """Return the network, after verifying that its SHA-256 equals `digest_`."""
        network = self._load_network()
        if not hasattr(self, "digest_"):  # `fit` is optional
            self.digest_ = network.digest
        if network.digest != self.digest_:
            raise ValueError(
                f"{network.file} has different weights from the fitted model: its SHA-256 is "
                f"{network.digest}; expected {self.digest_}. "
                f"Fit again, or specify the original file {_PATH_HINT}."
            )
        return network

    def _load_network(self) -> Network:
        if not (self.model in self.models or _is_path(self.model)):
            raise ValueError(
                f"model must be {', '.join(map(repr, self.models))} or the path of {self._file_type}; "
                f"got {self.model!r}."
            )
        if not isinstance(self.path, str | os.PathLike | None):
            raise ValueError(f"path must be the path of {self._file_type}, or None; got {self.path!r}.")
        if self.path is None and self.model in self.models:
            return self._open_network(self._locate_named_model())
        file = Path(self.model if self.path is None else self.path).expanduser()
        if not file.is_file():
            digest_note = f", whose SHA-256 is {self.digest_}," if hasattr(self, "digest_") else ""
            raise FileNotFoundError(
                f"The network {os.fspath(self.model)!r}{digest_note} was not found at {file}. "
                f"Specify its location {_PATH_HINT}."
            )
        return self._open_network(file)

    def _get_relocatable_file(self) -> object:
        return self.model, self.path


def _is_path(model: object) -> bool:
    """Return whether `model` is a path, which need not exist, rather than a misspelled model name."""
    if not isinstance(model, str):
        return isinstance(model, os.PathLike)
    is_name = Path(model).stem == model
    return not is_name or Path(model).is_file()
