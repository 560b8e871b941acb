//! StableHLO text.
#![no_main]

use phlox_client::stablehlo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::hint::black_box(stablehlo::recognises(bytes));
    phlox_fuzz::check(stablehlo::read(String::from_utf8_lossy(bytes).as_bytes()));
});
