"""WAV variants that FFmpeg misreads: behind an ID3 tag, big-endian, concatenated or truncated."""

import io
import re
import struct
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from skspeaker.audio._files import FileView
from skspeaker.audio._formats import (
    DURATION_TOLERANCE,
    ID3_HEADER_BYTES,
    MAX_SCAN_BYTES,
    TAG_SIGNATURES,
    find_id3_tag_end,
)
from skspeaker.audio._recording import UnusableRecording

if TYPE_CHECKING:
    from av import AudioCodecContext

#: Matches the start of a WAV, RF64 or Wave64 file. The name of the matching group is FFmpeg's format name.
WAV_HEADER = re.compile(rb"(?P<wav>(?:RIFF|RIFX|RF64|BW64).{4}WAVE)|(?P<w64>riff.{20}wave)", re.DOTALL)
_WAV_SIGNATURE = re.compile(rb"RIFF.{4}WAVE", re.DOTALL)
_WAV_SIGNATURE_SIZE = 12
_CHUNK_HEADER = struct.Struct("<4sI")  # chunk ID, payload size
_FORMAT_FIELDS = struct.Struct("<8xIH")  # byte rate, block align
_MAX_FILE_BYTES = 2**30  # the parts are merged in memory
# Optional pad byte, chunk ID, and a size under 16 MB in either byte order. 8-bit PCM can match an ID alone.
_CHUNK_HEADER_PATTERN = re.compile(rb".?[ -~]{4}(...\0|\0)", re.DOTALL)
_PADDING = b"\0\xff"  # fill bytes of disks and of erased flash memory


class _WavPart(NamedTuple):
    format_chunk: bytes
    samples: bytes


def strip_wav_id3_tags(file: FileView) -> FileView:
    """Return the WAV file that follows leading ID3 tags. Return any other file unchanged."""
    start = 0
    while tag_size := find_id3_tag_end(file.read_at(start, ID3_HEADER_BYTES)):
        start += tag_size
    content = FileView(file.raw, start)
    return content if WAV_HEADER.match(content.head) else file


def make_big_endian_codec(codec: AudioCodecContext) -> AudioCodecContext:
    """Return the counterpart of the little-endian PCM `codec` that FFmpeg selects for a RIFX file."""
    import av

    big_endian_codec = cast("AudioCodecContext", av.CodecContext.create(f"{codec.name[:-2]}be", "r"))
    big_endian_codec.sample_rate, big_endian_codec.layout = codec.sample_rate, codec.layout
    return big_endian_codec


def is_truncated_wav(file: FileView) -> bool:
    """Return whether a WAV file is smaller than declared. Sizes from 1 GiB are streaming placeholders."""
    return file.size + 1024 < _read_declared_size(file) < 2**30


def _read_declared_size(file: FileView) -> int:
    """Return the file size in the RIFF header, in bytes, or 0 for other formats."""
    header = file.head[:8]
    byte_order: Literal["big", "little"] = "big" if header.startswith(b"RIFX") else "little"
    return 8 + int.from_bytes(header[4:], byte_order) if header.startswith((b"RIFF", b"RIFX")) else 0


def check_wav_trailing_data(file: FileView, end: int, bit_rate: int) -> None:
    """Raise if significant data other than padding, a chunk or a tag follows the byte offset `end`."""
    trailing_data = file.read_at(end, MAX_SCAN_BYTES).strip(_PADDING)
    is_long = 8 * len(trailing_data) > DURATION_TOLERANCE * bit_rate > 0
    if is_long and not (
        trailing_data.startswith(TAG_SIGNATURES) or _CHUNK_HEADER_PATTERN.match(trailing_data)
    ):
        raise UnusableRecording(
            f"the WAV header is corrupt or was not finalized: {file.size - end:,} bytes follow the declared "
            "data size. Rewrite the file with 'ffmpeg -ignore_length 1 -i old.wav new.wav'"
        )


def merge_concatenated_wav(file: FileView) -> FileView:
    """Return concatenated WAV files as one, without decoding the samples. Return other files unchanged."""
    if not _is_concatenated(file):
        return file
    data = file.read_at(0, file.size)
    starts = [match.start() for match in _WAV_SIGNATURE.finditer(data)]
    parts = [_parse_part(data[start:stop]) for start, stop in pairwise([*starts, len(data)])]
    format_chunk = parts[0].format_chunk
    _, block_align = _FORMAT_FIELDS.unpack_from(format_chunk)
    if any(part.format_chunk != format_chunk for part in parts):
        raise _make_merge_error("they differ in sample rate, channels or encoding")
    if not block_align or any(len(part.samples) % block_align for part in parts[:-1]):
        raise _make_merge_error("a part ends in the middle of a sample")
    samples = b"".join(part.samples for part in parts)
    chunks = _pack_chunk(b"fmt ", format_chunk) + _pack_chunk(b"data", samples)
    return FileView(io.BytesIO(_pack_chunk(b"RIFF", b"WAVE" + chunks)))


def _is_concatenated(file: FileView) -> bool:
    declared_size = _read_declared_size(file)
    if declared_size in (0, file.size) or file.size > _MAX_FILE_BYTES:
        return False
    if not _WAV_SIGNATURE.match(file.head):
        return False
    # A streaming header may declare no size, or one that wrongly includes the RIFF chunk header.
    first_end = declared_size - _CHUNK_HEADER.size if declared_size < file.size else 0
    return bool(_WAV_SIGNATURE.search(file.read_at(max(first_end, _WAV_SIGNATURE_SIZE), MAX_SCAN_BYTES)))


def _parse_part(data: bytes) -> _WavPart:
    """Return the format and data chunks of one WAV file. Raise if it is incomplete."""
    format_chunk, start = b"", _WAV_SIGNATURE_SIZE
    while start + _CHUNK_HEADER.size <= len(data):
        chunk_id, length = _CHUNK_HEADER.unpack_from(data, start)
        start += _CHUNK_HEADER.size
        if chunk_id == b"fmt ":
            format_chunk = data[start : start + length]
        if chunk_id == b"data" and len(format_chunk) >= _FORMAT_FIELDS.size:
            stop = start + length if length else len(data)  # a streaming header may declare 0
            _check_part_complete(FileView(io.BytesIO(data)), stop, format_chunk)
            return _WavPart(format_chunk, data[start:stop])
        start += length + length % 2
    raise _make_merge_error("a part has a corrupt header")


def _check_part_complete(part: FileView, samples_end: int, format_chunk: bytes) -> None:
    if is_truncated_wav(part):
        raise _make_merge_error("a part is truncated")
    byte_rate, _ = _FORMAT_FIELDS.unpack_from(format_chunk)
    check_wav_trailing_data(part, samples_end, 8 * byte_rate)


def _pack_chunk(chunk_id: bytes, content: bytes) -> bytes:
    return _CHUNK_HEADER.pack(chunk_id, len(content)) + content + bytes(len(content) % 2)


def _make_merge_error(cause: str) -> UnusableRecording:
    return UnusableRecording(f"the concatenated WAV files cannot be merged: {cause}")
