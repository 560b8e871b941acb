"""What a ``buffer_callback`` is given. jaxlib's own classes cannot be made from outside it."""

import ctypes
from typing import Any, NoReturn

import jax
import numpy as np

from jax_phlox import _ffi

# DLPack's codes for the types that NumPy cannot export.
_DLPACK_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
# Where that code lies in a `DLManagedTensor`.
_CODE_OFFSET = 20


class Context:
    """The execution that a callback is part of."""

    @property
    def stage(self) -> Any:
        from jax.experimental.buffer_callback import ExecutionStage

        return ExecutionStage.EXECUTE

    @property
    def stream(self) -> NoReturn:
        raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: XLA FFI GPU context is not available")


class Buffer:
    """The program's own memory, which NumPy and DLPack can view until the callback returns."""

    def __init__(self, view: np.ndarray[Any, Any], writeable: bool) -> None:
        self.dtype, self.shape, self.ndim, self.writeable = view.dtype, view.shape, view.ndim, writeable
        self._view: np.ndarray[Any, Any] | None = view

    def release(self) -> None:
        self._view = None

    def _memory(self) -> np.ndarray[Any, Any]:
        if self._view is None:
            raise ValueError("a buffer can be used only while its callback runs")
        return self._view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        view = self._memory().view()
        view.flags.writeable = self.writeable
        return np.array(view, dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory().__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        view = self._memory()
        if (code := _DLPACK_CODES.get(self.dtype.name)) is None:
            return view.__dlpack__(**options)
        capsule = view.view(f"u{view.itemsize}").__dlpack__(**options | {"max_version": None})
        ctypes.c_uint8.from_address(_ffi.address(capsule) + _CODE_OFFSET).value = code
        return capsule
