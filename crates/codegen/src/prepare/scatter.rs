//! A scatter of columns would walk down one column at a time, on one thread. With the rows as a batch, it
//! finishes each row while that is in cache, and threads can share the rows.

use phlox_hlo::{IndexingDims, Op, Scatter, Value};

pub(super) fn by_rows<'b>(scatter: &Scatter, operands: &[Value<'b>]) -> Option<Value<'b>> {
    let (&[target, indices, updates], old) = (operands, &scatter.dims) else { return None };
    let (dims, windows) = (target.dims(), Vec::from_iter(old.operand_window(target.rank())));
    let innermost = dims.iter().rposition(|&size| size > 1)?;
    let extent =
        |dim| windows.iter().position(|&other| other == dim).map_or(1, |i| updates.dims()[old.window[i]]);
    if dims[0] < 2 || extent(0) < dims[0] || old.index_map.contains(&0) || extent(innermost) > 1 {
        return None;
    }
    let row = old.window[0];
    let numbers = IndexingDims {
        window: old.window[1..].to_vec(),
        operand_batching: [&[0], &old.operand_batching[..]].concat(),
        indices_batching: [0].into_iter().chain(old.indices_batching.iter().map(|dim| dim + 1)).collect(),
        index_vector: old.index_vector + 1,
        ..old.clone()
    };
    let indices =
        indices.broadcast(&[&dims[..1], &indices.dims()].concat(), &Vec::from_iter(1..=indices.rank()));
    let order = Vec::from_iter([row].into_iter().chain((0..updates.rank()).filter(|&dim| dim != row)));
    let updates = if row == 0 { updates } else { updates.transpose(&order) };
    let mut scatter = Box::new(scatter.clone());
    scatter.dims = numbers;
    Some(target.builder().op(Op::Scatter(scatter), &[target, indices, updates]))
}
