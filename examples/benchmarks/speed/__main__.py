"""Time skspeaker against baseline libraries on synthetic speech, and print Markdown tables.

Requires ``skspeaker[test]``. Each time is the minimum of a few interleaved repeats after a warm-up,
on one thread unless the case sets n_jobs. The exit status is 1 if a case raised an exception.
"""

import argparse
import importlib
import os
import platform
import sys
import traceback

import harness
from threadpoolctl import threadpool_limits

GROUPS = {
    "kernels": ["kernels"],
    "interfaces": ["front_ends", "pretrained", "models", "trials", "workflows"],
    "scaling": ["scaling", "memory"],
}


def parse_arguments():
    parser = argparse.ArgumentParser("python examples/benchmarks/speed", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose name contains TEXT")
    parser.add_argument("--scale", type=float, default=1.0, metavar="X", help="multiply the sizes by X")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that the cases run")
    parser.add_argument("--campplus", metavar="FILE", help="ONNX file for the CAM++ cases")
    parser.add_argument("--reference", metavar="DIRECTORY", help="reference speech for its calibration")
    parser.add_argument("--speech", metavar="DIRECTORY", help="real speech for the CAM++ cases")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"unknown GROUP {', '.join(sorted(unknown))}; expected one of {', '.join(GROUPS)}")
    if not args.scale > 0:
        parser.error(f"--scale must be positive, got {args.scale}")
    return args


def print_row(*fields):
    print("|", " | ".join(fields), "|", flush=True)


def run_cases(cases):
    """Measure and print each case, and return the number that raised an exception."""
    print_row("Task", "Size", "skspeaker", "Baseline", "Baseline result", "Ratio", "Target", "Met")
    print_row(*["---"] * 8)
    n_failed = 0
    for case in cases:
        try:
            with threadpool_limits(1):
                result = case.measure()
        except Exception:
            traceback.print_exc()
            result, n_failed = harness.Result("error", is_target_met=False), n_failed + 1
        status = "" if result.is_target_met is None else "yes" if result.is_target_met else "**no**"
        print_row(
            case.name,
            result.size,
            result.value,
            case.baseline_name,
            result.baseline_value,
            result.ratio,
            result.target,
            status,
        )
    return n_failed


def main():
    args = parse_arguments()
    harness.settings.quick = args.quick
    harness.settings.campplus, harness.settings.speech = args.campplus, args.speech
    harness.settings.reference = args.reference
    harness.settings.scale = args.scale * (0.02 if args.quick else 1)
    # Child processes inherit the single-thread limit.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores, ", end="")
    print(f"scale {harness.settings.scale:g}. Ratio is baseline / skspeaker, inverted for 'at most' targets.")
    n_cases = n_failed = 0
    for group in args.groups or GROUPS:
        for module in map(importlib.import_module, GROUPS[group]):
            cases = [
                case for case in harness.CASES[module.__name__] if args.only.lower() in case.name.lower()
            ]
            if cases:
                print(f"\n### {group.capitalize()}: {module.__doc__.splitlines()[0]}\n")
                n_failed += run_cases(cases)
                n_cases += len(cases)
    if not n_cases:
        return f"No case name contains --only={args.only!r}."
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
