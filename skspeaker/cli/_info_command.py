"""The info command."""

import math
import os
import re
from argparse import Namespace
from dataclasses import asdict

import numpy as np

from skspeaker.cli._model_file import load_model
from skspeaker.cli._output import CommandResult, format_count


def run_info(args: Namespace) -> CommandResult:
    """List the settings, the calibration and the enrolled speakers of a model."""
    model = load_model(args.model)
    settings = {name: _convert_setting(value) for name, value in model.get_params(deep=False).items()}
    speakers = model.classes_.tolist()
    report = getattr(model, "calibration_report_", None)
    lines = [
        "Settings:",
        *(f"  {name}: {'(default)' if value is None else value}" for name, value in settings.items()),
        *(str(report).splitlines() if report else ["Not calibrated on in-domain speakers."]),
        format_count(len(speakers), "speaker") + (":" if speakers else "."),
        *(f"  {speaker}" for speaker in speakers),
    ]
    calibration = asdict(report) if report else None
    return CommandResult({"settings": settings, "calibration": calibration, "speakers": speakers}, lines)


def _convert_setting(value: object) -> object:
    """Return a parameter as a JSON scalar. An estimator, or a number that is not finite, becomes its repr."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return re.sub(r"\n\s*", " ", repr(value))
