//! HLO text.
#![no_main]

use phlox_client::hlo::Module;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    phlox_fuzz::check(Module::parse(&String::from_utf8_lossy(bytes)));
});
