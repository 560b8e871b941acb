//! Turns what would end the process inside LLVM into errors.
//!
//! LLVM exits if its handler of fatal errors returns, and its frames cannot be unwound. So each job has a thread and a
//! context of its own, and the handler reports to the caller and parks that thread for ever. The job's memory is lost.

use crate::failed;
use inkwell::context::Context;
use inkwell::llvm_sys::{LLVMDiagnosticSeverity, core, error_handling, prelude::LLVMDiagnosticInfoRef};
use phlox_shape::{Error, Result};
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once, mpsc};
use std::thread::JoinHandle;

/// LLVM recurses over long chains of instructions.
const STACK_BYTES: usize = 64 << 20;

/// A job's number, and the fatal error that parked its thread, unless that is ending.
type Report = (usize, Option<Error>);

thread_local! {
    /// The job of this thread, and the way to its caller.
    static CALLER: RefCell<Option<(usize, mpsc::Sender<Report>)>> = const { RefCell::new(None) };
    /// The first error that LLVM reported and went on from.
    static DIAGNOSED: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Says whether this thread has a job.
fn report(fatal: Option<Error>) -> bool {
    let caller = CALLER.try_with(RefCell::take).ok().flatten();
    caller.map(|(number, caller)| caller.send((number, fatal))).is_some()
}

extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    if report(Some(failed(reason.trim()))) {
        loop {
            std::thread::park();
        }
    }
    // Another user of this copy of LLVM gets what it would without a handler.
    writeln!(std::io::stderr(), "LLVM ERROR: {reason}").ok();
}

extern "C" fn on_diagnostic(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: the diagnostic lives during the call, and its description is a string that is ours to free.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let text = core::LLVMGetDiagInfoDescription(diagnostic);
            let error = failed(CStr::from_ptr(text).to_string_lossy().trim());
            DIAGNOSED.with_borrow_mut(|first| _ = first.get_or_insert(error));
            core::LLVMDisposeMessage(text);
        }
    }
}

fn in_new_context<T>(job: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
    static INSTALL: Once = Once::new();
    // SAFETY: the handler is a function, and LLVM stores it under a lock.
    INSTALL.call_once(|| unsafe { error_handling::LLVMInstallFatalErrorHandler(Some(on_fatal_error)) });
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let context = Context::create();
        // SAFETY: the context is live, and the handler ignores its second argument.
        unsafe {
            core::LLVMContextSetDiagnosticHandler(context.raw(), Some(on_diagnostic), std::ptr::null_mut())
        };
        job(&context)
    }));
    let outcome = outcome.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(format!("the compiler panicked: {}", message.unwrap_or("no message"))))
    });
    DIAGNOSED.take().map_or(outcome, Err)
}

/// The jobs that have been started.
struct Started<T> {
    channel: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
    threads: Vec<Option<JoinHandle<Result<T>>>>,
    ended: Vec<(usize, Result<T>)>,
}

impl<T: Send + 'static> Started<T> {
    fn running(&self) -> usize {
        self.threads.len() - self.ended.len()
    }

    fn start(&mut self, job: Arc<impl Fn(&Context) -> Result<T> + Send + Sync + 'static>) -> Result<()> {
        let caller = (self.threads.len(), self.channel.0.clone());
        let work = move || {
            CALLER.set(Some(caller));
            let outcome = in_new_context(&*job);
            report(None);
            outcome
        };
        let thread =
            std::thread::Builder::new().name("phlox-llvm".into()).stack_size(STACK_BYTES).spawn(work);
        let thread = thread
            .map_err(|error| Error::exhausted(format!("cannot start a thread to compile on: {error}")))?;
        self.threads.push(Some(thread));
        Ok(())
    }

    /// Waits for any running job, and gives its error.
    fn wait(&mut self) -> Result<()> {
        let (number, fatal) = self.channel.1.recv().map_err(failed)?;
        let thread = self.threads[number].take();
        let outcome = fatal.map(Err).or_else(|| thread?.join().ok());
        let outcome = outcome.unwrap_or_else(|| Err(failed("a thread was lost")));
        let verdict = outcome.as_ref().map(drop).map_err(Clone::clone);
        self.ended.push((number, outcome));
        verdict
    }
}

/// Runs jobs, up to `threads` at once, and gives their results in order. It takes each job when it can start it, and
/// none after an error.
pub(crate) fn run<T, J>(mut jobs: impl Iterator<Item = Result<J>>, threads: usize) -> Result<Vec<T>>
where
    T: Send + 'static,
    J: Fn(&Context) -> Result<T> + Send + Sync + 'static,
{
    let mut started = Started { channel: mpsc::channel(), threads: Vec::new(), ended: Vec::new() };
    let outcome = jobs.try_for_each(|job| {
        let job = Arc::new(job?);
        // A job whose thread cannot be started waits for the room of another.
        while let Err(error) = started.start(job.clone()) {
            if started.running() == 0 { Err(error) } else { started.wait() }?;
        }
        if started.running() < threads { Ok(()) } else { started.wait() }
    });
    // None may be left in LLVM, whose statics go when the process exits.
    (0..started.running()).for_each(|_| _ = started.wait());
    started.ended.sort_unstable_by_key(|job| job.0);
    outcome.and_then(|()| started.ended.into_iter().map(|job| job.1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Output;
    use inkwell::memory_buffer::MemoryBuffer;
    use phlox_kernels::{Isa, Machine};
    use phlox_shape::ErrorKind;

    const SOUND: &str = "define i32 @k(i32 %x) { ret i32 %x }";
    /// No baseline has this instruction.
    const FATAL: &str =
        "define i32 @k(i32 %x) { %y = call i32 @llvm.x86.bmi.pdep.32(i32 %x, i32 %x)  ret i32 %y }";
    /// Nor has any a register of this size.
    const DIAGNOSED: &str = r#"define void @k(ptr %p) {
        %y = call <16 x i32> asm "", "=v"()  store <16 x i32> %y, ptr %p  ret void
    }"#;

    fn compile(modules: &[&'static str], threads: usize) -> Result<Vec<Vec<u8>>> {
        let job = |&text: &&'static str| {
            Ok(move |context: &Context| {
                let machine = crate::setup::target_machine(Machine::new(Isa::Baseline))?;
                let module = context
                    .create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), ""));
                crate::write(&machine, &module.unwrap(), Output::Object)
            })
        };
        run(modules.iter().map(job), threads)
    }

    #[test]
    fn faults_are_errors_and_later_jobs_work() {
        let object = compile(&[SOUND], 1).unwrap().remove(0);
        assert!(object.starts_with(b"\x7fELF"));
        for (faulty, words) in [(FATAL, "Cannot select"), (DIAGNOSED, "register"), ("no IR", "panicked")] {
            for threads in [1, 3] {
                let error = compile(&[SOUND, faulty, faulty, SOUND], threads).unwrap_err();
                assert!(error.kind() == ErrorKind::Internal && error.message().contains(words), "{error}");
                assert_eq!(compile(&[SOUND; 4], threads).unwrap(), [&object[..]; 4]);
            }
        }
    }
}
