"""SpeakerVerifier, the facade that connects the stages of a trial.

==================  =====================================================================
decode, VAD         `_preprocess`, which calls `preprocess_audio`
embed               `extract_features`
score to calibrate  `match`: each sub-verifier in `estimators_` returns z-scores
decide              `verify`, `select_speakers` or `make_decision`
==================  =====================================================================
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from typing import Self, cast

import joblib
import numpy as np
from numpy.typing import ArrayLike

from skspeaker._estimator import Estimator
from skspeaker._typing import Batch, FilePath, Label, Scores, Waveform
from skspeaker.audio import (
    MAX_DURATION,
    Reason,
    RecordingLike,
    UnusableRecording,
    annotate_recording_error,
    decode_recordings,
)
from skspeaker.backend import (
    CandidateIndex,
    LinearCalibration,
    ScoringBackend,
    ZScoreVerifier,
    compute_z_threshold,
    find_backend_index,
    get_backend,
)
from skspeaker.base import (
    AudioFormat,
    EnsembleVerifier,
    Input,
    Inputs,
    Purpose,
    Takes,
    Unwanted,
    VerifierLike,
    as_batch,
    begin_enrollment,
    clone_and_prepare,
    extract_and_encode,
    get_enrolled_gallery,
    get_initialized_copy,
    get_snapshot,
    modify_atomically,
    set_speakers,
    wrap_single_input,
)
from skspeaker.calibration import (
    CalibratedBackend,
    CalibrationReport,
    EmbeddingLike,
    HeldOutCalibration,
    LlrVerifier,
    as_extractor,
    check_impostor_count,
    convert_margins_to_llr,
    fit_domain,
    get_llr_calibrations,
    resolve_unknown_label,
    select_speakers,
)
from skspeaker.decision._decision import Decision, make_decision
from skspeaker.decision._domain import Domain, embed_domain_speakers, select_domain_recordings
from skspeaker.decision._enrollment import (
    EnrollmentUtterance,
    extract_main_speakers,
    screen_enrollment,
    screen_training_data,
    warn_about_speaker_labels,
)
from skspeaker.decision._export import BytesLike, VoiceprintCodec, check_exportable
from skspeaker.decision._identification import (
    N_CANDIDATES,
    Candidates,
    is_exhaustive_search,
)
from skspeaker.decision._passphrase import PassphraseVerifier
from skspeaker.decision._preprocessing import PreprocessedAudio, extract_features, is_audio, preprocess_audio
from skspeaker.decision._prompts import (
    RecordedPrompt,
    find_enrollment_prompts,
    merge_prompts,
    remove_speaker_prompts,
)
from skspeaker.decision._signal_quality import SignalQuality
from skspeaker.decision._stream import Stream
from skspeaker.diarization import (
    IDENTIFICATION_MIN_SIMILARITY,
    Span,
    SpeakerDiarizer,
    identify_speakers,
    run_stages,
)
from skspeaker.features import SAMPLE_RATE
from skspeaker.utils import (
    broadcast_labels,
    check_count,
    check_labels,
    check_option,
    check_range,
    find_labels,
    get_enrolled_indices,
    map_blocks,
    map_items,
    open_atomically,
    select_indices,
    show_progress,
)


class SpeakerVerifier(EnsembleVerifier, LlrVerifier):
    """Speaker verification and open-set identification at a given false accept rate (FAR).

    A trial runs voice activity detection (VAD), extracts speaker embeddings, scores them against the
    speaker's voiceprint, and normalizes and calibrates the score. One calibration, trained on simulated
    deployments, sets the threshold for any number of enrolled speakers.

    Methods return one result for a single recording, and one result per recording for a list.
    Without an `estimator`, `fit` is optional: `compare` and `enroll` work on a new instance.

    Parameters
    ----------
    estimator : verifier or Pipeline, optional
        A custom verifier, which is cloned and fitted. Its threshold is calibrated on held-out speakers.
        If its input is audio, the built-in system must also accept a trial.
    false_accept_rate : float, default=0.01
        The fraction of impostor trials that may be accepted. A change takes effect without refitting.
    embedding : "campplus", path, NeuralEmbedding, XVector or VoiceEmbedding, optional
        The embedding extractor. A pretrained network has lower error rates on text-independent speech. It
        is fused with the built-in embeddings, and calibrated on first use. The default is `XVector` and
        `VoiceEmbedding`, which need no download.
    reference : path, optional
        A directory or manifest of at least 30 other speakers, on which a pretrained network is calibrated.
        The default is the corpus that `fetch_reference_speech` downloads.
    passphrase : bool, default=False
        Whether verification is text-dependent: a recording must also contain the enrolled phrase.
    sample_rate : int, optional
        The sample rate of raw arrays, in Hz. Without it, a raw array raises `UnusableRecording`.
    unknown_label : str or int, optional
        The label that `predict` returns for an unknown speaker. The default is "unknown" for string labels
        and -1 for integer labels.
    max_duration : float, default=3600.0
        The maximum duration in seconds. A longer recording raises `UnusableRecording`.
    random_state : int, default=0
        The seed of the augmented copies on which an `estimator` is calibrated.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_speakers,)
        The names of the enrolled speakers, sorted.
    calibration_report_ : CalibrationReport
        The cross-validated error rates on the speakers of `calibrate`, if it was called.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=3, phrase=0)
    >>> model = SpeakerVerifier().enroll(X[:5], "ada").enroll(X[6:11], "bo")
    >>> model.verify(X[5], "ada"), model.verify(X[5], "bo")
    (True, False)
    >>> model.identify(X[11])
    'bo'
    """

    estimators_: list[ZScoreVerifier]
    #: The prompts that recurred in an enrollment. They are removed before the VAD.
    _prompts_: Sequence[RecordedPrompt] = ()
    _domain: Domain | None = None  #: it has no trailing underscore, so that `fit` retains it

    def __init__(
        self,
        estimator: VerifierLike | None = None,
        false_accept_rate: float = 0.01,
        *,
        embedding: EmbeddingLike | None = None,
        reference: FilePath | None = None,
        passphrase: bool = False,
        sample_rate: int | None = None,
        unknown_label: Label | None = None,
        max_duration: float = MAX_DURATION,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.false_accept_rate = false_accept_rate
        self.embedding = embedding
        self.reference = reference
        self.passphrase = passphrase
        self.sample_rate = sample_rate
        self.unknown_label = unknown_label
        self.max_duration = max_duration
        self.random_state = random_state
        self.n_jobs = n_jobs

    def enroll(
        self, X: Input | Inputs, name: Label | ArrayLike, *, if_exists: str = "error", strict: bool = True
    ) -> Self:
        """Enroll a speaker. The scores of the other speakers do not change.

        A duplicate recording is used once. An outlier among the speaker's utterances is excluded with an
        `EnrolmentWarning`. The same warning reports utterances that may be from several speakers, and a
        speaker who is already enrolled under another name. A recorded prompt that recurs in `X` is
        removed from it, and from later trials.

        Parameters
        ----------
        X : recording, or list of length n_recordings
        name : str, int or array-like of shape (n_recordings,)
            The speaker's name, or one name per recording to enroll several speakers.
        if_exists : {"error", "replace", "add"}, default="error"
            The action if `name` is enrolled. "error" raises `AlreadyEnrolled`. "add" updates the voiceprint,
            and does not need the earlier recordings.
        strict : bool, default=True
            If True, raise `UnusableRecording` for an utterance that is clearly from another speaker,
            that contains several speakers, or that has low VAD confidence and matches no confident
            utterance. If False, behave like `fit`: exclude the first and trim the second to its main
            speaker, with a warning, and ignore VAD confidence.

        Returns
        -------
        self
        """
        X, _ = wrap_single_input(X)
        with begin_enrollment(self, name, len(X), if_exists) as transaction:
            model = transaction.working_copy
            model._learn_prompts(X, transaction.speakers)
            utterances = map_items(model._encode_enrollment, X, model.n_jobs)
            encoded_by_speaker = screen_enrollment(
                X,
                utterances,
                transaction.speakers,
                model.estimators_,
                transaction.previous_models,
                strict=strict,
            )
            transaction.build_models(encoded_by_speaker)
            transaction.flush_models()
            if if_exists == "replace":  # the last speaker of a secondary system may have left it
                model._drop_unused_systems()
            warn_about_speaker_labels(encoded_by_speaker, model, model.estimators_, model.false_accept_rate)
        return self

    def calibrate(self, X: Inputs, y: ArrayLike) -> Self:
        """Adapt the threshold to your own channel and population, from speakers who are not enrolled by it.

        It learns a score normalization cohort, a channel compensation if that helps, the threshold and the
        LLR mapping, and sets `calibration_report_`. They apply to all speakers, whether they are enrolled,
        imported or fitted before or after. The fewer the speakers, the closer it stays to the shipped
        threshold, to which audio from outside the domain also falls back. A second call replaces the first.
        With an `estimator`, it adapts only the built-in system, and `fit` must come first.

        Parameters
        ----------
        X : list of length n_recordings
            Recordings like those that will be verified. An unusable one is skipped with an
            `EnrolmentWarning`. At most 12 recordings each of 400 speakers are used, and 20 s of each.
        y : array-like of shape (n_recordings,)
            Speaker labels. At least ten speakers must have two or more recordings; the others are not used.

        Returns
        -------
        self
        """
        X = as_batch(X)
        speakers = check_labels(y, len(X))
        model = get_initialized_copy(self)
        systems = cast(CalibratedBackend, get_backend(model.estimators_, "calibrate")).list_systems()
        indices = select_domain_recordings(speakers)
        model._domain, model._prompts_ = None, []
        model._learn_prompts(select_indices(X, indices), speakers[indices])
        speakers_by_system = embed_domain_speakers(
            X, speakers, indices, systems, lambda source: model._preprocess([source]).speech[0], model.n_jobs
        )
        fits = {
            system.system_id: fit_domain(system, domain_speakers, model.false_accept_rate, model.random_state)
            for system, domain_speakers in zip(systems, speakers_by_system, strict=True)
        }
        adaptations = {system_id: fit.adaptation for system_id, fit in fits.items()}
        prompts = [prompt.fingerprint for prompt in model._prompts_]
        with modify_atomically(self, get_initialized_copy) as working_copy:
            working_copy._set_domain(Domain(adaptations, prompts, fits[systems[0].system_id].report))
            set_speakers(working_copy, working_copy.classes_, working_copy.models_)  # resets the cache
        return self

    def verify(self, X: Input | Inputs, claimed: Label | ArrayLike) -> bool | np.ndarray:
        """Accept or reject claimed identities. The run time is independent of the number of speakers.

        Parameters
        ----------
        X : recording, or list of length n_recordings
        claimed : str, int or array-like of shape (n_recordings,)
            An enrolled name, or one per recording.

        Returns
        -------
        is_accepted : bool, or ndarray of shape (n_recordings,)
        """
        X, is_single = wrap_single_input(X)
        names = broadcast_labels(claimed, len(X), "claimed", get_snapshot(self).classes_)
        if not is_single:
            return self.score_trials(X, np.arange(len(X)), names) > 0
        model = get_snapshot(self)
        (speaker_index,) = get_enrolled_indices(names, model.classes_, 1, "claimed")
        with annotate_recording_error(0, X[0]):
            encoded = model.encode(model.extract(X, Purpose.TEST), Purpose.TEST)
        margins = model.match(encoded, model.gather([model.models_[speaker_index]]))
        return bool(margins[0, 0] > 0)

    def identify(self, X: Input | Inputs) -> Label | np.ndarray | None:
        """Return the speaker of each recording, or None for an unknown speaker (open-set identification).

        The threshold increases with the number of enrolled speakers, so that `false_accept_rate` is the
        fraction of unknown speakers who are identified as any of them.

        Parameters
        ----------
        X : recording, or list of length n_recordings

        Returns
        -------
        names : str, int or None, or an object array of shape (n_recordings,) of these
        """
        X, is_single = wrap_single_input(X)
        names = get_snapshot(self)._identify_speakers(X, unknown_label=np.array([None]))
        return names[0] if is_single else names

    def explain(
        self, X: Input | Inputs, claimed: Label | ArrayLike | None = None
    ) -> Decision | list[Decision]:
        """Return the decision of `verify`, or of `identify` without `claimed`, with its score and reason.

        An unusable recording does not raise: it is rejected, with the corresponding `Reason`.

        Parameters
        ----------
        X : recording, or list of length n_recordings
        claimed : str, int or array-like of shape (n_recordings,), optional
            An enrolled name, or one per recording.

        Returns
        -------
        decisions : Decision, or list of length n_recordings
        """
        X, is_single = wrap_single_input(X)
        model = get_snapshot(self)
        speaker_indices = [None] * len(X)
        if claimed is not None:
            names = broadcast_labels(claimed, len(X), "claimed", model.classes_)
            speaker_indices = get_enrolled_indices(names, model.classes_, len(X), "claimed").tolist()
        decisions = map_items(model._explain_trials, list(zip(X, speaker_indices, strict=True)), model.n_jobs)
        return decisions[0] if is_single else decisions

    def stream(self, claimed: Label | None = None, *, sample_rate: float | None = None) -> Stream:
        """Start streaming verification of live audio. `false_accept_rate` applies to each attempt.

        Parameters
        ----------
        claimed : str or int, optional
            An enrolled name. Without it, any enrolled speaker may be accepted, as in `identify`.
        sample_rate : float, optional
            The sample rate of the blocks, in Hz. It is required unless the model has a `sample_rate`.

        Returns
        -------
        stream : Stream
            Its `feed` method takes a block of samples and returns a `Decision`.
        """
        sample_rate = self.sample_rate if sample_rate is None else sample_rate
        if sample_rate is None:
            raise ValueError(
                "sample_rate is None; expected that of the blocks, as in stream(sample_rate=48000)."
            )
        return Stream(self, claimed, sample_rate=sample_rate)

    def timeline(self, recording: RecordingLike, *, progress: bool | None = None) -> list[Span]:
        """Diarize as `SpeakerDiarizer` does, and identify each speaker from their speech in all turns.

        Parameters
        ----------
        recording : recording
            Channels or audio tracks that contain different speakers are all included.
        progress : bool, optional
            Whether to show progress bars for a long recording. By default they are shown in a terminal.

        Returns
        -------
        spans : list of Span
            ``(start, stop, name, llr)`` in time order; `name` is None for an unknown speaker, whom
            `unknown_index` numbers. Spans do not overlap, and exclude pauses longer than 1 s. The list is
            empty if there is no speech.
        """
        model = get_snapshot(self)
        backend = get_backend(model.estimators_, "timeline")
        if model.passphrase:
            raise ValueError("timeline is text-independent and requires a model without passphrase=True.")
        diarizer = SpeakerDiarizer(
            min_similarity=IDENTIFICATION_MIN_SIMILARITY,
            sample_rate=model.sample_rate,
            max_duration=model.max_duration,
            n_jobs=model.n_jobs,
        )
        with show_progress(progress):
            return identify_speakers(
                run_stages(diarizer, recording, backend.extractors_),
                speakers=model.classes_,
                score_waveform=model._score_waveform,
                to_llr=model.to_llr,
                false_accept_rate=model.false_accept_rate,
                n_jobs=model.n_jobs,
            )

    def predict(self, X: Input | Inputs) -> Label | np.ndarray:  # type: ignore[override]
        """Return the result of `identify` with `unknown_label` instead of None, in the dtype of the names."""
        X, is_single = wrap_single_input(X)
        model = get_snapshot(self)
        names = model._identify_speakers(X, resolve_unknown_label(model.unknown_label, model.classes_))
        return names[0].item() if is_single else names

    def decision_function(self, X: Input | Inputs) -> Scores:
        """Score recordings against each enrolled speaker. `verify` accepts where the score is positive.

        Parameters
        ----------
        X : recording, or list of length n_recordings

        Returns
        -------
        margins : ndarray of shape (n_speakers,) or (n_recordings, n_speakers)
            The z-score minus the threshold, in standard deviations of impostor scores.
        """
        X, is_single = wrap_single_input(X)
        margins = super().decision_function(X)
        return margins[0] if is_single else margins

    def score_samples(self, X: Input | Inputs) -> Scores:
        """Return natural log-likelihood ratios, target against impostor, shaped like the margins."""
        X, is_single = wrap_single_input(X)
        model = get_snapshot(self)
        llrs = model.to_llr(model.decision_function(X))
        return llrs[0] if is_single else llrs

    def to_llr(self, margins: Scores, *, of_pairs: bool = False) -> Scores:
        """Convert margins to natural log-likelihood ratios (LLRs).

        Parameters
        ----------
        margins : ndarray
            From `decision_function` or `score_trials`, at the current `false_accept_rate`.
        of_pairs : bool, default=False
            Whether `margins` are from `score_pairs` instead.

        Returns
        -------
        llr : ndarray of the same shape
        """
        # The last step of a Pipeline has its calibration, but no speakers.
        model = copy(self) if hasattr(self, "llr_calibration_") else get_initialized_copy(self)
        calibration = model.pair_llr_calibration_
        if not of_pairs:
            models = getattr(model, "models_", [])
            calibration = model._get_llr_calibration(
                models, per_speaker=np.shape(margins)[1:] == (len(models),)
            )
        return convert_margins_to_llr(margins, calibration, model.false_accept_rate)

    def set_params(self, **params: object) -> Self:
        """Set parameters. ``embedding__path`` relocates a pretrained network's file without a refit."""
        if any(name.startswith("embedding__") for name in params):
            params["embedding"] = as_extractor(
                cast(EmbeddingLike | None, params.get("embedding", self.embedding))
            )
            if params["embedding"] is None:
                raise ValueError("embedding__* parameters require an embedding, got embedding=None.")
        return super().set_params(**params)

    def _get_fitted_copies(self, name: str) -> list[Estimator]:
        if name != "embedding":
            return super()._get_fitted_copies(name)
        # A fitted extractor verifies the digest of its file, so it cannot be given other weights.
        verifiers = getattr(self, "estimators_", [])
        return [verifier.extractors_[0] for verifier in verifiers if isinstance(verifier, ScoringBackend)]

    def export_speaker(self, name: Label) -> bytes:
        """Serialize a voiceprint for `import_speaker`: about 8 kB, plus any passphrase or prompt."""
        check_exportable(self.estimator, getattr(self, "estimators_", []))
        model = get_snapshot(self)
        (index,) = get_enrolled_indices([name], model.classes_, 1, "name")
        codec = VoiceprintCodec(model.estimators_)
        speaker = model.classes_[index].item()
        prompts = [prompt.fingerprint for prompt in model._prompts_ if speaker in prompt.speakers]
        return codec.encode_speaker(speaker, model.models_[index], prompts)

    def import_speaker(
        self,
        data: BytesLike | Iterable[BytesLike],
        name: Label | ArrayLike | None = None,
        *,
        if_exists: str = "error",
    ) -> Self:
        """Enroll exported speakers atomically, with the same result as enrolling their recordings.

        Unlike unpickling, it executes no code from `data`. Invalid `data` raises `UnusableVoiceprint`.

        Parameters
        ----------
        data : bytes, or iterable of bytes of length n_speakers
            From `export_speaker` of a model with the same `embedding`, in this release or in 0.2. Each
            speaker is scored by the extractors that enrolled them.
        name : str, int or array-like of shape (n_speakers,), optional
            The default is the name stored in each voiceprint.
        if_exists : {"error", "replace"}, default="error"

        Returns
        -------
        self
        """
        check_option(if_exists, "if_exists", ["error", "replace"])
        check_exportable(self.estimator, getattr(self, "estimators_", []))
        codec = VoiceprintCodec(get_initialized_copy(self).estimators_)
        if not (records := codec.decode_records(data)):
            return self
        names = [record.name for record in records] if name is None else name
        with begin_enrollment(self, names, len(records), if_exists) as transaction:
            model = transaction.working_copy
            check_exportable(model.estimator, model.estimators_)
            codec.check_unchanged(model.estimators_)
            backend = get_backend(model.estimators_, "import_speaker").copy_with_systems(
                codec.secondary_systems
            )
            model.estimators_ = [backend, *model.estimators_[1:]]
            transaction.models.update(codec.build_models(records, transaction.speakers.tolist()))
            imported_prompts = [
                RecordedPrompt(fingerprint, frozenset([speaker]))
                for speaker, record in zip(transaction.speakers.tolist(), records, strict=True)
                for fingerprint in record.prompts
            ]
            model._prompts_ = merge_prompts([*model._prompts_, *imported_prompts])
        return self

    def save(self, path: FilePath) -> None:
        """Write the model atomically, with file mode 0600. Load it with ``joblib.load``."""
        with open_atomically(path) as file:  # the snapshot follows the lock, so the last save has the newest
            joblib.dump(get_snapshot(self), file)

    # The steps of BaseVerifier

    @property
    def needs_fit(self) -> bool:  # type: ignore[override]
        return self.estimator is not None

    def prepare(self) -> None:
        check_range(self.false_accept_rate, "false_accept_rate", 0, 1, "neither")
        check_count(self.random_state, "random_state", 0)
        if self.sample_rate is not None:
            check_count(self.sample_rate, "sample_rate", 2000)
        self.passphrase_ = bool(self.passphrase)
        self.estimators_ = []
        if self.estimator is not None:
            self._add_verifier(HeldOutCalibration(self.estimator, self.random_state))
        if self.audio_format():
            self._add_verifier(CalibratedBackend(self.embedding, self.reference))
        if self.passphrase:
            self._add_verifier(PassphraseVerifier())
        self._set_domain(self._domain)

    def _fit(self, raw: Takes) -> None:
        # An estimator that decodes audio itself has no `audio_format`, so only its input shows that it does.
        if not self._requires_vad() and any(map(is_audio, raw.items[:3])):
            self._add_verifier(CalibratedBackend(self.embedding, self.reference))
            self._set_domain(self._domain)
        self._learn_prompts(raw.items, raw.speakers)
        super()._fit(raw)

    def _extract_training_data(self, raw: Takes) -> Takes:
        return screen_training_data(raw.items, super()._extract_training_data(raw), self.estimators_)

    def audio_format(self) -> AudioFormat | None:
        required = next(filter(None, (verifier.audio_format() for verifier in self.estimators_)), None)
        if required or self.estimator is None or self.sample_rate is not None or self.passphrase:
            return AudioFormat(required.sample_rate if required else SAMPLE_RATE, self.max_duration)
        return None

    def extract(self, X: Batch, purpose: Purpose) -> list[tuple]:
        extract = extract_features if purpose == Purpose.TEST else extract_main_speakers
        return extract(self._preprocess(X), self.estimators_, purpose)

    def fit_shared(self, takes: Takes[tuple]) -> list[tuple]:
        if not self._requires_vad():  # `estimator` decides alone, on features or embeddings
            check_impostor_count(takes)
            if self.embedding is not None or self.reference is not None:
                raise ValueError(
                    "embedding and reference require audio, but X contains features or embeddings; got "
                    f"embedding={self.embedding!r} and reference={self.reference!r}, expected None."
                )
        encoded = self.fit_members(takes)
        self.llr_calibration_, self.pair_llr_calibration_ = get_llr_calibrations(self.estimators_)
        return list(zip(*(training_data.items for training_data in encoded), strict=True))

    def match(self, encoded: list[tuple], gallery: list) -> Scores:
        z_scores = reduce(np.minimum, self.score_members(encoded, gallery))
        return z_scores - compute_z_threshold(self.false_accept_rate)

    def forget(self, unwanted: Unwanted, models: list[tuple]) -> list[tuple]:
        self._prompts_ = remove_speaker_prompts(self._prompts_, unwanted)
        if self._domain and unwanted.label is not None and hasattr(self, "models_"):
            backend = get_backend(self.estimators_, "remove")
            (index,) = find_labels(np.array([unwanted.label]), self.classes_)
            voiceprint = self.models_[index][self.estimators_.index(backend)]
            self._set_domain(
                self._domain.remove_speaker(
                    unwanted.label, voiceprint, backend.get_system(voiceprint.system_id)
                )
            )
        return super().forget(unwanted, models)

    # The remaining methods run on a snapshot or a working copy, which other threads cannot modify.

    def _add_verifier(self, verifier: ZScoreVerifier) -> None:
        self.estimators_.append(cast(ZScoreVerifier, clone_and_prepare(verifier)))

    def _drop_unused_systems(self) -> None:
        backend, *others = self.estimators_
        if isinstance(backend, ScoringBackend) and backend.active_system_ids_:
            backend = copy(backend)
            backend.forget(Unwanted(), [model[0] for model in self.models_])
            self.estimators_ = [backend, *others]

    def _set_domain(self, domain: Domain | None) -> None:
        """Apply `domain` to the back end, or delete it if it is for other extractors, and update the LLRs."""
        if self._domain or domain:
            self.__dict__.pop("calibration_report_", None)
            self._domain = domain
            if (index := find_backend_index(self.estimators_)) is not None:
                backend = cast(ScoringBackend, self.estimators_[index])
                if domain and backend.get_system().system_id in domain.adaptations:
                    self.calibration_report_: CalibrationReport = domain.report
                else:
                    self._domain = None
                self.estimators_ = self.estimators_.copy()
                self.estimators_[index] = backend.copy_with_adaptations(
                    self._domain.adaptations if self._domain else {}
                )
        self.llr_calibration_, self.pair_llr_calibration_ = get_llr_calibrations(self.estimators_)

    def _get_llr_calibration(self, models: list[tuple], *, per_speaker: bool) -> LinearCalibration:
        """Return the calibration of the system of `models`: for several, arrays or the primary system's."""
        backend = self.estimators_[0]
        if not (isinstance(backend, ScoringBackend) and backend.active_system_ids_):
            return self.llr_calibration_
        system_ids, inverse = np.unique([model[0].system_id for model in models], return_inverse=True)
        calibrations = [backend.get_system(system_id).llr_calibrations[0] for system_id in system_ids]
        if len(calibrations) == 1:
            return calibrations[0]
        return LinearCalibration(*np.array(calibrations)[inverse].T) if per_speaker else self.llr_calibration_

    def _requires_vad(self) -> bool:
        return any(verifier.requires_vad for verifier in self.estimators_)

    def _preprocess(self, X: Batch) -> PreprocessedAudio:
        if bool(self.passphrase) != self.passphrase_:
            raise ValueError(
                f"passphrase={self.passphrase!r}, but the model was fitted with {self.passphrase_}. "
                "Call fit again."
            )
        return preprocess_audio(
            X,
            self.audio_format(),
            requires_vad=self._requires_vad(),
            max_duration=self.max_duration,
            default_sample_rate=self.sample_rate,
            prompts=[prompt.fingerprint for prompt in self._prompts_]
            + (self._domain.prompts if self._domain else []),
        )

    def _learn_prompts(self, X: Batch, speakers: np.ndarray) -> None:
        def decode(source: Input) -> np.ndarray:
            recording = cast(RecordingLike, source)
            return decode_recordings([recording], SAMPLE_RATE, self.max_duration, self.sample_rate)[0][0]

        if self._requires_vad():
            self._prompts_ = find_enrollment_prompts(X, speakers, decode, self._prompts_)

    def _encode_enrollment(self, X: Batch) -> list[EnrollmentUtterance]:
        audio = self._preprocess(X)
        encoded = self.encode(extract_main_speakers(audio, self.estimators_, Purpose.ENROL), Purpose.ENROL)
        return list(map(EnrollmentUtterance, encoded, audio.is_confident, strict=True))

    def _score_waveform(self, waveform: Waveform) -> Scores:
        """Return the margin of each enrolled speaker, of shape (n_speakers,)."""
        return self.match(extract_and_encode(self, [waveform]), get_enrolled_gallery(self))[0]

    def _iter_candidates(self, encoded: list[tuple]) -> Iterator[Candidates]:
        """Yield all of `encoded` with all speakers, or each recording with its nearest speakers."""
        backend_index = find_backend_index(self.estimators_)
        if backend_index is None or is_exhaustive_search(len(self.models_)):
            yield Candidates(encoded, self.classes_, get_enrolled_gallery(self))
            return
        backend = cast(ScoringBackend, self.estimators_[backend_index])
        candidate_index = CandidateIndex.from_verifier(self, backend_index)
        for item in encoded:
            indices = candidate_index.find_nearest(backend, [item[backend_index]], N_CANDIDATES)
            yield Candidates(
                [item], self.classes_[indices], self.gather(select_indices(self.models_, indices))
            )

    def _identify_speakers(self, X: Batch, unknown_label: np.ndarray) -> np.ndarray:
        if not self.models_:
            return unknown_label.repeat(len(X))
        return np.concatenate(list(map_blocks(partial(self._identify_block, unknown_label), X, self.n_jobs)))

    def _identify_block(self, unknown_label: np.ndarray, X: Batch) -> np.ndarray:
        names = [
            select_speakers(
                self.match(encoded, gallery),
                speakers,
                n_enrolled=len(self.classes_),
                false_accept_rate=self.false_accept_rate,
                unknown_label=unknown_label,
            )
            for encoded, speakers, gallery in self._iter_candidates(extract_and_encode(self, X))
        ]
        return np.concatenate(names)

    def _explain_trials(self, trials: list[tuple[Input, int | None]]) -> list[Decision]:
        decisions = []
        for source, speaker_index in trials:
            try:
                decisions.append(self._explain_trial(source, speaker_index))
            except UnusableRecording as error:
                decisions.append(Decision.of_unusable(error))
        return decisions

    def _explain_trial(self, source: Input, speaker_index: int | None) -> Decision:
        """Verify `source` against ``classes_[speaker_index]``, or identify it if the index is None."""
        audio = self._preprocess([source])
        encoded = self.encode(extract_features(audio, self.estimators_, Purpose.TEST), Purpose.TEST)
        quality = (
            SignalQuality.from_waveform(audio.waveforms[0], audio.speech[0])
            if audio.speech
            else SignalQuality()
        )
        if not self.models_:
            return Decision(False, None, Reason.ANOTHER_VOICE, np.nan, np.nan, *quality[:3])
        if speaker_index is None:
            ((_, speakers, gallery),) = self._iter_candidates(encoded)
        else:
            speakers, gallery = self.classes_[[speaker_index]], self.gather([self.models_[speaker_index]])
        z_scores = np.concatenate(list(self.score_members(encoded, gallery)))
        (best_index,) = find_labels(speakers[[z_scores.min(axis=0).argmax()]], self.classes_)
        return make_decision(
            z_scores,
            speakers,
            self.estimators_,
            quality,
            llr_calibration=self._get_llr_calibration([self.models_[best_index]], per_speaker=False),
            false_accept_rate=self.false_accept_rate,
            n_comparisons=len(self.classes_) if speaker_index is None else 1,
        )
