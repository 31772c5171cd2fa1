"""Diarization: `timeline`, its stages, RTTM output, the plot and the command."""

import itertools
import json
import re
from pathlib import Path
from urllib.parse import unquote

import matplotlib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.pipeline import make_pipeline

from skspeaker import (
    GMMVerifier,
    Recording,
    Span,
    SpeakerVerifier,
    SubbandMFCC,
    UnusableRecording,
    load_audio,
    to_rttm,
)
from skspeaker.cli import main
from skspeaker.datasets import load_manifest, make_speakers
from skspeaker.diarization import _clustering
from skspeaker.diarization._identification import Match, assign_names, find_matches
from skspeaker.diarization._viterbi import decode_viterbi
from skspeaker.plots import TimelineDisplay
from tests.audio_support import encode_video

matplotlib.use("Agg")

SAMPLE_RATE = 16000
X, _ = make_speakers(3, 13, duration=0.8, phrase=0)
EXPECTED_NAMES = ["ada", "bo", None, "ada", None, "bo"]
TURNS = [np.concatenate([samples for samples, _ in X[start : start + 4]]) for start in (5, 18, 31, 9, 35, 22)]


def make_conversation(pause):
    """Return a recording, and the start and stop time of each turn."""
    parts = [part for turn in TURNS for part in (np.zeros(round(pause * SAMPLE_RATE), np.float32), turn)]
    return (np.concatenate(parts), SAMPLE_RATE), np.cumsum(list(map(len, parts))).reshape(-1, 2) / SAMPLE_RATE


def get_names(spans):
    return [span.name for span in spans]


@pytest.fixture(scope="module")
def model():
    return SpeakerVerifier().enroll(X[:5], "ada").enroll(X[13:18], "bo")


@pytest.mark.parametrize("pause", [0, 0.7, 10])
def test_timeline_returns_names_and_times_of_turns(model, pause):
    recording, times = make_conversation(pause)
    spans = model.timeline(recording)
    assert get_names(spans) == EXPECTED_NAMES
    assert_allclose([span[:2] for span in spans], times, atol=0.3)
    assert all(first.stop <= second.start for first, second in itertools.pairwise(spans))
    assert min(spans[0].llr, spans[1].llr) > spans[2].llr


def make_two_channel_call(gain):
    channels = [np.pad(TURNS[0], (0, 5 * SAMPLE_RATE)), gain * np.pad(TURNS[1], (5 * SAMPLE_RATE, 0))]
    return np.column_stack(channels), SAMPLE_RATE


CONTAINERS = {
    "timestamp gap": lambda: encode_video("mp4", "aac", [[(0, TURNS[0]), (5, TURNS[1])]]),
    "two tracks": lambda: encode_video("matroska", "flac", [[(0, TURNS[0])], [(5, TURNS[1])]]),
    "two channels": lambda: make_two_channel_call(1),
    "quiet channel": lambda: make_two_channel_call(0.01),
}


@pytest.mark.parametrize("case", CONTAINERS)
def test_timeline_finds_every_speaker_of_container_at_playback_times(model, case):
    spans = model.timeline(CONTAINERS[case]())
    assert get_names(spans) == ["ada", "bo"]
    assert_allclose([span[:2] for span in spans], [(0, 3.2), (5, 8.2)], atol=0.3)


def test_timeline_times_select_speech_of_late_audio_track(model):
    video = encode_video("mp4", "aac", [[(4, TURNS[0])]])
    [span] = model.timeline(video)
    assert_allclose(span[:2], (4, 7.2), atol=0.3)
    assert model.identify(Recording(video, start=span.start, stop=span.stop)) == "ada"


@pytest.mark.parametrize(
    ("name", "expected_range", "second_start"),
    [
        ("late_audio_start.mp4", (4, 11), 8),
        ("timestamp_gap.mp4", (0, 11), 8),
        ("two_audio_tracks.mp4", (0, 7), 4),
        ("quiet_channel.flac", (0, 7), 4),
    ],
)
def test_timeline_of_field_cases_has_playback_times(
    model, speech_directory, name, expected_range, second_start
):
    path = speech_directory.parent / "field_cases" / name
    if not path.is_file():
        pytest.skip("the field_cases directory is missing")
    spans = model.timeline(path)
    assert_allclose((spans[0].start, spans[-1].stop), expected_range, atol=0.6)
    assert min(abs(span.start - second_start) for span in spans) < 0.6


def test_timeline_of_single_speaker_matches_identification(model):
    [span] = model.timeline((TURNS[0], SAMPLE_RATE))
    assert span.llr == pytest.approx(model.explain((TURNS[0], SAMPLE_RATE)).llr, abs=0.5)
    strict_model = SpeakerVerifier(false_accept_rate=1e-30).enroll(X[:5], "ada")
    assert get_names(strict_model.timeline((TURNS[0], SAMPLE_RATE))) == [None]


def test_timeline_clusters_long_recording_in_blocks(model, monkeypatch):
    monkeypatch.setattr(_clustering, "_MAX_BLOCK_CHUNKS", 9)
    assert get_names(model.timeline(make_conversation(0.7)[0])) == EXPECTED_NAMES


def test_timeline_times_are_relative_to_file_start(model):
    recording, times = make_conversation(0.7)
    spans = model.timeline(Recording(recording, start=times[3, 0]))
    assert_allclose([span[:2] for span in spans], times[3:], atol=0.3)


@pytest.mark.parametrize(
    "samples", [np.zeros(5 * SAMPLE_RATE), np.ones(10), np.random.default_rng(0).normal(size=5 * SAMPLE_RATE)]
)
def test_timeline_without_speech_is_empty(model, samples):
    assert model.timeline((samples, SAMPLE_RATE)) == []


@pytest.mark.parametrize("seconds", [0.3, 1, 2, 3])
def test_timeline_of_short_recording_stays_within_bounds(model, seconds):
    spans = model.timeline((TURNS[0][: round(seconds * SAMPLE_RATE)], SAMPLE_RATE))
    assert 0 <= spans[0].start < spans[-1].stop <= seconds
    assert "bo" not in get_names(spans)


def test_timeline_without_enrolled_speakers_returns_unknown():
    spans = SpeakerVerifier().enroll(X[:2], "ada").remove("ada").timeline(make_conversation(0.7)[0])
    assert get_names(spans) == [None] * 6


def test_timeline_and_stream_work_with_custom_estimator():
    estimator = make_pipeline(SubbandMFCC(8000), GMMVerifier(4))
    indices = [*range(5), *range(13, 18)]
    model = SpeakerVerifier(estimator).fit([X[index] for index in indices], ["ada"] * 5 + ["bo"] * 5)
    assert get_names(model.timeline(make_conversation(0.7)[0])) == EXPECTED_NAMES
    stream = model.stream("bo", sample_rate=SAMPLE_RATE)
    stream.feed(TURNS[1])
    assert stream.flush().accepted


def test_timeline_raises_on_invalid_input(model):
    with pytest.raises(UnusableRecording, match=r"missing\.wav"):
        model.timeline("missing.wav")
    with pytest.raises(UnusableRecording, match="sample rate is unknown"):
        model.timeline(TURNS[0])
    with pytest.raises(ValueError, match="one recording"):
        model.timeline(X[:2])
    with pytest.raises(ValueError, match="without passphrase=True"):
        SpeakerVerifier(passphrase=True).enroll(X[:2], "ada").timeline(X[0])


def test_timeline_shows_progress_only_if_enabled(model, monkeypatch, capsys):
    monkeypatch.setattr("skspeaker.utils._parallel._PROGRESS_DELAY", 0)
    model.timeline((TURNS[0], SAMPLE_RATE))
    assert not capsys.readouterr().err
    model.timeline((TURNS[0], SAMPLE_RATE), progress=True)
    assert re.search(r"Extracting embeddings: +\d+%\|", capsys.readouterr().err)


@pytest.mark.parametrize("seed", range(10))
def test_decode_viterbi_matches_exhaustive_search(seed):
    scores = np.random.default_rng(seed).normal(size=(6, 3))
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    path_scores = scores[np.arange(6), paths].sum(axis=1) - 0.8 * np.count_nonzero(np.diff(paths), axis=1)
    assert decode_viterbi(scores, 0.8).tolist() == paths[path_scores.argmax()].tolist()


@pytest.mark.parametrize("n_enrolled", [2, 5])
def test_assign_names_divides_far_among_unassigned_speakers(n_enrolled):
    other_matches = [Match(name, 9.0) for name in range(1, n_enrolled)]
    margins = norm.ppf(np.arange(0.5, 1000) / 1000) - norm.isf(0.02)

    def compute_accept_rate(name, others):
        return np.mean(
            [assign_names([Match(name, margin), *others], n_enrolled, 0.02)[0] == name for margin in margins]
        )

    assert compute_accept_rate(0, other_matches) == pytest.approx(0.02)
    assert (
        compute_accept_rate(1, other_matches)
        == compute_accept_rate(0, [])
        == pytest.approx(0.02 / n_enrolled)
    )


@pytest.mark.parametrize(
    "name", ["Ada King", "a\nSPEAKER b", "50%20;", "unknown", "unknown_0", "<NA>", "민아\u3000", 7]
)
def test_to_rttm_escapes_name_as_one_field(name):
    text = to_rttm([Span(1.25, 3.0, name, 5.0), Span(3.0, 4.0, None, -1.0)], "my call")
    named_fields, unknown_fields = (line.split() for line in text.splitlines())
    assert unknown_fields == [
        "SPEAKER",
        "my%20call",
        "1",
        "3.000",
        "1.000",
        "<NA>",
        "<NA>",
        "unknown",
        "<NA>",
        "<NA>",
    ]
    assert (len(named_fields), named_fields[3:5], unquote(named_fields[7])) == (
        10,
        ["1.250", "1.750"],
        str(name),
    )
    assert named_fields[7] not in unknown_fields


def test_timeline_display_draws_one_bar_per_span():
    spans = [Span(0, 1, None, 0), Span(1, 3, "$a_$", 5), Span(4, 7, "$a_$", 5)]
    display = TimelineDisplay(spans, name="$_$").plot()
    display.figure_.canvas.draw()
    assert [path.get_extents().intervalx.tolist() for path in display.bars_["$a_$"].get_paths()] == [
        [1, 3],
        [4, 7],
    ]
    assert display.ax_.get_yticklabels()[-1].get_text() == "(unknown)"
    assert TimelineDisplay([]).plot().bars_ == {}


def test_timeline_command_outputs_json_rttm_and_plot(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model.joblib")
    soundfile.write("call.wav", *make_conversation(0.7)[0])
    command, spans = ["timeline", "model.joblib", "call.wav"], model.timeline("call.wav")
    assert main([*command, "--json", "--rttm", "call.rttm", "--plot", "call.png"]) == 0
    assert [Span(**span) for span in json.loads(capsys.readouterr().out)["spans"]] == spans
    assert Path("call.rttm").read_text() == to_rttm(spans, "call")
    assert Path("call.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--json", "--false-accept-rate", "1e-30"]) == 0
    assert {span["name"] for span in json.loads(capsys.readouterr().out)["spans"]} == {None}
    for options, message in [
        (["--rttm", "call.wav"], "reads it"),
        (["--max-duration", "5"], "longer than 5 s. Pass a higher --max-duration"),
    ]:
        assert main([*command, *options]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [
        (to_rttm([Span(0.1, 1, "ada", 0), Span(1, 2, None, 0, 1), Span(3, 4, None, 0)], "call"), True),
        (to_rttm([Span(0.1, 1, "cy", 0)], "call"), False),
        (to_rttm([Span(0.1, 1, "ada", 0)], "interview"), False),
        (to_rttm([Span(0.105, 1, "ada", 0)], "call"), False),
        (to_rttm([Span(0, 2, "ada", 0), Span(1, 3, "bo", 0)], "call"), False),
        ("SPEAKER call 1 0.5 3.5 <NA> <NA> ada <NA> <NA>\n", False),
    ],
    ids=["output", "other name", "other recording", "between frames", "overlap", "other format"],
)
def test_timeline_command_replaces_output_but_not_reference(model, tmp_path, monkeypatch, text, is_replaced):
    monkeypatch.chdir(tmp_path)
    model.save("model.joblib")
    soundfile.write("call.wav", np.zeros(10), SAMPLE_RATE)
    Path("call.rttm").write_bytes(text.encode())
    status = main(["timeline", "model.joblib", "call.wav", "--rttm", "call.rttm"])
    assert (status, Path("call.rttm").read_text()) == ((0, "") if is_replaced else (2, text))


@pytest.mark.filterwarnings("ignore::skspeaker.EnrolmentWarning")
def test_timeline_gives_agent_name_to_under_5_percent_of_caller_speech(speech_directory):
    paths, y, columns = load_manifest(speech_directory / "one_room/manifest.csv", return_columns=True)
    paths, is_test = np.array(paths), columns["role"] == "test"
    named_seconds = caller_seconds = n_agents_found = 0
    pairs = np.random.default_rng(0).permutation(np.intersect1d(y[is_test], y[~is_test]))[:20].reshape(-1, 2)
    for agent, caller in pairs:
        enrollment = [(load_audio(path, 8000), 8000) for path in paths[~is_test & (y == agent)]]
        model = SpeakerVerifier().enroll(enrollment, "agent", strict=False)
        turn_paths = zip(paths[is_test & (y == agent)], paths[is_test & (y == caller)], strict=False)
        turns = [load_audio(path, 8000) for pair in turn_paths for path in pair]
        is_caller = (np.arange(len(turns)) % 2 == 1).repeat(list(map(len, turns)))
        spans = model.timeline((np.concatenate(turns), 8000))
        n_agents_found += "agent" in get_names(spans)
        for start, stop, name, _ in spans:
            seconds = is_caller[round(start * 8000) : round(stop * 8000)].sum() / 8000
            caller_seconds += seconds
            named_seconds += seconds * (name == "agent")
    assert named_seconds / caller_seconds < 0.05
    assert n_agents_found >= 0.8 * len(pairs)


@pytest.mark.parametrize(("impostor_z", "gain"), [(-1.2, 0.7), (-0.3, 0), (0.4, 0), (0.9, -0.4), (-9, 1.5)])
def test_find_matches_subtracts_the_mean_score_of_other_clusters(impostor_z, gain):
    # Two clusters of ada, four of bo, whose mean has a standard error of 0.5, and one without a score.
    z_scores = np.array([[3, 0], [2, 0], *[[impostor_z, 5]] * 4, [np.nan, np.nan]])
    first, second, *_, last = find_matches(z_scores - norm.isf(0.01), np.array(["ada", "bo"]), 0.01)
    assert (first.name, second.name, last.name) == ("ada", "ada", None)
    assert_allclose([first.margin, second.margin], np.array([3, 2]) + gain - norm.isf(0.01))


def test_timeline_on_real_speech_matches_oracle_segmentation(speech_directory):
    paths, y, columns = load_manifest(speech_directory / "one_room/manifest.csv", return_columns=True)
    paths, names, is_test = np.array(paths), np.unique(y), columns["role"] == "test"
    is_enrolled = ~is_test & np.isin(y, names[:12])
    model = SpeakerVerifier().fit(paths[is_enrolled].tolist(), y[is_enrolled])
    indices = np.random.default_rng(0).permutation(np.flatnonzero(is_test & np.isin(y, names[8:14])))
    turns = [load_audio(path) for path in paths[indices]]
    midpoints = (np.cumsum(list(map(len, turns))) - [len(turn) / 2 for turn in turns]) / SAMPLE_RATE
    spans = model.timeline((np.concatenate(turns), SAMPLE_RATE))
    predicted = [spans[np.searchsorted([span.start for span in spans], time) - 1].name for time in midpoints]
    expected = np.where(np.isin(y[indices], model.classes_), y[indices], None)
    oracle_predicted = model.identify([(turn, SAMPLE_RATE) for turn in turns])  # with oracle segmentation
    assert (
        np.sum(np.array(predicted, object) == expected)
        >= np.sum(oracle_predicted == expected)
        > len(turns) / 2
    )


def test_timeline_separates_speakers_with_one_short_turn(speech_directory):
    readers = sorted(path for path in (speech_directory / "read").iterdir() if path.is_dir())
    ada, bo, unknown = (sorted(reader.glob("*.flac")) for reader in readers[:3])
    model = SpeakerVerifier().enroll(ada[:3], "ada").enroll(bo[:3], "bo")
    samples = np.concatenate([load_audio(paths[3]) for paths in (ada, bo, unknown)])
    assert get_names(model.timeline((samples, SAMPLE_RATE))) == ["ada", "bo", None]
