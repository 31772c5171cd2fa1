"""
Diarization without enrollment
==============================

``SpeakerDiarizer`` finds who speaks when, and how many speakers there are. This example diarizes a simulated
conversation, scores the result, and enrolls one of its speakers for the next recording.
"""

# %%
# Simulating two conversations
# ----------------------------
# Four speakers take turns. Each conversation uses half of every speaker's recordings.
import matplotlib.pyplot as plt
import numpy as np
from _data import SAMPLE_RATE, load_speech

from skspeaker import Span, SpeakerDiarizer, SpeakerVerifier
from skspeaker.metrics import diarization_error_rate
from skspeaker.plots import TimelineDisplay

X, y = load_speech(n_speakers=4, n_recordings=16)


def simulate_conversation(half_index):
    """Return a recording with two turns of each speaker, and its reference spans."""
    turns, spans, start = [], [], 0.0
    for quarter_index in 2 * half_index, 2 * half_index + 1:
        for speaker in np.unique(y).tolist():
            indices = np.array_split(np.flatnonzero(y == speaker), 4)[quarter_index]
            turns.append(np.concatenate([X[index][0] for index in indices]))
            spans.append(Span(start, start + len(turns[-1]) / SAMPLE_RATE, speaker, np.nan))
            start = spans[-1].stop
    return (np.concatenate(turns), SAMPLE_RATE), spans


recording, reference = simulate_conversation(0)

# %%
# Diarization
# -----------
# The speakers are numbered in order of appearance. The diarization error rate (DER) ignores their names.
diarizer = SpeakerDiarizer()
spans = diarizer.diarize(recording)
der = diarization_error_rate(reference, spans, collar=0.25)

figure, axes = plt.subplots(2, figsize=(10, 4), sharex=True, layout="constrained")
TimelineDisplay(reference, name="Reference").plot(axes[0])
TimelineDisplay(spans, name=f"Hypothesis, with a DER of {der:.1%}").plot(axes[1])
plt.show()

# %%
# Naming a speaker
# ----------------
# Once enrolled, the first speaker is recognized in the second conversation. The others remain unknown.
model = SpeakerVerifier().enroll(diarizer.extract_utterances(recording, spans, "speaker_0"), "host")
next_recording, _ = simulate_conversation(1)
TimelineDisplay.from_estimator(model, next_recording, name="The next recording")
plt.show()
