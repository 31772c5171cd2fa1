"""Matplotlib helpers: axes creation and label escaping."""

from typing import TYPE_CHECKING

from skspeaker.utils import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: Axes | None, figsize: tuple[float, float]) -> Axes:
    """Return `ax`, or new axes in a figure of `figsize` inches if `ax` is None."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots require matplotlib, from the 'plot' extra: pip install 'skspeaker[plot]'"
        ) from error
    _, ax = plt.subplots(figsize=figsize, layout="constrained")
    return ax


def escape_label(name: object) -> str:
    """Escape `name`: matplotlib parses $ as mathtext, and omits legend labels that start with _.

    It also copies control characters into an SVG file, where they are invalid. A newline is a line break.
    """
    text = "\n".join(map(escape_control_characters, str(name).split("\n"))).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text
