"""SVG scatter plots and line charts. This module computes the geometry; the templates contain the markup."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull, QhullError

from hf_dann.analysis.distances import to_point_matrix
from hf_dann.errors import InputError
from hf_dann.rendering import render_template

CLASS_COLORS = ("#e0703c", "#2f6fce", "#2a9d78", "#9459c9", "#d4a017", "#d6518f", "#35a9c9", "#8a6548", "#7f9c2a")
GROUP_COLOURS = ("#8355c7", "#12998a", "#d4a017", "#d6518f", "#2f6fce", "#e0703c", "#7f9c2a", "#8a6548", "#35a9c9")
GRAY = "#a3abb8"
# SVG paths relative to a point: circle, triangle, square, diamond, and a bar for all remaining shapes.
MARKERS = (
    "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0z",
    "m0-4l4 7h-8z",
    "m-3-3h6v6h-6z",
    "m0-4l4 4l-4 4l-4-4z",
    "m-4-1h8v2h-8z",
)
WIDTH = 480
MAX_LEGEND_LENGTH = 34


def build_palette(names: Iterable[str], colours: Sequence[str] = CLASS_COLORS) -> dict[str, str]:
    """Map the most frequent `names`, in sorted order, to `colours`. Names without an entry are drawn in `GRAY`."""
    return dict(zip(sorted(name for name, _ in Counter(names).most_common(len(colours))), colours, strict=False))


def layout_legend(entries: Iterable[tuple[str, str, str]]) -> list[dict[str, Any]]:
    """Lay out `(name, colour, marker)` entries in rows. Text widths are estimated, as no font is available."""
    legend: list[dict[str, Any]] = []
    x, y = 12, 0
    for name, colour, marker in entries:
        name = name if len(name) <= MAX_LEGEND_LENGTH else name[: MAX_LEGEND_LENGTH - 1] + "…"
        width = 30 + sum(13 if east_asian_width(character) in "WF" else 7 for character in name)
        if legend and x + width > WIDTH:
            x, y = 12, y + 18
        legend.append({"name": name, "colour": colour, "marker": marker, "x": x, "y": y})
        x += width
    return legend


def format_coordinates(points: np.ndarray) -> list[str]:
    """Format `points` of shape `(point_count, 2)` as SVG coordinate pairs."""
    return [f"{x:.1f} {y:.1f}" for x, y in points]


def compute_convex_hull(points: np.ndarray) -> list[str]:
    """Return the convex hull's vertices as SVG coordinates, or an empty list if the hull has no area."""
    try:
        return format_coordinates(points[ConvexHull(points).vertices])
    except QhullError:  # fewer than 3 points, or collinear points
        return []


def scatter_svg(
    points: ArrayLike,
    groups: Iterable[object],
    *,
    shapes: Iterable[object] | None = None,
    words: Iterable[str] | None = None,
    title: str = "",
    hulls: bool = True,
    colours: Mapping[str, str] | None = None,
) -> Markup:
    """Render a standalone SVG scatter plot, colored by group.

    Args:
        points: Coordinates of shape `(point_count, 2)`.
        groups: The group of each point, such as its domain.
        shapes: A second grouping, such as the class, which selects each point's marker.
        words: A text annotation for each point.
        title: The chart title.
        hulls: Whether to draw each group's convex hull.
        colours: The color of each group. By default the nine largest groups get one. A group without a color is gray
            and has no hull.

    Returns:
        The SVG markup.

    Raises:
        InputError: If `points` is empty, non-finite or of another shape, or if `groups`, `shapes` or `words` differs
            from it in length.
    """
    positions, group_names = to_point_matrix(points).astype(float), [str(name) for name in groups]
    shape_names = [""] * len(positions) if shapes is None else [str(name) for name in shapes]
    annotations = None if words is None else list(words)
    if positions.shape[1] != 2:
        raise InputError(f"Expected points in two dimensions, found {positions.shape[1]}. Embed them with joint_tsne.")
    for parameter, values in (("groups", group_names), ("shapes", shape_names), ("words", annotations)):
        if values is not None and len(values) != len(positions):
            raise InputError(f"There are {len(positions)} points but {len(values)} {parameter}.")
    colours = build_palette(group_names, GROUP_COLOURS) if colours is None else colours
    height = 330
    top = 28 if title else 0
    margin = 50 if annotations else 16  # annotations extend past the outermost points
    normalized = (positions - (positions.max(0) + positions.min(0)) / 2) / np.maximum(np.ptp(positions, axis=0), 1e-12)
    positions = normalized * (WIDTH - 2 * margin, 32 - height) + (WIDTH / 2, top + height / 2)

    colored_groups = [name for name in colours if name in set(group_names)]
    markers = {shape: MARKERS[min(index, len(MARKERS) - 1)] for index, shape in enumerate(sorted(set(shape_names)))}
    entries = [(name, colours[name], MARKERS[0]) for name in colored_groups]
    if other_count := len(set(group_names)) - len(colored_groups):
        entries.append((f"{other_count:,} more", GRAY, MARKERS[0]))
    entries += [(shape, "#4b5565", marker) for shape, marker in markers.items() if shapes is not None]
    coordinates = format_coordinates(positions)
    # A shuffled drawing order prevents one group from occluding another.
    order = np.random.default_rng(0).permutation(len(positions))
    return render_template(
        "scatter.svg",
        title=title,
        width=WIDTH,
        top=top,
        height=height,
        hulls=[
            (colours[name], compute_convex_hull(positions[np.array(group_names) == name]))
            for name in colored_groups
            if hulls
        ],
        dots=[
            (colours.get(group_names[index], GRAY), coordinates[index] + markers[shape_names[index]]) for index in order
        ],
        words=list(zip(annotations or [], positions.round(1).tolist(), strict=False)),
        legend=layout_legend(entries),
    )


@dataclass(frozen=True)
class Line:
    """A line chart series. `sizes`, if given, holds the relative marker area of each point, from 0 to 1."""

    name: str
    colour: str
    points: np.ndarray
    sizes: Sequence[float] = ()


def compute_ticks(low: float, high: float) -> np.ndarray:
    """Return about five evenly spaced, round tick values that span `low` to `high`."""
    high = high if high > low else low + 1
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if (high - low) / (factor * magnitude) <= 6)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def render_line_chart(
    lines: Sequence[Line], title: str, x_label: str, percent_axes: bool = False, diagonal: bool = False
) -> Markup:
    """Render an SVG line chart. `percent_axes` fixes both axes to 0-100%, and `diagonal` draws the line x = y."""
    all_points = np.concatenate([line.points for line in lines])
    if percent_axes:
        x_ticks = y_ticks = compute_ticks(0, 1)
    else:
        x_ticks, y_ticks = (compute_ticks(values.min(), values.max()) for values in all_points.T)
    left, right, top, bottom = 48, WIDTH - 20, 36, 236

    def scale_points(points: np.ndarray) -> np.ndarray:
        fractions = (points - (x_ticks[0], y_ticks[0])) / (x_ticks[-1] - x_ticks[0], y_ticks[-1] - y_ticks[0])
        return (fractions * (right - left, top - bottom) + (left, bottom)).round(1)

    def build_axis(values: np.ndarray, start: int, stop: int) -> list[tuple[str, float]]:
        tick_labels = [f"{value:.0%}" if percent_axes else f"{value:,g}" for value in values]
        return list(zip(tick_labels, np.linspace(start, stop, len(values)).round(1).tolist(), strict=True))

    return render_template(
        "lines.svg",
        title=title,
        x_label=x_label,
        diagonal=diagonal,
        width=WIDTH,
        box=(left, right, top, bottom),
        xs=build_axis(x_ticks, left, right),
        ys=build_axis(y_ticks, bottom, top),
        lines=[(line, scale_points(line.points).tolist()) for line in lines],
        legend=layout_legend((line.name, line.colour, MARKERS[0]) for line in lines),
    )
