//! The hash of all that affects a program's code.

use super::Settings;
use crate::Cpu;
use phlox_cache::Key;
use phlox_hlo::{ComputationId, Instruction, Module};
use std::hash::{Hash, Hasher};

/// A module without its names, its metadata, its unreachable computations or its own numbering of the rest.
struct Canonical<'a>(&'a Module);

impl Hash for Canonical<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (module, order) = (self.0, self.0.post_order());
        let mut numbers = vec![ComputationId::new(0); module.ids().len()];
        order.iter().enumerate().for_each(|(number, id)| numbers[id.index()] = ComputationId::new(number));
        (order.len(), &module.aliases, &module.frontend_attributes, module.replicas, module.partitions)
            .hash(state);
        for computation in order.iter().map(|&id| &module[id]) {
            (computation.len(), computation.root()).hash(state);
            for (_, Instruction { op, operands, shape, control, info, .. }) in computation.iter() {
                if op.called().next().is_some() {
                    let mut op = op.clone();
                    op.called_mut().for_each(|callee| *callee = numbers[callee.index()]);
                    op.hash(state);
                } else {
                    op.hash(state);
                }
                (operands, shape, control, &info.sharding, &info.frontend_attributes, &info.backend_config)
                    .hash(state);
            }
        }
    }
}

pub(crate) fn key(module: &Module, settings: &Settings) -> Key {
    let Settings { keep_denormals, cpu, assignment, portable, open_loops, threads: _ } = settings;
    Key::of(&(
        env!("PHLOX_COMPILER_HASH"),
        (Cpu::isa(*cpu), phlox_kernels::Machine::detect(), crate::target::machine_changes()),
        keep_denormals,
        assignment,
        portable,
        open_loops,
        Canonical(module),
    ))
}
