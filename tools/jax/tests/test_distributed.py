"""Jobs of two processes under `jax.distributed`, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest

# Each launcher's names, since plain `mpirun` may be either, and the arguments that keep a job on this machine.
MPICH = ["mpirun.mpich", "mpiexec.hydra"], "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"
OPEN_MPI = ["mpirun.openmpi", "mpirun"], "--allow-run-as-root --oversubscribe --bind-to none --host 127.0.0.1"

START = """
import json, os, pathlib, jax, jax.numpy as jnp, numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

# The numbers that JAX gives the processes need not be their ranks.
count = int(os.environ["COUNT"])
process = count - 1 - int(os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])
if count > 1:
    address = os.environ["COORDINATOR"]
    jax.distributed.initialize(
        address, count, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )

def report(value):
    pathlib.Path(f"{count}-{process}.json").write_text(json.dumps(value))
"""

TRAIN = """
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
    random = np.random.default_rng(0)

    def place(shape, *axes):
        value = random.normal(size=shape).astype(np.float32) / 4
        return jax.make_array_from_callback(shape, NamedSharding(mesh, P(*axes)), lambda index: value[index])

    weights = [place((64, 256), None, "model"), place((256, 8), "model", None)]
    x, y = place((32, 64), "data"), place((32, 8), "data")

    def loss(weights, x, y):
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)

    @jax.jit(donate_argnums=0)
    def step(weights, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        return [w - 0.05 * g for w, g in zip(weights, gradients)], value

    losses = []
    for _ in range(5):
        weights, value = step(weights, x, y)
        losses.append(float(value))
    whole = jax.jit(lambda weights: weights, out_shardings=NamedSharding(mesh, P()))(weights)
    assert "phlox" in jax.devices()[0].client.platform_version and jax.local_device_count() == 4 // count
    report([losses, *(np.asarray(w).tolist() for w in whole)])
"""


@pytest.fixture
def job(tmp_path):
    """Runs a program on four devices, and gives whether it succeeded, its output and each process's report."""

    def run(source, count=2, mpirun=MPICH):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = os.environ | {
            "JAX_PLATFORMS": "phlox",
            "JAX_NUM_CPU_DEVICES": str(4 // count),
            "COUNT": str(count),
            "COORDINATOR": f"127.0.0.1:{port}",
            "UCX_TLS": "sm,self",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "MPIEXEC_TIMEOUT": "120",
        }
        environment = {name: value for name, value in environment.items() if "proxy" not in name.lower()}
        command = [sys.executable, "-c", START + textwrap.dedent(source)]
        if mpirun:
            names, arguments = mpirun
            launcher = next(filter(shutil.which, names), None)
            assert launcher, "these tests need MPICH and Open MPI, which `ci/setup --mpi` installs"
            command = [launcher, *arguments.split(), "-n", str(count), *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        children = [
            subprocess.Popen(command, env=environment | {"RANK": str(rank)}, cwd=tmp_path, **pipes)
            for rank in range(1 if mpirun else count)
        ]
        try:
            output = "".join(child.communicate(timeout=150)[0] for child in children)
        finally:
            for child in children:
                child.kill()
        reports = [json.loads(file.read_text()) for file in sorted(tmp_path.glob(f"{count}-*.json"))]
        for file in tmp_path.glob("*.json"):
            file.unlink()
        return all(child.returncode == 0 for child in children), output, reports

    return run


def test_training_over_two_processes_matches_one(job):
    succeeded, output, alone = job(TRAIN, count=1, mpirun=None)
    assert succeeded, output
    for mpirun in MPICH, OPEN_MPI:
        succeeded, output, reports = job(TRAIN, mpirun=mpirun)
        assert succeeded, output
        # The order of every sum is fixed, so the bits are the same.
        assert reports == alone * 2
    assert np.all(np.diff(alone[0][0]) < 0)


def test_pmap_and_the_host_utilities(job):
    source = """
        ids = np.array([device.id for device in jax.local_devices()])
        sums = jax.pmap(lambda x: jax.lax.psum(x, "i") + 10 * jax.lax.axis_index("i"), "i")(ids)
        multihost_utils.sync_global_devices("here")
        gathered = multihost_utils.process_allgather(np.int32(process + 5))
        report([jax.process_index(), ids.tolist(), np.asarray(sums).tolist(), gathered.tolist()])
    """
    succeeded, output, reports = job(source)
    assert succeeded, output
    assert reports == [[0, [0, 1], [6, 16], [5, 6]], [1, [2, 3], [26, 36], [5, 6]]]


def test_a_program_on_some_of_the_devices(job):
    source = """
        def total(devices):
            x = jax.device_put(np.arange(8), NamedSharding(Mesh(np.array(devices), "i"), P("i")))
            return [int(shard.data) for shard in jax.jit(jnp.sum)(x).addressable_shards]
        report([total(jax.devices()[1:3]), total(jax.devices()[:2])])
    """
    succeeded, output, reports = job(source)
    assert succeeded and reports == [[[28], [28, 28]], [[28], []]], output


def test_without_mpirun_it_says_so(job):
    source = """
        try:
            multihost_utils.sync_global_devices("here")
        except Exception as error:
            report([jax.device_count(), int(jnp.arange(4).sum()), "not started by `mpirun`" in str(error)])
    """
    succeeded, output, reports = job(source, mpirun=None)
    assert succeeded and reports == [[4, 6, True]] * 2, output


def test_a_library_that_cannot_reach_its_launcher_is_named(job):
    source = """
        del os.environ["PMI_FD"]
        try:
            multihost_utils.sync_global_devices("here")
        except Exception as error:
            report("started 2 processes, but the MPI library" in str(error))
    """
    succeeded, output, reports = job(source)
    assert succeeded and reports == [True, True], output


@pytest.mark.parametrize(("mpirun", "library"), [(MPICH, "libmpich.so.12"), (OPEN_MPI, "libmpi.so.40")])
def test_a_program_that_uses_mpi_itself(job, mpirun, library):
    source = f"""
        import ctypes
        mpi = ctypes.CDLL("{library}")
        assert mpi.MPI_Init_thread(None, None, 3, ctypes.byref(ctypes.c_int())) == 0
        gathered = multihost_utils.process_allgather(np.int32(process + 5))
        report([gathered.tolist(), mpi.MPI_Finalize()])
    """
    succeeded, output, reports = job(source, mpirun=mpirun)
    assert succeeded and reports == [[[5, 6], 0]] * 2, output


def test_an_exception_in_one_process_ends_the_job(job):
    source = """
        jax.devices()
        assert process == 0
        multihost_utils.sync_global_devices("here")
    """
    succeeded, output, _ = job(source)
    assert not succeeded and "the process of device 2 exited" in output, output
