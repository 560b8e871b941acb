//! A program as `jax.export` leaves it, and how its caller's arrays reach `main`.

mod container;
mod flatbuffer;
mod names;
mod platform;

pub use container::recognises;
pub use platform::INDEX as PLATFORM_INDEX;

use crate::attribute::{Attribute, Dictionary};
use crate::import::{self, Contract, Parameter};
use crate::signature::{Dimension, Input, Signature};
use crate::tree::{Operation, Program, Type, body};
use crate::{bytecode, text};
use container::Container;
use phlox_hlo::{Module, decode_text};
use phlox_shape::{ArrayShape, Error, Result, Shape, ensure};

/// How the name begins of the function that an export's `main` ends by calling,
/// once it has the symbolic sizes. Its arguments have the names.
const WRAPPED: &str = "_wrapped_jax_export_main";

/// Tuple types can share their parts, so a small file could describe a huge signature.
const MAX_ARRAYS: usize = 1 << 20;

/// A program that has been read, and whose sizes may still be symbolic.
///
/// ```
/// use phlox_shape::{ArrayShape, ElementType};
///
/// let text = "
///     func.func @main(%x: tensor<?x2xf32> loc(\"x\")) -> tensor<2x?xf32> {
///       %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x2xf32>) -> tensor<2x?xf32>
///       return %0 : tensor<2x?xf32>
///     }";
/// let source = phlox_stablehlo::Source::read(text.as_bytes(), "cpu")?;
/// assert_eq!(source.signature().inputs[0].to_string(), "x: f32[?,2]");
/// let module = source.specialise(&[ArrayShape::new(ElementType::F32, [5, 2])])?;
/// assert_eq!(module.entry().result_shape().to_string(), "f32[2,5]");
/// # Ok::<(), phlox_shape::Error>(())
/// ```
pub struct Source<'a> {
    program: Program<'a>,
    signature: Signature,
    /// A symbolic parameter has no shape yet. Where there is one, each parameter is one input.
    contract: Contract,
}

/// The dictionary of an argument or a result.
fn annotations<'a>(function: &'a Operation, list: &str, index: usize) -> Dictionary<'a> {
    let all: &[Attribute] = function.attributes().get(list).unwrap_or_default();
    all.get(index).and_then(|one| one.to().ok()).unwrap_or_default()
}

/// The name of what an argument is, if it is a symbolic size or the platform's index.
fn global_constant(function: &Operation, argument: usize) -> Option<&str> {
    annotations(function, "arg_attrs", argument).get("jax.global_constant").ok()
}

impl<'a> Source<'a> {
    /// Reads bytecode, text, or the container that `jax.export` serialises. Of an export for several platforms, only
    /// the branches of `platform` are kept. That is JAX's name for it, such as `cpu` or `cuda`.
    pub fn read(bytes: &'a [u8], platform: &str) -> Result<Self> {
        if recognises(bytes) {
            let source = container::read(bytes).and_then(|container| Self::contained(container, platform));
            return source.map_err(|error| error.at("jax.export's container"));
        }
        let is_bytecode = bytes.starts_with(bytecode::MAGIC);
        let program = if is_bytecode { bytecode::read(bytes)? } else { text::read(decode_text(bytes))? };
        let main = program.main()?;
        let has_index = global_constant(main, 0) == Some(platform::INDEX);
        let index = if has_index { platform::inferred(&program, main, platform)? } else { None };
        let is_symbolic = |id: usize| program.types[id].symbolic().is_some();
        let hides_tokens = body(main)?.arguments.clone().any(is_symbolic);
        Self::bare(program, index, hides_tokens)
    }

    /// The program with the arguments of `main`, less the platform's index if it is given, and perhaps less tokens.
    fn bare(program: Program<'a>, platform: Option<usize>, hides_tokens: bool) -> Result<Self> {
        let main = program.main()?;
        let (region, mut signature, mut parameters) = (body(main)?, Signature::default(), Vec::new());
        let mut arrays = 0;
        for id in region.arguments.clone().chain(region.returned().iter().copied()) {
            arrays += program.types[id].shape().map_or(1, Shape::leaf_count);
            ensure!(
                arrays <= MAX_ARRAYS,
                "`main` takes and gives more than the limit of {MAX_ARRAYS} arrays"
            );
        }
        let callee = region.operations.iter().rev().nth(1).and_then(|call| import::callees(call).next());
        let wrapped = callee.filter(|name| name.starts_with(WRAPPED));
        let is_wrapped =
            |it: &&Operation| wrapped.is_some() && it.attributes().get("sym_name").ok() == wrapped;
        let inner = program.functions()?.find(is_wrapped).map_or(Ok(region), body)?;
        for (i, id) in region.arguments.clone().enumerate().skip(usize::from(platform.is_some())) {
            let (ty, constant) = (&program.types[id], global_constant(main, i));
            if let Some(size) = constant.filter(|&name| name != platform::INDEX && hides_tokens) {
                let message =
                    format!("it takes the size `{size}` as an argument: give the module of `jax.export`");
                return Err(program.place(main, Error::unimplemented(message)));
            }
            if hides_tokens && matches!(ty, Type::Value(Shape::Token)) {
                continue;
            }
            let twin = (inner.locations.len() + i).checked_sub(region.arguments.len());
            let names = [Some(&region.locations[i]), twin.map(|twin| &inner.locations[twin])];
            let name = names.into_iter().flatten().map(|at| &*at.name).find(|name| !name.is_empty());
            let name = constant.or(name).unwrap_or_default().to_owned();
            let shape = if let Some(symbolic) = ty.symbolic() {
                let dim =
                    |size: &Option<_>| size.map_or_else(|| Dimension::Symbolic("?".into()), Dimension::Fixed);
                let dims = symbolic.dims.iter().map(dim).collect();
                signature.inputs.push(Input { name: name.clone(), ty: symbolic.ty, dims });
                None
            } else {
                let shape = ty.shape().map_err(|error| program.place(main, error))?;
                ensure!(!hides_tokens || !shape.is_tuple(), "an export's argument {i} must not be a tuple");
                signature.inputs.extend(Input::leaves(&name, shape));
                Some(shape.clone())
            };
            parameters.push(Parameter { name, shape, argument: Some(i) });
        }
        for (i, &id) in region.returned().iter().enumerate() {
            let name: &str = annotations(main, "res_attrs", i).get("jax.result_info").unwrap_or_default();
            let count = match program.types[id].shape() {
                Ok(Shape::Token) if hides_tokens => 0,
                shape => shape.map_or(1, Shape::leaf_count),
            };
            signature.output_names.extend(std::iter::repeat_n(name.to_owned(), count));
        }
        Ok(Self { program, signature, contract: Contract { parameters, platform, hides_tokens } })
    }

    fn contained(container: Container, platform: &str) -> Result<Self> {
        let index = platform::listed(&container, platform)?;
        let program = bytecode::read(container.module).map_err(|error| error.at("its module"))?;
        let mut source = Self::bare(program, (container.platforms.len() > 1).then_some(index), true)?;
        let (wanted, found) = (container.kept.len(), source.signature.inputs.len());
        ensure!(wanted == found, "it keeps {wanted} arguments, but its module takes {found}");
        let mut given = vec![""; container.inputs.len()];
        container.kept.iter().zip(&source.signature.inputs).for_each(|(&i, input)| given[i] = &input.name);
        let names = names::of_inputs(&container.input_tree, &given)?;
        let (inputs, parameters) = (&mut source.signature.inputs, &mut source.contract.parameters);
        let mut kept = std::mem::take(inputs).into_iter().zip(std::mem::take(parameters));
        for (i, (declared, name)) in container.inputs.iter().zip(names).enumerate() {
            let (input, argument) = match container.kept.binary_search(&i).ok().and_then(|_| kept.next()) {
                Some((mut input, parameter)) => {
                    for pair in input.dims.iter_mut().zip(&declared.dims) {
                        if let (Dimension::Symbolic(unknown), Dimension::Symbolic(expression)) = pair {
                            unknown.clone_from(expression);
                        }
                    }
                    (Input { name, ..input }, parameter.argument)
                }
                None => declared.stored().map(|(ty, dims)| (Input { name, ty, dims }, None))?,
            };
            let shape = input.shape().map(Shape::from);
            shape.iter().try_for_each(Shape::validate)?;
            parameters.push(Parameter { name: input.name.clone(), shape, argument });
            inputs.push(input);
        }
        let (names, own) = (names::of_outputs(&container.output_tree)?, &mut source.signature.output_names);
        ensure!(names.len() == own.len(), "its tree has {} leaves for {} results", names.len(), own.len());
        own.iter_mut().zip(names).filter(|(own, _)| own.is_empty()).for_each(|(own, name)| *own = name);
        source.signature.input_tree = Some(container.input_tree);
        source.signature.output_tree = Some(container.output_tree);
        Ok(source)
    }

    /// What the program takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The verified module of a program whose inputs have no symbolic size.
    pub fn module(&self) -> Result<Module> {
        if let Some(input) = self.signature.inputs.iter().find(|input| input.shape().is_none()) {
            return Err(Error::invalid(format!(
                "the shape of `{input}` is symbolic: specialise the program, with `Client::function` or `Source::specialise`"
            )));
        }
        import::import(&self.program, &self.contract)
    }

    /// The verified module for arguments of these shapes, one for each input. It is an error if they break one of the
    /// program's assertions.
    pub fn specialise(&self, shapes: &[ArrayShape]) -> Result<Module> {
        self.signature.check(shapes)?;
        let mut contract = self.contract.clone();
        for (parameter, shape) in contract.parameters.iter_mut().zip(shapes) {
            parameter.shape.get_or_insert_with(|| Shape::array(shape.ty(), shape.dims())).validate()?;
        }
        import::import(&self.program, &contract)
    }

    /// The same bare module with its platform's index as the first input, if that had been chosen.
    #[doc(hidden)]
    pub fn with_open_platform(self) -> Result<Self> {
        match self.signature.input_tree {
            None => Self::bare(self.program, None, self.contract.hides_tokens),
            Some(_) => Ok(self),
        }
    }
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("signature", &self.signature).finish_non_exhaustive()
    }
}
