"""
Tuning with a grid search
=========================

A verifier is a scikit-learn estimator, so ``GridSearchCV`` tunes it. This example searches two
parameters of a :doc:`GMM-UBM </gmm>`, plots the grid, and evaluates the best model on a held-out test set.
"""

# %%
# The train-test split
# --------------------
# The front end is stateless, so extracting features before the search leaks no test data. ``OpenSetKFold``
# holds out a third of the speakers as unseen impostors, and a third of each remaining speaker's recordings.
import matplotlib.pyplot as plt
import numpy as np
from _data import load_speech
from sklearn.model_selection import GridSearchCV

from skspeaker import GMMVerifier, OpenSetKFold, SubbandMFCC, eer_scorer, evaluate

X, y = load_speech(n_speakers=24, n_recordings=9, duration=0.8, snr=20)
features = SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24).transform(X)
train, test = next(OpenSetKFold().split(features, y))

# %%
# The search
# ----------
# ``n_components`` is the number of Gaussians. ``relevance`` is the MAP relevance factor: the frame count
# that adapts a mean halfway to the speaker. The inner splits also have unseen impostors, and ``eer_scorer``
# returns the negative equal error rate (EER).
param_grid = {"n_components": [2, 4, 8, 16, 32, 64], "relevance": [1, 4, 16, 64, 256]}
search = GridSearchCV(GMMVerifier(), param_grid, scoring=eer_scorer, cv=OpenSetKFold())
search.fit([features[index] for index in train], y[train])

eer_std = search.cv_results_["std_test_score"][search.best_index_]
print(
    f"Best: {search.best_params_}, with an EER of {abs(search.best_score_):.1%} ± {eer_std:.1%} across splits"
)

# %%
# The grid
# --------
# Differences smaller than the standard deviation across splits are not significant. If the best parameters
# are on an edge of the grid, extend the grid in that direction.
eers = 100 * abs(search.cv_results_["mean_test_score"]).reshape(len(param_grid["n_components"]), -1)

figure, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
image = ax.imshow(eers, cmap="viridis_r", origin="lower", aspect="auto")
for (row, column), eer in np.ndenumerate(eers):
    color = "white" if image.norm(eer) > 0.5 else "black"
    ax.text(column, row, f"{eer:.1f}", ha="center", va="center", color=color)
row, column = np.unravel_index(search.best_index_, eers.shape)
ax.add_patch(plt.Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="red", lw=2, clip_on=False))
ax.set_xticks(range(len(param_grid["relevance"])), param_grid["relevance"])
ax.set_yticks(range(len(param_grid["n_components"])), param_grid["n_components"])
ax.set(xlabel="relevance", ylabel="n_components", title="Cross-validated EER, with the best in red")
figure.colorbar(image, label="EER (%)")
plt.show()

# %%
# The test set EER
# ----------------
# ``best_score_`` is the best of 30 candidates, so it is optimistically biased. Report the test set metrics
# instead. :doc:`/tuning` covers sessions, noise and parallel jobs.
print(evaluate(search, [features[index] for index in test], y[test], cv="prefit"))
