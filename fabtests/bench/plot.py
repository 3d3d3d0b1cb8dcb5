"""Panels of curves over message size, on logarithmic axes, as SVG."""

from dataclasses import dataclass
from html import escape
from math import ceil, floor, log10

WIDTH, HEIGHT, COLUMNS = 460, 310, 2
LEFT, RIGHT, TOP, BOTTOM = 52, 26, 54, 32
# Okabe and Ito's, which stay apart for the colour-blind.
COLOURS = ["#d55e00", "#0072b2", "#56b4e9"]
STYLES = {
    "weft": f'stroke="{COLOURS[0]}" stroke-width="3"',
    "UCX": 'stroke="#009e73" stroke-width="1.5"',
    "floor": 'stroke="#555" stroke-width="1.5" stroke-dasharray="4 3"',
}


@dataclass(frozen=True)
class Panel:
    title: str
    curves: dict[str, list[float]]


def size_text(size: int) -> str:
    return f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" if size >> 10 else f"{size} B"


def text(x: float, y: float, words: str, more: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" fill="none" {style}/>'


def draw_panel(panel: Panel, sizes: list[int]) -> list[str]:
    values = [value for curve in panel.curves.values() for value in curve]
    low, high = floor(log10(min(values))), ceil(log10(max(values)) + 1e-9)
    grid, colours = 'stroke="#ddd"', iter(COLOURS[1:])

    def x(size: int) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * log10(size / sizes[0]) / log10(sizes[-1] / sizes[0])

    def y(value: float) -> float:
        return TOP + (HEIGHT - TOP - BOTTOM) * (high - log10(value)) / (high - low)

    parts = [text(LEFT, 20, panel.title, 'font-size="14" font-weight="bold"')]
    for value in (10.0**power for power in range(low, high + 1)):
        parts.append(line([(LEFT, y(value)), (WIDTH - RIGHT, y(value))], grid))
        parts.append(text(LEFT - 6, y(value) + 4, f"{value:g}", 'text-anchor="end"'))
    for size in [sizes[0], *(size for size in sizes[1:] if size.bit_length() % 4 == 1)]:
        parts.append(line([(x(size), TOP), (x(size), HEIGHT - BOTTOM)], grid))
        parts.append(text(x(size), HEIGHT - BOTTOM + 16, size_text(size), 'text-anchor="middle"'))
    curves, legend = [], LEFT
    for name, curve in panel.curves.items():
        style = STYLES.get(name) or f'stroke="{next(colours)}" stroke-width="1.5"'
        curves.append(line([(x(size), y(value)) for size, value in zip(sizes, curve, strict=True)], style))
        parts += [line([(legend, 38), (legend + 18, 38)], style), text(legend + 22, 42, name, "")]
        legend += 38 + 7 * len(name)
    # The first is drawn on top.
    return parts + curves[::-1]


def draw(panels: list[Panel], sizes: list[int]) -> str:
    size = f'width="{COLUMNS * WIDTH}" height="{ceil(len(panels) / COLUMNS) * HEIGHT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        row, column = divmod(index, COLUMNS)
        parts += [f'<g transform="translate({column * WIDTH} {row * HEIGHT})">', *draw_panel(panel, sizes), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
