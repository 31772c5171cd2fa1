"""
Speaker clustering
==================

``SpeakerClustering`` groups unlabeled recordings by speaker, and estimates the number of speakers.
This example clusters shuffled recordings, and compares the result with their true labels.
"""

# %%
# Clustering
# ----------
# The adjusted Rand index compares two partitions: 1 is identical, and 0 is chance level.
import matplotlib.pyplot as plt
import numpy as np
from _data import load_speech
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import shuffle

from skspeaker import SpeakerClustering, SpeakerVerifier

X, y = load_speech(n_speakers=7, n_recordings=6, duration=1.5)
X, y = shuffle(X, y, random_state=0)

clustering = SpeakerClustering().fit(X)
labels = clustering.labels_
print(f"{clustering.n_clusters_} clusters, for {len(set(y))} speakers")
print(f"Adjusted Rand index: {adjusted_rand_score(y, labels):.2f}")

# %%
# Pairwise scores
# ---------------
# Each entry is the log-likelihood ratio (LLR) that two recordings have the same speaker: red is positive, and
# blue negative. With the recordings sorted by cluster, each speaker should form one uniform diagonal block.
# A block with internal structure contains several speakers. That happens here: the synthetic speakers are
# similar and share one channel, and the default threshold is low when there are few clusters.
model = SpeakerVerifier().enroll(X[0], "placeholder")
enrollment_indices, test_indices = np.indices((len(X), len(X))).reshape(2, -1)
llrs = model.to_llr(model.score_pairs(X, X, enrollment_indices, test_indices), of_pairs=True).reshape(
    len(X), -1
)
order = np.argsort(labels, kind="stable")

figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 4.3), layout="constrained")
style = {"cmap": "RdBu_r", "vmin": -12, "vmax": 12}
left.imshow(llrs, **style)
image = right.imshow(llrs[order][:, order], **style)
sizes = np.bincount(labels)
for corner, size in zip(sizes.cumsum() - sizes - 0.5, sizes, strict=True):
    right.add_patch(plt.Rectangle((corner, corner), size, size, fill=False, linewidth=1.5))
left.set(title="Input order", xlabel="Recording", ylabel="Recording")
right.set(title="Sorted by cluster", xlabel="Recording")
figure.colorbar(image, label="Log-likelihood ratio", extend="both")

# %%
# The merge threshold
# -------------------
# ``min_llr`` is the minimum LLR for merging two clusters. Each contingency matrix counts a speaker's
# recordings per cluster. A low threshold merges speakers into one column, and a high one splits a speaker
# across several columns.
# If you know the number of speakers, pass ``n_clusters`` instead.
results = {
    "Default": labels,
    "min_llr=6": SpeakerClustering(min_llr=6).fit_predict(X),
    "min_llr=9": SpeakerClustering(min_llr=9).fit_predict(X),
}
widths = [cluster_labels.max() + 3 for cluster_labels in results.values()]
figure, axes = plt.subplots(1, 3, figsize=(9.5, 3), sharey=True, width_ratios=widths, layout="constrained")
for ax, (title, cluster_labels) in zip(axes, results.items(), strict=True):
    counts = contingency_matrix(y, cluster_labels)
    counts = counts[:, np.argsort(counts.argmax(axis=0), kind="stable")]  # sort by majority speaker
    ax.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.sum(axis=1).max(), aspect="auto")
    for row, column in np.argwhere(counts):
        ax.text(column, row, counts[row, column], ha="center", va="center")
    ax.set(title=title, xlabel=f"Clusters: {counts.shape[1]}", xticks=[])
axes[0].set_yticks(range(len(set(y))), np.unique(y))
axes[0].set_ylabel("Speaker")
plt.show()

# %%
# :doc:`/curation` covers the command line, memory use, and ``audit``, which checks existing labels.
