//! The calls that are timed.

use crate::machine::Memory;
use phlox_kernels::*;
use phlox_shape::ElementType::{self, *};

pub struct Case {
    pub name: String,
    pub call: Call,
    /// The type and number of elements of each buffer.
    pub arrays: Vec<(ElementType, usize)>,
    pub flops: f64,
}

impl Case {
    fn new(name: String, call: Call, arrays: &[(ElementType, usize)]) -> Self {
        Self { name, call, arrays: arrays.to_vec(), flops: 0.0 }
    }

    /// Seeded values from -1 to 1. A square matrix that is factored or solved with has a dominant diagonal.
    pub fn buffers(&self) -> Vec<Memory> {
        let order = match &self.call {
            Call::Cholesky(spec) => spec.n,
            Call::TriangularSolve(spec) => spec.m,
            _ => 0,
        };
        let mut state = 1u64;
        let mut fill = |&(ty, count): &(ElementType, usize)| {
            let (memory, real) = (Memory::new(count * ty.bytes()), ty.real());
            for i in 0..count * ty.bytes() / real.bytes() {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let diagonal = order > 0 && (i % (order * order)).is_multiple_of(order + 1);
                let value = if diagonal { order as f64 } else { state as i64 as f64 / i64::MAX as f64 };
                let bits = match real {
                    F64 => value.to_bits(),
                    F32 => (value as f32).to_bits().into(),
                    _ => real.float_format().map_or(state >> 32, |format| format.encode(value)),
                };
                // SAFETY: the memory holds this element.
                unsafe {
                    memory.as_ptr().add(i * real.bytes()).copy_from(bits.to_le_bytes().as_ptr(), real.bytes())
                };
            }
            memory
        };
        self.arrays.iter().map(&mut fill).collect()
    }
}

/// `layout` has a `t` for each transposed operand.
fn gemm(ty: ElementType, layout: &str, [batch, m, n, k]: [usize; 4]) -> Case {
    let types = GemmTypes { a: ty, b: ty, c: if ty == S8 { S32 } else { ty } };
    let strides = |transposed, rows, columns| if transposed { (1, rows) } else { (columns, 1) };
    let (a, b) = (strides(layout.starts_with('t'), m, k), strides(layout.ends_with('t'), k, n));
    let axis = |size, a: usize, b: usize, c: usize| {
        vec![GemmAxis { size, a: a as isize, b: b as isize, c: c as isize }]
    };
    let call = Call::Gemm(Gemm {
        types,
        batch: axis(batch, m * k, k * n, m * n),
        m: axis(m, a.0, 0, n),
        n: axis(n, 0, b.1, 1),
        k: axis(k, a.1, b.0, 0),
        a_offset: 0,
        b_offset: 0,
    });
    let name = format!("gemm {} {layout} {batch}x{m}x{n}x{k}", ty.name());
    let flops = (batch * m * n * k * if ty.is_complex() { 8 } else { 2 }) as f64;
    Case {
        flops,
        ..Case::new(name, call, &[(ty, batch * m * k), (ty, batch * k * n), (types.c, batch * m * n)])
    }
}

/// The dimensions of a square image or kernel, which `order` lists from the outermost by their places in the result.
fn dims([first, second, side]: [usize; 3], order: [usize; 4]) -> [Dim; 4] {
    let (mut dims, mut stride) = ([first, second, side, side].map(|size| Dim { size, stride: 0 }), 1);
    for d in order.into_iter().rev() {
        dims[d].stride = stride;
        stride *= dims[d].size as isize;
    }
    dims
}

/// A convolution with "same" padding, then its gradients for the input and for the kernel.
fn conv(label: &str, [batch, side, inputs, outputs, window, stride, groups]: [usize; 7]) -> [Case; 3] {
    let (image, kernel) =
        if label.contains("nchw") { ([0, 1, 2, 3], [1, 0, 2, 3]) } else { ([0, 2, 3, 1], [2, 3, 0, 1]) };
    let (x, w) = (dims([batch, inputs, side], image), dims([inputs / groups, outputs, window], kernel));
    let (y, low) = (dims([batch, outputs, side / stride], image), window.saturating_sub(stride) as i64 / 2);
    let flops = 2.0 * (batch * outputs * inputs / groups * (side / stride * window).pow(2)) as f64;
    let swap = |[a, b, c, d]: [Dim; 4]| [b, a, c, d];
    let case =
        |kind: &str, [x, w, y]: [[Dim; 4]; 3], [stride, window_dilation, base_dilation]: [usize; 3], low| {
            let reversed = kind == " dx";
            let dim = |d: usize| ConvDim {
                input: x[d],
                kernel: w[d],
                output: y[d],
                stride,
                low,
                window_dilation,
                base_dilation,
                reversed,
            };
            let (feature_groups, batch_groups) = if kind == " dw" { (1, groups) } else { (groups, 1) };
            let conv = Conv {
                types: GemmTypes::uniform(F32),
                input_batch: x[0],
                input_feature: x[1],
                kernel_input: w[0],
                kernel_output: w[1],
                output_batch: y[0],
                output_feature: y[1],
                spatial: vec![dim(2), dim(3)],
                direct: false,
                feature_groups,
                batch_groups,
            };
            let arrays = [x, w, y].map(|dims| (F32, dims.iter().map(|dim| dim.size).product()));
            Case { flops, ..Case::new(format!("conv {label}{kind}"), Call::Conv(conv), &arrays) }
        };
    [
        case("", [x, w, y], [stride, 1, 1], low),
        case(" dx", [y, if groups > 1 { w } else { swap(w) }, x], [1, 1, stride], window as i64 - 1 - low),
        case(" dw", [swap(x), y, w], [1, stride, 1], low),
    ]
}

fn sort(operands: &[ElementType], outer: usize, len: usize) -> Case {
    let keys = vec![SortKey { operand: 0, descending: false, order: FloatOrder::Jax }];
    let call =
        Call::Sort(Sort { operands: operands.to_vec(), outer, len, inner: 1, keys, ..Sort::default() });
    let arrays: Vec<_> = operands.repeat(2).into_iter().map(|ty| (ty, outer * len)).collect();
    Case::new(format!("sort {operands:?} {outer}x{len}"), call, &arrays)
}

pub fn all() -> Vec<Case> {
    let mut cases: Vec<_> = [F32, F64, Bf16, F16, S8].map(|ty| gemm(ty, "nn", [1, 1024, 1024, 1024])).into();
    cases.extend([C64, S32].map(|ty| gemm(ty, "nn", [1, 512, 512, 512])));
    for size in [
        [1, 1024, 1024, 1024],
        [1, 256, 256, 256],
        [1, 128, 512, 784],
        [1, 8, 256, 96],
        [32, 128, 128, 32],
        [32, 128, 32, 128],
    ] {
        cases.extend(
            ["nn", "nt", "tn"]
                .into_iter()
                .skip(usize::from(size[1] == 1024))
                .map(|layout| gemm(F32, layout, size)),
        );
    }
    let sizes = [
        [1, 512, 2048, 512],
        [1, 512, 512, 2048],
        [1, 1024, 384, 128],
        [8, 512, 512, 64],
        [8, 512, 64, 512],
        [1, 64, 10, 3136],
        [1, 8, 2048, 2048],
        [1, 333, 333, 333],
    ];
    cases.extend(sizes.map(|size| gemm(F32, "nn", size)));
    cases.extend([
        gemm(F32, "tn", [1, 128, 512, 1024]),
        gemm(F32, "tn", [1, 96, 256, 8]),
        gemm(F32, "nt", [1, 8, 96, 256]),
    ]);
    let layers = [
        ("3x3 56 64", [8, 56, 64, 64, 3, 1, 1]),
        ("3x3 7 512", [1, 7, 512, 512, 3, 1, 1]),
        ("3x3 14 32", [64, 14, 32, 64, 3, 1, 1]),
        ("3x3 28 1", [64, 28, 1, 32, 3, 1, 1]),
        ("3x3 stride 2", [16, 32, 32, 64, 3, 2, 1]),
        ("7x7 stride 2", [1, 224, 3, 64, 7, 2, 1]),
        ("depthwise", [4, 56, 144, 144, 3, 1, 144]),
        ("nchw", [2, 32, 32, 32, 3, 1, 1]),
        ("nchw depthwise", [4, 56, 144, 144, 3, 1, 144]),
    ];
    cases.extend(layers.into_iter().flat_map(|(label, sizes)| conv(label, sizes)));
    for (dims, permutation) in [
        (vec![16, 3136, 64], vec![0, 2, 1]),
        (vec![4000, 3000], vec![1, 0]),
        (vec![1024, 1024], vec![1, 0]),
        (vec![300_000, 3], vec![1, 0]),
    ] {
        let (name, count) = (format!("transpose {dims:?}"), dims.iter().product());
        cases.push(Case::new(
            name,
            Call::Transpose(Transpose { element_bytes: 4, dims, permutation }),
            &[(F32, count); 2],
        ));
    }
    cases.extend([
        sort(&[F32], 1, 1 << 18),
        sort(&[F32, S32], 1, 1 << 18),
        sort(&[F32, S32], 256, 1024),
        sort(&[F32], 1 << 15, 8),
    ]);
    let call = Call::TopK(TopK { ty: F32, rows: 32, len: 50257, k: 40, largest: true });
    cases.push(Case::new("top 40 of 32x50257".into(), call, &[(F32, 32 * 50257), (F32, 1280), (S32, 1280)]));
    for (len, inner) in [(1 << 21, 1), (2048, 1024)] {
        let call = Call::Scan(Scan { ty: F32, op: ScanOp::Add, outer: 1, len, inner, reverse: false });
        cases.push(Case::new(format!("scan {len}x{inner}"), call, &[(F32, 1 << 21); 2]));
    }
    for kind in [FftKind::Rfft, FftKind::Irfft] {
        let call = Call::Fft(Fft { kind, ty: F32, batch: 8, lengths: vec![256, 256] });
        cases.push(Case::new(format!("fft {kind:?} 8x256x256"), call, &[(C64, 8 * 256 * 129); 2]));
    }
    for (batch, n) in [(1, 512), (4096, 8), (64, 32)] {
        let call = Call::Cholesky(Cholesky { ty: F64, batch, n, lower: true, reports: false });
        cases.push(Case::new(format!("cholesky f64 {batch}x{n}"), call, &[(F64, batch * n * n); 2]));
    }
    for (batch, m, n, transpose) in
        [(1, 512, 512, false), (1, 512, 512, true), (1, 512, 1, false), (4096, 8, 1, false)]
    {
        let spec = TriangularSolve {
            ty: F64,
            batch,
            m,
            n,
            left_side: true,
            lower: true,
            unit_diagonal: false,
            transpose,
            conjugate: false,
        };
        let arrays = [m, n, n].map(|columns| (F64, batch * m * columns));
        cases.push(Case::new(
            format!("solve f64 {batch}x{m}x{n} {transpose}"),
            Call::TriangularSolve(spec),
            &arrays,
        ));
    }
    let dims = [(64, 1), (28, 2), (28, 2), (32, 1)].map(|(operand, window)| PoolDim {
        operand,
        source: operand / window,
        window,
        stride: window,
        low: 0,
    });
    let call = Call::SelectAndScatter(SelectAndScatter { ty: F32, select: Select::Ge, dims: dims.into() });
    cases.push(Case::new(
        "pool gradient 64x28x28x32".into(),
        call,
        &[64 * 784 * 32, 64 * 196 * 32, 1, 64 * 784 * 32].map(|count| (F32, count)),
    ));
    cases
}
