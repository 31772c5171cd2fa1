import pickle
import struct
import sys

import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skspeaker.datasets import load_kaldi_embeddings, save_kaldi_embeddings

NAMES, SPEAKERS = ["bo-1", "ana-1", "민아-1"], ["bo", "ana", "민아"]
EMBEDDINGS = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)


def write_with_kaldiio(directory, arrays=EMBEDDINGS, **options):
    ark_path, scp_path = directory / "xvector.ark", directory / "xvector.scp"
    kaldiio.save_ark(str(ark_path), dict(zip(NAMES, arrays, strict=True)), scp=str(scp_path), **options)
    return ark_path, scp_path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    "arrays", [EMBEDDINGS, EMBEDDINGS.astype(float), EMBEDDINGS[:, None]], ids=["float", "double", "row"]
)
def test_load_reads_files_of_kaldiio(tmp_path, arrays, text):
    for path in [tmp_path, *write_with_kaldiio(tmp_path, arrays, text=text)]:
        X, y, names = load_kaldi_embeddings(path, return_names=True)
        assert_allclose(X, EMBEDDINGS, rtol=1e-6, strict=True)
        assert (y, names) == (None, NAMES)


def test_load_reads_interleaved_archives_with_relative_paths_bom_and_crlf(tmp_path):
    (tmp_path / "my exp").mkdir()
    (tmp_path / "my exp/1.ark").write_bytes(b"a \0BFV \4" + struct.pack("<i2f", 2, 1, 2))
    (tmp_path / "2.ark").write_bytes(b"\xef\xbb\xbfb  [ 0 0.5 ]\r\n\r\nc\t[ 3 1e-1 ]\r\n")
    (tmp_path / "all.scp").write_bytes(b"\xef\xbb\xbfc 2.ark:21\r\na my exp/1.ark:2\r\nb 2.ark:5\r\n")
    (tmp_path / "utt2spk").write_bytes(b"\xef\xbb\xbfa 007\r\nb bo\r\nc cy\r\nunused di\r\n")
    X, y = load_kaldi_embeddings(tmp_path / "all.scp", root=tmp_path)
    assert_allclose(X, [[3, 0.1], [1, 2], [0, 0.5]])
    assert y.tolist() == ["cy", "007", "bo"]
    assert load_kaldi_embeddings(tmp_path / "2.ark")[1].tolist() == ["bo", "cy"]
    with pytest.raises(ValueError, match=r"all.scp, line 1: there is no file 2.ark.*root="):
        load_kaldi_embeddings(tmp_path / "all.scp")


def test_load_requires_a_speaker_for_all_utterances_or_none(tmp_path):
    write_with_kaldiio(tmp_path)
    (tmp_path / "utt2spk").write_text("other-1 other")
    assert load_kaldi_embeddings(tmp_path)[1] is None
    with pytest.raises(ValueError, match="utt2spk has no line for the utterance 'bo-1'"):
        load_kaldi_embeddings(tmp_path, utt2spk=tmp_path / "utt2spk")
    (tmp_path / "utt2spk").write_text("bo-1 bo")
    with pytest.raises(ValueError, match="utt2spk has no line for the utterance 'ana-1'"):
        load_kaldi_embeddings(tmp_path)


def test_load_runs_no_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for location in ["touch marker |", "| touch marker", "touch marker |:0", "-"]:
        (tmp_path / "xvector.scp").write_text(f"a {location}")
        with pytest.raises(ValueError, match=r"line 1: (.*never run|there is no file)"):
            load_kaldi_embeddings(tmp_path)
    with pytest.raises(FileNotFoundError):
        load_kaldi_embeddings("touch marker |")
    assert not (tmp_path / "marker").exists()


def test_load_does_not_unpickle(tmp_path, monkeypatch):
    paths = write_with_kaldiio(tmp_path, write_function="pickle")
    monkeypatch.setattr(pickle, "load", lambda *_: pytest.fail("pickle.load was called"))
    for path in paths:
        with pytest.raises(ValueError, match=r"expected a Kaldi vector, got b.PKL"):
            load_kaldi_embeddings(path)


@pytest.mark.parametrize("text", [False, True])
def test_load_raises_for_every_truncation(tmp_path, text):
    ark_path, _ = write_with_kaldiio(tmp_path, text=text)
    contents = ark_path.read_bytes().removesuffix(b"\n")
    for length in range(len(contents)):
        ark_path.write_bytes(contents[:length])
        with pytest.raises(ValueError, match=r"xvector\.scp, "):
            load_kaldi_embeddings(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"a [ 1 2 ]\na [ 3 4 ]", "entry 2: 'a' is listed twice"),
        (b"a [ 1 2 ]\nb [ 3 ]", "'b' has 1 values; expected 2"),
        (b"a [\n 1 2\n 3 4 ]", r"expected one embedding, got an array of shape \(2, 2\)"),
        (b"a [ ]", "expected one embedding"),
        (b"a [ 1,5 2 ]", "entry 1: .*'1,5'"),
        (b"a \0BFV \4" + struct.pack("<if", 2, 1), "expected 2 values, but the file is truncated after 1"),
        (b"a \0B\4" + struct.pack("<i", 0), "other binary data"),
        ("a [ 1 ]".encode("utf-16"), "expected a key in UTF-8"),
        (bytes(5000), "expected a key of at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_raises_for_invalid_archive(tmp_path, contents, message):
    (tmp_path / "xvector.ark").write_bytes(contents)
    with pytest.raises(ValueError, match=rf"xvector\.ark.*{message}"):
        load_kaldi_embeddings(tmp_path)


@pytest.mark.parametrize(("name", "stem"), [("exp/v1.0", "exp/v1.0/xvector"), ("dev.1.ark", "dev.1")])
def test_save_writes_files_that_kaldiio_and_load_read(tmp_path, name, stem):
    save_kaldi_embeddings(tmp_path / name, EMBEDDINGS.tolist(), NAMES, SPEAKERS)
    for table in kaldiio.load_scp(f"{tmp_path / stem}.scp"), dict(kaldiio.load_ark(f"{tmp_path / stem}.ark")):
        assert list(table) == NAMES
        assert_array_equal([table[name] for name in NAMES], EMBEDDINGS, strict=True)
    X, y = load_kaldi_embeddings(tmp_path / name)
    assert_array_equal(X, EMBEDDINGS)
    assert y.tolist() == SPEAKERS


def test_failed_save_preserves_files(tmp_path, monkeypatch):
    save_kaldi_embeddings(tmp_path, EMBEDDINGS, NAMES, SPEAKERS)
    expected = read_files(tmp_path)
    for names, y, message in [
        (["a", "b"], None, r"X has shape \(3, 5\); expected \(2, n_features\)"),
        (["a", "b", "a"], None, "'a' more than once"),
        (["a", "b", "c d"], None, "'c d' .*whitespace"),
        (NAMES, ["a", "b", "c d"], "'c d' .*whitespace"),
        (NAMES, ["a"], "1 labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_kaldi_embeddings(tmp_path, -EMBEDDINGS, names, y)
    monkeypatch.setitem(sys.modules, "kaldiio.matio", None)
    with pytest.raises(ImportError, match=r"skspeaker\[kaldi\]"):
        save_kaldi_embeddings(tmp_path, -EMBEDDINGS, NAMES)
    assert read_files(tmp_path) == expected


def test_save_kaldi_embeddings_retains_the_labels_of_other_files(tmp_path):
    for name in "train", "test":
        save_kaldi_embeddings(tmp_path / f"{name}.ark", [[1.0, 2.0]], [f"{name}-1"], [f"{name}-speaker"])
    assert load_kaldi_embeddings(tmp_path / "train.scp")[1].tolist() == ["train-speaker"]
