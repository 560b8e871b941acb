//! Buffers, and transfers to and from them.

use crate::boundary::{Handle, Shared, offer};
use crate::device::Memory;
use crate::{fork, layout};
use phlox_client::memory::layout::strides;
use phlox_client::shape::{ArrayShape, ElementType, Error, Result, ensure};
use phlox_client::{Event, ExternalReference, HostRule};
use phlox_pjrt_abi::pjrt::buffer::{LayoutDetail, LayoutKind, MemoryLayout};
use phlox_pjrt_abi::pjrt::client::{self, HostSemantics};
use phlox_pjrt_abi::pjrt::{self as abi, Api, Growing, Span};
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// What XLA's own client asks of memory that it borrows or views.
const BORROWED_ALIGNMENT: usize = 64;

/// Older jaxlibs cannot ask a plugin to copy a DLPack tensor, so the Python package asks for a view on this stream.
const COPYING_STREAM: isize = 0x636f_7079;

pub struct Buffer {
    pub buffer: phlox_client::Buffer,
    /// It lives as long as the client, which by the contract is long enough.
    memory: &'static Memory,
    references: Mutex<Vec<ExternalReference>>,
    /// The lists that callers seldom ask for, which must live as long as the buffer.
    order: OnceLock<Vec<usize>>,
    true_dims: OnceLock<Vec<usize>>,
    dynamic_dims: OnceLock<Vec<usize>>,
}

impl Handle<abi::Buffer> for Buffer {}

impl Buffer {
    pub fn new(buffer: phlox_client::Buffer, memory: &'static Memory) -> Self {
        let (references, order, true_dims, dynamic_dims) = Default::default();
        Self { buffer, memory, references, order, true_dims, dynamic_dims }
    }

    fn references(&self) -> MutexGuard<'_, Vec<ExternalReference>> {
        self.references.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn address(&self) -> Result<*mut c_void> {
        let held = self.references().last().map(ExternalReference::as_ptr);
        Ok(held.map_or_else(|| self.buffer.external_reference().map(|new| new.as_ptr()), Ok)?.cast())
    }

    fn layout(&self) -> MemoryLayout {
        let order = layout::signed(self.order.get_or_init(|| self.buffer.shape().layout().minor_to_major));
        let detail = LayoutDetail { order_or_strides: order, ..LayoutDetail::new() };
        MemoryLayout { detail, kind: LayoutKind::TILED, ..MemoryLayout::new() }
    }

    fn copy_to(&self, memory: &'static Memory) -> Result<*mut abi::Buffer> {
        fork::check()?;
        Ok(Self::new(self.buffer.copy_to(&memory.device().device)?, memory).give())
    }

    fn to_host(&self, a: &mut abi::buffer::ToHost) -> Result<()> {
        fork::check()?;
        let shape = self.buffer.shape();
        // SAFETY: the contract.
        let layout = unsafe { layout::layout(shape, a.layout) }?.unwrap_or_else(|| shape.layout());
        if a.to.is_null() {
            a.capacity =
                phlox_client::memory::layout::bytes(&self.buffer.logical_shape()?.with_layout(layout))?;
            a.event = std::ptr::null_mut();
            return Ok(());
        }
        // SAFETY: the contract.
        a.event = unsafe { self.buffer.copy_to_host(a.to.cast(), a.capacity, Some(&layout)) }?.give();
        Ok(())
    }

    fn raw_to_host(&self, a: &mut abi::buffer::RawToHost) -> Result<()> {
        fork::check()?;
        // SAFETY: the contract. A negative number becomes one that is out of range.
        a.event =
            unsafe { self.buffer.copy_raw_to_host(a.offset as usize, a.to.cast(), a.count as usize) }?.give();
        Ok(())
    }
}

/// Whether XLA's own client would use the host's memory itself. A program that changes an array after handing it over
/// must be no more exposed here.
fn is_borrowed(a: &client::BufferFromHost, shape: &ArrayShape, given: Option<&[isize]>) -> bool {
    let is_dense = |given: &[isize]| {
        given.iter().zip(strides(shape)).zip(shape.dims()).all(|((&a, b), &size)| a == b || size == 1)
    };
    matches!(a.semantics, HostSemantics::IMMUTABLE_ZERO_COPY | HostSemantics::MUTABLE_ZERO_COPY)
        && a.data.addr().is_multiple_of(BORROWED_ALIGNMENT)
        // XLA packs the narrower types.
        && (shape.ty().bits() >= 8 || shape.ty() == ElementType::Pred)
        && shape.is_row_major()
        && given.is_none_or(is_dense)
}

fn from_host(a: &mut client::BufferFromHost) -> Result<()> {
    fork::check()?;
    // SAFETY: the contract.
    let (memory, shape) =
        unsafe { (Memory::named(a.memory, a.device)?, layout::shape(a.ty, a.dims, a.layout)?) };
    // SAFETY: the contract, and both kinds of integer have 64 bits.
    let strides =
        unsafe { Span { start: a.byte_strides.start.cast::<isize>(), count: a.byte_strides.count }.get() };
    let strides = Some(strides).filter(|strides| !strides.is_empty());
    // JAX's users change an array as soon as the call returns, whatever the semantics say, so no copy is put off.
    let rule = if is_borrowed(a, &shape, strides) { HostRule::Borrow } else { HostRule::CopyNow };
    let (done, promise) = Event::pending();
    // SAFETY: by the contract, the memory stays as it is for as long as the semantics say.
    let buffer = unsafe {
        memory.device().device.put_host(a.data.cast(), &shape, strides, rule, || promise.set(Ok(())))
    }?;
    (a.done_with_host, a.buffer) = (done.give(), Buffer::new(buffer, memory).give());
    Ok(())
}

fn view(a: &mut client::View) -> Result<()> {
    fork::check()?;
    // SAFETY: the contract.
    let (memory, shape) =
        unsafe { (Memory::named(a.memory, a.device)?, layout::shape(a.ty, a.dims, a.layout)?) };
    let (device, copies) = (&memory.device().device, a.stream == COPYING_STREAM);
    // JAX looks for these words, and reads the number after them.
    ensure!(
        copies || a.data.addr().is_multiple_of(BORROWED_ALIGNMENT),
        "cannot view the {shape} at {:p}: it is not aligned to {BORROWED_ALIGNMENT} bytes.",
        a.data
    );
    // After an error the memory is still the caller's, who may go on to copy it, so it must not be released.
    let (accepted, promise) = Event::pending();
    let (on_delete, arguments, decided) =
        (a.on_delete, Shared((a.data, a.on_delete_argument)), accepted.clone());
    let release = move || {
        decided.on_done(move |outcome| {
            if let (Ok(()), Some(on_delete), (data, argument)) = (outcome, on_delete, arguments.get()) {
                // SAFETY: the contract.
                unsafe { on_delete(data, argument) };
            }
        });
    };
    // SAFETY: the contract.
    let buffer = unsafe {
        match copies {
            true => {
                device.put_host(a.data.cast(), &shape, Some(&strides(&shape)), HostRule::CopyNow, release)
            }
            false => device.view(a.data.cast(), &shape, release),
        }
    };
    promise.set(buffer.as_ref().map(drop).map_err(Error::clone));
    a.buffer = Buffer::new(buffer?, memory).give();
    Ok(())
}

fn uninitialized(a: &mut client::Uninitialized) -> Result<()> {
    fork::check()?;
    // SAFETY: the contract.
    let (memory, shape) =
        unsafe { (Memory::named(a.memory, a.device)?, layout::shape(a.ty, a.dims, a.layout)?) };
    a.buffer = Buffer::new(memory.device().device.uninitialized(&shape)?, memory).give();
    Ok(())
}

pub fn add(api: &mut Api) {
    offer(&mut api.client_buffer_from_host_buffer, from_host);
    offer(&mut api.client_create_view_of_device_buffer, view);
    offer(&mut api.client_create_uninitialized_buffer, uninitialized);
    destructor!(api.buffer_destroy, Buffer, buffer);
    methods!(api, |buffer: Buffer, a| {
        buffer_element_type => a.ty = layout::element_type(buffer.buffer.shape().ty()),
        buffer_dimensions => a.dims = layout::signed(buffer.buffer.shape().dims()),
        buffer_unpadded_dimensions => {
            let shape = buffer.buffer.logical_shape()?;
            a.dims = layout::signed(buffer.true_dims.get_or_init(|| shape.dims().to_vec()));
        },
        buffer_dynamic_dimension_indices => {
            let shape = buffer.buffer.shape();
            let dynamic = || (0..shape.rank()).filter(|&d| shape.is_dynamic_dim(d)).collect();
            a.dims = buffer.dynamic_dims.get_or_init(dynamic)[..].into();
        },
        buffer_get_memory_layout => a.layout = buffer.layout(),
        buffer_on_device_size_in_bytes => a.bytes = buffer.buffer.size_on_device()?,
        buffer_device => a.device = buffer.memory.device().lend(),
        buffer_memory => a.memory = buffer.memory.lend(),
        buffer_delete => buffer.buffer.delete(),
        buffer_is_deleted => a.answer = buffer.buffer.is_deleted(),
        buffer_ready_event => a.event = buffer.buffer.ready().give(),
        // SAFETY: the contract.
        buffer_copy_to_device => a.copy = buffer.copy_to(unsafe { Memory::named(std::ptr::null_mut(), a.device) }?)?,
        // SAFETY: the contract.
        buffer_copy_to_memory => a.copy = buffer.copy_to(unsafe { Memory::get(a.memory) }?)?,
        buffer_to_host_buffer => buffer.to_host(a)?,
        buffer_copy_raw_to_host => buffer.raw_to_host(a)?,
        buffer_unsafe_pointer => a.address = buffer.address()?,
        buffer_opaque_device_memory_data_pointer => a.address = buffer.address()?,
        buffer_increase_external_reference_count => buffer.references().push(buffer.buffer.external_reference()?),
        buffer_decrease_external_reference_count => {
            let last = buffer.references().pop();
            last.ok_or_else(|| Error::invalid("the buffer has no external reference"))?
        },
    });
    offer(&mut api.buffer_is_on_cpu, |a| {
        a.answer = true;
        Ok(())
    });
}
