"""The binary format of an exported speaker. All numbers are little-endian.

=============  ==========================================================================================
Header         b"SKVP" and the version (u1)
System ID      A string: its length (u1) and its UTF-8 bytes
Name           A flag (u1) that is 1 for an integer, and the name as a string
Voiceprint     n_utterances (u4); the quantization step (f8) and codes of each embedding sum; channel
               features (f4); a count (u1) and the fingerprints (u4)
Passphrase     A template count (u4). Unless it is 0: max_distance (f8), each template's frame count (u4),
               and all frames (f4)
Other speech   Only in version 2, which is written if there is any: the talker level (f8), a prompt count
               (u1), and each prompt's frame count (u2) and fingerprint (i1)
Checksum       The CRC-32 of all preceding bytes (u4)
=============  ==========================================================================================
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skspeaker._typing import Label
from skspeaker.backend import FINGERPRINT_SIZE, EmbeddingSum, Voiceprint, pack_vector, unpack_vectors
from skspeaker.decision._passphrase import N_FEATURES, PassphraseModel
from skspeaker.features import PROMPT_FINGERPRINT_WIDTH

_MAGIC, _LATEST_VERSION = b"SKVP", 2
_MAX_STRING_BYTES = 255
_CORRUPT_MESSAGE = "it is corrupt or truncated"


class VoiceprintRecord(NamedTuple):
    """One exported speaker."""

    name: Label
    voiceprint: Voiceprint
    passphrase: PassphraseModel | None
    prompts: Sequence[np.ndarray] = ()  #: that test recordings from the same device will contain

    def to_bytes(self, system_id: str) -> bytes:
        embedding_sums, n_utterances, channel_features, fingerprints, talker_level, _ = self.voiceprint
        has_other_speech = bool(self.prompts or talker_level)
        parts = [_MAGIC, bytes([_LATEST_VERSION if has_other_speech else 1]), _pack_string(system_id)]
        parts += [
            bytes([isinstance(self.name, int)]),
            _pack_string(str(self.name)),
            struct.pack("<I", n_utterances),
        ]
        for embedding_sum in embedding_sums:
            (step,), (codes,) = unpack_vectors([embedding_sum])
            parts += [struct.pack("<d", step), _pack_array(codes, codes.dtype)]
        parts += [channel_features, bytes([len(fingerprints) // FINGERPRINT_SIZE]), fingerprints]
        if self.passphrase:
            templates, max_distance = self.passphrase
            parts.append(
                struct.pack(f"<Id{len(templates)}I", len(templates), max_distance, *map(len, templates))
            )
            parts += [_pack_array(template, np.float32) for template in templates]
        else:
            parts.append(struct.pack("<I", 0))
        if has_other_speech:
            parts.append(struct.pack("<dB", talker_level, len(self.prompts)))
            parts += [struct.pack("<H", len(prompt)) + prompt.tobytes() for prompt in self.prompts]
        body = b"".join(parts)
        return body + struct.pack("<I", zlib.crc32(body))

    @classmethod
    def from_bytes(cls, data: bytes, get_template: Callable[[str], Voiceprint]) -> VoiceprintRecord:
        """Parse `data`. `get_template` maps its system ID to a voiceprint with the same shapes and dtypes.

        The message of a ValueError becomes the `reason` of an `UnusableVoiceprint`.
        """
        reader = _Reader(_unwrap_payload(data))
        template = get_template(reader.read_string())
        is_integer, name = reader.read_number("B"), reader.read_string()
        n_utterances = reader.read_number("I")
        embedding_sums = tuple(
            _read_embedding_sum(reader, embedding_sum) for embedding_sum in template.embedding_sums
        )
        channel_features = bytes(reader.read_bytes(len(template.packed_channel_features)))
        fingerprints = bytes(reader.read_bytes(reader.read_number("B") * FINGERPRINT_SIZE))
        passphrase = _read_passphrase(reader)
        talker_level, prompts = 0.0, []
        if data[len(_MAGIC)] == _LATEST_VERSION:
            talker_level, prompts = reader.read_number("d"), _read_prompts(reader)
        if reader.remaining:
            raise ValueError(_CORRUPT_MESSAGE)
        voiceprint = Voiceprint(
            embedding_sums, n_utterances, channel_features, fingerprints, talker_level, template.system_id
        )
        return cls(_parse_integer(name) if is_integer else name, voiceprint, passphrase, prompts)


def is_voiceprint_file(path: Path) -> bool:
    """Return whether the file at `path` starts with the magic number of an exported speaker."""
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _pack_string(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    if len(encoded) > _MAX_STRING_BYTES:
        raise ValueError(
            f"name {text[:40]!r}... is too long to export: it has {len(encoded)} bytes in UTF-8; "
            f"expected at most {_MAX_STRING_BYTES}."
        )
    return bytes([len(encoded)]) + encoded


def _pack_array(array: np.ndarray, dtype: type | np.dtype) -> bytes:
    return array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()


def _unwrap_payload(data: bytes) -> memoryview:
    """Verify the header and the checksum, and return the bytes between them."""
    if len(data) <= len(_MAGIC) or not data.startswith(_MAGIC):
        raise ValueError(f"it does not start with {_MAGIC!r}; expected the output of export_speaker")
    if (version := data[len(_MAGIC)]) > _LATEST_VERSION:
        raise ValueError(f"it has version {version}; expected at most {_LATEST_VERSION}. Upgrade skspeaker")
    body = memoryview(data)[:-4]
    if version == 0 or zlib.crc32(body) != int.from_bytes(data[-4:], "little"):
        raise ValueError(_CORRUPT_MESSAGE)
    return body[len(_MAGIC) + 1 :]


class _Reader:
    """Reads values sequentially. Each length is checked against the remaining bytes before any allocation."""

    def __init__(self, body: memoryview) -> None:
        self.remaining = body

    def read_bytes(self, size: int) -> memoryview:
        if size > len(self.remaining):
            raise ValueError(_CORRUPT_MESSAGE)
        field, self.remaining = self.remaining[:size], self.remaining[size:]
        return field

    def read_number(self, format_code: str) -> int:
        return struct.unpack("<" + format_code, self.read_bytes(struct.calcsize("<" + format_code)))[0]

    def read_array(self, count: int, dtype: type | np.dtype) -> np.ndarray:
        stored_dtype = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(self.read_bytes(count * stored_dtype.itemsize), stored_dtype).astype(dtype)

    def read_string(self) -> str:
        try:
            return str(self.read_bytes(self.read_number("B")), "utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise ValueError(_CORRUPT_MESSAGE) from None


def _read_embedding_sum(reader: _Reader, template: EmbeddingSum) -> EmbeddingSum:
    _, (codes,) = unpack_vectors([template])
    return pack_vector(reader.read_number("d"), reader.read_array(len(codes), codes.dtype))


def _read_passphrase(reader: _Reader) -> PassphraseModel | None:
    if not (count := reader.read_number("I")):
        return None
    max_distance, frame_counts = reader.read_number("d"), reader.read_array(count, np.uint32).tolist()
    if not all(frame_counts):
        raise ValueError(_CORRUPT_MESSAGE)
    return PassphraseModel(
        [reader.read_array(n * N_FEATURES, np.float32).reshape(n, N_FEATURES) for n in frame_counts],
        max_distance,
    )


def _read_prompts(reader: _Reader) -> list[np.ndarray]:
    return [
        reader.read_array(reader.read_number("H") * PROMPT_FINGERPRINT_WIDTH, np.int8).reshape(
            -1, PROMPT_FINGERPRINT_WIDTH
        )
        for _ in range(reader.read_number("B"))
    ]


def _parse_integer(text: str) -> int:
    if not (text.removeprefix("-").isdecimal() and -(2**63) <= int(text) < 2**63):
        raise ValueError(_CORRUPT_MESSAGE)
    return int(text)
