"""Phlox is the default backend here, with four devices, and jaxlib's own is the oracle."""

import os
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest

jax.config.update("jax_platforms", "phlox,cpu")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def agree():
    """Checks that a function gives on Phlox what it gives on jaxlib."""

    def check(function, *arguments, rtol=1e-5, atol=1e-5):
        results = []
        for platform in ("phlox", "cpu"):
            device = jax.devices(platform)[0]
            with jax.default_device(device):
                leaves = jax.tree.leaves(jax.jit(function)(*jax.device_put(arguments, device)))
            assert all(leaf.devices() == {device} for leaf in leaves)
            results.append(leaves)
        for ours, theirs in zip(*results, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, strict=True)

    return check


@pytest.fixture
def script(tmp_path):
    """Runs a program in a new process on Phlox alone, and gives all that it prints."""

    def run(source, **variables):
        source = "import jax, jax.numpy as jnp, numpy as np\n" + textwrap.dedent(source)
        environment = os.environ | {"JAX_PLATFORMS": "phlox"} | variables
        command = [sys.executable, "-c", source]
        done = subprocess.run(
            command, check=False, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        return (done.stdout + (done.stderr if done.returncode else "")).strip()

    return run
