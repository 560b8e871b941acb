//! Loads, stores and stack slots.

use crate::translate::{Llvm, Result, Translator, returned};
use inkwell::{
    attributes::{Attribute, AttributeLoc},
    types::BasicTypeEnum,
    values::{AsValueRef, BasicValue, CallSiteValue, PointerValue},
};
use phlox_codegen::kir::{Access, Binary, Inst, Kind, Type, Value};
use std::ops::Range;

impl<'c> Translator<'_, 'c> {
    pub fn slot(&self, ty: BasicTypeEnum<'c>) -> Result<PointerValue<'c>> {
        let slot = self.frame.build_alloca(ty, "")?;
        slot.as_instruction_value()
            .ok_or("a slot is not an instruction")?
            .set_alignment(self.machine.vector_bytes() as u32)?;
        Ok(slot)
    }

    /// The address of element `index`: a pointer for a scalar index, and a vector of them for a vector.
    fn element(&self, kind: Kind, base: Llvm<'c>, index: Llvm<'c>) -> Llvm<'c> {
        use inkwell::{llvm_sys::core::LLVMBuildGEP2, types::AsTypeRef};
        let (ty, mut index) = (self.scalar(kind).as_type_ref(), index.as_value_ref());
        // SAFETY: the operands are live values of this context: a pointer, and one integer or vector of
        // integers, which is a valid index for any element type. inkwell has no form for vector indices.
        unsafe {
            Llvm::new(LLVMBuildGEP2(
                self.builder.as_mut_ptr(),
                ty,
                base.as_value_ref(),
                &mut index,
                1,
                c"".as_ptr(),
            ))
        }
    }

    /// Reads entry `number` of a table of pointers.
    pub fn field(&self, table: Llvm<'c>, number: usize) -> Result<PointerValue<'c>> {
        let address =
            self.element(Kind::Ptr, table, self.context.i64_type().const_int(number as u64, false).into());
        Ok(self
            .builder
            .build_load(self.scalar(Kind::Ptr), address.into_pointer_value(), "")?
            .into_pointer_value())
    }

    /// The addresses of an access, and its mask unless a plain access of `count` lanes will do.
    fn locate(&self, access: Access, ty: Type) -> Result<(Llvm<'c>, Option<Llvm<'c>>)> {
        let mut address = self.element(ty.kind, self.get(access.base)?, self.get(access.index)?);
        if let Some(offsets) = access.offsets {
            address = self.element(ty.kind, address, self.get(offsets)?);
        }
        // A masked access would keep a slot out of registers.
        let in_slot = matches!(self.source.inst(access.base), Inst::Slot(_));
        let mask_is_cheaper =
            access.count < ty.lanes && ty.kind.bytes() >= self.machine.masked_bytes() && !in_slot;
        if access.mask.is_none() && access.offsets.is_none() && !mask_is_cheaper {
            return Ok((address, None));
        }
        let leading =
            self.vector_constant(Kind::Bool, (0..ty.lanes).map(|lane| u64::from(lane < access.count)))?;
        let mask = match access.mask {
            Some(mask) if access.count == ty.lanes => self.get(mask)?,
            Some(mask) => self.binary(Binary::And, Kind::Bool, self.get(mask)?, leading)?,
            None => leading,
        };
        Ok((address, Some(mask)))
    }

    fn masked(&self, name: &str, ty: Type, args: &[Llvm<'c>], address: u32) -> Result<CallSiteValue<'c>> {
        let call = self.call_intrinsic(name, &[self.ty(ty), args[address as usize].get_type()], args)?;
        let align = self
            .context
            .create_enum_attribute(Attribute::get_named_enum_kind_id("align"), ty.kind.bytes() as u64);
        call.add_attribute(AttributeLoc::Param(address), align);
        Ok(call)
    }

    fn masked_load(&self, name: &str, ty: Type, [address, mask]: [Llvm<'c>; 2]) -> Result<Llvm<'c>> {
        Ok(self.kept_in_place(returned(self.masked(
            name,
            ty,
            &[address, mask, self.ty(ty).const_zero()],
            0,
        )?)?))
    }

    pub fn load(&self, access: Access, ty: Type) -> Result<Llvm<'c>> {
        if let (Some(offsets), None, false) = (access.offsets, access.mask, self.machine.has_gathers()) {
            return self.load_lane_by_lane(access, offsets, ty);
        }
        let (address, mask) = self.locate(access, ty)?;
        if let Some(mask) = mask {
            if access.offsets.is_none() && access.mask.is_some() && self.load_may_lose_mask(ty.kind) {
                return self.load_by_registers(address, mask, ty, 0..ty.lanes, access.count);
            }
            let name = if access.offsets.is_some() { "llvm.masked.gather" } else { "llvm.masked.load" };
            return self.masked_load(name, ty, [address, mask]);
        }
        let exact = self.ty(Type { lanes: access.count, ..ty });
        let loaded = self.builder.build_load(exact, address.into_pointer_value(), "")?;
        loaded
            .as_instruction_value()
            .ok_or("a load is not an instruction")?
            .set_alignment(ty.kind.bytes() as u32)?;
        if access.count == ty.lanes {
            return Ok(loaded);
        }
        self.shuffle(loaded, exact.const_zero(), (0..ty.lanes).map(|lane| lane.min(access.count) as u64))
    }

    /// LLVM would first make a vector of whole addresses, which costs more than the loads.
    fn load_lane_by_lane(&self, access: Access, offsets: Value, ty: Type) -> Result<Llvm<'c>> {
        let first = self.element(ty.kind, self.get(access.base)?, self.get(access.index)?);
        let (offsets, mut lanes) =
            (self.get(offsets)?.into_vector_value(), self.ty(ty).const_zero().into_vector_value());
        for lane in (0..access.count as u64).map(|lane| self.context.i32_type().const_int(lane, false)) {
            let address =
                self.element(ty.kind, first, self.builder.build_extract_element(offsets, lane, "")?);
            let loaded = self.builder.build_load(self.scalar(ty.kind), address.into_pointer_value(), "")?;
            loaded
                .as_instruction_value()
                .ok_or("a load is not an instruction")?
                .set_alignment(ty.kind.bytes() as u32)?;
            lanes = self.builder.build_insert_element(lanes, loaded, lane, "")?;
        }
        Ok(lanes.into())
    }

    /// Loads the lanes `part` of a masked run of which `count` take part, with a hidden mask for each register.
    fn load_by_registers(
        &self,
        run: Llvm<'c>,
        mask: Llvm<'c>,
        whole: Type,
        part: Range<usize>,
        count: usize,
    ) -> Result<Llvm<'c>> {
        let ty = Type { lanes: part.len(), ..whole };
        if part.start >= count {
            return Ok(self.ty(ty).const_zero());
        }
        if ty.lanes * ty.kind.bytes() > self.machine.vector_bytes() {
            let middle = part.start + ty.lanes / 2;
            let [low, high] = [part.start..middle, middle..part.end]
                .map(|half| self.load_by_registers(run, mask, whole, half, count));
            return self.shuffle(low?, high?, 0..ty.lanes as u64);
        }
        let start = self.context.i64_type().const_int(part.start as u64, false).into();
        self.masked_load(
            "llvm.masked.load",
            ty,
            [self.element(ty.kind, run, start), self.hidden_mask(mask, part, ty.kind)?],
        )
    }

    pub fn store(&self, access: Access, value: Value) -> Result<()> {
        let (ty, is_volatile) = (self.source.ty(value), self.store_may_gain_mask(access, value));
        let mut value = self.get(value)?;
        let (address, mask) = self.locate(access, ty)?;
        if let Some(mask) = mask {
            let name = if access.offsets.is_some() { "llvm.masked.scatter" } else { "llvm.masked.store" };
            return self.masked(name, ty, &[value, address, mask], 1).map(drop);
        }
        if access.count < ty.lanes {
            value = self.shuffle(value, value, 0..access.count as u64)?;
        }
        let store = self.builder.build_store(address.into_pointer_value(), value)?;
        store.set_volatile(is_volatile)?;
        Ok(store.set_alignment(ty.kind.bytes() as u32)?)
    }

    pub fn prefetch(&self, base: Value, bytes: Value) -> Result<()> {
        let line = self.element(Kind::I8, self.get(base)?, self.get(bytes)?);
        // To be read, into the second-level cache, as data.
        let [access, level, cache] = [0, 2, 1].map(|x| self.context.i32_type().const_int(x, false).into());
        self.call_intrinsic("llvm.prefetch", &[line.get_type()], &[line, access, level, cache]).map(drop)
    }

    pub fn copy(&self, to: Value, from: Value, bytes: usize) -> Result<()> {
        let (to, from) = (self.get(to)?.into_pointer_value(), self.get(from)?.into_pointer_value());
        self.builder.build_memcpy(to, 1, from, 1, self.context.i64_type().const_int(bytes as u64, false))?;
        Ok(())
    }
}
