//! Launching an executable.

use crate::boundary::{Handle, offer};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::executable::Executable;
use crate::ffi::Context;
use crate::{fork, profiler, values};
use phlox_client::shape::{Error, Result, ensure};
use phlox_client::{Argument, Dispatch, Donation, ExecuteOptions, Execution};
use phlox_pjrt_abi::pjrt::executable::{Execute, Options};
use phlox_pjrt_abi::pjrt::{self as abi, Api, Growing, Span};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

type Arguments<'a> = SmallVec<[Argument<'a>; 8]>;

/// An argument is donated if a result can take it over, unless the caller keeps it.
///
/// # Safety
/// `buffers` holds handles that stay alive for `'a`.
unsafe fn arguments<'a>(
    loaded: &Executable,
    buffers: Span<*mut abi::Buffer>,
    kept: &[i64],
) -> Result<Arguments<'a>> {
    let parameters = loaded.executable.parameters();
    let argument = |(i, &handle): (usize, &*mut abi::Buffer)| {
        // SAFETY: the caller's promise.
        let buffer = &unsafe { Buffer::get(handle) }?.buffer;
        let wanted = parameters.get(i).is_some_and(|parameter| parameter.donation != Donation::Unused);
        Ok(if wanted && !kept.contains(&(i as i64)) {
            Argument::Donate(buffer)
        } else {
            Argument::Keep(buffer)
        })
    };
    // SAFETY: the caller's promise.
    unsafe { buffers.get() }.iter().enumerate().map(argument).collect()
}

fn options(loaded: &Executable, given: &Options, is_whole: bool) -> Result<ExecuteOptions> {
    if given.sends + given.recvs > 0 {
        return Err(Error::unimplemented(
            "the plugin has no callbacks for `send` and `recv`. Use a custom call, such as `jax.experimental.io_callback`",
        ));
    }
    let mut options = ExecuteOptions::default();
    // A launch on all local devices needs no id to find its run. JAX derives its ids from the fingerprint, so they
    // differ between processes on different CPUs.
    let is_needless = is_whole && loaded.client.settings.nodes > 1;
    options.launch_id = Some(given.launch_id as u32).filter(|&id| id != 0 && !is_needless);
    if loaded.has_calls && !given.context.is_null() || given.custom.count > 0 {
        // SAFETY: the contract.
        let data = unsafe {
            let mut data = Context::get(given.context).map(|it| it.user_data().clone()).unwrap_or_default();
            data.set_options(
                given.custom.get().iter().map(|it| values::for_handlers(it)).collect::<Result<_>>()?,
            );
            data
        };
        options.user_data = Some(Arc::new(data));
    }
    options.observer = profiler::observer(&loaded.executable);
    // As on XLA's own client. Python could otherwise be called while it shuts down.
    if loaded.calls_python {
        options.dispatch = Dispatch::Inline;
    }
    Ok(options)
}

/// Hands over the results of the execution in place `i` of the caller's lists.
fn deliver(loaded: &Executable, a: &Execute, i: usize, device: &'static Device, execution: Execution) {
    // SAFETY: by the contract, the lists have room for each device and each result.
    unsafe {
        if !a.done.is_null() {
            a.done.add(i).write(execution.done().give());
        }
        for (j, (buffer, &kind)) in
            execution.into_results().into_iter().zip(&loaded.results.kinds).enumerate()
        {
            a.results.add(i).read().add(j).write(Buffer::new(buffer, &device.memories[kind]).give());
        }
    }
}

fn execute(loaded: &Executable, a: &Execute) -> Result<()> {
    fork::check()?;
    ensure!(!loaded.deleted.load(Relaxed), "the executable has been deleted");
    // SAFETY: the contract.
    let (given, lists) = unsafe {
        let given = if a.options.is_null() { Options::new() } else { Options::read(a.options) };
        let list = |i| {
            let start = if a.argument_count == 0 { std::ptr::null() } else { a.arguments.get()[i] };
            arguments(loaded, Span { start, count: a.argument_count }, given.kept.get())
        };
        (given, (0..a.arguments.count).map(list).collect::<Result<SmallVec<[_; 1]>>>()?)
    };
    let (executable, options) = (&loaded.executable, options(loaded, &given, a.device.is_null())?);
    // SAFETY: the contract.
    let chosen = (!a.device.is_null()).then(|| unsafe { Device::get(a.device) }).transpose()?;
    if let Some(dump) = loaded.snapshot.as_ref().and_then(|dump| crate::lock(dump).take()) {
        let buffers = lists.iter().map(|list| list.iter().map(|argument| argument.buffer()).collect());
        dump.write_snapshot(executable, &buffers.collect::<Vec<_>>())?;
    }
    let executions = match (chosen, &lists[..]) {
        (None, _) => {
            executable.execute(&lists.iter().map(|list| &list[..]).collect::<SmallVec<[_; 1]>>(), &options)?
        }
        (Some(on), [list]) if executable.assignment().is_some() => {
            vec![executable.execute_sharded(&on.device, list, &options)?]
        }
        (Some(on), [list]) => vec![executable.execute_portable(&on.device, list, &options)?],
        (Some(_), _) => return Err(Error::invalid("an execution on one device takes one list of arguments")),
    };
    if loaded.calls_python {
        executions.iter().try_for_each(|execution| execution.done().wait())?;
    }
    for (i, execution) in executions.into_iter().enumerate() {
        let device = chosen.map_or_else(|| loaded.client.device(&executable.addressable_devices()[i]), Ok)?;
        deliver(loaded, a, i, device, execution);
    }
    Ok(())
}

pub fn add(api: &mut Api) {
    methods!(api, |loaded: Executable, a| { loaded_execute => execute(loaded, a)?, });
    offer(&mut api.context_create, |a| {
        a.context = Context::default().give();
        Ok(())
    });
    destructor!(api.context_destroy, Context, context);
}
