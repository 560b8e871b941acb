//! Long accumulations against their exact values, and the order that running sums keep.

use crate::check::{self, Bound, Case};
use crate::random::Random;
use phlox_hlo::Module;
use phlox_shape::{Array, Literal, Scalar};

/// The relative errors that `docs/numerics.md` gives.
const IN_RUNS: f64 = 1e-5;
const BLOCKED: f64 = 3e-5;

const TENTH: f64 = 0.1f32 as f64;

const CALLEES: &str = "
add { a = T[] parameter(0) b = T[] parameter(1) ROOT r = T[] add(a, b) }
add_complex { a = c64[] parameter(0) b = c64[] parameter(1) ROOT r = c64[] add(a, b) }
both {
  a = T[] parameter(0) b = T[] parameter(1) c = T[] parameter(2) d = T[] parameter(3)
  first = T[] add(a, c) second = T[] add(b, d)
  ROOT r = (T[], T[]) tuple(first, second)
}
norm {
  a = T[] parameter(0) b = T[] parameter(1) aa = T[] multiply(a, a) bb = T[] multiply(b, b)
  sum = T[] add(aa, bb) ROOT r = T[] sqrt(sum)
}
latest {
  a = T[] parameter(0) b = T[] parameter(1) seven = T[] constant(7)
  keep = pred[] compare(b, seven), direction=NE ROOT r = T[] select(keep, b, a)
}
inclusive { x = T[3] parameter(0) c = T[3] parameter(1) s = T[3] add(x, c) ROOT r = (T[3], T[3]) tuple(s, s) }
exclusive { x = T[3] parameter(0) c = T[3] parameter(1) s = T[3] add(c, x) ROOT r = (T[3], T[3]) tuple(c, s) }";

fn module(ty: &str, entry: &str) -> Module {
    let text = format!("HloModule test\n{CALLEES}\nENTRY main {{ zero = T[] constant(0) {entry} }}");
    let text = text.replace("T[", &format!("{ty}["));
    text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// Gives `check` the first result on each instruction set.
fn for_each_isa(module: &Module, arguments: &[Literal], check: impl Fn(Vec<f64>)) {
    for isa in check::isas() {
        let result = &check::run(module, &check::load(module, isa, false).unwrap(), arguments).unwrap()[0];
        check((0..result.shape().elements()).map(|i| result.get(i).to_f64()).collect());
    }
}

/// With a tenth in every element of every argument, each result is within a relative `error` of `expected`.
#[track_caller]
fn assert_total((expected, error): (f64, f64), entry: &str) {
    let module = module("f32", entry);
    let tenths = |shape: &phlox_shape::Shape| {
        let shape = shape.as_array().unwrap();
        Literal::from(Array::from_slice(shape.dims(), &vec![0.1f32; shape.elements()]).unwrap())
    };
    for_each_isa(&module, &Vec::from_iter(module.entry().parameter_shapes().iter().map(tenths)), |found| {
        assert!(
            found.iter().all(|x| (x / expected - 1.0).abs() < error),
            "{} for {expected}: {entry}",
            found[0]
        );
    });
}

#[test]
fn reductions_stay_close() {
    let assert_total = |expected, entry: &str| assert_total((expected, IN_RUNS), entry);
    for (dims, kept, reduced, terms) in [
        ("1000003", "", "0", 1_000_003),
        ("60001,3", "3", "0", 60_001),
        ("20000,3", "3", "0", 20_000),
        ("16,200003", "16", "1", 200_003),
        ("2,16000,2", "2,2", "1", 16_000),
        ("2,2,500000", "2", "0,2", 1_000_000),
        ("3,2,100000,2", "2,2", "0,2", 300_000),
    ] {
        let reduce = format!("T[{kept}] reduce(x, zero), dimensions={{{reduced}}}, to_apply=add");
        assert_total(f64::from(terms) * TENTH, &format!("x = T[{dims}] parameter(0) ROOT r = {reduce}"));
    }
    let x = "x = T[300001,2] parameter(0)";
    let variadic = "(T[2], T[2]) reduce(x, x, zero, zero), dimensions={0}, to_apply=both";
    assert_total(300_001.0 * TENTH, &format!("{x} ROOT r = {variadic}"));
    let general = "T[2] reduce(x, zero), dimensions={0}, to_apply=norm";
    assert_total(300_001f64.sqrt() * TENTH, &format!("{x} ROOT r = {general}"));
    let window = "T[2,2] reduce-window(x, zero), window={size=300000x1}, to_apply=add";
    assert_total(300_000.0 * TENTH, &format!("{x} ROOT r = {window}"));
}

#[test]
fn contractions_stay_close() {
    let product = |terms: u32| (f64::from(terms) * TENTH * TENTH, BLOCKED);
    for (a, b, c, [i, j]) in [
        ("300000", "300000", "", [0, 0]),
        ("3,300000", "300000", "3", [1, 0]),
        ("300000", "300000,3", "3", [0, 0]),
        ("300000,5", "300000,5", "5,5", [0, 0]),
    ] {
        let dot = format!("T[{c}] dot(a, b), lhs_contracting_dims={{{i}}}, rhs_contracting_dims={{{j}}}");
        assert_total(
            product(300_000),
            &format!("a = T[{a}] parameter(0) b = T[{b}] parameter(1) ROOT r = {dot}"),
        );
    }
    // The gradient of a depthwise kernel.
    assert_total(
        product(499_998),
        "x = T[1,500000,4] parameter(0) g = T[1,499998,4] parameter(1)
        ROOT r = T[3,1,4] convolution(x, g), window={size=499998}, dim_labels=f0b_i0o->0bf, batch_group_count=4",
    );
}

/// Each way to write the running sum of `x`, which is `T[N,3]`, and whether it starts from the end.
const RUNNING_SUMS: [(&str, bool); 8] = [
    ("ROOT r = T[N,3] reduce-window(x, zero), window={size=Nx1 pad=M_0x0_0}, to_apply=add", false),
    ("ROOT r = T[N,3] reduce-window(x, zero), window={size=Nx1 pad=0_Mx0_0}, to_apply=add", true),
    ("ROOT r = T[N,3] reduce-window(x, zero), window={size=900001x1 pad=900000_0x0_0}, to_apply=add", false),
    (
        "t = T[3,N] transpose(x), dimensions={1,0}
        s = T[3,N] reduce-window(t, zero), window={size=1xN pad=0_0x0_M}, to_apply=add
        ROOT r = T[N,3] transpose(s), dimensions={1,0}",
        true,
    ),
    (
        "hidden = T[] opt-barrier(zero)
        ROOT r = T[N,3] reduce-window(x, hidden), window={size=Nx1 pad=M_0x0_0}, to_apply=add",
        false,
    ),
    ("ROOT r = (T[N,3], T[N,3]) reduce-window(x, x, zero, zero), window={size=Nx1 pad=M_0x0_0}, to_apply=both", false),
    (
        "start = T[3] broadcast(zero), dimensions={}
        ROOT r = (T[N,3], T[3]) scan(x, start), dimensions={0}, num_carries=1, is_reverse=true, to_apply=inclusive",
        true,
    ),
    (
        "z = C[N,3] complex(x, x) start = C[] constant((0, 0))
        s = C[N,3] reduce-window(z, start), window={size=Nx1 pad=M_0x0_0}, to_apply=add_complex
        ROOT r = T[N,3] imag(s)",
        false,
    ),
];

#[test]
fn running_sums_are_close_never_fall_and_ignore_zeros() {
    let random = &mut Random(3);
    for (ty, rows, error) in [("f32", 20_011, 3e-6), ("f32", 7, 3e-6), ("bf16", 1001, 4e-3)] {
        for (text, reverse) in RUNNING_SUMS.into_iter().filter(|form| ty == "f32" || !form.0.contains("C[")) {
            let text = format!("x = T[N,3] parameter(0) {text}").replace("C[", "c64[");
            let module =
                module(ty, &text.replace('N', &rows.to_string()).replace('M', &(rows - 1).to_string()));
            let shape = module.entry().parameter_shapes()[0].as_array().unwrap().clone();
            let term = |random: &mut Random| random.pick(&[0.0, 0.0, 0.1, 0.1, 1e-5, 0.3]);
            let x = random.array(&shape, |random| Scalar::Float(term(random)).to_bits(shape.ty()));
            for_each_isa(&module, std::slice::from_ref(&x), |found| {
                let (mut exact, mut before) = ([0.0; 3], [0.0; 3]);
                for i in (0..3 * rows).map(|i| if reverse { 3 * rows - 1 - i } else { i }) {
                    let (term, sum) = (x.as_array().unwrap().get(i).to_f64(), found[i]);
                    exact[i % 3] += term;
                    let in_order = if term == 0.0 { sum == before[i % 3] } else { sum >= before[i % 3] };
                    assert!(
                        in_order && (sum - exact[i % 3]).abs() <= error * sum,
                        "{ty} {rows}, {i}: {sum}\n{text}"
                    );
                    before[i % 3] = sum;
                }
            });
        }
    }
}

#[test]
fn regrouping_keeps_the_order_the_padding_and_the_initial_value() {
    let windows = [(30, 29, 0, 30), (30, 30, 0, 31), (30, 30, -1, 30), (40, 35, 3, 29), (25, 20, -4, 22)];
    let windows = windows.into_iter().flat_map(|(size, near, far, count)| {
        [(near, far), (far, near)].map(|(low, high)| {
            format!(
                "x = T[2,30] parameter(0) start = T[] parameter(1) ROOT r = T[2,{count}] reduce-window(x, start),
                window={{size=1x{size} pad=0_0x{low}_{high}}}, to_apply=add"
            )
        })
    });
    let scans = ["inclusive", "exclusive, is_reverse=true", "exclusive", "inclusive, is_associative=false"]
        .map(|body| {
            format!(
                "x = T[3,20] parameter(0) start = T[3] parameter(1)
            ROOT r = (T[3,20], T[3]) scan(x, start), dimensions={{1}}, num_carries=1, to_apply={body}"
            )
        });
    let general = "x = T[2,33,3,35] parameter(0) start = T[] parameter(1)
        ROOT r = T[2,3] reduce(x, start), dimensions={1,3}, to_apply=latest";
    for (i, entry) in windows.chain(scans).chain([general.into()]).enumerate() {
        let (module, random) = (module(["f32", "f16", "f64"][i % 3], &entry), &mut Random(i as u64));
        let shapes = module.entry().parameter_shapes();
        let arguments = shapes.iter().map(|shape| random.whole(shape.as_array().unwrap(), 7)).collect();
        let case = Case { module, arguments, bound: Bound::Equal, keep_denormals: false };
        assert_eq!(case.disagreement(&check::isas(), 3), None, "{entry}");
    }
}
