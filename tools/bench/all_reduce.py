"""Times an all-reduce on Phlox beside XLA:CPU, within one process and between two on loopback."""

import argparse
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _jax

LOOPBACK = "127.0.0.1"
# The processes, and the devices of each.
CASES = [(1, 2), (1, 4), (1, 8), (2, 1), (2, 2)]


def join(processes: int, port: int) -> None:
    address, rank = f"{LOOPBACK}:{port}", int(os.environ["PMI_RANK"])
    jax.distributed.initialize(
        address, processes, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    # Left to itself, gloo would listen on the address of the machine's name.
    client = distributed.global_state.client
    assert client is not None
    gloo = _jax.make_gloo_tcp_collectives(client, hostname=LOOPBACK)
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)


def prepare(platform: str, length: int) -> Callable[[], jax.Array]:
    """Gives a call that sums an array of each device's and waits, after checking its result."""
    mesh, rows = Mesh(np.array(jax.devices(platform)), "i"), PartitionSpec("i")
    whole = np.random.default_rng(0).integers(0, 100, (mesh.size, length)).astype(np.float32)
    x = jax.make_array_from_callback(whole.shape, NamedSharding(mesh, rows), lambda index: whole[index])
    total = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=rows, out_specs=rows))
    for shard in total(x).addressable_shards:
        np.testing.assert_array_equal(shard.data, whole.sum(0, keepdims=True))
    return lambda: total(x).block_until_ready()


def median_seconds(call: Callable[[], jax.Array], calls: int) -> float:
    # The last side's threads spin for a while after their work.
    time.sleep(0.02)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(options: argparse.Namespace) -> None:
    processes, devices, port = options.case
    jax.config.update("jax_platforms", "cpu,phlox")
    jax.config.update("jax_num_cpu_devices", devices)
    if processes > 1:
        join(processes, port)
    sides = [prepare(platform, options.bytes // 4) for platform in ("cpu", "phlox")]
    turns = [[median_seconds(call, options.calls) for call in sides] for _ in range(options.rounds)]
    peer, ours = (1e3 * min(column) for column in zip(*turns, strict=True))
    if jax.process_index() == 0:
        print(f"| {processes} | {devices} | {peer:.3f} ms | {ours:.3f} ms | {peer / ours:.2f} |")


def launch(processes: int, devices: int) -> str:
    """Measures one case in new processes, and gives its row."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *sys.argv, "--case", str(processes), str(devices), str(port)]
    if processes > 1:
        launcher = shutil.which("mpirun.mpich") or shutil.which("mpiexec.hydra")
        if launcher is None:
            sys.exit("Two processes need MPICH, which `ci/setup --mpi` installs.")
        hosts = ["-launcher", "fork", "-hosts", LOOPBACK, "-localhost", LOOPBACK]
        command = [launcher, *hosts, "-n", str(processes), *command]
    environment = {"UCX_TLS": "sm,self"} | os.environ
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout[done.stdout.index("|") :].splitlines()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=16 << 20, help="the size of each device's f32 array")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the best counts")
    parser.add_argument("--calls", type=int, default=11, help="calls in a turn; the median counts")
    parser.add_argument("--case", type=int, nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        return measure(options)
    print("| Processes | Devices in each | jaxlib | Phlox | Speed-up |\n|---|---|---|---|---|")
    for processes, devices in CASES:
        print(launch(processes, devices), flush=True)


if __name__ == "__main__":
    main()
