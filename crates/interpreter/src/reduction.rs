//! Ops that apply a computation across elements.

use crate::arrays::{Bits, filled, for_each_index, offset, variadic};
use crate::{complex::C, element::Mode, evaluator::Evaluator, function::Function};
use phlox_hlo::{ComputationId, WindowDim};
use phlox_shape::{Array, ElementType, Literal, Result, Scalar, Shape};

/// One running reduction for each element of a result.
struct Accumulators<'a> {
    inputs: &'a [&'a Array],
    mode: Mode,
    /// For each input that is summed, its type and its sums, which are not rounded until the end.
    sums: Vec<Option<(ElementType, Vec<C>)>>,
    reducer: Function<'a>,
    /// What the reducer gives. It is empty if all are sums.
    results: Vec<Bits>,
    arguments: Vec<Bits>,
}

impl<'a> Accumulators<'a> {
    /// `x` is the inputs and then their initial values.
    fn new(
        evaluator: &'a Evaluator,
        x: &'a [&'a Array],
        reducer: ComputationId,
        count: usize,
    ) -> Result<Self> {
        let ((inputs, initial), mode) = (x.split_at(x.len() / 2), evaluator.mode);
        let (reducer, mut sums) = (Function::new(evaluator, reducer), vec![None; inputs.len()]);
        for ((sums, ty), initial) in sums.iter_mut().zip(reducer.sum_types()).zip(initial) {
            if let Some(ty) = ty {
                *sums = Some((ty, filled(mode.read(ty, initial.bits(0)).to_complex(), count)?));
            }
        }
        let general = sums.iter().any(Option::is_none);
        let mut results = filled(0, if general { count.saturating_mul(inputs.len()) } else { 0 })?;
        results.iter_mut().zip(initial.iter().cycle()).for_each(|(result, x)| *result = x.bits(0));
        Ok(Self { inputs, mode, sums, reducer, results, arguments: vec![0; x.len()] })
    }

    /// Adds the inputs' element number `from` to result number `to`.
    fn add(&mut self, to: usize, from: usize) -> Result<()> {
        for (sums, input) in self.sums.iter_mut().zip(self.inputs) {
            if let Some((ty, sums)) = sums {
                sums[to] += self.mode.read(*ty, input.bits(from)).to_complex();
            }
        }
        if !self.results.is_empty() {
            let count = self.inputs.len();
            let results = &mut self.results[to * count..][..count];
            for (k, input) in self.inputs.iter().enumerate() {
                (self.arguments[k], self.arguments[count + k]) = (results[k], input.bits(from));
            }
            self.reducer.call(&mut self.arguments)?;
            results.copy_from_slice(&self.arguments[..count]);
        }
        Ok(())
    }

    /// Rounds a sum to the type that it accumulates in.
    fn round(&mut self, at: usize) {
        for (ty, sums) in self.sums.iter_mut().flatten() {
            let bits = self.mode.write(ty.accumulator(), Scalar::Complex(sums[at]));
            sums[at] = self.mode.read(ty.accumulator(), bits).to_complex();
        }
    }

    fn finish(self, shape: &Shape) -> Result<Literal> {
        variadic(shape, &mut |k, i| match &self.sums[k] {
            Some((ty, sums)) => self.mode.write(*ty, Scalar::Complex(sums[i])),
            None => self.results[i * self.inputs.len() + k],
        })
    }
}

pub(crate) fn reduce(
    evaluator: &Evaluator,
    x: &[&Array],
    dims: &[usize],
    reducer: ComputationId,
    shape: &Shape,
) -> Result<Literal> {
    let (input, result) = (x[0].shape(), shape.leaves()[0].as_array()?);
    evaluator.charge(input.elements())?;
    let mut steps = vec![0; input.rank()];
    (0..input.rank())
        .filter(|d| !dims.contains(d))
        .zip(result.strides())
        .for_each(|(d, step)| steps[d] = step);
    let mut accumulators = Accumulators::new(evaluator, x, reducer, result.elements())?;
    for_each_index(input.dims(), &mut |from, index| accumulators.add(offset(index, &steps), from))?;
    accumulators.finish(shape)
}

/// A window that slides over one array.
pub(crate) struct Windows<'a> {
    window: &'a [WindowDim],
    taps: Vec<usize>,
    sizes: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> Windows<'a> {
    /// Accounts for the work of visiting `visits` windows, too.
    pub fn new(
        evaluator: &Evaluator,
        window: &'a [WindowDim],
        (sizes, strides): (&[usize], &[usize]),
        visits: usize,
    ) -> Result<Self> {
        evaluator.charge(window.iter().fold(visits, |work, dim| work.saturating_mul(dim.size)))?;
        let taps = window.iter().map(|dim| dim.size).collect();
        Ok(Self { window, taps, sizes: sizes.to_vec(), strides: strides.to_vec() })
    }

    /// Visits each tap of the window at `index` that meets an element, with that element's number.
    pub fn for_each_tap(
        &self,
        index: &[usize],
        visit: &mut dyn FnMut(&[usize], usize) -> Result<()>,
    ) -> Result<()> {
        for_each_index(&self.taps, &mut |_, tap| {
            let source =
                |d: usize| Some(self.window[d].source(index[d], tap[d], self.sizes[d])? * self.strides[d]);
            (0..tap.len()).map(source).sum::<Option<usize>>().map_or(Ok(()), |at| visit(tap, at))
        })
    }
}

pub(crate) fn reduce_window(
    evaluator: &Evaluator,
    x: &[&Array],
    window: &[WindowDim],
    reducer: ComputationId,
    shape: &Shape,
) -> Result<Literal> {
    let (input, result) = (x[0].shape(), shape.leaves()[0].as_array()?);
    let windows = Windows::new(evaluator, window, (input.dims(), &input.strides()), result.elements())?;
    let mut accumulators = Accumulators::new(evaluator, x, reducer, result.elements())?;
    for_each_index(result.dims(), &mut |to, index| {
        windows.for_each_tap(index, &mut |_, from| accumulators.add(to, from))
    })?;
    accumulators.finish(shape)
}

pub(crate) fn select_and_scatter(
    evaluator: &Evaluator,
    x: &[&Array],
    window: &[WindowDim],
    select: ComputationId,
    scatter: ComputationId,
    shape: &Shape,
) -> Result<Literal> {
    let (input, source) = (x[0].shape(), x[1].shape());
    let windows = Windows::new(evaluator, window, (input.dims(), &input.strides()), source.elements())?;
    let mut select = Function::new(evaluator, select);
    let mut accumulators = Accumulators::new(evaluator, &x[1..], scatter, input.elements())?;
    for_each_index(source.dims(), &mut |from, index| {
        let mut chosen = None;
        windows.for_each_tap(index, &mut |_, at| {
            if let Some(best) = chosen {
                let mut values = [x[0].bits(best), x[0].bits(at)];
                select.call(&mut values)?;
                if values[0] != 0 {
                    return Ok(());
                }
            }
            chosen = Some(at);
            Ok(())
        })?;
        // As in a scatter, the order is fixed, so each step's rounding is part of the result.
        chosen.map_or(Ok(()), |to| accumulators.add(to, from).map(|()| accumulators.round(to)))
    })?;
    accumulators.finish(shape)
}

pub(crate) fn map(
    evaluator: &Evaluator,
    x: &[&Array],
    body: ComputationId,
    shape: &Shape,
) -> Result<Literal> {
    let (mut body, mut values) = (Function::new(evaluator, body), vec![0; x.len()]);
    let mut results = filled(0, x[0].shape().elements())?;
    for (i, result) in results.iter_mut().enumerate() {
        values.iter_mut().zip(x).for_each(|(value, x)| *value = x.bits(i));
        body.call(&mut values)?;
        *result = values[0];
    }
    variadic(shape, &mut |_, i| results[i])
}
