"""Small data sets and helpers that several test files share."""

import io
import pickle

import numpy as np
import soundfile

from skspeaker.testing._assertions import assert_same_scores as assert_same_scores
from skspeaker.testing._assertions import collect_pickled_objects as collect_pickled_objects


def make_frames(n_speakers=4, n_utterances=3, shape=(5,), lengths=(30, 50), seed=0):
    """Return ``(X, y)``: arrays of Gaussian frames, with a different mean and covariance per speaker."""
    rng, X = np.random.default_rng(seed), []
    for speaker in range(n_speakers):
        speaker_rng = np.random.default_rng([1, speaker])
        mean = speaker_rng.normal(size=shape)
        mixing = np.eye(shape[-1]) + 0.25 * speaker_rng.normal(size=(shape[-1], shape[-1]))
        for length in rng.integers(*lengths, size=n_utterances):
            X.append((mean + rng.normal(size=(length, *shape)) @ mixing).astype(np.float32))
    return X, np.repeat(np.arange(n_speakers), n_utterances)


def select_by_mask(X, mask):
    return [item for item, is_selected in zip(X, mask, strict=True) if is_selected]


def standardize_frames(model, frames):
    return (frames.astype(float) - model.mean_) / model.scale_


def get_pickled_names(model):
    """Return the qualified skspeaker names that a pickle of `model` imports."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(model))).load()
    return {name for name in names if name.startswith("skspeaker")}


def write_corpus(directory, X, y):
    for index, (recording, speaker) in enumerate(zip(X, y, strict=True)):
        (directory / str(speaker)).mkdir(parents=True, exist_ok=True)
        soundfile.write(directory / str(speaker) / f"{index}.wav", *recording)
    return directory
