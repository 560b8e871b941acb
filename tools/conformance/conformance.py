"""Runs the tests in a checkout of StableHLO on the `phlox` command, or on jaxlib. See docs/numerics.md."""

import argparse
import collections
import fnmatch
import functools
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import ml_dtypes
import numpy as np
from upstream import Case, Check, cases, is_float

#: Ops whose sums and products a compiler may group as it likes.
REORDERED = re.compile(r"stablehlo\.(reduce(_window)?|dot(_general)?|convolution|fft|triangular_solve)\b")


def on_phlox(command: str, case: Case) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        module, files = (
            Path(folder, "module.mlir"),
            [f"{folder}/in{i}.npy" for i in range(len(case.arguments))],
        )
        module.write_text(case.text)
        for file, argument in zip(files, case.arguments, strict=True):
            np.save(file, argument)
        # XLA made the first group's results, and it flushes denormals.
        flags = [] if case.name.startswith("jax/") else ["--keep-denormals"]
        done = subprocess.run(
            [command, "run", module, *files, "--output", folder, *flags], check=False, capture_output=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode(errors="replace"))
        return [
            np.load(f"{folder}/{i}.npy").view(check.expected.dtype) for i, check in enumerate(case.checks)
        ]


def on_jaxlib(case: Case) -> list[np.ndarray]:
    import jax
    import jax.extend

    jax.config.update("jax_enable_x64", True)
    backend = jax.extend.backend.get_backend("cpu")
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    options.env_option_overrides = [("xla_cpu_enable_fast_min_max", False)]
    executable = backend.compile_and_load(case.text, backend.devices(), options)
    return [np.asarray(result) for result in executable.execute(jax.device_put(case.arguments))]


def agrees(actual: np.ndarray, expected: np.ndarray, check: Check, largest: float) -> np.ndarray:
    if expected.dtype.kind == "c":
        parts = [agrees(part(actual), part(expected), check, largest) for part in (np.real, np.imag)]
        return np.asarray(parts[0] & parts[1])
    if not is_float(expected.dtype):
        return np.asarray(actual == expected)
    info, a, e = ml_dtypes.finfo(expected.dtype), actual.astype(np.float64), expected.astype(np.float64)
    ulp = np.exp2(np.floor(np.log2(np.maximum(abs(e), max(float(info.tiny), largest)))) - info.nmant)
    bound = np.maximum((max(check.ulps, 3) if largest else check.ulps) * ulp, check.tolerance)
    return np.asarray((a == e) | np.isnan(a) & np.isnan(e) | np.isfinite(e) & (abs(a - e) <= bound))


@np.errstate(all="ignore")
def fault(run: Callable[[Case], list[np.ndarray]], case: Case) -> str | None:
    try:
        results = run(case)
    except RuntimeError as error:
        return " ".join(str(error).split())[:200]
    for actual, check in zip(results, case.checks, strict=True):
        expected, largest = check.expected, 0.0
        if actual.shape != expected.shape:
            return f"the shape is {actual.shape}, not {expected.shape}"
        if REORDERED.search(case.text) and is_float(expected.dtype):
            sizes = abs(expected.astype(np.complex128))
            largest = float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
        if not (good := agrees(actual, expected, check, largest).ravel()).all():
            at = good.argmin()
            return (
                f"{(~good).sum()} of {good.size} differ; [{at}] is {actual.flat[at]}, not {expected.flat[at]}"
            )
    return None


def faults_on_jaxlib(chosen: Iterable[Case]) -> Iterator[str | None]:
    """It runs in another process, which some cases end."""
    new_worker = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker = new_worker()
    for case in chosen:
        try:
            yield worker.submit(fault, on_jaxlib, case).result()
        except BrokenProcessPool:
            worker = new_worker()
            yield "the process ended"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--phlox", default="target/release/phlox", help="the command")
    parser.add_argument("--jaxlib", action="store_true", help="run XLA:CPU in its place")
    parser.add_argument("-k", default="*", help="a glob over GROUP/NAME")
    options = parser.parse_args()
    chosen = [case for case in cases(options.checkout) if fnmatch.fnmatch(case.name, options.k)]
    if not chosen:
        sys.exit(f"{options.checkout} has no test that matches {options.k}")
    judge = functools.partial(fault, functools.partial(on_phlox, options.phlox))
    faults = faults_on_jaxlib(chosen) if options.jaxlib else ThreadPoolExecutor().map(judge, chosen)
    groups: dict[str, list[bool]] = collections.defaultdict(list)
    for case, why in zip(chosen, faults, strict=True):
        groups[case.name.split("/")[0]].append(why is None)
        if why is not None:
            print(f"{case.name}: {why}")
    for group, passed in groups.items():
        print(f"{group}: {sum(passed)} of {len(passed)} pass")


if __name__ == "__main__":
    main()
