//! The least time that a step's arithmetic and its bytes could take on this machine.

use crate::session::Session;
use anyhow::Result;
use phlox_client::{Argument, CompileOptions, StepTiming};
use phlox_kernels::{GemmTypes, peak_rate};
use phlox_shape::ElementType;
use std::collections::HashMap;
use std::time::Instant;

/// More than this is in no cache.
const MOST_BYTES: usize = 256 << 20;

/// One core's rates.
pub struct Floor {
    /// Its share of the bytes a second that all threads read from as much memory as the program uses.
    pub bandwidth: Option<f64>,
    /// Operations a second in `f32`.
    pub peak: f64,
    peaks: HashMap<[ElementType; 3], f64>,
}

/// Times a sum of about this many bytes.
fn bandwidth(session: &Session, bytes: usize) -> Result<f64> {
    let rows = bytes.clamp(1 << 18, MOST_BYTES) / (4 * 4096);
    let module = format!(
        "HloModule bandwidth
        add {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }}
        ENTRY main {{ x = s32[{rows},4096] parameter(0)  zero = s32[] constant(0)
          ROOT sums = s32[{rows}] reduce(x, zero), dimensions={{1}}, to_apply=add }}"
    );
    let sum = session.client.compile(&module.parse()?, &CompileOptions::default())?;
    let x = sum.addressable_devices()[0].put_slice([rows, 4096], &vec![1i32; rows * 4096])?;
    let mut best = f64::INFINITY;
    for _ in 0..(MOST_BYTES / 4 / x.shape().bytes()).clamp(3, 50) {
        let start = Instant::now();
        sum.run(&[Argument::Keep(&x)])?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok(x.shape().bytes() as f64 / best)
}

impl Floor {
    /// The bandwidth is unknown in a build with no compiler, or if the memory limit leaves no room to measure it.
    pub fn measure(session: &Session, threads: usize) -> Result<Self> {
        let usage = session.executable.memory_usage()?;
        let bytes = usage.argument_bytes + usage.constant_bytes + usage.result_bytes + usage.temp_bytes;
        let bandwidth = bandwidth(session, bytes).ok().map(|rate| rate / threads as f64);
        let peak = peak_rate(GemmTypes::uniform(ElementType::F32)).unwrap_or(f64::INFINITY);
        Ok(Self { bandwidth, peak, peaks: HashMap::new() })
    }

    /// For one run of a step on one core.
    pub fn seconds(&mut self, step: &StepTiming, types @ [a, b, c]: [ElementType; 3]) -> f64 {
        let peak =
            self.peaks.entry(types).or_insert_with(|| peak_rate(GemmTypes { a, b, c }).unwrap_or(self.peak));
        (step.flops as f64 / *peak).max(step.bytes as f64 / self.bandwidth.unwrap_or(f64::INFINITY))
    }
}
