//! Checks a site against what a routine takes and gives, so that the routine can trust its sizes.

use crate::{Attribute, Call, Site};
use phlox_shape::{ArrayShape, ElementType, Error, Result, Shape, ensure};

/// The dimensions of a batch of matrices.
#[derive(Clone, Copy)]
pub(super) struct Matrices {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Matrices {
    pub fn of(site: &Site, operand: usize) -> Result<Self> {
        let Some([batch @ .., rows, columns]) = site.operands().get(operand).map(ArrayShape::dims) else {
            return Err(Error::invalid(format!("operand {operand} must be a matrix, or a batch of them")));
        };
        ensure!(i32::try_from(*rows.max(columns)).is_ok(), "a dimension of operand {operand} overflows s32");
        Ok(Self { count: batch.iter().product(), rows: *rows, columns: *columns })
    }

    pub fn diagonal(self) -> usize {
        self.rows.min(self.columns)
    }

    /// A rough time for one factorisation, which takes `weight` times the work of LU.
    pub fn cost_ns(self, weight: f64) -> f64 {
        weight * (10.0 + (self.rows * self.columns) as f64 * (1.0 + 0.03 * self.diagonal() as f64))
    }
}

/// An element type, and the dimensions that follow the batch's.
pub(super) type Batched<'a> = (ElementType, &'a [usize]);

/// Checks the operands and the results. The first operand, a matrix, gives the batch dimensions.
pub(super) fn expect(site: &Site, operands: &[Batched], results: &[Batched]) -> Result<()> {
    expect_in_batch(site, 0, operands, results)
}

/// The same, where the matrix is the operand with this number.
pub(super) fn expect_in_batch(
    site: &Site,
    matrix: usize,
    operands: &[Batched],
    results: &[Batched],
) -> Result<()> {
    let batch = site.operands().get(matrix).map_or(&[][..], |x| &x.dims()[..x.rank().saturating_sub(2)]);
    for (what, found, wanted) in
        [("operands", site.operands(), operands), ("results", site.results(), results)]
    {
        let wanted = Shape::tuple(wanted.iter().map(|&(ty, dims)| Shape::array(ty, [batch, dims].concat())));
        let found = Shape::tuple(found.iter().cloned().map(Shape::Array));
        ensure!(found.compatible(&wanted), "the {what} must be {wanted}, but are {found}");
    }
    Ok(())
}

/// One of LAPACK's settings, which are letters.
pub(super) fn letter(site: &Site, name: &str, choices: &str) -> Result<char> {
    let letter = match site.attributes()?.get(name) {
        Some(Attribute::Scalar(code)) => u8::try_from(code.bits(0)).ok().map(char::from),
        _ => None,
    };
    let wrong =
        || Error::invalid(format!("the attribute `{name}` must be the code of a letter of {choices}"));
    letter.filter(|&letter| choices.contains(letter)).ok_or_else(wrong)
}

/// A setting that is a count or a truth value.
pub(super) fn number(site: &Site, name: &str) -> Result<usize> {
    match site.attributes()?.get(name) {
        Some(Attribute::Scalar(value)) if !value.shape().ty().real().is_float() => Ok(value.bits(0) as usize),
        _ => Err(Error::invalid(format!("the attribute `{name}` must be an integer or a truth value"))),
    }
}

/// The first result, starting as a copy of `operand` unless the two are one array.
pub(super) fn updated<'a>(call: &mut Call<'a>, operand: usize) -> Result<&'a mut [u8]> {
    call.result_from(0, operand)
}

/// Which elements of a call's matrices are neighbours in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Columns,
    Rows,
}

impl Order {
    /// Lends `work` a matrix in column-major order.
    pub fn by_columns<T: Copy, R>(self, a: &mut [T], rows: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
        if self == Self::Columns || a.is_empty() {
            return work(a);
        }
        let columns = a.len() / rows;
        let mut copy: Vec<T> = (0..a.len()).map(|i| a[i % rows * columns + i / rows]).collect();
        let result = work(&mut copy);
        a.iter_mut().enumerate().for_each(|(i, x)| *x = copy[i % columns * rows + i / columns]);
        result
    }
}
