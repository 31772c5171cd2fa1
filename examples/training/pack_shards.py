"""Remove the pauses from the speech of a manifest, and write it as Opus shards with a JSON index each.

    python pack_shards.py speech.csv NOISE_DIRECTORY SHARD_DIRECTORY

An hour takes 10 MB, so the shards are easy to copy to a machine with a GPU. The scripts that read them need
PyTorch, SciPy and soundfile, but not skspeaker. A shard that exists is not written again.
"""

import argparse
import json
from itertools import batched
from pathlib import Path

import av
import joblib
import numpy as np
from manifest import SAMPLE_RATE, Entry, load_sounds, load_speaker_clips, read_manifest

SPEAKERS_PER_SHARD = 80
MAX_TRAINING_SECONDS, MAX_HELD_OUT_SECONDS, MAX_NOISE_SECONDS = 120, 12, 60  # per speaker, and per noise
SPEECH_BIT_RATE, NOISE_BIT_RATE = 22_000, 32_000


def normalize_level(waveform: np.ndarray) -> np.ndarray:
    waveform = waveform - waveform.mean()
    return waveform * min(0.07 / waveform.std(), 0.95 / np.abs(waveform).max())


def write_opus(path: Path, waveforms: list[np.ndarray], bit_rate: int) -> None:
    options = {"compression_level": "2", "application": "audio", "frame_duration": "60", "b": str(bit_rate)}
    with av.open(path, "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono", options=options)
        position = 0
        for waveform in waveforms:
            frame = av.AudioFrame.from_ndarray(normalize_level(waveform)[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, position
            position += len(waveform)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def write_shard(path: Path, speakers: tuple[list[Entry], ...], max_seconds: float) -> None:
    """Write `path`, and then its index: the speaker, session, corpus and length in samples of each clip."""
    clips = [clip for entries in speakers for clip in load_speaker_clips(entries, max_seconds)]
    waveforms = [clip.remove_pauses() for clip in clips]
    write_opus(path.with_suffix(".opus"), waveforms, SPEECH_BIT_RATE)
    index = [
        (clip.entry.speaker, clip.entry.session, clip.entry.corpus, len(waveform))
        for clip, waveform in zip(clips, waveforms, strict=True)
    ]
    path.write_text(json.dumps(index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "manifest", "noise_directory", "shard_directory":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.shard_directory.mkdir(parents=True, exist_ok=True)
    noises = [noise[: MAX_NOISE_SECONDS * SAMPLE_RATE] for noise in load_sounds(args.noise_directory)]
    write_opus(args.shard_directory / "noise.opus", noises, NOISE_BIT_RATE)
    jobs = []
    for split, max_seconds in ("held_out", MAX_HELD_OUT_SECONDS), ("train", MAX_TRAINING_SECONDS):
        speakers = read_manifest(args.manifest, held_out=split == "held_out")
        for index, batch in enumerate(batched(speakers, SPEAKERS_PER_SHARD, strict=False)):
            if not (path := args.shard_directory / f"{split}-{index:03}.json").exists():
                jobs.append(joblib.delayed(write_shard)(path, batch, max_seconds))
    joblib.Parallel(-1, verbose=1)(jobs)


if __name__ == "__main__":
    main()
