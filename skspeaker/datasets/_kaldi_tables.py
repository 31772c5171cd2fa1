"""Kaldi's text tables, such as utt2spk and scp files."""

from collections.abc import Callable
from pathlib import Path

from skspeaker.datasets._text import make_line_error, open_text
from skspeaker.utils import CONTROL_CHARACTER_PATTERN, check_name


def read_kaldi_table[Value](path: Path, parse: Callable[[str], Value], encoding: str) -> dict[str, Value]:
    """Read a Kaldi table of ``key value`` lines, applying `parse` to each value."""
    table = {}
    with open_text(path, encoding) as file:
        for line_number, text in enumerate(file, 1):
            if not (fields := text.strip().split(maxsplit=1)):
                continue
            if len(fields) == 1:
                raise make_line_error(
                    path, line_number, f"expected an ID, a space and a value, got {fields[0]!r:.80}"
                )
            key, value = fields
            if key in table:
                raise make_line_error(path, line_number, f"{key!r} is listed twice")
            try:
                table[key] = parse(value)
            except ValueError as error:
                raise make_line_error(path, line_number, str(error).rstrip(".")) from error
    if not table:
        raise ValueError(f"{path} is empty.")
    return table


def parse_speaker(text: str) -> str:
    if len(text.split()) > 1:
        raise ValueError(f"expected one speaker, got {text!r:.80}")
    return check_name(text)


def check_kaldi_name(name: str) -> None:
    """Raise a ValueError if `name` is empty, or has whitespace (the delimiter) or a control character."""
    if name.split() != [name]:
        raise ValueError(f"The name {name!r} contains whitespace or is empty, which Kaldi's formats forbid.")
    if CONTROL_CHARACTER_PATTERN.search(name):
        raise ValueError(f"The name {name!r} contains a control character, which Kaldi's formats forbid.")
