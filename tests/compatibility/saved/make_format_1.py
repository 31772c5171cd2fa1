"""Write the format 1 fixtures that `saved_models.py` did not. Run it with release 0.1.0 on the path.

Each file contains a model, test recordings and their scores. Those under ``decisions`` also contain the
speaker of each recording, which is None for an impostor.
"""

from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skspeaker as sk
from skspeaker._estimator import FORMAT_VERSION
from skspeaker.datasets import make_speakers
from skspeaker.metrics import min_detection_cost

OUTPUT_DIRECTORY = Path(__file__).parent / "format-1"
N_UTTERANCES = 3  # per speaker for training; one more is held out
UNSEEN_SPEAKER, IMPOSTORS = 20, [21, 22]


def format_label(speaker):
    return f"speaker-{speaker:02}"


class SyntheticCorpus:
    """int16 utterances of one phrase by synthetic speakers."""

    def __init__(self):
        audio, _ = make_speakers(23, N_UTTERANCES + 1, duration=0.8, phrase=0)
        audio = [((samples * 20000 / abs(samples).max()).astype(np.int16), rate) for samples, rate in audio]
        self.utterances = [
            audio[start : start + N_UTTERANCES + 1] for start in range(0, len(audio), N_UTTERANCES + 1)
        ]

    def get_training_data(self, speakers):
        X = [utterance for speaker in speakers for utterance in self.utterances[speaker][:N_UTTERANCES]]
        return X, np.repeat([format_label(speaker) for speaker in speakers], N_UTTERANCES)

    def get_test_recordings(self, speakers):
        return [self.utterances[speaker][N_UTTERANCES] for speaker in speakers]


def make_small_pipeline(verifier):
    return make_pipeline(sk.SubbandMFCC(n_bands=2, n_mels=16, n_mfcc=4), sk.SubbandPCA(6), verifier)


def round_whitening(model):
    """Round the whitening matrix, which dominates the file size, so that it compresses."""
    (whitening,) = model.estimators_[0].estimator_.estimator_.learned_steps_
    whitening.components_.view(np.uint32)[:] &= 0xFFFF0000
    return model


def iter_speaker_verifiers(corpus):
    """Yield a name, a fitted SpeakerVerifier, and the enrolled speakers to test it on."""

    def fit_verifier(n_speakers, *estimator, **params):
        return sk.SpeakerVerifier(*estimator, **params).fit(*corpus.get_training_data(range(n_speakers)))

    def enroll_and_remove(model):
        return model.enroll(*corpus.get_training_data([UNSEEN_SPEAKER])).remove(format_label(1))

    yield "default-1", fit_verifier(1), [0]
    yield "default-4", fit_verifier(4), [0, 3]
    yield "default-4-changed", enroll_and_remove(fit_verifier(4)), [0, UNSEEN_SPEAKER]
    yield "default-12", round_whitening(fit_verifier(12)), [0, 11]
    yield "default-20-changed", enroll_and_remove(round_whitening(fit_verifier(20))), [0, UNSEEN_SPEAKER]
    # Below ten fitted speakers, the default system drops its cohort.
    yield "default-10-depleted", fit_verifier(10).remove(format_label(1)), [0, 9]
    front_end = sk.SubbandMFCC(n_bands=1, n_mfcc=12, normalization=None)
    custom_pipeline = make_pipeline(front_end, sk.CohortNormalizer(sk.GMMVerifier(8)))
    model = fit_verifier(12, custom_pipeline, false_accept_rate=0.1, passphrase=True)
    # This small system rejects some target trials, so select speakers that it identifies correctly.
    is_identified = model.identify(corpus.get_test_recordings(range(12))) == model.classes_
    yield "pipeline-12-passphrase", model, np.flatnonzero(is_identified)[:2].tolist()


def iter_composite_estimators():
    """Yield a name and a composite estimator whose input is audio."""
    scoring = {"eer": sk.eer_scorer, "cost": sk.make_trial_scorer(min_detection_cost)}
    grid = {"covarianceverifier__shrinkage": [0.1, 0.3]}
    pipeline = make_small_pipeline(sk.CovarianceVerifier())
    yield "GridSearchCV", GridSearchCV(pipeline, grid, scoring=scoring, refit="eer", cv=sk.OpenSetKFold(2))
    steps = [sk.SubbandMFCC(n_bands=1, n_mfcc=4), sk.LogCovariance(), StandardScaler()]
    yield "as_verifier", sk.as_verifier(make_pipeline(*steps, sk.EmbeddingVerifier()))
    for verifier in [sk.DTWVerifier(), sk.CovarianceVerifier()]:  # these have gallery classes
        yield f"cohort-{type(verifier).__name__}", make_small_pipeline(sk.CohortNormalizer(verifier))
    # This cohort stores recordings in the encoding of every kind of meta-estimator.
    bands = make_small_pipeline(sk.ScoreFusion([("bands", sk.MappedWeightedFusion())]))
    yield "cohort-nested", sk.CohortNormalizer(sk.Augmented(bands, 1), "s", cohort_size=4)
    speaker_verifier = sk.SpeakerVerifier(make_small_pipeline(sk.MappedWeightedFusion()))
    yield "cohort-SpeakerVerifier", sk.CohortNormalizer(speaker_verifier, "s", cohort_size=4)


def save_fixture(path, *contents):
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        joblib.dump(contents, path, compress=9)


if __name__ == "__main__":
    assert FORMAT_VERSION == 1, "This is not release 0.1.0."
    corpus = SyntheticCorpus()
    for name, model, enrolled in iter_speaker_verifiers(corpus):
        X = corpus.get_test_recordings(enrolled + IMPOSTORS)
        speakers = [*map(format_label, enrolled), None, None]
        save_fixture(
            OUTPUT_DIRECTORY / "decisions" / f"{name}.joblib",
            model,
            X,
            model.decision_function(X).ravel(),
            speakers,
        )
        print(name, speakers, model.identify(X))
    for name, model in iter_composite_estimators():
        X = corpus.get_test_recordings([0])
        model.fit(*corpus.get_training_data(range(4)))
        save_fixture(OUTPUT_DIRECTORY / f"{name}.joblib", model, X, model.decision_function(X).ravel())
