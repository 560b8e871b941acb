//! The profiler extension: records each step of the runs that are launched while it is on.

use crate::boundary::{self, Handle, guarded, outcome};
use crate::lock;
use crate::trace::{Run, Trace};
use phlox_client::{Executable, Observer, StepTiming};
use phlox_pjrt_abi::pjrt::profiler::{Collect, Create, Functions, Of};
use phlox_pjrt_abi::pjrt::{self as abi, Extension};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// The traces that are being recorded. The flag says whether there are any, and spares a launch the lock.
static ACTIVE: Mutex<Vec<Arc<Mutex<Trace>>>> = Mutex::new(Vec::new());
static IS_ON: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Profiler {
    trace: Arc<Mutex<Trace>>,
    encoded: OnceLock<Vec<u8>>,
}

impl Handle<abi::Owner> for Profiler {}

impl Profiler {
    fn switch(&self, on: bool) {
        let mut active = lock(&ACTIVE);
        active.retain(|other| !Arc::ptr_eq(other, &self.trace));
        active.extend(on.then(|| self.trace.clone()));
        IS_ON.store(!active.is_empty(), Relaxed);
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.switch(false);
    }
}

/// What records a launch, if a profiler is on.
pub fn observer(executable: &Executable) -> Option<Arc<Observer>> {
    static LAUNCHES: AtomicU64 = AtomicU64::new(1);
    if !IS_ON.load(Relaxed) {
        return None;
    }
    let run = Arc::new(Run { executable: executable.clone(), id: LAUNCHES.fetch_add(1, Relaxed) });
    Some(Arc::new(move |step: &StepTiming| {
        lock(&ACTIVE).iter().for_each(|trace| lock(trace).add(&run, step))
    }))
}

unsafe extern "C" fn create(a: *mut Create) -> *mut abi::Error {
    // SAFETY: the contract.
    unsafe { (*a).profiler = Profiler::default().give() };
    outcome(Ok(()))
}

unsafe extern "C" fn destroy(a: *mut Of) -> *mut abi::Error {
    guarded(|| {
        // SAFETY: the contract.
        unsafe { Profiler::destroy((*a).profiler) };
        Ok(())
    })
}

unsafe extern "C" fn switch<const ON: bool>(a: *mut Of) -> *mut abi::Error {
    // SAFETY: the contract.
    guarded(|| unsafe { Profiler::get((*a).profiler) }.map(|profiler| profiler.switch(ON)))
}

unsafe extern "C" fn collect(a: *mut Collect) -> *mut abi::Error {
    // SAFETY: the contract. A caller that gives an address has asked for the size before.
    guarded(|| unsafe {
        let profiler = Profiler::get((*a).profiler)?;
        let encoded = profiler.encoded.get_or_init(|| std::mem::take(&mut *lock(&profiler.trace)).encode());
        match (*a).data.start.is_null() {
            true => (*a).data = encoded[..].into(),
            false => (*a).data.start.cast_mut().copy_from(encoded.as_ptr(), encoded.len()),
        }
        Ok(())
    })
}

pub fn extension(base: Extension) -> abi::profiler::Profiler {
    let abi::Api { error_destroy, error_message, error_get_code, .. } = boundary::table();
    let functions = Functions {
        struct_size: size_of::<Functions>(),
        private: std::ptr::null(),
        error_destroy,
        error_message,
        error_get_code,
        create,
        destroy,
        start: switch::<true>,
        stop: switch::<false>,
        collect,
    };
    abi::profiler::Profiler { base, functions: Box::leak(Box::new(functions)), context_id: 0 }
}
