"""Train the projection from a recording's statistics to its channel features.

    python train_channel_features.py speech.csv channel_features.npz

It is a linear discriminant analysis whose classes are channels, simulated with the training speakers.
"""

import argparse
from pathlib import Path

import numpy as np
from reference import load_reference
from scipy.linalg import eigh

from skspeaker.calibration._simulation import SPEAKER_COUNT_RANGE, SimulatedSpeaker, simulate_conditions
from skspeaker.features import apply_vad
from skspeaker.features._channel_features import compute_channel_statistics

N_FEATURES = 16


def estimate_robust_covariance(residuals: np.ndarray) -> np.ndarray:
    """Downweight outliers, which are speakers whose own recording channel is far from clean."""
    covariance = np.cov(residuals.T)
    for _ in range(4):
        distances = np.einsum("ni,ni->n", residuals @ np.linalg.inv(covariance), residuals)
        weights = (np.median(distances) / distances).clip(max=1) ** 2
        covariance = residuals.T * weights @ residuals / weights.sum()
    return covariance


def fit_projection(conditions: list[list[SimulatedSpeaker[np.ndarray]]]) -> dict[str, np.ndarray]:
    """Return the mean statistics of clean speech, and the axes that best separate the conditions."""
    classes = [
        [row for speaker in condition for row in speaker.enrollment_utterances[:2] + speaker.test_utterances]
        for condition in conditions
    ]
    classes = [np.array(rows, float) for rows in classes if len(rows) > 1]
    between = np.cov([rows.mean(axis=0) for rows in classes], rowvar=False)
    within = estimate_robust_covariance(np.concatenate([rows - np.median(rows, axis=0) for rows in classes]))
    _, axes = eigh(between, within + 0.02 * np.diag(within.diagonal()))
    speakers = [speaker for condition in conditions for speaker in condition]
    clean = [row for speaker in speakers for row in speaker.clean_enrollment_utterances[:1]]
    return {"origin": np.mean(clean, axis=0), "axes": axes[:, ::-1][:, :N_FEATURES].astype(np.float32)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--conditions", type=int, default=260)
    parser.add_argument("--speakers", type=int, default=2000)
    args = parser.parse_args()

    def measure_channel(samples: np.ndarray) -> np.ndarray:
        speech = apply_vad(samples)
        return compute_channel_statistics(speech[0], speech.mel_powers)

    reference = load_reference(args.manifest, held_out=False, max_speakers=args.speakers)
    conditions = simulate_conditions(
        reference, measure_channel, args.conditions, SPEAKER_COUNT_RANGE, 1, n_jobs=-1
    )
    arrays = fit_projection(list(conditions))
    with args.output.open("xb") as file:
        np.savez(file, **arrays)


if __name__ == "__main__":
    main()
