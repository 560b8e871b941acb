//! What the compiler knows of the processor. The number of cores is not part of it: a program states its
//! parallelism, and the executor uses it.

use crate::Isa;
use crate::os::cache_bytes;
use phlox_shape::{Error, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::OnceLock;

/// A kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Machine {
    /// The instruction set.
    pub isa: Isa,
    /// The bytes of a core's first-level data cache.
    pub l1: usize,
    /// The bytes of its second-level cache.
    pub l2: usize,
    /// The bytes of the shared cache that a program can count on.
    pub l3: usize,
    /// The nanoseconds that starting one step takes.
    pub step_ns: usize,
}

pub(crate) fn size(text: &str) -> Option<usize> {
    let shift =
        [('K', 10), ('M', 20)].into_iter().find_map(|(unit, by)| Some((text.strip_suffix(unit)?, by)));
    let (digits, shift) = shift.unwrap_or((text, 0));
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

impl Machine {
    /// A typical processor with this instruction set.
    pub fn new(isa: Isa) -> Self {
        Self { isa, l1: 32 << 10, l2: 1 << 20, l3: 8 << 20, step_ns: 100 }
    }

    /// This processor.
    pub fn detect() -> Self {
        static HOST: OnceLock<Machine> = OnceLock::new();
        *HOST.get_or_init(|| {
            let typical = Self::new(Isa::detect());
            // A larger second level is shared by several cores, and an emulator may report anything.
            let l1 = cache_bytes(1).map_or(typical.l1, |bytes| bytes.clamp(16 << 10, 128 << 10));
            let l2 = cache_bytes(2).map_or(typical.l2, |bytes| bytes.clamp(256 << 10, 2 << 20));
            Self { l1, l2, ..typical }
        })
    }

    /// The width of a vector register.
    pub fn vector_bytes(&self) -> usize {
        self.isa.vector_bytes()
    }

    /// The number of vector registers.
    pub fn registers(&self) -> usize {
        if self.isa == Isa::Avx512 { 32 } else { crate::arch::BASELINE_REGISTERS }
    }

    /// Whether a fused multiply-add is one instruction.
    pub fn has_fma(&self) -> bool {
        crate::has_fma(self.isa)
    }

    /// Whether conversions between f16 and f32 are one instruction. They came with FMA.
    pub fn converts_halves(&self) -> bool {
        self.has_fma()
    }

    /// Whether one instruction shifts each word by an amount of its own. That came with FMA too.
    pub fn shifts_each_lane(&self) -> bool {
        self.has_fma()
    }

    /// Whether one instruction gives the minimum or maximum of floats as HLO defines it, for NaN and signed zeros too.
    pub fn has_exact_extremes(&self) -> bool {
        crate::arch::HAS_EXACT_EXTREMES
    }

    /// Whether one instruction loads lanes from anywhere, and is worth using. AVX2's is slow on most processors.
    pub fn has_gathers(&self) -> bool {
        self.isa == Isa::Avx512
    }

    /// The narrowest element, in bytes, that loads and stores can mask cheaply.
    pub fn masked_bytes(&self) -> usize {
        match self.isa {
            Isa::Baseline => usize::MAX,
            Isa::Avx2 => 4,
            Isa::Avx512 => 1,
        }
    }

    /// The same with changes such as `l2=512K,l3=16M`.
    pub fn with(mut self, changes: &str) -> Result<Self> {
        for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
            let (name, value) = change.split_once('=').unwrap_or((change, ""));
            let field = match name {
                "l1" => &mut self.l1,
                "l2" => &mut self.l2,
                "l3" => &mut self.l3,
                "step_ns" => &mut self.step_ns,
                _ => return Err(Error::invalid(format!("`{name}` is not one of l1, l2, l3 and step_ns"))),
            };
            *field = size(value)
                .filter(|&value| value <= 1 << 40)
                .ok_or_else(|| Error::invalid(format!("`{change}` needs a number such as 512, 48K or 2M")))?;
        }
        let Self { l1, l2, l3, .. } = self;
        ensure!(0 < l1 && l1 <= l2 && l2 <= l3, "caches of {l1}, {l2} and {l3} bytes do not ascend from 1");
        Ok(self)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { isa, l1, l2, l3, step_ns } = self;
        write!(f, "{isa:?} with l1={l1},l2={l2},l3={l3},step_ns={step_ns}")
    }
}

#[cfg(test)]
mod tests {
    use super::{Isa, Machine};

    #[test]
    fn changes_are_read_or_refused() {
        let typical = Machine::new(Isa::Avx2);
        assert_eq!(typical.with("l2=512K, l3=16M").unwrap(), Machine { l2: 1 << 19, l3: 1 << 24, ..typical });
        for (changes, word) in [("l4=1", "`l4`"), ("l2", "number"), ("l1=-1", "number"), ("l1=2M", "ascend")]
        {
            assert!(typical.with(changes).unwrap_err().message().contains(word), "{changes}");
        }
    }
}
