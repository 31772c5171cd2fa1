"""The entries of a Kaldi archive (ark file) of vectors.

kaldiio's loaders run a command in place of a file name, and unpickle an entry that starts with "PKL".
Only its functions for one binary array in an open file are used here, which do neither.
"""

import struct
from io import BufferedReader
from types import ModuleType
from typing import BinaryIO

import numpy as np

_BINARY_MARKER = b"\0B"
_VECTOR_TYPES = (b"FV ", b"DV ")
_MAX_KEY_BYTES = 4096


def read_key(file: BufferedReader) -> bytes:
    """Read the key of the next entry and the delimiter after it. Return b"" at the end of the file."""
    key = b""
    while (character := file.read(1)) and not (key and character.isspace()):
        key += character.strip()
        if len(key) > _MAX_KEY_BYTES:
            raise ValueError(f"expected a key of at most {_MAX_KEY_BYTES} bytes")
    return key


def read_vector(file: BufferedReader) -> np.ndarray:
    """Read a binary or text vector, or a matrix with one row."""
    start = file.tell()
    header = file.read(10)
    file.seek(start)
    if not header:
        raise ValueError("expected a vector, got the end of the file")
    values = _read_binary_array(file, header) if header.startswith(_BINARY_MARKER) else _read_text_array(file)
    if values.size == 0 or values.size != values.shape[-1]:
        raise ValueError(f"expected one embedding, got an array of shape {values.shape}")
    return values.ravel()


def _read_binary_array(file: BufferedReader, header: bytes) -> np.ndarray:
    """`header` has the marker, the type and, for a vector, its length."""
    read_array = _import_kaldiio().matio.read_matrix_or_vector
    try:
        values = read_array(file)
    except (AssertionError, MemoryError, OverflowError, ValueError, struct.error) as error:
        raise ValueError("expected a float vector, got truncated, corrupt or other binary data") from error
    if header[2:5] in _VECTOR_TYPES:
        length = int.from_bytes(header[6:], "little")
        if len(values) != length:  # kaldiio returns the part that precedes the end of the file
            raise ValueError(f"expected {length} values, but the file is truncated after {len(values)}")
    return values


def _read_text_array(file: BufferedReader) -> np.ndarray:
    lines = [file.readline().strip()]
    if not lines[0].startswith(b"["):
        raise ValueError(f"expected a Kaldi vector, got {lines[0][:20]!r}")
    while not lines[-1].endswith(b"]"):
        if not (line := file.readline()):
            raise ValueError("expected ']', but the file is truncated")
        lines.append(line.strip())
    rows = [line.strip(b"[]").decode("latin-1").split() for line in lines]
    return np.array([row for row in rows if row], float)


def write_vector(file: BinaryIO, key: str, vector: np.ndarray) -> int:
    """Append a binary entry, and return the offset by which an scp file refers to it."""
    file.write(f"{key} ".encode())
    offset = file.tell()
    _import_kaldiio().matio.write_array(file, vector)
    return offset


def _import_kaldiio() -> ModuleType:
    try:
        import kaldiio.matio
    except ImportError as error:
        raise ImportError(
            "Binary Kaldi archives require kaldiio, from the 'kaldi' extra: pip install 'skspeaker[kaldi]'"
        ) from error
    return kaldiio
