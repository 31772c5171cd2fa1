"""Concurrent updates of a verifier, and forking during an update."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import skspeaker as sk

TIMEOUT = 20  # seconds
Y = np.repeat(np.arange(4), 4)
X = np.eye(4)[Y] + 0.1 * np.random.default_rng(0).normal(size=(16, 4))


class BlockingBatch(list):
    """A batch whose first item blocks on conversion to an array, until `released` is set."""

    def __init__(self, recordings):
        super().__init__(recordings)
        self.entered, self.released = threading.Event(), threading.Event()
        self[0] = _BlockingArray(self[0], self)


class _BlockingArray:
    def __init__(self, vector, batch):
        self.vector, self.batch = vector, batch

    def __array__(self, dtype=None, copy=None):
        self.batch.entered.set()
        assert self.batch.released.wait(3 * TIMEOUT)
        return self.vector


@contextmanager
def block_inside(method, labels):
    """Block a worker thread inside ``method(X, labels)``, and yield a pool that has one idle thread."""
    batch = BlockingBatch(X)
    with ThreadPoolExecutor(2) as pool:
        future = pool.submit(method, batch, labels)
        try:
            assert batch.entered.wait(TIMEOUT)
            yield pool
        finally:
            batch.released.set()
        future.result()


@pytest.mark.parametrize("method", ["fit", "enroll"])
def test_set_params_neither_blocks_nor_is_lost_during_update(method):
    model = sk.EmbeddingVerifier().fit(X, Y)
    with block_inside(getattr(model, method), Y + 4) as pool:
        pool.submit(model.set_params, shrinkage=0.5).result(TIMEOUT)
    assert model.shrinkage == 0.5
    assert 7 in model.classes_


def test_fit_preserves_member_replaced_concurrently():
    model, member = sk.ScoreFusion([("only", sk.EmbeddingVerifier())]), sk.EmbeddingVerifier("plda")
    with block_inside(model.fit, Y):
        model.set_params(only=member)
    assert model.estimators == [("only", member)]


def test_fit_preserves_operating_point_set_concurrently():
    model = sk.SpeakerVerifier(sk.EmbeddingVerifier()).fit(X, Y)
    with block_inside(model.fit, Y):
        model.set_operating_point(0.001)
    assert model.false_accept_rate == 0.001


def test_updates_of_one_model_are_serialized():
    model = sk.EmbeddingVerifier().fit(X, Y)
    with block_inside(model.enroll, 4) as pool:
        removal = pool.submit(model.remove, 0)
        with pytest.raises(TimeoutError):
            removal.result(0.2)
    assert model.classes_.tolist() == [1, 2, 3, 4]


def test_enroll_does_not_block_other_models():
    busy, other = sk.EmbeddingVerifier().fit(X, Y), sk.EmbeddingVerifier().fit(X, Y)
    with block_inside(busy.enroll, 4) as pool:
        assert 4 in pool.submit(other.enroll, X, 4).result(TIMEOUT).classes_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_enroll_works_in_child_forked_during_enrollment():
    model = sk.EmbeddingVerifier().fit(X, Y)
    child = multiprocessing.get_context("fork").Process(target=model.enroll, args=(X, 5))
    with block_inside(model.enroll, 4):
        child.start()
    child.join(TIMEOUT)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
