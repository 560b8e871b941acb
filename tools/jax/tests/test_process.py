"""What depends on how the process starts."""

import jax
import pytest

VERSIONS = "print([('phlox' in jax.devices(name)[0].client.platform_version) for name in {}])"


def test_installing_changes_nothing(script):
    assert script(VERSIONS.format([None, "cpu"]), JAX_PLATFORMS="cpu") == "[False, False]"


def test_alone_it_is_also_the_cpu(script):
    assert script(VERSIONS.format([None, "cpu", "phlox"])) == "[True, True, True]"


def test_beside_jaxlib(script):
    assert (
        script(VERSIONS.format([None, "cpu", "phlox"]), JAX_PLATFORMS="cpu,phlox") == "[False, False, True]"
    )


@pytest.mark.parametrize(
    "variables", [{"JAX_NUM_CPU_DEVICES": "3"}, {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}]
)
def test_device_count(script, variables):
    assert script("print(jax.device_count())", **variables) == "3"


def test_variables(script, tmp_path):
    assert "PHLOX_THREADS: cannot read `many`" in script("jax.devices()", PHLOX_THREADS="many")
    output = script("jnp.ones(1 << 20).block_until_ready()", PHLOX_MEMORY_LIMIT="1M", PHLOX_DUMP_DIR="dump")
    assert "RESOURCE_EXHAUSTED" in output
    assert any(file.read_bytes().startswith(b"ML\xefR") for file in (tmp_path / "dump").iterdir())


def test_a_dump_has_its_functions_name_and_arguments(script, tmp_path):
    source = """
        def shift(x):
            jax.debug.print("ran", ordered=True)
            return x + 1
        mesh = jax.make_mesh((2,), ("i",))
        x = np.arange(100, 164, dtype=np.uint8)
        f = jax.jit(shift, donate_argnums=0)
        f(jnp.array(x)), f(jnp.array(x[::-1]))
        jax.jit(lambda x: x * 2)(jax.device_put(x, jax.NamedSharding(mesh, jax.P("i")))).block_until_ready()
    """
    assert (
        script(source, PHLOX_DUMP_DIR="dump", PHLOX_DUMP_ARGUMENTS="1", JAX_NUM_CPU_DEVICES="2") == "ran\nran"
    )
    assert len(list(tmp_path.glob("dump/*-jit_shift.mlirbc"))) == 1
    for name in ("shift", "_lambda*"):
        [snapshot] = tmp_path.glob(f"dump/*-jit_{name}.snapshot.pb")
        assert bytes(range(100, 164)) in snapshot.read_bytes()


def test_a_shared_cache_folder_is_a_warning(script, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o775)
    source = """
        import os
        os.dup2(1, 2)
        print(jnp.arange(4).sum())
    """
    output = script(source, PHLOX_CACHE_DIR="shared")
    assert output.count("warning: refusing the cache folder shared") == 1 and output.endswith("\n6"), output


def test_the_persistent_cache(script):
    source = """
        events = []
        jax.monitoring.register_event_listener(lambda event: events.append(event))
        y = np.asarray(jax.jit(lambda x: x * 0.5)(np.float32(1e-38)))
        print(y > 0, "/jax/compilation_cache/cache_hits" in events)
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": "cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert script(source, **cache) == "False False"
    assert script(source, **cache) == "False True"
    assert script(source, **cache, PHLOX_KEEP_DENORMALS="1") == "True False"


def test_a_forked_child_works_or_is_told_why_not(script):
    source = """
        import os
        def in_child(work):
            if not (child := os.fork()):
                try:
                    print(work(), flush=True)
                except RuntimeError as error:
                    print("forked after it started" in str(error), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
        in_child(lambda: jnp.arange(4).sum())
        x = (jnp.arange(4) + 1).block_until_ready()
        in_child(lambda: x.sum())
        in_child(lambda: np.asarray(x).sum())
    """
    assert script(source).split() == ["6", "True", "10"]


TRIPLED = "print(np.asarray(jax.jit(lambda x: x * 3, compiler_options={})(np.float32(1e-39))) > 0)"


def test_xlas_option_for_denormals(script):
    options = [{}, {"xla_cpu_ftz": False}, {"xla_cpu_ftz": False, "phlox_keep_denormals": False}]
    assert script("\n".join(map(TRIPLED.format, options))).split() == ["False", "True", "False"]


@pytest.mark.parametrize(
    "variables", [{"JAX_CPU_FLUSH_SUBNORMALS": "0"}, {"XLA_FLAGS": "--xla_cpu_ftz=false"}]
)
def test_jaxs_settings_for_denormals(script, variables):
    if not hasattr(jax.config, "jax_cpu_flush_subnormals"):
        pytest.skip("jax 0.12.2 added them")
    source = "\n".join(map(TRIPLED.format, [{}, {"xla_cpu_ftz": True}]))
    assert script(source, **variables).split() == ["True", "False"]


def test_xlas_cap_on_instructions(script):
    source = """
        for options in [{}, {"phlox_cpu": "baseline"}]:
            compiled = jax.jit(jnp.exp).lower(np.ones(64)).compile(options)
            print(compiled.runtime_executable().fingerprint.hex())
    """
    capped, baseline = script(source, XLA_FLAGS="--xla_cpu_max_isa=SSE4_2").split()
    assert capped == baseline


def test_a_jax_that_does_not_fit_matters_only_to_those_who_ask(script):
    source = """
        import sys
        sys.modules["jax._src.custom_partitioning"] = None
        vars(jax._src).pop("custom_partitioning", None)
        sys.stderr = sys.stdout
        try:
            print(jnp.ones(2).sum(), "jax_phlox._backend" in sys.modules)
        except RuntimeError as error:
            print(error)
    """
    assert script(source, JAX_PLATFORMS="cpu") == "2.0 False"
    assert "jax-phlox works with jax 0.10.2 to" in script(source)


def test_a_signal_ends_a_compilation(script):
    source = """
        import contextlib, os, pathlib, signal, threading, time
        def long(x):
            for i in range(1000):
                x = jnp.cumsum(jnp.sin(x) * i)[::-1] @ jnp.full((33, 33), i + x[0])
            return x
        def is_compiling():
            for task in pathlib.Path("/proc/self/task").iterdir():
                with contextlib.suppress(OSError):  # The thread has ended.
                    if (task / "comm").read_text().startswith("phlox-compile"):
                        return True
            return False
        def press_ctrl_c():
            while not is_compiling():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        def interrupt(*_):
            raise KeyboardInterrupt(is_compiling())
        lowered = jax.jit(long).lower(np.ones(33))
        signal.signal(signal.SIGINT, interrupt)
        try:
            threading.Thread(target=press_ctrl_c).start()
            lowered.compile()
        except KeyboardInterrupt as error:
            print(error, jnp.arange(4).sum(), flush=True)
        os._exit(0)
    """
    assert script(source) == "True 6"
