//! Moves an array from one placement to another.

use super::placement::{Placement, nests};
use super::split::{Split, ranks};
use crate::graph::Graph;
use phlox_hlo::{BinaryOp, Collective, CollectiveKind as Kind, Direction, InstrId, Op, PadDim, SliceDim};
use phlox_shape::{Array, Complex, ElementType, Scalar, Shape};

/// Each device's part of an array.
#[derive(Clone)]
pub(super) struct Placed {
    pub id: InstrId,
    pub placement: Placement,
}

/// Adds the ops that depend on which device runs them.
#[derive(Clone, Copy)]
pub(super) struct Devices {
    pub replicas: usize,
    pub partitions: usize,
}

/// What changes no sum. For floats that is -0.
pub(super) fn nothing(g: &mut Graph, like: InstrId) -> InstrId {
    let ty = g.ty(like);
    let value = if ty.is_complex() { Scalar::Complex(Complex::new(-0.0, -0.0)) } else { Scalar::Float(-0.0) };
    g.filled(ty, &g.dims(like), value)
}

impl Devices {
    /// An `s64` that is the device's coordinate times `scale`.
    pub fn offset(self, g: &mut Graph, split: &Split, scale: usize) -> InstrId {
        let table =
            Array::from_fn(ElementType::S64, [self.partitions], |device| (split.of(device) * scale) as u128);
        let Some(table) = table.ok().filter(|_| !split.is_whole()) else {
            return g.filled(ElementType::S64, &[], Scalar::Int(0));
        };
        let (table, device) =
            (g.constant(table), g.emit(Op::PartitionId, &[], Shape::scalar(ElementType::U32)));
        let entry = g.dynamic_slice(table, &[device], &[1]);
        g.reshape(entry, &[])
    }

    /// `x` on the devices whose coordinate is 0, and [`nothing`] on the rest.
    pub fn only_first(self, g: &mut Graph, split: &Split, x: InstrId) -> InstrId {
        let (coordinate, dims) = (self.offset(g, split, 1), g.dims(x));
        let zero = g.int_like(coordinate, 0);
        let is_first = g.compare(Direction::Eq, coordinate, zero);
        let (is_first, nothing) = (g.splat(is_first, &dims), nothing(g, x));
        g.select(is_first, x, nothing)
    }

    /// A collective among groups of partitions, within each replica.
    pub fn collective(
        self,
        g: &mut Graph,
        kind: Kind,
        groups: &[Vec<usize>],
        x: InstrId,
        dims: &[usize],
    ) -> InstrId {
        let mut op = Collective::new(kind, groups.to_vec());
        op.channel = 1;
        if !matches!(kind, Kind::AllToAll { .. } | Kind::Permute | Kind::Broadcast) {
            let within = |replica: usize| {
                groups
                    .iter()
                    .map(move |group| group.iter().map(|member| replica * self.partitions + member).collect())
            };
            (op.groups, op.global_ids) = ((0..self.replicas).flat_map(within).collect(), true);
        }
        g.emit(Op::Collective(Box::new(op)), &[x], Shape::array(g.ty(x), dims))
    }

    /// Gives `x`, whose whole has these dimensions, the placement `to`. Also says whether that took a gather.
    pub fn reshard(self, g: &mut Graph, x: Placed, whole: &[usize], to: &Placement) -> (InstrId, bool) {
        if whole.contains(&0) {
            return (g.filled(g.ty(x.id), &to.local(whole), Scalar::Int(0)), false);
        }
        let mut mover = Mover { devices: self, g, whole, id: x.id, now: x.placement, has_gathered: false };
        let relabelled = mover.now.under(&to.manual);
        if relabelled != mover.now {
            // What cannot stand beside the new manual axes must go while the old ones still hold.
            mover.go(&Placement { manual: mover.now.manual.clone(), ..relabelled.clone() });
            mover.now = relabelled;
        }
        mover.go(to);
        (mover.id, mover.has_gathered)
    }
}

struct Mover<'a, 'g> {
    devices: Devices,
    g: &'a mut Graph<'g>,
    whole: &'a [usize],
    id: InstrId,
    now: Placement,
    has_gathered: bool,
}

impl Mover<'_, '_> {
    fn go(&mut self, to: &Placement) {
        self.slice(to);
        self.reduce(to);
        while self.trade_dims(to) {}
        self.permute(to);
        (0..self.whole.len()).for_each(|d| self.gather(d, to));
        self.slice(to);
        if let Some(more) = to.unreduced.beyond(&self.now.unreduced).filter(|more| !more.is_whole()) {
            self.id = self.devices.only_first(self.g, &more, self.id);
        }
        self.now.unreduced = to.unreduced.clone();
    }

    /// A collective among the devices that differ along `split`, which `rest` lacks. It leads to `next`.
    fn collective(&mut self, kind: Kind, split: &Split, rest: &Placement, next: Placement) {
        let (groups, mut dims) = (split.groups(&rest.all().unwrap_or_default()), self.g.dims(self.id));
        match kind {
            Kind::AllGather { dim } => dims[dim] *= split.count(),
            Kind::ReduceScatter { dim, .. } => dims[dim] /= split.count(),
            _ => {}
        }
        (self.id, self.now) = (self.devices.collective(self.g, kind, &groups, self.id, &dims), next);
    }

    /// The part of `to`'s split of a dimension that follows the present one, if it can be had by cutting tiles evenly.
    fn further(&self, d: usize, to: &Placement, count: usize) -> Option<(Split, Split)> {
        let (now, wanted) = (&self.now.dims[d], &to.dims[d]);
        let fits = wanted.starts_with(now) && wanted.count().is_multiple_of(now.count() * count);
        let longer = (fits && self.whole[d].is_multiple_of(wanted.count()))
            .then(|| wanted.major(now.count() * count))?;
        Some((longer.after(now.count()), longer))
    }

    /// Adds up the partial sums that `to` does not keep.
    fn reduce(&mut self, to: &Placement) {
        if to.unreduced.beyond(&self.now.unreduced).is_some() {
            return;
        }
        let (kept, summed) = match self.now.unreduced.beyond(&to.unreduced) {
            Some(summed) => (to.unreduced.clone(), summed),
            None => (Split::default(), self.now.unreduced.clone()),
        };
        let ty = self.g.ty(self.id);
        let reducer = self.g.combiner(if ty == ElementType::Pred { BinaryOp::Or } else { BinaryOp::Add }, ty);
        let rest = Placement { unreduced: kept, ..self.now.clone() };
        let scatters = |dim| {
            let (split, longer) = self.further(dim, to, summed.count())?;
            (split.unordered() == summed.unordered()).then_some((dim, split, longer))
        };
        match (0..self.whole.len()).find_map(scatters) {
            Some((dim, split, longer)) => {
                self.collective(Kind::ReduceScatter { dim, reducer }, &split, &rest, rest.with(dim, longer));
            }
            None => self.collective(Kind::AllReduce { reducer }, &summed, &rest, rest.clone()),
        }
    }

    /// The split of a dimension that can stay on the way to `to`, and the rest.
    fn surplus(&self, d: usize, to: &Placement) -> Option<(Split, Split)> {
        let (now, wanted, size) = (&self.now.dims[d], &to.dims[d], self.whole[d]);
        let is_even = size.is_multiple_of(now.count()) && size.is_multiple_of(wanted.count());
        let kept = if is_even { now.common(wanted) } else { Split::default() };
        (!nests(now, wanted, size)).then(|| (kept.clone(), now.after(kept.count())))
    }

    /// Moves a split that one dimension must lose to another that needs it.
    fn trade_dims(&mut self, to: &Placement) -> bool {
        let rank = self.whole.len();
        let find = |(from, onto): (usize, usize)| {
            let (kept, split) = self
                .surplus(from, to)
                .filter(|_| self.whole[from].is_multiple_of(self.now.dims[from].count()))?;
            let (_, longer) = self.further(onto, to, split.count()).filter(|(next, _)| *next == split)?;
            Some((from, onto, kept, split, longer))
        };
        let Some((from, onto, kept, split, longer)) =
            (0..rank * rank).map(|k| (k / rank, k % rank)).find_map(find)
        else {
            return false;
        };
        let (rest, mut dims) = (self.now.with(from, kept), self.g.dims(self.id));
        self.collective(Kind::AllToAll { dim: Some(onto) }, &split, &rest, rest.with(onto, longer));
        // The parts now lie side by side along `onto`, and belong side by side along `from`.
        dims[onto] /= split.count();
        dims.insert(onto, split.count());
        let mut order: Vec<_> = (0..=rank).filter(|&d| d != onto).collect();
        order.insert(from, onto);
        let parts = self.g.reshape(self.id, &dims);
        let parts = self.g.transpose(parts, &order);
        self.id = self.g.reshape(parts, &self.now.local(self.whole));
        true
    }

    /// If the tiles are right but on the wrong devices, sends each where it belongs.
    fn permute(&mut self, to: &Placement) {
        let next = Placement { unreduced: self.now.unreduced.clone(), ..to.clone() };
        let has_same_tiles = self.now.dims.iter().map(Split::count).eq(to.dims.iter().map(Split::count));
        let Some((now, wanted)) =
            self.now.all().zip(next.all()).filter(|_| has_same_tiles && next != self.now)
        else {
            return;
        };
        let order = |split: &Split| {
            let mut devices: Vec<_> = (0..self.devices.partitions).collect();
            // A device that has its tile already is its own source.
            let stays = ranks(
                devices
                    .iter()
                    .map(|&device| 2 * split.of(device) + usize::from(now.of(device) == wanted.of(device))),
            );
            devices.sort_by_key(|&device| {
                (split.of(device), now.of(device) != wanted.of(device), stays[device])
            });
            devices
        };
        let pairs: Vec<_> = order(&now)
            .into_iter()
            .zip(order(&wanted))
            .map(|(source, target)| vec![source, target])
            .collect();
        let dims = self.g.dims(self.id);
        (self.id, self.now) = (self.devices.collective(self.g, Kind::Permute, &pairs, self.id, &dims), next);
    }

    fn gather(&mut self, dim: usize, to: &Placement) {
        let Some((kept, split)) = self.surplus(dim, to) else { return };
        let rest = self.now.with(dim, kept);
        if self.now.unreduced.is_whole() && split.unordered() == to.unreduced {
            // Tiles that lie in zeros add up to the whole.
            let mut dims = self.g.dims(self.id);
            let starts = self.starts(dim, &split, dims[dim]);
            dims[dim] *= split.count();
            let zeros = self.g.filled(self.g.ty(self.id), &dims, Scalar::Int(0));
            let zeros = nothing(self.g, zeros);
            self.id = self.g.dynamic_update_slice(zeros, self.id, &starts);
            self.now = Placement { unreduced: to.unreduced.clone(), ..rest };
        } else {
            self.collective(Kind::AllGather { dim }, &split, &rest, rest.clone());
            self.has_gathered = true;
        }
        let unpadded =
            self.now.local(self.whole).into_iter().map(|limit| SliceDim { start: 0, limit, stride: 1 });
        self.id = self.g.slice(self.id, unpadded.collect());
    }

    /// The indices at which a device's tile of one dimension starts.
    fn starts(&mut self, dim: usize, split: &Split, size: usize) -> Vec<InstrId> {
        let whole = Split::default();
        (0..self.whole.len())
            .map(|d| self.devices.offset(self.g, if d == dim { split } else { &whole }, size))
            .collect()
    }

    /// Cuts each dimension down to its tile under `to`, where that needs no other device.
    fn slice(&mut self, to: &Placement) {
        for (d, wanted) in to.dims.iter().enumerate() {
            let next = self.now.with(d, wanted.clone());
            if *wanted == self.now.dims[d]
                || !nests(&self.now.dims[d], wanted, self.whole[d])
                || !next.is_valid()
            {
                continue;
            }
            let (split, sizes) = (wanted.after(self.now.dims[d].count()), next.local(self.whole));
            let (ty, mut padded) = (self.g.ty(self.id), self.g.dims(self.id));
            let mut padding = vec![PadDim::default(); padded.len()];
            padding[d].high = (sizes[d] * split.count() - padded[d]) as i64;
            if padding[d].high > 0 {
                padded[d] = sizes[d] * split.count();
                let zero = self.g.filled(ty, &[], Scalar::Int(0));
                self.id = self.g.emit(Op::Pad(padding), &[self.id, zero], Shape::array(ty, padded));
            }
            let starts = self.starts(d, &split, sizes[d]);
            (self.id, self.now) = (self.g.dynamic_slice(self.id, &starts, &sizes), next);
        }
    }
}
