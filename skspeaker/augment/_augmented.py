"""A meta-estimator that augments the training and enrollment data of a verifier."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import clone

from skspeaker._typing import Batch, Scores, Waveform
from skspeaker.audio import (
    DEFAULT_SAMPLE_RATE,
    MAX_DURATION,
    UnusableRecording,
    decode_recordings,
    is_raw_array,
)
from skspeaker.augment._degrade import Degrade, make_content_rng
from skspeaker.augment._random_degradation import degrade_at_random
from skspeaker.base import (
    AudioFormat,
    BaseVerifier,
    Enrolment,
    Purpose,
    Takes,
    VerifierLike,
    WrappingVerifier,
    clone_and_prepare,
)
from skspeaker.utils import check_count


class Augmented(WrappingVerifier):
    """Data augmentation: fit and enroll on each recording plus degraded copies of it.

    The copies are created inside `fit` and `enroll`, and are in the same cross-validation fold as their
    source. Test recordings are not augmented.

    Parameters
    ----------
    estimator : Pipeline or verifier
        A verifier that accepts audio. It receives ``(samples, rate)`` pairs. Raw arrays are accepted only
        if it or one of its steps has a `sample_rate`.
    n_copies : int, default=4
        The number of augmented copies per recording. Each has a random combination of reverberation,
        equalization, narrowband or broadband noise, and band limiting.
    degradations : list of Degrade, optional
        If given, one copy is created with each of these instead, for example to add custom noise.
    enroll_copies : bool, default=True
        Whether the speaker models also use the copies. If False, the copies train only the
        speaker-independent parameters, and come from at most 10 recordings each of 100 speakers.
    random_state : int, default=0
        The seed, which is combined with a checksum of each recording.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
    estimator_ : verifier
        `estimator`, with its speaker-independent parameters fitted.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skspeaker import CovarianceVerifier, SubbandMFCC
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=4)
    >>> model = Augmented(make_pipeline(SubbandMFCC(), CovarianceVerifier()))
    >>> model.fit(X[::2], y[::2]).decision_function(X[1::2]).shape
    (12, 4)
    """

    def __init__(
        self,
        estimator: VerifierLike,
        n_copies: int = 4,
        *,
        degradations: list[Degrade] | None = None,
        enroll_copies: bool = True,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_copies = n_copies
        self.degradations = degradations
        self.enroll_copies = enroll_copies
        self.random_state = random_state
        self.n_jobs = n_jobs

    def prepare(self) -> None:
        check_count(self.n_copies, "n_copies", 0)
        check_count(self.random_state, "random_state", 0)
        self.estimator_ = clone_and_prepare(self.estimator)

    def audio_format(self) -> AudioFormat:
        return self.estimator_.audio_format() or AudioFormat(DEFAULT_SAMPLE_RATE, MAX_DURATION)

    def extract(self, X: Batch, purpose: Purpose) -> list[list]:
        """Return a list of variants for each recording: the original, then any copies for `purpose`."""
        default_sample_rate = self._get_default_sample_rate() if any(map(is_raw_array, X)) else None
        waveforms = decode_recordings(X, *self.audio_format(), default_sample_rate)
        variant_lists = [[item] for item in self.estimator_.extract(waveforms, purpose)]
        if self._needs_copies(purpose):
            for variants, copies in zip(variant_lists, self._generate_copies(waveforms), strict=True):
                variants += extract_usable_copies(self.estimator_, copies, purpose).values()
        return variant_lists

    def _get_default_sample_rate(self) -> int | None:
        """Return the rate of raw arrays: the first `sample_rate` that is set in `estimator`, if any."""
        params = self.estimator.get_params()
        return next((params[name] for name in params if name.endswith("sample_rate") and params[name]), None)

    def _needs_copies(self, purpose: Purpose) -> bool:
        return purpose == Purpose.FIT or (purpose == Purpose.ENROL and self.enroll_copies)

    def _generate_copies(self, waveforms: list[Waveform]) -> Iterator[Sequence[Waveform]]:
        """Yield the degraded copies of each recording."""
        if self.degradations:
            steps = [clone(degradation).set_params(apply="both") for degradation in self.degradations]
            yield from zip(*(step.transform(waveforms) for step in steps), strict=True)
            return
        for samples, rate in waveforms:
            rng = make_content_rng(samples, self.random_state)
            yield [(degrade_at_random(samples, rate, rng), rate) for _ in range(self.n_copies)]

    def fit_shared(self, takes: Takes) -> list[list]:
        source_indices = _get_source_indices(takes.items)
        flattened = takes.subset(source_indices).with_items(
            _flatten_variants(takes.items), _flatten_variants(takes.background)
        )
        if not self.enroll_copies:
            is_copy = np.diff(source_indices, prepend=-1) == 0  # same source as the previous item
            flattened = replace(flattened, is_extra=flattened.is_extra | is_copy)
        try:
            encoded = _regroup_variants(self.estimator_.fit_shared(flattened), takes.items)
        except UnusableRecording as error:
            error_indices = _get_source_indices(takes.background) if error.in_background else source_indices
            if error.index is not None and error.index < len(error_indices):  # the index includes the copies
                error.index = int(error_indices[error.index])
            raise
        return encoded if self.enroll_copies else [variants[:1] for variants in encoded]

    def encode(self, items: list[list], purpose: Purpose) -> list[list]:
        variant_lists = items if self._needs_copies(purpose) else [variants[:1] for variants in items]
        return _regroup_variants(
            self.estimator_.encode(_flatten_variants(variant_lists), purpose), variant_lists
        )

    def build(self, enrolments: list[Enrolment]) -> list:
        return self.estimator_.build(
            [enrollment._replace(items=_flatten_variants(enrollment.items)) for enrollment in enrolments]
        )

    def match(self, encoded: list[list], gallery: object) -> Scores:
        return self.estimator_.match([variants[0] for variants in encoded], gallery)


def extract_usable_copies[Extracted](
    verifier: BaseVerifier[Extracted, Any, Any, Any], copies: Sequence[Waveform], purpose: Purpose
) -> dict[int, Extracted]:
    """Return the features of `copies` by index, omitting copies that raise `UnusableRecording`."""
    usable = dict(enumerate(copies))
    while usable:
        try:
            return dict(zip(usable, verifier.extract(list(usable.values()), purpose), strict=True))
        except UnusableRecording as error:
            index = list(usable)[error.index or 0]
            del usable[index]
    return {}


def _flatten_variants(variant_lists: list[list]) -> list:
    return [item for variants in variant_lists for item in variants]


def _get_source_indices(variant_lists: list[list]) -> np.ndarray:
    """Return the index of the source recording of each flattened variant."""
    return np.repeat(np.arange(len(variant_lists)), [len(variants) for variants in variant_lists])


def _regroup_variants(items: list, variant_lists: list[list]) -> list[list]:
    """Invert `_flatten_variants`: split `items` into lists with the lengths of `variant_lists`."""
    remaining = iter(items)
    return [list(islice(remaining, len(variants))) for variants in variant_lists]
