//! Tests of both readers and of the importer.

mod forms;
mod malformed;
mod quantised;
mod special;
mod symbolic;

use phlox_hlo::Module;
use std::path::Path;

/// The name and contents of each form of a program in `programs`.
fn forms(program: &str) -> Vec<(String, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stablehlo/programs");
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.starts_with(program)).collect();
    names.sort();
    assert!(names.len() >= 3, "{names:?}");
    names.into_iter().map(|name| (name.clone(), std::fs::read(folder.join(name)).unwrap())).collect()
}

/// The elements of each result of a program without parameters.
fn results(module: &Module) -> Vec<Vec<f64>> {
    let result = phlox_interpreter::evaluate(module, &[], &Default::default()).unwrap();
    let arrays = result.leaves().into_iter().map(|leaf| leaf.as_array().unwrap());
    arrays.map(|array| (0..array.shape().elements()).map(|i| array.get(i).to_f64()).collect()).collect()
}
