//! The verifier. What it accepts, every later stage may index and compute with unchecked.

use crate::infer::{Inputs, Signature, infer};
use crate::{Computation, ComputationId, InstrId, Instruction, Module, Op, ParameterPath};
use phlox_shape::{Error, Result, Shape, Sharding, ensure};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// The longest chain of computations that call each other. It lets later stages recurse over calls.
pub const MAX_CALL_DEPTH: usize = 200;

impl Module {
    /// Checks that the module is well formed: its ids and order, its call graph, every instruction's
    /// attributes and shape, its shardings and its aliases. Unreachable computations are checked too.
    ///
    /// Shapes need not agree on layouts, or on which dimensions are dynamic.
    pub fn verify(&self) -> Result<()> {
        ensure!(self.entry_id().index() < self.ids().len(), "the module has no entry computation");
        ensure!(
            self.replicas > 0 && self.partitions > 0,
            "the replica and partition counts must be positive"
        );
        for id in self.ids() {
            self.verify_structure(&self[id])?;
        }
        self.verify_call_graph()?;
        let signatures: Vec<_> = self.ids().map(|id| Signature::of(&self[id])).collect();
        for computation in self.ids().map(|id| &self[id]) {
            for (id, instruction) in computation.iter() {
                verify_shape(computation, instruction, &signatures).map_err(at(computation, id))?;
            }
        }
        self.verify_aliases().map_err(|error| error.at("input_output_alias"))
    }

    fn verify_structure(&self, computation: &Computation) -> Result<()> {
        let name = computation.name();
        ensure!(computation.root().index() < computation.len(), "computation {name} has no root");
        let count = computation.iter().filter(|(_, i)| matches!(i.op, Op::Parameter(_))).count();
        let mut seen = vec![false; count];
        let mut check = |id: InstrId, instruction: &Instruction| {
            let mut inputs = instruction.operands.iter().chain(&instruction.control);
            ensure!(inputs.all(|&input| input < id), "it depends on an instruction that does not precede it");
            let known = |callee: ComputationId| callee.index() < self.ids().len();
            ensure!(instruction.op.called().all(known), "it calls a computation that does not exist");
            if let Op::Parameter(number) = instruction.op {
                ensure!(number < count, "parameter number {number} is out of range for {count} parameters");
                ensure!(
                    !std::mem::replace(&mut seen[number], true),
                    "parameter number {number} is used twice"
                );
            }
            instruction.shape.validate()
        };
        computation
            .iter()
            .try_for_each(|(id, instruction)| check(id, instruction).map_err(at(computation, id)))
    }

    fn verify_call_graph(&self) -> Result<()> {
        #[derive(Clone, Copy)]
        enum State {
            New,
            Open,
            Depth(usize),
        }
        let callees =
            |id: ComputationId| self[id].iter().flat_map(|(_, instruction)| instruction.op.called());
        let mut states = vec![State::New; self.ids().len()];
        let mut pending: Vec<_> = self.ids().map(|id| (id, false)).collect();
        while let Some((id, expanded)) = pending.pop() {
            let name = self[id].name();
            match states[id.index()] {
                State::New => {
                    states[id.index()] = State::Open;
                    pending.push((id, true));
                    pending.extend(callees(id).map(|callee| (callee, false)));
                }
                State::Open => {
                    ensure!(expanded, "computation {name} is part of a cycle of calls");
                    let depth = |callee: ComputationId| match states[callee.index()] {
                        State::Depth(depth) => depth,
                        State::New | State::Open => 0,
                    };
                    let depth = 1 + callees(id).map(depth).max().unwrap_or(0);
                    if depth > MAX_CALL_DEPTH {
                        return Err(Error::exhausted(format!(
                            "computation {name}: calls nest deeper than the limit of {MAX_CALL_DEPTH}"
                        )));
                    }
                    states[id.index()] = State::Depth(depth);
                }
                State::Depth(_) => {}
            }
        }
        Ok(())
    }

    fn verify_aliases(&self) -> Result<()> {
        let parameters = self.entry().parameter_shapes();
        let (mut donated, mut outputs) = (FxHashSet::default(), FxHashSet::default());
        let mut donate = |parameter: &ParameterPath| {
            let ParameterPath { number, path } = parameter;
            ensure!(donated.insert(parameter.clone()), "{path:?} of parameter {number} is donated twice");
            let leaf = parameters.get(*number).and_then(|shape| leaf_at(shape, path));
            leaf.ok_or_else(|| Error::invalid(format!("parameter {number} has no array at {path:?}")))
        };
        for alias in &self.aliases {
            let (argument, path) = (donate(&alias.parameter)?, &alias.output);
            let output = leaf_at(self.entry().result_shape(), path)
                .ok_or_else(|| Error::invalid(format!("the result has no array at {path:?}")))?;
            ensure!(outputs.insert(path), "output {path:?} is aliased twice");
            // With shardings it is the shards that must match, which depends on the number of partitions.
            let is_sharded = self.entry()[self.entry().root()].info.sharding.is_some();
            ensure!(
                is_sharded || output.bytes() == argument.bytes(),
                "{output} cannot reuse the memory of {argument}"
            );
        }
        self.donors.iter().try_for_each(|donor| donate(donor).map(drop))
    }
}

fn leaf_at<'a>(shape: &'a Shape, path: &[usize]) -> Option<&'a Shape> {
    path.iter().try_fold(shape, |shape, &i| shape.as_tuple().ok()?.get(i)).filter(|shape| !shape.is_tuple())
}

fn at(computation: &Computation, id: InstrId) -> impl FnOnce(Error) -> Error {
    move |error| error.at(computation.describe(id))
}

impl Computation {
    /// Names an instruction and this computation, for error messages.
    pub fn describe(&self, id: InstrId) -> String {
        let (computation, op) = (self.name(), self[id].op.name());
        match self[id].info.name.as_str() {
            "" => format!("computation {computation}, instruction number {} ({op})", id.index()),
            name => format!("computation {computation}, instruction {name} ({op})"),
        }
    }
}

fn verify_shape(
    computation: &Computation,
    instruction: &Instruction,
    signatures: &[Signature],
) -> Result<()> {
    let Instruction { op, shape, .. } = instruction;
    let operands: SmallVec<[_; 4]> = instruction.operands.iter().map(|&id| &computation[id].shape).collect();
    let callees: SmallVec<[_; 2]> = op.called().map(|id| &signatures[id.index()]).collect();
    let inferred = infer(op, &Inputs { operands: &operands, callees: &callees, declared: Some(shape) })?;
    ensure!(inferred.compatible(shape), "its shape is {shape}, but should be {inferred}");
    if let Op::Fusion(fusion) = op {
        let leaves = shape.leaf_count();
        let in_range = fusion.overwrites.iter().all(|o| o.output < leaves && o.operand < operands.len());
        ensure!(in_range, "it claims to overwrite an operand or result that it lacks");
    }
    match &instruction.info.sharding {
        Some(sharding) => verify_sharding(sharding, shape).map_err(|error| error.at("sharding")),
        None => Ok(()),
    }
}

fn verify_sharding(sharding: &Sharding, shape: &Shape) -> Result<()> {
    let leaves = shape.leaves();
    let Sharding::Tuple(shardings) = sharding else {
        return leaves.iter().try_for_each(|leaf| verify_leaf_sharding(sharding, leaf));
    };
    // XLA gives a tuple without leaves one sharding.
    ensure!(
        shape.is_tuple() && (shardings.len() == leaves.len() || leaves.is_empty() && shardings.len() == 1),
        "a tuple of {} shardings does not fit {shape}",
        shardings.len()
    );
    shardings.iter().zip(leaves).try_for_each(|(sharding, leaf)| verify_leaf_sharding(sharding, leaf))
}

fn verify_leaf_sharding(sharding: &Sharding, leaf: &Shape) -> Result<()> {
    ensure!(!matches!(sharding, Sharding::Tuple(_)), "tuple shardings cannot nest");
    let Sharding::Tiled(tiling) = sharding else { return Ok(()) };
    tiling.validate()?;
    let grid = &tiling.dims;
    if let Shape::Array(array) = leaf {
        ensure!(
            grid.len() == array.rank() + tiling.subgroups.len(),
            "a grid of {grid:?} does not fit {array}"
        );
    }
    Ok(())
}
