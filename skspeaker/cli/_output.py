"""Command results, errors and terminal output."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from skspeaker.audio import MAX_DURATION, RecordingLike, UnusableRecording
from skspeaker.features import check_recordings


class CommandResult(NamedTuple):
    """A command's output as JSON (`data`) and as text (`lines`), and its exit status."""

    data: dict[str, object]
    lines: Iterable[str]
    status: int = 0
    error: BaseException | None = None  #: set if the command failed, fully or in part


class UnusableFilesError(ValueError):
    """One or more files are unusable. `problems` maps each file name to its `UnusableRecording`."""

    def __init__(self, problems: list[UnusableRecording]) -> None:
        self.problems = {problem.name: problem for problem in problems}
        super().__init__(f"{format_count(len(self.problems), 'recording')} cannot be used.")


@contextmanager
def collect_unusable_files(X: Sequence[RecordingLike], max_duration: float = MAX_DURATION) -> Iterator[None]:
    """On an `UnusableRecording`, check all of `X`, and raise one error that lists every unusable file."""
    try:
        yield
    except UnusableRecording as error:
        raise UnusableFilesError([error, *check_recordings(X, max_duration=max_duration)]) from error


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def print_lines(lines: Iterable[str], stream: TextIO) -> None:
    """Print lines, escaping control characters and characters that `stream` cannot encode."""
    encoding = stream.encoding or "utf-8"
    for line in lines:
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
