//! Joins small all-reduces, since each one makes the devices wait for each other.

use crate::expand::JOINED_BYTES;
use phlox_hlo::{CollectiveKind, Computation, InstrId, Instruction, Op};
use phlox_shape::Shape;
use rustc_hash::FxHashMap;

/// For each all-reduce that leads others, all of them. A follower's operand is ready by the time of its leader.
fn teams(computation: &Computation, effects: &[bool]) -> FxHashMap<InstrId, Vec<InstrId>> {
    let (mut leaders, mut teams) = (FxHashMap::<&Op, InstrId>::default(), FxHashMap::<_, Vec<_>>::default());
    for (id, Instruction { op, operands, shape, .. }) in computation.iter() {
        match op {
            Op::Collective(collective) => {
                if !matches!(collective.kind, CollectiveKind::AllReduce { .. })
                    || shape.bytes() > JOINED_BYTES
                {
                    continue;
                }
                let leader = leaders.entry(op).or_insert(id);
                *leader = if operands[0] < *leader { *leader } else { id };
                teams.entry(*leader).or_default().push(id);
            }
            // Another device may be waiting for this to happen first.
            _ if crate::rewrite::has_effect(op, effects) => leaders.clear(),
            _ => {}
        }
    }
    teams.retain(|_, team| team.len() > 1);
    teams
}

/// `effects` says which computations have side effects. Those keep their order, but lose their control edges.
pub(super) fn combine(old: &Computation, effects: &[bool]) -> Computation {
    let (teams, mut new) = (teams(old, effects), Computation::new(old.name()));
    let mut ids = vec![None; old.len()];
    for (id, instruction) in old.iter() {
        let moved = |ids: &[Option<InstrId>], id: InstrId| ids[id.index()].unwrap_or(id);
        if let Some(team) = teams.get(&id) {
            let operands: Vec<_> = team.iter().map(|&member| moved(&ids, old[member].operands[0])).collect();
            let shape = Shape::tuple(team.iter().map(|&member| old[member].shape.clone()));
            let all = new.push(Instruction::with_info(
                instruction.op.clone(),
                &operands,
                shape,
                instruction.info.clone(),
            ));
            for (k, &member) in team.iter().enumerate() {
                let Instruction { shape, info, .. } = &old[member];
                let own = Instruction::with_info(Op::GetTupleElement(k), &[all], shape.clone(), info.clone());
                ids[member.index()] = Some(new.push(own));
            }
        } else if ids[id.index()].is_none() {
            let mut copy = instruction.remapped(|operand| moved(&ids, operand));
            copy.control.clear();
            ids[id.index()] = Some(new.push(copy));
        }
    }
    new.set_root(ids[old.root().index()].unwrap_or(old.root()));
    new
}
