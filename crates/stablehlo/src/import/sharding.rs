//! Shardings, as Shardy and as XLA write them. In a program of one partition they say nothing, and are dropped.
//!
//! A manual computation becomes XLA's pairs of custom calls around its inlined body.

use super::scope::{Results, Site, info};
use super::table::unsupported;
use super::{Importer, calls};
use crate::attribute::{Attribute, Dictionary};
use crate::tree::Operation;
use phlox_hlo::{Builder, CustomCall, Info, Instruction, Op, Value};
use phlox_shape::{Error, MAX_RANK, MeshAxis, MeshSharding, Result, Shape, Sharding, ensure};
use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, sync::Arc};

/// The names of mesh axes.
pub(super) type Axes<'a> = Vec<&'a [u8]>;

/// A sharding, and the dimensions that the compiler may split further.
#[derive(Clone)]
pub(super) struct Annotation {
    pub sharding: Sharding,
    pub open: Vec<usize>,
}

/// A sharding that splits nothing yet, and the names of its mesh's axes.
pub(super) struct Mesh<'a> {
    pub bare: MeshSharding,
    names: Axes<'a>,
}

impl Mesh<'_> {
    pub fn axes(&self, axes: &[Attribute]) -> Result<Vec<MeshAxis>> {
        let axis = |axis: &Attribute| {
            let axis: Dictionary = axis.to()?;
            let factor =
                axis.optional::<Vec<usize>>("factor")?.and_then(|pair| Some((*pair.first()?, *pair.get(1)?)));
            Ok(MeshAxis { factor, ..self.axis(axis.get("name")?)? })
        };
        ensure!(axes.len() <= MAX_RANK, "there are more than {MAX_RANK} mesh axes");
        axes.iter().map(axis).collect()
    }

    fn axis(&self, name: &[u8]) -> Result<MeshAxis> {
        let index = self.names.iter().position(|&other| other == name);
        let index = index
            .ok_or_else(|| Error::invalid(format!("the mesh has no axis \"{}\"", name.escape_ascii())))?;
        Ok(MeshAxis { index, factor: None })
    }
}

fn manual_axes(operation: &Operation) -> Axes<'_> {
    let names = operation.attributes().get::<&[Attribute]>("manual_axes").unwrap_or_default();
    names.iter().filter_map(|name| name.to().ok()).collect()
}

impl<'a> Importer<'a> {
    pub(super) fn mesh<'m>(&'m self, mesh: &'m Attribute) -> Result<Mesh<'m>> {
        let mesh: Dictionary = match mesh {
            Attribute::String(_) => {
                let name: &str = mesh.to()?;
                let symbol = self
                    .symbols
                    .get(name)
                    .ok_or_else(|| Error::invalid(format!("there is no mesh @{name}")))?;
                symbol.attributes().get("mesh")?
            }
            inline => inline.to()?,
        };
        let (mut bare, mut names) = (MeshSharding::default(), Axes::new());
        for axis in mesh.get::<&[Attribute]>("axes")? {
            names.push(axis.to::<Dictionary>()?.get("name")?);
            bare.axes.push(axis.to::<Dictionary>()?.get("size")?);
        }
        ensure!(names.len() <= MAX_RANK, "there are more than {MAX_RANK} mesh axes");
        // Many ops may name one mesh, and they share its list.
        if let Some(ids) = mesh.optional::<&Attribute>("device_ids")? {
            bare.devices = match self.device_lists.borrow_mut().entry(ids) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => place.insert(ids.to::<Vec<usize>>()?.into()).clone(),
            };
        }
        Ok(Mesh { bare, names })
    }

    /// One of Shardy's shardings, as it is seen where the axes `manual` are manual.
    fn shardy(&self, sharding: Dictionary, manual: &[&[u8]]) -> Result<Annotation> {
        if !matches!(sharding.or_default("reduction")?, "" | "sum") {
            return Err(Error::unimplemented("an unreduced axis must hold partial sums"));
        }
        let (mesh, mut open) = (self.mesh(sharding.get("mesh")?)?, Vec::new());
        let mut result = mesh.bare.clone();
        // A mesh of one device has no axes to be manual.
        result.manual = manual
            .iter()
            .filter(|_| !mesh.names.is_empty())
            .map(|name| mesh.axis(name))
            .collect::<Result<_>>()?;
        let free = |axes: &[Attribute]| -> Result<Vec<_>> {
            let is_free = |axis: &MeshAxis| !result.manual.iter().any(|manual| manual.index == axis.index);
            Ok(mesh.axes(axes)?.into_iter().filter(is_free).collect())
        };
        let mut dims = Vec::new();
        for (d, dim) in sharding.get::<&[Attribute]>("dims")?.iter().enumerate() {
            let dim: Dictionary = dim.to()?;
            open.extend(dim.get::<bool>("open")?.then_some(d));
            dims.push(free(dim.get("axes")?)?);
        }
        (result.unreduced, result.dims) = (free(sharding.or_default("unreduced")?)?, dims);
        Ok(Annotation { sharding: result.to_sharding()?, open })
    }

    /// What the attributes of an argument or a result say.
    pub(super) fn annotation(&self, attributes: Dictionary) -> Result<Option<Annotation>> {
        if self.partitions == 1 {
            return Ok(None);
        } else if let Some(sharding) = attributes.optional("sdy.sharding")? {
            return self.shardy(sharding, &[]).map(Some);
        }
        let text = attributes.optional("mhlo.sharding")?.filter(|text: &&str| !text.is_empty());
        let sharding =
            text.map(phlox_hlo::parse_sharding).transpose().map_err(|error| error.at("`mhlo.sharding`"))?;
        Ok(sharding.map(|sharding| Annotation { sharding, open: Vec::new() }))
    }

    /// The one partition that is to run an operation, if it names one.
    pub(super) fn owner(&self, operation: &Operation) -> Result<Option<Sharding>> {
        let first = self.of_results(operation)?.into_iter().next().map(|annotation| annotation.sharding);
        Ok(first.filter(|sharding| matches!(sharding, Sharding::Maximal(_))))
    }

    fn of_results(&self, operation: &Operation) -> Result<Vec<Annotation>> {
        let attributes = operation.attributes();
        if let Some(list) =
            attributes.optional::<&[Attribute]>("sdy.sharding")?.filter(|_| self.partitions > 1)
        {
            return list.iter().map(|sharding| self.shardy(sharding.to()?, &[])).collect();
        }
        Ok(match self.annotation(attributes)? {
            Some(Annotation { sharding: Sharding::Tuple(leaves), .. }) if operation.results.len() > 1 => {
                leaves.into_iter().map(|sharding| Annotation { sharding, open: Vec::new() }).collect()
            }
            all => all.map_or_else(Vec::new, |all| vec![all; operation.results.len().max(1)]),
        })
    }

    /// Records the axes that are manual around each manual computation. `functions` has callers before callees.
    pub(super) fn find_manual_axes(&mut self, functions: impl Iterator<Item = &'a Operation>) {
        let mut at_calls = FxHashMap::<&str, Axes>::default();
        for function in functions {
            let name: &str = function.attributes().get("sym_name").unwrap_or_default();
            let mut pending = vec![(function, at_calls.remove(name).unwrap_or_default())];
            while let Some((operation, mut axes)) = pending.pop() {
                calls::callees(operation).for_each(|callee| drop(at_calls.insert(callee, axes.clone())));
                if *operation.name == *"sdy.manual_computation" {
                    self.manual_around.insert(operation, axes.clone());
                    axes.extend(manual_axes(operation));
                    axes.truncate(2 * MAX_RANK);
                }
                pending.extend(
                    operation
                        .regions
                        .iter()
                        .flat_map(|region| &region.operations)
                        .map(|inner| (inner, axes.clone())),
                );
            }
        }
    }
}

/// One of XLA's custom calls that carry a sharding.
fn carrier<'b>(
    b: &'b Builder<'b>,
    mut info: Info,
    mut call: CustomCall,
    x: Value<'b>,
    shape: Shape,
    annotation: Annotation,
) -> Value<'b> {
    if !annotation.open.is_empty() {
        call.backend_config
            .extend(format!("unspecified_dims={:?}", annotation.open).replace(' ', "").bytes());
    }
    info.sharding = Some(annotation.sharding);
    b.push(Instruction::with_info(Op::CustomCall(Box::new(call)), &[x.id()], shape, Arc::new(info)))
}

pub(super) fn constrain<'b>(
    b: &'b Builder<'b>,
    info: Info,
    x: Value<'b>,
    annotation: Annotation,
) -> Value<'b> {
    carrier(b, info, CustomCall::new("Sharding"), x, x.shape(), annotation)
}

impl<'b> Site<'_, 'b> {
    fn constrain(&self, x: Value<'b>, annotation: Annotation) -> Value<'b> {
        constrain(self.b, info(&self.operation.location), x, annotation)
    }

    /// The results, under the shardings that the operation gives them.
    pub fn annotate(&self, results: Vec<Value<'b>>) -> Results<'b> {
        let annotations = self.scope.importer.of_results(self.operation)?;
        if annotations.len() != results.len() || calls::carries_sharding(self.attributes) {
            return Ok(results);
        }
        Ok(results
            .into_iter()
            .zip(annotations)
            .map(|(x, annotation)| self.constrain(x, annotation))
            .collect())
    }

    /// A custom call that is one of XLA's carriers already.
    pub fn carrier(&self, target: &str) -> Results<'b> {
        let ([x], importer) = (self.exactly()?, self.scope.importer);
        let Some(annotation) = importer.of_results(self.operation)?.pop() else { return Ok(vec![x]) };
        let mut call = CustomCall::new(target);
        call.backend_config = self.or_default::<&[u8]>("backend_config")?.to_vec();
        let shape =
            self.result().or_else(|error| if target == "Sharding" { Ok(x.shape()) } else { Err(error) })?;
        Ok(vec![carrier(self.b, info(&self.operation.location), call, x, shape, annotation)])
    }

    fn manual_computation(&self) -> Results<'b> {
        let (importer, region) = (self.scope.importer, self.region(0)?);
        let outside =
            importer.manual_around.get(&std::ptr::from_ref(self.operation)).cloned().unwrap_or_default();
        let inside = [outside.clone(), manual_axes(self.operation)].concat();
        let cross = |values: Vec<Value<'b>>, name: &str, enters: bool| -> Results<'b> {
            let shardings: &[Attribute] = self.get(name)?;
            ensure!(shardings.len() == values.len(), "`{name}` must have {} entries", values.len());
            let one = |(x, sharding): (Value<'b>, &Attribute)| {
                let Shape::Array(array) = x.shape() else { return Ok(x) };
                let [outer, inner] =
                    [&outside, &inside].map(|manual| importer.shardy(sharding.to()?, manual));
                let (outer, inner) = (outer?, inner?);
                let tiles = |annotation: &Annotation, d: usize| match &annotation.sharding {
                    Sharding::Tiled(tiling) => tiling.dims.get(d).copied().unwrap_or(1),
                    _ => 1,
                };
                let size = |(d, &size): (usize, &usize)| match (tiles(&outer, d) / tiles(&inner, d)).max(1) {
                    count if enters => size / count,
                    count => size.saturating_mul(count),
                };
                let shape =
                    Shape::array(array.ty(), array.dims().iter().enumerate().map(size).collect::<Vec<_>>());
                shape.validate()?;
                let (from, to, target) = if enters {
                    (outer, inner, "SPMDFullToShardShape")
                } else {
                    (inner, outer, "SPMDShardToFullShape")
                };
                Ok(carrier(
                    self.b,
                    info(&self.operation.location),
                    CustomCall::new(target),
                    self.constrain(x, from),
                    shape,
                    to,
                ))
            };
            values.into_iter().zip(shardings).map(one).collect()
        };
        let results = self.scope.region(region, cross(self.operands.clone(), "in_shardings", true)?)?;
        cross(results, "out_shardings", false)
    }

    /// Later uses of the operand see it as a member of the group.
    fn join_group(&self) -> Results<'b> {
        let ([x], mut call) = (self.exactly()?, CustomCall::new("Sharding"));
        call.backend_config = format!("group={}", self.get::<usize>("group_id")?).into_bytes();
        let any = Annotation { sharding: Sharding::Unknown, open: Vec::new() };
        let member = carrier(self.b, info(&self.operation.location), call, x, x.shape(), any);
        let operand = self.operation.operands[0];
        self.scope
            .bind([operand].into_iter().chain(self.scope.importer.casts.get(&operand).copied()), [member; 2]);
        Ok(Vec::new())
    }

    pub fn shardy(&self, name: &str) -> Results<'b> {
        let (importer, unpartitioned) = (self.scope.importer, self.scope.importer.partitions == 1);
        for region in &self.operation.regions {
            // Each device has all of a scalar.
            let scalar = |&id| importer.known(id).filter(|known| known.shape().rank() == 0);
            importer.learn(region.arguments.clone(), self.operation.operands.iter().map(scalar));
        }
        match name {
            "sharding_group" if unpartitioned => Ok(Vec::new()),
            "sharding_group" => self.join_group(),
            "data_flow_edge" | "func_data_flow_edge" | "propagation_barrier" => Ok(self.operands.clone()),
            "manual_computation" if !unpartitioned => self.manual_computation(),
            "manual_computation" | "named_computation" => {
                self.scope.region(self.region(0)?, self.operands.clone())
            }
            // Each of these gives its operand under another sharding.
            "all_gather"
            | "all_reduce"
            | "all_slice"
            | "all_to_all"
            | "collective_permute"
            | "reduce_scatter"
            | "replicated_to_unreduced"
            | "reshard"
            | "sharded_to_unreduced"
            | "sharding_constraint" => {
                if unpartitioned {
                    return Ok(self.operands.clone());
                }
                let sharding =
                    self.attributes.optional("out_sharding")?.map_or_else(|| self.get("sharding"), Ok)?;
                Ok(vec![self.constrain(self.exactly::<1>()?[0], self.scope.importer.shardy(sharding, &[])?)])
            }
            _ => Err(unsupported()),
        }
    }
}
