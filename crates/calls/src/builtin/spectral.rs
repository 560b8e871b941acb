//! `syevd` and `gesdd`. A large matrix is [reduced](reduce) to two bands, which are [divided](super::divide).
//!
//! A small one goes to faer's QR iteration, in double precision whatever its type, which halves the code that faer
//! generates. A matrix that is not finite gives NaN throughout, and an `info` of 1, or LAPACK's -4 for a NaN in `gesdd`.

use super::batch::{cast, for_each};
use super::divide::{Bands, Basis};
use super::field::{Field, largest, view, view_mut};
use super::householder::{self, Reflectors};
use super::signature::{Matrices, Order, expect, letter, updated};
use super::{Loaded, reduce};
use crate::{Call, Parallel, Site};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, ColMut, Par, c64};
use phlox_kernels::FloatMode;
use phlox_shape::ElementType::S32;
use std::cmp::Ordering;
use std::sync::Arc;

/// From this order on, dividing beats the QR iteration.
const LARGE: usize = 32;
/// From this order on, single precision is not widened, since that would double the time.
const NARROW: usize = 128;

/// A column-major copy, brought near 1 by a power of two so that squares stay in range.
pub(super) struct Scaled<W> {
    pub elements: Vec<W>,
    pub scale: f64,
}

impl<W: Field> Scaled<W> {
    pub fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> c64) -> Option<Self> {
        let mut elements = Vec::with_capacity(rows * columns);
        (0..columns).for_each(|j| elements.extend((0..rows).map(|i| W::narrow(element(i, j)))));
        let most = Some(largest(elements.iter().copied())).filter(|most| most.is_finite())?;
        let scale = libm::scalbn(1.0, libm::frexp(most).1.clamp(-1022, 1022));
        elements.iter_mut().for_each(|x| *x = W::narrow(x.widen() * scale.recip()));
        Some(Self { elements, scale })
    }
}

pub(super) fn store<W: Field, T: Field>(to: &mut [T], from: &[W], scale: f64) {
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

/// Values, in order, and then sets of vectors.
type Decomposition<W, const N: usize> = Option<(Vec<f64>, [Vec<W>; N])>;

/// The places of the values in ascending order.
fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}

/// The first `wanted` columns of `Q` times a matrix that has these vectors in its corner, and is the identity elsewhere.
fn turned_back<W: Field>(
    q: Reflectors<W>,
    (basis, order): (&Basis, &[usize]),
    wanted: usize,
    parallel: &dyn Parallel,
) -> Vec<W> {
    let mut vectors = vec![W::ZERO; q.rows * wanted];
    for (j, column) in vectors.chunks_exact_mut(q.rows).enumerate() {
        match order.get(j) {
            Some(&found) => store(column, basis.column(found), 1.0),
            None => column[j] = W::ONE,
        }
    }
    if wanted > 0 {
        q.multiply(false, &mut vectors, parallel);
    }
    vectors
}

fn real_parts<W: Field>(values: &[W]) -> Vec<f64> {
    values.iter().map(|x| x.widen().re).collect()
}

fn small_eigen<W: Field>(a: Vec<W>, n: usize, with_vectors: bool, _: &dyn Parallel) -> Decomposition<W, 1> {
    // faer's complex reciprocal passes through denormals even for numbers near 1.
    let _mode = FloatMode::enter(true);
    let params = SelfAdjointEvdParams { recursion_threshold: usize::MAX, ..Auto::<W>::auto() };
    let wanted = if with_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory = MemBuffer::new(evd::self_adjoint_evd_scratch::<W>(n, wanted, Par::Seq, params.into()));
    let [mut values, mut vectors] = [n, if with_vectors { n * n } else { 0 }].map(|len| vec![W::ZERO; len]);
    let (s, u) = (ColMut::from_slice_mut(&mut values), with_vectors.then(|| view_mut(&mut vectors, n)));
    evd::self_adjoint_evd(
        view(&a, n),
        s.as_diagonal_mut(),
        u,
        Par::Seq,
        MemStack::new(&mut memory),
        params.into(),
    )
    .ok()?;
    Some((real_parts(&values), [vectors]))
}

fn large_eigen<W: Field>(
    mut a: Vec<W>,
    n: usize,
    wants_vectors: bool,
    parallel: &dyn Parallel,
) -> Decomposition<W, 1> {
    let mut taus = vec![W::ZERO; n - 1];
    reduce::tridiagonal(&mut a, n, &mut taus, parallel);
    let [diagonal, beside] =
        [0, 1].map(|row| Vec::from_iter(a[row..].iter().step_by(n + 1).map(|x| x.widen().re)));
    let found = Bands { diagonal: &diagonal, beside: &beside, wants_vectors }.eigen(parallel);
    let (order, q) = (ascending(&found.values), Reflectors { columns: &a, rows: n, first: 1, taus: &taus });
    let vectors = turned_back(q, (&found.right, &order), if wants_vectors { n } else { 0 }, parallel);
    Some((order.iter().map(|&j| found.values[j]).collect(), [vectors]))
}

type Eigen<W> = fn(Vec<W>, usize, bool, &dyn Parallel) -> Decomposition<W, 1>;

fn eigh_in<T: Field, W: Field>(
    eigen: Eigen<W>,
    (a, values): (&mut [T], &mut [T::Part]),
    (lower, with_vectors): (bool, bool),
    parallel: &dyn Parallel,
) -> Option<()> {
    let n = values.len();
    // Only the lower triangle of the copy is read.
    let element = |i: usize, j: usize| match i.cmp(&j) {
        Ordering::Less => c64::ZERO,
        Ordering::Equal => a[i * n + i].widen().re.into(),
        Ordering::Greater => if lower { a[j * n + i] } else { a[i * n + j].conjugate() }.widen(),
    };
    let scaled = Scaled::<W>::new(n, n, element)?;
    if n > 0 {
        let (found, [vectors]) = eigen(scaled.elements, n, with_vectors, parallel)?;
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
        for_each(
            call.context().parallel,
            (a.count, a.cost_ns(50.0)),
            arrays,
            &|_, [x, values, info], parallel| {
                let outcome = order.by_columns(cast::<T>(x), a.rows, |x| {
                    let (arrays, settings) = ((x, cast(values)), (lower, with_vectors));
                    match a.rows {
                        0..LARGE => eigh_in(small_eigen::<T::Wide>, arrays, settings, parallel),
                        LARGE..NARROW => eigh_in(large_eigen::<T::Wide>, arrays, settings, parallel),
                        _ => eigh_in(large_eigen::<T>, arrays, settings, parallel),
                    }
                });
                report::<T>(outcome, info, values, &mut [cast(x)]);
            },
        );
        Ok(())
    }))
}

/// Gives the descending singular values of a matrix that is not wide, `wanted` columns of `U`, and with them `V`. It takes
/// the matrix, its rows and `wanted`.
type Singular<W> = fn(Vec<W>, usize, usize, &dyn Parallel) -> Decomposition<W, 2>;

fn small_singular<W: Field>(a: Vec<W>, rows: usize, wanted: usize, _: &dyn Parallel) -> Decomposition<W, 2> {
    let (_mode, n) = (FloatMode::enter(true), a.len() / rows);
    let params =
        SvdParams { qr_ratio_threshold: f64::INFINITY, recursion_threshold: usize::MAX, ..Auto::<W>::auto() };
    let mode = if wanted > 0 { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
    let mut memory = MemBuffer::new(svd::svd_scratch::<W>(rows, n, mode, mode, Par::Seq, params.into()));
    let [mut values, mut u, mut v] = [n, rows * wanted, n * wanted.min(n)].map(|len| vec![W::ZERO; len]);
    let (left, right) = (wanted > 0).then(|| (view_mut(&mut u, rows), view_mut(&mut v, n))).unzip();
    let (s, stack) = (ColMut::from_slice_mut(&mut values).as_diagonal_mut(), MemStack::new(&mut memory));
    svd::svd(view(&a, rows), s, left, right, Par::Seq, stack, params.into()).ok()?;
    Some((real_parts(&values), [u, v]))
}

fn large_singular<W: Field>(
    mut a: Vec<W>,
    rows: usize,
    wanted: usize,
    parallel: &dyn Parallel,
) -> Decomposition<W, 2> {
    let (n, b) = (a.len() / rows, reduce::bidiagonal(&mut a, rows, parallel));
    let found =
        Bands { diagonal: &b.diagonal, beside: &b.above, wants_vectors: wanted > 0 }.singular(parallel);
    let mut order = ascending(&found.values);
    order.reverse();
    let q = Reflectors { columns: &a, rows, first: 0, taus: &b.left_taus };
    let p = Reflectors { columns: &b.right, rows: n, first: 1, taus: &b.right_taus };
    let u = turned_back(q, (&found.left, &order), wanted, parallel);
    let v = turned_back(p, (&found.right, &order), wanted.min(n), parallel);
    Some((order.iter().map(|&j| found.values[j]).collect(), [u, v]))
}

/// A tall matrix has the values of its `R`, which matrix products find.
fn through_qr<W: Field>(
    singular: Singular<W>,
    mut a: Vec<W>,
    (rows, wanted): (usize, usize),
    parallel: &dyn Parallel,
) -> Decomposition<W, 2> {
    let n = a.len() / rows;
    if rows < 2 * n {
        return singular(a, rows, wanted, parallel);
    }
    let mut taus = vec![W::ZERO; n];
    householder::factor(&mut a, rows, 0, &mut taus, parallel);
    let r = (0..n * n).map(|i| if i % n <= i / n { a[i / n * rows + i % n] } else { W::ZERO }).collect();
    let ((values, [corner, v]), mut u) =
        (singular(r, n, wanted.min(n), parallel)?, vec![W::ZERO; rows * wanted]);
    householder::set_identity(&mut u, rows);
    u.chunks_exact_mut(rows).zip(corner.chunks_exact(n)).for_each(|(to, from)| to[..n].copy_from_slice(from));
    Reflectors { columns: &a, rows, first: 0, taus: &taus }.multiply(false, &mut u, parallel);
    Some((values, [u, v]))
}

/// `mode` is `A` for all vectors, `S` for those of the singular values, and `N` for none.
fn svd_in<T: Field, W: Field>(
    singular: Singular<W>,
    (a, x, mode): (Matrices, &[T], char),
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
    let scaled = Scaled::<W>::new(long, a.diagonal(), element)?;
    let wanted = match mode {
        'A' => long,
        'S' => a.diagonal(),
        _ => 0,
    };
    let (found, [left, right]) = through_qr(singular, scaled.elements, (long, wanted), parallel)?;
    store(values, &found, scaled.scale);
    if wanted == 0 {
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
                let (given, results) = ((a, &*cast::<T>(x), mode), (cast(values), cast(u), cast(vt)));
                let outcome = match a.diagonal() {
                    0..LARGE => svd_in(small_singular::<T::Wide>, given, results, parallel),
                    LARGE..NARROW => svd_in(large_singular::<T::Wide>, given, results, parallel),
                    _ => svd_in(large_singular::<T>, given, results, parallel),
                };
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
