//! Serves a model that JAX exported. Each line of the input is a batch, as pairs of numbers.

mod service;

use std::{error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let service = service::Service::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/serve"))?;
    for line in std::io::stdin().lines() {
        let numbers = line?.split_whitespace().map(str::parse).collect::<Result<Vec<f32>, _>>()?;
        let (rows, []) = numbers.as_chunks() else { return Err("a row has two numbers".into()) };
        println!("{:?}", service.classify(rows)?);
    }
    Ok(())
}
