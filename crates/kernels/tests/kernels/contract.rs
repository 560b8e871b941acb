use crate::harness::{Case, KEPT, LOANS, Random, Value, encode, epsilon, flushing, indices};
use phlox_kernels::*;
use phlox_shape::ElementType::{self, *};

fn any_types(random: &mut Random) -> GemmTypes {
    let floats = [F32, Bf16, F16, S8];
    match random.below(8) {
        0..=2 => GemmTypes::uniform(F32),
        3 => GemmTypes { a: random.pick(&floats), b: random.pick(&floats), c: random.pick(&floats[..3]) },
        4 => GemmTypes { a: random.pick(&[S8, U8]), b: random.pick(&[S8, S8, U8]), c: S32 },
        5 => GemmTypes { a: Bf16, b: Bf16, c: random.pick(&[Bf16, F32]) },
        _ => GemmTypes::uniform(random.pick(&[F64, F64, F16, S32, U32, S64, U64, C64, C128])),
    }
}

/// The strides of a dense array whose dimensions lie in `order`, outermost first.
fn strides(sizes: &[usize], order: &[usize]) -> Vec<isize> {
    let place = |d| order.iter().position(|&other| other == d).unwrap();
    (0..sizes.len()).map(|d| order[place(d) + 1..].iter().map(|&d| sizes[d] as isize).product()).collect()
}

fn check(
    random: &mut Random,
    call: Call,
    types: GemmTypes,
    operands: [&[Value]; 2],
    expected: &[Value],
    terms: usize,
) {
    let inputs = vec![encode(types.a, operands[0]), encode(types.b, operands[1])];
    let case = Case::new(call, inputs, vec![expected.len() * types.c.bytes()]);
    let scale = |ty: ElementType| if ty == S8 { 128.0 } else { 1.0 };
    let error = (terms + 8) as f64 * epsilon(types.c.accumulator()) * scale(types.a) * scale(types.b);
    let rounded = |z: &Value| {
        if types.c == F16 && z.re.abs() >= 65520.0 { Value::from(z.re * f64::INFINITY) } else { *z }
    };
    let expected: Vec<_> = expected.iter().map(rounded).collect();
    if random.flip() {
        flushing(|| case.expect(types.c, &expected, error))
    } else {
        case.expect(types.c, &expected, error)
    }
}

/// `sizes` are the axes of batch, m, n and k.
fn check_gemm(random: &mut Random, types: GemmTypes, sizes: [&[usize]; 4]) {
    let mut groups = sizes
        .map(|sizes| sizes.iter().map(|&size| GemmAxis { size, ..GemmAxis::default() }).collect::<Vec<_>>());
    let (mut lengths, mut offsets) = ([0; 3], [0; 3]);
    for (array, members) in [[0, 1, 3], [0, 3, 2], [0, 1, 2]].into_iter().enumerate() {
        let dims = members.map(|group| sizes[group]).concat();
        let order =
            if random.below(3) == 0 { (0..dims.len()).collect() } else { random.permutation(dims.len()) };
        let mut strides = strides(&dims, &order).into_iter();
        lengths[array] = dims.iter().product();
        for group in members {
            for axis in &mut groups[group] {
                let mut stride = strides.next().unwrap();
                if array < 2 && random.below(10) == 0 && lengths[array] > 0 {
                    offsets[array] += (axis.size - 1) * stride as usize;
                    stride = -stride;
                }
                *[&mut axis.a, &mut axis.b, &mut axis.c][array] = stride;
            }
        }
    }
    let [batch, m, n, k] = [0, 1, 2, 3].map(|group| {
        let offset = |index: Vec<usize>| {
            let steps = index.into_iter().zip(&groups[group]);
            steps.fold([0; 3], |[a, b, c], (i, x)| {
                [a + i as isize * x.a, b + i as isize * x.b, c + i as isize * x.c]
            })
        };
        indices(sizes[group]).into_iter().map(offset).collect::<Vec<_>>()
    });
    let (a, b) = (random.values(types.a, lengths[0]), random.values(types.b, lengths[1]));
    let mut c = vec![Value::ZERO; lengths[2]];
    for (at, m) in batch.iter().flat_map(|at| m.iter().map(move |m| (at, m))) {
        for n in &n {
            let (i, j) = (offsets[0] as isize + at[0] + m[0], offsets[1] as isize + at[1] + n[1]);
            c[(at[2] + m[2] + n[2]) as usize] =
                k.iter().map(|k| a[(i + k[0]) as usize] * b[(j + k[1]) as usize]).sum();
        }
    }
    let (terms, [batch, m, n, k]) = (k.len(), groups);
    let call = Call::Gemm(Gemm { types, batch, m, n, k, a_offset: offsets[0], b_offset: offsets[1] });
    check(random, call, types, [&a, &b], &c, terms);
}

#[test]
fn products_of_any_axes() {
    let random = &mut Random(1);
    for _ in 0..400 {
        let mut axes = |most: usize| {
            (0..random.below(3))
                .map(|_| random.pick(&[1, 2, 3, 5, 4, 8, 9, 16, 0, 7][..most]))
                .collect::<Vec<_>>()
        };
        let sizes = [axes(4), axes(10), axes(10), axes(10)];
        let types = any_types(random);
        check_gemm(random, types, sizes.each_ref().map(Vec::as_slice));
    }
}

/// Each has kernels of its own on some CPU, whose words hold up to eight terms.
#[test]
fn narrow_products_of_every_pair_of_types() {
    let random = &mut Random(11);
    for (a, b, c) in [(S8, S8, S32), (S8, U8, S32), (U8, S8, S32), (U8, U8, S32), (Bf16, Bf16, F32)] {
        for [m, n, k] in [[6, 16, 64], [13, 37, 71], [5, 3, 7], [9, 12, 4099]].repeat(4) {
            check_gemm(random, GemmTypes { a, b, c }, [&[], &[m], &[n], &[k]]);
        }
    }
}

/// A few rows read the kept copy as it is, and must give the bits that widening it first gives.
#[test]
fn few_rows_against_narrow_weights() {
    let random = &mut Random(12);
    for (a, b) in [(F32, Bf16), (F32, F16), (F32, S8), (F16, F16)] {
        let before = KEPT.get();
        for [m, n, k] in [[17, 200, 170], [24, 77, 700], [47, 136, 300], [60, 136, 300]].repeat(2) {
            check_gemm(random, GemmTypes { a, b, c: F32 }, [&[], &[m], &[n], &[k]]);
        }
        assert!(KEPT.get() > before, "no copy of {b:?} was kept");
    }
}

#[test]
fn products_of_several_blocks() {
    let random = &mut Random(2);
    let shapes = [
        [1, 53, 70, 700],
        [1, 8, 256, 96],
        [1, 7, 400, 300],
        [1, 16, 10, 9000],
        [2, 3, 5, 4100],
        [1, 100, 290, 67],
        [3, 50, 64, 64],
        [1, 300, 17, 33],
        [1, 9, 130, 2700],
        [20, 3, 1, 70],
        [1, 2, 2100, 5],
        [1, 290, 128, 20],
    ];
    for [batch, m, n, k] in shapes {
        for _ in 0..8 {
            let types = any_types(random);
            check_gemm(random, types, [&[batch], &[m], &[n], &[k]]);
        }
    }
    check_gemm(random, GemmTypes::uniform(F16), [&[], &[310], &[130], &[650]]);
    assert!(KEPT.get() >= 50, "only {} runs read a kept copy", KEPT.get());
}

#[test]
fn many_threads_share_one_packed_operand() {
    let random = &mut Random(3);
    for [batch, m, n, k] in [[1, 400, 70, 131], [2, 250, 33, 300], [1, 200, 130, 257]] {
        for _ in 0..5 {
            let types = any_types(random);
            check_gemm(random, types, [&[batch], &[m], &[n], &[k]]);
        }
    }
    assert!(LOANS.get() >= 5, "only {} runs shared their panels", LOANS.get());
}

fn check_conv(
    random: &mut Random,
    types: GemmTypes,
    [batch, inputs, outputs, groups]: [usize; 4],
    mut spatial: Vec<ConvDim>,
) {
    let (feature_groups, batch_groups) = if random.flip() { (groups, 1) } else { (1, groups) };
    let sizes = |first, second, of: fn(&ConvDim) -> Dim| {
        [first, second].into_iter().chain(spatial.iter().map(|dim| of(dim).size)).collect::<Vec<_>>()
    };
    let sizes = [
        sizes(batch * batch_groups, inputs * feature_groups, |dim| dim.input),
        sizes(inputs, outputs * groups, |dim| dim.kernel),
        sizes(batch, outputs * groups, |dim| dim.output),
    ];
    let (style, rank) = (random.below(4), spatial.len() + 2);
    let [x, w, y] = [0, 1, 2].map(|array| {
        let order: Vec<_> = match (style, array) {
            (0, _) => (0..rank).collect(),
            (1, _) => random.permutation(rank),
            (_, 0) if batch_groups > 1 => (1..rank).chain([0]).collect(),
            (_, 1) => (2..rank).chain([0, 1]).collect(),
            _ => [0].into_iter().chain(2..rank).chain([1]).collect(),
        };
        sizes[array]
            .iter()
            .zip(strides(&sizes[array], &order))
            .map(|(&size, stride)| Dim { size, stride })
            .collect::<Vec<_>>()
    });
    spatial.iter_mut().zip(2..).for_each(|(dim, d)| (dim.input, dim.kernel, dim.output) = (x[d], w[d], y[d]));
    let [a, b] =
        [(types.a, 0), (types.b, 1)].map(|(ty, array)| random.values(ty, sizes[array].iter().product()));
    let mut c = vec![Value::ZERO; sizes[2].iter().product()];
    let taps = indices(&sizes[1][2..]);
    for place in indices(&sizes[2][2..]) {
        let locate = |tap: &Vec<usize>| {
            spatial.iter().enumerate().try_fold((0, 0), |(i, j), (d, dim)| {
                let at =
                    usize::try_from((place[d] * dim.stride + tap[d] * dim.window_dilation) as i64 - dim.low)
                        .ok()?;
                let (real, at) = (at.is_multiple_of(dim.base_dilation), at / dim.base_dilation);
                let tap = if dim.reversed { dim.kernel.size - 1 - tap[d] } else { tap[d] };
                (real && at < dim.input.size)
                    .then(|| (i + at * dim.input.stride as usize, j + tap * dim.kernel.stride as usize))
            })
        };
        let met: Vec<_> = taps.iter().filter_map(locate).collect();
        let origin: usize = place.iter().zip(&spatial).map(|(i, dim)| i * dim.output.stride as usize).sum();
        let at = |dims: &[Dim], first: usize, second: usize| {
            first * dims[0].stride as usize + second * dims[1].stride as usize
        };
        for (image, feature) in
            (0..batch).flat_map(|image| (0..outputs * groups).map(move |feature| (image, feature)))
        {
            let group = feature / outputs;
            for channel in 0..inputs {
                let i =
                    at(&x, group % batch_groups * batch + image, group % feature_groups * inputs + channel);
                c[origin + at(&y, image, feature)] +=
                    met.iter().map(|tap| a[i + tap.0] * b[at(&w, channel, feature) + tap.1]).sum::<Value>();
            }
        }
    }
    let conv = Conv {
        types,
        input_batch: x[0],
        input_feature: x[1],
        kernel_input: w[0],
        kernel_output: w[1],
        output_batch: y[0],
        output_feature: y[1],
        spatial,
        feature_groups,
        batch_groups,
        direct: false,
    };
    check(random, Call::Conv(conv), types, [&a, &b], &c, taps.len() * inputs);
}

fn conv_dim(
    [input, kernel, output, stride, window_dilation, base_dilation]: [usize; 6],
    low: i64,
    reversed: bool,
) -> ConvDim {
    let [input, kernel, output] = [input, kernel, output].map(|size| Dim { size, stride: 0 });
    ConvDim { input, kernel, output, stride, low, window_dilation, base_dilation, reversed }
}

#[test]
fn convolutions_with_any_attributes() {
    let random = &mut Random(3);
    for _ in 0..600 {
        let rank = random.pick(&[0, 1, 1, 2, 2, 2, 3, 5]);
        let most = [1, 40, 10, 5, 3, 3][rank];
        let mut dim = || {
            let [stride, window_dilation, base_dilation] = [(); 3].map(|_| random.pick(&[1, 1, 1, 2, 3, 4]));
            let mut size = |most: usize| if random.below(60) == 0 { 0 } else { 1 + random.below(most) };
            let sizes =
                [size(most), size(most.div_ceil(2)), size(most), stride, window_dilation, base_dilation];
            conv_dim(sizes, random.below(most.min(6) + 1) as i64 - 1, random.flip())
        };
        let spatial = (0..rank).map(|_| dim()).collect();
        let mut sizes = [
            random.pick(&[1, 2, 3]),
            random.pick(&[1, 3, 4, 17]),
            random.pick(&[1, 2, 5, 32]),
            random.pick(&[1, 1, 2, 3]),
        ];
        if random.below(5) == 0 {
            sizes[1..].copy_from_slice(&[random.pick(&[1, 2]), 1, random.pick(&[3, 21, 85])]);
        }
        let types = any_types(random);
        check_conv(random, types, sizes, spatial);
    }
}

#[test]
fn convolutions_of_networks_and_their_gradients() {
    let random = &mut Random(4);
    let layers = [
        ([1, 80, 70, 1], [9, 3, 9, 1, 1, 1], 1),
        ([1, 3, 32, 1], [30, 7, 15, 2, 1, 1], 2),
        ([2, 1, 32, 1], [28, 3, 28, 1, 1, 1], 1),
        ([1, 1, 1, 144], [14, 3, 14, 1, 1, 1], 1),
        ([2, 16, 32, 1], [8, 3, 16, 1, 1, 2], 2),
        ([32, 4, 20, 1], [16, 8, 3, 1, 2, 1], 0),
        ([1, 8, 32, 1], [28, 28, 3, 1, 1, 1], 1),
        ([1, 2, 1, 70], [12, 12, 3, 1, 1, 1], 1),
        ([2, 1, 1, 3], [37, 3, 37, 1, 1, 1], 1),
        ([1, 2, 1, 1], [40, 7, 40, 1, 2, 1], 6),
        ([1, 9, 1, 1], [5, 8, 24, 1, 1, 4], 7),
    ];
    for (sizes, dim, low) in layers {
        for round in 0..8 {
            let (types, reversed) =
                (if round < 5 { GemmTypes::uniform(F32) } else { any_types(random) }, random.flip());
            check_conv(random, types, sizes, vec![conv_dim(dim, low, reversed); 2]);
        }
    }
}

#[test]
fn long_filters() {
    let random = &mut Random(15);
    for (len, taps, low) in [(5000, 9, 8), (2300, 101, 50), (4100, 70, 0), (90, 20, -3)] {
        for ty in [F32, F64] {
            let dim = conv_dim([len, taps, len, 1, 1, 1], low, random.flip());
            check_conv(random, GemmTypes::uniform(ty), [1, 1, 1, 1], vec![dim]);
        }
    }
}

#[test]
fn ragged_products() {
    let random = &mut Random(5);
    for _ in 0..120 {
        let (types, size_type) = (any_types(random), random.pick(&[S8, S32, S64]));
        let types = GemmTypes { c: if types.c == F16 { F32 } else { types.c }, ..types };
        let mode = random.pick(&[RaggedMode::NonContracting, RaggedMode::Contracting, RaggedMode::Batch]);
        let (batch, groups) = (1 + random.below(2), random.below(4));
        let [m, n, k] = [random.below(40), random.below(80), random.pick(&[0, 7, 32, 50, 700])];
        let sizes: Vec<_> = (0..batch * groups).map(|_| Value::from(random.below(30) as f64 - 4.0)).collect();
        let group_of = |i: usize, at: usize| {
            (0..groups).find(|&last| {
                (at as f64) < sizes[i * groups..][..=last].iter().map(|size| size.re.max(0.0)).sum()
            })
        };
        let copies = |ragged| if mode == ragged { groups } else { 1 };
        let a = random.values(types.a, batch * m * k);
        let b = random.values(types.b, batch * copies(RaggedMode::NonContracting) * k * n);
        let mut c = vec![Value::ZERO; batch * copies(RaggedMode::Contracting) * m * n];
        for (at, x) in a.iter().enumerate() {
            let (i, row, term) = (at / (m * k), at / k % m, at % k);
            let matrices = match mode {
                RaggedMode::NonContracting => group_of(i, row).map(|group| (i * groups + group, i)),
                RaggedMode::Contracting => group_of(i, term).map(|group| (i, group * batch + i)),
                RaggedMode::Batch => Some((i, i)),
            };
            if let Some((from, to)) = matrices {
                (0..n).for_each(|j| c[(to * m + row) * n + j] += x * b[(from * k + term) * n + j]);
            }
        }
        let call = Call::RaggedDot(RaggedDot { types, size_type, mode, batch, groups, m, n, k });
        let inputs = vec![encode(types.a, &a), encode(types.b, &b), encode(size_type, &sizes)];
        let scale: f64 = [types.a, types.b].iter().map(|&ty| if ty == S8 { 128.0 } else { 1.0 }).product();
        let error = (k + 8) as f64 * epsilon(types.c.accumulator()) * scale;
        Case::new(call, inputs, vec![c.len() * types.c.bytes()]).expect(types.c, &c, error);
    }
}
