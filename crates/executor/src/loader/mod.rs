//! Links a program's objects into one executable mapping.

mod constant;
mod mapping;
mod perf;
mod symbols;

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
mod arch;

pub(crate) use constant::Constant;

use crate::program::{KernelId, kernel_symbol};
use crate::run::Context;
use mapping::Mapping;
use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind};
use phlox_shape::{Error, ErrorKind, Result};
use std::collections::HashMap;

pub(crate) type Kernel = unsafe extern "C" fn(&Context, *const *mut u8, i64, i64) -> i32;

pub(crate) struct Code {
    mapping: Mapping,
    /// Where each kernel starts in the mapping.
    kernels: Vec<usize>,
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("cannot load generated code: {cause}"))
}

/// Code and read-only data that work at the start of any page.
#[derive(Default)]
struct Image {
    bytes: Vec<u8>,
    kernels: HashMap<String, usize>,
    /// What reaches the runtime's functions.
    stubs: HashMap<String, usize>,
}

impl Image {
    fn append(&mut self, data: &[u8], align: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(align.max(1));
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(data);
        start
    }

    fn stub(&mut self, name: &str) -> Result<usize> {
        if let Some(&stub) = self.stubs.get(name) {
            return Ok(stub);
        }
        let address = symbols::address(name)
            .ok_or_else(|| malformed(format_args!("the runtime has no function {name}")))?;
        let stub = self.append(&arch::stub(address), 16);
        self.stubs.insert(name.to_owned(), stub);
        Ok(stub)
    }

    fn link(&mut self, object: &[u8]) -> Result<()> {
        let file = object::File::parse(object).map_err(malformed)?;
        if file.architecture() != arch::ARCHITECTURE {
            let cause = format!("the program is for {:?}, which this CPU is not", file.architecture());
            return Err(Error::new(ErrorKind::FailedPrecondition, cause));
        }
        // Each object has stubs of its own, so that they are within a call's reach.
        self.stubs.clear();
        let wanted = || {
            file.sections().filter(|section| {
                matches!(
                    section.kind(),
                    SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
                )
            })
        };
        let wanted = || wanted().filter(|section| section.name() != Ok(".eh_frame"));
        let mut starts = HashMap::new();
        for section in wanted() {
            starts.insert(
                section.index(),
                self.append(section.data().map_err(malformed)?, section.align() as usize),
            );
        }
        let place =
            |symbol: &object::Symbol| Some(starts.get(&symbol.section_index()?)? + symbol.address() as usize);
        for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
            self.kernels.extend(symbol.name().ok().map(str::to_owned).zip(place(&symbol)));
        }
        for section in wanted() {
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    return Err(malformed("a relocation has no symbol"));
                };
                let symbol = file.symbol_by_index(index).map_err(malformed)?;
                let target =
                    place(&symbol).map_or_else(|| self.stub(symbol.name().map_err(malformed)?), Ok)?;
                let RelocationFlags::Elf { r_type: kind } = relocation.flags() else {
                    return Err(malformed("an object is not ELF"));
                };
                let at = starts[&section.index()] + offset as usize;
                let word = self.bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut);
                let word = word.ok_or_else(|| malformed("a relocation is out of range"))?;
                let target = target as i64 + relocation.addend();
                *word = arch::relocated(kind, u32::from_le_bytes(*word), at as i64, target)?.to_le_bytes();
            }
        }
        Ok(())
    }
}

impl Code {
    pub fn load(objects: &[Vec<u8>], kernels: KernelId) -> Result<Self> {
        let mut image = Image::default();
        objects.iter().try_for_each(|object| image.link(object))?;
        let find = |kernel| {
            image
                .kernels
                .get(&kernel_symbol(kernel))
                .copied()
                .ok_or_else(|| malformed(format_args!("kernel {kernel} is missing")))
        };
        let code = Self {
            kernels: (0..kernels).map(find).collect::<Result<_>>()?,
            mapping: Mapping::executable(&image.bytes)?,
        };
        perf::announce(code.mapping.start().addr(), code.bytes(), &code.kernels);
        Ok(code)
    }

    pub fn kernel(&self, kernel: KernelId) -> Kernel {
        // SAFETY: the address is the start of a function with the kernels' signature.
        unsafe {
            std::mem::transmute::<*const u8, Kernel>(
                self.mapping.start().wrapping_add(self.kernels[kernel as usize]),
            )
        }
    }

    pub fn bytes(&self) -> usize {
        self.mapping.bytes()
    }
}
