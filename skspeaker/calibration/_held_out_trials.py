"""Cross-validation trials for calibrating an estimator, from clones fitted without the test speakers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from skspeaker._typing import Scores
from skspeaker.audio import load_audio
from skspeaker.augment import (
    add_coloured_noise,
    add_narrowband_noise,
    extract_usable_copies,
    limit_band,
    make_content_rng,
)
from skspeaker.base import BaseVerifier, Enrolment, Purpose, Takes, VerifierLike, clone_and_prepare
from skspeaker.calibration._quality import SHORT_DURATION, RecordingQuality
from skspeaker.evaluation import assign_session_folds, compute_held_out_scores
from skspeaker.utils import subsample_evenly

MIN_RELIABLE_SPEAKERS = 10  #: fewer are too small a sample of impostors
N_CALIBRATION_FOLDS = 3
CLEAN, SHORT = "clean", "short"  #: names of test conditions
_MAX_ITEMS_PER_FOLD = 100  # enrolled speakers, and background recordings
_MAX_COPY_SECONDS = 10.0


class AugmentedItem(NamedTuple):
    """An extracted recording, with augmented copies that are used only as test utterances."""

    original: object
    copies: dict[str, object]  #: by condition
    quality: RecordingQuality


def extract_augmented_copies(
    verifier: BaseVerifier, waveforms: Sequence, random_state: int
) -> Iterator[dict[str, object]]:
    """Yield what `verifier` extracts from each waveform, in each condition that can raise the FAR."""
    for waveform in waveforms:
        _, sample_rate = waveform
        samples = load_audio(waveform, sample_rate, max_duration=np.inf)
        rng = make_content_rng(samples, random_state)
        peak_index = int(abs(samples).argmax())
        short_samples = _crop_samples(samples, peak_index, round(SHORT_DURATION * sample_rate))
        samples = _crop_samples(samples, peak_index, round(_MAX_COPY_SECONDS * sample_rate))
        noise_frequency = rng.uniform(0.02, 0.2) * sample_rate
        copies = {
            "broadband": add_coloured_noise(
                samples, sample_rate, exponent=rng.uniform(0, 2), snr=8, random_state=rng
            ),
            "narrowband": add_narrowband_noise(
                samples, sample_rate, centre=noise_frequency, snr=8, random_state=rng
            ),
            "telephone": limit_band(
                samples, sample_rate, low=rng.uniform(200, 400), high=rng.uniform(3000, 3800)
            ),
            SHORT: short_samples,
        }
        usable = extract_usable_copies(
            verifier, [(copy, sample_rate) for copy in copies.values()], Purpose.TEST
        )
        yield {condition: usable[index] for index, condition in enumerate(copies) if index in usable}


def _crop_samples(samples: np.ndarray, center: int, length: int) -> np.ndarray:
    start = max(0, min(center - length // 2, len(samples) - length))
    return samples[start : start + length]


def drop_augmented_copies(data: Takes) -> Takes:
    """Replace each `AugmentedItem` in `data` by its original."""
    return data.with_items(
        [item.original for item in data.items], [item.original for item in data.background]
    )


def check_impostor_count(training_data: Takes) -> None:
    """Raise if there are too few speakers and background recordings to hold out impostors for calibration."""
    n_speakers, n_background = len(np.unique(training_data.speakers)), len(training_data.background)
    if n_speakers < N_CALIBRATION_FOLDS and n_background < N_CALIBRATION_FOLDS:
        raise ValueError(
            f"y has {n_speakers} speakers and background has {n_background} recordings; expected at least "
            f"{N_CALIBRATION_FOLDS} of either to calibrate false_accept_rate on held-out impostors. "
            "Add speakers, or pass recordings of other speakers as background."
        )


class ScoreMeans(NamedTuple):
    """The mean session-held-out scores among the fitted speakers. None for a class without trials."""

    impostor: float | None = None
    target: float | None = None

    @classmethod
    def from_verifier(cls, verifier: BaseVerifier, encoded: Takes) -> ScoreMeans:
        scores, is_target = compute_held_out_scores(verifier, encoded)
        scores_by_class = scores[~is_target], scores[is_target]
        return cls(*(float(values.mean()) if values.size else None for values in scores_by_class))

    @property
    def separation(self) -> float:
        """The target mean minus the impostor mean, or 0 if either is unknown."""
        return 0.0 if self.target is None or self.impostor is None else self.target - self.impostor


class HeldOutTrials:
    """The cross-validated target and impostor scores of an estimator, by test condition.

    `full_fit_means` are those of the estimator that was fitted on all of `data`. `n_speaker_folds` applies
    to at least `MIN_RELIABLE_SPEAKERS` speakers.
    """

    def __init__(
        self, estimator: VerifierLike, data: Takes, full_fit_means: ScoreMeans, n_speaker_folds: int
    ) -> None:
        self.target_scores: dict[str, list[float]] = defaultdict(list)
        self.impostor_scores: dict[str, list[float]] = defaultdict(list)
        # Against single-utterance models.
        self.pair_target_scores: dict[str, list[float]] = defaultdict(list)
        self.pair_impostor_scores: dict[str, list[float]] = defaultdict(list)
        # Clean impostor scores against speakers who were enrolled after the fit.
        self.unseen_speaker_scores: list[float] = []

        labels, speaker_indices = np.unique(data.speakers, return_inverse=True)
        # Most estimators cannot be fitted on one speaker, so with two speakers only sessions are held out.
        holds_out_speakers = len(labels) >= N_CALIBRATION_FOLDS
        has_few_speakers = len(labels) < MIN_RELIABLE_SPEAKERS
        # With few speakers, leave-one-speaker-out keeps each fold's model close to the full one.
        if holds_out_speakers:
            # Otherwise a fold needs two speakers, for impostor trials between unseen speakers.
            n_folds = len(labels) if has_few_speakers else min(n_speaker_folds, len(labels) // 2)
            folds = speaker_indices % n_folds
        else:
            n_folds = N_CALIBRATION_FOLDS
            folds = assign_session_folds(data.speakers, data.sessions, n_folds)
        is_sampled = np.isin(np.arange(len(folds)), data.sample())
        for fold in range(n_folds):
            background = [item for index, item in enumerate(data.background) if index % n_folds != fold]
            train = replace(data.subset(np.flatnonzero(folds != fold)), background=background)
            test = data.subset(np.flatnonzero((folds == fold) & is_sampled))
            reference_means = full_fit_means if has_few_speakers else ScoreMeans()
            model = _FoldModel(estimator, drop_augmented_copies(train), reference_means)
            self._add_fitted_speaker_trials(model, test, data.background[fold::n_folds])
            if holds_out_speakers:
                self._add_unseen_speaker_trials(model, test)

    def get_clean_impostor_scores(self) -> list[float]:
        """Return the clean scores of held-out speakers or, if there are none, of the background."""
        return self.impostor_scores[CLEAN] or self.impostor_scores[f"{CLEAN} background"]

    def _add_fitted_speaker_trials(
        self, model: _FoldModel, test: Takes, background: list[AugmentedItem]
    ) -> None:
        """Score the held-out recordings and `background` against the fold's training speakers."""
        enrollments = subsample_evenly(model.enrollments, _MAX_ITEMS_PER_FOLD)
        background = subsample_evenly(background, _MAX_ITEMS_PER_FOLD)
        for condition, target_scores, impostor_scores in model.score_by_class(enrollments, test):
            self.target_scores[condition] += target_scores
            self.impostor_scores[condition] += impostor_scores
        for condition, _, scores in model.score_conditions(enrollments, background):
            self.impostor_scores[f"{condition} background"] += scores.ravel().tolist()

    def _add_unseen_speaker_trials(self, model: _FoldModel, held_out: Takes) -> None:
        """Enroll the held-out speakers on some sessions, and score their other sessions."""
        is_test = assign_session_folds(held_out.speakers, held_out.sessions, N_CALIBRATION_FOLDS) == 0
        if not is_test.any():
            return
        enrolled = drop_augmented_copies(held_out.subset(np.flatnonzero(~is_test)))
        test = held_out.subset(np.flatnonzero(is_test))
        enrollments = enrolled.with_items(model.verifier.encode(enrolled.items, Purpose.ENROL)).enrolments()
        for condition, target_scores, impostor_scores in model.score_by_class(enrollments, test):
            self.target_scores[condition] += target_scores
            if condition == CLEAN:
                self.unseen_speaker_scores += impostor_scores
        for condition, target_scores, impostor_scores in model.score_by_class(
            enrollments, test, as_pairs=True
        ):
            self.pair_target_scores[condition] += target_scores
            self.pair_impostor_scores[condition] += impostor_scores


class _FoldModel:
    """A clone of the estimator, fitted on the training part of one fold."""

    def __init__(self, estimator: VerifierLike, train: Takes, reference_means: ScoreMeans) -> None:
        self.verifier = clone_and_prepare(estimator)
        try:
            encoded = train.with_items(self.verifier.fit_shared(train))
        except ValueError as error:
            error.add_note(
                f"Raised in a cross-validation fold of the calibration, which has {len(set(train.speakers))} "
                f"of the speakers and {len(train.background)} of the background recordings."
            )
            raise
        self.enrollments = encoded.enrolments()
        # With few speakers, holding one out changes the score scale, so it is mapped to `reference_means`.
        self.scale, self.offset = 1.0, 0.0
        if reference_means.separation > 0:
            means = ScoreMeans.from_verifier(self.verifier, encoded)
            if means.separation > 0:
                self.scale = reference_means.separation / means.separation
                self.offset = cast(float, reference_means.impostor) - self.scale * cast(float, means.impostor)

    def score_conditions(
        self, enrollments: list[Enrolment], items: list[AugmentedItem]
    ) -> Iterator[tuple[str, list[int], Scores]]:
        """Yield each condition, the indices of the `items` that are usable in it, and their scores."""
        gallery = self.verifier.gather(self.verifier.build(enrollments)) if items else None
        for condition, indices, extracted in _group_by_condition(items):
            scores = self.verifier.match(self.verifier.encode(extracted, Purpose.TEST), gallery)
            yield condition, indices, self.scale * scores + self.offset

    def score_by_class(
        self, enrollments: list[Enrolment], test: Takes, as_pairs: bool = False
    ) -> Iterator[tuple[str, list[float], list[float]]]:
        """Yield each condition, its target scores and its impostor scores.

        With `as_pairs`, each speaker has a temporary model of their first utterance.
        """
        labels = np.array([enrollment.label for enrollment in enrollments])
        if as_pairs:
            enrollments = [Enrolment(None, enrollment.items[:1]) for enrollment in enrollments]
        for condition, indices, scores in self.score_conditions(enrollments, test.items):
            is_target = test.speakers[indices, None] == labels
            yield condition, scores[is_target].tolist(), scores[~is_target].tolist()


def _group_by_condition(items: list[AugmentedItem]) -> Iterator[tuple[str, list[int], list]]:
    """Yield each condition, the indices of the `items` that are usable in it, and their versions in it."""
    versions_by_item = [{CLEAN: item.original} | item.copies for item in items]
    for condition in dict.fromkeys(name for versions in versions_by_item for name in versions):
        indices = [index for index, versions in enumerate(versions_by_item) if condition in versions]
        yield condition, indices, [versions_by_item[index][condition] for index in indices]
