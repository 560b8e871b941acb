//! Cuts a failing case down to the instructions that matter.
//!
//! Each edit leaves the remaining instructions with the values that they had, or puts zeros in a loop or a
//! branch, so the comparison stays exact.

use crate::check::Case;
use phlox_hlo::{BinaryOp, Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_shape::{Array, Literal, Shape};

/// A case that fails too, from which no one edit gives a smaller one, and why it fails.
pub fn shrink(mut case: Case, fails: &mut dyn FnMut(&Case) -> Option<String>) -> (Case, Option<String>) {
    let mut why = fails(&case);
    loop {
        let most = size(&case);
        let mut smaller = edits(&case).into_iter().filter(|edited| size(edited) < most);
        match smaller.find_map(|edited| Some((fails(&edited)?, edited))) {
            Some((reason, edited)) => (case, why) = (edited, Some(reason)),
            None => return (case, why),
        }
    }
}

fn size(case: &Case) -> (usize, usize) {
    let instructions = case.module.canonical_order().into_iter().map(|(c, id)| &case.module[c][id]);
    let ops = instructions.clone().filter(|it| !matches!(it.op, Op::Parameter(_))).count();
    let layouts = instructions.clone().filter(|it| it.shape != it.shape.without_layout()).count();
    (ops, instructions.count() + layouts + case.module.aliases.len())
}

fn edits(case: &Case) -> Vec<Case> {
    let (entry, values) = (case.module.entry(), values(case));
    let (root, arrays) =
        (&entry[entry.root()], Vec::from_iter(entry.ids().filter(|&id| !entry[id].shape.is_tuple())));
    let results = if root.op == Op::Tuple { root.operands.to_vec() } else { vec![entry.root()] };
    let mut edits = vec![plain(case, true), plain(case, false)];
    // What has a constant added to it may be a sum, whose zeros have no fixed sign until then.
    let is_constant =
        |id: InstrId| matches!(entry[*entry[id].operands.first().unwrap_or(&id)].op, Op::Constant(_));
    let additions =
        entry.iter().filter(|(_, it)| it.op == Op::Binary(BinaryOp::Add) && is_constant(it.operands[1]));
    let open = Vec::from_iter(additions.map(|(_, it)| it.operands[0]));
    edits
        .extend(arrays.iter().filter(|id| !open.contains(id)).map(|&id| rebuilt(case, &values, &[id], None)));
    for dropped in (0..results.len()).filter(|_| results.len() > 1) {
        edits.push(rebuilt(case, &values, &[&results[..dropped], &results[dropped + 1..]].concat(), None));
    }
    edits.extend(entry.ids().filter_map(|id| entered(case, &values, &entry[id])));
    edits.extend(arrays.iter().rev().map(|&id| rebuilt(case, &values, &results, Some(id))));
    let nested = case.module.canonical_order().into_iter().rev().filter(|at| at.0 != case.module.entry_id());
    edits.extend(nested.filter_map(|(computation, id)| zeroed(case, computation, id)));
    edits
}

/// With zeros for an array of a called computation. Scalars stay, since they may count a loop's trips.
fn zeroed(case: &Case, computation: ComputationId, id: InstrId) -> Option<Case> {
    let (mut module, old) = (case.module.clone(), &case.module[computation][id]);
    let shape = old.shape.as_array().ok().filter(|shape| shape.rank() > 0 && !old.operands.is_empty())?;
    let zeros = Array::from_fn(shape.ty(), shape.dims(), |_| 0).unwrap();
    module[computation][id] = Instruction::new(Op::Constant(zeros.into()), &[], old.shape.without_layout());
    let mut pruned = module_of(&module, module.entry().clone());
    pruned.aliases = module.aliases;
    Some(Case { module: pruned, ..case.clone() })
}

/// Which instructions `results` need, if the one that is `cut` needs nothing.
fn needed(computation: &Computation, results: &[InstrId], cut: Option<InstrId>) -> Vec<bool> {
    let mut needed = Vec::from_iter(computation.ids().map(|id| results.contains(&id)));
    for (id, instruction) in computation.iter().rev() {
        if needed[id.index()] && Some(id) != cut {
            instruction.operands.iter().for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}

fn without_dead_code(old: &Computation) -> Computation {
    let needed = needed(old, &[old.parameters(), vec![old.root()]].concat(), None);
    let (mut new, mut ids) = (Computation::new(old.name()), vec![old.root(); old.len()]);
    for (id, instruction) in old.iter().filter(|(id, _)| needed[id.index()]) {
        ids[id.index()] = new.push(instruction.remapped(|operand| ids[operand.index()]));
    }
    new.set_root(ids[old.root().index()]);
    new
}

/// The value of each of the entry's instructions.
fn values(case: &Case) -> Vec<Literal> {
    let mut module = case.module.clone();
    let (id, all) = (module.entry_id(), Vec::from_iter(module.entry().ids()));
    let shape = Shape::tuple(all.iter().map(|&at| module[id][at].shape.clone()));
    let root = module[id].push(Instruction::new(Op::Tuple, &all, shape));
    module[id].set_root(root);
    module.aliases.clear();
    let mut options = phlox_interpreter::Options::default();
    options.keep_denormals = case.keep_denormals;
    match phlox_interpreter::evaluate(&module, &case.arguments, &options).unwrap() {
        Literal::Tuple(values) => values,
        other => panic!("{other} is no tuple"),
    }
}

/// Without its aliases, or without its layouts.
fn plain(case: &Case, aliases: bool) -> Case {
    let mut case = case.clone();
    if aliases {
        case.module.aliases.clear();
    } else {
        for (computation, id) in case.module.canonical_order() {
            let instruction = &mut case.module[computation][id];
            instruction.shape = instruction.shape.without_layout();
        }
    }
    case
}

/// The module of what `entry` needs.
fn module_of(source: &Module, entry: Computation) -> Module {
    let (mut whole, mut module) = (source.clone(), Module::new("shrunk"));
    let entry = whole.push(entry);
    whole.ids().for_each(|id| whole[id] = without_dead_code(&whole[id]));
    let order = whole.post_order_from(entry);
    for &id in &order {
        let mut computation = whole[id].clone();
        for at in computation.ids() {
            for callee in computation[at].op.called_mut() {
                *callee = module.ids().nth(order.iter().position(|id| id == callee).unwrap()).unwrap();
            }
        }
        module.push(computation);
    }
    module
}

/// Only what `results` need, with the instruction `cut` turned into a parameter.
fn rebuilt(case: &Case, values: &[Literal], results: &[InstrId], cut: Option<InstrId>) -> Case {
    let (old, mut entry, mut arguments) = (case.module.entry(), Computation::new("main"), Vec::new());
    let needed = needed(old, results, cut);
    let (mut ids, mut numbers) = (vec![old.root(); old.len()], vec![None; case.arguments.len()]);
    for (id, instruction) in old.iter().filter(|(id, _)| needed[id.index()]) {
        if let Op::Parameter(number) = instruction.op {
            numbers[number] = Some(arguments.len());
        }
        ids[id.index()] = entry.push(if Some(id) == cut || matches!(instruction.op, Op::Parameter(_)) {
            arguments.push(values[id.index()].clone());
            Instruction::new(Op::Parameter(arguments.len() - 1), &[], instruction.shape.clone())
        } else {
            instruction.remapped(|operand| ids[operand.index()])
        });
    }
    let (root, operands) = (&old[old.root()], Vec::from_iter(results.iter().map(|id| ids[id.index()])));
    // A result keeps its layout and its alias.
    let place =
        |id: &InstrId| root.operands.iter().position(|old| old == id).filter(|_| root.op == Op::Tuple);
    let shape = |id| place(id).map_or(&old[*id].shape, |k| &root.shape.as_tuple().unwrap()[k]).clone();
    entry.push(Instruction::new(Op::Tuple, &operands, Shape::tuple(results.iter().map(shape))));
    let mut module = module_of(&case.module, entry);
    for mut alias in case.module.aliases.iter().cloned() {
        let output = results.iter().position(|id| place(id) == Some(alias.output[0]));
        if let (Some(output), Some(number)) = (output, numbers[alias.parameter.number]) {
            (alias.output, alias.parameter.number) = (vec![output], number);
            module.aliases.push(alias);
        }
    }
    Case { module, arguments, ..*case }
}

/// The computation that a call, a loop's first trip or a conditional's last branch runs, by itself.
fn entered(case: &Case, values: &[Literal], instruction: &Instruction) -> Option<Case> {
    let (callee, operands) = match &instruction.op {
        Op::Call { body, .. } | Op::While { body, .. } => (*body, &instruction.operands[..]),
        Op::Conditional { branches } => (*branches.last()?, &instruction.operands[branches.len()..]),
        _ => return None,
    };
    let arguments = operands.iter().map(|id| values[id.index()].clone()).collect();
    Some(Case { module: module_of(&case.module, case.module[callee].clone()), arguments, ..*case })
}

#[test]
fn only_the_op_at_fault_is_left() {
    let is_gather = |case: &Case| {
        let ops = case.module.canonical_order().into_iter().map(|(c, id)| &case.module[c][id].op);
        ops.into_iter().any(|op| matches!(op, Op::Gather(_))).then(|| "a gather".to_owned())
    };
    let has_gather = |case: &Case| case.module.entry().iter().any(|(_, it)| matches!(it.op, Op::Gather(_)));
    let mut cases = (0..).map(crate::generate::generate).filter(|case| has_gather(case) && size(case).0 > 15);
    let (case, why) = shrink(cases.find(|case| is_gather(case).is_some()).unwrap(), &mut { is_gather });
    let ops = Vec::from_iter(case.module.entry().iter().map(|(_, instruction)| instruction.op.name()));
    assert_eq!(
        (&ops[..], why.as_deref()),
        (&["parameter", "parameter", "gather", "tuple"][..], Some("a gather"))
    );
}
