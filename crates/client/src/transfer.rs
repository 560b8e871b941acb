//! Moves arrays between the host and devices.

use crate::copy::copy_in;
use crate::storage::{Loan, Reading, Storage, Value, resized};
use crate::worker::is_nested;
use crate::{Buffer, Device, Event};
use phlox_memory::{Purpose, layout};
use phlox_shape::{ArrayShape, ElementType, Layout, Literal, Native, Result, ensure};
use std::sync::Arc;

/// A smaller copy takes less time than handing it to another thread.
const BACKGROUND_BYTES: usize = 100 << 10;
/// What the heap gives.
const BORROWED_ALIGNMENT: usize = 16;

/// How long the caller of [`Device::put_host`] keeps its memory valid and unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostRule {
    /// During the call, which copies it, on several threads if it is large.
    CopyNow,
    /// Until `done` is called. A large array is copied in the background.
    CopyLater,
    /// Until `done` is called, which may be when the buffer is freed. The buffer uses the memory itself if that is
    /// 16-aligned and in the buffer's layout, and never writes to it. Otherwise this is `CopyLater`.
    Borrow,
}

/// Stands for a token.
pub(crate) fn token_shape() -> ArrayShape {
    ArrayShape::new(ElementType::Pred, [0])
}

impl Device {
    /// The static shape in which the device would hold an array of this shape and layout.
    fn stored(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        self.check_addressable()?;
        let shape = self.device_shape(shape)?;
        Ok(if shape.is_dynamic() { resized(&shape, shape.dims()) } else { shape })
    }

    /// Does a copy once `after` has ended: at once if it can and should, and otherwise in the background.
    fn transfer(
        &self,
        bytes: usize,
        after: &Event,
        copy: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Event {
        let span = tracing::debug_span!("transfer", device = self.id(), bytes);
        if self.runtime().synchronous || after.is_done() && (bytes < BACKGROUND_BYTES || is_nested()) {
            return span.in_scope(copy).map_or_else(Event::failed, |()| Event::ready());
        }
        let ((event, promise), workers) = (Event::pending(), self.transfers().clone());
        let lane = Some(std::thread::current().id());
        after.on_done(move |_| {
            workers.push(lane, move |started| promise.set(started.and_then(|()| span.in_scope(copy))))
        });
        event
    }

    /// Copies an array or a token to the device. A large one goes in the background.
    pub fn put(&self, literal: &Literal) -> Result<Buffer> {
        if *literal == Literal::Token {
            return self.put_bytes(&token_shape(), &[]);
        }
        let array =
            literal.as_array().map_err(|error| error.at("a buffer holds no tuple, so use `put_leaves`"))?;
        let bytes = array.shared_bytes();
        // SAFETY: the bytes are the array's in row-major order, and `done` keeps them alive.
        unsafe {
            self.put_host(array.bytes().as_ptr(), array.shape(), None, HostRule::CopyLater, move || {
                drop(bytes)
            })
        }
    }

    /// Copies each array and token of a value to the device, depth first.
    pub fn put_leaves(&self, literal: &Literal) -> Result<Vec<Buffer>> {
        literal.leaves().into_iter().map(|leaf| self.put(leaf)).collect()
    }

    /// Copies elements in row-major order to the device.
    pub fn put_slice<T: Native>(&self, dims: impl AsRef<[usize]>, values: &[T]) -> Result<Buffer> {
        self.put_bytes(&ArrayShape::new(T::TYPE, dims), bytemuck::cast_slice(values))
    }

    /// Copies the bytes of elements in row-major order to a buffer with the layout of `shape`.
    pub fn put_bytes(&self, shape: &ArrayShape, bytes: &[u8]) -> Result<Buffer> {
        ensure!(bytes.len() == shape.bytes(), "{shape} takes {} bytes, not {}", shape.bytes(), bytes.len());
        // SAFETY: the slice has the size of the shape, and outlives the call.
        unsafe { self.put_host(bytes.as_ptr(), shape, None, HostRule::CopyNow, || ()) }
    }

    /// Makes a buffer with the layout of `shape` from host memory. `strides` are that memory's, in bytes, and may
    /// be negative or 0; the default is row-major. `done` is called once, on any thread, even after an error.
    ///
    /// # Safety
    /// Every element that `data` and the strides reach stays readable and unchanged for as long as `rule` says.
    pub unsafe fn put_host(
        &self,
        data: *const u8,
        shape: &ArrayShape,
        strides: Option<&[isize]>,
        rule: HostRule,
        done: impl FnOnce() + Send + 'static,
    ) -> Result<Buffer> {
        let loan = Loan::new(data, done);
        let shape = self.stored(shape)?;
        let from = strides.map_or_else(|| layout::strides(&layout::compact(&shape)), <[_]>::to_vec);
        ensure!(from.len() == shape.rank(), "{shape} needs {} strides, not {}", shape.rank(), from.len());
        ensure!(!data.is_null() || shape.bytes() == 0, "the address of the host's {shape} is null");
        if let Some(device) = self.plugin() {
            // SAFETY: the caller's promise.
            let buffer = unsafe { device.put_host(loan, &shape, &from, rule) }?;
            return Ok(Buffer::of_plugin(self, shape, buffer));
        }
        let to = layout::strides(&shape);
        let agrees = (0..shape.rank()).all(|d| from[d] == to[d] || shape.dims()[d] == 1);
        if rule == HostRule::Borrow
            && agrees
            && shape.bytes() > 0
            && data.addr().is_multiple_of(BORROWED_ALIGNMENT)
        {
            return Ok(Buffer::new(
                self,
                shape,
                Value { storage: Storage::lent(loan), defined: Event::ready(), logical: None },
            ));
        }
        let storage = Storage::owned(self.memory().allocate(Purpose::Array(&shape))?);
        let (device, target, array) = (self.clone(), storage.clone(), shape.clone());
        let copy = move || {
            // SAFETY: the caller vouches for the source until the loan is dropped, and the target is new.
            unsafe { copy_in(&device, array, (loan.address(), from), target.address()) };
            Ok(())
        };
        let delayed_bytes = if rule == HostRule::CopyNow { 0 } else { shape.bytes() };
        let defined = self.transfer(delayed_bytes, &Event::ready(), copy);
        Ok(Buffer::new(self, shape, Value { storage, defined, logical: None }))
    }

    /// A buffer whose elements are unspecified, to be donated or overwritten.
    pub fn uninitialized(&self, shape: &ArrayShape) -> Result<Buffer> {
        let shape = self.stored(shape)?;
        if let Some(device) = self.plugin() {
            return device.uninitialized(&shape).map(|buffer| Buffer::of_plugin(self, shape, buffer));
        }
        let block = self.memory().allocate(Purpose::Array(&shape))?;
        // SAFETY: the block is new. Safe code can read it, so it must hold something.
        unsafe { block.as_ptr().write_bytes(0, block.len()) };
        Ok(Buffer::new(
            self,
            shape,
            Value { storage: Storage::owned(block), defined: Event::ready(), logical: None },
        ))
    }

    /// A buffer that is the caller's memory on this device, which it never writes to. `release` is called once,
    /// on any thread, after the last use or an error. A plugin for the CPU is given a copy unless it is 64-aligned.
    ///
    /// # Safety
    /// `data` holds the array densely in the order of its layout, and stays unchanged until `release` is called.
    pub unsafe fn view(
        &self,
        data: *const u8,
        shape: &ArrayShape,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<Buffer> {
        let loan = Loan::new(data, release);
        let (stored, alignment) = (self.stored(shape)?, shape.ty().real().bytes());
        ensure!(
            layout::bytes(shape)? == stored.bytes() && shape.layout().tiles.is_empty(),
            "cannot view {shape:#}: it is tiled or packed"
        );
        if stored.bytes() == 0 {
            return self.uninitialized(&stored);
        }
        ensure!(
            !data.is_null() && data.addr().is_multiple_of(alignment),
            "a view of {shape} must be aligned to {alignment} bytes, and {data:p} is not"
        );
        if let Some(device) = self.plugin() {
            // SAFETY: the caller's promise.
            let buffer = unsafe { device.view(loan, &stored) }?;
            return Ok(Buffer::of_plugin(self, stored, buffer));
        }
        Ok(Buffer::new(
            self,
            stored,
            Value { storage: Storage::lent(loan), defined: Event::ready(), logical: None },
        ))
    }
}

impl Buffer {
    fn read_now<T>(&self, convert: impl FnOnce(&ArrayShape, &[u8]) -> Result<T>) -> Result<T> {
        let _span =
            tracing::debug_span!("transfer", device = self.device().id(), bytes = self.shape().bytes())
                .entered();
        if self.is_plugins() {
            let shape = self.logical_shape()?;
            return convert(&shape, &self.in_plugin()?.read(&shape)?);
        }
        self.read()?.bytes().and_then(|(shape, bytes)| convert(shape, bytes))
    }

    /// Gives `copy` the value when it is there. The work is `device`'s.
    fn read_later(
        reading: Reading,
        device: &Device,
        copy: impl FnOnce(&ArrayShape, &[u8]) -> Result<()> + Send + 'static,
    ) -> Event {
        let (size, defined) = (reading.bounds.bytes(), reading.value.defined.clone());
        device.transfer(size, &defined, move || reading.bytes().and_then(|(shape, bytes)| copy(shape, bytes)))
    }

    /// Waits for the value, and copies it to the host in its logical shape.
    pub fn to_literal(&self) -> Result<Literal> {
        self.read_now(|shape, bytes| layout::decode(bytes, shape).map(Literal::Array))
    }

    /// Waits for the value, and gives its elements in row-major order if they are of type `T`.
    pub fn to_vec<T: Native>(&self) -> Result<Vec<T>> {
        self.to_literal()?.to_vec()
    }

    /// Waits for the value, and gives its bytes as the CPU would hold them: dense, in the order of its layout.
    pub fn to_raw_bytes(&self) -> Result<Vec<u8>> {
        self.read_now(|_, bytes| Ok(bytes.to_vec()))
    }

    /// Starts to copy the value to the host in any layout; the default is row-major.
    ///
    /// # Safety
    /// `to` is writable for `capacity` bytes, and nothing else touches them until the event ends.
    pub unsafe fn copy_to_host(
        &self,
        to: *mut u8,
        capacity: usize,
        layout: Option<&Layout>,
    ) -> Result<Event> {
        let (target, layout) =
            (Loan::new(to, || ()), layout.cloned().unwrap_or_else(|| Layout::row_major(self.shape().rank())));
        if self.is_plugins() {
            let wanted = self.logical_shape()?.with_layout(layout);
            // SAFETY: the caller's promise.
            return unsafe { self.in_plugin()?.copy_to_host(to, capacity, &wanted) };
        }
        Ok(Self::read_later(self.read()?, self.device(), move |shape, bytes| {
            let wanted = shape.clone().with_layout(layout);
            let needed = layout::bytes(&wanted)?;
            ensure!(
                needed <= capacity,
                "{wanted:#} takes {needed} bytes, but the destination has {capacity}"
            );
            if wanted == layout::dense(&wanted) {
                // SAFETY: both arrays have the shape's size, and the caller vouches for the target.
                unsafe {
                    crate::storage::copy_corner(
                        shape.dims(),
                        (bytes.as_ptr(), shape),
                        (target.address(), &wanted),
                    )
                };
            } else if needed > 0 {
                let encoded = layout::encode(&layout::decode(bytes, shape)?, &wanted)?;
                // SAFETY: as above.
                unsafe { target.address().copy_from_nonoverlapping(encoded.as_ptr(), needed) };
            }
            Ok(())
        }))
    }

    /// Starts to copy `count` of the bytes that the device holds, from `offset` on.
    ///
    /// # Safety
    /// `to` is writable for `count` bytes, and nothing else touches them until the event ends.
    pub unsafe fn copy_raw_to_host(&self, offset: usize, to: *mut u8, count: usize) -> Result<Event> {
        if self.is_plugins() {
            // SAFETY: the caller's promise.
            return unsafe { self.in_plugin()?.copy_raw_to_host(offset, to, count) };
        }
        let target = Loan::new(to, || ());
        Ok(Self::read_later(self.read()?, self.device(), move |shape, bytes| {
            let size = bytes.len();
            ensure!(
                offset <= size && count <= size - offset,
                "{shape} has {size} bytes, so not {count} from offset {offset}"
            );
            // SAFETY: the range is within the source, and the caller vouches for the target.
            unsafe { target.address().copy_from_nonoverlapping(bytes[offset..].as_ptr(), count) };
            Ok(())
        }))
    }

    /// Copies the array to a device, which may be its own or another client's. Between a plugin's client and any
    /// other, this waits for the value, and takes it through the host in its logical shape.
    pub fn copy_to(&self, device: &Device) -> Result<Buffer> {
        device.check_addressable()?;
        if let Some(target) = device.plugin().filter(|_| self.device().shares_client(device)) {
            return Ok(Buffer::of_plugin(
                device,
                self.shape().clone(),
                self.in_plugin()?.copy_within(target)?,
            ));
        }
        if self.is_plugins() || device.plugin().is_some() {
            return self.read_now(|shape, bytes| {
                let strides = layout::strides(shape);
                // SAFETY: the bytes are dense in this shape, and outlive the call.
                unsafe { device.put_host(bytes.as_ptr(), shape, Some(&strides), HostRule::CopyNow, || ()) }
            });
        }
        let reading = self.read()?;
        let storage = Storage::owned(device.memory().allocate(Purpose::Array(self.shape()))?);
        let (target, logical) = (Arc::clone(&storage), reading.value.logical.clone());
        let defined = Self::read_later(reading, device, move |_, bytes| {
            // SAFETY: the target is new, and as large as the source can be.
            unsafe { target.address().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Ok(())
        });
        Ok(Buffer::new(device, self.shape().clone(), Value { storage, defined, logical }))
    }
}
