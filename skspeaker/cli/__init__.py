"""The ``skspeaker`` command."""

import json
import sys
import warnings
from collections.abc import Sequence

from skspeaker.cli._output import CommandResult, UnusableFilesError, print_lines
from skspeaker.cli._parser import make_parser
from skspeaker.decision import EnrolmentWarning
from skspeaker.utils import show_progress

__all__ = ["main"]

_EXIT_ERROR = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0 for success or accept, 1 for reject, 2 for an error.

    Parameters
    ----------
    argv : list of str, optional
        The arguments, by default those of the process.

    Examples
    --------
    >>> main(["verify", "missing.joblib", "ada", "door.wav", "--json"])
    {"error": "There is no model at missing.joblib. Create one with 'skspeaker fit' or 'skspeaker enroll'."}
    2
    """
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = make_parser().parse_args(argv)
        with show_progress(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", EnrolmentWarning)
            result = args.run(args)
        warning_messages = list(dict.fromkeys(str(warning.message) for warning in caught))
        return _print_result(result, warning_messages, as_json=args.json)
    except SystemExit:
        # argparse printed help. A script must not read `verify MODEL --help FILE` as an accept.
        return 0 if len(argv) <= 2 else _EXIT_ERROR
    except (Exception, KeyboardInterrupt) as error:
        return _print_result(CommandResult({}, [], error=error), [], as_json="--json" in argv)


def _print_result(result: CommandResult, warning_messages: list[str], *, as_json: bool) -> int:
    """Print a result, with its warnings and any error, and return the exit status."""
    print_lines([f"skspeaker: warning: {message}" for message in warning_messages], sys.stderr)
    data = result.data | ({"warnings": warning_messages} if warning_messages else {})
    if result.error:
        data |= _report_error(result.error)
    print_lines([json.dumps(data)] if as_json else result.lines, sys.stdout)
    return _EXIT_ERROR if result.error else result.status


def _report_error(error: BaseException) -> dict[str, object]:
    """Print `error` to standard error, and return its JSON fields."""
    message = str(error)
    if isinstance(error, KeyboardInterrupt):
        message = "Interrupted."
    elif not isinstance(error, ValueError | OSError):
        message = f"Unexpected {error!r}"
    problems = error.problems if isinstance(error, UnusableFilesError) else {}
    details = [f"  {file}: {problem.reason}" for file, problem in problems.items()]
    print_lines([f"skspeaker: {message}", *details], sys.stderr)
    unusable = [
        {"file": file, "reason": problem.reason, "code": problem.code} for file, problem in problems.items()
    ]
    return {"error": message, "unusable": unusable} if unusable else {"error": message}
