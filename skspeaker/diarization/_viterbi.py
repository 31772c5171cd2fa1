"""Viterbi decoding of an ergodic HMM with one state per speaker."""

import numpy as np


def decode_viterbi(scores: np.ndarray, change_penalties: np.ndarray | float) -> np.ndarray:
    """Return the state sequence that maximizes the sum of `scores` minus the penalties of its state changes.

    `scores` has shape (n_steps, n_states). ``change_penalties[step]`` is the cost of a change into `step`.
    """
    path_scores = scores.astype(float)
    penalties = np.broadcast_to(change_penalties, len(scores)).tolist()
    change_scores = [0.0] * len(scores)
    for step in range(1, len(scores)):
        previous = path_scores[step - 1]
        change_scores[step] = previous.max() - penalties[step]
        path_scores[step] += np.maximum(previous, change_scores[step])
    path = path_scores.argmax(axis=1)
    for step in reversed(range(1, len(scores))):
        if path_scores[step - 1, path[step]] >= change_scores[step]:
            path[step - 1] = path[step]
    return path
