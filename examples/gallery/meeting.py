"""
Diarizing a meeting
===================

``timeline`` performs speaker diarization: it segments a long recording by speaker, and identifies enrolled
speakers. This example simulates a meeting of three enrolled speakers and one unknown speaker, so that the
reference labels are known.
"""

# %%
# Enrollment
# ----------
# Half of each speaker's recordings are for enrollment, and the other half for the meeting.
import matplotlib.pyplot as plt
import numpy as np
from _data import SAMPLE_RATE, load_speech

from skspeaker import SpeakerVerifier, to_rttm
from skspeaker.plots import TimelineDisplay

X, y = load_speech(n_speakers=4, n_recordings=30)
*enrolled_speakers, unknown_speaker = np.unique(y).tolist()
is_enrollment = np.arange(len(X)) % 2 == 0
indices = np.flatnonzero(is_enrollment & (y != unknown_speaker))
model = SpeakerVerifier().fit([X[index] for index in indices], y[indices])

# %%
# Simulating the meeting
# ----------------------
# The speakers take turns of 2-5 s, for three rounds or until their recordings are used up.
rng = np.random.default_rng(0)
unused_samples = {
    speaker: np.concatenate([X[index][0] for index in np.flatnonzero(~is_enrollment & (y == speaker))])
    for speaker in set(y)
}
turns = []
for speaker in np.concatenate([rng.permutation([*enrolled_speakers, unknown_speaker]) for _ in range(3)]):
    samples, unused_samples[speaker] = np.split(
        unused_samples[speaker], [rng.integers(2 * SAMPLE_RATE, 5 * SAMPLE_RATE)]
    )
    if len(samples):
        turns.append((speaker, samples))
meeting = np.concatenate([samples for _, samples in turns]), SAMPLE_RATE

# %%
# Diarization
# -----------
# The upper plot is the waveform, colored by reference speaker. The lower plot is the hypothesis. The model
# clusters the segments, then identifies each cluster from all its speech. An unknown speaker is ``None``.
spans = model.timeline(meeting)

figure, (reference_ax, hypothesis_ax) = plt.subplots(2, figsize=(10, 4.2), sharex=True, layout="constrained")
display = TimelineDisplay(spans, name="Hypothesis").plot(hypothesis_ax)
colors = {speaker: bars.get_facecolor()[0] for speaker, bars in display.bars_.items()}
start = 0
for speaker, samples in turns:
    times = (start + np.arange(len(samples))) / SAMPLE_RATE
    reference_ax.plot(times, samples / abs(samples).max(), color=colors.get(speaker, "0.7"), linewidth=0.4)
    reference_ax.text(times.mean(), 1.1, "unknown" if speaker == unknown_speaker else speaker, ha="center")
    start += len(samples)
reference_ax.set(title="Reference", ylim=(-1.1, 1.5), yticks=[], xmargin=0.01)
plt.show()

# %%
# RTTM output
# -----------
# A span is ``(start, stop, name, llr)``. ``to_rttm`` writes the format that diarization tools read.
print(to_rttm(spans[:4], "meeting"))

# %%
# Real meetings are harder, because of short turns and overlapped speech. :doc:`/diarization` has the limits.
