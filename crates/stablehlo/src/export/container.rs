//! The file that `jax.export`'s `serialize` writes.

use super::flatbuffer::{File, Table};
use crate::signature::{Dimension, Tree};
use crate::tree::{MAX_NESTING, too_deep};
use phlox_shape::{ElementType, Error, MAX_RANK, Result, ensure};
use std::rc::Rc;

/// The numbers of the root's fields.
mod field {
    pub const INPUT_TREE: usize = 2;
    pub const INPUTS: usize = 3;
    pub const OUTPUT_TREE: usize = 4;
    pub const PLATFORMS: usize = 9;
    pub const WAIVED_CHECKS: usize = 12;
    pub const MODULE: usize = 13;
    pub const CONVENTION: usize = 14;
    pub const KEPT: usize = 15;
    pub const DISTINCT_ARRAYS: usize = 19;
    pub const INPUT_NUMBERS: usize = 22;
}

/// The calling conventions in which `main` takes the platform's index, tokens, and the arrays that it keeps.
const CONVENTIONS: std::ops::RangeInclusive<usize> = 9..=10;

/// The file numbers the arguments that it keeps in 16 bits.
const MAX_INPUTS: usize = 1 << 16;
const MAX_EXPRESSION_BYTES: usize = 256;

pub struct Container<'a> {
    /// Portable bytecode.
    pub module: &'a [u8],
    pub inputs: Vec<Rc<Declared>>,
    /// Those of the inputs that the module takes, in increasing order.
    pub kept: Vec<usize>,
    pub input_tree: Tree,
    pub output_tree: Tree,
    pub platforms: Vec<&'a str>,
    /// Whether its author allows it to run on other platforms too.
    pub runs_anywhere: bool,
}

/// An array as the function's author saw it.
pub struct Declared {
    dtype: usize,
    pub dims: Vec<Dimension>,
}

impl Declared {
    fn read(table: &Table) -> Result<Rc<Self>> {
        let dim =
            |size: &str| size.parse().map_or_else(|_| Dimension::Symbolic(size.into()), Dimension::Fixed);
        let dims: Vec<_> = table.texts(1)?.into_iter().map(dim).collect();
        if dims.len() > MAX_RANK || dims.iter().any(|dim| dim.to_string().len() > MAX_EXPRESSION_BYTES) {
            return Err(table.invalid("an array's shape is too long"));
        }
        Ok(Rc::new(Self { dtype: table.unsigned(2, 1)?, dims }))
    }

    /// The type and dimensions of the array in memory, where a random key is a few words.
    pub fn stored(&self) -> Result<(ElementType, Vec<Dimension>)> {
        use ElementType::*;
        const TYPES: [ElementType; 27] = [
            Pred,
            S8,
            S16,
            S32,
            S64,
            U8,
            U16,
            U32,
            U64,
            F16,
            F32,
            F64,
            C64,
            C128,
            Bf16,
            S4,
            U4,
            F8E4M3B11Fnuz,
            F8E4M3Fn,
            F8E4M3Fnuz,
            F8E5M2,
            F8E5M2Fnuz,
            Pred,
            F8E4M3,
            F8E3M4,
            F8E8M0Fnu,
            F4E2M1Fn,
        ];
        let key = |words| Ok((U32, [&self.dims[..], &[Dimension::Fixed(words)]].concat()));
        match (TYPES.get(self.dtype), self.dtype) {
            (Some(&ty), _) => Ok((ty, self.dims.clone())),
            (_, 27) => key(2),
            (_, 28 | 29) => key(4),
            (_, code) => {
                Err(Error::unimplemented(format!("the type with code {code} is newer than this reader")))
            }
        }
    }
}

/// The format has no magic number, but its writer puts the root's directory and then the root first.
pub fn recognises(bytes: &[u8]) -> bool {
    let file = File::new(bytes);
    matches!(bytes, [32..=255, 0, 0, 0, ..])
        && file.root().and_then(|root| root.directory()).is_ok_and(|directory| (4..32).contains(&directory))
}

pub fn read(bytes: &[u8]) -> Result<Container<'_>> {
    let file = File::new(bytes);
    let root = file.root()?;
    let (module, convention) = (root.bytes(field::MODULE)?, root.unsigned(field::CONVENTION, 2)?);
    ensure!(module.starts_with(crate::bytecode::MAGIC), "it holds no StableHLO bytecode");
    if !CONVENTIONS.contains(&convention) {
        let (oldest, newest) = CONVENTIONS.into_inner();
        let message = format!("its calling convention is {convention}, not one from {oldest} to {newest}");
        return Err(Error::unimplemented(message));
    }
    let (inputs, kept) = (inputs(&root)?, root.integers(field::KEPT, 2)?);
    let in_order = kept.is_sorted_by(|a, b| a < b) && kept.last().is_none_or(|&last| last < inputs.len());
    ensure!(in_order, "the arguments that it keeps are not among its {} in order", inputs.len());
    let waived = root.tables(field::WAIVED_CHECKS)?;
    let waived = waived.iter().map(|check| check.unsigned(0, 1)).collect::<Result<Vec<_>>>()?;
    Ok(Container {
        module,
        inputs,
        kept,
        input_tree: tree(&root.table(field::INPUT_TREE)?, 0)?,
        output_tree: tree(&root.table(field::OUTPUT_TREE)?, 0)?,
        platforms: root.texts(field::PLATFORMS)?,
        runs_anywhere: waived.contains(&0),
    })
}

/// Newer files list each distinct array once, and the inputs by number.
fn inputs(root: &Table) -> Result<Vec<Rc<Declared>>> {
    let arrays = |field| root.tables(field)?.iter().map(Declared::read).collect::<Result<Vec<_>>>();
    let numbers = root.integers(field::INPUT_NUMBERS, 4)?;
    if numbers.is_empty() {
        return arrays(field::INPUTS);
    }
    ensure!(numbers.len() <= MAX_INPUTS, "it has more than {MAX_INPUTS} arguments");
    let distinct = arrays(field::DISTINCT_ARRAYS)?;
    let array =
        |i: usize| distinct.get(i).cloned().ok_or_else(|| root.invalid(format!("there is no array {i}")));
    numbers.into_iter().map(array).collect()
}

fn tree(table: &Table, depth: usize) -> Result<Tree> {
    if depth == MAX_NESTING {
        return Err(too_deep());
    }
    let children = table.tables(1)?.iter().map(|child| tree(child, depth + 1)).collect::<Result<Vec<_>>>()?;
    Ok(match table.unsigned(0, 1)? {
        0 => Tree::Leaf,
        1 => Tree::None,
        2 => Tree::Tuple(children),
        3 => Tree::List(children),
        4 => {
            let keys = table.texts(2)?;
            if keys.len() != children.len() {
                return Err(table.invalid("a dictionary must have a key for each value"));
            }
            Tree::Dict(keys.into_iter().map(String::from).zip(children).collect())
        }
        5 => Tree::Custom { name: table.text(3)?.into(), data: table.bytes(4)?.into(), children },
        kind => return Err(table.invalid(format!("{kind} is not a kind of tree"))),
    })
}
