"""Measure the shipped overlapped speech detector on a directory of FLAC files, each with an RTTM file.

    python evaluate_overlap.py DIRECTORY

Frames in the collar of a reference boundary are not scored. The last two figures are percentages of the
reference's speaker time: what a correct second speaker removes from the DER, and what false detections add.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from skspeaker import load_audio
from skspeaker.datasets import load_rttm
from skspeaker.diarization import OVERLAP_MODEL, compute_overlap_mask, compute_overlap_probabilities
from skspeaker.features import SAMPLE_RATE, VAD_FRAME_SIZE, Speech, load_network


def score_frames(path: Path, collar: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the reference's speaker count and the detector's decision for each scored frame."""
    mel_powers = Speech(load_audio(path, SAMPLE_RATE, max_duration=np.inf)).mel_powers
    probabilities = compute_overlap_probabilities(load_network(OVERLAP_MODEL), mel_powers)
    times = (np.arange(len(probabilities)) + 0.5) * VAD_FRAME_SIZE / SAMPLE_RATE
    activities, is_scored = defaultdict(lambda: np.zeros(len(times), bool)), np.ones(len(times), bool)
    (reference,) = load_rttm(path.with_suffix(".rttm")).values()
    for start, stop, name, _ in reference:
        activities[name] |= (times >= start) & (times < stop)
        is_scored &= np.minimum(abs(times - start), abs(times - stop)) >= collar / 2
    counts = np.sum(list(activities.values()), axis=0)
    return counts[is_scored], compute_overlap_mask(probabilities)[is_scored]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--collar", type=float, default=0.25, help="the total width in seconds")
    args = parser.parse_args()
    if not (paths := sorted(args.directory.glob("*.flac"))):
        parser.error(f"{args.directory} has no FLAC files")
    results = [score_frames(path, args.collar) for path in paths]
    counts, is_detected = map(np.concatenate, zip(*results, strict=True))
    n_true, n_false = np.sum(is_detected & (counts > 1)), np.sum(is_detected & (counts < 2))
    print(
        f"overlap {np.mean(counts[counts > 0] > 1):.1%} of the speech, "
        f"precision {n_true / (n_true + n_false):.1%}, recall {n_true / np.sum(counts > 1):.1%}, "
        f"true detections {n_true / counts.sum():.1%}, false detections {n_false / counts.sum():.1%}"
    )


if __name__ == "__main__":
    main()
