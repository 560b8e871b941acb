"""Writes the model of docs/serving.md into this folder."""

from pathlib import Path

import jax
import numpy as np
from jax import export

# Keeps this file's path out of the model.
jax.config.update("jax_traceback_in_locations_limit", 0)
folder = Path(__file__).parent
params = {"b": np.array([0, 1, -1], np.float32), "w": np.array([[1, 0, 2], [0, -1, 1]], np.float32)}


def classify(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    return jax.nn.softmax(x @ params["w"] + params["b"])


rows = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 2"), np.float32)
exported = export.export(jax.jit(classify), platforms=["cpu"])(params, rows)
(folder / "model.bin").write_bytes(exported.serialize())
for i, weight in enumerate(jax.tree.leaves(params)):
    np.save(folder / f"{i}.npy", weight)
