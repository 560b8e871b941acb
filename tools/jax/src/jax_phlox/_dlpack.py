"""Lets ``from_dlpack`` copy, where an older jaxlib refuses to pass that request to a plugin."""

import functools
from typing import Any

from jax._src.lib import _jax

# The plugin answers a request for a view on this stream with a copy.
_COPYING_STREAM = 0x636F7079


def install(name: str) -> None:
    original = _jax.dlpack_managed_tensor_to_buffer

    @functools.wraps(original)
    def to_buffer(*arguments: Any, **keywords: Any) -> Any:
        try:
            return original(*arguments, **keywords)
        except _jax.JaxRuntimeError as error:
            is_refusal = "does not support HostBufferSemantics" in str(error)
            if not is_refusal or keywords or name not in arguments[1].client.platform_version:
                raise
        tensor, device, _stream, _copy, *rest = arguments
        return original(tensor, device, _COPYING_STREAM, False, *rest)

    _jax.dlpack_managed_tensor_to_buffer = to_buffer
