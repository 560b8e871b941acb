//! StableHLO's portable bytecode.
#![no_main]

use phlox_client::stablehlo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"ML\xefR") {
        phlox_fuzz::check(stablehlo::read(bytes));
    }
});
