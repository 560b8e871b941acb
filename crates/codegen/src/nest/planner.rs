//! Chooses the nests of a module, the largest array first, and compiles their bodies.

use super::body::{Cutter, Sum};
use super::cost::{self, ENOUGH_TILES, Estimate};
use super::graph::{Graph, weights};
use super::loops::{self, Labels};
use super::region::{Parts, Region, Role};
use super::splice::{self, Rebuilt};
use super::{Body, Nest, Span, band, recompute, softmax, spread};
use crate::fuse::{self, Fused, Home, Structure};
use crate::{Options, array};
use phlox_hlo::{Alias, Computation, ComputationId, InstrId, Module, Op};
use phlox_shape::{Result, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// The most different bodies in one nest: the first tile's, the last one's, and those between.
const MOST_SPANS: usize = 4;
const MOST_LEVELS: usize = 4;

/// What lasts through the compilation of a module and of its tiles.
pub(crate) struct Planner<'a> {
    pub options: &'a Options,
    /// Layers of a model often have equal tiles.
    bodies: FxHashMap<(Vec<Structure>, Vec<Alias>), Rc<Body>>,
    level: usize,
    /// How many tiles the enclosing nests make.
    tiles: usize,
    decisions: usize,
    /// Whether an enclosing tile is compiled for several widths of band already.
    is_banded: bool,
}

/// The nests of a module by their `fusion`'s body, and a line for each large array that is in none.
#[derive(Default)]
pub(crate) struct Nests {
    pub nests: Vec<(ComputationId, Nest)>,
    pub refusals: Vec<String>,
}

/// The dimensions that were part of a region that did not pay. They would give the same region again.
type Hopeless = FxHashSet<(InstrId, Option<usize>)>;

/// A nest that has been decided on.
struct Choice {
    region: Region,
    length: usize,
    labels: Option<Labels>,
    /// The number of each span's first tile, and its parts.
    spans: Vec<(usize, Parts)>,
}

/// A computation after one decision.
struct Change {
    computation: Computation,
    homes: Vec<Home>,
    map: Vec<Option<InstrId>>,
    added: Vec<Computation>,
}

impl Change {
    fn new(Rebuilt { computation, homes, map, .. }: Rebuilt, added: Vec<Computation>) -> Self {
        Self { computation, homes, map, added }
    }
}

fn spans(graph: &Graph, region: &Region, length: usize) -> Option<Vec<(usize, Parts)>> {
    let tiles = region.tiles(length);
    let mut spans = vec![(0, region.parts(graph, length, 0)?)];
    // Without halos, only the last tile can differ.
    let first = if region.has_halos() { 1 } else { tiles.saturating_sub(1).max(1) };
    let mut before = region.parts(graph, length, first - 1)?;
    for tile in first..tiles {
        let parts = region.parts(graph, length, tile)?;
        let is_cut_short = |(_, item)| region.share(item, length, tile).len() != region.step(item, length);
        if region.results().any(is_cut_short) || !region.follows(length, &before, &parts) {
            spans.push((tile, parts.clone()));
        }
        (spans.len() <= MOST_SPANS).then_some(())?;
        before = parts;
    }
    Some(spans)
}

impl<'a> Planner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, bodies: FxHashMap::default(), level: 0, tiles: 1, decisions: 0, is_banded: false }
    }

    pub fn nests(&mut self, module: &mut Module) -> Result<Nests> {
        let (mut nests, mut pending) = (Nests::default(), vec![module.entry_id()]);
        while let Some(id) = pending.pop().filter(|_| self.level < MOST_LEVELS) {
            self.nest_computation(module, id, &mut nests)?;
            let control =
                module[id].iter().filter(|(_, x)| matches!(x.op, Op::While { .. } | Op::Conditional { .. }));
            pending.extend(control.flat_map(|(_, x)| x.op.called()));
        }
        Ok(nests)
    }

    /// The instructions to try, the last first: loops, and then large arrays by size.
    fn seeds(&self, computation: &Computation) -> Vec<InstrId> {
        let weights = weights(computation);
        let is_seed = |&id: &InstrId| match &computation[id] {
            x if matches!(x.op, Op::While { .. }) => {
                self.level == 0 && x.shape.bytes() >= self.options.machine.l1 / 16
            }
            x if matches!(x.op, Op::Parameter(_) | Op::Constant(_)) || x.shape.is_tuple() => false,
            _ => id != computation.root() && weights[id.index()] >= self.options.machine.l2,
        };
        let mut seeds = Vec::from_iter(computation.ids().rev().filter(is_seed));
        seeds.sort_by_key(|&id| (computation[id].shape.is_tuple(), weights[id.index()]));
        seeds
    }

    fn nest_computation(&mut self, module: &mut Module, id: ComputationId, nests: &mut Nests) -> Result<()> {
        let mut seeds = self.seeds(&module[id]);
        if seeds.is_empty() {
            return Ok(());
        }
        let nowhere = vec![Home::Nowhere; module[id].len()];
        if let Some(computation) = softmax::divide_last(&Graph::new(module, &module[id], &nowhere), &seeds) {
            (seeds, module[id]) = (self.seeds(&computation), computation);
        }
        let (mut homes, l3) = (fuse::homes(module, id)?, self.options.machine.l3);
        seeds.retain(|&seed| module[id][seed].shape.bytes() > l3);
        self.decide(module, id, &mut homes, seeds, |planner, graph, seed, _| {
            Ok(recompute::recompute(graph, seed, &planner.options.machine)
                .map(|new| Change::new(new, Vec::new())))
        })?;
        let seeds = self.seeds(&module[id]);
        self.decide(module, id, &mut homes, seeds, |planner, graph, seed, hopeless| {
            match planner.choose(graph, (id, seed), hopeless) {
                Ok(choice) => planner.build(graph, &choice, nests).map(Some),
                Err(why) => {
                    let refusal = |why| format!("{}: in no nest because {why}", fuse::describe(&graph[seed]));
                    nests.refusals.extend(why.map(refusal));
                    Ok(None)
                }
            }
        })
    }

    /// Tries each seed once, the last first, on the computation as the earlier ones have left it.
    fn decide(
        &mut self,
        module: &mut Module,
        id: ComputationId,
        homes: &mut Vec<Home>,
        mut seeds: Vec<InstrId>,
        mut attempt: impl FnMut(&mut Self, &Graph, InstrId, &mut Hopeless) -> Result<Option<Change>>,
    ) -> Result<()> {
        while !seeds.is_empty() && self.options.most_nests.is_none_or(|most| self.decisions < most) {
            let (graph, mut hopeless) = (Graph::new(module, &module[id], homes), Hopeless::default());
            // The decision is counted first, so that those within its tiles come after it.
            self.decisions += 1;
            let attempts =
                std::iter::from_fn(|| seeds.pop()).map(|seed| attempt(self, &graph, seed, &mut hopeless));
            let Some(change) = attempts.filter_map(Result::transpose).next().transpose()? else {
                self.decisions -= 1;
                break;
            };
            seeds = seeds.into_iter().filter_map(|seed| change.map[seed.index()]).collect();
            (module[id], *homes) = (change.computation, change.homes);
            change.added.into_iter().for_each(|computation| _ = module.push(computation));
        }
        Ok(())
    }

    /// The best nest around `seed`, or why there is none if that is worth saying.
    fn choose(
        &self,
        graph: &Graph,
        (computation, seed): (ComputationId, InstrId),
        hopeless: &mut Hopeless,
    ) -> Result<Choice, Option<&'static str>> {
        let machine = &self.options.machine;
        if let Op::While { .. } = graph[seed].op {
            let (region, labels, length) = loops::tiled(graph, (computation, seed), machine).ok_or(None)?;
            let spans = spans(graph, &region, length).ok_or(None)?;
            return Ok(Choice { region, length, labels: Some(labels), spans });
        }
        if graph.home(seed) != Home::Memory {
            return Err(None);
        }
        let (bytes, sizes) = (graph.weights[seed.index()], array(&graph[seed].shape).dims());
        let (mut found, mut why) =
            (Vec::<(Estimate, Choice)>::new(), "along each axis some reader needs all of it");
        for dim in (0..sizes.len()).filter(|&dim| sizes[dim] > 1) {
            if hopeless.contains(&(seed, Some(dim))) {
                why = "tiles would cost more than they save";
                continue;
            }
            let mut known = 0;
            let mut thresholds = [bytes / 2, bytes / 16, 0].map(|least| least.max(machine.l2 / 2)).to_vec();
            thresholds.dedup();
            for least in thresholds {
                let Some(region) = spread::grow(graph, (seed, dim), least) else { break };
                if std::mem::replace(&mut known, region.items.len()) == known {
                    continue;
                }
                why = "tiles would cost more than they save";
                let mut estimates = cost::estimates(graph, &region, machine, self.tiles).into_iter().take(3);
                match estimates.find_map(|estimate| Some((estimate, spans(graph, &region, estimate.length)?)))
                {
                    Some((estimate, spans)) => found
                        .push((estimate, Choice { region, length: estimate.length, labels: None, spans })),
                    None if least >= bytes / 2 => {
                        let alike = region.items.iter().filter(|item| {
                            item.is_member && !item.is_result && graph.weights[item.id.index()] == bytes
                        });
                        hopeless.extend(alike.map(|item| (item.id, item.dim())));
                    }
                    None => {}
                }
            }
        }
        // An axis that costs nothing to cut goes outermost, even if its tiles are still large: they are cut again.
        let best =
            found.iter().map(|found| found.0).max_by(|a, b| a.gain.total_cmp(&b.gain)).ok_or(Some(why))?;
        let rank = |x: &Estimate| {
            let is_thorough = x.absorbed >= 0.9 * best.absorbed;
            // Threads can share the outermost loop only if it is parallel.
            (
                is_thorough && x.is_free,
                is_thorough && (!x.is_ordered || self.tiles >= ENOUGH_TILES),
                x.gain as u64,
            )
        };
        found.into_iter().rev().max_by_key(|found| rank(&found.0)).map(|found| found.1).ok_or(None)
    }

    fn body(&mut self, mut module: Module, tiles: usize, may_band: bool) -> Result<Rc<Body>> {
        let key = (module.ids().map(|id| fuse::structure(&module[id])).collect(), module.aliases.clone());
        if let Some(body) = self.bodies.get(&key) {
            return Ok(body.clone());
        }
        let outer = (self.level, self.tiles, self.is_banded);
        self.is_banded = self.is_banded || may_band && band::narrow(&mut module)?;
        (self.level, self.tiles) = (outer.0 + 1, outer.1.saturating_mul(tiles));
        let fused = phlox_passes::optimize(&module, &self.options.passes)
            .and_then(|module| Fused::with_planner(module, self));
        (self.level, self.tiles, self.is_banded) = outer;
        let fused = fused?;
        let body = Rc::new(Body { plan: phlox_buffers::assign(fused.module())?, fused });
        self.bodies.insert(key, body.clone());
        Ok(body)
    }

    fn build(&mut self, graph: &Graph, choice: &Choice, nests: &mut Nests) -> Result<Change> {
        let (Choice { region, length, labels, .. }, machine) = (choice, self.options.machine);
        let inputs = region.items.iter().filter(|item| matches!(item.role, Role::Input(_)));
        let mut inputs = Vec::from_iter(inputs.map(|item| item.id));
        inputs.sort_unstable();
        inputs.dedup();
        let (cutter, tiles) = (
            Cutter { graph, region, length: *length, inputs: &inputs, labels: labels.as_ref() },
            region.tiles(*length),
        );
        // A softmax that can run along its keys skips tiles of them instead.
        let is_member = |id| region.items.iter().any(|item| item.id == id);
        let may_band =
            labels.is_none() && !graph.running().iter().any(|running| is_member(running.softmax.exp));
        let mut spans = Vec::new();
        for (number, (first, parts)) in choice.spans.iter().enumerate() {
            let (tile, end) =
                (cutter.tile(*first, parts)?, choice.spans.get(number + 1).map_or(tiles, |next| next.0));
            spans.push(Span {
                tiles: end - first,
                body: self.body(tile.module, tiles, may_band)?,
                parameters: tile.parameters,
                results: tile.results,
            });
        }

        let shapes = |ids: &mut dyn Iterator<Item = InstrId>| Vec::from_iter(ids.map(|id| &graph[id].shape));
        let carried =
            Vec::from_iter(region.results().filter(|(_, item)| item.is_carried()).map(|(_, item)| item.id));
        let operands = shapes(&mut inputs.iter().chain(&carried).copied());
        let results = shapes(&mut region.results().map(|(_, item)| item.id));
        let bytes = spans.iter().map(|span| span.bytes(&operands, &results)).max().unwrap_or(0);
        let total: usize =
            carried.iter().map(|&id| Ok(Sum::of(graph, id)?.shape.bytes())).sum::<Result<_>>()?;
        let wanted = if region.running.is_empty() { cost::stretches(&machine, tiles, total) } else { 1 };
        // Each thread would need that much memory. The estimate counted on half, but knew only of the large arrays.
        let is_sequential = wanted < 2 || bytes > machine.l3 / 4 * 3 && labels.is_none();
        let stretches = if is_sequential { 1 } else { wanted }.max(tiles.div_ceil(cost::LONGEST_STRETCH));

        let (meaning, body) = (
            splice::meaning(graph, region, &inputs, stretches)?,
            ComputationId::new(graph.module.ids().len()),
        );
        let (shape, scratch_bytes): (Shape, _) =
            (meaning.result_shape().clone(), if is_sequential { bytes } else { 0 });
        let step = splice::Step { region, inputs: &inputs, stretches, scratch_bytes, shape, body };
        let (new, mut added) = splice::splice(graph, &step)?;
        added.insert(0, meaning);
        nests
            .nests
            .push((body, Nest { size: region.size(), length: *length, spans, stretches, is_sequential }));
        Ok(Change::new(new, added))
    }
}
