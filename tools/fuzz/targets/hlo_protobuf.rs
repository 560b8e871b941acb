//! An `HloModuleProto`, by itself or in any of its wrappers.
#![no_main]

use phlox_client::hlo::Snapshot;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    phlox_fuzz::check(Snapshot::read(bytes).map(|snapshot| snapshot.module));
});
