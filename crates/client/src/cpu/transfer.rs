//! Copies to and from the CPU's buffers, at once or in the background.

use super::copy::copy_in;
use crate::storage::{Loan, Reading, Storage, Value, copy_corner};
use crate::worker::is_nested;
use crate::{Device, Event, HostRule};
use phlox_memory::{Purpose, layout};
use phlox_shape::{ArrayShape, Layout, Result, ensure};

/// A smaller copy takes less time than handing it to another thread.
const BACKGROUND_BYTES: usize = 100 << 10;
/// What the heap gives.
const BORROWED_ALIGNMENT: usize = 16;

/// Does a copy once `after` has ended: at once if it can and should, and otherwise in the background.
fn transfer(
    device: &Device,
    bytes: usize,
    after: &Event,
    copy: impl FnOnce() -> Result<()> + Send + 'static,
) -> Event {
    let span = tracing::debug_span!("transfer", device = device.id(), bytes);
    if device.runtime().synchronous || after.is_done() && (bytes < BACKGROUND_BYTES || is_nested()) {
        return span.in_scope(copy).map_or_else(Event::failed, |()| Event::ready());
    }
    let ((event, promise), workers) = (Event::pending(), device.transfers().clone());
    let lane = Some(std::thread::current().id());
    after.on_done(move |_| {
        workers.push(lane, move |started| promise.set(started.and_then(|()| span.in_scope(copy))))
    });
    event
}

/// Waits for the value, and gives its logical shape and its bytes.
pub(super) fn bytes(reading: &Reading) -> Result<(&ArrayShape, &[u8])> {
    reading.value.defined.wait()?;
    let (shape, address) = (reading.value.shape(&reading.bounds), reading.value.storage.address());
    if shape.bytes() == 0 {
        return Ok((shape, &[]));
    }
    // SAFETY: the memory has this size and has been written, and no donor writes it while it is being read.
    Ok((shape, unsafe { std::slice::from_raw_parts(address, shape.bytes()) }))
}

/// Gives `copy` the value when it is there. The work is `device`'s.
fn read_later(
    device: &Device,
    reading: Reading,
    copy: impl FnOnce(&ArrayShape, &[u8]) -> Result<()> + Send + 'static,
) -> Event {
    let (size, defined) = (reading.bounds.bytes(), reading.value.defined.clone());
    transfer(device, size, &defined, move || bytes(&reading).and_then(|(shape, bytes)| copy(shape, bytes)))
}

/// # Safety
/// As [`Device::put_host`], with a stride for each dimension.
pub(super) unsafe fn from_host(
    device: &Device,
    loan: Loan,
    shape: &ArrayShape,
    from: Vec<isize>,
    rule: HostRule,
) -> Result<Value> {
    let to = layout::strides(shape);
    let agrees = (0..shape.rank()).all(|d| from[d] == to[d] || shape.dims()[d] == 1);
    if rule == HostRule::Borrow
        && agrees
        && shape.bytes() > 0
        && loan.address().addr().is_multiple_of(BORROWED_ALIGNMENT)
    {
        return Ok(Value::new(Storage::lent(loan), Event::ready()));
    }
    let storage = Storage::owned(device.memory().allocate(Purpose::Array(shape))?);
    let (place, target, array) = (device.clone(), storage.clone(), shape.clone());
    let copy = move || {
        // SAFETY: the caller vouches for the source until the loan is dropped, and the target is new.
        unsafe { copy_in(&place, array, (loan.address(), from), target.address()) };
        Ok(())
    };
    let delayed_bytes = if rule == HostRule::CopyNow { 0 } else { shape.bytes() };
    Ok(Value::new(storage, transfer(device, delayed_bytes, &Event::ready(), copy)))
}

/// # Safety
/// As [`Buffer::copy_to_host`](crate::Buffer::copy_to_host).
pub(super) unsafe fn to_host(
    device: &Device,
    reading: Reading,
    to: *mut u8,
    capacity: usize,
    layout: Layout,
) -> Event {
    let target = Loan::new(to, || ());
    read_later(device, reading, move |shape, bytes| {
        let wanted = shape.clone().with_layout(layout);
        let needed = layout::bytes(&wanted)?;
        ensure!(needed <= capacity, "{wanted:#} takes {needed} bytes, but the destination has {capacity}");
        if wanted == layout::dense(&wanted) {
            // SAFETY: both arrays have the shape's size, and the caller vouches for the target.
            unsafe { copy_corner(shape.dims(), (bytes.as_ptr(), shape), (target.address(), &wanted)) };
        } else if needed > 0 {
            let encoded = layout::encode(&layout::decode(bytes, shape)?, &wanted)?;
            // SAFETY: as above.
            unsafe { target.address().copy_from_nonoverlapping(encoded.as_ptr(), needed) };
        }
        Ok(())
    })
}

/// # Safety
/// As [`Buffer::copy_raw_to_host`](crate::Buffer::copy_raw_to_host).
pub(super) unsafe fn raw_to_host(
    device: &Device,
    reading: Reading,
    offset: usize,
    to: *mut u8,
    count: usize,
) -> Event {
    let target = Loan::new(to, || ());
    read_later(device, reading, move |shape, bytes| {
        let size = bytes.len();
        ensure!(
            offset <= size && count <= size - offset,
            "{shape} has {size} bytes, so not {count} from offset {offset}"
        );
        // SAFETY: the range is within the source, and the caller vouches for the target.
        unsafe { target.address().copy_from_nonoverlapping(bytes[offset..].as_ptr(), count) };
        Ok(())
    })
}

pub(super) fn to_device(device: &Device, reading: Reading) -> Result<Value> {
    let storage = Storage::owned(device.memory().allocate(Purpose::Array(&reading.bounds))?);
    let (target, logical) = (storage.clone(), reading.value.logical.clone());
    let defined = read_later(device, reading, move |_, bytes| {
        // SAFETY: the target is new, and as large as the source can be.
        unsafe { target.address().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    });
    Ok(Value { storage, defined, logical })
}
