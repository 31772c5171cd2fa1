"""Measure `stream`: the delay until a target is accepted, and the FAR per stream.

    python examples/benchmarks/accuracy/streaming.py [DIRECTORY] [--campplus FILE] [--streams N]

A stream is all of one speaker's test recordings, separated by 1 s pauses, with one claimed speaker.
The takeover delay is the time until rejection, when an impostor continues an accepted stream.
"""

from functools import partial

import numpy as np
from _corpus import (
    SAMPLE_RATE,
    add_network_options,
    format_percent,
    load_phrases,
    make_enrollment_folds,
    make_parser,
    print_table,
)

from skspeaker import NeuralEmbedding, SpeakerVerifier

BLOCK_SIZE = SAMPLE_RATE // 10


def concatenate_with_pauses(recordings):
    pause = np.random.default_rng(0).normal(0, 1e-4, SAMPLE_RATE)
    return np.concatenate([part for samples, _ in recordings for part in (samples, pause)], dtype=np.float32)


def iter_decisions(stream, samples):
    """Yield whether the stream accepts, after each block."""
    for start in range(0, len(samples), BLOCK_SIZE):
        yield stream.feed(samples[start : start + BLOCK_SIZE]).accepted


def measure_delay(flags):
    """Return the time in seconds of the first block whose flag is true, or infinity."""
    return next((count * BLOCK_SIZE / SAMPLE_RATE for count, flag in enumerate(flags, 1) if flag), np.inf)


def evaluate_streams(models, waveforms, n_streams, rng):
    """Return the fields of one table row. `models` and `waveforms` are keyed by speaker."""
    accept_delays, takeover_delays, false_accepts = [], [], []
    for target, model in models.items():
        stream = model.stream(target, sample_rate=SAMPLE_RATE)
        accept_delays.append(measure_delay(iter_decisions(stream, waveforms[target])))
        impostors = rng.permutation([speaker for speaker in waveforms if speaker not in model.classes_])
        if stream.decision.accepted:
            takeover_delays.append(
                measure_delay(not flag for flag in iter_decisions(stream, waveforms[impostors[0]]))
            )
        for impostor in impostors[: -(-n_streams // len(models))]:
            false_accepts.append(
                any(iter_decisions(model.stream(target, sample_rate=SAMPLE_RATE), waveforms[impostor]))
            )
    return [
        f"{sum(false_accepts)} of {len(false_accepts)}",
        *(format_percent(np.less(accept_delays, limit)) for limit in (2, 5, np.inf)),
        f"{np.median(takeover_delays):.1f} / {max(takeover_delays):.1f}" if takeover_delays else "",
    ]


def main():
    parser = make_parser(__doc__)
    parser.add_argument(
        "--streams", type=int, default=60, metavar="N", help="minimum impostor streams per row"
    )
    add_network_options(parser)
    args, (phrase, *_) = parser.parse_args(), load_phrases(parser)
    network = args.campplus and NeuralEmbedding("campplus", path=args.campplus)
    make_verifier = partial(SpeakerVerifier, embedding=network, reference=args.reference)

    waveforms = {
        speaker: concatenate_with_pauses(phrase.select_test([speaker])[0])
        for speaker in np.unique(phrase.y_test).tolist()
    }
    cohort_models = {}
    for enrolled in make_enrollment_folds(phrase):
        model = make_verifier().fit(*phrase.select_enrollment(enrolled))
        cohort_models |= {speaker: model for speaker in enrolled.tolist() if speaker in waveforms}
    no_cohort_models = {
        speaker: make_verifier().fit(*phrase.select_enrollment([speaker])) for speaker in waveforms
    }
    n_streams, rng = args.streams, np.random.default_rng(0)
    print_table(
        f"Streams of {np.mean([len(waveform) for waveform in waveforms.values()]) / SAMPLE_RATE:.0f} s",
        [
            "Cohort",
            "Impostor streams accepted",
            "Targets accepted in 2 s",
            "In 5 s",
            "Ever",
            "Takeover delay, median / maximum (s)",
        ],
        [
            ["Two thirds of the speakers", *evaluate_streams(cohort_models, waveforms, n_streams, rng)],
            ["None", *evaluate_streams(no_cohort_models, waveforms, n_streams, rng)],
        ],
    )


if __name__ == "__main__":
    main()
