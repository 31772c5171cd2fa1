"""Enroll on clean speech and test in noise, with and without data augmentation.

python examples/noise.py [DIRECTORY]

DIRECTORY has one subdirectory per speaker. The default is synthetic speech, whose error rates do not
predict those of real speech.
"""

import sys

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.datasets import load_folder, make_speakers

X, y = load_folder(sys.argv[1], decode=True) if sys.argv[1:] else make_speakers(12, phrase=0)

full_band = make_pipeline(sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24), sk.GMMVerifier())
systems = {
    "full band": full_band,
    "four bands": make_pipeline(
        sk.SubbandMFCC(n_mels=40, n_mfcc=6), sk.MappedWeightedFusion(sk.GMMVerifier())
    ),
    "augmented": sk.Augmented(full_band),
}
for noise in ["narrowband", "pink"]:
    for name, system in systems.items():
        pipeline = make_pipeline(sk.Degrade(noise, snr=10), system)  # degrades the test recordings only
        scores = cross_val_score(pipeline, X, y, scoring=sk.eer_scorer, cv=sk.OpenSetKFold())
        print(f"{noise:10} noise, {name:10} EER {abs(scores.mean()):.1%}")
