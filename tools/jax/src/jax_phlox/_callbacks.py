"""Runs the Python functions that a compiled program calls back."""

import ctypes
import functools
import traceback
from typing import Any

import ml_dtypes
import numpy as np

from jax_phlox import _buffers, _library


class _Array(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_void_p),
        ("type_length", ctypes.c_size_t),
        ("dims", ctypes.POINTER(ctypes.c_size_t)),
        ("rank", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("callable", ctypes.py_object),
        ("operands", ctypes.POINTER(_Array)),
        ("operand_count", ctypes.c_size_t),
        ("results", ctypes.POINTER(_Array)),
        ("result_count", ctypes.c_size_t),
        ("finish", ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)),
        ("is_in_place", ctypes.c_bool),
    )


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    """The NumPy type with this name in HLO text."""
    if name in ("pred", "bf16"):
        return np.dtype(np.bool_ if name == "pred" else ml_dtypes.bfloat16)
    width, e, encoding = name[1:].partition("e")
    kind = {"s": "int", "u": "uint", "f": "float", "c": "complex"}[name[0]]
    name = f"{kind}{width}_e{encoding}" if e else f"{kind}{width}"
    return np.dtype(getattr(ml_dtypes, name, name))


def _view(array: _Array) -> np.ndarray[Any, Any] | None:
    """The program's own memory, which is valid only during the call. A token is None."""
    name = ctypes.string_at(array.type, array.type_length).decode()
    if name == "token":
        return None
    memory = (ctypes.c_char * array.bytes).from_address(array.data) if array.bytes else bytearray()
    return np.ndarray(array.dims[: array.rank], _dtype(name), memory)


def _argument(array: _Array) -> np.ndarray[Any, Any] | None:
    view = _view(array)
    if view is None:
        return None
    copy = view.copy()  # The function may keep it.
    copy.flags.writeable = False
    return copy


def _call(function: Any, operands: list[_Array], results: list[_Array]) -> None:
    for result, value in zip(results, function(*map(_argument, operands)), strict=True):
        if (view := _view(result)) is not None:
            view[...] = value


def _call_in_place(function: Any, operands: list[_Array], results: list[_Array]) -> None:
    views = [(_view(array), False) for array in operands] + [(_view(array), True) for array in results]
    buffers = [_buffers.Buffer(view, writeable) for view, writeable in views if view is not None]
    try:
        function(_buffers.Context(), *buffers)
    finally:
        for buffer in buffers:
            buffer.release()


def _run(address: int) -> None:
    request = _Request.from_address(address)
    failure = b""
    try:
        operands, results = request.operands[: request.operand_count], request.results[: request.result_count]
        (_call_in_place if request.is_in_place else _call)(request.callable, operands, results)
    except BaseException:  # noqa: BLE001  It cannot cross into C, so its text fails the execution.
        failure = traceback.format_exc().encode(errors="replace")
    request.finish(address, failure, len(failure))


_RUNNER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_run)


def install() -> None:
    _library.load().phlox_set_callback_runner(_RUNNER)
