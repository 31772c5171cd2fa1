import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skspeaker import CovarianceVerifier, Recording, SpeakerVerifier, SubbandMFCC
from skspeaker.base import as_verifier
from skspeaker.datasets import _trials, load_trials, make_speakers, save_scores, score_trial_list


@pytest.fixture
def parse_trials(tmp_path):
    def parse_trials(text):
        (tmp_path / "trials").write_bytes(text.encode())
        return load_trials(tmp_path / "trials")

    return parse_trials


@pytest.mark.parametrize(
    "text",
    [
        "007 a target\n007 b nontarget\n7 a nontarget\n",
        "1 007 a\n0 007 b\n0 7 a",
        "\ufeff\r\n007\ta\tTarget\r\n\t\t\r\n007\tb\tNONTARGET\r\n7\ta\tnontarget\r\n\r\n",
        " 007  a\t1 \r007 b 0\r7 a 0\r",
        ';;\n"1";"007";"a";\n0; 007 ;b;\n;;\n0;7;a;\n',
        "Enroll,Test,Target\n007,a,TRUE\n007,b,FALSE\n7,a,FALSE\n",
        ",enroll,note,test,label\n0,007,,a,1\n1,007,noisy,b,0\n2,7,,a,0\n",
        "007 a tgt\n007 b imp\n7 a IMP\n",
        "enrollment_wav,test_wav,label\n007,a,target\n007,b,imposter\n7,a,imposter\n",
        "enroll test speaker_id label\n007 a x 1\n007 b x 0\n7 a y 0\n",
        'enroll\ttest\tlabel\tnote\n007\ta\t1\t"so\n007\tb\t0\tit\n7\ta\t0\tgoes"\n',
        "enroll test channel label\n007 a tel 1\n007 b mic 0\n7 a tel 0\n",
        "007\u3000a 1\n007\u00a0b 0\n7 a 0\n",
        "test label enroll\na 1 007\nb 0 007\na 0 7\n",
        "Door trials,,\nExported on May 3, 2026\n\nenroll,test,label\n007,a,1\n007,b,0\n7,a,0\n",
        "Speaker test\nenroll test label\n007 a 1\n007 b 0\n7 a 0\n",
        "Speaker verification test\nMay\nenroll;test;label\n007;a;1\n007;b;0\n7;a;0\n",
        "sep=;\r\nTrials\r\nenroll;test;label\r\n007;a;1\r\n007;b;0\r\n7;a;0\r\n",
        '"sep=,"\n1,007,a\n0,007,b\n0,7,a\n',
        "sep=\t\n007\ta\t1\n007\tb\t0\n7\ta\t0\n",
    ],
)
def test_load_trials_accepts_labeled_formats(parse_trials, text):
    trials = parse_trials(text)
    assert (trials.enroll_names, trials.test_names) == (["007", "7"], ["a", "b"])
    assert (trials.enroll_index.tolist(), trials.test_index.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert trials.y_true.tolist() == [True, False, False]
    assert [array.dtype for array in trials[2:]] == [np.int32, np.int32, bool]


@pytest.mark.parametrize(
    "text",
    ["007 a\n7 b\n", "007,a\n7,b", "test;enroll\na;007\nb;7", "model-id evaluation-file-id\n007 a\n7 b"],
)
def test_load_trials_accepts_unlabeled_formats(parse_trials, text):
    trials = parse_trials(text)
    assert (trials.enroll_names, trials.test_names, trials.y_true) == (["007", "7"], ["a", "b"], None)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_load_trials_preserves_order_and_line_numbers_across_blocks(parse_trials, delimiter, monkeypatch):
    monkeypatch.setattr(_trials, "_BLOCK_CHARACTERS", 10_000)
    pairs = np.random.default_rng(0).integers(500, size=(5000, 2)).tolist()
    lines = [delimiter.join([str(a % 2), f"e{a}", f"t{b}"]) for a, b in pairs]
    lines.insert(3000, 2 * delimiter)
    trials = parse_trials("\n".join(lines))
    assert [trials.enroll_names[i] for i in trials.enroll_index] == [f"e{a}" for a, _ in pairs]
    assert [trials.test_names[i] for i in trials.test_index] == [f"t{b}" for _, b in pairs]
    assert trials.y_true.tolist() == [a % 2 == 1 for a, _ in pairs]
    lines[4321] = "x" + lines[4321]
    with pytest.raises(ValueError, match="line 4322: expected target"):
        parse_trials("\n".join(lines))


def test_load_trials_uses_declared_delimiter(parse_trials):
    assert parse_trials("sep=;\nKim, Mina;a").enroll_names == ["Kim, Mina"]


def test_load_trials_reads_every_line_of_sre10_key(parse_trials):
    trials = parse_trials("32707,tgtsa,a,target,Y,N,N,Y\n32707,tgtsa,b,nontarget,N,N,N,N\n")
    assert (trials.enroll_names, trials.test_names) == (["32707"], ["tgtsa:a", "tgtsa:b"])
    assert trials.y_true.tolist() == [True, False]


def test_load_trials_does_not_parse_speaker_1_as_label(parse_trials):
    assert parse_trials("1 a nontarget").enroll_names == ["1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "lists no trials"),
        ("enroll test label\n", "lists no trials"),
        ("a b tagret\na c target", "line 1: expected .*tagret"),
        ("a target\n", "line 1: expected"),
        ("a b\na c target", "line 2: expected 2 values"),
        ("enroll test side\na b 1", "line 2: expected the side a .* got '1'"),
        ("enroll test channel\na b 1", "line 2: expected the side a"),
        ("1 5 0\n", "line 1: the label could be the first or the last column"),
        ("\na b target\n\na c maybe", "line 4: .*'maybe'"),
        ("label,enroll,test\n1,a,b\n0,,c", "line 3: expected 3 values"),
        ("1 a b\n0 a my file.wav", "line 2: expected 3 values"),
        ("1 a b\n0 a c\n0 a\nb 1 a c", "line 3: expected 3 values"),
        ("1 a b\na c target", "line 2: expected target"),
        ("sep=;\n", "lists no trials"),
        ("a,b,1\nenroll,test,label\na,c,0", "line 1: 'a,b,1' may be a trial, but the header is line 2"),
        ("sep=,\nTrials\nenroll,test,label\na,b,maybe", "line 4: .*'maybe'"),
    ],
)
def test_load_trials_error_reports_line_and_cause(parse_trials, text, message):
    with pytest.raises(ValueError, match=message):
        parse_trials(text)


@pytest.fixture(scope="module")
def model():
    return make_pipeline(SubbandMFCC(), CovarianceVerifier()).fit(*make_speakers(3, 3))


@pytest.fixture(scope="module")
def recordings():
    return dict(zip("abc", make_speakers(3, 1, phrase=0)[0], strict=True))


def test_score_trial_list_pairs_match_single_utterance_enrollment(parse_trials, model, recordings, tmp_path):
    pairs = ["ca", "ab", "cb", "aa"]
    trials = parse_trials("".join(f"0 {a} {b}\n" for a, b in pairs))
    expected = [
        as_verifier(model).enroll([recordings[a]], 9).decision_function([recordings[b]])[0, -1]
        for a, b in pairs
    ]
    assert_allclose(score_trial_list(model, trials, recordings), expected, atol=1e-4)
    for name, (samples, rate) in recordings.items():
        soundfile.write(tmp_path / name, samples, rate, "FLOAT", format="WAV")
    assert_allclose(score_trial_list(model, trials, tmp_path), expected, atol=1e-4)
    assert model.classes_.tolist() == [0, 1, 2]


def test_score_trial_list_enrolled_matches_decision_function(parse_trials, model, recordings):
    trials = parse_trials("2 b nontarget\n0 a target\n2 c target\n1 a nontarget")
    expected = model.decision_function(list(recordings.values()))[[1, 0, 2, 0], [2, 0, 2, 1]]
    assert_allclose(score_trial_list(model, trials, recordings, enrolled=True), expected, atol=1e-4)


def test_score_trial_list_extracts_each_recording_once(parse_trials, model, recordings, monkeypatch):
    transformed, transform = [], SubbandMFCC.transform
    monkeypatch.setattr(SubbandMFCC, "transform", lambda self, X: transformed.extend(X) or transform(self, X))
    score_trial_list(model, parse_trials("0 a b\n0 a c\n" * 50), recordings)
    assert len(transformed) == 3


def test_score_trial_list_rejects_unknown_names(parse_trials, model, recordings, tmp_path):
    with pytest.raises(ValueError, match=r"'2', which is not a key .* enrolled=True"):
        score_trial_list(model, parse_trials("2 a target"), recordings)
    with pytest.raises(ValueError, match="'02', who is not enrolled"):
        score_trial_list(model, parse_trials("02 a target"), recordings, enrolled=True)
    with pytest.raises(ValueError, match="'b', which is not a file in"):
        score_trial_list(model, parse_trials("1 a b"), tmp_path)
    with pytest.raises(TypeError, match="a directory or a mapping"):
        score_trial_list(model, parse_trials("1 a b"), list(recordings.values()))


@pytest.mark.parametrize(
    "text",
    [
        "modelid\tsegmentid\tside\ttargettype\n2\tcall\tb\ttarget\n2\tcall\ta\tnontarget\n",
        "modelid segmentid side\n2 call b\n2 call a\n",
        "model,segment,channel\n2,call,B\n2,call,A\n",
        "2,call.sph,B\n2,call.sph,A\n",
        "model_id,segment_id,side\n2,call,b\n2,call,a\n",
        "2 f call B\n2 f call A\n",
        "2 call b tgt\n2 call a imp\n",
        "2 call:B\n2 call:A\n",
        "2 f call.sph:B\n2 f call.sph:A\n",
        "2,call,b,target,Y,N,Y\n2,call,a,nontarget,Y,N,N\n",
    ],
)
def test_score_trial_list_maps_side_to_channel(parse_trials, model, recordings, tmp_path, text):
    n_samples = min(len(recordings[name][0]) for name in "ac")
    first, second = (recordings[name][0][:n_samples] for name in "ac")
    call = (np.c_[first, second], 16000)
    soundfile.write(tmp_path / "call.sph", *call, "PCM_32", format="NIST")
    expected = model.decision_function([(second, 16000), (first, 16000)])[:, 2]
    assert abs(expected[0] - expected[1]) > 0.1
    for source in [tmp_path, {"call": call, "call.sph": Recording(call, stop=99)}]:
        assert_allclose(
            score_trial_list(model, parse_trials(text), source, enrolled=True), expected, atol=1e-3
        )


def test_score_trial_list_rejects_side_that_conflicts_with_channel(parse_trials, model):
    with pytest.raises(ValueError, match="'call:b', but the recording 'call' is channel 0"):
        score_trial_list(
            model, parse_trials("2 call b"), {"call": Recording("call.wav", channel=0)}, enrolled=True
        )


def test_score_trial_list_returns_llrs_for_speaker_verifier(parse_trials, synthetic_corpus):
    X, y = synthetic_corpus
    model, by_name = SpeakerVerifier().fit(X[:10], y[:10]), {"a": X[10], "b": X[11], "c": X[12]}
    pair_scores = model.compare([X[10], X[10], X[12]], [X[11], X[12], X[11]])
    enrolled_scores = model.score_samples([X[11], X[12]])[[0, 1, 0], [1, 1, 0]]
    for estimator in [model, make_pipeline(FunctionTransformer(), model), FrozenEstimator(model)]:
        assert_allclose(
            score_trial_list(estimator, parse_trials("a b\na c\nc b"), by_name), pair_scores, atol=1e-3
        )
        assert_allclose(
            score_trial_list(estimator, parse_trials("1 b\n1 c\n0 b"), by_name, enrolled=True),
            enrolled_scores,
            atol=1e-3,
        )


def test_save_scores_writes_kaldi_format(parse_trials, tmp_path):
    scores = np.array([1 / 3, -1e-7, 12345.678], np.float32)
    save_scores(tmp_path / "scores", parse_trials("007 é\n민아 b\n007 b"), scores)
    enroll, test, saved = np.loadtxt(tmp_path / "scores", str, encoding="utf-8").T
    assert (enroll.tolist(), test.tolist()) == (["007", "민아", "007"], ["é", "b", "b"])
    assert saved.astype(np.float32).tolist() == scores.tolist()
    for text, message in [
        ("a,my file.wav", "'my file.wav' contains whitespace"),
        ("a b\na c", r"expected \(2,\), one per trial"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_scores(tmp_path / "invalid", parse_trials(text), [0.5])
    assert not (tmp_path / "invalid").exists()
