"""Compose front ends, verifiers and fusions, and compare their EERs on unseen impostors.

python examples/pipelines.py [DIRECTORY]

DIRECTORY has one subdirectory per speaker. The default is synthetic speech, whose error rates do not
predict those of real speech.
"""

import sys

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.datasets import load_folder, make_speakers

X, y = load_folder(sys.argv[1], decode=True) if sys.argv[1:] else make_speakers(12, phrase=0)

full_band = sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24)
systems = {
    "multiband covariance": make_pipeline(sk.SubbandMFCC(), sk.SubbandPCA(), sk.MappedWeightedFusion()),
    "GMM on LPCC": make_pipeline(sk.LPCC(), sk.GMMVerifier()),
    "T-normalized DTW": make_pipeline(full_band, sk.CohortNormalizer(sk.DTWVerifier())),
    "HMM + SVM": make_pipeline(
        full_band, sk.ScoreFusion([("hmm", sk.HMMVerifier()), ("svm", sk.SVMVerifier())])
    ),
}
for name, system in systems.items():
    scores = cross_val_score(system, X, y, scoring=sk.make_eer_scorer("unseen"), cv=sk.OpenSetKFold())
    print(f"{name:22} EER {abs(scores.mean()):.1%}")
