//! Bit fields of bytes, such as the nibbles of packed weights, are taken out after widening. Vector units shift words
//! well and bytes badly, and lanes that share a word need no shuffle of bytes.

use super::{Binary, Cast, Function, Inst, Kind, Type, Val, Value};

/// Some bits of one lane of a vector of bytes.
#[derive(Clone, Copy)]
struct Field {
    source: Value,
    byte: usize,
    shift: i64,
    width: i64,
    /// Whether the bits above it are copies of its highest, rather than zeros.
    is_signed: bool,
}

impl Field {
    /// Its bits from `low` up to `high`, if it has them.
    fn part(self, low: i64, high: i64, is_signed: bool) -> Option<Self> {
        let part = Self { shift: self.shift + low, width: high - low, is_signed, ..self };
        (0 <= low && low < high && high <= self.width).then_some(part)
    }
}

/// What a lane holds, which is at worst all of itself. `depth` limits the search.
fn field(function: &Function, value: Value, lane: usize, depth: usize) -> Field {
    let of = |value, lane| field(function, value, lane, depth - 1);
    let constant = |value| function.integers(value)?.get(lane).copied();
    let found = || match *function.inst(value) {
        _ if depth == 0 => None,
        Inst::Select(condition, a, b) => Some(of(if constant(condition)? != 0 { a } else { b }, lane)),
        Inst::Shuffle(a, b, ref lanes) => {
            let (from, count) = (lanes[lane] as usize, function.ty(a).lanes);
            Some(of(if from < count { a } else { b }, from % count))
        }
        Inst::Binary(Binary::And, x, mask) => {
            let (ones, x) = (
                constant(mask).filter(|&mask| mask > 0 && mask & (mask + 1) == 0)?.count_ones(),
                of(x, lane),
            );
            x.part(0, if x.is_signed { ones.into() } else { x.width.min(ones.into()) }, false)
        }
        Inst::Binary(Binary::LogicalShr, x, by) => {
            let (by, x) = (constant(by)?, of(x, lane));
            x.part(by, if x.is_signed { 8 } else { x.width }, false)
        }
        Inst::Binary(Binary::ArithmeticShr, x, by) => match *function.inst(x) {
            Inst::Binary(Binary::Shl, x, up) => {
                of(x, lane).part(constant(by)? - constant(up)?, 8 - constant(up)?, true)
            }
            _ => of(x, lane).part(constant(by)?, 8, true),
        },
        _ => None,
    };
    found().unwrap_or(Field { source: value, byte: lane, shift: 0, width: 8, is_signed: false })
}

/// A vector of bytes as `I32`, if its lanes are equally wide fields of one shorter vector.
pub(super) fn widened(x: Val, cast: Cast) -> Option<Val> {
    let (b, lanes) = (x.b, x.lanes());
    let fields = b.inspect(|function| Vec::from_iter((0..lanes).map(|lane| field(function, x.id, lane, 6))));
    let Field { source, width, is_signed, .. } = fields[0];
    let are_alike = fields.iter().all(|x| (x.source, x.width, x.is_signed) == (source, width, is_signed));
    (are_alike && width < 8 && (!is_signed || cast == Cast::Signed)).then_some(())?;
    let source = Val { b, id: source, ty: b.inspect(|function| function.ty(source)) };
    (4..lanes).contains(&source.lanes()).then_some(())?;
    let words =
        b.pure(Inst::Cast(Cast::Bits, source.id), Type { kind: Kind::I32, lanes: source.lanes() / 4 });
    let words = words.shuffle(words, fields.iter().map(|field| field.byte / 4));
    let shifts = |by: &dyn Fn(i64) -> i64| {
        let each = fields.iter().map(|field| by(field.shift + 8 * (field.byte % 4) as i64));
        b.lanes(Kind::I32, &Vec::from_iter(each))
    };
    Some(match is_signed {
        true => (words << shifts(&|low| 32 - width - low)).sar(32 - width),
        false => (words >> shifts(&|low| low)) & ((1 << width) - 1),
    })
}
