//! Chooses the sizes that a program leaves symbolic.

use crate::input::Files;
use anyhow::{Result, ensure};
use phlox_client::{ParameterNames, stablehlo::Source};
use phlox_hlo::Module;
use phlox_shape::ArrayShape;

#[derive(Clone)]
struct Dims(Vec<usize>);

#[derive(clap::Args)]
pub struct Sizes {
    /// The dimensions of an argument with symbolic sizes, such as 8x4. Repeat it for each, in order [default: the files']
    #[arg(long = "shape", value_name = "DIMS", value_parser = dims)]
    shapes: Vec<Dims>,
}

fn dims(text: &str) -> Result<Dims, String> {
    let sizes = text.split(['x', ',']).map(|size| size.trim().parse());
    sizes.collect::<Result<_, _>>().map(Dims).map_err(|_| "expected sizes such as 8x4".into())
}

impl Sizes {
    /// Checks that no sizes are given, for a module that has none to choose.
    pub fn refuse(&self) -> Result<()> {
        ensure!(self.shapes.is_empty(), "`--shape` is given, but the module has no symbolic size");
        Ok(())
    }

    /// The module for the sizes of the flags, or else of the files.
    pub fn specialise(&self, mut source: Source, files: Option<&Files>) -> Result<Module> {
        let arrays = files.map(|files| files.arguments.open()).transpose()?.flatten();
        let names = |source: &Source| ParameterNames::of_signature(source.signature());
        let given = arrays.as_ref().map_or(Ok(0), |arrays| arrays.count(&names(&source)))?;
        if given == source.signature().inputs.len() + 1 {
            source = source.with_open_platform()?;
        }
        let (wanted, hint) = (source.signature().inputs.len(), source.signature().hint());
        let symbolic =
            Vec::from_iter(source.signature().inputs.iter().filter(|input| input.shape().is_none()));
        // Each replica may have a set of its own.
        let is_whole = given.is_multiple_of(wanted) || symbolic.is_empty() && hint.is_empty();
        let has_names = arrays.as_ref().is_some_and(|arrays| arrays.has_names);
        ensure!(is_whole || has_names, "the module takes {wanted} arrays, but was given {given}{hint}");
        if symbolic.is_empty() {
            return self.refuse().and_then(|()| Ok(source.module()?));
        }
        let (mut arrays, mut flags) = (arrays.filter(|_| self.shapes.is_empty()), self.shapes.iter());
        ensure!(
            arrays.is_some() || flags.len() == symbolic.len(),
            "some sizes are symbolic: give the arguments, or one `--shape` such as 8x4 for each of {}",
            Vec::from_iter(symbolic.iter().map(|input| format!("`{input}`"))).join(", ")
        );
        let places =
            arrays.as_ref().map_or(Ok(Vec::new()), |arrays| arrays.places(&names(&source), |_| true))?;
        let mut shapes = Vec::new();
        for (i, input) in source.signature().inputs.iter().enumerate() {
            shapes.push(match (input.shape(), &mut arrays) {
                (Some(fixed), _) => fixed,
                (None, Some(arrays)) => arrays.shape(i, &places[i], input.ty)?,
                (None, None) => ArrayShape::new(input.ty, flags.next().map_or(&[][..], |dims| &dims.0)),
            });
        }
        Ok(source.specialise(&shapes)?)
    }
}
