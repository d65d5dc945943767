"""Renders a sentence as SVG, with the basic tree above the words and additional enhanced arcs below."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from combo_beam.corpus.empty_nodes import parse_deps

if TYPE_CHECKING:
    from combo_beam.corpus.views import Word

_FORM_FONT_SIZE = 15
_LABEL_FONT_SIZE = 11
_LEVEL_HEIGHT = 22
_WORD_GAP = 16
_WORDS_HEIGHT = 42
_MAX_TEXT_LENGTH = 40
_LOW_CONFIDENCE_THRESHOLD = 0.5
_MIN_SCALE = 0.75
_TREE_COLOR = "currentColor"
_ENHANCED_COLOR = "#2f7fd1"
_LOW_CONFIDENCE_COLOR = "#d9622b"


class _Arc(NamedTuple):
    head: int
    """The index of the head. For a root arc, it equals `dependent`."""
    dependent: int
    label: str
    color: str

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.head, self.dependent), max(self.head, self.dependent)


def render_svg(words: Sequence[Word], empty_nodes: Mapping[str, str]) -> str:
    """Returns an `<svg>` element that shows the dependencies of one sentence.

    Args:
        words: The words of the sentence.
        empty_nodes: The DEPS of each empty node, by its id.
    """
    cells = {str(word.id): (word.form, word.upos) for word in words}
    cells |= dict.fromkeys(empty_nodes, ("\u2205", "_"))
    ids = sorted(cells, key=lambda node_id: list(map(int, node_id.split("."))))
    arcs_above, arcs_below = _collect_arcs(
        words, empty_nodes, {node_id: index for index, node_id in enumerate(ids)}
    )
    centers, width = _compute_word_centers([cells[node_id] for node_id in ids], arcs_above + arcs_below)
    if is_right_to_left("".join(word.form for word in words)):
        centers = [width - center for center in centers]
    levels_above = _assign_arc_levels(arcs_above)
    levels_below = _assign_arc_levels(arcs_below)
    top = _LEVEL_HEIGHT * max(levels_above, default=0) + 16
    height = top + _WORDS_HEIGHT + _LEVEL_HEIGHT * max(levels_below, default=0) + (16 if arcs_below else 0)
    shapes = [
        _render_text(center, top + 19, cells[node_id][0], _FORM_FONT_SIZE)
        + _render_text(center, top + 35, cells[node_id][1], _LABEL_FONT_SIZE, opacity=0.6)
        for node_id, center in zip(ids, centers, strict=True)
    ]
    shapes += _render_arcs(arcs_above, levels_above, centers, top, direction=-1)
    shapes += _render_arcs(arcs_below, levels_below, centers, top + _WORDS_HEIGHT, direction=1)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img" '
        'fill="currentColor" font-family="system-ui,sans-serif" text-anchor="middle" '
        f'style="max-width:100%;min-width:{_MIN_SCALE * width:.0f}px">{"".join(shapes)}</svg>'
    )


def _collect_arcs(
    words: Sequence[Word], empty_nodes: Mapping[str, str], index_by_id: Mapping[str, int]
) -> tuple[list[_Arc], list[_Arc]]:
    """Returns the arcs of the basic tree, and the enhanced arcs that are not in it."""

    def create_arc(head: str, dependent: str, label: str, color: str) -> _Arc:
        return _Arc(index_by_id.get(head, index_by_id[dependent]), index_by_id[dependent], label, color)

    tree_arcs = [
        create_arc(
            str(word.head),
            str(word.id),
            word.deprel,
            _LOW_CONFIDENCE_COLOR
            if word.confidence is not None and word.confidence < _LOW_CONFIDENCE_THRESHOLD
            else _TREE_COLOR,
        )
        for word in words
        if word.head is not None
    ]
    in_tree = {(str(word.id), str(word.head), word.deprel) for word in words}
    enhanced_arcs = [
        create_arc(head, dependent, label, _ENHANCED_COLOR)
        for dependent, deps in [*((str(word.id), word.deps) for word in words), *empty_nodes.items()]
        for head, label in parse_deps(deps)
        if (dependent, head, label) not in in_tree and (head in index_by_id or head == "0")
    ]
    return tree_arcs, enhanced_arcs


def _compute_word_centers(cells: Sequence[tuple[str, str]], arcs: Sequence[_Arc]) -> tuple[list[int], int]:
    """Returns the x coordinate of each word and the total width, with space for the arc labels."""
    half_widths = [
        max(
            _estimate_text_width(form, _FORM_FONT_SIZE), _estimate_text_width(tag, _LABEL_FONT_SIZE * 1.2), 16
        )
        // 2
        for form, tag in cells
    ]
    distances = [
        left + _WORD_GAP + right for left, right in zip([0, *half_widths], [*half_widths, 0], strict=True)
    ]
    for arc in sorted(arcs, key=lambda arc: abs(arc.head - arc.dependent)):
        first, last = arc.ends
        if first < last:
            distances[last] += max(
                _estimate_text_width(arc.label, _LABEL_FONT_SIZE) + 18 - sum(distances[first + 1 : last + 1]),
                0,
            )
    *centers, width = accumulate(distances)
    return centers, width


def _assign_arc_levels(arcs: Sequence[_Arc]) -> list[int]:
    """Returns the level of each arc: above overlapping shorter arcs, and for a root above all at its word."""
    heights = [0] * (2 * max((arc.ends[1] for arc in arcs), default=0) + 2)
    levels = [0] * len(arcs)
    for arc_index in sorted(
        range(len(arcs)), key=lambda index: abs(arcs[index].head - arcs[index].dependent) or len(heights)
    ):
        first, last = arcs[arc_index].ends
        span = slice(2 * first + 1, 2 * last) if first < last else slice(max(2 * first - 1, 0), 2 * first + 2)
        levels[arc_index] = max(heights[span]) + 1
        heights[span] = [levels[arc_index]] * len(heights[span])
    return levels


def _render_arcs(
    arcs: Sequence[_Arc], levels: Sequence[int], centers: Sequence[int], base_y: int, direction: int
) -> Iterator[str]:
    """Yields the SVG group of each arc. `direction` is -1 above the words and 1 below."""
    for arc, level in zip(arcs, levels, strict=True):
        start, end = centers[arc.head], centers[arc.dependent]
        peak_y = base_y + direction * _LEVEL_HEIGHT * level
        path = f"M{end} {peak_y}"
        label_x = end
        if start != end:
            corner_dx = 6 if end > start else -6
            start += corner_dx
            corner_y = peak_y - 6 * direction
            path = f"M{start} {base_y}V{corner_y}Q{start} {peak_y} {start + corner_dx} {peak_y}"
            path += f"H{end - corner_dx}Q{end} {peak_y} {end} {corner_y}"
            label_x = (start + end) // 2
        label_y = peak_y + (-4 if direction < 0 else 12)
        yield (
            f'<g color="{arc.color}">'
            f'<path d="{path}V{base_y + 5 * direction}" fill="none" stroke="currentColor" opacity=".55"/>'
            f'<path d="M{end} {base_y}l-3 {6 * direction}h6z"/>'
            f"{_render_text(label_x, label_y, arc.label, _LABEL_FONT_SIZE)}</g>"
        )


def _render_text(x: int, y: int, text: str, size: int, opacity: float = 1) -> str:
    content = "" if text == "_" and size == _LABEL_FONT_SIZE else escape(_sanitize_text(text))
    attributes = f'font-size="{size}" opacity="{opacity}" unicode-bidi="plaintext"'
    return f'<text x="{x}" y="{y}" {attributes}>{content}</text>'


def _sanitize_text(text: str) -> str:
    """Truncates `text`, and replaces the characters that XML forbids."""
    text = text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 1] + "\u2026"
    return "".join(
        "\ufffd" if character < " " or character in "\ufffe\uffff" else character for character in text
    )


def _estimate_text_width(text: str, size: float) -> int:
    """Estimates the width of `text` in pixels. The exact width depends on the viewer's font."""
    visible = (
        character for character in _sanitize_text(text) if unicodedata.category(character) not in ("Mn", "Cf")
    )
    return round(size * sum(map(_estimate_em_width, visible)))


def _estimate_em_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.05
    return 0.72 if character.isupper() or character > "\u08ff" else 0.57


def is_right_to_left(text: str) -> bool:
    """Returns whether `text` has more right-to-left than left-to-right characters."""
    bidi_classes = list(map(unicodedata.bidirectional, text))
    return bidi_classes.count("R") + bidi_classes.count("AL") > bidi_classes.count("L")
