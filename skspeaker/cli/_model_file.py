"""Load and update a model file, with a file lock against concurrent commands."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import joblib

from skspeaker.cli._output import print_lines
from skspeaker.decision import SpeakerVerifier
from skspeaker.utils import lock_file

#: How a pickle starts, and joblib's zlib, gzip, bz2, xz, lzma and lz4 streams. They only select a message.
_MODEL_SIGNATURES = (b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00", b"\x04\x22\x4d\x18")


def load_model(path: Path, network_path: Path | None = None) -> SpeakerVerifier:
    """Load a model. Saves are atomic, so this never blocks on the lock."""
    _check_model_exists(path)
    return _unpickle_model(path, network_path)


def load_model_at_operating_point(args: Namespace) -> SpeakerVerifier:
    """Load ``args.model``, and apply ``--false-accept-rate`` to it in memory only."""
    model = load_model(args.model, args.network_path)
    return model if args.false_accept_rate is None else model.set_operating_point(args.false_accept_rate)


@contextmanager
def update_model(
    path: Path, network_path: Path | None = None, default: SpeakerVerifier | None = None
) -> Iterator[SpeakerVerifier]:
    """Lock and load a model, and save it if the block succeeds.

    If `path` does not exist, yield `default` instead, or raise ValueError if that is None.
    """
    if default is None:
        _check_model_exists(path)
    with lock_model(path):
        model = _unpickle_model(path, network_path) if default is None or path.exists() else default
        yield model
        model.save(path)


def lock_model(path: Path) -> AbstractContextManager[None]:
    """Return the lock that `SpeakerVerifier.save` takes, to hold it for a whole read-modify-write."""
    resolved_path = path.resolve()
    if resolved_path.is_dir() or not resolved_path.parent.is_dir():
        raise ValueError(f"Cannot save a model as {path}: expected a file path in an existing directory.")
    message = f"Waiting for another command to release the lock on {path}."
    return lock_file(path, on_wait=lambda: print_lines([message], sys.stderr))


def _check_model_exists(path: Path) -> None:
    if not path.is_file():
        raise ValueError(
            f"There is no model at {path}. Create one with 'skspeaker fit' or 'skspeaker enroll'."
        )


def _unpickle_model(path: Path, network_path: Path | None) -> SpeakerVerifier:
    """Load and validate a model. `network_path` is the new path of its pretrained network's file."""
    try:
        model = joblib.load(path)
    except Exception as error:  # a corrupt pickle can raise any exception
        raise ValueError(f"{path} cannot be read as a model: {_describe_load_error(path, error)}") from error
    if not isinstance(model, SpeakerVerifier):
        raise ValueError(f"{path} holds a {type(model).__name__}; expected a fitted SpeakerVerifier.")
    if not hasattr(model, "classes_"):
        raise ValueError(f"{path} holds an unfitted SpeakerVerifier; expected a fitted one.")
    if network_path is None:
        return model
    try:
        return model.set_params(embedding__path=network_path.absolute())
    except ValueError as error:
        raise ValueError(
            f"{path} was fitted without a pretrained network, so --embedding does not apply."
        ) from error


def _describe_load_error(path: Path, error: Exception) -> str:
    """Return the cause of `error`. Those of the unpickler, such as ``KeyError: 102``, name only an opcode."""
    if isinstance(error, OSError) and error.errno:
        return f"{error.strerror}."
    with path.open("rb") as file:
        if not file.read(8).startswith(_MODEL_SIGNATURES):
            return "it is another kind of file. The first argument must be the model."
    if isinstance(error, ValueError | ImportError | AttributeError | MemoryError):
        return f"{type(error).__name__}: {error}"
    return "it is corrupt or truncated."
