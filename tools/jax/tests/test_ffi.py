"""Users' own handlers, built with the C++ compiler that building Phlox needs."""

import ctypes
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import ffi

needs_ffi_6 = pytest.mark.skipif(not hasattr(jax, "execution_options"), reason="jax 0.12.2 added it")
X = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module", autouse=True)
def handlers(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("ffi") / "handlers.so", Path(__file__).with_name("handlers.cc")
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", "-isystem", ffi.include_dir(), source, "-o", path],
        check=True,
    )
    library = ctypes.CDLL(path)
    library.counter_type.restype = ctypes.c_void_p
    number, info = (ffi.pycapsule(library.counter_type(which)) for which in (False, True))
    ffi.register_ffi_type("Counter", {"type_id": number, "type_info": info})
    for name in ("scale", "deep", "place", "options"):
        if hasattr(library, name):
            ffi.register_ffi_target(name, ffi.pycapsule(library[name]))
    ffi.register_ffi_target("untyped", ffi.pycapsule(library.counter_type), api_version=0)
    ffi.register_ffi_target(
        "count", {"instantiate": ffi.pycapsule(library.start), "execute": ffi.pycapsule(library.count)}
    )


def test_a_handler_serves_both_backends(agree):
    agree(lambda x: ffi.ffi_call("scale", X)(x, by=np.float32(1.5)) + 1, X)


def test_its_error_reaches_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot scale by zero"):
        ffi.ffi_call("scale", X)(X, by=np.float32(0)).block_until_ready()


def test_state_lasts_as_long_as_the_executable():
    count = jax.jit(lambda: ffi.ffi_call("count", np.int32(0), has_side_effect=True)(first=np.int32(7)))
    assert [int(count()) for _ in range(3)] == [7, 8, 9]


def test_a_handlers_tasks_have_a_large_stack_and_denormals():
    tiny = np.float32(1e-39)
    assert np.asarray(ffi.ffi_call("deep", tiny)(tiny)) == tiny * 2


@needs_ffi_6
def test_a_handler_is_told_its_logical_device():
    mesh = jax.sharding.Mesh(jax.devices()[:0:-1], "d")
    place = ffi.ffi_call("place", jax.ShapeDtypeStruct((1, 4), np.int32))
    places = jax.jit(jax.shard_map(place, mesh=mesh, in_specs=(), out_specs=jax.P("d"), check_vma=False))()
    np.testing.assert_array_equal(places, [[0, partition, 1, 3] for partition in range(3)])


@needs_ffi_6
def test_a_handler_is_given_each_executions_options():
    read = jax.jit(ffi.ffi_call("options", jax.ShapeDtypeStruct((5,), np.float32)))
    with jax.execution_options(
        custom_options={"list": [4, 5], "text": "abc", "count": 7, "rate": 0.5, "flag": True}
    ):
        np.testing.assert_array_equal(read(), [5, 3, 7, 0.5, 1])
    np.testing.assert_array_equal(read(), [-1] * 5)


def test_an_untyped_handler_is_refused_with_advice():
    with pytest.raises(jax.errors.JaxRuntimeError, match="`untyped`.*api_version=0.*register_ffi_target"):
        ffi.ffi_call("untyped", X, custom_call_api_version=1, legacy_backend_config="")(X)


def test_a_lapack_call_that_does_not_fit_fails_when_it_is_reached():
    effectful = jax.jit(ffi.ffi_call("lapack_sgetrf_ffi", (), has_side_effect=True))
    assert "lapack_sgetrf_ffi" in effectful.lower().compile().as_text()
    maybe = jax.jit(lambda really: jax.lax.cond(really, ffi.ffi_call("lapack_sgetrf_ffi", X), lambda: X))
    np.testing.assert_array_equal(maybe(False), X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="operand 0 must be a matrix"):
        maybe(True).block_until_ready()
