"""Programs give jaxlib's results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec

X = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)


def test_training(agree):
    def loss(weights, x):
        return jnp.mean((jax.nn.gelu(x @ weights[0]) @ weights[1] - x) ** 2)

    def train(x):
        def step(weights, _):
            value, gradient = jax.value_and_grad(loss)(weights, x)
            return weights - 0.05 * gradient, value

        return lax.scan(step, jax.random.normal(jax.random.key(1), (2, 6, 6)) / 3, length=10)

    agree(train, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.while_loop(lambda y: y.max() < 50, lambda y: y + abs(x), x),
        lambda x: lax.switch(x.argmax() % 3, [jnp.sin, jnp.cos, lambda y: y @ x], x),
        lambda x: (jnp.argsort(x), lax.top_k(x, 2), lax.approx_max_k(x, 2)),
        lambda x: x.at[jnp.array([0, 0, 5])].add(x[:3])[x[0].argsort()],
        lambda x: (lax.erf(x), lax.erfc(x), lax.lgamma(x), lax.digamma(x), jnp.arcsinh(x), jnp.exp2(x)),
        lambda x: (jnp.fft.rfft2(x), jnp.convolve(x[0], x[1])),
        lambda x: (x.astype(jnp.bfloat16).astype(float), x.astype(jnp.int4).astype(int)),
    ],
    ids=["while", "switch", "order", "index", "special", "signal", "narrow"],
)
def test_operations(agree, function):
    agree(function, X)


def test_linear_algebra(agree):
    def factor(x):
        square = x @ x.T + jnp.eye(6)
        own = jnp.linalg.cholesky(square), jnp.linalg.solve(square, x), jnp.linalg.eigvalsh(square)
        return own, abs(jnp.linalg.qr(x)[1]), jnp.linalg.svd(x, compute_uv=False)

    def borrowed(x):
        return jnp.sort(abs(jnp.linalg.eigvals(x)))

    agree(factor, X, rtol=1e-4, atol=1e-4)
    agree(borrowed, X, rtol=1e-4, atol=1e-4)


def test_a_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("i",), devices=jax.devices()[:1], axis_types=(jax.sharding.AxisType.Auto,))
    total = jax.shard_map(
        lambda x: lax.psum(x, "i"), mesh=mesh, in_specs=PartitionSpec("i"), out_specs=PartitionSpec()
    )
    np.testing.assert_array_equal(jax.jit(total)(X), X)


def test_an_error_names_the_python_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_programs\.py:\d+.*no_such_target"):
        jax.ffi.ffi_call("no_such_target", X)(X)
