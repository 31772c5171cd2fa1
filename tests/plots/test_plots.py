import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.pipeline import make_pipeline

from skspeaker import LPCC, CovarianceVerifier, MappedWeightedFusion, Span, SubbandMFCC, SubbandPCA
from skspeaker.datasets import make_speakers
from skspeaker.evaluation import cross_val_trials, make_eer_scorer
from skspeaker.plots import DetCurveDisplay, ScoreDistributionDisplay, SpectrogramDisplay, TimelineDisplay

matplotlib.use("agg")
X, y = make_speakers(5, 4, duration=0.6, snr=10)
IS_TARGET, SCORES = [0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 2, 6, 3, 7, 8, 9]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def pipeline():
    return make_pipeline(SubbandMFCC(), SubbandPCA(), MappedWeightedFusion()).fit(X[:12], y[:12])


def get_legend_labels(display):
    display.figure_.canvas.draw()
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_det_curve_display_shares_probit_axes_and_marks_eer():
    first = DetCurveDisplay.from_predictions(IS_TARGET, SCORES, name="a")
    second = DetCurveDisplay.from_predictions(IS_TARGET, IS_TARGET, name="b", ax=first.ax_, color="red")
    assert get_legend_labels(second) == ["a (EER 25.00%)", "b (EER 0.00%)"]
    assert first.marker_.get_xydata().tolist() == [[0.25, 0.25]]
    assert second.marker_.get_color() == "red"
    rates = np.array([0.01, 0.3])
    for axis in (first.ax_.xaxis, first.ax_.yaxis):
        np.testing.assert_allclose(axis.get_transform().transform(rates), norm.ppf(rates))


@pytest.mark.parametrize("impostors", ["all", "unseen"])
def test_display_constructors_select_same_trials_as_scorer(pipeline, impostors):
    expected = -make_eer_scorer(impostors)(pipeline, X, y)
    table = pd.DataFrame(cross_val_trials(pipeline, X, y, cv="prefit"))
    assert DetCurveDisplay.from_estimator(pipeline, X, y, impostors=impostors).eer == expected
    assert DetCurveDisplay.from_trials(table, impostors=impostors).eer == expected
    display = ScoreDistributionDisplay.from_estimator(pipeline, X, y, impostors=impostors)
    assert len(display.impostor_scores) == {"all": 48, "unseen": 24}[impostors]


def test_displays_escape_mathtext_in_names():
    name = r"_cost $\nonsense$"
    assert name in get_legend_labels(DetCurveDisplay.from_predictions(IS_TARGET, SCORES, name=name))[
        0
    ].replace(r"\$", "$")
    # Drawing fails if the name is parsed as mathtext.
    ScoreDistributionDisplay.from_predictions(IS_TARGET, SCORES, name=name).figure_.canvas.draw()
    SpectrogramDisplay.from_estimator(SubbandMFCC(), X[0], name=name).figure_.canvas.draw()


def test_score_distribution_display_shows_threshold_far_and_frr():
    display = ScoreDistributionDisplay.from_predictions(IS_TARGET, SCORES)
    assert get_legend_labels(display) == [
        "Impostors (4): FAR 25.00%",
        "Targets (4): FRR 25.00%",
        "EER threshold 4.5",
    ]
    assert (
        get_legend_labels(ScoreDistributionDisplay.from_predictions(IS_TARGET, SCORES, threshold=4.5))[2]
        == "Threshold 4.5"
    )
    scores = np.array([-np.inf, 1, 2, 5])
    trials = {"is_target": scores > 1, "is_unseen": scores <= 1, "score": scores, "is_accepted": scores > 0}
    display = ScoreDistributionDisplay.from_trials(trials)
    assert (display.threshold, get_legend_labels(display)[2]) == (0, "Threshold 0")
    assert get_legend_labels(display)[0] == "Impostors (2): FAR 50.00%"


def test_spectrogram_display_locates_speech_band_edges_and_weights(pipeline):
    samples = np.concatenate([np.zeros(8000), X[0][0], np.zeros(4000)])
    display = SpectrogramDisplay.from_estimator(pipeline, (samples, 16000))
    assert 0.5 <= display.speech.min() < 0.65 and 0.95 < display.speech.max() <= 1.1
    edges = pipeline[0].filter_edges()
    assert display.band_edges[[0, -1]] == pytest.approx([0, 8000])
    assert (edges[[6, 12, 18]] < display.band_edges[1:-1]).all()
    assert (display.band_edges[1:-1] < edges[[7, 13, 19]]).all()
    np.testing.assert_allclose(
        display.weights, pipeline[-1].band_weights(pipeline[:-1].transform([X[0]]))[0], 1e-4
    )


def test_spectrogram_display_accepts_front_end_without_pipeline():
    time = np.arange(16000) / 16000
    tone = np.sin(2 * np.pi * 2000 * time) * (time > 0.5) + 1e-3 * np.random.default_rng(0).normal(size=16000)
    display = SpectrogramDisplay.from_estimator(LPCC(speech_only=False, sample_rate=16000), tone)
    assert display.weights is None and display.band_edges is None
    assert display.levels.mean(axis=1).argmax() / (len(display.levels) - 1) == pytest.approx(0.25, abs=0.01)
    first, last = LPCC(sample_rate=16000).transform([tone])[0].times[[0, -1]]
    np.testing.assert_allclose(display.speech, [[first - 0.0064, last + 0.0064]], atol=1e-5)
    assert first > 0.2
    with pytest.raises(TypeError, match="SubbandMFCC"):
        SpectrogramDisplay.from_estimator(CovarianceVerifier(), tone)


@pytest.mark.parametrize("gain", [1, 1e-6])
def test_spectrogram_display_locates_tone_at_any_gain(gain):
    time = np.arange(32000) / 16000
    burst = np.sin(2 * np.pi * 3000 * time) * np.exp(-(((time - 1.5) / 0.05) ** 2))
    display = SpectrogramDisplay.from_estimator(SubbandMFCC(sample_rate=16000), gain * burst)
    row, column = np.unravel_index(display.levels.argmax(), display.levels.shape)
    corners = display.image_.get_coordinates()[row : row + 2, column : column + 2]
    assert corners.mean(axis=(0, 1)).tolist() == pytest.approx([1.5, 3000], rel=0.005)
    assert (display.levels.min(), display.levels.max()) == pytest.approx((-80, 0), abs=1e-3)
    assert (display.ax_.get_xlim(), display.ax_.get_ylim()) == ((0, 2), (0, 8000))


def test_plots_import_without_matplotlib_and_raise_on_plot():
    code = (
        "import sys; sys.modules['matplotlib'] = None; from skspeaker.plots import DetCurveDisplay;"
        "DetCurveDisplay.from_predictions([0, 1], [0, 1])"
    )
    assert (
        "skspeaker[plot]" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()
    )


@pytest.mark.parametrize(
    "make_display",
    [
        lambda name: TimelineDisplay([Span(0.0, 1.0, name, 5.0)], name=name).plot(),
        lambda name: DetCurveDisplay.from_predictions(IS_TARGET, SCORES, name=name),
        lambda name: ScoreDistributionDisplay.from_predictions(IS_TARGET, SCORES, name=name),
    ],
    ids=["timeline", "det", "distribution"],
)
def test_displays_escape_control_characters_in_svg(make_display):
    file = io.StringIO()
    make_display("a\0\x1b\uffff\udcff<&--b").figure_.savefig(file, format="svg")
    ElementTree.fromstring(file.getvalue())
    assert r"a\x00\x1b\uffff\udcff" in file.getvalue()
