//! Translates a kernel's values to LLVM IR, one instruction at a time.

use inkwell::{
    AddressSpace, FloatPredicate, IntPredicate,
    attributes::{Attribute, AttributeLoc},
    builder::Builder,
    context::Context,
    intrinsics::Intrinsic,
    module::Module,
    types::{BasicType, BasicTypeEnum, VectorType},
    values::{
        BasicMetadataValueEnum, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode as Opcode,
    },
};
use phlox_codegen::kir::{Binary, Block, Cast, Compare, Function, Inst, Kind, Type, Unary, Value};
use phlox_kernels::Machine;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
pub(crate) type Llvm<'c> = BasicValueEnum<'c>;

pub(crate) struct Translator<'a, 'c> {
    pub machine: Machine,
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub builder: Builder<'c>,
    /// Appends to the first block, which holds only stack slots.
    pub frame: Builder<'c>,
    pub output: FunctionValue<'c>,
    pub source: &'a Function,
    live: Vec<bool>,
    values: Vec<Option<Llvm<'c>>>,
}

pub(crate) fn function<'c>(
    machine: Machine,
    context: &'c Context,
    module: &Module<'c>,
    name: &str,
    source: &Function,
) -> Result<()> {
    let (pointer, index) = (context.ptr_type(AddressSpace::default()).into(), context.i64_type().into());
    let output =
        module.add_function(name, context.i32_type().fn_type(&[pointer, pointer, index, index], false), None);
    for (key, value) in crate::setup::function_attributes() {
        output.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
    }
    let nounwind = context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
    output.add_attribute(AttributeLoc::Function, nounwind);

    let (frame, builder) = (context.create_builder(), context.create_builder());
    frame.position_at_end(context.append_basic_block(output, ""));
    let start = context.append_basic_block(output, "");
    builder.position_at_end(start);
    let (live, values) = (source.live(), vec![None; source.size()]);
    let mut t = Translator { machine, context, module, builder, frame, output, source, live, values };
    t.block(Function::ENTRY)?;
    let status =
        source.status().map_or(Ok(context.i32_type().const_zero().into()), |status| t.get(status))?;
    t.builder.build_return(Some(&status))?;
    t.frame.build_unconditional_branch(start)?;
    Ok(())
}

impl<'c> Translator<'_, 'c> {
    pub fn get(&self, value: Value) -> Result<Llvm<'c>> {
        Ok(self.values[value.index()].ok_or_else(|| format!("{value} is used before it is defined"))?)
    }

    pub fn set(&mut self, value: Value, to: Llvm<'c>) {
        self.values[value.index()] = Some(to);
    }

    pub fn argument(&self, number: u32) -> Result<Llvm<'c>> {
        Ok(self.output.get_nth_param(number).ok_or("no such kernel argument")?)
    }

    pub fn ty(&self, ty: Type) -> BasicTypeEnum<'c> {
        let c = self.context;
        let int = match ty.kind {
            Kind::Ptr => return c.ptr_type(AddressSpace::default()).into(),
            Kind::F32 | Kind::F64 => {
                let float = if ty.kind == Kind::F32 { c.f32_type() } else { c.f64_type() };
                return if ty.lanes == 1 { float.into() } else { float.vec_type(ty.lanes as u32).into() };
            }
            Kind::Bool => c.bool_type(),
            Kind::I8 => c.i8_type(),
            Kind::I16 => c.i16_type(),
            Kind::I32 => c.i32_type(),
            Kind::I64 => c.i64_type(),
        };
        if ty.lanes == 1 { int.into() } else { int.vec_type(ty.lanes as u32).into() }
    }

    pub fn scalar(&self, kind: Kind) -> BasicTypeEnum<'c> {
        self.ty(Type { kind, lanes: 1 })
    }

    fn scalar_constant(&self, kind: Kind, bits: u64) -> Result<Llvm<'c>> {
        // Floats go through their bits, so that NaN payloads and denormals survive any rounding mode.
        let int = match kind {
            Kind::F32 => Kind::I32,
            Kind::F64 => Kind::I64,
            _ => return Ok(self.scalar(kind).into_int_type().const_int(bits, false).into()),
        };
        Ok(self.builder.build_bit_cast(self.scalar_constant(int, bits)?, self.scalar(kind), "")?)
    }

    pub fn vector_constant(&self, kind: Kind, lanes: impl Iterator<Item = u64>) -> Result<Llvm<'c>> {
        let lanes = lanes.map(|bits| self.scalar_constant(kind, bits)).collect::<Result<Vec<_>>>()?;
        Ok(VectorType::const_vector(&lanes).into())
    }

    pub fn shuffle(&self, a: Llvm<'c>, b: Llvm<'c>, lanes: impl Iterator<Item = u64>) -> Result<Llvm<'c>> {
        let lanes = self.vector_constant(Kind::I32, lanes)?.into_vector_value();
        Ok(self.builder.build_shuffle_vector(a.into_vector_value(), b.into_vector_value(), lanes, "")?.into())
    }

    pub fn splat(&self, scalar: Llvm<'c>, ty: Type) -> Result<Llvm<'c>> {
        if ty.lanes == 1 {
            return Ok(scalar);
        }
        let (empty, i32_type) = (self.ty(ty).into_vector_type().get_poison(), self.context.i32_type());
        let first = self.builder.build_insert_element(empty, scalar, i32_type.const_zero(), "")?;
        Ok(self
            .builder
            .build_shuffle_vector(first, empty, i32_type.vec_type(ty.lanes as u32).const_zero(), "")?
            .into())
    }

    pub fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        args: &[Llvm<'c>],
    ) -> Result<CallSiteValue<'c>> {
        let declared =
            Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        Ok(self.builder.build_call(declared.ok_or_else(|| format!("no intrinsic {name}"))?, &args, "")?)
    }

    /// Calls an intrinsic that is overloaded on its first argument's type.
    pub fn intrinsic(&self, name: &str, args: &[Llvm<'c>]) -> Result<Llvm<'c>> {
        returned(self.call_intrinsic(name, &[args[0].get_type()], args)?)
    }

    pub fn block(&mut self, block: Block) -> Result<()> {
        let source = self.source;
        for &value in source.block(block) {
            if self.live[value.index()] {
                self.values[value.index()] = self.instruction(source.inst(value), source.ty(value))?;
            }
        }
        Ok(())
    }

    fn instruction(&mut self, inst: &Inst, ty: Type) -> Result<Option<Llvm<'c>>> {
        let builder = &self.builder;
        Ok(Some(match *inst {
            Inst::Const(bits) => self.splat(self.scalar_constant(ty.kind, bits)?, ty)?,
            Inst::Lanes(ref lanes) => self.vector_constant(ty.kind, lanes.iter().copied())?,
            Inst::Buffer(number) => self.field(self.argument(1)?, number)?.into(),
            Inst::RangeStart => self.argument(2)?,
            Inst::RangeEnd => self.argument(3)?,
            Inst::Slot(bytes) => self.slot(self.scalar(Kind::I8).array_type(bytes as u32).into())?.into(),
            Inst::Param => return Err("a loop's parameter is listed as an instruction".into()),
            Inst::Unary(op, a) => self.unary(op, self.get(a)?)?,
            Inst::Binary(op, a, b) => self.binary(op, ty.kind, self.get(a)?, self.get(b)?)?,
            Inst::Fma(a, b, c) => self.intrinsic("llvm.fma", &[self.get(a)?, self.get(b)?, self.get(c)?])?,
            Inst::Compare(op, a, b) => {
                self.compare(op, self.source.ty(a).kind, self.get(a)?, self.get(b)?)?
            }
            Inst::Select(condition, a, b) => {
                let [a, b] = self.fenced_choices(a, b)?;
                self.select(self.get(condition)?, a, b)?
            }
            Inst::Cast(cast, a) => self.cast(cast, self.get(a)?, self.source.ty(a).kind, ty)?,
            Inst::Splat(a) => self.splat(self.get(a)?, ty)?,
            Inst::Shuffle(a, b, ref lanes)
                if a == b && self.shuffle_may_hang(self.source.ty(a), lanes.len()) =>
            {
                self.shuffle_hidden_bytes(self.get(a)?, lanes)?
            }
            Inst::Shuffle(a, b, ref lanes) => {
                self.shuffle(self.get(a)?, self.get(b)?, lanes.iter().map(|&i| i.into()))?
            }
            Inst::Extract(a, lane) => builder.build_extract_element(
                self.get(a)?.into_vector_value(),
                self.get(lane)?.into_int_value(),
                "",
            )?,
            Inst::Math { name, ref args, rarely } => self.math(name, args, rarely, ty)?,
            Inst::Load(access, _) => self.load(access, ty)?,
            Inst::Prefetch(base, bytes) => return self.prefetch(base, bytes).map(|()| None),
            Inst::Store(access, value) => return self.store(access, value).map(|()| None),
            Inst::Copy(to, from, bytes) => return self.copy(to, from, bytes).map(|()| None),
            Inst::For(ref repeat) => return self.counted_loop(repeat).map(|()| None),
            Inst::Switch(selector, ref cases) => return self.switch(selector, cases).map(|()| None),
            Inst::While(head, condition, body) => {
                return self.while_loop(head, condition, body).map(|()| None);
            }
            Inst::Callout(number) => return self.callout(number).map(|()| None),
        }))
    }

    pub fn select(&self, condition: Llvm<'c>, a: Llvm<'c>, b: Llvm<'c>) -> Result<Llvm<'c>> {
        Ok(match condition {
            Llvm::VectorValue(condition) => self.builder.build_select(condition, a, b, "")?,
            _ => self.builder.build_select(condition.into_int_value(), a, b, "")?,
        })
    }

    fn unary(&self, op: Unary, a: Llvm<'c>) -> Result<Llvm<'c>> {
        let name = match op {
            Unary::FloatNeg if a.is_vector_value() => {
                return Ok(self.builder.build_float_neg(a.into_vector_value(), "")?.into());
            }
            Unary::FloatNeg => return Ok(self.builder.build_float_neg(a.into_float_value(), "")?.into()),
            Unary::LeadingZeros => {
                return self.intrinsic("llvm.ctlz", &[a, self.scalar_constant(Kind::Bool, 0)?]);
            }
            Unary::CountOnes => "llvm.ctpop",
            Unary::FloatAbs => "llvm.fabs",
            Unary::Sqrt => "llvm.sqrt",
            Unary::Floor => "llvm.floor",
            Unary::Ceil => "llvm.ceil",
            Unary::Trunc => "llvm.trunc",
            Unary::RoundEven => "llvm.roundeven",
        };
        self.intrinsic(name, &[a])
    }

    pub fn binary(&self, op: Binary, kind: Kind, a: Llvm<'c>, b: Llvm<'c>) -> Result<Llvm<'c>> {
        let by_kind = |float, int| if kind.is_float() { float } else { int };
        let opcode = match op {
            Binary::Add => by_kind(Opcode::FAdd, Opcode::Add),
            Binary::Sub => by_kind(Opcode::FSub, Opcode::Sub),
            Binary::Mul => by_kind(Opcode::FMul, Opcode::Mul),
            Binary::Div => by_kind(Opcode::FDiv, Opcode::SDiv),
            Binary::Rem => Opcode::SRem,
            Binary::UnsignedDiv => Opcode::UDiv,
            Binary::UnsignedRem => Opcode::URem,
            Binary::And => Opcode::And,
            Binary::Or => Opcode::Or,
            Binary::Xor => Opcode::Xor,
            Binary::Shl => Opcode::Shl,
            Binary::LogicalShr => Opcode::LShr,
            Binary::ArithmeticShr => Opcode::AShr,
            Binary::Min if kind.is_float() => return self.intrinsic("llvm.minimum", &[a, b]),
            Binary::Max if kind.is_float() => return self.intrinsic("llvm.maximum", &[a, b]),
            Binary::Min => return self.intrinsic("llvm.smin", &[a, b]),
            Binary::Max => return self.intrinsic("llvm.smax", &[a, b]),
            Binary::UnsignedMin => return self.intrinsic("llvm.umin", &[a, b]),
            Binary::UnsignedMax => return self.intrinsic("llvm.umax", &[a, b]),
        };
        Ok(self.builder.build_binop(opcode, a, b, "")?)
    }

    pub fn compare(&self, op: Compare, kind: Kind, a: Llvm<'c>, b: Llvm<'c>) -> Result<Llvm<'c>> {
        let (float, int) = match op {
            Compare::Eq => (FloatPredicate::OEQ, IntPredicate::EQ),
            Compare::Ne if a == b => (FloatPredicate::UNO, IntPredicate::NE),
            Compare::Ne => (FloatPredicate::UNE, IntPredicate::NE),
            Compare::Lt => (FloatPredicate::OLT, IntPredicate::SLT),
            Compare::Le => (FloatPredicate::OLE, IntPredicate::SLE),
            Compare::UnsignedLt => (FloatPredicate::OLT, IntPredicate::ULT),
            Compare::UnsignedLe => (FloatPredicate::OLE, IntPredicate::ULE),
        };
        let builder = &self.builder;
        Ok(match a {
            Llvm::VectorValue(a) if kind.is_float() => {
                builder.build_float_compare(float, a, b.into_vector_value(), "")?.into()
            }
            Llvm::VectorValue(a) => builder.build_int_compare(int, a, b.into_vector_value(), "")?.into(),
            Llvm::FloatValue(a) => builder.build_float_compare(float, a, b.into_float_value(), "")?.into(),
            _ => builder.build_int_compare(int, a.into_int_value(), b.into_int_value(), "")?.into(),
        })
    }

    fn cast(&self, cast: Cast, a: Llvm<'c>, from: Kind, to: Type) -> Result<Llvm<'c>> {
        let apply =
            |opcode, value: Llvm<'c>, ty: BasicTypeEnum<'c>| self.builder.build_cast(opcode, value, ty, "");
        let half = self.context.f16_type();
        let half = if to.lanes == 1 { half.into() } else { half.vec_type(to.lanes as u32).into() };
        let by_sign = |signed, unsigned| if cast == Cast::Signed { signed } else { unsigned };
        let widens = to.kind.bits() > from.bits();
        let (opcode, a) = match (cast, from.is_float(), to.kind.is_float()) {
            (Cast::Bits, ..) => (Opcode::BitCast, a),
            (Cast::FromHalf, ..) => (Opcode::FPExt, apply(Opcode::BitCast, a, half)?),
            (Cast::ToHalf, ..) => (Opcode::BitCast, apply(Opcode::FPTrunc, a, half)?),
            (_, true, true) => (if widens { Opcode::FPExt } else { Opcode::FPTrunc }, a),
            (_, true, false) => (by_sign(Opcode::FPToSI, Opcode::FPToUI), a),
            (_, false, true) => (by_sign(Opcode::SIToFP, Opcode::UIToFP), a),
            (_, false, false) => {
                (if widens { by_sign(Opcode::SExt, Opcode::ZExt) } else { Opcode::Trunc }, a)
            }
        };
        Ok(apply(opcode, a, self.ty(to))?)
    }
}

pub(crate) fn returned(call: CallSiteValue<'_>) -> Result<Llvm<'_>> {
    Ok(call.try_as_basic_value().basic().ok_or("a call gives no value")?)
}
