//! Lets Python's signal handlers run during a compilation, so that Ctrl-C ends it. jaxlib may only wait.

use crate::{fork, lock};
use phlox_client::shape::{Error, ErrorKind, Result};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(50);

type Object = *mut c_void;

/// Python's main thread, which alone runs signal handlers, and the functions of its C API that have these jobs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Python {
    main_thread: libc::pthread_t,
    lock: unsafe extern "C" fn() -> c_int,
    unlock: unsafe extern "C" fn(c_int),
    check_signals: unsafe extern "C" fn() -> c_int,
    take_error: unsafe extern "C" fn(*mut Object, *mut Object, *mut Object),
    restore_error: unsafe extern "C" fn(Object, Object, Object),
    call_later: unsafe extern "C" fn(unsafe extern "C" fn(Object) -> c_int, Object) -> c_int,
}

static PYTHON: OnceLock<Python> = OnceLock::new();
/// Compilations that nothing waits for. Each ends before its next stage.
static ABANDONED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

thread_local! {
    /// What a signal's handler raised.
    static RAISED: Cell<[Object; 3]> = const { Cell::new([null_mut(); 3]) };
}

/// Has compilations on Python's main thread watch for signals, for the life of the process.
///
/// # Safety
/// The functions are `PyGILState_Ensure`, `PyGILState_Release`, `PyErr_CheckSignals`, `PyErr_Fetch`, `PyErr_Restore`
/// and `Py_AddPendingCall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn phlox_watch_signals(python: &Python) {
    PYTHON.get_or_init(|| *python);
}

unsafe extern "C" fn raise(_: Object) -> c_int {
    let [kind, value, traceback] = RAISED.take();
    // SAFETY: Python calls this on its main thread with its lock held, and takes back the references.
    PYTHON.get().inspect(|python| unsafe { (python.restore_error)(kind, value, traceback) });
    -1
}

impl Python {
    /// Runs the handlers of the signals that have come. If one raises, Python will do so again when it next runs:
    /// jaxlib would replace an error that was left standing.
    fn is_interrupted(&self) -> bool {
        // SAFETY: the promise of `phlox_watch_signals`. This is the main thread, so Python is not shutting down.
        unsafe {
            let state = (self.lock)();
            let has_raised = (self.check_signals)() != 0;
            if has_raised {
                let [mut kind, mut value, mut traceback] = [null_mut(); 3];
                (self.take_error)(&mut kind, &mut value, &mut traceback);
                RAISED.set([kind, value, traceback]);
                (self.call_later)(raise, null_mut());
            }
            (self.unlock)(state);
            has_raised
        }
    }
}

fn abandon(worker: JoinHandle<()>) {
    extern "C" fn wait() {
        if fork::check().is_ok() {
            lock(&ABANDONED).drain(..).for_each(|worker| drop(worker.join()));
        }
    }
    lock(&ABANDONED).push(worker);
    // SAFETY: the library is never unloaded. The last to be registered runs first, before LLVM's destructors.
    unsafe { libc::atexit(wait) };
}

/// Runs `work`. If a signal's handler raises meanwhile, this sets the flag and returns at once.
pub fn watching<T: Send + 'static>(
    work: impl FnOnce(&AtomicBool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancel = Arc::new(AtomicBool::new(false));
    // SAFETY: it only reads the thread's id.
    let Some(python) = PYTHON.get().filter(|python| python.main_thread == unsafe { libc::pthread_self() })
    else {
        return work(&cancel);
    };
    let ((sender, receiver), flag) = (channel(), cancel.clone());
    let worker = thread::Builder::new().name("phlox-compile".into()).stack_size(8 << 20);
    let worker = worker.spawn(move || drop(sender.send(work(&flag))));
    let worker =
        worker.map_err(|error| Error::exhausted(format!("cannot start a thread to compile on: {error}")))?;
    loop {
        match receiver.recv_timeout(PERIOD) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::internal("the compiler panicked")),
            Err(RecvTimeoutError::Timeout) if python.is_interrupted() => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    cancel.store(true, Relaxed);
    abandon(worker);
    Err(Error::new(ErrorKind::Cancelled, "the compilation was interrupted"))
}
