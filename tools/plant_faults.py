"""Shows that the random modules have teeth: plants one fault at a time in a copy of the sources, and expects
the usual seeds, or else the file tests, to catch it.

Usage: plant_faults.py [CARGO FLAGS]. The copy and its build stay in target/planted.
"""

import os
import pathlib
import re
import subprocess
import sys
from typing import NamedTuple

ROOT = pathlib.Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "planted"


class Fault(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "simplifier: x + 0 becomes x",
        "crates/passes/src/rules/arithmetic.rs",
        "Add) => x == 0.0 && x.is_sign_negative(),",
        "Add) => x == 0.0,",
    ),
    Fault(
        "simplifier: a slice of a slice forgets a stride",
        "crates/passes/src/rules/slice.rs",
        "a.start + b.start * a.stride",
        "a.start + b.start",
    ),
    Fault(
        "simplifier: a loop's step is taken to divide its range",
        "crates/passes/src/control/induction.rs",
        "(values.high - values.low).div_euclid(step.abs()) + 1",
        "(values.high - values.low + 1).div_euclid(step.abs())",
    ),
    Fault(
        "fusion: a result overwrites an operand that is read at other places",
        "crates/codegen/src/fuse/step.rs",
        "id != old || reading.path == 0",
        "id != old || reading.path != 1",
    ),
    Fault(
        "nests: a window's halo is off by one",
        "crates/codegen/src/nest/link.rs",
        "start * stride as i64 - low..(end - 1) * stride as i64 - low + width as i64",
        "start * stride as i64 - low + 1..(end - 1) * stride as i64 - low + width as i64 + 1",
    ),
    Fault(
        "nests: a reversed axis is cut",
        "crates/hlo/src/axes.rs",
        "(Self::Reverse { dims }, Some(d)) => !dims.contains(&d),",
        "(Self::Reverse { .. }, Some(_)) => true,",
    ),
    Fault(
        "nests: every tile starts from a reduction's initial value",
        "crates/codegen/src/nest/body.rs",
        "instruction.operands[1] = self.push_identity(computation);",
        "",
    ),
    Fault(
        "nests: a part with several rows is not copied",
        "crates/codegen/src/nest/mod.rs",
        "any(|&size| size > 1) || is_result",
        "any(|&size| size > 2) || is_result",
    ),
    Fault(
        "nests: tiles that meet different padding share a body",
        "crates/codegen/src/nest/planner.rs",
        "if region.has_halos() { 1 } else",
        "if region.has_halos() && tiles < 3 { 1 } else",
    ),
    Fault(
        "layouts: a convolution keeps its old spatial dimensions",
        "crates/passes/src/channels.rs",
        "renumber([&mut image.batch, &mut image.feature].into_iter().chain(&mut image.spatial), order);",
        "renumber([&mut image.batch, &mut image.feature], order);",
    ),
    Fault(
        "edges: the loop after a cut starts again from the first vector",
        "crates/codegen/src/emit/walk.rs",
        "(vector + vectors.start as i64)",
        "vector",
    ),
    Fault(
        "patches: the rows of a turned patch are exchanged",
        "crates/codegen/src/emit/patch.rs",
        "row % 2 * height / 2",
        "(row + 1) % 2 * height / 2",
    ),
    Fault(
        "buffer assignment: a step's result may share memory with its operand",
        "crates/buffers/src/pack.rs",
        "other.start <= buffer.end && buffer.start <= other.end",
        "other.start < buffer.end && buffer.start < other.end",
    ),
    Fault(
        "vector tail: a tail of one element is skipped",
        "crates/codegen/src/emit/walk.rs",
        "if tail == 0 { state }",
        "if tail == 0 || tail == 1 && length > lanes { state }",
    ),
    Fault(
        "vector tail: a load reads a whole vector",
        "crates/llvm/src/memory.rs",
        "self.ty(Type { lanes: access.count, ..ty })",
        "self.ty(ty)",
    ),
    Fault(
        "vector maximum: a NaN on one side is lost",
        "crates/codegen/src/element/float.rs",
        "(pick(x, y), pick(y, x))",
        "(pick(x, y), y.is_nan().select(pick(x, y), pick(y, x)))",
    ),
]


def first_failure(flags: list[str]) -> str | None:
    """The first line that reports a failing seed, with the size that its module shrank to, or else a wrong file test."""
    build = ["cargo", "test", "--release", "-p", "phlox-compiler", "--test", "compiled", "--no-run", *flags]
    incremental = {**os.environ, "CARGO_INCREMENTAL": "1"}
    built = subprocess.run(build, cwd=COPY, env=incremental, capture_output=True, text=True, check=False)
    program = re.search(r"Executable .*\((.*)\)", built.stderr)
    if built.returncode != 0 or program is None:
        sys.exit(built.stderr)
    test = [str(COPY / program[1]), "--exact", "differential::random_modules", "--nocapture"]
    with subprocess.Popen(test, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
        printed = ""
        for line in run.stdout or ():
            printed += line
            if "the snapshot is" in line:
                run.kill()
                break
    failure = re.search(r"seed \d+ fails: .{,100}", printed)
    if failure is None and run.returncode != 0:
        sys.exit(printed)
    if failure:
        return f"{failure[0]} (shrunk to {len(re.findall(r'%[^ ]+ = ', printed))} instructions)"
    files = subprocess.run([test[0], "nests::each_file"], capture_output=True, text=True, check=False)
    wrong = re.search(r'([^/]+\.txt)": (.{,100})', files.stdout)
    return wrong and f"no seed fails, but {wrong[1]} does: {wrong[2]}"


def main() -> None:
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT)
    COPY.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["tar", "c", "--null", "-T-"], cwd=ROOT, input=listed)
    subprocess.run(["tar", "x"], cwd=COPY, input=archive, check=True)
    # A build with a fault in it may be left from last time, and must not look newer than the right source.
    for fault in FAULTS:
        (COPY / fault.path).touch()
    if failure := first_failure(sys.argv[1:]):
        sys.exit(f"the seeds fail with no fault planted: {failure}")
    missed = 0
    for fault in FAULTS:
        source = (ROOT / fault.path).read_text()
        if source.count(fault.right) != 1:
            sys.exit(f"{fault.path} no longer has `{fault.right}` exactly once; update this list")
        (COPY / fault.path).write_text(source.replace(fault.right, fault.wrong))
        failure = first_failure(sys.argv[1:])
        (COPY / fault.path).write_text(source)
        print(f"{fault.name}\n    {failure or 'MISSED'}", flush=True)
        missed += failure is None
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
