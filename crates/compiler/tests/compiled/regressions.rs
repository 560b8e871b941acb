//! One small program for each kind of fault that random modules have found.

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
