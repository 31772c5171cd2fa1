"""Measure the EER and minDCF of an embedding extractor on a VoxCeleb1 trial list.

    python examples/voxceleb1.py voxceleb1/wav veri_test2.txt [--cohort voxceleb2/dev/aac]

It reads your own copy of the audio and of the list, whose lines are as in
"1 id10270/x6uYqmx31kE/00001.wav id10270/8jEAjG6SegY/00008.wav". Each recording is embedded once, and scored
by cosine similarity. --cohort adds AS-norm against the mean embeddings of other speakers. No trial is
dropped: one with an unusable recording gets the lowest score.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

import skspeaker as sk
from skspeaker.datasets import load_folder, load_trials, save_scores, score_trial_list
from skspeaker.metrics import equal_error_rate, min_detection_cost

P_TARGETS = [0.01, 0.05]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="the directory that the list's names are relative to")
    parser.add_argument("trials", type=Path, help="a labeled trial list")
    parser.add_argument("--network", help="campplus, or an ONNX file (default: the built-in XVector)")
    parser.add_argument("--cohort", type=Path, help="a directory with one subdirectory per cohort speaker")
    parser.add_argument("--cohort-utterances", type=int, default=10, help="per speaker (default: 10)")
    parser.add_argument("--n-top", type=int, default=300, help="the cohort scores of AS-norm (default: 300)")
    parser.add_argument("--output", type=Path, help="a directory for the score files")
    parser.add_argument("--n-jobs", type=int, default=-1, help="the number of threads (default: all cores)")
    return parser.parse_args()


def extract_embeddings(extractor, paths, n_jobs):
    """Return the embedding of each usable recording, by path."""

    def extract_embedding(path):
        try:
            return extractor.transform([path])[0]
        except sk.UnusableRecording as error:
            tqdm.write(f"{path} is unusable: {error.reason}", sys.stderr)
            return None

    jobs = Parallel(n_jobs, prefer="threads", return_as="generator")(map(delayed(extract_embedding), paths))
    results = zip(paths, tqdm(jobs, total=len(paths), unit="file", disable=None), strict=True)
    embeddings = {path: embedding for path, embedding in results if embedding is not None}
    if not embeddings:
        sys.exit(f"None of the {len(paths)} recordings is usable.")
    return embeddings


def select_cohort_paths(directory, n_utterances):
    """Return a list of at most `n_utterances` evenly spaced files for each speaker."""
    paths, speakers = load_folder(directory)
    groups = [np.flatnonzero(speakers == speaker) for speaker in np.unique(speakers)]
    return [
        [paths[part[0]] for part in np.array_split(indices, min(n_utterances, len(indices)))]
        for indices in groups
    ]


def compute_speaker_means(extractor, path_lists, n_jobs):
    embeddings = extract_embeddings(extractor, [path for paths in path_lists for path in paths], n_jobs)
    groups = [[embeddings[path] for path in paths if path in embeddings] for paths in path_lists]
    return np.array([np.mean(group, axis=0) for group in groups if group])


def score_trials(model, trials, embeddings):
    """Return the score of every trial. Those with a name that `embeddings` lacks get the lowest score."""
    placeholder = next(iter(embeddings.values()))
    names = trials.enroll_names + trials.test_names
    scores = score_trial_list(model, trials, {name: embeddings.get(name, placeholder) for name in names})
    has_enrollment = np.array([name in embeddings for name in trials.enroll_names])[trials.enroll_index]
    has_test = np.array([name in embeddings for name in trials.test_names])[trials.test_index]
    return np.where(has_enrollment & has_test, scores, scores.min() - 1)


def main():
    args = parse_arguments()
    trials = load_trials(args.trials)
    if trials.y_true is None:
        sys.exit(f"{args.trials} has no labels; expected lines such as '1 enroll.wav test.wav'.")
    paths = {name: args.directory / name for name in trials.enroll_names + trials.test_names}
    if missing_paths := [path for path in paths.values() if not path.is_file()]:
        sys.exit(
            f"{len(missing_paths)} of the {len(paths)} recordings are missing, such as {missing_paths[0]}."
        )
    cohort_paths = select_cohort_paths(args.cohort, args.cohort_utterances) if args.cohort else []
    if args.cohort and args.n_top > len(cohort_paths):
        sys.exit(f"--n-top {args.n_top} exceeds the {len(cohort_paths)} speakers in {args.cohort}.")
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)

    extractor = sk.NeuralEmbedding(args.network) if args.network else sk.XVector()
    embedding_by_path = extract_embeddings(extractor, list(paths.values()), args.n_jobs)
    embeddings = {name: embedding_by_path[path] for name, path in paths.items() if path in embedding_by_path}
    print(f"{len(trials.y_true)} trials, {len(paths)} recordings, {len(paths) - len(embeddings)} unusable")

    systems, cohort = {"cosine": sk.EmbeddingVerifier()}, None
    if args.cohort:
        cohort = compute_speaker_means(extractor, cohort_paths, args.n_jobs)
        systems["as-norm"] = sk.CohortNormalizer(
            systems["cosine"], "as", cohort="background", n_top=args.n_top
        )
    for name, system in systems.items():
        # Cosine scoring learns only the dimension, and the trials do not use the enrolled speaker.
        system.fit([next(iter(embeddings.values()))], ["unused"], background=cohort)
        scores = score_trials(system, trials, embeddings)
        costs = [
            f"minDCF({p}) {min_detection_cost(trials.y_true, scores, p_target=p):.4f}" for p in P_TARGETS
        ]
        print(f"{name:8} EER {equal_error_rate(trials.y_true, scores):.3%}", *costs, sep="  ")
        if args.output:
            save_scores(args.output / f"{name}.scores", trials, scores)


if __name__ == "__main__":
    main()
