use crate::harness::{Case, Random, Value, encode, epsilon, indices};
use phlox_kernels::*;
use phlox_shape::ElementType::*;

#[test]
fn transposes() {
    let random = &mut Random(9);
    for _ in 0..300 {
        let (rank, element_bytes) = (random.below(5), random.pick(&[1, 2, 4, 4, 8, 16]));
        let dims: Vec<_> = (0..rank).map(|_| random.below([1, 99, 200, 36, 11][rank])).collect();
        let permutation = random.permutation(rank);
        let input: Vec<_> =
            (0..element_bytes * dims.iter().product::<usize>()).map(|_| random.bits() as u8).collect();
        let mut expected = vec![];
        for index in indices(&permutation.iter().map(|&d| dims[d]).collect::<Vec<_>>()) {
            let at: usize = index
                .iter()
                .zip(&permutation)
                .map(|(i, &d)| i * dims[d + 1..].iter().product::<usize>())
                .sum();
            expected.extend(&input[at * element_bytes..][..element_bytes]);
        }
        let call = Call::Transpose(Transpose { element_bytes, dims, permutation });
        Case::new(call, vec![input], vec![expected.len()]).expect_bytes(&[expected]);
    }
}

#[test]
fn scans() {
    let random = &mut Random(10);
    for round in 0..250 {
        let (ty, reverse) = (random.pick(&[F32, F32, F64, S32, U32, S64, U64]), random.flip());
        let op = random.pick(&[ScanOp::Add, ScanOp::Add, ScanOp::Mul, ScanOp::Max, ScanOp::Min]);
        let (len, inner) =
            if round % 25 == 0 { (140_003, 1) } else { (random.below(150), random.pick(&[1, 1, 1, 3, 300])) };
        let outer = 1 + random.below(2);
        let mut values = random.values(ty, outer * len * inner);
        if op == ScanOp::Mul {
            values
                .iter_mut()
                .enumerate()
                .for_each(|(i, z)| z.re = if i % 11 == 0 && i < 200 { 2.0 } else { z.re.signum() });
        }
        if ty.is_float() && !values.is_empty() && random.below(4) == 0 {
            let at = random.below(values.len());
            values[at] = f64::NAN.into();
        }
        let input = encode(ty, &values);
        for (slab, column) in (0..outer).flat_map(|slab| (0..inner).map(move |column| (slab, column))) {
            let at =
                |step: usize| (slab * len + if reverse { len - 1 - step } else { step }) * inner + column;
            for step in 1..len {
                let (a, b) = (values[at(step - 1)].re, values[at(step)].re);
                values[at(step)].re = match op {
                    ScanOp::Mul => a * b,
                    ScanOp::Max if !(a + b).is_nan() => a.max(b),
                    ScanOp::Min if !(a + b).is_nan() => a.min(b),
                    _ => a + b,
                };
            }
        }
        let error = if op == ScanOp::Add { len as f64 * epsilon(ty) } else { 0.0 };
        let (call, bytes) = (Call::Scan(Scan { ty, op, outer, len, inner, reverse }), input.len());
        Case::new(call, vec![input], vec![bytes]).expect(ty, &values, error);
    }
}

/// The plain transform along one axis, whose elements are `stride` apart.
fn dft(values: &[Value], len: usize, stride: usize, inverse: bool) -> Vec<Value> {
    let (turn, scale) =
        if inverse { (std::f64::consts::TAU, 1.0 / len as f64) } else { (-std::f64::consts::TAU, 1.0) };
    let roots: Vec<_> = (0..len).map(|i| Value::from_polar(scale, turn * i as f64 / len as f64)).collect();
    let bin = |at: usize| {
        let k = at / stride % len;
        (0..len).map(|j| values[at - k * stride + j * stride] * roots[j * k % len]).sum()
    };
    (0..values.len()).map(bin).collect()
}

#[test]
fn fourier_transforms() {
    use FftKind::*;
    let random = &mut Random(11);
    for round in 0..160 {
        let (kind, ty, batch, rank) = (
            [Fft, Ifft, Rfft, Irfft][round % 4],
            random.pick(&[C64, C128]),
            random.pick(&[1, 3]),
            1 + random.below(3),
        );
        let lengths: Vec<_> = (0..rank)
            .map(|_| random.pick(&[1, 2, 3, 6, 8, 15, 7, 64, 101, 130, 50, 74, 512][..[13, 11, 7][rank - 1]]))
            .collect();
        let (len, rows) = (lengths[rank - 1], batch * lengths[..rank - 1].iter().product::<usize>());
        let (bins, inverse) =
            (if matches!(kind, Rfft | Irfft) { len / 2 + 1 } else { len }, matches!(kind, Ifft | Irfft));
        let [from, to] = [Rfft, Irfft].map(|real| if kind == real { ty.real() } else { ty });
        let input = random.values(from, rows * if kind == Irfft { bins } else { len });
        let mut values = input.clone();
        if kind != Irfft {
            values = dft(&values, len, 1, inverse).chunks(len).flat_map(|row| row[..bins].to_vec()).collect();
        }
        for d in 0..rank - 1 {
            values =
                dft(&values, lengths[d], bins * lengths[d + 1..rank - 1].iter().product::<usize>(), inverse);
        }
        if kind == Irfft {
            let mirrored = values
                .chunks(bins)
                .flat_map(|row| (0..len).map(|k| if k < bins { row[k] } else { row[len - k].conj() }));
            values = dft(&mirrored.collect::<Vec<_>>(), len, 1, true).iter().map(|z| z.re.into()).collect();
        }
        let error = 64.0 * epsilon(ty) * ((rows / batch * len) as f64).powf(if inverse { -0.5 } else { 0.5 });
        let call = Call::Fft(phlox_kernels::Fft { kind, ty, batch, lengths });
        Case::new(call, vec![encode(from, &input)], vec![values.len() * to.bytes()])
            .expect(to, &values, error);
    }
}

/// A sum of a few impulses has a known spectrum, which is cheap to make at any length.
#[test]
fn transforms_that_outgrow_the_cache() {
    use FftKind::*;
    let random = &mut Random(15);
    let shapes: [&[usize]; 6] = [
        &[1 << 17],
        &[2 * 3 * 3 * 3 * 5 * 5 * 5 * 5 * 3],
        &[64 * 1031],
        &[2, 66_560],
        &[5, 90, 160],
        &[3, 260, 260],
    ];
    for (round, lengths) in shapes.into_iter().flat_map(|lengths| [lengths; 2]).enumerate() {
        let (is_real, ty) = (round % 2 == 1, if round < 2 { C64 } else { C128 });
        let lengths = &lengths.iter().map(|&len| if round == 1 { 2 * len } else { len }).collect::<Vec<_>>();
        let (real, points) = (if is_real { ty.real() } else { ty }, lengths.iter().product::<usize>());
        let mut bins = lengths.clone();
        bins[lengths.len() - 1] =
            if is_real { bins[lengths.len() - 1] / 2 + 1 } else { bins[lengths.len() - 1] };
        let (mut signal, mut spectrum) =
            (vec![Value::ZERO; points], vec![Value::ZERO; bins.iter().product()]);
        for height in random.values(real, 3) {
            let (mut at, mut wave) = (0, vec![height]);
            for (&len, &bins) in lengths.iter().zip(&bins) {
                let place = random.below(len);
                let turn = |k: usize| {
                    Value::from_polar(1.0, -std::f64::consts::TAU * (k * place % len) as f64 / len as f64)
                };
                let turns: Vec<_> = (0..bins).map(turn).collect();
                (at, wave) = (
                    at * len + place,
                    wave.iter().flat_map(|z| turns.iter().map(move |turn| z * turn)).collect(),
                );
            }
            signal[at] += height;
            spectrum.iter_mut().zip(wave).for_each(|(sum, z)| *sum += z);
        }
        let [forward, inverse] = if is_real { [Rfft, Irfft] } else { [Fft, Ifft] };
        for (kind, (from, input), (to, output)) in
            [(forward, (real, &signal), (ty, &spectrum)), (inverse, (ty, &spectrum), (real, &signal))]
        {
            let call = Call::Fft(phlox_kernels::Fft { kind, ty, batch: 1, lengths: lengths.clone() });
            Case::new(call, vec![encode(from, input)], vec![output.len() * to.bytes()]).expect(
                to,
                output,
                64.0 * epsilon(ty),
            );
        }
    }
}

#[test]
fn select_and_scatter() {
    let random = &mut Random(12);
    let plain = |size| PoolDim { operand: size, source: size, window: 1, stride: 1, low: 0 };
    for _ in 0..200 {
        let (ty, select) =
            (random.pick(&[F32, F64]), random.pick(&[Select::Ge, Select::Gt, Select::Le, Select::Lt]));
        let mut dims = vec![plain(1 + random.below(3))];
        for _ in 0..random.below(4) {
            let [operand, source, window, stride] =
                [1 + random.below(7), random.below(5), 1 + random.below(3), 1 + random.below(3)];
            dims.push(PoolDim { operand, source, window, stride, low: random.below(4) as i64 - 1 });
        }
        dims.push(plain(random.pick(&[1, 3, 21, 133])));
        let sizes = |size: fn(&PoolDim) -> usize| dims.iter().map(size).collect::<Vec<_>>();
        let (windows, taps) = (indices(&sizes(|dim| dim.source)), indices(&sizes(|dim| dim.window)));
        let count = sizes(|dim| dim.operand).iter().product();
        let operand: Vec<Value> =
            (0..count).map(|_| random.pick(&[0.0, 1.0, 2.0, 3.0, -1.0, 4.0, f64::NAN]).into()).collect();
        let (source, mut expected) = (random.values(S8, windows.len()), vec![Value::from(0.5); count]);
        for (window, share) in windows.iter().zip(&source) {
            let locate = |tap: &Vec<usize>| {
                dims.iter().enumerate().try_fold(0, |flat, (d, dim)| {
                    let at = usize::try_from((window[d] * dim.stride + tap[d]) as i64 - dim.low).ok()?;
                    (at < dim.operand).then_some(flat * dim.operand + at)
                })
            };
            let keeps = |a: f64, b: f64| [a >= b, a > b, a <= b, a < b][select as usize];
            let chosen = taps
                .iter()
                .filter_map(locate)
                .reduce(|a, b| if keeps(operand[a].re, operand[b].re) { a } else { b });
            chosen.into_iter().for_each(|at| expected[at] += share);
        }
        let inputs = vec![encode(ty, &operand), encode(ty, &source), encode(ty, &[0.5.into()])];
        let call = Call::SelectAndScatter(SelectAndScatter { ty, select, dims });
        Case::new(call, inputs, vec![count * ty.bytes()]).expect(ty, &expected, 0.0);
    }
}
