//! `syevd` and `gesdd`, through faer.
//!
//! They work in double precision whatever the type, which halves the code that faer generates. A matrix that is
//! not finite gives NaN throughout, and an `info` of 1, or LAPACK's -4 for a NaN in `gesdd`.

use super::batch::{cast, for_each};
use super::field::{Field, largest, product, view, view_mut};
use super::signature::{Matrices, Order, expect, letter, updated};
use super::{Loaded, householder};
use crate::{Call, Parallel, Site};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, ColMut, Par, c64};
use phlox_kernels::FloatMode;
use phlox_shape::ElementType::S32;
use std::sync::Arc;

/// A column-major copy in double precision, brought near 1 by a power of two so that squares stay in range.
struct Scaled<W> {
    elements: Vec<W>,
    scale: f64,
}

impl<W: Field> Scaled<W> {
    fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> c64) -> Option<Self> {
        let mut elements = Vec::with_capacity(rows * columns);
        (0..columns).for_each(|j| elements.extend((0..rows).map(|i| W::narrow(element(i, j)))));
        let most = Some(largest(elements.iter().copied())).filter(|most| most.is_finite())?;
        let scale = libm::scalbn(1.0, libm::frexp(most).1.clamp(-1022, 1022));
        elements.iter_mut().for_each(|x| *x = W::narrow(x.widen() * scale.recip()));
        Some(Self { elements, scale })
    }
}

fn store<W: Field, T: Field>(to: &mut [T], from: &[W], scale: f64) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = T::narrow(from.widen() * scale));
}

/// Reports the outcome in `info`, if the call has one, and spoils the results of a failure.
fn report<T: Field>(outcome: Option<()>, info: &mut [u8], values: &mut [u8], vectors: &mut [&mut [T]]) {
    let nan = c64::new(f64::NAN, f64::NAN);
    cast(info).fill(i32::from(outcome.is_none()));
    if outcome.is_none() {
        cast(values).fill(T::Part::narrow(nan));
        vectors.iter_mut().for_each(|vectors| vectors.fill(T::narrow(nan)));
    }
}

/// Whether `a v = u diag(values)` with orthonormal `u` and `v`, judged by what they do to one vector.
fn holds<W: Field>(a: &[W], values: &[W], u: &[W], v: &[W]) -> bool {
    let (n, rows) = (values.len(), a.len() / values.len());
    let (a, u, v) = (view(a, rows), view(&u[..rows * n], rows), view(v, n));
    let times = |matrix, adjoint, x: &[W]| product(matrix, adjoint, view(x, x.len()));
    let close = |x: &[W], y: &[W], scale: f64| {
        largest(x.iter().zip(y).map(|(&x, &y)| x - y)) <= 8.0 * rows as f64 * f64::EPSILON * scale
    };
    let probe: Vec<_> =
        (1..=n).map(|i| W::narrow((0.5 + (i as f64 * std::f64::consts::E).fract()).into())).collect();
    let scaled: Vec<_> = probe.iter().zip(values).map(|(&x, &value)| x * value).collect();
    close(
        &times(a, false, &times(v, false, &probe)),
        &times(u, false, &scaled),
        largest(values.iter().copied()),
    ) && [u, v].into_iter().all(|q| close(&times(q, true, &times(q, false, &probe)), &probe, 1.0))
}

/// `attempt` gives values and then vectors, and divides and conquers from the order that it is told. That is
/// fast, but in faer it loses most digits on a few sparse matrices. So its answer is checked, which takes the
/// vectors, and the QR iteration is used otherwise.
fn robustly<W: Field, const N: usize>(
    a: &[W],
    divide_from: Option<usize>,
    attempt: impl Fn(usize) -> Option<[Vec<W>; N]>,
) -> Option<[Vec<W>; N]> {
    // faer's complex reciprocal passes through denormals even for numbers near 1.
    let _mode = FloatMode::enter(true);
    let divided =
        divide_from.and_then(&attempt).filter(|found| holds(a, &found[0], &found[1], &found[N - 1]));
    divided.or_else(|| attempt(usize::MAX))
}

/// The ascending eigenvalues, and the eigenvectors or nothing.
fn eigen<W: Field>(a: &[W], n: usize, with_vectors: bool) -> Option<[Vec<W>; 2]> {
    let usual = <SelfAdjointEvdParams as Auto<W>>::auto();
    let divide_from = Some(usual.recursion_threshold).filter(|&order| with_vectors && n >= order);
    robustly(a, divide_from, |recursion_threshold| {
        let params = SelfAdjointEvdParams { recursion_threshold, ..usual };
        let wanted = if with_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        let mut memory =
            MemBuffer::new(evd::self_adjoint_evd_scratch::<W>(n, wanted, Par::Seq, params.into()));
        let [mut values, mut vectors] =
            [n, if with_vectors { n * n } else { 0 }].map(|len| vec![W::ZERO; len]);
        let (s, u) = (ColMut::from_slice_mut(&mut values), with_vectors.then(|| view_mut(&mut vectors, n)));
        evd::self_adjoint_evd(
            view(a, n),
            s.as_diagonal_mut(),
            u,
            Par::Seq,
            MemStack::new(&mut memory),
            params.into(),
        )
        .ok()?;
        Some([values, vectors])
    })
}

fn eigh_one<T: Field>(a: &mut [T], values: &mut [T::Part], lower: bool, with_vectors: bool) -> Option<()> {
    let n = values.len();
    let element = |i: usize, j: usize| match i == j {
        true => a[i * n + i].widen().re.into(),
        false => if (i > j) == lower { a[j * n + i] } else { a[i * n + j].conjugate() }.widen(),
    };
    let scaled = Scaled::<T::Wide>::new(n, n, element)?;
    if n > 0 {
        let [found, vectors] = eigen(&scaled.elements, n, with_vectors)?;
        store(values, &found, scaled.scale);
        store(a, &vectors, 1.0);
    }
    Some(())
}

pub(super) fn eigh<T: Field>(site: &Site, order: Order) -> Loaded {
    let (a, is_lapack) = (Matrices::of(site, 0)?, order == Order::Columns);
    let matrix = (T::TYPE, &[a.rows, a.rows][..]);
    expect(
        site,
        &[matrix],
        &[matrix, (T::TYPE.real(), &[a.rows]), (S32, &[])][..2 + usize::from(is_lapack)],
    )?;
    let (lower, with_vectors) = match is_lapack {
        true => (letter(site, "uplo", "LU")? == 'L', letter(site, "mode", "NV")? == 'V'),
        // XLA's settings are a list, of which the rest only tune its iteration.
        false => (!site.backend_config().starts_with(b"0"), true),
    };
    Ok(Arc::new(move |call: &mut Call| {
        let info = if is_lapack { call.result_bytes(2)? } else { &mut [] };
        let arrays = [updated(call, 0)?, call.result_bytes(1)?, info];
        for_each(call.context().parallel, (a.count, a.cost_ns(50.0)), arrays, &|_, [x, values, info], _| {
            let outcome =
                order.by_columns(cast::<T>(x), a.rows, |x| eigh_one(x, cast(values), lower, with_vectors));
            report::<T>(outcome, info, values, &mut [cast(x)]);
        });
        Ok(())
    }))
}

/// The descending singular values of a matrix that is not wide, `wanted` columns of `U`, and with them `V`.
fn singular<W: Field>(
    mut a: Vec<W>,
    rows: usize,
    wanted: usize,
    parallel: &dyn Parallel,
) -> Option<[Vec<W>; 3]> {
    let n = a.len() / rows;
    if rows >= 2 * n {
        let mut taus = vec![W::ZERO; n];
        householder::factor(&mut a, rows, 0, &mut taus, parallel);
        let r = (0..n * n).map(|i| if i % n <= i / n { a[i / n * rows + i % n] } else { W::ZERO }).collect();
        let ([values, corner, v], mut u) =
            (singular(r, n, wanted.min(n), parallel)?, vec![W::ZERO; rows * wanted]);
        householder::set_identity(&mut u, rows);
        u.chunks_exact_mut(rows)
            .zip(corner.chunks_exact(n))
            .for_each(|(to, from)| to[..n].copy_from_slice(from));
        householder::multiply((&a, &taus), rows, &mut u, false, parallel);
        return Some([values, u, v]);
    }
    let usual = SvdParams { qr_ratio_threshold: f64::INFINITY, ..Auto::<W>::auto() };
    let divide_from = Some(usual.recursion_threshold).filter(|&order| wanted > 0 && n >= order);
    robustly(&a, divide_from, |recursion_threshold| {
        let params = SvdParams { recursion_threshold, ..usual };
        let mode = if wanted > 0 { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
        let mut memory = MemBuffer::new(svd::svd_scratch::<W>(rows, n, mode, mode, Par::Seq, params.into()));
        let [mut values, mut u, mut v] = [n, rows * wanted, n * wanted.min(n)].map(|len| vec![W::ZERO; len]);
        let (left, right) = (wanted > 0).then(|| (view_mut(&mut u, rows), view_mut(&mut v, n))).unzip();
        let (s, stack) = (ColMut::from_slice_mut(&mut values).as_diagonal_mut(), MemStack::new(&mut memory));
        svd::svd(view(&a, rows), s, left, right, Par::Seq, stack, params.into()).ok()?;
        Some([values, u, v])
    })
}

/// `mode` is `A` for all vectors, `S` for those of the singular values, and `N` for none.
fn svd_one<T: Field>(
    (a, x): (Matrices, &[T]),
    mode: char,
    (values, u, vt): (&mut [T::Part], &mut [T], &mut [T]),
    parallel: &dyn Parallel,
) -> Option<()> {
    if a.diagonal() == 0 {
        householder::set_identity(u, a.rows);
        householder::set_identity(vt, a.columns);
        return Some(());
    }
    let (wide, long) = (a.rows < a.columns, a.rows.max(a.columns));
    let element =
        |i: usize, j: usize| if wide { x[i * a.rows + j].conjugate() } else { x[j * a.rows + i] }.widen();
    let scaled = Scaled::<T::Wide>::new(long, a.diagonal(), element)?;
    let wanted = match mode {
        'A' => long,
        'S' => a.diagonal(),
        _ => 0,
    };
    let [found, left, right] = singular(scaled.elements, long, wanted, parallel)?;
    store(values, &found, scaled.scale);
    if wanted == 0 {
        u.fill(T::ZERO);
        vt.fill(T::ZERO);
        return Some(());
    }
    let (left, right) = if wide { (right, left) } else { (left, right) };
    store(u, &left, 1.0);
    for (j, column) in vt.chunks_exact_mut(right.len() / a.columns).enumerate() {
        column
            .iter_mut()
            .enumerate()
            .for_each(|(i, to)| *to = T::narrow(right[i * a.columns + j].widen().conj()));
    }
    Some(())
}

pub(super) fn svd<T: Field>(site: &Site) -> Loaded {
    let (a, mode) = (Matrices::of(site, 0)?, letter(site, "mode", "ASN")?);
    // Without vectors, their arrays may have either shape.
    let is_full = |k: usize| {
        site.results().get(k).is_some_and(|x| x.dims().ends_with(&[[a.rows, a.columns][k - 2]; 2]))
    };
    let full = mode == 'A' || mode == 'N' && is_full(2) && is_full(3);
    let (left, right) = if full { (a.rows, a.columns) } else { (a.diagonal(), a.diagonal()) };
    let (matrix, values) = ((T::TYPE, &[a.rows, a.columns][..]), (T::TYPE.real(), &[a.diagonal()][..]));
    expect(
        site,
        &[matrix],
        &[matrix, values, (T::TYPE, &[a.rows, left]), (T::TYPE, &[right, a.columns]), (S32, &[])],
    )?;
    let checks_for_nan = site.target().contains("gesdd");
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [
            updated(call, 0)?,
            call.result_bytes(1)?,
            call.result_bytes(2)?,
            call.result_bytes(3)?,
            call.result_bytes(4)?,
        ];
        for_each(
            call.context().parallel,
            (a.count, a.cost_ns(100.0)),
            arrays,
            &|_, [x, values, u, vt, info], parallel| {
                let outcome = svd_one::<T>((a, cast(x)), mode, (cast(values), cast(u), cast(vt)), parallel);
                report::<T>(outcome, info, values, &mut [cast(u), cast(vt)]);
                if outcome.is_none() && checks_for_nan && cast::<T>(x).iter().any(|x| x.widen().is_nan()) {
                    // The matrix is its fourth argument.
                    cast(info).fill(-4i32);
                }
            },
        );
        Ok(())
    }))
}
