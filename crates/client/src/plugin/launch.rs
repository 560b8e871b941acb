//! Launches a plugin's executable, with the CPU's checks and its rules for donation.

use super::backend::Hosted;
use super::buffer::PluginBuffer;
use super::code::PluginCode;
use super::connection::PluginDevice;
use super::table::Roomy;
use crate::arguments::{check_argument, check_count};
use crate::backend::{lacks, own};
use crate::buffer::Claim;
use crate::launch::{Executions, Share};
use crate::storage::Value;
use crate::{Argument, Buffer, Dispatch, Donation, Event, Executable, ExecuteOptions, Execution};
use phlox_pjrt_abi::pjrt::{self as abi, Span};
use phlox_shape::{Error, ErrorKind, Result};
use std::ptr::null_mut;

/// The arguments of a launch, for every device in turn.
#[derive(Default)]
struct Held<'a> {
    values: Vec<Value>,
    claims: Vec<Claim<'a>>,
    /// The parameters that the plugin must not write over. The API has one list for all devices.
    kept: Vec<i64>,
}

impl<'a> Held<'a> {
    /// Takes hold of an argument for the call that ends with `call`.
    fn take(
        &mut self,
        argument: Argument<'a>,
        number: usize,
        donation: Donation,
        call: &Event,
    ) -> Result<()> {
        let (value, may_write) = match argument {
            Argument::Donate(buffer) => {
                // The plugin knows of the uses that have reached it, so these are threads in the midst of a call.
                let (claim, value, readers) = buffer.claim(call)?;
                self.claims.push(claim);
                let is_alone = readers.is_empty() && value.storage.is_writable();
                (value, is_alone || donation == Donation::Required)
            }
            Argument::Keep(buffer) => (buffer.use_until(call)?, false),
        };
        self.values.push(value);
        self.kept.extend((!may_write && donation != Donation::Unused).then_some(number as i64));
        Ok(())
    }
}

fn raw_device(share: &Share) -> *mut abi::Device {
    PluginDevice::of(share.device).raw.0
}

pub(super) fn launch(
    hosted: &Hosted,
    executable: &Executable,
    shares: &[Share],
    options: &ExecuteOptions,
) -> Result<Executions> {
    let code: &PluginCode = own(&**executable.0.code);
    let ExecuteOptions { dispatch, launch_id, channels, user_data, observer } = options;
    let given = [
        ("channels", channels.is_some()),
        ("user_data", user_data.is_some()),
        ("observer", observer.is_some()),
    ];
    if let Some((name, _)) = given.iter().find(|option| option.1) {
        return Err(lacks(&format!("`ExecuteOptions::{name}`")));
    }
    let is_whole = shares.len() > 1;
    if is_whole && !shares.iter().map(raw_device).eq(code.devices.iter().map(|device| device.0)) {
        return Err(Error::new(ErrorKind::Unknown, "the plugin has not kept the device assignment"));
    }
    let (connection, name, mut held) = (&hosted.0, executable.name(), Held::default());
    let _span = tracing::debug_span!("execute", module = name).entered();
    let (call, returned) = Event::pending();
    for share in shares {
        check_count(executable, share)?;
        for (i, (&argument, parameter)) in share.arguments.iter().zip(executable.parameters()).enumerate() {
            check_argument(argument, parameter, share.device)
                .and_then(|_| held.take(argument, i, parameter.donation, &call))
                .map_err(|error| error.at(format_args!("argument {i} of {name}")))?;
        }
    }

    let (devices, inputs, outputs) = (shares.len(), executable.parameters().len(), code.results);
    let arguments: Vec<_> = held.values.iter().map(|value| PluginBuffer::of(value).raw.0).collect();
    let (mut results, mut done) =
        (vec![null_mut::<abi::Buffer>(); devices * outputs], vec![null_mut(); devices]);
    let first_result = results.as_mut_ptr();
    let argument_lists: Vec<_> = (0..devices).map(|i| arguments[i * inputs..].as_ptr()).collect();
    let result_lists: Vec<_> = (0..devices).map(|i| first_result.wrapping_add(i * outputs)).collect();
    let mut settings = Roomy::<abi::executable::Options>::new();
    (settings.fields().launch_id, settings.fields().kept) =
        (launch_id.unwrap_or(0) as i32, held.kept[..].into());
    // SAFETY: the handles are live and of this client, and the lists have room for each device and each result.
    unsafe {
        call!(
            connection.table,
            loaded_execute {
                loaded: code.loaded.0,
                options: settings.as_ptr(),
                arguments: Span::from(&argument_lists[..]),
                argument_count: inputs,
                results: result_lists.as_ptr(),
                done: done.as_mut_ptr(),
                device: if is_whole { null_mut() } else { raw_device(&shares[0]) },
            }
        )
    }?;
    held.claims.into_iter().for_each(Claim::commit);
    drop((held.values, returned));

    // SAFETY: the plugin has just handed over the buffers and the events.
    let execution = |(i, share): (usize, &Share)| unsafe {
        let (pairs, done) =
            (results[i * outputs..].iter().zip(executable.results()), connection.table.event(done[i]));
        let buffers = pairs.map(|(&raw, shape)| {
            Buffer::new(share.device, shape.clone(), connection.adopt(raw, Some(done.clone())))
        });
        Execution::new(executable, buffers.collect(), done)
    };
    let executions: Executions = shares.iter().enumerate().map(execution).collect();
    if *dispatch == Dispatch::Inline || *dispatch == Dispatch::Automatic && connection.synchronous {
        executions.iter().for_each(|execution| drop(execution.done().wait()));
    }
    Ok(executions)
}
