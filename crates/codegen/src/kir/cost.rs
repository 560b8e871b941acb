//! Estimates a function's running time, to choose between schedules and to size parallel tasks.

use super::{Access, Binary, For, Function, Inst, Type, Unary, Value};
use phlox_kernels::{Machine, Rates};

fn latency(inst: &Inst, ty: Type, rates: &Rates) -> f64 {
    match inst {
        Inst::Unary(Unary::Sqrt, _) | Inst::Binary(Binary::Div, ..) => rates.divide_latency,
        Inst::Cast(super::Cast::Bits, _) | Inst::Const(_) | Inst::Lanes(_) | Inst::Load(..) => 0.0,
        Inst::Binary(..) | Inst::Fma(..) | Inst::Unary(..) if ty.kind.is_float() => rates.float_latency,
        _ if ty.lanes > 1 => 1.5,
        _ => 0.0,
    }
}

/// Whether a shuffle takes whole registers of this many lanes.
fn only_renames(lanes: &[u32], register: usize) -> bool {
    let is_whole = |lanes: &[u32]| {
        (lanes[0] as usize).is_multiple_of(register) && lanes.windows(2).all(|pair| pair[1] == pair[0] + 1)
    };
    lanes.len() >= register && lanes.chunks(register).all(is_whole)
}

impl Function {
    /// The cycles of one call over the whole range, if memory is in cache.
    pub(crate) fn cycles(&self, machine: Machine) -> f64 {
        let (live, mut ready, mut total) = (self.live(), vec![0.0f64; self.size()], 0.0);
        let (rates, mut spills) = (machine.rates(), vec![0.0; self.blocks.len()]);
        for (inst, _) in &self.insts {
            if let Inst::For(x) = inst {
                spills[x.body.0 as usize] = rates.spill_cycles * self.spilled(x, &live, machine);
            }
        }
        for ((values, times), spills) in self.blocks.iter().zip(spills) {
            let (mut work, mut count, mut chain) = (1.0 + spills, 0.0, 0.0f64);
            for &value in values.iter().filter(|value| live[value.index()]) {
                let (inst, ty) = (self.inst(value), self.ty(value));
                let start =
                    inst.operands().iter().fold(0.0, |start, operand| ready[operand.index()].max(start));
                ready[value.index()] = start + latency(inst, ty, &rates);
                let cycles = self.inst_cycles(inst, ty, machine);
                (work, count, chain) =
                    (work + cycles, count + (2.0 * cycles).min(4.0), chain.max(ready[value.index()]));
            }
            values.iter().for_each(|value| ready[value.index()] = 0.0);
            // Trips overlap only as far as the processor looks ahead. None is quicker than a value that it carries.
            total += times * work.max(chain * (count / rates.lookahead).min(1.0)).max(4.0);
        }
        total
    }

    /// How many of the vector registers that a loop carries must wait in memory, to leave room for a trip's work.
    fn spilled(&self, x: &For, live: &[bool], machine: Machine) -> f64 {
        let registers = |value: Value| match self.ty(value) {
            Type { lanes: 1, kind } if !kind.is_float() => 0,
            ty => (ty.lanes * ty.kind.bytes()).div_ceil(machine.vector_bytes()),
        };
        let carried: usize = x.carried.iter().map(|carried| registers(carried.current)).sum();
        if 2 * carried <= machine.registers() {
            return 0.0;
        }
        // The back end works through wide vectors a register at a time, so each value that waits takes just one.
        let values = self.block(x.body).iter().filter(|value| live[value.index()]);
        let is_carried =
            |value| x.carried.iter().any(|carried| [carried.current, carried.next].contains(&value));
        let (mut waiting, mut most) = (Vec::new(), 0);
        for &value in values.rev() {
            waiting.retain(|&other| other != value);
            for operand in self.inst(value).operands() {
                let is_local =
                    self.block(x.body).binary_search_by_key(&operand.index(), |x| x.index()).is_ok()
                        && registers(operand) > 0;
                if is_local && !is_carried(operand) && !waiting.contains(&operand) {
                    waiting.push(operand);
                }
            }
            most = most.max(waiting.len());
        }
        (carried + most.min(machine.registers() / 2)).saturating_sub(machine.registers()) as f64
    }

    /// About how many machine instructions the function is, which is what the back end's time follows.
    pub(crate) fn weight(&self, machine: Machine) -> f64 {
        let live = self.insts.iter().zip(self.live()).filter(|(_, live)| *live);
        live.map(|((_, ty), _)| (ty.lanes * ty.kind.bytes()).div_ceil(machine.vector_bytes()) as f64).sum()
    }

    fn inst_cycles(&self, inst: &Inst, ty: Type, machine: Machine) -> f64 {
        let registers = |ty: Type| (ty.lanes * ty.kind.bytes()).div_ceil(machine.vector_bytes()) as f64;
        let simple = if ty.lanes == 1 && !ty.kind.is_float() { 0.3 } else { 0.5 * registers(ty) };
        let memory = |access: &Access, ty: Type, each: f64| {
            let partial = access.mask.is_some() || access.count < ty.lanes;
            if access.offsets.is_some() || access.mask.is_some() && ty.kind.bytes() < machine.masked_bytes() {
                2.0 * each * access.count as f64 + 4.0
            } else {
                // A masked store also holds up later accesses to the lanes that it leaves out.
                each * registers(ty) + if partial { 3.0 * each * each } else { 0.0 }
            }
        };
        match inst {
            Inst::Const(_) | Inst::Lanes(_) | Inst::Buffer(_) | Inst::Slot(_) | Inst::Param => 0.0,
            Inst::RangeStart | Inst::RangeEnd | Inst::Cast(super::Cast::Bits, _) => 0.0,
            Inst::Unary(Unary::Sqrt, _) | Inst::Binary(Binary::Div, ..) if ty.kind.is_float() => {
                (0.2 * (ty.lanes * ty.kind.bytes()) as f64).max(3.0)
            }
            Inst::Binary(
                Binary::Div | Binary::Rem | Binary::UnsignedDiv | Binary::UnsignedRem,
                _,
                divisor,
            ) => match self.inst(*divisor) {
                Inst::Const(divisor) if divisor.is_power_of_two() => simple,
                Inst::Const(_) => simple * if ty.lanes == 1 { 4.0 } else { 12.0 },
                _ => 8.0 * ty.lanes as f64,
            },
            Inst::Compare(_, a, _) if ty.lanes > 1 => registers(self.ty(*a)),
            Inst::Unary(..) | Inst::Binary(..) | Inst::Fma(..) | Inst::Compare(..) | Inst::Select(..) => {
                simple
            }
            Inst::Cast(..) | Inst::Extract(..) => simple,
            Inst::Splat(_) | Inst::Prefetch(..) => 0.5,
            Inst::Shuffle(_, _, lanes) if only_renames(lanes, machine.vector_bytes() / ty.kind.bytes()) => {
                0.0
            }
            Inst::Shuffle(a, ..) => registers(ty).max(registers(self.ty(*a))),
            Inst::Math { rarely: Some(_), .. } | Inst::Switch(..) | Inst::While(..) | Inst::Callout(_) => 2.0,
            Inst::Math { .. } => 40.0 * ty.lanes as f64,
            Inst::Load(access, _) => memory(access, ty, 0.6),
            Inst::Store(access, value) => memory(access, self.ty(*value), 1.0),
            Inst::Copy(_, _, bytes) => 2.0 + *bytes as f64 / 32.0,
            Inst::For(_) => 2.0,
        }
    }
}
