"""The speaker-level bootstrap: resample the speakers of a trial list and compute a metric on each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from skspeaker._jit import kernel
from skspeaker.metrics._rates import equal_error_rate

type Metric = Callable[[np.ndarray, np.ndarray], float]

_MAX_DRAWS_PER_BATCH = 2**21


class ResampleBatch(NamedTuple):
    """A batch of resamples, each with both target and non-target trials."""

    draw_counts: np.ndarray  #: draws of each speaker, of shape (n_resamples, n_speakers + 1)
    n_targets: np.ndarray  #: target trial count of each resample
    n_impostors: np.ndarray  #: non-target trial count of each resample


class SpeakerBootstrap:
    """Resamples speakers. A trial's weight is ``draw_counts[speaker] * draw_counts[partner]``.

    The partner is the claimed speaker. If that is the true speaker, the partner is instead a dummy
    speaker at index `n_speakers`, whose draw count is always 1.
    """

    def __init__(self, is_target: np.ndarray, speakers: ArrayLike, claims: ArrayLike | None) -> None:
        if claims is None:
            claims = speakers
        if not np.shape(speakers) == np.shape(claims) == is_target.shape:
            raise ValueError(
                f"speakers has shape {np.shape(speakers)} and claims has shape {np.shape(claims)}; "
                f"expected one entry for each trial, shape {is_target.shape}."
            )
        labels, indices = np.unique(np.append(speakers, claims), return_inverse=True)
        speaker_indices, claim_indices = indices.reshape(2, -1)
        is_target, is_same_speaker = is_target.ravel(), speaker_indices == claim_indices
        if (is_target & ~is_same_speaker).any():
            raise ValueError(
                f"Trial {np.argmax(is_target & ~is_same_speaker)} is a target in y_true, but its entries "
                "in speakers and claims differ; expected the same label."
            )
        if len(labels) < 3:
            raise ValueError(f"The bootstrap needs at least 3 speakers; the trials have {len(labels)}.")
        self.n_speakers = len(labels)
        self.is_target = is_target
        # Unsigned, so that numba omits the wraparound check for negative indices.
        self.speaker_indices = speaker_indices.astype(np.uint32)
        self.partner_indices = np.where(is_same_speaker, self.n_speakers, claim_indices).astype(np.uint32)

    def resample(self, n_resamples: int, rng: np.random.Generator) -> Iterator[ResampleBatch]:
        """Yield batches that total `n_resamples`, redrawing any resample that lacks one of the classes."""
        trial_counts = self._count_trials(self.is_target), self._count_trials(~self.is_target)
        while n_resamples:
            batch_size = min(n_resamples, 1 + _MAX_DRAWS_PER_BATCH // self.n_speakers)
            drawn_indices = rng.integers(self.n_speakers, size=(batch_size, self.n_speakers))
            width = self.n_speakers + 1
            flat_indices = drawn_indices + width * np.arange(batch_size)[:, None]
            draw_counts = np.bincount(flat_indices.ravel(), minlength=batch_size * width).reshape(-1, width)
            draw_counts[:, -1] = 1
            n_targets, n_impostors = (np.vecdot(draw_counts @ counts, draw_counts) for counts in trial_counts)
            has_both_classes = (n_targets > 0) & (n_impostors > 0)
            yield ResampleBatch(
                draw_counts[has_both_classes], n_targets[has_both_classes], n_impostors[has_both_classes]
            )
            n_resamples -= int(has_both_classes.sum())

    def _count_trials(self, mask: np.ndarray) -> csr_array:
        """Count the trials selected by `mask`, as a sparse (speaker, partner) matrix."""
        pairs = self.speaker_indices[mask], self.partner_indices[mask]
        return csr_array((np.ones(mask.sum(), int), pairs), shape=(self.n_speakers + 1, self.n_speakers + 1))

    def make_statistic(self, metric: Metric, scores: np.ndarray) -> Callable[[ResampleBatch], np.ndarray]:
        """Return a function that computes `metric` for each resample in a batch."""
        scores = scores.ravel()
        if metric is equal_error_rate:  # one sort serves all the resamples
            order = scores.argsort()[::-1]
            is_last_of_tie = np.append(scores[order[:-1]] != scores[order[1:]], True)
            sorted_trials = self.is_target[order], self.speaker_indices[order], self.partner_indices[order]
            return lambda batch: _compute_resampled_eers(*sorted_trials, is_last_of_tie, *batch)

        def compute_metric(draw_counts: np.ndarray) -> float:
            counts = draw_counts[self.speaker_indices] * draw_counts[self.partner_indices]
            return metric(self.is_target.repeat(counts), scores.repeat(counts))

        return lambda batch: np.array([compute_metric(draw_counts) for draw_counts in batch.draw_counts])


@kernel
def _compute_resampled_eers(
    is_target: np.ndarray,
    speaker_indices: np.ndarray,
    partner_indices: np.ndarray,
    is_last_of_tie: np.ndarray,
    draw_counts: np.ndarray,
    n_targets: np.ndarray,
    n_impostors: np.ndarray,
) -> np.ndarray:
    """Return each resample's EER. The trials are sorted by descending score, and accepted in that order."""
    eers = np.empty(len(draw_counts))
    for resample_index in range(len(draw_counts)):
        counts = draw_counts[resample_index]
        target_count, impostor_count = n_targets[resample_index], n_impostors[resample_index]
        misses, false_accepts = target_count, 0
        # difference = (FRR - FAR) * target_count * impostor_count, which is an exact integer.
        previous_misses, previous_difference = target_count, target_count * impostor_count
        for trial_index in range(len(is_target)):
            weight = counts[speaker_indices[trial_index]] * counts[partner_indices[trial_index]]
            if is_target[trial_index]:
                misses -= weight
            else:
                false_accepts += weight
            if is_last_of_tie[trial_index]:
                difference = misses * impostor_count - false_accepts * target_count
                if difference <= 0:
                    # Divide before multiplying: a count times a difference may overflow int64.
                    fraction = difference / (difference - previous_difference)
                    eers[resample_index] = (misses + fraction * (previous_misses - misses)) / target_count
                    break
                previous_misses, previous_difference = misses, difference
    return eers
