//! Each collective, compiled and interpreted, in each group mode and serialised form.

use super::{arrays, run};
use crate::check::{Bound, compare};
use crate::random::Random;
use phlox_hlo::Module;
use phlox_interpreter::{Options, evaluate_on_devices};
use phlox_shape::{Array, Literal, Scalar};

fn module(replicas: usize, partitions: usize, ty: &str, body: &str) -> Module {
    let text = format!(
        "HloModule m, replica_count={replicas}, num_partitions={partitions}
        add {{ a = T[] parameter(0)  b = T[] parameter(1)  ROOT c = T[] add(a, b) }}
        digits {{
          a = T[] parameter(0)  b = T[] parameter(1)  ten = T[] constant(TEN)
          shifted = T[] multiply(a, ten)  ROOT c = T[] add(shifted, b)
        }}
        ENTRY main {{ {body} }}"
    );
    let ten = if ty.starts_with('c') {
        "(10, 0)"
    } else if ty == "s4" {
        "1"
    } else {
        "10"
    };
    let module: Module = text.replace("T[", &format!("{ty}[")).replace("TEN", ten).parse().unwrap();
    let mut decoded = Module::from_protobuf(&module.to_protobuf()).unwrap();
    (decoded.replicas, decoded.partitions) = (replicas, partitions);
    assert_eq!(decoded.to_string().parse::<Module>().unwrap().to_string(), module.to_string());
    module
}

/// The results of each device, on which compiled code and the interpreter must agree.
fn both_ways(module: &Module, arguments: &[Vec<Literal>]) -> Vec<Vec<Array>> {
    let expected = evaluate_on_devices(module, arguments, &Options::default()).unwrap();
    let actual = run(module, arguments, false).unwrap_or_else(|why| panic!("{why}\n{module}"));
    for (actual, expected) in actual.iter().flatten().zip(expected.iter().flat_map(arrays)) {
        compare(actual, &expected, Bound::Equal).unwrap_or_else(|why| panic!("{}\n{module}", why.1));
    }
    actual
}

/// Device `d` has `x = [d + 1, d + 5]`. Gives each device's results, joined.
#[track_caller]
fn check(counts: (usize, usize), op: &str, expected: &[&[i32]]) {
    let module = module(counts.0, counts.1, "s32", &format!("x = T[2] parameter(0) {op}"));
    let arguments =
        (0..expected.len() as i32).map(|d| vec![Literal::from_slice([2], &[d + 1, d + 5]).unwrap()]);
    let joined =
        |results: Vec<Array>| Vec::from_iter(results.iter().flat_map(|x| x.to_vec::<i32>().unwrap()));
    assert_eq!(
        Vec::from_iter(both_ways(&module, &Vec::from_iter(arguments)).into_iter().map(joined)),
        expected
    );
}

#[test]
fn a_reduction_follows_its_groups_order_in_each_mode() {
    let reduce = |attributes: &str| format!("y = T[2] all-reduce(x), to_apply=digits, {attributes}");
    check((2, 2), &reduce("replica_groups={{1,0}}"), &[&[31, 75], &[42, 86], &[31, 75], &[42, 86]]);
    check((2, 2), &reduce("channel_id=1, replica_groups={{1,0}}"), &[&[3412, 7856][..]; 4]);
    check(
        (2, 2),
        &reduce("channel_id=1, replica_groups={{0},{1}}"),
        &[&[12, 56], &[12, 56], &[34, 78], &[34, 78]],
    );
    let global = "channel_id=1, use_global_device_ids=true, replica_groups=";
    check(
        (2, 2),
        &reduce(&format!("{global}{{{{3,0}},{{1,2}}}}")),
        &[&[41, 85], &[23, 67], &[23, 67], &[41, 85]],
    );
    check(
        (1, 4),
        &reduce(&format!("{global}{{{{3,0,1}},{{2}}}}")),
        &[&[412, 856], &[412, 856], &[3, 7], &[412, 856]],
    );
    for groups in ["[2,2]<=[2,2]T(1,0)", "mesh['a'=2,'b'=2] {'a'}"] {
        check((1, 4), &reduce(&format!("{global}{groups}")), &[&[13, 57], &[24, 68], &[13, 57], &[24, 68]]);
    }
}

#[test]
fn each_collective_moves_the_right_elements() {
    check((2, 1), "y = T[4] all-gather(x), dimensions={0}, replica_groups={{1,0}}", &[&[2, 6, 1, 5][..]; 2]);
    check((2, 1), "y = T[1] reduce-scatter(x), dimensions={0}, to_apply=digits", &[&[12], &[56]]);
    check(
        (2, 2),
        "y = T[2] all-to-all(x), dimensions={0}, channel_id=1",
        &[&[1, 2], &[5, 6], &[3, 4], &[7, 8]],
    );
    check(
        (2, 1),
        "n = T[2] negate(x) y = (T[2], T[2]) all-to-all(x, n)",
        &[&[1, 5, 2, 6], &[-1, -5, -2, -6]],
    );
    check(
        (3, 1),
        "y = T[2] collective-permute(x), source_target_pairs={{0,1},{2,2}}",
        &[&[0, 0], &[1, 5], &[3, 7]],
    );
    check((3, 1), "y = T[2] collective-broadcast(x), replica_groups={{2,0}}", &[&[3, 7], &[0, 0], &[3, 7]]);
    let ids = "r = u32[] replica-id() p = u32[] partition-id() a = T[] convert(r) b = T[] convert(p)";
    check((2, 2), &format!("{ids} y = (T[], T[]) tuple(a, b)"), &[&[0, 0], &[0, 1], &[1, 0], &[1, 1]]);
    // Each sends its second element to the second row of device 0, and nothing to device 1.
    let ragged = "out = T[3] constant({-1, -2, -3}) at = T[2] constant({1, 0}) sizes = T[2] constant({1, 0})
        y = T[3] ragged-all-to-all(x, out, at, sizes, at, sizes), replica_groups={{0,1}}";
    check((2, 1), ragged, &[&[-1, 6, -3], &[-1, -2, -3]]);
}

#[test]
fn start_and_done_forms() {
    check(
        (2, 1),
        "s = T[2] all-reduce-start(x), to_apply=add  y = T[2] all-reduce-done(s)",
        &[&[3, 11][..]; 2],
    );
    let gather = "s = (T[2], T[4]) all-gather-start(x), dimensions={0}  y = T[4] all-gather-done(s)";
    check((2, 1), gather, &[&[1, 5, 2, 6][..]; 2]);
    let permute =
        "s = (T[2], T[2], u32[], u32[]) collective-permute-start(x), source_target_pairs={{0,1},{1,0}}
        y = T[2] collective-permute-done(s)";
    check((2, 1), permute, &[&[2, 6], &[1, 5]]);
    let scatter = "s = ((T[2]), T[1]) reduce-scatter-start(x), dimensions={0}, to_apply=add
        y = T[1] reduce-scatter-done(s)";
    check((2, 1), scatter, &[&[3], &[11]]);
}

#[test]
fn any_type_size_and_number_of_devices() {
    let mut random = Random(7);
    let types = ["s4", "u8", "s64", "f8e4m3fn", "bf16", "f32", "f64", "c64"];
    for (ty, (devices, rows)) in
        types.into_iter().zip([(3, 5), (5, 4001), (1, 3), (2, 9), (4, 2503), (18, 2), (3, 0), (3, 777)])
    {
        let (n, m) = (2 * devices, 2 * devices * devices);
        let body = format!(
            "x = T[{rows},{n}] parameter(0)  z = T[7] parameter(1)
            a = (T[{rows},{n}], T[7]) all-reduce(x, z), to_apply=add
            b = T[{rows},{m}] all-gather(x), dimensions={{1}}
            c = T[{rows},2] reduce-scatter(x), dimensions={{1}}, to_apply=add
            d = T[{rows},{n}] all-to-all(x), dimensions={{1}}
            y = ((T[{rows},{n}], T[7]), T[{rows},{m}], T[{rows},2], T[{rows},{n}]) tuple(a, b, c, d)"
        );
        let module = module(devices, 1, ty, &body);
        let shapes = module.entry().parameter_shapes();
        let mut list =
            |_| Vec::from_iter(shapes.iter().map(|shape| random.whole(shape.as_array().unwrap(), 100)));
        both_ways(&module, &Vec::from_iter((0..devices).map(&mut list)));
    }
}

#[test]
fn large_sums_are_added_in_the_groups_order() {
    let mut random = Random(8);
    for (ty, length) in [("f32", 11_003), ("bf16", 22_002), ("f16", 21_900), ("s64", 5500), ("c64", 5471)] {
        let body = format!(
            "x = T[{length}] parameter(0)  y = T[{length}] all-reduce(x), replica_groups={{{{4,0,2}},{{1,5,3}}}}, to_apply=add"
        );
        let module = module(6, 1, ty, &body);
        let shape = module.entry().parameter_shapes()[0].as_array().unwrap().clone();
        // These sums round, so their order shows.
        let limit = if ty == "f16" { 10_000 } else { 1 << 28 };
        both_ways(&module, &Vec::from_iter((0..6).map(|_| vec![random.whole(&shape, limit)])));
    }
}

#[test]
fn ragged_ranges_may_lie_anywhere() {
    let body = "x = T[5,2] parameter(0)  out = T[6,2] parameter(1)
        a = s8[6] parameter(2)  b = s8[6] parameter(3)  c = s8[6] parameter(4)
        y = T[6,2] ragged-all-to-all(x, out, a, b, c, b), replica_groups={{2,0,1}}";
    let (module, mut random) = (module(3, 1, "f32", body), Random(1));
    for _ in 0..4 {
        let mut value = |shape: &phlox_shape::Shape| {
            let ty = shape.as_array().unwrap().ty();
            random.array(shape.as_array().unwrap(), |random| {
                Scalar::Int(random.between(-1, 6).into()).to_bits(ty)
            })
        };
        let mut list = |_| Vec::from_iter(module.entry().parameter_shapes().iter().map(&mut value));
        both_ways(&module, &Vec::from_iter((0..3).map(&mut list)));
    }
}

#[test]
fn groups_that_do_not_suit_the_devices_are_refused() {
    for (op, why) in [
        (
            "T[2] all-reduce(x), to_apply=add, replica_groups={{0,3}}",
            "it names replica 3, but the program has 3",
        ),
        ("T[2] all-reduce(x), to_apply=add, replica_groups={{0,1}}", "replica 2 is in none of its groups"),
        ("T[2] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "it names replica 1 twice"),
        ("T[4] all-gather(x), dimensions={0}", "its shapes do not suit a group of 3 devices"),
        ("T[4] all-gather(x), dimensions={0}, replica_groups={{0,1},{2}}", "its groups differ in size"),
    ] {
        let module = module(3, 1, "s32", &format!("x = T[2] parameter(0) y = {op}"));
        let error = run(&module, &[], false).unwrap_err();
        assert!(error.contains("instruction y") && error.ends_with(why), "{error}");
    }
}
