//! Links a program's objects into one executable mapping.

mod constant;
mod mapping;
mod perf;
mod symbols;
mod x86;

pub(crate) use constant::Constant;

use crate::program::{KernelId, kernel_symbol};
use crate::run::Context;
use mapping::Mapping;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};
use phlox_shape::{Error, Result};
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

/// Code and read-only data that work at any address.
#[derive(Default)]
struct Image {
    bytes: Vec<u8>,
    /// The kernels, and the stubs that reach the runtime's functions.
    symbols: HashMap<String, usize>,
}

impl Image {
    fn append(&mut self, data: &[u8], align: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(align.max(1));
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(data);
        start
    }

    fn stub(&mut self, name: &str) -> Result<usize> {
        if let Some(&stub) = self.symbols.get(name) {
            return Ok(stub);
        }
        let address = symbols::address(name)
            .ok_or_else(|| malformed(format_args!("the runtime has no function {name}")))?;
        let stub = self.append(&x86::stub(address), 16);
        self.symbols.insert(name.to_owned(), stub);
        Ok(stub)
    }

    fn link(&mut self, object: &[u8]) -> Result<()> {
        let file = object::File::parse(object).map_err(malformed)?;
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
            self.symbols.extend(symbol.name().ok().map(str::to_owned).zip(place(&symbol)));
        }
        for section in wanted() {
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    return Err(malformed("a relocation has no symbol"));
                };
                let symbol = file.symbol_by_index(index).map_err(malformed)?;
                let target =
                    place(&symbol).map_or_else(|| self.stub(symbol.name().map_err(malformed)?), Ok)?;
                x86::relocate(
                    &mut self.bytes,
                    starts[&section.index()] + offset as usize,
                    &relocation,
                    target,
                )?;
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
                .symbols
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
