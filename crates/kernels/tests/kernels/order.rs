use crate::harness::{Case, Random, decode, encode, flushing, word};
use phlox_kernels::*;
use phlox_shape::ElementType::{self, *};
use std::cmp::Ordering;

const KEYS: [ElementType; 12] = [F32, F32, F32, F64, Bf16, F16, S8, U8, S16, S32, U32, S64];

/// Arbitrary bits, or few distinct values with the special ones among them, or a monotonic sequence.
fn keys(random: &mut Random, ty: ElementType, count: usize) -> Vec<u8> {
    let (style, sign) = (random.below(5), 1u64 << (8 * ty.bytes().min(8) - 1));
    let infinity = word(&encode(ty.real(), &[f64::INFINITY.into()]));
    let specials = [
        0,
        sign,
        1,
        2,
        sign | 1,
        sign - 1,
        u64::MAX,
        infinity,
        infinity | sign,
        infinity + 1,
        sign / 2,
        sign / 2 + 1,
    ];
    let mut bits = |i: u64| match style {
        0 => random.pick(&specials),
        1 if random.below(8) == 0 => random.pick(&specials),
        2 => sign / 4 + i / 3,
        _ => random.bits(),
    };
    (0..count as u64)
        .flat_map(|i| (u128::from(bits(i)) * (1 << 64 | 1)).to_le_bytes().into_iter().take(ty.bytes()))
        .collect()
}

/// Integers that compare as the keys should. Floats under `least` count as zeros in JAX's order.
fn ranks(ty: ElementType, bytes: &[u8], order: FloatOrder, least: f64) -> Vec<i128> {
    let sign = 1i128 << (ty.bits() - 1);
    let rank = |(bits, value): (i128, f64)| match order {
        _ if !ty.is_float() => bits - if ty.is_signed() { 2 * (bits & sign) } else { 0 },
        FloatOrder::Jax if value.is_nan() => sign,
        FloatOrder::Jax if value == 0.0 || value.abs() < least => 0,
        _ => {
            if bits < sign {
                bits
            } else {
                sign - 1 - bits
            }
        }
    };
    bytes
        .chunks(ty.bytes())
        .map(|bytes| word(bytes).into())
        .zip(decode(ty, bytes).iter().map(|z| z.re))
        .map(rank)
        .collect()
}

fn sorted(spec: &Sort, inputs: &[Vec<u8>], compare: impl Fn(usize, usize) -> Ordering) -> Vec<Vec<u8>> {
    let mut outputs = inputs.to_vec();
    for row in 0..spec.outer * spec.inner {
        let places: Vec<_> = (0..spec.len)
            .map(|i| (row / spec.inner * spec.len + i) * spec.inner + row % spec.inner)
            .collect();
        let mut order = places.clone();
        order.sort_by(|&a, &b| compare(a, b));
        for ((output, input), bytes) in
            outputs.iter_mut().zip(inputs).zip(spec.operands.iter().map(|ty| ty.bytes()))
        {
            for (to, from) in places.iter().zip(&order) {
                output[to * bytes..][..bytes].copy_from_slice(&input[from * bytes..][..bytes]);
            }
        }
    }
    outputs
}

#[test]
fn key_sorts_are_stable() {
    let random = &mut Random(6);
    for round in 0..300 {
        let len = if round % 20 == 0 {
            40_001
        } else {
            random.pick(&[0, 1, 5, 16, 17, 64, 100, 128, 200, 256, 257, 300, 1024, 3000])
        };
        let (outer, inner) = (random.pick(&[1, 1, 3]), random.pick(&[1, 1, 1, 2]));
        // Many short rows.
        let (outer, len) =
            if round % 4 == 1 { (8 + random.below(300), 1 + random.below(9)) } else { (outer, len) };
        let key_count = random.pick(&[1, 1, 1, 2, 3]);
        let mut operands: Vec<_> = (0..key_count).map(|_| random.pick(&KEYS)).collect();
        operands.extend((0..random.pick(&[0, 0, 1, 2])).map(|_| random.pick(&[S32, U8, F16, F64, C128])));
        let key = |operand| SortKey {
            operand,
            descending: random.flip(),
            order: random.pick(&[FloatOrder::Total, FloatOrder::Jax]),
        };
        let spec = Sort {
            keys: (0..key_count).rev().map(key).collect(),
            operands,
            outer,
            len,
            inner,
            ..Sort::default()
        };
        let inputs: Vec<_> = spec.operands.iter().map(|&ty| keys(random, ty, outer * len * inner)).collect();
        let flush = random.flip();
        let rank = |key: &SortKey| {
            let ty = spec.operands[key.operand];
            let least = if ty == F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
            let ranks = ranks(ty, &inputs[key.operand], key.order, if flush { least } else { 0.0 });
            ranks.into_iter().map(|rank| if key.descending { -rank } else { rank }).collect()
        };
        let ranks: Vec<Vec<_>> = spec.keys.iter().map(rank).collect();
        let expected =
            sorted(&spec, &inputs, |a, b| ranks.iter().map(|key| key[a]).cmp(ranks.iter().map(|key| key[b])));
        let case = Case::new(Call::Sort(spec), inputs, expected.iter().map(Vec::len).collect());
        if flush { flushing(|| case.expect_bytes(&expected)) } else { case.expect_bytes(&expected) }
    }
}

/// Every network, and every remainder of a partition, with few values and with many.
#[test]
fn sorts_of_every_length() {
    let random = &mut Random(12);
    for (len, ty) in (1..600).flat_map(|len| [(len, U32), (len, U64)]) {
        let values = [0, u64::MAX, 1 << 31, 1 << 63].map(|end: u64| [end, end.wrapping_sub(1)]).concat();
        let key = SortKey { operand: 0, descending: false, order: FloatOrder::Total };
        let spec = Sort { operands: vec![ty], keys: vec![key], outer: 1, len, inner: 1, ..Sort::default() };
        let few =
            (0..len).flat_map(|_| random.pick(&values).to_le_bytes().into_iter().take(ty.bytes())).collect();
        for input in [few, keys(random, ty, len)] {
            let (ranks, inputs) = (ranks(ty, &input, FloatOrder::Total, 0.0), vec![input]);
            let expected = sorted(&spec, &inputs, |a, b| ranks[a].cmp(&ranks[b]));
            Case::new(Call::Sort(spec.clone()), inputs, vec![expected[0].len()]).expect_bytes(&expected);
        }
    }
}

#[test]
fn comparator_sorts_are_stable_and_survive_nonsense() {
    let random = &mut Random(7);
    for len in [1, 2, 3, 8, 33, 1000] {
        let spec = Sort { operands: vec![U16], outer: 2, len, inner: 3, ..Sort::default() };
        let input = keys(random, U16, 6 * len);
        let expected = sorted(&spec, std::slice::from_ref(&input), |a, b| input[2 * a].cmp(&input[2 * b]));
        let (low_byte, nonsense) =
            (|a: usize, b: usize| input[2 * a] < input[2 * b], |a: usize, b: usize| (a * 7 + b) % 5 < 2);
        let mut case = Case::new(Call::Sort(spec), vec![input.clone()], vec![input.len()]);
        case.comparator = Some(&low_byte);
        case.expect_bytes(&expected);
        case.comparator = Some(&nonsense);
        let bag = |bytes: &[u8]| {
            let mut words: Vec<_> = bytes.chunks(2).map(word).collect();
            words.sort();
            words
        };
        case.run().iter().for_each(|(_, outputs)| assert_eq!(bag(&outputs[0]), bag(&input)));
    }
}

#[test]
fn top_k_prefers_the_lower_index() {
    let random = &mut Random(8);
    for _ in 0..200 {
        let (ty, rows, len) =
            (random.pick(&KEYS), 1 + random.below(3), random.pick(&[1, 9, 64, 200, 256, 1000, 5003]));
        let (k, largest) = (random.pick(&[0, 1, 5, 40, 300, len]).min(len), random.flip());
        let input = keys(random, ty, rows * len);
        let (ranks, mut values, mut indices) = (ranks(ty, &input, FloatOrder::Total, 0.0), vec![], vec![]);
        for row in 0..rows {
            let mut order: Vec<_> = (0..len).collect();
            order.sort_by_key(|i| if largest { -ranks[row * len + i] } else { ranks[row * len + i] });
            for &i in &order[..k] {
                values.extend(&input[(row * len + i) * ty.bytes()..][..ty.bytes()]);
                indices.extend((i as i32).to_le_bytes());
            }
        }
        let call = Call::TopK(TopK { ty, rows, len, k, largest });
        Case::new(call, vec![input], vec![values.len(), indices.len()]).expect_bytes(&[values, indices]);
    }
}
