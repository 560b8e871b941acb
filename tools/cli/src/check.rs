//! `phlox check`.

use crate::input::{Files, Input};
use crate::session::Session;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use phlox_shape::{Array, ElementType, Literal, Scalar};
use std::io::Write;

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
fn difference(found: &Array, wanted: &Array, tolerance: Option<f64>) -> Option<String> {
    let (shape, ty) = (wanted.shape(), wanted.shape().ty());
    if (found.shape().ty(), found.shape().dims()) != (ty, shape.dims()) {
        return Some(format!("it is {}, not {shape}", found.shape()));
    }
    let largest =
        elements(wanted).flat_map(parts).filter(|part| part.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let room = largest * tolerance.unwrap_or(usual_tolerance(ty));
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
        let found = Session::start(&input, Some(arguments.clone()), &self.settings)?.finish()?;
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
        for (i, (found, wanted)) in found.iter().zip(&wanted).enumerate() {
            if let Some(difference) = difference(found, wanted, self.tolerance) {
                crate::note(format_args!("result {i}: {difference}"));
                agree = false;
            }
        }
        ensure!(agree, "the results differ from {source}");
        Ok(writeln!(out, "the results agree with {source}")?)
    }
}
