"""The ``skspeaker`` command: output, exit status and model file handling."""

import errno
import io
import json
import os
import re
import shutil
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile

from skspeaker import SpeakerVerifier, SubbandMFCC, VoiceEmbedding
from skspeaker.cli import main
from skspeaker.datasets import make_speakers
from tests.audio_support import encode_video

NAMES = ["007", "ada", "José"]
TARGET, IMPOSTOR = "new/1_4.wav", "new/3_4.wav"
NEW_SPEAKER_FILES = [f"new/3_{utterance_index}.wav" for utterance_index in range(4)]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """`corpus/` has three speakers in two sessions. `new/` has all utterances of those and of an impostor."""
    root = tmp_path_factory.mktemp("cli")
    for index, (samples, rate) in enumerate(make_speakers(4, 5, duration=0.8, phrase=0)[0]):
        speaker, utterance_index = divmod(index, 5)
        paths = [root / "new" / f"{speaker}_{utterance_index}.wav"]
        if speaker < 3 and utterance_index < 4:
            paths.append(
                root / "corpus" / NAMES[speaker] / f"day{utterance_index // 2}" / f"{utterance_index}.wav"
            )
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples, rate)
    assert main(["fit", str(root / "corpus"), str(root / "model")]) == 0
    return root


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "work"))


@pytest.fixture
def run_command(capsys):
    def run_command(*argv):
        capsys.readouterr()
        return main(argv), *capsys.readouterr()

    return run_command


@pytest.fixture
def fit_calls(monkeypatch):
    """The keyword arguments of each call to fit."""
    calls, fit = [], SpeakerVerifier.fit

    def record_fit(self, X, y, groups=None, background=None):
        calls.append({"groups": groups, "background": background})
        return fit(self, X, y, groups, background)

    monkeypatch.setattr(SpeakerVerifier, "fit", record_fit)
    return calls


def load_enrolled_names(path="model"):
    return joblib.load(path).classes_.tolist()


def mask_llrs(text):
    return re.sub(r"\(log-likelihood ratio [+-][\d.]+, threshold [+-][\d.]+\)", "<LLR>", text)


@pytest.mark.parametrize("file", [TARGET, IMPOSTOR])
@pytest.mark.parametrize(
    "command",
    [
        "verify model ada {}",
        "identify model {}",
        "compare new/1_0.wav {}",
        "listen model --sample-rate 16000",
    ],
)
def test_commands_print_llr_and_threshold_on_one_scale(run_command, monkeypatch, command, file):
    outputs, samples = [], soundfile.read(file, dtype="int16")[0].tobytes()
    for options in [], ["--json"]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(samples)))
        outputs.append(run_command(*command.format(file).split(), *options)[1])
    text, record = outputs[0], json.loads(outputs[1])
    (record,) = record.get("results", [record])
    llr, threshold = record["llr"], record["llr_threshold"]
    assert f"(log-likelihood ratio {llr:+.2f}, threshold {threshold:+.2f})" in text
    assert record["accepted"] == (llr > threshold)


def test_identify_threshold_equals_verify_threshold_at_corrected_far(run_command):
    def get_expected_threshold(false_accept_rate):
        model = joblib.load("model").set_operating_point(false_accept_rate)
        return pytest.approx(model.to_llr(np.zeros(())), abs=1e-4)

    record = json.loads(run_command("verify", "model", "ada", TARGET, "--json")[1])
    assert record["llr_threshold"] == get_expected_threshold(0.01)
    records = json.loads(run_command("identify", "model", TARGET, "missing.wav", "--json")[1])["results"]
    assert [record["llr_threshold"] for record in records] == [get_expected_threshold(0.01 / 3), None]


@pytest.mark.parametrize(
    "command", ["verify model ada {}", "identify model {}", "listen model --sample-rate 16000"]
)
def test_false_accept_rate_option_overrides_model_for_one_run(run_command, monkeypatch, command):
    def run_json(*options):
        samples = soundfile.read(IMPOSTOR, dtype="int16")[0].tobytes()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(samples)))
        return run_command(*command.format(IMPOSTOR).split(), "--json", *options)

    original_bytes, default = Path("model").read_bytes(), run_json()
    overridden = run_json("--false-accept-rate", "0.0001")
    assert Path("model").read_bytes() == original_bytes
    joblib.load("model").set_params(false_accept_rate=0.0001).save("model")
    assert overridden == run_json()
    assert overridden != default


def test_verify_false_accept_rate_option_changes_decision(run_command):
    assert run_command("verify", "model", "ada", TARGET)[0] == 0
    assert run_command("verify", "model", "ada", TARGET, "--false-accept-rate", "1e-300")[0] == 1


def test_info_lists_settings_and_speakers(run_command):
    joblib.load("model").set_params(false_accept_rate=0.002).save("model")
    model = joblib.load("model")
    status, out, err = run_command("info", "model")
    assert (status, err) == (0, "")
    assert {"  false_accept_rate: 0.002", "  passphrase: False", "  embedding: (default)"} < {
        *out.split("\n")
    }
    assert out.endswith("\n3 speakers:\n  007\n  José\n  ada\n")
    assert json.loads(run_command("info", "model", "--json")[1]) == {
        "settings": model.get_params(deep=False),
        "calibration": None,
        "speakers": sorted(NAMES),
    }


def test_info_converts_settings_to_strict_json(run_command):
    model = SpeakerVerifier(embedding=VoiceEmbedding(), max_duration=np.inf, unknown_label=np.int64(-2))
    model.enroll(NEW_SPEAKER_FILES, 7).set_params(reference=Path("others")).save("other")
    record = json.loads(run_command("info", "other", "--json")[1], parse_constant=pytest.fail)
    expected = {
        "embedding": "VoiceEmbedding()",
        "max_duration": "inf",
        "unknown_label": -2,
        "reference": "others",
    }
    assert record["settings"].items() > expected.items()
    assert record["speakers"] == [7]


def test_info_escapes_names_and_reports_empty_model(run_command):
    model = SpeakerVerifier().enroll(NEW_SPEAKER_FILES, "a\x1b[2J\nb")
    model.save("other")
    assert run_command("info", "other")[1].endswith("\n1 speaker:\n  a\\x1b[2J\\nb\n")
    model.remove(model.classes_[0]).save("other")
    assert run_command("info", "other")[1].endswith("\n0 speakers.\n")


def test_info_does_not_need_network_file(run_command):
    path = Path(__file__).parents[1] / "compatibility/saved/format-3/SpeakerVerifier-network.joblib"
    model, *_ = joblib.load(path)
    model.save("other")
    status, out, _ = run_command("info", "other")
    assert not Path("tiny.onnx").exists()
    assert status == 0
    assert "  embedding: tiny.onnx\n" in out


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_verify_explains_swapped_arguments(run_command, suffix):
    soundfile.write(file := f"door.{suffix}", *soundfile.read(TARGET))
    assert run_command("verify", file, "ada", "model") == (
        2,
        "",
        f"skspeaker: {file} cannot be read as a model: it is another kind of file. "
        "The first argument must be the model.\n",
    )
    assert f"'{file}' is not enrolled" in run_command("verify", "model", file, "ada")[2]
    assert "no model at ada" in run_command("verify", "ada", "model", file)[2]


@pytest.mark.parametrize("compress", [0, 3])
def test_verify_requests_upgrade_for_later_format(run_command, monkeypatch, compress):
    with monkeypatch.context() as patch:
        patch.setattr("skspeaker._estimator.FORMAT_VERSION", 99)
        joblib.dump(SpeakerVerifier(), "later", compress=compress)
    assert "Upgrade skspeaker" in run_command("verify", "later", "ada", TARGET)[2]


def test_verify_and_identify_report_decisions(run_command):
    status, out, err = run_command("verify", "model", "ada", TARGET)
    assert (status, err) == (0, "")
    assert "accepted as ada" in out
    status, out, _ = run_command("verify", "model", "ada", IMPOSTOR, "--json")
    assert (status, json.loads(out)["accepted"]) == (1, False)
    status, out, err = run_command("identify", "model", TARGET, "new/0_4.wav")
    assert (status, mask_llrs(out), err) == (0, f"{TARGET}: ada <LLR>\nnew/0_4.wav: 007 <LLR>\n", "")
    status, out, _ = run_command("identify", "--json", "model", TARGET, IMPOSTOR)
    assert (status, [record["name"] for record in json.loads(out)["results"]]) == (1, ["ada", None])


def test_enroll_and_remove_update_model(run_command):
    assert run_command("enroll", "model", "7", *NEW_SPEAKER_FILES[:2])[0] == 0
    status, _, err = run_command("enroll", "model", "7", TARGET)
    assert status == 2
    assert "--add or --replace" in err
    assert run_command("enroll", "model", "7", *NEW_SPEAKER_FILES[2:], "--add")[0] == 0
    assert run_command("verify", "model", "7", IMPOSTOR)[0] == 0
    assert run_command("enroll", "model", "7", "new/0_0.wav", "--replace")[0] == 0
    assert run_command("verify", "model", "7", IMPOSTOR)[0] == 1
    assert run_command("remove", "model", "007") == (0, "Removed 007.\n", "")
    assert run_command("remove", "model", unicodedata.normalize("NFD", "José"))[0] == 0
    assert load_enrolled_names() == ["7", "ada"]


def test_commands_parse_integer_labels(run_command):
    SpeakerVerifier().fit([f"new/1_{utterance_index}.wav" for utterance_index in range(4)], [7] * 4).save(
        "model"
    )
    assert run_command("verify", "model", "007", TARGET)[0] == 0
    assert run_command("enroll", "model", "0", *NEW_SPEAKER_FILES)[0] == 0
    status, out, _ = run_command("identify", "model", IMPOSTOR)
    assert (status, mask_llrs(out)) == (0, f"{IMPOSTOR}: 0 <LLR>\n")
    assert "labels are integers" in run_command("enroll", "model", "bo", TARGET)[2]
    assert run_command("remove", "model", "7")[0] == 0
    assert load_enrolled_names() == [0]


def test_fit_forwards_options(run_command, fit_calls):
    options = ["--passphrase", "--false-accept-rate", "0.001", "--background", "new", "--json"]
    status, out, _ = run_command("fit", "corpus", "other", *options)
    assert (status, json.loads(out)) == (0, {"speakers": sorted(NAMES), "n_recordings": 12})
    model = joblib.load("other")
    assert (model.passphrase, model.false_accept_rate) == (True, 0.001)
    assert (len(set(fit_calls[0]["groups"])), len(fit_calls[0]["background"])) == (6, 20)


def test_fit_accepts_manifest(run_command, fit_calls):
    rows = [f"{file};007;{day}" for file, day in zip(NEW_SPEAKER_FILES, "aabb", strict=True)]
    Path("list.csv").write_text("\n".join(["path;speaker;session", *rows]))
    assert run_command("fit", "list.csv", "other")[0] == 0
    assert (load_enrolled_names("other"), fit_calls[0]["groups"].tolist()) == (["007"], list("aabb"))


def test_fit_requires_overwrite_for_existing_model(run_command):
    run_command("enroll", "model", "bo", *NEW_SPEAKER_FILES)
    status, _, err = run_command("fit", "corpus", "model")
    assert (status, "--overwrite" in err, "bo" in load_enrolled_names()) == (2, True, True)
    assert run_command("fit", "corpus", "model", "--overwrite")[0] == 0
    assert load_enrolled_names() == sorted(NAMES)


def test_evaluate_with_and_without_sessions(run_command):
    report = json.loads(run_command("evaluate", "corpus", "--json")[1])
    assert (report["n_recordings"], report["has_sessions"]) == (12, True)
    assert report["unseen"]["eer"] < 0.5
    for file in list(Path("corpus").glob("*/*/*.wav")):
        file.rename(file.parents[1] / file.name)
    status, out, _ = run_command("evaluate", "corpus")
    assert (status, "Equal error rate" in out, "No sessions" in out) == (0, True, True)


def test_score_writes_llrs_in_kaldi_format(run_command):
    Path("new/trials").write_text("1_0 1_4.wav\n1_0 3_4.wav\n")
    expected = joblib.load("model").compare("new/1_0.wav", [TARGET, IMPOSTOR])
    status, out, err = run_command("score", "model", "new/trials")
    enroll, test, llrs = zip(*map(str.split, out.splitlines()), strict=True)
    assert (status, err, enroll, test) == (0, "", ("1_0", "1_0"), ("1_4.wav", "3_4.wav"))
    assert list(map(float, llrs)) == pytest.approx(expected, abs=1e-3)
    assert run_command("score", "model", "new/trials", "--output", "scores")[:2] == (
        0,
        "Scored 2 trials in scores.\n",
    )
    assert Path("scores").read_text() == out
    for output in "model", "new/trials", "no/scores":
        assert "Cannot write" in run_command("score", "model", "new/trials", "--output", output)[2]


@pytest.mark.parametrize(
    ("trial", "options", "output"),
    [
        ("1_0 1_4.wav", ["--recordings=new"], "new/1_0.wav"),
        ("1_0 1_4:a", ["--recordings=new"], TARGET),
        ("ada u1", ["--recordings=.", "--enrolled"], TARGET),
        ("ada u1", ["--recordings=.", "--enrolled"], "wav.scp"),
    ],
)
def test_score_overwrite_preserves_inputs_of_trial_list(run_command, trial, options, output):
    Path("wav.scp").write_text(f"u1 {TARGET}")
    Path("utt2spk").write_text("u1 u1")
    Path("trials").write_text(trial)
    original = Path(output).read_bytes()
    status, _, err = run_command("score", "model", "trials", *options, "--overwrite", "--output", output)
    assert (status, "reads it as an input" in err, Path(output).read_bytes()) == (2, True, original)
    assert run_command("score", "model", "trials", *options, "--overwrite", "--output", IMPOSTOR)[0] == 0


def test_score_enrolled_reads_kaldi_directory(run_command):
    Path("data").mkdir()
    Path("data/wav.scp").write_text(f"u1 sox {TARGET} -t wav - |")
    Path("data/utt2spk").write_text("u1 u1")
    Path("trials").write_text("ada u1 tgt")
    assert "--enrolled" in run_command("score", "model", "trials", "--recordings", "data")[2]
    out = run_command("score", "model", "trials", "--recordings", "data", "--enrolled", "--json")[1]
    expected = joblib.load("model").score_samples(TARGET)[load_enrolled_names().index("ada")]
    assert json.loads(out) == {
        "scores": [{"enroll": "ada", "test": "u1", "llr": pytest.approx(expected, abs=1e-3)}]
    }


def test_commands_match_nfd_label_enrolled_from_python(run_command):
    decomposed_name = unicodedata.normalize("NFD", "Zoë")
    joblib.load("model").enroll(NEW_SPEAKER_FILES, decomposed_name).save("model")
    assert run_command("verify", "model", "Zoë", IMPOSTOR)[0] == 0
    assert "--add or --replace" in run_command("enroll", "model", "Zoë", IMPOSTOR)[2]


def test_recording_commands_select_track(run_command):
    tracks = [[(0, soundfile.read(file)[0])] for file in (IMPOSTOR, TARGET)]
    Path("call.mkv").write_bytes(encode_video("matroska", "flac", tracks))
    assert [run_command("verify", "model", "ada", "call.mkv", "--track", n)[0] for n in "012"] == [1, 0, 2]
    for command in [
        ("identify", "model", "call.mkv"),
        ("timeline", "model", "call.mkv"),
        ("compare", "call.mkv", "call.mkv"),
        ("enroll", "model", "ada", "call.mkv", "--add"),
    ]:
        assert "track=2 is out of range" in "".join(run_command(*command, "--track", "2")[1:])
        assert run_command(*command, "--track", "1")[0] == 0


def test_verify_selects_channel(run_command):
    soundfile.write("call.wav", np.c_[soundfile.read(IMPOSTOR)[0], soundfile.read(TARGET)[0]], 16000)
    assert [run_command("verify", "model", "ada", "call.wav", "--channel", n)[0] for n in "012"] == [1, 0, 2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("verify model ada", "FILE"),
        (f"verify model nobody {TARGET}", "'nobody' is not enrolled"),
        ("verify model ada missing.wav", "missing.wav: it cannot be read"),
        (f"verify missing ada {TARGET}", "no model at missing"),
        (f"verify {TARGET} ada {TARGET}", "cannot be read as a model"),
        (f"enroll no/model bo {TARGET}", "existing directory"),
        ("remove model nobody", "'nobody' is not enrolled"),
        ("fit missing other", "no directory or CSV file at missing"),
        (f"audit {TARGET}", "is a single recording; expected a directory"),
        ("fit new other", "is not in a speaker directory"),
        ("fit corpus no/model", "existing directory"),
        ("fit corpus model --overwrite --false-accept-rate 5", "false_accept_rate"),
        (f"verify model ada {TARGET} --false-accept-rate 0", "false_accept_rate must be a number in (0, 1)"),
        (f"identify model {TARGET} --false-accept-rate nan", "false_accept_rate must be a number in (0, 1)"),
        (f"identify model {TARGET} --false-accept-rate 1%", "--false-accept-rate: invalid float value"),
        ("info missing", "no model at missing"),
        (f"info {TARGET}", "cannot be read as a model"),
    ],
)
def test_main_reports_error_and_leaves_model_unchanged(run_command, command, message):
    original_bytes = Path("model").read_bytes()
    status, out, err = run_command(*command.split())
    assert (status, out, err.count("Traceback")) == (2, "", 0)
    assert message in err
    status, out, _ = run_command(*command.split(), "--json")
    assert (status, "error" in json.loads(out)) == (2, True)
    assert Path("model").read_bytes() == original_bytes


def test_verify_fails_on_invalid_model_file(run_command):
    Path("truncated").write_bytes(Path("model").read_bytes()[:5000])
    Path("empty").touch()
    joblib.dump(SubbandMFCC(), "foreign")
    joblib.dump(SpeakerVerifier(), "unfitted")
    for file in "truncated", "empty", "foreign", "unfitted":
        status, _, err = run_command("verify", file, "ada", TARGET)
        assert (status, err.startswith(f"skspeaker: {file} ")) == (2, True)


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError, KeyboardInterrupt])
def test_main_returns_error_status_on_unexpected_exception(run_command, monkeypatch, error):
    def raise_error(*args):
        raise error

    monkeypatch.setattr(SpeakerVerifier, "explain", raise_error)
    assert run_command("verify", "model", "ada", TARGET)[:2] == (2, "")


def test_import_leaves_the_sigint_handler_and_gc_unchanged():
    script = (
        "import gc, signal, sys; sys.argv = ['skspeaker']; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); import skspeaker; "
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler and gc.isenabled()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_main_help_with_other_arguments_returns_error_status(run_command):
    assert [run_command(*argv)[0] for argv in (["--help"], ["--version"], ["verify", "-h"])] == [0, 0, 0]
    assert run_command("verify", "model", "--help", IMPOSTOR)[0] == 2


@pytest.mark.parametrize(
    "command", ["fit corpus other", "evaluate corpus", "enroll model bo {}", "identify model {}"]
)
def test_commands_list_all_unusable_recordings(run_command, command):
    unusable_files = ["corpus/007/day0/silent.wav", "corpus/ada/day1/page.wav"]
    soundfile.write(unusable_files[0], np.zeros(16000), 16000)
    Path(unusable_files[1]).write_text("<html>")
    status, out, err = run_command(*command.format(" ".join([TARGET, *unusable_files])).split(), "--json")
    assert status == 2
    assert sorted(Path(record["file"]).name for record in json.loads(out)["unusable"]) == [
        "page.wav",
        "silent.wav",
    ]
    assert len(err.splitlines()) == 3
    assert (load_enrolled_names(), Path("other").exists()) == (sorted(NAMES), False)


def test_commands_escape_control_characters(run_command):
    name = "bo\x1b[2J\r\n\x9b\u202e"
    commands = [
        ["enroll", "model", name, *NEW_SPEAKER_FILES],
        ["identify", "model", IMPOSTOR],
        ["verify", "model", name, name],
        ["remove", "model", name, name],
        ["remove", "model", name],
    ]
    for argv in commands:
        text = "".join(run_command(*argv)[1:])
        assert r"bo\x1b[2J\r\n\x9b\u202e" in text
        assert text.replace("\n", "").isprintable()


def test_commands_serialize_concurrent_updates():
    Path("link").symlink_to("model")
    commands = [["enroll", ["model", "link"][n % 2], f"new{n}", *NEW_SPEAKER_FILES] for n in range(4)]
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(main, [*commands, ["remove", "model", "ada"]])) == [0] * 5
    assert load_enrolled_names() == ["007", "José", "new0", "new1", "new2", "new3"]


def test_commands_recover_from_interrupted_save(run_command):
    script = (
        "import os, runpy; os.fsync = lambda _: os._exit(9); "
        "runpy.run_module('skspeaker', run_name='__main__')"
    )
    assert subprocess.run([sys.executable, "-c", script, "remove", "model", "ada"]).returncode == 9
    (temporary_directory,) = Path().glob("*.tmp")
    assert run_command("verify", "model", "ada", TARGET)[0] == 0
    assert temporary_directory.exists()  # a reader cannot distinguish it from that of a running save
    joblib.load("model").remove("ada").save("model")
    assert not list(Path().glob(".model*"))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_main_shows_progress_only_on_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("skspeaker.utils._parallel._PROGRESS_DELAY", 0)
    assert main(["identify", "model", *[TARGET] * 40]) == 0
    assert ("/40 " in stream.getvalue()) == is_terminal
    assert bool(stream.getvalue()) == is_terminal


def test_compare_needs_no_model(run_command):
    status, out, _ = run_command("compare", "new/1_0.wav", TARGET, "--json")
    assert (status, json.loads(out)["llr"]) == (0, SpeakerVerifier().compare("new/1_0.wav", TARGET))
    status, out, _ = run_command("compare", TARGET, IMPOSTOR)
    assert (status, "rejected as the same speaker" in out) == (1, True)
    assert "missing.wav: it cannot be read" in run_command("compare", TARGET, "missing.wav")[2]


def test_enroll_creates_missing_model(run_command):
    assert (run_command("enroll", "other", "bo", "missing.wav")[0], Path("other").exists()) == (2, False)
    assert (
        "Created the model other"
        in run_command("enroll", "other", "bo", *NEW_SPEAKER_FILES, "--passphrase")[1]
    )
    assert run_command("enroll", "other", "ada", TARGET, "--passphrase")[:2] == (
        0,
        "Enrolled ada, given 1 recording.\n",
    )
    assert (load_enrolled_names("other"), joblib.load("other").passphrase) == (["ada", "bo"], True)
    assert (
        "--passphrase only applies to a new model"
        in run_command("enroll", "model", "bo", TARGET, "--passphrase")[2]
    )


def test_enroll_reports_outlier_utterance_and_duplicate_speaker(run_command, speech_directory):
    speaker_files, other_speaker_files = (
        sorted(map(str, (speech_directory / "read" / name).iterdir())) for name in ["1272", "1462"]
    )
    arguments = [*speaker_files[:3], other_speaker_files[0], "--json"]
    run_command("enroll", "model", "cy", *speaker_files[3:6])
    status, out, _ = run_command("enroll", "model", "bo", *arguments)
    (problem,) = json.loads(out)["unusable"]
    assert (status, problem["file"], problem["code"]) == (2, other_speaker_files[0], "another_voice")
    status, out, err = run_command("enroll", "model", "bo", *arguments, "--lenient")
    assert (status, len(json.loads(out)["warnings"])) == (0, 2)
    assert "skspeaker: warning: 'bo' is probably the same speaker as 'cy'" in err


def test_identify_continues_after_unusable_file(run_command):
    # With a single word from a similar speaker, the reason would be too_little_speech.
    soundfile.write(IMPOSTOR, *make_speakers(4, 1, duration=2, phrase=0)[0][3])
    status, out, err = run_command("identify", "model", "missing.wav", TARGET, IMPOSTOR)
    assert mask_llrs(out).splitlines() == [
        "missing.wav: (unusable) unreadable",
        f"{TARGET}: ada <LLR>",
        f"{IMPOSTOR}: (unknown) inconclusive <LLR>",
    ]
    assert (status, "missing.wav: it cannot be read" in err) == (2, True)
    results = json.loads(run_command("identify", "model", "missing.wav", TARGET, "--json")[1])["results"]
    assert [record["reason"] for record in results] == ["unreadable", "accepted"]


def test_enroll_fails_on_embedding_that_differs_from_model(run_command):
    SpeakerVerifier(embedding=VoiceEmbedding()).enroll(TARGET, "ada").save("old")
    status, _, error = run_command("enroll", "old", "bo", IMPOSTOR, "--embedding", "campplus")
    assert (status, load_enrolled_names("old")) == (2, ["ada"])
    assert "only applies to a new model" in error


def test_export_and_import_round_trip(run_command):
    assert [run_command("export", "model", name, f"{name}.voice")[0] for name in ["ada", "007"]] == [0, 0]
    assert sys.platform == "win32" or Path("ada.voice").stat().st_mode & 0o777 == 0o600
    assert "Cannot write" in run_command("export", "model", "ada", "model")[2]
    assert "is not a voiceprint" in run_command("export", "model", "ada", TARGET)[2]
    assert run_command("export", "model", "ada", "ada.voice")[0] == 0
    assert f"{TARGET} cannot be imported" in run_command("import", "other", "ada.voice", TARGET)[2]
    assert run_command("import", "other", "ada.voice", "007.voice")[0] == 0
    assert run_command("verify", "other", "ada", TARGET)[0] == 0
    assert "--replace or --name" in run_command("import", "other", "ada.voice")[2]
    assert run_command("import", "other", "ada.voice", "--name", "bo")[0] == 0
    assert run_command("import", "other", "ada.voice", "--replace")[0] == 0
    assert load_enrolled_names("other") == ["007", "ada", "bo"]


OUTPUT_COMMANDS = [
    "score model new/trials --output out",
    "export model ada out",
    f"timeline model {TARGET} --rttm out",
    *(f"timeline model {TARGET} --plot out.{suffix}" for suffix in ["png", "SVG", "pdf"]),
]


@pytest.mark.parametrize("command", OUTPUT_COMMANDS)
def test_commands_replace_only_output_of_same_kind(run_command, command):
    argv, path = command.split(), Path(command.split()[-1])
    Path("new/trials").write_text("1_0 1_4\n1_0 3_4\n")
    other_files = [Path("model").read_bytes(), Path(TARGET).read_bytes(), b"a b 1\na c 0\n", b"SPEAKER notes"]
    for contents in [*other_files, b"%PDF-1.7 thesis", b"\x89PNG photo", b"x" * 100_000]:
        path.write_bytes(contents)
        status, _, err = run_command(*argv)
        assert (status, "Pass --overwrite" in err, path.read_bytes()) == (2, True, contents)
    assert run_command(*argv, "--overwrite")[0] == 0
    assert path.read_bytes() != contents
    assert run_command(*argv)[0] == 0


@pytest.mark.parametrize("command", OUTPUT_COMMANDS[:4])
def test_commands_preserve_output_on_full_disk(run_command, monkeypatch, command):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("new/trials").write_text("1_0 1_4\n")
    (path := Path(command.split()[-1])).write_text("old")
    expected_paths = set(Path().iterdir())
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    status, _, err = run_command(*command.split(), "--overwrite")
    assert (status, "No space" in err, path.read_text(), set(Path().iterdir())) == (
        2,
        True,
        "old",
        expected_paths,
    )


def test_commands_do_not_replace_inputs(run_command):
    Path("new/trials").write_text("1_0 1_4\n")
    assert "not a score file" in run_command("score", "model", "new/trials", "--output", IMPOSTOR)[2]
    for path in "model", TARGET:
        assert "reads it" in run_command("timeline", "model", TARGET, "--rttm", path, "--overwrite")[2]
    assert (
        "different files" in run_command("timeline", "model", TARGET, "--rttm", "a.svg", "--plot", "a.svg")[2]
    )


def test_score_replaces_long_score_file(run_command):
    Path("new/trials").write_text("1_0 1_4\n")
    Path("scores").write_text("enroll test -1.5e-07\n" * 10_000)
    assert run_command("score", "model", "new/trials", "--output", "scores")[0] == 0
