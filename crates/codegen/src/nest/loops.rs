//! A `while` whose trips never mix the positions of some axis runs all its trips for one tile of it at a time.

use super::cost::lengths;
use super::graph::{Graph, is_product};
use super::link::{self, Link, Reach, links};
use super::region::{Members, Region};
use crate::array;
use crate::cost::work_ns;
use crate::fuse::is_free;
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_kernels::Machine;
use phlox_shape::Shape;
use rustc_hash::FxHashMap;

/// The most that a tile may add to its share of a trip's time.
const OVERHEAD: f64 = 0.1;
/// The same where the arrays come from memory. A short tile then wins time back, since it walks fewer of their rows at once.
const STREAMING_OVERHEAD: f64 = 0.3;
/// More tiles would serve no more threads.
const MOST_TILES: usize = 256;

type Place = (ComputationId, InstrId);

/// The arrays within a loop. One that is only passed on, through tuples and control flow, is one value.
struct Values<'a> {
    module: &'a Module,
    /// The first of each instruction's leaves.
    firsts: FxHashMap<Place, usize>,
    parents: Vec<usize>,
    /// The instructions that do something else than pass values on.
    ops: Vec<Place>,
}

impl Values<'_> {
    fn value(&self, place: Place, leaf: usize) -> usize {
        let mut value = self.firsts[&place] + leaf;
        while self.parents[value] != value {
            value = self.parents[value];
        }
        value
    }

    fn join(&mut self, (a, first): (Place, usize), b: Place) {
        for leaf in 0..self.module[b.0][b.1].shape.leaf_count() {
            let (a, b) = (self.value(a, first + leaf), self.value(b, leaf));
            self.parents[a.max(b)] = a.min(b);
        }
    }

    /// Adds a computation whose parameter is `given`, and gives the place of its result.
    fn enter(&mut self, id: ComputationId, given: Place) -> Option<Place> {
        let module = self.module;
        for (instruction, x) in module[id].iter() {
            self.declare((id, instruction));
            let (place, operand) = ((id, instruction), |number: usize| (id, x.operands[number]));
            match &x.op {
                Op::Parameter(_) => self.join((given, 0), place),
                Op::Tuple => {
                    (x.shape.leaf_count() == x.operands.len()).then_some(())?;
                    (0..x.operands.len()).for_each(|leaf| self.join((place, leaf), operand(leaf)));
                }
                &Op::GetTupleElement(leaf) => self.join((operand(0), leaf), place),
                Op::OptBarrier => self.join((operand(0), 0), place),
                Op::While { .. } => {
                    self.join((operand(0), 0), place);
                    self.enter_loop(place)?;
                }
                Op::Conditional { branches } => {
                    for (number, &branch) in branches.iter().enumerate() {
                        let result = self.enter(branch, operand(number + 1))?;
                        self.join((place, 0), result);
                    }
                }
                op if crate::lower::is_host_op(op) => return None,
                _ => self.ops.push(place),
            }
        }
        Some((id, module[id].root()))
    }

    fn declare(&mut self, place: Place) {
        let first = self.parents.len();
        self.firsts.insert(place, first);
        self.parents.extend(first..first + self.module[place.0][place.1].shape.leaf_count());
    }

    fn enter_loop(&mut self, place: Place) -> Option<()> {
        let Op::While { condition, body } = self.module[place.0][place.1].op else { return None };
        self.enter(condition, place)?;
        let result = self.enter(body, place)?;
        self.join((place, 0), result);
        Some(())
    }

    /// The values that an op gives, and then those that it takes, each with its operand's number.
    fn ends(&self, place: Place) -> impl Iterator<Item = (usize, Option<usize>)> {
        let instruction = &self.module[place.0][place.1];
        let results = (0..instruction.shape.leaf_count()).map(move |leaf| (self.value(place, leaf), None));
        let operands = instruction.operands.iter().enumerate();
        results.chain(operands.map(move |(number, &id)| (self.value((place.0, id), 0), Some(number))))
    }

    /// Follows a dimension of one value to all that it meets, unless an op mixes it or tells its positions apart.
    fn follow(&self, start: usize, dim: usize, size: usize) -> Option<Labels> {
        let mut touching = vec![Vec::new(); self.parents.len()];
        for &place in &self.ops {
            self.ends(place).for_each(|(value, end)| touching[value].push((place, end)));
        }
        let (mut dims, mut cut) = (FxHashMap::from_iter([(start, dim)]), FxHashMap::default());
        let mut pending = vec![(start, dim)];
        let dim_at = |link: &Link, end: Option<usize>| end.map_or(link.result, |number| link.dim_of(number));
        while let Some((value, dim)) = pending.pop() {
            for &(place, end) in &touching[value] {
                if let Some(link) = cut.get(&place) {
                    (dim_at(link, end) == Some(dim)).then_some(())?;
                    continue;
                }
                let links = links(self.module, &self.module[place.0], &self.module[place.0][place.1]);
                let link = links.into_iter().find(|link| dim_at(link, end) == Some(dim))?;
                let divides = match link.reach {
                    Reach::Same => link.size.is_multiple_of(size),
                    Reach::Ratio(_, unit) => (link.size / unit).is_multiple_of(size),
                    _ => false,
                };
                (divides && link.result.is_some()).then_some(())?;
                for (other, dim) in
                    self.ends(place).filter_map(|(other, end)| Some((other, dim_at(&link, end)?)))
                {
                    match dims.insert(other, dim) {
                        None => pending.push((other, dim)),
                        Some(known) => (known == dim).then_some(())?,
                    }
                }
                cut.insert(place, link);
            }
        }
        let leaves = |&place: &Place| {
            let count = self.module[place.0][place.1].shape.leaf_count();
            (place, (0..count).map(|leaf| dims.get(&self.value(place, leaf)).copied()).collect())
        };
        Some(Labels { size, dims: self.firsts.keys().map(leaves).collect(), links: cut })
    }
}

/// How everything within a loop is cut along one axis.
pub(super) struct Labels {
    size: usize,
    /// The dimension of each leaf of each instruction.
    dims: FxHashMap<Place, Vec<Option<usize>>>,
    links: FxHashMap<Place, Link>,
}

impl Labels {
    /// Makes a computation work on this many positions of the axis.
    pub fn cut(&self, id: ComputationId, computation: &mut Computation, length: usize) {
        for instruction in computation.ids() {
            let (place, x) = ((id, instruction), &mut computation[instruction]);
            if let Some(link) = self.links.get(&place) {
                let length = link.size / self.size * length;
                link::cut(x, link, length, length, (0, 0));
            } else if let Some(dims) = self.dims.get(&place) {
                let resize = |(leaf, dim): (&Shape, &Option<usize>)| {
                    dim.map_or(leaf.clone(), |dim| {
                        link::resized(leaf, dim, array(leaf).dims()[dim] / self.size * length)
                    })
                };
                let mut leaves = x.shape.leaves().into_iter().zip(dims).map(resize);
                x.shape = if x.shape.is_tuple() {
                    Shape::tuple(leaves)
                } else {
                    leaves.next().unwrap_or(Shape::Token)
                };
            }
        }
    }

    /// The shortest tile that keeps vectors full and adds little to a trip.
    fn length(&self, values: &Values, graph: &Graph, region: &Region, machine: &Machine) -> Option<usize> {
        let (mut shared, mut each, mut partial) = (0.0, 0.0, Vec::new());
        for place in &values.ops {
            let (computation, x) = (&values.module[place.0], &values.module[place.0][place.1]);
            let (work, Some(link)) = (work_ns(computation, x, machine), self.links.get(place)) else {
                each += work_ns(computation, x, machine);
                continue;
            };
            shared += work;
            // Element-wise ops join a neighbour's step.
            each += if x.op.is_elementwise() || is_free(&x.op) { 0.0 } else { machine.step_ns as f64 / 4.0 };
            let whole = (0..2).filter(|&number| is_product(&x.op) && link.dim_of(number).is_none());
            each += whole
                .map(|number| computation[x.operands[number]].shape.bytes() as f64 * machine.rates().pack_ns)
                .sum::<f64>();
            let inner = |x: &Instruction| {
                array(&x.shape).dims()[link.result.unwrap_or(0)..].iter().product::<usize>()
            };
            partial.push((inner(x) / self.size, work));
        }
        let copied =
            region.items.iter().filter(|item| item.is_result || item.link().is_none()).filter_map(|item| {
                let shape = array(&graph[item.id].shape);
                shape.dims()[..item.dim()?].iter().any(|&size| size > 1).then(|| shape.bytes())
            });
        let (copied, lanes) = (copied.sum::<usize>(), if machine.step_ns == 0 { 1 } else { 16 });
        let tiled = region.items.iter().filter(|item| item.link().is_none() && item.dim().is_some());
        let streams = tiled.map(|item| graph.bytes(item.id)).sum::<usize>() > machine.l3;
        let overhead = if streams { STREAMING_OVERHEAD } else { OVERHEAD };
        let suits = |&length: &usize| {
            let (share, tiles) = (length as f64 / self.size as f64, self.size.div_ceil(length));
            let idle = |&(inner, work): &(usize, f64)| {
                work * ((inner * length).next_multiple_of(lanes) as f64 / (inner * length) as f64 - 1.0)
            };
            tiles <= MOST_TILES
                && 2 * length <= self.size + 1
                && each + share * partial.iter().map(idle).sum::<f64>() <= overhead * share * shared
        };
        lengths(self.size, region.grain)
            .into_iter()
            .find(suits)
            .filter(|length| copied / self.size * length <= machine.l3 / 4)
    }
}

/// The loop `id` of computation `at` as a region, with its labels and the length of its tiles.
pub(super) fn tiled(
    graph: &Graph,
    place @ (_, id): Place,
    machine: &Machine,
) -> Option<(Region, Labels, usize)> {
    let (state, users) = (graph[id].operands[0], &graph.users[id.index()]);
    let is_alone = graph[state].op == Op::Tuple && graph.users[state.index()] == [id];
    (is_alone && graph[id].control.is_empty() && id != graph.computation.root()).then_some(())?;
    let mut values =
        Values { module: graph.module, firsts: FxHashMap::default(), parents: Vec::new(), ops: Vec::new() };
    values.declare(place);
    values.enter_loop(place)?;
    let leaf_of =
        |user: InstrId| if let Op::GetTupleElement(leaf) = graph[user].op { Some(leaf) } else { None };
    let seed = *users.iter().max_by_key(|&&user| graph.bytes(user))?;
    let sizes = array(&graph[seed].shape).dims().iter().copied().enumerate().filter(|&(_, size)| size > 1);
    sizes.into_iter().find_map(|(dim, size)| {
        let labels = values.follow(values.value(place, leaf_of(seed)?), dim, size)?;
        let (dims, shapes) = (&labels.dims[&place], graph[id].shape.leaves());
        let operands = dims.iter().enumerate().filter_map(|(leaf, dim)| Some((leaf, (*dim)?)));
        operands.clone().all(|(leaf, dim)| array(shapes[leaf]).dims()[dim] == size).then_some(())?;
        let link = |result, operands| Link { size, result: Some(result), operands, reach: Reach::Same };
        let mut members =
            Members::from([(state, link(0, operands.collect())), (id, link(0, [(0, 0)][..].into()))]);
        for &user in users {
            members.insert(user, link(dims[leaf_of(user)?]?, [(0, 0)][..].into()));
        }
        let region = Region::new(graph, &members, seed)?;
        let length = labels.length(&values, graph, &region, machine)?;
        Some((region, labels, length))
    })
}
