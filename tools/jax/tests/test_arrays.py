"""Arrays on their way to and from devices."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def aligned(array, offset=0):
    memory = np.zeros(array.nbytes + 64 + offset, np.uint8)
    view = memory[-memory.ctypes.data % 64 + offset :][: array.nbytes].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


@pytest.mark.parametrize(
    "dtype", [bool, jnp.int4, jnp.uint2, np.int16, jnp.bfloat16, jnp.float8_e5m2, np.complex64]
)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[::-1], lambda x: x[:0], lambda x: x[1, 1]])
def test_round_trip(dtype, view):
    host = view((X - 5).astype(np.int8).astype(dtype))
    np.testing.assert_array_equal(jax.jit(lambda x: x)(jax.device_put(host)), host, strict=True)


def test_numpy_shares_memory_in_both_directions():
    host = aligned(X)
    assert jax.device_put(host).unsafe_buffer_pointer() == host.ctypes.data
    array = jnp.asarray(X) + 1
    view = np.asarray(array)
    assert view.ctypes.data == array.unsafe_buffer_pointer()
    jax.jit(lambda x: x * 0, donate_argnums=0)(array).block_until_ready()
    del array
    gc.collect()
    np.testing.assert_array_equal(view, X + 1)


def keeps_each_batch(take, host):
    batches = []
    for i in range(6):
        host[...] = i
        batches.append(take(host))
    host[...] = 7
    return all((np.asarray(batch) == i).all() for i, batch in enumerate(batches))


@pytest.mark.parametrize(
    "take", [jnp.array, jnp.asarray, jax.device_put, jax.jit(lambda x: x.astype(np.int32))]
)
@pytest.mark.parametrize(
    ("dtype", "offset", "view"),
    [
        (np.float32, 16, lambda x: x),
        (np.float32, 32, lambda x: x),
        (np.float32, 0, lambda x: x.T),
        (np.float32, 0, lambda x: x[:, ::2]),
        (np.float32, 0, lambda x: x[::-1]),
        (jnp.int4, 0, lambda x: x),
    ],
)
def test_a_source_that_jaxlib_copies_may_be_refilled_at_once(take, dtype, offset, view):
    assert keeps_each_batch(take, view(aligned(np.zeros((1024, 1024), dtype), offset)))


@pytest.mark.parametrize("take", [jnp.array, jax.jit(lambda x: x + 0), jax.jit(lambda x: x.T[::-1])])
def test_a_copy_of_a_borrowed_source_is_made_at_once(take):
    assert keeps_each_batch(take, aligned(np.zeros((2048, 2048), np.float32)))


@pytest.mark.parametrize("offset", [2, 16, 32])
def test_dlpack_copies_a_misaligned_array_or_refuses_it(offset):
    host = aligned(X, offset)
    with pytest.raises(ValueError, match="is not aligned to 64 bytes"):
        jax.dlpack.from_dlpack(host, copy=False)
    np.testing.assert_array_equal(jax.dlpack.from_dlpack(host.T) + 1, X.T + 1)
    assert keeps_each_batch(jax.dlpack.from_dlpack, host)
    assert keeps_each_batch(lambda x: jax.dlpack.from_dlpack(x, copy=True), host)


def test_dlpack_shares_memory_in_both_directions():
    array = jnp.asarray(X) + 1
    assert np.from_dlpack(array).ctypes.data == array.unsafe_buffer_pointer()
    host = aligned(X)
    imported = jax.dlpack.from_dlpack(host)
    assert imported.unsafe_buffer_pointer() == host.ctypes.data
    np.testing.assert_array_equal(imported * 2, X * 2)
    unaligned = np.frombuffer(bytearray(b"\0" + X.tobytes()), np.float32, offset=1)
    np.testing.assert_array_equal(jax.dlpack.from_dlpack(unaligned), X.ravel())


def test_donation_reuses_memory():
    x = jnp.asarray(X) + 1
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x * 2, donate_argnums=0)(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(y, 2 * X + 2)


def test_devices_are_used_one_at_a_time():
    first, second = jax.devices()[:2]
    y = jax.device_put(jax.device_put(X, first) + 1, second) * 2
    assert y.devices() == {second}
    np.testing.assert_array_equal(y, 2 * X + 2)


def test_memory_kinds():
    x = jnp.asarray(X)
    assert [memory.kind for memory in x.device.addressable_memories()] == [
        "device",
        "pinned_host",
        "unpinned_host",
    ]
    pinned = x.sharding.with_memory_kind("pinned_host")
    for y in jax.device_put(x, pinned), jax.jit(lambda x: x, out_shardings=pinned)(x):
        assert y.sharding.memory_kind == "pinned_host"
        np.testing.assert_array_equal(y, X)


def test_layouts():
    x = jnp.asarray(X)
    columns = Format(Layout(major_to_minor=(1, 0)), x.sharding)
    y = jax.jit(lambda x: x + 1, out_shardings=columns)(x)
    assert y.format.layout.major_to_minor == (1, 0)
    np.testing.assert_array_equal(y, X + 1)
    np.testing.assert_array_equal(y.sum(0), (X + 1).sum(0))


def test_memory_stats():
    device = jax.devices()[1]
    before = device.memory_stats()["bytes_in_use"]
    x = jnp.ones(1 << 20, device=device).block_until_ready()
    assert device.memory_stats()["bytes_in_use"] >= before + x.nbytes
