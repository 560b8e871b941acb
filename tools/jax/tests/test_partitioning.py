"""Calls that bring their own partitioning rule, and shardings that are inspected while compiling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def put(x, *spec, platform="phlox"):
    mesh = Mesh(np.array(jax.devices(platform)).reshape(2, 2), ("a", "b"))
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def follows_its_operands(function, rule, seen, **factors):
    """Runs `function` on each device's shards, as propagation has placed them."""

    def partition(mesh, operands, result):
        seen.append([operand.sharding.spec for operand in operands] + [result.sharding.spec])
        return mesh, function, result.sharding, tuple(operand.sharding for operand in operands)

    call = custom_partitioning(function)
    call.def_partition(partition, sharding_rule=rule, **factors)
    return call


@pytest.mark.parametrize(
    ("function", "rule", "factors", "program"),
    [
        (lambda x: x.T, "i j -> j i", {}, lambda f, x: f(f(x + 1) * 2)),
        (lambda x, y: x + y, "i j, i j -> i j", {}, lambda f, x: f(x, jnp.ones((8, 8)))),
        (lambda x: x.reshape(-1, 2, x.shape[1]), "(i k) j -> i k j", {}, lambda f, x: f(x)),
        (jnp.sin, "... -> ...", {}, lambda f, x: lax.fori_loop(0, 3, lambda _, x: f(x), x)),
        (lambda x: x * 2, "i j -> i j", {"need_replication_factors": ("j",)}, lambda f, x: f(x)),
    ],
)
def test_the_rule_sees_what_it_sees_on_jaxlib(function, rule, factors, program):
    outcomes = []
    for platform in ("phlox", "cpu"):
        seen = []
        call = follows_its_operands(lambda *x: function(*x), rule, seen, **factors)
        y = jax.jit(lambda x, call=call: program(call, x))(put(X, "a", "b", platform=platform))
        outcomes.append((seen, y.sharding.spec))
        np.testing.assert_allclose(y, program(function, X), atol=1e-6)
    assert outcomes[0] == outcomes[1]


def test_a_share_may_use_collectives_and_choose_other_shardings():
    def partition(mesh, operands, results):
        def share(x, y):
            return lax.psum(x @ y, "b"), lax.axis_index("a").reshape(1)

        sharding = lambda *spec: NamedSharding(mesh, P(*spec))
        return mesh, share, (sharding("a"), sharding("a")), (sharding("a", "b"), sharding("b"))

    product = custom_partitioning(lambda x, y: (x @ y, jnp.arange(2)))
    product.def_partition(partition, sharding_rule="i j, j k -> i k, l")
    for spec in [(), ("b", "a"), (None, "a")]:
        y, places = jax.jit(product)(put(X, *spec), put(X.T))
        np.testing.assert_array_equal(y, X @ X.T)
        np.testing.assert_array_equal(places, [0, 1])


def test_each_use_of_a_function_is_partitioned_for_its_own_shardings():
    seen = []
    inner = jax.jit(follows_its_operands(lambda x: x * 2, "i j -> i j", seen))
    outer = jax.jit(lambda x: inner(x) + 1)
    results = jax.jit(lambda x, y: (outer(x), outer(y)))(put(X, "a", "b"), put(X, "b", "a"))
    assert [result.sharding.spec for result in results] == [P("a", "b"), P("b", "a")]
    assert {specs[0] for specs in seen} == {P("a", "b"), P("b", "a")}
    np.testing.assert_array_equal(results, [X * 2 + 1] * 2)


def test_a_rules_exception_reaches_the_caller():
    def partition(mesh, operands, result):
        raise ValueError("on purpose")

    call = custom_partitioning(lambda x: x)
    call.def_partition(partition, sharding_rule="i j -> i j")
    with pytest.raises(jax.errors.JaxRuntimeError, match="(?s)`custom_partitioning`.*on purpose"):
        jax.jit(call)(put(X, "a"))


def test_each_use_of_a_function_is_inspected():
    seen = []

    @jax.jit
    def inner(x):
        jax.debug.inspect_array_sharding(x, callback=lambda sharding: seen.append(sharding.spec))
        return x + 1

    y, _ = jax.jit(lambda x: (inner(x), inner(x.T)))(put(X, "a", "b"))
    assert seen == [P("a", "b"), P("b", "a")]
    np.testing.assert_array_equal(y, X + 1)


def test_an_inspectors_exception_reaches_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.debug.inspect_array_sharding(x, callback=lambda _: 1 / 0) or x)(put(X, "a"))
