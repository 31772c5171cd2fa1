"""Measure the diarization errors of `timeline` on conversations simulated from a corpus's test recordings.

    python examples/benchmarks/accuracy/diarization.py [DIRECTORY] [--campplus FILE] [--conversations N]

Turns last 2-8 s. No speech is reused, so a conversation ends after ten minutes or when its speakers'
recordings are used up. In a call, one enrolled agent talks with one unknown caller at 8 kHz.
"""

import numpy as np
from _corpus import SAMPLE_RATE, add_network_options, format_percent, load_phrases, make_parser, print_table

from skspeaker import NeuralEmbedding, SpeakerVerifier, load_audio

FRAME_SIZE = SAMPLE_RATE // 100  # 10 ms
PAUSE, UNKNOWN, MISSED = -3, -1, -2  # frame labels; an enrolled speaker's label is their index in classes_


def concatenate_frames(recordings):
    """Return one speaker's frames, and a speech mask: power within 25 dB of the 95th percentile."""
    samples = np.concatenate([samples for samples, _ in recordings])
    frames = samples[: len(samples) // FRAME_SIZE * FRAME_SIZE].reshape(-1, FRAME_SIZE)
    powers = frames.var(axis=1)
    return frames, powers > np.quantile(powers, 0.95) / 10**2.5


def simulate_conversation(speaker_frames, speaker_labels, max_pause, rng):
    """Return the samples, and the reference label of each frame."""
    parts, reference, speaker_index = [], [], None
    offsets, frame_counts = (
        np.zeros(len(speaker_frames), int),
        np.array([len(frames) for frames, _ in speaker_frames]),
    )
    while sum(map(len, reference)) < 60_000:
        remaining = np.where(
            (frame_counts - offsets >= 200) & (np.arange(len(speaker_frames)) != speaker_index),
            frame_counts - offsets,
            0,
        )
        if not remaining.any():
            break
        speaker_index = rng.choice(len(speaker_frames), p=remaining / remaining.sum())
        turn = slice(offsets[speaker_index], offsets[speaker_index] + rng.integers(200, 801))
        offsets[speaker_index] = turn.stop
        frames, is_speech = (array[turn] for array in speaker_frames[speaker_index])
        pause = rng.normal(0, 1e-4, (round(100 * max_pause * rng.uniform(0.2, 1)), FRAME_SIZE))
        parts += [frames, pause]
        reference += [np.where(is_speech, speaker_labels[speaker_index], PAUSE), np.full(len(pause), PAUSE)]
    return np.concatenate(parts, dtype=np.float32).ravel(), np.concatenate(reference)


def diarize_conversation(phrase, make_verifier, n_enrolled, n_known, n_unknown, max_pause, rng):
    """Return the reference and hypothesis labels of the speech frames of one simulated conversation."""
    present_speakers = rng.permutation(np.unique(phrase.y_test))[: n_known + n_unknown]
    absent_speakers = rng.permutation(np.setdiff1d(phrase.y_enroll, present_speakers))[: n_enrolled - n_known]
    model = make_verifier().fit(
        *phrase.select_enrollment(np.append(present_speakers[:n_known], absent_speakers))
    )
    indices = {name: index for index, name in enumerate(model.classes_.tolist())}
    speaker_frames = [concatenate_frames(phrase.select_test([name])[0]) for name in present_speakers]
    speaker_labels = [indices.get(name, UNKNOWN) for name in present_speakers.tolist()]
    samples, reference = simulate_conversation(speaker_frames, speaker_labels, max_pause, rng)
    hypothesis = np.full(len(reference), MISSED)
    for start, stop, name, _ in model.timeline((samples, SAMPLE_RATE), progress=False):
        hypothesis[round(100 * start) : round(100 * stop)] = indices.get(name, UNKNOWN)
    return reference[reference != PAUSE], hypothesis[reference != PAUSE]


def resample_to_telephone(samples):
    return load_audio((samples, SAMPLE_RATE), 8000), 8000


def diarize_call(phrase, make_verifier, rng):
    """Return whether each speech frame is the agent's, and whether it gets the agent's name."""
    speakers = rng.permutation(np.intersect1d(phrase.y_enroll, phrase.y_test))[:2]
    enrollment = [resample_to_telephone(samples) for samples, _ in phrase.select_enrollment(speakers[:1])[0]]
    model = make_verifier().enroll(enrollment, "agent", strict=False)
    speaker_frames = [concatenate_frames(phrase.select_test([name])[0]) for name in speakers]
    samples, reference = simulate_conversation(speaker_frames, [0, UNKNOWN], 1.0, rng)
    is_named = np.zeros(len(reference), bool)
    for start, stop, name, _ in model.timeline(resample_to_telephone(samples), progress=False):
        is_named[round(100 * start) : round(100 * stop)] = name is not None
    return reference[reference != PAUSE] == 0, is_named[reference != PAUSE]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--conversations", type=int, default=3, metavar="N", help="per long configuration")
    parser.add_argument("--calls", type=int, default=60, metavar="N")
    parser.add_argument("--false-accept-rate", type=float, default=0.01, metavar="RATE")
    add_network_options(parser)
    args, (phrase, *_) = parser.parse_args(), load_phrases(parser)
    network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)

    def make_verifier():
        return SpeakerVerifier(None, args.false_accept_rate, embedding=network, reference=args.reference)

    n_two_thirds = len(set(phrase.y_enroll)) * 2 // 3
    group_size = min(len(set(phrase.y_test)), 18) // 3
    n_long, n_short = args.conversations, 3 * args.conversations
    configurations = [  # (n_enrolled, n_known, n_unknown, max_pause in seconds, n_conversations)
        (n_two_thirds, 2 * group_size, group_size, 1.0, n_long),
        (n_two_thirds, 2 * group_size, group_size, 0.0, n_long),
        (n_two_thirds, 3, 1, 1.0, n_short),
        (3, 3, 1, 1.0, n_short),
    ]
    rows = []
    for *configuration, n_conversations in configurations if args.directory else configurations[-1:]:
        results = [
            diarize_conversation(phrase, make_verifier, *configuration, np.random.default_rng(seed))
            for seed in range(n_conversations)
        ]
        reference, hypothesis = np.hstack(results)
        is_known = reference >= 0
        errors = [
            hypothesis != reference,
            is_known & (hypothesis == UNKNOWN),
            is_known & (hypothesis >= 0) & (hypothesis != reference),
            hypothesis == MISSED,
            hypothesis[~is_known] >= 0,
        ]
        n_enrolled, n_known, n_unknown, max_pause = configuration
        pauses = "yes" if max_pause else "no"
        rows.append([n_enrolled, f"{n_known} + {n_unknown}", pauses, *map(format_percent, errors)])
    header = ["Enrolled", "Known + unknown present", "Pauses", "Error", "Rejected", "Confused", "Missed"]
    print_table("Diarization", [*header, "FAR"], rows)

    seeds = range(args.calls if args.directory else 1)
    is_agent, is_named = np.hstack(
        [diarize_call(phrase, make_verifier, np.random.default_rng(seed)) for seed in seeds]
    )
    row = [format_percent(is_named[~is_agent]), format_percent(~is_named[is_agent])]
    print_table("Calls", ["Callers' speech with the agent's name", "Agents' speech without it"], [row])


if __name__ == "__main__":
    main()
