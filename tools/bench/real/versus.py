"""Times four real models on Phlox, XLA:CPU, PyTorch, ONNX Runtime and OpenVINO, after comparing their results."""

import argparse
import concurrent.futures
import fnmatch
import importlib
import multiprocessing
import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
from cases import CASES

SIDES = {
    "Phlox": "phlox",
    "XLA": "cpu",
    "PyTorch": "pytorch",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
}
# Relative to the result's norm. Some peers round the activations too when the weights are narrow.
TOLERANCES = {"f32": 1e-3, "bf16": 2e-2, "int8": 5e-2}
# The peers' idle threads spin for about this long after their work.
REST_SECONDS = 0.25

# In a side's own process, its current case.
loaded: list[Callable[[], np.ndarray]] = []


def load(side: str, name: str) -> np.ndarray | None:
    """Makes a case the current one and gives its first result, unless the side has no such mode."""
    loaded.clear()
    if side in ("phlox", "cpu"):
        os.environ["JAX_PLATFORMS"] = side
        run = importlib.import_module("models").load(CASES[name])
    else:
        run = getattr(importlib.import_module("peers"), side)(CASES[name])
    if run is None:
        return None
    loaded.append(run)
    return np.array(run()).ravel()


def median_seconds(seconds: float) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        loaded[0]()
        times.append(time.perf_counter() - start)
    time.sleep(REST_SECONDS)
    return statistics.median(times)


def measure(
    processes: dict[str, concurrent.futures.Executor], name: str, rounds: int, seconds: float
) -> dict[str, float]:
    """The best of each side's turns."""
    given = {side: process.submit(load, SIDES[side], name).result() for side, process in processes.items()}
    results = {side: result for side, result in given.items() if result is not None}
    for side, result in results.items():
        distance = np.linalg.norm(result - results["Phlox"]) / np.linalg.norm(result)
        if not distance <= TOLERANCES["f32" if side == "XLA" else CASES[name].weights]:
            sys.exit(f"{name}: Phlox's result is off from {side}'s by {distance:.2g} of its norm")
    turns = [
        [processes[side].submit(median_seconds, seconds).result() for side in results] for _ in range(rounds)
    ]
    return dict(zip(results, map(min, zip(*turns, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="*", metavar="GLOB", help=f"the cases to run, of: {' '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side; the best counts")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()
    names = fnmatch.filter(CASES, options.k)
    if not names or options.rounds < 1:
        parser.error("there is nothing to run")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    # These would hold a peer to old instructions.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)

    flops, bandwidth = map(float, subprocess.check_output(pathlib.Path(sys.prefix, "bin", "floor")).split())
    print(f"The floors are for {flops / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s. Times are in ms.\n")
    print("| Case | Floor |", " | ".join(SIDES), "| Against the best |\n|---|" + "--:|" * (len(SIDES) + 2))
    context = multiprocessing.get_context("spawn")
    processes: dict[str, concurrent.futures.Executor] = {
        side: concurrent.futures.ProcessPoolExecutor(1, context) for side in SIDES
    }
    ratios = []
    for name in names:
        case, best = CASES[name], measure(processes, name, options.rounds, options.seconds)
        floor = max(case.flops / flops, case.weight_bytes / bandwidth)
        ratios.append(min(seconds for side, seconds in best.items() if side != "Phlox") / best["Phlox"])
        cells = (f"{1e3 * best[side]:.1f}" if side in best else "" for side in SIDES)
        print(f"| {name} | {1e3 * floor:.1f} |", " | ".join(cells), f"| {ratios[-1]:.2f} |", flush=True)
    print(f"\nAgainst the best peer, the geometric mean is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
