//! A product with one-hot rows only picks rows of its other operand.

use crate::graph::{Dims, Graph, pick};
use crate::range::Range;
use phlox_hlo::{BinaryOp, Direction, Gather, IndexingDims, InstrId, Instruction, Op, UnaryOp};
use phlox_shape::{ElementType, Scalar, Shape};

/// With fewer choices or fewer rows, the product costs no more than looking for infinities does.
const FEWEST: usize = 32;

/// The position along `dim` of the single 1 in each row, if that is what `hot` holds. It may be out of range.
fn positions(g: &mut Graph, hot: InstrId, dim: usize) -> Option<InstrId> {
    let (test, sizes) = (g.under(&Op::Convert, hot)?, g.dims(hot));
    matches!(g[test].op, Op::Compare { direction: Direction::Eq, .. }).then_some(())?;
    let (wanted, dims) = (0..2).find_map(|side| {
        let (iota, along) = g.as_broadcast(g.operand(test, side))?;
        let counts = matches!(g[iota].op, Op::Iota { .. }) && along[..] == [dim] && g.ty(iota).is_integer();
        (counts && Range::of_type(g.ty(iota))?.high >= sizes[dim] as i128).then_some(())?;
        g.as_broadcast(g.operand(test, 1 - side)).filter(|(_, dims)| !dims.contains(&dim))
    })?;
    let rows = pick(&sizes, &Dims::from_iter((0..sizes.len()).filter(|&d| d != dim)));
    Some(g.broadcast(wanted, &rows, &Dims::from_iter(dims.iter().map(|&d| d - usize::from(d > dim)))))
}

pub(super) fn lookup(g: &mut Graph, it: &Instruction) -> Option<InstrId> {
    let (Op::Dot(dot), Shape::Array(shape)) = (&it.op, &it.shape) else { return None };
    let (&[left], &[right], []) = (&dot.lhs_contracting[..], &dot.rhs_contracting[..], &dot.lhs_batch[..])
    else {
        return None;
    };
    let (summed, sizes, ty) = ([left, right], shape.dims(), shape.ty());
    let is_plain =
        it.operands.iter().all(|&x| g.ty(x) == ty) && (ty.is_integer() || ty.is_float() && ty.bits() >= 16);
    let choices = Some(g.dims(it.operands[0])[left]).filter(|&choices| is_plain && choices >= FEWEST)?;
    let (side, at) = (0..2).find_map(|side| {
        (g.elements(it.operands[side]) / choices >= FEWEST).then_some(())?;
        Some((side, positions(g, it.operands[side], summed[side])?))
    })?;
    let (table, dim, rank) = (it.operands[1 - side], summed[1 - side], g.dims(at).len());
    let first = if side == 0 { 0 } else { sizes.len() - rank };
    let (rows, columns): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|d| (first..first + rank).contains(d));
    let (window, index_map, mut slice) = (columns.clone(), vec![dim], g.dims(table).to_vec());
    slice[dim] = 1;
    let dims = IndexingDims {
        window,
        collapsed: vec![dim],
        index_map,
        index_vector: rank,
        ..IndexingDims::default()
    };
    let picked = g.emit(Op::Gather(Box::new(Gather::new(dims, slice))), &[table, at], it.shape.clone());
    let [above, below] = [(Direction::Ge, 0), (Direction::Lt, choices as i128)].map(|(direction, bound)| {
        let bound = g.int_like(at, bound);
        g.compare(direction, at, bound)
    });
    let (inside, zeros) = (g.binary(BinaryOp::And, above, below), g.zeros(&it.shape));
    let inside = g.broadcast(inside, sizes, &rows);
    let picked = g.select(inside, picked, zeros);
    if ty.is_integer() {
        return Some(picked);
    }
    // Zero times an infinity or a NaN is NaN, so one that was not picked spoils its column.
    let [all, own] = [table, picked].map(|x| {
        let finite = g.emit(Op::Unary(UnaryOp::IsFinite), &[x], Shape::array(ElementType::Pred, g.dims(x)));
        let unbounded = g.unary(UnaryOp::Not, finite);
        g.convert(unbounded, ElementType::U32)
    });
    (choices <= u32::MAX as usize).then_some(())?;
    let (reducer, none) =
        (g.combiner(BinaryOp::Add, ElementType::U32), g.filled(ElementType::U32, &[], Scalar::Int(0)));
    let counts = Shape::array(ElementType::U32, pick(sizes, &columns));
    let all = g.emit(Op::Reduce { dims: vec![dim], reducer }, &[all, none], counts);
    let all = g.broadcast(all, sizes, &columns);
    let (is_spoilt, nan) = (g.compare(Direction::Ne, all, own), g.float_like(picked, f64::NAN));
    let others = g.select(is_spoilt, nan, zeros);
    Some(g.binary(BinaryOp::Add, picked, others))
}
