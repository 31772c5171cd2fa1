"""The argument parser: the commands and their options."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from skspeaker import __version__
from skspeaker.cli import _corpus_commands as corpus
from skspeaker.cli import _diarization_commands as diarization
from skspeaker.cli import _enrollment_commands as enrollment
from skspeaker.cli import _recognition_commands as recognition
from skspeaker.cli._info_command import run_info
from skspeaker.cli._pcm_input import PCM_FORMATS

_EXIT_STATUS_HELP = (
    "Exit status: 0 for success or accept, 1 for reject, an unknown speaker or an audit that finds problems, "
    "2 for any error."
)
_ARGUMENTS: dict[str, dict] = {
    "directory": {
        "type": Path,
        "help": "a directory with one subdirectory per speaker, whose subdirectories are sessions; "
        "or a manifest, such as a CSV file with the columns path, speaker and, optionally, session",
    },
    "model": {"type": Path, "help": "the model file; loading it can run code, so use only trusted files"},
    "name": {"help": "the speaker's name"},
    "file": {"help": "a recording"},
    "other": {"help": "another recording"},
    "voiceprint": {"type": Path, "help": "the file to write"},
    "voiceprints": {"type": Path, "nargs": "+", "metavar": "VOICEPRINT", "help": "files that export wrote"},
    "files": {"nargs": "+", "metavar": "FILE", "help": "recordings"},
    "trials": {"type": Path, "help": "a Kaldi, VoxCeleb or NIST trial list, with or without labels"},
    "--recordings": {
        "type": Path,
        "metavar": "DIRECTORY",
        "help": "the directory of the files that TRIALS names, or a Kaldi data directory "
        "(default: the directory of TRIALS)",
    },
    "--enrolled": {
        "action": "store_true",
        "help": "the enroll field of each trial is an enrolled speaker, not a recording",
    },
    "--output": {
        "type": Path,
        "metavar": "FILE",
        "help": "write the scores to FILE instead of standard output",
    },
    "--channel": {"type": int, "metavar": "N", "help": "the zero-based channel index"},
    "--track": {"type": int, "metavar": "N", "help": "the zero-based audio track index"},
    "--passphrase": {
        "action": "store_true",
        "default": None,
        "help": "text-dependent verification: also check the passphrase",
    },
    "--claim": {"metavar": "NAME", "help": "the claimed speaker (default: any enrolled speaker)"},
    "--sample-rate": {"type": int, "required": True, "metavar": "HZ", "help": "the input sample rate"},
    "--format": {
        "choices": PCM_FORMATS,
        "default": "s16le",
        "help": "the PCM sample format (default: %(default)s)",
    },
    "--channels": {
        "type": int,
        "default": 1,
        "metavar": "N",
        "help": "the number of interleaved channels (default: 1)",
    },
    "--follow": {
        "action": "store_true",
        "help": "read to the end of the input, and print each change of the decision",
    },
    "--rttm": {"type": Path, "metavar": "FILE", "help": "also write the segments to FILE, as RTTM"},
    "--plot": {"type": Path, "metavar": "FILE", "help": "also plot the segments to FILE, as PNG, SVG or PDF"},
    "--max-duration": {
        "type": float,
        "metavar": "SECONDS",
        "help": "the maximum recording duration (default: the model's limit, or 4 hours for diarize)",
    },
    "--false-accept-rate": {
        "type": float,
        "metavar": "RATE",
        "help": "the target FAR, as a fraction of non-target trials (default: the model's, or 0.01)",
    },
    "--embedding": {
        "metavar": "NETWORK",
        "help": "a pretrained network: campplus, which is downloaded, or the path of an ONNX file or of a "
        "fine-tuned .npz file",
    },
    "--reference": {
        "metavar": "DIRECTORY",
        "help": "a directory or manifest of at least 30 other speakers, on which the network is calibrated "
        "(default: public speech, which is downloaded)",
    },
    "--background": {
        "type": Path,
        "metavar": "DIRECTORY",
        "help": "a directory or manifest of background speech, which is validated and never enrolled",
    },
    "--by": {"metavar": "COLUMN", "help": "report error rates by a manifest column, or by pitch"},
    "paths": {
        "nargs": "+",
        "type": Path,
        "metavar": "PATH",
        "help": "recordings, or directories of recordings",
    },
    "--speakers": {"type": int, "metavar": "N", "help": "the number of speakers, if it is known"},
    "--min-speakers": {"type": int, "metavar": "N", "help": "the minimum number of speakers"},
    "--max-speakers": {"type": int, "metavar": "N", "help": "the maximum number of speakers"},
    "--min-llr": {
        "type": float,
        "metavar": "LLR",
        "help": "merge clusters above this log-likelihood ratio "
        "(default: depends on the number of speakers, up to about 4)",
    },
    "--overwrite": {"action": "store_true", "help": "replace an existing output file, whatever it contains"},
    "--lenient": {
        "action": "store_true",
        "help": "drop an utterance from a different speaker instead of failing",
    },
    "--name": {"help": "enroll a single voiceprint under NAME instead of its stored name"},
    "--replace": {"action": "store_true", "help": "replace speakers that are already enrolled"},
    "--json": {"action": "store_true", "help": "print the result or the error as one JSON object"},
}
_VERIFIER_OPTIONS = ["--passphrase", "--false-accept-rate", "--embedding", "--reference"]
_RECORDING_OPTIONS = ["--channel", "--track"]
_PCM_OPTIONS = ["--sample-rate", "--format", "--channels", "--channel"]
#: The commands that run a saved model's network, and so accept a new path for its file.
_INFERENCE_COMMANDS = [
    recognition.run_verify,
    recognition.run_identify,
    recognition.run_listen,
    diarization.run_timeline,
    corpus.run_score,
]
_NETWORK_PATH_ARGUMENT: dict = {
    "type": Path,
    "dest": "network_path",
    "metavar": "FILE",
    "help": "the new path of the model's pretrained network file",
}


class _RaisingParser(ArgumentParser):
    """Raises ValueError instead of exiting, so that `main` can report a usage error as JSON."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")


def make_parser() -> ArgumentParser:
    """Return a parser that stores the command's function in `run`. That function's docstring is its help."""
    parser = _RaisingParser(
        "skspeaker",
        description="Speaker verification, identification and diarization.",
        epilog=_EXIT_STATUS_HELP,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(run: Callable, *arguments: str) -> ArgumentParser:
        command = commands.add_parser(
            run.__name__.removeprefix("run_"),
            help=run.__doc__,
            description=run.__doc__,
            epilog=_EXIT_STATUS_HELP,
            allow_abbrev=False,
        )
        command.set_defaults(run=run)
        for name in *arguments, "--json":
            metavar: dict = {} if name.startswith("-") else {"metavar": name.upper()}
            command.add_argument(name, **metavar | _ARGUMENTS[name])
        if run in _INFERENCE_COMMANDS:
            command.add_argument("--embedding", **_NETWORK_PATH_ARGUMENT)
        return command

    fit_parser = add_command(enrollment.run_fit, "directory", "model", *_VERIFIER_OPTIONS, "--background")
    fit_parser.add_argument(
        "--overwrite", action="store_true", help="replace MODEL, discarding its enrolled speakers"
    )
    enroll_parser = add_command(
        enrollment.run_enroll, "model", "name", "files", *_RECORDING_OPTIONS, "--lenient", *_VERIFIER_OPTIONS
    )
    if_exists = enroll_parser.add_mutually_exclusive_group()
    for choice, text in ("add", "add to"), ("replace", "replace"):
        if_exists.add_argument(
            f"--{choice}",
            action="store_const",
            const=choice,
            dest="if_exists",
            help=f"{text} the recordings of an already enrolled speaker",
        )
    add_command(enrollment.run_calibrate, "directory", "model", *_VERIFIER_OPTIONS)
    add_command(run_info, "model")
    add_command(enrollment.run_remove, "model", "name")
    add_command(enrollment.run_export, "model", "name", "voiceprint", "--overwrite")
    add_command(enrollment.run_import, "model", "voiceprints", "--name", "--replace", *_VERIFIER_OPTIONS)
    add_command(
        recognition.run_compare,
        "file",
        "other",
        *_RECORDING_OPTIONS,
        "--false-accept-rate",
        "--embedding",
        "--reference",
    )
    add_command(recognition.run_verify, "model", "name", "file", *_RECORDING_OPTIONS, "--false-accept-rate")
    add_command(recognition.run_identify, "model", "files", *_RECORDING_OPTIONS, "--false-accept-rate")
    add_command(recognition.run_listen, "model", "--claim", *_PCM_OPTIONS, "--follow", "--false-accept-rate")
    add_command(
        diarization.run_diarize,
        "file",
        "--speakers",
        "--min-speakers",
        "--max-speakers",
        "--embedding",
        *_RECORDING_OPTIONS,
        "--rttm",
        "--plot",
        "--overwrite",
        "--max-duration",
    )
    add_command(
        diarization.run_timeline,
        "model",
        "file",
        *_RECORDING_OPTIONS,
        "--rttm",
        "--plot",
        "--overwrite",
        "--max-duration",
        "--false-accept-rate",
    )
    add_command(corpus.run_score, "model", "trials", "--recordings", "--enrolled", "--output", "--overwrite")
    add_command(corpus.run_evaluate, "directory", *_VERIFIER_OPTIONS, "--background", "--by")
    add_command(corpus.run_audit, "directory", "--embedding", "--reference")
    add_command(corpus.run_cluster, "paths", "--speakers", "--min-llr", "--embedding", "--reference")
    return parser
