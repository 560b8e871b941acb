"""Times a transformer's training step, sharded over 4 devices in three ways, on Phlox beside XLA:CPU."""

import argparse
import re
import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from parts import Tree, cross_entropy, integers, layer_norm, normal

VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 2048, 256, 4, 4, 8, 128
# The mesh axes that split the batch, and those that split the heads, the hidden units and the vocabulary.
PLANS = {"data": (("x", "y"), None), "tensor": (None, ("x", "y")), "both": ("x", "y")}


def loss(weights: Tree, tokens: Tree) -> Tree:
    table, blocks = weights
    x = table[tokens[:, :-1]]
    for qkv, out, up, down in blocks:
        q, k, v = jnp.einsum("bsd,dche->cbhse", layer_norm(x), qkv)
        scores = jnp.where(np.tri(LENGTH, dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
        x += jnp.einsum("bhse,hed->bsd", jax.nn.softmax(scores) @ v, out)
        x += jax.nn.gelu(layer_norm(x) @ up) @ down
    return cross_entropy(layer_norm(x) @ table.T, tokens[:, 1:])


def step(weights: Tree, tokens: Tree) -> Tree:
    value, gradients = jax.value_and_grad(loss)(weights, tokens)
    return value, jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)


def make_arguments() -> Tree:
    head = WIDTH // HEADS
    shapes = [(WIDTH, 3, HEADS, head), (HEADS, head, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    blocks = [[normal(*shape, scale=0.05) for shape in shapes] for _ in range(LAYERS)]
    return (normal(VOCABULARY, WIDTH, scale=0.1), blocks), integers(VOCABULARY, BATCH, LENGTH + 1)


def prepare(platform: str, plan: str, arguments: Tree) -> tuple[Any, Tree]:
    """Gives the compiled step and its sharded arguments."""
    mesh, (data, model) = Mesh(np.array(jax.devices(platform)).reshape(2, 2), ("x", "y")), PLANS[plan]
    specs = (P(model), [[P(None, None, model), P(model), P(None, model), P(model)]] * LAYERS), P(data)
    sharded = jax.device_put(arguments, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))
    return jax.jit(step).lower(*sharded).compile(), sharded


def median_seconds(compiled: Any, arguments: Tree, calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the best counts")
    parser.add_argument("--calls", type=int, default=3, help="calls in a turn; the median counts")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu,phlox")
    jax.config.update("jax_num_cpu_devices", 4)
    arguments = make_arguments()
    expected = jax.tree.leaves(jax.jit(step)(*arguments))
    print("| Parallel over | jaxlib | Phlox | Speed-up | Phlox's gathers |\n|---|--:|--:|--:|--:|")
    for plan in PLANS:
        sides = [prepare(platform, plan, arguments) for platform in ("cpu", "phlox")]
        for compiled, sharded in sides:
            for actual, wanted in zip(jax.tree.leaves(compiled(*sharded)), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
        turns = [[median_seconds(*side, options.calls) for side in sides] for _ in range(options.rounds)]
        peer, ours = (1e3 * min(column) for column in zip(*turns, strict=True))
        gathers = len(re.findall(r" all-gather\(", sides[1][0].as_text()))
        print(f"| {plan} | {peer:.0f} ms | {ours:.0f} ms | {peer / ours:.2f} | {gathers} |", flush=True)


if __name__ == "__main__":
    main()
