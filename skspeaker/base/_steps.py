"""The abstract steps that a verifier implements, and that the methods of `BaseVerifier` call."""

from abc import ABC, abstractmethod
from typing import NamedTuple, cast

from skspeaker._typing import Batch, Scores
from skspeaker.base._training_data import Enrolment, Purpose, Takes, Unwanted


class AudioFormat(NamedTuple):
    """The sample rate and maximum duration at which a verifier decodes audio.

    Attributes
    ----------
    sample_rate : int
    max_duration : float
        In seconds.
    """

    sample_rate: int
    max_duration: float


class VerifierSteps[Extracted, Encoded, Model, Gallery](ABC):
    """The interface that a verifier implements. `extract`, `build` and `match` are required.

    The steps never read the enrolled speakers, so a meta-estimator can use them on temporary models.
    Batches may be processed concurrently, so only `prepare`, `fit_shared` and `forget` may set attributes.

    `Extracted` is one recording after stateless preprocessing, and `Encoded` is its representation under the
    shared parameters. `Model` is one speaker model, and `Gallery` is several models stacked for scoring.
    """

    #: Whether `build` supports incremental enrollment. If False, ``if_exists="add"`` raises.
    can_add_takes: bool = False
    #: If False, `enroll` works on an unfitted verifier, after calling `prepare`.
    needs_fit: bool = True
    n_jobs: int | None = None

    def prepare(self) -> None:  # noqa: B027 (optional hook)
        """Validate the parameters and clone any inner estimators. Called at the start of `fit`."""

    @abstractmethod
    def extract(self, X: Batch, purpose: Purpose) -> list[Extracted]:
        """Validate and convert each recording, without using fitted state.

        Raise `UnusableRecording`, with the `index` in `X`, for an invalid recording.
        """

    def fit_shared(self, takes: Takes[Extracted]) -> list[Encoded]:
        """Fit the shared parameters, and return `takes.items` encoded. The default only encodes."""
        return self.encode(takes.items, Purpose.ENROL)

    def encode(self, items: list[Extracted], purpose: Purpose) -> list[Encoded]:
        """Encode each extracted recording with the shared parameters. The default returns `items`."""
        return cast(list[Encoded], items)

    @abstractmethod
    def build(self, enrolments: list[Enrolment[Encoded, Model]]) -> list[Model]:
        """Build one speaker model from each speaker's encoded recordings.

        To support incremental enrollment (``if_exists="add"``), set ``can_add_takes = True`` on the class,
        and combine the recordings with the `previous` model, if any, without modifying it.
        """

    def gather(self, models: list[Model]) -> Gallery:
        """Stack one or more models into a gallery, which `match` reuses. The default returns `models`."""
        return cast(Gallery, models)

    @abstractmethod
    def match(self, encoded: list[Encoded], gallery: Gallery) -> Scores:
        """Return the score of each recording against each model, of shape (n_recordings, n_models)."""

    def forget(self, unwanted: Unwanted, models: list[Model]) -> list[Model]:
        """Purge a speaker or sessions from the shared parameters, and return the other speakers' models.

        Override this if a speaker's data is stored outside that speaker's model. `self` is a shallow
        copy, so rebind its attributes instead of modifying them in place.
        """
        return models

    def audio_format(self) -> AudioFormat | None:
        """Return the format that `extract` decodes to, if known, so that a meta-estimator decodes once."""
        return None
