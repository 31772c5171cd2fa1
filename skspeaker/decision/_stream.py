"""Streaming verification and identification, as a sequential test with alpha spending."""

from collections import deque
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import Label
from skspeaker.audio import FixedSizeChunker, Reason, load_audio
from skspeaker.backend import ZScoreVerifier, get_backend
from skspeaker.base import Inputs, get_snapshot
from skspeaker.decision._decision import Decision
from skspeaker.features import SAMPLE_RATE, VAD_FRAME_SIZE, compute_vad_mask
from skspeaker.utils import check_range, find_labels, get_enrolled_indices

# Audio is processed in fixed-size chunks, so that decisions do not depend on the caller's block size.
_VAD_FRAMES_PER_CHUNK = 12
_CHUNK_SECONDS = _VAD_FRAMES_PER_CHUNK * VAD_FRAME_SIZE / SAMPLE_RATE  # 0.24 s
_VAD_CONTEXT_CHUNKS = 4
_MIN_TEST_CHUNKS = 4  # of new speech, before a test within an utterance
_EARLY_TEST_CHUNKS = 12  # a test within an utterance is early if the window is shorter
_ENDPOINT_CHUNKS = 3  # of silence, which end an utterance
_ATTEMPT_PAUSE_CHUNKS = 12  # of silence, which end an attempt
_TIMEOUT_CHUNKS = 21  # of silence, which reset the window and the decision
_MAX_PASSPHRASE_SECONDS = 15.0

_NO_SPEECH = Decision(False, None, Reason.NO_SPEECH, speech_seconds=0.0, problem="no speech is detected")
_PENDING = Decision(False, None, Reason.TOO_LITTLE_SPEECH, problem="there is not enough speech yet")


class StreamModel(Protocol):
    """The interface of `SpeakerVerifier` that a stream uses."""

    classes_: np.ndarray
    estimators_: list[ZScoreVerifier]
    false_accept_rate: float
    max_duration: float
    passphrase_: bool

    def explain(self, X: Inputs, claimed: Label | None) -> Decision | list[Decision]: ...


class AlphaSpending:
    """Divides the false accept rate among any number of tests, in fractions that sum to at most 1.

    An *early* test scores only the start of an utterance. It has a higher FRR, so early tests get 20%.
    """

    def __init__(self) -> None:
        self._test_counts = {True: 0, False: 0}  # by `is_early`

    def get_next_fraction(self, is_early: bool) -> float:
        """Return the fraction for test n of its kind: 1 / (n * (n + 1)) of that kind's total."""
        n = self._test_counts[is_early] + 1
        return (0.2 if is_early else 0.8) / (n * (n + 1))

    def record_test(self, is_early: bool) -> None:
        self._test_counts[is_early] += 1


class Stream:
    """Streaming verification or identification. Create one with `SpeakerVerifier.stream`.

    It tests a sliding window of speech periodically and at the end of each utterance. Each test calls
    `SpeakerVerifier.explain` with a fraction of `false_accept_rate` (alpha spending). The fractions sum to 1
    in each attempt, so that rate bounds the probability that an impostor's attempt is accepted. An attempt
    ends after 3 s without speech, and the next starts unaccepted. An acceptance also resets the fractions.

    Call `feed` from one thread at a time. Any thread may modify the model.

    Parameters
    ----------
    model : SpeakerVerifier
    claimed : str or int, optional
        See `SpeakerVerifier.stream`.
    sample_rate : float
        The sample rate of the blocks, in Hz.

    Attributes
    ----------
    first_acceptance : Decision or None
        The first accepting decision. Later audio does not change it.
    attempt_count : int
        The number of attempts that have started. Limit it as you would limit password attempts.

    Examples
    --------
    >>> from skspeaker import SpeakerVerifier
    >>> from skspeaker.datasets import make_speakers
    >>> X, y = make_speakers(n_speakers=1, phrase=0)
    >>> samples, sample_rate = X[5]
    >>> stream = SpeakerVerifier().enroll(X[:5], "ada").stream("ada", sample_rate=sample_rate)
    >>> stream.feed(samples[:1000]).accepted
    False
    >>> _ = stream.feed(samples[1000:])
    >>> stream.flush().name
    'ada'
    """

    def __init__(self, model: StreamModel, claimed: Label | None = None, *, sample_rate: float) -> None:
        snapshot = get_snapshot(model)  # type: ignore[type-var]
        embedding_seconds = get_backend(snapshot.estimators_, "stream").calibration_.chunk_seconds
        check_range(sample_rate, "sample_rate", 2000, closed="left")  # sounddevice reports a float
        if claimed is not None:
            get_enrolled_indices([claimed], snapshot.classes_, 1, "claimed")
        self._model, self._claimed, self._sample_rate = model, claimed, round(sample_rate)
        self._is_text_dependent = snapshot.passphrase_

        self._chunker = FixedSizeChunker(round(_CHUNK_SECONDS * sample_rate), self._sample_rate)
        self._vad_context: deque[list[np.ndarray]] = deque(maxlen=_VAD_CONTEXT_CHUNKS)  # by chunk and channel
        window_seconds = _MAX_PASSPHRASE_SECONDS if self._is_text_dependent else embedding_seconds
        window_size = max(int(min(window_seconds, snapshot.max_duration) / _CHUNK_SECONDS), _MIN_TEST_CHUNKS)
        self._window: deque[np.ndarray] = deque(maxlen=window_size)  # the chunks that a test scores
        self._n_silent_chunks = _TIMEOUT_CHUNKS  # since the last speech
        self._n_untested_chunks = 0  # of speech, since the last test
        self._last_test_was_early = False  # if so, the complete utterance still needs a test
        self._alpha_spending = AlphaSpending()
        self._decision = _NO_SPEECH
        self.first_acceptance: Decision | None = None
        self.attempt_count = 0

    @property
    def decision(self) -> Decision:
        """The decision on the most recent speech. Reading it does not run a test."""
        name = self._decision.name if self._claimed is None else self._claimed
        if _is_removed(name, self._model.classes_):
            return Decision(False, None, Reason.ANOTHER_VOICE, problem=f"{name!r} is no longer enrolled")
        return self._decision

    def feed(self, block: ArrayLike) -> Decision:
        """Process the next block of samples, and return the current `decision`.

        Parameters
        ----------
        block : array-like of shape (n_samples,) or (n_samples, n_channels)
            Integer or float samples, of any length. They are copied, so the array may be reused.

        Returns
        -------
        decision : Decision

        Raises
        ------
        UnusableRecording
            If `block` is not an array of samples, or its channel count changes. The stream is unchanged.
        """
        for chunk in self._chunker.push_block(block):
            self._process_chunk(chunk)
        return self.decision

    def flush(self) -> Decision:
        """Test the buffered speech now. Call it when the audio ends or a push-to-talk button is released.

        Returns
        -------
        decision : Decision
        """
        for chunk in self._chunker.flush():
            self._process_chunk(chunk)
        if self._n_untested_chunks or self._last_test_was_early:
            self._run_test(is_early=False)
        return self.decision

    def _process_chunk(self, chunk: np.ndarray) -> None:
        has_speech = self._detect_speech(chunk)
        if has_speech and self._n_silent_chunks >= _ATTEMPT_PAUSE_CHUNKS:
            self._start_attempt()
        if has_speech and (self._is_text_dependent or self._decision is _NO_SPEECH):
            self._decision = _PENDING
        self._n_silent_chunks = 0 if has_speech else self._n_silent_chunks + 1
        self._n_untested_chunks += has_speech
        if self._n_silent_chunks == _TIMEOUT_CHUNKS:
            self._window.clear()
            self._n_untested_chunks, self._decision = 0, _NO_SPEECH
        # Shorten a long pause, but retain its last chunk, which may contain an undetected speech onset.
        if self._n_silent_chunks > _ENDPOINT_CHUNKS and self._window:
            self._window.pop()
        self._window.append(chunk)
        if self._should_run_test():
            is_in_utterance = self._n_silent_chunks < _ENDPOINT_CHUNKS
            self._run_test(is_early=is_in_utterance and len(self._window) < _EARLY_TEST_CHUNKS)

    def _start_attempt(self) -> None:
        """Reset the alpha spending, the window and the decision, since the speaker may have changed."""
        self.attempt_count += 1
        self._alpha_spending = AlphaSpending()
        while len(self._window) > 1:  # the last chunk may contain the speech onset
            self._window.popleft()
        self._n_untested_chunks, self._decision = 0, _PENDING

    def _detect_speech(self, chunk: np.ndarray) -> bool:
        """Append `chunk` to the VAD context, and return whether any of its channels contains speech."""
        self._vad_context.append([load_audio((channel, self._sample_rate)) for channel in chunk])
        return any(
            compute_vad_mask(np.concatenate(channel_chunks))[-_VAD_FRAMES_PER_CHUNK:].any()
            for channel_chunks in zip(*self._vad_context, strict=True)
        )

    def _should_run_test(self) -> bool:
        """Return whether enough of the window is new speech. Each test costs time and alpha."""
        is_endpoint = self._n_silent_chunks == _ENDPOINT_CHUNKS
        if self._is_text_dependent:
            return is_endpoint and self._n_untested_chunks > 0
        if is_endpoint:
            return self._last_test_was_early or self._n_untested_chunks >= len(self._window) / 4
        return self._n_untested_chunks >= max(_MIN_TEST_CHUNKS, len(self._window) / 2)

    def _run_test(self, *, is_early: bool) -> None:
        samples = np.hstack(self._window).T
        self._n_untested_chunks, self._last_test_was_early = 0, is_early
        if self._is_text_dependent:
            self._window.clear()
        snapshot = get_snapshot(self._model)  # type: ignore[type-var]
        snapshot.false_accept_rate *= self._alpha_spending.get_next_fraction(is_early)
        if _is_removed(self._claimed, snapshot.classes_):
            self._decision = _PENDING
            return
        (self._decision,) = cast(
            list[Decision], snapshot.explain([(samples, self._sample_rate)], self._claimed)
        )
        if self._decision.accepted:
            self._alpha_spending = AlphaSpending()
            self.first_acceptance = self.first_acceptance or self._decision
        elif self._decision.problem is None:  # audio that cannot be scored cannot cause a false accept
            self._alpha_spending.record_test(is_early)


def _is_removed(name: Label | None, classes: np.ndarray) -> bool:
    return name is not None and find_labels(np.array([name]), classes)[0] < 0
