//! Regions, control flow and transfers.

use super::scope::{Results, Site, pack, pack_shapes};
use crate::tree::{Region, ValueId};
use phlox_hlo::{Channel, ComputationId, Op};
use phlox_shape::{ElementType, Error, Result, Shape, ensure};

impl Site<'_, '_> {
    /// A region that uses nothing from outside but constants.
    pub fn computation(&self, index: usize) -> Result<ComputationId> {
        let region = self.region(index)?;
        self.scope.importer.computation("region", |scope| scope.function(region))
    }

    /// The values from outside that the regions use, which HLO must pass in.
    fn captures(&self, regions: &[Region]) -> Vec<ValueId> {
        let mut captures = Vec::new();
        for region in regions {
            let outside = |id: &&ValueId| {
                let importer = self.scope.importer;
                **id < region.arguments.start
                    && !importer.constants.contains_key(id)
                    && importer.known(**id).is_none()
            };
            for operation in &region.operations {
                operation.walk(&mut |inner| captures.extend(inner.operands.iter().filter(outside)));
            }
        }
        captures.sort_unstable();
        captures.dedup();
        captures
    }
}

pub(super) fn while_loop<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let (captures, count) = (site.captures(&site.operation.regions), site.operands.len());
    // What the body hands on as it got it stays known.
    let (importer, body) = (site.scope.importer, site.region(1)?);
    let carried = site.operation.operands.iter().zip(body.arguments.clone().zip(body.returned()));
    let known =
        Vec::from_iter(carried.map(|(&id, (got, &given))| importer.known(id).filter(|_| got == given)));
    for ids in [&site.region(0)?.arguments, &body.arguments, &site.operation.results] {
        importer.learn(ids.clone(), known.iter().cloned());
    }
    let captured = captures.iter().map(|&id| site.scope.value(id)).collect::<Result<Vec<_>>>()?;
    let state = site.b.tuple(&[&site.operands[..], &captured].concat());
    let part = |name, region: &Region, is_body: bool| {
        site.scope.importer.computation(name, |scope| {
            let mut carried = scope.b.parameter(state.shape().without_layout()).elements();
            ensure!(carried.len() >= count, "the loop's state is malformed");
            let captured = carried.split_off(count);
            scope.bind(captures.iter().copied(), captured.iter().copied());
            let results = scope.region(region, carried)?;
            Ok(if is_body { scope.b.tuple(&[results, captured].concat()) } else { pack(scope.b, &results) })
        })
    };
    let op = Op::While {
        condition: part("condition", site.region(0)?, false)?,
        body: part("body", site.region(1)?, true)?,
    };
    let state = site.b.op(op, &[state]);
    Ok((0..count).map(|i| state.element(i)).collect())
}

pub(super) fn branches<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let (mut operands, mut branches) = (site.exactly::<1>()?.to_vec(), Vec::new());
    let (importer, regions) = (site.scope.importer, &site.operation.regions);
    // The other branches may be for other platforms, and need what this one lacks.
    if importer.known(site.operation.operands[0]).is_some() {
        let (index, is_if) = (site.known_scalar(0)?, operands[0].ty() == ElementType::Pred);
        let index = if is_if { usize::from(index == 0) } else { index as usize };
        let region = site.region(index.min(regions.len().saturating_sub(1)))?;
        let results = site.scope.region(region, Vec::new())?;
        importer.learn(site.operation.results.clone(), importer.all_known(region.returned()));
        return Ok(results);
    }
    for region in regions {
        let captures = site.captures(std::slice::from_ref(region));
        let argument =
            site.b.tuple(&captures.iter().map(|&id| site.scope.value(id)).collect::<Result<Vec<_>>>()?);
        operands.push(argument);
        branches.push(site.scope.importer.computation("branch", |scope| {
            scope.bind(captures, scope.b.parameter(argument.shape().without_layout()).elements());
            Ok(pack(scope.b, &scope.region(region, Vec::new())?))
        })?);
    }
    site.emit_on(Op::Conditional { branches }, &operands)
}

pub(super) fn barrier<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    site.emit_on(Op::OptBarrier, &[pack(site.b, &site.operands)])
}

fn channel(site: &Site) -> Result<Channel> {
    Ok(Channel { id: site.or_default("channel_id")?, host: site.or_default("is_host_transfer")? })
}

/// `infeed` and `recv`, whose last result is a token.
pub(super) fn receive<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    let mut shapes = site.result_shapes()?;
    ensure!(shapes.pop() == Some(Shape::Token), "the last result must be a token");
    let single = name == "recv" && shapes.len() == 1;
    let shape = Shape::tuple([if single { pack_shapes(shapes) } else { Shape::tuple(shapes) }]);
    let both = if name == "recv" {
        let channel = channel(site)?;
        site.b.op(Op::RecvDone(channel), &[site.b.op_with_shape(Op::Recv(channel), &site.operands, shape)])
    } else {
        let config = site.or_default::<&[u8]>("infeed_config")?.to_vec();
        site.b.op_with_shape(Op::Infeed { config }, &site.operands, shape)
    };
    let data = if single { vec![both.element(0)] } else { both.element(0).elements() };
    Ok([data, vec![both.element(1)]].concat())
}

/// `outfeed` and `send`, whose last operand is a token.
pub(super) fn send<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    let (&token, data) = site.operands.split_last().ok_or_else(|| Error::invalid("the token is missing"))?;
    if name == "send" {
        let channel = channel(site)?;
        return site
            .emit_on(Op::SendDone(channel), &[site.b.op(Op::Send(channel), &[pack(site.b, data), token])]);
    }
    let (data, config) = (site.b.tuple(data), site.or_default::<&[u8]>("outfeed_config")?.to_vec());
    site.emit_on(Op::Outfeed { config, shape: data.shape().without_layout() }, &[data, token])
}
