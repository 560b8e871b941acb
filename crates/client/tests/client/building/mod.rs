//! Models from the builder, compiled, with their gradients.

mod llama;
#[path = "../../../examples/train/network.rs"]
mod network;

use super::*;
use phlox_client::Argument;
use phlox_client::grad::grad;
use phlox_client::hlo::{Builder, Value, WindowOptions};
use phlox_client::shape::ElementType::{F32, F64, S32, U64};
use phlox_client::shape::{ArrayShape, Shape};

fn executable(build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>) -> (Executable, Device) {
    let (b, (client, device)) = (Builder::new("main"), setup());
    (client.compile(&b.finish(build(&b)).unwrap(), &CompileOptions::default()).unwrap(), device)
}

/// Runs a function of a key, which keeps it from being folded.
fn results(build: impl for<'b> FnOnce(&'b Builder<'b>, Value<'b>) -> Vec<Value<'b>>) -> Vec<Vec<f64>> {
    let (executable, device) = executable(|b| {
        b.tuple(&build(b, b.parameter(Shape::scalar(U64))).iter().map(|x| x.convert(F64)).collect::<Vec<_>>())
    });
    let results = executable.run(&[Argument::Keep(&device.put_slice([], &[1u64]).unwrap())]).unwrap();
    results.iter().map(|result| result.to_vec().unwrap()).collect()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let is_close = |(x, y): (&f64, &f64)| (x - y).abs() <= tolerance * y.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?}, {expected:?}"
    );
}

#[test]
fn the_tutorial_is_the_example_and_learns() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let text = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let code = text("examples/train/network.rs") + &text("examples/train/main.rs");
    let page = text("../../docs/building.md");
    let blocks: Vec<_> =
        page.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let lines = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    assert!(blocks.len() == 3 && blocks.iter().all(|block| lines(&code).contains(&lines(block))));

    let (client, device) = setup();
    let step = network::compile(&client).unwrap();
    let (mut weights, batch) = (network::weights(&device).unwrap(), network::batch(&device).unwrap());
    let mut losses = Vec::new();
    for _ in 0..400 {
        let arguments: Vec<_> =
            weights.iter().map(Argument::Donate).chain(batch.iter().map(Argument::Keep)).collect();
        weights = step.run(&arguments).unwrap();
        losses.push(get(&weights.pop().unwrap()));
    }
    assert!(losses[399] < losses[0] / 10.0, "from {} to {}", losses[0], losses[399]);
}

#[test]
fn a_llama_block_decodes_from_its_cache_what_it_gives_at_once() {
    let found = results(|b, key| {
        let dims: [&[usize]; 10] =
            [&[3, 8], &[8], &[8, 16], &[8, 8], &[8, 8], &[16, 8], &[8], &[8, 6], &[8, 6], &[6, 8]];
        let keys: [_; 10] = key.random_split();
        let [x, weights @ ..]: [_; 10] = std::array::from_fn(|i| keys[i].random_normal(F32, dims[i]) * 0.5);
        let empty = b.zeros(&Shape::array(F32, [5, 2, 4]));
        let decoded = b.for_loop(3, &[x, empty, empty], |i, s| {
            let [y, keys, values] =
                llama::block(x.dynamic_slice_dim(0, i, 1), i.convert(S32), [s[1], s[2]], weights);
            vec![s[0].dynamic_update_slice_dim(0, i, y), keys, values]
        });
        let both = [decoded[0], llama::block(x, b.int(S32, 0), [empty; 2], weights)[0]];
        let slopes = both.map(|y| grad((y * y).mean(&[0, 1]), &weights[2..3])[0]);
        vec![both[0], both[1], slopes[0], slopes[1], x]
    });
    assert_close(&found[0], &found[1], 1e-4);
    assert_close(&found[2], &found[3], 1e-4);
    assert!(found[0] != found[4] && found[2].iter().all(|&slope| slope != 0.0));
}

#[test]
fn a_compiled_gradient_is_the_slope() {
    let found = results(|_, key| {
        let [a, b, c, d] = key.random_split();
        let (images, labels) = (a.random_normal(F64, &[3, 4, 6, 6]), b.random_integers(S32, &[3, 1], 0..5));
        let (kernel, direction) = (c.random_normal(F64, &[4, 2, 3, 3]), d.random_normal(F64, &[4, 2, 3, 3]));
        let loss = |kernel| {
            let options = WindowOptions::default().groups(2).same_padding();
            let h = images.conv(kernel, &options).gelu().conv(kernel, &options.stride(&[2]));
            let h = h.max_pool(&[2], &WindowOptions::default().same_padding()).flatten(1..);
            (h * 0.01).sort(1).cumsum(1).log_softmax(1).take_along(labels, 1).mean(&[0, 1])
        };
        let slope = (grad(loss(kernel), &[kernel])[0] * direction).sum(&[0, 1, 2, 3]);
        vec![slope, (loss(kernel + direction * 1e-6) - loss(kernel - direction * 1e-6)) / 2e-6]
    });
    assert_close(&found[0], &found[1], 1e-6);
    assert!(found[0][0].abs() > 1e-3);
}

#[test]
fn the_gradient_of_a_scan_keeps_one_row_for_each_trip() {
    const TRIPS: usize = 500;
    let (executable, _) = executable(|b| {
        let x = b.parameter(Shape::array(F32, [TRIPS, 16]));
        let rows = b.for_loop(TRIPS, &[x.slice_dim(0, 0..1), x * 0.0], |i, s| {
            let h = (s[0] * x.dynamic_slice_dim(0, i, 1)).sin();
            vec![h, s[1].dynamic_update_slice_dim(0, i, h)]
        });
        grad((rows[1] * rows[1]).sum(&[0, 1]), &[x])[0]
    });
    let usage = executable.memory_usage().unwrap();
    assert!(usage.temp_bytes < 10 * TRIPS * 16 * 4, "{usage:?}");
}

#[test]
fn a_dynamic_dimension_counts_only_its_elements() {
    let (executable, device) = executable(|b| {
        let x = b.parameter("f64[2,<=8]".parse::<ArrayShape>().unwrap());
        let centred = (x - x.mean_keepdim(&[1])).flatten(..);
        let all = [centred, (x * 0.0).softmax(1), x.argmin(1), x.take(b.int(S32, -1), 1), x.argsort(1)];
        b.tuple(&all.map(|x| x.convert(F64)))
    });
    let x = device.put_slice([2, 2], &[3f64, 1.0, 4.0, 8.0]).unwrap();
    let found: Vec<Vec<f64>> =
        executable.run(&[Argument::Keep(&x)]).unwrap().iter().map(|y| y.to_vec().unwrap()).collect();
    assert_eq!(
        found,
        [&[1.0, -1.0, -2.0, 2.0][..], &[0.5; 4], &[1.0, 0.0], &[1.0, 8.0], &[1.0, 0.0, 0.0, 1.0]]
    );
}

on_both!(ndarrays_with_any_strides_go_in_and_come_back);
fn ndarrays_with_any_strides_go_in_and_come_back() {
    use ndarray::{Ix1, Ix2, array, s};
    let ((_client, device), x, row) = (setup(), array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]], array![7f32, 8.0]);
    let wide = row.broadcast((3, 2)).unwrap();
    for view in
        [x.view(), x.t(), x.slice(s![..;-1, ..;-2]), x.slice(s![1.., ..;2]), x.slice(s![..0, ..;2]), wide]
    {
        assert_eq!(device.put_ndarray(&view).unwrap().to_ndarray::<f32, Ix2>().unwrap(), view);
    }
    invalid(device.put_ndarray(&x).unwrap().to_ndarray::<f32, Ix1>(), "rank 1");
    invalid(device.put_ndarray(&x).unwrap().to_ndarray::<i32, Ix2>(), "as s32");
}
