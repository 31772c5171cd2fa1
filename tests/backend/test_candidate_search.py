from copy import copy

import pytest
from numpy.testing import assert_array_equal

from skspeaker import SpeakerVerifier
from skspeaker.backend import CandidateIndex, EmbeddingSystem

pytestmark = pytest.mark.filterwarnings("ignore::skspeaker.EnrolmentWarning")


def test_enroll_indexes_only_new_voiceprints(synthetic_corpus, monkeypatch):
    X, _ = synthetic_corpus
    voiceprint = SpeakerVerifier().enroll(X[0], "ada").export_speaker("ada")
    model = SpeakerVerifier().import_speaker([voiceprint] * 300, range(300)).enroll(X[6], 300)
    counts, compute = [], EmbeddingSystem.compute_unit_embeddings
    monkeypatch.setattr(
        EmbeddingSystem,
        "compute_unit_embeddings",
        lambda self, voiceprints: counts.append(len(voiceprints)) or compute(self, voiceprints),
    )
    model.enroll(X[12], 301).remove(7).enroll(X[18], -1)
    assert max(counts) == 1


def test_cached_candidate_index_equals_rebuilt_index(synthetic_corpus):
    X, _ = synthetic_corpus
    model = SpeakerVerifier().enroll([X[0], X[6]], ["m", "z"])
    voiceprint, snapshots = model.export_speaker("z"), []
    for update in [
        lambda: model.enroll([X[12], X[18]], ["longer", "a"]),
        lambda: model.import_speaker(voiceprint, "b").remove("m"),
        lambda: model.enroll([X[24], X[30]], ["z", "c"], if_exists="replace"),
        lambda: model.enroll(X[19], "a", if_exists="add"),
    ]:
        snapshots.append(copy(update()))
    assert model.classes_.tolist() == ["a", "b", "c", "longer", "z"]
    for snapshot in snapshots:
        voiceprints = [speaker_model[0] for speaker_model in snapshot.models_]
        expected = CandidateIndex.from_voiceprints(snapshot.estimators_[0], voiceprints)
        index = CandidateIndex.from_verifier(snapshot, 0)
        assert_array_equal(index.codes, expected.codes)
        assert index.steps == pytest.approx(expected.steps)
