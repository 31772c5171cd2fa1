"""Synthetic speech as waveforms, features and files."""

import atexit
import shutil
import tempfile
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soundfile
from harness import scale_count

from skspeaker import SpeakerVerifier, SubbandMFCC
from skspeaker.datasets import make_speakers

SAMPLE_RATE = 16000
_MAX_SPEAKERS, _MAX_SECONDS = 200, 3
_make_cached_speakers = cache(make_speakers)


def make_waveforms(n_speakers, n_utterances, seconds=1.0):
    """Return `X, y` for one phrase.

    To limit the setup time, speakers beyond _MAX_SPEAKERS are speed-perturbed copies, and recordings
    longer than _MAX_SECONDS are tiled.
    """
    pool, _ = _make_cached_speakers(
        min(n_speakers, _MAX_SPEAKERS), n_utterances, duration=min(seconds, _MAX_SECONDS), phrase=0
    )
    X = []
    for index in range(n_speakers * n_utterances):
        cycle_index, pool_index = divmod(index, len(pool))
        samples = pool[pool_index][0]
        if cycle_index:
            samples = samples[np.arange(0, len(samples) - 1, 1 + cycle_index / 100).astype(int)]
        X.append((np.resize(samples, round(seconds * SAMPLE_RATE)), SAMPLE_RATE))
    return X, np.arange(n_speakers).repeat(n_utterances)


def make_clips(count, seconds):
    """Return recordings and a size label. The scale applies to `count`, or to `seconds` if `count` is 1."""
    if count > 1:
        count = scale_count(count, 2)
    elif seconds > _MAX_SECONDS:
        seconds = scale_count(seconds)
    return make_waveforms(count, 1, seconds)[0], f"{count:,} x {seconds:g} s"


@cache
def make_features(n_speakers, n_utterances, seconds=1.0):
    """Return the output of `make_waveforms` as `Features`, with 4 bands of 7 coefficients."""
    X, y = make_waveforms(n_speakers, n_utterances, seconds)
    return SubbandMFCC().transform(X), y


def make_large_verifier(n_speakers):
    """Return a SpeakerVerifier with `n_speakers` imported speakers, copied from 20 distinct voiceprints."""
    source = SpeakerVerifier().fit(*make_waveforms(20, 3))
    voiceprints = islice(cycle(map(source.export_speaker, source.classes_)), n_speakers)
    return SpeakerVerifier().import_speaker(voiceprints, np.arange(n_speakers))


def get_joined_frames(X):
    return [utterance.joined for utterance in X]


def concatenate_by_speaker(X, y):
    """Return each speaker's frames in one array."""
    return [
        np.concatenate([X[index].joined for index in np.flatnonzero(y == speaker)])
        for speaker in np.unique(y)
    ]


def make_temporary_directory():
    """Create a directory that is deleted when this process exits."""
    path = tempfile.mkdtemp(prefix="skspeaker-benchmark-")
    atexit.register(shutil.rmtree, path)
    return Path(path)


def write_corpus(X, y, suffix="wav", sample_rate=SAMPLE_RATE):
    """Write one subdirectory per speaker, and return the root directory and the file paths."""
    directory = make_temporary_directory()
    paths = [directory / f"speaker{speaker}" / f"{index}.{suffix}" for index, speaker in enumerate(y)]
    for path, (samples, _) in zip(paths, X, strict=True):
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, samples, sample_rate)
    return directory, paths
