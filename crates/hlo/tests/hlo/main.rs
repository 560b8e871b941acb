//! Modules as they are built, and in their serialised forms.

mod builder;
mod building;
mod protobuf;
mod text;

/// Every op that has attributes, with values that differ from the defaults.
const EVERY_OP: &str = include_str!("every_op.hlo");

/// Calls `read` on seeded corruptions of `bytes`, and gives how many it refused.
fn corrupt(bytes: &[u8], replacements: &[u8], read: impl Fn(&[u8]) -> bool) -> usize {
    let mut state = 1u64;
    let mut random = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let refused = |_: &usize| {
        let mut bytes = bytes.to_vec();
        let at = random(bytes.len());
        bytes[at] = replacements[random(replacements.len())];
        !read(&bytes)
    };
    (0..400).filter(refused).count()
}
