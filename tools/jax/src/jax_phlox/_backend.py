"""Makes JAX's client for Phlox."""

import ctypes
import functools
import os
import re
import threading
from typing import Any

from jax._src import compiler, distributed, xla_bridge
from jax._src.lib import _profiler
from jaxlib import xla_client

from jax_phlox import _callbacks, _dlpack, _ffi, _library, _partitioning


def prepare() -> None:
    """What must precede any backend's start."""
    _ffi.install()


def _device_count() -> int:
    configured: int = xla_bridge.num_cpu_devices.value
    if configured >= 0:
        return configured
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else 1


@functools.cache
def _load(name: str) -> None:
    api = xla_client.load_pjrt_plugin_dynamically(name, str(_library.path()))
    _profiler.register_plugin_profiler(api)
    _partitioning.install(api)
    _callbacks.install()
    _dlpack.install(name)
    _watch_signals()
    os.register_at_fork(after_in_child=_refuse_to_compile)


def _watch_signals() -> None:
    """Lets Ctrl-C end a compilation."""
    names = (
        "PyGILState_Ensure",
        "PyGILState_Release",
        "PyErr_CheckSignals",
        "PyErr_Fetch",
        "PyErr_Restore",
        "Py_AddPendingCall",
    )
    words = [
        threading.main_thread().ident,
        *(ctypes.cast(ctypes.pythonapi[n], ctypes.c_void_p) for n in names),
    ]
    _library.load().phlox_watch_signals((ctypes.c_void_p * len(words))(*words))


def _refuse_to_compile() -> None:
    """jaxlib 0.10 compiles on threads that a child lacks, so it would hang before the plugin could refuse."""
    original = compiler.backend_compile_and_load

    def checked(backend: Any, *arguments: Any, **keywords: Any) -> Any:
        if "phlox" in backend.platform_version:
            raise RuntimeError(
                "Phlox cannot work in a process that was forked after it started. "
                "Fork earlier, or use the start method `spawn` or `forkserver`"
            )
        return original(backend, *arguments, **keywords)

    compiler.backend_compile_and_load = checked


@functools.cache
def _leave_before_shutdown() -> None:
    """At exit JAX waits for the other processes, which may be waiting for this one in a collective."""
    original = distributed.shutdown

    @functools.wraps(original)
    def shutdown() -> None:
        if not threading.main_thread().is_alive():
            _library.load().phlox_leave()
        original()

    distributed.shutdown = shutdown


def make_client(name: str, is_the_cpu: bool) -> Any:
    _load(name)
    options = {
        "cpu_device_count": _device_count(),
        "asynchronous": xla_bridge._CPU_ENABLE_ASYNC_DISPATCH.value,
    }
    client = xla_bridge.make_pjrt_c_api_client(name, options)
    if distributed.global_state.client is not None:
        _leave_before_shutdown()
    if is_the_cpu:
        # JAX asks for the backend "cpu" by name, in callbacks for one.
        xla_bridge._backends["cpu"] = client
    return client
