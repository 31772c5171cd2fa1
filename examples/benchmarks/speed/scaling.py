"""ten times the recordings, the speakers or the duration."""

from functools import partial

from harness import measure_time_ratio, register_case, scale_count
from workloads import make_features, make_waveforms

import skspeaker as sk

MODELS = {
    "CovarianceVerifier": make_features,
    "GMMVerifier": make_features,
    "HMMVerifier": make_features,
    "DTWVerifier": make_features,
    "SVMVerifier": make_features,
    "VQVerifier": make_features,
    "MappedWeightedFusion": make_features,
    "SpeakerVerifier": make_waveforms,
}
#: (speaker_factor, utterance_factor, duration_factor)
AXES = {"recordings": (1, 10, 1), "speakers": (10, 1, 1), "duration": (1, 1, 10)}
N_UTTERANCES, SECONDS = 2, 0.5


def make_fit_call(name, speaker_factor, utterance_factor, duration_factor):
    X, y = MODELS[name](
        scale_count(100) * speaker_factor, N_UTTERANCES * utterance_factor, SECONDS * duration_factor
    )
    size = f"{len(X):,} x {SECONDS * duration_factor:g} s, {y[-1] + 1:,} speakers"
    return size, lambda: getattr(sk, name)().fit(X, y)


def make_scoring_call(name, speaker_factor, utterance_factor, duration_factor):
    model = getattr(sk, name)().fit(*MODELS[name](scale_count(100) * speaker_factor, N_UTTERANCES, SECONDS))
    X, _ = MODELS[name](scale_count(100), utterance_factor, SECONDS * duration_factor)
    size = f"{len(X):,} x {SECONDS * duration_factor:g} s, {len(model.classes_):,} speakers"
    return size, lambda: model.decision_function(X)


def make_extraction_call(speaker_factor, utterance_factor, duration_factor):
    X, _ = make_waveforms(
        scale_count(100) * speaker_factor, N_UTTERANCES * utterance_factor, SECONDS * duration_factor
    )
    return f"{len(X):,} x {SECONDS * duration_factor:g} s", lambda: sk.SubbandMFCC().transform(X)


def time_scaling(make_call, axis):
    (size, large), (_, small) = make_call(*AXES[axis]), make_call(1, 1, 1)
    return measure_time_ratio(size, large, small, limit=12)


for axis in "recordings", "duration":
    register_case(f"`SubbandMFCC.transform`, 10x {axis}", "a tenth of the size", make_extraction_call, axis)(
        time_scaling
    )
for name in MODELS:
    for method, make_call in [("fit", make_fit_call), ("decision_function", make_scoring_call)]:
        for axis in AXES:
            register_case(
                f"`{name}.{method}`, 10x {axis}", "a tenth of the size", partial(make_call, name), axis
            )(time_scaling)
