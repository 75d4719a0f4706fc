"""Each panel as an SVG element of its own, so that a page can reflow."""

import re
import warnings
from functools import cached_property
from io import StringIO

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from glmmsim.report.figures import STYLE, Panel

_DIGIT_INCHES = 0.072


class SvgPainter:
    """Draws panel after panel on one pair of axes: new axes and ticks would double the time."""

    @cached_property
    def _canvas(self) -> FigureCanvasSVG:
        figure = Figure(frameon=False)
        figure.add_axes((0, 0, 1, 1), facecolor="none")
        return FigureCanvasSVG(figure)

    def svg(self, panel: Panel, width: float) -> str:
        """An element for a page, with its text as text. Fixed margins need no layout pass."""
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            # The browser draws the text, so Matplotlib's font need not have every character.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            warnings.filterwarnings("ignore", "Matplotlib currently does not support")
            figure, text = self._canvas.figure, StringIO()
            figure.set_size_inches(width, panel.height)
            (axes,) = figure.axes
            _wipe(axes)
            panel.draw(axes)
            _place(axes, width, panel.height)
            self._canvas.print_svg(
                text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        drawing = text.getvalue().partition('version="1.1">')[2]
        # Every figure numbers its groups from 1, and its styles would reach the whole page.
        drawing = re.sub(r'(?<=<g) id="[^"]*"|<style.*?</style>', "", drawing)
        drawing = re.sub(r" *\n\s*", " ", drawing)
        return (
            f'<svg viewBox="0 0 {72 * width:g} {72 * panel.height:g}" aria-hidden="true">{drawing}'
        )


def _wipe(axes: Axes) -> None:
    """Undo all that a panel may do. `Axes.clear` would discard the ticks."""
    for artist in [*axes.lines, *axes.patches, *axes.texts, *axes.collections]:
        artist.remove()
    if "log" in (axes.get_xscale(), axes.get_yscale()):
        axes.set(xscale="linear", yscale="linear")
    axes.relim()
    axes.set_xlim(0, 1, auto=True)
    axes.set_ylim(0, 1, auto=True)
    axes.use_sticky_edges = True
    axes.yaxis.set_visible(True)
    axes.spines["left"].set_visible(True)


def _place(axes: Axes, width: float, height: float) -> None:
    left, right, bottom, top = 0.2, 0.2, 0.46, 0.08
    if axes.yaxis.get_visible():
        axis = axes.yaxis
        labels = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
        left = 0.34 + _DIGIT_INCHES * max(map(len, labels), default=0)
    wide, tall = width - left - right, height - bottom - top
    axes.set_position((left / width, bottom / height, wide / width, tall / height))
    axes.xaxis.set_label_coords(0.5, -0.28 / tall)
    axes.yaxis.set_label_coords((0.17 - left) / wide, 0.5)
    # A set position spares a search for room above the axes, for a title that the page supplies.
    axes.set_title("", y=1)
