"""Format-specific checks and packet filters, for faults that FFmpeg does not report or handle."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING

from skspeaker.audio._files import FileView
from skspeaker.audio._recording import UnusableRecording

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer

#: Maximum error of a header's duration due to encoder delay and padding, in seconds.
DURATION_TOLERANCE = 0.25
#: Signatures of the formats for which FFmpeg decodes only the first of several concatenated files.
FILE_SIGNATURES = {
    "aiff": rb"FORM.{4}AIF[FC]",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "caf": rb"caff\0\x01\0\0",
    "flv": rb"FLV\x01.\0\0\0\x09",
    "mov": rb"ftyp[\w ]{4}",
    "tta": rb"TTA1\x01\0",
    "voc": rb"Creative Voice File",
    "w64": rb"riff\x2e\x91\xcf\x11",
    "wav": rb"WAVE(fmt |ds64|JUNK|bext|LIST)",
}
MAX_SCAN_BYTES = 2**22
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
PCM_BATCH_BYTES = 2**17  #: bytes of PCM per decoder call
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0(?P<flags>.)(?P<size>[\0-\x7f]{4})", re.DOTALL)
ID3_HEADER_BYTES = 10  #: also the size of the optional footer
_ID3_FOOTER_FLAG = 0x10
_SHORTEN_MAGIC = b"ajkg"
_OGG_PAGE_HEADER_BYTES = 27  # excludes the segment table
_OGG_TOLERANCE_BYTES = 256  # for the headers of pages on which no packet begins


def check_not_concatenated(file: FileView, format: str, end: int) -> None:
    """Raise if a file signature follows `end`, the byte offset of the end of the last packet."""
    if re.search(FILE_SIGNATURES[format], file.read_at(end, MAX_SCAN_BYTES), re.DOTALL):
        raise UnusableRecording(
            "the data is several concatenated files, each with a header; expected one file. "
            "Decode each with load_audio, and combine the samples with np.concatenate"
        )


def check_not_shorten(file: FileView) -> None:
    """Raise if a SPHERE file is compressed with shorten, regardless of its declared sample coding."""
    if file.read_at(1024, 4) == _SHORTEN_MAGIC or b"embedded-shorten" in file.read_at(0, 1024):
        raise UnusableRecording(
            "the SPHERE file is compressed with shorten, which is supported only if the header declares "
            "linear PCM. Convert it with 'sph2pipe -f wav -p'"
        )


def batch_pcm_packets(packets: Iterator[Packet]) -> Iterator[Packet]:
    """Merge consecutive PCM packets to reduce the per-packet Python overhead."""
    import av

    packets = filter(attrgetter("size"), packets)  # an empty packet only flushes the codec
    for first in packets:
        *batch, last = first, *islice(packets, PCM_BATCH_BYTES // (first.size + 1))
        if batch:
            merged = av.Packet(b"".join(batch))
            merged.pts = first.pts
            yield merged
        yield last  # unmerged: it has the file offset, and fails to decode if it ends within a sample


def skip_mp3_tags(packets: Iterator[Packet], container: InputContainer) -> Iterator[Packet]:
    """Skip the tags between concatenated MP3 files, which FFmpeg returns as audio packets."""
    skipped_offset = 0
    for packet in packets:
        data = bytes(packet)
        if not data.startswith(TAG_SIGNATURES):
            yield packet
        elif (length := find_id3_tag_end(data)) and (end := (packet.pos or 0) + length) > skipped_offset:
            # Cover art can contain false frame sync words, so seek past the tag.
            container.seek(end, unsupported_byte_offset=True)
            skipped_offset = end


def find_id3_tag_end(data: bytes) -> int:
    """Return the end offset of the first ID3v2 tag that begins in `data`, or 0 if there is none."""
    if not (header := _ID3_HEADER.search(data)):
        return 0
    size = sum(byte << 7 * index for index, byte in enumerate(reversed(header["size"])))
    return header.end() + size + ID3_HEADER_BYTES * bool(header["flags"][0] & _ID3_FOOTER_FLAG)


class OggLossCounter:
    """Counter of the Ogg bytes that belong to no packet, because FFmpeg silently skips corrupt pages."""

    def __init__(self) -> None:
        self._n_lost_bytes = 0

    def count_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        page_offset, page_size = None, 0
        for packet in packets:
            if packet.pos is not None and packet.pos != page_offset:  # pos is the page offset
                if page_offset is not None:
                    self._n_lost_bytes += packet.pos - page_offset - page_size
                page_offset, page_size = packet.pos, _OGG_PAGE_HEADER_BYTES
            page_size += packet.size + packet.size // 255 + 1  # includes the segment table entries
            yield packet

    def has_lost_pages(self) -> bool:
        return self._n_lost_bytes > _OGG_TOLERANCE_BYTES
