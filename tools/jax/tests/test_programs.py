"""Programs give jaxlib's results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg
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

    def rarer(x):
        values = jnp.sort(abs(jnp.linalg.eigvals(x))), jnp.trace(linalg.schur(x)[0])
        bands = x[0].at[0].set(0), x[1] + 5, x[2].at[-1].set(0)
        forms = linalg.hessenberg(x), lax.linalg.tridiagonal(x), linalg.qr(x, pivoting=True)
        return values, forms, lax.linalg.tridiagonal_solve(*bands, x)

    agree(factor, X, rtol=1e-4, atol=1e-4)
    agree(rarer, X, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_solve_does_not_copy_its_matrix(agree, dtype):
    def solve(a, b):
        return [linalg.solve_triangular(a, b, trans, lower) for trans in "NT" for lower in (False, True)]

    a = (np.random.default_rng(0).normal(size=(300, 300)) + 100 * np.eye(300)).astype(dtype)
    agree(solve, a, a[7])
    assert jax.jit(solve).lower(a, a[7]).compile().memory_analysis().temp_size_in_bytes < a.nbytes / 2


def test_gamma_functions_fuse():
    # These are the calls that JAX 0.12 makes. JAX 0.10 expands both functions into other ops itself.
    def sums(r, y):
        return [jax.ffi.ffi_call(f"cpu_{name}_ffi", y)(y + r).sum() for name in ("lgamma", "digamma")]

    compiled = jax.jit(sums).lower(2.0, jnp.ones(1 << 18)).compile()
    means = np.array(compiled(2.0, jnp.ones(1 << 18))) / (1 << 18)
    np.testing.assert_allclose(means, [np.log(2), 1.5 - np.euler_gamma], rtol=1e-5)
    assert compiled.memory_analysis().temp_size_in_bytes < 1 << 18
    assert "cpu_lgamma_ffi" in compiled.as_text()


def test_a_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("i",), devices=jax.devices()[:1], axis_types=(jax.sharding.AxisType.Auto,))
    total = jax.shard_map(
        lambda x: lax.psum(x, "i"), mesh=mesh, in_specs=PartitionSpec("i"), out_specs=PartitionSpec()
    )
    np.testing.assert_array_equal(jax.jit(total)(X), X)


def test_an_error_names_the_python_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_programs\.py:\d+.*no_such_target"):
        jax.ffi.ffi_call("no_such_target", X)(X)
