import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM, GaussianHMM
from numpy.testing import assert_allclose

from skspeaker import HMMVerifier
from tests.support import make_frames, standardize_frames


def make_phrases(*args, **kwargs):
    """Return frames with a linear trend over each recording, so that the states differ."""
    X, y = make_frames(*args, **kwargs)
    return [frames + np.linspace(0, 4, len(frames))[:, None] for frames in X], y


def set_transitions(model, stay):
    model.startprob_, model.transmat_ = np.eye(len(stay))[0], np.diag(stay) + np.diag(1 - stay[:-1], 1)
    return model


def make_hmmlearn_model(hmm):
    model = set_transitions(GMMHMM(*hmm.emissions.weights.shape, covariance_type="diag"), hmm.stay)
    model.weights_, model.means_, model.covars_ = hmm.emissions
    return model


@pytest.mark.parametrize("adaptation", ["map", None])
@pytest.mark.parametrize(("n_states", "n_components"), [(4, 2), (1, 3), (5, 1)])
def test_hmm_likelihoods_match_hmmlearn(adaptation, n_states, n_components):
    X, y = make_phrases()
    X_test = [X[0], X[5][:2], X[7][::-1], make_phrases(1, 1, lengths=(600, 601))[0][0]]
    llr_model, likelihood_model = (
        HMMVerifier(n_states, n_components, adaptation=adaptation, likelihood_ratio=flag).fit(X, y)
        for flag in (True, False)
    )
    hmms = [*llr_model.hmms_, llr_model.background_]
    expected = np.array(
        [
            [make_hmmlearn_model(hmm).score(standardize_frames(llr_model, x)) / len(x) for hmm in hmms]
            for x in X_test
        ]
    )
    assert_allclose(
        llr_model.decision_function(X_test), expected[:, :-1] - expected[:, -1:], rtol=1e-4, atol=1e-4
    )
    assert_allclose(
        likelihood_model.decision_function(X_test),
        expected[:, :-1] - np.log(likelihood_model.scale_).sum(),
        rtol=1e-4,
    )


def test_baum_welch_step_matches_hmmlearn():
    X, y = make_phrases()
    first, second = (HMMVerifier(3, 1, max_iter=count, tol=0).fit(X, y) for count in (1, 2))
    stay, (_, means, variances) = first.background_
    expected = set_transitions(GaussianHMM(3, n_iter=1, init_params="", params="tmc", covars_prior=0), stay)
    expected.means_, expected.covars_ = means[:, 0], variances[:, 0]
    expected.fit(standardize_frames(first, np.concatenate(X)), [len(frames) for frames in X])
    stay, (_, means, variances) = second.background_
    assert second.log_likelihoods_[1] == pytest.approx(
        expected.monitor_.history[0] / sum(map(len, X)), rel=1e-5
    )
    assert_allclose(stay, expected.transmat_.diagonal(), atol=1e-4)
    assert_allclose(means[:, 0], expected.means_, atol=1e-3)
    assert_allclose(variances[:, 0], expected.covars_.diagonal(axis1=1, axis2=2), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lengths", [(2, 9), (30, 60)])
def test_baum_welch_likelihood_is_monotonic(seed, lengths):
    history = (
        HMMVerifier(6, 3, max_iter=25, tol=0).fit(*make_phrases(lengths=lengths, seed=seed)).log_likelihoods_
    )
    assert len(history) == 25
    assert np.diff(history).min() > -1e-4
    assert history[-1] > history[0]


@pytest.mark.parametrize("adaptation", ["map", None])
@pytest.mark.parametrize("lengths", [(1, 2), (3, 6), (8, 12)])
def test_hmm_is_finite_with_short_utterances_and_empty_states(adaptation, lengths):
    X, y = make_phrases(3, 5, lengths=lengths)
    model = HMMVerifier(10, 4, adaptation=adaptation).fit(X, y)
    assert np.isfinite(model.decision_function([*X, X[0][:1], *make_phrases()[0]])).all()
    for stay, emissions in model.hmms_:
        assert all(np.isfinite(part).all() for part in [stay, *emissions])
        assert_allclose(emissions.weights.sum(axis=1), 1)
