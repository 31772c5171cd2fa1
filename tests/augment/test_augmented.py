import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker import Augmented, Degrade, UnusableRecording
from tests.support import assert_same_scores


def make_mfcc_pipeline(verifier):
    return make_pipeline(sk.SubbandMFCC(), verifier)


def test_augmented_fits_on_copies_and_scores_clean_recordings(synthetic_corpus):
    X, y = synthetic_corpus[0][:18], synthetic_corpus[1][:18]
    degradations = [Degrade("white", snr=15), Degrade(band=(300, 3400))]
    pipe = make_mfcc_pipeline(sk.CovarianceVerifier())
    copies = [item for degradation in degradations for item in degradation.transform(X)]
    expected = clone(pipe).fit(X + copies, np.tile(y, 3)).decision_function(X)
    assert_same_scores(Augmented(pipe, degradations=degradations).fit(X, y).decision_function(X), expected)


@pytest.mark.parametrize("n_copies", [0, 1, 4])
def test_augmented_fit_and_enroll_create_n_copies(synthetic_corpus, n_copies):
    X = synthetic_corpus[0]
    model = Augmented(make_mfcc_pipeline(sk.DTWVerifier()), n_copies).fit(X[:2], [0, 0]).enroll(X[6], 1)
    assert [len(templates) for templates in model.models_] == [2 + 2 * n_copies, 1 + n_copies]
    assert len({template.tobytes() for template in model.models_[0]}) == 2 + 2 * n_copies


def test_augmented_copies_depend_on_seed_but_not_order(synthetic_corpus):
    X, y = synthetic_corpus[0][:12], synthetic_corpus[1][:12]
    model = Augmented(make_mfcc_pipeline(sk.CovarianceVerifier()), 2, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(X[::-1], y[::-1]).decision_function(X), expected)
    assert not np.allclose(model.set_params(random_state=1).fit(X, y).decision_function(X), expected)


@pytest.mark.parametrize("groups", [None, np.arange(18) % 2], ids=["recordings", "sessions"])
@pytest.mark.parametrize("wraps_fusion", [True, False], ids=["outside the fusion", "inside it"])
def test_augmented_copies_stay_in_source_fold(synthetic_corpus, monkeypatch, groups, wraps_fusion):
    """A near-identical copy in another fold would match its source at a distance of about 0."""
    original_match, scores = sk.DTWVerifier.match, []

    def spy_match(*arguments):
        scores.append(original_match(*arguments))
        return scores[-1]

    monkeypatch.setattr(sk.DTWVerifier, "match", spy_match)
    inner, near_identity = (
        make_mfcc_pipeline(sk.DTWVerifier(aggregate="best")),
        [Degrade("white", snr=90)] * 2,
    )
    if wraps_fusion:
        model = Augmented(sk.ScoreFusion([("dtw", inner)], "learned"), degradations=near_identity)
    else:
        model = sk.ScoreFusion([("dtw", Augmented(inner, degradations=near_identity))], "learned")
    model.fit(synthetic_corpus[0][:18], synthetic_corpus[1][:18], groups=groups)
    assert max(fold.max() for fold in scores) < -1
    model.decision_function(synthetic_corpus[0][:1])
    assert scores[-1].max() > -0.01


def test_augmented_omits_unusable_copy(synthetic_corpus):
    X = synthetic_corpus[0][:3]
    degradations = [Degrade("white", snr=-40), Degrade("white", snr=30)]
    model = Augmented(make_mfcc_pipeline(sk.DTWVerifier()), degradations=degradations).fit(X, [0, 1, 2])
    assert_array_equal([len(templates) for templates in model.models_], [2, 2, 2])


def test_augmented_error_reports_source_index(synthetic_corpus):
    with pytest.raises(UnusableRecording, match=r"Recording 2 .*silent"):
        Augmented(make_mfcc_pipeline(sk.DTWVerifier())).fit(
            [*synthetic_corpus[0][:2], (np.zeros(16000), 16000)], [0, 0, 1]
        )


def test_augmented_raw_arrays_use_front_end_sample_rate(synthetic_corpus):
    raw_arrays, y = (
        [sk.load_audio(source, 8000) for source in synthetic_corpus[0][:12]],
        synthetic_corpus[1][:12],
    )
    model = Augmented(make_pipeline(sk.SubbandMFCC(8000), sk.CovarianceVerifier()), 4)
    expected = model.fit([(samples, 8000) for samples in raw_arrays], y).decision_function(raw_arrays)
    assert_array_equal(model.fit(raw_arrays, y).decision_function(raw_arrays), expected)
