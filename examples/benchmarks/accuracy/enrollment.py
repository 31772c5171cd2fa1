"""Measure enrollment screening: how often SpeakerVerifier rejects an enrollment, or warns about it.

    python examples/benchmarks/accuracy/enrollment.py [DIRECTORY] [--sounds DIRECTORY] [--campplus FILE]

Utterances are sampled from all of a speaker's recordings of one phrase, both enrollment and test.
"""

import warnings
from collections import defaultdict
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from unittest.mock import patch

import numpy as np
from _corpus import SAMPLE_RATE, add_network_options, load_phrases, make_parser, print_table

from skspeaker import EnrolmentWarning, NeuralEmbedding, SpeakerVerifier, UnusableRecording, load_audio
from skspeaker.augment import add_coloured_noise, limit_band, reverberate
from skspeaker.backend import EmbeddingSystem
from skspeaker.decision import _preprocessing

# Substrings of the EnrolmentWarning messages for a dropped utterance and for a duplicate speaker.
DROPPED_MESSAGE = "is dropped"
FIRST_DROPPED_MESSAGE = "Recording 0 is dropped"
DUPLICATE_MESSAGE = "also enrolled"

rng = np.random.default_rng(0)


@contextmanager
def cache_vad_and_embeddings():
    """Cache each recording's VAD result and embedding, since many enrollments reuse it."""
    detect, extract, cache = _preprocessing.apply_vad_batch, EmbeddingSystem.embed, {}

    def call_cached(function, waveform):
        key = function.__name__, hash(waveform[0].tobytes())
        if key not in cache:
            (cache[key],) = function([waveform])
        return cache[key]

    def detect_cached(X):
        return [call_cached(detect, waveform) for waveform in X]

    def extract_cached(system, X):
        def embed(batch):
            return extract(system, batch)

        return [call_cached(embed, waveform) for waveform in X]

    with (
        patch.object(_preprocessing, "apply_vad_batch", detect_cached),
        patch.object(EmbeddingSystem, "embed", extract_cached),
    ):
        yield


def sample_items(items, count):
    return [items[index] for index in rng.permutation(len(items))[:count]]


def apply_random_channel(utterance):
    samples, _ = utterance
    degradations = [
        lambda: limit_band(samples, SAMPLE_RATE),
        lambda: add_coloured_noise(samples, SAMPLE_RATE, exponent=1, snr=10, random_state=rng),
        lambda: reverberate(samples, SAMPLE_RATE, rt60=0.5, random_state=rng),
    ]
    return degradations[rng.integers(3)](), SAMPLE_RATE


def add_pink_noise(utterance):
    """Add noise with a seed that depends only on the utterance, so that the result hits the cache."""
    samples, _ = utterance
    noisy = add_coloured_noise(samples, SAMPLE_RATE, exponent=1, snr=10, random_state=len(samples))
    return noisy, SAMPLE_RATE


def is_rejected(utterances, previous_utterances=()):
    model = copy(empty_model)
    if previous_utterances:
        model.enroll(previous_utterances, "target", strict=False)
    try:
        model.enroll(utterances, "target", if_exists="add")
    except UnusableRecording:
        return True
    return False


def collect_warnings(utterances):
    """Return the warning messages from enrolling `utterances`, or None if the enrollment is rejected."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return None if is_rejected(utterances) else [str(warning.message) for warning in caught]


def is_flagged(utterances, text=""):
    messages = collect_warnings(utterances)
    return messages is None or any(text in message for message in messages)


def compute_dropped_fraction(utterances):
    return sum(DROPPED_MESSAGE in message for message in collect_warnings(utterances) or []) / len(utterances)


def compute_accept_rate(utterances, test_utterances):
    """Return the fraction of `test_utterances` accepted after a fit on `utterances`."""
    try:
        model = copy(empty_model).fit(utterances, ["target"] * len(utterances))
        return model.verify(test_utterances, "target").mean()
    except UnusableRecording:
        return 0.0


def is_flagged_as_duplicate(model, utterances):
    with warnings.catch_warnings(record=True, action="always") as caught:
        copy(model).enroll(utterances, "new_speaker", strict=False)
    return any(DUPLICATE_MESSAGE in str(warning.message) for warning in caught)


def run_screening_trials(speaker_utterances, utterances_by_phrase):
    """Yield (case name, outcome) for one trial of each case."""
    target, impostor, second_impostor = (
        sample_items(utterances, 10) for utterances in sample_items(speaker_utterances, 3)
    )
    mismatched = apply_random_channel(target[0])
    for count in 1, 2, 3, 5, 8:
        if count <= len(target):
            yield (
                f"Correct input, {count} utterance{'s' * (count > 1)}: rejected",
                is_rejected(target[:count]),
            )
    for count in 2, 5:
        yield (
            f"Correct input, one of {count} on another channel: rejected",
            is_rejected([mismatched, *target[1:count]]),
        )
    yield "Correct input, one added to three: rejected", is_rejected(target[:1], target[1:4])
    yield (
        "Correct input, one on another channel added to three: rejected",
        is_rejected([mismatched], target[1:4]),
    )
    yield "Correct input, 5 utterances in noise: rejected", is_rejected(list(map(add_pink_noise, target[:5])))
    yield "Correct input, 3 utterances: rejected or warned", is_flagged(target[:3])
    yield "Correct input, 5 utterances: utterances dropped", compute_dropped_fraction(target[:5])
    if utterances_by_phrase:
        mixed_phrases = [
            sample_items(utterances, 1)[0]
            for utterances in sample_items(*sample_items(utterances_by_phrase, 1), 3)
        ]
        yield "Correct input, 3 different words: rejected", is_rejected(mixed_phrases)
        yield "Correct input, 3 different words: rejected or warned", is_flagged(mixed_phrases)
    three_speakers, contaminated = [target[0], impostor[0], second_impostor[0]], [impostor[0], *target[:4]]
    yield "3 speakers under one name: rejected", is_rejected(three_speakers)
    yield "3 speakers under one name: rejected or warned", is_flagged(three_speakers)
    yield "1 impostor utterance in 5: rejected", is_rejected(contaminated)
    yield (
        "1 impostor utterance in 5: rejected or dropped",
        is_flagged(contaminated, FIRST_DROPPED_MESSAGE),
    )
    yield "1 impostor utterance added to 4: rejected", is_rejected(impostor[:1], target[:4])
    yield (
        "1 impostor utterance in 5, in `fit`: FAR of that impostor",
        compute_accept_rate(contaminated, impostor[1:4]),
    )
    yield (
        "1 impostor utterance in 5, in `fit`: FAR of that utterance",
        compute_accept_rate(contaminated, impostor[:1]),
    )
    yield "Without that utterance: FAR of that impostor", compute_accept_rate(target[:4], impostor[1:4])
    if sounds:
        ((sound, reverberated),) = sample_items(sounds, 1)
        yield "Non-speech only: rejected", is_rejected([sound])
        yield "1 non-speech sound in 5: rejected", is_rejected([sound, *target[:4]])
        yield (
            "1 non-speech sound in 5, in `fit`: FAR of that sound",
            compute_accept_rate([sound, *target[:4]], [reverberated]),
        )


def run_duplicate_trials(speaker_utterances):
    """Enroll 10 speakers, then test the duplicate warning on their other utterances and on 10 others."""
    speaker_utterances = [sample_items(utterances, 6) for utterances in sample_items(speaker_utterances, 20)]
    model, half = copy(empty_model), len(speaker_utterances) // 2
    for name, utterances in enumerate(speaker_utterances[:half]):
        model.enroll(utterances[:3], str(name), strict=False)
    for index, utterances in enumerate(speaker_utterances):
        title = "Duplicate speaker: warned" if index < half else "New speaker: warned"
        yield title, is_flagged_as_duplicate(model, utterances[3:])


parser = make_parser(__doc__)
parser.add_argument("--sounds", type=Path, help="directory of non-speech sounds")
parser.add_argument("--rounds", type=int, help="trials per case (default: 1000, or 3 on synthetic speech)")
add_network_options(parser)
args, phrases = parser.parse_args(), load_phrases(parser)
network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)
empty_model = SpeakerVerifier(embedding=network, reference=args.reference)
empty_model.enroll(phrases[0].X_enroll[0], "placeholder", strict=False).remove("placeholder")

utterance_groups = defaultdict(lambda: defaultdict(list))  # by phrase and speaker
for index, phrase in enumerate(phrases):
    for utterance, speaker in zip(
        phrase.X_enroll + phrase.X_test, [*phrase.y_enroll, *phrase.y_test], strict=True
    ):
        utterance_groups[index][speaker].append(utterance)
phrase_groups = [list(by_speaker.values()) for by_speaker in utterance_groups.values()]
utterances_by_phrase = [
    [by_speaker[name] for by_speaker in utterance_groups.values()] for name in utterance_groups[0]
]
files = sorted(args.sounds.iterdir()) if args.sounds else []
# Each sound is paired with a reverberated copy, which is its test recording.
sounds = [
    ((x, SAMPLE_RATE), (reverberate(x, SAMPLE_RATE, rt60=0.2, random_state=rng), SAMPLE_RATE))
    for x in map(load_audio, files)
]

outcomes = defaultdict(list)
with warnings.catch_warnings(action="ignore", category=EnrolmentWarning), cache_vad_and_embeddings():
    for index in range(args.rounds or (1000 if args.directory else 3)):
        speaker_utterances = phrase_groups[index % len(phrase_groups)]
        trials = [*run_screening_trials(speaker_utterances, utterances_by_phrase if len(phrases) > 2 else [])]
        if index % 40 == 0:
            trials.extend(run_duplicate_trials(speaker_utterances))
        for title, outcome in trials:
            outcomes[title].append(outcome)
rows = [[title, f"{100 * np.mean(values):.1f}", len(values)] for title, values in outcomes.items()]
print_table("Enrollment screening", ["Case", "%", "Trials"], rows)
