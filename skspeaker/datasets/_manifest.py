"""Loading of corpora from manifests: CSV and TSV tables, Common Voice and NeMo JSON Lines."""

import csv
import json
import math
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.audio import Recording
from skspeaker.datasets._text import DELIMITERS, find_file, make_line_error, open_text, split_csv_line
from skspeaker.utils import check_name


class _ManifestRow(NamedTuple):
    """One recording of a manifest."""

    line_number: int
    fields: dict[str, str]  #: by column name; includes "path" and "speaker"
    start: float | None = None
    stop: float | None = None


# JSON keys of each column, by priority. NeMo's "label" may also be a command or a language, so it is last.
_JSON_KEYS = {
    "path": ["audio_filepath", "audio_filename", "path"],
    "speaker": ["speaker", "speaker_id", "label"],
}
_COMMON_VOICE_SPEAKER_COLUMN = "client_id"


class _TableHeader(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]  #: lowercase; "" for an unnamed column


class _QuotingError(ValueError):
    """A quotation mark that does not enclose a field."""


def load_manifest(path: FilePath, *, return_columns: bool = False, encoding: str = "utf-8-sig") -> tuple:
    """Load the recordings that a CSV file, a Common Voice table or a NeMo manifest lists.

    A table needs the columns ``path`` and ``speaker``, or Common Voice's ``client_id``. The delimiter may
    be a comma, semicolon, tab or pipe. The header is case-insensitive. Blank rows and title lines above
    the header are skipped.

    A NeMo manifest has one JSON object per line, with ``audio_filepath`` and ``label``, ``speaker`` or
    ``speaker_id``. A line with an ``offset`` specifies a segment of ``duration`` seconds.

    All values are strings, so speaker ``007`` is ``"007"``. A missing file, an empty speaker or a
    duplicate recording raises a ValueError.

    Parameters
    ----------
    path : path
        The manifest. Relative paths are resolved against its directory, then its ``clips`` subdirectory.
        Those of a NeMo manifest are resolved against the working directory if the first is only found there.
    return_columns : bool, default=False
        Whether to return ``columns`` too.
    encoding : str, default="utf-8-sig"
        The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    X : list of Path, or of Recording where a line has an offset
        The recordings, in the order of the rows.
    y : ndarray of str, shape (n_recordings,)
        The speaker labels.
    columns : dict of str to StringDType ndarray of shape (n_recordings,)
        The strings of the other columns, such as a session or a phrase, keyed by lowercase name.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     Path(directory, "hello.wav").touch()
    ...     _ = Path(directory, "list.csv").write_text("Path;Speaker;Session\\nhello.wav;007;monday")
    ...     X, y, columns = load_manifest(Path(directory, "list.csv"), return_columns=True)
    >>> y.tolist(), columns["session"].tolist()
    (['007'], ['monday'])
    """
    directory = Path(path).expanduser().absolute().parent
    with open_text(path, encoding) as file:
        lines = file.readlines()
        is_json = next(filter(str.strip, lines), "").lstrip().startswith("{")
        rows = _read_json_lines(path, lines) if is_json else _read_table(path, lines, directory)
    if not rows:
        raise ValueError(f"{path} lists no recordings.")
    if is_json:
        directory = _find_nemo_base_directory(rows, directory)
    line_numbers: dict[Path | Recording, int] = {}
    for row in rows:
        recording = _resolve_recording(path, row, directory)
        if line_numbers.setdefault(recording, row.line_number) != row.line_number:
            raise make_line_error(
                path, row.line_number, f"{recording} is already listed on line {line_numbers[recording]}"
            )
    names = dict.fromkeys(name for row in rows for name in row.fields if name not in {"path", "speaker"})
    columns = {name: _get_column(rows, name) for name in names}
    X = list(line_numbers)
    y = np.array([unicodedata.normalize("NFC", row.fields["speaker"]) for row in rows])
    return (X, y, columns) if return_columns else (X, y)


def _find_nemo_base_directory(rows: list[_ManifestRow], directory: Path) -> Path:
    """Return the one base of all relative paths, so that a missing file is never replaced by a namesake."""
    names = (row.fields["path"] for row in rows)
    name = next((name for name in names if not (name.startswith("~") or Path(name).is_absolute())), "")
    is_in_working_directory = not _find_manifest_file(name, directory) and find_file(name, Path())
    return Path.cwd() if is_in_working_directory else directory


def _resolve_recording(path: FilePath, row: _ManifestRow, directory: Path) -> Path | Recording:
    for name in "path", "speaker":
        if not row.fields[name]:
            raise make_line_error(path, row.line_number, f"the {name} is empty")
    try:
        check_name(row.fields["speaker"])
    except ValueError as error:
        raise make_line_error(path, row.line_number, str(error)) from error
    if not (file := _find_manifest_file(row.fields["path"], directory)):
        raise make_line_error(path, row.line_number, f"there is no file {directory / row.fields['path']}")
    return file if row.start is None else Recording(file, start=row.start, stop=row.stop)


def _find_manifest_file(name: str, directory: Path) -> Path | None:
    """Resolve a path of a manifest in `directory`. Common Voice stores its files in ``clips``."""
    return find_file(name, directory) or find_file(name, directory / "clips")


def _get_column(rows: list[_ManifestRow], name: str) -> np.ndarray:
    """Return variable-width strings, so that one long field does not pad the others."""
    fields = [unicodedata.normalize("NFC", row.fields.get(name, "")) for row in rows]
    # JSON can escape a lone surrogate, which StringDType cannot store.
    fields = [field.encode(errors="backslashreplace").decode() for field in fields]
    return np.array(fields, np.dtypes.StringDType())


def _read_json_lines(path: FilePath, lines: list[str]) -> list[_ManifestRow]:
    """Parse a NeMo manifest, which has one JSON object per line. Blank lines are skipped."""
    rows = []
    for line_number, text in enumerate(lines, 1):
        try:
            if text.strip():
                rows.append(_parse_json_row(line_number, text))
        except ValueError as error:
            raise make_line_error(path, line_number, str(error)) from error
    return rows


def _parse_json_row(line_number: int, text: str) -> _ManifestRow:
    try:
        entry = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"expected one JSON object per line ({error.msg})") from error
    if not isinstance(entry, dict):
        raise ValueError(f"expected one JSON object per line, got {text.strip()!r:.80}")
    fields = {key.lower(): _format_json_value(value) for key, value in entry.items()}
    for column, keys in _JSON_KEYS.items():
        if not (present_keys := [key for key in keys if key in fields]):
            raise ValueError(f"missing key {' or '.join(map(repr, keys))}")
        fields[column] = fields.pop(present_keys[0])
    if not fields.get("offset"):
        return _ManifestRow(line_number, fields)
    start, duration = _parse_seconds(fields, "offset"), _parse_seconds(fields, "duration")
    stop = start + duration if duration else None  # in NeMo, duration 0 means the end of the file
    return _ManifestRow(line_number, fields, start, stop)


def _format_json_value(value: object) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parse_seconds(fields: dict[str, str], key: str) -> float:
    try:
        seconds = float(fields.get(key) or 0)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{key} must be a finite, non-negative number of seconds, got {fields[key]!r:.80}")
    return seconds


def _read_table(path: FilePath, lines: list[str], directory: Path) -> list[_ManifestRow]:
    """Parse the rows below the header of a delimited table."""
    header = _find_header(path, lines)
    _check_header(path, lines, header, directory)
    is_common_voice = header.delimiter == "\t" and _COMMON_VOICE_SPEAKER_COLUMN in header.names
    has_quoted_header = '"' in lines[header.line_number - 1]  # R quotes every table
    if has_quoted_header or not is_common_voice:
        try:
            return _build_rows(path, header, list(_iter_quoted_rows(path, lines, header, directory)))
        except _QuotingError:
            # Spreadsheets quote TSV fields, but most programs write quotation marks literally.
            if header.delimiter != "\t":
                raise
    unquoted_rows = (text.split("\t") for text in lines[header.line_number :])
    return _build_rows(path, header, enumerate(unquoted_rows, header.line_number + 1))


def _find_header(path: FilePath, lines: list[str]) -> _TableHeader:
    for line_number, text in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            names = split_csv_line(text.lower(), delimiter)
            if "path" in names and ("speaker" in names or _COMMON_VOICE_SPEAKER_COLUMN in names):
                return _TableHeader(line_number, delimiter, names)
    first_line = next((text.strip() for text in lines if text.strip()), "")
    raise ValueError(
        f"{path} has no header with the columns 'path' and 'speaker'. It begins with {first_line[:80]!r}."
    )


def _check_header(path: FilePath, lines: list[str], header: _TableHeader, directory: Path) -> None:
    names = [name for name in header.names if name]
    if len(set(names)) < len(names):
        raise make_line_error(
            path, header.line_number, f"two columns are named {max(names, key=names.count)!r}"
        )
    for line_number, text in enumerate(lines[: header.line_number - 1], 1):
        if any(_find_manifest_file(field, directory) for field in split_csv_line(text, header.delimiter)):
            cause = f"a recording is listed above the header, which is line {header.line_number}"
            raise make_line_error(path, line_number, cause)


def _iter_quoted_rows(
    path: FilePath, lines: list[str], header: _TableHeader, directory: Path
) -> Iterator[tuple[int, list[str]]]:
    """Yield ``(first line number, fields)`` for each row. A quoted field may span several lines."""

    def is_data_row(text: str) -> bool:
        fields = text.split(header.delimiter)
        if header.delimiter == "\t" and len(fields) == len(header.names):  # prose has commas, but no tabs
            return True
        name = dict(zip(header.names, fields, strict=False)).get("path", "")
        return _find_manifest_file(name.strip().strip('"'), directory) is not None

    reader = csv.reader(
        lines[header.line_number :], delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    line_number = header.line_number + 1
    try:
        for fields in reader:
            last_line_number = header.line_number + reader.line_num
            if (
                last_line_number > line_number
                and sum(map(is_data_row, lines[line_number - 1 : last_line_number])) > 1
            ):
                raise csv.Error(f"the field spans the rows up to line {last_line_number}")
            yield line_number, fields
            line_number = last_line_number + 1
    except csv.Error as error:
        cause = f"a quotation mark is unclosed or misplaced ({error})"
        raise _QuotingError(*make_line_error(path, line_number, cause).args) from error


def _build_rows(
    path: FilePath, header: _TableHeader, numbered_rows: Iterable[tuple[int, list[str]]]
) -> list[_ManifestRow]:
    """Map the fields of each row to the column names, and skip blank rows."""
    names = header.names
    if "speaker" not in names:
        names = ["speaker" if name == _COMMON_VOICE_SPEAKER_COLUMN else name for name in names]
    rows = []
    for line_number, raw_fields in numbered_rows:
        fields = [field.strip() for field in raw_fields]
        if any(fields[len(names) :]):
            cause = (
                f"found {len(fields)} fields, expected at most {len(names)}; "
                f"quote any value that contains {header.delimiter!r}"
            )
            raise make_line_error(path, line_number, cause)
        if any(fields):
            rows.append(
                _ManifestRow(
                    line_number,
                    {name: field for name, field in zip_longest(names, fields, fillvalue="") if name},
                )
            )
    return rows
