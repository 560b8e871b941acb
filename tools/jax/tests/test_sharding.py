import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def grid(platform="phlox", kind=AxisType.Auto):
    return Mesh(
        np.array(jax.devices(platform))[[2, 0, 3, 1]].reshape(2, 2), ("x", "y"), axis_types=(kind,) * 2
    )


def alike(function, kind=AxisType.Auto):
    """Checks that Phlox gives the values and the shards that jaxlib does."""
    results = []
    for platform in ("phlox", "cpu"):
        with jax.set_mesh(grid(platform, kind)):
            results.append(jax.tree.leaves(jax.jit(function)(jax.device_put(X, P("x", "y")))))
    for ours, theirs in zip(*results, strict=True):
        assert ours.sharding.spec == theirs.sharding.spec
        for a, b in zip(ours.addressable_shards, theirs.addressable_shards, strict=True):
            np.testing.assert_array_equal(a.data, b.data, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.T + 1, x.sum(0), x.argmax(1)),
        lambda x: lax.with_sharding_constraint(x @ x, P("y", None)),
        lambda x: lax.fori_loop(0, 3, lambda i, x: lax.cond(i == 1, jnp.negative, jnp.square, x), x % 3),
        lambda x: jnp.linalg.eigvalsh(x[:, :, None] * jnp.eye(8)),
    ],
)
def test_jit_chooses_the_shardings_that_jaxlib_does(function):
    alike(function)


@pytest.mark.parametrize("manual", [{"x", "y"}, {"x"}])
def test_shard_map(manual):
    def body(x):
        x += lax.axis_index("x")
        return (
            lax.psum(x, "x"),
            lax.pmax(x.astype(jnp.int8), "x"),
            lax.ppermute(x, "x", [(0, 1)]),
            lax.psum_scatter(x, "x", tiled=True),
        )

    def function(x):
        results = jax.shard_map(body, in_specs=P("x"), out_specs=P("x"), axis_names=manual)(x)
        return lax.with_sharding_constraint(results, P("x", "y"))

    with jax.set_mesh(grid()):
        total, largest, shifted, scattered = jax.jit(function)(jax.device_put(X, P("x", "y")))
    top, bottom = X[:4], X[4:] + 1
    np.testing.assert_array_equal(total, np.tile(top + bottom, (2, 1)))
    np.testing.assert_array_equal(largest, np.tile(bottom, (2, 1)))
    np.testing.assert_array_equal(shifted, np.concatenate([0 * top, top]))
    np.testing.assert_array_equal(scattered, top + bottom)


def test_collectives_over_several_axes():
    def body(x):
        return lax.all_to_all(x, ("y", "x"), 1, 0, tiled=True), lax.all_gather(x, "y", axis=1, tiled=True)

    alike(lambda x: jax.shard_map(body, in_specs=P("x", "y"), out_specs=P("x", "y"))(x))


def test_partial_sums_stay_until_they_are_needed():
    def function(x):
        parts = jnp.einsum("ij,kj->ik", x, jax.reshard(x, P(None, "y")), out_sharding=P("x", unreduced={"y"}))
        return parts + parts, jax.reshard(parts, P("x", "y"))

    alike(function, kind=AxisType.Explicit)


def test_ragged_all_to_all():
    def body(x):
        rank, ones = lax.axis_index("x"), lax.pcast(jnp.ones(2, jnp.int32), "x", to="varying")
        return lax.ragged_all_to_all(x, -x, ones * jnp.arange(2), ones, ones * rank, ones, axis_name="x")

    with jax.set_mesh(grid()):
        y = jax.jit(jax.shard_map(body, in_specs=P("x"), out_specs=P("x")))(jax.device_put(X, P("x")))
    np.testing.assert_array_equal(y, [X[0], X[4], -X[2], -X[3], X[1], X[5], -X[6], -X[7]])


def test_pmap():
    y = jax.pmap(lambda x: x - lax.pmean(x, "i"), "i")(X[:4])
    np.testing.assert_array_equal(y, X[:4] - X[:4].mean(0))


def test_a_callback_runs_once_on_the_whole_array():
    seen = []

    def double(x):
        seen.append(np.array(x))
        return 2 * seen[-1]

    x = jax.device_put(X, NamedSharding(grid(), P("x", "y")))
    np.testing.assert_array_equal(
        jax.jit(lambda x: io_callback(double, x, x + 1, ordered=True) + x)(x), 3 * X + 2
    )
    np.testing.assert_array_equal(seen, [X + 1])


def test_a_partitioned_callback_sees_each_devices_shards():
    seen = []
    x = jax.device_put(X, NamedSharding(grid(), P("x", "y")))
    jax.jit(lambda x: jax.debug.callback(lambda *shards: seen.append(shards), x, x.sum(0), partitioned=True))(
        x
    )
    corners = sorted((float(tile[0, 0]), tile.shape, sums.shape) for tile, sums in seen)
    assert corners == [(first, (4, 4), (4,)) for first in (0, 4, 32, 36)]


def test_a_donated_shard_is_reused():
    x = jax.device_put(X, NamedSharding(grid(), P("x", "y")))
    places = [shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards]
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert x.is_deleted() and [shard.data.unsafe_buffer_pointer() for shard in y.addressable_shards] == places


def loss(weights, tokens):
    table, blocks = weights
    x = table[tokens[:, :-1]]
    for qkv, out, up, down in blocks:
        q, k, v = jnp.einsum("bsd,dche->cbhse", jax.nn.standardize(x), qkv)
        scores = jnp.where(np.tri(x.shape[1], dtype=bool), q @ k.mT, -np.inf)
        x += jnp.einsum("bhse,hed->bsd", jax.nn.softmax(scores) @ v, out)
        x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ table.T), tokens[:, 1:, None], -1).mean()


def step(weights, tokens):
    value, gradients = jax.value_and_grad(loss)(weights, tokens)
    return value, jax.tree.map(lambda w, g: w - g, weights, gradients)


@pytest.mark.parametrize(("data", "model"), [(("x", "y"), None), (None, ("x", "y")), ("x", "y")])
def test_a_parallel_transformer_step_matches_one_device_and_gathers_nothing(data, model):
    random = np.random.default_rng(0)
    shapes = [(32, 3, 4, 8), (4, 8, 32), (32, 64), (64, 32)]
    table, *block = (0.1 * random.standard_normal(shape, np.float32) for shape in [(96, 32), *shapes])
    arguments = (table, [block, block]), random.integers(0, 96, (8, 13))
    specs = (P(model), [[P(None, None, model), P(model), P(None, model), P(model)]] * 2), P(data)
    with jax.set_mesh(grid()):
        sharded = jax.device_put(arguments, specs)
        compiled = jax.jit(step).lower(*sharded).compile()
        value, weights = compiled(*sharded)
    assert set(re.findall(r" (all-\w+|collective-\w+)", compiled.as_text())) == {"all-reduce"}
    for after, before in zip(jax.tree.leaves(weights), jax.tree.leaves(sharded[0]), strict=True):
        assert after.sharding.is_equivalent_to(before.sharding, after.ndim)
    for ours, alone in zip(
        jax.tree.leaves((value, weights)), jax.tree.leaves(jax.jit(step)(*arguments)), strict=True
    ):
        np.testing.assert_allclose(ours, alone, atol=1e-6, rtol=1e-5)


def test_a_program_may_have_no_results():
    assert jax.jit(lambda x: (), keep_unused=True)(jax.device_put(X, NamedSharding(grid(), P("x")))) == ()
