"""SpeakerDiarizer: its results, its parameters, enrollment from it, tuning, and its command."""

import copy
import json
import pickle
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from skspeaker import (
    Recording,
    Span,
    SpeakerDiarizer,
    SpeakerVerifier,
    UnusableRecording,
    XVector,
    make_der_scorer,
    to_rttm,
)
from skspeaker.cli import main
from skspeaker.datasets import load_rttm
from skspeaker.diarization import _activity, _clustering, _diarizer, _resegmentation
from skspeaker.metrics import diarization_error_rate
from skspeaker.plots import TimelineDisplay
from tests.diarization.test_diarization import SAMPLE_RATE, TURNS, X, get_names, make_conversation
from tests.tiny_network import get_tiny_network_path

matplotlib.use("Agg")

RECORDING, TIMES = make_conversation(0.7)
NAMES = [f"speaker_{index}" for index in (0, 1, 2, 0, 2, 1)]
REFERENCE = [(*times, name) for times, name in zip(TIMES.tolist(), NAMES, strict=True)]


@pytest.fixture(scope="module")
def result():
    return SpeakerDiarizer().diarize(RECORDING, return_embeddings=True)


def make_call(crosstalk_gain):
    """Return two channels, whose speakers overlap from 2 s to 3.2 s."""
    left, right = np.pad(TURNS[0], (0, 2 * SAMPLE_RATE)), np.pad(TURNS[1], (2 * SAMPLE_RATE, 0))
    return np.column_stack([left + crosstalk_gain * right, right + crosstalk_gain * left]), SAMPLE_RATE


def test_diarize_returns_turns_named_by_appearance(result):
    spans, _ = result
    assert get_names(spans) == NAMES
    assert_allclose([span[:2] for span in spans], TIMES, atol=0.3)


def test_diarize_embeddings_match_extractor(result):
    _, embeddings = result
    expected = XVector().transform([(turn, SAMPLE_RATE) for turn in TURNS[:3]])
    cosines = np.array([embeddings[name] for name in NAMES[:3]]) @ expected.T
    assert cosines.argmax(axis=1).tolist() == [0, 1, 2]
    assert cosines.diagonal().min() > 0.85


@pytest.mark.parametrize(
    ("params", "expected"),
    [({"n_speakers": 1}, 1), ({"n_speakers": 5}, 5), ({"max_speakers": 2}, 2), ({"min_speakers": 4}, 4)],
)
def test_diarize_respects_speaker_count(params, expected):
    assert len(set(get_names(SpeakerDiarizer(**params).diarize(RECORDING)))) == expected


def test_diarize_links_speakers_across_blocks(monkeypatch):
    monkeypatch.setattr(_clustering, "_MAX_BLOCK_CHUNKS", 7)
    monkeypatch.setattr(_resegmentation, "_MAX_BLOCK_CHUNKS", 7)
    assert get_names(SpeakerDiarizer(n_jobs=2).diarize(RECORDING)) == NAMES


@pytest.mark.parametrize("crosstalk_gain", [0, 0.03])
def test_diarize_retains_overlap_between_channels(crosstalk_gain):
    spans = SpeakerDiarizer().diarize(make_call(crosstalk_gain))
    assert get_names(spans) == NAMES[:2]
    assert_allclose([span[:2] for span in spans], [(0, 3.2), (2, 5.2)], atol=0.3)


@pytest.mark.parametrize(("echo_gain", "delay"), [(0.056, 0.3), (0.1, 0.2)])
def test_diarize_ignores_delayed_echo(echo_gain, delay):
    left, right = np.pad(TURNS[0], (0, 5 * SAMPLE_RATE)), np.pad(TURNS[1], (4 * SAMPLE_RATE, SAMPLE_RATE))
    left += echo_gain * np.roll(right, round(delay * SAMPLE_RATE))
    spans = SpeakerDiarizer().diarize((np.column_stack([left, right]), SAMPLE_RATE))
    assert get_names(spans) == NAMES[:2]
    assert_allclose([span[:2] for span in spans], [(0, 3.2), (4, 7.2)], atol=0.15)


def test_diarize_numbers_speakers_and_embeddings_by_final_turns(result, monkeypatch):
    def permute_labels(*args):
        return [
            np.where(labels < 0, labels, (labels + 1) % 3)
            for labels in _resegmentation.resegment_frames(*args)
        ]

    monkeypatch.setattr(_diarizer, "resegment_frames", permute_labels)
    spans, embeddings = SpeakerDiarizer().diarize(RECORDING, return_embeddings=True)
    assert get_names(spans) == NAMES
    assert list(embeddings) == NAMES[:3]
    assert_allclose(list(embeddings.values()), list(result[1].values()), atol=1e-5)


@pytest.mark.parametrize(("max_pause", "expected"), [(0.5, 2), (3, 1)])
def test_diarize_splits_spans_at_max_pause(max_pause, expected):
    samples = np.concatenate([X[0][0], np.zeros(round(1.5 * SAMPLE_RATE)), X[1][0]])
    assert len(SpeakerDiarizer(1, max_pause=max_pause).diarize((samples, SAMPLE_RATE))) == expected


@pytest.mark.parametrize(("speech_threshold", "expected"), [(0.5, 1), (0.7, 0)])
def test_diarize_applies_speech_threshold(monkeypatch, speech_threshold, expected):
    compute = _activity.compute_any_speech_probabilities
    monkeypatch.setattr(_activity, compute.__name__, lambda mel_powers: 0.6 * compute(mel_powers))
    assert len(SpeakerDiarizer(speech_threshold=speech_threshold).diarize(X[0])) == expected


@pytest.mark.parametrize("detect_overlap", [True, False])
def test_diarize_assigns_overlap_within_channel(monkeypatch, detect_overlap):
    probabilities = np.where(abs(np.arange(320) - 160) < 25, 1.0, 0.0)
    monkeypatch.setattr(_activity, "compute_overlap_probabilities", lambda *_: probabilities)
    diarizer = SpeakerDiarizer(2, detect_overlap=detect_overlap)
    first, *_, last = diarizer.diarize((np.concatenate(TURNS[:2]), SAMPLE_RATE))
    assert (first.stop > last.start) == detect_overlap


@pytest.mark.parametrize("n_samples", [10, 3 * SAMPLE_RATE])
def test_diarize_without_speech_is_empty(n_samples):
    diarizer = SpeakerDiarizer(2, sample_rate=SAMPLE_RATE)
    assert diarizer.diarize(np.zeros(n_samples), return_embeddings=True) == ([], {})


def test_diarize_with_network_needs_no_reference_speech(monkeypatch):
    monkeypatch.delattr("skspeaker.calibration._system.ReferenceSpeech")
    spans = SpeakerDiarizer(2, embedding=get_tiny_network_path()).diarize(make_call(0))
    assert get_names(spans) == NAMES[:2]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_speakers": 0}, "n_speakers must be"),
        ({"min_speakers": 3, "max_speakers": 2}, "min_speakers=3, max_speakers=2"),
        ({"n_speakers": 3, "max_speakers": 2}, "n_speakers <= max_speakers"),
        ({"min_similarity": 2}, "min_similarity"),
        ({"speech_threshold": 1}, "speech_threshold"),
        ({"max_pause": -1}, "max_pause"),
        ({"max_duration": -1}, "max_duration must be"),
        ({"sample_rate": 3}, "sample_rate must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"detect_overlap": "no"}, "detect_overlap must be"),
        ({"embedding": 3}, "embedding must be"),
    ],
)
def test_fit_and_diarize_raise_on_invalid_parameter(params, message):
    with pytest.raises(ValueError, match=message):
        SpeakerDiarizer(**params).diarize(RECORDING)
    with pytest.raises(ValueError, match=message):
        SpeakerDiarizer(**params).fit()


def test_run_stages_checks_parameters():
    with pytest.raises(ValueError, match="n_speakers must be"):
        _diarizer.run_stages(SpeakerDiarizer(0), RECORDING, [])


def test_predict_names_unusable_recording():
    with pytest.raises(UnusableRecording, match=r"Recording 1 \(missing\.wav\)"):
        SpeakerDiarizer().predict([X[0], "missing.wav"])


def test_extracted_utterances_enroll_speaker(result):
    spans, _ = result
    model = SpeakerVerifier().enroll(
        SpeakerDiarizer().extract_utterances(RECORDING, spans, "speaker_1"), "bo"
    )
    assert model.identify([X[0], X[13], X[26]]).tolist() == [None, "bo", None]
    with pytest.raises(ValueError, match=r"'ada' has no span.*speaker_2"):
        SpeakerDiarizer().extract_utterances(RECORDING, spans, "ada")


@pytest.mark.parametrize(("is_mono", "n_overlapped"), [(True, round(1.2 * SAMPLE_RATE)), (False, 0)])
def test_extract_utterances_excludes_only_overlap_within_channel(is_mono, n_overlapped):
    spans = [Span(0, 3.2, "ada", 0), Span(2, 5.2, None, 0, unknown_index=0)]
    call, _ = make_call(0)
    recording = Recording((call.sum(axis=1) if is_mono else call, SAMPLE_RATE), start=1)
    [(samples, _)] = SpeakerDiarizer().extract_utterances(recording, spans, "unknown_0")
    assert_allclose(samples, TURNS[1][n_overlapped:], atol=1e-6)


def test_extract_utterances_drops_mislabeled_turn_and_retains_turn_boundaries():
    turns = [TURNS[0], TURNS[1], TURNS[3], np.concatenate([samples for samples, _ in X[:4]])]
    recording = np.concatenate([np.pad(turn, (0, round(0.8 * SAMPLE_RATE))) for turn in turns]), SAMPLE_RATE
    segments = [(4 * index, 4 * index + 3.2, "ada") for index in range(4)]
    utterances = SpeakerDiarizer().extract_utterances(recording, segments, "ada")
    assert_allclose([samples for samples, _ in utterances], [turns[0], *turns[2:]], atol=1e-6)


def test_extract_utterances_adds_short_turns_to_few_long_ones():
    recording = np.concatenate(TURNS[:2]), SAMPLE_RATE
    segments = [(0, 1, "ada"), (2, 2.8, "ada"), (4, 4.6, "ada")]
    utterances = SpeakerDiarizer().extract_utterances(recording, segments, "ada")
    assert sum(len(samples) for samples, _ in utterances) == round(2.4 * SAMPLE_RATE)


@pytest.mark.parametrize(
    ("name", "speaker"), [("ami_EN2003a_array_420", "speaker_0"), ("ami_EN2001a_array_2775", "speaker_2")]
)
@pytest.mark.filterwarnings("ignore::skspeaker.EnrolmentWarning")
def test_extracted_utterances_of_meeting_can_be_enrolled(speech_directory, name, speaker):
    if not (path := speech_directory.parent / "meetings" / f"{name}.flac").is_file():
        pytest.skip("the meetings directory is missing")
    utterances = SpeakerDiarizer().extract_utterances(path, SpeakerDiarizer().diarize(path), speaker)
    assert SpeakerVerifier().enroll(utterances, "ada").classes_.tolist() == ["ada"]


def test_score_takes_rttm_dict_and_scores_only_excerpt():
    diarizer, excerpt = SpeakerDiarizer(), Recording(RECORDING, start=4, stop=8)
    expected = -diarization_error_rate(REFERENCE, diarizer.diarize(excerpt), uem=[(4, 8)])
    assert diarizer.score([excerpt], [{"call": REFERENCE}]) == expected > -0.2
    assert diarizer.score([(np.zeros(10), SAMPLE_RATE)], [{}]) == 0
    with pytest.raises(ValueError, match=r"y\[0\] is a dict of 2 recordings"):
        diarizer.score([excerpt], [{"call": REFERENCE, "meeting": REFERENCE}])


def test_rttm_and_plot_take_plain_segments():
    segments = [(0, 1.5, "ada"), [2, 3, None]]
    assert to_rttm(segments, "call") == to_rttm([Span(*segment, 0) for segment in segments], "call")
    assert list(TimelineDisplay(segments).plot().bars_) == ["ada", None]
    with pytest.raises(ValueError, match=r"'call'; expected \(start, stop, name"):
        to_rttm({"call": segments}, "call")
    for start in 3, np.nan:
        with pytest.raises(ValueError, match=f"start={start} and stop=1"):
            to_rttm([(start, 1, "ada")], "call")


def test_grid_search_selects_parameter_by_der(result):
    scorer = make_der_scorer(collar=0.25)
    search = GridSearchCV(SpeakerDiarizer(), {"max_speakers": [1, None]}, scoring=scorer, cv=[([0], [1])])
    search.fit([RECORDING] * 2, [REFERENCE] * 2)
    assert search.best_params_ == {"max_speakers": None}
    assert search.best_score_ == pytest.approx(-diarization_error_rate(REFERENCE, result[0], collar=0.25))
    assert pickle.loads(pickle.dumps(search)).scoring.collar == 0.25
    with pytest.raises(ValueError, match="2 references; expected 1"):
        SpeakerDiarizer().score([RECORDING], [REFERENCE] * 2)


def test_timeline_distinguishes_unknown_speakers_in_rttm_der_and_plot():
    spans = SpeakerVerifier().enroll(X[:5], "ada").timeline(RECORDING)
    labels = [line.split()[7] for line in to_rttm(spans, "call").splitlines()]
    assert labels == ["ada", "unknown_0", "unknown_1", "ada", "unknown_1", "unknown_0"]
    assert (
        diarization_error_rate([(*span[:2], label) for span, label in zip(spans, labels, strict=True)], spans)
        == 0
    )
    display = TimelineDisplay(spans).plot()
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == [
        "ada",
        "(unknown_0)",
        "(unknown_1)",
    ]
    rows = [path.get_extents().intervaly.mean() for path in display.bars_[None].get_paths()]
    assert_allclose(rows, [1, 2, 2, 1])


def test_span_copies_retain_unknown_index():
    span = Span(0.0, 1.0, None, -2.0, unknown_index=3)
    for copied in pickle.loads(pickle.dumps(span)), span._replace(llr=-2.0), copy.replace(span, llr=-2.0):
        assert (tuple(copied), copied.unknown_index) == ((0.0, 1.0, None, -2.0), 3)


def test_diarize_command_outputs_json_rttm_and_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("call.wav", *RECORDING)
    assert main(["diarize", "call.wav", "--json", "--rttm", "call.rttm", "--plot", "call.png"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert (output["n_speakers"], [span["name"] for span in output["spans"]]) == (3, NAMES)
    assert get_names(load_rttm("call.rttm")["call"]) == NAMES
    assert Path("call.png").read_bytes().startswith(b"\x89PNG")
    assert main(["diarize", "call.wav", "--speakers", "1"]) == 0
    assert "speaker_1" not in capsys.readouterr().out
    for options, message in [
        ("--rttm call.wav", "reads it"),
        ("--speakers 0", "--speakers must"),
        ("--min-speakers 0", "--min-speakers must"),
        ("--speakers 3 --max-speakers 2", "--speakers must not exceed --max-speakers; got 3 and 2"),
        ("--max-duration -1", "--max-duration must"),
        ("--max-duration 5", "call.wav is longer than 5 s. Pass a higher --max-duration."),
    ]:
        assert main(["diarize", "call.wav", *options.split()]) == 2
        assert message in capsys.readouterr().err


def test_diarize_command_replaces_rttm_only_with_overwrite(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("call.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    (path := Path("call.rttm")).write_text(reference := to_rttm([Span(0, 1, "speaker_0", 0)], "call"))
    assert main(["diarize", "call.wav", "--rttm", "call.rttm"]) == 2
    assert "Pass --overwrite" in capsys.readouterr().err
    assert path.read_text() == reference
    assert main(["diarize", "call.wav", "--rttm", "call.rttm", "--overwrite"]) == 0
    assert not path.read_text()
