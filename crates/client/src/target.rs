//! The levels of the instruction set.

use phlox_kernels::Isa;
use phlox_shape::{Error, Result};
use std::str::FromStr;

/// A level of the instruction set. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cpu {
    /// What every CPU of the architecture has: SSE2 on x86-64, and NEON on AArch64, whose only level it is.
    Baseline,
    /// x86-64-v3.
    Avx2,
    /// x86-64-v4.
    Avx512,
}

const CPUS: [(Cpu, Isa, [&str; 2]); 3] = [
    (Cpu::Baseline, Isa::Baseline, ["baseline", "x86-64"]),
    (Cpu::Avx2, Isa::Avx2, ["avx2", "x86-64-v3"]),
    (Cpu::Avx512, Isa::Avx512, ["avx512", "x86-64-v4"]),
];

impl Cpu {
    /// The highest level that this machine runs.
    pub fn host() -> Self {
        CPUS.iter().find(|cpu| cpu.1 == Isa::detect()).map_or(Self::Baseline, |cpu| cpu.0)
    }

    /// The short name, which [`str::parse`] reads.
    pub fn name(self) -> &'static str {
        CPUS[self as usize].2[0]
    }

    /// The best that this machine runs within a cap.
    pub(crate) fn isa(cap: Option<Self>) -> Isa {
        cap.map_or(Isa::detect(), |cap| CPUS[cap as usize].1.min(Isa::detect()))
    }
}

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        CPUS.iter().find(|cpu| cpu.2.contains(&name)).map(|cpu| cpu.0).ok_or_else(|| {
            let known = CPUS.map(|(.., [short, long])| format!("{short} ({long})")).join(", ");
            Error::invalid(format!("unknown CPU `{name}`; the levels are {known}"))
        })
    }
}

/// What the user says of the CPU's caches, in place of what is detected.
pub(crate) fn machine_changes() -> String {
    std::env::var_os("PHLOX_MACHINE").unwrap_or_default().to_string_lossy().into_owned()
}
