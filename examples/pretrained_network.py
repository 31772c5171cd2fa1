"""Compare the built-in system with a pretrained network on your own recordings.

    pip install ".[neural]"
    python examples/pretrained_network.py DIRECTORY [--campplus FILE] [--reference DIRECTORY]

DIRECTORY has one subdirectory per speaker. The first run downloads CAM++ and reference speech, unless
--campplus and --reference are given, and takes over a minute to calibrate the network.
"""

import argparse

from skspeaker import NeuralEmbedding, SpeakerVerifier, evaluate
from skspeaker.datasets import load_folder

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("directory")
parser.add_argument("--campplus", metavar="FILE", help="CAM++ as an ONNX file")
parser.add_argument("--reference", metavar="DIRECTORY", help="speech of at least 30 other speakers")
args = parser.parse_args()

X, y = load_folder(args.directory, decode=True)
network = NeuralEmbedding("campplus", path=args.campplus)
print(f"Built-in: {evaluate(SpeakerVerifier(), X, y)}\n")
print(f"CAM++: {evaluate(SpeakerVerifier(embedding=network, reference=args.reference), X, y)}")
