//! The targets that every registry has.

mod batch;
mod check;
mod divide;
mod eig;
mod field;
mod forms;
mod householder;
mod lanes;
mod lu;
mod math;
mod qr;
mod reduce;
mod schur;
mod secular;
mod signature;
mod spectral;
mod sweep;
mod triangular;
mod tridiagonal;

use crate::{Handler, Site};
use field::Field;
use phlox_shape::{Complex, ElementType, Error, Result};
use signature::Order;
use std::sync::Arc;

type Loaded = Result<Arc<dyn Handler>>;
type Loader = fn(&Site) -> Loaded;

const PERTURBED: &str = "tridiagonal_solve_perturbed_ffi";

pub(crate) fn find(name: &str) -> Option<Loader> {
    match name {
        "check.expect_eq" => Some(|site| check::load(site, 0.0)),
        "check.eq" | "check.expect_almost_eq" => Some(|site| check::load(site, check::TOLERANCE)),
        "cpu_lgamma_ffi" => Some(|site| math::load(site, libm::lgamma)),
        "cpu_digamma_ffi" => Some(|site| math::load(site, phlox_shape::digamma)),
        "Qr" | "Eigh" | "ProductOfElementaryHouseholderReflectors" | PERTURBED => {
            Some(|site| match site.operands().first().map(|x| x.ty()) {
                Some(ElementType::F32) => xla::<f32>(site),
                Some(ElementType::F64) => xla::<f64>(site),
                Some(ElementType::C64) => xla::<Complex<f32>>(site),
                Some(ElementType::C128) => xla::<Complex<f64>>(site),
                _ => Err(Error::unimplemented("the matrix must be of type f32, f64, c64 or c128")),
            })
        }
        _ => match name.strip_prefix("lapack_")?.strip_suffix("_ffi")?.split_at_checked(1)? {
            ("s", routine) => lapack::<f32>(routine),
            ("d", routine) => lapack::<f64>(routine),
            ("c", routine) => lapack::<Complex<f32>>(routine),
            ("z", routine) => lapack::<Complex<f64>>(routine),
            _ => None,
        },
    }
}

/// jaxlib's wrappers of LAPACK, whose matrices are column-major.
fn lapack<T: Field>(routine: &str) -> Option<Loader>
where
    Complex<T::Part>: Field,
{
    Some(match (routine, T::TYPE.is_complex()) {
        ("potrf", _) => triangular::cholesky::<T>,
        ("trsm", _) => triangular::solve::<T>,
        ("getrf", _) => lu::load::<T>,
        ("geqrf", _) => |site| qr::factor::<T>(site, Order::Columns),
        ("orgqr", false) | ("ungqr", true) => |site| qr::product::<T>(site, Order::Columns),
        ("syevd", false) | ("heevd", true) => |site| spectral::eigh::<T>(site, Order::Columns),
        ("gesdd" | "gesvd", _) => spectral::svd::<T>,
        ("geqp3", _) => qr::pivoted::<T>,
        ("ormqr", false) | ("unmqr", true) => qr::multiply::<T>,
        ("gehrd", _) => forms::hessenberg::<T>,
        ("sytrd", false) | ("hetrd", true) => forms::tridiagonal::<T>,
        ("gees", _) => schur::load::<T>,
        ("geev", _) => eig::load::<T>,
        ("gtsv", _) => tridiagonal::solve::<T>,
        _ => return None,
    })
}

/// The names that leave the type to the operands. XLA's own are for row-major matrices.
fn xla<T: Field>(site: &Site) -> Loaded {
    match site.target() {
        PERTURBED => tridiagonal::solve_perturbed::<T>(site),
        "Qr" => qr::factor::<T>(site, Order::Rows),
        "Eigh" => spectral::eigh::<T>(site, Order::Rows),
        _ => qr::product::<T>(site, Order::Rows),
    }
}
