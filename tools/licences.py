"""Prints the licences of all that the plugin and the command link, for the architecture that Cargo builds for.

Each argument is `NAME=PATH`: the licence, or a folder of them, of something that is not a crate.
"""

import collections
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def cargo(*arguments: str) -> str:
    return subprocess.run(
        ["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def texts(path: Path) -> list[str]:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [file.read_text(errors="replace").strip() for file in files]


def crates() -> Iterator[tuple[str, list[str]]]:
    packages = ["-p", "phlox-plugin", "-p", "phlox-cli"]
    tree = cargo("tree", *packages, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    for crate in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name in linked and crate["source"]:
            paths = sorted(Path(crate["manifest_path"]).parent.iterdir())
            named = [path for path in paths if path.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
            authors = ", ".join(crate["authors"]) or "its authors"
            lacking = (
                f"Copyright {authors}. The crate holds no text of its licence; see {crate['repository']}."
            )
            yield (
                f"{name} ({crate['license']})",
                [text for path in named for text in texts(path)] or [lacking],
            )


def main() -> None:
    others = [
        (name, texts(Path(path))) for name, path in (argument.split("=", 1) for argument in sys.argv[1:])
    ]
    holders: dict[str, list[str]] = collections.defaultdict(list)
    for name, found in [*others, *crates()]:
        for text in found:
            holders[text].append(name)
    for text, names in holders.items():
        print("=" * 80, *names, "=" * 80, text, "", sep="\n")


if __name__ == "__main__":
    main()
