"""Data augmentation: additive noise, band limiting, reverberation and channel simulation."""

from skspeaker.augment._augmented import Augmented, extract_usable_copies
from skspeaker.augment._channel import Channel
from skspeaker.augment._degrade import Degrade, make_content_rng
from skspeaker.augment._filters import limit_band, reverberate
from skspeaker.augment._noise import add_coloured_noise, add_narrowband_noise, add_noise
from skspeaker.augment._random_degradation import degrade_at_random

__all__ = [
    "Augmented",
    "Channel",
    "Degrade",
    "add_coloured_noise",
    "add_narrowband_noise",
    "add_noise",
    "degrade_at_random",
    "extract_usable_copies",
    "limit_band",
    "make_content_rng",
    "reverberate",
]
