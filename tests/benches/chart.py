"""Draws docs/performance.svg from the tables of ratios in docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
LABELS, PANEL, TOP, ROW = 190, 300, 50, 22
# The axis is logarithmic, so a loss by half is as long as a win by two.
TICKS = (1, 2, 4)
LEAST, MOST = 0.7, 7.0
COLOURS = ("#9ec5e8", "#1f6fb2")


def read_tables() -> dict[str, dict[str, list[float]]]:
    """For each section whose table has ratios, those of each case: for one thread, and then for two."""
    tables = {}
    for section in (DOCS / "performance.md").read_text().split("\n## ")[1:]:
        lines = section.splitlines()
        rows = [re.split(r"\s*\|\s*", line)[1:-1] for line in lines if line.startswith("|")]
        columns = [n for n, head in enumerate(rows[0] if rows else []) if head == "Ratio"]
        if columns:
            tables[lines[0]] = {row[0]: [float(row[n]) for n in columns] for row in rows[2:]}
    return tables


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="8" fill="{colour}"/>'


def panel(left: int, title: str, cases: list[str], ratios: dict[str, list[float]]) -> list[str]:
    def place(ratio: float) -> float:
        return left + PANEL * math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)

    parts = [text(place(1), 20, title)]
    for tick in TICKS:
        parts.append(f'<path d="M{place(tick):.1f} {TOP - 4}v{ROW * len(cases)}" stroke="#ccc"/>')
        parts.append(text(place(tick), TOP - 10, f"{tick}x", "middle"))
    for row, case in enumerate(cases):
        for number, ratio in enumerate(ratios.get(case, [])):
            start, end = sorted([place(1), place(ratio)])
            parts.append(bar(start, TOP + ROW * row + 8 * number, end - start, COLOURS[number]))
    return parts


def main() -> None:
    tables = read_tables()
    cases = list(next(iter(tables.values())))
    width, bottom = LABELS + PANEL * len(tables), TOP + ROW * len(cases)
    parts = [text(LABELS - 4, TOP + ROW * row + 12, case, "end") for row, case in enumerate(cases)]
    for number, (title, ratios) in enumerate(tables.items()):
        parts += panel(LABELS + PANEL * number, title, cases, ratios)
    for number, words in enumerate(["one thread", "two threads"]):
        left = LABELS + 46 + 120 * number
        parts += [bar(left, bottom + 10, 20, COLOURS[number]), text(left + 26, bottom + 18, words)]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 30}" width="{width}"'
    style = 'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>'
    (DOCS / "performance.svg").write_text("\n".join([f"{head} {style}", *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
