"""Programs as scientists write them, through the libraries pinned in requirements-libraries.txt."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from parts import Tree, Workload, integers, normal, workload

f64 = np.float64


def normal64(*shape: int, scale: float = 1.0) -> np.ndarray:
    return normal(*shape, dtype=f64, scale=scale)


def seed() -> np.ndarray:
    return integers(1 << 30, 2, dtype=np.uint32)


def flat(tree: Tree) -> Tree:
    """One vector, so that no small leaf is compared on its own."""
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def arrays_of(model: Tree) -> tuple[list[np.ndarray], Callable[[Tree], Tree]]:
    """An Equinox model's arrays as NumPy, and a function that rebuilds it from them."""
    import equinox as eqx

    arrays, rest = eqx.partition(model, eqx.is_inexact_array)
    leaves, tree = jax.tree.flatten(arrays)
    return [np.asarray(a) for a in leaves], lambda leaves: eqx.combine(tree.unflatten(leaves), rest)


# Bayesian inference. Step sizes are fixed, since adapting them amplifies rounding.


def hierarchical_nuts(chains: int, draws: int, rows: int, groups: int) -> Workload:
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer.hmc import hmc
    from numpyro.infer.util import potential_energy

    def model(x: Tree, group: Tree, y: Tree) -> None:
        mean = numpyro.sample("mean", dist.Normal(0, 1))
        spread = numpyro.sample("spread", dist.LogNormal(-1, 0.3))
        offset = numpyro.sample("offset", dist.Normal(0, 1).expand([groups]))
        slope = numpyro.sample("slope", dist.Normal(0, 1).expand([4]))
        numpyro.sample("y", dist.Bernoulli(logits=mean + spread * offset[group] + x @ slope), obs=y)

    def run(key: Tree, *data: Tree) -> Tree:
        init, step = hmc(lambda z: potential_energy(model, data, {}, z), algo="NUTS")
        start = {"mean": 0.05, "spread": -1.0, "offset": jnp.zeros(groups), "slope": jnp.zeros(4)}

        def chain(key: Tree) -> Tree:
            state = init(
                jax.tree.map(jnp.asarray, start),
                0,
                0.03,
                adapt_step_size=False,
                max_tree_depth=5,
                rng_key=key,
            )
            state, steps = lax.scan(lambda s, _: (step(s), s.num_steps), state, length=draws)
            return flat(state.z), steps.sum()

        return chain(key) if chains == 1 else jax.vmap(chain)(jax.random.split(key, chains))

    return run, (seed(), normal64(rows, 4), integers(groups, rows), integers(2, rows))


@workload("library")
def numpyro_nuts() -> Workload:
    return hierarchical_nuts(chains=1, draws=30, rows=1000, groups=50)


@workload("library")
def blackjax_negative_binomial() -> Workload:
    import blackjax
    from jax.scipy.special import gammaln

    def run(key: Tree, x: Tree, y: Tree) -> Tree:
        def log_density(z: Tree) -> Tree:
            r, mean = jnp.exp(z[0]), jnp.exp(x @ z[1:])
            terms = gammaln(y + r) - gammaln(r) + r * jnp.log(r / (r + mean)) + y * jnp.log(mean / (r + mean))
            return terms.sum() - 0.5 * z @ z

        sampler = blackjax.hmc(log_density, 0.005, jnp.ones(17), 10)
        step = lambda state, key: (sampler.step(key, state)[0], state.position)
        return lax.scan(step, sampler.init(jnp.zeros(17)), jax.random.split(key, 20))[1].mean(0)

    return run, (seed(), normal64(2000, 16, scale=0.3), integers(6, 2000, dtype=f64))


# Differential equations.


@workload("library")
def diffrax_stiff_kvaerno5() -> Workload:
    import diffrax as dx

    def brusselator(t: Tree, y: Tree, b: Tree) -> Tree:
        u, v = y
        diffuse = lambda w: 20 * (jnp.roll(w, 1) - 2 * w + jnp.roll(w, -1))
        return jnp.stack([1 + u * u * v - (b + 1) * u + diffuse(u), b * u - u * u * v + diffuse(v)])

    def run(y0: Tree) -> Tree:
        control = dx.PIDController(rtol=1e-9, atol=1e-9)
        return dx.diffeqsolve(
            dx.ODETerm(brusselator), dx.Kvaerno5(), 0, 10, 1e-3, y0, 1.5, stepsize_controller=control
        ).ys

    return run, (1 + normal64(2, 24, scale=0.1),)


@workload("library")
def diffrax_neural_ode_grad() -> Workload:
    import diffrax as dx
    import equinox as eqx

    weights, rebuild = arrays_of(
        eqx.nn.MLP(4, 4, 64, 2, jax.nn.softplus, dtype=np.float32, key=jax.random.key(0))
    )

    def loss(weights: Tree, y0: Tree, target: Tree) -> Tree:
        term = dx.ODETerm(lambda t, y, field: field(y))
        times = jnp.linspace(0, 1, 8, dtype=np.float32)
        solve = lambda y: (
            dx.diffeqsolve(
                term,
                dx.Tsit5(),
                times[0],
                times[-1],
                np.float32(1 / 32),
                y,
                rebuild(weights),
                saveat=dx.SaveAt(ts=times),
                max_steps=64,
            ).ys
        )
        return ((jax.vmap(solve)(y0) - target) ** 2).mean()

    return lambda *a: flat(jax.grad(loss)(*a)), (weights, normal(32, 4), normal(32, 8, 4))


@workload("library")
def dynamiqs_lindblad() -> Workload:
    import dynamiqs as dq

    dq.set_precision("double")

    def run(drive: Tree) -> Tree:
        a = dq.destroy(48)
        hamiltonian = 0.05 * a.dag() @ a.dag() @ a @ a + drive * (a + a.dag())
        method = dq.method.Tsit5(rtol=1e-9, atol=1e-9)
        times = jnp.linspace(0, 4, 21)
        return dq.mesolve(
            hamiltonian,
            [0.5 * a],
            dq.coherent(48, 1.0),
            times,
            exp_ops=[a],
            method=method,
            progress_meter=False,
        ).expects.real

    return run, (1 + normal64(scale=0.1),)


@workload("library")
def spectral_navier_stokes() -> Workload:
    n = 128
    kx, ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)[None]
    k2 = kx**2 + ky**2
    keep = (abs(kx) < n / 3) & (ky < n / 3)

    def rate(w: Tree) -> Tree:
        stream = w / np.maximum(k2, 1)
        u, v, wx, wy = (jnp.fft.irfft2(1j * f) for f in (ky * stream, -kx * stream, kx * w, ky * w))
        return -jnp.fft.rfft2(u * wx + v * wy) * keep - 1e-3 * k2 * w

    def run(vorticity: Tree) -> Tree:
        midpoint = lambda _, w: w + 0.01 * rate(w + 0.005 * rate(w))
        return jnp.fft.irfft2(lax.fori_loop(0, 30, midpoint, keep * jnp.fft.rfft2(vorticity)))

    return run, (normal64(n, n),)


# Fitting and linear algebra.


@workload("library")
def optimistix_levenberg_marquardt() -> Workload:
    import optimistix as optx

    t = np.linspace(0, 12, 2000)
    peaks = lambda p: (p[0] * jnp.exp(-0.5 * ((t[:, None] - p[1]) / p[2]) ** 2)).sum(1)
    truth = np.stack([np.ones(12), np.arange(12) + 0.5, np.full(12, 0.2)])

    def run(start: Tree, noise: Tree) -> Tree:
        solver = optx.LevenbergMarquardt(rtol=1e-9, atol=1e-9)
        return optx.least_squares(lambda p, y: peaks(p) - y, solver, start, peaks(truth) + noise).value

    return run, (truth + normal64(3, 12, scale=0.04), normal64(2000, scale=1e-3))


@workload("library")
def lineax_tridiagonal() -> Workload:
    import lineax as lx

    def implicit_diffusion(u: Tree, k: Tree) -> Tree:
        operator = lx.TridiagonalLinearOperator(1 + 2 * k, -k[1:], -k[:-1])
        return lax.fori_loop(0, 20, lambda _, u: lx.linear_solve(operator, u).value, u)

    return jax.vmap(implicit_diffusion), (normal64(256, 256), normal64(256, 256) ** 2)


@workload("library")
def sparse_bcoo_cg() -> Workload:
    from jax.experimental import sparse

    n, entries = 20000, 120000

    def run(values: Tree, places: Tree, b: Tree) -> Tree:
        m = sparse.BCOO((values, places), shape=(n, n))
        return jax.scipy.sparse.linalg.cg(lambda x: m.T @ (m @ x) + 4 * x, b, tol=0.0, maxiter=40)[0]

    return run, (normal64(entries), integers(n, entries, 2), normal64(n))


@workload("library")
def tinygp_dense_grad() -> Workload:
    from tinygp import GaussianProcess, kernels

    def loss(p: Tree, t: Tree, y: Tree) -> Tree:
        p = jnp.exp(p)
        kernel = p[0] * kernels.Matern52(p[1]) + p[2] * kernels.ExpSineSquared(p[3], gamma=p[4])
        return -GaussianProcess(kernel, t, diag=p[5]).log_probability(y)

    return jax.value_and_grad(loss), (normal64(6, scale=0.1), normal64(600, scale=5), normal64(600))


@workload("library")
def tinygp_quasiseparable_grad() -> Workload:
    from tinygp import GaussianProcess
    from tinygp.kernels import quasisep

    def loss(p: Tree, t: Tree, y: Tree) -> Tree:
        p = jnp.exp(p)
        kernel = quasisep.SHO(p[0], 2 * p[1], p[2]) + quasisep.Matern32(p[3], p[4])
        return -GaussianProcess(kernel, t, diag=p[5], assume_sorted=True).log_probability(y)

    return jax.value_and_grad(loss), (
        normal64(6, scale=0.1),
        np.sort(normal64(10000, scale=100)),
        normal64(10000),
    )


# Learning.


@workload("library")
def flax_physics_informed_step() -> Workload:
    import optax
    from flax import linen as nn

    net = nn.Sequential([nn.Dense(48), nn.tanh, nn.Dense(48), nn.tanh, nn.Dense(48), nn.tanh, nn.Dense(1)])
    optimiser = optax.adam(1e-3, eps=1e-4)

    def residual(params: Tree, point: Tree) -> Tree:
        u = lambda point: net.apply(params, point)[0]
        slope = jax.grad(u)(point)
        return slope[0] + u(point) * slope[1] - 0.01 * jax.hessian(u)(point)[1, 1]

    def step(params: Tree, points: Tree) -> Tree:
        grads = jax.grad(lambda p: (jax.vmap(residual, (None, 0))(p, points) ** 2).mean())(params)
        return flat(optimiser.update(grads, optimiser.init(params), params)[0])

    shapes = jax.eval_shape(net.init, jax.random.key(0), np.zeros(2, np.float32))
    return step, (jax.tree.map(lambda s: normal(*s.shape, scale=0.2), shapes), normal(4096, 2))


@workload("library")
def e3nn_message_passing_grad() -> Workload:
    import e3nn_jax as e3nn

    irreps = e3nn.Irreps("16x0e + 16x1o + 8x2e")
    mix = e3nn.FunctionalLinear(e3nn.tensor_product(irreps, "0e + 1o + 2e", filter_ir_out=irreps), irreps)
    nodes, edges = 128, 2048

    def energy(positions: Tree, features: Tree, params: Tree, senders: Tree, receivers: Tree) -> Tree:
        harmonics = e3nn.spherical_harmonics("0e + 1o + 2e", positions[receivers] - positions[senders], True)
        messages = e3nn.tensor_product(
            e3nn.IrrepsArray(irreps, features)[senders], harmonics, filter_ir_out=irreps
        )
        summed = e3nn.scatter_sum(messages, dst=receivers, output_size=nodes)
        return (jax.vmap(lambda x: mix(params, x))(summed).array ** 2).mean()

    params = [normal(*path.path_shape) for path in mix.instructions]
    senders = integers(nodes, edges)
    receivers = (senders + 1 + integers(nodes - 1, edges)) % nodes
    return lambda *a: flat(jax.grad(energy, (0, 1))(*a)), (
        normal(nodes, 3),
        normal(nodes, irreps.dim),
        params,
        senders,
        receivers,
    )


# Mechanics.


def quadruped(steps: int) -> Callable[[Tree], Tree]:
    import mujoco
    from mujoco import mjx

    legs = "".join(
        f'<body pos="{x} {y} 0"><joint name="hip{i}" axis="0 0 1"/><geom fromto="0 0 0 {x} {y} 0"/>'
        f'<body pos="{x} {y} 0"><joint name="knee{i}" axis="{-y} {x} 0"/><geom fromto="0 0 0 {x / 2} {y / 2} -.3" contype="1"/>'
        "</body></body>"
        for i, (x, y) in enumerate([(0.2, 0.2), (-0.2, 0.2), (-0.2, -0.2), (0.2, -0.2)])
    )
    motors = "".join(f'<motor joint="{joint}{i}" gear="5"/>' for i in range(4) for joint in ("hip", "knee"))
    model = mjx.put_model(
        mujoco.MjModel.from_xml_string(
            '<mujoco><option timestep=".004" iterations="4" ls_iterations="8"/>'
            '<default><joint range="-30 30" damping="1" armature=".1"/><geom type="capsule" size=".04" contype="0" conaffinity="0"/></default>'
            '<worldbody><geom type="plane" size="5 5 .1" conaffinity="1"/>'
            f'<body pos="0 0 .34"><freejoint/><geom type="sphere" size=".15" contype="1"/>{legs}</body>'
            f"</worldbody><actuator>{motors}</actuator></mujoco>"
        )
    )
    # Constants, so that the program is not tied to the device that built them.
    model, start = jax.tree.map(np.asarray, (model, mjx.make_data(model)))

    def run(control: Tree) -> Tree:
        m, data = jax.tree.map(jnp.asarray, (model, start))
        return lax.fori_loop(0, steps, lambda _, d: mjx.step(m, d), data.replace(ctrl=control)).qpos

    return run


@workload("library")
def mjx_one_body() -> Workload:
    return quadruped(steps=200), (normal64(8, scale=0.3),)


@workload("library")
def jax_md_neighbour_list() -> Workload:
    from jax_md import energy, simulate, space

    side = 10
    box = 1.2 * side
    lattice = 1.2 * (np.indices((side,) * 3).reshape(3, -1).T + 0.5)
    displacement, shift = space.periodic(box)
    finder, potential = energy.lennard_jones_neighbor_list(
        displacement, box, dr_threshold=0.3, capacity_multiplier=1.4
    )
    empty = jax.tree.map(np.asarray, finder.allocate(lattice))
    init, advance = simulate.nve(potential, shift, 2e-3)

    def run(key: Tree, positions: Tree) -> Tree:
        def step(_: Tree, carry: Tree) -> Tree:
            state, near = carry
            near = near.update(state.position)
            return advance(state, neighbor=near), near

        near = jax.tree.map(jnp.asarray, empty).update(positions)
        return lax.fori_loop(0, 20, step, (init(key, positions, kT=1.0, neighbor=near), near))[0].momentum

    return run, (seed(), lattice + normal64(side**3, 3, scale=0.05))
