"""The programs that Phlox is timed on. Each gives a function to jit and its NumPy arguments."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from parts import (
    Tree,
    Workload,
    block_weights,
    conv,
    cross_entropy,
    integers,
    layer_norm,
    normal,
    transformer_block,
    weight,
    workload,
)

# Fused element-wise work, reductions and data movement.


@workload("fusion")
def bias_gelu() -> Workload:
    return lambda x, b: jax.nn.gelu(x + b), (normal(1024, 1024), normal(1024))


@workload("fusion")
def softmax() -> Workload:
    return jax.nn.softmax, (normal(2048, 1000),)


@workload("fusion")
def layer_norm_grad() -> Workload:
    def loss(x: Tree, g: Tree, y: Tree) -> Tree:
        return (layer_norm(x) * g * y).sum()

    return jax.grad(loss, (0, 1)), (normal(2048, 768), normal(768), normal(2048, 768))


@workload("fusion")
def column_moments() -> Workload:
    return lambda x: (x.mean(0), x.var(0), x.max(0)), (normal(8192, 512),)


@workload("fusion")
def argmax_rows() -> Workload:
    return lambda x: x.argmax(-1), (normal(64, 50257),)


@workload("fusion")
def transpose() -> Workload:
    return lambda x: x.transpose(0, 3, 1, 2), (normal(16, 56, 56, 64),)


@workload("fusion")
def adam_update() -> Workload:
    def update(p: Tree, g: Tree, m: Tree, v: Tree) -> Tree:
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v

    n = 1 << 20
    return update, (normal(n), normal(n), normal(n), normal(n) ** 2)


@workload("fusion")
def random_normal() -> Workload:
    def draw(key: Tree) -> Tree:
        return jax.random.normal(key, (1 << 20,), jnp.float32)

    return draw, (np.array([1, 2], np.uint32),)


@workload("fusion")
def trig_f64() -> Workload:
    def f(x: Tree) -> Tree:
        return jnp.sin(x) * jnp.exp(-x * x) + jnp.log1p(x * x)

    return f, (normal(1 << 19, dtype=np.float64),)


# Matrix products and convolutions.


@workload("dense")
def matmul_256() -> Workload:
    return jnp.matmul, (normal(256, 256), normal(256, 256))


@workload("dense")
def matmul_1024() -> Workload:
    return jnp.matmul, (normal(1024, 1024), normal(1024, 1024))


@workload("dense")
def matmul_f64() -> Workload:
    return jnp.matmul, (normal(768, 768, dtype=np.float64), normal(768, 768, dtype=np.float64))


@workload("dense")
def matmul_bf16() -> Workload:
    return jnp.matmul, (normal(1024, 1024, dtype=jnp.bfloat16), normal(1024, 1024, dtype=jnp.bfloat16))


@workload("dense")
def matmul_int8() -> Workload:
    def dot(a: Tree, b: Tree) -> Tree:
        return jnp.matmul(a, b, preferred_element_type=jnp.int32)

    return dot, (integers(256, 512, 1024, dtype=np.int8), integers(256, 1024, 1024, dtype=np.int8))


@workload("dense")
def matvec() -> Workload:
    return jnp.matmul, (normal(1, 2048), normal(2048, 2048))


@workload("dense")
def batched_4x4() -> Workload:
    return jnp.matmul, (normal(32768, 4, 4), normal(32768, 4, 4))


@workload("dense")
def conv_3x3() -> Workload:
    return lambda x, w: jax.nn.relu(conv(x, w)), (normal(8, 56, 56, 64), weight(3, 3, 64, 64))


@workload("dense")
def conv_depthwise() -> Workload:
    return lambda x, w: conv(x, w, groups=144), (normal(4, 56, 56, 144), weight(3, 3, 1, 144))


@workload("dense")
def conv_grad() -> Workload:
    def loss(x: Tree, w: Tree) -> Tree:
        return (conv(x, w, 2) ** 2).sum()

    return jax.grad(loss, (0, 1)), (normal(16, 32, 32, 32), weight(3, 3, 32, 64))


# Whole models.


@workload("model")
def mlp_train_step() -> Workload:
    def loss(ws: Tree, x: Tree, y: Tree) -> Tree:
        for w in ws[:-1]:
            x = jax.nn.relu(x @ w)
        return cross_entropy(x @ ws[-1], y)

    ws = [weight(784, 512), weight(512, 512), weight(512, 10)]
    return jax.value_and_grad(loss), (ws, normal(128, 784), integers(10, 128))


@workload("model")
def transformer_forward() -> Workload:
    def forward(blocks: Tree, x: Tree) -> Tree:
        for w in blocks:
            x = transformer_block(w, x, 8)
        return x

    return forward, ([block_weights(512) for _ in range(2)], normal(1, 512, 512))


@workload("model")
def transformer_train_step() -> Workload:
    def loss(params: Tree, tokens: Tree) -> Tree:
        table, blocks = params
        x = table[tokens[:, :-1]]
        for w in blocks:
            x = transformer_block(w, x, 4)
        return cross_entropy(layer_norm(x) @ table.T, tokens[:, 1:])

    params = (normal(2048, 128, scale=0.1), [block_weights(128) for _ in range(4)])
    return jax.value_and_grad(loss), (params, integers(2048, 8, 129))


@workload("model")
def decode_with_cache() -> Workload:
    width, heads, steps = 256, 4, 128

    def decode(blocks: Tree, x: Tree) -> Tree:
        def step(carry: Tree, at: Tree) -> Tree:
            x, caches = carry
            updated = []
            for w, (keys, values) in zip(blocks, caches, strict=True):
                q, k, v = (layer_norm(x) @ w[0]).reshape(3, heads, -1)
                keys, values = keys.at[at].set(k), values.at[at].set(v)
                scores = jnp.where(jnp.arange(steps) <= at, jnp.einsum("hd,thd->ht", q, keys) / 8, -1e9)
                x = x + jnp.einsum("ht,thd->hd", jax.nn.softmax(scores), values).ravel() @ w[1]
                x = x + jax.nn.gelu(layer_norm(x) @ w[2]) @ w[3] * 0.1
                updated.append((keys, values))
            return (layer_norm(x), updated), x

        empty = jnp.zeros((steps, heads, width // heads), x.dtype)
        return lax.scan(step, (x, [(empty, empty)] * len(blocks)), jnp.arange(steps, dtype=jnp.int32))[1]

    return decode, ([block_weights(width) for _ in range(2)], normal(width))


@workload("model")
def resnet_forward() -> Workload:
    def forward(stem: Tree, stages: Tree, head: Tree, x: Tree) -> Tree:
        x = jax.nn.relu(conv(x, stem, 2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for i, (a, b, skip) in enumerate(stages):
            stride = 2 if i else 1
            x = jax.nn.relu(conv(jax.nn.relu(conv(x, a, stride)), b) + conv(x, skip, stride))
        return x.mean((1, 2)) @ head

    widths = [64, 64, 128, 256, 512]
    stages = [
        (weight(3, 3, i, o), weight(3, 3, o, o), weight(1, 1, i, o)) for i, o in itertools.pairwise(widths)
    ]
    return forward, (weight(7, 7, 3, 64), stages, weight(512, 1000), normal(1, 224, 224, 3))


@workload("model")
def cnn_train_step() -> Workload:
    def loss(ws: Tree, x: Tree, y: Tree) -> Tree:
        for w in ws[:-1]:
            x = jax.nn.relu(conv(x, w))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(x.reshape(len(x), -1) @ ws[-1], y)

    ws = [weight(3, 3, 1, 32), weight(3, 3, 32, 64), weight(3136, 10)]
    return jax.value_and_grad(loss), (ws, normal(64, 28, 28, 1), integers(10, 64))


@workload("model")
def lstm_grad() -> Workload:
    def loss(w: Tree, xs: Tree) -> Tree:
        def step(carry: Tree, x: Tree) -> Tree:
            h, c = carry
            i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ w, 4, -1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zero = jnp.zeros((8, 64), xs.dtype)
        return (lax.scan(step, (zero, zero), xs)[1] ** 2).sum()

    return jax.grad(loss), (weight(96, 256), normal(256, 8, 32))


# Loops with small bodies: solvers, filters and samplers.


@workload("loop")
def ode_rk4_grad() -> Workload:
    def loss(mu: Tree, y: Tree) -> Tree:
        def f(y: Tree) -> Tree:
            return jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

        def step(y: Tree, _: Tree) -> Tree:
            a = f(y)
            b = f(y + 5e-4 * a)
            c = f(y + 5e-4 * b)
            y = y + 1e-3 / 6 * (a + 2 * b + 2 * c + f(y + 1e-3 * c))
            return y, y

        return (lax.scan(step, y, length=20000)[1] ** 2).mean()

    return jax.value_and_grad(loss), (np.float64(1.5), np.array([2.0, 0.0]))


@workload("loop")
def kalman_filter() -> Workload:
    def run(a: Tree, h: Tree, zs: Tree) -> Tree:
        def step(carry: Tree, z: Tree) -> Tree:
            x, p = a @ carry[0], a @ carry[1] @ a.T + 0.01 * jnp.eye(6)
            gain = p @ h / (h @ p @ h + 0.1)
            x = x + gain * (z - h @ x)
            return (x, p - jnp.outer(gain, h @ p)), x

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), zs)[1]

    f64 = np.float64
    return run, (normal(6, 6, dtype=f64, scale=0.25), normal(6, dtype=f64), normal(10000, dtype=f64))


@workload("loop")
def leapfrog_logistic() -> Workload:
    def run(x: Tree, y: Tree, q: Tree, p: Tree) -> Tree:
        force = jax.grad(lambda q: -jax.nn.softplus(-y * (x @ q)).sum() - q @ q / 2)

        def step(_: Tree, state: Tree) -> Tree:
            q, p = state
            p = p + 0.005 * force(q)
            return q + 0.005 * p, p

        return lax.fori_loop(0, 1000, step, (q, p))

    return run, (normal(500, 16), np.sign(normal(500)), normal(16, scale=0.1), normal(16))


@workload("loop")
def heat_stencil() -> Workload:
    def step(_: Tree, u: Tree) -> Tree:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].add(0.2 * (around - 4 * u[1:-1, 1:-1]))

    return lambda u: lax.fori_loop(0, 100, step, u), (normal(512, 512),)


@workload("loop")
def n_body() -> Workload:
    def step(_: Tree, state: Tree) -> Tree:
        x, v = state
        d = x[None] - x[:, None]
        v = v + 1e-4 * (d * ((d * d).sum(-1, keepdims=True) + 0.1) ** -1.5).sum(1)
        return x + 1e-2 * v, v

    return lambda x, v: lax.fori_loop(0, 10, step, (x, v)), (normal(512, 3), normal(512, 3))


@workload("loop")
def viterbi() -> Workload:
    def run(transition: Tree, emission: Tree, observed: Tree) -> Tree:
        def step(score: Tree, symbol: Tree) -> Tree:
            through = score[:, None] + transition
            return through.max(0) + emission[symbol], through.argmax(0).astype(jnp.int32)

        score, back = lax.scan(step, emission[0], observed)
        return lax.scan(lambda s, b: (b[s], s), score.argmax().astype(jnp.int32), back, reverse=True)[1]

    return run, (normal(32, 32), normal(100, 32), integers(100, 4000))


@workload("loop")
def conjugate_gradient() -> Workload:
    def solve(b: Tree) -> Tree:
        def a(x: Tree) -> Tree:
            return 2.01 * x - jnp.roll(x, 1) - jnp.roll(x, -1)

        return jax.scipy.sparse.linalg.cg(a, b, tol=0.0, maxiter=300)[0]

    return solve, (normal(4096, dtype=np.float64),)


# Sorting, indexing, scans and transforms.


@workload("irregular")
def sort() -> Workload:
    return jnp.sort, (normal(1 << 18),)


@workload("irregular")
def argsort_rows() -> Workload:
    return jnp.argsort, (normal(256, 1024),)


@workload("irregular")
def top_k() -> Workload:
    return lambda x: lax.top_k(x, 40), (normal(32, 50257),)


@workload("irregular")
def embedding_bag() -> Workload:
    return lambda table, ids: table[ids].sum(1), (normal(50000, 64), integers(50000, 2048, 32))


@workload("irregular")
def segment_sum() -> Workload:
    return lambda x, ids: jax.ops.segment_sum(x, ids, 10000), (normal(100000, 32), integers(10000, 100000))


@workload("irregular")
def cumsum() -> Workload:
    return jnp.cumsum, (normal(1 << 21),)


@workload("irregular")
def interpolate() -> Workload:
    return jnp.interp, (normal(1 << 17), np.sort(normal(4096)), normal(4096))


@workload("irregular")
def fft_2d() -> Workload:
    return lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 0.5), (normal(8, 256, 256),)


# Patterns that JAX users have reported as slow on the CPU.


@workload("reported")
def read_then_update() -> Workload:
    def step(table: Tree, at: Tree) -> Tree:
        return lax.dynamic_update_slice(table, lax.dynamic_slice(table, (at + 1,), (8,)), (at,)), table[at]

    return lambda table, where: lax.scan(step, table, where), (normal(100000), integers(99000, 2000))


@workload("reported")
def batched_while_saving_steps() -> Workload:
    def solve(stop: Tree) -> Tree:
        def step(state: Tree) -> Tree:
            i, y, saved = state
            return i + 1, y * 0.999 + 1, saved.at[i].set(y)

        start = (jnp.int32(0), jnp.zeros(4, jnp.float32), jnp.zeros((2000, 4), jnp.float32))
        return lax.while_loop(lambda state: state[0] < stop, step, start)[2]

    return jax.vmap(solve), (1000 + integers(1000, 8),)


@workload("reported")
def channels_first_conv_in_loop() -> Workload:
    def smooth(x: Tree, w: Tree) -> Tree:
        return lax.fori_loop(0, 3, lambda _, x: lax.conv(x, w, (1, 1), "SAME"), x)

    return smooth, (normal(2, 32, 32, 32), normal(32, 32, 3, 3, scale=0.06))


@workload("reported")
def strided_conv_transpose() -> Workload:
    def upsample(x: Tree, w: Tree) -> Tree:
        return lax.conv_transpose(x, w, (64,), "VALID", dimension_numbers=("NWC", "WIO", "NWC"))

    return upsample, (normal(4, 250, 128), normal(256, 128, 1))


@workload("reported")
def neighbour_penalty() -> Workload:
    return lambda v: sum((jnp.diff(v, axis=a) ** 2).sum() for a in range(3)), (normal(128, 128, 128),)


@workload("reported")
def int8_weight_matvec() -> Workload:
    return lambda w, x: x @ w.astype(x.dtype).T, (integers(256, 2048, 4096, dtype=np.int8), normal(1, 4096))


@workload("reported")
def many_histograms() -> Workload:
    def count(*columns: Tree) -> Tree:
        return [
            jnp.zeros(256, jnp.int32).at[a.astype(jnp.int32) * 16 + b].add(1)
            for a in columns
            for b in columns
        ]

    return count, tuple(integers(16, 500000, dtype=np.uint8) for _ in range(4))


def unrolled_grad(steps: int) -> Workload:
    def loss(w: Tree, x: Tree) -> Tree:
        for i in range(steps):
            x = jnp.tanh(w @ x + 0.3).at[i % 8].add(x.sum() * 0.01)
        return x.sum()

    return jax.grad(loss), (normal(8, 8, scale=0.2), normal(8))


@workload("reported")
def long_unrolled_grad() -> Workload:
    return unrolled_grad(100)


# JAX lowers these to LAPACK calls for its own CPU backend.


@workload("linalg")
def gaussian_process() -> Workload:
    def likelihood(scale: Tree, x: Tree, y: Tree) -> Tree:
        k = jnp.exp(-((x[:, None] - x) ** 2) / scale) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(k)
        z = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return z @ z / 2 + jnp.log(jnp.diag(factor)).sum()

    f64 = np.float64
    return jax.value_and_grad(likelihood), (f64(1.0), normal(512, dtype=f64), normal(512, dtype=f64))


@workload("linalg")
def batched_solve() -> Workload:
    return jnp.linalg.solve, (normal(4096, 8, 8) + 8 * np.eye(8, dtype=np.float32), normal(4096, 8, 1))
