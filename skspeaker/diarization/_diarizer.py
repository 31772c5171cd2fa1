"""SpeakerDiarizer, which connects the stages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Literal, Self, overload

import numpy as np
from sklearn.utils import Tags

from skspeaker._estimator import Estimator
from skspeaker._typing import Label, Waveform
from skspeaker.audio import RecordingLike, Recordings, annotate_recording_error, as_recordings
from skspeaker.calibration import EmbeddingLike
from skspeaker.diarization._activity import detect_activity
from skspeaker.diarization._chunks import split_speech
from skspeaker.diarization._clustering import DEFAULT_MIN_SIMILARITY, cluster_chunks
from skspeaker.diarization._embeddings import embed_chunks, load_extractors
from skspeaker.diarization._resegmentation import NO_SPEAKER, resegment_frames
from skspeaker.diarization._sources import get_offset, load_sources
from skspeaker.diarization._turns import DEFAULT_MAX_PAUSE, Diarization, find_turns
from skspeaker.diarization._utterances import concatenate_speaker_turns, make_utterances, select_speaker_turns
from skspeaker.evaluation import make_der_scorer
from skspeaker.features import EmbeddingExtractor
from skspeaker.metrics import Span
from skspeaker.utils import check_count, check_range, label_progress, show_progress


class SpeakerDiarizer(Estimator):
    """Find who speaks when in a recording, and how many speakers it has. It needs no `fit` or enrollment.

    The stages are voice activity detection, chunk embeddings, clustering, resegmentation and overlap
    assignment. Each channel or track that has its own speakers is diarized, and the results are merged.

    Parameters
    ----------
    n_speakers : int, optional
        The number of speakers, if it is known. A recording with too little speech gets fewer.
    min_speakers, max_speakers : int, optional
        Bounds on the estimated number of speakers.
    embedding : extractor, str or path, optional
        As in `SpeakerVerifier`, such as "campplus". It needs no reference speech.
    min_similarity : float, default=0.78
        Clusters are merged down to this cosine similarity, which is lowered for clusters with little
        speech. Higher values give more speakers.
    speech_threshold : float, default=0.35
        The minimum speech probability of a frame.
    max_pause : float, default=1.0
        The longest pause within a span, in seconds.
    detect_overlap : bool, default=True
        Whether overlapped speech within one channel gets a second speaker.
    sample_rate : int, optional
        The sample rate of raw arrays, in Hz. Without it, a raw array raises `UnusableRecording`.
    max_duration : float, default=14400.0
        The maximum duration of a recording, in seconds. A longer one raises `UnusableRecording`.
    n_jobs : int, optional
        The number of threads for the networks.

    Examples
    --------
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=2, n_recordings=6, phrase=0)
    >>> recording = np.concatenate([samples for samples, _ in X]), 16000
    >>> [span.name for span in SpeakerDiarizer().diarize(recording)]
    ['speaker_0', 'speaker_1']
    """

    def __init__(
        self,
        n_speakers: int | None = None,
        *,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        embedding: EmbeddingLike | None = None,
        min_similarity: float = DEFAULT_MIN_SIMILARITY,
        speech_threshold: float = 0.35,
        max_pause: float = DEFAULT_MAX_PAUSE,
        detect_overlap: bool = True,
        sample_rate: int | None = None,
        max_duration: float = 14400.0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_speakers = n_speakers
        self.min_speakers = min_speakers
        self.max_speakers = max_speakers
        self.embedding = embedding
        self.min_similarity = min_similarity
        self.speech_threshold = speech_threshold
        self.max_pause = max_pause
        self.detect_overlap = detect_overlap
        self.sample_rate = sample_rate
        self.max_duration = max_duration
        self.n_jobs = n_jobs

    def fit(self, X: Recordings | None = None, y: object = None) -> Self:
        """Validate the parameters. The estimator is stateless, so `X` and `y` are ignored."""
        self._check_params()
        load_extractors(self.embedding)
        return self

    @overload
    def diarize(
        self,
        recording: RecordingLike,
        *,
        return_embeddings: Literal[False] = ...,
        progress: bool | None = ...,
    ) -> list[Span]: ...

    @overload
    def diarize(
        self, recording: RecordingLike, *, return_embeddings: Literal[True], progress: bool | None = ...
    ) -> tuple[list[Span], dict[str, np.ndarray]]: ...

    def diarize(
        self, recording: RecordingLike, *, return_embeddings: bool = False, progress: bool | None = None
    ) -> list[Span] | tuple[list[Span], dict[str, np.ndarray]]:
        """Segment one recording by speaker.

        Parameters
        ----------
        recording : recording
        return_embeddings : bool, default=False
        progress : bool, optional
            Whether to show progress bars for a long recording. By default they are shown in a terminal.

        Returns
        -------
        spans : list of Span
            In order of start time, and empty if there is no speech. The names are "speaker_0",
            "speaker_1", ... in order of appearance, and `llr` is NaN. Different speakers' spans may overlap.
        embeddings : dict of str to ndarray
            Only with `return_embeddings`. The L2-normalized embedding of up to a minute of each speaker's
            speech, from `embedding` or else from `XVector`.
        """
        self._check_params()
        extractors = load_extractors(self.embedding)
        with show_progress(progress):
            diarization = run_stages(self, recording, extractors)
        turns = find_turns(diarization, self.max_pause, detect_overlap=self.detect_overlap)
        # Resegmentation and overlap assignment move the starts, so only the final turns give the order.
        speakers = dict.fromkeys(turn.speaker for turn in turns)
        names = {speaker: f"speaker_{index}" for index, speaker in enumerate(speakers)}
        spans = [Span(*diarization.convert_to_seconds(turn), names[turn.speaker], math.nan) for turn in turns]
        if not return_embeddings:
            return spans
        speech = concatenate_speaker_turns(diarization, max_pause=0)
        embeddings = extractors[0].embed(speech) if speech else np.empty(0)
        return spans, {name: embeddings[speaker] for speaker, name in names.items()}

    def predict(self, X: Recordings) -> list[list[Span]]:
        """Return the result of `diarize` for each recording of the list `X`."""
        results = []
        for index, recording in enumerate(as_recordings(X)):
            with annotate_recording_error(index, recording):
                results.append(self.diarize(recording, progress=False))
        return results

    def score(self, X: Recordings, y: Iterable[Iterable[Sequence] | Mapping]) -> float:
        """Return the negated diarization error rate, without a collar. `y` is as in `make_der_scorer`."""
        return make_der_scorer()(self, X, y)

    def extract_utterances(
        self, recording: RecordingLike, spans: Iterable[Sequence], speaker: Label
    ) -> list[Waveform]:
        """Return one speaker's speech, for `SpeakerVerifier.enroll`.

        Parameters
        ----------
        recording : recording
        spans : list of Span or of (start, stop, name)
            The segments of all speakers of `recording`, from `diarize`, `timeline` or `load_rttm`.
        speaker : str or int
            A name in `spans`, or an unknown speaker's label, such as "unknown_0".

        Returns
        -------
        utterances : list of (samples, sample_rate)
            Up to a minute of the speaker's longest turns, from their channel. Speech that another speaker
            overlaps on that channel is excluded, as are turns whose embeddings are outliers.
        """
        self._check_params()
        sources = load_sources(recording, self.max_duration, self.sample_rate)
        turns = select_speaker_turns(sources, map(Span.from_tuple, spans), speaker, get_offset(recording))
        return make_utterances(turns, load_extractors(self.embedding)[0])

    def _get_count_range(self) -> tuple[int, float]:
        return self.n_speakers or self.min_speakers or 1, self.n_speakers or self.max_speakers or math.inf

    def _check_params(self) -> None:
        counts = {name: getattr(self, name) for name in ("min_speakers", "n_speakers", "max_speakers")}
        counts = {name: count for name, count in counts.items() if count is not None}
        for name, count in counts.items():
            check_count(count, name)
        if list(counts.values()) != sorted(counts.values()):
            values = ", ".join(f"{name}={count}" for name, count in counts.items())
            raise ValueError(f"Expected {' <= '.join(counts)}; got {values}.")
        check_range(self.min_similarity, "min_similarity", -1, 1)
        check_range(self.speech_threshold, "speech_threshold", 0, 1, "neither")
        check_range(self.max_pause, "max_pause", 0)
        check_range(self.max_duration, "max_duration", 0, closed="right")
        if self.sample_rate is not None:
            check_count(self.sample_rate, "sample_rate", 2000)
        if not isinstance(self.detect_overlap, bool | np.bool_):
            raise ValueError(f"detect_overlap must be True or False; got {self.detect_overlap!r}.")
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be None or a nonzero integer; got {self.n_jobs!r}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        return tags


def run_stages(
    diarizer: SpeakerDiarizer, recording: RecordingLike, extractors: Sequence[EmbeddingExtractor]
) -> Diarization:
    """Return the main speaker of each frame, by fitted `extractors`. `diarize` and `timeline` call it."""
    diarizer._check_params()
    sources = load_sources(recording, diarizer.max_duration, diarizer.sample_rate)
    with label_progress("Detecting speech"):
        activities = detect_activity(sources, diarizer.speech_threshold, diarizer.n_jobs)
    chunks = split_speech(activities)
    if not chunks.frame_indices:
        labels = [np.full(len(activity.is_speech), NO_SPEAKER) for activity in activities]
        return Diarization(sources, activities, labels, None, get_offset(recording))
    with label_progress("Extracting embeddings"):
        embeddings = embed_chunks(sources, chunks, extractors, diarizer.n_jobs)
    clustering = cluster_chunks(embeddings, chunks, diarizer.min_similarity, *diarizer._get_count_range())
    labels = resegment_frames(activities, chunks, clustering)
    return Diarization(sources, activities, labels, clustering, get_offset(recording))
