"""The code in the README and the manual runs, and so do the example scripts."""

import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import matplotlib
import matplotlib.pyplot as plt
import pytest
import soundfile

from skspeaker.datasets import make_speakers

ROOT = Path(__file__).parents[2]
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK_PATTERN.search(page.read_text("utf-8"))
]
SCRIPTS = ["quickstart", "pipelines", "grid_search", "noise", "persistence", "voice_lock", "microphone_lock"]
GALLERY = sorted(ROOT.glob("examples/gallery/[!_]*.py"))
BENCHMARKS = ["paper1_multiband", "paper2_svm", "accuracy", "decisions", "enrollment", "curation", "fairness"]


@pytest.fixture(scope="module")
def manual_directory(tmp_path_factory):
    """A directory with the files that the manual's code refers to."""
    root, names = tmp_path_factory.mktemp("manual"), ["ada", "bo", "cy", "di", "ed", "flo"]
    X, y = make_speakers(8, 6, duration=0.6, phrase=0)
    files = {f"{name}.wav": X[36 + i] for i, name in enumerate(["mina_1", "mina_2", "mina_3", "door"])}
    files["impostor.wav"], rows = X[-1], ["path,speaker,session"]
    for index in range(36):
        name, session = names[y[index]], f"day{index % 3}"
        files[f"speakers/{name}/{index}.wav"] = files[f"sessions/{name}/{session}/{index}.wav"] = X[index]
        rows.append(f"speakers/{name}/{index}.wav,{name},{session}")
    for path, recording in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / path, *recording)
    (root / "manifest.csv").write_text("\n".join(rows))
    (root / "trials.txt").write_text("1 mina_1.wav mina_2.wav\n0 mina_1.wav impostor.wav\n")
    return root


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_page_code_runs(page, manual_directory, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(manual_directory)
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)  # where pickle looks for the classes that it defines
    exec(
        compile("\n".join(CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))), page.name, "exec"),
        vars(module),
    )


@pytest.mark.parametrize("name", SCRIPTS + [f"benchmarks/accuracy/{name}" for name in BENCHMARKS])
def test_example_runs_and_prints_no_nan(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "examples" / f"{name}.py"
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    assert output
    assert not re.search(r"\bnan\b", output)


@pytest.fixture(scope="module")
def minimal_corpus_directory(tmp_path_factory):
    """The smallest corpus that the gallery accepts: four recordings each of four speakers."""
    root = tmp_path_factory.mktemp("gallery")
    for index, (recording, speaker) in enumerate(zip(*make_speakers(4, 4, phrase=0), strict=True)):
        (root / f"s{speaker}").mkdir(exist_ok=True)
        soundfile.write(root / f"s{speaker}" / f"{index}.wav", *recording)
    return root


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("script", GALLERY, ids=lambda script: script.stem)
def test_gallery_example_plots_corpus_directory(script, minimal_corpus_directory, monkeypatch, capsys):
    """The documentation build covers the default input, which is synthetic speech."""
    matplotlib.use("Agg")
    plt.close("all")
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [script.name, str(minimal_corpus_directory)])
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    assert output.startswith("Using 16 recordings of 4 speakers.")
    assert not re.search(r"\bnan\b", output)
    assert plt.get_fignums()
    plt.close("all")
