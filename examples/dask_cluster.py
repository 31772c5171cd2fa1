"""Extract features and run a grid search on a Dask cluster, and compare with a local run.

    python examples/dask_cluster.py [SCHEDULER_ADDRESS]

Without an address, it starts two local workers. It requires ``skspeaker[dask]``, with the same skspeaker
version on every worker. Arrays are sent to the workers; file paths must be readable on them.
"""

import argparse
from contextlib import ExitStack

import joblib
import numpy as np
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from skspeaker import GMMVerifier, OpenSetKFold, SubbandMFCC, eer_scorer
from skspeaker.datasets import make_speakers


def extract_and_search(X, y, n_jobs):
    features = SubbandMFCC(n_jobs=n_jobs).transform(X)
    grid = {"n_components": [4, 8, 16], "relevance": [3, 12]}
    search = GridSearchCV(GMMVerifier(), grid, scoring=eer_scorer, cv=OpenSetKFold(), n_jobs=n_jobs)
    search.fit(features, y)
    return np.concatenate([utterance.frames for utterance in features]), search.cv_results_["mean_test_score"]


def get_executed_task_count(dask_worker):
    return dask_worker.state.executed_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scheduler", nargs="?", help="scheduler address (default: a local cluster)")
    cluster = parser.parse_args().scheduler
    X, y = make_speakers(n_speakers=20)

    with ExitStack() as stack:
        if cluster is None:
            local_cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            cluster = stack.enter_context(local_cluster)
        client = stack.enter_context(Client(cluster))
        initial_counts = client.run(get_executed_task_count)
        with joblib.parallel_config(backend="dask"):
            frames, scores = extract_and_search(X, y, n_jobs=-1)
        for worker, count in client.run(get_executed_task_count).items():
            print(f"{worker} ran {count - initial_counts.get(worker, 0)} tasks")

    local_frames, local_scores = extract_and_search(X, y, n_jobs=1)
    print(f"Maximum difference from local features: {np.abs(frames - local_frames).max():.1g}")
    print(f"Maximum difference from local EERs: {np.abs(scores - local_scores).max():.1g}")


if __name__ == "__main__":
    main()
