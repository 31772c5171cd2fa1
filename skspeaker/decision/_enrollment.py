"""Enrollment checks: screen each speaker's utterances, and report outliers and duplicate speakers."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from skspeaker._typing import Batch, Label
from skspeaker.audio import Reason, UnusableRecording, get_recording_name
from skspeaker.backend import (
    PRIMARY_SYSTEM,
    CandidateIndex,
    ScoringBackend,
    UtteranceEmbedding,
    ZScoreVerifier,
    compute_z_threshold,
    find_backend_index,
    select_system,
)
from skspeaker.base import EnsembleVerifier, Purpose, Takes
from skspeaker.decision._background_talker import measure_background_talker
from skspeaker.decision._preprocessing import PreprocessedAudio, extract_features
from skspeaker.decision._screening import UtteranceStatus, is_single_speaker, screen_utterances
from skspeaker.decision._second_speaker import select_main_speaker
from skspeaker.utils import group_indices, select_indices, subsample_evenly

_MAX_REPORTED = 10  # recordings in an error message, or warnings of one kind
_N_DUPLICATE_CANDIDATES, _MAX_DUPLICATE_UTTERANCES = 8, 10
_MAX_TALKER_LEVEL = 0.2  # above it, the penalty is over half a standard deviation
_STATUS_MESSAGES = {
    UtteranceStatus.IMPOSTOR: "it is from a different speaker than the other utterances of {speaker!r}",
    UtteranceStatus.OUTLIER: "it is an outlier among the utterances of {speaker!r}",
    UtteranceStatus.UNCONFIRMED: (
        "it may have no speech or too much noise, and it matches no clean utterance of {speaker!r}"
    ),
}
_ERROR_CODES = {UtteranceStatus.UNCONFIRMED: Reason.NO_SPEECH, UtteranceStatus.IMPOSTOR: Reason.ANOTHER_VOICE}
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class EnrolmentWarning(UserWarning):
    """Warning about enrollment: an excluded or trimmed utterance, mixed speakers, or a speaker's second name.

    If ``warnings.simplefilter("error", EnrolmentWarning)`` turns it into an error, the model is unchanged.
    """


class EnrollmentUtterance(NamedTuple):
    encoded: tuple  #: one entry for each sub-verifier
    is_confident: bool  #: whether the VAD is confident that it is speech


def extract_main_speakers(
    audio: PreprocessedAudio, verifiers: Sequence[ZScoreVerifier], purpose: Purpose
) -> list[tuple]:
    """Run `extract_features` on each recording's main speaker, and record how much others talk."""
    if (backend_index := find_backend_index(verifiers)) is None:
        return extract_features(audio, verifiers, purpose)
    backend = cast(ScoringBackend, verifiers[backend_index])
    trimmed = [select_main_speaker(speech, backend.get_system()) for speech in audio.speech]
    items = list(map(list, extract_features(audio._replace(speech=trimmed), verifiers, purpose)))
    for item, main_speech, speech in zip(items, trimmed, audio.speech, strict=True):
        utterance = measure_background_talker(item[backend_index], main_speech)
        item[backend_index] = utterance._replace(main_speaker_fraction=len(main_speech[0]) / len(speech[0]))
    return list(map(tuple, items))


def screen_enrollment(
    X: Batch,
    utterances: list[EnrollmentUtterance],
    speakers: np.ndarray,
    verifiers: Sequence[ZScoreVerifier],
    previous_models: dict[Label, tuple],
    *,
    strict: bool,
) -> dict[Label, list[tuple]]:
    """Return the encoded utterances to enroll, by speaker, and warn about those that are excluded.

    If `strict`, an impostor's or an unconfirmed utterance raises. `X` supplies the names for the messages.
    """
    encoded = [utterance.encoded for utterance in utterances]
    _report_second_speakers(X, encoded, verifiers, strict=strict)
    is_confident = np.array([utterance.is_confident or not strict for utterance in utterances])
    statuses = _screen_speakers(encoded, is_confident, speakers, verifiers, previous_models)
    if strict:
        _check_statuses(X, speakers, statuses)
    _warn_excluded(X, speakers, statuses, UtteranceStatus.IMPOSTOR)
    _warn_excluded(X, speakers, statuses, UtteranceStatus.OUTLIER)
    accepted = np.flatnonzero(statuses == UtteranceStatus.ACCEPTED)
    return {
        speaker: select_indices(encoded, accepted[indices])
        for speaker, indices in group_indices(speakers[accepted])
    }


def screen_training_data(
    X: Batch, training_data: Takes[tuple], verifiers: Sequence[ZScoreVerifier]
) -> Takes[tuple]:
    """Return the subset to fit on. Outliers are excluded without a warning, since a corpus has many."""
    _report_second_speakers(X, training_data.items, verifiers, strict=False)
    is_confident = np.ones(len(training_data.items), bool)
    statuses = _screen_speakers(training_data.items, is_confident, training_data.speakers, verifiers, {})
    _warn_excluded(X, training_data.speakers, statuses, UtteranceStatus.IMPOSTOR)
    return training_data.subset(np.flatnonzero(statuses == UtteranceStatus.ACCEPTED))


def warn_about_speaker_labels(
    encoded_by_speaker: dict[Label, list[tuple]],
    model: EnsembleVerifier,
    verifiers: Sequence[ZScoreVerifier],
    false_accept_rate: float,
) -> None:
    """Warn about each new speaker with inconsistent utterances or a talker, or who matches another."""
    if (backend_index := find_backend_index(verifiers)) is None or not encoded_by_speaker:
        return
    backend = cast(ScoringBackend, verifiers[backend_index])
    utterances_by_speaker = {
        speaker: [item[backend_index] for item in encoded] for speaker, encoded in encoded_by_speaker.items()
    }
    messages = [
        f"The utterances of {speaker!r} may be from several speakers, or too short or noisy to verify."
        for speaker, utterances in utterances_by_speaker.items()
        if not is_single_speaker(backend.get_system(), utterances)
    ]
    messages += [
        f"The utterances of {speaker!r} have a background talker, so most of their trials will be rejected. "
        "Enroll them again where nobody else is audible."
        for speaker, utterances in utterances_by_speaker.items()
        if np.mean([utterance.talker_level for utterance in utterances]) > _MAX_TALKER_LEVEL
    ]
    threshold = compute_z_threshold(false_accept_rate, max(len(model.models_) - 1, 1))
    messages += [
        f"{speaker!r} is probably the same speaker as {duplicate!r}, who is also enrolled."
        for speaker, duplicate in _find_duplicates(model, backend_index, utterances_by_speaker, threshold)
    ]
    emit_warnings(messages)


def _report_second_speakers(
    X: Batch, encoded: list[tuple], verifiers: Sequence[ZScoreVerifier], *, strict: bool
) -> None:
    """Warn about each recording that `extract_main_speakers` has trimmed, or raise if `strict`."""
    if (backend_index := find_backend_index(verifiers)) is None:
        return
    messages = []
    for index, item in enumerate(encoded):
        if (fraction := item[backend_index].main_speaker_fraction) == 1:
            continue
        reason = (
            f"it seems to contain several speakers, and the main one has {fraction:.0%} of the speech. Pass "
            "one speaker's part, or separate recordings if it joins several sessions of one speaker"
        )
        if strict:
            raise UnusableRecording(
                reason, code=Reason.SEVERAL_VOICES, index=index, name=get_recording_name(X[index])
            )
        messages.append(f"Recording {describe_recording(X, index)} is trimmed to one speaker: {reason}.")
    emit_warnings(messages)


def _screen_speakers(
    encoded: list[tuple],
    is_confident: np.ndarray,
    speakers: np.ndarray,
    verifiers: Sequence[ZScoreVerifier],
    previous_models: dict[Label, tuple],
) -> np.ndarray:
    """Return an `UtteranceStatus` for each utterance. Without a scoring back end, all are accepted."""
    statuses = np.full(len(encoded), UtteranceStatus.ACCEPTED)
    if (backend_index := find_backend_index(verifiers)) is None:
        return statuses
    backend = cast(ScoringBackend, verifiers[backend_index])
    for speaker, indices in group_indices(speakers):
        utterances = [item[backend_index] for item in select_indices(encoded, indices)]
        previous = previous_models[speaker][backend_index] if speaker in previous_models else None
        system_id = previous.system_id if previous else PRIMARY_SYSTEM
        statuses[indices] = screen_utterances(
            backend.get_system(system_id),
            select_system(utterances, system_id),
            is_confident[indices],
            previous,
        )
    return statuses


def _find_duplicates(
    model: EnsembleVerifier,
    backend_index: int,
    utterances_by_speaker: dict[Label, list[UtteranceEmbedding]],
    threshold: float,
) -> Iterator[tuple[Label, Label]]:
    """Yield (new speaker, other speaker) where the median z-score exceeds `threshold`, once for each pair."""
    backend = cast(ScoringBackend, model.estimators_[backend_index])
    candidate_index = CandidateIndex.from_verifier(model, backend_index)
    reported = set()
    for speaker, utterances in reversed(utterances_by_speaker.items()):
        sample = subsample_evenly(utterances, _MAX_DUPLICATE_UTTERANCES)
        nearest = candidate_index.find_nearest(backend, sample, _N_DUPLICATE_CANDIDATES + 1)  # with `speaker`
        voiceprints = {model.classes_[index].item(): model.models_[index][backend_index] for index in nearest}
        candidates = [name for name in voiceprints if name != speaker and (name, speaker) not in reported]
        if not candidates:
            continue
        gallery = backend.gather([voiceprints[name] for name in candidates])
        z_scores = np.median(backend.match(sample, gallery), axis=0)
        if z_scores.max() > threshold:
            pair = speaker, candidates[z_scores.argmax()]
            reported.add(pair)
            yield pair


def _check_statuses(X: Batch, speakers: np.ndarray, statuses: np.ndarray) -> None:
    """Raise `UnusableRecording` for the first recording whose status is in `_ERROR_CODES`."""
    for status, code in _ERROR_CODES.items():
        if status not in statuses:
            continue
        first, *other_indices = np.flatnonzero(statuses == status).tolist()
        reason = _STATUS_MESSAGES[status].format(speaker=speakers[first].item())
        if descriptions := [describe_recording(X, index) for index in other_indices[:_MAX_REPORTED]]:
            reason += f". The same applies to recording {', '.join(descriptions)}"
        raise UnusableRecording(reason, code=code, index=first, name=get_recording_name(X[first]))


def _warn_excluded(X: Batch, speakers: np.ndarray, statuses: np.ndarray, status: UtteranceStatus) -> None:
    messages = []
    for index in np.flatnonzero(statuses == status).tolist():
        reason = _STATUS_MESSAGES[status].format(speaker=speakers[index].item())
        messages.append(f"Recording {describe_recording(X, index)} is dropped: {reason}.")
    emit_warnings(messages)


def describe_recording(X: Batch, index: int) -> str:
    name = get_recording_name(X[index])
    return f"{index} ({name})" if name else str(index)


def emit_warnings(messages: list[str]) -> None:
    """Emit up to `_MAX_REPORTED` warnings and a count of the rest, attributed to the caller of skspeaker."""
    if (n_omitted := len(messages) - _MAX_REPORTED) > 0:
        messages = [*messages[:_MAX_REPORTED], f"{n_omitted:,} similar warnings are omitted."]
    for message in messages:
        warnings.warn(message, EnrolmentWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
