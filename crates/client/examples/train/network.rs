//! A network with one hidden layer, which learns `sin(a) * cos(b)`.

use phlox_client::grad::grad;
use phlox_client::hlo::{Builder, Module};
use phlox_client::shape::{ElementType, Result, Shape};
use phlox_client::{Buffer, Client, CompileOptions, Device, Executable};

const BATCH: usize = 512;
const HIDDEN: usize = 64;
const RATE: f64 = 0.05;
/// The hidden layer's weights and biases, and the output's weights.
const WEIGHTS: [&[usize]; 3] = [&[2, HIDDEN], &[HIDDEN], &[HIDDEN, 1]];

/// One step of gradient descent. It takes the weights and a batch, and gives the new weights and the loss.
pub fn module() -> Result<Module> {
    let builder = Builder::new("train_step");
    let parameter = |dims: &[usize]| builder.parameter(Shape::array(ElementType::F32, dims));
    let weights @ [w1, b1, w2] = WEIGHTS.map(parameter);
    let (x, y) = (parameter(&[BATCH, 2]), parameter(&[BATCH, 1]));

    let error = (x.matmul(w1) + b1).tanh().matmul(w2) - y;
    let loss = (error * error).mean(&[0, 1]);

    let gradients = grad(loss, &weights);
    let mut results: Vec<_> = weights.into_iter().zip(gradients).map(|(w, g)| w - RATE * g).collect();
    results.push(loss);
    builder.finish(builder.tuple(&results))
}

/// The step, with each of the weights as a variable that the result of the same number replaces.
pub fn compile(client: &Client) -> Result<Executable> {
    let mut options = CompileOptions::default();
    options.variables = (0..WEIGHTS.len()).map(|i| (i, i)).collect();
    client.compile(&module()?, &options)
}

/// Numbers from `-scale` to `scale` that look random enough.
fn scattered(count: usize, scale: f32) -> Vec<f32> {
    (0..count).map(|i| scale * ((i * i + count) as f64 * 12.9898).sin() as f32).collect()
}

/// The first weights.
pub fn weights(device: &Device) -> Result<Vec<Buffer>> {
    let put =
        |(dims, scale): (&[usize], f32)| device.put_slice(dims, &scattered(dims.iter().product(), scale));
    WEIGHTS.into_iter().zip([1.0, 1.0, 0.1]).map(put).collect()
}

/// Points, and the function's value at each.
pub fn batch(device: &Device) -> Result<[Buffer; 2]> {
    let x = scattered(BATCH * 2, 2.0);
    let y: Vec<_> = x.chunks(2).map(|point| point[0].sin() * point[1].cos()).collect();
    Ok([device.put_slice([BATCH, 2], &x)?, device.put_slice([BATCH, 1], &y)?])
}
