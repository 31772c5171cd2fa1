import os
from pathlib import Path

import pytest

from skspeaker import SubbandMFCC
from skspeaker.datasets import make_speakers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import onnxruntime themselves


@pytest.fixture(scope="session")
def speech_directory():
    """The directory of the real speech corpora."""
    if not os.environ.get("SKSPEAKER_SPEECH"):
        pytest.skip("set SKSPEAKER_SPEECH to a directory of real speech")
    return Path(os.environ["SKSPEAKER_SPEECH"])


@pytest.fixture(scope="session")
def synthetic_corpus():
    """``(X, y)`` for six synthetic speakers, each with six utterances of one phrase."""
    return make_speakers(6, 6, duration=0.8, phrase=0)


@pytest.fixture(scope="session")
def synthetic_features(synthetic_corpus):
    """``(X, y)`` with the `Features` of `synthetic_corpus`, in 4 bands of 7 coefficients."""
    return SubbandMFCC(n_bands=4, n_mels=24, n_mfcc=3).transform(synthetic_corpus[0]), synthetic_corpus[1]
