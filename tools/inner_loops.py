"""Checks the inner loops of AArch64's matrix products with llvm-mca, for want of the hardware.

    python tools/inner_loops.py BINARY

It takes every loop in the binary that has the multiply-adds of a whole tile. None may touch the stack. Each is timed
on a core's model, against those multiply-adds alone.
"""

import collections
import json
import re
import subprocess
import sys
from collections.abc import Iterator

#: The sums of the largest tiles.
TILE = 24
PRODUCT = re.compile(r"(fmla|[su]dot|\w+mmla)\s+v\d+\.(\w+)")
#: The least share of the issue rate. The model of N1 dispatches three micro-ops a cycle, and a load is two.
LEAST_SHARE = 0.9
#: The loops that fall short of that, by their row in the report, and what they keep to.
SHORT = {
    # With a load for each word, for any strides and for a sum's last three words.
    "word by word +neoverse-n1": 0.7,
    # While the first words of a strip prefetch the next.
    "prefetching +neoverse-n1": 0.82,
    # A register holds only two words.
    "2d +along rows +neoverse-n1": 0.85,
    # Pairing six rows takes three turns of the vector units, beside the 24 products.
    "in pairs": 0.88,
}


def run(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout


def loops(binary: str) -> Iterator[tuple[str, ...]]:
    """The microkernels' stretches of straight code that end in a branch to their start."""
    listing = run(["llvm-objdump-22", "-d", "--demangle", "--no-show-raw-insn", "--mattr=+all", binary])
    for function in listing.split("\n\n"):
        if not re.match(r".*phlox_kernels::arch::\w+::\w+::kernel", function):
            continue
        straight: dict[int, str] = {}
        for address, text in re.findall(r"(?m)^\s*([0-9a-f]+):\s+([^/<\n]*)", function):
            if branch := re.match(r"((?:b|b\.\w+|bl|[ct]bn?z)\s.*?)0x([0-9a-f]+)\s*$", text):
                if (start := int(branch[2], 16)) in straight:
                    yield *(line for at, line in straight.items() if at >= start), f"{branch[1]}0"
                straight = {}
            else:
                straight[int(address, 16)] = text.strip()


def cycles(core: str, instructions: list[str]) -> float:
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={core}", "--json", "--iterations=1000"]
    summary = json.loads(run(command, "\n".join(instructions)))["CodeRegions"][0]["SummaryView"]
    return float(summary["TotalCycles"] / summary["Iterations"])


def kind_of(loop: tuple[str, ...], products: list[str]) -> str:
    if "mmla" in products[0]:
        return "in pairs"
    if len(products) == TILE:
        return "word by word"
    if any(text.startswith("prfm") for text in loop):
        return "prefetching"
    return "down columns" if any("[1]" in text for text in products[:TILE]) else "along rows"


def main() -> int:
    shares: dict[str, list[float]] = collections.defaultdict(list)
    failed = False
    for loop in sorted(set(loops(sys.argv[1]))):
        products = [text for text in loop if PRODUCT.match(text)]
        if len({text.split(",")[0] for text in products}) < TILE:
            continue
        kind, way = ".".join(PRODUCT.findall(products[0])[0]), kind_of(loop, products)
        faults = ["touches the stack"] if any(re.search(r"\[(sp|x29)\b", text) for text in loop) else []
        for core in ["neoverse-v1"] if way == "in pairs" else ["neoverse-n1", "neoverse-v1"]:
            share = cycles(core, products) / cycles(core, list(loop))
            shares[row := f"{kind:10} {way:13} {core}"].append(share)
            bar = next((bar for rows, bar in SHORT.items() if re.search(rows, row)), LEAST_SHARE)
            faults += [f"reaches {share:.1%} on {core}"] if share < bar else []
        if faults:
            failed = True
            print(f"This loop {' and '.join(faults)}:", *loop, sep="\n    ")
    for row, found in sorted(shares.items()):
        print(f"{row}: {len(found)} loops, at {min(found):.0%} to {max(found):.0%}")
    return int(failed or not shares)


if __name__ == "__main__":
    sys.exit(main())
