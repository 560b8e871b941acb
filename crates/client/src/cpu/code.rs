//! Loaded machine code, and what an executable adds to it.

use super::Copies;
use super::host::Bindings;
use crate::backend::{Code, Compiled, Encoded, own};
use crate::compile::{self, Settings};
use crate::{Executable, MemoryUsage};
use phlox_calls::Registry;
use phlox_executor::{Loaded, program::Program};
use phlox_hlo::{Module, Op};
use phlox_shape::{ArrayShape, Error, Result};
use std::sync::atomic::AtomicU64;

/// Roughly what a program's steps and tables take for each of its buffers, as data and once more when loaded.
const BYTES_PER_BUFFER: usize = 512;
const PAGE_BYTES: usize = 4096;
/// Reading the clock would be a noticeable part of a shorter run.
const TIMED_NS: u64 = 20_000;
/// XLA runs a program with less arithmetic on the caller's thread, however much it copies.
const FEW_FLOPS: u64 = 1000;
/// It also drops ops that Phlox keeps, such as adding zero, so one flop for so many bytes counts as none.
const BYTES_PER_FLOP: u64 = 4;

struct Native {
    program: Program,
    loaded: Loaded,
}

/// An executable's custom calls, and what decides which thread runs it.
pub(super) struct Bound {
    pub bindings: Bindings,
    pub has_effects: bool,
    /// Whether it does next to nothing but move data within one device.
    pub only_moves: bool,
    pub cost_ns: u64,
    /// What the last run took, unless the program is surely tiny. With a loop or a host op it starts as endless.
    pub measured_ns: Option<AtomicU64>,
    /// For each constant.
    pub packed: Vec<Copies>,
}

fn encode(program: &Program) -> Result<Vec<u8>> {
    postcard::to_stdvec(program).map_err(|error| Error::internal(format!("cannot encode a program: {error}")))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Program> {
    postcard::from_bytes(bytes).map_err(|error| Error::invalid(format!("the code is malformed: {error}")))
}

pub(super) fn load(program: Program) -> Result<Code> {
    Ok(Box::new(Native { loaded: Loaded::new(&program)?, program }))
}

impl Native {
    fn constant_bytes(&self) -> usize {
        self.program.constants.iter().map(|constant| constant.len()).sum()
    }
}

impl Compiled for Native {
    fn encode(&self) -> Result<Vec<u8>> {
        encode(&self.program)
    }

    fn encode_apart(&self) -> Result<Encoded> {
        let mut program = self.program.clone();
        let constants = std::mem::take(&mut program.constants);
        Ok(Encoded { bytes: encode(&program)?, constants })
    }

    fn bytes(&self) -> usize {
        let objects: usize = self.program.objects.iter().map(Vec::len).sum();
        let data = objects + self.constant_bytes() + self.program.buffers.len() * BYTES_PER_BUFFER;
        size_of::<Self>() + self.loaded.code_bytes().next_multiple_of(PAGE_BYTES) + data
    }

    fn optimised_module(&self, module: &Module, settings: &Settings) -> Result<Module> {
        match module.partitions {
            1 => compile::compiler::optimised(module, settings),
            _ => compile::partitioned(module, settings.keep_denormals),
        }
    }

    fn memory_usage(&self, executable: &Executable) -> Result<MemoryUsage> {
        let limit = executable.0.settings.threads;
        let threads = executable.0.devices.first().map_or(0, |device| device.runtime().pool.width(limit));
        let total = |shapes: &mut dyn Iterator<Item = &ArrayShape>| {
            shapes.map(ArrayShape::bytes).fold(0, usize::saturating_add)
        };
        Ok(MemoryUsage {
            argument_bytes: total(&mut executable.parameters().iter().map(|parameter| &parameter.shape)),
            result_bytes: total(&mut executable.results().iter()),
            alias_bytes: total(
                &mut executable
                    .parameters()
                    .iter()
                    .filter_map(|parameter| Some(&executable.results()[parameter.result?])),
            ),
            temp_bytes: self.loaded.arena_bytes() + self.loaded.scratch_bytes(threads),
            code_bytes: self.loaded.code_bytes(),
            constant_bytes: self.constant_bytes(),
        })
    }
}

impl Bound {
    pub fn new(code: &Code, module: &Module, calls: &Registry) -> Result<Self> {
        let Native { program, loaded } = own(&**code);
        let (bindings, cost_ns) = (Bindings::new(loaded.host_ops(), calls, module)?, loaded.cost_ns());
        let ops = || module.ids().flat_map(|id| module[id].iter()).map(|(_, instruction)| &instruction.op);
        let loops = ops().any(|op| matches!(op, Op::While { .. }));
        let flops =
            program.entry.steps.iter().map(|step| step.flops.saturating_sub(step.bytes / BYTES_PER_FLOP));
        let is_idle = flops.fold(0, u64::saturating_add) < FEW_FLOPS;
        let first_ns = if loops || !loaded.host_ops().is_empty() { u64::MAX } else { cost_ns };
        Ok(Self {
            has_effects: ops().any(Op::has_side_effect),
            only_moves: is_idle && !loops && !bindings.exchanges && !bindings.reaches_out,
            measured_ns: (first_ns >= TIMED_NS).then(|| AtomicU64::new(first_ns)),
            packed: loaded.constants().map(|_| Copies::default()).collect(),
            bindings,
            cost_ns,
        })
    }
}

impl Executable {
    pub(super) fn bound(&self) -> &Bound {
        own(&*self.0.private)
    }

    pub(super) fn loaded(&self) -> &Loaded {
        &own::<Native>(&**self.0.code).loaded
    }
}
