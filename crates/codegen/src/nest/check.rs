//! Proves that a nest's tiles stay within their arrays, and write each element of each result once. It shares no
//! code with the planner. The buffer checker proves that each body reads only what has been written.

use super::{Nest, Part, Port, Span};
use phlox_hlo::Alias;
use phlox_shape::{ArrayShape, Result, Shape, ensure};

/// The shape that a tile sees through a port.
fn seen(nest: &Nest, span: &Span, port: &Port, arrays: &[&Shape]) -> Result<ArrayShape> {
    ensure!(port.array < arrays.len(), "a port names array {}", port.array);
    let whole = arrays[port.array].as_array()?;
    let mut dims = whole.dims().to_vec();
    match port.part {
        Part::Whole => {}
        Part::Tile { dim, start, length, step } => {
            let end = start + (span.tiles - 1) * step + length;
            ensure!(dims.get(dim).is_some_and(|&size| length > 0 && end <= size), "a tile leaves {whole}");
            dims[dim] = length;
        }
        Part::Carried => {
            ensure!(dims.first() == Some(&nest.stretches), "{whole} is not one total for each stretch");
            dims.remove(0);
        }
    }
    Ok(ArrayShape::new(whole.ty(), dims))
}

impl Nest {
    /// `updates` pairs each result that starts as an operand with that operand.
    pub fn check(&self, operands: &[&Shape], results: &[&Shape], updates: &[(usize, usize)]) -> Result<()> {
        let tiles: usize = self.spans.iter().map(|span| span.tiles).sum();
        ensure!(
            (1..=tiles).contains(&self.stretches),
            "{tiles} tiles cannot make {} stretches",
            self.stretches
        );
        // For each result, the dimension along which it is being written, and how far that has got.
        let mut written = vec![None; results.len()];
        for span in &self.spans {
            let (module, entry) = (span.body.fused.module(), span.body.fused.module().entry());
            let (parameters, given) = (entry.parameter_shapes(), entry.result_shape().leaves());
            ensure!(
                span.tiles > 0 && parameters.len() == span.parameters.len(),
                "a body's parameters lack ports"
            );
            ensure!(
                given.len() == results.len() && span.results.len() == results.len(),
                "a body lacks results"
            );
            for (port, shape) in span.parameters.iter().zip(&parameters) {
                ensure!(
                    seen(self, span, port, operands)? == *shape.as_array()?,
                    "a tile is not given its {shape}"
                );
                let is_updated = updates.iter().any(|update| update.1 == port.array);
                ensure!(is_updated == (port.part == Part::Carried), "a tile reads another stretch's total");
            }
            for (number, (port, shape)) in span.results.iter().zip(given).enumerate() {
                ensure!(port.array == number, "result {number} goes to array {}", port.array);
                ensure!(
                    seen(self, span, port, results)? == *shape.as_array()?,
                    "a tile's {shape} does not fit"
                );
                if let Part::Tile { dim, start, length, step } = port.part {
                    let is_next = written[number].unwrap_or((dim, 0)) == (dim, start);
                    ensure!(
                        is_next && (step == length || span.tiles == 1),
                        "result {number} has a gap or an overlap"
                    );
                    written[number] = Some((dim, start + span.tiles * length));
                } else {
                    let continues = |alias: &Alias| {
                        let source = &span.parameters[alias.parameter.number];
                        alias.output == [number] && updates.contains(&(number, source.array))
                    };
                    let is_carried = port.part == Part::Carried && module.aliases.iter().any(continues);
                    ensure!(is_carried, "every tile writes all of result {number}");
                }
            }
        }
        for (number, (written, shape)) in written.into_iter().zip(results).enumerate() {
            let dims = shape.as_array()?.dims();
            ensure!(
                written.is_none_or(|(dim, end)| dims[dim] == end),
                "the end of result {number} is not written"
            );
        }
        Ok(())
    }
}
