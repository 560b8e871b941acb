//! Concatenations of many parts.

use phlox_hlo::Value;

const MOST_PARTS: usize = 128;
const GROUP: usize = 32;
/// With this many columns of this many elements, a transpose fills its vectors.
const MANY_COLUMNS: usize = 16;

/// Single columns would be written an element at a time. They are joined as rows, and then transposed.
pub(super) fn as_rows<'b>(parts: &[Value<'b>], dim: usize) -> Option<Value<'b>> {
    let mut dims = parts.get(MANY_COLUMNS - 1)?.dims();
    let (rows, b) = (dims[..dim].iter().product(), parts[0].builder());
    (rows >= MANY_COLUMNS && parts.iter().all(|part| part.dims()[dim..].iter().all(|&size| size == 1)))
        .then_some(())?;
    let lines = Vec::from_iter(parts.iter().map(|part| part.reshape(&[1, rows])));
    dims[dim] = parts.len();
    Some(in_groups(&lines, 0).unwrap_or_else(|| b.concatenate(&lines, 0)).transpose(&[1, 0]).reshape(&dims))
}

/// One kernel writes all the parts, and LLVM's time grows with the square of their number. So very many are
/// joined in groups, which costs one more copy. Groups that are alike share a kernel.
pub(super) fn in_groups<'b>(parts: &[Value<'b>], dim: usize) -> Option<Value<'b>> {
    let b = parts.get(MOST_PARTS)?.builder();
    let join = |group: &[Value<'b>]| if let [only] = *group { only } else { b.concatenate(group, dim) };
    let groups = Vec::from_iter(parts.chunks(GROUP).map(join));
    in_groups(&groups, dim).or_else(|| Some(join(&groups)))
}
