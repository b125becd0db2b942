"""Figures of training and scores. Labels are users' text, so nothing in them is read as mathematics."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from s3t.storage.files import Json
from s3t.video.sheet import save_picture

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#555555")
GREY = "#777777"
Series = Mapping[str, Mapping[int, float]]


def literal(text: str, limit: int = 44) -> str:
    """A label on one line, cut to `limit`, that Matplotlib shows as it is."""
    text = " ".join(text.split())
    text = text if len(text) <= limit else f"{text[: limit - 1]}…"
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")  # legends hide names that start with _


def colour(index: int) -> str:
    """From a palette that colour-blind readers can tell apart."""
    return COLOURS[index % len(COLOURS)]


def panel(width: float = 5, height: float = 3) -> tuple[Figure, Axes]:
    """A figure with one pair of axes, in inches. It needs no display."""
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def save_png(figure: Figure, path: Path) -> None:
    """Atomically, and never over a picture that s3t didn't draw."""
    save_picture(Image.open(io.BytesIO(_png(figure))), path)


def as_uri(figure: Figure) -> str:
    """A PNG to put inside a page."""
    return f"data:image/png;base64,{base64.b64encode(_png(figure)).decode()}"


def _moving_average(values: np.ndarray, window: int) -> np.ndarray:
    return np.convolve(values, np.ones(window) / window, "valid")


def curve(history: Sequence[Json], key: str, title: str) -> Figure:
    """One metric against the step. A long run also gets its moving average."""
    figure, axes = panel(4, 2.5)
    measured = [line for line in history if line.get(key) is not None]  # some are taken at every second step
    steps = [line["step"] for line in measured]
    values = np.array([line[key] for line in measured], float)
    window = len(steps) // 30
    axes.plot(steps, values, ".-" if len(steps) < 60 else "-", color=colour(0), alpha=0.3 if window > 1 else 1, lw=1)
    if window > 1:
        axes.plot(steps[window - 1 :], _moving_average(values, window), color=colour(0))
    axes.set(title=title, xlabel="step", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def overlaid(histories: Mapping[str, Sequence[Json]], key: str, title: str) -> Figure:
    """One metric for several runs, each as its moving average."""
    figure, axes = panel(5, 3.2)
    for index, (name, history) in enumerate(histories.items()):
        if history and key in history[0]:
            values, window = np.array([line[key] for line in history], float), max(1, len(history) // 30)
            smooth, style = _moving_average(values, window), ("-", "--", ":")[index // 8 % 3]
            axes.plot(range(window, len(values) + 1), smooth, style, color=colour(index), label=literal(name, 24))
    axes.set(title=title, xlabel="step", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def scores_against(label: str, series: Series, baseline: float) -> Figure:
    """A line for each series, over the no-video baseline."""
    figure, axes = panel()
    for index, (name, points) in enumerate(series.items()):
        axes.plot(*zip(*sorted(points.items()), strict=True), "o-", color=colour(index), label=literal(name))
    axes.axhline(baseline, color=GREY, ls="--", label="no-video baseline")
    axes.set(xlabel=label, ylabel="score")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend(frameon=False, fontsize=8)
    return figure


def held_out_plot(lines: Sequence[Json]) -> Figure:
    """The scores taken during training."""
    series: dict[str, dict[int, float]] = {}
    for number, (_, same) in enumerate(groupby(lines, lambda line: line.get("data"))):  # eval_data may have changed
        own = list(same)
        name = f"held-out questions (n = {own[0]['n']})" + f", set {number + 1}" * bool(number)
        series[name] = {line["step"]: line["score"] for line in own}
    return scores_against("step", series, lines[-1]["baseline"])


def radar(axes_names: Sequence[str], series: Mapping[str, Sequence[float]], baseline: Sequence[float]) -> Figure:
    """Each series' score on every axis, with the no-video baseline."""
    figure = Figure((5, 4.4), layout="constrained")
    axes = figure.add_subplot(projection="polar")
    angles = np.pi / 2 - np.linspace(0, 2 * np.pi, len(axes_names) + 1)
    axes.plot(angles, [*baseline, baseline[0]], color=GREY, ls="--", label="no-video baseline")
    for index, (name, scores) in enumerate(series.items()):
        axes.plot(angles, [*scores, scores[0]], color=colour(index), label=literal(name, 30))
    axes.set_xticks(angles[:-1] % (2 * np.pi), [literal(name, 16) for name in axes_names])
    axes.set(xlim=(0, 2 * np.pi), ylim=(0, None))
    for label, across in zip(axes.get_xticklabels(), np.cos(angles), strict=False):
        label.set_horizontalalignment("left" if across > 0.3 else "right" if across < -0.3 else "center")
    axes.tick_params(axis="y", labelsize=7, labelcolor=GREY)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def intervals(rows: Sequence[tuple[str, float, float, float, bool]], title: str = "") -> Figure:
    """Each row is a name, a difference, its interval's ends, and whether it is significant."""
    figure, axes = panel(5, 0.9 + 0.26 * len(rows) + 0.3 * bool(title))
    for place, (_, delta, low, high, significant) in enumerate(rows):
        tone = colour(0 if delta > 0 else 1) if significant else GREY
        axes.errorbar(delta, place, xerr=[[delta - low], [high - delta]], fmt="o", color=tone, ms=4)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_title(literal(title, 50), fontsize=10)
    axes.set_yticks(range(len(rows)), [literal(row[0], 30) for row in rows], fontsize=8)
    axes.set(xlabel="difference in points, 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def budget_map(gains: Mapping[tuple[int, int], float]) -> Figure:
    """App. E's map, by student and teacher frames."""
    students, teachers = (sorted(set(counts)) for counts in zip(*gains, strict=True))
    grid = np.array([[gains.get((student, teacher), np.nan) for student in students] for teacher in teachers])
    figure, axes = panel(5, 4)
    reach = max(0.1, float(np.nanmax(np.abs(grid))))
    image = axes.imshow(grid, cmap="coolwarm", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    for (student, teacher), gain in gains.items():
        axes.text(students.index(student), teachers.index(teacher), f"{gain:+.1f}", ha="center", va="center")
    axes.set_xticks(range(len(students)), map(str, students))
    axes.set_yticks(range(len(teachers)), map(str, teachers))
    axes.set(xlabel="student frames", ylabel="teacher frames")
    figure.colorbar(image, label="points over the base")
    return figure
