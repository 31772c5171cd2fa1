"""Diarization output in NIST's RTTM format."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from skspeaker.metrics import Span

_UNKNOWN_LABEL_PATTERN = re.compile("unknown(_[0-9]+)?")  # of `Span.label`
#: RTTM's null field, and the other strings that pandas, and so pyannote's `load_rttm`, reads as missing.
_MISSING_VALUES = {
    *("<NA>", "NA", "N/A", "n/a", "#NA", "#N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
}


def to_rttm(spans: Iterable[Sequence], recording_id: str) -> str:
    """Return the text of an RTTM file, with one line per span.

    Unknown speakers get the labels ``unknown_0``, ``unknown_1``, ... from `Span.unknown_index`, or
    ``unknown`` without it. Spaces, control characters and ``%;"`` in a name are percent-encoded, as is the
    first character of a name that is one of those labels or that pandas reads as a missing value, such as
    ``NA``, ``nan`` or ``null``. `urllib.parse.unquote` decodes them.

    Parameters
    ----------
    spans : list of Span or of (start, stop, name)
        From `SpeakerDiarizer.diarize` or `SpeakerVerifier.timeline`.
    recording_id : str
        The RTTM file ID: usually the recording's filename without its suffix.

    Returns
    -------
    text : str

    Examples
    --------
    >>> print(to_rttm([Span(0.5, 4.0, "Ada King", 9.1), Span(4.0, 6.2, None, -3.0)], "call"), end="")
    SPEAKER call 1 0.500 3.500 <NA> <NA> Ada%20King <NA> <NA>
    SPEAKER call 1 4.000 2.200 <NA> <NA> unknown <NA> <NA>
    """
    file_id = _encode_field(recording_id, "recording_id")
    return "".join(
        f"SPEAKER {file_id} 1 {span.start:.3f} {span.stop - span.start:.3f} <NA> <NA> "
        f"{_encode_speaker(span)} <NA> <NA>\n"
        for span in map(Span.from_tuple, spans)
    )


def format_speaker(span: Span) -> str:
    """Return the label for display. An unknown speaker's is in parentheses, to distinguish it from a name."""
    return f"({span.label})" if span.name is None else str(span.label)


def _encode_speaker(span: Span) -> str:
    if span.name is not None and _UNKNOWN_LABEL_PATTERN.fullmatch(str(span.name)):
        return _encode_first_character(str(span.name))
    return _encode_field(span.label, "Span.name")


def _encode_field(value: object, parameter_name: str) -> str:
    """Escape `value` as one field. In RTTM, a semicolon starts a comment and a quote a multiword field."""
    if not str(value):
        raise ValueError(f"{parameter_name} must not be empty in an RTTM file; got {value!r}.")
    if str(value) in _MISSING_VALUES:
        return _encode_first_character(str(value))
    return "".join(
        char if char.isprintable() and char not in ' %;"' else quote(char, errors="surrogatepass")
        for char in str(value)
    )


def _encode_first_character(text: str) -> str:
    return f"%{ord(text[0]):02X}{text[1:]}"
