//! Reads modules, computations and instructions.

use super::{decode, import_op, required, size, sizes};
use crate::{
    Alias, Computation, ComputationId, Info, InstrId, Instruction, Metadata, Module, Op, ParameterPath,
    serial::assemble,
};
use phlox_proto::{
    HloComputationProto, HloInstructionProto, HloModuleProto, Kind, OpMetadata, payload::PayloadSource,
};
use phlox_shape::{Error, Result, Shape, Sharding, ensure};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The places of things that have ids.
fn places(what: &str, ids: impl Iterator<Item = i64>) -> Result<FxHashMap<i64, usize>> {
    let mut places = FxHashMap::default();
    for (place, id) in ids.enumerate() {
        ensure!(places.insert(id, place).is_none(), "two {what} have the id {id}");
    }
    Ok(places)
}

/// The entry of a table whose ids count from 1.
fn entry<T>(table: &[T], id: i32) -> Option<&T> {
    table.get(usize::try_from(id).ok()?.checked_sub(1)?)
}

/// How far out the user's frame is looked for. The frames of a bad module may form a ring.
const MOST_FRAMES: usize = 64;

struct Importer<'a> {
    module: &'a HloModuleProto,
    computations: FxHashMap<i64, usize>,
}

impl Importer<'_> {
    /// A frame that the tables lack gives no location.
    fn metadata(&self, proto: &OpMetadata) -> Metadata {
        let frame = self.module.stack_frame_index.as_ref().filter(|_| proto.source_file.is_empty());
        let frame = frame.and_then(|index| {
            let innermost = entry(&index.stack_frames, proto.stack_frame_id);
            let frames =
                std::iter::successors(innermost, |frame| entry(&index.stack_frames, frame.parent_frame_id));
            let mut places = frames.take(MOST_FRAMES).filter_map(|frame| {
                let location = entry(&index.file_locations, frame.file_location_id)?;
                Some((entry(&index.file_names, location.file_name_id)?, location.line))
            });
            places.clone().find(|place| !Metadata::is_installed(place.0)).or_else(|| places.next())
        });
        let (file, line) = frame.unwrap_or((&proto.source_file, proto.source_line));
        Metadata {
            op_type: proto.op_type.clone(),
            op_name: proto.op_name.clone(),
            source_file: file.clone(),
            source_line: line.try_into().unwrap_or(0),
        }
    }

    fn backend_config(&self, proto: &HloInstructionProto) -> Result<Vec<u8>> {
        match proto.backend_config_payload.as_ref().and_then(|payload| payload.payload_source.as_ref()) {
            None => Ok(proto.backend_config.clone()),
            Some(PayloadSource::Value(bytes)) => Ok(bytes.clone()),
            Some(&PayloadSource::Id(id)) => {
                let payload = self.module.payloads.get(size("a payload's id", id)?);
                payload.cloned().ok_or_else(|| Error::invalid(format!("no payload has the id {id}")))
            }
            Some(_) => Err(Error::unimplemented("this source of a payload is not supported")),
        }
    }

    fn instruction(
        &self,
        proto: &HloInstructionProto,
        find: &dyn Fn(i64) -> Result<usize>,
    ) -> Result<Instruction> {
        let shape = Shape::try_from(required("shape", &proto.shape)?)?;
        let callee = |id: &i64| match self.computations.get(id) {
            Some(&place) => Ok(ComputationId::new(place)),
            None => Err(Error::invalid(format!("no computation has the id {id}"))),
        };
        let called = proto.called_computation_ids.iter().map(callee).collect::<Result<Vec<_>>>()?;
        let mut op = import_op::op(proto, &called)?;
        let mut info = Info {
            name: proto.name.clone(),
            metadata: proto.metadata.as_ref().map(|metadata| self.metadata(metadata)).unwrap_or_default(),
            sharding: proto.sharding.as_deref().map(Sharding::try_from).transpose()?,
            frontend_attributes: proto.frontend_attributes.clone().unwrap_or_default().map,
            ..Info::default()
        };
        let config = if let Op::CustomCall(call) = &mut op {
            &mut call.backend_config
        } else {
            &mut info.backend_config
        };
        *config = self.backend_config(proto)?;
        let ids = |ids: &[i64]| ids.iter().map(|&id| find(id).map(InstrId::new)).collect::<Result<Vec<_>>>();
        let mut instruction = Instruction::with_info(op, &ids(&proto.operand_ids)?, shape, Arc::new(info));
        instruction.control = ids(&proto.control_predecessor_ids)?;
        Ok(instruction)
    }

    fn computation(&self, proto: &HloComputationProto) -> Result<Computation> {
        let name = proto.name.escape_debug();
        let here = |error: Error| error.at(format_args!("computation {name}"));
        let at = |instruction: &HloInstructionProto, error: Error| {
            error.at(format_args!("computation {name}, instruction {}", instruction.name.escape_debug()))
        };
        let places = places("instructions", proto.instructions.iter().map(|i| i.id)).map_err(here)?;
        // Newer XLA has the computation's id in the high half of an instruction's, and accepts either form.
        let find = |id: i64| {
            let other = [0, proto.id].contains(&(id >> 32)).then_some(id ^ proto.id << 32);
            let place = places.get(&id).or_else(|| places.get(&other?));
            place.copied().ok_or_else(|| Error::invalid(format!("no instruction has the id {id}")))
        };
        let instruction = |proto| self.instruction(proto, &find).map_err(|error| at(proto, error));
        let instructions = proto.instructions.iter().map(instruction).collect::<Result<_>>()?;
        let root = find(proto.root_id).map_err(|error| here(error.at("the root")))?;
        assemble::computation(&proto.name, instructions, root).map_err(|place| {
            at(&proto.instructions[place], Error::invalid("it is on a cycle: it depends on itself"))
        })
    }
}

fn parameter_path(number: i64, path: &[i64]) -> Result<ParameterPath> {
    Ok(ParameterPath {
        number: size("a donated parameter's number", number)?,
        path: sizes("a tuple index", path)?,
    })
}

/// Reads and verifies a module.
impl TryFrom<&HloModuleProto> for Module {
    type Error = Error;

    fn try_from(proto: &HloModuleProto) -> Result<Self> {
        ensure!(
            !proto.computations.is_empty(),
            "the protobuf holds no computation: it is truncated, or not HLO"
        );
        // XLA always writes this, and after the computations.
        let signature = proto.host_program_shape.as_ref();
        let signature = signature
            .ok_or_else(|| Error::invalid("the protobuf has no program shape: it may be truncated"))?;
        let computations = places("computations", proto.computations.iter().map(|c| c.id))?;
        let (id, name) = (proto.entry_computation_id, &proto.entry_computation_name);
        let named = proto.computations.iter().position(|c| !name.is_empty() && c.name == *name);
        let by_id = computations.get(&id).copied();
        // An id of 0 may be an absent one.
        let entry = if id == 0 { named.or(by_id) } else { by_id };
        let entry = entry.ok_or_else(|| Error::invalid(format!("no computation has the entry's id {id}")))?;

        let (importer, mut module) = (Importer { module: proto, computations }, Self::new(&proto.name));
        for computation in &proto.computations {
            module.push(importer.computation(computation)?);
        }
        module.set_entry(ComputationId::new(entry));
        module.frontend_attributes = proto.frontend_attributes.clone().unwrap_or_default().map;
        for alias in proto.input_output_alias.iter().flat_map(|aliases| &aliases.entries) {
            module.aliases.push(Alias {
                output: sizes("a tuple index", &alias.output_shape_index)?,
                parameter: parameter_path(alias.parameter_number, &alias.parameter_shape_index)?,
                must: alias.kind() == Kind::MustAlias,
            });
        }
        for donor in proto.buffer_donor.iter().flat_map(|donors| &donors.entries) {
            module.donors.push(parameter_path(donor.parameter_number, &donor.parameter_shape_index)?);
        }
        let mut set_layout = || {
            let parameters = signature.parameters.iter().map(Shape::try_from).collect::<Result<Vec<_>>>()?;
            assemble::set_entry_layout(
                &mut module,
                &parameters,
                &required("result", &signature.result)?.try_into()?,
            )
        };
        set_layout().map_err(|error| error.at("the program shape"))?;
        module.verify().map(|()| module)
    }
}

impl Module {
    /// Reads and verifies the bytes of an `HloModuleProto` from any version of XLA.
    /// [`Snapshot::read`](crate::Snapshot::read) also takes the messages that wrap one.
    pub fn from_protobuf(bytes: &[u8]) -> Result<Self> {
        Self::try_from(&decode::<HloModuleProto>(bytes)?)
    }
}
