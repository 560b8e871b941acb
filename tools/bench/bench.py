"""Times Phlox beside XLA:CPU, and beside PyTorch where that is installed, after checking their results."""

import argparse
import fnmatch
import importlib
import importlib.util
import os
import pathlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import report
from parts import WORKLOADS, Tree

TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 2e-4, "complex64": 2e-4, "float64": 1e-8}
Call = Callable[[], Tree]


def compile_for(
    platform: str, function: Callable[..., Tree], arguments: Tree, **options: str
) -> tuple[Call, float, int]:
    """Gives a call that waits for its results, the seconds to compile it, and its temporary bytes."""
    jax.clear_caches()
    placed = jax.block_until_ready(jax.device_put(arguments, jax.devices(platform)[0]))
    lowered = jax.jit(function).lower(*placed)
    start = time.perf_counter()
    compiled = lowered.compile(options or None)
    seconds = time.perf_counter() - start
    memory: Any = compiled.memory_analysis()
    return lambda: jax.block_until_ready(compiled(*placed)), seconds, memory.temp_size_in_bytes


def check(who: str, actual: Tree, expected: Tree) -> None:
    pairs = zip(jax.tree.leaves(actual), map(np.asarray, jax.tree.leaves(expected)), strict=True)
    for number, (got, wanted) in enumerate(pairs):
        exact = wanted.astype(np.complex128)
        error = np.linalg.norm(np.asarray(got).astype(np.complex128) - exact) / (np.linalg.norm(exact) or 1)
        if np.shape(got) != wanted.shape or not error <= TOLERANCES.get(wanted.dtype.name, 0):
            raise ValueError(f"{who}'s result {number} is off by {error:.2g} of its norm")


def median_seconds(call: Call, seconds: float) -> float:
    # The last peer's threads spin for a while after their work.
    time.sleep(0.02)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(name: str, rounds: int, seconds: float, avx2: bool) -> report.Row:
    function, arguments = WORKLOADS[name](0)
    peer, peer_compile, peer_temp = compile_for("cpu", function, arguments)
    ours, our_compile, our_temp = compile_for("phlox", function, arguments)
    calls, expected = {"XLA": peer, "Phlox": ours}, peer()
    check("Phlox", ours(), expected)
    if avx2:
        calls["AVX2"] = compile_for("phlox", function, arguments, phlox_cpu="avx2")[0]
        check("Phlox on AVX2", calls["AVX2"](), expected)
    if importlib.util.find_spec("torch"):
        torch_peer = importlib.import_module("torch_peer")
        if third := torch_peer.prepare(name, arguments):
            check("PyTorch", torch_peer.as_numpy(third()), expected)
            calls["PyTorch"] = third
    # Taking turns spreads the machine's noise over all of them.
    turns = [[median_seconds(call, seconds) for call in calls.values()] for _ in range(rounds)]
    best = dict(zip(calls, map(min, zip(*turns, strict=True)), strict=True))
    figures = (best["XLA"], best["Phlox"]), (peer_compile, our_compile), (peer_temp, our_temp)
    return report.Row(name, *figures, best.get("PyTorch"), best.get("AVX2"))


def compile_growth(rounds: int) -> str:
    """Compiles the longest workload, and one ten times as long. Each round's differ, so no cache holds them."""
    build = importlib.import_module("workloads").unrolled_grad
    short, long = (
        min(compile_for("phlox", *build((100 + i) * times))[1] for i in range(rounds)) for times in (1, 10)
    )
    return f"about 100 unrolled steps compile in {short * 1e3:.0f} ms, and 1000 in {long * 1e3:.0f} ms: {long / short:.1f}x"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="*", metavar="GLOB", help="the workloads to run, as FAMILY/NAME")
    parser.add_argument("--variants", action="store_true", help="add the workloads of variants.py")
    parser.add_argument("--libraries", action="store_true", help="run the workloads of libraries.py instead")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side; the best counts")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    parser.add_argument(
        "--avx2", action="store_true", help="also time Phlox capped to AVX2, and compare by family"
    )
    parser.add_argument(
        "--growth", action="store_true", help="only show how compile time grows with a program's length"
    )
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE.svg", help="draw the run-time ratios")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    # The first two hold the peer's LAPACK to old instructions, and a cache would hide our compile time.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PHLOX_CACHE_DIR"):
        os.environ.pop(variable, None)
    # PyTorch's idle threads would otherwise spin for 200 ms, through the turns of the others.
    os.environ["KMP_BLOCKTIME"] = "10"
    for module in ["libraries" if options.libraries else "workloads"] + ["variants"] * options.variants:
        importlib.import_module(module)
    names = fnmatch.filter(WORKLOADS, options.k)
    if not names:
        parser.error(f"no workload matches {options.k}")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_platforms", "cpu,phlox")
    for platform in ("cpu", "phlox"):
        compile_for(platform, lambda x: x * 2 + 1, (np.ones(8),))[0]()

    if options.growth:
        print(compile_growth(options.rounds))
        return 0

    rows = []
    print(report.HEADING)
    for number, name in enumerate(names, 1):
        progress = f"[{number}/{len(names)}] {name}"
        if sys.stderr.isatty():
            print(progress, end="\r", file=sys.stderr, flush=True)
        try:
            rows.append(measure(name, options.rounds, options.seconds, options.avx2))
            line = rows[-1].line()
        except (ValueError, RuntimeError) as error:
            line = f"| {name} | failed: {' '.join(str(error).split())[:200]} |"
        print(line.ljust(len(progress)), flush=True)
    if rows:
        print("\n" + report.summary(rows))
    if options.chart:
        options.chart.write_text(report.chart(rows))
    return int(len(rows) < len(names))


if __name__ == "__main__":
    sys.exit(main())
