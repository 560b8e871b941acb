//! A saved executable's container. Its machine code is trusted, and is not loaded.
#![no_main]

use phlox_client::SavedExecutable;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The fuzzer cannot guess a checksum, so each input is also read with its last 32 bytes put right.
    let body = &bytes[..bytes.len().saturating_sub(32)];
    for file in [bytes, &[body, blake3::hash(body).as_bytes()].concat()] {
        phlox_fuzz::check(SavedExecutable::read(file).map(|saved| {
            std::hint::black_box(saved.options());
            saved.module().clone()
        }));
    }
});
