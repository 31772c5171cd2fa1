"""Type aliases that several packages share."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

type FilePath = str | os.PathLike
#: Encoded audio: a path, the bytes of a file, or a binary file object.
type EncodedAudio = FilePath | bytes | bytearray | memoryview | BinaryIO
#: ``(samples, sample_rate)``, with the rate in Hz.
type Waveform = tuple[np.ndarray, int]


#: A sequence of inputs whose items have not been validated.
type Batch = Sequence[Any]

#: A speaker label.
type Label = str | int
#: Usually of shape (n_recordings, n_speakers). Higher means more similar.
type Scores = np.ndarray
#: The argument of ``sklearn.utils.check_random_state``.
type Seed = int | np.random.RandomState | None
