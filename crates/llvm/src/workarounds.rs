//! Ways round faults in LLVM. Each has a test among the compiler's regressions.

use crate::translate::{Llvm, Result, Translator, returned};
use inkwell::{IntPredicate, types::BasicType};
use phlox_codegen::kir::{Access, Inst, Kind, Type, Value};
use phlox_kernels::Isa;
use std::ops::Range;

impl<'c> Translator<'_, 'c> {
    /// LLVM 22 never finishes lowering some shuffles of 64 bytes within one AVX-512 register, such as the one that
    /// repeats each byte, if it can see the arithmetic that made them.
    pub fn shuffle_may_hang(&self, source: Type, lanes: usize) -> bool {
        self.machine.isa == Isa::Avx512 && source.kind == Kind::I8 && source.lanes <= 64 && lanes >= 64
    }

    /// Shuffles one vector, out of sight of what comes before and after, since LLVM moves ops across shuffles.
    pub fn shuffle_hidden_bytes(&self, bytes: Llvm<'c>, lanes: &[u32]) -> Result<Llvm<'c>> {
        if lanes.len() > 64 {
            let (low, high) = lanes.split_at(lanes.len() / 2);
            let [low, high] = [low, high].map(|half| self.shuffle_hidden_bytes(bytes, half));
            return self.shuffle(low?, high?, 0..lanes.len() as u64);
        }
        let ty = bytes.into_vector_value().get_type();
        let count = u64::from(ty.get_size());
        let whole = self.shuffle(bytes, ty.get_poison().into(), (0..64).map(|lane: u64| lane.min(count)))?;
        let whole = self.hidden(whole)?;
        self.hidden(self.shuffle(whole, whole, lanes.iter().map(|&lane| u64::from(lane) % count))?)
    }

    /// Under AVX2, LLVM 22 takes a lane of a mask to be set if any of its bits is, though only the sign counts. A
    /// register's worth that proves to be clear, once a wide load is split, can so be loaded whole.
    pub fn load_may_lose_mask(&self, kind: Kind) -> bool {
        self.machine.isa == Isa::Avx2 && kind.bytes() >= self.machine.masked_bytes()
    }

    /// LLVM 22 folds a masked load into a choice by the same mask, and so may move it past a store. It does not look
    /// through a `freeze`, which is no instruction.
    pub fn kept_in_place(&self, loaded: Llvm<'c>) -> Llvm<'c> {
        use inkwell::{llvm_sys::core::LLVMBuildFreeze, values::AsValueRef};
        // SAFETY: the operand is a live value of this context. inkwell has no form of this instruction.
        unsafe { Llvm::new(LLVMBuildFreeze(self.builder.as_mut_ptr(), loaded.as_value_ref(), c"".as_ptr())) }
    }

    /// Unless it is volatile, LLVM 22 makes the store of a choice between new and old contents a masked one. AVX2's take
    /// many times as long on AMD's CPUs.
    pub fn store_may_gain_mask(&self, access: Access, value: Value) -> bool {
        self.machine.isa == Isa::Avx2
            && access.count > 1
            && matches!(self.source.inst(value), Inst::Select(..))
            && !matches!(self.source.inst(access.base), Inst::Slot(_))
    }

    /// On AArch64, LLVM 22 turns a choice between two floats that were compared into `fmaxnm` or `fminnm`, which differ
    /// for signed zeros and signalling NaNs. A fence, which is no instruction, hides that one of them is the same.
    pub fn fenced_choices(&self, a: Value, b: Value) -> Result<[Llvm<'c>; 2]> {
        let mut choices = [self.get(a)?, self.get(b)?];
        if cfg!(target_arch = "aarch64") && self.source.ty(a).kind.is_float() {
            let varying = &mut choices[usize::from(matches!(self.source.inst(a), Inst::Const(_)))];
            *varying = self.intrinsic("llvm.arithmetic.fence", &[*varying])?;
        }
        Ok(choices)
    }

    /// The lanes `part` of a mask, at most a register of `kind`, such that LLVM knows nothing about them.
    pub fn hidden_mask(&self, mask: Llvm<'c>, part: Range<usize>, kind: Kind) -> Result<Llvm<'c>> {
        let kind = if kind.bytes() == 4 { Kind::I32 } else { Kind::I64 };
        // The smallest register has 16 bytes.
        let lanes = part.len().max(16 / kind.bytes());
        let wanted = self.shuffle(mask, mask, part.clone().cycle().take(lanes).map(|lane| lane as u64))?;
        let register = self.ty(Type { kind, lanes }).into_vector_type();
        let signs = self.builder.build_int_s_extend(wanted.into_vector_value(), register, "")?;
        let signs = self.hidden(signs.into())?.into_vector_value();
        let set = self.builder.build_int_compare(IntPredicate::SLT, signs, register.const_zero(), "")?.into();
        self.shuffle(set, set, 0..part.len() as u64)
    }

    /// Passes a vector register through an empty piece of assembly.
    fn hidden(&self, vector: Llvm<'c>) -> Result<Llvm<'c>> {
        let signature = vector.get_type().fn_type(&[vector.get_type().into()], false);
        let nothing = self.context.create_inline_asm(
            signature,
            String::new(),
            "=v,0".into(),
            false,
            false,
            None,
            false,
        );
        returned(self.builder.build_indirect_call(signature, nothing, &[vector.into()], "")?)
    }
}
