//! Tells the forms of a module apart by their content.

use super::{decode_text, protobuf::decode};
use crate::Module;
use phlox_proto::{HloModuleProtoWithConfig, HloProto, HloSnapshot, LiteralProto, Message};
use phlox_shape::{Error, Literal, Result, ensure};
use std::borrow::Cow;

/// A module, with the arguments and the result of one run if its file records them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The program.
    pub module: Module,
    /// One value for each parameter, or none at all.
    pub arguments: Vec<Literal>,
    /// What the run gave.
    pub result: Option<Literal>,
}

impl From<Module> for Snapshot {
    fn from(module: Module) -> Self {
        Self { module, arguments: Vec::new(), result: None }
    }
}

impl Snapshot {
    /// Reads and verifies HLO text, an `HloModuleProto`, an `HloProto`, an `HloModuleProtoWithConfig`, an
    /// `HloSnapshot` or an `HloUnoptimizedSnapshot`, whichever `bytes` holds.
    ///
    /// ```
    /// use phlox_hlo::Snapshot;
    ///
    /// let module = Snapshot::read(b"ENTRY main { ROOT x = f32[] constant(2) }")?.module;
    /// assert_eq!(Snapshot::read(&module.to_protobuf())?.module, module);
    /// # Ok::<(), phlox_shape::Error>(())
    /// ```
    pub fn read(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the module is empty");
        let wrapped = field(bytes, 1);
        if wrapped.and_then(|wrapped| field(wrapped, 1)).is_some_and(is_module) {
            Self::from_snapshot(&decode(bytes)?)
        } else if wrapped.is_some_and(is_module) && field(bytes, 2).is_some_and(is_arguments) {
            Self::from_unoptimised(bytes)
        } else if wrapped.is_some_and(is_module) {
            configured(&decode(bytes)?).map(Self::from)
        } else if let Some(text) = text(bytes).filter(|_| !is_module(bytes)) {
            ensure!(
                !text.starts_with("hlo_module {") && !text.starts_with("hlo {"),
                "this snapshot is in protobuf's text format: dump it without `--xla_dump_hlo_as_text`"
            );
            Module::parse(&text).map(Self::from)
        } else {
            ensure!(
                bytes[0] == b'\n' || is_module(bytes),
                "this is neither HLO text nor an HLO protobuf: as text, it has a control character at byte {}",
                bytes
                    .iter()
                    .position(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
                    .unwrap_or(0)
            );
            Module::from_protobuf(bytes).map(Self::from)
        }
    }

    /// It has the module where an `HloProto` does, and then a list of arguments for each device.
    fn from_unoptimised(bytes: &[u8]) -> Result<Self> {
        let (hlo, devices) = (Some(decode(bytes)?), fields(bytes, 2).count());
        ensure!(
            devices == 1,
            "the snapshot holds shards for {devices} devices, not whole arguments: run the module's own dump"
        );
        let arguments = fields(bytes, 2).flat_map(|list| fields(list, 1)).map(decode::<LiteralProto>);
        let arguments = arguments.collect::<Result<_>>()?;
        Self::from_snapshot(&HloSnapshot { hlo, arguments, ..HloSnapshot::default() })
    }

    fn from_snapshot(proto: &HloSnapshot) -> Result<Self> {
        let module = proto.hlo.as_ref().and_then(|hlo| hlo.hlo_module.as_ref());
        let module = Module::try_from(module.ok_or_else(|| Error::invalid("the snapshot holds no module"))?)?;
        let (parameters, found) = (module.entry().parameters().len(), proto.arguments.len());
        ensure!(
            found == 0 || found == parameters,
            "the snapshot has {found} arguments for {parameters} parameters"
        );
        let argument =
            |(i, proto)| Literal::try_from(proto).map_err(|e: Error| e.at(format_args!("argument {i}")));
        let arguments = proto.arguments.iter().enumerate().map(argument).collect::<Result<_>>()?;
        let result = proto.result.as_ref().filter(|result| result.shape.is_some()).map(Literal::try_from);
        Ok(Self { module, arguments, result: result.transpose().map_err(|error| error.at("the result"))? })
    }

    /// The bytes of an `HloSnapshot`. See [`Module::to_protobuf`].
    pub fn to_protobuf(&self) -> Vec<u8> {
        let snapshot = HloSnapshot {
            hlo: Some(HloProto { hlo_module: Some((&self.module).into()) }),
            arguments: self.arguments.iter().map(Into::into).collect(),
            result: self.result.as_ref().map(Into::into),
            ..HloSnapshot::default()
        };
        snapshot.encode_to_vec()
    }
}

/// This serves for an `HloProto` too, which has the module in the same field and nothing in that of the settings.
fn configured(proto: &HloModuleProtoWithConfig) -> Result<Module> {
    let module = proto.hlo_module.as_ref().ok_or_else(|| Error::invalid("the protobuf holds no module"))?;
    let mut module = Module::try_from(module)?;
    if let Some(config) = &proto.config {
        (module.replicas, module.partitions) =
            (config.replica_count.max(1) as usize, config.num_partitions.max(1) as usize);
    }
    Ok(module)
}

/// The text, unless there is a control character early on, as there is in every protobuf of a module.
fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let start = decode_text(&bytes[..bytes.len().min(512)]);
    let binary = start.chars().any(|c| c.is_ascii_control() && !c.is_ascii_whitespace());
    (!binary || start.starts_with("HloModule")).then(|| decode_text(bytes))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}

/// As much as there is of each length-delimited field with this number.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let key = varint(&mut message)?;
        let length = match key & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut message)?.min(message.len() as u64) as usize,
            5 => 4,
            _ => return None,
        };
        Some((key, message.split_off(..length)?))
    };
    std::iter::from_fn(next).filter_map(move |(key, value)| (key == number << 3 | 2).then_some(value))
}

fn field(message: &[u8], number: u64) -> Option<&[u8]> {
    fields(message, number).next()
}

/// Whether this starts with a literal. A module's settings, in the same field, start with its signature, which has
/// the result's shape where a literal has its booleans.
fn is_arguments(message: &[u8]) -> bool {
    field(message, 1).is_some_and(|first| {
        field(first, 1).is_some() && field(first, 2).is_none_or(|preds| preds.iter().all(|&pred| pred <= 1))
    })
}

/// Whether there is a computation with an instruction with a shape.
fn is_module(message: &[u8]) -> bool {
    [3, 2, 3].into_iter().try_fold(message, field).is_some()
}
