"""
Aligning two utterances with DTW
================================

The speaking rate varies between utterances of a phrase. :doc:`Dynamic time warping </dtw>` (DTW) aligns the
frames of two utterances, and measures their distance along that alignment.

A directory of real speech should contain a single phrase.
"""

# %%
# A template and a test utterance
# -------------------------------
# To make the warping visible, slow down the first half of the test utterance and speed up the second half.
import matplotlib.pyplot as plt
import numpy as np
from _data import SAMPLE_RATE, load_speech
from scipy.spatial.distance import cdist

from skspeaker import Degrade, SubbandMFCC, dtw_distance, dtw_path

X, y = load_speech(n_speakers=8, n_recordings=6, phrase=0, duration=1.2)
(template_samples, _), (second_utterance, _) = X[:2]
first_half, second_half = np.array_split(second_utterance, 2)
[(slow, _)] = Degrade(speed=0.65).transform([(first_half, SAMPLE_RATE)])
[(fast, _)] = Degrade(speed=1.4).transform([(second_half, SAMPLE_RATE)])
test_samples = np.concatenate([slow, fast])

front_end = SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=12, deltas=False, energy=False)
test, template = front_end.transform([(test_samples, SAMPLE_RATE), (template_samples, SAMPLE_RATE)])
path = dtw_path(test.joined, template.joined)

# %%
# The warping path
# ----------------
# Each entry is the distance between a test frame and a template frame; darker is more similar. The warping
# path is the monotonic path of minimum total distance from the first frames to the last. Its slope is low
# where the test utterance is slower than the template, and high where it is faster.
distances = cdist(template.joined, test.joined)

figure, ax = plt.subplots(figsize=(6.5, 4.6), layout="constrained")
image = ax.imshow(distances, origin="lower", aspect="auto", cmap="gray")
ax.plot(*path.T, color="C1", linewidth=2.5, label="DTW")
ax.plot(*path[[0, -1]].T, color="C9", linestyle="--", label="Linear alignment")
ax.set(xlabel="Test frame", ylabel="Template frame")
ax.legend(loc="upper left")
figure.colorbar(image, label="Cepstral distance")

# %%
# Aligned waveforms
# -----------------
# The front end drops non-speech frames, and stores each remaining frame's time in ``times``, which maps the
# path back to the waveforms.
figure, ax = plt.subplots(figsize=(9, 3.2), layout="constrained")
for offset, samples in [(1, template_samples), (0, test_samples)]:
    ax.plot(
        np.arange(len(samples)) / SAMPLE_RATE,
        offset + 0.3 * samples / abs(samples).max(),
        "C0",
        linewidth=0.5,
    )
for test_frame, template_frame in path[:: 1 + len(path) // 30]:
    ax.plot([test.times[test_frame], template.times[template_frame]], [0, 1], "C1.-", linewidth=0.8)
ax.set_yticks([0, 1], ["Test", "Template"])
ax.set(xlabel="Time (s)", xmargin=0.01)

# %%
# Scoring speakers
# ----------------
# After alignment, the distance mostly reflects the speaker. The plot shows the distance of every other
# recording to the template. The ``DTWVerifier`` score is the negative distance to a speaker's nearest
# template.
test_frames = [features.joined for features in front_end.transform(X[1:])]
distances = dtw_distance(test_frames, [template.joined])[:, 0]

figure, ax = plt.subplots(figsize=(9, 3), layout="constrained")
ax.scatter(distances, y[1:], color=np.where(y[1:] == y[0], "C0", "0.6"))
ax.set(xlabel=f"DTW distance to the template of speaker {y[0]}", ylabel="Speaker", xlim=(0, None))
ax.invert_yaxis()
plt.show()
