"""Draws latency and bandwidth against message size, with gnuplot."""

from __future__ import annotations

import subprocess
from pathlib import Path

Curves = dict[str, dict[int, float]]

# Colour and marker both tell the curves apart.
STYLES = [
    'lc "#0072b2" pt 7',
    'lc "#d55e00" pt 5',
    'lc "#555555" pt 8 dt 2',
    'lc "#009e73" pt 6 dt 3',
]


def size_label(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def draw(path: Path, title: str, axis: str, curves: Curves, logarithmic: bool) -> None:
    ticks = ", ".join(f'"{size_label(1 << n)}" {1 << n}' for n in (3, 6, 10, 13, 16, 19, 22))
    lines = [
        'set terminal svg size 720,420 font "sans-serif,13" background "white"',
        f'set title "{title}"; set xlabel "message size"; set ylabel "{axis}"',
        f"set logscale x 2; set xrange [6:6e6]; set xtics ({ticks}) nomirror",
        'set key top left reverse Left; set grid lc "#bbbbbb"; set border 3; set ytics nomirror',
        "set logscale y" if logarithmic else "set yrange [0:*]",
        "plot "
        + ", ".join(
            f'"-" title "{name}" with linespoints lw 2 ps 0.6 {style}'
            for (name, points), style in zip(curves.items(), STYLES)  # noqa: B905 (Python 3.9)
            if points
        ),
    ]
    for points in filter(None, curves.values()):
        lines += [f"{size} {value}" for size, value in sorted(points.items())] + ["e"]
    script = "\n".join(lines) + "\n"
    svg = subprocess.run(["gnuplot"], input=script, stdout=subprocess.PIPE, text=True, check=True)
    path.write_text(svg.stdout)
