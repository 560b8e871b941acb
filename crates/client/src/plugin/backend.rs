//! A plugin's answers to the client.

use super::buffer::{Pin, PluginBuffer};
use super::connection::Connection;
use crate::backend::{Backend, Code, Platform, Private, lacks};
use crate::compile::{self, Settings};
use crate::launch::{Executions, Share};
use crate::storage::{Loan, Reading, Value};
use crate::{Buffer, Client, Device, Event, Executable, ExecuteOptions, HostRule};
use phlox_cache::Key;
use phlox_hlo::Module;
use phlox_memory::{MemoryStats, layout};
use phlox_shape::{ArrayShape, DeviceAssignment, Error, ErrorKind, Layout, Result, ensure};
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Hosted(pub Arc<Connection>);

/// Host memory for an array.
pub(super) fn zeros(shape: &ArrayShape) -> Result<Vec<u8>> {
    let (mut bytes, refused) =
        (Vec::new(), |_| Error::exhausted(format!("out of memory on the host for {shape}")));
    bytes.try_reserve_exact(shape.bytes()).map_err(refused)?;
    bytes.resize(shape.bytes(), 0);
    Ok(bytes)
}

impl Hosted {
    /// Waits for a value, and gives its logical shape and its bytes.
    pub fn fetch(&self, value: &Value, bounds: &ArrayShape) -> Result<(ArrayShape, Vec<u8>)> {
        let shape = self.logical_shape(value, bounds)?;
        let mut bytes = zeros(&shape)?;
        // SAFETY: the bytes outlive the wait.
        unsafe { PluginBuffer::of(value).copy_to_host(&value.defined, bytes.as_mut_ptr(), &shape) }?
            .wait()?;
        Ok((shape, bytes))
    }
}

impl Backend for Hosted {
    fn platform(&self) -> &Platform {
        &self.0.platform
    }

    fn default_assignment(&self, _: &Client, replicas: usize, partitions: usize) -> Result<DeviceAssignment> {
        self.0.default_assignment(replicas, partitions)
    }

    /// A plugin's code is tied to its devices.
    fn place(
        &self,
        settings: &Settings,
        assignment: Option<&DeviceAssignment>,
        devices: &[Device],
    ) -> Result<Settings> {
        ensure!(!devices.is_empty(), "none of the assigned devices belongs to this process");
        Ok(Settings { assignment: assignment.cloned(), ..settings.clone() })
    }

    fn key(&self, module: &Module, settings: &Settings) -> Key {
        Key::of(&(self.0.identity, settings.threads, compile::key(module, settings)))
    }

    fn compile(&self, module: &Module, settings: &Settings, cancel: Option<&AtomicBool>) -> Result<Code> {
        if cancel.is_some_and(|flag| flag.load(Relaxed)) {
            return Err(Error::new(ErrorKind::Cancelled, "the compilation was cancelled"));
        }
        self.0.compile(module, settings)
    }

    fn decode(&self, bytes: &[u8], module: &Module, settings: &Settings) -> Result<Code> {
        self.0.load(bytes, module, settings)
    }

    fn launch(
        &self,
        executable: &Executable,
        shares: &[Share],
        options: &ExecuteOptions,
    ) -> Result<Executions> {
        super::launch::launch(self, executable, shares, options)
    }

    fn memory_stats(&self, device: &Device) -> Result<MemoryStats> {
        self.0.memory_stats(device)
    }

    unsafe fn put_host(
        &self,
        device: &Device,
        loan: Loan,
        shape: &ArrayShape,
        strides: Vec<isize>,
        rule: HostRule,
    ) -> Result<Value> {
        // SAFETY: the caller's promise.
        unsafe { self.0.put_host(device, loan, shape, &strides, rule) }
    }

    fn uninitialized(&self, device: &Device, shape: &ArrayShape) -> Result<Value> {
        self.0.uninitialized(device, shape)
    }

    unsafe fn view(&self, device: &Device, loan: Loan, shape: &ArrayShape) -> Result<Value> {
        // SAFETY: the caller's promise.
        unsafe { self.0.view(device, loan, shape) }
    }

    fn logical_shape(&self, value: &Value, bounds: &ArrayShape) -> Result<ArrayShape> {
        if !bounds.is_dynamic() {
            return Ok(bounds.clone());
        }
        value.defined.wait()?;
        PluginBuffer::of(value).logical_shape(bounds)
    }

    fn size_on_device(&self, buffer: &Buffer) -> Result<usize> {
        PluginBuffer::of(&buffer.read()?.value).size_on_device()
    }

    fn read<'a>(&self, reading: &'a Reading) -> Result<(ArrayShape, Cow<'a, [u8]>)> {
        self.fetch(&reading.value, &reading.bounds).map(|(shape, bytes)| (shape, bytes.into()))
    }

    unsafe fn copy_to_host(
        &self,
        _: &Device,
        reading: Reading,
        to: *mut u8,
        capacity: usize,
        layout: Layout,
    ) -> Result<Event> {
        let (value, shape) = (&reading.value, self.logical_shape(&reading.value, &reading.bounds)?);
        let wanted = shape.clone().with_layout(layout);
        let needed = layout::bytes(&wanted)?;
        ensure!(needed <= capacity, "{wanted:#} takes {needed} bytes, but the destination has {capacity}");
        if wanted == shape || needed == 0 {
            // SAFETY: the caller's promise.
            return unsafe { PluginBuffer::of(value).copy_to_host(&value.defined, to, &shape) };
        }
        let encoded = layout::encode(&layout::decode(&self.fetch(value, &shape)?.1, &shape)?, &wanted)?;
        // SAFETY: as above.
        unsafe { to.copy_from_nonoverlapping(encoded.as_ptr(), needed) };
        Ok(Event::ready())
    }

    unsafe fn copy_raw_to_host(
        &self,
        _: &Device,
        reading: Reading,
        offset: usize,
        to: *mut u8,
        count: usize,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { PluginBuffer::of(&reading.value).copy_raw_to_host(offset, to, count) }
    }

    fn copy_to(&self, reading: Reading, target: &Device) -> Result<Option<Value>> {
        let is_own = std::ptr::addr_eq(self, Arc::as_ptr(target.backend()));
        // XLA's own copy loses the sizes of dynamic dimensions.
        (is_own && !reading.bounds.is_dynamic())
            .then(|| PluginBuffer::of(&reading.value).copy_within(target))
            .transpose()
    }

    fn pin(&self, value: &Value) -> Result<(*mut u8, Box<Private>)> {
        Pin::new(value).map(|(address, pin)| (address, Box::new(pin) as _))
    }

    fn readable_bytes(&self, value: &Value, bounds: &ArrayShape) -> Result<usize> {
        if !PluginBuffer::of(value).is_on_cpu()? {
            return Err(lacks("reading a device's memory in place"));
        }
        value.defined.wait()?;
        Ok(self.logical_shape(value, bounds)?.bytes().min(PluginBuffer::of(value).size_on_device()?))
    }
}
