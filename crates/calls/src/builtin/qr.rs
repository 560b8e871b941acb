//! `geqrf` and `geqp3`, which factor a matrix into `R` and reflectors, `orgqr`, which multiplies those out, and
//! `ormqr`, which multiplies by them.

use super::batch::{cast, for_each};
use super::field::{Field, vectorised};
use super::householder::Reflectors;
use super::signature::{Matrices, Order, expect, number, updated};
use super::{Loaded, householder};
use crate::{Call, Site};
use phlox_shape::ElementType::S32;
use phlox_shape::ensure;
use std::sync::Arc;

pub(super) fn factor<T: Field>(site: &Site, order: Order) -> Loaded {
    let a = Matrices::of(site, 0)?;
    let matrix = (T::TYPE, &[a.rows, a.columns][..]);
    expect(site, &[matrix], &[matrix, (T::TYPE, &[a.diagonal()])])?;
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [updated(call, 0)?, call.result_bytes(1)?];
        for_each(call.context().parallel, (a.count, a.cost_ns(4.0)), arrays, &|_, [x, taus], parallel| {
            order.by_columns(cast(x), a.rows, |x| {
                householder::factor::<T>(x, a.rows, 0, cast(taus), parallel)
            });
        });
        Ok(())
    }))
}

pub(super) fn product<T: Field>(site: &Site, order: Order) -> Loaded {
    let (a, count) =
        (Matrices::of(site, 0)?, site.operands().get(1).and_then(|x| x.dims().last()).map_or(0, |&k| k));
    let matrix = (T::TYPE, &[a.rows, a.columns][..]);
    expect(site, &[matrix, (T::TYPE, &[count])], &[matrix])?;
    ensure!(
        count <= a.columns && a.columns <= a.rows,
        "{count} reflectors cannot make {} columns of {} rows",
        a.columns,
        a.rows
    );
    Ok(Arc::new(move |call: &mut Call| {
        let (arrays, taus) = ([updated(call, 0)?], call.operand::<T>(1)?);
        for_each(call.context().parallel, (a.count, a.cost_ns(4.0)), arrays, &|i, [x], parallel| {
            order.by_columns(cast::<T>(x), a.rows, |q| {
                let factored = q[..count * a.rows].to_vec();
                let taus = &taus[i * count..][..count];
                Reflectors { columns: &factored, rows: a.rows, first: 0, taus }.expand(q, parallel);
            });
        });
        Ok(())
    }))
}

/// The adjoint of a column-major matrix.
fn adjoint<T: Field>(a: &[T], rows: usize) -> Vec<T> {
    (0..rows).flat_map(|i| a[i..].iter().step_by(rows).map(|x| x.conjugate())).collect()
}

pub(super) fn multiply<T: Field>(site: &Site) -> Loaded {
    let (a, c) = (Matrices::of(site, 0)?, Matrices::of(site, 2)?);
    let (count, target) =
        (site.operands()[1].dims().last().map_or(0, |&k| k), (T::TYPE, &[c.rows, c.columns][..]));
    let (left, is_adjoint) = (number(site, "left")? != 0, number(site, "transpose")? != 0);
    let rows = if left { c.rows } else { c.columns };
    expect(site, &[(T::TYPE, &[rows, a.columns]), (T::TYPE, &[count]), target], &[target])?;
    ensure!(count <= a.diagonal(), "a matrix of {rows} by {} cannot hold {count} reflectors", a.columns);
    Ok(Arc::new(move |call: &mut Call| {
        let (all, taus, size) = (call.operand::<T>(0)?, call.operand::<T>(1)?, rows * a.columns);
        for_each(
            call.context().parallel,
            (c.count, c.cost_ns(4.0)),
            [updated(call, 2)?],
            &|i, [x], parallel| {
                let q = Reflectors {
                    columns: &all[i * size..][..size],
                    rows,
                    first: 0,
                    taus: &taus[i * count..][..count],
                };
                if left {
                    return q.multiply(is_adjoint, cast(x), parallel);
                }
                let mut turned = adjoint::<T>(cast(x), c.rows);
                q.multiply(!is_adjoint, &mut turned, parallel);
                cast(x).copy_from_slice(&adjoint(&turned, c.columns));
            },
        );
        Ok(())
    }))
}

/// Each step takes the column with the most left in it, once those that `places` marks have been taken in order.
fn factor_pivoting<T: Field>(a: &mut [T], rows: usize, places: &mut [i32], taus: &mut [T]) {
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|&j| places[j] == 0);
    let fixed = places.iter().filter(|&&mark| mark != 0).count();
    if fixed > 0 {
        a.copy_from_slice(&Vec::from_iter(order.iter().map(|&j| &a[j * rows..][..rows])).concat());
    }
    places.iter_mut().zip(order).for_each(|(place, j)| *place = j as i32 + 1);
    // Each column's norm, and what that was when it was last computed rather than updated.
    let mut norms: Vec<_> =
        a.chunks_exact(rows.max(1)).map(|column| [householder::norm(column); 2]).collect();
    let trusted = if size_of::<T::Part>() == 4 { f32::EPSILON.into() } else { f64::EPSILON }.sqrt();
    for (k, tau) in taus.iter_mut().enumerate() {
        let candidates = k..if k < fixed { k + 1 } else { norms.len() };
        let best = candidates.fold(k, |best, j| if norms[j][0] > norms[best][0] { j } else { best });
        (0..rows).for_each(|i| a.swap(k * rows + i, best * rows + i));
        places.swap(k, best);
        norms.swap(k, best);
        let (column, later) = a[k * rows..].split_at_mut(rows);
        let (head, tail) = column[k..].split_at_mut(1);
        *tau = householder::make(&mut head[0], tail);
        vectorised(
            #[inline(always)]
            || householder::apply(tail, tau.conjugate(), k, later),
        );
        for (column, [norm, exact]) in
            later.chunks_exact(rows).zip(&mut norms[k + 1..]).filter(|x| x.1[0] > 0.0)
        {
            *norm *= (1.0 - (column[k].widen() / *norm).norm_sqr()).max(0.0).sqrt();
            if (*norm / *exact).powi(2) <= trusted {
                [*norm, *exact] = [householder::norm(&column[k + 1..]); 2];
            }
        }
    }
}

pub(super) fn pivoted<T: Field>(site: &Site) -> Loaded {
    let a = Matrices::of(site, 0)?;
    let all = [(T::TYPE, &[a.rows, a.columns][..]), (S32, &[a.columns]), (T::TYPE, &[a.diagonal()])];
    expect(site, &all[..2], &all)?;
    Ok(Arc::new(move |call: &mut Call| {
        let arrays = [updated(call, 0)?, call.result_from(1, 1)?, call.result_bytes(2)?];
        for_each(call.context().parallel, (a.count, a.cost_ns(8.0)), arrays, &|_, [x, places, taus], _| {
            factor_pivoting::<T>(cast(x), a.rows, cast(places), cast(taus));
        });
        Ok(())
    }))
}
