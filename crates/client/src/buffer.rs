//! An array on a device, and who may use it.

use crate::backend::Private;
use crate::storage::{Contents, Reading, Value};
use crate::{Device, Event, lock};
use phlox_shape::{ArrayShape, Error, Result, ensure};
use std::mem::replace;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

enum State {
    Live(Contents),
    /// A launch has taken the contents, and gives them back if it fails.
    Claimed,
    Donated,
    Deleted,
}

/// An array on a device. Its value never changes, and may still be on its way.
///
/// A tuple is a list of buffers, depth first, and a token is a `pred[0]`. Dropping or deleting a buffer frees
/// its memory after the last transfer or execution that uses it.
pub struct Buffer {
    device: Device,
    shape: ArrayShape,
    state: Mutex<State>,
    /// What frameworks ask of each buffer on each call, so that they need not take the lock.
    is_gone: AtomicBool,
    is_known_ready: bool,
}

/// A donation that is undone when dropped, unless it was committed.
pub(crate) struct Claim<'a> {
    buffer: &'a Buffer,
    /// What the buffer becomes.
    next: State,
}

/// Keeps a buffer's memory alive and unchanged, whatever happens to the buffer. Donating it then makes a copy.
pub struct ExternalReference {
    address: AtomicPtr<u8>,
    _hold: Box<Private>,
    pin: Pin,
    device: Device,
    bounds: ArrayShape,
}

/// A value that no donor writes over.
struct Pin(Value);

impl State {
    fn live(&mut self) -> Result<&mut Contents> {
        Err(Error::invalid(match self {
            Self::Live(contents) => return Ok(contents),
            Self::Claimed => "the buffer is being donated, so it cannot be used again",
            Self::Donated => "the buffer has been deleted or donated: an execution consumed it",
            Self::Deleted => "the buffer has been deleted or donated: it was deleted",
        }))
    }
}

impl Buffer {
    pub(crate) fn new(device: &Device, shape: ArrayShape, value: Value) -> Self {
        let state = Mutex::new(State::Live(Contents { value, uses: Default::default() }));
        Self { device: device.clone(), shape, state, is_gone: AtomicBool::new(false), is_known_ready: false }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The shape, with the layout on the device and the bounds of dynamic dimensions.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The shape with the true size of each dimension. For a dynamic shape, this waits for the value.
    pub fn logical_shape(&self) -> Result<ArrayShape> {
        if !self.shape.is_dynamic() {
            return Ok(self.shape.clone());
        }
        self.device.backend().logical_shape(&self.read()?.value, &self.shape)
    }

    /// The memory that it takes on the device.
    pub fn size_on_device(&self) -> Result<usize> {
        self.device.backend().size_on_device(self)
    }

    /// Ends when the value is there. It fails if what makes the value does, or if the buffer is deleted already.
    pub fn ready(&self) -> Event {
        if self.is_known_ready && !self.is_deleted() {
            return Event::ready();
        }
        lock(&self.state).live().map_or_else(Event::failed, |contents| contents.value.defined.clone())
    }

    /// Whether the value can be read now, without waiting and without an error.
    pub fn is_accessible(&self) -> bool {
        self.ready().outcome() == Some(Ok(()))
    }

    /// Gives up the memory, as dropping the buffer does. Any later use is an error.
    pub fn delete(&self) {
        // A lender's callback must run outside the lock.
        let _contents = self.enter(&mut lock(&self.state), State::Deleted);
    }

    /// Whether it has been deleted or donated.
    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.is_gone.load(Ordering::Acquire)
    }

    /// Changes the locked state, and gives the last one.
    fn enter(&self, state: &mut State, next: State) -> State {
        self.is_gone.store(matches!(next, State::Donated | State::Deleted), Ordering::Release);
        replace(state, next)
    }

    /// A reference to the memory, for code outside the client. It does not wait for the value.
    pub fn external_reference(&self) -> Result<ExternalReference> {
        let pin = Pin::new(&lock(&self.state).live()?.value);
        self.refer(pin)
    }

    /// Deletes the buffer, and hands its memory over once the value is there and every use has ended. If the
    /// memory is the client's own and has no other reference, the caller may then write to it.
    pub fn release(&self) -> Result<ExternalReference> {
        self.device.backend().check_release()?;
        let mut state = lock(&self.state);
        let Contents { value, uses } = state.live()?;
        let (pin, uses) = (Pin::new(value), std::mem::take(uses));
        // The pin keeps the memory, so no lender's callback runs under the lock.
        self.enter(&mut state, State::Deleted);
        drop(state);
        uses.iter().for_each(|used| drop(used.wait()));
        pin.0.defined.wait()?;
        self.refer(pin)
    }

    fn refer(&self, pin: Pin) -> Result<ExternalReference> {
        let ((address, _hold), device) = (self.device.backend().pin(&pin.0)?, self.device.clone());
        Ok(ExternalReference { address: address.into(), _hold, pin, device, bounds: self.shape.clone() })
    }

    /// The value, which no donor writes over until `end`.
    pub(crate) fn use_until(&self, end: &Event) -> Result<Value> {
        let mut state = lock(&self.state);
        let contents = state.live()?;
        contents.uses.retain(|used| !used.is_done());
        contents.uses.push(end.clone());
        Ok(contents.value.clone())
    }

    pub(crate) fn read(&self) -> Result<Reading> {
        let (end, promise) = Event::pending();
        Ok(Reading { value: self.use_until(&end)?, bounds: self.shape.clone(), _ended: promise })
    }

    /// Starts a donation to the run that ends with `run`. It gives the value, and the uses that have not ended.
    pub(crate) fn claim(&self, run: &Event) -> Result<(Claim<'_>, Value, Vec<Event>)> {
        let mut state = lock(&self.state);
        let Contents { value, uses } = state.live()?;
        ensure!(!uses.iter().any(|used| used.is(run)), "the buffer is passed twice, so it cannot be donated");
        let (value, uses) = (value.clone(), uses.iter().filter(|used| !used.is_done()).cloned().collect());
        Ok((Claim { buffer: self, next: replace(&mut state, State::Claimed) }, value, uses))
    }

    /// Lets go of the event that defined the value, so that later uses need not touch it.
    pub(crate) fn mark_ready(&mut self) {
        if let Ok(State::Live(contents)) = self.state.get_mut() {
            (contents.value.defined, self.is_known_ready) = (Event::ready(), true);
        }
    }
}

impl Claim<'_> {
    pub fn commit(mut self) {
        self.next = State::Donated;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.buffer.state);
        if let State::Claimed = *state {
            self.buffer.enter(&mut state, replace(&mut self.next, State::Claimed));
        }
    }
}

impl ExternalReference {
    /// The address. The elements are dense in the order of the buffer's layout, once the value is there. With a
    /// plugin, the address and the layout are the device's own.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address.load(Ordering::Relaxed)
    }

    /// Waits for the value, and gives its bytes.
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(match self.device.backend().readable_bytes(&self.pin.0, &self.bounds)? {
            0 => &[],
            // SAFETY: the memory is the host's, has this size, has been written and is pinned.
            count => unsafe { std::slice::from_raw_parts(self.as_ptr(), count) },
        })
    }
}

impl Pin {
    fn new(value: &Value) -> Self {
        value.storage.pins.fetch_add(1, Ordering::Relaxed);
        value.storage.packed.expose();
        Self(value.clone())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.storage.pins.fetch_sub(1, Ordering::Release);
    }
}

impl std::fmt::Debug for ExternalReference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ExternalReference({} at {:p})", self.bounds, self.as_ptr())
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = if self.is_deleted() { ", deleted" } else { "" };
        write!(f, "Buffer({:#} on device {}{state})", self.shape, self.device.id())
    }
}
