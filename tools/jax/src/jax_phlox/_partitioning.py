"""Gives Phlox the callbacks behind ``custom_partitioning``."""

from typing import Any

from jax._src import custom_partitioning
from jax._src.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir


def install(api: Any) -> None:
    original = custom_partitioning._custom_partitioning_partition

    def partition(*arguments: Any) -> tuple[bytes, Any, Any]:
        # JAX gives bytecode that only its own build of MLIR can read.
        bytecode, operands, result = original(*arguments)
        module = ir.Module.parse(bytecode, mlir.make_ir_context())
        return module.operation.get_asm(enable_debug_info=True).encode(), operands, result

    def infer(*arguments: Any) -> Any:
        # Only a call that was traced without Shardy has such a function.
        call = custom_partitioning._sharding_callbacks[arguments[-1]]
        if getattr(call, "infer_sharding_from_operands", None) is None:
            return None
        return custom_partitioning._custom_partitioning_infer_sharding_from_operands(*arguments)

    xla_client.register_custom_call_partitioner(
        custom_partitioning._CUSTOM_PARTITIONING_CALL_NAME,
        custom_partitioning._custom_partitioning_propagate_user_sharding,
        partition,
        infer,
        c_api=api,
    )
