"""Tune a speaker verifier, test it on unseen impostors, then save and reload it.

    python examples/quickstart.py [DIRECTORY]

DIRECTORY has one subdirectory of recordings per speaker, and at least three speakers.
"""

import argparse
import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skspeaker import (
    CovarianceVerifier,
    MappedWeightedFusion,
    OpenSetKFold,
    SubbandMFCC,
    SubbandPCA,
    eer_scorer,
    make_eer_scorer,
)
from skspeaker.datasets import load_folder, make_speakers

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("directory", nargs="?")
directory = parser.parse_args().directory

if directory:
    X, y = load_folder(directory, decode=True)  # decode once for all search candidates
else:
    print("No directory given: using synthetic speech, which does not predict real error rates.")
    X, y = make_speakers(n_speakers=12, n_recordings=9)

# Hold out a third of the speakers, and a third of each remaining speaker's recordings.
train, test = next(OpenSetKFold().split(X, y))
X_train, X_test = [X[i] for i in train], [X[i] for i in test]

pipeline = make_pipeline(SubbandMFCC(), SubbandPCA(), MappedWeightedFusion(CovarianceVerifier()))
search = GridSearchCV(
    pipeline, {"subbandpca__n_components": [4, 5, 6]}, scoring=eer_scorer, cv=OpenSetKFold()
)
model = search.fit(X_train, y[train]).best_estimator_
print(f"Enrolled {len(model.classes_)} of {len(set(y))} speakers, with {search.best_params_}.")

eer = -make_eer_scorer(impostors="unseen")(model, X_test, y[test])
print(f"EER on unseen impostors: {eer:.1%} (optimistic if test and enrollment recordings share a session).")

with tempfile.TemporaryDirectory() as output_directory:
    path = Path(output_directory, "model.joblib")
    joblib.dump(model, path)
    reloaded = joblib.load(path)
np.testing.assert_array_equal(reloaded.decision_function(X_test), model.decision_function(X_test))
print("Saved and reloaded the model: its scores are identical.")
