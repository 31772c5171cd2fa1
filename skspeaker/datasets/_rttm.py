"""Diarization references in NIST's RTTM format."""

import math
import re
import reprlib
from collections.abc import Collection
from urllib.parse import unquote

from skspeaker._typing import FilePath
from skspeaker.datasets._text import make_line_error, open_text
from skspeaker.metrics import Span

_OTHER_RECORD_TYPES = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_UNKNOWN_SPEAKERS = {"unknown", "<NA>"}
_COMMENT_PATTERN = re.compile(r"^\s*#.*|(?:^|[ \t]);.*")
_FIELD_PATTERN = re.compile(r"[^ \t\n]+")
#: The confidence and the signal lookahead time, which may follow the speaker name.
_OPTIONAL_FIELD_PATTERN = re.compile(r"<?NA>?|[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def load_rttm(path: FilePath, *, encoding: str = "utf-8-sig") -> dict[str, list[Span]]:
    """Load the speaker segments of an RTTM file.

    It reads the ``SPEAKER`` records of all channels, and skips the other record types, blank lines and
    comments. It inverts :func:`~skspeaker.to_rttm`: names and recording IDs are percent-decoded, and the
    speakers ``unknown`` and ``<NA>`` become None.

    Parameters
    ----------
    path : path
    encoding : str, default="utf-8-sig"
        The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    spans : dict of str to list of Span
        The segments of each recording ID, in time order. Their `llr` is NaN.

    Raises
    ------
    ValueError
        If a line is malformed. The message has its number. A name such as ``Speaker 2`` is malformed,
        since its number would be read as the confidence.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "call.rttm")
    ...     _ = path.write_text("SPEAKER call 1 0.5 3.5 <NA> <NA> ada <NA> <NA>")
    ...     load_rttm(path)
    {'call': [Span(start=0.5, stop=4.0, name='ada', llr=nan)]}
    """
    spans_by_recording: dict[str, list[Span]] = {}
    confidences_by_speaker: dict[tuple[str, str], dict[str, int]] = {}  # with the first line number of each
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(file, 1):
            # Concatenated files have a byte-order mark at the start of each part.
            fields = _FIELD_PATTERN.findall(_COMMENT_PATTERN.sub("", line.removeprefix("\ufeff")))
            if not fields or fields[0].upper() in _OTHER_RECORD_TYPES:
                continue
            try:
                span = _parse_speaker_record(fields)
            except ValueError as error:
                raise make_line_error(path, line_number, str(error)) from None
            spans_by_recording.setdefault(_decode_field(fields[1]), []).append(span)
            if len(fields) > 8:
                confidences_by_speaker.setdefault((fields[1], fields[7]), {}).setdefault(
                    fields[8], line_number
                )
    for (_, name), line_numbers in confidences_by_speaker.items():
        if confidence := _find_name_suffix(line_numbers):
            raise make_line_error(
                path,
                line_numbers[confidence],
                f"the speaker name seems to be '{name} {confidence}', with its number as the confidence; "
                f"expected no space in a name, as in '{name}_{confidence}', and a confidence from 0.0 to 1.0",
            )
    return {key: sorted(spans, key=lambda span: span[:2]) for key, spans in spans_by_recording.items()}


def _parse_speaker_record(fields: list[str]) -> Span:
    if fields[0].upper() != "SPEAKER":
        raise ValueError(
            f"the record type is {reprlib.repr(fields[0])}; expected SPEAKER or another RTTM record type"
        )
    if not 8 <= len(fields) <= 10 or not all(map(_OPTIONAL_FIELD_PATTERN.fullmatch, fields[8:])):
        raise ValueError(
            f"the record has the {len(fields)} fields {reprlib.Repr(maxlist=12).repr(fields)}; expected "
            "'SPEAKER recording channel start duration <NA> <NA> speaker <NA> <NA>', with no space in a name"
        )
    start, duration = _parse_seconds(fields[3], "start"), _parse_seconds(fields[4], "duration")
    name = None if fields[7] in _UNKNOWN_SPEAKERS else _decode_field(fields[7])
    # Rounding makes a stop equal to the next start where their decimals are equal: 0.1 + 0.2 != 0.3.
    return Span(start, max(start, round(start + duration, 9)), name, math.nan)


def _find_name_suffix(confidences: Collection[str]) -> str | None:
    """Return one of a speaker's confidence fields that is rather the number in a name such as "Speaker 2".

    That is an integer other than 0 and 1, or the later of those if both occur and no fraction does.
    """
    integers = [text for text in confidences if text.isdecimal()]
    if invalid := [text for text in integers if text not in ("0", "1")]:
        return invalid[0]
    return integers[-1] if len(integers) > 1 and not any("." in text for text in confidences) else None


def _parse_seconds(text: str, field_name: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"the {field_name} is {reprlib.repr(text)}; expected a number of seconds >= 0")
    return seconds


def _decode_field(text: str) -> str:
    """Decode percent escapes, unless they are not UTF-8 and so did not come from `to_rttm`."""
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeDecodeError:
        return text
