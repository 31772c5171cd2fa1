"""Loading of a corpus from a path that is either a directory or a manifest."""

from pathlib import Path

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.datasets._directory import is_audio_file, load_folder
from skspeaker.datasets._manifest import load_manifest


def load_corpus(path: FilePath) -> tuple[list, np.ndarray, np.ndarray | None]:
    """Return recordings, speakers and sessions. Sessions are None if each speaker has only one."""
    if not Path(path).exists():
        raise ValueError(f"There is no directory or CSV file at {path}.")
    if Path(path).is_dir():
        X, y, sessions = load_folder(path, return_sessions=True)
    elif is_audio_file(Path(path)):
        raise ValueError(
            f"{path} is a single recording; expected a directory with one subdirectory per speaker, "
            "or a CSV manifest."
        )
    else:
        X, y, columns = load_manifest(path, return_columns=True)
        sessions = columns.get("session", y)
    n_sessions, n_speakers = len(set(zip(y, sessions, strict=True))), len(set(y))
    return X, y, sessions if n_sessions > n_speakers else None
