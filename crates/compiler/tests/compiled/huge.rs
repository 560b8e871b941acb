//! Arrays of more than 2^31 elements. The interpreter would take too long, so each result has a formula.

use crate::check;
use crate::random::Random;
use phlox_compiler::Isa;
use phlox_executor::{Launch, Pool};
use phlox_hlo::Module;
use phlox_shape::{Scalar, Shape};

const ROWS: usize = 50_021;
const COLUMNS: usize = 50_023;
const ALL: usize = ROWS * COLUMNS;

/// Zeros that take no memory until they are written.
struct Lazy(Vec<u8>);

impl Lazy {
    fn new(bytes: usize) -> Self {
        Self(vec![0; bytes + 64])
    }

    fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(64);
        &mut self.0[start..]
    }
}

/// The element of `x` with this number.
fn pattern(i: usize) -> i128 {
    (i % 251) as i128
}

/// Fills the rows of `x` from `first` on.
fn input(first: usize) -> Lazy {
    let (mut x, period) = (Lazy::new(ALL), Vec::from_iter((0..251 + COLUMNS).map(|i| pattern(i) as u8)));
    for (number, row) in x.bytes()[..ALL].chunks_mut(COLUMNS).enumerate().skip(first) {
        row.copy_from_slice(&period[number * COLUMNS % 251..][..COLUMNS]);
    }
    x
}

/// Runs `body`, which may use `x`, `flat` and `late`, the number of the last row but one. Without other
/// memory for it, the result replaces `x`.
fn run(body: &str, isa: Isa, x: &mut Lazy, result: Option<&mut Lazy>) -> Shape {
    let alias = if result.is_none() { ", input_output_alias={ {}: (0, {}) }" } else { "" };
    let text = format!(
        "HloModule huge{alias}
        add {{ a = u8[] parameter(0) b = u8[] parameter(1) ROOT r = u8[] add(a, b) }}
        sum {{ a = s64[] parameter(0) b = s64[] parameter(1) ROOT r = s64[] add(a, b) }}
        last {{ a = u8[] parameter(0) i = s64[] parameter(1) b = u8[] parameter(2) j = s64[] parameter(3)
            more = pred[] compare(a, b), direction=GT same = pred[] compare(a, b), direction=EQ
            later = pred[] compare(i, j), direction=GT tie = pred[] and(same, later) keep = pred[] or(more, tie)
            c = u8[] select(keep, a, b) k = s64[] select(keep, i, j) ROOT r = (u8[], s64[]) tuple(c, k) }}
        ENTRY main {{ x = u8[@R,@C] parameter(0) late = s32[] parameter(1) flat = u8[@N] reshape(x)
            zero = u8[] constant(0) {body} }}"
    );
    let sizes = [("@R", ROWS), ("@C", COLUMNS), ("@N", ALL)];
    let text = sizes.iter().fold(text, |text, (name, size)| text.replace(name, &size.to_string()));
    let module: Module = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    let (loaded, late) = (check::load(&module, isa, false).unwrap(), ROWS as i32 - 2);
    let (mut arena, x, pool) =
        (Lazy::new(loaded.arena_bytes()), x.bytes().as_mut_ptr(), Pool::crowded(3).unwrap());
    let arguments = [x.cast_const(), (&raw const late).cast()];
    let results = [result.map_or(x, |result| {
        assert!(result.bytes().len() >= module.entry().result_shape().bytes());
        result.bytes().as_mut_ptr()
    })];
    // SAFETY: each array is as large as the module says, and nothing else can reach it.
    unsafe { loaded.run(&Launch::new(&pool, &arguments, &results, arena.bytes().as_mut_ptr())) }.unwrap();
    module.entry().result_shape().clone()
}

/// Compares the elements at both ends, those around 2^31, and others at random.
fn compare(body: &str, shape: &Shape, result: &mut Lazy, expected: &dyn Fn(usize) -> i128) {
    let (shape, mut random) = (shape.as_array().unwrap(), Random(0));
    let (ty, count, reach) =
        (shape.ty(), shape.elements(), if shape.elements() > 1 << 20 { 2 * COLUMNS } else { 200 });
    let edges =
        [0, 1 << 31, count].into_iter().flat_map(|edge: usize| edge.saturating_sub(reach)..edge + reach);
    for i in edges.filter(|&i| i < count).chain((0..reach.min(count)).map(|_| random.below(count))) {
        let wanted = Scalar::Int(expected(i)).to_bits(ty).to_le_bytes();
        assert_eq!(
            result.bytes()[i * ty.bytes()..][..ty.bytes()],
            wanted[..ty.bytes()],
            "element {i} of {body}"
        );
    }
}

type Program<'a> = (&'a str, &'a dyn Fn(usize) -> i128);

/// These touch only the last rows, so they are quick.
#[test]
fn reads_and_writes_at_the_far_end() {
    const LATE: usize = (ROWS - 2) * COLUMNS;
    let reads: [Program; 4] = [
        ("ROOT r = u8[2,@C] slice(x), slice={[50019:@R], [0:@C]}", &|i| pattern(LATE + i)),
        ("ROOT r = u8[2,3] dynamic-slice(x, late, late), dynamic_slice_sizes={2,3}", &|i| {
            pattern(LATE + i / 3 * COLUMNS + ROWS - 2 + i % 3)
        }),
        (
            "lates = s32[100,2] broadcast(late), dimensions={} n = s32[100,2] iota(), iota_dimension=0
            k = s32[100,2] iota(), iota_dimension=1 back = s32[100,2] multiply(n, k) at = s32[100,2] subtract(lates, back)
            ROOT r = u8[100] gather(x, at), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1},
              index_vector_dim=1, slice_sizes={1,1}",
            &|i| pattern(LATE + ROWS - 2 - i),
        ),
        (
            "n = u32[100] iota(), iota_dimension=0 u = u32[] convert(late) c = u32[] constant(@C) first = u32[] multiply(u, c)
            firsts = u32[100] broadcast(first), dimensions={} at = u32[100] add(firsts, n)
            ROOT r = u8[100] gather(flat, at), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0},
              index_vector_dim=1, slice_sizes={1}",
            &|i| pattern(LATE + i),
        ),
    ];
    let before = |i: usize| if i < LATE { 0 } else { pattern(i) };
    let writes: [Program; 2] = [
        (
            "new = u8[1,@C] broadcast(zero), dimensions={} ROOT r = u8[@R,@C] dynamic-update-slice(x, new, late, late)",
            &|i| if i / COLUMNS == ROWS - 2 { 0 } else { before(i) },
        ),
        (
            "at = s32[3] broadcast(late), dimensions={} new = u8[3,@C] iota(), iota_dimension=0
            ROOT r = u8[@R,@C] scatter(x, at, new), update_window_dims={1}, inserted_window_dims={0},
              scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add",
            &|i| before(i) + if i / COLUMNS == ROWS - 2 { 3 } else { 0 },
        ),
    ];
    for isa in check::isas() {
        for (body, expected) in reads {
            let mut result = Lazy::new(2 * COLUMNS);
            compare(body, &run(body, isa, &mut input(ROWS - 2), Some(&mut result)), &mut result, expected);
        }
        for (body, expected) in writes {
            let mut x = input(ROWS - 2);
            compare(body, &run(body, isa, &mut x, None), &mut x, expected);
        }
    }
}

/// Sorts and scans are left out, since they need several times as much memory.
#[test]
#[ignore = "takes 15 GB; see docs/testing.md"]
fn every_kind_of_step() {
    let at = |row: usize, column: usize| pattern(row * COLUMNS + column);
    let total = |count: usize| (count / 251 * (250 * 251 / 2) + (0..count % 251).sum::<usize>()) as i128;
    let programs: [Program; 15] = [
        ("ROOT r = u8[@N] multiply(flat, flat)", &|i| pattern(i).pow(2)),
        ("n = s64[@N] iota(), iota_dimension=0 c = s64[] constant(1000003) d = s64[@N] broadcast(c), dimensions={}
            q = s64[@N] divide(n, d) ROOT r = u8[@N] convert(q)", &|i| i as i128 / 1_000_003),
        ("ROOT r = u8[@N] reverse(flat), dimensions={0}", &|i| pattern(ALL - 1 - i)),
        ("ROOT r = u8[@C,@R] transpose(x), dimensions={1,0}", &|i| at(i % ROWS, i / ROWS)),
        ("ROOT r = u8[@R,@C] pad(x, zero), padding=-1_1x2_-2", &|i| {
            if i / COLUMNS == ROWS - 1 || i % COLUMNS < 2 { 0 } else { pattern(i + COLUMNS - 2) }
        }),
        ("a = u8[@R,23] slice(x), slice={[0:@R], [50000:@C]} b = u8[@R,50000] slice(x), slice={[0:@R], [0:50000]}
            ROOT r = u8[@R,@C] concatenate(a, b), dimensions={1}", &|i| at(i / COLUMNS, (i % COLUMNS + 50_000) % COLUMNS)),
        ("ROOT r = u8[@R] reduce(x, zero), dimensions={1}, to_apply=add", &|i| {
            total((i + 1) * COLUMNS) - total(i * COLUMNS)
        }),
        ("ROOT r = u8[@C] reduce(x, zero), dimensions={0}, to_apply=add", &|i| (0..ROWS).map(|row| at(row, i)).sum()),
        ("w = s64[@N] convert(flat) z = s64[] constant(0) ROOT r = s64[] reduce(w, z), dimensions={0}, to_apply=sum", &|_| {
            total(ALL)
        }),
        ("n = s64[@N] iota(), iota_dimension=0 z = s64[] constant(0)
            both = (u8[], s64[]) reduce(flat, n, zero, z), dimensions={0}, to_apply=last
            ROOT r = s64[] get-tuple-element(both), index=1", &|_| (ALL / 251 * 251 - 1) as i128),
        ("ROOT r = u8[@R,@C] reduce-window(x, zero), window={size=2x1 pad=0_1x0_0}, to_apply=add", &|i| {
            pattern(i) + if i + COLUMNS < ALL { pattern(i + COLUMNS) } else { 0 }
        }),
        ("n = s32[@R] iota(), iota_dimension=0 k = s32[@R] reverse(n), dimensions={0}
            ROOT r = u8[@R,@C] gather(x, k), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
              index_vector_dim=1, slice_sizes={1,@C}", &|i| at(ROWS - 1 - i / COLUMNS, i % COLUMNS)),
        ("w = u8[@C,16] iota(), iota_dimension=1
            ROOT r = s32[@R,16] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}", &|i| {
            (total((i / 16 + 1) * COLUMNS) - total(i / 16 * COLUMNS)) * (i % 16) as i128
        }),
        ("a = u8[@R,16] slice(x), slice={[0:@R], [0:16]} b = u8[16,@C] slice(x), slice={[0:16], [0:@C]}
            ROOT r = u8[@R,@C] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}", &|i| {
            (0..16).map(|k| at(i / COLUMNS, k) * at(k, i % COLUMNS)).sum()
        }),
        ("image = u8[1,@R,@C] reshape(x) w = u8[2,@C,8] iota(), iota_dimension=2
            ROOT r = s32[1,50020,8] convolution(image, w), window={size=2}, dim_labels=b0f_0io->b0f", &|i| {
            (total((i / 8 + 2) * COLUMNS) - total(i / 8 * COLUMNS)) * (i % 8) as i128
        }),
    ];
    let (mut x, mut result) = (input(0), Lazy::new(ALL));
    for (body, expected) in programs {
        let start = std::time::Instant::now();
        compare(body, &run(body, Isa::detect(), &mut x, Some(&mut result)), &mut result, expected);
        println!("{:.1?}: {}", start.elapsed(), body.rsplit("ROOT r = ").next().unwrap());
    }
}
