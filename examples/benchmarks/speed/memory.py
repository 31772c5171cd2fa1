"""peak memory beyond the input and output, in a new process (Linux only)."""

import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
from harness import Result, register_case, scale_count
from trials import make_trial_list
from workloads import (
    make_features,
    make_large_verifier,
    make_temporary_directory,
    make_waveforms,
    write_corpus,
)

import skspeaker as sk
from skspeaker.datasets import score_trial_list

# Prints the peak RSS, minus the RSS after loading the input and minus the output size. The result includes
# the memory of the compiled numba kernels.
CHILD_PROGRAM = """
import joblib, pathlib, sys
def read_status_bytes(field):
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0])
function, arguments = joblib.load(sys.argv[1])
before = read_status_bytes("VmRSS:")
output = function(*arguments)
print(read_status_bytes("VmHWM:") - before - output.nbytes)
"""


def measure_peak_memory(size, function, *arguments):
    if not Path("/proc/self/status").exists():
        return Result("skipped: requires Linux")
    job_path = make_temporary_directory() / "job.joblib"
    joblib.dump((function, arguments), job_path)
    megabytes = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", CHILD_PROGRAM, job_path], cwd=Path(__file__).parent
            )
        )
        / 1e6
    )
    job_path.unlink()
    return Result(size, f"{megabytes:.0f} MB", target="under 1,000 MB", is_target_met=megabytes < 1000)


def make_usable_waveforms(*size):
    """Return `make_waveforms(*size)` without the short recordings that the VAD rejects."""
    X, y = make_waveforms(*size)
    indices = np.delete(np.arange(len(X)), [error.index for error in sk.check_recordings(X)])
    return [X[index] for index in indices], y[indices]


@register_case("Memory: `SpeakerVerifier.decision_function`", "", "SpeakerVerifier", make_usable_waveforms)
@register_case("Memory: `GMMVerifier.decision_function`", "", "GMMVerifier", make_features)
@register_case("Memory: `CovarianceVerifier.decision_function`", "", "CovarianceVerifier", make_features)
def measure_scoring_memory(name, make_data):
    model = getattr(sk, name)().fit(*make_data(scale_count(5000), 2, 0.5))
    X, _ = make_data(scale_count(10_000), 1, 0.5)
    return measure_peak_memory(
        f"{len(X):,} x 0.5 s, {len(model.classes_):,} speakers", model.decision_function, X
    )


@register_case("Memory: `SpeakerVerifier.import_speaker`, then `identify`", "")
def measure_import_memory():
    n_speakers = scale_count(100_000, minimum=40)
    return measure_peak_memory(
        f"{n_speakers:,} speakers", import_and_identify, n_speakers, make_waveforms(1, 1, 3)[0]
    )


def import_and_identify(n_speakers, X):
    return make_large_verifier(n_speakers).identify(X)


@register_case("Memory: `score_trial_list`", "")
def measure_trial_list_memory():
    n_recordings, n_trials = scale_count(10_000), scale_count(4_000_000)
    size = f"{n_trials:,} trials of {n_recordings:,} recordings"
    return measure_peak_memory(size, score_trial_list, *make_trial_list(n_recordings, n_trials))


@register_case("Memory: `SpeakerVerifier` on a long file", "")
def measure_long_recording_memory():
    seconds = min(scale_count(3600), sk.audio.MAX_DURATION)
    _, paths = write_corpus(*make_waveforms(1, 1, seconds))
    return measure_peak_memory(
        f"1 x {seconds:g} s", sk.SpeakerVerifier().fit(*make_waveforms(20, 3)).decision_function, paths
    )
