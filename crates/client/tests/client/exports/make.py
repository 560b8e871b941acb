"""Writes this folder's exports, with the results that jaxlib gives. It needs jax 0.12.2 and flatbuffers."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax._src import core, effects
from jax._src.interpreters import mlir

# Keeps this file's path out of the modules.
jax.config.update("jax_traceback_in_locations_limit", 0)
FOLDER = Path(__file__).parent


def varied(x: jax.Array) -> jax.Array:
    rows, columns = x.shape
    parts = [
        x.reshape(2, -1).T,
        jnp.pad(x[1:, ::2], ((rows, 1), (0, 0))),
        lax.dynamic_slice(x, (jnp.argmax(x[:, 0]), 0), (rows - 1, 2)),
        lax.scan(lambda c, row: (c / 2 + row, c * rows), jnp.zeros(columns), x)[1],
        lax.cond(x[0, 0] < 1, lambda: x * 2, lambda: jnp.ones(x.shape)),
        lax.top_k(x, columns - 1)[0],
        lax.approx_max_k(x, columns - 1)[0],
        lax.reduce_window(x, 0.0, lax.add, (rows - 1, 1), (1, 1), "VALID"),
        lax.conv(x[None, None], jnp.ones((1, 1, 2, 2)), (2, 2), "SAME"),
        lax.rng_bit_generator(jnp.arange(4, dtype=np.uint32), x.shape)[1] % 7,
        x[jnp.arange(rows)[::-1]],
        jnp.linalg.cholesky(x.T @ x + jnp.eye(columns)),
        lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x - 1),
    ]
    return jnp.concatenate([part.ravel() for part in parts])


sizes = jax.ShapeDtypeStruct(export.symbolic_shape("2*b, n+1"), np.float32)
exported = export.export(jax.jit(varied), platforms=["tpu", "cpu", "cuda"])(sizes)
(FOLDER / "varied.bin").write_bytes(exported.serialize())
for rows, columns in [(2, 3), (6, 4)]:
    x = np.sin(np.arange(rows * columns, dtype=np.float32)).reshape(rows, columns)
    np.save(FOLDER / f"varied.{rows}x{columns}.npy", exported.call(x))


@dataclasses.dataclass(frozen=True)
class Ordered(effects.Effect):
    """An effect that makes the module take and give a token."""


def lower(context: mlir.LoweringRuleContext, x: Any) -> list[Any]:
    context.set_tokens_out(context.tokens_in)
    return [x]


effects.lowerable_effects.add_type(Ordered)
effects.ordered_effects.add_type(Ordered)
ordered = core.Primitive("ordered")
ordered.def_effectful_abstract_eval(lambda x: (x, {Ordered()}))
mlir.register_lowering(ordered, lower)


def step(params: Any, key: jax.Array, x: jax.Array, *, scale: jax.Array) -> dict[str, Any]:
    return {"x": ordered.bind(x) + params["layer"]["w"], "more": [None, scale * 2]}


pair = np.zeros(2, np.float32)
params = {"layer": {"unused": np.zeros(3, np.int8), "w": pair}}
exported = export.export(jax.jit(step, donate_argnames="x"))(params, jax.random.key(0), pair, scale=pair[0])
(FOLDER / "step.bin").write_bytes(exported.serialize())
(FOLDER / "elsewhere.bin").write_bytes(export.export(jax.jit(jnp.sin), platforms=["cuda"])(pair).serialize())
