"""SpeakerVerifier.export_speaker and import_speaker."""

import gc
import struct
import tracemalloc
import zlib
from copy import copy
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skspeaker as sk
from skspeaker import SpeakerVerifier


@pytest.fixture(scope="module")
def data(synthetic_corpus):
    return SpeakerVerifier().enroll(synthetic_corpus[0][:4], "민아").export_speaker("민아")


def append_checksum(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"passphrase": True}, {"embedding": sk.XVector()}],
    ids=["default", "passphrase", "xvector"],
)
def test_import_speaker_equals_enroll(synthetic_corpus, parameters):
    X, y = synthetic_corpus
    data = SpeakerVerifier(**parameters).fit(X[:12], y[:12]).export_speaker(0)
    other = SpeakerVerifier(**parameters).fit(X[12::2], y[12::2])
    imported, enrolled = copy(other).import_speaker(data), copy(other).enroll(X[:6], 0)
    assert_array_equal(imported.classes_, enrolled.classes_, strict=True)
    assert_array_equal(imported.score_samples(X[1::6]), enrolled.score_samples(X[1::6]))
    assert imported.enroll(X[2], 0, if_exists="add").export_speaker(0) == data


def test_import_speaker_validates_names_and_accepts_iterables(data):
    model = SpeakerVerifier().import_speaker(memoryview(data)).import_speaker([])
    model.import_speaker(iter([data, bytearray(data)]), ["bo", "x" * 255])
    assert model.classes_.tolist() == ["bo", "x" * 255, "민아"]
    assert model.import_speaker(data, if_exists="replace").export_speaker("민아") == data
    assert len(model.export_speaker("x" * 255)) <= 8000
    for arguments, message in [
        ([data], "already enrolled"),
        ([[data, data], "cy"], "2 of the voiceprints have the name 'cy'"),
        ([data, 7], "same type"),
        ([[data, data[:-1]], ["cy", "di"]], "Voiceprint 1 .* corrupt"),
        (["ada.voice"], "must be bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.import_speaker(*arguments)
    assert len(model.classes_) == 3
    with pytest.raises(ValueError, match="too long to export"):
        model.import_speaker(data, "x" * 256).export_speaker("x" * 256)


def test_import_speaker_uses_at_most_8_kb_of_memory(data):
    model, names = SpeakerVerifier().import_speaker(data), [f"user-{index}" for index in range(500)]
    tracemalloc.start()
    try:
        model.import_speaker([data] * len(names), names)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 7000 < size / len(names) <= 8000


def test_import_speaker_checks_compatibility(data, synthetic_corpus):
    for parameters, message in [
        ({"embedding": sk.XVector()}, "made with the embeddings 'xvector-1.librispeech-251'"),
        ({"passphrase": True}, "no passphrase"),
        ({"estimator": sk.make_default_system()}, "estimator="),
    ]:
        with pytest.raises(ValueError, match=message):
            SpeakerVerifier(**parameters).import_speaker(data)
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        SpeakerVerifier().import_speaker(append_checksum(data[:4] + b"\3" + data[5:-4]))
    with_passphrase = (
        SpeakerVerifier(passphrase=True).enroll(synthetic_corpus[0][:4], "민아").export_speaker("민아")
    )
    assert SpeakerVerifier().import_speaker(with_passphrase).export_speaker("민아") == data


def test_import_speaker_detects_corruption(data):
    rng, model = np.random.default_rng(0), SpeakerVerifier()
    for offset in [*range(6), *rng.integers(len(data), size=20)]:
        flipped = bytearray(data)
        flipped[offset] ^= 1 << rng.integers(8)
        for corrupt in flipped, data[:offset], append_checksum(data[:offset]):
            with pytest.raises(ValueError, match="cannot be imported"):
                model.import_speaker(corrupt)
    assert not hasattr(model, "classes_")


@pytest.mark.filterwarnings("error")
def test_import_speaker_with_forged_checksum_keeps_scores_finite(synthetic_corpus):
    X, _ = synthetic_corpus
    model = SpeakerVerifier(passphrase=True).enroll(X[:2], "ada")
    body = model.export_speaker("ada")[:-4]
    first_frame_offset = len(body) - sum(template.nbytes for template in model.models_[0][1].templates)
    n_errors = 0
    for offset in [*range(30, 52), *range(first_frame_offset - 100, first_frame_offset + 4, 3)]:
        for fill_bytes in b"\xff" * 8, bytes(8):
            try:
                imported = copy(model).import_speaker(
                    append_checksum(body[:offset] + fill_bytes + body[offset + 8 :]), "x"
                )
            except ValueError as error:
                n_errors += "cannot be imported" in str(error)
            else:
                assert np.isfinite(imported.decision_function(X[3])).all()
    assert n_errors > 40


def test_export_speaker_supports_format_1_models(synthetic_corpus):
    old_model, *_ = joblib.load(
        Path(__file__).parents[1] / "compatibility/saved/format-1/SpeakerVerifier.joblib"
    )
    name = old_model.classes_[0].item()
    new_model = SpeakerVerifier(embedding=sk.VoiceEmbedding()).import_speaker(old_model.export_speaker(name))
    assert np.isfinite(new_model.decision_function(synthetic_corpus[0][0])).all()
