//! Turns collectives into movements of whole arrays, and arithmetic that each device does alone.

use super::{flatten, one_or_tuple};
use crate::normal_form::plain_binary;
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{
    BinaryOp, Collective, CollectiveKind as Kind, Computation, ComputationId, Gather, IndexingDims, Module,
    Op, PadDim, Value,
};
use phlox_shape::{Array, ElementType, ElementType::S64, Shape};

/// Up to this much from all members together, one exchange of everything beats two that each move less.
const GATHERED_BYTES: usize = 128 << 10;
/// Operands of an all-reduce up to this size travel as one array.
pub(crate) const JOINED_BYTES: usize = 64 << 10;
/// A larger group's values are folded in a loop.
const UNROLLED_MEMBERS: usize = 16;

/// Whether the op is one that the runtime does.
pub(crate) fn is_exchange(module: &Module, op: &Collective, result: &Shape) -> bool {
    let only_moves = matches!(
        op.kind,
        Kind::AllGather { dim: 0 } | Kind::AllToAll { dim: Some(0) } | Kind::Permute | Kind::Broadcast
    );
    let is_large_sum = || {
        let (Kind::AllReduce { reducer }, Ok(array)) = (op.kind, result.as_array()) else { return false };
        let size = op.groups.iter().next().map_or(0, |group| group.len());
        runtime_adds(&module[reducer], array.ty())
            && size > 1
            && op.groups.iter().all(|group| group.len() == size)
            && array.elements().is_multiple_of(size)
            && array.bytes().saturating_mul(size) > GATHERED_BYTES
    };
    op.global_ids && !op.groups.is_empty() && result.bytes() > 0 && (only_moves || is_large_sum())
}

fn runtime_adds(reducer: &Computation, ty: ElementType) -> bool {
    use ElementType::*;
    plain_binary(reducer) == Some(BinaryOp::Add)
        && matches!(ty, Bf16 | F16 | F32 | F64 | C64 | C128 | S32 | U32 | S64 | U64)
}

/// Leaves collectives that are not in the start form and, unless they are ragged, have one operand.
pub(super) fn separate(site: &Site, op: &Collective) -> Rewrite {
    let shape = &site.instruction.shape;
    let is_single = site.instruction.operands.len() == 1 && op.kind != Kind::AllToAll { dim: None };
    if !op.started && (is_single || op.kind == Kind::RaggedAllToAll) {
        return None;
    }
    if let Err(error) = site.module.participants(site.computation, site.instruction) {
        return Some(Err(error));
    }
    let (mut plain, parts) = (op.clone(), if op.is_wrapped() { shape.as_tuple().ok()? } else { &[] });
    plain.started = false;
    let is_reduction = matches!(op.kind, Kind::AllReduce { .. });
    site.replace(|b, x| {
        if op.kind == (Kind::AllToAll { dim: None }) {
            plain.kind = Kind::AllToAll { dim: Some(0) };
            let stacked = b.concatenate(&x.iter().map(|&part| stack_of_one(part)).collect::<Vec<_>>(), 0);
            let traded = b.op(Op::Collective(Box::new(plain)), &[stacked]);
            return b.tuple(&(0..x.len()).map(|k| layer(traded, k)).collect::<Vec<_>>());
        }
        let op = Op::Collective(Box::new(plain));
        let is_joined = |x: &Value| is_reduction && x.shape().bytes() <= JOINED_BYTES;
        let small: Vec<_> = x.iter().copied().filter(is_joined).map(flatten).collect();
        let (joined, mut taken) =
            ((!small.is_empty()).then(|| b.op(op.clone(), &[b.concatenate(&small, 0)])), 0);
        let one = |(x, shape): (&Value, &Shape)| match joined.filter(|_| is_joined(x)) {
            Some(joined) => {
                let start = taken;
                taken += x.dims().iter().product::<usize>();
                joined.slice_dim(0, start..taken).reshape(&x.dims())
            }
            None => b.op_with_shape(op.clone(), &[*x], shape.clone()),
        };
        let results: Vec<_> = x.iter().zip(parts.get(1).unwrap_or(shape).leaves()).map(one).collect();
        let result = one_or_tuple(&results);
        let contexts = parts.iter().skip(2).map(|context| b.zeros(context));
        if parts.is_empty() {
            result
        } else {
            b.tuple(&[one_or_tuple(x), result].into_iter().chain(contexts).collect::<Vec<_>>())
        }
    })
}

/// Expands a collective that [`separate`] leaves.
pub(super) fn to_exchanges(site: &Site, op: &Collective) -> Rewrite {
    let groups = match site.module.participants(site.computation, site.instruction) {
        Ok(groups) => groups,
        Err(error) => return Some(Err(error)),
    };
    if is_exchange(site.module, op, &site.instruction.shape) {
        return None;
    }
    let size = groups.iter().map(Vec::len).max().unwrap_or(0);
    let team = Team { site, groups, size };
    let is_empty = site.instruction.shape.bytes() == 0;
    site.replace(|b, x| match op.kind {
        _ if is_empty => b.zeros(&site.instruction.shape),
        Kind::AllReduce { reducer } => team.all_reduce(x[0], reducer),
        Kind::ReduceScatter { dim, reducer } => team.fold(team.all_to_all(cut(x[0], dim, size)), reducer),
        Kind::AllGather { dim } => join(team.gather(x[0]), dim),
        Kind::AllToAll { dim } => {
            let dim = dim.unwrap_or(0);
            join(team.all_to_all(cut(x[0], dim, size)), dim)
        }
        Kind::RaggedAllToAll => team.ragged(x),
        Kind::Permute if team.groups.is_empty() => b.zeros(&x[0].shape()),
        _ => {
            let kept =
                team.groups.iter().filter(|group| group.iter().all(|&device| device == group[0])).count();
            let devices = site.module.replicas * site.module.partitions;
            if kept == devices { x[0] } else { team.exchange(op.kind, x[0], x[0].shape()) }
        }
    })
}

fn stack_of_one(x: Value) -> Value {
    x.reshape(&[vec![1], x.dims()].concat())
}

fn layer(stack: Value, k: usize) -> Value {
    stack.slice_dim(0, k..k + 1).reshape(&stack.dims()[1..])
}

/// A stack of the `count` parts of `x` along `dim`.
fn cut(x: Value, dim: usize, count: usize) -> Value {
    let mut dims = x.dims();
    dims[dim] /= count;
    let (before, rest) = (dims[..dim].iter().product(), dims[dim..].iter().product());
    x.reshape(&[before, count, rest]).transpose(&[1, 0, 2]).reshape(&[vec![count], dims].concat())
}

/// Undoes [`cut`].
fn join(stack: Value, dim: usize) -> Value {
    let mut dims = stack.dims();
    let count = dims.remove(0);
    let (before, rest) = (dims[..dim].iter().product(), dims[dim..].iter().product());
    dims[dim] *= count;
    stack.reshape(&[count, before, rest]).transpose(&[1, 0, 2]).reshape(&dims)
}

struct Team<'a> {
    site: &'a Site<'a>,
    groups: Vec<Vec<usize>>,
    /// That of the largest group.
    size: usize,
}

impl Team<'_> {
    fn exchange<'b>(&self, kind: Kind, x: Value<'b>, shape: Shape) -> Value<'b> {
        let mut op = Collective::new(kind, self.groups.clone());
        (op.channel, op.global_ids) = (1, true);
        x.builder().op_with_shape(Op::Collective(Box::new(op)), &[x], shape)
    }

    /// A stack of each member's `x`.
    fn gather<'b>(&self, x: Value<'b>) -> Value<'b> {
        let shape = Shape::array(x.ty(), [vec![self.size], x.dims()].concat());
        let x = stack_of_one(x);
        if self.size == 1 { x } else { self.exchange(Kind::AllGather { dim: 0 }, x, shape) }
    }

    fn all_to_all<'b>(&self, stack: Value<'b>) -> Value<'b> {
        if self.size == 1 {
            stack
        } else {
            self.exchange(Kind::AllToAll { dim: Some(0) }, stack, stack.shape())
        }
    }

    /// Reduces a stack from its first layer to its last.
    fn fold<'b>(&self, stack: Value<'b>, reducer: ComputationId) -> Value<'b> {
        let (b, ty) = (stack.builder(), stack.ty());
        let is_sum = plain_binary(&self.site.module[reducer]) == Some(BinaryOp::Add) && ty.is_float();
        let wide = if is_sum { ty.accumulator() } else { ty };
        let body = if wide == ty { reducer } else { b.combiner(BinaryOp::Add, wide) };
        let first = layer(stack, 0).convert(wide);
        let total = if self.size <= UNROLLED_MEMBERS {
            (1..self.size)
                .fold(first, |so_far, k| b.op(Op::Map { body }, &[so_far, layer(stack, k).convert(wide)]))
        } else {
            b.for_loop(self.size - 1, &[first, stack], |i, state| {
                let (b, dims) = (i.builder(), state[0].dims());
                let starts = [vec![i + 1], vec![b.int(S64, 0); dims.len()]].concat();
                let next = state[1].dynamic_slice(&starts, &[vec![1], dims.clone()].concat()).reshape(&dims);
                vec![b.op(Op::Map { body }, &[state[0], next.convert(wide)]), state[1]]
            })[0]
        };
        total.convert(ty)
    }

    fn all_reduce<'b>(&self, x: Value<'b>, reducer: ComputationId) -> Value<'b> {
        if self.groups.iter().any(|group| group.len() != self.size) {
            return self.uneven_all_reduce(x, reducer);
        } else if self.size <= 1 || x.shape().bytes().saturating_mul(self.size) <= GATHERED_BYTES {
            return self.fold(self.gather(x), reducer);
        }
        let count: usize = x.dims().iter().product();
        let high = (count.next_multiple_of(self.size) - count) as i64;
        let padded = flatten(x)
            .pad(x.builder().zeros(&Shape::scalar(x.ty())), &[PadDim { high, ..PadDim::default() }]);
        let total = if runtime_adds(&self.site.module[reducer], x.ty()) {
            self.exchange(Kind::AllReduce { reducer }, padded, padded.shape())
        } else {
            flatten(self.gather(self.fold(self.all_to_all(cut(padded, 0, self.size)), reducer)))
        };
        total.slice_dim(0, 0..count).reshape(&x.dims())
    }

    /// Reduces among the groups of each size in turn, while the other devices keep to themselves.
    fn uneven_all_reduce<'b>(&self, x: Value<'b>, reducer: ComputationId) -> Value<'b> {
        let b = x.builder();
        let sizes: std::collections::BTreeSet<_> = self.groups.iter().map(Vec::len).collect();
        let id = |op| b.op(op, &[]).convert(S64);
        let device = id(Op::ReplicaId) * self.site.module.partitions + id(Op::PartitionId);
        let mut table = vec![0i64; self.groups.iter().map(Vec::len).sum()];
        self.groups
            .iter()
            .for_each(|group| group.iter().for_each(|&member| table[member] = group.len() as i64));
        let table = Array::from_slice([table.len()], &table).map_or(device, |table| b.constant(table));
        let members = table.dynamic_slice(&[device], &[1]).reshape(&[]);
        // Member `k` of each group that has one tells the rest.
        let told = |k: usize| {
            let led = self.groups.iter().filter(|group| k < group.len());
            let groups = led.map(|group| [&group[k..], &group[..k]].concat()).collect();
            stack_of_one(Team { groups, ..*self }.exchange(Kind::Broadcast, x, x.shape()))
        };
        let stack = b.concatenate(&(0..self.size).map(told).collect::<Vec<_>>(), 0);
        sizes.into_iter().fold(x, |result, size| {
            let total = Team { groups: Vec::new(), size, ..*self }.fold(stack.slice_dim(0, 0..size), reducer);
            members.eq(size).select(total, result)
        })
    }

    /// Each device gathers the inputs, and finds for each row of its output the last range that covers it.
    fn ragged<'b>(&self, x: &[Value<'b>]) -> Value<'b> {
        let (b, input, output) = (x[0].builder(), x[0], x[1]);
        let (given, rows, slots) = (input.dims()[0], output.dims()[0], x[2].dims()[0]);
        if given == 0 || slots == 0 {
            return output;
        }
        let lists = [2, 3, 4].map(|k| x[k].convert(S64).reshape(&[self.size, 1, slots / self.size]));
        let lists = self.all_to_all(b.concatenate(&lists, 1));
        let [from, size, to] =
            [0, 1, 2].map(|k| flatten(lists.slice_dim(1, k..k + 1)).broadcast(&[rows, slots], &[1]));
        let within = b.iota(S64, &[rows, slots], 0) - to;
        let read = from + within;
        let covers = within.ge(0) & within.lt(size) & read.ge(0) & read.lt(given);
        let key = b.iota(S64, &[rows, slots], 1) * given + read;
        let last = covers.select(key, -1).fold(BinaryOp::Maximum, -1, &[1]);
        let row = last / (given * (slots / self.size)) * given + last % given;
        let mut slice_sizes = input.dims();
        slice_sizes[0] = 1;
        let dims = IndexingDims {
            window: (1..input.rank()).collect(),
            collapsed: vec![0],
            index_map: vec![0],
            index_vector: 1,
            ..IndexingDims::default()
        };
        let gather = Op::Gather(Box::new(Gather::new(dims, slice_sizes)));
        let received = b.op(gather, &[join(self.gather(input), 0), row]);
        last.ge(0).broadcast(&output.dims(), &[0]).select(received, output)
    }
}
