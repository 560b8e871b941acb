use phlox_client::shape::Array;
use phlox_client::{Argument, Buffer, Client, CompileOptions, Device, Function};
use std::{error::Error, fs, path::Path};

pub struct Service {
    classify: Function,
    weights: Vec<Buffer>,
    device: Device,
}

impl Service {
    pub fn open(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let client = Client::cpu()?;
        let classify = client.function(fs::read(folder.join("model.bin"))?, &CompileOptions::default())?;
        let (device, mut weights) = (client.devices()[0].clone(), Vec::new());
        let inputs = classify.signature().inputs.iter();
        for (i, input) in inputs.filter(|input| input.name.starts_with("params")).enumerate() {
            let weight = Array::from_npy(&fs::read(folder.join(format!("{i}.npy")))?, Some(input.ty))?;
            weights.push(device.put(&weight.into())?);
        }
        Ok(Self { classify, weights, device })
    }

    /// Three probabilities for each row.
    pub fn classify(&self, rows: &[[f32; 2]]) -> Result<Vec<f32>, Box<dyn Error>> {
        let x = self.device.put_slice([rows.len(), 2], rows.as_flattened())?;
        let arguments: Vec<_> = self.weights.iter().chain([&x]).map(Argument::Keep).collect();
        Ok(self.classify.run(&arguments)?[0].to_vec()?)
    }
}
