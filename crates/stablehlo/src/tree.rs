//! The generic tree of operations that both readers produce.

use crate::attribute::{Attribute, Dictionary};
use crate::quantisation::Quantisation;
use phlox_shape::{ElementType, Error, MAX_RANK, Result, Shape, ensure};
use std::{borrow::Cow, ops::Range, rc::Rc};

/// How deeply regions, attributes, types and locations may nest. Readers recurse over them.
pub const MAX_NESTING: usize = 96;

/// Tuple types can share their parts, so a small file could describe a huge one.
const MAX_TUPLE_SIZE: usize = 1 << 16;

pub fn too_deep() -> Error {
    Error::exhausted(format!("nesting is deeper than the limit of {MAX_NESTING}"))
}

/// An SSA value's place in [`Program::types`]. Values are numbered in the order they are read.
pub type ValueId = usize;

pub struct Program<'a> {
    pub operations: Vec<Operation>,
    pub types: Vec<Type>,
    /// The source, if it is text.
    pub text: Option<Cow<'a, str>>,
}

impl Program<'_> {
    /// The module's attributes, and its functions and meshes.
    pub fn module(&self) -> Result<(Dictionary<'_>, &[Operation])> {
        let is_module = |operation: &Operation| *operation.name == *"builtin.module";
        match &self.operations[..] {
            [module] if is_module(module) => Ok((module.attributes(), &body(module)?.operations)),
            [first, second, ..] if is_module(first) && is_module(second) => {
                Err(self.place(second, Error::invalid("the file has several modules: give each by itself")))
            }
            operations => Ok((Dictionary::default(), operations)),
        }
    }

    pub fn functions(&self) -> Result<impl Iterator<Item = &Operation>> {
        Ok(self.module()?.1.iter().filter(|symbol| *symbol.name == *"func.func"))
    }

    /// `main`, or the only function.
    pub fn main(&self) -> Result<&Operation> {
        let only = self.functions()?.count() == 1;
        let main = self.functions()?.find(|it| only || matches!(it.attributes().get("sym_name"), Ok("main")));
        main.ok_or_else(|| Error::invalid("there is no function @main"))
    }

    /// Puts the operation's place in the user's program, and in the file, before a message.
    pub fn place(&self, operation: &Operation, error: Error) -> Error {
        let error = error.at(format_args!("`{}`", operation.name));
        let error = match &self.text {
            Some(text) => error.at(crate::text::place(text, operation.offset)),
            None if operation.location.file.is_empty() => error.at(format_args!("byte {}", operation.offset)),
            None => error,
        };
        let location = &operation.location;
        if location.file.is_empty() {
            error
        } else {
            error.at(format_args!("{}:{}", location.file, location.line))
        }
    }
}

/// The only region of a module or a function.
pub fn body(operation: &Operation) -> Result<&Region> {
    let body = operation.regions.first().filter(|_| operation.regions.len() == 1);
    body.ok_or_else(|| Error::invalid(format!("`{}` must have one region", operation.name)))
}

/// An operation under its StableHLO name, with the flat attributes of VHLO.
#[derive(Default)]
pub struct Operation {
    pub name: Rc<str>,
    pub operands: Vec<ValueId>,
    pub results: Range<ValueId>,
    pub attributes: Vec<(Rc<str>, Attribute)>,
    pub regions: Vec<Region>,
    pub location: Rc<Location>,
    /// Where it starts in the file.
    pub offset: usize,
}

impl Operation {
    pub fn attributes(&self) -> Dictionary<'_> {
        Dictionary(&self.attributes)
    }

    pub fn set(&mut self, name: &str, value: Attribute) {
        self.attributes.push((name.into(), value));
    }

    /// Visits this operation and all those within it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        self.regions.iter().flat_map(|region| &region.operations).for_each(|inner| inner.walk(visit));
    }
}

/// A region of one block.
#[derive(Default)]
pub struct Region {
    /// Every value from outside the region has a lower number than these.
    pub arguments: Range<ValueId>,
    /// One for each argument.
    pub locations: Vec<Rc<Location>>,
    pub operations: Vec<Operation>,
}

impl Region {
    pub fn returned(&self) -> &[ValueId] {
        self.operations.last().map_or(&[], |last| &last.operands)
    }
}

/// What is kept of a location: the framework's names, and the innermost source line that is the user's.
#[derive(Clone, Default)]
pub struct Location {
    pub kind: Rc<str>,
    pub name: Rc<str>,
    pub file: Rc<str>,
    pub line: u32,
}

impl Location {
    pub fn line(file: &str, line: u64) -> Self {
        Self { file: file.into(), line: u32::try_from(line).unwrap_or(0), ..Self::default() }
    }

    /// This under a name. By convention, one that ends in a colon is the kind of operation.
    pub fn named(&self, name: &str) -> Self {
        match name.strip_suffix(':') {
            Some(kind) => Self { kind: kind.into(), ..self.clone() },
            None => Self { name: name.into(), ..self.clone() },
        }
    }

    /// This, on the line of its caller if that is the user's and its own is not.
    pub fn called_from(self: Rc<Self>, caller: impl FnOnce() -> Option<Rc<Self>>) -> Rc<Self> {
        let is_users =
            |place: &Rc<Self>| !place.file.is_empty() && !phlox_hlo::Metadata::is_installed(&place.file);
        match (!is_users(&self)).then(caller).flatten().filter(is_users) {
            Some(caller) => Rc::new(Self { file: caller.file.clone(), line: caller.line, ..(*self).clone() }),
            None => self,
        }
    }

    /// Fills what this lacks from another location of the same operation.
    pub fn fused(&self, other: &Self) -> Self {
        let first = |a: &Rc<str>, b: &Rc<str>| if a.is_empty() { b.clone() } else { a.clone() };
        let source = if self.file.is_empty() { other } else { self };
        Self { kind: first(&self.kind, &other.kind), name: first(&self.name, &other.name), ..source.clone() }
    }
}

#[derive(Clone)]
pub enum Type {
    Element(ElementType),
    /// Only dot algorithms name it.
    Tf32,
    None,
    /// A tensor, tuple or token.
    Value(Shape),
    Symbolic(Rc<Symbolic>),
    /// An element or a tensor: the type that stores it, and what that stands for.
    Quantised(Rc<Type>, Rc<Quantisation>),
    /// The arguments are those of the function's body, and the results those that it returns.
    Function,
    /// It is an error to compute with a value of this type. The text describes it.
    Unsupported(Rc<str>),
}

/// A tensor, some of whose sizes follow from those of the program's arguments.
pub struct Symbolic {
    pub ty: ElementType,
    pub dims: Vec<Option<usize>>,
}

impl std::fmt::Display for Symbolic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dims = self.dims.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string()));
        write!(f, "{}[{}]", self.ty, Vec::from_iter(dims).join(","))
    }
}

impl Type {
    /// A negative size stands for a symbolic one.
    pub fn tensor(dims: &[i64], element: &Self) -> Result<Self> {
        if dims.len() > MAX_RANK {
            return Err(Error::exhausted(format!("rank {} exceeds the limit of {MAX_RANK}", dims.len())));
        }
        match element {
            &Self::Element(ty) => {
                let dims = Vec::from_iter(dims.iter().map(|&size| usize::try_from(size).ok()));
                let Some(sizes) = dims.iter().copied().collect::<Option<Vec<_>>>() else {
                    return Ok(Self::Symbolic(Rc::new(Symbolic { ty, dims })));
                };
                let shape = Shape::array(ty, sizes);
                shape.validate().map(|()| Self::Value(shape))
            }
            Self::Quantised(storage, quantisation) => {
                quantisation.check_dims(dims)?;
                Ok(Self::Quantised(Rc::new(Self::tensor(dims, storage)?), quantisation.clone()))
            }
            Self::Unsupported(_) => Ok(element.clone()),
            _ => Ok(Self::Unsupported("a tensor of something other than numbers".into())),
        }
    }

    /// This for a tensor with an encoding, which is how a dynamic size is given a bound.
    pub fn encoded(self) -> Self {
        if self.symbolic().is_some() { Self::Unsupported("a dynamic shape with bounds".into()) } else { self }
    }

    pub fn complex(part: &Self) -> Self {
        let complex = part.element().ok().and_then(ElementType::complex);
        complex.map_or_else(
            || Self::Unsupported("a complex type other than c64 and c128 (such as complex32)".into()),
            Self::Element,
        )
    }

    /// `bits` wide. A signless integer is signed, unless it is the boolean `i1`.
    pub fn integer(bits: u64, signed: Option<bool>) -> Self {
        if bits == 1 && signed.is_none() {
            return Self::Element(ElementType::Pred);
        }
        let ty = u32::try_from(bits).ok().and_then(|bits| ElementType::integer(bits, signed.unwrap_or(true)));
        ty.map_or_else(|| Self::Unsupported(format!("an integer of {bits} bits").into()), Self::Element)
    }

    pub fn tuple(elements: &[Self]) -> Result<Self> {
        fn size(shape: &Shape) -> usize {
            1 + shape.as_tuple().map_or(0, |elements| elements.iter().map(size).sum())
        }
        let (mut shapes, mut total) = (Vec::new(), 0);
        for element in elements {
            if let Self::Unsupported(_) = element {
                return Ok(element.clone());
            } else if element.symbolic().is_some() {
                return Ok(Self::Unsupported("a tuple with symbolic sizes".into()));
            }
            let shape = element.shape()?;
            total += size(shape);
            if total > MAX_TUPLE_SIZE {
                return Err(Error::exhausted(format!("a tuple exceeds the limit of {MAX_TUPLE_SIZE} parts")));
            }
            shapes.push(shape.clone());
        }
        let shape = Shape::tuple(shapes);
        shape.validate().map(|()| Self::Value(shape))
    }

    pub fn shape(&self) -> Result<&Shape> {
        match self {
            Self::Value(shape) => Ok(shape),
            Self::Quantised(storage, _) => storage.shape(),
            Self::Symbolic(symbolic) => Err(Error::unimplemented(format!(
                "the sizes of {symbolic} do not follow from the arguments'"
            ))),
            _ => Err(self.is_not("a tensor, tuple or token")),
        }
    }

    pub fn symbolic(&self) -> Option<&Symbolic> {
        match self {
            Self::Symbolic(symbolic) => Some(symbolic),
            Self::Quantised(storage, _) => storage.symbolic(),
            _ => None,
        }
    }

    pub fn quantisation(&self) -> Option<&Quantisation> {
        if let Self::Quantised(_, quantisation) = self { Some(quantisation) } else { None }
    }

    /// Checks that a value of this type may have the shape.
    pub fn admit(&self, what: &str, actual: &Shape) -> Result<()> {
        let Some(declared) = self.symbolic() else {
            let declared = self.shape()?;
            ensure!(declared.compatible(actual), "{what} is declared as {declared}, but is {actual}");
            return Ok(());
        };
        let fits = actual.as_array().is_ok_and(|array| {
            (array.ty(), array.rank()) == (declared.ty, declared.dims.len())
                && declared
                    .dims
                    .iter()
                    .zip(array.dims())
                    .all(|(dim, size)| dim.is_none_or(|dim| dim == *size))
        });
        ensure!(fits, "{what} is declared as {declared}, but is {actual}");
        Ok(())
    }

    pub fn element(&self) -> Result<ElementType> {
        match self {
            Self::Element(ty) => Ok(*ty),
            _ => Err(self.is_not("a number")),
        }
    }

    fn is_not(&self, wanted: &str) -> Error {
        match self {
            Self::Unsupported(what) => Error::unimplemented(format!("{what} is not supported")),
            _ => Error::invalid(format!("expected the type of {wanted}")),
        }
    }
}
