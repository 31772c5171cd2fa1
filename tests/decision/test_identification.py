"""Candidate search in SpeakerVerifier.identify and explain."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from skspeaker import SpeakerVerifier
from skspeaker.datasets import make_speakers
from skspeaker.decision import _identification
from tests.support import select_by_mask


def test_candidate_search_equals_exhaustive_search(monkeypatch):
    X, y = make_speakers(40, 3, duration=0.6, phrase=0)
    is_enrollment = (np.arange(len(X)) % 3 > 0) & (y < 34)
    model = SpeakerVerifier().fit(select_by_mask(X, is_enrollment), y[is_enrollment])
    names, decisions = model.identify(X[::3]), model.explain(X[::3])
    assert 20 < np.sum(names == y[::3]) <= 34

    monkeypatch.setattr(_identification, "MAX_EXHAUSTIVE_SPEAKERS", 10)
    monkeypatch.setattr(_identification, "N_CANDIDATES", 4)
    monkeypatch.setattr("skspeaker.backend._candidate_search.UNPACK_BLOCK_SIZE", 15)
    assert_array_equal(model.identify(X[::3]), names)
    margins = [decision.margin for decision in model.explain(X[:102:3])]
    assert_allclose(margins, [decision.margin for decision in decisions[:34]], atol=1e-3)
    assert model.enroll(X[-2:], 39).identify(X[-1]) == 39  # `enroll` invalidates the candidate index
