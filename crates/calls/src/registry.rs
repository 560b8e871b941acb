//! Binds names to functions.

use crate::call::aligned;
use crate::{Call, Context, Parallel, Site};
use phlox_kernels::FloatMode;
use phlox_shape::{Array, Error, ErrorKind, Result, ensure};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};

/// Runs one [`Site`], perhaps on several threads at once. It may hold state that was made for that site.
///
/// It and its parallel tasks compute with IEEE 754 denormals, whether or not the program flushes them.
pub trait Handler: Send + Sync {
    /// Computes the results. An error or a panic fails the execution.
    fn call(&self, call: &mut Call) -> Result<()>;
}

impl<F: Fn(&mut Call) -> Result<()> + Send + Sync> Handler for F {
    fn call(&self, call: &mut Call) -> Result<()> {
        self(call)
    }
}

/// What a name is bound to.
pub trait Target: Send + Sync {
    /// Checks a site's shapes and settings, and prepares for it. This happens once, when a program is loaded.
    fn load(&self, site: &Site) -> Result<Arc<dyn Handler>>;
}

impl<F: Fn(&Site) -> Result<Arc<dyn Handler>> + Send + Sync> Target for F {
    fn load(&self, site: &Site) -> Result<Arc<dyn Handler>> {
        self(site)
    }
}

/// The targets that programs may call. Clones share them.
#[derive(Clone, Default)]
pub struct Registry {
    targets: Arc<RwLock<BTreeMap<String, Arc<dyn Target>>>>,
    checks_late: bool,
    defers_callbacks: bool,
}

/// A run's threads, in the float mode that code from elsewhere expects.
struct Unflushed<'a>(&'a dyn Parallel);

impl Parallel for Unflushed<'_> {
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.0.for_each(tasks, &|number| {
            let _mode = FloatMode::enter(true);
            task(number);
        });
    }
}

fn unflushed(handler: Arc<dyn Handler>) -> Arc<dyn Handler> {
    Arc::new(move |call: &mut Call| {
        let _mode = FloatMode::enter(true);
        call.with_threads(&Unflushed(call.context().parallel), |call| handler.call(call))
    })
}

/// Whether JAX gives this name to a call of a Python function at run time.
fn is_callback(name: &str) -> bool {
    name.ends_with("_python_cpu_callback")
}

/// The error for a name that is not bound, which says what a JAX user wrote if that is known.
fn unknown(name: &str) -> Error {
    let written = match name {
        "xla_buffer_python_cpu_callback" => "`buffer_callback`",
        "CustomSPMDPartitioning" => "`custom_partitioning`",
        "InspectSharding" => "`inspect_array_sharding`",
        _ if is_callback(name) => "`pure_callback`, `io_callback` or `debug.print`",
        _ => return Error::new(ErrorKind::NotFound, "no function of that name is registered"),
    };
    let message = format!(
        "no function of that name is registered. It is JAX's {written}, which needs the Python process that \
         made the program: run it there with JAX_PLATFORMS=phlox, or leave that call out"
    );
    Error::new(ErrorKind::NotFound, message)
}

/// Turns a panic into an error, and names the target in either.
fn guarded<T>(site: &Site, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::new(ErrorKind::Unknown, format!("panicked: {}", message.unwrap_or("no message"))))
    });
    outcome.map_err(|error| error.at(format_args!("custom call `{}`", site.target())))
}

impl Registry {
    /// A registry that has only the [built-in targets](crate#built-in-targets).
    pub fn new() -> Self {
        Self::default()
    }

    /// This registry, in which a call that does not fit its built-in target fails only when it is reached, as on XLA.
    #[doc(hidden)]
    #[must_use]
    pub fn checking_late(self) -> Self {
        Self { checks_late: true, ..self }
    }

    /// This registry, in which a Python callback that is not bound fails only when it is reached. Many libraries call
    /// one just to report an error.
    #[doc(hidden)]
    #[must_use]
    pub fn deferring_callbacks(self) -> Self {
        Self { defers_callbacks: true, ..self }
    }

    /// Binds a name, for the programs that are loaded from now on. It replaces any earlier target.
    pub fn register(&self, name: impl Into<String>, target: impl Target + 'static) {
        let _replaced = self
            .targets
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.into(), Arc::new(target));
    }

    /// Binds a name to a function that needs no preparation.
    pub fn register_fn(
        &self,
        name: impl Into<String>,
        function: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static,
    ) {
        let handler: Arc<dyn Handler> = Arc::new(function);
        self.register(name, move |_: &Site| Ok(handler.clone()));
    }

    /// Whether a name is bound, or built in.
    pub fn contains(&self, name: &str) -> bool {
        self.registered(name).is_some() || crate::builtin::find(name).is_some()
    }

    /// Whether a name is bound to something of the user's.
    #[doc(hidden)]
    pub fn is_bound(&self, name: &str) -> bool {
        self.registered(name).is_some()
    }

    /// Whether a name is that of a built-in function that only computes on its arrays, and never waits.
    #[doc(hidden)]
    pub fn is_self_contained(&self, name: &str) -> bool {
        self.registered(name).is_none() && crate::builtin::find(name).is_some() && !name.starts_with("check.")
    }

    fn registered(&self, name: &str) -> Option<Arc<dyn Target>> {
        self.targets.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    fn handler(&self, site: &Site) -> Result<Arc<dyn Handler>> {
        if let Some(target) = self.registered(site.target()) {
            return target.load(site).map(unflushed);
        }
        let (loaded, is_late) = match crate::builtin::find(site.target()) {
            Some(load) => (load(site), self.checks_late),
            None => (Err(unknown(site.target())), self.defers_callbacks && is_callback(site.target())),
        };
        match loaded {
            Err(error) if is_late => Ok(Arc::new(move |_: &mut Call| Err(error.clone()))),
            loaded => loaded,
        }
    }

    /// The handler for a site, which turns panics into errors. An unknown name is `NotFound`.
    pub fn load(&self, site: &Site) -> Result<Arc<dyn Handler>> {
        let handler = guarded(site, || self.handler(site))?;
        Ok(Arc::new(move |call: &mut Call| guarded(call.site(), || handler.call(call))))
    }

    /// Loads a site, and calls it once on arrays in host memory. Each of `aliases` is a result, and the
    /// operand that it starts as.
    pub fn evaluate(
        &self,
        site: &Site,
        operands: &[Array],
        aliases: &[(usize, usize)],
        context: Context,
    ) -> Result<Vec<Array>> {
        let (handler, shapes) =
            (self.load(site)?, operands.iter().map(|x| (x.shape().ty(), x.shape().dims())));
        ensure!(
            shapes.eq(site.operands().iter().map(|x| (x.ty(), x.dims()))),
            "the operands do not fit the site"
        );
        let mut memory: Vec<_> = operands.iter().map(|x| aligned(x.bytes())).collect();
        let mut places = Vec::new();
        for (i, shape) in site.results().iter().enumerate() {
            if let Some(&(_, k)) = aliases.iter().find(|alias| alias.0 == i) {
                let fits = operands.get(k).is_some_and(|x| x.bytes().len() == shape.bytes());
                ensure!(fits && !places.contains(&k), "result {i} cannot start as operand {k}");
                places.push(k);
            } else {
                memory.push(aligned(Array::from_fn(shape.ty(), shape.dims(), |_| 0)?.bytes()));
                places.push(memory.len() - 1);
            }
        }
        let addresses: Vec<*mut u8> = memory.iter_mut().map(|words| words.as_mut_ptr().cast()).collect();
        let results: Vec<_> = places.iter().map(|&k| addresses[k]).collect();
        // SAFETY: each array has aligned memory of its own, but for a result that is an operand.
        handler.call(&mut unsafe { Call::new(site, &addresses[..operands.len()], &results, context) })?;
        let bytes = |k: usize, count: usize| bytemuck::cast_slice(&memory[k])[..count].to_vec();
        let results = site.results().iter().zip(places);
        results
            .map(|(shape, k)| Array::from_bytes(shape.ty(), shape.dims(), bytes(k, shape.bytes())))
            .collect()
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.targets.read().unwrap_or_else(PoisonError::into_inner).keys()).finish()
    }
}
