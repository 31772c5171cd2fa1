"""Decode Opus shards to int16 arrays, each with a second copy that has passed through random codecs.

python decode_shards.py SHARD_DIRECTORY DATA_DIRECTORY
"""

import argparse
import io
import shutil
import zlib
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

SAMPLE_RATE = 16000
SEGMENT_SECONDS = 5  # of speech that passes through one codec


def apply_random_codec(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    is_narrowband = rng.random() < 0.3
    samples = signal.resample_poly(waveform, 1, 2) if is_narrowband else waveform
    codecs = [
        {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": rng.uniform(0.7, 0.97)},
        {"format": "OGG", "subtype": "OPUS", "compression_level": rng.uniform(0.965, 1.0)},
        {"format": "WAV", "subtype": str(rng.choice(["ALAW", "IMA_ADPCM", "G721_32", "PCM_U8"]))},
    ]
    settings = codecs[rng.choice(3, p=[0.3, 0.3, 0.4] if is_narrowband else [0.5, 0.4, 0.1])]
    buffer = io.BytesIO()
    soundfile.write(
        buffer, samples.clip(-1, 1), SAMPLE_RATE // 2 if is_narrowband else SAMPLE_RATE, **settings
    )
    buffer.seek(0)
    samples = soundfile.read(buffer, frames=len(samples) + 8000, dtype="f4")[0]
    samples = signal.resample_poly(samples, 2, 1) if is_narrowband else samples
    return np.r_[samples[: len(waveform)], waveform[len(samples) :]]


def decode_shard(path: Path, data_directory: Path) -> None:
    output = data_directory / f"{path.stem}.npy"
    if output.exists():
        return
    samples = soundfile.read(path, dtype="f4")[0]
    if path.stem != "noise":
        rng = np.random.default_rng(zlib.crc32(path.name.encode()))
        segments = np.array_split(samples, max(1, len(samples) // (SEGMENT_SECONDS * SAMPLE_RATE)))
        samples = np.stack(
            [samples, np.concatenate([apply_random_codec(segment, rng) for segment in segments])]
        )
        shutil.copy(path.with_suffix(".json"), data_directory)
    np.save(output, (samples.clip(-1, 1) * 32767).astype(np.int16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "shard_directory", "data_directory":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.data_directory.mkdir(parents=True, exist_ok=True)
    paths = sorted(args.shard_directory.glob("*.opus"), key=lambda path: -path.stat().st_size)
    with Pool() as pool:
        pool.map(partial(decode_shard, data_directory=args.data_directory), paths, chunksize=1)


if __name__ == "__main__":
    main()
