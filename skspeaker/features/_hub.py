"""The named pretrained networks, and their download from the Hugging Face Hub."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from skspeaker.features._onnx_network import import_neural_dependency


class HubFile(NamedTuple):
    """One version of a file on the Hugging Face Hub."""

    repository: str
    revision: str
    filename: str
    sha256: str


#: Saved estimators refer to these names, so an entry is immutable: another file gets a new name.
HUB_FILES = {
    "campplus": HubFile(
        repository="csukuangfj/speaker-embedding-models",
        revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
        filename="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
    ),
}


@cache
def download(hub_file: HubFile) -> Path:
    """Return the path of `hub_file` in the Hub's cache. Download it if necessary, and verify its SHA-256."""
    hub = import_neural_dependency("huggingface_hub")
    repository, revision, filename, sha256 = hub_file
    url = hub.hf_hub_url(repository, filename, revision=revision)
    manual_hint = f"download {url} manually and pass it as NeuralEmbedding(path=...)"
    try:
        file = Path(hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the Hub's errors and its HTTP client's have no other common base class
        raise OSError(
            f"{filename} is not in the cache, and its download failed ({type(error).__name__}). "
            f"Try again online, or {manual_hint}."
        ) from error
    if hashlib.sha256(file.read_bytes()).hexdigest() != sha256:
        file.resolve().unlink()  # the cache entry is a symbolic link
        file.unlink(missing_ok=True)
        raise OSError(
            f"The downloaded {filename} is corrupt and was deleted: expected SHA-256 {sha256}. "
            f"Try again, or {manual_hint}."
        )
    return file
