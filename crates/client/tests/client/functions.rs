//! What `jax.export` writes, and functions of any size.

#[path = "../../examples/serve/service.rs"]
mod service;

use crate::{invalid, setup};
use phlox_client::Argument::{Donate, Keep};
use phlox_client::shape::{Array, ArrayShape, ElementType, Literal};
use phlox_client::stablehlo::{Source, Tree};
use phlox_client::{CompileOptions, Donation, read_module};
use std::path::Path;

const VARIED: &[u8] = include_bytes!("exports/varied.bin");
const STEP: &[u8] = include_bytes!("exports/step.bin");
const SUM: &str = "func.func @main(%k: tensor<?xf32>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.add %k, %x : tensor<?xf32>
  return %0 : tensor<?xf32> }";

fn floats(dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ElementType::F32, dims)
}

#[track_caller]
fn assert_close(found: &[f32], wanted: &[f32]) {
    let close = found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(close, "{found:?} is not {wanted:?}");
}

#[test]
fn one_function_gives_jaxlibs_results_at_each_size() {
    let (client, device) = setup();
    let function = client.function(VARIED, &CompileOptions::default()).unwrap();
    assert_eq!(function.signature().inputs[0].to_string(), "x: f32[2*b,n + 1]");
    let cases = [
        ([2, 3], &include_bytes!("exports/varied.2x3.npy")[..]),
        ([6, 4], include_bytes!("exports/varied.6x4.npy")),
    ];
    for (dims, wanted) in cases {
        let x = Vec::from_iter((0..dims[0] * dims[1]).map(|i| (i as f32).sin()));
        let results = function.run(&[Keep(&device.put_slice(dims, &x).unwrap())]).unwrap();
        let wanted = Literal::from(Array::from_npy(wanted, None).unwrap());
        assert_close(&results[0].to_vec().unwrap(), &wanted.to_vec().unwrap());
    }
    invalid(
        function.specialise(&[floats(&[3, 3])]),
        "Division had remainder 1 when computing the value of 'b'",
    );
    invalid(function.specialise(&[floats(&[2])]), "argument 0: expected x: f32[2*b,n + 1], found f32[2]");
    assert_eq!(function.signature().output_names, ["result"]);
    invalid(function.run(&[]), "takes 1 arrays, but was given 0");
    invalid(read_module(VARIED), "the shape of `x: f32[2*b,n + 1]` is symbolic");
}

#[test]
fn the_caller_passes_dropped_arguments_and_no_tokens() {
    let (client, device) = setup();
    let step = client.function(STEP, &CompileOptions::default()).unwrap();
    let signature = step.signature();
    assert_eq!(
        Vec::from_iter(signature.inputs.iter().map(ToString::to_string)),
        [
            "params['layer']['unused']: s8[3]",
            "params['layer']['w']: f32[2]",
            "args[1]: u32[2]",
            "x: f32[2]",
            "scale: f32[]"
        ]
    );
    assert_eq!(signature.output_names, ["result['more'][1]", "result['x']"]);
    let entries = vec![("more".into(), Tree::List(vec![Tree::None, Tree::Leaf])), ("x".into(), Tree::Leaf)];
    assert_eq!(signature.output_tree, Some(Tree::Dict(entries)));
    let module = read_module(STEP).unwrap().module;
    assert_eq!(module.entry()[module.entry().parameters()[1]].info.name, "params['layer']['w']");

    let (unused, key) =
        (device.put_slice([3], &[0i8; 3]).unwrap(), device.put_slice([2], &[0u32; 2]).unwrap());
    let [w, x] = [[1f32, 2.0], [10.0, 20.0]].map(|values| device.put_slice([2], &values).unwrap());
    let scale = device.put(&Literal::scalar(4f32)).unwrap();
    let executable = step.specialise(&[&unused, &w, &key, &x, &scale].map(|it| it.shape().clone())).unwrap();
    assert_ne!(executable.parameters()[3].donation, executable.parameters()[1].donation);
    assert_ne!(executable.parameters()[3].donation, Donation::Required);
    let results = step.run(&[Keep(&unused), Keep(&w), Keep(&key), Donate(&x), Keep(&scale)]).unwrap();
    let results = Vec::from_iter(results.iter().map(|result| result.to_vec::<f32>().unwrap()));
    assert_eq!(results, [vec![8.0], vec![11.0, 22.0]]);
}

#[test]
fn a_container_must_be_for_this_platform() {
    let elsewhere = include_bytes!("exports/elsewhere.bin");
    invalid(read_module(elsewhere), "exported for cuda only: add \"cpu\"");
    assert!(Source::read(elsewhere, "cuda").unwrap().module().is_ok());
}

#[test]
fn sizes_are_compiled_once_and_the_oldest_are_dropped() {
    let (client, _) = setup();
    let sum = client.function(SUM, &CompileOptions::default()).unwrap();
    let compilations = || client.cache_stats().hits + client.cache_stats().misses;
    let specialise = |size: usize| drop(sum.specialise(&[floats(&[size]), floats(&[size])]).unwrap());
    std::thread::scope(|scope| (0..4).for_each(|i| drop(scope.spawn(move || specialise(1 + i % 2)))));
    assert_eq!(compilations(), 2);
    (3..=66).chain([66, 3]).for_each(specialise);
    assert_eq!(compilations(), 66);
    specialise(1);
    assert_eq!(compilations(), 67);
}

#[test]
fn constants_take_no_argument_and_hlo_is_a_function_too() {
    let ((client, device), mut options) = (setup(), CompileOptions::default());
    options.constants.insert(0, Literal::from_slice([4], &[1f32; 4]).unwrap());
    let x = device.put_slice([4], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    for text in [SUM, crate::ADD] {
        let results = client.function(text, &options).unwrap().run(&[Keep(&x)]).unwrap();
        assert_eq!(results[0].to_vec::<f32>().unwrap(), [2.0, 3.0, 4.0, 5.0]);
    }
}

#[test]
fn damaged_containers_give_an_error_or_a_valid_module() {
    invalid(
        read_module(&STEP[..400]),
        "jax.export's container: it is cut short or corrupt: it has 400 bytes",
    );
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    for (file, rounds) in [(STEP, 2000), (VARIED, 150)] {
        let mut refusals = 0;
        for round in 0..rounds {
            let (mut damaged, at) = (file.to_vec(), below(file.len()));
            match round % 3 {
                0 => damaged.truncate(at),
                1 => damaged[at] = below(256) as u8,
                _ => damaged[at] ^= 1 << below(4),
            }
            let read = |source: Source| source.module().or_else(|_| source.specialise(&[floats(&[2, 3])]));
            match Source::read(&damaged, "cpu").and_then(read) {
                Ok(module) => module.verify().unwrap(),
                Err(_) => refusals += 1,
            }
        }
        assert!(refusals > rounds / 3, "{refusals}");
    }
}

#[test]
fn the_tutorial_serves_any_batch() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/serve");
    let text = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let page = text("../../../../docs/serving.md");
    let block =
        |language: &str| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(block("rust"), text("service.rs"));
    assert!(text("export.py").contains(block("python")));

    let service = service::Service::open(&folder).unwrap();
    let softmax = |logits: [f32; 3]| logits.map(|x| x.exp() / logits.map(f32::exp).iter().sum::<f32>());
    let rows = [[1.0, 2.0], [0.0, 0.0], [-1.0, 0.5]];
    let wanted = rows.map(|[x, y]| softmax([x, 1.0 - y, 2.0 * x + y - 1.0]));
    for count in [3, 1] {
        assert_close(&service.classify(&rows[..count]).unwrap(), wanted[..count].as_flattened());
    }
    let message = service.classify(&[]).unwrap_err().to_string();
    assert!(message.contains("Expected value >= 1 for dimension variable 'batch'"), "{message}");
}
