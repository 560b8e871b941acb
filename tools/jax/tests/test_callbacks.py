"""Programs that call Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("dtype", [np.float32, bool, jnp.bfloat16, jnp.int4, jnp.float8_e4m3fn, np.complex64])
def test_values_go_both_ways(dtype):
    x = X.astype(np.int8).astype(dtype)

    def transposed(x):
        return np.asarray(x).T, np.zeros(0, np.int32)

    y, empty = jax.jit(lambda x: jax.pure_callback(transposed, transposed(np.empty(x.shape, dtype)), x))(x)
    np.testing.assert_array_equal(y, x.T, strict=True)
    assert empty.shape == (0,)


def test_ordered_effects_keep_their_order():
    seen = []

    @jax.jit
    def count(start):
        lax.fori_loop(start, start + 3, lambda i, _: io_callback(seen.append, None, i, ordered=True), None)

    count(0)
    count(3)
    jax.effects_barrier()
    assert [int(i) for i in seen] == list(range(6))


def test_debug_print(capsys):
    jax.jit(lambda x: jax.debug.print("sum {}", x.sum()))(X)
    jax.effects_barrier()
    assert capsys.readouterr().out == "sum 15.0\n"


def test_an_exception_reaches_the_caller():
    def fail(x):
        raise ValueError("on purpose")

    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: on purpose"):
        jax.jit(lambda x: jax.pure_callback(fail, x, x))(X).block_until_ready()
    assert jnp.sum(X) == 15


def test_a_callback_may_run_jax(script):
    source = """
        def nest(depth):
            inner = nest(depth - 1) if depth else lambda x: x
            return jax.jit(lambda x: jax.pure_callback(lambda y: inner(y @ y / 300) + 1, x, x + 0))
        print(nest(2)(jnp.ones((300, 300)) @ jnp.eye(300)).mean().round())
    """
    assert script(source) == "4.0"


def test_a_callback_computes_with_denormals_and_the_program_without():
    tiny = np.float32(1e-39)
    y, z = jax.jit(lambda x: (y := jax.pure_callback(lambda x: np.asarray(x) * 2, x, x), y * 3))(tiny)
    assert (np.asarray(y), np.asarray(z)) == (tiny * 2, 0)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.float8_e5m2])
def test_a_buffer_callback_fills_its_results(dtype):
    kept = []

    def fill(context, out, x):
        assert (context.stage, out.writeable, x.writeable) == (ExecutionStage.EXECUTE, True, False)
        assert not np.asarray(x).flags.writeable
        through_dlpack = jnp.from_dlpack(x)
        assert through_dlpack.dtype == dtype
        np.asarray(out)[...] = np.asarray(through_dlpack).T
        kept.append(out)

    x = X.astype(dtype)
    np.testing.assert_array_equal(jax.jit(buffer_callback(fill, x.T))(x), x.T, strict=True)
    with pytest.raises(ValueError, match="only while its callback runs"):
        np.asarray(kept[0])
