"""The check that an output file replaces only a file of its own kind."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from skspeaker.decision import is_voiceprint_file

_HEAD_BYTES = 65536
_SCORE_LINE = re.compile(rb"\S+\s+\S+\s+([-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|inf|nan))")
#: A pattern for the start of each plot format, by suffix.
PLOT_SIGNATURES = {".png": rb"\x89PNG", ".svg": rb"<\?xml[^>]*>\s*<!DOCTYPE svg", ".pdf": rb"%PDF"}


def check_output_path(path: Path, kind: str, *, inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise ValueError if `path` is one of `inputs`, or holds data of another `kind` without `overwrite`."""
    if has_existing_data(path, inputs=inputs) and not overwrite and not _PREDICATES_BY_KIND[kind](path):
        raise ValueError(f"Cannot write {path}: it exists and is not {kind}. Pass --overwrite to replace it.")


def has_existing_data(path: Path, *, inputs: Iterable[Path]) -> bool:
    """Return whether `path` is a non-empty file. Raise ValueError if it is invalid or one of `inputs`."""
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: expected a file path in an existing directory.")
    if not path.is_file():
        return False
    if any(map(path.samefile, inputs)):
        raise ValueError(f"Cannot write {path}: this command reads it as an input.")
    return path.stat().st_size > 0


def _is_score_file(path: Path) -> bool:
    matches = [_SCORE_LINE.fullmatch(line) for line in _read_first_lines(path)]
    # A trial list with numeric labels has the same layout.
    return all(matches) and any(match[1] not in (b"0", b"1", b"-1") for match in matches if match)


def _is_plot_file(path: Path) -> bool:
    """Photos and documents have the same formats, so also require matplotlib's metadata."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        has_signature = re.match(PLOT_SIGNATURES[path.suffix.lower()], head) is not None
        return has_signature and b"matplotlib.org" in head + file.read()


def _read_first_lines(path: Path) -> list[bytes]:
    """Return the complete lines among the first `_HEAD_BYTES` bytes."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return head.splitlines()[: -1 if len(head) == _HEAD_BYTES else None]


SCORES, PLOT, VOICEPRINT = "a score file", "a plot", "a voiceprint file"
_PREDICATES_BY_KIND: dict[str, Callable[[Path], bool]] = {
    SCORES: _is_score_file,
    PLOT: _is_plot_file,
    VOICEPRINT: is_voiceprint_file,
}
