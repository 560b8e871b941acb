//! The instructions of one nest, and the parts of each that a tile computes.

use super::graph::{Graph, Running};
use super::link::{Link, Reach};
use super::softmax::Sink;
use crate::array;
use crate::emit::gcd;
use crate::fuse::Home;
use phlox_hlo::{InstrId, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

/// The longest chain of instructions that a tile computes again.
const DEEPEST: usize = 64;

/// The instructions that move into a loop, each with the axis that the loop runs along.
pub(super) type Members = BTreeMap<InstrId, Link>;

#[derive(Clone, Debug)]
pub(super) enum Role {
    /// An array from outside, whole or cut along a dimension.
    Input(Option<usize>),
    /// An instruction that each tile computes whole.
    Whole,
    Cut(Link),
}

/// One use of an instruction in a nest.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub id: InstrId,
    pub role: Role,
    pub operands: SmallVec<[usize; 3]>,
    /// The length of its axis, or 0 if it is whole.
    pub size: usize,
    /// How far its part moves when the seed's moves by [`Region::grain`].
    pub pace: usize,
    /// Whether the instruction moves here, rather than being repeated here.
    pub is_member: bool,
    /// Whether the rest of the computation needs its result.
    pub is_result: bool,
}

impl Item {
    pub fn link(&self) -> Option<&Link> {
        if let Role::Cut(link) = &self.role { Some(link) } else { None }
    }

    /// The dimension along which its array is cut.
    pub fn dim(&self) -> Option<usize> {
        if let Role::Input(dim) = self.role { dim } else { self.link()?.result }
    }

    pub fn is_carried(&self) -> bool {
        self.link().is_some_and(|link| link.result.is_none())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Region {
    /// Each after its operands.
    pub items: Vec<Item>,
    /// The item whose axis measures the tiles.
    pub seed: usize,
    /// Every tile's length is a multiple of this.
    pub grain: usize,
    /// The softmaxes whose maximum grows from tile to tile. With any, the tiles run in order.
    pub running: Vec<Running>,
}

/// For each item, the parts of its axis that one tile needs, in order and apart.
pub(super) type Parts = Vec<SmallVec<[Range<usize>; 1]>>;

/// An operand's number, a part of it, and the padding before and after that.
type Read = (usize, Range<usize>, (i64, i64));

struct Collector<'a> {
    graph: &'a Graph<'a>,
    members: &'a Members,
    items: Vec<Item>,
    numbers: FxHashMap<(InstrId, Option<usize>), usize>,
}

impl Collector<'_> {
    fn add(&mut self, id: InstrId, role: Role, depth: usize) -> usize {
        let (graph, link) = (self.graph, if let Role::Cut(link) = &role { Some(link) } else { None });
        let sources = if matches!(role, Role::Input(_)) { &[][..] } else { &graph[id].operands };
        let operand = |(number, &id)| self.item(id, link.and_then(|link| link.dim_of(number)), depth);
        let operands = sources.iter().enumerate().map(operand).collect();
        let size = match role {
            Role::Input(Some(dim)) => array(&graph[id].shape).dims()[dim],
            _ => link.map_or(0, |link| link.size),
        };
        let is_member = self.members.contains_key(&id);
        self.items.push(Item { id, role, operands, size, pace: 0, is_member, is_result: false });
        self.items.len() - 1
    }

    fn item(&mut self, id: InstrId, dim: Option<usize>, depth: usize) -> usize {
        let key = (id, dim.filter(|_| !self.members.contains_key(&id)));
        if let Some(&number) = self.numbers.get(&key) {
            return number;
        }
        let role = match dim.map(|dim| self.graph.link_to(id, dim)) {
            _ if depth == DEEPEST || !self.graph.is_repeatable(id) => Role::Input(dim),
            None => Role::Whole,
            Some(link) => link.cloned().map_or(Role::Input(dim), Role::Cut),
        };
        let number = self.add(id, role, depth + 1);
        self.numbers.insert(key, number);
        number
    }
}

/// The members that the rest of the computation reads. What it can compute from others, it does.
fn results(graph: &Graph, members: &Members) -> FxHashSet<InstrId> {
    let (mut outside, mut results) = (FxHashSet::default(), FxHashSet::default());
    for (&id, link) in members.iter().rev() {
        let is_outside = |user: &InstrId| !members.contains_key(user) || outside.contains(user);
        if id == graph.computation.root() || graph.users[id.index()].iter().any(is_outside) {
            let is_repeated = link.result.is_some() && graph.home(id) == Home::Nowhere;
            if is_repeated { &mut outside } else { &mut results }.insert(id);
        }
    }
    results
}

impl Region {
    pub fn new(graph: &Graph, members: &Members, seed: InstrId) -> Option<Self> {
        let mut collector = Collector { graph, members, items: Vec::new(), numbers: FxHashMap::default() };
        let results = results(graph, members);
        for (&id, link) in members {
            let number = collector.add(id, Role::Cut(link.clone()), 0);
            collector.items[number].is_result = results.contains(&id);
            collector.numbers.insert((id, None), number);
        }
        let is_running = |Running { softmax, .. }: &&Running| {
            members.contains_key(&softmax.shifted)
                && members.get(&softmax.max).is_some_and(|link| link.result.is_none())
        };
        let running = Vec::from_iter(graph.running().iter().filter(is_running).cloned());
        // Outside the nest, a maximum is the final one.
        let is_given = |item: &Item| {
            matches!(item.role, Role::Input(_)) && running.iter().any(|x| x.softmax.views.contains(&item.id))
        };
        (!collector.items.iter().any(is_given)).then_some(())?;
        let mut region =
            Self { seed: *collector.numbers.get(&(seed, None))?, items: collector.items, grain: 1, running };
        region.set_paces()?;
        // The last tile takes what is left of each result, which must not be much more than a tile.
        let length = |item: &Item| item.size as f64 / item.pace as f64;
        let fits = |item: &Item| (0.75..1.25).contains(&(length(item) / length(&region.items[region.seed])));
        (!results.is_empty() && region.results().all(|(_, item)| fits(item))).then_some(region)
    }

    /// Works out from the seed, scaling everything up whenever a pace would not be a whole number.
    fn set_paces(&mut self) -> Option<()> {
        let mut neighbours = vec![Vec::new(); self.items.len()];
        for (user, item) in self.items.iter().enumerate() {
            let Some(link) = item.link() else { continue };
            let (from, to) = match link.reach {
                Reach::Ratio(from, to) => (from, to),
                Reach::Window { stride, .. } => (stride, 1),
                Reach::Same | Reach::Joined => (1, 1),
            };
            for &(number, _) in &link.operands {
                neighbours[user].push((item.operands[number], from, to));
                neighbours[item.operands[number]].push((user, to, from));
            }
        }
        let (mut paces, mut pending) = (vec![0usize; self.items.len()], vec![self.seed]);
        paces[self.seed] = 1;
        while let Some(item) = pending.pop() {
            for &(other, times, over) in &neighbours[item] {
                let scale = over / gcd(over, paces[item]);
                if scale > 1 {
                    paces
                        .iter_mut()
                        .try_for_each(|pace| pace.checked_mul(scale).map(|scaled| *pace = scaled))?;
                }
                let pace = (paces[item] / over).checked_mul(times)?;
                match std::mem::replace(&mut paces[other], pace) {
                    0 => pending.push(other),
                    known => (known == pace).then_some(())?,
                }
            }
        }
        self.grain = paces[self.seed];
        self.items.iter_mut().zip(paces).for_each(|(item, pace)| item.pace = pace);
        self.items
            .iter()
            .all(|item| (item.size == 0) == (item.pace == 0) && item.pace < 1 << 40)
            .then_some(())
    }

    pub fn results(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().filter(|(_, item)| item.is_result)
    }

    pub fn tiled_inputs(&self) -> impl Iterator<Item = (InstrId, usize)> {
        self.items.iter().filter(|item| item.link().is_none()).filter_map(|item| Some((item.id, item.dim()?)))
    }

    /// The softmaxes that an instruction is a sum of. A product may have one on each side.
    pub fn sinks(&self, id: InstrId) -> impl Iterator<Item = (&Running, &Sink)> {
        let all =
            self.running.iter().flat_map(|running| running.sinks.iter().map(move |sink| (running, sink)));
        all.filter(move |(_, sink)| sink.id == id)
    }

    pub fn is_running_max(&self, id: InstrId) -> bool {
        self.running.iter().any(|running| running.softmax.max == id)
    }

    pub fn size(&self) -> usize {
        self.items[self.seed].size
    }

    /// Whether any tile needs more of an array than its own share.
    pub fn has_halos(&self) -> bool {
        let mut links = self.items.iter().filter_map(Item::link);
        links.any(|link| matches!(link.reach, Reach::Window { .. } | Reach::Joined))
    }

    /// How far an item's part moves from one tile of this length to the next.
    pub fn step(&self, item: &Item, length: usize) -> usize {
        length / self.grain * item.pace
    }

    pub fn tiles(&self, length: usize) -> usize {
        self.results().map(|(_, item)| item.size.div_ceil(self.step(item, length))).min().unwrap_or(1)
    }

    /// The part of a result that a tile gives.
    pub fn share(&self, item: &Item, length: usize, tile: usize) -> Range<usize> {
        let step = self.step(item, length);
        tile * step..if tile + 1 == self.tiles(length) { item.size } else { (tile + 1) * step }
    }

    /// What `range` of the item reads of each operand that is cut.
    pub fn reads(&self, item: &Item, range: &Range<usize>) -> SmallVec<[Read; 3]> {
        let (Some(link), mut before) = (item.link(), 0) else { return SmallVec::new() };
        let read = |&(number, _): &(usize, usize)| {
            let (size, wanted) = (self.items[item.operands[number]].size, link.reads(range, before));
            let [start, end] = [wanted.start, wanted.end].map(|at| at.clamp(0, size as i64));
            before += size;
            (number, start as usize..end as usize, (start - wanted.start, wanted.end - end))
        };
        link.operands.iter().map(read).collect()
    }

    /// What one tile needs, unless it has a part that is all padding.
    pub fn parts(&self, graph: &Graph, length: usize, tile: usize) -> Option<Parts> {
        let mut parts: Parts = vec![SmallVec::new(); self.items.len()];
        for (number, item) in self.items.iter().enumerate().rev() {
            let mut wanted = std::mem::take(&mut parts[number]);
            wanted.extend(item.is_result.then(|| self.share(item, length, tile)));
            wanted.sort_unstable_by_key(|range| range.start);
            for range in wanted {
                let range = item.link().map_or(range.clone(), |link| link.widen(range));
                match parts[number].last_mut().filter(|last| last.end >= range.start) {
                    Some(last) => last.end = last.end.max(range.end),
                    None => parts[number].push(range),
                }
            }
            for range in parts[number].clone() {
                for (operand, read, _) in self.reads(item, &range) {
                    (!read.is_empty() || matches!(graph[item.id].op, Op::Concatenate { .. })).then_some(())?;
                    parts[item.operands[operand]].extend((!read.is_empty()).then_some(read));
                }
            }
        }
        Some(parts)
    }

    /// Whether a tile's parts are those of the tile before it, moved on by one step.
    pub fn follows(&self, length: usize, before: &Parts, after: &Parts) -> bool {
        self.items.iter().zip(before.iter().zip(after)).all(|(item, (before, after))| {
            let moved = |item: &Item, range: &Range<usize>| {
                let step = self.step(item, length);
                range.start + step..range.end + step
            };
            let reads_alike = |(old, new): (&Range<usize>, &Range<usize>)| {
                self.reads(item, old).into_iter().zip(self.reads(item, new)).all(|(old, new)| {
                    old.1.is_empty() && new.1.is_empty()
                        || (moved(&self.items[item.operands[old.0]], &old.1), old.2) == (new.1, new.2)
                })
            };
            before.iter().map(|range| moved(item, range)).eq(after.iter().cloned())
                && before.iter().zip(after).all(reads_alike)
        })
    }
}
