"""The stages of diarization, on arrays with a known structure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from skspeaker.diarization._activity import Activity, remove_crosstalk
from skspeaker.diarization._chunks import Chunks
from skspeaker.diarization._clustering import DEFAULT_MIN_SIMILARITY, ChunkModel, Clustering, cluster_chunks
from skspeaker.diarization._embeddings import remove_common_component
from skspeaker.diarization._identification import identify_speakers
from skspeaker.diarization._turns import Diarization, fill_short_pauses, find_second_speakers, find_turns
from skspeaker.diarization._utterances import concatenate_speaker_turns, select_speaker_turns
from skspeaker.features import normalize_rows
from skspeaker.metrics import Span


def make_embeddings(labels, noise_std, rng):
    speakers = rng.normal(size=(labels.max() + 1, 192))
    return normalize_rows(speakers[labels] + noise_std * rng.normal(size=(len(labels), 192))).astype(
        np.float32
    )


@pytest.mark.parametrize("noise_std", [0.7, 1.5])
@pytest.mark.parametrize("n_speakers", [1, 2, 7])
def test_cluster_chunks_recovers_speakers_at_any_noise_level(n_speakers, noise_std):
    rng = np.random.default_rng(n_speakers)
    labels = rng.integers(n_speakers, size=90).repeat(5)
    chunks = Chunks([], np.zeros(450, int), np.ones(450), np.arange(450) % 5 == 0)
    embeddings = make_embeddings(labels, noise_std, rng)
    clustering = cluster_chunks(embeddings, chunks, DEFAULT_MIN_SIMILARITY, 1, np.inf)
    assert adjusted_rand_score(labels, clustering.labels) == 1


def test_score_chunks_matches_explicit_leave_one_out():
    rng, labels = np.random.default_rng(0), np.arange(3).repeat(4)
    embeddings, weights = make_embeddings(labels, 1, rng), rng.uniform(0.5, 1, 12)
    model = ChunkModel(embeddings, np.zeros(12, int), weights, np.zeros(12, bool), 0.5)
    for (index, cluster), score in np.ndenumerate(model.score_chunks(labels)):
        is_member = (labels == cluster) & (np.arange(12) != index)
        centroid, size = weights[is_member] @ embeddings[is_member], weights[is_member].sum()
        cosine = embeddings[index] @ centroid / np.linalg.norm(centroid)
        assert score == pytest.approx(cosine * np.sqrt((1 + 1 / size) / 0.5), abs=1e-5)


def test_remove_common_component_restores_cosines():
    rng = np.random.default_rng(0)
    embeddings, common = make_embeddings(np.arange(60), 0, rng), normalize_rows(rng.normal(size=(1, 192)))
    shifted = normalize_rows(embeddings + common)
    restored = remove_common_component(shifted[:10], shifted[10:])
    assert_allclose(restored @ restored.T, embeddings[:10] @ embeddings[:10].T, atol=0.08)


@pytest.mark.parametrize("seed", range(5))
def test_find_second_speakers_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    labels, is_overlap = rng.integers(-1, 3, 20).repeat(rng.integers(1, 9, 20)), rng.random(200) < 0.5
    expected = np.full(len(labels), -1)
    for frame in np.flatnonzero((labels >= 0) & is_overlap[: len(labels)]):
        others = np.flatnonzero((labels >= 0) & (labels != labels[frame]))
        expected[frame] = labels[others[abs(others - frame).argmin()]]
    assert_array_equal(find_second_speakers(labels, is_overlap[: len(labels)]), expected)


def test_find_turns_gives_overlap_to_both_speakers():
    probabilities = np.where(abs(np.arange(200) - 99.5) < 30, 1.0, 0.0)
    activity = Activity(np.ones(200, bool), probabilities, np.ones(200), np.zeros((200, 1)))
    diarization = Diarization([], [activity], [np.arange(2).repeat(100)], None, 0)
    assert find_turns(diarization, 1, detect_overlap=False) == [(0, 100, 0), (100, 200, 1)]
    assert find_turns(diarization, 1, detect_overlap=True) == [(0, 126, 0), (74, 200, 1)]


def test_fill_short_pauses_fills_only_pauses_of_one_speaker():
    labels = np.array([-1, 0, -1, -1, 0, -1, 1, -1, -1, -1, 1])
    assert fill_short_pauses(labels, 0.04).tolist() == [-1, 0, 0, 0, 0, -1, 1, -1, -1, -1, 1]


def make_two_cluster_model(cosine, source_indices):
    """Return a model of two chunks with little noise, whose embeddings have this `cosine`."""
    embeddings = np.array([[1, 0], [cosine, np.sqrt(1 - cosine**2)]], np.float32)
    return ChunkModel(embeddings, np.array(source_indices), np.ones(2), np.ones(2, bool), 0.99)


@pytest.mark.parametrize(
    ("cosine", "source_indices", "expected"), [(0.85, [0, 0], 1), (0.85, [0, 1], 2), (0.97, [0, 1], 1)]
)
def test_merge_clusters_requires_higher_cosine_across_sources(cosine, source_indices, expected):
    model = make_two_cluster_model(cosine, source_indices)
    assert len(set(model.merge_clusters(np.arange(2), DEFAULT_MIN_SIMILARITY, 1, np.inf))) == expected


@pytest.mark.parametrize(
    ("cosine", "n_pause_frames", "expected"), [(0.85, 50, [0]), (0.85, 51, [0, 0]), (0.5, 50, [0, 1])]
)
def test_identify_speakers_merges_similar_unknown_clusters(cosine, n_pause_frames, expected):
    clustering = Clustering(np.arange(2), np.eye(2), make_two_cluster_model(cosine, [0, 0]))
    labels = np.repeat([0, -1, 1], [50, n_pause_frames, 50])
    spans = identify_speakers(
        Diarization([], [], [labels], clustering, 0),
        speakers=np.array([]),
        score_waveform=np.asarray,
        to_llr=np.asarray,
        false_accept_rate=0.01,
        n_jobs=None,
    )
    assert [span.unknown_index for span in spans] == expected


def test_find_second_speakers_ignores_speaker_beyond_30_seconds():
    labels = np.repeat([0, 1], [1, 1600])
    assert_array_equal(find_second_speakers(labels, labels == 1), np.repeat([-1, 0, -1], [1, 1500, 100]))


def test_concatenate_speaker_turns_returns_first_minute_of_longest_turns():
    labels, frames = np.repeat([0, -1, 0], [1000, 100, 2500]), np.arange(3600)[:, None]
    [(samples, _)] = concatenate_speaker_turns(Diarization([frames], [], [labels], None, 0), max_pause=1)
    assert_array_equal(samples, np.r_[1100:3600, :500])


def test_remove_crosstalk_drops_echo_but_not_reply_or_earlier_speech():
    right = np.repeat([0, 1.0, 0], [100, 50, 150])
    left = np.repeat([0, 0.01, 0, 0.01, 1, 0], [70, 20, 35, 50, 50, 75])  # quiet speech, echo, reply
    activities = [Activity(powers > 0, np.zeros(300), powers, np.zeros((300, 1))) for powers in (left, right)]
    left_speech, right_speech = (activity.is_speech for activity in remove_crosstalk(activities))
    assert left_speech[np.r_[70:90, 175:225]].all()
    assert right_speech[100:150].all()
    assert not left_speech[125:168].any()


@pytest.mark.parametrize(("crosstalk_gain", "expected"), [(0.03, [100]), (0.5, [50])])
def test_select_speaker_turns_excludes_overlap_only_with_loud_crosstalk(crosstalk_gain, expected):
    left, right = np.repeat([[1.0], [0]], 100, axis=0), np.repeat([[0], [1.0], [0]], [50, 100, 50], axis=0)
    sources = [left + crosstalk_gain * right, right + crosstalk_gain * left]
    turns = select_speaker_turns(sources, [Span(0, 2, "ada", 0), Span(1, 3, "bo", 0)], "bo", 0)
    assert list(map(len, turns)) == expected


def test_select_speaker_turns_retains_speaker_who_is_always_overlapped_on_other_source():
    left, right = (
        np.repeat([[1.0], [0]], [150, 50], axis=0),
        np.repeat([[0], [2.0], [0]], [50, 50, 100], axis=0),
    )
    [frames] = select_speaker_turns([left, right], [Span(0, 3, "ada", 0), Span(1, 2, "bo", 0)], "bo", 0)
    assert_array_equal(frames, right[50:100])
