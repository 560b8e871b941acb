//! Cuts each slot that is only reached at known places into the pieces in which it is written.
//!
//! A piece is then always loaded and stored whole, so the back end keeps it in a register. Left in memory, a load
//! that straddles two recent stores would wait for both to finish.

use super::{Access, Block, Function, Inst, Kind, Type, Value};
use phlox_kernels::Machine;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How a slot is cut.
#[derive(Clone)]
struct Cut {
    kind: Kind,
    elements: usize,
    pieces: Vec<Range<usize>>,
}

impl Cut {
    fn add(&mut self, piece: Range<usize>) {
        if self.pieces.iter().all(|other| other.end <= piece.start || piece.end <= other.start) {
            self.pieces.push(piece);
        }
    }

    /// Cuts what no store has given a piece.
    fn complete(&mut self, lanes: usize) {
        self.pieces.sort_unstable_by_key(|piece| piece.start);
        let (mut at, last) = (0, self.elements..self.elements);
        for piece in std::mem::take(&mut self.pieces).into_iter().chain([last]) {
            self.pieces
                .extend((at..piece.start).step_by(lanes).map(|first| first..piece.start.min(first + lanes)));
            at = piece.end;
            self.pieces.extend((!piece.is_empty()).then_some(piece));
        }
    }
}

/// A value and one of its lanes.
type Lane = (Value, usize);

struct Rewriter {
    function: Function,
    cuts: FxHashMap<Value, Cut>,
    /// The new slot for the piece of an old one that starts at an element.
    homes: FxHashMap<(Value, usize), Value>,
    /// The values that are only lanes of pieces.
    origins: FxHashMap<Value, Vec<Lane>>,
    /// What was made in the current block, and what its pieces hold now.
    made: FxHashMap<(Inst, Type), Value>,
    held: FxHashMap<Value, Value>,
    /// The instructions of the current block so far.
    block: Vec<Value>,
    values: Vec<Value>,
}

impl Function {
    /// The same function, with its small arrays in registers where it can.
    pub(crate) fn with_registers(self, machine: Machine) -> Self {
        let (cuts, live) = (self.cuts(machine), self.live());
        let function = Function { insts: Vec::new(), blocks: self.blocks.clone(), status: None };
        let (homes, origins, made, held, block) = Default::default();
        let values = vec![Value(0); self.size()];
        let mut rewriter = Rewriter { function, cuts, homes, origins, made, held, block, values };
        rewriter.block(&self, &live, Self::ENTRY);
        rewriter.function.status = self.status.map(|status| rewriter.values[status.index()]);
        rewriter.function
    }

    fn cuts(&self, machine: Machine) -> FxHashMap<Value, Cut> {
        let (mut cuts, mut refused, mut copies) =
            (FxHashMap::<Value, Cut>::default(), Vec::new(), Vec::new());
        let live = self.insts.iter().zip(self.live()).filter(|(_, live)| *live);
        for (&(ref inst, ty), _) in live.rev() {
            let (access, kind, stores) = match *inst {
                Inst::Load(access, _) => (access, ty.kind, false),
                Inst::Store(access, value) => (access, self.ty(value).kind, true),
                Inst::Copy(to, from, _) => {
                    copies.push((to, from));
                    continue;
                }
                _ => continue,
            };
            let &Inst::Slot(bytes) = self.inst(access.base) else { continue };
            let cut = cuts.entry(access.base).or_insert(Cut {
                kind,
                elements: bytes / kind.bytes(),
                pieces: Vec::new(),
            });
            match self
                .places(&access)
                .filter(|_| kind.bytes() == cut.kind.bytes() && !(stores && access.mask.is_some()))
            {
                Some(places) if stores && access.offsets.is_none() => {
                    cut.add(places[0] as usize..places[0] as usize + access.count)
                }
                Some(_) => {}
                None => refused.push(access.base),
            }
        }
        // A copy then only renames pieces.
        for &(to, from) in copies.iter().rev().chain(&copies) {
            for (heir, other) in [(to, from), (from, to)] {
                let Some(cut) =
                    cuts.get(&other).filter(|_| matches!(self.inst(heir), Inst::Slot(_))).cloned()
                else {
                    continue;
                };
                let own = cuts.entry(heir).or_insert_with(|| cut.clone());
                if own.kind.bytes() != cut.kind.bytes() {
                    refused.push(heir);
                } else if own.pieces.is_empty() {
                    own.pieces = cut.pieces;
                }
            }
        }
        refused.iter().for_each(|slot| drop(cuts.remove(slot)));
        cuts.values_mut().for_each(|cut| cut.complete(machine.vector_bytes() / cut.kind.bytes()));
        cuts
    }
}

impl Rewriter {
    fn push(&mut self, inst: Inst, ty: Type) -> Value {
        let value = Value(self.function.insts.len() as u32);
        self.block.extend((inst != Inst::Param).then_some(value));
        self.function.insts.push((inst, ty));
        value
    }

    fn pure(&mut self, inst: Inst, ty: Type) -> Value {
        let key = (inst, ty);
        self.made.get(&key).copied().unwrap_or_else(|| {
            let value = self.push(key.0.clone(), ty);
            *self.made.entry(key).or_insert(value)
        })
    }

    fn run(&mut self, base: Value, elements: &Range<usize>) -> Access {
        let index = self.pure(Inst::Const(elements.start as u64), Type { kind: Kind::I64, lanes: 1 });
        Access { base, index, offsets: None, count: elements.len(), mask: None }
    }

    fn block(&mut self, source: &Function, live: &[bool], block: Block) {
        let outer = (std::mem::take(&mut self.block), std::mem::take(&mut self.made));
        self.held.clear();
        for &value in source.block(block).iter().filter(|value| live[value.index()]) {
            self.values[value.index()] = self.instruction(source, live, value);
        }
        self.held.clear();
        self.function.blocks[block.0 as usize].0 = std::mem::replace(&mut self.block, outer.0);
        self.made = outer.1;
    }

    fn instruction(&mut self, source: &Function, live: &[bool], value: Value) -> Value {
        let (mut inst, ty) = (source.inst(value).clone(), source.ty(value));
        let origin = |value: Value| self.origins.get(&value);
        let lanes = match inst {
            Inst::Slot(_) if self.cuts.contains_key(&value) => {
                let cut = self.cuts[&value].clone();
                for piece in cut.pieces {
                    let home = self.push(Inst::Slot(piece.len().next_power_of_two() * cut.kind.bytes()), ty);
                    self.homes.insert((value, piece.start), home);
                }
                return value;
            }
            Inst::Load(access, _) if self.cuts.contains_key(&access.base) => {
                Some(self.read(access.base, ty.kind, &source.places(&access).unwrap_or_default()))
            }
            Inst::Store(access, stored) if self.cuts.contains_key(&access.base) => {
                let own = (0..access.count).map(|lane| (self.values[stored.index()], lane));
                let places = source.places(&access).unwrap_or_default();
                self.write(
                    access.base,
                    &Vec::from_iter(places.into_iter().map(|place| place as usize).zip(own)),
                );
                return value;
            }
            Inst::Copy(to, from, _) if self.cuts.contains_key(&to) || self.cuts.contains_key(&from) => {
                self.copy(to, from, ty);
                return value;
            }
            Inst::Splat(a) => origin(a).cloned(),
            Inst::Extract(a, lane) => {
                source.integers(lane).and_then(|at| Some(vec![*origin(a)?.get(at[0] as usize)?]))
            }
            Inst::Shuffle(a, b, ref chosen) => origin(a).zip(origin(b)).map(|(first, second)| {
                let count = source.ty(a).lanes;
                let lane = |&lane: &u32| {
                    let side = if (lane as usize) < count { first } else { second };
                    *side.get(lane as usize % count).unwrap_or(&side[0])
                };
                chosen.iter().map(lane).collect()
            }),
            _ => None,
        };
        if let Some(lanes) = lanes {
            let assembled = self.assemble(&lanes, ty);
            self.origins.insert(value, lanes);
            return assembled;
        }
        let params = |this: &mut Self, olds: Vec<Value>| {
            olds.into_iter().for_each(|old| this.values[old.index()] = this.push(Inst::Param, source.ty(old)))
        };
        match &inst {
            Inst::For(repeat) => {
                params(
                    self,
                    repeat.carried.iter().map(|carried| carried.current).chain([repeat.counter]).collect(),
                );
                self.block(source, live, repeat.body);
                params(self, repeat.carried.iter().map(|carried| carried.result).collect());
            }
            Inst::Switch(_, cases) => cases.iter().for_each(|&case| self.block(source, live, case)),
            &Inst::While(head, _, body) => {
                [head, body].into_iter().for_each(|part| self.block(source, live, part))
            }
            _ => {}
        }
        inst.values_mut().into_iter().for_each(|operand| *operand = self.values[operand.index()]);
        self.push(inst, ty)
    }

    /// What a piece holds now.
    fn piece(&mut self, slot: Value, piece: &Range<usize>, kind: Kind) -> Value {
        let (home, ty) =
            (self.homes[&(slot, piece.start)], Type { kind, lanes: piece.len().next_power_of_two() });
        if let Some(&value) = self.held.get(&home).filter(|&&value| self.function.ty(value) == ty) {
            return value;
        }
        let access = self.run(home, &(0..ty.lanes));
        let value = self.push(Inst::Load(access, u32::MAX), ty);
        self.held.insert(home, value);
        value
    }

    /// A place outside the slot gives any element.
    fn read(&mut self, slot: Value, kind: Kind, places: &[i64]) -> Vec<Lane> {
        let lane = |&place: &i64| {
            let cut = &self.cuts[&slot];
            let place = place.clamp(0, cut.elements as i64 - 1) as usize;
            let piece = cut.pieces[cut.pieces.partition_point(|piece| piece.end <= place)].clone();
            (self.piece(slot, &piece, kind), place - piece.start)
        };
        places.iter().map(lane).collect()
    }

    fn write(&mut self, slot: Value, written: &[(usize, Lane)]) {
        let kind = self.function.ty(written[0].1.0).kind;
        let new = |place: usize| written.iter().find(|write| write.0 == place).map(|write| write.1);
        for piece in self.cuts[&slot].pieces.clone() {
            if written.iter().any(|write| piece.contains(&write.0)) {
                let lane = |place| {
                    new(place).unwrap_or_else(|| (self.piece(slot, &piece, kind), place - piece.start))
                };
                let (lanes, home) =
                    (Vec::from_iter(piece.clone().map(lane)), self.homes[&(slot, piece.start)]);
                let ty = Type { kind, lanes: lanes.len().next_power_of_two() };
                let (value, access) = (self.assemble(&lanes, ty), self.run(home, &(0..ty.lanes)));
                self.push(Inst::Store(access, value), Type { kind: Kind::Bool, lanes: 1 });
                self.held.insert(home, value);
            }
        }
    }

    fn copy(&mut self, to: Value, from: Value, void: Type) {
        let Some(Cut { kind, pieces, .. }) = self.cuts.get(&to).or(self.cuts.get(&from)).cloned() else {
            return;
        };
        for piece in pieces {
            let ty = Type { kind, lanes: piece.len().next_power_of_two() };
            let lanes = if self.cuts.contains_key(&from) {
                self.read(from, kind, &Vec::from_iter(piece.clone().map(|place| place as i64)))
            } else {
                let access = self.run(self.values[from.index()], &piece);
                let loaded = self.push(Inst::Load(access, u32::MAX), ty);
                (0..piece.len()).map(|lane| (loaded, lane)).collect()
            };
            if self.cuts.contains_key(&to) {
                self.write(to, &Vec::from_iter(piece.zip(lanes)));
            } else {
                let (access, value) = (self.run(self.values[to.index()], &piece), self.assemble(&lanes, ty));
                self.push(Inst::Store(access, value), void);
            }
        }
    }

    /// A value that starts with these lanes. If there is only one, it is in all.
    fn assemble(&mut self, lanes: &[Lane], ty: Type) -> Value {
        let mut sources = Vec::from_iter(lanes.iter().map(|lane| lane.0));
        sources.sort_unstable();
        sources.dedup();
        let wanted = Vec::from_iter(
            (0..ty.lanes).map(|at| lanes.get(at).or((lanes.len() == 1).then(|| &lanes[0])).copied()),
        );
        let (source, places) = self.gather(&sources, &wanted, ty);
        self.shuffle([source; 2], &places, ty)
    }

    /// One value that holds those of the wanted lanes that are in `sources`, and where in it each is.
    fn gather(
        &mut self,
        sources: &[Value],
        wanted: &[Option<Lane>],
        ty: Type,
    ) -> (Value, Vec<Option<usize>>) {
        if let [only] = *sources {
            return (
                only,
                wanted.iter().map(|lane| lane.filter(|lane| lane.0 == only).map(|lane| lane.1)).collect(),
            );
        }
        let in_place = |places: &[Option<usize>]| {
            Vec::from_iter(places.iter().enumerate().map(|(at, place)| place.and(Some(at))))
        };
        let (early, late) = sources.split_at(sources.len() / 2);
        let mut halves = [early, late].map(|half| self.gather(half, wanted, ty));
        let [first, second] = [0, 1].map(|half| self.function.ty(halves[half].0).lanes);
        if first != second || first == 1 {
            halves = halves.map(|(value, places)| (self.shuffle([value; 2], &places, ty), in_place(&places)));
        }
        let [(a, in_a), (b, in_b)] = halves;
        let offset = self.function.ty(a).lanes;
        let places = Vec::from_iter(in_a.iter().zip(in_b).map(|(a, b)| a.or(b.map(|place| offset + place))));
        (self.shuffle([a, b], &places, ty), in_place(&places))
    }

    fn shuffle(&mut self, [a, b]: [Value; 2], places: &[Option<usize>], ty: Type) -> Value {
        let from = self.function.ty(a);
        if from == ty && places.iter().enumerate().all(|(at, place)| place.is_none_or(|place| place == at)) {
            return a;
        }
        let first = places.iter().flatten().next().map_or(0, |&place| place);
        let inst = match (from.lanes, ty.lanes) {
            (1, _) => Inst::Splat(a),
            (_, 1) => {
                Inst::Extract(a, self.pure(Inst::Const(first as u64), Type { kind: Kind::I64, lanes: 1 }))
            }
            // A lane that does not matter stays where it is, which makes more of these plain blends.
            _ => Inst::Shuffle(
                a,
                b,
                (0..).zip(places).map(|(at, place)| place.unwrap_or(at % from.lanes) as u32).collect(),
            ),
        };
        self.pure(inst, ty)
    }
}
