"""The style of all charts: one width, which fits a phone, and SVG text that stays selectable."""

import io
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tsr_jax.data.labels import normalize_label

BLUE, ORANGE, GREEN, TEXT_COLOR, MUTED, GRID_COLOR = (
    "#1f63a8", "#dd7a12", "#23875f", "#1d2530", "#5b6675", "#dfe3e8",
)  # fmt: skip
SPLIT_COLORS = {"train": BLUE, "validation": ORANGE, "test": GREEN, "unseen": GREEN, "all": GREEN}
WIDTH = 4.8  # inches
MAX_NAMED_CLASSES = 70
WORST_CLASS_COUNT = 40  # charted when there are more than MAX_NAMED_CLASSES
_MAX_NAME_LINES = 8


class Chart(Figure):
    """A matplotlib figure that shows itself in a notebook, with no need for pyplot."""

    def to_svg(self) -> str:
        file = io.StringIO()
        settings = {"svg.fonttype": "none", "svg.hashsalt": "tsr_jax"}
        with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
            # The viewer's fonts draw the text, so a glyph that matplotlib's font lacks is no loss.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()

    def _repr_svg_(self) -> str:
        return self.to_svg()


def create_chart(
    xlabel: str, ylabel: str = "", *, height: float = 3.0, left: float = 0.62, right: float = 0.14
) -> tuple[Chart, Axes]:
    """Margins are in inches, and fixed: automatic layout would draw each chart twice."""
    chart = Chart(figsize=(WIDTH, height))
    bottom, top = 0.48, 0.3
    area = (left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (bottom + top) / height)
    axes = chart.add_axes(area)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(length=0, pad=4, labelsize=9, labelcolor=MUTED)
    axes.grid(color=GRID_COLOR, linewidth=0.7)
    axes.set_axisbelow(True)
    axes.set_xlabel(xlabel, size=9.5, color=TEXT_COLOR)
    axes.set_ylabel(ylabel, size=9.5, color=TEXT_COLOR)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return chart, axes


def create_class_chart(
    xlabel: str, classes: np.ndarray, names: Sequence[str]
) -> tuple[Chart, Axes]:
    """A chart with a named row for each of `classes`."""
    labels = [format_class_title(label, _wrap_name(names[label])) for label in classes]
    left = 0.15 + 0.063 * max(len(line) for label in labels for line in label.split("\n"))
    row_height = 0.152 + 0.11 * max(label.count("\n") for label in labels)
    chart, axes = create_chart(xlabel, height=1.3 + row_height * len(labels), left=left)
    axes.set_yticks([])
    # Plain text is several times faster to draw than tick labels.
    transform = axes.get_yaxis_transform()
    for row, label in enumerate(labels):
        style = {"size": 8, "color": TEXT_COLOR, "ha": "right", "va": "center", "linespacing": 1}
        axes.text(-0.015, row, label, style, transform=transform, parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return chart, axes


def format_class_title(label: int, name: str) -> str:
    """A class's name and number, unless its name is that number."""
    if normalize_label(name) == str(label):
        return name
    return f"{name}\N{NO-BREAK SPACE}\N{MIDDLE DOT}\N{NO-BREAK SPACE}{label:\N{FIGURE SPACE}>2}"


def add_bars(axes: Axes, starts: np.ndarray, ends: np.ndarray, color: str, label: str) -> None:
    """A horizontal bar in each row, as one artist: `barh` makes one for every bar."""
    xs = np.column_stack([starts, ends, ends, starts])
    ys = np.arange(len(starts))[:, None] + np.array([-0.36, -0.36, 0.36, 0.36])
    corners = list(np.stack([xs, ys], axis=-1))
    axes.add_collection(PolyCollection(corners, facecolors=color, linewidths=0, label=label))


def add_legend(axes: Axes) -> None:
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize=9,
        borderaxespad=0, handlelength=1.2, handletextpad=0.4, columnspacing=1.2,
        labelcolor=TEXT_COLOR,
    )  # fmt: skip


def format_percentage(fraction: float, position: float) -> str:
    """A tick formatter that writes no trailing zeros."""
    return f"{100 * fraction:g}%"


def create_integer_locator(max_ticks: int = 5) -> MaxNLocator:
    return MaxNLocator(max_ticks, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def _wrap_name(name: str, width: int = 30) -> str:
    name = "".join(filter(str.isprintable, name))  # XML forbids control characters
    return "\n".join(textwrap.wrap(name, width, max_lines=_MAX_NAME_LINES))
