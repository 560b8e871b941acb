//! Programs whose loops or arrays are rearranged: edges, blocks, layouts between convolutions and one-hot operands.

use crate::check::{Bound, Case};
use crate::nests::print;
use crate::programs::{exact, module};
use crate::random::Random;
use phlox_compiler::{Isa, Options, Stage};
use phlox_shape::{Array, ElementType, Literal};

fn printed(entry: &str, stage: Stage) -> String {
    let mut options = Options::default();
    options.isa = Some(Isa::Baseline);
    print(&module("f32", "", entry), &options, stage)
}

/// The sum of `T[rows,n]` rolled by `by` along its rows, and of itself moved the other way.
fn rolled(rows: usize, n: usize, by: usize) -> String {
    let rest = n - by;
    format!("x = T[{rows},{n}] parameter(0) fill = T[] parameter(1)
        head = T[{rows},{by}] slice(x), slice={{[0:{rows}], [0:{by}]}} tail = T[{rows},{rest}] slice(x), slice={{[0:{rows}], [{by}:{n}]}}
        front = T[{rows},{n}] pad(tail, fill), padding=0_0x0_{by} back = T[{rows},{n}] pad(head, fill), padding=0_0x{rest}_0
        moved = T[{rows},{n}] pad(x, fill), padding=0_0x{by}_-{by} turned = T[{rows},{n}] reverse(moved), dimensions={{1}}
        a = T[{rows},{n}] add(front, back) b = T[{rows},{n}] add(moved, turned) ROOT r = T[{rows},{n}] add(a, b)")
}

#[test]
fn edges_at_any_place_in_a_vector() {
    for (rows, n, by) in
        [(1, 40_000, 1), (1, 40_003, 19), (3, 9000, 16), (300, 256, 1), (300, 259, 5), (70, 300, 150)]
    {
        exact(&["f32", "f64", "s8"], &rolled(rows, n, by));
    }
}

#[test]
fn the_vectors_between_edges_have_no_masks() {
    let kernel = printed(&rolled(1, 4096, 1), Stage::Kernels);
    let loops = Vec::from_iter(kernel.split("  for ").skip(1));
    let body =
        |text: &&str| String::from_iter(text.lines().skip(1).take_while(|line| line.starts_with("    ")));
    assert!(loops.iter().map(body).any(|body| body.contains("Add") && !body.contains("Compare")), "{kernel}");
}

/// An array of `T[2,n,n]`, its transpose, a row, a column and an edge, in one loop.
fn symmetric(n: usize) -> String {
    format!("x = T[2,{n},{n}] parameter(0) v = T[{n}] parameter(1) fill = T[] parameter(2)
        t = T[2,{n},{n}] transpose(x), dimensions={{0,2,1}} moved = T[2,{n},{n}] pad(t, fill), padding=0_0x1_-1x-2_2
        row = T[2,{n},{n}] broadcast(v), dimensions={{2}} column = T[2,{n},{n}] broadcast(v), dimensions={{1}}
        a = T[2,{n},{n}] multiply(t, row) b = T[2,{n},{n}] multiply(x, column) sum = T[2,{n},{n}] add(a, b)
        ROOT r = (T[2,{n},{n}], T[2,{n},{n}]) tuple(sum, moved)")
}

#[test]
fn small_transposes_are_turned_in_registers() {
    for n in [16, 32, 37, 44] {
        exact(&["f32", "f64", "c64", "c128", "bf16", "s8"], &symmetric(n));
    }
    let sum =
        "x = T[48,48] parameter(0) t = T[48,48] transpose(x), dimensions={1,0} ROOT r = T[48,48] add(x, t)";
    exact(&["f32", "f64", "c128"], sum);
    assert!(printed(sum, Stage::Kernels).contains("Shuffle"));
}

const FEATURES_FIRST: &str = "
    x = T[2,5,12,11] parameter(0) w = T[16,5,3,3] parameter(1) bias = T[16] parameter(2) u = T[18,32,1,1] parameter(3)
    zero = T[] constant(0)
    c = T[2,16,12,11] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01
    biases = T[2,16,12,11] broadcast(bias), dimensions={1} y = T[2,16,12,11] add(c, biases)
    flipped = T[2,16,12,11] reverse(y), dimensions={1,3} both = T[2,32,12,11] concatenate(y, flipped), dimensions={1}
    pooled = T[2,32,6,10] reduce-window(both, zero), window={size=1x1x2x2 stride=1x1x2x1}, to_apply=max
    padded = T[2,32,7,13] pad(pooled, zero), padding=0_0x0_0x1_0x1_2
    cut = T[1,32,7,6] slice(padded), slice={[1:2], [0:32], [0:7], [1:13:2]}
    image = T[32,7,6] reshape(cut) signs = T[32,7,6] sign(image) again = T[1,32,7,6] reshape(signs)
    d = T[1,18,7,6] convolution(again, u), window={size=1x1}, dim_labels=bf01_oi01->bf01
    sums = T[1,18,6] reduce(d, zero), dimensions={2}, to_apply=add
    ones = T[2,32,6,10] sign(pooled)
    back = T[2,32,12,11] select-and-scatter(both, ones, zero), window={size=1x1x2x2 stride=1x1x2x1}, select=ge, scatter=add
    dw = T[32,16,3,3] convolution(y, back), window={size=12x11 pad=1_1x1_1}, dim_labels=fb01_io01->fb01
    ROOT r = (T[1,18,6], T[32,16,3,3]) tuple(sums, dw)";

#[test]
fn features_stay_innermost_from_one_convolution_to_the_next() {
    exact(&["f32", "f64", "s32"], FEATURES_FIRST);
    let text = printed(FEATURES_FIRST, Stage::Optimised);
    // One for the input, and one for the sums.
    assert_eq!(text.matches(" transpose(").count(), 2, "{text}");
    assert_eq!(text.matches("b01f_oi01->b01f").count(), 2, "{text}");
}

/// Some positions are negative, and so pick nothing.
const ONE_HOT: &str = "
    at = s32[7,9] parameter(0) table = T[40,5] parameter(1) places = s32[7,40,9] iota(), iota_dimension=1
    wanted = s32[7,40,9] broadcast(at), dimensions={0,2} is = pred[7,40,9] compare(places, wanted), direction=EQ
    hot = T[7,40,9] convert(is)
    left = T[7,9,5] dot(hot, table), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    right = T[5,7,9] dot(table, hot), lhs_contracting_dims={0}, rhs_contracting_dims={1}
    ROOT r = (T[7,9,5], T[5,7,9]) tuple(left, right)";

#[test]
fn a_one_hot_product_picks_rows_and_keeps_the_others_infinities() {
    exact(&["f32", "f64", "bf16", "s32", "u8", "c64"], ONE_HOT);
    assert!(!printed(ONE_HOT, Stage::Optimised).contains(" dot("));
    let (module, mut random) = (module("f32", "", ONE_HOT), Random(1));
    let shapes = module.entry().parameter_shapes();
    let mut arguments = Vec::from_iter(shapes.iter().map(|shape| random.whole(shape.as_array().unwrap(), 7)));
    // Alone in a row that is picked, in one that is not, and two in a column.
    let odd =
        [(5, f32::INFINITY), (30 * 5 + 1, f32::NAN), (2, f32::NEG_INFINITY), (3 * 5 + 2, f32::INFINITY)];
    let old = arguments[1].as_array().unwrap();
    let bits = |i| odd.iter().find(|odd| odd.0 == i).map_or(old.bits(i), |odd| odd.1.to_bits().into());
    arguments[1] = Literal::from(Array::from_fn(old.shape().ty(), old.shape().dims(), bits).unwrap());
    let case = Case { module, arguments, bound: Bound::Equal, keep_denormals: false };
    assert_eq!(case.disagreement(&[Isa::detect()], 3), None);
}

/// The bytes of `T[9,n]` cut into `parts` fields each, side by side, as weights of one row. `field` makes `f{i}` of `w`.
fn unpacked(n: usize, parts: usize, field: &dyn Fn(usize) -> [(&'static str, usize); 2]) -> String {
    let mut text = format!("w = T[9,{n},1] parameter(0)");
    for i in 0..parts {
        for ((op, by), (from, to)) in
            field(i).into_iter().zip([("w".into(), format!("h{i}")), (format!("h{i}"), format!("f{i}"))])
        {
            text += &format!(
                " c{to} = T[] constant({by}) b{to} = T[9,{n},1] broadcast(c{to}), dimensions={{}}
                {to} = T[9,{n},1] {op}({from}, b{to})"
            );
        }
    }
    let (fields, k) = (Vec::from_iter((0..parts).map(|i| format!("f{i}"))).join(", "), n * parts);
    format!(
        "{text} all = T[9,{n},{parts}] concatenate({fields}), dimensions={{2}} rows = T[9,{k}] reshape(all)
        wide = f32[9,{k}] convert(rows) v = f32[{k}] parameter(1)
        ROOT r = f32[9] dot(wide, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
    )
}

#[test]
fn fields_of_bytes_in_any_order_and_of_either_sign() {
    let (up, down, signed) = ("shift-left", "shift-right-logical", "shift-right-arithmetic");
    let nibbles = |i| [(down, 4 * i), ("and", 15)];
    for n in [64, 75] {
        for text in [
            unpacked(n, 2, &nibbles),
            unpacked(n, 2, &|i| [(signed, 4 - 4 * i), ("and", 15)]),
            unpacked(n, 2, &|i| [(signed, 4 + i), ("and", 31)]),
            unpacked(n, 2, &|i| [(signed, 2 + i), (down, 2 - i)]),
            unpacked(n, 2, &|i| [("and", 127 >> i), (down, 3 - i)]),
            unpacked(n, 2, &|i| [(up, 4 - 4 * i), (signed, 4)]),
            unpacked(n, 2, &|i| [(up, 3 + 2 * i), (signed, 4)]),
            unpacked(n, 4, &|i| [(down, 2 * i), ("and", 3)]),
            unpacked(n, 4, &|i| [(up, 2 * i), (signed, 6)]),
        ] {
            for (ty, name) in [(ElementType::U8, "u8"), (ElementType::S8, "s8")] {
                let module = module(name, "", &text);
                let bytes = Array::from_fn(ty, [9, n, 1], |i| (i * 37 % 256) as u128).unwrap();
                let row = Random(1).whole(module.entry().parameter_shapes()[1].as_array().unwrap(), 7);
                let arguments = vec![bytes.into(), row];
                let case = Case { module, arguments, bound: Bound::Equal, keep_denormals: false };
                assert_eq!(case.disagreement(&[Isa::detect()], 1), None, "{name}: {text}");
            }
        }
    }
    let mut options = Options::default();
    options.isa = Some(Isa::detect());
    let kernel = print(&module("u8", "", &unpacked(64, 2, &nibbles)), &options, Stage::Kernels);
    let is_plain_sse = cfg!(target_arch = "x86_64") && Isa::detect() == Isa::Baseline;
    assert!(
        is_plain_sse || !kernel.lines().any(|line| line.contains(": I8x") && line.contains("Shr")),
        "{kernel}"
    );
}

#[test]
fn a_layer_of_stacked_weights_is_not_copied_however_often_it_is_read() {
    let entry = "stack = T[4,64,32] parameter(0) i = s32[] parameter(1) x = T[64,32,8] parameter(2) zero = s32[] constant(0)
        layer = T[1,64,32] dynamic-slice(stack, i, zero, zero), dynamic_slice_sizes={1,64,32}
        flat = T[64,32] reshape(layer) wide = T[64,32,8] broadcast(flat), dimensions={0,1}
        ROOT r = T[64,32,8] multiply(wide, x)";
    exact(&["f32"], entry);
    assert_eq!(printed(entry, Stage::Nests), "map f32[64,32,8]\n");
}
