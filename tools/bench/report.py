"""The benchmark's table, its means and its chart."""

import dataclasses
import html
import math
import statistics
from collections.abc import Callable

# A mean counts no ratio above this, so that one huge win cannot hide the rest.
CAP = 10.0
MIB = 2**20
HEADING = (
    "| Workload | XLA ms | Phlox ms | Speed-up | AVX2 ms | PyTorch ms | Compile ms, XLA / Phlox | Temp MiB, XLA / Phlox |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)


@dataclasses.dataclass
class Row:
    """Each pair is XLA's figure and then ours."""

    name: str
    run: tuple[float, float]
    compile: tuple[float, float]
    temp: tuple[int, int]
    torch_run: float | None
    avx2_run: float | None

    @property
    def family(self) -> str:
        return self.name.split("/")[0]

    @property
    def speed_up(self) -> float:
        return self.run[0] / self.run[1]

    def line(self) -> str:
        cells = [self.name, *(f"{seconds * 1e3:.3g}" for seconds in self.run), f"{self.speed_up:.2f}"]
        cells += [f"{seconds * 1e3:.3g}" if seconds else "" for seconds in (self.avx2_run, self.torch_run)]
        cells.append(" / ".join(f"{seconds * 1e3:.0f}" for seconds in self.compile))
        cells.append(" / ".join(f"{size / MIB:.1f}" for size in self.temp))
        return f"| {' | '.join(cells)} |"


def mean(rows: list[Row], ratio: Callable[[Row], float]) -> str:
    cap = math.inf if all(row.family == "reported" for row in rows) else CAP
    return f"{statistics.geometric_mean(min(ratio(row), cap) for row in rows):.2f}x"


def summary(rows: list[Row]) -> str:
    # `reported` was picked from XLA's weak spots, so it would flatter the overall means.
    general = [row for row in rows if row.family != "reported"] or rows
    families = {row.family: [other for other in rows if other.family == row.family] for row in rows}
    lines = [
        ", ".join(f"{name} {mean(members, lambda row: row.speed_up)}" for name, members in families.items()),
        (
            f"run {mean(general, lambda row: row.speed_up)}, "
            f"compile {mean(general, lambda row: row.compile[0] / row.compile[1])}, "
            f"temp {mean(general, lambda row: (row.temp[0] + MIB) / (row.temp[1] + MIB))}, "
            f"worst {min(row.speed_up for row in rows):.2f}x"
        ),
    ]
    if shared := [row for row in rows if row.torch_run]:
        lines.append(f"against PyTorch {mean(shared, lambda row: (row.torch_run or 0) / row.run[1])}")
    if all(row.avx2_run for row in rows):
        slower = {
            name: mean(members, lambda row: (row.avx2_run or 0) / row.run[1])
            for name, members in families.items()
        }
        lines.append(
            "capped to AVX2, times as long: " + ", ".join(f"{name} {x}" for name, x in slower.items())
        )
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """A bar for each speed-up, on a logarithmic axis."""

    def x(ratio: float) -> int:
        return round(330 + 150 * math.log10(min(max(ratio, 0.4), 1000)))

    height = 16 * len(rows) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="840" height="{height}" font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="330" y="14">Times as fast as XLA:CPU</text>',
    ]
    for tick in (1, 3, 10, 30, 100, 300, 1000):
        parts.append(f'<path d="M{x(tick)} 34V{height - 6}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="30" text-anchor="middle">{tick}</text>')
    for number, row in enumerate(sorted(rows, key=lambda row: row.speed_up)):
        y, (left, right) = 40 + 16 * number, sorted((x(1), x(row.speed_up)))
        colour = "#8e44ad" if row.speed_up >= 1 else "#c0392b"
        parts.append(f'<text x="262" y="{y + 10}" text-anchor="end">{html.escape(row.name)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left}" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{right + 4}" y="{y + 10}">{row.speed_up:.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])
