"""Runs the Python functions that a compiled program calls back."""

import ctypes
import functools
import struct
import traceback
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from jax_phlox import _buffers, _library

# An array's type name, dimensions and data, each a start and a count. ctypes would take microseconds over each field.
_ARRAY = struct.Struct("PNPNPN")
_WORD = struct.calcsize("N")
_View = np.ndarray[Any, Any] | None


class _Request(ctypes.Structure):
    _fields_ = (
        ("callable", ctypes.py_object),
        ("operands", ctypes.c_void_p),
        ("operand_count", ctypes.c_size_t),
        ("results", ctypes.c_void_p),
        ("result_count", ctypes.c_size_t),
        ("finish", ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)),
        ("is_in_place", ctypes.c_bool),
    )


def _dtype(name: str) -> np.dtype[Any]:
    """The NumPy type with this name in HLO text."""
    if name in ("pred", "bf16"):
        return np.dtype(np.bool_ if name == "pred" else ml_dtypes.bfloat16)
    width, e, encoding = name[1:].partition("e")
    kind = {"s": "int", "u": "uint", "f": "float", "c": "complex"}[name[0]]
    name = f"{kind}{width}_e{encoding}" if e else f"{kind}{width}"
    return np.dtype(getattr(ml_dtypes, name, name))


@functools.lru_cache(maxsize=4096)
def _viewer(name: int, length: int, rank: int, size: int, dims_bytes: bytes) -> Callable[[int], _View]:
    """Makes views of one shape. A type's name is a constant, so its address stands for it."""
    text = ctypes.string_at(name, length).decode()
    if text == "token":
        return lambda _: None
    shape, dtype = struct.unpack(f"{rank}N", dims_bytes), _dtype(text)
    # NumPy's annotations for Python 3.11 do not know that a ctypes array is a buffer.
    memory: Any = ctypes.c_char * size
    return lambda data: np.ndarray(shape, dtype, memory.from_address(data) if size else bytearray())


def _views(start: int, count: int) -> list[_View]:
    """The program's own memory, which is valid only during the call. A token is None."""
    arrays = _ARRAY.iter_unpack(ctypes.string_at(start, count * _ARRAY.size))
    return [
        _viewer(name, length, rank, size, ctypes.string_at(dims, rank * _WORD))(data)
        for name, length, dims, rank, data, size in arrays
    ]


def _argument(view: _View) -> _View:
    if view is None:
        return None
    copy = view.copy()  # The function may keep it.
    copy.setflags(write=False)
    return copy


def _call(function: Any, operands: list[_View], results: list[_View]) -> None:
    for view, value in zip(results, function(*map(_argument, operands)), strict=True):
        if view is not None:
            view[...] = value


def _call_in_place(function: Any, operands: list[_View], results: list[_View]) -> None:
    views = [(view, False) for view in operands] + [(view, True) for view in results]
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
        operands = _views(request.operands, request.operand_count)
        results = _views(request.results, request.result_count)
        (_call_in_place if request.is_in_place else _call)(request.callable, operands, results)
    except BaseException:  # noqa: BLE001  It cannot cross into C, so its text fails the execution.
        failure = traceback.format_exc().encode(errors="replace")
    request.finish(address, failure, len(failure))


_RUNNER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_run)


def install() -> None:
    _library.load().phlox_set_callback_runner(_RUNNER)
