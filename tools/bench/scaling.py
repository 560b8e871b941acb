"""Times the large workloads on more and more cores, beside XLA:CPU and beside what `phlox profile` predicts."""

import argparse
import dataclasses
import fnmatch
import importlib
import json
import math
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import bench
import jax
import numpy as np
from parts import WORKLOADS

LARGE = [
    "dense/matmul_1024", "dense/conv_3x3", "model/transformer_*", "model/decode_with_cache", "model/resnet_forward",
    "model/cnn_train_step", "loop/heat_stencil", "reported/many_histograms", "*/attention_grad", "*/vocabulary_grad",
    "*/vmapped_scan",
]  # fmt: skip
MEASURED, PREDICTED = (1, 2, 4, 8, 16), (2, 4, 8, 16, 32, 64)


@dataclasses.dataclass
class Row:
    """Seconds on each number of cores that was measured, and the speed-up on each that was predicted."""

    name: str
    ours: dict[int, float] = dataclasses.field(default_factory=dict)
    peer: dict[int, float] = dataclasses.field(default_factory=dict)
    predicted: dict[int, float] = dataclasses.field(default_factory=dict)

    def measured(self) -> dict[int, float]:
        return {cores: self.ours[1] / seconds for cores, seconds in self.ours.items()}


def cpus() -> tuple[list[int], int]:
    """The CPUs that this process may use, with one of each core first, and the number of cores."""
    allowed, cores = sorted(os.sched_getaffinity(0)), dict[str, int]()
    for cpu in allowed:
        siblings = pathlib.Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return [*cores.values(), *(cpu for cpu in allowed if cpu not in cores.values())], len(cores)


def time_both(name: str) -> None:
    """Both sides take their number of threads from the CPUs that the process was started on."""
    jax.config.update("jax_platforms", "cpu,phlox")
    # In the bundle the package is not installed, so JAX does not find it.
    importlib.import_module("jax_phlox").initialize()
    function, arguments = WORKLOADS[name](0)
    calls = [bench.compile_for(platform, function, arguments)[0] for platform in ("phlox", "cpu")]
    bench.check("Phlox", calls[0](), calls[1]())
    turns = [[bench.median_seconds(call, 0.1) for call in calls] for _ in range(2)]
    print(json.dumps([min(column) for column in zip(*turns, strict=True)]))


def output(command: list[object], on: list[int]) -> str:
    done = subprocess.run(
        list(map(str, command)),
        check=False,
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, on),
    )
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1][:200])
    return done.stdout.splitlines()[-1]


def measure(name: str, phlox: pathlib.Path) -> Row:
    row, (function, arguments), available = Row(name), WORKLOADS[name](0), cpus()[0]
    for cores in (cores for cores in MEASURED if cores <= len(available)):
        times = output([sys.executable, __file__, "--time", name], available[:cores])
        row.ours[cores], row.peer[cores] = json.loads(times)
    with tempfile.TemporaryDirectory() as folder:
        files = [pathlib.Path(folder, "module.mlir")]
        files[0].write_text(jax.jit(function, keep_unused=True).lower(*arguments).as_text())
        for i, leaf in enumerate(jax.tree.leaves(arguments)):
            files.append(pathlib.Path(folder, f"{i}.npy"))
            np.save(files[-1], leaf)
        for cores in PREDICTED:
            flags = ["--cores", cores, "--seconds", 0.3, "--json"]
            report = json.loads(output([phlox, "profile", *files, *flags], available))
            row.predicted[cores] = report["one_core_seconds"] / report["predicted_seconds"]
    return row


def tables(rows: list[Row]) -> str:
    def table(heading: list[str], lines: list[list[str]]) -> str:
        rule = ["---", *["--:"] * len(heading)]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [["Workload", *heading], rule, *lines])

    def times(row: Row) -> list[str]:
        return [f"{row.ours[n] * 1e3:.3g} / {row.peer[n] * 1e3:.3g}" for n in row.ours]

    def gains(measured: dict[int, float], predicted: dict[int, float]) -> list[str]:
        return [f"{predicted[n]:.1f}" + (f" ({measured[n]:.1f})" if n in measured else "") for n in PREDICTED]

    lines = [[row.name, *gains(row.measured(), row.predicted)] for row in rows]
    means = mean([row.measured() for row in rows]), mean([row.predicted for row in rows])
    parts = [
        "Measured milliseconds on each number of threads, Phlox / XLA:",
        table([str(n) for n in rows[0].ours], [[row.name, *times(row)] for row in rows]),
        "Predicted speed-up on each number of cores, with the measured one in brackets:",
        table([str(n) for n in PREDICTED], [*lines, ["Geometric mean", *gains(*means)]]),
    ]
    return "\n\n".join(parts)


def mean(curves: list[dict[int, float]]) -> dict[int, float]:
    return {cores: statistics.geometric_mean(curve[cores] for curve in curves) for cores in curves[0]}


def chart(rows: list[Row]) -> str:
    """Speed-up against cores, on logarithmic axes. Predictions are dashed."""

    def x(cores: float) -> float:
        return round(50 + 80 * math.log2(cores), 1)

    def y(gain: float) -> float:
        return round(400 - 60 * math.log2(max(gain, 0.8)), 1)

    def line(curve: dict[int, float], style: str) -> str:
        points = " ".join(f"{x(cores)},{y(gain)}" for cores, gain in ({1: 1.0} | curve).items())
        return f'<polyline points="{points}" fill="none" {style}/>'

    dashed, bold, solid = (
        'stroke-dasharray="5 3"',
        'stroke="#8e44ad" stroke-width="3"',
        'stroke="#000" stroke-width="3"',
    )
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="450" font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="50" y="20">Times as fast as on one core</text><text x="275" y="440">Cores</text>',
        f'<path d="M60 56h30" {bold} {dashed}/><text x="96" y="60">Predicted: the mean, and each workload</text>',
        f'<path d="M60 76h30" {solid}/><text x="96" y="80">Measured: the mean</text>',
    ]
    for n in (1, *PREDICTED):
        parts.append(f'<path d="M{x(n)} {y(1)}V{y(64)}M{x(1)} {y(n)}H{x(64)}" stroke="#eee"/>')
        parts.append(f'<text x="{x(n)}" y="420" text-anchor="middle">{n}</text>')
        parts.append(f'<text x="42" y="{y(n) + 4}" text-anchor="end">{n}</text>')
    label = 0.0
    for row in sorted(rows, key=lambda row: -row.predicted[64]):
        label = max(label + 12, y(row.predicted[64]) + 4)
        parts.append(line(row.predicted, f'stroke="#c9a5d8" {dashed}'))
        parts.append(f'<text x="{x(64) + 6}" y="{label:.1f}">{row.predicted[64]:.0f}, {row.name}</text>')
    parts.append(line(mean([row.predicted for row in rows]), f"{bold} {dashed}"))
    parts.append(line(mean([row.measured() for row in rows]), solid))
    return "\n".join([*parts, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=LARGE, help="the workloads, as FAMILY/NAME")
    parser.add_argument("--phlox", type=pathlib.Path, default="target/release/phlox", help="the command")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no workload after this long")
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE.svg", help="draw the speed-ups")
    parser.add_argument("--time", help=argparse.SUPPRESS)
    options, start = parser.parse_args(), time.monotonic()
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PHLOX_THREADS"):
        os.environ.pop(variable, None)
    importlib.import_module("workloads")
    jax.config.update("jax_enable_x64", True)
    if options.time:
        time_both(options.time)
        return 0
    jax.config.update("jax_platforms", "cpu")
    names = [name for glob in options.globs for name in fnmatch.filter(WORKLOADS, glob)]
    if not names:
        parser.error("no workload matches")

    (available, cores), rows, notes, failed = cpus(), [], [], False
    notes.append(f"jax {jax.__version__}, on {len(available)} CPUs of {cores} cores.")
    if lacking := [str(n) for n in MEASURED if n > len(available)]:
        notes.append(f"Skipped for lack of CPUs: the measurements on {', '.join(lacking)} threads.")
    for name in names:
        if time.monotonic() - start > options.seconds:
            notes.append(f"Skipped for lack of time: {name}.")
            continue
        try:
            rows.append(measure(name, options.phlox))
        except RuntimeError as error:
            failed = True
            notes.append(f"{name} failed: {error}")
    print("\n\n".join([*notes, tables(rows)] if rows else notes))
    if options.chart and rows:
        options.chart.write_text(chart(rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
