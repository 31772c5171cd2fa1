"""The in-domain calibration of a SpeakerVerifier: from labeled recordings to adapted embedding systems."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from skspeaker._persistence import register_tag
from skspeaker._typing import Batch, Label
from skspeaker.audio import UnusableRecording, annotate_recording_error
from skspeaker.backend import (
    SAME_SPEAKER_COSINE,
    Cohort,
    DomainAdaptation,
    EmbeddingSystem,
    UtteranceEmbedding,
    Voiceprint,
    dequantize_sums,
    find_distinct_utterances,
    find_unique_indices,
)
from skspeaker.base import Enrolment, Input
from skspeaker.calibration import MIN_DOMAIN_SPEAKERS, CalibrationReport
from skspeaker.decision._background_talker import measure_background_talker
from skspeaker.decision._enrollment import describe_recording, emit_warnings
from skspeaker.features import Speech, normalize_rows
from skspeaker.utils import group_indices, map_items, sample_speaker_indices, select_indices

#: More speakers or recordings would change the calibration little, so they are not decoded.
_MAX_SPEAKERS, _MAX_RECORDINGS_PER_SPEAKER = 400, 12
_MAX_SPEECH_SECONDS = 20  # per recording


@register_tag("domain")
class Domain(NamedTuple):
    """The result of `SpeakerVerifier.calibrate`."""

    adaptations: Mapping[str, DomainAdaptation]  #: by system ID, with the primary system first
    prompts: list[np.ndarray]  #: the fingerprints of those that recur in the recordings
    report: CalibrationReport

    def remove_speaker(self, name: Label, voiceprint: Voiceprint, system: EmbeddingSystem) -> Domain | None:
        """Return the domain without an enrolled speaker in its cohorts, or None if too few would remain.

        The labels of `calibrate` may coincide with other speakers' names, so the cohort speaker of that name
        must also be the nearest to `voiceprint`.
        """
        if system.adaptation is None:
            return self
        cohort = system.adaptation.cohort.speakers
        (embedding,) = system.compute_unit_embeddings([voiceprint])
        sums = dequantize_sums([speaker.voiceprint.embedding_sums[0] for speaker in cohort])
        if cohort[np.argmax(normalize_rows(sums) @ embedding)].name != name:
            return self
        if 2 * (len(cohort) - 1) < MIN_DOMAIN_SPEAKERS:  # the threshold does not hold without the cohort
            emit_warnings(
                [f"The in-domain calibration is deleted, since few speakers remain without {name!r}."]
            )
            return None
        adaptations = {
            system_id: adaptation._replace(
                cohort=Cohort.from_speakers(
                    [item for item in adaptation.cohort.speakers if item.name != name]
                )
            )
            for system_id, adaptation in self.adaptations.items()
        }
        return self._replace(adaptations=adaptations)


def select_domain_recordings(speakers: np.ndarray) -> np.ndarray:
    """Return the indices of a bounded sample of recordings, of the speakers who have several."""
    _, inverse, counts = np.unique(speakers, return_inverse=True, return_counts=True)
    if not len(indices := np.flatnonzero(counts[inverse] > 1)):
        return indices
    return indices[sample_speaker_indices(speakers[indices], _MAX_SPEAKERS, _MAX_RECORDINGS_PER_SPEAKER)]


def embed_domain_speakers(
    X: Batch,
    speakers: np.ndarray,
    indices: np.ndarray,
    systems: list[EmbeddingSystem],
    detect_speech: Callable[[Input], Speech],
    n_jobs: int | None,
) -> list[list[Enrolment]]:
    """Return, for each system, the distinct utterances of each speaker in ``X[indices]`` who has several.

    An unusable recording is skipped with a warning, since a corpus seldom has none.
    """

    def embed_recordings(recordings: Batch) -> list[list[UtteranceEmbedding] | str]:
        results: list[list[UtteranceEmbedding] | str] = []
        for index, source in enumerate(recordings):
            try:
                with annotate_recording_error(index, source):
                    speech = detect_speech(source)
            except UnusableRecording as error:
                results.append(error.reason)
                continue
            samples, sample_rate = speech
            if len(samples) > _MAX_SPEECH_SECONDS * sample_rate:
                speech = Speech(samples[: _MAX_SPEECH_SECONDS * sample_rate])
            first, *others = (system.embed([speech])[0] for system in systems)
            level = measure_background_talker(first, speech).talker_level
            results.append([utterance._replace(talker_level=level) for utterance in (first, *others)])
        return results

    results = dict(zip(indices.tolist(), map_items(embed_recordings, X, n_jobs, indices), strict=True))
    errors = {index: result for index, result in results.items() if isinstance(result, str)}
    usable = np.setdiff1d(indices, list(errors))
    by_speaker = {}
    for name, group in group_indices(speakers[usable]):
        rows = [results[index] for index in usable[group].tolist()]
        distinct = find_distinct_utterances([Voiceprint.from_utterance(row[0]) for row in rows])
        if len(distinct) > 1:
            by_speaker[name] = select_indices(rows, np.array(distinct))
    messages = [
        f"Recording {describe_recording(X, index)} is skipped: {reason}." for index, reason in errors.items()
    ]
    voiceprints = [Voiceprint.from_utterances([row[0] for row in rows]) for rows in by_speaker.values()]
    n_speakers = (
        len(find_unique_indices(voiceprints, SAME_SPEAKER_COSINE, _MAX_SPEAKERS)) if by_speaker else 0
    )
    if n_speakers < MIN_DOMAIN_SPEAKERS:
        problem = (
            f"calibrate needs at least {MIN_DOMAIN_SPEAKERS} different speakers, each with two or more "
            f"distinct usable recordings; got {n_speakers} among {len(np.unique(speakers))} labels."
        )
        raise ValueError(" ".join([problem, *messages[:1]]))
    emit_warnings(messages)
    return [
        [Enrolment(name, [row[index] for row in rows]) for name, rows in by_speaker.items()]
        for index in range(len(systems))
    ]
