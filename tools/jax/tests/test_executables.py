"""What can be asked of a compiled program, and its options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout

X = np.ones((8, 8), np.float32)


@pytest.fixture(scope="module")
def compiled():
    return jax.jit(lambda x: jnp.tanh(x @ x)).lower(X).compile()


def test_analyses(compiled):
    assert "tanh" in compiled.as_text()
    assert compiled.cost_analysis() == {"flops": 1024, "transcendentals": 64, "bytes accessed": 1280}
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (256, 256)


def test_serialisation(compiled):
    device = jax.devices()[0]
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), backend=device.client, execution_devices=[device]
    )
    np.testing.assert_array_equal(loaded(X), compiled(X))


def test_compiler_options():
    tiny = np.float32(1e-38)
    assert jax.jit(lambda x: x * 0.5)(tiny) == 0
    kept = jax.jit(lambda x: x * 0.5, compiler_options={"phlox_keep_denormals": True})(tiny)
    assert np.asarray(kept) == tiny / 2
    assert jax.jit(lambda x: x + 1, compiler_options={"xla_cpu_enable_fast_math": True})(1) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'phlox_fast'"):
        jax.jit(lambda x: x + 1, compiler_options={"phlox_fast": True})(1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="phlox_cpu: unknown CPU `z80`"):
        jax.jit(lambda x: x + 1, compiler_options={"phlox_cpu": "z80"})(1)
    assert jax.jit(lambda x: x + 1, compiler_options={"phlox_threads": 1})(1) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="at least one thread"):
        jax.jit(lambda x: x + 1, compiler_options={"phlox_threads": 0})(1)


def test_an_automatic_layout_makes_a_transpose_free():
    x = jnp.arange(24.0).reshape(2, 3, 4)
    y = jax.jit(lambda x: x.transpose(1, 2, 0), out_shardings=Format(Layout.AUTO))(x)
    assert y.format.layout.major_to_minor == (2, 0, 1)
    np.testing.assert_array_equal(y, np.asarray(x).transpose(1, 2, 0))


def test_a_trace_shows_each_step_within_the_call(tmp_path):
    @jax.jit
    def traced(x):
        return jnp.sort(x @ x)

    x = jnp.ones((300, 300))
    traced(x).block_until_ready()
    with jax.profiler.trace(tmp_path), jax.profiler.TraceAnnotation("around"):
        traced(x).block_until_ready()
    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.glob("**/*.xplane.pb"))))
    events = [event for plane in profile.planes for line in plane.lines for event in line.events]
    around = next(event for event in events if event.name == "around")
    steps = [event for event in events if dict(event.stats).get("hlo_module") == "jit_traced"]
    assert {step.name.partition(".")[0] for step in steps} >= {"dot", "sort"}
    assert all(around.start_ns <= step.start_ns <= step.end_ns <= around.end_ns for step in steps)
