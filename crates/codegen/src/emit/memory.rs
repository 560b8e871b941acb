//! Loads and stores, in the cheapest form that the lanes' positions allow.

use super::{
    Emitter,
    index::{Index, Parts},
    patch::{join, turn},
};
use crate::element::{Element, stored_kind};
use crate::kir::{Access, Kind, Val};
use phlox_shape::{ArrayShape, ElementType};

/// Lanes that lie within this many times their own number are loaded together and shuffled.
const SPARSEST_SPAN: usize = 4;
const LONGEST_SPAN: usize = 256;

fn is_consecutive(parts: &Parts) -> bool {
    parts.varying.is_none()
        && parts.pattern.iter().zip(parts.pattern[0]..).all(|(&lane, expected)| lane == expected)
}

/// The first of the lanes' positions, and how many there are from it to the last.
fn span(pattern: &[i64]) -> (i64, usize) {
    let (first, last) =
        pattern.iter().fold((i64::MAX, i64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    (first, (last - first) as usize + 1)
}

fn is_compact(pattern: &[i64]) -> bool {
    span(pattern).1 <= LONGEST_SPAN.min(SPARSEST_SPAN * pattern.len().max(4))
}

/// An array of `size` scalars that is being read.
struct Source<'l, 'b> {
    base: Val<'b>,
    size: usize,
    /// Whether every lane is within it, and a kind that holds their positions.
    safe: bool,
    kind: Kind,
    load: &'l dyn Fn(Access) -> Val<'b>,
}

impl<'b> Emitter<'_, 'b> {
    /// Reads elements of the array at `base`. Lanes that are outside the array give anything.
    pub fn load(&mut self, base: Val<'b>, shape: &ArrayShape, at: &Index) -> Element<'b> {
        self.load_with(base, shape, at, &|kind, access| base.b.load(kind, access))
    }

    /// Reads an array that this kernel also writes.
    pub fn reload(&mut self, base: Val<'b>, shape: &ArrayShape, at: &Index) -> Element<'b> {
        self.load_with(base, shape, at, &|kind, access| base.b.load_fresh(kind, access))
    }

    fn load_with(
        &mut self,
        base: Val<'b>,
        shape: &ArrayShape,
        at: &Index,
        load: &dyn Fn(Kind, Access) -> Val<'b>,
    ) -> Element<'b> {
        let (ty, at) = (shape.ty(), self.indices.bare(at));
        let load = |access| load(stored_kind(ty), access);
        if !ty.is_complex() {
            return Element::from_stored(ty, self.load_scalars(base, shape.elements(), &at, &load));
        }
        let [re, im] =
            [0, 1].map(|part| self.load_scalars(base, 2 * shape.elements(), &(at.clone() * 2 + part), &load));
        Element { re, im: Some(im) }
    }

    fn load_scalars(
        &mut self,
        base: Val<'b>,
        size: usize,
        at: &Index,
        load: &dyn Fn(Access) -> Val<'b>,
    ) -> Val<'b> {
        let (parts, safe) = (self.indices.parts(at), self.indices.is_within(at, size));
        let (low, high) = self.indices.range(at);
        let narrow = low.saturating_abs().max(high).max(size as i64) < i64::from(i32::MAX / 2);
        let source = Source { base, size, safe, kind: if narrow { Kind::I32 } else { Kind::I64 }, load };
        let Some((height, width)) = self.patch_of(&parts) else { return self.load_lanes(&source, &parts) };
        let pattern = &parts.pattern;
        let is_turned = (width..pattern.len()).all(|lane| pattern[lane] == pattern[lane - width] + 1);
        let mut some = |pattern: Vec<i64>| {
            let count = pattern.len();
            self.load_lanes(&source, &Parts { pattern, ..parts }).splat(count)
        };
        if is_turned && !is_compact(&pattern[..width]) {
            let columns = pattern[..width].iter().map(|&top| some((top..top + height as i64).collect()));
            return join(&turn(&Vec::from_iter(columns)));
        }
        join(&Vec::from_iter(pattern.chunks(width).map(|row| some(row.to_vec()))))
    }

    /// The patch that these lanes are, if each one's place in it is known.
    fn patch_of(&self, parts: &Parts) -> Option<(usize, usize)> {
        self.patch.filter(|(height, width)| parts.varying.is_none() && parts.pattern.len() == height * width)
    }

    fn load_lanes(
        &mut self,
        &Source { base, size, safe, kind, load }: &Source<'_, 'b>,
        parts: &Parts<'b>,
    ) -> Val<'b> {
        if parts.varying.is_some() || !is_compact(&parts.pattern) {
            self.notes.has_strides |= parts.varying.is_none();
            let mask = (!safe).then(|| {
                let fixed = self.b.lanes(Kind::I64, &parts.pattern) + parts.uniform;
                let at = parts.varying.map_or(fixed, |varying| fixed + varying.to(Kind::I64));
                at.below(size as i64).splat(parts.pattern.len().next_power_of_two()).id
            });
            return load(Access { mask, ..self.scattered(base, parts) });
        }
        let (first, span) = span(&parts.pattern);
        let start = parts.uniform + first;
        if span == 1 {
            return load(Access::run(base, if safe { start } else { start.umin(size as i64 - 1) }, 1));
        }
        let mask = (!safe).then(|| {
            (self.b.lanes(kind, &Vec::from_iter(0..span as i64)) + start.to(kind)).below(size as i64).id
        });
        let loaded = load(Access { mask, ..Access::run(base, start, span) });
        loaded.shuffle(loaded, parts.pattern.iter().map(|lane| (lane - first) as usize))
    }

    fn scattered(&self, base: Val<'b>, parts: &Parts<'b>) -> Access {
        let narrow = parts.pattern.iter().all(|&lane| i32::try_from(lane).is_ok());
        let kind = parts.varying.map_or(if narrow { Kind::I32 } else { Kind::I64 }, Val::kind);
        let pattern = self.b.lanes(kind, &parts.pattern);
        let offsets = parts.varying.map_or(pattern, |varying| varying + pattern);
        Access { offsets: Some(offsets.id), ..Access::run(base, parts.uniform, parts.pattern.len()) }
    }

    /// Writes elements at distinct positions, all within the array.
    pub fn store(&mut self, base: Val<'b>, shape: &ArrayShape, at: &Index, value: Element<'b>) {
        let parts = self.indices.parts(at);
        let Some((_, width)) = self.patch_of(&parts) else {
            return self.store_lanes(base, shape.ty(), &parts, value);
        };
        for (row, pattern) in parts.pattern.chunks(width).enumerate() {
            let value =
                value.map(|x| if x.lanes() == 1 { x } else { x.shuffle(x, row * width..(row + 1) * width) });
            self.store_lanes(base, shape.ty(), &Parts { pattern: pattern.to_vec(), ..parts }, value);
        }
    }

    fn store_lanes(&self, base: Val<'b>, ty: ElementType, parts: &Parts<'b>, value: Element<'b>) {
        let (count, start) = (parts.pattern.len(), parts.uniform + parts.pattern[0]);
        match (value.im, is_consecutive(parts)) {
            (None, true) => self.b.store(Access::run(base, start, count), value.to_stored(ty)),
            (None, false) => self.b.store(self.scattered(base, parts), value.to_stored(ty)),
            (Some(im), true) if count > 1 => {
                let lanes = count.next_power_of_two();
                let pairs =
                    value.re.splat(lanes).shuffle(im, (0..count).flat_map(|lane| [lane, lanes + lane]));
                self.b.store(Access::run(base, start * 2, 2 * count), pairs);
            }
            (Some(_), _) => {
                for (offset, part) in (0..).zip(value.parts()) {
                    let varying = parts.varying.map(|varying| varying.to(Kind::I64) * 2);
                    let pattern = parts.pattern.iter().map(|lane| 2 * lane).collect();
                    let parts = Parts { uniform: parts.uniform * 2 + offset, pattern, varying };
                    self.store_lanes(base, ty.real(), &parts, part.into());
                }
            }
        }
    }
}
