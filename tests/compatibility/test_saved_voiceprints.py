"""Voiceprints exported by release 0.2 (commit 06e61a9) must import, with the scores that 0.2 gives them.

The files in saved/voiceprint-1 are never regenerated. Each holds the same synthetic speaker, "ada".
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skspeaker import SpeakerVerifier, VoiceEmbedding, XVector

VOICEPRINT_DIRECTORY = Path(__file__).parent / "saved" / "voiceprint-1"
SAMPLE_RATE = 8000
TOLERANCE = 1e-3  # absolute; float32 kernels round differently on other processors
MODEL_PARAMETERS = {
    "default": {},
    "passphrase": {"passphrase": True},
    "xvector": {"embedding": XVector()},
    "voice-embedding": {"embedding": VoiceEmbedding()},
}


@pytest.fixture(scope="module")
def recordings():
    """int16 recordings of the target speaker, an impostor, and the target speaker with another phrase."""
    with np.load(VOICEPRINT_DIRECTORY / "recordings.npz") as arrays:
        return [(arrays[f"recording_{index}"], SAMPLE_RATE) for index in range(len(arrays))]


def read_voiceprint(name):
    return (VOICEPRINT_DIRECTORY / f"{name}.bin").read_bytes()


def assert_expected_scores(model, recordings, name):
    expected = json.loads((VOICEPRINT_DIRECTORY / "expected.json").read_text("utf-8"))[name]
    assert_allclose(model.decision_function(recordings).ravel(), expected["margins"], rtol=0, atol=TOLERANCE)
    assert_allclose(model.score_samples(recordings).ravel(), expected["llrs"], rtol=0, atol=5 * TOLERANCE)
    assert [decision.reason for decision in model.explain(recordings, "ada")] == expected["reasons"]


@pytest.mark.parametrize("name", MODEL_PARAMETERS)
def test_import_speaker_reproduces_the_scores_of_release_0_2(name, recordings):
    model = SpeakerVerifier(**MODEL_PARAMETERS[name]).import_speaker(read_voiceprint(name))
    assert model.classes_.tolist() == ["ada"]
    assert_expected_scores(model, recordings, name)


def test_import_speaker_ignores_the_passphrase_in_a_text_independent_model(recordings):
    model = SpeakerVerifier().import_speaker(read_voiceprint("passphrase"))
    assert_expected_scores(model, recordings, "default")


@pytest.mark.parametrize("name", MODEL_PARAMETERS)
def test_export_speaker_reproduces_the_imported_bytes(name):
    voiceprint = read_voiceprint(name)
    model = SpeakerVerifier(**MODEL_PARAMETERS[name]).import_speaker(voiceprint)
    assert model.export_speaker("ada") == voiceprint
