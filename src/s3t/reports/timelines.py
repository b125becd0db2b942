"""Plots against time, under a strip of frames."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from s3t.questions.replies import stated_number
from s3t.reports.plots import GREY, colour, literal
from s3t.storage.files import Json
from s3t.video import View
from s3t.video.sheet import strip


def _under_strip(view: View, title: str) -> tuple[Figure, Axes]:
    figure = Figure((10, 4.6), layout="constrained")
    top, axes = figure.subplots(2, height_ratios=(2, 3))
    top.imshow(np.asarray(strip(view, 160)))
    top.set_axis_off()
    top.set_title(textwrap.fill(literal(title, 330), 110), fontsize=10)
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
        axes.plot(seconds, levels, ("o-", "s--")[index], color=colour(index), ms=8 - 3 * index, label=name)
    if numeric:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_yticks(range(len(texts)), [literal(text, 36) or "(empty)" for text in texts], fontsize=8)
    axes.set(xlabel="seconds of the video shown", ylabel="answer")
    axes.legend(frameon=False)
    return figure


def event_plot(view: View, line: Json, detector: str) -> Figure:
    """One clip's scores and detected changes, over its true events if they are known."""
    figure, axes = _under_strip(view, line["clip"])
    scores = dict(zip(line["times"], line["scores"][detector], strict=True))
    axes.plot(list(scores), list(scores.values()), ".-", color=colour(0), label=detector)
    axes.plot(
        line["changes"], [scores[time] for time in line["changes"]], "v", color=colour(1), label="detected change"
    )
    for index, (kind, start, end) in enumerate(line.get("events", [])):
        axes.axvspan(start, end, color=GREY, alpha=0.2, lw=0, label=None if index else "true event")
        axes.text((start + end) / 2, 1.01, kind, ha="center", fontsize=7, transform=axes.get_xaxis_transform())
    axes.set(xlabel="seconds", ylabel="bits", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
