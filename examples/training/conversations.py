"""Simulate conversations of the held-out speakers, and write each as a FLAC file and an RTTM file.

    python conversations.py speech.csv NOISE_DIRECTORY OUTPUT_DIRECTORY --count 40 --seconds 300

A conversation ends early when its speakers have no speech left. --repeat reuses their speech instead, which
makes clustering easier than it is on real recordings. A file's name has its setting and its speaker count.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import soundfile
from conversation_acoustics import SETTINGS, Setting, render_conversation
from conversation_speakers import Speaker, compute_speaker_probabilities, draw_speakers, load_speakers
from conversation_turns import Style, TurnScheduler, compute_segments, convert_to_samples
from manifest import SAMPLE_RATE, load_sounds
from numpy.random import Generator

from skspeaker import Span, to_rttm

MAX_SPEAKER_SECONDS, MAX_SPEAKERS_PER_CORPUS = 180, 150


class Conversation(NamedTuple):
    waveform: np.ndarray  #: float32 at `SAMPLE_RATE`
    segments: list[Span]  #: the reference, in order of start time


def simulate_conversation(
    rng: Generator,
    speakers: list[Speaker],
    noises: list[np.ndarray],
    *,
    seconds: float,
    setting: Setting,
    style: Style,
    repeat: bool = False,
    codec_probability: float = 0.3,
) -> Conversation:
    """Return a conversation of `speakers`. It lasts `seconds` with `repeat`, and otherwise at most that."""
    n_samples = convert_to_samples(seconds)
    scheduler = TurnScheduler(rng, [speaker.phrases for speaker in speakers], style, repeat=repeat)
    utterances = scheduler.schedule(n_samples)
    if not repeat:
        n_samples = min(n_samples, int(scheduler.stops.max()) + SAMPLE_RATE)
    waveform = render_conversation(
        rng,
        utterances,
        speakers,
        noises,
        n_samples=n_samples,
        setting=setting,
        codec_probability=codec_probability,
    )
    segments = [
        Span(start / SAMPLE_RATE, stop / SAMPLE_RATE, speakers[index].name, np.nan)
        for start, stop, index in compute_segments(utterances, n_samples)
    ]
    return Conversation(waveform, segments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "manifest", "noise_directory", "output_directory":
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=300, help="the maximum duration")
    parser.add_argument("--speakers", type=int, nargs=2, default=(2, 6), metavar=("MIN", "MAX"))
    parser.add_argument("--interactivity", type=float, nargs=2, default=(0.1, 0.9), metavar=("MIN", "MAX"))
    parser.add_argument("--settings", nargs="+", choices=list(SETTINGS), default=list(SETTINGS))
    parser.add_argument("--repeat", action="store_true", help="reuse speech to reach --seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a directory in which to cache the decoded speakers")
    args = parser.parse_args()
    memory = joblib.Memory(args.cache, verbose=0)
    noises = memory.cache(load_sounds)(args.noise_directory)
    pool = memory.cache(load_speakers)(
        args.manifest, held_out=True, max_seconds=MAX_SPEAKER_SECONDS, max_per_corpus=MAX_SPEAKERS_PER_CORPUS
    )
    probabilities = compute_speaker_probabilities(pool)
    args.output_directory.mkdir(parents=True, exist_ok=True)
    for index in range(args.count):
        rng, setting = np.random.default_rng([args.seed, index]), args.settings[index % len(args.settings)]
        speakers = draw_speakers(rng, pool, probabilities, rng.integers(*args.speakers, endpoint=True))
        style = Style.from_random(rng, rng.uniform(*args.interactivity))
        waveform, segments = simulate_conversation(
            rng, speakers, noises, seconds=args.seconds, setting=setting, style=style, repeat=args.repeat
        )
        name = f"{index:03}_{setting}_{len({segment.name for segment in segments})}"
        soundfile.write(args.output_directory / f"{name}.flac", waveform, SAMPLE_RATE)
        (args.output_directory / f"{name}.rttm").write_text(to_rttm(segments, name), "utf-8")


if __name__ == "__main__":
    main()
