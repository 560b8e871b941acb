//! A program that is compiled anew for each size of its arguments.

use crate::arguments::may_fit;
use crate::stablehlo::{self, Input, Signature, Source};
use crate::{Argument, Buffer, Client, CompileOptions, Executable};
use phlox_cache::{Cache, Key};
use phlox_hlo::{Module, Snapshot};
use phlox_shape::{ArrayShape, Result, ensure};
use std::sync::Arc;

/// The least and the most sizes to keep executables for.
const SIZES: (usize, usize) = (4, 64);
/// Each executable has its own constants, so a large file keeps fewer: as many as would take this much.
const CONSTANT_BYTES: usize = 1 << 30;

/// A program whose arguments may have symbolic sizes, as `jax.export` writes it. Clones share it.
///
/// The first call with each set of sizes compiles it for them. It keeps the executables of the 64 sets that were used
/// last, and of fewer, down to 4, if the file is larger than 16 MiB.
///
/// ```
/// # #[cfg(feature = "compiler")] {
/// use phlox_client::{Argument, Client, CompileOptions};
///
/// let text = "
///     func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
///       %0 = stablehlo.multiply %x, %x : tensor<?xf32>
///       return %0 : tensor<?xf32>
///     }";
/// let client = Client::cpu()?;
/// let square = client.function(text, &CompileOptions::default())?;
/// for size in [2, 5] {
///     let x = client.devices()[0].put_slice([size], &vec![3f32; size])?;
///     assert_eq!(square.run(&[Argument::Keep(&x)])?[0].to_vec::<f32>()?, vec![9.0; size]);
/// }
/// # }
/// # Ok::<(), phlox_client::shape::Error>(())
/// ```
#[derive(Clone)]
pub struct Function(Arc<(Signature, Body)>);

enum Body {
    Fixed(Executable),
    Symbolic(Box<Symbolic>),
}

struct Symbolic {
    client: Client,
    options: CompileOptions,
    /// It is read again for each size, which takes little beside compiling.
    file: Vec<u8>,
    executables: Cache<Executable>,
}

impl Client {
    /// Reads a file in any form that [`read_module`](crate::read_module) takes, and with symbolic sizes too. One
    /// without them is compiled at once. Of an export for several platforms, this client's is chosen.
    pub fn function(&self, file: impl Into<Vec<u8>>, options: &CompileOptions) -> Result<Function> {
        let file = file.into();
        let (signature, module) = if stablehlo::recognises(&file) {
            let source = Source::read(&file, self.platform_name())?;
            let module = (!source.signature().is_symbolic()).then(|| source.module()).transpose()?;
            (source.signature().clone(), module)
        } else {
            let module = Snapshot::read(&file)?.module;
            (signature(&module), Some(module))
        };
        let body = match module {
            Some(module) => {
                drop(file);
                Body::Fixed(self.compile(&module, options)?)
            }
            None => {
                let count = signature.inputs.len();
                let known = options.constants.keys().all(|&number| number < count);
                ensure!(known, "a constant is given for a parameter beyond the function's {count}");
                let executables = Cache::new((CONSTANT_BYTES / file.len()).clamp(SIZES.0, SIZES.1));
                Body::Symbolic(Box::new(Symbolic {
                    client: self.clone(),
                    options: options.clone(),
                    file,
                    executables,
                }))
            }
        };
        Ok(Function(Arc::new((signature, body))))
    }
}

fn signature(module: &Module) -> Signature {
    let (entry, mut signature) = (module.entry(), Signature::default());
    let inputs =
        entry.parameters().into_iter().map(|id| Input::leaves(&entry[id].info.name, &entry[id].shape));
    signature.inputs = inputs.flatten().collect();
    signature.output_names = vec![String::new(); entry.result_shape().leaf_count()];
    signature
}

impl Function {
    /// Its inputs' names and shapes, and the trees of its arguments and results. The inputs include those that
    /// [`CompileOptions::constants`] fixed, which take no argument.
    pub fn signature(&self) -> &Signature {
        &self.0.0
    }

    /// The executable for arguments of these shapes. It is an error if they break one of the program's assertions.
    ///
    /// Threads that want the same sizes wait for one compilation, while those with other sizes carry on.
    pub fn specialise(&self, shapes: &[ArrayShape]) -> Result<Executable> {
        match &self.0.1 {
            Body::Fixed(executable) => {
                self.check_count(executable.parameters().len(), shapes.len())?;
                for (i, (parameter, found)) in executable.parameters().iter().zip(shapes).enumerate() {
                    let wanted = &parameter.shape;
                    ensure!(may_fit(found, wanted), "argument {i}: expected {wanted}, found {found}");
                }
                Ok(executable.clone())
            }
            Body::Symbolic(symbolic) => {
                self.check_count(
                    self.signature().inputs.len() - symbolic.options.constants.len(),
                    shapes.len(),
                )?;
                let key = Key::of(&Vec::from_iter(shapes.iter().map(|shape| (shape.ty(), shape.dims()))));
                let found =
                    symbolic.executables.get_or_make(key, None, None, || Ok((symbolic.compile(shapes)?, 1)));
                found.map(|executable| Executable::clone(&executable))
            }
        }
    }

    /// Runs it for the sizes of these arguments, as [`Executable::run`] does.
    pub fn run(&self, arguments: &[Argument]) -> Result<Vec<Buffer>> {
        if let Body::Fixed(executable) = &self.0.1 {
            self.check_count(executable.parameters().len(), arguments.len())?;
            return executable.run(arguments);
        }
        let shapes = arguments.iter().map(|argument| argument.buffer().logical_shape());
        self.specialise(&shapes.collect::<Result<Vec<_>>>()?)?.run(arguments)
    }

    fn check_count(&self, wanted: usize, given: usize) -> Result<()> {
        ensure!(
            wanted == given,
            "the function takes {wanted} arrays, but was given {given}{}",
            self.signature().hint()
        );
        Ok(())
    }
}

impl Symbolic {
    fn compile(&self, shapes: &[ArrayShape]) -> Result<Executable> {
        let mut shapes = shapes.to_vec();
        for (&number, constant) in &self.options.constants {
            shapes.insert(number, constant.as_array()?.shape().clone());
        }
        let module = Source::read(&self.file, self.client.platform_name())?.specialise(&shapes)?;
        self.client.compile(&module, &self.options)
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inputs = Vec::from_iter(self.signature().inputs.iter().map(Input::to_string));
        f.debug_struct("Function").field("inputs", &inputs).finish_non_exhaustive()
    }
}
