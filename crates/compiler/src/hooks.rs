//! Watching a compilation, and stopping it.

use phlox_shape::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicBool, Ordering};

/// A form that a program passes through. New ones go last, so that each keeps its number; [`Stage::ALL`] has their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The HLO that each partition runs, after a list of the places at which it gathers an array.
    Partitioned,
    /// HLO after the passes that know no target.
    Optimised,
    /// HLO in which each `fusion` is one step.
    Fused,
    /// Why fusion stopped where it did.
    Refusals,
    /// The fused graph, in Graphviz's DOT.
    Graph,
    /// The order of the steps, and the place of each array.
    Buffers,
    /// The steps, as the executor gets them.
    Steps,
    /// The kernel IR.
    Kernels,
    /// LLVM's IR.
    LlvmIr,
    /// Machine code.
    Assembly,
    /// The steps as a tree of loops over tiles.
    Nests,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: &[Self] = &[
        Self::Partitioned,
        Self::Optimised,
        Self::Fused,
        Self::Nests,
        Self::Refusals,
        Self::Graph,
        Self::Buffers,
        Self::Steps,
        Self::Kernels,
        Self::LlvmIr,
        Self::Assembly,
    ];

    /// A name for command lines and files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Partitioned => "partitioned",
            Self::Optimised => "optimised",
            Self::Fused => "fused",
            Self::Nests => "nests",
            Self::Refusals => "refusals",
            Self::Graph => "dot",
            Self::Buffers => "buffers",
            Self::Steps => "steps",
            Self::Kernels => "kernels",
            Self::LlvmIr => "llvm",
            Self::Assembly => "assembly",
        }
    }
}

type Dump<'a> = dyn Fn(Stage, &str) + Sync + 'a;

/// What does not affect the result of a compilation.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Hooks<'a> {
    /// The stages to print.
    pub stages: &'a [Stage],
    /// Is given the text of each of those.
    pub dump: Option<&'a Dump<'a>>,
    /// Setting this ends the compilation before its next stage, with an error.
    pub cancel: Option<&'a AtomicBool>,
}

impl Hooks<'_> {
    pub(crate) fn check(&self) -> Result<()> {
        if self.cancel.is_some_and(|cancel| cancel.load(Ordering::Relaxed)) {
            return Err(Error::new(ErrorKind::Cancelled, "the compilation was cancelled"));
        }
        Ok(())
    }

    pub(crate) fn run<T>(&self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        tracing::debug_span!("stage", name).in_scope(work)
    }

    pub(crate) fn dump(&self, stage: Stage, text: impl FnOnce() -> Result<String>) -> Result<()> {
        if let Some(dump) = self.dump.filter(|_| self.stages.contains(&stage)) {
            dump(stage, &text()?);
        }
        Ok(())
    }
}
