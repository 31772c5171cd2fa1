"""A voice lock with text-dependent verification: it opens for one speaker who says one passphrase.

    python examples/voice_lock.py [--enroll FILE FILE FILE ... --try FILE ...]

Enroll three to five utterances of the passphrase. There is no spoofing detection: a replayed or cloned
voice can open the lock.
"""

import argparse

from skspeaker import SpeakerVerifier, UnusableRecording
from skspeaker.datasets import make_speakers

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--enroll", nargs="+", metavar="FILE", help="the target speaker saying the passphrase")
parser.add_argument("--try", nargs="+", metavar="FILE", dest="attempts", help="test recordings")
args = parser.parse_args()

if args.enroll and args.attempts:
    enrollment_utterances, attempts = args.enroll, {file: file for file in args.attempts}
elif args.enroll or args.attempts:
    parser.error("--enroll and --try must be given together")
else:
    print("No files given: using synthetic speech, which does not predict real error rates.")
    X_passphrase, _ = make_speakers(n_speakers=2, n_recordings=6, phrase=0)
    X_other_phrase, _ = make_speakers(n_speakers=1, n_recordings=1, phrase=1)
    enrollment_utterances = X_passphrase[:5]
    attempts = {
        "target": X_passphrase[5],
        "target, wrong passphrase": X_other_phrase[0],
        "impostor, correct passphrase": X_passphrase[6],
        "silence": ([0.0] * 16000, 16000),
    }

try:
    verifier = SpeakerVerifier(passphrase=True).fit(
        enrollment_utterances, ["target"] * len(enrollment_utterances)
    )
except UnusableRecording as error:
    parser.error(str(error))

for title, recording in attempts.items():
    try:
        print(f"{title}: {'open' if verifier.verify(recording, 'target') else 'stays locked'}")
    except UnusableRecording as error:
        print(f"{title}: speak again ({error.reason})")
