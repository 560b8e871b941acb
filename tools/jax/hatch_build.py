"""Builds the plugin and the command with Cargo, and puts them in the wheel."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(package: Path) -> tuple[Path, Path]:
    """Gives the library and the command. A source distribution has the workspace within it."""
    workspace = package / "rust" if (package / "rust").is_dir() else package
    packages = ["-p", "phlox-plugin", "-p", "phlox-cli"]
    command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        *packages,
        "--message-format=json-render-diagnostics",
    ]
    output = subprocess.run(command, cwd=workspace, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = {
        (message["target"]["name"], message["target"]["kind"][0]): Path(message["filenames"][0])
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "compiler-artifact"
    }
    return built["phlox_pjrt", "cdylib"], built["phlox", "bin"]


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if given := os.environ.get("PHLOX_PJRT_LIBRARY"):
            library, command = Path(given), Path(given).with_name("phlox")
        else:
            library, command = build(Path(self.root))
        build_data["force_include"][str(library)] = "jax_phlox/libphlox_pjrt.so"
        if command.is_file():
            build_data["shared_scripts"][str(command)] = "phlox"
        # The library does not use Python's C API, so one wheel serves every version of Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform.replace('universal2', os.uname().machine)}"
        build_data["pure_python"] = False
