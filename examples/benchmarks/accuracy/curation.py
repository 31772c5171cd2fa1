"""Measure SpeakerClustering and audit on the enrollment recordings of a corpus's first phrase.

    python examples/benchmarks/accuracy/curation.py [DIRECTORY] [--seeds N] [--campplus FILE]

Each seed mislabels 5% of the recordings. A last audit splits every fourth speaker, with half of their
recordings under a second label.
"""

import numpy as np
from _corpus import add_network_options, format_percent, load_phrases, make_parser, print_table
from sklearn.metrics import adjusted_rand_score

from skspeaker import NeuralEmbedding, SpeakerClustering, audit

parser = make_parser(__doc__)
parser.add_argument("--seeds", type=int, default=5, metavar="N", help="number of random mislabelings")
add_network_options(parser)
args, phrase = parser.parse_args(), load_phrases(parser)[0]
network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)
params = {"embedding": network, "reference": args.reference}
X, (speakers, y) = phrase.X_enroll, np.unique(phrase.y_enroll, return_inverse=True)

clustering = SpeakerClustering(**params).fit(X)
row = [len(speakers), clustering.n_clusters_, f"{adjusted_rand_score(y, clustering.labels_):.2f}"]
print_table("Clustering", ["Speakers", "Clusters", "Adjusted Rand index"], [row])

recalls, false_alarms = [], []
for seed in range(args.seeds if args.directory else 1):
    rng, labels = np.random.default_rng(seed), y.copy()
    mislabeled_indices = rng.choice(len(y), round(0.05 * len(y)), replace=False)
    labels[mislabeled_indices] = (
        y[mislabeled_indices] + rng.integers(1, len(speakers), len(mislabeled_indices))
    ) % len(speakers)
    flagged_indices = [
        finding.index for finding in audit(X, labels, **params) if finding.kind == "wrong_label"
    ]
    is_flagged = np.isin(np.arange(len(y)), flagged_indices)
    recalls.append(is_flagged[labels != y].mean())
    false_alarms.append(is_flagged[labels == y].mean())
print_table(
    "Label errors",
    ["Wrong labels found", "Correct labels flagged"],
    [[format_percent(recalls), format_percent(false_alarms)]],
)

labels, split_speakers = y.copy(), range(0, len(speakers), 4)
for speaker in split_speakers:
    indices = np.flatnonzero(y == speaker)
    labels[indices[len(indices) // 2 :]] += len(speakers)
pairs = [finding for finding in audit(X, labels, **params) if finding.kind == "same_person"]
n_correct = sum(finding.other_name == finding.name + len(speakers) for finding in pairs)
print_table(
    "Split speakers",
    ["Found", "False pairs"],
    [[f"{n_correct} of {len(split_speakers)}", len(pairs) - n_correct]],
)
