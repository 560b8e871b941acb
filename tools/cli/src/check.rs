//! `phlox check`.

use crate::input::{Files, Input};
use crate::session::Session;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use phlox_hlo::{Computation, InstrId, Instruction, Module, Op, OperandPrecision};
use phlox_shape::{Array, ElementType, Literal, Scalar, Shape};
use std::io::Write;

/// TF32 has the 10 fraction bits of `f16`, but only a product's operands are rounded to it.
const TF32_TOLERANCE: f64 = 1e-2;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    files: Files,
    /// Only verify the module, and run nothing
    #[arg(long)]
    no_run: bool,
    /// How far a float may be off, as a share of the largest in its array [default: by type, 1e-4 for f32]
    #[arg(long, value_name = "T", value_parser = tolerance)]
    tolerance: Option<f64>,
    #[command(flatten)]
    settings: Settings,
}

fn tolerance(text: &str) -> Result<f64> {
    text.parse().ok().filter(|&share: &f64| share >= 0.0 && share.is_finite()).context("expected 0 or more")
}

/// Leaves room for sums in another order.
fn usual_tolerance(ty: ElementType) -> f64 {
    match ty.real().bits() {
        64 => 1e-10,
        32 => 1e-4,
        16 => 2e-2,
        _ => 0.25,
    }
}

/// Whether a GPU may round the instruction's operands to TF32.
fn may_use_tf32(computation: &Computation, instruction: &Instruction) -> bool {
    let precision = match &instruction.op {
        Op::Dot(dot) => &dot.precision,
        Op::RaggedDot(ragged) => &ragged.dot.precision,
        Op::Convolution(convolution) => &convolution.precision,
        _ => return false,
    };
    let is_f32 =
        |&id: &InstrId| computation[id].shape.as_array().is_ok_and(|x| x.ty().real() == ElementType::F32);
    instruction.operands.iter().any(is_f32)
        && match &precision.algorithm {
            Some(algorithm) => algorithm == "dot_tf32_tf32_f32",
            None => !precision.operands.contains(&OperandPrecision::Highest),
        }
}

/// For each array of the result, whether it may depend on such an instruction.
fn after_tf32(module: &Module) -> Vec<bool> {
    let (mut results, mut values) = (vec![false; module.ids().len()], Vec::new());
    for at in module.post_order() {
        values.clear();
        for (_, instruction) in module[at].iter() {
            values.push(
                may_use_tf32(&module[at], instruction)
                    || instruction.operands.iter().any(|id| values[id.index()])
                    || instruction.op.called().any(|callee| results[callee.index()]),
            );
        }
        results[at.index()] = values[module[at].root().index()];
    }
    // The entry came last.
    let (entry, root) = (module.entry(), module.entry().root());
    let parts = if entry[root].op == Op::Tuple { &entry[root].operands[..] } else { &[root] };
    let arrays =
        |id: InstrId| entry[id].shape.leaves().into_iter().filter(|&leaf| *leaf != Shape::Token).count();
    parts.iter().flat_map(|&id| vec![values[id.index()]; arrays(id)]).collect()
}

fn elements(array: &Array) -> impl Iterator<Item = Scalar> {
    let ty = array.shape().ty();
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    array.bytes().chunks(ty.bytes()).map(move |bytes| Scalar::from_bits(ty, bits(bytes)))
}

fn parts(value: Scalar) -> [f64; 2] {
    [value.to_complex().re, value.to_complex().im]
}

fn show(value: Scalar) -> String {
    match value {
        Scalar::Pred(flag) => flag.to_string(),
        Scalar::Int(integer) => integer.to_string(),
        Scalar::Float(number) => format!("{number:?}"),
        Scalar::Complex(number) => format!("({:?}, {:?})", number.re, number.im),
    }
}

/// How the arrays differ, if they do.
fn difference(found: &Array, wanted: &Array, tolerance: f64) -> Option<String> {
    let (shape, ty) = (wanted.shape(), wanted.shape().ty());
    if (found.shape().ty(), found.shape().dims()) != (ty, shape.dims()) {
        return Some(format!("it is {}, not {shape}", found.shape()));
    }
    let largest =
        elements(wanted).flat_map(parts).filter(|part| part.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let room = largest * tolerance;
    let is_close = |(a, b): (f64, f64)| a == b || (a - b).abs() <= room || a.is_nan() && b.is_nan();
    let agree = |a: Scalar, b: Scalar| match ty.is_float() || ty.is_complex() {
        true => parts(a).into_iter().zip(parts(b)).all(is_close),
        false => a.to_bits(ty) == b.to_bits(ty),
    };
    let mut wrong = elements(found).zip(elements(wanted)).enumerate().filter(|&(_, (a, b))| !agree(a, b));
    let (place, (a, b)) = wrong.next()?;
    let (count, all) = (wrong.count() + 1, shape.elements());
    Some(format!("{count} of {all} elements differ; element {place} is {}, not {}", show(a), show(b)))
}

impl Check {
    pub fn execute(&self, out: &mut dyn Write) -> Result<()> {
        let input = self.files.module(&self.settings.target)?;
        input.module().verify()?;
        writeln!(out, "the module is valid")?;
        if self.no_run {
            return Ok(());
        }
        let arguments = self.files.values(&input)?;
        let session = Session::start(&input, Some(arguments.clone()), &self.settings)?;
        let rough = if session.is_gpu { after_tf32(input.module()) } else { vec![false] };
        let found = session.finish()?;
        let recorded = match &input {
            Input::Source(snapshot) if snapshot.arguments == arguments => snapshot.result.clone(),
            _ => None,
        };
        let (source, wanted) = match recorded {
            Some(result) => ("the snapshot's", result),
            None => ("the interpreter's", self.settings.interpret(&input, &arguments)?),
        };
        let arrays = |value: &Literal| -> Vec<Array> {
            value.leaves().into_iter().filter_map(|leaf| leaf.as_array().ok().cloned()).collect()
        };
        let (found, wanted, mut agree) = (arrays(&found), arrays(&wanted), true);
        ensure!(
            found.len() == wanted.len(),
            "there are {} results, and {} of {source}",
            found.len(),
            wanted.len()
        );
        // Each copy of the module has the same results.
        for (i, ((found, wanted), &is_rough)) in
            found.iter().zip(&wanted).zip(rough.iter().cycle()).enumerate()
        {
            let usual = usual_tolerance(wanted.shape().ty()).max(if is_rough { TF32_TOLERANCE } else { 0.0 });
            if let Some(difference) = difference(found, wanted, self.tolerance.unwrap_or(usual)) {
                crate::note(format_args!("result {i}: {difference}"));
                agree = false;
            }
        }
        ensure!(agree, "the results differ from {source}");
        Ok(writeln!(out, "the results agree with {source}")?)
    }
}
