//! `gehrd` and `sytrd`, which give a matrix's Hessenberg or tridiagonal form, and the reflectors that lead to it.

use super::batch::{cast, for_each};
use super::field::Field;
use super::signature::{Matrices, expect, letter, number, updated};
use super::{Loaded, reduce};
use crate::{Call, Site};
use phlox_shape::ElementType::S32;
use phlox_shape::ensure;
use std::sync::Arc;

/// Outside the rows `low` to `high` the matrix must be triangular already, so those reflectors come out as identities.
pub(super) fn hessenberg<T: Field>(site: &Site) -> Loaded {
    let a = Matrices::of(site, 0)?;
    let (n, matrix) = (a.rows, (T::TYPE, &[a.rows, a.rows][..]));
    expect(site, &[matrix], &[matrix, (T::TYPE, &[n.saturating_sub(1)]), (S32, &[])])?;
    let (low, high) = (number(site, "low")?, number(site, "high")?);
    ensure!(low >= 1 && low.min(n) <= high && high <= n, "rows {low} to {high} are not among {n}");
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [updated(call, 0)?, call.result_bytes(1)?];
        call.result_bytes(2)?.fill(0);
        for_each(call.context().parallel, (a.count, a.cost_ns(10.0)), arrays, &|_, [x, taus], parallel| {
            reduce::hessenberg::<T>(cast(x), n, cast(taus), parallel);
        });
        Ok(())
    }))
}

pub(super) fn tridiagonal<T: Field>(site: &Site) -> Loaded {
    let (a, upper) = (Matrices::of(site, 0)?, letter(site, "uplo", "LU")? == 'U');
    let (n, matrix, real) = (a.rows, (T::TYPE, &[a.rows, a.rows][..]), T::TYPE.real());
    let band = [n.saturating_sub(1)];
    expect(site, &[matrix], &[matrix, (real, &[n]), (real, &band), (T::TYPE, &band), (S32, &[])])?;
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [updated(call, 0)?, call.result_bytes(1)?, call.result_bytes(2)?, call.result_bytes(3)?];
        call.result_bytes(4)?.fill(0);
        for_each(
            call.context().parallel,
            (a.count, a.cost_ns(6.0)),
            arrays,
            &|_, [x, d, e, taus], parallel| {
                let (x, taus) = (cast::<T>(x), cast::<T>(taus));
                // Read backwards, the upper triangle is the lower one.
                if upper {
                    x.reverse();
                }
                reduce::tridiagonal(x, n, taus, parallel);
                if upper {
                    x.reverse();
                    taus.reverse();
                }
                for (band, start) in [(d, 0), (e, if upper { n } else { 1 })] {
                    let elements = x[start..].iter().step_by(n + 1);
                    cast::<T::Part>(band)
                        .iter_mut()
                        .zip(elements)
                        .for_each(|(to, x)| *to = Field::narrow(x.widen()));
                }
            },
        );
        Ok(())
    }))
}
