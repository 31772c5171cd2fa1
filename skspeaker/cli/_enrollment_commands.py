"""The enrollment commands: fit, enroll, calibrate, remove, export and import."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from skspeaker.base import AlreadyEnrolled
from skspeaker.cli._arguments import (
    get_verifier_params,
    load_background,
    make_recording,
    make_verifier,
    parse_label,
)
from skspeaker.cli._model_file import load_model, lock_model, update_model
from skspeaker.cli._output import CommandResult, collect_unusable_files, format_count
from skspeaker.cli._output_files import VOICEPRINT, check_output_path
from skspeaker.decision import SpeakerVerifier, UnusableVoiceprint
from skspeaker.features import NeuralEmbedding
from skspeaker.utils import open_atomically


def run_fit(args: Namespace) -> CommandResult:
    """Create a model, and enroll every speaker of a directory or manifest."""
    from skspeaker.datasets import load_corpus  # lazy, to keep the other commands' startup fast

    X, y, sessions = load_corpus(args.directory)
    background = load_background(args.background)
    with lock_model(args.model):
        if args.model.exists() and not args.overwrite:
            raise ValueError(
                f"{args.model} already exists. Add speakers with 'skspeaker enroll', or pass --overwrite to "
                "replace it and discard its enrolled speakers."
            )
        with collect_unusable_files(X + background):
            model = make_verifier(args).fit(X, y, groups=sessions, background=background)
        model.save(args.model)
    names = model.classes_.tolist()
    return CommandResult(
        {"speakers": names, "n_recordings": len(X)},
        [
            f"Enrolled {format_count(len(names), 'speaker')} in {args.model}, "
            f"given {format_count(len(X), 'recording')}."
        ],
    )


def run_enroll(args: Namespace) -> CommandResult:
    """Enroll one speaker, creating the model if it does not exist."""
    X = [make_recording(file, args) for file in args.files]
    notice = _make_creation_notice(args.model)
    with _update_or_create_model(args) as model, collect_unusable_files(X, model.max_duration):
        name = parse_label(args.name, model)
        try:
            model.enroll(X, name, if_exists=args.if_exists or "error", strict=not args.lenient)
        except AlreadyEnrolled as error:
            raise ValueError(f"{name!r} is already enrolled. Pass --add or --replace.") from error
    return CommandResult(
        {"name": name, "n_recordings": len(X)},
        [*notice, f"Enrolled {name}, given {format_count(len(X), 'recording')}."],
    )


def run_calibrate(args: Namespace) -> CommandResult:
    """Adapt the threshold to in-domain speakers, who are not enrolled, creating the model if needed."""
    from skspeaker.datasets import load_corpus  # lazy, to keep the other commands' startup fast

    X, y, _ = load_corpus(args.directory)
    notice = _make_creation_notice(args.model)
    with _update_or_create_model(args) as model:
        report = model.calibrate(X, y).calibration_report_
    return CommandResult({"calibration": asdict(report)}, [*notice, *str(report).splitlines()])


def run_remove(args: Namespace) -> CommandResult:
    """Remove a speaker and their voiceprint."""
    with update_model(args.model) as model:
        name = parse_label(args.name, model)
        model.remove(name)
    return CommandResult({"name": name}, [f"Removed {name}."])


def run_export(args: Namespace) -> CommandResult:
    """Write one speaker's voiceprint to a file, for another model to import."""
    model = load_model(args.model)
    name = parse_label(args.name, model)
    data = model.export_speaker(name)
    check_output_path(args.voiceprint, VOICEPRINT, inputs=[args.model], overwrite=args.overwrite)
    with open_atomically(args.voiceprint) as file:
        file.write(data)
    return CommandResult({"name": name, "n_bytes": len(data)}, [f"Exported {name} to {args.voiceprint}."])


def run_import(args: Namespace) -> CommandResult:
    """Enroll speakers from exported voiceprints, creating the model if it does not exist."""
    notice = _make_creation_notice(args.model)
    with _update_or_create_model(args) as model:
        name = None if args.name is None else parse_label(args.name, model)
        try:
            data = map(Path.read_bytes, args.voiceprints)
            model.import_speaker(data, name, if_exists="replace" if args.replace else "error")
        except UnusableVoiceprint as error:
            raise ValueError(
                f"{args.voiceprints[error.index]} cannot be imported: {error.reason}."
            ) from error
        except AlreadyEnrolled as error:
            raise ValueError(f"{error.name!r} is already enrolled. Pass --replace or --name.") from error
    n_speakers = len(args.voiceprints)
    return CommandResult(
        {"n_speakers": n_speakers}, [*notice, f"Imported {format_count(n_speakers, 'speaker')}."]
    )


def _make_creation_notice(path: Path) -> list[str]:
    """Return a notice if `path` does not exist, since a mistyped path also creates a model."""
    return [] if path.exists() else [f"Created the model {path}."]


@contextmanager
def _update_or_create_model(args: Namespace) -> Iterator[SpeakerVerifier]:
    """Update or create ``args.model``. For an existing model, the options must match its parameters."""
    params = get_verifier_params(args)
    network_path = None if args.embedding in (None, *NeuralEmbedding.models) else Path(args.embedding)
    if network_path:
        del params["embedding"]  # a network file is identified by its weights, not its path
    with update_model(args.model, network_path, default=make_verifier(args)) as model:
        for name, value in params.items():
            actual = getattr(model, name)
            if isinstance(actual, NeuralEmbedding):
                actual = actual.model
            if actual != value:
                option = "--" + name.replace("_", "-")
                raise ValueError(
                    f"{args.model} has {name}={actual}; got {value}. {option} only applies to a new model."
                )
        yield model
