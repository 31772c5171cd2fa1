"""Detection of the column layout of a trial list from its first lines."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from skspeaker._typing import FilePath
from skspeaker.datasets._text import DELIMITERS, make_line_error, split_csv_line

LABEL_VALUES = dict.fromkeys(["target", "tgt", "true", "1"], True) | dict.fromkeys(
    ["nontarget", "non-target", "imp", "impostor", "imposter", "false", "0"], False
)
#: Channel index of each NIST call side.
SIDE_CHANNELS = {"a": 0, "b": 1}
_SEXES = {"f", "m"}
_SRE10_SEGMENT = re.compile(r".+(:[ab]|\.sph)")
_SRE10_FLAGS = {"y", "n"}  # a key has one column per evaluation condition
_SEP_DIRECTIVE = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)  # Excel's declaration of the delimiter
#: Accepted header names of each column, optionally followed by `_HEADER_SUFFIXES`.
_HEADER_NAMES = {
    "enroll": {"enroll", "enrol", "enrollment", "enrolment", "model", "speaker"},
    "test": {"test", "segment", "utterance", "evaluation"},
    "label": {"label", "target", "targettype", "truth"},
}
_HEADER_SUFFIXES = re.compile(r"([-_ ]?(id|file|path|wav))+$")
_EXPECTED_FORMATS = (
    "expected 'enroll test target|nontarget' (Kaldi), '1|0 enroll test' (VoxCeleb), "
    "'enroll test a|b' (NIST), 'enroll test', or a header with the columns enroll and test"
)


class TrialLayout(NamedTuple):
    """The delimiter and the column indices of a trial list."""

    delimiter: str | None  #: None means any whitespace
    nonempty_columns: list[int]  #: in the first line
    enroll: int
    test: int
    label: int | None = None
    side: int | None = None
    has_header: bool = False
    allows_channel_type: bool = False  #: a column named "channel" may contain a type such as "telephone"


def split_line(text: str, delimiter: str | None) -> list[str]:
    """Split one line into stripped fields. An unclosed quotation mark ends at the end of the line."""
    if delimiter and '"' in text:
        return split_csv_line(text, delimiter)
    return [field.strip() for field in text.split(delimiter)]


def detect_layout(path: FilePath, lines: list[tuple[int, str]]) -> tuple[int, TrialLayout]:
    """Return the line number of the header, or else of the first trial, and the layout.

    `lines` are the first non-blank lines with their numbers. A ``sep=`` line and titles precede the result.
    """
    delimiters: Sequence[str | None] = [*DELIMITERS, None]
    if lines and (directive := _SEP_DIRECTIVE.fullmatch(lines[0][1])):
        delimiters, lines = [directive[1]], lines[1:]
    if not lines:
        raise ValueError(f"{path} lists no trials.")
    if header := _find_header(path, lines, delimiters):
        return header
    line_number, text = lines[0]
    try:
        for parse in _parse_header, _parse_labeled_trial, _parse_unlabeled_trial:
            if layout := _parse_line(text, parse, delimiters):
                return line_number, layout
    except ValueError as error:
        raise make_line_error(path, line_number, str(error)) from error
    raise make_line_error(path, line_number, f"{_EXPECTED_FORMATS}; got {text.strip()!r:.200}")


def _find_header(
    path: FilePath, lines: list[tuple[int, str]], delimiters: Sequence[str | None]
) -> tuple[int, TrialLayout] | None:
    """Return the first header that a trial follows, since a title may contain "speaker" and "test" too."""
    headers = [_parse_line(text, _parse_header, delimiters) for _, text in lines]
    for index, ((line_number, _), (_, next_text)) in enumerate(pairwise(lines)):
        if not (layout := headers[index]) or headers[index + 1]:
            continue
        if _is_trial(next_text, layout._replace(label=None)):  # the reader reports an invalid label
            for (title_number, title), is_header in zip(lines[:index], headers, strict=False):
                if not is_header and _is_trial(title, layout):
                    cause = f"{title.strip()!r:.80} may be a trial, but the header is line {line_number}"
                    raise make_line_error(path, title_number, f"{cause}. Move it below, or delete it")
            return line_number, layout
    return None


def _is_trial(text: str, layout: TrialLayout) -> bool:
    tokens = _tokenize_line(text, layout.delimiter)
    return (
        {layout.enroll, layout.test} <= tokens.keys()
        and max(tokens) <= max(layout.nonempty_columns)
        and (layout.label is None or tokens.get(layout.label) in LABEL_VALUES)
    )


def _tokenize_line(text: str, delimiter: str | None) -> dict[int, str]:
    """Return the non-empty fields in lowercase, by column index."""
    return {column: field.lower() for column, field in enumerate(split_line(text, delimiter)) if field}


def _parse_line(
    text: str,
    parse: Callable[[str | None, dict[int, str]], TrialLayout | None],
    delimiters: Sequence[str | None],
) -> TrialLayout | None:
    """Return the layout for the first of `delimiters` with which `parse` succeeds."""
    layouts = (parse(delimiter, _tokenize_line(text, delimiter)) for delimiter in delimiters)
    return next(filter(None, layouts), None)


def _parse_header(delimiter: str | None, tokens: dict[int, str]) -> TrialLayout | None:
    stems = {column: _HEADER_SUFFIXES.sub("", token) for column, token in tokens.items()}
    enroll, test, label = (
        _find_columns(header_names, tokens) or _find_columns(header_names, stems)
        for header_names in _HEADER_NAMES.values()
    )
    if not (len(enroll) == len(test) == 1 and len(label) <= 1):
        return None
    column_indices = {token: column for column, token in tokens.items()}
    return TrialLayout(
        delimiter,
        list(tokens),
        enroll[0],
        test[0],
        label=label[0] if label else None,
        side=column_indices.get("side", column_indices.get("channel")),
        has_header=True,
        allows_channel_type="side" not in column_indices,
    )


def _find_columns(header_names: set[str], tokens: dict[int, str]) -> list[int]:
    return [column for column, token in tokens.items() if token in header_names]


def _parse_labeled_trial(delimiter: str | None, tokens: dict[int, str]) -> TrialLayout | None:
    nonempty_columns = list(tokens)
    match nonempty_columns:
        case [left, _, right] if {tokens[left], tokens[right]} <= {"0", "1"}:
            raise ValueError(
                "the label could be the first or the last column. Add a header such as 'label enroll test'"
            )
        case [enroll, test, label] if tokens[label] in LABEL_VALUES:
            return TrialLayout(delimiter, nonempty_columns, enroll, test, label)
        case [label, enroll, test] if tokens[label] in LABEL_VALUES:
            return TrialLayout(delimiter, nonempty_columns, enroll, test, label)
        case [enroll, test, side, label, *flags] if (
            tokens[side] in SIDE_CHANNELS
            and tokens[label] in LABEL_VALUES
            and all(tokens[flag] in _SRE10_FLAGS for flag in flags)
        ):
            return TrialLayout(delimiter, nonempty_columns, enroll, test, label, side)
    return None


def _parse_unlabeled_trial(delimiter: str | None, tokens: dict[int, str]) -> TrialLayout | None:
    nonempty_columns = list(tokens)
    match nonempty_columns:
        case [enroll, test] if tokens[test].isdigit() or tokens[test] not in LABEL_VALUES:
            return TrialLayout(delimiter, nonempty_columns, enroll, test)
        case [enroll, test, side] if tokens[side] in SIDE_CHANNELS:
            return TrialLayout(delimiter, nonempty_columns, enroll, test, side=side)
        case [enroll, sex, test] if tokens[sex] in _SEXES and _SRE10_SEGMENT.fullmatch(tokens[test]):
            return TrialLayout(delimiter, nonempty_columns, enroll, test)
        case [enroll, sex, test, side] if tokens[sex] in _SEXES and tokens[side] in SIDE_CHANNELS:
            return TrialLayout(delimiter, nonempty_columns, enroll, test, side=side)
    return None
