//! Collectives. Each device gets all of its partners' operands, and works out its own result.

use crate::arrays::{build, offset, tabulate};
use crate::{evaluator::Evaluator, function::Function, movement};
use phlox_hlo::{Collective, CollectiveKind as Kind, ComputationId};
use phlox_shape::{Array, ArrayShape, ElementType, Error, Literal, Result, Scalar, Shape, ensure};

/// Sends `operands` to the devices `targets`, and gives those of the devices `sources`.
fn trade(
    evaluator: &Evaluator,
    operands: &[Array],
    targets: &[usize],
    sources: &[usize],
) -> Result<Vec<Vec<Array>>> {
    let me = evaluator.device;
    let network = || {
        let alone = || Error::invalid("it needs other devices, and this evaluation has one");
        evaluator.network.ok_or_else(alone)
    };
    for &target in targets.iter().filter(|&&target| target != me) {
        network()?.send(me, target, operands.to_vec());
    }
    let receive = |&source: &usize| {
        let theirs = if source == me { operands.to_vec() } else { network()?.receive(source, me)? };
        let matches = theirs.iter().map(Array::shape).eq(operands.iter().map(Array::shape));
        ensure!(matches, "device {source} is in another collective");
        Ok(theirs)
    };
    sources.iter().map(receive).collect()
}

pub(crate) fn apply(
    evaluator: &Evaluator,
    op: &Collective,
    groups: &[Vec<usize>],
    operands: &[Array],
    shape: &Shape,
) -> Result<Literal> {
    let me = evaluator.device;
    let group = groups.iter().find(|group| group.contains(&me)).map_or(&[][..], |group| group);
    let rank = group.iter().position(|&device| device == me).unwrap_or(0);
    let partners = |mine: usize| -> Vec<_> {
        groups.iter().filter(|pair| pair[mine] == me).map(|pair| pair[1 - mine]).collect()
    };
    let all = match op.kind {
        Kind::Permute => trade(evaluator, operands, &partners(0), &partners(1))?,
        Kind::Broadcast => {
            trade(evaluator, operands, if rank == 0 { group } else { &[] }, &group[..group.len().min(1)])?
        }
        _ => trade(evaluator, operands, group, group)?,
    };
    let mut results = Vec::new();
    for (k, leaf) in shape.leaves().into_iter().enumerate() {
        let (shape, x) = (leaf.as_array()?, all.iter().map(|theirs| &theirs[k]).collect::<Vec<_>>());
        evaluator.charge(shape.elements())?;
        results.push(Literal::Array(match op.kind {
            Kind::AllReduce { reducer } => reduce(evaluator, &x, reducer)?,
            Kind::ReduceScatter { dim, reducer } => {
                part(&reduce(evaluator, &x, reducer)?, dim, rank, x.len())?
            }
            Kind::AllGather { dim } => movement::concatenate(&x, dim, shape)?,
            Kind::AllToAll { dim: Some(dim) } => {
                let parts =
                    x.iter().map(|theirs| part(theirs, dim, rank, x.len())).collect::<Result<Vec<_>>>()?;
                movement::concatenate(&parts.iter().collect::<Vec<_>>(), dim, shape)?
            }
            Kind::AllToAll { dim: None } => all[k][rank].clone(),
            Kind::RaggedAllToAll => ragged(&all, rank)?,
            _ => x.first().map_or_else(|| tabulate(shape, &mut |_| 0), |&theirs| Ok(theirs.clone()))?,
        }));
    }
    Literal::from_leaves(shape, &mut results.into_iter())
}

/// Part `rank` of `count` along `dim`.
fn part(x: &Array, dim: usize, rank: usize, count: usize) -> Result<Array> {
    let (mut dims, strides) = (x.shape().dims().to_vec(), x.shape().strides());
    dims[dim] /= count;
    let first = rank * dims[dim] * strides[dim];
    build(&ArrayShape::new(x.shape().ty(), dims), &mut |index| x.bits(first + offset(index, &strides)))
}

/// Folds from the first member to the last. A sum of narrow floats is made in `f32`.
fn reduce(evaluator: &Evaluator, x: &[&Array], reducer: ComputationId) -> Result<Array> {
    let (mut function, ty) = (Function::new(evaluator, reducer), x[0].shape().ty());
    let is_narrow_sum = function.sum_types() == [Some(ty)] && ty.accumulator() != ty;
    let mut failure = Ok(());
    let result = tabulate(x[0].shape(), &mut |i| {
        if is_narrow_sum {
            let sum = x.iter().map(|x| x.get(i).to_f64() as f32).fold(-0.0, |sum, term| sum + term);
            return Scalar::Float(sum.into()).to_bits(ty);
        }
        x[1..].iter().fold(x[0].bits(i), |so_far, next| {
            let mut values = [so_far, next.bits(i)];
            failure = std::mem::replace(&mut failure, Ok(())).and_then(|()| function.call(&mut values));
            values[0]
        })
    });
    failure.and(result)
}

/// Rows that lie outside either array are skipped, and of two writes to a row the later member's stays.
fn ragged(all: &[Vec<Array>], rank: usize) -> Result<Array> {
    let output = &all[rank][1];
    let (rows, each) = (output.shape().dims()[0], all[rank][2].shape().elements() / all.len());
    let mut sources = vec![None; rows];
    for theirs in all {
        for slot in rank * each..(rank + 1) * each {
            let [from, size, to] =
                [2, 3, 4].map(|list| theirs[list].get(slot).to_bits(ElementType::S64) as i64);
            for (row, source) in sources.iter_mut().enumerate() {
                let within = (row as i64).wrapping_sub(to);
                let read = from.wrapping_add(within);
                if (0..size).contains(&within) && (0..theirs[0].shape().dims()[0] as i64).contains(&read) {
                    *source = Some((&theirs[0], read as usize));
                }
            }
        }
    }
    let width = output.shape().elements() / rows.max(1);
    tabulate(output.shape(), &mut |i| match sources[i / width] {
        Some((input, row)) => input.bits(row * width + i % width),
        None => output.bits(i),
    })
}
