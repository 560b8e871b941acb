//! One small program for each kind of fault that random or outsized modules have found.

use crate::programs::exact;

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
