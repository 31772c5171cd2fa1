"""Train the parameters of VoiceEmbedding: its background model and within-speaker whitening.

    python examples/training/train_background_model.py DIRECTORY OUTPUT.npz

DIRECTORY has one subdirectory per speaker. Released parameter files never change, so use a new OUTPUT name.

The shipped model is trained on one 12 s recording of each of the 251 speakers in LibriSpeech train-clean-100.
Random segments of 1-3 s are cut from each recording and most are degraded, so that the within-speaker
covariance includes phonetic, noise and channel variability.
"""

import argparse

import numpy as np
from sklearn.pipeline import make_pipeline

from skspeaker import SubbandMFCC, UnusableRecording
from skspeaker.augment import degrade_at_random
from skspeaker.datasets import load_folder
from skspeaker.features import export_branch_arrays, make_branches

N_SEGMENTS = 24  # per recording
N_CLEAN_SEGMENTS = 6  # the other segments are degraded

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("directory")
parser.add_argument("output")
args = parser.parse_args()

rng = np.random.default_rng(0)
segments, speakers = [], []
for (samples, sample_rate), speaker in zip(*load_folder(args.directory, decode=True), strict=True):
    for index in range(N_SEGMENTS):
        length = min(int(sample_rate * rng.uniform(1, 3)), len(samples) - 1)
        segment = samples[rng.integers(len(samples) - length) :][:length]
        if index >= N_CLEAN_SEGMENTS:
            segment = degrade_at_random(segment, sample_rate, rng)
        try:
            SubbandMFCC().transform([segment])
        except UnusableRecording:
            continue
        segments.append(segment)
        speakers.append(speaker)

branches = make_branches()
for branch in branches:
    make_pipeline(*branch).fit(segments, speakers)
np.savez(args.output, **export_branch_arrays(branches))
print(f"Wrote {args.output}, from {len(segments)} segments of {len(set(speakers))} speakers.")
