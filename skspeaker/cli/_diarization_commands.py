"""The diarization commands: diarize and timeline."""

import math
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np

from skspeaker.audio import Reason, UnusableRecording
from skspeaker.cli._arguments import make_recording
from skspeaker.cli._model_file import load_model_at_operating_point
from skspeaker.cli._output import CommandResult
from skspeaker.cli._output_files import PLOT, PLOT_SIGNATURES, check_output_path, has_existing_data
from skspeaker.decision import SpeakerVerifier
from skspeaker.diarization import FRAMES_PER_SECOND, Span, SpeakerDiarizer, format_speaker, to_rttm
from skspeaker.utils import check_count, check_range, open_atomically


def run_diarize(args: Namespace) -> CommandResult:
    """Find who speaks when in a recording, without a model."""
    _check_speaker_counts(args)
    diarizer = SpeakerDiarizer(
        args.speakers,
        min_speakers=args.min_speakers,
        max_speakers=args.max_speakers,
        embedding=args.embedding,
    )
    _check_outputs(args, [Path(args.file)], None)  # before the slow diarization
    with _apply_max_duration(diarizer, args):
        spans = diarizer.diarize(make_recording(args.file, args))
    _write_outputs(args, spans)
    records = [{"start": start, "stop": stop, "name": name} for start, stop, name, _ in spans]
    lines = [f"{start:8.2f} {stop:8.2f}  {name}" for start, stop, name, _ in spans]
    return CommandResult(
        {"file": args.file, "n_speakers": len({span.name for span in spans}), "spans": records},
        lines or [f"{args.file} has no speech."],
    )


def run_timeline(args: Namespace) -> CommandResult:
    """Diarize a recording, and label its segments with the enrolled speakers."""
    model = load_model_at_operating_point(args)
    _check_outputs(args, [args.model, Path(args.file)], model)  # before the slow diarization
    with _apply_max_duration(model, args):
        spans = model.timeline(make_recording(args.file, args))
    _write_outputs(args, spans)
    records, lines = [], []
    for span in spans:
        llr = None if math.isnan(span.llr) else span.llr
        records.append(span._asdict() | {"llr": llr, "unknown_index": span.unknown_index})
        lines.append(f"{span.start:8.2f} {span.stop:8.2f}  {format_speaker(span)} (llr {span.llr:+.1f})")
    return CommandResult({"file": args.file, "spans": records}, lines or [f"{args.file} has no speech."])


def _check_speaker_counts(args: Namespace) -> None:
    options = {
        "--min-speakers": args.min_speakers,
        "--speakers": args.speakers,
        "--max-speakers": args.max_speakers,
    }
    counts = {option: count for option, count in options.items() if count is not None}
    for option, count in counts.items():
        check_count(count, option)
    for (first, first_count), (second, second_count) in pairwise(counts.items()):
        if first_count > second_count:
            raise ValueError(f"{first} must not exceed {second}; got {first_count} and {second_count}.")


@contextmanager
def _apply_max_duration(estimator: SpeakerDiarizer | SpeakerVerifier, args: Namespace) -> Iterator[None]:
    """Set ``--max-duration`` on `estimator`, and name that option in the error for a longer recording."""
    if args.max_duration is not None:
        check_range(args.max_duration, "--max-duration", 0, closed="right")
        estimator.set_params(max_duration=args.max_duration)
    try:
        yield
    except UnusableRecording as error:
        if error.code != Reason.TOO_LONG:
            raise
        raise ValueError(
            f"{args.file} is longer than {estimator.max_duration:g} s. Pass a higher --max-duration."
        ) from error


def _check_outputs(args: Namespace, inputs: list[Path], model: SpeakerVerifier | None) -> None:
    """Check ``--rttm`` and ``--plot``. `model` is that of `timeline`, or None for `diarize`."""
    if args.plot and args.plot.suffix.lower() not in PLOT_SIGNATURES:
        raise ValueError(f"--plot must end in .png, .svg or .pdf; got {args.plot}.")
    if args.plot and not find_spec("matplotlib"):
        raise ValueError("--plot requires matplotlib: pip install 'skspeaker[plot]'")
    if args.plot and args.rttm and args.plot.resolve() == args.rttm.resolve():
        raise ValueError(f"--rttm and --plot are both {args.plot}; expected different files.")
    if args.plot:
        check_output_path(args.plot, PLOT, inputs=inputs, overwrite=args.overwrite)
    if not args.rttm or not has_existing_data(args.rttm, inputs=inputs) or args.overwrite:
        return
    if model is None or not _is_timeline_output(args.rttm, model, Path(args.file).stem):
        raise ValueError(
            f"Cannot write {args.rttm}: it exists and may be a reference annotation. "
            "Pass --overwrite to replace it."
        )


def _is_timeline_output(path: Path, model: SpeakerVerifier, recording_id: str) -> bool:
    """Return whether `timeline` with `model` could have written `path`, so that a rerun may replace it.

    That requires the exact format of `to_rttm` for `recording_id`, only the model's names and unknown
    speakers, and segments that start and stop at frame boundaries and do not overlap.
    """
    from skspeaker.datasets import load_rttm  # lazy, to keep the other commands' startup fast

    try:
        [spans] = load_rttm(path).values()
    except ValueError:
        return False
    enrolled_names = set(map(str, model.classes_.tolist()))
    for index, span in enumerate(spans):
        if span.name is None or span.name in enrolled_names:
            continue
        if not (match := re.fullmatch("unknown_([0-9]+)", str(span.name))):
            return False
        spans[index] = span._replace(name=None, unknown_index=int(match[1]))
    frame_indices = np.ravel([(span.start, span.stop) for span in spans]) * FRAMES_PER_SECOND
    return (
        np.allclose(frame_indices, frame_indices.round(), rtol=0, atol=1e-3)
        and bool((np.diff(frame_indices) >= 0).all())
        and path.read_bytes() == to_rttm(spans, recording_id).encode()
    )


def _write_outputs(args: Namespace, spans: list[Span]) -> None:
    """Write ``--rttm`` and ``--plot``. Neither is replaced until both are written."""
    with ExitStack() as stack:
        if args.rttm:
            file = stack.enter_context(open_atomically(args.rttm, private=False))
            file.write(to_rttm(spans, Path(args.file).stem).encode())
            file.flush()
        if args.plot:
            from skspeaker.plots import TimelineDisplay  # lazy, to keep the other commands' startup fast

            figure = TimelineDisplay(spans, name=Path(args.file).name).plot().figure_
            file = stack.enter_context(open_atomically(args.plot, private=False))
            figure.savefig(file, format=args.plot.suffix[1:].lower())
