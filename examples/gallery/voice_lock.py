"""
A voice lock
============

A voice lock is text-dependent verification of one speaker. This example enrolls the target speaker, then
tests that speaker with the passphrase, in noise and with other words, and impostors who say the passphrase.

A directory of real speech should contain a single phrase. Its first speaker is the target.
"""

# %%
# Enrollment
# ----------
# Five enrollment utterances are enough, with no other training data. With ``passphrase=True``, the model
# verifies the phrase as well as the speaker.
import matplotlib.pyplot as plt
import numpy as np
from _data import load_speech

from skspeaker import Degrade, SpeakerVerifier

X, y = load_speech(n_speakers=11, n_recordings=10, phrase=0)
target_utterances = [X[index] for index in np.flatnonzero(y == y[0])]
enrollment_utterances, test_utterances = (
    target_utterances[: len(target_utterances) // 2],
    target_utterances[len(target_utterances) // 2 :],
)

verifier = SpeakerVerifier(passphrase=True).enroll(enrollment_utterances, "target")

# %%
# Verification
# ------------
# ``explain`` returns the decision and its reason, and does not raise for an unusable recording.
# Time-reversed utterances simulate the target speaker saying other words.
conditions = {
    "Target": test_utterances,
    "Target, in noise": Degrade("pink", snr=0).transform(test_utterances),
    "Target, time-reversed": [(samples[::-1], sample_rate) for samples, sample_rate in test_utterances],
    "Impostors, passphrase": [X[index] for index in np.flatnonzero(y != y[0])[::3]],
}
silence = np.zeros(16000), 16000
for title, recordings in [*conditions.items(), ("Silence", [silence])]:
    decision = verifier.explain(recordings[0], "target")
    print(f"{title:24}{'accept' if decision.accepted else 'reject':12}{decision.reason}")

# %%
# Margins
# -------
# ``decision_function`` returns the margin above the threshold, so trials right of the line are accepted.
# Text-independent verification also accepts the target with other words. With the passphrase, a phrase
# mismatch gives a large negative margin, and the other trials keep their speaker margin. Noise masks both the
# speaker and the phrase, which causes false rejections.
verifiers = {
    "Text-independent": SpeakerVerifier().enroll(enrollment_utterances, "target"),
    "Text-dependent": verifier,
}

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharex=True, sharey=True, layout="constrained")
for ax, (title, model) in zip(axes, verifiers.items(), strict=True):
    for index, recordings in enumerate(conditions.values()):
        margins = model.decision_function(recordings)[:, 0]
        heights = index + np.linspace(-0.2, 0.2, len(margins))
        ax.scatter(margins, heights, s=20, color=np.where(margins > 0, "C2", "C3"))
    ax.axvline(0, color="black", linestyle="--", linewidth=1)
    ax.set(title=title, xlabel="Margin (accepted above 0)")
axes[0].set_yticks(range(len(conditions)), conditions)
axes[0].invert_yaxis()
plt.show()

# %%
# A replayed recording of the target is also accepted: read the :doc:`limits </limits>` before deploying a
# lock. :doc:`/thresholds` shows how to lower the false accept rate, and :doc:`/streaming` how to verify
# microphone input.
