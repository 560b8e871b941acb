//! Builds a function, sharing equal values and hoisting each out of the loops that it does not depend on.
//!
//! Doing both here is nearly free, and spares the back end its costliest passes.

use super::{Access, Block, Carried, For, Function, Inst, Kind, Type, Val, Value, fold};
use phlox_kernels::Machine;
use phlox_shape::SharedBytes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;

const VOID: Type = Type { kind: Kind::Bool, lanes: 1 };

pub(crate) struct Builder {
    pub machine: Machine,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    function: Function,
    /// The blocks being built, outermost first.
    open: Vec<Block>,
    /// Each value's block, and that block's depth.
    homes: Vec<(Block, usize)>,
    shared: FxHashMap<(Inst, Type), Value>,
    /// Names the contents of memory that `load` sees, and the depth that such loads may rise to.
    epoch: (u32, usize),
    epochs: u32,
    /// The arrays whose contents are known, and those that nothing writes.
    contents: FxHashMap<Value, SharedBytes>,
    unchanging: FxHashSet<Value>,
}

impl State {
    fn define(&mut self, inst: Inst, ty: Type, depth: usize) -> Value {
        let (value, block) = (Value(self.homes.len() as u32), self.open[depth]);
        if inst != Inst::Param {
            self.function.blocks[block.0 as usize].0.push(value);
        }
        self.function.insts.push((inst, ty));
        self.homes.push((block, depth));
        value
    }

    fn is_visible(&self, value: Value) -> bool {
        let (block, depth) = self.homes[value.index()];
        self.open.get(depth) == Some(&block)
    }

    /// What a load gives, if that is known. Only lanes outside an array are ever masked.
    fn known(&self, kind: Kind, access: &Access) -> Option<Box<[u64]>> {
        let (bytes, places) = (self.contents.get(&access.base)?, self.function.places(access)?);
        let element = |lane| {
            let place = places.get(lane).and_then(|&place| usize::try_from(place).ok());
            let element = place.and_then(|place| bytes.chunks_exact(kind.bytes()).nth(place));
            element.unwrap_or_default().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        Some((0..access.count.next_power_of_two()).map(element).collect())
    }

    fn share(&mut self, inst: Inst, ty: Type, floor: usize) -> Value {
        let key = (inst, ty);
        if let Some(&value) = self.shared.get(&key).filter(|&&value| self.is_visible(value)) {
            return value;
        }
        let operands = key.0.operands();
        debug_assert!(
            operands.iter().all(|&operand| self.is_visible(operand)),
            "{key:?} uses a value out of scope"
        );
        let depth = operands.iter().fold(floor, |depth, operand| depth.max(self.homes[operand.index()].1));
        let value = self.define(key.0.clone(), ty, depth);
        self.shared.insert(key, value);
        value
    }
}

impl Builder {
    pub fn new(machine: Machine) -> Self {
        let function = Function { blocks: vec![(Vec::new(), 1.0)], ..Function::default() };
        Self {
            machine,
            state: RefCell::new(State { function, open: vec![Function::ENTRY], ..State::default() }),
        }
    }

    pub fn finish(self) -> Function {
        self.state.into_inner().function
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Function) -> T) -> T {
        look(&self.state.borrow().function)
    }

    /// Whether the block that defines `value` is still open.
    pub fn is_visible(&self, value: Val) -> bool {
        self.state.borrow().is_visible(value.id)
    }

    /// An instruction without effects.
    pub(super) fn pure(&self, inst: Inst, ty: Type) -> Val<'_> {
        let state = &mut *self.state.borrow_mut();
        let id = match fold::simplify(&state.function, &inst, ty) {
            Some(fold::Folded::Same(value)) => value,
            Some(fold::Folded::Const(bits)) => state.share(Inst::Const(bits & ty.kind.mask()), ty, 0),
            Some(fold::Folded::Lanes(lanes)) => state.share(Inst::Lanes(lanes), ty, 0),
            None => state.share(inst, ty, 0),
        };
        Val { b: self, id, ty }
    }

    /// An instruction that stays where it is put.
    fn pinned(&self, inst: Inst, ty: Type) -> Val<'_> {
        let state = &mut *self.state.borrow_mut();
        Val { b: self, id: state.define(inst, ty, state.open.len() - 1), ty }
    }

    pub fn bits(&self, kind: Kind, bits: u64) -> Val<'_> {
        self.pure(Inst::Const(bits & kind.mask()), Type { kind, lanes: 1 })
    }

    pub fn float(&self, kind: Kind, value: f64) -> Val<'_> {
        self.bits(kind, if kind == Kind::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    pub fn index(&self, value: i64) -> Val<'_> {
        self.bits(Kind::I64, value as u64)
    }

    pub fn bool(&self, value: bool) -> Val<'_> {
        self.bits(Kind::Bool, value.into())
    }

    /// A constant vector of integers, padded with zeros to a power of two.
    pub fn lanes(&self, kind: Kind, values: &[i64]) -> Val<'_> {
        let lanes = values.len().next_power_of_two();
        let bits = (0..lanes).map(|i| values.get(i).map_or(0, |&value| value as u64 & kind.mask())).collect();
        self.pure(Inst::Lanes(bits), Type { kind, lanes })
    }

    pub fn buffer(&self, number: usize) -> Val<'_> {
        self.pure(Inst::Buffer(number), Type { kind: Kind::Ptr, lanes: 1 })
    }

    pub fn range(&self) -> (Val<'_>, Val<'_>) {
        let ty = Type { kind: Kind::I64, lanes: 1 };
        (self.pure(Inst::RangeStart, ty), self.pure(Inst::RangeEnd, ty))
    }

    pub fn slot(&self, bytes: usize) -> Val<'_> {
        let ty = Type { kind: Kind::Ptr, lanes: 1 };
        Val { b: self, id: self.state.borrow_mut().define(Inst::Slot(bytes), ty, 0), ty }
    }

    pub fn set_status(&self, status: Val) {
        self.state.borrow_mut().function.status = Some(status.id);
    }

    /// Declares that memory may have changed: later loads neither rise above this point nor reuse earlier ones.
    pub fn fence(&self) {
        let state = &mut *self.state.borrow_mut();
        state.epochs += 1;
        state.epoch = (state.epochs, state.open.len() - 1);
    }

    /// Declares that an array never changes, so that no fence holds back its loads.
    pub fn set_unchanging(&self, array: Val) {
        self.state.borrow_mut().unchanging.insert(array.id);
    }

    /// Declares what an array holds, so that loads from known places become constants.
    pub fn set_contents(&self, array: Val, bytes: SharedBytes) {
        self.state.borrow_mut().contents.insert(array.id, bytes);
    }

    /// Loads from memory that has not been written since the last fence.
    pub fn load(&self, kind: Kind, access: Access) -> Val<'_> {
        let ty = Type { kind, lanes: access.count.next_power_of_two() };
        let known = self.state.borrow().known(kind, &access);
        if let Some(lanes) = known {
            return self.pure(Inst::Lanes(lanes), ty);
        }
        let state = &mut *self.state.borrow_mut();
        let (epoch, floor) = if state.unchanging.contains(&access.base) { (0, 0) } else { state.epoch };
        Val { b: self, id: state.share(Inst::Load(access, epoch), ty, floor), ty }
    }

    /// Loads whatever memory holds at this point.
    pub fn load_fresh(&self, kind: Kind, access: Access) -> Val<'_> {
        self.pinned(Inst::Load(access, u32::MAX), Type { kind, lanes: access.count.next_power_of_two() })
    }

    pub fn store(&self, access: Access, value: Val) {
        self.pinned(Inst::Store(access, value.splat(access.count.next_power_of_two()).id), VOID);
    }

    pub fn prefetch(&self, base: Val, bytes: Val) {
        self.pinned(Inst::Prefetch(base.id, bytes.id), VOID);
    }

    pub fn copy(&self, to: Val, from: Val, bytes: usize) {
        self.pinned(Inst::Copy(to.id, from.id, bytes), VOID);
    }

    pub fn callout(&self, number: usize) {
        self.pinned(Inst::Callout(number), VOID);
    }

    /// Builds a block that runs about `times` times for each run of the current one.
    fn block<T>(&self, times: f64, build: impl FnOnce() -> T) -> (Block, T) {
        let block = {
            let State { function, open, .. } = &mut *self.state.borrow_mut();
            let outer = open.last().map_or(1.0, |block| function.blocks[block.0 as usize].1);
            function.blocks.push((Vec::new(), outer * times));
            open.push(Block(function.blocks.len() as u32 - 1));
            open[open.len() - 1]
        };
        let result = build();
        self.state.borrow_mut().open.pop();
        (block, result)
    }

    /// A counted loop with state. `trips` is the expected count, for the cost model.
    pub fn fold<'b>(
        &'b self,
        (start, end): (Val<'b>, Val<'b>),
        trips: usize,
        inits: &[Val<'b>],
        body: impl FnOnce(Val<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let params = || inits.iter().map(|init| self.pinned(Inst::Param, init.ty)).collect::<Vec<_>>();
        let (block, (counter, current, next)) = self.block(trips as f64, || {
            let (counter, current) = (self.pinned(Inst::Param, start.ty), params());
            let next = body(counter, current.clone());
            let next: Vec<_> = next.iter().zip(inits).map(|(next, init)| next.splat(init.lanes())).collect();
            (counter, current, next)
        });
        let results = params();
        let carried = (0..inits.len())
            .map(|i| Carried {
                init: inits[i].id,
                current: current[i].id,
                next: next[i].id,
                result: results[i].id,
            })
            .collect();
        let repeat = For { start: start.id, end: end.id, counter: counter.id, carried, body: block };
        // The results exist only after the loop, so whatever is hoisted next to them lands after it too.
        self.pinned(Inst::For(Box::new(repeat)), VOID);
        results
    }

    /// A counted loop without state.
    pub fn repeat<'b>(&'b self, range: (Val<'b>, Val<'b>), trips: usize, body: impl FnOnce(Val<'b>)) {
        self.fold(range, trips, &[], |counter, state| {
            body(counter);
            state
        });
    }

    pub fn switch(&self, selector: Val, cases: usize, mut case: impl FnMut(usize)) {
        let blocks = (0..cases).map(|i| self.block(1.0, || case(i)).0).collect();
        self.pinned(Inst::Switch(selector.id, blocks), VOID);
    }

    pub fn when(&self, condition: Val, then: impl FnOnce()) {
        match condition.as_const() {
            Some(0) => {}
            Some(_) => then(),
            None => {
                let blocks = vec![self.block(1.0, || ()).0, self.block(1.0, then).0];
                self.pinned(Inst::Switch(condition.id, blocks), VOID);
            }
        }
    }

    /// A loop that runs `part(false)` for its condition and `part(true)` for its body.
    pub fn repeat_while<'b>(&'b self, mut part: impl FnMut(bool) -> Option<Val<'b>>) {
        let (head, condition) = self.block(1.0, || part(false).unwrap_or(self.bool(false)));
        let (body, _) = self.block(1.0, || part(true));
        self.pinned(Inst::While(head, condition.id, body), VOID);
    }
}

impl Access {
    /// `count` consecutive elements.
    pub(crate) fn run(base: Val, index: Val, count: usize) -> Self {
        Self { base: base.id, index: index.id, offsets: None, count, mask: None }
    }
}
