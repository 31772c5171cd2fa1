"""Reproduce Table 1 of Choi, Lee and Chung, "Speaker Verification System Using Support Vector Machine".

    python examples/benchmarks/accuracy/paper2_svm.py [DIRECTORY]

Each phrase is a separate experiment, in which each of three folds holds out a third of the speakers.
The same models and target trials are evaluated with seen impostors (the other enrolled speakers) and with
unseen impostors (the held-out third). docs/papers.md compares the results with the published ones.
"""

import numpy as np
from _corpus import PhraseData, format_percent, load_phrases, make_parser, print_comparisons, print_table
from sklearn.base import clone

from skspeaker import CohortNormalizer, DTWVerifier, HMMVerifier, SubbandMFCC, SVMVerifier, equal_error_rate

N_FOLDS = 3
# The paper mentions no cepstral mean subtraction, which SubbandMFCC applies by default.
FRONT_END = SubbandMFCC(n_bands=1, n_mfcc=12, deltas=False, energy=False, normalization=None)
DTW = DTWVerifier("euclidean", step_pattern="asymmetric")
VERIFIERS = {
    "DTW": DTW,
    "DTW, Mahalanobis": DTWVerifier("mahalanobis", step_pattern="asymmetric"),
    "HMM": HMMVerifier(n_components=2, adaptation=None, likelihood_ratio=False),
    "SVM, RBF": SVMVerifier("rbf", "segments"),
    "SVM, perceptron": SVMVerifier("sigmoid", "segments"),
    "SVM, polynomial": SVMVerifier("poly", "segments"),
    "DTW, T-norm": CohortNormalizer(DTW),
    "Default DTW, T-norm": CohortNormalizer(DTWVerifier()),
    "Default HMM": HMMVerifier(),
    "Default SVM": SVMVerifier(),
}


def compute_seen_and_unseen_eers(verifier, phrase: PhraseData) -> np.ndarray:
    """Return the EERs on seen and on unseen impostors, averaged over the folds."""
    enrollment_features, test_features = (
        FRONT_END.transform(phrase.X_enroll),
        FRONT_END.transform(phrase.X_test),
    )
    eers = []
    for fold in range(N_FOLDS):
        indices = np.flatnonzero(~np.isin(phrase.y_enroll, np.unique(phrase.y_enroll)[fold::N_FOLDS]))
        model = clone(verifier).fit(
            [enrollment_features[index] for index in indices], phrase.y_enroll[indices]
        )
        scores, is_target = model.decision_function(test_features), phrase.y_test[:, None] == model.classes_
        is_seen = is_target.any(axis=1, keepdims=True)
        trial_masks = [is_target | is_seen, is_target | ~is_seen]
        eers.append([equal_error_rate(is_target[mask], scores[mask]) for mask in trial_masks])
    return np.mean(eers, axis=0)


def main() -> None:
    phrases = load_phrases(make_parser(__doc__))
    seen, unseen = {}, {}
    for name, verifier in VERIFIERS.items():
        seen[name], unseen[name] = np.transpose(
            [compute_seen_and_unseen_eers(verifier, phrase) for phrase in phrases]
        )
    print_table(
        "Table 1: DTW, HMM and SVM",
        ["", "Seen impostors", "Unseen impostors"],
        [[name, format_percent(seen[name]), format_percent(unseen[name])] for name in VERIFIERS],
    )

    rankings = [
        ("HMM", "DTW"),
        *((svm, other) for svm in VERIFIERS if svm.startswith("SVM") for other in ["DTW", "HMM"]),
        ("SVM, RBF", "SVM, perceptron"),
        ("SVM, RBF", "SVM, polynomial"),
        ("SVM, perceptron", "SVM, polynomial"),
        ("SVM, RBF", "DTW, T-norm"),
        ("SVM, RBF", "Default HMM"),
    ]
    print_comparisons(
        {
            f"{impostors}: {first} against {second}": (eers[first], eers[second])
            for impostors, eers in [("Seen", seen), ("Unseen", unseen)]
            for first, second in rankings
        }
    )


if __name__ == "__main__":
    main()
