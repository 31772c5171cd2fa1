"""The recognition commands: verify, identify, compare and listen."""

import json
import sys
from argparse import Namespace
from typing import cast

import numpy as np

from skspeaker._typing import Label
from skspeaker.audio import Reason, UnusableRecording
from skspeaker.base import get_initialized_copy
from skspeaker.cli._arguments import make_recording, make_verifier, parse_label
from skspeaker.cli._model_file import load_model_at_operating_point
from skspeaker.cli._output import CommandResult, UnusableFilesError, collect_unusable_files, print_lines
from skspeaker.cli._pcm_input import iter_decisions, read_pcm_blocks
from skspeaker.decision import Decision, SpeakerVerifier


def run_verify(args: Namespace) -> CommandResult:
    """Verify a recording against an enrolled speaker."""
    model = load_model_at_operating_point(args)
    name = parse_label(args.name, model)
    (decision,) = _explain_files(model, [args.file], args, name)
    if unusable := _make_unusable_error([args.file], [decision]):
        raise unusable
    threshold = _compute_llr_threshold(model, decision)
    summary = f"{'accepted' if decision else 'rejected'} as {name}{_format_llr(decision.llr, threshold)}"
    return CommandResult(
        {"file": args.file} | decision.to_dict() | {"name": name, "llr_threshold": threshold},
        [f"{args.file}: {summary}" + ("" if decision else f": {_format_reason(decision.reason)}")],
        status=0 if decision else 1,
    )


def run_identify(args: Namespace) -> CommandResult:
    """Identify the speaker of each recording, or print the rejection reason."""
    model = load_model_at_operating_point(args)
    decisions = _explain_files(model, args.files, args)
    records, lines = [], []
    for file, decision in zip(args.files, decisions, strict=True):
        threshold = _compute_llr_threshold(model, decision)
        records.append({"file": file} | decision.to_dict() | {"llr_threshold": threshold})
        lines.append(f"{file}: {_format_identification(decision)}{_format_llr(decision.llr, threshold)}")
    return CommandResult(
        {"results": records},
        lines,
        status=0 if all(decisions) else 1,
        error=_make_unusable_error(args.files, decisions),
    )


def run_compare(args: Namespace) -> CommandResult:
    """Decide whether two recordings have the same speaker, without a model file."""
    X = [make_recording(file, args) for file in (args.file, args.other)]
    model = get_initialized_copy(make_verifier(args))
    with collect_unusable_files(X):
        llr = float(model.compare(*X))
    threshold = float(model.to_llr(np.zeros(()), of_pairs=True))
    is_accepted = llr > threshold
    summary = f"{'accepted' if is_accepted else 'rejected'} as the same speaker{_format_llr(llr, threshold)}"
    return CommandResult(
        {"files": [args.file, args.other], "accepted": is_accepted, "llr": llr, "llr_threshold": threshold},
        [f"{args.file} and {args.other}: {summary}"],
        status=0 if is_accepted else 1,
    )


def run_listen(args: Namespace) -> CommandResult:
    """Stream raw PCM from standard input until a speaker is accepted."""
    model = load_model_at_operating_point(args)
    stream = model.stream(
        None if args.claim is None else parse_label(args.claim, model), sample_rate=args.sample_rate
    )
    if sys.stdin.isatty():
        raise ValueError(
            "Standard input is a terminal; expected raw PCM samples from a pipe, as in "
            "'arecord -t raw -f S16_LE -r 16000 | skspeaker listen ...'."
        )
    blocks = read_pcm_blocks(sys.stdin.buffer, args.sample_rate, args.format, args.channels, args.channel)
    last_printed = stream.decision
    for seconds, decision in iter_decisions(stream, blocks, args.sample_rate):
        if decision.accepted and not args.follow:
            break
        if args.follow and (decision.name, decision.reason) != (last_printed.name, last_printed.reason):
            result = _make_stream_result(model, seconds, decision)
            print_lines([json.dumps(result.data)] if args.json else result.lines, sys.stdout)
            last_printed = decision
    return _make_stream_result(model, seconds, decision)


def _explain_files(
    model: SpeakerVerifier, files: list[str], args: Namespace, claimed: Label | None = None
) -> list[Decision]:
    return cast(list[Decision], model.explain([make_recording(file, args) for file in files], claimed))


def _make_unusable_error(files: list[str], decisions: list[Decision]) -> UnusableFilesError | None:
    problems = [
        UnusableRecording(decision.problem, code=decision.reason, name=file)
        for file, decision in zip(files, decisions, strict=True)
        if decision.problem
    ]
    return UnusableFilesError(problems) if problems else None


def _format_identification(decision: Decision) -> str:
    if decision:
        return str(decision.name)
    return f"({'unusable' if decision.problem else 'unknown'}) {_format_reason(decision.reason)}"


def _make_stream_result(model: SpeakerVerifier, seconds: float, decision: Decision) -> CommandResult:
    summary = (
        f"accepted as {decision.name}" if decision else f"not accepted ({_format_reason(decision.reason)})"
    )
    threshold = _compute_llr_threshold(model, decision)
    return CommandResult(
        {"seconds": seconds} | decision.to_dict() | {"llr_threshold": threshold},
        [f"{seconds:.2f} s: {summary}{_format_llr(decision.llr, threshold)}"],
        status=0 if decision else 1,
    )


def _compute_llr_threshold(model: SpeakerVerifier, decision: Decision) -> float | None:
    """Return the LLR at which ``decision.margin`` would be 0, or None if the recording has no score.

    It includes the corrections for the number of enrolled speakers and for a stream's repeated tests.
    """
    if not np.isfinite(decision.margin):
        return None
    intercept, llr_at_unit_margin = model.to_llr(np.array([0.0, 1.0]))
    return float(decision.llr - (llr_at_unit_margin - intercept) * decision.margin)


def _format_llr(llr: float, threshold: float | None) -> str:
    return "" if threshold is None else f" (log-likelihood ratio {llr:+.2f}, threshold {threshold:+.2f})"


def _format_reason(reason: Reason) -> str:
    return reason.replace("_", " ")
