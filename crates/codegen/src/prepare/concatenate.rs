//! One kernel writes all the parts of a `concatenate`, and LLVM's time grows with the square of their number.
//! So very many are joined in groups, which costs one more copy. Groups that are alike share a kernel.

use phlox_hlo::Value;

const MOST_PARTS: usize = 512;
const GROUP: usize = 128;

pub(super) fn in_groups<'b>(parts: &[Value<'b>], dim: usize) -> Option<Value<'b>> {
    let b = parts.get(MOST_PARTS)?.builder();
    let join = |group: &[Value<'b>]| if let [only] = *group { only } else { b.concatenate(group, dim) };
    let groups = Vec::from_iter(parts.chunks(GROUP).map(join));
    in_groups(&groups, dim).or_else(|| Some(join(&groups)))
}
