"""Arrays without a sample rate are accepted only by an estimator that was given `sample_rate`."""

from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from skspeaker import (
    LPCC,
    Augmented,
    CovarianceVerifier,
    Degrade,
    Recording,
    ScoreFusion,
    SpeakerVerifier,
    SubbandMFCC,
    UnusableRecording,
    VoiceEmbedding,
    XVector,
    load_audio,
    make_default_system,
)
from skspeaker.datasets import make_speakers

SAMPLE_RATE = 48000
PAIRS, y = make_speakers(3, 3, sample_rate=SAMPLE_RATE)
ARRAYS = [samples for samples, _ in PAIRS]


def make_system(**params):
    return make_pipeline(SubbandMFCC(**params), CovarianceVerifier())


SYSTEMS = {
    "MFCC": make_system,
    "LPCC": lambda **params: make_pipeline(LPCC(**params), CovarianceVerifier()),
    "Degrade": lambda **params: make_pipeline(Degrade("pink", **params), make_system()),
    "Augmented": lambda **params: Augmented(make_system(**params), n_copies=1),
    "Augmented SpeakerVerifier": lambda **params: Augmented(SpeakerVerifier(**params), n_copies=0),
    "ScoreFusion": lambda **params: ScoreFusion([(name, make_system(**params)) for name in "ab"]),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_verifier_accepts_raw_arrays_only_with_sample_rate(name):
    with pytest.raises(UnusableRecording, match=r"Recording 1 .* sample rate is unknown"):
        SYSTEMS[name]().fit(PAIRS, y).decision_function([PAIRS[0], ARRAYS[1]])
    model = SYSTEMS[name](sample_rate=SAMPLE_RATE).fit(PAIRS, y)
    assert_array_equal(model.decision_function(ARRAYS[:2]), model.decision_function(PAIRS[:2]))


@pytest.mark.parametrize("extractor", [XVector, VoiceEmbedding])
def test_extractor_accepts_raw_arrays_only_with_sample_rate(extractor):
    for source in ARRAYS[0], Recording(ARRAYS[0], stop=0.5):
        with pytest.raises(UnusableRecording, match="sample rate is unknown"):
            extractor().transform([source])
    embeddings = extractor(sample_rate=SAMPLE_RATE).transform(ARRAYS[:1])
    assert_array_equal(embeddings, extractor().transform(PAIRS[:1]))


def test_default_system_rejects_raw_arrays():
    with pytest.raises(UnusableRecording, match="sample rate is unknown"):
        make_default_system().fit(ARRAYS, y)


def test_degrade_rejects_raw_noise_without_sample_rate():
    with pytest.raises(ValueError, match="sample rate of noise is unknown"):
        Degrade(np.ones(1000)).transform(PAIRS)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["SubbandMFCC", "LPCC", "VoiceEmbedding", "Degrade"])
def test_saved_transformer_retains_sample_rate_for_raw_arrays(name, version):
    path = Path(__file__).parents[1] / "compatibility" / "saved" / f"format-{version}" / f"{name}.joblib"
    transformer, *_ = joblib.load(path)
    assert len(transformer.transform([load_audio(PAIRS[0], transformer.sample_rate)])) == 1
