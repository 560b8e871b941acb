//! The CPU's answers to the client.

use super::{CpuDevice, Flight, Runtime, code, dispatch, transfer};
use crate::backend::{Backend, Code, Encoded, Platform, Private};
use crate::compile::{self, Settings, compiler};
use crate::launch::{Executions, Share};
use crate::storage::{Loan, Reading, Storage, Value};
use crate::worker::is_nested;
use crate::{Buffer, Client, Device, Event, Executable, ExecuteOptions, HostRule, lock};
use phlox_cache::Key;
use phlox_calls::Registry;
use phlox_hlo::Module;
use phlox_memory::{FeedQueue, MemoryStats, Purpose, layout};
use phlox_shape::{ArrayShape, DeviceAssignment, Layout, Result};
use std::borrow::Cow;
use std::sync::atomic::AtomicBool;

impl Runtime {
    /// The settings, with no more threads than this client has.
    pub(super) fn limited(&self, settings: &Settings) -> Settings {
        Settings { threads: Some(self.pool.width(settings.threads)), ..settings.clone() }
    }
}

impl Backend for Runtime {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn default_assignment(
        &self,
        client: &Client,
        replicas: usize,
        partitions: usize,
    ) -> Result<DeviceAssignment> {
        let own = client.addressable_devices();
        let devices = if replicas * partitions <= own.len() { own } else { client.devices() };
        let places = DeviceAssignment::default_placement(replicas, partitions)?;
        DeviceAssignment::new(
            replicas,
            partitions,
            places.devices().iter().map(|&place| devices[place].id()).collect(),
        )
    }

    fn place(&self, settings: &Settings, _: Option<&DeviceAssignment>, _: &[Device]) -> Result<Settings> {
        Ok(self.limited(settings))
    }

    fn key(&self, module: &Module, settings: &Settings) -> Key {
        compile::key(module, settings)
    }

    fn compile(&self, module: &Module, settings: &Settings, cancel: Option<&AtomicBool>) -> Result<Code> {
        code::load(compiler::program(module, settings, cancel)?)
    }

    fn decode(&self, bytes: &[u8], _: &Module, _: &Settings) -> Result<Code> {
        code::load(code::decode(bytes)?)
    }

    fn decode_apart(&self, encoded: &Encoded, _: &Module, _: &Settings) -> Result<Code> {
        let mut program = code::decode(&encoded.bytes)?;
        program.constants.clone_from(&encoded.constants);
        code::load(program)
    }

    fn dump(&self, module: &Module, settings: &Settings, stage: &str) -> Result<String> {
        compiler::dump(module, &self.limited(settings), stage)
    }

    fn bind(&self, code: &Code, module: &Module, calls: &Registry) -> Result<Box<Private>> {
        Ok(Box::new(code::Bound::new(code, module, calls)?))
    }

    fn launch(
        &self,
        executable: &Executable,
        shares: &[Share],
        options: &ExecuteOptions,
    ) -> Result<Executions> {
        dispatch::launch(executable, shares, options)
    }

    fn memory_stats(&self, device: &Device) -> Result<MemoryStats> {
        Ok(device.memory().stats())
    }

    fn compact_shape(&self, shape: &ArrayShape) -> Result<ArrayShape> {
        shape.validate().map(|()| layout::compact(shape))
    }

    fn bytes_needed(&self, shape: &ArrayShape) -> Result<usize> {
        layout::bytes(shape)
    }

    fn feeds<'a>(&self, device: &'a Device) -> Result<[&'a FeedQueue; 2]> {
        Ok([&device.queues().infeed, &device.queues().outfeed])
    }

    fn reset(&self, device: &Device) -> Result<()> {
        let queues = device.queues();
        let flights = lock(&queues.flights).clone();
        // The newest go first, so that none starts when an older one ends.
        flights.iter().rev().for_each(Flight::cancel);
        // A callback would be waiting for its own execution.
        if !is_nested() {
            flights.iter().for_each(|flight| drop(flight.done.wait()));
        }
        queues.infeed.reset();
        queues.outfeed.reset();
        *lock(&queues.random_state) = 0;
        device.memory().trim();
        Ok(())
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
        unsafe { transfer::from_host(device, loan, shape, strides, rule) }
    }

    fn uninitialized(&self, device: &Device, shape: &ArrayShape) -> Result<Value> {
        let block = device.memory().allocate(Purpose::Array(shape))?;
        // SAFETY: the block is new. Safe code can read it, so it must hold something.
        unsafe { block.as_ptr().write_bytes(0, block.len()) };
        Ok(Value::new(Storage::owned(block), Event::ready()))
    }

    fn reads_host_memory(&self) -> bool {
        true
    }

    unsafe fn view(&self, _: &Device, loan: Loan, _: &ArrayShape) -> Result<Value> {
        Ok(Value::new(Storage::lent(loan), Event::ready()))
    }

    fn logical_shape(&self, value: &Value, bounds: &ArrayShape) -> Result<ArrayShape> {
        value.defined.wait().map(|()| value.shape(bounds).clone())
    }

    fn size_on_device(&self, buffer: &Buffer) -> Result<usize> {
        Ok(buffer.shape().bytes())
    }

    fn read<'a>(&self, reading: &'a Reading) -> Result<(ArrayShape, Cow<'a, [u8]>)> {
        transfer::bytes(reading).map(|(shape, bytes)| (shape.clone(), bytes.into()))
    }

    unsafe fn copy_to_host(
        &self,
        device: &Device,
        reading: Reading,
        to: *mut u8,
        capacity: usize,
        layout: Layout,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        Ok(unsafe { transfer::to_host(device, reading, to, capacity, layout) })
    }

    unsafe fn copy_raw_to_host(
        &self,
        device: &Device,
        reading: Reading,
        offset: usize,
        to: *mut u8,
        count: usize,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        Ok(unsafe { transfer::raw_to_host(device, reading, offset, to, count) })
    }

    fn copy_to(&self, reading: Reading, target: &Device) -> Result<Option<Value>> {
        target.private().is::<CpuDevice>().then(|| transfer::to_device(target, reading)).transpose()
    }

    fn pin(&self, value: &Value) -> Result<(*mut u8, Box<Private>)> {
        Ok((value.storage.address(), Box::new(())))
    }

    fn readable_bytes(&self, value: &Value, bounds: &ArrayShape) -> Result<usize> {
        Ok(self.logical_shape(value, bounds)?.bytes())
    }

    fn check_release(&self) -> Result<()> {
        Ok(())
    }
}
