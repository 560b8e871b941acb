//! The `scan` op.

use crate::function::{added, results};
use crate::{complex::C, evaluator::Evaluator, movement};
use phlox_hlo::{InstrId, Op, Scan};
use phlox_shape::{Array, Literal, Result, Scalar, Shape};

/// A carry to which each trip adds an input. As in a reduction, its sums are not rounded along the way.
struct RunningSum {
    input: usize,
    /// The body's results that are this sum.
    places: Vec<usize>,
    sums: Vec<C>,
}

impl RunningSum {
    fn find(evaluator: &Evaluator, scan: &Scan, operands: &[&Literal], carry: usize) -> Option<Self> {
        let (body, inputs) = (&evaluator.module[scan.body], operands.len() - scan.carries);
        let results = results(body);
        let next = *results.get(results.len().checked_sub(scan.carries)? + carry)?;
        let ((ty, [input, other]), start) = (added(body, next)?, operands[inputs + carry].as_array().ok()?);
        (scan.associative != Some(false) && input < inputs && other == inputs + carry).then(|| Self {
            input,
            places: (0..results.len()).filter(|&k| results[k] == next).collect(),
            sums: (0..start.shape().elements())
                .map(|i| evaluator.mode.read(ty, start.bits(i)).to_complex())
                .collect(),
        })
    }

    /// All the carries, if the scan does nothing but sum them. Otherwise each trip's rounding is part of the result.
    fn all(evaluator: &Evaluator, scan: &Scan, operands: &[&Literal]) -> Option<Vec<Self>> {
        let (body, inputs) = (&evaluator.module[scan.body], operands.len() - scan.carries);
        let sums = (0..scan.carries)
            .map(|k| Self::find(evaluator, scan, operands, k))
            .collect::<Option<Vec<_>>>()?;
        let is_carry = |(k, id): (usize, InstrId)| {
            matches!(body[id].op, Op::Parameter(number) if number >= inputs)
                || sums.iter().any(|sum| sum.places.contains(&k))
        };
        results(body).into_iter().enumerate().all(is_carry).then_some(sums)
    }

    fn add(&mut self, evaluator: &Evaluator, arguments: &[Literal], results: &mut [Literal]) -> Result<()> {
        let (terms, mode) = (arguments[self.input].as_array()?, evaluator.mode);
        let (ty, dims) = (terms.shape().ty(), terms.shape().dims());
        self.sums
            .iter_mut()
            .enumerate()
            .for_each(|(i, sum)| *sum += mode.read(ty, terms.bits(i)).to_complex());
        let rounded = Array::from_fn(ty, dims, |i| mode.write(ty, Scalar::Complex(self.sums[i])))?;
        self.places.iter().for_each(|&k| results[k] = rounded.clone().into());
        Ok(())
    }
}

#[inline(never)]
pub(crate) fn scan(
    evaluator: &Evaluator,
    scan: &Scan,
    operands: &[&Literal],
    shape: &Shape,
) -> Result<Literal> {
    let (inputs, carries) = operands.split_at(operands.len() - scan.carries);
    let mut carries: Vec<_> = carries.iter().copied().cloned().collect();
    let mut sums = RunningSum::all(evaluator, scan, operands).unwrap_or_default();
    let length = inputs[0].as_array()?.shape().dims()[scan.dim];
    let mut outputs = Vec::new();
    for trip in 0..length {
        evaluator.charge(1)?;
        let at = if scan.reverse { length - 1 - trip } else { trip };
        let slice = |x: &&Literal| Ok(movement::layer(x.as_array()?, scan.dim, at)?.into());
        let arguments =
            inputs.iter().map(slice).chain(carries.drain(..).map(Ok)).collect::<Result<Vec<_>>>()?;
        let mut results = match evaluator.run(scan.body, &arguments)? {
            Literal::Tuple(results) => results,
            result => vec![result],
        };
        sums.iter_mut().try_for_each(|sum| sum.add(evaluator, &arguments, &mut results))?;
        carries = results.split_off(results.len() - scan.carries);
        outputs.push(results);
    }
    if scan.reverse {
        outputs.reverse();
    }
    let shapes = shape.as_tuple().unwrap_or(std::slice::from_ref(shape));
    let mut results = Vec::new();
    for (k, shape) in shapes[..shapes.len() - scan.carries].iter().enumerate() {
        let layers = outputs.iter().map(|trip| trip[k].as_array()).collect::<Result<Vec<_>>>()?;
        results.push(movement::stack(&layers, scan.dim, shape.as_array()?)?.into());
    }
    results.extend(carries);
    Ok(if shape.is_tuple() { Literal::Tuple(results) } else { results.remove(0) })
}
