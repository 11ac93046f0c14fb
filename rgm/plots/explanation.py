"""Drawing an explanation: bars for its fields and its strongest events, and its groups in their order."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rgm.debug.text import truncated

Bars = Sequence[tuple[str, float]]

MOST_BARS = 12
_UP, _DOWN = "#c0392b", "#2874a6"
_BAR, _TIMELINE = 0.24, 1.5  # inches


def draw_explanation(figure: Figure, heading: str, panels: Mapping[str, Bars]) -> None:
    """Draw whichever there are of the panels 'field', 'event' and 'group'."""
    titles = {"field": "By field", "event": "The events that moved it most", "group": "By group, in order"}
    shown = [name for name in titles if len(panels.get(name, ())) > 1 or name == "field"]
    if [value for _, value in panels.get("event", ())] == [value for _, value in panels["field"]]:
        shown = ["field"]  # the sample has no sequences
    heights = [_TIMELINE if name == "group" else _BAR * (min(len(panels[name]), MOST_BARS) + 1) for name in shown]
    for name, axes in zip(shown, figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0], strict=True):
        draw = _draw_timeline if name == "group" else _draw_strongest
        draw(axes, panels[name])
        axes.set_title(titles[name], loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(heading)
    figure.set_size_inches(11, sum(heights) + 0.7 * len(shown) + 0.9)


def _colours(values: Sequence[float]) -> list[str]:
    return [_UP if value > 0 else _DOWN for value in values]


def _draw_strongest(axes: Axes, bars: Bars) -> None:
    labels, values = zip(*sorted(bars, key=lambda bar: -abs(bar[1]))[:MOST_BARS], strict=True)
    axes.bar_label(axes.barh(range(len(values)), values, color=_colours(values)), fmt="%+.3g", padding=3)
    axes.set_yticks(range(len(labels)), labels)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.25, y=0.03)
    axes.invert_yaxis()


def _draw_timeline(axes: Axes, bars: Bars) -> None:
    labels, values = zip(*bars, strict=True)
    axes.bar(range(len(values)), values, color=_colours(values))
    axes.axhline(0, color="black", linewidth=0.8)
    named = dict(enumerate(truncated(label, 32) for label in labels))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda place, _: named.get(place, "")))
    axes.tick_params("x", rotation=20)
    for tick in axes.get_xticklabels():
        tick.set_horizontalalignment("right")
