"""Load the gallery's speech: from a directory if one is given, and synthetic otherwise."""

import argparse
import os
from string import ascii_uppercase

import numpy as np

from skspeaker import check_recordings, load_audio
from skspeaker.datasets import load_folder, make_speakers

SAMPLE_RATE = 16000
MIN_COUNT = 4  # of speakers, and of recordings per speaker


def load_speech(n_speakers: int, n_recordings: int, **synthetic_params: float) -> tuple[list, np.ndarray]:
    """Return (samples, sample_rate) pairs and their speaker labels.

    From a directory, load at most the first `n_recordings` of each of the first `n_speakers`.
    Without a directory, pass `synthetic_params` to `make_speakers`.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "directory",
        nargs="?",
        default=os.environ.get("SKSPEAKER_GALLERY"),
        help="one subdirectory of recordings per speaker (default: synthetic speech)",
    )
    directory = parser.parse_args().directory
    if not directory:
        print("Using synthetic speech, which does not predict real error rates.")
        X, speaker_indices = make_speakers(n_speakers, n_recordings, **synthetic_params)
        return X, np.array(list(ascii_uppercase))[speaker_indices]

    paths, y = load_folder(directory)
    speakers, counts = np.unique(y, return_counts=True)
    speakers = speakers[counts >= MIN_COUNT]
    if len(speakers) < MIN_COUNT:
        raise ValueError(
            f"{directory} has {len(speakers)} speakers with {MIN_COUNT} or more recordings; "
            f"expected at least {MIN_COUNT}."
        )
    indices = np.concatenate(
        [np.flatnonzero(y == speaker)[:n_recordings] for speaker in speakers[:n_speakers]]
    )
    selected_paths = [paths[index] for index in indices]
    if errors := check_recordings(selected_paths):  # before decoding, so that errors name the file
        raise errors[0]
    print(f"Using {len(indices)} recordings of {len(set(y[indices]))} speakers.")
    return [(load_audio(path, SAMPLE_RATE), SAMPLE_RATE) for path in selected_paths], y[indices]
