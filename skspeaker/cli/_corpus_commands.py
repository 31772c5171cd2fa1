"""The commands that process a corpus: score, evaluate, audit and cluster."""

from argparse import Namespace
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np

from skspeaker import evaluation
from skspeaker.audio import RecordingLike, get_recording_name
from skspeaker.cli._arguments import get_verifier_params, load_background, make_verifier
from skspeaker.cli._model_file import load_model
from skspeaker.cli._output import CommandResult, UnusableFilesError, collect_unusable_files, format_count
from skspeaker.cli._output_files import SCORES, check_output_path
from skspeaker.curation import SpeakerClustering, audit
from skspeaker.utils import check_count, group_indices


def run_score(args: Namespace) -> CommandResult:
    """Compute the log-likelihood ratio of each trial of a trial list, in Kaldi's score format."""
    from skspeaker.datasets import (
        check_kaldi_names,
        format_score_lines,
        iter_named_scores,
        iter_trial_files,
        load_trials,
        save_scores,
        score_trial_list,
    )

    model, trials = load_model(args.model, args.network_path), load_trials(args.trials)
    directory = args.recordings or args.trials.parent
    recordings = _resolve_recordings(directory)
    if args.output:
        kaldi_files = filter(Path.is_file, (directory / name for name in ["wav.scp", "utt2spk", "segments"]))
        inputs = chain([args.model, args.trials], kaldi_files, iter_trial_files(trials, recordings))
        check_output_path(args.output, SCORES, inputs=inputs, overwrite=args.overwrite)
    if args.output or not args.json:
        check_kaldi_names(trials)  # validate before the slow scoring
    llrs = score_trial_list(model, trials, recordings, enrolled=args.enrolled)
    if args.output:
        save_scores(args.output, trials, llrs)
        return CommandResult(
            {"n_trials": len(llrs)}, [f"Scored {format_count(len(llrs), 'trial')} in {args.output}."]
        )
    if not args.json:
        return CommandResult({}, format_score_lines(trials, llrs))
    scores = [
        {"enroll": enroll, "test": test, "llr": llr} for enroll, test, llr in iter_named_scores(trials, llrs)
    ]
    return CommandResult({"scores": scores}, [])


def run_evaluate(args: Namespace) -> CommandResult:
    """Cross-validate on a directory or manifest, and report the error rates."""
    from skspeaker.datasets import load_corpus

    X, y, sessions = load_corpus(args.directory)
    background, by = load_background(args.background), _load_group_column(args.directory, args.by)
    with collect_unusable_files(X + background):
        report = evaluation.evaluate(
            make_verifier(args), X, y, groups=sessions, by=by, params={"background": background}
        )
    lines = str(report).splitlines()
    if sessions is None:
        lines += ["", "No sessions were given, so the cross-session error rates may be higher."]
    return CommandResult(report.to_dict() | {"has_sessions": sessions is not None}, lines)


def run_audit(args: Namespace) -> CommandResult:
    """List unusable files, duplicate recordings, duplicate speakers and likely label errors."""
    from skspeaker.datasets import load_corpus

    X, y, _ = load_corpus(args.directory)
    problems = audit(X, y, **get_verifier_params(args))
    files: dict[int | None, str | None] = dict(enumerate(map(get_recording_name, X)))
    entries = [
        asdict(problem) | {"file": files.get(problem.index), "other_file": files.get(problem.other_index)}
        for problem in problems
    ]
    summary = f"Found {format_count(len(problems), 'problem')} in {format_count(len(X), 'recording')}."
    return CommandResult(
        {"n_recordings": len(X), "problems": entries},
        [*(f"{problem.kind}: {problem}" for problem in problems), summary],
        status=1 if problems else 0,
    )


def run_cluster(args: Namespace) -> CommandResult:
    """Cluster unlabeled recordings by speaker."""
    if args.speakers is not None:
        check_count(args.speakers, "--speakers")
    files = _collect_audio_files(args.paths)
    clustering = SpeakerClustering(
        args.speakers, min_llr=args.min_llr, skip_unusable=True, **get_verifier_params(args)
    ).fit(files)
    unusable = clustering.unusable_
    if len(unusable) == len(files):
        raise UnusableFilesError(unusable)
    speakers = [
        [files[index] for index in indices]
        for label, indices in group_indices(clustering.labels_)
        if label >= 0
    ]
    lines = []
    for number, speaker_files in enumerate(speakers, 1):
        lines += [
            f"Speaker {number}: {format_count(len(speaker_files), 'recording')}",
            *(f"  {file}" for file in speaker_files),
        ]
    if unusable:
        lines += ["Unusable:", *(f"  {error.name}: {error.reason}" for error in unusable)]
    n_used = len(files) - len(unusable)
    lines.append(f"Found {format_count(len(speakers), 'speaker')} in {format_count(n_used, 'recording')}.")
    skipped = [{"file": error.name, "reason": error.reason, "code": error.code} for error in unusable]
    return CommandResult({"speakers": speakers, "unusable": skipped}, lines)


def _resolve_recordings(directory: Path) -> Path | dict[str, RecordingLike]:
    """Return the utterances of a Kaldi data directory by ID, or any other `directory` unchanged."""
    from skspeaker.datasets import load_kaldi

    if not (directory / "wav.scp").is_file():
        return directory
    X, _, names = load_kaldi(directory, return_names=True)
    return dict(zip(names, X, strict=True))


def _load_group_column(corpus: Path, name: str | None) -> np.ndarray | str | None:
    """Return the `by` argument of `evaluate` for ``--by name``: a manifest column, or "pitch"."""
    from skspeaker.datasets import load_manifest

    if name is None:
        return None
    columns = {} if corpus.is_dir() else load_manifest(corpus, return_columns=True)[2]
    choices = {"pitch": "pitch"} | columns
    if name.lower() not in choices:
        raise ValueError(
            f"--by takes pitch, or a column of a manifest. {corpus} has no column {name!r}: "
            f"choose from {', '.join(choices)}."
        )
    return choices[name.lower()]


def _collect_audio_files(paths: list[Path]) -> list[str]:
    """Return the files in `paths`, searching directories recursively, without duplicates."""
    from skspeaker.datasets import find_audio_files

    files = []
    for path in paths:
        if not path.exists():
            raise ValueError(f"There is no file or directory at {path}.")
        path_files = [file for file, _ in find_audio_files(path)] if path.is_dir() else [path]
        if not path_files:
            raise ValueError(f"There are no recordings in {path}.")
        files += path_files
    return list({file.resolve(): str(file) for file in files}.values())
