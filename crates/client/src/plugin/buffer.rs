//! A plugin's buffers, and transfers to and from them.

use super::connection::Raw;
use super::table::Table;
use super::{Connection, PluginDevice, lacks};
use crate::storage::{Loan, resized};
use crate::worker::nested;
use crate::{Event, HostRule};
use phlox_pjrt_abi::pjrt::buffer::{ElementType, LayoutDetail, LayoutKind, MemoryLayout};
use phlox_pjrt_abi::pjrt::client::HostSemantics;
use phlox_pjrt_abi::pjrt::{self as abi, Growing, Span};
use phlox_shape::{ArrayShape, Error, ErrorKind, Layout, Result, ensure};
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

/// XLA's CPU plugin refuses to view any other memory.
const VIEW_ALIGNMENT: usize = 64;

/// The plugin frees the memory once this is dropped and its own uses have ended.
pub(crate) struct PluginBuffer {
    pub(super) raw: Raw<abi::Buffer>,
    connection: Arc<Connection>,
    ready: OnceLock<Event>,
}

/// An external reference.
pub(crate) struct Pin {
    buffer: Arc<PluginBuffer>,
    address: Raw<u8>,
}

/// Sizes as the API's integers. Those of a valid shape have the same bits.
fn signed<T>(sizes: &[T]) -> Span<i64> {
    const { assert!(size_of::<T>() == size_of::<i64>()) };
    Span { start: sizes.as_ptr().cast(), count: sizes.len() }
}

/// Lends `work` the API's form of a layout.
fn with_layout<T>(layout: &Layout, work: impl FnOnce(*const MemoryLayout) -> Result<T>) -> Result<T> {
    if layout.element_bits != 0 {
        return Err(lacks("packed layouts on the host"));
    }
    let (tiles, ranks): (_, Vec<_>) = (layout.tiles.concat(), layout.tiles.iter().map(Vec::len).collect());
    let detail = LayoutDetail {
        order_or_strides: signed(&layout.minor_to_major),
        tile_dims: tiles.as_ptr(),
        tile_ranks: ranks[..].into(),
        ..LayoutDetail::new()
    };
    work(&MemoryLayout { detail, kind: LayoutKind::TILED, ..MemoryLayout::new() })
}

impl PluginDevice {
    /// Lends `make` the type and the layout of a new buffer. Row-major order stands for the plugin's default.
    fn create(
        &self,
        shape: &ArrayShape,
        make: impl FnOnce(ElementType, *const MemoryLayout) -> Result<*mut abi::Buffer>,
    ) -> Result<Arc<PluginBuffer>> {
        let (device, ty) = (self.description(), ElementType::named(shape.ty().name()));
        ensure!(device.is_addressable, "device {} belongs to process {}", device.id, device.process_index);
        if ty.name() != shape.ty().name() {
            return Err(lacks(&format!("the type {}", shape.ty())));
        }
        let raw = match shape.is_row_major() {
            true => make(ty, std::ptr::null()),
            false => with_layout(&shape.layout(), |layout| make(ty, layout)),
        };
        // SAFETY: the plugin has just made it.
        Ok(unsafe { PluginBuffer::new(&self.connection, raw?) })
    }

    /// # Safety
    /// As [`Device::put_host`](crate::Device::put_host), with a stride for each dimension.
    pub unsafe fn put_host(
        &self,
        loan: Loan,
        shape: &ArrayShape,
        strides: &[isize],
        rule: HostRule,
    ) -> Result<Arc<PluginBuffer>> {
        let (connection, device) = (&self.connection, self.description());
        let semantics = match rule {
            HostRule::CopyNow => HostSemantics::DURING_CALL,
            HostRule::CopyLater => HostSemantics::UNTIL_COPIED,
            HostRule::Borrow => HostSemantics::IMMUTABLE_ZERO_COPY,
        };
        // SAFETY: the handles are live, and the caller vouches for the memory until the loan is dropped.
        let buffer = self.create(shape, |ty, layout| unsafe {
            let made = call!(
                connection.table,
                client_buffer_from_host_buffer {
                    client: connection.raw(),
                    data: loan.address().cast(),
                    ty: ty,
                    dims: signed(shape.dims()),
                    byte_strides: signed(strides),
                    semantics: semantics,
                    device: device.raw.0,
                    memory: device.memory.0,
                    layout: layout,
                }
            )?;
            connection.table.event(made.done_with_host).on_done(move |_| drop(loan));
            Ok(made.buffer)
        })?;
        Ok(buffer.settled())
    }

    pub fn uninitialized(&self, shape: &ArrayShape) -> Result<Arc<PluginBuffer>> {
        let (connection, device) = (&self.connection, self.description());
        // SAFETY: the handles are live.
        self.create(shape, |ty, layout| unsafe {
            let made = call!(
                connection.table,
                client_create_uninitialized_buffer {
                    client: connection.raw(),
                    dims: signed(shape.dims()),
                    ty: ty,
                    layout: layout,
                    device: device.raw.0,
                    memory: device.memory.0,
                }
            );
            Ok(made?.buffer)
        })
    }

    /// # Safety
    /// As [`Device::view`](crate::Device::view).
    pub unsafe fn view(&self, loan: Loan, shape: &ArrayShape) -> Result<Arc<PluginBuffer>> {
        unsafe extern "C" fn release(_: *mut c_void, loan: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box below.
            nested(|| drop(unsafe { Box::from_raw(loan.cast::<Loan>()) }));
        }
        let (connection, device) = (&self.connection, self.description());
        if connection.platform_name == "cpu" && !loan.address().addr().is_multiple_of(VIEW_ALIGNMENT) {
            // SAFETY: the memory is the host's, and the caller vouches for it.
            return unsafe {
                self.put_host(loan, shape, &phlox_memory::layout::strides(shape), HostRule::CopyNow)
            };
        }
        // SAFETY: the handles are live, and the caller vouches for the memory. After an error, the plugin has
        // not taken the box.
        self.create(shape, |ty, layout| unsafe {
            let (data, loan) = (loan.address(), Box::into_raw(Box::new(loan)));
            let made = call!(
                connection.table,
                client_create_view_of_device_buffer {
                    client: connection.raw(),
                    data: data.cast(),
                    dims: signed(shape.dims()),
                    ty: ty,
                    layout: layout,
                    device: device.raw.0,
                    memory: device.memory.0,
                    on_delete: Some(release),
                    on_delete_argument: loan.cast(),
                }
            );
            Ok(made.inspect_err(|_| drop(Box::from_raw(loan)))?.buffer)
        })
    }
}

impl PluginBuffer {
    /// # Safety
    /// `raw` is a buffer of this client that the caller owns.
    pub(super) unsafe fn new(connection: &Arc<Connection>, raw: *mut abi::Buffer) -> Arc<Self> {
        Arc::new(Self { raw: Raw(raw), connection: connection.clone(), ready: OnceLock::new() })
    }

    fn table(&self) -> &'static Table {
        self.connection.table
    }

    /// Waits if the client is synchronous. A failure stays in the event.
    fn settle(&self, event: impl FnOnce() -> Event) {
        if self.connection.synchronous {
            event().wait().ok();
        }
    }

    fn settled(self: Arc<Self>) -> Arc<Self> {
        self.settle(|| self.ready());
        self
    }

    /// # Safety
    /// As [`Table::event`].
    unsafe fn transfer(&self, event: *mut abi::Event) -> Event {
        // SAFETY: the caller's promise.
        let event = unsafe { self.table().event(event) };
        self.settle(|| event.clone());
        event
    }

    pub fn ready(&self) -> Event {
        // SAFETY: the handle is live, and the event is ours.
        let ask = || unsafe {
            let answer = call!(self.table(), buffer_ready_event { buffer: self.raw.0 });
            answer.map_or_else(Event::failed, |answer| self.table().event(answer.event))
        };
        self.ready.get_or_init(ask).clone()
    }

    pub fn size_on_device(&self) -> Result<usize> {
        // SAFETY: the handle is live.
        Ok(unsafe { call!(self.table(), buffer_on_device_size_in_bytes { buffer: self.raw.0 }) }?.bytes)
    }

    /// The logical shape, given the buffer's.
    pub fn logical_shape(&self, bounds: &ArrayShape) -> Result<ArrayShape> {
        if !bounds.is_dynamic() {
            return Ok(bounds.clone());
        }
        self.ready().wait()?;
        // SAFETY: the handle is live, and owns the list.
        let dims =
            unsafe { call!(self.table(), buffer_unpadded_dimensions { buffer: self.raw.0 })?.dims.get() };
        let sizes: Vec<_> = dims.iter().map(|&size| size as usize).collect();
        if sizes.len() != bounds.rank() || sizes.iter().zip(bounds.dims()).any(|(size, bound)| size > bound) {
            return Err(Error::new(
                ErrorKind::Unknown,
                format!("the plugin gave {bounds} the sizes {dims:?}"),
            ));
        }
        Ok(resized(bounds, &sizes))
    }

    /// Starts to copy the value to an array of its logical shape, in any layout.
    ///
    /// # Safety
    /// As [`Buffer::copy_to_host`](crate::Buffer::copy_to_host).
    pub unsafe fn copy_to_host(&self, to: *mut u8, capacity: usize, wanted: &ArrayShape) -> Result<Event> {
        let needed = phlox_memory::layout::bytes(wanted)?;
        ensure!(needed <= capacity, "{wanted:#} takes {needed} bytes, but the destination has {capacity}");
        // This may be a token, which a plugin does not read as an array.
        if needed == 0 {
            return Ok(self.ready());
        }
        // SAFETY: the handle is live, and the caller vouches for the destination.
        with_layout(&wanted.layout(), |layout| unsafe {
            let started = call!(
                self.table(),
                buffer_to_host_buffer { buffer: self.raw.0, layout: layout, to: to.cast(), capacity: needed }
            );
            Ok(self.transfer(started?.event))
        })
    }

    /// Waits for the value, and gives the bytes of an array of its logical shape.
    pub fn read(&self, wanted: &ArrayShape) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let refused = |_| Error::exhausted(format!("out of memory on the host for {wanted}"));
        bytes.try_reserve_exact(wanted.bytes()).map_err(refused)?;
        bytes.resize(wanted.bytes(), 0);
        // SAFETY: the bytes outlive the wait.
        unsafe { self.copy_to_host(bytes.as_mut_ptr(), bytes.len(), wanted) }?.wait().map(|()| bytes)
    }

    /// # Safety
    /// As [`Buffer::copy_raw_to_host`](crate::Buffer::copy_raw_to_host).
    pub unsafe fn copy_raw_to_host(&self, offset: usize, to: *mut u8, count: usize) -> Result<Event> {
        let size = self.size_on_device()?;
        ensure!(
            offset <= size && count <= size - offset,
            "the buffer has {size} bytes, so not {count} from offset {offset}"
        );
        // SAFETY: the handle is live, and the caller vouches for the destination.
        unsafe {
            let started = call!(
                self.table(),
                buffer_copy_raw_to_host {
                    buffer: self.raw.0,
                    to: to.cast(),
                    offset: offset as i64,
                    count: count as i64,
                }
            );
            Ok(self.transfer(started?.event))
        }
    }

    /// The plugin's own copy, to a device of the same client.
    pub fn copy_within(&self, device: &PluginDevice) -> Result<Arc<Self>> {
        let (buffer, to) = (self.raw.0, device.description());
        ensure!(to.is_addressable, "device {} belongs to process {}", to.id, to.process_index);
        // SAFETY: the handles are live and of one client, and the copy is ours.
        unsafe {
            let copy = match to.memory.0.is_null() {
                true => call!(self.table(), buffer_copy_to_device { buffer: buffer, device: to.raw.0 })?.copy,
                false => {
                    call!(self.table(), buffer_copy_to_memory { buffer: buffer, memory: to.memory.0 })?.copy
                }
            };
            Ok(Self::new(&self.connection, copy).settled())
        }
    }

    pub fn pin(self: Arc<Self>) -> Result<Pin> {
        let (table, buffer) = (self.table(), self.raw.0);
        // SAFETY: the handle is live.
        unsafe { call!(table, buffer_increase_external_reference_count { buffer: buffer }) }?;
        let mut pin = Pin { buffer: self, address: Raw(std::ptr::null_mut()) };
        // SAFETY: as above.
        let found = unsafe { call!(table, buffer_opaque_device_memory_data_pointer { buffer: buffer }) }?;
        pin.address = Raw(found.address.cast());
        Ok(pin)
    }
}

impl Drop for PluginBuffer {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { call!(self.table(), buffer_destroy { buffer: self.raw.0 }) }.ok();
    }
}

impl Pin {
    pub fn address(&self) -> *mut u8 {
        self.address.0
    }

    /// Waits for the value, and gives its bytes if they are in the host's memory.
    pub fn bytes(&self, bounds: &ArrayShape) -> Result<&[u8]> {
        let buffer = &self.buffer;
        // SAFETY: the handle is live.
        if !unsafe { call!(buffer.table(), buffer_is_on_cpu { buffer: buffer.raw.0 }) }?.answer {
            return Err(lacks("reading a device's memory in place"));
        }
        buffer.ready().wait()?;
        let count = buffer.logical_shape(bounds)?.bytes().min(buffer.size_on_device()?);
        // SAFETY: the memory is the host's, has been written and is pinned.
        Ok(unsafe { Span { start: self.address.0, count }.get() })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let (table, buffer) = (self.buffer.table(), self.buffer.raw.0);
        // SAFETY: the handle is live, and has this reference.
        unsafe { call!(table, buffer_decrease_external_reference_count { buffer: buffer }) }.ok();
    }
}
