//! Keeps a saved executable's constants in one section, which its module and its program both point into.

use phlox_hlo::{CustomCall, Instruction, Module, Op};
use phlox_shape::{Array, Error, Literal, Result, Shape, SharedBytes, ensure};
use std::collections::HashMap;
use std::ops::Range;

/// The target of the custom call that stands for a constant.
const STAND_IN: &str = "$phlox.saved_constant";
const ALIGNMENT: usize = 64;
/// A smaller constant stays in the module.
const LEAST_BYTES: usize = 256;

/// The section, as it is put together.
#[derive(Default)]
pub(super) struct Writer {
    /// The arrays and the padding between them.
    pub pieces: Vec<SharedBytes>,
    /// Where the section's contents start in the file.
    base: usize,
    length: usize,
    by_hash: HashMap<blake3::Hash, usize>,
    /// Most of a program's constants are the module's very bytes, which need not be hashed twice.
    by_address: HashMap<Range<*const u8>, (usize, SharedBytes)>,
}

fn each_instruction(
    module: &mut Module,
    mut visit: impl FnMut(&mut Instruction) -> Result<()>,
) -> Result<()> {
    module.ids().try_for_each(|at| module[at].ids().try_for_each(|id| visit(&mut module[at][id])))
}

impl Writer {
    pub fn new(base: usize) -> Self {
        Self { base, ..Self::default() }
    }

    /// The offset of these bytes, which are added unless they are there.
    pub fn add(&mut self, bytes: &SharedBytes) -> usize {
        let find = || {
            let offset = *self.by_hash.entry(blake3::hash(bytes)).or_insert_with(|| {
                let offset = (self.base + self.length).next_multiple_of(ALIGNMENT) - self.base;
                self.pieces.extend([vec![0; offset - self.length].into(), bytes.clone()]);
                self.length = offset + bytes.len();
                offset
            });
            (offset, bytes.clone())
        };
        self.by_address.entry(bytes.as_ptr_range()).or_insert_with(find).0
    }

    /// Adds the module's constants, and gives the module with stand-ins for them.
    pub fn take_out(&mut self, module: &Module) -> Result<Module> {
        let mut module = module.clone();
        each_instruction(&mut module, |instruction| {
            let literal = match &instruction.op {
                Op::CustomCall(call) if call.target == STAND_IN => {
                    return Err(Error::invalid(format!("the custom call target `{STAND_IN}` is reserved")));
                }
                Op::Constant(literal) => literal,
                _ => return Ok(()),
            };
            let arrays = Vec::from_iter(literal.leaves().into_iter().filter_map(|leaf| leaf.as_array().ok()));
            // A stand-in has no room for other dimensions than its own, or for a second backend config.
            if arrays.iter().map(|array| array.bytes().len()).sum::<usize>() < LEAST_BYTES
                || instruction.shape.without_layout() != literal.shape()
                || !instruction.info.backend_config.is_empty()
            {
                return Ok(());
            }
            let mut call = CustomCall::new(STAND_IN);
            let offsets = arrays.iter().map(|array| self.add(&array.shared_bytes()) as u64);
            call.backend_config = offsets.flat_map(u64::to_le_bytes).collect();
            instruction.op = Op::CustomCall(call.into());
            if instruction.info.name.is_empty() {
                instruction.info_mut().name = "constant".into();
            }
            Ok(())
        })?;
        Ok(module)
    }
}

/// The section, as it is read.
pub(super) struct Reader<'a> {
    /// Where its contents are in the file.
    section: Range<usize>,
    /// Gives a part of the file.
    part: &'a dyn Fn(Range<usize>) -> Result<SharedBytes>,
    known: HashMap<Range<usize>, SharedBytes>,
}

fn numbers(bytes: &[u8]) -> impl Iterator<Item = usize> {
    bytes.as_chunks().0.iter().map(|&number| u64::from_le_bytes(number) as usize)
}

impl<'a> Reader<'a> {
    pub fn new(section: Range<usize>, part: &'a dyn Fn(Range<usize>) -> Result<SharedBytes>) -> Self {
        Self { section, part, known: HashMap::new() }
    }

    fn get(&mut self, offset: usize, length: usize) -> Result<SharedBytes> {
        let size = self.section.len();
        ensure!(
            offset <= size && length <= size - offset,
            "a saved constant of {length} bytes at {offset} is outside the DATA section of {size}"
        );
        let start = self.section.start + offset;
        let range = start..start + length;
        if !self.known.contains_key(&range) {
            self.known.insert(range.clone(), (self.part)(range.clone())?);
        }
        Ok(self.known[&range].clone())
    }

    /// The constants in a list of offsets and lengths.
    pub fn list(&mut self, places: &[u8]) -> Result<Vec<SharedBytes>> {
        let numbers = Vec::from_iter(numbers(places));
        numbers.as_chunks().0.iter().map(|&[offset, length]| self.get(offset, length)).collect()
    }

    /// Puts constants in the place of their stand-ins.
    pub fn put_back(&mut self, module: &mut Module) -> Result<()> {
        each_instruction(module, |instruction| {
            let call = match &instruction.op {
                Op::CustomCall(call) if call.target == STAND_IN => call,
                _ => return Ok(()),
            };
            let (mut offsets, mut leaves) = (numbers(&call.backend_config), Vec::new());
            for leaf in instruction.shape.leaves() {
                let Shape::Array(shape) = leaf else {
                    leaves.push(Literal::Token);
                    continue;
                };
                let offset =
                    offsets.next().ok_or_else(|| Error::invalid("a saved constant has no offset"))?;
                let bytes = self.get(offset, shape.bytes())?;
                leaves.push(Array::from_shared(shape.ty(), shape.dims(), bytes)?.into());
            }
            drop(offsets);
            instruction.op = Op::Constant(Literal::from_leaves(&instruction.shape, &mut leaves.into_iter())?);
            Ok(())
        })?;
        module.verify()
    }
}
