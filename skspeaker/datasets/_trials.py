"""Loading of Kaldi, VoxCeleb and NIST trial lists."""

import operator
from array import array
from collections import defaultdict
from itertools import count, islice, tee
from typing import NamedTuple

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.datasets._text import DELIMITERS, make_line_error, open_text
from skspeaker.datasets._trial_layout import (
    LABEL_VALUES,
    SIDE_CHANNELS,
    TrialLayout,
    detect_layout,
    split_line,
)

# Small enough for the field strings of a block to stay in the CPU cache.
_BLOCK_CHARACTERS = 2**16
_MAX_LAYOUT_LINES = 32  # non-blank lines in which a header is searched for


class Trials(NamedTuple):
    """A trial list, as :func:`load_trials` returns it. Each name is stored once.

    Attributes
    ----------
    enroll_names : list of str
        The enrollment recordings, or the enrolled speakers.
    test_names : list of str
        The test recordings. One side of a call is ``"name:a"`` or ``"name:b"``.
    enroll_index, test_index : int32 ndarray of shape (n_trials,)
        The indices of each trial into those lists.
    y_true : bool ndarray of shape (n_trials,), or None
        Whether each trial is a target trial. None if the list has no labels.
    """

    enroll_names: list[str]
    test_names: list[str]
    enroll_index: np.ndarray
    test_index: np.ndarray
    y_true: np.ndarray | None


def load_trials(path: FilePath, *, encoding: str = "utf-8-sig") -> Trials:
    """Load a Kaldi, VoxCeleb or NIST trial list.

    A line is ``enroll test [label]`` (Kaldi), ``label enroll test`` (VoxCeleb), or one of NIST's
    ``enroll test side [label]``, ``enroll f|m test side`` and ``enroll f|m test:side``, separated by spaces,
    tabs, commas, semicolons or pipes. A label is ``target``, ``tgt``, ``true`` or ``1``, or else
    ``nontarget``, ``imp``, ``false`` or ``0``. A side is ``a`` for the first channel or ``b`` for the second.
    Every line of an SRE10 key is loaded, regardless of the ``Y`` and ``N`` flags after its label.

    A header with the columns ``enroll`` and ``test``, and optionally ``side`` and ``label``, allows any
    column order and additional columns. Blank lines, title lines above the header and a spreadsheet's
    ``sep=`` line are skipped. Names are strings.

    Parameters
    ----------
    path : path
        The trial list.
    encoding : str, default="utf-8-sig"
        The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    trials : Trials
        In the order of the lines, at 9 bytes per trial.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "trials").write_text("1 a1.wav a2.wav\\n0 a1.wav b1.wav")
    ...     trials = load_trials(Path(directory, "trials"))
    >>> trials.enroll_names, trials.enroll_index.tolist(), trials.y_true.tolist()
    (['a1.wav'], [0, 0], [True, False])
    """
    with open_text(path, encoding) as file:
        lines, lookahead = tee(file)  # a pipe cannot be rewound
        numbered_lines = (item for item in enumerate(lookahead, 1) if item[1].strip(DELIMITERS + ' "\n'))
        first_lines = list(islice(numbered_lines, _MAX_LAYOUT_LINES))
        reader = _TrialReader(path, *detect_layout(path, first_lines))
        reader.add_block("".join(islice(lines, reader.next_line_number - 1, first_lines[-1][0])))
        while block := file.read(_BLOCK_CHARACTERS) + file.readline():
            reader.add_block(block)
    if not reader.test_index:
        raise ValueError(f"{path} lists no trials.")
    return Trials(
        enroll_names=list(reader.enroll_names),
        test_names=list(reader.test_names),
        enroll_index=np.asarray(reader.enroll_index),
        test_index=np.asarray(reader.test_index),
        y_true=np.frombuffer(reader.y_true, bool) if reader.y_true else None,
    )


class _TrialReader:
    """Accumulates trials from blocks of lines."""

    def __init__(self, path: FilePath, first_line_number: int, layout: TrialLayout) -> None:
        self.layout = layout
        self.path = path
        self.n_columns = max(self.layout.nonempty_columns) + 1
        self.first_line_number = first_line_number
        self.next_line_number = first_line_number + self.layout.has_header
        # Looking up a new name assigns it the next index.
        self.enroll_names: dict[str, int] = defaultdict(count().__next__)
        self.test_names: dict[str, int] = defaultdict(count().__next__)
        self.enroll_index, self.test_index, self.y_true = array("i"), array("i"), bytearray()

    def add_block(self, text: str) -> None:
        """Append the trials in `text`, which consists of complete lines."""
        layout = self.layout
        if not text.endswith("\n"):
            text += "\n"
        if layout.delimiter is None:
            text = text.replace("\0", " ")
        n_lines = text.count("\n")
        columns = _split_columns(text, layout.delimiter, n_lines)
        if columns is None or not self._are_valid_columns(columns):
            columns = self._parse_lines(text)
        self.next_line_number += n_lines

        test_column = columns[layout.test]
        if layout.side is not None:
            suffixes = {side: _get_side_suffix(side, layout) for side in set(columns[layout.side])}
            test_column = list(
                map(operator.add, test_column, map(suffixes.get, columns[layout.side]), strict=True)
            )
        self.enroll_index.frombytes(_encode_names(columns[layout.enroll], self.enroll_names))
        self.test_index.frombytes(_encode_names(test_column, self.test_names))
        if layout.label is not None:
            is_target = {label: LABEL_VALUES[label.lower()] for label in set(columns[layout.label])}
            self.y_true.extend(map(is_target.__getitem__, columns[layout.label]))

    def _are_valid_columns(self, columns: list[list[str]]) -> bool:
        """Return whether every line passes `_check_fields`, without a Python loop over the lines."""
        layout = self.layout
        if len(columns) < self.n_columns or any(map(any, columns[self.n_columns :])):
            return False
        labels = () if layout.label is None else set(columns[layout.label])
        sides = () if layout.side is None else set(columns[layout.side])
        return (
            all(columns[layout.enroll])
            and all(columns[layout.test])
            and all(label.lower() in LABEL_VALUES for label in labels)
            and all(_get_side_suffix(side, layout) is not None for side in sides)
        )

    def _parse_lines(self, text: str) -> list[list[str]]:
        """Return the columns of `text`, parsed line by line. Skip blank lines and raise on invalid ones."""
        rows = []
        for line_number, line in enumerate(text.split("\n"), self.next_line_number):
            if any(fields := split_line(line, self.layout.delimiter)):
                self._check_fields(fields, line_number)
                rows.append(fields)
        return [[row[index] for row in rows] for index in range(self.n_columns)]

    def _check_fields(self, fields: list[str], line_number: int) -> None:
        layout = self.layout
        has_all_columns = len(fields) >= self.n_columns and not any(fields[self.n_columns :])
        if not (has_all_columns and fields[layout.enroll] and fields[layout.test]):
            expected = f"{len(layout.nonempty_columns)} values as on line {self.first_line_number}"
            cause = f"expected {expected}, got {fields!r:.200}"
        elif layout.label is not None and fields[layout.label].lower() not in LABEL_VALUES:
            cause = f"expected target, nontarget, tgt, imp, 1 or 0, got {fields[layout.label]!r:.80}"
        elif layout.side is not None and _get_side_suffix(fields[layout.side], layout) is None:
            side = fields[layout.side].lower()
            cause = f"expected the side a for the first channel or b for the second, got {side!r:.80}"
        else:
            return
        raise make_line_error(self.path, line_number, cause)


def _split_columns(text: str, delimiter: str | None, n_lines: int) -> list[list[str]] | None:
    """Split `text` into columns with one `str.split`. Return None if it is quoted or its lines are ragged."""
    # Each line ending becomes a sentinel field, which must recur at a constant stride.
    if delimiter is None:
        sentinel, fields = "\0", text.replace("\n", " \0 ").split()
    elif '"' in text:
        return None
    else:
        sentinel, fields = "\n", text.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
    stride = fields.index(sentinel) + 1
    if fields[stride - 1 : stride * n_lines : stride].count(sentinel) != n_lines:
        return None
    columns = [fields[index : stride * n_lines : stride] for index in range(stride - 1)]
    return columns if delimiter is None else [list(map(str.strip, column)) for column in columns]


def _encode_names(names: list[str], name_indices: dict[str, int]) -> bytes:
    """Return the index of each name, as a buffer of C ints."""
    return np.fromiter(map(name_indices.__getitem__, names), np.intc, len(names)).tobytes()


def _get_side_suffix(side: str, layout: TrialLayout) -> str | None:
    """Return the suffix that `side` adds to a test name (":a", ":b" or ""), or None if it is invalid."""
    side = side.lower()
    if side in SIDE_CHANNELS:
        return f":{side}"
    is_whole_recording = side in ("", "x")  # NIST marks summed channels with x
    is_channel_type = layout.allows_channel_type and not side.isdigit()
    return "" if is_whole_recording or is_channel_type else None
