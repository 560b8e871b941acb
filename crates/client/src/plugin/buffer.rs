//! A plugin's buffers, and transfers to and from them.

use super::connection::{Connection, PluginDevice, Raw};
use super::order::{order, physical, pick, places};
use super::table::Table;
use crate::backend::own;
use crate::storage::{Loan, Storage, Value, resized};
use crate::worker::nested;
use crate::{Device, Event, HostRule};
use phlox_pjrt_abi::pjrt::buffer::{ElementType, LayoutDetail, LayoutKind, MemoryLayout};
use phlox_pjrt_abi::pjrt::client::HostSemantics;
use phlox_pjrt_abi::pjrt::{self as abi, Growing, Span};
use phlox_shape::{ArrayShape, Error, ErrorKind, Layout, Result, ensure};
use std::ffi::c_void;
use std::sync::Arc;

/// XLA's CPU plugin refuses to view any other memory.
const VIEW_ALIGNMENT: usize = 64;

/// The plugin frees the memory once this is dropped and its own uses have ended.
pub(super) struct PluginBuffer {
    pub raw: Raw<abi::Buffer>,
    connection: Arc<Connection>,
}

/// An external reference.
pub(super) struct Pin(Value);

/// Sizes as the API's integers. Those of a valid shape have the same bits.
fn signed<T>(sizes: &[T]) -> Span<i64> {
    const { assert!(size_of::<T>() == size_of::<i64>()) };
    Span { start: sizes.as_ptr().cast(), count: sizes.len() }
}

/// The first minor version of the API that may have a type. An older plugin aborts at it.
fn first_version(name: &str) -> i32 {
    match name {
        "f8e4m3" | "f8e3m4" => 55,
        "f4e2m1fn" | "f8e8m0fnu" => 63,
        "s1" | "u1" => 94,
        "f6e2m3fn" | "f6e3m2fn" | "f8e5m3fnu" => 106,
        _ => 0,
    }
}

impl Connection {
    /// The value of a new buffer. Unless `defined` is given, the plugin is asked when that is there.
    ///
    /// # Safety
    /// `raw` is a buffer of this client that the caller owns.
    pub unsafe fn adopt(self: &Arc<Self>, raw: *mut abi::Buffer, defined: Option<Event>) -> Value {
        let buffer = PluginBuffer { raw: Raw(raw), connection: self.clone() };
        // SAFETY: the handle is live, and the event is ours.
        let defined = defined.unwrap_or_else(|| unsafe {
            let answer = call!(self.table, buffer_ready_event { buffer: raw });
            answer.map_or_else(Event::failed, |answer| buffer.transfer(answer.event))
        });
        Value::new(Storage::new(std::ptr::null_mut(), false, buffer), defined)
    }

    pub fn element_type(&self, shape: &ArrayShape) -> Result<ElementType> {
        let (name, minor) = (shape.ty().name(), self.table.api.version.minor);
        let ty = ElementType::named(name);
        if ty.name() != name || minor < first_version(name) {
            return Err(Error::unimplemented(format!(
                "a plugin of PJRT 0.{minor} has no buffers of the type {name}"
            )));
        }
        Ok(ty)
    }

    /// Lends `make` the type and the dimensions of a new buffer, which gets the plugin's default layout.
    fn create(
        self: &Arc<Self>,
        shape: &ArrayShape,
        make: impl FnOnce(ElementType, Span<i64>) -> Result<*mut abi::Buffer>,
    ) -> Result<Value> {
        let raw = make(self.element_type(shape)?, signed(physical(shape).dims()))?;
        // SAFETY: the plugin has just made it.
        Ok(unsafe { self.adopt(raw, None) })
    }

    /// # Safety
    /// As [`Device::put_host`], with a stride for each dimension.
    pub unsafe fn put_host(
        self: &Arc<Self>,
        device: &Device,
        loan: Loan,
        shape: &ArrayShape,
        strides: &[isize],
        rule: HostRule,
    ) -> Result<Value> {
        let device = PluginDevice::of(device);
        let strides = pick(strides, &order(shape));
        let semantics = match rule {
            HostRule::CopyNow => HostSemantics::DURING_CALL,
            HostRule::CopyLater => HostSemantics::UNTIL_COPIED,
            HostRule::Borrow => HostSemantics::IMMUTABLE_ZERO_COPY,
        };
        // SAFETY: the handles are live, and the caller vouches for the memory until the loan is dropped.
        self.create(shape, |ty, dims| unsafe {
            let made = call!(
                self.table,
                client_buffer_from_host_buffer {
                    client: self.raw(),
                    data: loan.address().cast(),
                    ty: ty,
                    dims: dims,
                    byte_strides: signed(&strides),
                    semantics: semantics,
                    device: device.raw.0,
                    memory: device.memory.0,
                }
            )?;
            self.table.event(made.done_with_host).on_done(move |_| drop(loan));
            Ok(made.buffer)
        })
    }

    pub fn uninitialized(self: &Arc<Self>, device: &Device, shape: &ArrayShape) -> Result<Value> {
        let device = PluginDevice::of(device);
        // SAFETY: the handles are live.
        self.create(shape, |ty, dims| unsafe {
            let made = call!(
                self.table,
                client_create_uninitialized_buffer {
                    client: self.raw(),
                    dims: dims,
                    ty: ty,
                    device: device.raw.0,
                    memory: device.memory.0,
                }
            );
            Ok(made?.buffer)
        })
    }

    /// # Safety
    /// As [`Device::view`].
    pub unsafe fn view(self: &Arc<Self>, device: &Device, loan: Loan, shape: &ArrayShape) -> Result<Value> {
        unsafe extern "C" fn release(_: *mut c_void, loan: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box below.
            nested(|| drop(unsafe { Box::from_raw(loan.cast::<Loan>()) }));
        }
        if self.platform.name == "cpu" && !loan.address().addr().is_multiple_of(VIEW_ALIGNMENT) {
            // SAFETY: the memory is the host's, and the caller vouches for it.
            return unsafe {
                self.put_host(device, loan, shape, &phlox_memory::layout::strides(shape), HostRule::CopyNow)
            };
        }
        let device = PluginDevice::of(device);
        // SAFETY: the handles are live, and the caller vouches for the memory. After an error, the plugin has
        // not taken the box.
        self.create(shape, |ty, dims| unsafe {
            let (data, loan) = (loan.address(), Box::into_raw(Box::new(loan)));
            let made = call!(
                self.table,
                client_create_view_of_device_buffer {
                    client: self.raw(),
                    data: data.cast(),
                    dims: dims,
                    ty: ty,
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
    pub fn of(value: &Value) -> &Self {
        own(&value.storage.owner)
    }

    fn table(&self) -> &'static Table {
        self.connection.table
    }

    /// Waits if the client is synchronous. A failure stays in the event.
    ///
    /// # Safety
    /// As [`Table::event`].
    unsafe fn transfer(&self, event: *mut abi::Event) -> Event {
        // SAFETY: the caller's promise.
        let event = unsafe { self.table().event(event) };
        if self.connection.synchronous {
            event.wait().ok();
        }
        event
    }

    pub fn is_on_cpu(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        Ok(unsafe { call!(self.table(), buffer_is_on_cpu { buffer: self.raw.0 }) }?.answer)
    }

    pub fn size_on_device(&self) -> Result<usize> {
        // SAFETY: the handle is live.
        Ok(unsafe { call!(self.table(), buffer_on_device_size_in_bytes { buffer: self.raw.0 }) }?.bytes)
    }

    /// The logical shape, given the buffer's. The value must have been defined.
    pub fn logical_shape(&self, bounds: &ArrayShape) -> Result<ArrayShape> {
        // SAFETY: the handle is live, and owns the list.
        let dims =
            unsafe { call!(self.table(), buffer_unpadded_dimensions { buffer: self.raw.0 })?.dims.get() };
        let sizes: Vec<_> = dims.iter().map(|&size| size as usize).collect();
        if sizes.len() != bounds.rank()
            || sizes.iter().zip(physical(bounds).dims()).any(|(size, bound)| size > bound)
        {
            return Err(Error::new(
                ErrorKind::Unknown,
                format!("the plugin gave {bounds} the sizes {dims:?}"),
            ));
        }
        Ok(resized(bounds, &pick(&sizes, &places(bounds))))
    }

    /// Starts to copy the value to an array of its logical shape, dense in the order of its own layout.
    ///
    /// # Safety
    /// As [`Buffer::copy_to_host`](crate::Buffer::copy_to_host), with room for that array.
    pub unsafe fn copy_to_host(&self, defined: &Event, to: *mut u8, shape: &ArrayShape) -> Result<Event> {
        // This may be a token, which a plugin does not read as an array.
        if shape.bytes() == 0 {
            return Ok(defined.clone());
        }
        let rows = Layout::row_major(shape.rank());
        let detail = LayoutDetail { order_or_strides: signed(&rows.minor_to_major), ..LayoutDetail::new() };
        let layout = &MemoryLayout { detail, kind: LayoutKind::TILED, ..MemoryLayout::new() };
        // SAFETY: the handle is live, and the caller vouches for the destination.
        unsafe {
            let started = call!(
                self.table(),
                buffer_to_host_buffer {
                    buffer: self.raw.0,
                    layout: layout,
                    to: to.cast(),
                    capacity: shape.bytes()
                }
            );
            Ok(self.transfer(started?.event))
        }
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
    pub fn copy_within(&self, device: &Device) -> Result<Value> {
        let (buffer, to) = (self.raw.0, PluginDevice::of(device));
        // SAFETY: the handles are live and of one client, and the copy is ours.
        unsafe {
            let copy = match to.memory.0.is_null() {
                true => call!(self.table(), buffer_copy_to_device { buffer: buffer, device: to.raw.0 })?.copy,
                false => {
                    call!(self.table(), buffer_copy_to_memory { buffer: buffer, memory: to.memory.0 })?.copy
                }
            };
            Ok(self.connection.adopt(copy, None))
        }
    }
}

impl Drop for PluginBuffer {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { call!(self.table(), buffer_destroy { buffer: self.raw.0 }) }.ok();
    }
}

impl Pin {
    /// The value's address, and the reference that keeps it there.
    pub fn new(value: &Value) -> Result<(*mut u8, Self)> {
        let (table, buffer) = (PluginBuffer::of(value).table(), PluginBuffer::of(value).raw.0);
        // SAFETY: the handle is live.
        unsafe { call!(table, buffer_increase_external_reference_count { buffer: buffer }) }?;
        let pin = Self(value.clone());
        // SAFETY: as above.
        let found = unsafe { call!(table, buffer_opaque_device_memory_data_pointer { buffer: buffer }) }?;
        Ok((found.address.cast(), pin))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let (table, buffer) = (PluginBuffer::of(&self.0).table(), PluginBuffer::of(&self.0).raw.0);
        // SAFETY: the handle is live, and has this reference.
        unsafe { call!(table, buffer_decrease_external_reference_count { buffer: buffer }) }.ok();
    }
}
