"""Checks Phlox on this machine's GPU and cores, and writes one report. Each part ends within ten minutes.

It is run from the archive that `ci/bundle` makes, and needs only Python with JAX.
"""

import argparse
import concurrent.futures
import importlib
import importlib.util
import json
import os
import pathlib
import platform
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

HERE = pathlib.Path(__file__).resolve().parent
PHLOX = HERE / "phlox"
# A part starts nothing new after the first, and ends what it has started at the second.
BUDGET_SECONDS, LIMIT_SECONDS = 420, 570
SPARING = "preallocate=false"
Outcome = tuple[bool, str]


class Skipped(Exception):
    """This machine lacks what a part needs."""


def run(*words: object, seconds: float = 60) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in words]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            out, error = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            out, error = process.communicate()[0], f"no answer in {seconds:.0f} s"
    return subprocess.CompletedProcess(command, process.returncode, out, error)


def last_line(done: subprocess.CompletedProcess[str]) -> str:
    return (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1][:300]


def phlox(*words: object) -> str:
    done = run(PHLOX, *words)
    if done.returncode:
        raise RuntimeError(last_line(done))
    return done.stdout


def add_to_path(variable: str, folders: list[pathlib.Path]) -> None:
    os.environ[variable] = ":".join(filter(None, [os.environ.get(variable), *map(str, folders)]))


def find_cuda_plugin() -> pathlib.Path | None:
    """The plugin that pip installed. Its libraries and tools are put where it will look, as JAX would do."""
    for folder in map(pathlib.Path, sys.path):
        if plugins := sorted(folder.glob("jax_plugins/xla_cuda*/xla_cuda_plugin.so")):
            add_to_path("LD_LIBRARY_PATH", sorted(folder.glob("nvidia/*/lib")))
            for libdevice in sorted(folder.glob("nvidia/*/nvvm/libdevice"))[-1:]:
                flag = f"--xla_gpu_cuda_data_dir={libdevice.parent.parent}"
                os.environ["XLA_FLAGS"] = f"{flag} {os.environ.get('XLA_FLAGS', '')}".strip()
            return plugins[-1]
    return None


class Plugin:
    """The PJRT plugin to check: the one that was named, or else NVIDIA's."""

    def __init__(self, named: pathlib.Path | None) -> None:
        installed = find_cuda_plugin()
        if named is None and not pathlib.Path("/dev/nvidiactl").exists():
            raise Skipped("this machine has no NVIDIA GPU")
        if (library := named or installed) is None:
            raise Skipped("JAX's CUDA plugin is not installed")
        self.library = library.resolve()
        self.is_gpu = re.search("cuda|rocm", self.library.name) is not None

    def flags(self, *options: str) -> list[str]:
        """Without options, a GPU's memory is left free for other processes."""
        options = options or (SPARING,) * self.is_gpu
        return ["--plugin", str(self.library), *(f"--plugin-option={option}" for option in options)]


def training(options: argparse.Namespace) -> Outcome:
    """Each step's weights are donated. All but the first take the plugin's executable from the disk cache."""
    plugin, rng, steps = Plugin(options.plugin), np.random.default_rng(0), 5
    lines, agree = (
        ["| Step | Loss on the CPU | On the plugin | Largest difference of a weight |", "|--:" * 4 + "|"],
        True,
    )
    with tempfile.TemporaryDirectory() as name:
        folder, weights = pathlib.Path(name), rng.standard_normal((256, 128), np.float32) / 16
        np.save(folder / "x.npy", rng.standard_normal((512, 256), np.float32))
        sides = {folder / "cpu": [], folder / "plugin": [*plugin.flags(), f"--cache-dir={folder / 'cache'}"]}
        for side in sides:
            side.mkdir()
            np.save(side / "0.npy", weights)
        for step in range(steps):
            for side, flags in sides.items():
                phlox("run", HERE / "step.hlo", side / "0.npy", folder / "x.npy", "--output", side, *flags)
            (wanted, loss), (found, their_loss) = (
                [np.load(side / f"{i}.npy") for i in (0, 1)] for side in sides
            )
            difference = np.abs(found - wanted).max()
            agree &= bool(difference < 1e-5 and abs(their_loss - loss) < 1e-4 * loss)
            lines.append(f"| {step} | {loss:.2f} | {their_loss:.2f} | {difference:.1e} |")
    return agree, "\n".join(["```", phlox("devices", *plugin.flags()).strip(), "```", "", *lines])


def memory(options: argparse.Namespace) -> Outcome:
    plugin = Plugin(options.plugin)
    if not plugin.is_gpu:
        raise Skipped("the memory options are a GPU's")

    def limit(*chosen: str) -> int:
        found = re.search(r"memory_limit: (\d+)", phlox("devices", *plugin.flags(*chosen)))
        if found is None:
            raise RuntimeError("the plugin states no limit")
        return int(found[1])

    def agrees(*chosen: str) -> bool:
        return "agree" in phlox("check", HERE / "step.hlo", *plugin.flags(*chosen))

    def refuses_too_much() -> bool:
        chosen = ("memory_fraction=0.01", SPARING)
        with tempfile.NamedTemporaryFile("w", suffix=".hlo") as file:
            shape = f"s32[{limit(*chosen) // 2048},1024]"
            file.write(f"HloModule large\nENTRY main {{ ROOT x = {shape} iota(), iota_dimension=0 }}")
            file.flush()
            done = run(PHLOX, "run", file.name, *plugin.flags(*chosen))
        return done.returncode == 1 and "memory" in last_line(done).lower()

    checks: dict[str, Callable[[], bool]] = {
        "`allocator=bfc`": lambda: agrees("allocator=bfc", SPARING),
        "`allocator=platform`": lambda: agrees("allocator=platform"),
        "`allocator=cuda_async`": lambda: agrees("allocator=cuda_async", SPARING),
        "`preallocate=true`": lambda: agrees("preallocate=true", "memory_fraction=0.1"),
        "`visible_devices=[0]`": lambda: agrees("visible_devices=[0]", SPARING),
        "Transfers that are not staged": lambda: agrees(
            "should_stage_host_to_device_transfers=false", SPARING
        ),
        "Twice the `memory_fraction` doubles the limit": lambda: (
            abs(limit("memory_fraction=0.4", SPARING) / limit("memory_fraction=0.2", SPARING) - 2) < 0.1
        ),
        "An array over the limit is an error": refuses_too_much,
    }

    def verdict(check: Callable[[], bool]) -> str:
        try:
            return "passes" if check() else "fails"
        except RuntimeError as error:
            return f"fails: {error}"

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        verdicts = dict(zip(checks, pool.map(verdict, checks.values()), strict=True))
    lines = ["| Check | Result |", "|---|---|", *(f"| {name} | {said} |" for name, said in verdicts.items())]
    return all(said == "passes" for said in verdicts.values()), "\n".join(lines)


def conformance(options: argparse.Namespace) -> Outcome:
    """Starting a GPU's client takes seconds, so this is as much of a seeded sample as there is time for."""
    plugin = Plugin(options.plugin)
    if not (HERE / "judge.py").exists():
        raise Skipped("the bundle was built without the cases")
    judge = importlib.import_module("judge")
    root = judge.unpacked()
    specs = {path.parent: json.loads(path.read_text()) for path in sorted(root.glob("*/*/case.json"))}
    # XLA's plugins cannot keep denormals.
    cases = [case for case, spec in specs.items() if not spec["denormals"]]
    random.Random(0).shuffle(cases)
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as folder:
        # The judge names the CPU, which a plugin's flags exclude.
        wrapper, flags = pathlib.Path(folder, "on-plugin"), " ".join(f"'{flag}'" for flag in plugin.flags())
        wrapper.write_text(
            "#!/bin/sh\nfor word; do shift; case $word in --backend | cpu) ;; "
            f'*) set -- "$@" "$word" ;; esac; done\nexec \'{PHLOX}\' "$@" {flags}\n'
        )
        wrapper.chmod(0o700)

        def both(case: pathlib.Path) -> list[str | None]:
            sides = (
                argparse.Namespace(phlox=str(side), form="pb", backend="cpu") for side in (PHLOX, wrapper)
            )
            return [judge.judge(case, side) for side in sides] if time.monotonic() < deadline else []

        with concurrent.futures.ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 16)) as pool:
            done = {case: faults for case, faults in zip(cases, pool.map(both, cases), strict=True) if faults}
    here, there = (sum(faults[side] is None for faults in done.values()) for side in (0, 1))
    lines = [f"{len(done)} of {len(cases)} cases ran. The CPU passes {here}, and the plugin {there}.", ""]
    worse = {case: theirs for case, (ours, theirs) in done.items() if theirs and not ours}
    lines += [f"- `{case.relative_to(root)}`: {why}" for case, why in sorted(worse.items())]
    wrong = sum(not why.startswith(judge.NEAR) for why in worse.values())
    return bool(done) and wrong <= 0.02 * len(done), "\n".join(lines)


def scaling(options: argparse.Namespace) -> Outcome:
    if importlib.util.find_spec("jax") is None:
        raise Skipped("JAX is not installed")
    script, chart = HERE / "bench/scaling.py", options.output.with_suffix(".svg")
    flags = ["--phlox", PHLOX, "--seconds", options.seconds, "--chart", chart, *options.workloads]
    done = run(sys.executable, script, *flags, seconds=LIMIT_SECONDS)
    return done.returncode == 0, done.stdout + (f"\n{last_line(done)}" if done.returncode else "")


PARTS = {part.__name__: part for part in (training, memory, conformance, scaling)}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    cpu = f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()})"
    return f"Phlox {(HERE / 'commit').read_text().strip()}, on {cpu}, with {' '.join(platform.libc_ver())}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument(
        "--output", type=pathlib.Path, default="report.md", help="keeps the parts of earlier calls"
    )
    parser.add_argument("--plugin", type=pathlib.Path, help="a PJRT plugin, in place of JAX's for CUDA")
    parser.add_argument(
        "--seconds", type=float, default=BUDGET_SECONDS, help="when a part starts no more work"
    )
    parser.add_argument(
        "--workloads", nargs="+", default=[], metavar="GLOB", help="for scaling, as FAMILY/NAME"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    add_to_path("LD_LIBRARY_PATH", [HERE / "lib"])
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if (started := run(PHLOX, "--version")).returncode:
        sys.exit(
            f"The command does not start here, so build the bundle on an older system: {last_line(started)}"
        )

    earlier = options.output.read_text().split("\n## ")[1:] if options.output.exists() else []
    sections = dict.fromkeys(PARTS, "") | {section.split(":")[0]: section.strip() for section in earlier}
    passed = True
    for name in options.parts or PARTS:
        start = time.monotonic()
        try:
            good, text = PARTS[name](options)
            verdict = "passed" if good else "FAILED"
        except Skipped as reason:
            good, verdict, text = True, "skipped", f"Skipped, because {reason}."
        except (RuntimeError, OSError) as error:
            good, verdict, text = False, "FAILED", str(error)
        passed &= good
        sections[name] = f"{name}: {verdict}, in {time.monotonic() - start:.0f} s\n\n{text.strip()}"
        print(sections[name], end="\n\n", flush=True)
        body = "".join(f"\n## {section or f'{part}: not run'}\n" for part, section in sections.items())
        options.output.write_text(f"# Hardware check\n\n{machine()}\n{body}")
    print(f"The report is {options.output}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
