//! Copies a set of instructions into a computation of their own.

use phlox_hlo::{Computation, InstrId, Instruction, Op};
use phlox_shape::Shape;
use rustc_hash::FxHashMap;

/// What to copy, and what it gives.
pub(super) struct Region<'a> {
    pub members: Vec<InstrId>,
    pub results: &'a [InstrId],
    /// Arrays that are updated in place. They are the first parameters, and only `updaters` see those.
    pub targets: &'a [InstrId],
    pub updaters: Vec<InstrId>,
    /// Arrays that must be parameters even if they are members too.
    pub needed: &'a [InstrId],
}

/// The computation, and the array for each of its parameters. Equal regions give equal computations.
pub(super) fn extract(
    source: &Computation,
    Region { mut members, results, targets, updaters, needed }: Region,
) -> (Computation, Vec<InstrId>) {
    members.sort_unstable();
    members.dedup();
    let (mut body, mut inputs, mut map) = (Computation::new("fused"), Vec::new(), FxHashMap::default());
    let mut parameter = |body: &mut Computation, id: InstrId| {
        inputs.push(id);
        body.push(Instruction::with_info(
            Op::Parameter(inputs.len() - 1),
            &[],
            source[id].shape.clone(),
            source[id].info.clone(),
        ))
    };
    let updated: Vec<_> = targets.iter().map(|&target| parameter(&mut body, target)).collect();
    for id in members {
        let mut copy = source[id].clone();
        copy.control.clear();
        for (number, operand) in copy.operands.iter_mut().enumerate() {
            *operand = match updated.get(number).filter(|_| updaters.contains(&id)) {
                Some(&target) => target,
                None => *map.entry(*operand).or_insert_with(|| parameter(&mut body, *operand)),
            };
        }
        map.insert(id, body.push(copy));
    }
    let results: Vec<_> = results.iter().map(|result| map[result]).collect();
    let shape = Shape::tuple(results.iter().map(|&result| body[result].shape.clone()));
    let root =
        if let [only] = results[..] { only } else { body.push(Instruction::new(Op::Tuple, &results, shape)) };
    body.set_root(root);
    for &id in needed {
        if !inputs.contains(&id) {
            body.push(Instruction::new(Op::Parameter(inputs.len()), &[], source[id].shape.clone()));
            inputs.push(id);
        }
    }
    (body, inputs)
}
