//! Reads a module and its arguments.

use crate::arrays::{self, Arguments};
use crate::{settings::Target, sizes::Sizes};
use anyhow::{Context, Result, ensure};
use phlox_client::memory::Limit;
use phlox_client::stablehlo::{self, Source};
use phlox_client::{ClientOptions, ParameterNames, SavedExecutable};
use phlox_hlo::{Module, Snapshot};
use phlox_shape::{Array, ArrayShape, Complex, Literal, Scalar, Shape};
use std::path::{Path, PathBuf};

/// What a module's file holds.
pub enum Input {
    Source(Snapshot),
    Saved(SavedExecutable),
}

/// A module and its arguments, as the command line names them.
#[derive(clap::Args)]
pub struct Files {
    /// HLO as text or protobuf, StableHLO as text or bytecode, a jax.export file, an HloSnapshot, or a saved executable
    module: PathBuf,
    #[command(flatten)]
    pub arguments: Arguments,
}

impl Input {
    /// Symbolic sizes are those of the flags or of the arguments' files.
    pub fn read(path: &Path, sizes: &Sizes, files: Option<&Files>) -> Result<Self> {
        if arrays::start::<8>(path).is_some_and(|start| SavedExecutable::is_one(&start)) {
            sizes.refuse().with_context(|| path.display().to_string())?;
            return Ok(Self::Saved(SavedExecutable::open(path)?));
        }
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let read = || {
            if stablehlo::recognises(&bytes) {
                return Ok(Self::Source(sizes.specialise(Source::read(&bytes, "cpu")?, files)?.into()));
            }
            let input = match SavedExecutable::is_one(&bytes) {
                true => Self::Saved(SavedExecutable::read(&bytes)?),
                false => Self::Source(phlox_client::read_module(&bytes)?),
            };
            sizes.refuse().map(|()| input)
        };
        read().with_context(|| path.display().to_string())
    }

    pub fn module(&self) -> &Module {
        match self {
            Self::Source(snapshot) => &snapshot.module,
            Self::Saved(saved) => saved.module(),
        }
    }

    pub fn saved(&self) -> Option<&SavedExecutable> {
        if let Self::Saved(saved) = self { Some(saved) } else { None }
    }

    /// Whether shardings say how whole arrays are spread over several partitions.
    pub fn is_sharded(&self) -> bool {
        let module = self.module();
        module.partitions > 1
            && module.canonical_order().into_iter().any(|(c, id)| module[c][id].info.sharding.is_some())
    }

    /// How many times the module runs side by side, each time with arguments and a result of its own.
    pub fn copies(&self) -> usize {
        self.module().replicas.saturating_mul(if self.is_sharded() { 1 } else { self.module().partitions })
    }

    /// The arguments of one of [`Input::copies`], among those of all or those that all share.
    pub fn share<'a>(&self, arguments: &'a [Literal], copy: usize) -> &'a [Literal] {
        let count = self.module().entry().parameters().len();
        if arguments.len() == count.saturating_mul(self.copies()) {
            &arguments[copy * count..][..count]
        } else {
            arguments
        }
    }

    /// The options of a client with the devices that the module names.
    pub fn client_options(&self) -> ClientOptions {
        let (module, mut options) = (self.module(), ClientOptions::default());
        let last = self.saved().and_then(|saved| saved.options().assignment?.devices().iter().max().copied());
        options.devices =
            last.map_or(module.replicas.saturating_mul(module.partitions), |id| id.saturating_add(1));
        options.synchronous = true;
        options.calls = options.calls.deferring_callbacks();
        options
    }

    /// One value for each parameter, so many times over, made of the arrays that `make` gives for their arrays.
    fn arguments(
        &self,
        times: usize,
        make: impl FnOnce(&[&ArrayShape]) -> Result<Vec<Array>>,
    ) -> Result<Vec<Literal>> {
        let parameters = vec![self.module().entry().parameter_shapes(); times].concat();
        let leaves: Vec<_> = parameters.iter().flat_map(Shape::leaves).collect();
        let shapes: Vec<_> = leaves.iter().filter_map(|leaf| leaf.as_array().ok()).collect();
        let mut arrays = make(&shapes)?.into_iter().map(Literal::Array);
        let mut values = leaves
            .iter()
            .filter_map(|leaf| if **leaf == Shape::Token { Some(Literal::Token) } else { arrays.next() });
        Ok(parameters
            .iter()
            .map(|shape| Literal::from_leaves(shape, &mut values))
            .collect::<Result<_, _>>()?)
    }

    /// Made-up arguments of at most `limit` bytes.
    pub fn seeded(&self, limit: usize) -> Result<Vec<Literal>> {
        self.arguments(1, |shapes| {
            let bytes = shapes.iter().map(|shape| shape.bytes()).fold(0, usize::saturating_add);
            ensure!(
                bytes <= limit,
                "out of memory: the arguments take {bytes} bytes, and the limit is {limit}"
            );
            if !shapes.is_empty() {
                crate::note("no arguments were given, so seeded ones are used");
            }
            shapes.iter().zip(0..).map(|(shape, seed)| seeded(shape, seed)).collect()
        })
    }
}

impl Files {
    pub fn module(&self, target: &Target) -> Result<Input> {
        target.read(&self.module, Some(self))
    }

    /// The arguments that are given, or else seeded ones.
    pub fn values(&self, input: &Input) -> Result<Vec<Literal>> {
        self.given(input)?.map_or_else(|| input.seeded(Limit::Fraction(1.0).bytes()?), Ok)
    }

    /// The arguments on the command line or, without those, any in the module's file.
    pub fn given(&self, input: &Input) -> Result<Option<Vec<Literal>>> {
        let Some(mut arrays) = self.arguments.open()? else {
            let Input::Source(snapshot) = input else { return Ok(None) };
            return Ok((!snapshot.arguments.is_empty()).then(|| snapshot.arguments.clone()));
        };
        let names = ParameterNames::of_module(input.module(), false);
        let arguments = arrays.places(&names, |sets| sets == input.copies()).and_then(|places| {
            arrays.warn_of_order(&names, &places);
            input.arguments(places.len().checked_div(names.count()).unwrap_or(1), |shapes| {
                let pairs = places.iter().zip(shapes).enumerate();
                pairs.map(|(i, (place, shape))| arrays.read(i, place, shape)).collect()
            })
        });
        let partitions = input.module().partitions;
        arguments.map(Some).map_err(|error| match partitions > 1 && !input.is_sharded() {
            true => error.context(format!(
                "the module is partitioned already, so it takes shards, not whole arrays: \
                 give a full set of files for each of its {partitions} partitions in turn"
            )),
            false => error,
        })
    }
}

/// Floats from -1 to 1, and integers from 0 to 3, which suit indices and trip counts.
fn seeded(shape: &ArrayShape, seed: u64) -> Result<Array> {
    let (ty, mut state) = (shape.ty(), seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut next = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    };
    let element = |_| match ty.integer_range() {
        Some((_, most)) => Scalar::Int(((next() + 1.0) / 2.0 * (most.min(3) + 1) as f64) as i128).to_bits(ty),
        None => Scalar::Complex(Complex::new(next(), next())).to_bits(ty),
    };
    Ok(Array::from_fn(ty, shape.dims(), element)?)
}
