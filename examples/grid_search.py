"""Tune a verifier with a grid search, and evaluate it by nested cross-validation.

python examples/grid_search.py [DIRECTORY]

DIRECTORY has one subdirectory per speaker. The default is synthetic speech, whose error rates do not
predict those of real speech.
"""

import sys

from sklearn.model_selection import GridSearchCV

import skspeaker as sk
from skspeaker.datasets import load_folder, make_speakers

X, y = load_folder(sys.argv[1]) if sys.argv[1:] else make_speakers(12, 9)

# The front end is stateless, so extracting features before the search leaks no test data.
features = sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24).transform(X)
param_grid = {"n_components": [8, 16, 32], "relevance": [2, 4, 8, 16]}
search = GridSearchCV(sk.GMMVerifier(), param_grid, scoring=sk.eer_scorer, cv=sk.OpenSetKFold())

print("Best parameters:", search.fit(features, y).best_params_)
print(sk.evaluate(search, features, y, cv=3))  # repeats the search inside each split
