"""Figures of training curves, scores and answers. Labels may be users' text, so they are never read as TeX."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from s3t.questions.replies import stated_number
from s3t.storage.files import Json
from s3t.video import View
from s3t.video.filmstrip import save_picture, strip

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#555555")
GREY = "#777777"
LINE_STYLES = ("-", "--", ":")
WINDOWS_PER_RUN = 30  # so a moving average spans a thirtieth of the run
Series = Mapping[str, Mapping[int, float]]


class Interval(NamedTuple):
    name: str
    delta: float
    low: float
    high: float
    is_significant: bool


def _literal(text: str, limit: int = 44) -> str:
    """A label on one line, cut to `limit`, that Matplotlib shows as it is."""
    text = " ".join(text.split())
    if len(text) > limit:
        text = f"{text[: limit - 1]}…"
    if text.startswith("_"):  # legends hide such names, so a zero-width space goes first
        text = f"\u200b{text}"
    return text.replace("$", r"\$")


def _colour(index: int) -> str:
    """A colour from a palette that colour-blind readers can tell apart."""
    return COLOURS[index % len(COLOURS)]


def _panel(width: float = 5, height: float = 3) -> tuple[Figure, Axes]:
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
    """Save atomically, and never over a picture that s3t didn't draw."""
    save_picture(Image.open(io.BytesIO(_png(figure))), path)


def as_uri(figure: Figure) -> str:
    """A PNG to put inside a page."""
    return f"data:image/png;base64,{base64.b64encode(_png(figure)).decode()}"


def _moving_average(values: np.ndarray, window: int) -> np.ndarray:
    return np.convolve(values, np.ones(window) / window, "valid")


def _measured(history: Sequence[Json], key: str) -> tuple[list[int], np.ndarray]:
    """The steps that have a value for this metric, and those values. Some are taken at every second step."""
    lines = [line for line in history if line.get(key) is not None]
    return [line["step"] for line in lines], np.array([line[key] for line in lines], float)


def curve(history: Sequence[Json], key: str, title: str) -> Figure:
    """One metric against the step. A long run also gets its moving average."""
    figure, axes = _panel(4, 2.5)
    steps, values = _measured(history, key)
    window = len(steps) // WINDOWS_PER_RUN
    style = ".-" if len(steps) < 60 else "-"
    opacity = 0.3 if window > 1 else 1  # under the moving average
    axes.plot(steps, values, style, color=_colour(0), alpha=opacity, lw=1)
    if window > 1:
        axes.plot(steps[window - 1 :], _moving_average(values, window), color=_colour(0))
    axes.set(title=title, xlabel="step", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def overlaid(histories: Mapping[str, Sequence[Json]], key: str, title: str) -> Figure:
    """One metric for several runs, each as its moving average."""
    figure, axes = _panel(5, 3.2)
    for index, (name, history) in enumerate(histories.items()):
        steps, values = _measured(history, key)
        if not steps:
            continue
        window = max(1, len(steps) // WINDOWS_PER_RUN)
        style = LINE_STYLES[index // len(COLOURS) % len(LINE_STYLES)]  # a new one when the colours run out
        smoothed = _moving_average(values, window)
        axes.plot(steps[window - 1 :], smoothed, style, color=_colour(index), label=_literal(name, 24))
    axes.set(title=title, xlabel="step", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def scores_against(label: str, series: Series, baseline: float) -> Figure:
    """A line for each series, over the no-video baseline."""
    figure, axes = _panel()
    for index, (name, points) in enumerate(series.items()):
        xs = sorted(points)
        axes.plot(xs, [points[x] for x in xs], "o-", color=_colour(index), label=_literal(name))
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
        name = f"held-out questions (n = {own[0]['n']})"
        if number > 0:
            name += f", set {number + 1}"
        series[name] = {line["step"]: line["score"] for line in own}
    return scores_against("step", series, lines[-1]["baseline"])


def radar(axes_names: Sequence[str], series: Mapping[str, Sequence[float]], baseline: Sequence[float]) -> Figure:
    """Each series' score on every axis, with the no-video baseline."""
    figure = Figure((5, 4.4), layout="constrained")
    axes = figure.add_subplot(projection="polar")
    angles = np.pi / 2 - np.linspace(0, 2 * np.pi, len(axes_names) + 1)
    axes.plot(angles, [*baseline, baseline[0]], color=GREY, ls="--", label="no-video baseline")
    for index, (name, scores) in enumerate(series.items()):
        axes.plot(angles, [*scores, scores[0]], color=_colour(index), label=_literal(name, 30))
    axes.set_xticks(angles[:-1] % (2 * np.pi), [_literal(name, 16) for name in axes_names])
    axes.set(xlim=(0, 2 * np.pi), ylim=(0, None))
    for label, x in zip(axes.get_xticklabels(), np.cos(angles), strict=False):
        if abs(x) > 0.3:  # a label at the side extends away from the circle
            label.set_horizontalalignment("left" if x > 0 else "right")
    axes.tick_params(axis="y", labelsize=7, labelcolor=GREY)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def intervals(rows: Sequence[Interval], title: str = "") -> Figure:
    """Differences with their intervals, one under another. Those that aren't significant are grey."""
    title_height = 0.3 if title else 0
    figure, axes = _panel(5, 0.9 + 0.26 * len(rows) + title_height)
    for y, row in enumerate(rows):
        tone = GREY
        if row.is_significant:
            tone = _colour(0 if row.delta > 0 else 1)
        axes.errorbar(row.delta, y, xerr=[[row.delta - row.low], [row.high - row.delta]], fmt="o", color=tone, ms=4)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_title(_literal(title, 50), fontsize=10)
    axes.set_yticks(range(len(rows)), [_literal(row.name, 30) for row in rows], fontsize=8)
    axes.set(xlabel="difference in points, 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def budget_map(gains: Mapping[tuple[int, int], float]) -> Figure:
    """Plot the gain by student and teacher frames, as the paper's Appendix E does."""
    students = sorted({student for student, _ in gains})
    teachers = sorted({teacher for _, teacher in gains})
    grid = np.array([[gains.get((student, teacher), np.nan) for student in students] for teacher in teachers])
    figure, axes = _panel(5, 4)
    largest = max(0.1, float(np.nanmax(np.abs(grid))))
    image = axes.imshow(grid, cmap="coolwarm", vmin=-largest, vmax=largest, origin="lower", aspect="auto")
    for (student, teacher), gain in gains.items():
        axes.text(students.index(student), teachers.index(teacher), f"{gain:+.1f}", ha="center", va="center")
    axes.set_xticks(range(len(students)), map(str, students))
    axes.set_yticks(range(len(teachers)), map(str, teachers))
    axes.set(xlabel="student frames", ylabel="teacher frames")
    figure.colorbar(image, label="points over the base")
    return figure


def _under_strip(view: View, title: str) -> tuple[Figure, Axes]:
    figure = Figure((10, 4.6), layout="constrained")
    top, axes = figure.subplots(2, height_ratios=(2, 3))
    top.imshow(np.asarray(strip(view, 160)))
    top.set_axis_off()
    top.set_title(textwrap.fill(_literal(title, 330), 110), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(0, view.duration * 1.02)
    return figure, axes


def prefix_plot(view: View, question: str, seconds: Sequence[float], replies: Mapping[str, Sequence[str]]) -> Figure:
    """Plot the replies against the prefix's length: on a scale if all are numbers, and else as a level each."""
    figure, axes = _under_strip(view, question)
    texts = list(dict.fromkeys(text for said in replies.values() for text in said))
    numbers = {text: stated_number(text) for text in texts}
    numeric = all(numbers.values())
    for index, (name, said) in enumerate(replies.items()):
        levels = [float(numbers[text] or 0) if numeric else texts.index(text) for text in said]
        axes.plot(seconds, levels, ("o-", "s--")[index], color=_colour(index), ms=8 - 3 * index, label=name)
    if numeric:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_yticks(range(len(texts)), [_literal(text, 36) or "(empty)" for text in texts], fontsize=8)
    axes.set(xlabel="seconds of the video shown", ylabel="answer")
    axes.legend(frameon=False)
    return figure


def event_plot(view: View, line: Json, detector: str) -> Figure:
    """One clip's scores and detected changes, over its true events if they are known."""
    figure, axes = _under_strip(view, line["clip"])
    scores = dict(zip(line["times"], line["scores"][detector], strict=True))
    axes.plot(list(scores), list(scores.values()), ".-", color=_colour(0), label=detector)
    peaks = [scores[time] for time in line["changes"]]
    axes.plot(line["changes"], peaks, "v", color=_colour(1), label="detected change")
    for index, (kind, start, end) in enumerate(line.get("events", [])):
        axes.axvspan(start, end, color=GREY, alpha=0.2, lw=0, label=None if index else "true event")
        axes.text((start + end) / 2, 1.01, kind, ha="center", fontsize=7, transform=axes.get_xaxis_transform())
    axes.set(xlabel="seconds", ylabel="bits", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
