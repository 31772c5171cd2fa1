"""A voice lock with streaming verification: it opens as soon as the stream accepts the speaker.

    python examples/microphone_lock.py --enroll FILE FILE FILE ... [--passphrase] [--file FILE]

Microphone input requires `pip install sounddevice`. There is no spoofing detection: a replayed or cloned
voice can open the lock.
"""

import argparse
from contextlib import closing

import numpy as np

from skspeaker import SpeakerVerifier, load_audio
from skspeaker.datasets import make_speakers

SAMPLE_RATE = 48000  # supported by nearly every microphone
BLOCK_SIZE = 4800  # samples, or 100 ms


def iter_microphone_blocks(seconds):
    import sounddevice

    with sounddevice.InputStream(samplerate=SAMPLE_RATE, channels=1, dtype="int16") as device:
        print("Speak now.")
        for _ in range(round(seconds * SAMPLE_RATE / BLOCK_SIZE)):
            block, _ = device.read(BLOCK_SIZE)
            yield block


def iter_recording_blocks(recording):
    """Yield `recording` in blocks of BLOCK_SIZE samples, to simulate a microphone."""
    samples = load_audio(recording, SAMPLE_RATE)
    yield from np.split(samples, range(BLOCK_SIZE, len(samples), BLOCK_SIZE))


def verify_stream(verifier, blocks):
    """Verify the speech in `blocks` with a new stream, and return the state of the lock."""
    stream = verifier.stream("target", sample_rate=SAMPLE_RATE)
    with closing(blocks):
        is_accepted = any(stream.feed(block).accepted for block in blocks) or stream.flush().accepted
    return "open" if is_accepted else f"stays locked ({stream.decision.reason})"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--enroll", nargs="+", metavar="FILE", help="the target speaker, on the same microphone")
parser.add_argument("--passphrase", action="store_true", help="also require the enrollment phrase")
parser.add_argument("--file", help="read this recording instead of the microphone")
parser.add_argument("--seconds", type=float, default=10, help="microphone timeout (default: %(default)s)")
args = parser.parse_args()

if args.enroll:
    enrollment_utterances = args.enroll
    attempts = (
        {args.file: iter_recording_blocks(args.file)}
        if args.file
        else {"microphone": iter_microphone_blocks(args.seconds)}
    )
elif args.file:
    parser.error("--file requires --enroll")
else:
    print("No files given: using synthetic speech, which does not predict real error rates.")
    X, _ = make_speakers(n_speakers=2, n_recordings=6, phrase=0)
    enrollment_utterances, attempts = (
        X[:5],
        {"target": iter_recording_blocks(X[5]), "impostor": iter_recording_blocks(X[6])},
    )

try:
    verifier = SpeakerVerifier(passphrase=args.passphrase).enroll(enrollment_utterances, "target")
    for title, blocks in attempts.items():
        print(f"{title}: {verify_stream(verifier, blocks)}")
except ModuleNotFoundError as error:
    parser.error(f"{error}: install it, or pass --file")
except ValueError as error:
    parser.error(str(error))
