//! The functions that a handler calls. Each trusts its arguments to be as the interface says, and none panics.

use super::frame::Dictionary;
use super::types::{State, UserData, register_type};
use crate::{Context, lock};
use phlox_pjrt_abi::ffi::{self as abi, Api, Frame, Header, Query, Version};
use phlox_shape::{Error, ErrorKind, Result, ensure};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, null, null_mut};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

/// What an [`abi::Error`] is.
struct Failure {
    code: c_int,
    message: CString,
}

/// What XLA's threads have, and so what a handler may count on.
const STACK_BYTES: usize = 8 << 20;

type Future = OnceLock<Result<()>>;

fn to_foreign(result: Result<()>) -> *mut abi::Error {
    let Err(error) = result else { return null_mut() };
    let message = CString::new(error.message().replace('\0', "\\0")).unwrap_or_default();
    Box::into_raw(Box::new(Failure { code: error.kind().code(), message })).cast()
}

/// # Safety
/// `error` is null or came from these services, and is not used again.
pub(super) unsafe fn outcome(error: *mut abi::Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let failure = unsafe { Box::from_raw(error.cast::<Failure>()) };
    Err(Error::new(ErrorKind::from_foreign_code(failure.code), failure.message.to_string_lossy()))
}

/// What a frame's context is.
pub(super) struct Invocation<'a> {
    context: Context<'a>,
    /// Whether it is part of a run, and not of loading.
    is_running: bool,
    options: OnceLock<Dictionary>,
    at_load: &'a OnceLock<State>,
    /// The states of the two stages that precede the call.
    in_call: [OnceLock<State>; 2],
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

impl<'a> Invocation<'a> {
    pub fn new(context: Option<Context<'a>>, at_load: &'a OnceLock<State>) -> Self {
        let (is_running, context, options) =
            (context.is_some(), context.unwrap_or_default(), OnceLock::new());
        Self { context, is_running, options, at_load, in_call: Default::default(), tasks: Mutex::default() }
    }

    fn with_user_data<T>(&self, work: impl FnOnce(&UserData) -> T) -> T {
        work(self.context.user_data.and_then(|data| data.downcast_ref()).unwrap_or(&UserData::default()))
    }

    /// Calls a handler, and waits for all that it started. It cannot be cancelled, as it has the arrays.
    ///
    /// # Safety
    /// `function` follows the interface, and `frame` is valid.
    pub unsafe fn run(&self, function: abi::Handler, mut frame: Frame) -> Result<()> {
        frame.context = ptr::from_ref(self).cast();
        // SAFETY: the caller's promise.
        let mut result = unsafe { outcome(function(&raw mut frame)) };
        if !frame.future.is_null() {
            // SAFETY: `create_future` made one reference for the frame.
            let future = unsafe { Arc::from_raw(frame.future.cast::<Future>()) };
            result = result.and(future.wait().clone());
        }
        // A task may schedule others, so the lock is not held while it is joined.
        for task in std::iter::from_fn(|| lock(&self.tasks).pop()) {
            result = result.and(task.join().map_err(|_| Error::internal("a handler's task panicked")));
        }
        result
    }

    fn state(&self, stage: c_int) -> Result<&OnceLock<State>> {
        match stage {
            abi::stage::INSTANTIATE => Ok(self.at_load),
            abi::stage::PREPARE => Ok(&self.in_call[0]),
            abi::stage::INITIALIZE => Ok(&self.in_call[1]),
            _ => Err(Error::invalid(format!("stage {stage} has no state"))),
        }
    }

    /// Foreign tasks may block, which the run's own workers must not, so they get threads of their own. Those
    /// inherit the floating-point mode. With as many at work as the run may use, the task runs here.
    fn schedule(&self, task: impl FnOnce() + Copy + Send + 'static) {
        let mut tasks = lock(&self.tasks);
        tasks.retain(|task| !task.is_finished());
        let thread = (tasks.len() < self.context.parallel.threads())
            .then(|| thread::Builder::new().stack_size(STACK_BYTES).spawn(task));
        if let Some(Ok(thread)) = thread {
            return tasks.push(thread);
        }
        drop(tasks);
        task();
    }
}

/// # Safety
/// `context` is that of a frame whose call has not finished.
unsafe fn invocation<'a>(context: *const c_void) -> Result<&'a Invocation<'a>> {
    // SAFETY: the caller's promise.
    unsafe { context.cast::<Invocation>().as_ref() }.ok_or_else(|| Error::invalid("there is no context"))
}

/// Defines services. Each body may use the handler's arguments, and gives a `Result<()>`.
macro_rules! services {
    ($(fn $name:ident($args:ident: $ty:ty) $body:block)+) => {$(
        unsafe extern "C" fn $name(pointer: *mut $ty) -> *mut abi::Error {
            // SAFETY: the handler follows the interface, so its struct and the pointers in it are valid.
            let serve = || -> Result<()> { unsafe { let $args = &mut *pointer; $body } };
            to_foreign(serve())
        }
    )+};
}

services! {
    fn declare_type(args: abi::RegisterTypeArgs) {
        let name = String::from_utf8_lossy(std::slice::from_raw_parts(args.name.data, args.name.len));
        let deleter = args.info.as_ref().and_then(|info| info.deleter);
        register_type(&name, Some(*args.id).filter(|&id| id != 0), deleter).map(|id| *args.id = id)
    }

    fn user_data(args: abi::UserDataArgs) {
        invocation(args.context)?.with_user_data(|all| all.get(*args.id)).map(|data| args.data = data)
    }

    fn set_state(args: abi::StateArgs) {
        let slot = invocation(args.context)?.state(args.stage)?;
        slot.set(State::new(*args.id, args.state)?).map_err(|_| Error::invalid("the state is already set"))
    }

    fn state(args: abi::StateArgs) {
        let state = invocation(args.context)?.state(args.stage)?.get();
        let state = state.ok_or_else(|| Error::new(ErrorKind::NotFound, "the state is not set"))?;
        ensure!(state.id == *args.id, "the state has type {}, not {}", state.id, *args.id);
        args.state = state.object;
        Ok(())
    }

    fn allocate(args: abi::AllocateArgs) {
        match libc::posix_memalign(&raw mut args.data, args.alignment.max(64), args.bytes) {
            0 => Ok(()),
            _ => Err(Error::exhausted(format!("cannot allocate {} bytes aligned to {}", args.bytes, args.alignment))),
        }
    }

    fn free(args: abi::FreeArgs) {
        libc::free(args.data);
        Ok(())
    }

    fn schedule(args: abi::ScheduleArgs) {
        let (task, data) = (args.task, args.data.expose_provenance());
        invocation(args.context).map(|call| call.schedule(move || task(ptr::with_exposed_provenance_mut(data))))
    }

    fn threads(args: Query<*mut i64>) {
        invocation(args.context).map(|call| *args.answer = call.context.parallel.threads() as i64)
    }

    // One reference is for the frame, and one for whoever completes it.
    fn create_future(args: abi::FutureArgs) {
        let future = Arc::into_raw(Arc::new(Future::new()));
        Arc::increment_strong_count(future);
        args.future = future.cast();
        Ok(())
    }

    fn complete_future(args: abi::FutureArgs) {
        Arc::from_raw(args.future.cast::<Future>()).get_or_init(|| Ok(()));
        Ok(())
    }

    fn fail_future(args: abi::FailFutureArgs) {
        Arc::from_raw(args.future.cast::<Future>()).get_or_init(|| outcome(args.error));
        Ok(())
    }

    fn run_id(args: Query<i64>) {
        invocation(args.context).map(|call| args.answer = call.context.run_id as i64)
    }

    fn device(args: Query<i32>) {
        invocation(args.context).map(|call| args.answer = call.context.device as i32)
    }

    fn find_extension(args: abi::FindExtensionArgs) {
        args.extension = null();
        Ok(())
    }

    fn options(args: Query<*const abi::Attributes>) {
        let call = invocation(args.context)?;
        args.answer = &call.options.get_or_init(|| call.with_user_data(|data| Dictionary::new(&data.options))).raw;
        Ok(())
    }

    fn place(args: Query<[i32; 4]>) {
        let Invocation { context: run, is_running: true, .. } = invocation(args.context)? else {
            return Err(Error::new(ErrorKind::FailedPrecondition, "a handler has no device while it is instantiated"));
        };
        args.answer = [run.replica, run.partition, run.replicas, run.partitions].map(|number| number as i32);
        Ok(())
    }
}

unsafe extern "C" fn create_error(args: *mut abi::CreateErrorArgs) -> *mut abi::Error {
    // SAFETY: the handler passes a whole struct, with a C string.
    let failure =
        unsafe { Failure { code: (*args).code, message: CStr::from_ptr((*args).message).to_owned() } };
    Box::into_raw(Box::new(failure)).cast()
}

unsafe extern "C" fn read_error(args: *mut abi::ReadErrorArgs) {
    // SAFETY: the error is one of ours, and the header says whether the last field is there.
    unsafe {
        let failure = &*(*args).error.cast::<Failure>();
        (*args).message = failure.message.as_ptr();
        if (*args).header.size > std::mem::offset_of!(abi::ReadErrorArgs, code) {
            (*args).code = failure.code;
        }
    }
}

unsafe extern "C" fn destroy_error(args: *mut abi::DestroyErrorArgs) {
    // SAFETY: the error is one of ours, and the handler gives it up.
    drop(unsafe { outcome((*args).error) });
}

extern "C" fn register_handler(_: *mut Header) -> *mut abi::Error {
    to_foreign(Err(Error::unimplemented("a handler cannot register others; register each with the client")))
}

extern "C" fn stream(_: *mut Header) -> *mut abi::Error {
    to_foreign(Err(Error::unimplemented("a CPU has no stream")))
}

pub(super) static API: Api = Api {
    header: Header::of::<Api>(),
    version: Version::CURRENT,
    internal: null(),
    create_error,
    read_error,
    destroy_error,
    register_handler,
    stream,
    register_type: declare_type,
    user_data,
    set_state,
    state,
    allocate,
    free,
    schedule,
    threads,
    create_future,
    complete_future,
    fail_future,
    run_id,
    device,
    find_extension,
    options,
    place,
};
