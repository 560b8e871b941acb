//! What a program's caller passes and gets.

use phlox_shape::{ArrayShape, ElementType, Result, Shape, ensure};
use std::fmt;

/// What a program takes and gives, before its symbolic sizes are chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// One for each array that the caller passes, in order.
    pub inputs: Vec<Input>,
    /// A name for each array of the result, such as `result['logits']`. It is empty where the program has none.
    pub output_names: Vec<String>,
    /// How the inputs nest, if the file says: a tuple of the positional arguments and the keyword arguments.
    pub input_tree: Option<Tree>,
    /// How the result's arrays nest, if the file says.
    pub output_tree: Option<Tree>,
}

/// An array that a program takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// Its name, such as `params['layer']['w']`. It is empty if the program has none.
    pub name: String,
    /// The type of its elements. That of a quantised array is its storage type.
    pub ty: ElementType,
    /// Its dimensions.
    pub dims: Vec<Dimension>,
}

/// The size of one of an input's dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// Always this.
    Fixed(usize),
    /// The caller's choice: an expression such as `2*b`, or `?` if the file does not say.
    Symbolic(String),
}

/// The structure of one of JAX's pytrees. Its leaves, depth first, are the arrays in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tree {
    /// An array.
    Leaf,
    /// `None`, which has no array.
    None,
    /// A tuple.
    Tuple(Vec<Tree>),
    /// A list.
    List(Vec<Tree>),
    /// A dictionary, in the order of its keys.
    Dict(Vec<(String, Tree)>),
    /// A named tuple or another class.
    #[non_exhaustive]
    Custom {
        /// The name under which its serialisation was registered.
        name: String,
        /// What that serialisation saved besides the children.
        data: Vec<u8>,
        /// The children.
        children: Vec<Tree>,
    },
}

impl Signature {
    /// Whether some size is the caller's choice.
    pub fn is_symbolic(&self) -> bool {
        self.inputs.iter().any(|input| input.shape().is_none())
    }

    /// What to add to the message for a wrong number of arguments.
    #[doc(hidden)]
    pub fn hint(&self) -> &'static str {
        match self.inputs.first() {
            Some(first) if first.name == crate::export::PLATFORM_INDEX => {
                ": a bare module does not name its platforms, so pass this one's place among them first, \
                 or give the file that `jax.export`'s `serialize` writes"
            }
            _ => "",
        }
    }

    /// Checks the number, types, ranks and fixed sizes of the arguments.
    pub(crate) fn check(&self, shapes: &[ArrayShape]) -> Result<()> {
        let (wanted, given) = (self.inputs.len(), shapes.len());
        ensure!(wanted == given, "the function takes {wanted} arrays, but was given {given}{}", self.hint());
        for (i, (input, shape)) in self.inputs.iter().zip(shapes).enumerate() {
            let fits = |(dim, &size): (&Dimension, &usize)| dim.fixed().is_none_or(|fixed| fixed == size);
            let same_kind = input.ty == shape.ty() && input.dims.len() == shape.rank();
            ensure!(
                same_kind && input.dims.iter().zip(shape.dims()).all(fits),
                "argument {i}: expected {input}, found {shape}"
            );
        }
        Ok(())
    }
}

impl Input {
    /// Its shape, unless a size is symbolic.
    pub fn shape(&self) -> Option<ArrayShape> {
        let dims: Option<Vec<_>> = self.dims.iter().map(Dimension::fixed).collect();
        dims.map(|dims| ArrayShape::new(self.ty, dims))
    }

    /// One for each leaf of a parameter. A token is a `pred[0]`, as in the client.
    #[doc(hidden)]
    pub fn leaves(name: &str, shape: &Shape) -> Vec<Self> {
        let input = |leaf: &Shape| {
            let (ty, dims) = leaf.as_array().map_or((ElementType::Pred, &[0][..]), |it| (it.ty(), it.dims()));
            Self { name: name.to_owned(), ty, dims: dims.iter().copied().map(Dimension::Fixed).collect() }
        };
        shape.leaves().into_iter().map(input).collect()
    }
}

impl Dimension {
    fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Symbolic(expression) => write!(f, "{expression}"),
        }
    }
}

/// As `x: f32[b,4]`.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(Dimension::to_string).collect();
        let colon = if self.name.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}[{}]", self.name, self.ty, dims.join(","))
    }
}
