//! What a plugin is given in place of what an older XLA lacks computes what the CPU's client does.
//! `ci/check-cpu-plugin` names XLA's own plugin in `PHLOX_TEST_PLUGIN`.

use crate::*;
use phlox_client::Argument::{self, Keep};
use phlox_client::shape::{Array, ArrayShape, Complex, ElementType, Layout, Scalar};

const COUNT: usize = 1500;

fn plugin(devices: usize) -> Client {
    let Some(library) = std::env::var_os("PHLOX_TEST_PLUGIN") else {
        return plugin_with(|options| options.devices = devices);
    };
    let mut options = PluginOptions::default();
    options.cache.folder = None;
    options.named.insert("cpu_device_count".into(), Attribute::Integer(devices as i64));
    Plugin::load(library).unwrap().client(&options).unwrap()
}

/// Each device's result.
fn run(executable: &Executable, arguments: &[Array]) -> Vec<Literal> {
    let put =
        |device: &Device| Vec::from_iter(arguments.iter().map(|x| device.put(&x.clone().into()).unwrap()));
    let buffers: Vec<_> = executable.addressable_devices().iter().map(put).collect();
    let lists: Vec<Vec<Argument>> = buffers.iter().map(|list| list.iter().map(Keep).collect()).collect();
    let lists: Vec<_> = lists.iter().map(Vec::as_slice).collect();
    let executions = executable.execute(&lists, &ExecuteOptions::default()).unwrap();
    executions.iter().map(|execution| execution.to_literal().unwrap()).collect()
}

/// The results on a plugin and on the CPU.
fn both(text: &str, arguments: &[Array]) -> [Vec<Literal>; 2] {
    let devices = module(text).replicas * module(text).partitions;
    let [theirs, ours] =
        [plugin(devices), client_with(|o| o.devices = devices)].map(|client| compile(&client, text));
    if std::env::var_os("PHLOX_TEST_PLUGIN").is_none() {
        let given = theirs.optimised_module().unwrap().to_string();
        // Phlox's own simplifier brings `exp2` back.
        let mut newer =
            FUNCTIONS.into_iter().filter(|&op| op != "exp2").chain(["fma", "mulhi", "ragged-dot"]);
        assert_eq!(newer.find(|op| given.contains(&format!(" {op}("))), None);
    }
    [run(&theirs, arguments), run(&ours, arguments)]
}

#[track_caller]
fn same(text: &str, arguments: &[Array]) {
    let [found, wanted] = both(text, arguments);
    assert!(found == wanted, "{text}\n{found:?}\n{wanted:?}");
}

fn elementwise(op: &str, arguments: &[Array]) -> [Vec<Scalar>; 2] {
    let (shape, names) = (arguments[0].shape(), &["a", "b", "c"][..arguments.len()]);
    let parameters: Vec<_> =
        names.iter().zip(0..).map(|(x, i)| format!("{x} = {shape} parameter({i})")).collect();
    let text =
        format!("ENTRY main {{ {}  ROOT y = {shape} {op}({}) }}", parameters.join("  "), names.join(", "));
    both(&text, arguments).map(|results| {
        let array = results[0].as_array().unwrap();
        (0..shape.elements()).map(|i| Scalar::from_bits(shape.ty(), array.bits(i))).collect()
    })
}

fn noise(i: usize) -> u64 {
    (0..3).fold(i as u64 + 1, |x, _| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

const EDGES: [f64; 12] = [0.0, 1.0, 0.5, 2.0, 8.0, 1.0 - 1e-7, 1.0 + 2e-7, 20.0, 89.0, 710.0, 1e30, 1e-30];

/// Edges first, and then numbers of either sign: mostly moderate, and some from all over the range.
fn number(i: usize, ty: ElementType) -> f64 {
    let unit = (noise(i) >> 11) as f64 / (1u64 << 52) as f64 - 1.0;
    let reach = if !i.is_multiple_of(4) {
        5.0
    } else if ty.real() == ElementType::F64 {
        900.0
    } else {
        100.0
    };
    EDGES.get(i / 2).map_or((unit * reach).exp2(), |&edge| edge)
        * if noise(i / 2).is_multiple_of(2) == i.is_multiple_of(2) { 1.0 } else { -1.0 }
}

fn filled(ty: ElementType, value: impl Fn(usize) -> Scalar) -> Array {
    Array::from_fn(ty, [COUNT], |i| value(i).to_bits(ty)).unwrap()
}

const FUNCTIONS: [&str; 9] = ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh", "exp2", "log2"];

fn unit(ty: ElementType) -> f64 {
    0.5f64.powi(ty.real().float_format().unwrap().mantissa_bits as i32)
}

#[test]
fn real_functions_are_within_a_few_units() {
    for ty in [ElementType::Bf16, ElementType::F32, ElementType::F64] {
        let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let x = filled(ty, |i| Scalar::Float(special.get(COUNT - 1 - i).map_or(number(i, ty), |&x| x)));
        for op in FUNCTIONS {
            let [found, wanted] = elementwise(op, std::slice::from_ref(&x));
            for (i, (a, b)) in found.iter().zip(wanted).map(|(a, b)| (a.to_f64(), b.to_f64())).enumerate() {
                let is_close = b.is_normal() && (a - b).abs() <= 4.0 * unit(ty) * b.abs();
                let is_same = a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
                assert!(is_close || is_same, "{ty} {op}({:e}) is {a:e}, not {b:e}", number(i, ty));
            }
        }
    }
}

#[test]
fn complex_functions_are_within_a_few_units_on_both_sides_of_their_cuts() {
    for ty in [ElementType::C64, ElementType::C128] {
        let edges = 2 * EDGES.len();
        let places = |i: usize| {
            if i < edges * edges { [i / edges, i % edges] } else { [i, noise(i) as usize % COUNT] }
        };
        let point = |i| Complex::new(number(places(i)[0], ty), number(places(i)[1], ty));
        let z = filled(ty, |i| Scalar::Complex(point(i)));
        for op in FUNCTIONS.into_iter().chain(["cbrt"]) {
            let [found, wanted] = elementwise(op, std::slice::from_ref(&z));
            for (i, (a, b)) in
                found.iter().zip(wanted).map(|(a, b)| (a.to_complex(), b.to_complex())).enumerate()
            {
                // The angle of `exp2` is a rounded product.
                let spread = if op == "exp2" { point(i).im.abs().max(1.0) } else { 1.0 };
                let room = 8.0 * spread * unit(ty) * b.re.abs().max(b.im.abs()).min(f64::MAX);
                let is_close = |a: f64, b: f64| a == b || (a - b).abs() <= room || spread * unit(ty) > 0.01;
                assert!(
                    is_close(a.re, b.re) && is_close(a.im, b.im),
                    "{ty} {op}({:e}) is {a:e}, not {b:e}",
                    point(i)
                );
            }
        }
    }
}

#[test]
fn fma_rounds_once_and_mulhi_is_exact() {
    use ElementType::*;
    for ty in [F16, F32, F64] {
        let factor = |i: usize| Scalar::from_bits(ty, Scalar::Float(number(i, F32)).to_bits(ty)).to_f64();
        let [a, b] = [0, 7].map(|shift| filled(ty, |i| Scalar::Float(factor(i + shift))));
        let c = filled(ty, |i| Scalar::Float([-factor(i) * factor(i + 7), factor(i + 40)][i % 2]));
        let [found, wanted] = elementwise("fma", &[a, b, c]).map(|values| format!("{values:?}"));
        assert_eq!(found.split(',').zip(wanted.split(',')).find(|(a, b)| a != b), None, "{ty}");
    }
    // Rounding this to `f64` first would leave a tie.
    let tie = [1f32 + 0.5f32.powi(12), 1.0 + 0.5f32.powi(12), 1e-30].map(Array::scalar);
    assert_eq!(elementwise("fma", &tie)[0][0].to_f64(), 1.0 + 0.5f64.powi(11) + 0.5f64.powi(23));
    for ty in [S8, U16, S32, U32, S64, U64] {
        let [a, b] = [0, COUNT].map(|shift| filled(ty, |i| Scalar::Int(noise(i + shift).into())));
        let [found, wanted] = elementwise("mulhi", &[a, b]);
        assert!(found == wanted, "{ty}");
    }
}

fn counting(dims: &[usize]) -> Array {
    Array::from_fn(ElementType::F32, dims, |i| ((noise(i) % 17) as f32).to_bits().into()).unwrap()
}

#[test]
fn scans_and_ragged_dots_become_older_ops() {
    for reverse in [false, true] {
        let text = format!(
            "step {{ x = f32[3] parameter(0)  sum = f32[3] parameter(1)  next = f32[3] add(x, sum)
              ROOT both = (f32[3], f32[3]) tuple(sum, next) }}
            ENTRY main {{ x = f32[3,5] parameter(0)  start = f32[3] parameter(1)
              ROOT y = (f32[3,5], f32[3]) scan(x, start), dimensions={{1}}, num_carries=1, is_reverse={reverse}, to_apply=step }}"
        );
        same(&text, &[counting(&[3, 5]), counting(&[3])]);
    }
    let batched = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}";
    for (rhs, result, attributes) in [
        (&[2, 3, 6, 4][..], "2,5,4", "rhs_contracting_dims={2}, lhs_ragged_dims={1}, rhs_group_dims={1}"),
        (&[2, 6, 4], "3,2,5,4", "rhs_contracting_dims={1}, lhs_ragged_dims={2}"),
        (&[2, 6, 4], "2,5,4", "rhs_contracting_dims={1}, lhs_ragged_dims={0}"),
    ] {
        let sizes = match attributes.ends_with("{0}") {
            true => Array::from_slice([2], &[1i32, 1]),
            false => Array::from_slice([2, 3], &[1i32, 0, 3, 2, 2, 9]),
        };
        let arguments = [counting(&[2, 5, 6]), counting(rhs), sizes.unwrap()];
        let [a, b, sizes] = arguments.each_ref().map(Array::shape);
        let text = format!(
            "ENTRY main {{ a = {a} parameter(0)  b = {b} parameter(1)  sizes = {sizes} parameter(2)
              ROOT y = f32[{result}] ragged-dot(a, b, sizes), {batched}, {attributes} }}"
        );
        same(&text, &arguments);
    }
}

#[test]
fn newer_dot_algorithms_become_older_ones() {
    for algorithm in ["f32_x9", "fp8x3", "fp8x4"] {
        let text = format!(
            "ENTRY main {{ x = f32[4,4] parameter(0)  ROOT y = f32[4,4] dot(x, x),
              lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, algorithm=dot_bf16_bf16_{algorithm} }}"
        );
        same(&text, &[counting(&[4, 4])]);
    }
}

#[test]
fn an_argument_is_brought_to_its_parameters_bounds_and_layout() {
    let text = "HloModule through, input_output_alias={ {0}: (0, {}, may-alias) }
    lesser { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] minimum(a, b) }
    ENTRY main { x = f32[<=3,<=8] parameter(0)  z = f32[<=8] parameter(1)  most = f32[] constant(inf)
      y = f32[<=3,<=8] negate(x)  least = f32[] reduce(z, most), dimensions={0}, to_apply=lesser  w = f32[<=8] copy(z)
      ROOT all = (f32[<=3,<=8], f32[], f32[<=8]) tuple(y, least, w) }";
    let client = plugin(1);
    let (through, device) = (compile(&client, text), &client.devices()[0]);
    for dims in [[3, 8], [2, 5], [1, 0]] {
        let (x, z) = (counting(&dims), counting(&dims[1..]));
        let columns = ArrayShape::new(ElementType::F32, dims).with_layout(Layout::new([0, 1]));
        let buffers =
            [device.put_bytes(&columns, x.bytes()).unwrap(), device.put(&z.clone().into()).unwrap()];
        let once = through.run(&buffers.each_ref().map(Keep)).unwrap();
        let twice = through.run(&[Argument::Donate(&once[0]), Keep(&once[2])]).unwrap();
        let least = Literal::from(z.clone()).to_vec().unwrap().into_iter().fold(f32::INFINITY, f32::min);
        let found: Vec<_> = twice.iter().map(|buffer| buffer.to_literal().unwrap()).collect();
        assert_eq!(found, [x.into(), Literal::scalar(least), z.into()]);
    }
}

#[test]
fn partitions_without_shardings_run_as_written() {
    let start = "add { a = u32[] parameter(0)  b = u32[] parameter(1)  ROOT c = u32[] add(a, b) }
    ENTRY main { r = u32[] replica-id()  p = u32[] partition-id()  k = u32[] constant(100)
      high = u32[] multiply(r, k)  id = u32[] add(high, p)  x = u32[2] broadcast(id), dimensions={}";
    for (replicas, partitions, last) in [
        (
            2,
            2,
            "u32[2] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{0,3},{1,2}}, to_apply=add",
        ),
        (2, 3, "u32[2] all-reduce(x), replica_groups={}, to_apply=add"),
        (2, 2, "u32[8] all-gather(x), channel_id=1, replica_groups={{0,1}}, dimensions={0}"),
        (2, 2, "u32[2] all-to-all(x), channel_id=1, replica_groups={{0,1}}, dimensions={0}"),
        (2, 3, "u32[2] collective-permute(x), channel_id=1, source_target_pairs={{0,1},{1,2}}"),
    ] {
        same(
            &format!(
                "HloModule m, replica_count={replicas}, num_partitions={partitions}\n{start}\nROOT y = {last} }}"
            ),
            &[],
        );
    }
}

#[test]
fn long_lists_of_groups_are_sent_in_full() {
    let text = "HloModule many, replica_count=66
    ENTRY main { r = u32[] replica-id()  x = u32[1] reshape(r)
      ROOT y = u32[2] all-gather(x), replica_groups=[33,2]<=[2,33]T(1,0), dimensions={0} }";
    same(text, &[]);
}

#[test]
fn layouts_reach_no_plugin_even_with_shardings_or_a_bitcast() {
    let text = "HloModule turned, num_partitions=4
    ENTRY main { x = f32[2,4,6]{0,2,1} parameter(0), sharding={devices=[2,1,2]2,0,3,1}
      ROOT y = f32[2,4,6]{1,0,2} negate(x), sharding={devices=[1,2,2]1,3,0,2} }";
    let (turned, x) = (compile(&plugin(4), text), Literal::from(counting(&[2, 4, 6])));
    let shards = turned.shard(0, std::slice::from_ref(&x)).unwrap();
    let lists: Vec<_> = shards.iter().map(|list| [Keep(&list[0])]).collect();
    let executions = turned
        .execute(&Vec::from_iter(lists.iter().map(|list| &list[..])), &ExecuteOptions::default())
        .unwrap();
    let y = turned.assemble(&Vec::from_iter(executions.iter().map(Execution::results))).unwrap();
    assert_eq!(y.to_vec(), Ok(Vec::from_iter(x.to_vec::<f32>().unwrap().iter().map(|x| -x))));

    let text = "ENTRY main { x = f32[2,3,4]{0,2,1} parameter(0)  ROOT y = s32[4,2,3]{1,0,2} bitcast(x) }";
    same(text, &[counting(&[2, 3, 4])]);
}

#[test]
fn extremes_keep_their_nans() {
    let [a, b] = [[f32::NAN, 1.0], [1.0, f32::NAN]].map(|pair| Array::from_slice([2], &pair).unwrap());
    for op in ["minimum", "maximum"] {
        assert!(elementwise(op, &[a.clone(), b.clone()])[0].iter().all(|x| x.to_f64().is_nan()), "{op}");
    }
}
