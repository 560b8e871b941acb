"""Registers Phlox among JAX's backends."""

import functools
import os
import re
import threading
from typing import Any

from jax._src import compiler, config, distributed, xla_bridge
from jaxlib import xla_client

from jax_phlox import _callbacks, _ffi, _library

NAME = "phlox"


def register() -> None:
    # JAX starts every registered backend when no platform is named, so only a program that names it gets it.
    if NAME in _platforms():
        xla_bridge.register_backend_factory(NAME, _make_client, fail_quietly=False)
        _ffi.install()


def _platforms() -> list[str]:
    return (config.jax_platforms.value or "").split(",")


def _device_count() -> int:
    configured: int = xla_bridge.num_cpu_devices.value
    if configured >= 0:
        return configured
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else 1


@functools.cache
def _load() -> None:
    xla_client.load_pjrt_plugin_dynamically(NAME, str(_library.path()))
    _callbacks.install()
    os.register_at_fork(after_in_child=_refuse_to_compile)


def _refuse_to_compile() -> None:
    """jaxlib 0.10 compiles on threads that a child lacks, so it would hang before the plugin could refuse."""
    original = compiler.backend_compile_and_load

    def checked(backend: Any, *arguments: Any, **keywords: Any) -> Any:
        if NAME in backend.platform_version:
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


def _make_client() -> Any:
    _load()
    options = {
        "cpu_device_count": _device_count(),
        "asynchronous": xla_bridge._CPU_ENABLE_ASYNC_DISPATCH.value,
    }
    client = xla_bridge.make_pjrt_c_api_client(NAME, options)
    if distributed.global_state.client is not None:
        _leave_before_shutdown()
    if "cpu" not in _platforms():
        # JAX asks for the backend "cpu" by name, in callbacks for one.
        xla_bridge._backends["cpu"] = client
    return client
