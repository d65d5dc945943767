"""Draws LAS against speed. Hollow markers are quoted, not measured in this run."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# LAS on EWT 2.5 with given tokens, from Table 1 of Klimaszewski and Wróblewska (2021).
SPACY_LAS = 79.8
# Each with its speed as a fraction of spaCy's, measured once on an Ice Lake core.
PUBLISHED_RESULTS = {"Stanza": (86.9, 880 / 13_000), "COMBO with BERT": (89.3, 200 / 13_000)}
_MODEL_COLOR, _PEER_COLOR = "#0b62a4", "#555555"


def draw_chart(
    model_results: dict[str, tuple[float, float]], spacy_speed: float, machine: str, path: Path
) -> None:
    """Writes the chart to `path`. `model_results` has each model's LAS and words a second."""
    points = [(name, *point, _MODEL_COLOR, "full") for name, point in model_results.items()]
    points.append(("spaCy", SPACY_LAS, spacy_speed, _PEER_COLOR, "left"))
    points += [
        (name, las, speed_ratio * spacy_speed, _PEER_COLOR, "none")
        for name, (las, speed_ratio) in PUBLISHED_RESULTS.items()
    ]
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, las, speed, color, fill in points:
        axes.plot(speed, las, "o", color=color, fillstyle=fill, markersize=9)
        axes.annotate(name, (speed, las), (0, 9), textcoords="offset points", ha="center", color=color)
    axes.set(xscale="log", xlabel=f"Words a second ({machine})", ylabel="LAS on EWT, given tokens")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.15)
    axes.spines[["top", "right"]].set_visible(False)
    kinds = {"full": "measured", "left": "speed measured, LAS quoted", "none": "quoted"}
    markers = [Line2D([], [], marker="o", linestyle="", color=_PEER_COLOR, fillstyle=fill) for fill in kinds]
    axes.legend(markers, kinds.values(), loc="lower left", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})
