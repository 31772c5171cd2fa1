"""Load a manifest as the reference speech from which channels and deployments are simulated."""

from pathlib import Path

import numpy as np
from manifest import load_speaker_clips, read_manifest

from skspeaker.calibration import ReferenceCorpus

MAX_SECONDS_PER_SPEAKER = 30


def load_reference(manifest: Path, *, held_out: bool, max_speakers: int | None = None) -> ReferenceCorpus:
    """Return the speech of the held-out or the training speakers, grouped by corpus."""
    speakers = read_manifest(manifest, held_out=held_out)
    indices = np.random.default_rng(0).permutation(len(speakers))[:max_speakers]
    clips = [
        clip for index in indices for clip in load_speaker_clips(speakers[index], MAX_SECONDS_PER_SPEAKER)
    ]
    return ReferenceCorpus(
        speech=[clip.remove_pauses() for clip in clips],
        speakers=np.array([clip.entry.speaker for clip in clips]),
        groups=np.array([clip.entry.corpus for clip in clips]),
        phrases=np.array([clip.entry.phrase for clip in clips]),
    )
