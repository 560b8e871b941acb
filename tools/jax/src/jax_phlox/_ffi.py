"""Gives Phlox the FFI handlers and types that are registered for the CPU."""

import ctypes
from typing import Any

from jaxlib import _jax, xla_client

from jax_phlox import _library

_STAGES = ("instantiate", "prepare", "initialize", "execute")
_TYPED_FFI = 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TypeInfo(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("extensions", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


def address(capsule: Any) -> int:
    """What a capsule points at."""
    return 0 if capsule is None else int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _register(function: str, name: str, *arguments: Any) -> None:
    call, text = _library.load()[function], name.encode()
    call.restype = ctypes.c_bool
    if not call(text, ctypes.c_size_t(len(text)), *arguments):
        raise ValueError(f"Phlox cannot register {name!r}")


def _register_handler(name: str, fn: Any, platform: str, /, api_version: int = 0, traits: Any = 0) -> None:
    # jaxlib checks the handler, and its own client may be running too.
    _jax.register_custom_call_target(name, fn, platform, api_version, traits)
    if api_version == _TYPED_FFI:
        stages = fn if isinstance(fn, dict) else {"execute": fn}
        addresses = (ctypes.c_void_p * len(_STAGES))(*(address(stages.get(stage)) for stage in _STAGES))
        _register("phlox_register_handler", name, addresses)
    else:
        _register("phlox_refuse_untyped_handler", name)


def _register_type(name: str, capsules: Any, /) -> None:
    # jaxlib writes the type's number into the handler's library, so Phlox must use the same.
    _jax.register_custom_type(name, capsules)
    number, info = ctypes.c_int64.from_address(address(capsules["type_id"])), capsules.get("type_info")
    deleter = _TypeInfo.from_address(address(info)).deleter if info else None
    _register("phlox_register_type", name, number, ctypes.c_void_p(deleter))


def install() -> None:
    """Takes all registrations, past and future. It must precede jaxlib's client, which would take them."""
    xla_client.register_custom_type_handler("cpu", _register_type)
    xla_client.register_custom_call_handler("cpu", _register_handler)
