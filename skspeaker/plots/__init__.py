"""Plots, as scikit-learn Display classes. They require the ``plot`` extra."""

from skspeaker.plots._det import DetCurveDisplay
from skspeaker.plots._score_distribution import ScoreDistributionDisplay
from skspeaker.plots._spectrogram import SpectrogramDisplay
from skspeaker.plots._timeline import TimelineDisplay

__all__ = ["DetCurveDisplay", "ScoreDistributionDisplay", "SpectrogramDisplay", "TimelineDisplay"]
