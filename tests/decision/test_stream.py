"""Streaming verification: Stream, the `listen` command and the microphone example."""

import io
import json
import runpy
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy.stats import norm

from skspeaker import CovarianceVerifier, SpeakerVerifier, UnusableRecording, load_audio
from skspeaker.cli import main
from skspeaker.datasets import load_manifest, make_speakers
from tests.support import make_frames

SAMPLE_RATE = 16000
X, _ = make_speakers(3, 8, duration=0.8, phrase=0)
ADA, BO, IMPOSTOR = (np.concatenate([samples for samples, _ in X[i + 5 : i + 8]]) for i in (0, 8, 16))


def make_silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def feed_blocks(stream, samples, block_size=1600):
    return [stream.feed(samples[start : start + block_size]) for start in range(0, len(samples), block_size)]


def get_scored_decisions(decisions):
    """Return the distinct decisions that have a score: one for each sequential test."""
    return list({id(decision): decision for decision in decisions if decision.problem is None}.values())


@pytest.fixture
def model():
    return SpeakerVerifier().enroll(X[:5], "ada").enroll(X[8:13], "bo")


def test_stream_accepts_target_early_and_rejects_impostors(model):
    decisions = feed_blocks(model.stream("ada", sample_rate=SAMPLE_RATE), ADA)
    assert [decisions[0].reason, decisions[5].reason] == ["no_speech", "too_little_speech"]
    assert decisions[-5].name == "ada"
    for impostor in BO, IMPOSTOR:
        decisions = feed_blocks(model.stream("ada", sample_rate=SAMPLE_RATE), impostor)
        assert not any(decisions)
        assert decisions[-1].reason == "another_voice"


def test_stream_without_claim_identifies_speaker(model):
    names = [model.stream(sample_rate=SAMPLE_RATE).feed(samples).name for samples in (ADA, BO, IMPOSTOR)]
    assert names == ["ada", "bo", None]


@pytest.mark.parametrize("seed", range(3))
def test_stream_is_independent_of_block_size(model, seed):
    samples = np.concatenate([ADA, make_silence(1.2), IMPOSTOR])
    single_block, many_blocks = (model.stream("ada", sample_rate=SAMPLE_RATE) for _ in range(2))
    single_block.feed(samples)
    boundaries = np.sort(np.random.default_rng(seed).integers(0, len(samples), 4 ** (2 * seed + 1)))
    for block in np.split(samples, boundaries.repeat(2)):  # every second block is empty
        reused = block.copy()
        many_blocks.feed(reused)
        reused[:] = 0
    assert many_blocks.first_acceptance == single_block.first_acceptance
    assert many_blocks.first_acceptance.accepted
    assert many_blocks.flush() == single_block.flush()


def test_stream_is_independent_of_sample_format(model):
    expected = model.stream("ada", sample_rate=SAMPLE_RATE).feed(ADA).llr
    upsampled = load_audio((ADA, SAMPLE_RATE), 44100)
    integers = np.round(upsampled / np.abs(upsampled).max() * 30000).astype(np.int16)
    for samples in upsampled.astype(float), integers[:, None], np.column_stack([0 * integers, integers]):
        decision = feed_blocks(model.stream("ada", sample_rate=44100.0), samples, 1024)[-1]
        assert decision.llr == pytest.approx(expected, abs=0.5)


def test_stream_alpha_spending_stays_within_false_accept_rate(model):
    decisions = get_scored_decisions(
        feed_blocks(model.stream("ada", sample_rate=SAMPLE_RATE), np.tile(IMPOSTOR, 12))
    )
    intercept, slope = model.llr_calibration_
    alphas = [norm.sf((decision.llr - intercept) / slope - decision.margin) for decision in decisions]
    early, later = alphas[:2], np.array(alphas[2:])
    assert early == pytest.approx([0.002 / 2, 0.002 / 6])
    assert len(later) > 8
    # After n tests, 1 / (n + 1) of the alpha remains, so it is never exhausted.
    assert 0.008 - later.cumsum() == pytest.approx(0.008 / np.arange(2, len(later) + 2))


def test_stream_starts_new_attempt_after_pause(model):
    fresh, used, uninterrupted = (model.stream("ada", sample_rate=SAMPLE_RATE) for _ in range(3))
    impostor_speech = np.tile(IMPOSTOR, 6)
    fresh.feed(make_silence(len(impostor_speech) / SAMPLE_RATE))
    used.feed(impostor_speech)
    uninterrupted.feed(impostor_speech)
    for stream, pause_seconds in (fresh, 3.6), (used, 3.6), (uninterrupted, 1.2):
        stream.feed(np.append(make_silence(pause_seconds), np.tile(ADA, 3)))
    assert used.first_acceptance == fresh.first_acceptance
    assert used.first_acceptance.accepted
    assert [fresh.attempt_count, used.attempt_count, uninterrupted.attempt_count] == [1, 2, 1]


@pytest.mark.parametrize("n_channels", [2, 5])
def test_stream_finds_speech_beside_loud_noise_channel(model, n_channels):
    samples = np.zeros((len(ADA), n_channels), np.float32)
    samples[:, 0] = 10 * ADA.std() * np.random.default_rng(0).standard_normal(len(ADA))
    samples[:, -1] = ADA
    assert model.explain((samples, SAMPLE_RATE), "ada").accepted
    assert feed_blocks(model.stream("ada", sample_rate=SAMPLE_RATE), samples)[-1].accepted


def test_stream_decision_follows_speaker_change(model):
    stream = model.stream("ada", sample_rate=SAMPLE_RATE)
    assert not any(feed_blocks(stream, np.tile(IMPOSTOR, 3)))
    assert stream.feed(np.tile(ADA, 3)).accepted
    assert stream.feed(np.tile(IMPOSTOR, 3)).reason == "another_voice"
    assert stream.first_acceptance.name == "ada"


def test_stream_acceptance_survives_pause_until_timeout(model):
    stream = model.stream("ada", sample_rate=SAMPLE_RATE)
    assert stream.feed(np.append(ADA, make_silence(3))).accepted
    assert stream.feed(make_silence(3)).reason == "no_speech"
    assert not any(feed_blocks(stream, IMPOSTOR))  # the window no longer contains target speech


def test_stream_new_attempt_does_not_inherit_acceptance(model):
    stream = model.stream("ada", sample_rate=SAMPLE_RATE)
    assert stream.feed(np.append(np.tile(ADA, 2), make_silence(3.6))).accepted
    decisions = feed_blocks(stream, IMPOSTOR, 3840)  # one chunk per block
    assert (decisions[0].reason, any(decisions), stream.attempt_count) == ("too_little_speech", False, 2)
    assert stream.first_acceptance.accepted
    assert stream.feed(np.append(make_silence(3.6), ADA)).accepted


def test_stream_silence_spends_no_alpha_and_memory_is_bounded(model):
    short_silence, long_silence = (model.stream("ada", sample_rate=SAMPLE_RATE) for _ in range(2))
    short_silence.feed(make_silence(2.4))
    feed_blocks(long_silence, make_silence(240), SAMPLE_RATE)
    assert long_silence.feed(ADA) == short_silence.feed(ADA)

    tracemalloc.start()
    sizes = []
    for _ in range(3):
        long_silence.feed(np.tile(IMPOSTOR, 3))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < IMPOSTOR.nbytes


def test_stream_runs_full_test_at_endpoint_after_early_test(model):
    early, full = get_scored_decisions(
        feed_blocks(
            model.stream("ada", sample_rate=SAMPLE_RATE), np.append(IMPOSTOR[:15360], make_silence(2))
        )
    )
    assert full.llr == pytest.approx(early.llr, abs=0.5)
    assert full.margin > early.margin + 0.2


def test_stream_can_exceed_max_duration(model):
    assert (
        model.set_params(max_duration=2).stream("ada", sample_rate=SAMPLE_RATE).feed(np.tile(ADA, 2)).accepted
    )


def test_flush_tests_short_utterance_once(model):
    stream = model.stream("ada", sample_rate=SAMPLE_RATE)
    assert stream.flush().reason == "no_speech"
    assert not stream.feed(X[5][0][:12000])
    decision = stream.flush()
    assert decision.accepted
    assert stream.flush() is decision


@pytest.mark.parametrize("claimed", ["ada", None])
def test_stream_rejects_removed_speaker_immediately(model, claimed):
    stream = model.stream(claimed, sample_rate=SAMPLE_RATE)
    assert stream.feed(ADA).accepted
    model.remove("ada")
    assert stream.decision.problem == "'ada' is no longer enrolled"
    assert not any(feed_blocks(stream, np.tile(ADA, 2)))
    model.enroll(X[:5], "ada")
    assert stream.feed(np.tile(ADA, 2)).accepted


def test_stream_with_passphrase_tests_complete_utterances():
    stream = SpeakerVerifier(passphrase=True).enroll(X[:5], "ada").stream("ada", sample_rate=SAMPLE_RATE)
    [(wrong_phrase, _)], _ = make_speakers(1, 1, duration=0.8, phrase=1)
    assert not stream.feed(np.append(wrong_phrase, make_silence(1.5)))
    assert stream.feed(np.append(X[5][0], make_silence(1.5))).accepted
    assert not stream.feed(IMPOSTOR)  # no endpoint yet


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (b"\0\0", "frombuffer"),
        ([0.0, np.nan], "not finite"),
        (np.zeros((10, 2)), "block has 2 channels; expected 1"),
        (np.zeros((1, 1024)), r"1024 channels.*pass block\.T"),
        ((np.zeros(1024), SAMPLE_RATE), "must be an array of samples"),
        ("door.wav", "integers or floats"),
        (None, "integers or floats"),
    ],
)
def test_feed_with_invalid_block_raises_and_preserves_state(model, block, message):
    stream = model.stream("ada", sample_rate=SAMPLE_RATE)
    stream.feed(ADA[:5000])
    with pytest.raises(UnusableRecording, match=message):
        stream.feed(block)
    assert stream.feed(ADA[5000:]) == model.stream("ada", sample_rate=SAMPLE_RATE).feed(ADA)


def test_stream_with_invalid_arguments_raises(model):
    with pytest.raises(ValueError, match="'cy' is not enrolled"):
        model.stream("cy", sample_rate=SAMPLE_RATE)
    with pytest.raises(ValueError, match="sample_rate is None"):
        model.stream("ada")
    with pytest.raises(ValueError, match="sample_rate"):
        model.stream("ada", sample_rate=48)
    assert model.set_params(sample_rate=SAMPLE_RATE).stream("ada").feed(ADA).accepted
    with pytest.raises(ValueError, match="stream needs a model that was fitted on audio"):
        SpeakerVerifier(CovarianceVerifier()).fit(*make_frames(10, 4)).stream(sample_rate=SAMPLE_RATE)


@pytest.fixture
def run_listen(model, tmp_path, monkeypatch, capsys):
    model.save(tmp_path / "model.joblib")

    def run_command(data, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = main(["listen", str(tmp_path / "model.joblib"), "--sample-rate=16000", "--json", *options])
        return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run_command


def encode_pcm16(samples):
    return (samples / np.abs(samples).max() * 30000).astype("<i2").tobytes()


def test_listen_stops_at_first_acceptance(run_listen):
    status, [result] = run_listen(encode_pcm16(np.append(ADA, IMPOSTOR)), "--claim", "ada")
    assert (status, result["name"]) == (0, "ada")
    assert result["seconds"] < len(ADA) / SAMPLE_RATE
    status, [result] = run_listen(encode_pcm16(IMPOSTOR) + b"\0")  # the last sample is truncated
    assert (status, result["reason"]) == (1, "another_voice")


def test_listen_starts_new_attempt_after_pause(run_listen):
    impostor_speech, attempt = np.tile(IMPOSTOR, 6), np.append(make_silence(3.6), ADA)
    _, [after_silence] = run_listen(encode_pcm16(np.append(0 * impostor_speech, attempt)), "--claim", "ada")
    status, [after_impostor] = run_listen(encode_pcm16(np.append(impostor_speech, attempt)), "--claim", "ada")
    assert (status, after_impostor["seconds"]) == (0, after_silence["seconds"])
    assert after_impostor["margin"] == pytest.approx(after_silence["margin"], abs=0.05)


def test_listen_follows_selected_channel(run_listen):
    channel = np.concatenate([ADA, make_silence(6), BO])
    data = np.column_stack([np.resize(IMPOSTOR, len(channel)), channel]).astype("<f4").tobytes()
    status, changes = run_listen(data, "--follow", "--format=f32le", "--channels=2", "--channel=1")
    assert (status, [decision["name"] for decision in changes if decision["accepted"]]) == (
        0,
        ["ada", "bo", "bo"],
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", [], "Standard input is empty"),
        (b"RIFF....", [], "holds an audio file"),
        (b"\0\0", ["--channel=1"], "channel=1 is out of range"),
    ],
)
def test_listen_reports_invalid_input(run_listen, data, options, message):
    status, [result] = run_listen(data, *options)
    assert status == 2
    assert message in result["error"]


@pytest.mark.parametrize(("samples", "expected"), [(ADA, "open"), (IMPOSTOR, "stays locked (another_voice)")])
def test_microphone_lock_example_verifies_blocks_from_file(samples, expected, tmp_path, monkeypatch, capsys):
    class FileInputStream(soundfile.SoundFile):
        def __init__(self, samplerate, channels, dtype):
            soundfile.write(tmp_path / "door.wav", load_audio((samples, SAMPLE_RATE), samplerate), samplerate)
            super().__init__(tmp_path / "door.wav")

        def read(self, frames):
            return super().read(frames, "int16", always_2d=True), False

    paths = [str(tmp_path / f"{index}.wav") for index in range(5)]
    for path, recording in zip(paths, X, strict=False):
        soundfile.write(path, *recording)
    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(InputStream=FileInputStream))
    monkeypatch.setattr(sys, "argv", ["microphone_lock", "--enroll", *paths])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/microphone_lock.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith(f"microphone: {expected}\n")


def test_stream_accepts_targets_and_rejects_same_room_impostors(speech_directory):
    paths, y, columns = load_manifest(speech_directory / "one_room/manifest.csv", return_columns=True)
    paths, names, is_test = np.array(paths), np.unique(y), columns["role"] == "test"
    enrolled = ~is_test & np.isin(y, names[:12])
    model = SpeakerVerifier().fit(paths[enrolled].tolist(), y[enrolled])

    def is_accepted(speaker, claimed):
        stream = model.stream(claimed, sample_rate=SAMPLE_RATE)
        return any(any(feed_blocks(stream, load_audio(path))) for path in paths[is_test & (y == speaker)])

    assert sum(is_accepted(name, name) for name in names[:12]) >= 10
    assert not any(map(is_accepted, names[12:20], names[:8], strict=True))
