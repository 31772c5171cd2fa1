"""Simulate short conversations, and store their mel spectrograms and speaker counts for train_overlap.py.

    python overlap_scenes.py speech.csv NOISE_DIRECTORY WORK_DIRECTORY

Some conversations are between speed-perturbed copies of one speaker, so that "two microphones" does not
predict the label. Existing shards are skipped.
"""

import argparse
from pathlib import Path

import joblib
import numpy as np
from conversation_acoustics import SETTINGS
from conversation_speakers import Speaker, compute_speaker_probabilities, draw_speakers, load_speakers
from conversation_turns import Style
from conversations import simulate_conversation
from manifest import HOP_LENGTH, SAMPLE_RATE, load_sounds
from numpy.random import Generator
from synthetic_sounds import draw_log_uniform
from vad_scenes import change_speed

from skspeaker.features._filterbank import compute_centered_mel_powers

SCENE_FRAMES, SCENES_PER_SHARD = 1500, 240  # one hour per shard
SETTING_PROBABILITIES = 0.35, 0.25, 0.25, 0.15  #: in the order of `SETTINGS`
MAX_SPEAKER_SECONDS = 12


def perturb_speed(rng: Generator, speaker: Speaker, name: str) -> Speaker:
    """Return a new speaker, with shuffled phrases and with the pitch and the formants scaled."""
    speed, phrases = draw_log_uniform(rng, 0.86, 1.16), []
    for index in rng.permutation(len(speaker.phrases)):
        length = int(len(speaker.phrases[index]) / speed) // HOP_LENGTH * HOP_LENGTH
        phrases.append(change_speed(speaker.phrases[index], speed, length))
    return speaker._replace(name=name, phrases=phrases)


def draw_scene(
    rng: Generator, speakers: list[Speaker], noises: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return log mel powers as float16, and the number of active speakers in each frame."""
    if rng.random() < 0.1:
        speakers = [speakers[0], *speakers[:-1]]
    waveform, segments = simulate_conversation(
        rng,
        [perturb_speed(rng, speaker, str(index)) for index, speaker in enumerate(speakers)],
        noises,
        seconds=SCENE_FRAMES * HOP_LENGTH / SAMPLE_RATE,
        setting=list(SETTINGS)[rng.choice(len(SETTINGS), p=SETTING_PROBABILITIES)],
        style=Style.from_random(rng, rng.uniform(0.3, 1.2)),
        repeat=True,
        codec_probability=0.1,  # codecs dominate the run time
    )
    counts = np.zeros(SCENE_FRAMES, np.int8)
    for start, stop, *_ in segments:
        counts[round(start * SAMPLE_RATE / HOP_LENGTH) : round(stop * SAMPLE_RATE / HOP_LENGTH)] += 1
    return np.log(compute_centered_mel_powers(waveform) + 1e-12).astype(np.float16), counts


def draw_shard(pool: list[Speaker], noises: list[np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng, probabilities = np.random.default_rng(seed), compute_speaker_probabilities(pool)
    scenes = [
        draw_scene(rng, draw_speakers(rng, pool, probabilities, rng.integers(2, 5)), noises)
        for _ in range(SCENES_PER_SHARD)
    ]
    log_mels, counts = zip(*scenes, strict=True)
    return np.array(log_mels), np.array(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "manifest", "noise_directory", "work_directory":
        parser.add_argument(name, type=Path)
    parser.add_argument("--shards", type=int, default=24, help="the number of training shards")
    args = parser.parse_args()
    memory = joblib.Memory(args.work_directory, verbose=0)
    noises = memory.cache(load_sounds)(args.noise_directory)
    for split, seeds, max_per_corpus in ("validation", [0], 60), ("train", range(1, 1 + args.shards), 700):
        pool = memory.cache(load_speakers)(
            args.manifest,
            held_out=split == "validation",
            max_seconds=MAX_SPEAKER_SECONDS,
            max_per_corpus=max_per_corpus,
        )
        print(f"{split}: {len(pool)} speakers", flush=True)
        for seed in seeds:
            if not (path := args.work_directory / f"{split}-{seed:03}.pkl").exists():
                joblib.dump(draw_shard(pool, noises, seed), path.with_suffix(".tmp"))
                path.with_suffix(".tmp").replace(path)


if __name__ == "__main__":
    main()
