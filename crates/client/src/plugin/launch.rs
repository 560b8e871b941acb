//! Launches a plugin's executable, with the CPU's checks and its rules for donation.

use super::backend::{Hosted, zeros};
use super::buffer::PluginBuffer;
use super::code::PluginCode;
use super::connection::PluginDevice;
use super::table::Roomy;
use crate::arguments::{check_argument, check_count, may_fit};
use crate::backend::{lacks, own};
use crate::buffer::Claim;
use crate::launch::{Executions, Share};
use crate::storage::{Loan, Value, copy_corner, resized};
use crate::{
    Argument, Buffer, Device, Dispatch, Donation, Event, Executable, ExecuteOptions, Execution, HostRule,
};
use phlox_memory::layout;
use phlox_pjrt_abi::pjrt::{self as abi, Span};
use phlox_shape::{ArrayShape, ElementType, Error, ErrorKind, Result, ensure};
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
    /// Takes hold of an argument for the call that ends with `call`, and gives its value.
    fn take(
        &mut self,
        argument: Argument<'a>,
        number: usize,
        donation: Donation,
        call: &Event,
    ) -> Result<Value> {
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
        self.kept.extend((!may_write && donation != Donation::Unused).then_some(number as i64));
        Ok(value)
    }
}

fn upload(hosted: &Hosted, device: &Device, shape: &ArrayShape, bytes: &[u8]) -> Result<Value> {
    // SAFETY: the bytes are dense in this shape, and outlive the call.
    unsafe {
        hosted.0.put_host(
            device,
            Loan::new(bytes.as_ptr(), || ()),
            shape,
            &layout::strides(shape),
            HostRule::CopyNow,
        )
    }
}

/// Takes an argument through the host to its parameter's bounds and layout, which is all that a plugin can be trusted
/// with. `sizes` gets the size of each dynamic dimension.
fn fit(
    hosted: &Hosted,
    buffer: &Buffer,
    value: &Value,
    wanted: &ArrayShape,
    sizes: &mut Vec<Value>,
) -> Result<Value> {
    let ((found, bytes), padded) = (hosted.fetch(value, buffer.shape())?, resized(wanted, wanted.dims()));
    ensure!(may_fit(&found, wanted), "expected {wanted}, found {found}");
    for d in (0..wanted.rank()).filter(|&d| wanted.is_dynamic_dim(d)) {
        let size = (found.dims()[d] as i32).to_le_bytes();
        sizes.push(upload(hosted, buffer.device(), &ArrayShape::scalar(ElementType::S32), &size)?);
    }
    let mut room = zeros(&padded)?;
    // SAFETY: each vector is dense in its shape, and the argument fits within the bounds.
    unsafe { copy_corner(found.dims(), (bytes.as_ptr(), &found), (room.as_mut_ptr(), &padded)) };
    upload(hosted, buffer.device(), &padded, &room)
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
    let ExecuteOptions { dispatch, launch_id, channels, user_data, observer, threads, rehearsal } = options;
    let given = [
        ("channels", channels.is_some()),
        ("user_data", user_data.is_some()),
        ("observer", observer.is_some() || rehearsal.is_some()),
        ("threads", threads.is_some()),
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
        let mut sizes = Vec::new();
        for (i, (&argument, parameter)) in share.arguments.iter().zip(executable.parameters()).enumerate() {
            let value = check_argument(argument, parameter, share.device).and_then(|is_exact| {
                let value = held.take(argument, i, parameter.donation, &call)?;
                if is_exact {
                    Ok(value)
                } else {
                    fit(hosted, argument.buffer(), &value, &parameter.shape, &mut sizes)
                }
            });
            held.values.push(value.map_err(|error| error.at(format_args!("argument {i} of {name}")))?);
        }
        held.values.extend(sizes);
    }

    let (devices, inputs, outputs) = (shares.len(), held.values.len() / shares.len(), code.results);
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
