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
