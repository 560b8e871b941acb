//! Hosts handlers that were written for XLA's foreign function interface, such as those of `jax.ffi`.
//!
//! A handler sees Phlox's arrays as they are, so an element narrower than a byte takes a whole one.

mod frame;
mod services;
mod types;

pub use phlox_pjrt_abi::ffi::{Deleter, Handler as Function};
pub use types::{UserData, register_type};

use crate::{Call, Handler, Site, Target};
use frame::Prepared;
use phlox_pjrt_abi::ffi::{Frame, Header, Metadata, MetadataRequest, Version, stage};
use phlox_shape::{Error, Result};
use services::Invocation;
use std::sync::{Arc, OnceLock};
use types::State;

/// Versions before this one ask for state with other structs.
const OLDEST_WITH_STATE: i32 = 3;

/// A [`Target`] made of foreign functions.
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    instantiate: Option<Function>,
    prepare: Option<Function>,
    initialize: Option<Function>,
    execute: Function,
}

impl Foreign {
    /// A target that has only the stage that does the work.
    ///
    /// # Safety
    /// `execute` follows the interface, may be called on several threads at once, and stays loaded.
    pub unsafe fn new(execute: Function) -> Self {
        Self { instantiate: None, prepare: None, initialize: None, execute }
    }

    /// This target with the other stages: the one that runs at load, and the two that precede each call.
    ///
    /// # Safety
    /// As for [`Foreign::new`].
    #[must_use]
    pub unsafe fn with_stages(
        self,
        instantiate: Option<Function>,
        prepare: Option<Function>,
        initialize: Option<Function>,
    ) -> Self {
        Self { instantiate, prepare, initialize, ..self }
    }
}

fn check_version(function: Function, prepared: &Prepared) -> Result<()> {
    let mut metadata =
        Metadata { size: size_of::<Metadata>(), version: Version::CURRENT, traits: 0, state_type: 0 };
    let (size, kind) = (size_of::<MetadataRequest>(), MetadataRequest::KIND);
    let base = phlox_pjrt_abi::ffi::Extension { size, kind, next: std::ptr::null_mut() };
    let mut request = MetadataRequest { base, metadata: &raw mut metadata };
    prepared.with_frame(None, |mut frame| {
        frame.header = Header { extension: (&raw mut request).cast(), ..frame.header };
        // SAFETY: the promise of `Foreign::new`. Such a request needs no context.
        unsafe { services::outcome(function(&raw mut frame)) }
    })?;
    match metadata.version {
        Version { major: 0, minor: OLDEST_WITH_STATE.., .. } => Ok(()),
        Version { major, minor, .. } => Err(Error::unimplemented(format!(
            "a handler with several stages needs FFI 0.{OLDEST_WITH_STATE} or later, but was built for {major}.{minor}"
        ))),
    }
}

impl Target for Foreign {
    fn load(&self, site: &Site) -> Result<Arc<dyn Handler>> {
        let loaded = Loaded { functions: *self, prepared: Prepared::new(site)?, state: OnceLock::new() };
        for function in [self.instantiate, self.prepare, self.initialize].into_iter().flatten() {
            check_version(function, &loaded.prepared)?;
        }
        loaded.run(&[(stage::INSTANTIATE, self.instantiate)], None)?;
        Ok(Arc::new(loaded))
    }
}

struct Loaded {
    functions: Foreign,
    prepared: Prepared,
    /// What the first stage made.
    state: OnceLock<State>,
}

impl Loaded {
    fn run(&self, stages: &[(i32, Option<Function>)], call: Option<&Call>) -> Result<()> {
        let invocation = Invocation::new(call.map(Call::context), &self.state);
        for &(stage, function) in stages {
            let Some(function) = function else { continue };
            // SAFETY: the promise of `Foreign::new`, and the frame describes the call's arrays.
            let run = |frame| unsafe { invocation.run(function, Frame { stage, ..frame }) };
            self.prepared.with_frame(call, run)?;
        }
        Ok(())
    }
}

impl Handler for Loaded {
    fn call(&self, call: &mut Call) -> Result<()> {
        let Foreign { prepare, initialize, execute, .. } = self.functions;
        self.run(
            &[(stage::PREPARE, prepare), (stage::INITIALIZE, initialize), (stage::EXECUTE, Some(execute))],
            Some(call),
        )
    }
}
