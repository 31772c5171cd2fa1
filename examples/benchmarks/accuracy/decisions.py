"""Measure the FAR and FRR of SpeakerVerifier(): with no cohort, in a small cohort, and out of cohort.

    python examples/benchmarks/accuracy/decisions.py [DIRECTORY] [--speakers FILE] [--campplus FILE]

Trials are within one phrase of the corpus, so impostors say the same words as targets.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from _corpus import (
    PhraseData,
    add_network_options,
    format_percent,
    load_phrases,
    make_enrollment_folds,
    make_parser,
    print_table,
)

from skspeaker import NeuralEmbedding, SpeakerVerifier


def compute_far_frr(model, phrase, speakers):
    """Return (FAR, FRR) over the trials against `speakers`. The FRR is NaN without target trials."""
    is_accepted = model.decision_function(phrase.X_test)[:, np.isin(model.classes_, speakers)] > 0
    is_target = phrase.y_test[:, None] == np.sort(speakers)
    return is_accepted[~is_target].mean(), (~is_accepted[is_target]).mean() if is_target.any() else np.nan


def compute_pair_far_frr(model, phrase, speakers):
    """Return (FAR, FRR) of `compare` at an LLR threshold of ln 99, with one utterance per speaker."""
    first_utterances = [phrase.X_enroll[phrase.y_enroll.tolist().index(speaker)] for speaker in speakers]
    is_accepted = np.array(
        [model.compare(utterance, phrase.X_test) for utterance in first_utterances]
    ) > np.log(99)
    is_target = speakers[:, None] == phrase.y_test
    return is_accepted[~is_target].mean(), (~is_accepted[is_target]).mean()


parser = make_parser(__doc__)
parser.add_argument("--speakers", type=Path, help="text file that lists the speakers to include")
add_network_options(parser)
args, phrases, rates = parser.parse_args(), load_phrases(parser), defaultdict(list)
if args.speakers:
    selected_speakers = args.speakers.read_text().split()
    phrases = [
        PhraseData(*phrase.select_enrollment(selected_speakers), *phrase.select_test(selected_speakers))
        for phrase in phrases
    ]
network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)
make_verifier = partial(SpeakerVerifier, embedding=network, reference=args.reference)

for phrase in phrases:
    all_speakers = np.unique(phrase.y_enroll)
    for size, title in [(1, "One speaker, no cohort"), (4, "Four speakers")]:
        for speakers in all_speakers[: len(all_speakers) // size * size].reshape(-1, size):
            rates[title].append(
                compute_far_frr(make_verifier().fit(*phrase.select_enrollment(speakers)), phrase, speakers)
            )
    for enrolled in make_enrollment_folds(phrase):
        fitted_speakers, added_speakers = enrolled[::2], enrolled[1::2]
        model = make_verifier().fit(*phrase.select_enrollment(fitted_speakers))
        rates["`compare`, above ln 99"].append(compute_pair_far_frr(model, phrase, added_speakers))
        model.enroll(*phrase.select_enrollment(added_speakers), strict=False)
        rates["Out-of-cohort: a third fitted, a third enrolled later"].append(
            compute_far_frr(model, phrase, added_speakers)
        )

        model, is_known = (
            make_verifier().fit(*phrase.select_enrollment(enrolled)),
            np.isin(phrase.y_test, enrolled),
        )
        predictions = model.identify(phrase.X_test)
        far = np.mean([prediction is not None for prediction in predictions[~is_known]])
        rates["`identify` among two thirds"].append((far, np.mean((predictions != phrase.y_test)[is_known])))

        if other_phrases := [other for other in phrases if other is not phrase]:
            model = make_verifier(passphrase=True).fit(*phrase.select_enrollment(enrolled))
            wrong_phrase_far = np.mean(
                [model.verify(*other.select_test(enrolled)).mean() for other in other_phrases]
            )
            frr = 1 - model.verify(*phrase.select_test(enrolled)).mean()
            rates["`passphrase=True`, against the target's other phrases"].append((wrong_phrase_far, frr))

rows = [
    [title, *(format_percent(column[~np.isnan(column)]) for column in np.array(far_frr_pairs).T)]
    for title, far_frr_pairs in rates.items()
]
print_table("FAR and FRR", ["Configuration", "FAR", "FRR"], rows)
