"""Save a model, load it, enroll and remove speakers, and save it again. The speech is synthetic."""

import tempfile
from pathlib import Path

import joblib

from skspeaker import SpeakerVerifier
from skspeaker.datasets import make_speakers

X, y = make_speakers(n_speakers=4, n_recordings=6, phrase=0)

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "model.joblib")
    SpeakerVerifier().fit(X[:18], y[:18]).save(path)

    model = joblib.load(path)  # load only trusted files: unpickling executes code
    model.enroll(X[18:23], 3).remove(0).save(path)

    model = joblib.load(path)
    print("Enrolled:", model.classes_)
    print("A new recording of speaker 3 is identified as", model.identify(X[23]))
    print("A recording of the removed speaker is identified as", model.identify(X[0]))
