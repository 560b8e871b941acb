//! Movement, indexing, reductions and contractions.

use super::*;
use phlox_hlo::*;

#[test]
fn movement() {
    check(&[&[2, 3, 4]], |_, x| x[0].transpose(&[1, 2, 0]).reverse(&[1]).reshape(&[6, 4]));
    check(&[&[2, 3, 4]], |_, x| x[0].broadcast(&[3, 2, 4, 2], &[3, 0, 2]));
    check(&[&[2, 1], &[2, 0], &[2, 3]], |b, x| b.concatenate(&[x[0], x[1], x[2], x[0]], 1));
    let dims =
        [(1, 6, 2), (1, 2, usize::MAX)].map(|(start, limit, stride)| SliceDim { start, limit, stride });
    check(&[&[7, 3]], |b, x| b.op(Op::Slice(dims.to_vec()), x));
    for (low, high, interior) in [(1, 2, 0), (-1, 1, 2), (2, -3, 1), (-5, 3, 0)] {
        check(&[&[4, 1], &[]], |_, x| {
            x[0].pad(x[1], &[PadDim { low, high, interior }, PadDim { low: 1, high: 0, interior }])
        });
    }
    for start in [-1, 1, 9] {
        check(&[&[4, 2], &[2, 2]], |b, x| {
            let start = b.constant(Literal::scalar(start));
            b.tuple(&[x[0].dynamic_slice_dim(0, start, 3), x[0].dynamic_update_slice_dim(0, start, x[1])])
        });
    }
}

#[test]
fn gathers_and_scatters_with_repeated_and_stray_indices() {
    check(&[&[3, 4], &[3, 5]], |b, x| {
        let (list, table) =
            (b.constant(vec![1, 7, 1, -1, -9]), b.constant(vec![0u64, 0, u64::MAX, 2, 1]).unsqueeze(0));
        let reads = b.tuple(&[x[0].take(list, 1), x[0].take_along(table, 1)]);
        let rows = b.tuple(&[x[0].index_set(list, x[1], 1), x[0].index_add(list, x[1], 1)]);
        b.tuple(&[reads, rows, x[0].scatter_set(table, x[1], 1), x[0].scatter_add(table, x[1], 1)])
    });
    // Windows that overlap, and one that sticks out.
    let dims = IndexingDims {
        window: vec![0, 2],
        index_map: vec![1, 0],
        index_vector: 0,
        ..IndexingDims::default()
    };
    let starts = Literal::from_slice([2, 4], &[0i8, 1, 2, 0, 0, 1, 3, 2]).unwrap();
    check(&[&[4, 5]], |b, x| {
        b.op(Op::Gather(Box::new(Gather::new(dims.clone(), vec![2, 3]))), &[x[0], b.constant(starts.clone())])
    });
    for op in [BinaryOp::Add, BinaryOp::Subtract, BinaryOp::Maximum, BinaryOp::Minimum, BinaryOp::Multiply] {
        let unique = op == BinaryOp::Multiply;
        check(&[&[4, 5], &[if unique { 1 } else { 2 }, 4, 3]], |b, x| {
            let mut scatter = Scatter::new(dims.clone(), b.combiner(op, F64));
            scatter.unique = unique;
            b.op(Op::Scatter(Box::new(scatter)), &[x[0], b.constant(starts.clone()), x[1]])
        });
    }
}

#[test]
fn sorts() {
    check(&[&[3, 5]], |b, x| b.tuple(&[x[0].sort(0), x[0].sort_descending(1), x[0].top_k(2).0]));
    check(&[&[6], &[6]], |b, x| {
        let comparator = b.computation("less", |b| {
            let [x, y, ..] = [F64; 4].map(|ty| b.parameter(Shape::scalar(ty)));
            x.lt(y)
        });
        b.op(Op::Sort { dim: 0, stable: false, comparator }, x)
    });
}

fn log_add_exp(b: &Builder) -> ComputationId {
    b.computation("log_add_exp", |b| {
        let [x, y] = [F64; 2].map(|ty| b.parameter(Shape::scalar(ty)));
        x.max(y) + (-(x - y).abs()).exp().log1p()
    })
}

const REDUCERS: [BinaryOp; 4] = [BinaryOp::Add, BinaryOp::Maximum, BinaryOp::Minimum, BinaryOp::Multiply];

#[test]
fn reductions_and_their_initial_values() {
    for (sizes, dims) in [([3, 2, 3], &[2, 0][..]), ([2, 2, 3], &[1]), ([2, 0, 2], &[1]), ([2, 1, 2], &[])] {
        for op in REDUCERS {
            check(&[&sizes, &[]], |_, x| x[0].fold(op, x[1], dims));
        }
        check(&[&sizes, &[]], |b, x| x[0].reduce(log_add_exp(b), x[1], dims));
    }
    check(&[&[2, 3]], |_, x| x[0].mean_keepdim(&[1]) * x[0]);
    check(&[&[3], &[3]], |b, x| b.op(Op::Map { body: log_add_exp(b) }, x));
    check(&[&[5], &[5]], |b, x| {
        let reducer = b.computation("best", |b| {
            let [x, i, y, j] = [F64; 4].map(|ty| b.parameter(Shape::scalar(ty)));
            b.tuple(&[x.max(y), x.gt(y).select(i, j)])
        });
        b.op(Op::Reduce { dims: vec![0], reducer }, &[x[0], x[1], b.int(F64, 0), b.int(F64, 0)])
    });
}

fn window_dim(random: &mut Random) -> WindowDim {
    let [size, stride, window_dilation, base_dilation] = [3, 3, 2, 2].map(|most| 1 + random.below(most));
    let [low, high] = [(); 2].map(|()| random.below(4) as i64 - 1);
    WindowDim { size, stride, low, high, window_dilation, base_dilation, reversed: false }
}

#[test]
fn windows() {
    let mut random = Random(2);
    for op in REDUCERS[..3].repeat(8) {
        let window = vec![window_dim(&mut random), window_dim(&mut random)];
        check(&[&[5, 4], &[]], |b, x| b.op(Op::ReduceWindow { window, reducer: b.combiner(op, F64) }, x));
    }
    for (size, low, high) in [(5, 4, 0), (5, 0, 4), (1, 0, 0)] {
        for op in REDUCERS.map(Some).into_iter().chain([None]) {
            check(&[&[2, size], &[]], |b, x| {
                let window =
                    vec![WindowDim::default(), WindowDim { size, low, high, ..WindowDim::default() }];
                b.op(
                    Op::ReduceWindow {
                        window,
                        reducer: op.map_or_else(|| log_add_exp(b), |op| b.combiner(op, F64)),
                    },
                    x,
                )
            });
        }
    }
    check(&[&[1, 2, 4, 3]], |b, x| {
        let options = WindowOptions::default().same_padding();
        b.tuple(&[x[0].max_pool(&[2], &options), x[0].avg_pool(&[2], &options), x[0].cumsum(2)])
    });
}

/// The dimensions of an array whose dimension `places[i]` has `sizes[i]`.
fn arranged(sizes: &[usize], places: &[usize]) -> Vec<usize> {
    (0..sizes.len()).map(|d| sizes[places.iter().position(|&place| place == d).unwrap()]).collect()
}

#[test]
fn dots_in_any_order_of_dimensions() {
    let mut random = Random(3);
    for _ in 0..12 {
        let [batch, summed, left, right] = [(); 4].map(|()| random.below(3));
        let (shared, sizes) = (batch + summed, [2, 1, 2, 3, 1, 2]);
        let [l, r] = [left, right].map(|free| random.shuffled(shared + free));
        let dot = Dot::new(l[batch..shared].into(), r[batch..shared].into())
            .with_batch(l[..batch].into(), r[..batch].into());
        check(&[&arranged(&sizes[..l.len()], &l), &arranged(&sizes[..r.len()], &r)], |_, x| {
            x[0].dot(x[1], dot)
        });
    }
}

#[test]
fn convolutions_with_any_window_groups_and_order() {
    let mut random = Random(4);
    for (feature_groups, batch_groups) in [(1, 1), (2, 1), (1, 2)].repeat(6) {
        let spatial = 1 + usize::from(random.below(3) == 0);
        let window =
            (0..spatial).map(|_| WindowDim { reversed: random.below(2) == 0, ..window_dim(&mut random) });
        let window: Vec<_> = window.collect();
        let [i, k, o] = [(); 3].map(|()| random.shuffled(spatial + 2));
        let image = |d: &[usize]| ImageDims { batch: d[0], feature: d[1], spatial: d[2..].into() };
        let input = arranged(&[2 * batch_groups, 2 * feature_groups, 4, 2][..spatial + 2], &i);
        let kernel =
            arranged(&[2, 4].into_iter().chain(window.iter().map(|dim| dim.size)).collect::<Vec<_>>(), &k);
        let dims = KernelDims { input_feature: k[0], output_feature: k[1], spatial: k[2..].into() };
        let mut convolution = Convolution::new(window, image(&i), dims, image(&o));
        (convolution.feature_groups, convolution.batch_groups) = (feature_groups, batch_groups);
        check(&[&input, &kernel], |b, x| b.op(Op::Convolution(Box::new(convolution)), x));
    }
}
