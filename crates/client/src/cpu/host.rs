//! The ops that a program leaves to its surroundings.

use super::job::Task;
use crate::event::cancelled;
use crate::worker::nested;
use crate::{HostChannels, lock};
use phlox_calls::{Call, Context, Handler, Parallel, Registry, Site};
use phlox_executor::HostCall;
use phlox_executor::program::{Host, HostOp};
use phlox_hlo::{Module, Op};
use phlox_memory::Feed;
use phlox_shape::{Array, Error, ErrorKind, Literal, Result, Shape, ensure};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A program's host ops.
pub(crate) struct Bindings {
    /// The arrays of each and, if it is a custom call, its function.
    sites: Vec<(Site, Option<Arc<dyn Handler>>)>,
    /// Whether each only computes on its arrays, and so may run beside other steps on any thread.
    pub self_contained: Vec<bool>,
    /// Whether any trades arrays with other devices.
    pub exchanges: bool,
    /// Whether any deals with something outside the run.
    pub reaches_out: bool,
}

/// Puts the name and source line of an instruction in front of an error.
fn locate(error: Error, module: &Module, is_it: impl Fn(usize, &Op) -> bool) -> Error {
    let mut order = module.canonical_order().into_iter().enumerate();
    let Some((_, (computation, id))) = order.find(|&(number, (c, id))| is_it(number, &module[c][id].op))
    else {
        return error;
    };
    let (place, metadata) = (module[computation].describe(id), &module[computation][id].info.metadata);
    match metadata.source_file.as_str() {
        "" => error.at(place),
        file => error.at(format_args!("{place} at {file}:{}", metadata.source_line)),
    }
}

impl Bindings {
    pub fn new(ops: &[Host], registry: &Registry, module: &Module) -> Result<Self> {
        let bind = |host: &Host| {
            let site = |name: &str| Site::new(name, host.operand_shapes.clone(), host.result_shape.clone());
            let HostOp::CustomCall { target, backend_config, api_version } = &host.op else {
                return Ok((site(""), None));
            };
            let site = site(target).with_config(backend_config.clone(), *api_version);
            let is_it = |_, op: &Op| matches!(op, Op::CustomCall(call) if call.target == *target && call.backend_config == *backend_config);
            let handler = registry.load(&site).map_err(|error| locate(error, module, is_it))?;
            Ok((site, Some(handler)))
        };
        let stays_in =
            |op: &HostOp| matches!(op, HostOp::Exchange(_) | HostOp::ReplicaId | HostOp::PartitionId);
        let is_self_contained = |host: &Host| matches!(&host.op, HostOp::CustomCall { target, .. } if registry.is_self_contained(target));
        Ok(Self {
            self_contained: ops.iter().map(is_self_contained).collect(),
            sites: ops.iter().map(bind).collect::<Result<_>>()?,
            exchanges: ops.iter().any(|host| matches!(host.op, HostOp::Exchange(_))),
            reaches_out: !ops.iter().all(|host| stays_in(&host.op)),
        })
    }
}

struct Threads<'a> {
    count: usize,
    for_each: &'a (dyn Fn(usize, Work) + Sync),
}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

impl Parallel for Threads<'_> {
    fn threads(&self) -> usize {
        self.count
    }

    fn for_each(&self, tasks: usize, task: Work) {
        (self.for_each)(tasks, task);
    }
}

/// The value of a transfer's first operand.
fn outgoing(call: &Call) -> Result<Literal> {
    let (shape, mut addresses) = (&call.site().operand_shapes()[0], call.addresses().0.iter());
    let mut leaves = Vec::new();
    for leaf in shape.leaves() {
        leaves.push(match leaf.as_array().ok().and_then(|array| Some((array, addresses.next()?))) {
            Some((array, _)) if array.bytes() == 0 => {
                Array::from_bytes(array.ty(), array.dims(), Vec::new())?.into()
            }
            Some((array, &address)) => {
                // SAFETY: the operand has this size, and no reference to a result that may share it exists.
                let bytes = unsafe { std::slice::from_raw_parts(address, array.bytes()) };
                phlox_memory::layout::decode(bytes, array)?.into()
            }
            None => Literal::Token,
        });
    }
    Literal::from_leaves(shape, &mut leaves.into_iter())
}

/// Writes a value to the first element of a transfer's result, and zeros to the context that may follow it.
fn incoming(call: &mut Call, feed: &Feed) -> Result<()> {
    let wanted = &call.site().result_shape().as_tuple()?[0];
    ensure!(wanted.compatible(feed.shape()), "expected {wanted}, but was given {}", feed.shape());
    let feed =
        if feed.shape().without_layout() == *feed.shape() { feed } else { &Feed::from(&feed.to_literal()?) };
    let mut arrays = feed.arrays();
    for i in 0..call.site().results().len() {
        let result = call.result_bytes(i)?;
        match arrays.next() {
            Some(bytes) => result.copy_from_slice(bytes),
            None => result.fill(0),
        }
    }
    Ok(())
}

impl Task {
    fn on_channel<T>(&self, work: impl FnOnce(&dyn HostChannels) -> Result<T>) -> Result<T> {
        let channels = self
            .options
            .channels
            .as_deref()
            .ok_or_else(|| Error::invalid("the execution was given no host channels"))?;
        let panicked = |_| Err(Error::new(ErrorKind::Unknown, "the host's end of the channel panicked"));
        let _mode = phlox_kernels::FloatMode::enter(true);
        catch_unwind(AssertUnwindSafe(|| work(channels))).unwrap_or_else(panicked)
    }

    fn perform(&self, op: &HostOp, handler: Option<&dyn Handler>, call: &mut Call) -> Result<()> {
        let (context, queues) = (call.context(), self.device.queues());
        let mut give = |bytes: &[u8]| call.result_bytes(0).map(|result| result.copy_from_slice(bytes));
        match *op {
            HostOp::CustomCall { .. } => {
                handler.ok_or_else(|| Error::internal("a custom call is not bound"))?.call(call)
            }
            HostOp::RngState(delta) => {
                let mut state = lock(&queues.random_state);
                give(&state.to_le_bytes()).map(|()| *state = state.wrapping_add_signed(delta.into()))
            }
            HostOp::ReplicaId => give(&(context.replica as u32).to_le_bytes()),
            HostOp::PartitionId => give(&(context.partition as u32).to_le_bytes()),
            HostOp::Exchange(_) => Err(Error::internal("an exchange is in no run")),
            HostOp::Infeed => incoming(
                call,
                &queues.infeed.pop(&|| if context.is_cancelled() { Err(cancelled()) } else { Ok(()) })?,
            ),
            HostOp::Outfeed => outgoing(call).map(|value| queues.outfeed.push(Feed::from(&value))),
            HostOp::Send(channel) => {
                let value = outgoing(call)?;
                incoming(call, &Feed::from(&value))?;
                self.on_channel(|host| host.on_send(&self.device, channel, value))
            }
            HostOp::Recv(channel) => {
                let shape: &Shape = &call.site().result_shape().as_tuple()?[0];
                incoming(
                    call,
                    &Feed::from(&self.on_channel(|host| host.on_recv(&self.device, channel, shape))?),
                )
            }
        }
    }

    pub(super) fn host(&self, request: &HostCall, stop: &AtomicBool) -> Result<()> {
        let (state, partitions) = (&self.executable.0, self.executable.partitions());
        let located = |error| locate(error, &state.module, |number, _| request.origin == Some(number as u32));
        if let (HostOp::Exchange(_), Some(seat)) = (&request.op.op, &self.seat) {
            return seat.exchange(request, stop).map_err(located);
        }
        let (site, handler) = &self.executable.bound().bindings.sites[request.number];
        let (threads, mut context) =
            (Threads { count: request.threads, for_each: request.for_each }, Context::default());
        (context.device, context.replica, context.partition) =
            (self.device.id(), self.place / partitions, self.place % partitions);
        (context.run_id, context.stop, context.user_data) =
            (self.run_id, Some(stop), self.options.user_data.as_deref());
        (context.replicas, context.partitions) = (self.executable.replicas(), partitions);
        context.parallel = &threads;
        // SAFETY: the site has the op's shapes, and the executor lends the op its arrays until it returns.
        let mut call = unsafe { Call::new(site, request.operands, request.results, context) };
        nested(|| self.perform(&request.op.op, handler.as_deref(), &mut call)).map_err(located)
    }
}
