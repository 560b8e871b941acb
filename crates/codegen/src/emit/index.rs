//! Index arithmetic: flat element numbers as sums of atoms whose ranges are known.
//!
//! Every view of an array (reshape, transpose, slice, broadcast) takes a position apart with division and
//! puts another together. The ranges let nearly all of that division cancel, which leaves a load's lanes
//! visibly consecutive, or visibly all the same.

use crate::kir::{Builder, Kind, Val, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops;

/// A constant plus multiples of atoms, which are in the order of their creation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Index {
    terms: SmallVec<[(u32, i64); 4]>,
    offset: i64,
}

impl Index {
    pub fn constant(offset: i64) -> Self {
        Self { terms: SmallVec::new(), offset }
    }

    fn atom(atom: u32) -> Self {
        Self { terms: SmallVec::from_slice(&[(atom, 1)]), offset: 0 }
    }

    fn as_atom(&self) -> Option<u32> {
        match self.terms[..] {
            [(atom, 1)] if self.offset == 0 => Some(atom),
            _ => None,
        }
    }

    /// (`a`, `b`) such that this is `a * factor + b`, with as much as possible in `a`.
    fn factor_out(&self, factor: i64) -> (Self, Self) {
        let (mut a, mut b) = (Self::default(), Self::constant(self.offset));
        for &(atom, times) in &self.terms {
            if times % factor == 0 {
                a.terms.push((atom, times / factor))
            } else {
                b.terms.push((atom, times))
            }
        }
        (a, b)
    }
}

impl ops::Add for Index {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for (atom, times) in other.terms {
            match self.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(times),
                Err(at) => self.terms.insert(at, (atom, times)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self + other.offset
    }
}

impl ops::Add<i64> for Index {
    type Output = Self;

    fn add(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }
}

impl ops::Mul<i64> for Index {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 = term.1.wrapping_mul(factor));
        self.terms.retain(|term| term.1 != 0);
        Self { offset: self.offset.wrapping_mul(factor), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Atom {
    /// A run-time value from 0 to this limit, in this many lanes.
    Value(Value, i64, usize),
    /// The lane's number, among this many.
    Lane(usize),
    /// Of an index that is never negative.
    Div(Index, i64),
    Mod(Index, i64),
    /// An index whose lanes matter only where it is from 0 to this limit. Never within another atom.
    Assumed(Index, i64),
}

struct Facts<'b> {
    atom: Atom,
    low: i64,
    high: i64,
    /// The number of lanes; 1 if all agree.
    count: usize,
    /// Each lane's value, if nothing else affects it.
    pattern: Option<Vec<i64>>,
    value: Option<Val<'b>>,
}

/// An index as the sum of a scalar, a constant for each lane, and a vector.
pub(super) struct Parts<'b> {
    pub uniform: Val<'b>,
    pub pattern: Vec<i64>,
    pub varying: Option<Val<'b>>,
}

pub(super) struct Indices<'b> {
    b: &'b Builder,
    atoms: Vec<Facts<'b>>,
    interned: FxHashMap<Atom, u32>,
    /// How many divisions were left to be done in each lane at run time.
    pub lane_divisions: usize,
    /// How many were left at all.
    pub divisions: usize,
    /// Whether a range was left to be tested at run time.
    pub has_tests: bool,
    /// Where such a test of lanes changes its answer: the number of values that a scalar takes, and the first after that.
    pub edges: Vec<(usize, usize)>,
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl<'b> Indices<'b> {
    pub fn new(b: &'b Builder) -> Self {
        let (atoms, interned, edges) = Default::default();
        Self { b, atoms, interned, lane_divisions: 0, divisions: 0, has_tests: false, edges }
    }

    fn intern(&mut self, atom: Atom, value: Option<Val<'b>>) -> Index {
        if let Some(&id) = self.interned.get(&atom) {
            return Index::atom(id);
        }
        let lanes = |x: &Index, f: &dyn Fn(i64) -> i64| {
            self.pattern(x).map(|lanes| lanes.into_iter().map(f).collect())
        };
        let ((low, high), count, pattern) = match atom {
            Atom::Value(_, limit, count) => ((0, limit), count, None),
            Atom::Lane(count) => ((0, count as i64 - 1), count, Some((0..count as i64).collect())),
            Atom::Div(ref x, by) => {
                ((self.range(x).0 / by, self.range(x).1 / by), self.count(x), lanes(x, &|x| x / by))
            }
            Atom::Mod(ref x, by) => ((0, by - 1), self.count(x), lanes(x, &|x| x % by)),
            Atom::Assumed(ref x, limit) => ((0, limit), self.count(x), None),
        };
        let high = pattern.iter().flatten().copied().max().unwrap_or(high);
        self.interned.insert(atom.clone(), self.atoms.len() as u32);
        self.atoms.push(Facts { atom, low, high, count, pattern, value });
        Index::atom(self.atoms.len() as u32 - 1)
    }

    fn facts(&self, atom: u32) -> &Facts<'b> {
        &self.atoms[atom as usize]
    }

    /// An `I32` or `I64` that is from 0 to `limit` in every lane. If it is a vector, `count` lanes are in use.
    pub fn variable(&mut self, value: Val<'b>, limit: usize, count: usize) -> Index {
        match value.as_const() {
            Some(bits) => Index::constant(bits as i64),
            None => self.intern(
                Atom::Value(value.id, limit as i64, if value.lanes() == 1 { 1 } else { count }),
                Some(value),
            ),
        }
    }

    /// `count` consecutive positions from `base`.
    pub fn run(&mut self, base: Index, count: usize) -> Index {
        if count == 1 { base } else { base + self.intern(Atom::Lane(count), None) }
    }

    /// The same as `height` runs of `width` positions, which start `step` apart.
    pub fn patch(&mut self, base: Index, (height, width): (usize, usize), step: usize) -> Index {
        let lanes = self.run(Index::default(), height * width);
        let (row, column) = self.divide(&lanes, width as i64);
        base + row * step as i64 + column
    }

    /// What the first lane of a [`Self::run`] holds.
    pub fn first_lane(&self, x: &Index) -> Index {
        Index {
            terms: x.terms.iter().copied().filter(|term| self.facts(term.0).count == 1).collect(),
            offset: x.offset,
        }
    }

    /// The number of lanes; 1 if all agree.
    pub fn count(&self, x: &Index) -> usize {
        x.terms.iter().fold(1, |count, term| count.max(self.facts(term.0).count))
    }

    /// The least and greatest values, given what is assumed.
    pub fn range(&self, x: &Index) -> (i64, i64) {
        x.terms.iter().fold((x.offset, x.offset), |(low, high), &(atom, times)| {
            let [a, b] = [self.facts(atom).low, self.facts(atom).high].map(|end| end.saturating_mul(times));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    pub fn is_within(&self, x: &Index, size: usize) -> bool {
        let (low, high) = self.range(x);
        low >= 0 && high < size as i64
    }

    fn pattern(&self, x: &Index) -> Option<Vec<i64>> {
        let mut lanes = vec![x.offset; self.count(x)];
        for &(atom, times) in &x.terms {
            lanes
                .iter_mut()
                .zip(self.facts(atom).pattern.as_ref()?)
                .for_each(|(lane, value)| *lane += value * times);
        }
        Some(lanes)
    }

    /// The index without its assumptions, so that its range holds in every lane.
    pub fn bare(&self, x: &Index) -> Index {
        x.terms.iter().fold(Index::constant(x.offset), |sum, &(atom, times)| match &self.facts(atom).atom {
            Atom::Assumed(inner, _) => sum + inner.clone() * times,
            _ => sum + Index::atom(atom) * times,
        })
    }

    /// An index below `size` that equals `x` wherever `x` is. The caller must discard the other lanes' results.
    pub fn assume(&mut self, x: Index, size: usize) -> Index {
        if self.is_within(&x, size) {
            return x;
        }
        if size == 1 {
            return Index::default();
        }
        let x = self.bare(&x);
        if self.count(&x) > 1 {
            return self.intern(Atom::Assumed(x, size as i64 - 1), None);
        }
        // A scalar is cheap to clamp, which spares the loads their masks.
        let clamped = self.evaluate(&x, Kind::I64).max(0).min(size as i64 - 1);
        self.variable(clamped, size - 1, 1)
    }

    /// Whether `0 <= x < size`.
    pub fn test(&mut self, x: &Index, size: usize) -> Val<'b> {
        let (low, high) = self.range(x);
        if self.is_within(x, size) || high < 0 || low >= size as i64 {
            return self.b.bool(self.is_within(x, size));
        }
        let x = self.bare(x);
        match self.pattern(&x) {
            Some(lanes) => {
                let holds: Vec<_> =
                    lanes.iter().map(|lane| i64::from((0..size as i64).contains(lane))).collect();
                self.b.lanes(Kind::Bool, &holds)
            }
            None => {
                self.note_edges(&x, size as i64);
                self.value(&x).below((size as i64).min(self.range(&x).1.saturating_add(1)))
            }
        }
    }

    fn note_edges(&mut self, x: &Index, size: i64) {
        self.has_tests = true;
        let scalars = self.first_lane(x);
        let (&[(atom, times)], true) = (&scalars.terms[..], self.count(x) > 1) else { return };
        let (low, high) = self.range(&(x.clone() + Index::atom(atom) * -times));
        let values = self.facts(atom).high.saturating_add(1);
        for gap in [0, size].into_iter().flat_map(|edge| [low, high].map(|end| edge.saturating_sub(end))) {
            let first = if times > 0 { (gap - 1).div_euclid(times) } else { (-gap).div_euclid(-times) } + 1;
            self.edges.extend((0 < first && first < values).then_some((values as usize, first as usize)));
        }
    }

    /// The floored quotient, and the remainder.
    pub fn divide(&mut self, x: &Index, by: i64) -> (Index, Index) {
        let (whole, rest) = x.factor_out(by);
        let (low, high) = self.range(&rest);
        let carry = low.div_euclid(by);
        let (whole, rest, high) = (whole + carry, rest + -carry * by, high.saturating_sub(carry * by));
        if high < by {
            return (whole, rest);
        }
        let (quotient, remainder) =
            self.divide_by_factor(&rest, by).unwrap_or_else(|| self.divide_at_run_time(rest, by, high));
        (whole + quotient, remainder)
    }

    /// `(g * a + b) / (g * d)` is `a / d` if `b` is below `g`.
    fn divide_by_factor(&mut self, x: &Index, by: i64) -> Option<(Index, Index)> {
        let mut steps: SmallVec<[usize; 4]> =
            x.terms.iter().map(|term| term.1.unsigned_abs() as usize).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        let mut factor = by;
        for step in steps {
            factor = gcd(factor as usize, step) as i64;
            let (a, b) = x.factor_out(factor);
            let (low, high) = self.range(&b);
            let carry = low.div_euclid(factor);
            if factor > 1 && high.div_euclid(factor) == carry {
                let (quotient, remainder) = self.divide(&(a + carry), by / factor);
                return Some((quotient, remainder * factor + b + -carry * factor));
            }
        }
        None
    }

    fn divide_at_run_time(&mut self, x: Index, by: i64, high: i64) -> (Index, Index) {
        let bare = self.bare(&x);
        if bare != x {
            let (quotient, remainder) = self.divide(&bare, by);
            return (self.assume(quotient, (high / by + 1) as usize), remainder);
        }
        if self.pattern(&x).is_none() {
            self.divisions += 1;
            self.lane_divisions += usize::from(self.count(&x) > 1);
        }
        // Each digit of a number has one spelling, so that `recombine` can find its neighbours.
        match x.as_atom().map(|atom| self.facts(atom).atom.clone()) {
            Some(Atom::Div(inner, first)) => {
                (self.divide(&inner, first * by).0, self.intern(Atom::Mod(x, by), None))
            }
            Some(Atom::Mod(inner, modulus)) if modulus % by == 0 => {
                let (quotient, remainder) = self.divide(&inner, by);
                (self.divide(&quotient, modulus / by).1, remainder)
            }
            _ => (self.intern(Atom::Div(x.clone(), by), None), self.intern(Atom::Mod(x, by), None)),
        }
    }

    /// Joins neighbouring digits of one number: `x / m * m + x % m` is `x`.
    pub fn recombine(&mut self, mut x: Index) -> Index {
        // Each step removes a division, but the bound makes it plain that this ends.
        for _ in 0..x.terms.len() {
            let Some(change) = x.terms.iter().find_map(|&term| self.join(&x, term)) else { break };
            x = x + change;
        }
        x
    }

    /// What to add to `x` to join the digit in one of its terms with the next one up.
    fn join(&mut self, x: &Index, (low, times): (u32, i64)) -> Option<Index> {
        let Atom::Mod(number, base) = self.facts(low).atom.clone() else { return None };
        let above = self.divide(&number, base).0;
        x.terms.iter().filter(|term| Some(term.1) == times.checked_mul(base)).find_map(|&(high, _)| {
            let joined = match self.facts(high).atom {
                _ if above.as_atom() == Some(high) => number.clone(),
                Atom::Mod(ref inner, size) if *inner == above => self.divide(&number, base * size).1,
                _ => return None,
            };
            Some((joined + Index::atom(low) * -1 + Index::atom(high) * -base) * times)
        })
    }

    /// The narrowest kind worth computing a bare index in.
    fn kind(&self, x: &Index) -> Kind {
        let (low, high) = self.range(x);
        if self.count(x) > 1 && low > i32::MIN.into() && high < i32::MAX.into() {
            Kind::I32
        } else {
            Kind::I64
        }
    }

    /// The index at run time, as an `I32` or `I64`.
    pub fn value(&self, x: &Index) -> Val<'b> {
        let x = self.bare(x);
        self.evaluate(&x, self.kind(&x))
    }

    fn evaluate(&self, x: &Index, kind: Kind) -> Val<'b> {
        let Parts { uniform, pattern, varying } = self.parts_as(x, kind);
        let fixed = if pattern.len() > 1 {
            self.b.lanes(kind, &pattern) + uniform.to(kind)
        } else {
            uniform.to(kind)
        };
        varying.map_or(fixed, |varying| fixed + varying)
    }

    /// Takes a bare index apart. The pattern and the vector fit the vector's kind, both alone and together.
    pub fn parts(&self, x: &Index) -> Parts<'b> {
        let lanes = Index {
            terms: x.terms.iter().copied().filter(|term| self.facts(term.0).count > 1).collect(),
            offset: 0,
        };
        self.parts_as(x, self.kind(&lanes))
    }

    fn parts_as(&self, x: &Index, kind: Kind) -> Parts<'b> {
        let mut parts = Parts { uniform: self.b.index(0), pattern: vec![0; self.count(x)], varying: None };
        for &(atom, times) in &x.terms {
            let facts = self.facts(atom);
            let value = match (&facts.pattern, &facts.atom) {
                (Some(pattern), _) => {
                    parts.pattern.iter_mut().zip(pattern).for_each(|(lane, value)| *lane += value * times);
                    continue;
                }
                (_, Atom::Div(x, by)) => self.value(x).udiv(*by),
                (_, Atom::Mod(x, by)) => self.value(x).urem(*by),
                _ => facts.value.unwrap_or(parts.uniform),
            };
            if facts.count == 1 {
                parts.uniform = parts.uniform + value.to(Kind::I64) * times;
            } else {
                let term = value.to(kind) * times;
                parts.varying = Some(parts.varying.map_or(term, |sum| sum + term));
            }
        }
        // The constant goes last, where an address can absorb it.
        parts.uniform = parts.uniform + x.offset;
        parts
    }
}
