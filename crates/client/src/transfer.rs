//! Moves arrays between the host and devices.

use crate::storage::{Loan, resized};
use crate::{Buffer, Device, Event};
use phlox_memory::layout;
use phlox_shape::{ArrayShape, ElementType, Layout, Literal, Native, Result, ensure};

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

    /// Copies an array or a token to the device. A large one goes in the background. The CPU's client leaves an aligned
    /// array of a mapped file, such as [`Safetensors::array`](crate::Safetensors::array) gives, where it is.
    pub fn put(&self, literal: &Literal) -> Result<Buffer> {
        if *literal == Literal::Token {
            return self.put_bytes(&token_shape(), &[]);
        }
        let array =
            literal.as_array().map_err(|error| error.at("a buffer holds no tuple, so use `put_leaves`"))?;
        let bytes = array.shared_bytes();
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(array.shape().ty().real().bytes());
        if bytes.is_mapped() && is_aligned && self.backend().reads_host_memory() {
            // SAFETY: the bytes are the array's in row-major order, never change, and live until `release`.
            return unsafe { self.view(bytes.as_ptr(), array.shape(), move || drop(bytes)) };
        }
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
        // SAFETY: the caller's promise.
        let value = unsafe { self.backend().put_host(self, loan, &shape, from, rule) }?;
        Ok(Buffer::new(self, shape, value))
    }

    /// A buffer whose elements are unspecified, to be donated or overwritten.
    pub fn uninitialized(&self, shape: &ArrayShape) -> Result<Buffer> {
        let shape = self.stored(shape)?;
        self.backend().uninitialized(self, &shape).map(|value| Buffer::new(self, shape, value))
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
        // SAFETY: the caller's promise.
        unsafe { self.backend().view(self, loan, &stored) }.map(|value| Buffer::new(self, stored, value))
    }
}

impl Buffer {
    fn read_now<T>(&self, convert: impl FnOnce(&ArrayShape, &[u8]) -> Result<T>) -> Result<T> {
        let _span =
            tracing::debug_span!("transfer", device = self.device().id(), bytes = self.shape().bytes())
                .entered();
        let reading = self.read()?;
        self.device().backend().read(&reading).and_then(|(shape, bytes)| convert(&shape, &bytes))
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
        let layout = layout.cloned().unwrap_or_else(|| Layout::row_major(self.shape().rank()));
        // SAFETY: the caller's promise.
        unsafe { self.device().backend().copy_to_host(self.device(), self.read()?, to, capacity, layout) }
    }

    /// Starts to copy `count` of the bytes that the device holds, from `offset` on.
    ///
    /// # Safety
    /// `to` is writable for `count` bytes, and nothing else touches them until the event ends.
    pub unsafe fn copy_raw_to_host(&self, offset: usize, to: *mut u8, count: usize) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.device().backend().copy_raw_to_host(self.device(), self.read()?, offset, to, count) }
    }

    /// Copies the array to a device, which may be its own or another client's. Between a plugin's client and any
    /// other, this waits for the value, and takes it through the host in its logical shape.
    pub fn copy_to(&self, device: &Device) -> Result<Buffer> {
        device.check_addressable()?;
        if let Some(value) = self.device().backend().copy_to(self.read()?, device)? {
            return Ok(Buffer::new(device, self.shape().clone(), value));
        }
        self.read_now(|shape, bytes| {
            let strides = layout::strides(shape);
            // SAFETY: the bytes are dense in this shape, and outlive the call.
            unsafe { device.put_host(bytes.as_ptr(), shape, Some(&strides), HostRule::CopyNow, || ()) }
        })
    }
}
