"""Validation of command-line arguments, and their conversion to library parameters."""

import re
import unicodedata
from argparse import Namespace
from pathlib import Path

import numpy as np

from skspeaker._typing import Label
from skspeaker.audio import Recording
from skspeaker.decision import SpeakerVerifier
from skspeaker.features import NeuralEmbedding
from skspeaker.utils import find_labels


def get_verifier_params(args: Namespace) -> dict:
    """Return the `SpeakerVerifier` parameters that were set on the command line."""
    params = {name: vars(args).get(name) for name in ["false_accept_rate", "reference", "passphrase"]}
    params["embedding"] = _resolve_embedding(args.embedding)
    return {name: value for name, value in params.items() if value is not None}


def make_verifier(args: Namespace) -> SpeakerVerifier:
    return SpeakerVerifier(**get_verifier_params(args))


def make_recording(file: str, args: Namespace) -> Recording:
    """Return the part of `file` that ``--channel`` and ``--track`` select."""
    return Recording(file, channel=args.channel, track=args.track)


def _resolve_embedding(text: str | None) -> str | Path | None:
    """Return a file's absolute path, since later commands may run elsewhere, or else `text` unchanged."""
    if text and text not in NeuralEmbedding.models and Path(text).is_file():
        return Path(text).absolute()
    return text


def parse_label(text: str, model: SpeakerVerifier) -> Label:
    """Convert a speaker name to the type and Unicode form of the labels in ``model.classes_``."""
    labels = model.classes_.tolist() if hasattr(model, "classes_") else []
    if not text.strip():
        raise ValueError(f"The speaker name is {text!r}; expected a non-blank string.")
    if labels and isinstance(labels[0], int):
        if not re.fullmatch(r"-?[0-9]+", text):
            raise ValueError(f"The model's speaker labels are integers, such as {labels[0]}; got {text!r}.")
        return int(text)
    [index] = find_labels(np.array([text]), np.array(labels))
    return labels[index] if index >= 0 else unicodedata.normalize("NFC", text)


def load_background(path: Path | None) -> list:
    """Return the recordings of ``--background``, a directory or a manifest."""
    from skspeaker.datasets import find_audio_files, load_corpus

    if path is None:
        return []
    if path.is_dir():
        X = [file for file, _ in find_audio_files(path)]
    else:
        X, _, _ = load_corpus(path)
    if not X:
        raise ValueError(f"--background {path} contains no recordings.")
    return X
