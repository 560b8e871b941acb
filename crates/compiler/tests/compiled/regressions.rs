//! One small program for each kind of fault that random or outsized modules have found.

use crate::check::Bound;
use crate::programs::{check_with, exact};

#[test]
fn shuffles_of_bytes_compile() {
    for repeats in [2, 3, 4, 16] {
        exact(
            &["s8"],
            &format!(
                "x = T[384] parameter(0) b = T[384,{repeats}] broadcast(x), dimensions={{0}}
                ROOT r = T[384,{repeats}] add(b, b)"
            ),
        );
    }
}

#[test]
fn a_concatenation_of_very_many_parts() {
    let parts = Vec::from_iter((0..641).map(|i| if i % 128 % 3 == 0 { "x" } else { "y" }));
    let columns: usize = parts.iter().map(|&part| if part == "x" { 3 } else { 1 }).sum();
    exact(
        &["s16"],
        &format!(
            "x = T[2,3] parameter(0) y = T[2,1] parameter(1)
            ROOT r = T[2,{columns}] concatenate({}), dimensions={{1}}",
            parts.join(", ")
        ),
    );
}

#[test]
fn floats_of_six_bits_split_and_join() {
    for ty in ["f6e2m3fn", "f6e3m2fn"] {
        for (piece, count, width) in [("u2", 3, 2), ("s1", 6, 1)] {
            // Every pattern: `all` holds the pieces of the numbers below 64.
            let body = format!(
                "n = u8[64,{count}] iota(), iota_dimension=0 k = u8[64,{count}] iota(), iota_dimension=1
                w = u8[] constant({width}) ws = u8[64,{count}] broadcast(w), dimensions={{}}
                by = u8[64,{count}] multiply(k, ws) shifted = u8[64,{count}] shift-right-logical(n, by)
                all = {piece}[64,{count}] convert(shifted) hidden = {piece}[64,{count}] opt-barrier(all)
                joined = T[64] bitcast-convert(hidden) stored = T[64] opt-barrier(joined)
                split = {piece}[64,{count}] bitcast-convert(stored)
                ROOT r = (T[64], {piece}[64,{count}]) tuple(joined, split)"
            );
            exact(&[ty], &body);
        }
    }
}

#[test]
fn narrowing_f64_to_bf16_flushes_denormals() {
    exact(
        &["f64"],
        "x = T[37] parameter(0) c = T[] constant(4e-39) cs = T[37] broadcast(c), dimensions={}
        tiny = T[37] multiply(x, cs) ROOT r = bf16[37] convert(tiny)",
    );
}

#[test]
fn cumulative_extremes_order_the_zeros() {
    for (op, start) in [("max", "-inf"), ("min", "inf")] {
        // Dividing by the zeros shows their signs.
        let body = format!(
            "x = T[191,191] parameter(0) zero = T[] constant(0) zeros = T[191,191] broadcast(zero), dimensions={{}}
            one = T[] constant(1) ones = T[191,191] broadcast(one), dimensions={{}}
            signed = T[191,191] multiply(x, zeros) start = T[] constant({start})
            rows = T[191,191] reduce-window(signed, start), window={{size=1x191 pad=0_0x0_190}}, to_apply={op}
            columns = T[191,191] reduce-window(signed, start), window={{size=191x1 pad=190_0x0_0}}, to_apply={op}
            a = T[191,191] divide(ones, rows) b = T[191,191] divide(ones, columns)
            ROOT r = (T[191,191], T[191,191]) tuple(a, b)"
        );
        exact(&["f32", "f64", "bf16"], &body);
    }
}

#[test]
fn a_choice_by_comparison_is_no_maximum() {
    // Both zeros and a signalling NaN. The bits show which was chosen.
    for (direction, limit) in [("GT", "-0"), ("LT", "0"), ("GE", "0"), ("LE", "-0"), ("GT", "1"), ("LT", "1")]
    {
        for (size, bits) in [(1, "0"), (1, "2147483648"), (4, "0, 2147483648, 2139095041, 1073741824")] {
            let body = format!(
                "c = u32[{size}] constant({{{bits}}}) b = u32[{size}] opt-barrier(c) x = T[{size}] bitcast-convert(b)
                l = T[] constant({limit}) ls = T[{size}] broadcast(l), dimensions={{}}
                p = pred[{size}] compare(x, ls), direction={direction} s = T[{size}] select(p, x, ls)
                ROOT r = u32[{size}] bitcast-convert(s)"
            );
            exact(&["f32"], &body);
        }
    }
}

#[test]
fn results_just_short_of_the_least_normal_number() {
    let types =
        [("f32", f32::MIN_POSITIVE.into(), f32::EPSILON.into()), ("f64", f64::MIN_POSITIVE, f64::EPSILON)];
    for (ty, least, step) in types {
        // The first product is short by half a step of the denormals, and the second by far less.
        let (x, y) = ([least, least * (1.0 + step)], [1.0 - step / 2.0, 1.0 - step]);
        let body = format!(
            "xs = T[2] constant({{{:e}, {:e}}}) ys = T[2] constant({{{}, {}}}) zeros = T[2] constant({{0, 0}})
            twos = T[2] constant({{2, 2}}) ns = T[2] constant({{{:e}, 1}})
            x = T[2] opt-barrier(xs) y = T[2] opt-barrier(ys) z = T[2] opt-barrier(zeros)
            n = T[2] opt-barrier(ns) two = T[2] opt-barrier(twos)
            product = T[2] multiply(x, y) fused = T[2] fma(x, y, z) quotient = T[2] divide(n, two)
            ROOT r = (T[2], T[2], T[2]) tuple(product, fused, quotient)",
            x[0], x[1], y[0], y[1], least * (2.0 - step)
        );
        exact(&[ty], &body);
    }
    let short = [8, 9, 10, 23, 24, 25, 26]
        .map(|bits| format!("{:e}", f64::from(f32::MIN_POSITIVE) * (1.0 - 0.5f64.powi(bits))));
    let body = format!(
        "c = f64[7] constant({{{}}}) x = f64[7] opt-barrier(c) ROOT r = T[7] convert(x)",
        short.join(", ")
    );
    ["f32", "bf16"].into_iter().for_each(|ty| exact(&[ty], &body));
}

#[test]
fn wide_masked_loads_stop_at_the_end_of_the_array() {
    for width in [3, 9, 10, 11, 25] {
        let both = 2 * width;
        let body = format!(
            "x = T[36,{width}] parameter(0) y = T[36,{width}] parameter(1)
            c = T[36,{both}] concatenate(x, y), dimensions={{1}} d = T[36,{both}] add(c, c)
            ROOT r = pred[36,{both}] convert(d)"
        );
        ["f32", "s64"].into_iter().for_each(|ty| exact(&[ty], &body));
    }
    exact(
        &["s32"],
        "x = T[1,3,20] parameter(0) start = T[] parameter(1)
        ROOT r = T[1,3,20] reduce-window(x, start), window={size=1x1x20 pad=0_0x0_0x19_0}, to_apply=max",
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_choice_between_old_and_new_contents_is_stored_whole() {
    use phlox_compiler::{Hooks, Isa, Options, Stage, compile};
    let state = "(s32[], f32[512], f32[512])";
    let counter = format!("s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0");
    let module = format!(
        "HloModule choice
        go {{ {counter} n = s32[] constant(99) ROOT r = pred[] compare(i, n), direction=LT }}
        trip {{ {counter} x = f32[512] get-tuple-element(s), index=1 y = f32[512] get-tuple-element(s), index=2
            one = s32[] constant(1) j = s32[] add(i, one) sum = f32[512] add(x, x) less = pred[512] compare(sum, y), direction=LT
            next = f32[512] select(less, sum, x) ROOT r = {state} tuple(j, next, y) }}
        ENTRY main {{ s = {state} parameter(0) ROOT r = {state} while(s), condition=go, body=trip }}"
    );
    let (mut options, mut hooks, assembly) =
        (Options::default(), Hooks::default(), std::sync::Mutex::new(String::new()));
    let keep = |_, text: &str| assembly.lock().unwrap().push_str(text);
    options.isa = Some(Isa::Avx2);
    hooks.stages = &[Stage::Assembly];
    hooks.dump = Some(&keep);
    compile(&module.parse().unwrap(), &options, &hooks).unwrap();
    let assembly = assembly.lock().unwrap();
    assert!(assembly.contains("vblendv") && !assembly.contains("maskmov"), "{assembly}");
}

#[test]
fn a_masked_load_stays_before_a_later_store() {
    let state = "(s32[], T[8], T[2])";
    let counter = format!("s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0");
    let callees = format!(
        "go {{ {counter} n = s32[] constant(2) ROOT r = pred[] compare(i, n), direction=NE }}
        trip {{ {counter} x = T[8] get-tuple-element(s), index=1 y = T[2] get-tuple-element(s), index=2
            one = s32[] constant(1) j = s32[] add(i, one) next = T[8] dynamic-update-slice(x, y, i)
            nines = T[2] constant({{9, 9}}) ROOT r = {state} tuple(j, next, nines) }}"
    );
    let entry = format!(
        "x = T[8] parameter(0) y = T[2] parameter(1) zero = s32[] constant(0) i = s32[] opt-barrier(zero)
        s = {state} tuple(i, x, y) w = {state} while(s), condition=go, body=trip
        ROOT r = T[8] get-tuple-element(w), index=1"
    );
    ["f32", "f64", "s8"].into_iter().for_each(|ty| check_with(&[ty], Bound::Equal, &callees, &entry));
}

#[test]
fn a_product_reads_one_transpose_both_in_place_and_from_memory() {
    exact(
        &["f32"],
        "x = T[3,4,9,2] parameter(0) t = T[2,9,4,3] transpose(x), dimensions={3,2,1,0} flat = T[9,24] reshape(t)
        ROOT r = T[24,2,4,3] dot(flat, t), lhs_contracting_dims={0}, rhs_contracting_dims={1}",
    );
}
