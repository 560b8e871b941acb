//! Turns each cluster of groups into a `fusion` and its recipe, and states what it may overwrite.

use super::extract::{Region, extract};
use super::groups::{Group, Kind};
use super::merge::Cluster;
use super::storage::Keeper;
use super::{LibraryUse, Recipe, Slot, Stages};
use crate::array;
use crate::emit::Stage;
use phlox_hlo::{
    Computation, ComputationId, Fusion, FusionKind, InstrId, Instruction, Module, Op, Overwrite,
};
use phlox_kernels::{Call, Isa};
use phlox_shape::{Error, Result};
use rustc_hash::FxHashMap;

/// An array of this size is unlikely to be in the second-level caches.
const UNCACHED_BYTES: usize = 2 << 20;

pub(super) struct Steps<'a> {
    module: &'a mut Module,
    source: &'a Computation,
    groups: &'a [Group],
    clusters: &'a [Cluster],
    isa: Isa,
    keeper: Keeper<'a>,
    output: Computation,
    /// Where each stored array is in the output.
    map: Vec<InstrId>,
}

impl<'a> Steps<'a> {
    pub fn new(
        module: &'a mut Module,
        source: &'a Computation,
        groups: &'a [Group],
        clusters: &'a [Cluster],
        isa: Isa,
    ) -> Self {
        let (output, map) = (Computation::new(source.name()), vec![InstrId::new(0); source.len()]);
        Self {
            module,
            source,
            groups,
            clusters,
            isa,
            keeper: Keeper::new(source, groups, clusters),
            output,
            map,
        }
    }

    pub fn build(
        mut self,
        stages: &mut Stages,
        recipes: &mut FxHashMap<ComputationId, Recipe>,
    ) -> Result<Computation> {
        for cluster in self.clusters {
            let groups: Vec<_> = cluster.groups.iter().map(|&group| &self.groups[group]).collect();
            if let Kind::Opaque = groups[0].kind {
                let anchor = groups[0].anchor;
                self.map[anchor.index()] =
                    self.output.push(self.source[anchor].remapped(|id| self.map[id.index()]));
            } else {
                let (body, recipe) = self.step(&groups, cluster, stages)?;
                recipes.insert(body, recipe);
            }
        }
        self.output.set_root(self.map[self.source.root().index()]);
        Ok(self.output)
    }

    fn step(
        &mut self,
        groups: &[&Group],
        cluster: &Cluster,
        stages: &mut Stages,
    ) -> Result<(ComputationId, Recipe)> {
        let (source, first, rows) = (self.source, groups[0], cluster.rows);
        let stored = self.keeper.all_stored(groups);
        let storage = self.keeper.storage(groups, cluster, &stored);
        let region = |members, results| Region {
            members,
            results,
            targets: &first.targets,
            updaters: [&first.sharers[..], &[first.anchor]].concat(),
        };
        let (body, mut operands) = extract(
            source,
            region(groups.iter().flat_map(|group| group.members.clone()).collect(), &storage.results),
        );
        let mut numbers: FxHashMap<_, _> =
            operands.iter().copied().enumerate().map(|(number, id)| (id, number)).collect();
        // A view that one stage repeats may be an array that another reads from memory.
        for &(id, _) in groups.iter().flat_map(|group| &group.reads) {
            if !stored.iter().any(|stored| stored.1 == id) && !numbers.contains_key(&id) {
                numbers.insert(id, operands.len());
                operands.push(id);
            }
        }
        let mut body = body;
        for (number, &id) in operands.iter().enumerate().skip(body.parameters().len()) {
            body.push(Instruction::new(Op::Parameter(number), &[], source[id].shape.clone()));
        }
        let slot = |id: InstrId| {
            let id = storage.borrowed.filter(|borrowed| borrowed.0 == id).map_or(id, |borrowed| borrowed.1);
            let find = |list: &[InstrId]| list.iter().position(|&other| other == id);
            let window = storage.windows.iter().position(|arrays| arrays.contains(&id));
            let found = find(&storage.results).map(Slot::Result).or(window.map(Slot::Window));
            found
                .or(numbers.get(&id).copied().map(Slot::Operand))
                .ok_or_else(|| Error::internal("a stage reads an array that its step lacks"))
        };

        let mut fusion = Fusion::new(FusionKind::Loop, ComputationId::new(self.module.ids().len()));
        let windows = storage.windows.iter().map(|arrays| source[arrays[0]].shape.bytes()).collect();
        let mut recipe = Recipe { rows, windows, ..Recipe::default() };
        for id in walked(groups, &stored) {
            let (slot, shape) = (slot(id)?, array(&source[id].shape));
            recipe.row_bytes += source[id].shape.bytes() / rows.max(1);
            if shape.bytes() >= UNCACHED_BYTES && !matches!(slot, Slot::Window(_)) {
                recipe.large.push((slot, shape.clone()));
            }
        }
        for group in groups {
            let results = self.keeper.stored(group);
            let slots = |inputs: &[InstrId]| {
                inputs.iter().chain(&results).map(|&id| slot(id)).collect::<Result<Vec<_>>>()
            };
            match &group.kind {
                Kind::Library(library) => {
                    let plan = phlox_kernels::Plan::new(&library.call, self.isa)
                        .map_err(|error| error.at(&source[group.anchor].info.name))?;
                    (fusion.kind, fusion.scratch_bytes) = (FusionKind::Custom, plan.shared_scratch());
                    let (call, comparator, elements) = (
                        library.call.clone(),
                        library.comparator,
                        array(&source[group.anchor].shape).elements(),
                    );
                    let mut slots = slots(&library.inputs)?;
                    // An output that is not written still has its place in the list.
                    if let Call::Sort(sort) = &call {
                        sort.unwanted.iter().for_each(|i| slots.insert(library.inputs.len() + i, slots[0]));
                    }
                    let starts = library.starts.iter().map(|start| Ok(start.of(slot(start.scalar)?)));
                    let starts = starts.collect::<Result<_>>()?;
                    recipe.library = Some(LibraryUse {
                        call,
                        slots,
                        starts,
                        comparator,
                        cost_ns: plan.cost_ns(),
                        elements,
                    });
                }
                &Kind::Stage(form) => {
                    let (body, inputs) = extract(
                        source,
                        Region {
                            members: group.members.clone(),
                            results: &results,
                            targets: &group.targets,
                            updaters: [&group.sharers[..], &[group.anchor]].concat(),
                        },
                    );
                    let mut slots = slots(&inputs)?;
                    (0..group.targets.len()).for_each(|number| slots[number] = Slot::Operand(number));
                    recipe.stages.push((stages.number(self.module, Stage { body, form }), slots));
                }
                Kind::Opaque => return Err(Error::internal("an opaque op was merged")),
            }
        }

        fusion.overwrites.extend((0..first.targets.len()).map(|i| Overwrite {
            output: i,
            operand: i,
            required: true,
        }));
        for &(writer, id) in
            stored.iter().filter(|stored| storage.borrowed.is_none_or(|borrowed| borrowed.1 != stored.1))
        {
            let Slot::Result(output) = slot(id)? else { continue };
            let replaced = operands
                .iter()
                .enumerate()
                .filter(|&(_, &old)| self.keeper.can_replace(groups, rows, (writer, id), old));
            fusion.overwrites.extend(replaced.map(|(operand, _)| Overwrite {
                output,
                operand,
                required: false,
            }));
        }
        let body = self.module.push(body);
        self.push(fusion, &operands, first, &storage.results);
        Ok((body, recipe))
    }

    fn push(&mut self, fusion: Fusion, operands: &[InstrId], first: &Group, results: &[InstrId]) {
        // A dot that ends in a transpose is still known as the dot.
        let (anchor, dot) =
            (first.anchor, first.members.iter().find(|&&id| matches!(self.source[id].op, Op::Dot(_))));
        let (shape, info) =
            (self.module[fusion.body].result_shape().clone(), &self.source[*dot.unwrap_or(&anchor)].info);
        let mut instruction =
            Instruction::with_info(Op::Fusion(Box::new(fusion)), operands, shape, info.clone());
        instruction.control.clone_from(&self.source[anchor].control);
        let id = self.output.push(instruction.remapped(|id| self.map[id.index()]));
        self.map[anchor.index()] = id;
        for (index, &result) in results.iter().enumerate() {
            let element = || {
                Instruction::with_info(
                    Op::GetTupleElement(index),
                    &[id],
                    self.source[result].shape.clone(),
                    info.clone(),
                )
            };
            self.map[result.index()] = if results.len() == 1 { id } else { self.output.push(element()) };
        }
    }
}

/// The arrays that a step reads or writes row by row.
fn walked(groups: &[&Group], stored: &[(usize, InstrId)]) -> Vec<InstrId> {
    let reads =
        groups.iter().flat_map(|group| &group.reads).filter(|read| read.1.rows > 1).map(|read| read.0);
    let mut arrays: Vec<_> = reads.chain(stored.iter().map(|stored| stored.1)).collect();
    arrays.sort_unstable();
    arrays.dedup();
    arrays
}
