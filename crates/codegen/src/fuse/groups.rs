//! Decides which arrays are stored, and which are computed where they are used.
//!
//! Each stored array roots a group. One sweep from the results back carries each group's readings down to
//! the operands, so that an instruction knows every way in which it would be evaluated before it decides.

use super::reading::{self, LOAD, Reading};
use crate::emit::{self, Form};
use crate::library::{self, Library};
use crate::{array, prepare};
use phlox_hlo::{Computation, InstrId, Instruction, Module, Op};
use phlox_kernels::Call;
use phlox_shape::{Error, Result};

/// The most instructions in a group. It bounds the emitter's recursion and the back end's time.
pub(super) const MAX_SIZE: usize = 500;
/// The most ways in which an op that does work is repeated.
const MAX_READINGS: usize = 8;
/// The cost of one more kernel, in simple ops on one element.
const KERNEL: f64 = 400.0;
/// Arrays up to this size are rewritten whole rather than updated or joined in memory.
const TINY: usize = 16;
const NEEDED: &str = "a result, a loop, a library call or an in-place update needs it in memory";
const TOO_LARGE: &str = "the kernel that uses it is at the size limit";

#[derive(Debug)]
pub(super) enum Kind {
    Statement(Form),
    Library(Box<Library>),
    /// An instruction that fusion leaves as it is.
    Opaque,
}

/// What a group's inner loop runs over.
#[derive(Debug, PartialEq)]
pub(super) enum Reduction {
    /// The operand's dimensions, and those that are reduced.
    Dims(Vec<usize>, Vec<usize>),
    Window(InstrId),
}

#[derive(Debug)]
pub(super) struct Group {
    pub kind: Kind,
    /// The instruction that the group was made for.
    pub anchor: InstrId,
    /// The arrays that it can store.
    pub roots: Vec<InstrId>,
    pub members: Vec<InstrId>,
    pub reads: Vec<(InstrId, Reading)>,
    /// The arrays that it updates in place.
    pub targets: Vec<InstrId>,
    /// Slices of the target that read just what is being updated.
    pub sharers: Vec<InstrId>,
    pub size: usize,
    /// Groups whose reductions agree in this can share a loop.
    pub reduction: Option<Reduction>,
    /// Whether it must keep its own place in the order.
    pub pinned: bool,
    /// Why its anchor is stored rather than computed where it is used.
    pub why_stored: &'static str,
}

fn is_looped(computation: &Computation, instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Reduce { .. } => !emit::is_unrolled(computation, instruction),
        ref op => matches!(op, Op::ReduceWindow { .. }),
    }
}

/// The form of a statement that has this root, if the emitter knows the op.
fn form(computation: &Computation, instruction: &Instruction) -> Option<Form> {
    let elements = || array(&instruction.shape).elements();
    Some(match &instruction.op {
        Op::Constant(_) if instruction.shape.as_array().is_ok_and(|shape| shape.elements() == 1) => Form::Map,
        Op::Constant(_) => return None,
        Op::Scatter(_) => Form::Scatter,
        Op::DynamicUpdateSlice => {
            let fixed = instruction.operands[2..]
                .iter()
                .all(|&start| matches!(computation[start].op, Op::Constant(_)));
            let most = 2 * array(&computation[instruction.operands[1]].shape).elements() > elements();
            if elements() <= TINY || fixed && most { Form::Map } else { Form::Update }
        }
        Op::Concatenate { dim } => {
            let rows: usize = array(&instruction.shape).dims()[..*dim].iter().product();
            let parts = instruction.operands.len();
            if parts > 4 && (elements() > TINY || parts > TINY)
                || elements() / rows >= TINY * parts && elements() > 16 * TINY
            {
                Form::Parts
            } else {
                Form::Map
            }
        }
        Op::BitcastConvert
        | Op::Pad(_)
        | Op::DynamicSlice { .. }
        | Op::Gather(_)
        | Op::Reduce { .. }
        | Op::ReduceWindow { .. } => Form::Map,
        op if op.is_elementwise() || reading::is_free(op) => Form::Map,
        _ => return None,
    })
}

/// Whether an instruction can be computed element by element within another's loop.
fn can_inline(computation: &Computation, instruction: &Instruction) -> bool {
    let form = form(computation, instruction);
    (form == Some(Form::Map) || form == Some(Form::Parts) && instruction.operands.len() <= 4)
        && !is_looped(computation, instruction)
        && !instruction.shape.is_tuple()
}

fn targets<'a>(computation: &Computation, instruction: &'a Instruction) -> &'a [InstrId] {
    match form(computation, instruction) {
        Some(Form::Update) => &instruction.operands[..1],
        Some(Form::Scatter) => &instruction.operands[..instruction.operands.len() / 2],
        _ => &[],
    }
}

struct Sweep<'a> {
    module: &'a Module,
    computation: &'a Computation,
    users: Vec<Vec<InstrId>>,
    cones: Vec<f64>,
    /// The array whose memory each one is a reshape of, or itself.
    homes: Vec<InstrId>,
    /// Whether that memory is updated in place.
    updated: Vec<bool>,
    /// Whether something needs the instruction's result in memory.
    needed: Vec<bool>,
    /// Whether control dependencies name the instruction.
    ordered: Vec<bool>,
    readings: Vec<Vec<(usize, Reading)>>,
    groups: Vec<Group>,
}

/// The groups of a computation, last first.
pub(super) fn form_groups(
    module: &Module,
    computation: &Computation,
    effects: &[bool],
) -> Result<Vec<Group>> {
    let (count, users) = (computation.len(), computation.users());
    let mut sweep = Sweep {
        module,
        computation,
        cones: reading::cone_costs(computation, &users, |id| can_inline(computation, &computation[id])),
        users,
        homes: Vec::with_capacity(count),
        updated: vec![false; count],
        needed: vec![false; count],
        ordered: vec![false; count],
        readings: vec![Vec::new(); count],
        groups: Vec::new(),
    };
    for (id, instruction) in computation.iter() {
        sweep.homes.push(if instruction.op == Op::Reshape {
            sweep.homes[instruction.operands[0].index()]
        } else {
            id
        });
        targets(computation, instruction)
            .iter()
            .for_each(|target| sweep.updated[sweep.homes[target.index()].index()] = true);
        sweep.needed[id.index()] = matches!(instruction.op, Op::Parameter(_))
            || id == computation.root()
            || has_effect(instruction, effects);
        for other in instruction.control.iter().flat_map(|&before| [before, id]) {
            (sweep.needed[other.index()], sweep.ordered[other.index()]) = (true, true);
        }
    }
    computation.ids().rev().try_for_each(|id| sweep.visit(id))?;
    Ok(sweep.groups)
}

fn has_effect(instruction: &Instruction, effects: &[bool]) -> bool {
    let calls = matches!(instruction.op, Op::While { .. } | Op::Conditional { .. });
    instruction.op.has_side_effect() || calls && instruction.op.called().any(|callee| effects[callee.index()])
}

impl Sweep<'_> {
    fn visit(&mut self, id: InstrId) -> Result<()> {
        let (computation, instruction) = (self.computation, &self.computation[id]);
        let (readings, needed) = (std::mem::take(&mut self.readings[id.index()]), self.needed[id.index()]);
        if readings.is_empty() && !needed {
            return Ok(());
        }
        let library = library::recognise(self.module, computation, &self.users, id);
        let shares = self.shares_target(instruction, &readings) && !needed;
        let early = !shares && self.reads_before_update(instruction);
        let refusal = match () {
            () if library.is_some() => Some("the kernel library computes it"),
            () if early => Some("it reads an array that is then updated in place"),
            () => self.refusal(id, &readings),
        };
        let inlined = refusal.is_none();
        for &(group, reading) in &readings {
            if !inlined {
                self.groups[group].reads.push((id, reading));
            } else if shares {
                self.groups[group].sharers.push(id);
                self.include(group, id, reading, 1);
            } else {
                self.include(group, id, reading, 0);
            }
        }
        if inlined && !needed {
            return Ok(());
        }
        if matches!(instruction.op, Op::GetTupleElement(_))
            && prepare::computes_tuple(&computation[instruction.operands[0]])
        {
            self.needed[id.index()] = true;
            self.needed[instruction.operands[0].index()] = true;
            return Ok(());
        }
        let kind = match (library, form(computation, instruction)) {
            (Some(library), _) => Kind::Library(Box::new(library)),
            (_, Some(form)) if !matches!(instruction.op, Op::Reshape | Op::Constant(_)) => {
                Kind::Statement(form)
            }
            _ if crate::lower::runs_unfused(&instruction.op) => Kind::Opaque,
            _ => {
                return Err(Error::unimplemented(format!(
                    "cannot compile {} ({})",
                    instruction.info.name,
                    instruction.op.name()
                )));
            }
        };
        self.start_group(id, kind, early, refusal.unwrap_or(NEEDED));
        Ok(())
    }

    /// Whether this is the slice that an in-place update replaces, read at the positions that are written.
    fn shares_target(&self, slice: &Instruction, readings: &[(usize, Reading)]) -> bool {
        let (Op::DynamicSlice { sizes }, &[(group, Reading { path: 0, .. })]) = (&slice.op, readings) else {
            return false;
        };
        let update = &self.computation[self.groups[group].anchor];
        matches!(self.groups[group].kind, Kind::Statement(Form::Update))
            && update.operands[0] == slice.operands[0]
            && update.operands[2..] == slice.operands[1..]
            && array(&self.computation[update.operands[1]].shape).dims() == sizes
    }

    /// Whether this reads a little of an array that is updated in place. Left for later, it would need the
    /// old contents kept, and so a copy of all of them.
    fn reads_before_update(&self, instruction: &Instruction) -> bool {
        matches!(instruction.op, Op::Slice(_) | Op::DynamicSlice { .. } | Op::Gather(_))
            && self.updated[self.homes[instruction.operands[0].index()].index()]
            && 2 * array(&instruction.shape).elements()
                <= array(&self.computation[instruction.operands[0]].shape).elements()
    }

    /// Whether this is a long run of consecutive elements of a stored array, whose copy would be no quicker to read.
    fn is_stretch_of_memory(&self, instruction: &Instruction) -> bool {
        let Op::DynamicSlice { sizes } = &instruction.op else { return false };
        let whole = &self.computation[instruction.operands[0]];
        let mut inner =
            sizes.iter().zip(array(&whole.shape).dims()).skip_while(|(size, _)| **size == 1).skip(1);
        inner.all(|(size, all)| size == all)
            && array(&instruction.shape).elements() as f64 > KERNEL
            && !can_inline(self.computation, whole)
    }

    /// Why an instruction should not be computed in each place that evaluates it, if it should not.
    fn refusal(&self, id: InstrId, readings: &[(usize, Reading)]) -> Option<&'static str> {
        let instruction = &self.computation[id];
        if !can_inline(self.computation, instruction) || self.ordered[id.index()] {
            return Some("it needs a loop of its own");
        }
        let fits = |limit| {
            readings
                .iter()
                .all(|&(group, reading)| self.groups[group].size.saturating_add(reading.copies) <= limit)
        };
        if reading::is_free(&instruction.op) {
            return (!fits(2 * MAX_SIZE) && !instruction.operands.is_empty()).then_some(TOO_LARGE);
        }
        // Lanes that a small array leaves empty cost as much as full ones.
        let padded = |elements: f64| elements.max(TINY as f64);
        let elements = padded(array(&instruction.shape).elements() as f64);
        let evaluations: f64 = readings
            .iter()
            .map(|(_, reading)| padded(reading.evaluations / reading.copies as f64) * reading.copies as f64)
            .sum();
        let once = matches!(readings, [(_, reading)] if reading.evaluations <= array(&instruction.shape).elements() as f64);
        let repeated = if once || self.is_stretch_of_memory(instruction) {
            0.0
        } else {
            (evaluations - elements) * (self.cones[id.index()] - LOAD).max(0.5)
        };
        let objections = [
            (self.needed[id.index()], NEEDED),
            (readings.len() > MAX_READINGS, "it is read in too many ways"),
            (!fits(MAX_SIZE), TOO_LARGE),
            (
                repeated > 2.0 * LOAD * elements + KERNEL,
                "computing it for each use would cost more than storing it",
            ),
        ];
        objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }

    fn add_reading(&mut self, id: InstrId, group: usize, reading: Reading) {
        // A group's readings arrive close together, and a repeat that is missed only overstates the cost.
        let readings = &mut self.readings[id.index()];
        let mut recent = readings.iter().rev().take(4 * MAX_READINGS);
        if !recent.any(|(other, known)| *other == group && known.path == reading.path) {
            readings.push((group, reading));
        }
    }

    /// Makes `id` a member, evaluating its operands from number `first` on.
    fn include(&mut self, group: usize, id: InstrId, reading: Reading, first: usize) {
        let instruction = &self.computation[id];
        self.groups[group].members.push(id);
        self.groups[group].size = self.groups[group].size.saturating_add(reading.copies);
        for (number, &operand) in instruction.operands.iter().enumerate().skip(first) {
            self.add_reading(operand, group, reading.through(self.computation, instruction, number));
        }
    }

    fn start_group(&mut self, id: InstrId, mut kind: Kind, early: bool, why_stored: &'static str) {
        let (computation, instruction, number) = (self.computation, &self.computation[id], self.groups.len());
        let mut roots = vec![id];
        if prepare::computes_tuple(instruction) {
            roots.clone_from(&self.users[id.index()]);
            roots.retain(|&user| matches!(computation[user].op, Op::GetTupleElement(_)));
            if let Kind::Library(library) = &mut kind
                && let Call::Sort(sort) = &mut library.call
            {
                sort.unwanted = (0..roots.len()).filter(|&i| !self.needed[roots[i].index()]).collect();
            }
            if matches!(kind, Kind::Statement(Form::Map)) || matches!(instruction.op, Op::Sort { .. }) {
                roots.retain(|root| self.needed[root.index()]);
            }
        }
        let whole = Reading::identity(array(&instruction.shape).elements().max(1));
        let anywhere = |evaluations: usize| Reading { path: 1, evaluations: evaluations as f64, ..whole };
        let elements = |id: InstrId| array(&computation[id].shape).elements();
        let reduction = is_looped(computation, instruction).then(|| match &instruction.op {
            Op::Reduce { dims, .. } => Reduction::Dims(
                array(&computation[instruction.operands[0]].shape).dims().to_vec(),
                dims.clone(),
            ),
            _ => Reduction::Window(id),
        });
        let mut group = Group {
            anchor: id,
            members: roots.iter().copied().chain([id]).collect(),
            pinned: early || self.ordered[id.index()] || roots.is_empty(),
            roots,
            reads: Vec::new(),
            targets: targets(computation, instruction).to_vec(),
            sharers: Vec::new(),
            size: 1,
            reduction,
            kind,
            why_stored,
        };
        let mut stored = group.targets.clone();
        match &group.kind {
            Kind::Opaque => stored.extend(&instruction.operands),
            Kind::Library(library) => {
                stored.extend(library.inputs.iter().chain(library.starts.iter().map(|start| &start.scalar)));
                group.members.extend(&library.absorbed);
            }
            Kind::Statement(form) => {
                for (i, &operand) in instruction.operands.iter().enumerate().skip(group.targets.len()) {
                    let reading = match (form, i) {
                        (Form::Map, _) => whole.through(computation, instruction, i),
                        (Form::Update, 1) => Reading::identity(elements(operand)),
                        _ => Reading { path: 2 * i as u64 + 3, ..anywhere(elements(operand)) },
                    };
                    self.add_reading(operand, number, reading);
                }
            }
        }
        for operand in stored {
            self.needed[operand.index()] = true;
            group.reads.push((operand, anywhere(0)));
        }
        self.groups.push(group);
    }
}
