"""Measure the FAR and FRR of SpeakerVerifier() by speaker pitch.

    python examples/benchmarks/accuracy/fairness.py [DIRECTORY] [--campplus FILE]

For each phrase, each of three folds holds out a third of the speakers. The trials are pooled.
"""

import numpy as np
from _corpus import add_network_options, load_phrases, make_enrollment_folds, make_parser

from skspeaker import NeuralEmbedding, SpeakerVerifier, evaluate

parser = make_parser(__doc__)
add_network_options(parser)
args, X, y, splits = parser.parse_args(), [], [], []
for phrase in load_phrases(parser):
    enrollment_indices = len(X) + np.arange(len(phrase.X_enroll))
    test_indices = len(X) + len(enrollment_indices) + np.arange(len(phrase.X_test))
    splits += [
        (enrollment_indices[np.isin(phrase.y_enroll, enrolled)], test_indices)
        for enrolled in make_enrollment_folds(phrase)
    ]
    X += phrase.X_enroll + phrase.X_test
    y += [*phrase.y_enroll, *phrase.y_test]

network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)
model = SpeakerVerifier(embedding=network, reference=args.reference)
print(evaluate(model, X, y, by="pitch", cv=splits))
