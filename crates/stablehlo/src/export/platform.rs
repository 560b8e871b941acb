//! Which of the platforms of an export is ours.
//!
//! A container lists them. A bare module only takes an index, so there the branches' custom calls must tell.

use super::container::Container;
use super::global_constant;
use crate::attribute::Tensor;
use crate::import::callees;
use crate::tree::{Operation, Program, Region, ValueId};
use phlox_shape::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

/// The name of the global constant that is the index.
pub const INDEX: &str = "_platform_index";

const MAX_PLATFORMS: usize = 16;

/// How the names of each platform's own custom calls begin.
const PREFIXES: &[(&str, &[&str])] = &[
    ("cpu", &["lapack_", "blas_", "cpu_"]),
    ("cuda", &["cu_", "cublas", "cuda_", "cusolver", "cusparse", "__cudnn", "__gpu$", "mosaic_gpu"]),
    ("rocm", &["hip_", "hipblas", "hipsolver", "hipsparse", "__gpu$"]),
    ("tpu", &["tpu_custom_call", "LuDecomposition"]),
];

pub fn listed(container: &Container, platform: &str) -> Result<usize> {
    let found = container.platforms.iter().position(|&listed| listed == platform);
    found.or(container.runs_anywhere.then_some(0)).ok_or_else(|| {
        let listed = container.platforms.join(", ");
        Error::invalid(format!(
            "it was exported for {listed} only: add \"{platform}\" to `jax.export`'s `platforms`"
        ))
    })
}

/// An index that computes what the platform's own does, or `None` if the module leaves that open.
pub fn inferred(program: &Program, main: &Operation, platform: &str) -> Result<Option<usize>> {
    let functions = program.functions()?.filter_map(|it| Some((it.attributes().get("sym_name").ok()?, it)));
    let functions: FxHashMap<&str, &Operation> = functions.collect();
    let mut routes = vec![Route::new(&functions, main, 0)];
    if routes[0].platforms > MAX_PLATFORMS {
        return Ok(None);
    }
    routes.extend((1..routes[0].platforms).map(|index| Route::new(&functions, main, index)));
    let owners = |target: &str| {
        let owns = |prefixes: &[&str]| prefixes.iter().any(|prefix| target.starts_with(prefix));
        Vec::from_iter(PREFIXES.iter().filter(|(_, prefixes)| owns(prefixes)).map(|(owner, _)| *owner))
    };
    let is_own = |target: &&str| owners(target).contains(&platform);
    let is_foreign = |target: &&str| !owners(target).is_empty() && !is_own(target);
    let foreign = routes.iter().flat_map(|route| route.targets.iter().copied()).find(is_foreign);
    routes.retain(|route| !route.targets.iter().any(is_foreign));
    if routes.iter().any(|route| route.targets.iter().any(is_own)) {
        routes.retain(|route| route.targets.iter().any(is_own));
    }
    let Some(plainest) = routes.iter().min_by_key(|route| route.targets.len()) else {
        return Err(Error::invalid(format!(
            "each of the module's platforms needs another's custom calls, such as `{}`: \
             add \"{platform}\" to `jax.export`'s `platforms`",
            foreign.unwrap_or_default()
        )));
    };
    Ok(routes.iter().all(|route| route.choices == plainest.choices).then_some(plainest.index))
}

/// The way through a module for one index.
#[derive(Default)]
struct Route<'a> {
    index: usize,
    platforms: usize,
    /// The custom calls on the way.
    targets: Vec<&'a str>,
    /// The branches of `lax.platform_dependent` that it takes. Other branches are ways to compute the same thing.
    choices: Vec<(usize, usize)>,
    constants: FxHashMap<ValueId, i64>,
    /// The values that follow from the index, each with the number of `case` ops that it came through.
    derived: FxHashMap<ValueId, (i64, usize)>,
    pending: Vec<&'a str>,
}

impl<'a> Route<'a> {
    fn new(functions: &FxHashMap<&str, &'a Operation>, main: &'a Operation, index: usize) -> Self {
        let (mut route, mut seen) = (Self { index, ..Self::default() }, FxHashSet::default());
        route.function(main);
        while let Some(name) = route.pending.pop() {
            if let Some(function) = functions.get(name).filter(|_| seen.insert(name)) {
                route.function(function);
            }
        }
        route
    }

    fn function(&mut self, function: &'a Operation) {
        for region in &function.regions {
            if global_constant(function, 0) == Some(INDEX) {
                self.derived.insert(region.arguments.start, (self.index as i64, 0));
            }
            self.region(region);
        }
    }

    fn region(&mut self, region: &'a Region) {
        region.operations.iter().for_each(|operation| self.operation(operation));
    }

    fn operation(&mut self, operation: &'a Operation) {
        let (attributes, result) = (operation.attributes(), operation.results.start);
        let derived = operation.operands.iter().find_map(|id| self.derived.get(id)).copied();
        self.pending.extend(callees(operation));
        match (&*operation.name, derived) {
            ("stablehlo.custom_call", _) => self.targets.extend(attributes.get::<&str>("call_target_name")),
            ("stablehlo.constant", _) => {
                let scalar = attributes.get::<&Tensor>("value").ok().filter(|it| it.shape.rank() == 0);
                self.constants.extend(scalar.and_then(|it| Some((result, it.integers().ok()?[0]))));
            }
            // JAX clamps an index to the range that it is in already.
            ("stablehlo.convert" | "stablehlo.clamp" | "builtin.unrealized_conversion_cast", Some(same)) => {
                self.derived.insert(result, same);
            }
            ("stablehlo.case", Some((value, depth))) if !operation.regions.is_empty() => {
                let branch = (value as usize).min(operation.regions.len() - 1);
                match depth {
                    0 => self.platforms = self.platforms.max(operation.regions.len()),
                    1 => {}
                    _ => self.choices.push((operation.offset, branch)),
                }
                self.region(&operation.regions[branch]);
                if let Some(last) = operation.regions[branch].operations.last()
                    && let ([returned], 1) = (&last.operands[..], operation.results.len())
                    && let Some(&value) = self.constants.get(returned)
                {
                    self.derived.insert(result, (value, depth + 1));
                }
            }
            _ => operation.regions.iter().for_each(|region| self.region(region)),
        }
    }
}
