"""Runs modules on XLA:CPU for the test `differential::jaxlib::third_opinion`. See docs/testing.md.

Each line of input is `usual` or `unsimplified`, and a folder with `module.pb` and the raw bytes `argument0`,
`argument1`, ... The results are written beside them. The answer is one line, which is empty unless
jaxlib gave no results.
"""

import os
import pathlib
import re
import signal
import sys

# Otherwise XLA keeps the extra bits of narrow floats between ops, may lose a NaN in a minimum or maximum, and
# fuses multiplies with adds.
STRICT = "--xla_allow_excess_precision=false --xla_cpu_enable_fast_min_max=false --xla_cpu_max_isa=AVX"
PATIENCE_SECONDS = 60


def run(folder: pathlib.Path, simplify: bool) -> None:
    import jax
    import numpy as np
    from jax.extend.backend import get_backend, get_compile_options
    from jaxlib import _jax, xla_client

    backend = get_backend("cpu")
    computation = xla_client.XlaComputation((folder / "module.pb").read_bytes())
    arguments = []
    for i, shape in enumerate(computation.program_shape().parameter_shapes()):
        array = np.frombuffer((folder / f"argument{i}").read_bytes(), shape.numpy_dtype())
        arguments.append(jax.device_put(array.reshape(shape.dimensions())))
    options = get_compile_options(1, 1)
    if not simplify:
        options.executable_build_options.debug_options.xla_disable_hlo_passes = "algsimp"
    module = _jax.mlir.hlo_to_stablehlo(computation.as_serialized_hlo_module_proto())
    executable = backend.compile_and_load(module, backend.devices()[:1], options)
    for i, result in enumerate(executable.execute(arguments)):
        (folder / f"result{i}").write_bytes(np.asarray(result).tobytes())


def main() -> None:
    os.environ["XLA_FLAGS"] = f"{STRICT} {os.environ.get('XLA_FLAGS', '')}"
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, PATIENCE_SECONDS)
        mode, folder = line.rstrip("\n").split(" ", 1)
        try:
            run(pathlib.Path(folder), simplify=mode == "usual")
            print("answer:", flush=True)
        except (RuntimeError, TypeError, ValueError) as error:
            # Without its numbers and shapes, a message can be counted with others of its kind.
            kind = re.sub(r'loc\("[^"]*"\)|\[[^]]*\]|\d+', "_", " ".join(str(error).split()))
            print(f"answer:refuses: {kind[:110]}", flush=True)


if __name__ == "__main__":
    main()
