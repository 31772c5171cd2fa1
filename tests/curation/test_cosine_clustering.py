import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from skspeaker import SpeakerClustering, UnusableRecording


def make_embeddings(n_speakers, noise_std=0.5, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_speakers).repeat(rng.integers(2, 6, n_speakers))
    embeddings = rng.normal(size=(n_speakers, 32))[y] + noise_std * rng.normal(size=(len(y), 32))
    return embeddings * rng.uniform(1, 20, (len(y), 1)), y


def make_clustering(**params):
    return SpeakerClustering(embedding="precomputed", **params)


@pytest.mark.parametrize("seed", range(4))
def test_labels_match_sklearn_average_linkage(seed):
    X, _ = make_embeddings(10, noise_std=1.5, seed=seed)
    for params, n_clusters, threshold in [
        ({"n_clusters": 7}, 7, None),
        ({"n_clusters": 1, "min_similarity": 0.9}, 1, None),
        ({"min_similarity": 0.2}, None, 0.8),
        ({"min_similarity": 0.99}, None, 0.01),
    ]:
        expected = AgglomerativeClustering(
            n_clusters, metric="cosine", linkage="average", distance_threshold=threshold
        ).fit_predict(X)
        assert adjusted_rand_score(expected, make_clustering(**params).fit_predict(X)) == 1


@pytest.mark.parametrize("n_speakers", [2, 5, 47])
def test_default_estimates_speaker_count(n_speakers):
    X, y = make_embeddings(n_speakers)
    clustering = make_clustering().fit(pd.DataFrame(X))
    assert_array_equal(clustering.labels_, y)
    assert clustering.n_clusters_ == n_speakers


@pytest.mark.parametrize("n_clusters", range(1, 6))
def test_n_clusters_is_exact_with_identical_embeddings(n_clusters):
    assert make_clustering(n_clusters=n_clusters).fit(np.ones((5, 3))).n_clusters_ == n_clusters


def test_unusable_embeddings_raise_or_are_skipped():
    X = [[1, 0], [0, 0], [0, 1], [np.nan, 1], [2, 0]]
    with pytest.raises(UnusableRecording, match=r"Recording 1 .*zero or not finite"):
        make_clustering().fit(X)
    clustering = make_clustering(skip_unusable=True).fit(X)
    assert clustering.labels_.tolist() == [0, -1, 1, -1, 0]
    assert [error.index for error in clustering.unusable_] == [1, 3]
    assert clustering.fit(X[:2]).labels_.tolist() == [0, -1]


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({}, ["a.wav"], r"shape \(n_recordings, n_features\)"),
        ({}, np.eye(2), "expected at least 3"),
        ({"n_clusters": 4}, np.eye(3), "at most the number of usable recordings, 3"),
        ({"min_llr": 2}, np.eye(3), "min_llr=2.*Use min_similarity"),
        ({"min_similarity": 2}, np.eye(3), r"min_similarity must be a number in \[-1, 1\]"),
        ({"embedding": None, "min_similarity": 0.5}, ["a.wav"], "requires embedding='precomputed'"),
        ({"embedding": None}, np.ones((9, 192)), "embedding='precomputed' if they are embeddings"),
    ],
)
def test_fit_raises_for_invalid_input(params, X, message):
    with pytest.raises(ValueError, match=message):
        make_clustering().set_params(**params).fit(X)
