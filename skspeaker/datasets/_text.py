"""Text file and path helpers for manifests, Kaldi tables and trial lists."""

import csv
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from skspeaker._typing import FilePath

DELIMITERS = ",;\t|"


@contextmanager
def open_text(path: FilePath, encoding: str) -> Iterator[TextIO]:
    try:
        with Path(path).expanduser().open(encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8 (in a spreadsheet, "
            "'CSV UTF-8'), or specify its encoding, as in encoding='utf-16' or encoding='cp1252'."
        ) from error
    except csv.Error as error:
        raise ValueError(f"{path} cannot be read as a table: {error}.") from error


def split_csv_line(text: str, delimiter: str) -> list[str]:
    """Split one CSV line into fields, stripped of whitespace."""
    return [field.strip() for field in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def make_line_error(path: FilePath, line_number: int, cause: str) -> ValueError:
    return ValueError(f"{path}, line {line_number}: {cause}.")


def find_file(name: str, directory: Path) -> Path | None:
    """Resolve `name`, which may have backslashes, against `directory`. Return None if there is no file."""
    # The name and the file system may use different Unicode normalization forms, as on macOS.
    for candidate in dict.fromkeys(
        [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    ):
        # pathlib raises on "~name.wav" and on names that exceed the length limit.
        file = directory / os.path.expanduser(candidate.replace("\\", "/"))  # noqa: PTH111
        if os.path.isfile(file):  # noqa: PTH113
            return file
    return None
