"""Feature extraction and grid search on a Dask cluster, through joblib."""

import os
from contextlib import contextmanager
from unittest import mock

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skspeaker import CovarianceVerifier, OpenSetKFold, SubbandMFCC, UnusableRecording, eer_scorer

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module", autouse=True)
def restore_environment():
    """Dask sets OPENBLAS_NUM_THREADS in this process, and later tests' subprocesses would inherit it."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@contextmanager
def run_on_both_workers(client):
    """Run the block on the cluster, and check that each worker ran some of it."""

    def get_executed_count(dask_worker):
        return dask_worker.state.executed_count

    before = client.run(get_executed_count)
    with joblib.parallel_config(backend="dask"):
        yield
    after = client.run(get_executed_count)
    assert [after[worker] > before[worker] for worker in before] == [True, True]


def test_transform_on_dask_matches_local(client, synthetic_corpus):
    X = synthetic_corpus[0] * 30  # several blocks for each worker
    with run_on_both_workers(client):
        remote = SubbandMFCC(n_jobs=-1).transform(X)
    for actual, expected in zip(remote, SubbandMFCC().transform(X), strict=True):
        np.testing.assert_allclose(actual.frames, expected.frames, atol=1e-4)
        np.testing.assert_allclose(actual.noise_level, expected.noise_level, atol=1e-4)


def test_grid_search_on_dask_matches_local(client, synthetic_corpus):
    X, y = synthetic_corpus
    shuffled = np.random.default_rng(0).permutation(y)  # with true labels, every candidate has an EER of 0

    def compute_search_scores(n_jobs):
        pipeline = make_pipeline(SubbandMFCC(), CovarianceVerifier())
        grid = {"subbandmfcc__n_mfcc": [2, 3], "covarianceverifier__shrinkage": [0.1, 0.6]}
        search = GridSearchCV(pipeline, grid, scoring=eer_scorer, cv=OpenSetKFold(), n_jobs=n_jobs)
        return search.fit(X, shuffled).cv_results_["mean_test_score"]

    with run_on_both_workers(client):
        remote = compute_search_scores(-1)
    assert np.ptp(remote) > 0
    np.testing.assert_allclose(remote, compute_search_scores(1), equal_nan=False)


def test_transform_on_dask_reports_index_of_unusable_recording(client, synthetic_corpus):
    X = list(synthetic_corpus[0])
    X[29] = (np.zeros(16000), 16000)
    with joblib.parallel_config(backend="dask"), pytest.raises(UnusableRecording, match="silent") as caught:
        SubbandMFCC(n_jobs=-1).transform(X)
    assert caught.value.index == 29
