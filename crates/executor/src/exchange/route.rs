//! What one device sends and receives in one exchange.

use super::{Kind, Label, hash};
use crate::program::{Exchange, Host, HostOp};
use phlox_shape::{Error, Result};
use smallvec::SmallVec;
use std::ops::Range;

/// Another device, and where the part that is traded with it starts in this device's array.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub peer: usize,
    pub offset: usize,
}

pub(super) type Legs = SmallVec<[Leg; 8]>;

pub(super) struct Route {
    pub label: Label,
    pub sends: Legs,
    pub receives: Legs,
    /// The bytes of the result that no device fills.
    pub zeros: Range<usize>,
}

fn legs(peers: impl Iterator<Item = usize>, stride: usize) -> Legs {
    peers.enumerate().map(|(i, peer)| Leg { peer, offset: i * stride }).collect()
}

impl Route {
    /// The two exchanges that carry a sum between processes, for the device in `place`. The first brings it each
    /// member's terms for its own part. The second gives that part of its result to the others, and takes theirs.
    pub fn in_two(&self, place: usize) -> [Self; 2] {
        let own = self.sends.iter().find(|leg| leg.peer == place).map_or(0, |leg| leg.offset);
        let others = || self.receives.iter().copied().filter(|leg| leg.peer != place);
        let route = |kind, sends, receives| Self {
            label: Label { kind, ..self.label },
            sends,
            receives,
            zeros: 0..0,
        };
        [
            route(Kind::AllToAll, self.sends.clone(), self.receives.clone()),
            route(Kind::Gather, others().map(|leg| Leg { offset: own, ..leg }).collect(), others().collect()),
        ]
    }

    /// The route of the device in `place` of `places`. Every leg lies within its array.
    pub fn new(host: &Host, place: usize, places: usize) -> Result<Self> {
        let malformed = || Error::internal(format!("place {place} of {places} cannot do {:?}", host.op));
        let (HostOp::Exchange(exchange), [operand]) = (&host.op, &host.operand_shapes[..]) else {
            return Err(malformed());
        };
        let (operand, result) = (operand.as_array()?.bytes(), host.result_shape.as_array()?.bytes());
        let (label, sends, receives) = match exchange {
            Exchange::Gather(groups) | Exchange::AllToAll(groups) | Exchange::Sum(groups) => {
                let group = groups.iter().find(|group| group.contains(&place)).ok_or_else(malformed)?;
                let (kind, bytes, stride) = match exchange {
                    Exchange::Gather(_) => (Kind::Gather, operand, 0),
                    Exchange::Sum(_) => (Kind::Sum, operand / group.len(), operand / group.len()),
                    _ => (Kind::AllToAll, operand / group.len(), operand / group.len()),
                };
                let members = group.iter().copied();
                (
                    Label { kind, group: hash(members.clone()), bytes },
                    legs(members.clone(), stride),
                    legs(members, bytes),
                )
            }
            Exchange::Permute(pairs) => (
                Label { kind: Kind::Permute, group: 0, bytes: operand },
                legs(pairs.iter().filter(|pair| pair.0 == place).map(|pair| pair.1), 0),
                legs(pairs.iter().filter(|pair| pair.1 == place).map(|pair| pair.0), operand),
            ),
        };
        let filled = receives.len() * label.bytes;
        if filled > result || sends.iter().chain(&receives).any(|leg| leg.peer >= places) {
            return Err(malformed());
        }
        Ok(Self { label, sends, receives, zeros: filled..result })
    }
}
