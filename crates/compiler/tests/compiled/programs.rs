//! The ops and patterns that random modules lack, at sizes that reach tiling, tails and threads.

use crate::check::{self, Bound, Case};
use crate::random::Random;
use phlox_compiler::{Hooks, Options, compile};
use phlox_hlo::Module;

/// Computations for the programs to call. `T` stands for the element type.
const CALLEES: &str = "
add { a = T[] parameter(0) b = T[] parameter(1) ROOT r = T[] add(a, b) }
max { a = T[] parameter(0) b = T[] parameter(1) ROOT r = T[] maximum(a, b) }
min { a = T[] parameter(0) b = T[] parameter(1) ROOT r = T[] minimum(a, b) }
subtract { a = T[] parameter(0) b = T[] parameter(1) ROOT r = T[] subtract(a, b) }
ge { a = T[] parameter(0) b = T[] parameter(1) ROOT r = pred[] compare(a, b), direction=GE }
pairs {
  a = T[] parameter(0) b = T[] parameter(1) c = T[] parameter(2) d = T[] parameter(3)
  sum = T[] add(a, c) most = T[] maximum(b, d)
  ROOT r = (T[], T[]) tuple(sum, most)
}";

pub fn module(ty: &str, callees: &str, entry: &str) -> Module {
    // Not every callee is valid for every type.
    let is_used =
        |callee: &&str| entry.contains(&format!("={}", callee.split_whitespace().next().unwrap_or("=")));
    let used: String = CALLEES.split_inclusive('}').filter(is_used).collect();
    let text = format!("HloModule test\n{used}\n{callees}\nENTRY main {{\n{entry}\n}}")
        .replace("T[", &format!("{ty}["));
    text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[track_caller]
pub fn check_with(types: &[&str], bound: Bound, callees: &str, entry: &str) {
    for (i, ty) in types.iter().enumerate() {
        let (module, mut random, isas) = (module(ty, callees, entry), Random(1), check::isas());
        let arguments: Vec<_> = module
            .entry()
            .parameter_shapes()
            .iter()
            .map(|shape| random.whole(shape.as_array().unwrap(), 7))
            .collect();
        // The first type runs on every instruction set, and the others take turns.
        let isas = if i == 0 { &isas[..] } else { &isas[i % isas.len()..][..1] };
        if let Some(why) = (Case { module, arguments, bound, keep_denormals: false }).disagreement(isas, 3) {
            panic!("{ty}: {why}\n{entry}");
        }
    }
}

#[track_caller]
pub fn exact(types: &[&str], entry: &str) {
    check_with(types, Bound::Equal, "", entry);
}

#[track_caller]
fn close(types: &[&str], entry: &str) {
    check_with(types, Bound::Overall(64.0), "", entry);
}

const INEXACT: &[&str] = &["f32", "f64", "c64", "c128"];
const ASSORTED: &[&str] = &["f32", "bf16", "f16", "f64", "s32", "u8", "s4", "f8e4m3fn", "c64", "c128"];

#[test]
fn movement_of_every_width() {
    exact(&[ASSORTED, &["pred"]].concat(), "
        x = T[37,131,3] parameter(0) fill = T[] parameter(1) at = s32[] parameter(2) rows = s32[50,1] parameter(3)
        t = T[3,37,131] transpose(x), dimensions={2,0,1}
        u = T[131,3,37] transpose(x), dimensions={1,2,0}
        p = T[3,75,130] pad(t, fill), padding=0_0x1_1_1x-3_2
        r = T[3,75,130] reverse(p), dimensions={1,2}
        c = T[3,75,260] concatenate(p, r), dimensions={2}
        s = T[2,9,7] dynamic-slice(c, at, at, at), dynamic_slice_sizes={2,9,7}
        d = T[131,3,37] dynamic-update-slice(t2, piece, at, at, at)
        t2 = T[131,3,37] reverse(u), dimensions={0}
        piece = T[7,2,9] transpose(s), dimensions={2,0,1}
        g = T[50,131,3] gather(x, rows), offset_dims={1,2}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,131,3}
        ROOT all = (T[3,75,260], T[131,3,37], T[50,131,3]) tuple(c, d, g)");
}

#[test]
fn dots_of_every_type() {
    for (m, k, n) in [(67, 130, 75), (1, 300, 131), (131, 300, 1), (3, 3, 3)] {
        exact(&[ASSORTED, &["s8", "s16", "u64", "pred"]].concat(), &format!("
            a = T[2,{m},{k}] parameter(0) b = T[2,{n},{k}] parameter(1)
            ROOT c = T[2,{m},{n}] dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}"));
    }
    exact(&["s8", "bf16", "f16"], "
        a = T[70,90] parameter(0) b = T[90,33] parameter(1) wide = f32[70,90] convert(a) w = f32[90,33] parameter(2)
        c = f32[70,33] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        d = f32[70,33] dot(wide, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT r = f32[70,33] add(c, d)");
}

#[test]
fn ragged_dots() {
    let sizes =
        "n = s32[5] parameter(2) positive = s32[5] abs(n) sizes = s32[5] multiply(positive, positive)";
    exact(&["f32", "s32", "bf16"], &format!("a = T[100,40] parameter(0) b = T[5,40,70] parameter(1) {sizes}
        ROOT c = T[100,70] ragged-dot(a, b, sizes), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}, lhs_ragged_dims={{0}}, rhs_group_dims={{0}}"));
    exact(&["f32", "s8"], &format!("a = T[100,40] parameter(0) b = T[100,70] parameter(1) {sizes}
        ROOT c = T[5,40,70] ragged-dot(a, b, sizes), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}, lhs_ragged_dims={{0}}"));
    exact(&["f32"], "a = T[2,3,20,4,9] parameter(0) b = T[9,2,5,7] parameter(1) n = s32[2,3,5] parameter(2)
        ROOT c = T[2,3,20,4,7] ragged-dot(a, b, n), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={4}, rhs_contracting_dims={0}, lhs_ragged_dims={2}, rhs_group_dims={2}");
    exact(&["f32"], "a = T[6,3,20,2] parameter(0) b = T[3,20,2,7] parameter(1) n = s32[3,5] parameter(2)
        ROOT c = T[5,6,7] ragged-dot(a, b, n), lhs_contracting_dims={1,2,3}, rhs_contracting_dims={0,1,2}, lhs_ragged_dims={2}");
}

#[test]
fn convolution_with_a_bias_and_its_pooling() {
    exact(&["f32", "f64", "s32", "f16"], "
        x = T[3,30,29,20] parameter(0) w = T[3,3,20,40] parameter(1) bias = T[40] parameter(2) zero = T[] constant(0)
        c = T[3,30,29,40] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
        biases = T[3,30,29,40] broadcast(bias), dimensions={3}
        y = T[3,30,29,40] add(c, biases)
        pooled = T[3,15,15,40] reduce-window(y, zero), window={size=1x3x3x1 stride=1x2x2x1 pad=0_0x0_1x1_1x0_0}, to_apply=max
        ones = T[3,15,15,40] sign(pooled)
        back = T[3,30,29,40] select-and-scatter(y, ones, zero), window={size=1x3x3x1 stride=1x2x2x1 pad=0_0x0_1x1_1x0_0}, select=ge, scatter=add
        ROOT r = (T[3,15,15,40], T[3,30,29,40]) tuple(pooled, back)");
    exact(&["f32", "c64"], "x = T[6,9,9,4] parameter(0) w = T[2,2,4,6] parameter(1)
        ROOT c = T[2,8,8,6] convolution(x, w), window={size=2x2}, dim_labels=b01f_01io->b01f, batch_group_count=3");
}

#[test]
fn cholesky_and_triangular_solve() {
    for (batch, n) in [(300, 5), (2, 150)] {
        close(INEXACT, &format!("
            x = f32[{batch},{n},{n}] parameter(0) b = T[{batch},{n},37] parameter(1)
            square = f32[{batch},{n},{n}] dot(x, x), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
            i = s32[{batch},{n},{n}] iota(), iota_dimension=1 j = s32[{batch},{n},{n}] iota(), iota_dimension=2
            diagonal = pred[{batch},{n},{n}] compare(i, j), direction=EQ
            doubled = f32[{batch},{n},{n}] add(square, square)
            real = f32[{batch},{n},{n}] select(diagonal, doubled, square)
            a = T[{batch},{n},{n}] convert(real)
            factor = T[{batch},{n},{n}] cholesky(a), lower=true
            solved = T[{batch},{n},37] triangular-solve(factor, b), left_side=true, lower=true, transpose_a=ADJOINT
            ROOT r = (T[{batch},{n},{n}], T[{batch},{n},37]) tuple(factor, solved)"));
    }
}

#[test]
fn fourier_transforms() {
    for (real, complex) in [("f32", "c64"), ("f64", "c128")] {
        close(
            &[real],
            &format!(
                "
            x = T[20,30,45] parameter(0) z = {complex}[20,30,23] parameter(1)
            forward = {complex}[20,30,23] fft(x), fft_type=RFFT, fft_length={{30,45}}
            rows = {complex}[20,30,23] fft(z), fft_type=FFT, fft_length={{23}}
            all = {complex}[20,30,23] fft(z), fft_type=IFFT, fft_length={{20,30,23}}
            back = T[20,30,45] fft(forward), fft_type=IRFFT, fft_length={{30,45}}
            ROOT r = ({complex}[20,30,23], {complex}[20,30,23], T[20,30,45]) tuple(rows, all, back)"
            ),
        );
    }
}

#[test]
fn transforms_of_real_arrays_are_mirrored() {
    close(
        &["f64"],
        "
        x = T[3,22,64] parameter(0) z = c128[3,22,64] convert(x)
        rows = c128[3,22,64] fft(z), fft_type=FFT, fft_length={64}
        all = c128[3,22,64] fft(z), fft_type=FFT, fft_length={3,22,64}
        ROOT r = (c128[3,22,64], c128[3,22,64]) tuple(rows, all)",
    );
}

#[test]
fn batch_norms() {
    close(&["f32", "f64", "bf16"], "
        x = T[50,33,67] parameter(0) scale = T[33] parameter(1) offset = T[33] parameter(2) dy = T[50,33,67] parameter(3)
        trained = (T[50,33,67], T[33], T[33]) batch-norm-training(x, scale, offset), epsilon=0.001, feature_index=1
        mean = T[33] get-tuple-element(trained), index=1 variance = T[33] get-tuple-element(trained), index=2
        inferred = T[50,33,67] batch-norm-inference(dy, scale, offset, mean, variance), epsilon=0.001, feature_index=1
        gradients = (T[50,33,67], T[33], T[33]) batch-norm-grad(x, scale, mean, variance, dy), epsilon=0.001, feature_index=1
        ROOT r = ((T[50,33,67], T[33], T[33]), T[50,33,67], (T[50,33,67], T[33], T[33])) tuple(trained, inferred, gradients)");
}

#[test]
fn random_numbers() {
    for algorithm in ["rng_philox", "rng_three_fry"] {
        exact(
            &["u32", "u64", "u8"],
            &format!(
                "state = u64[2] parameter(0) ROOT r = (u64[2], T[301,67]) rng-bit-generator(state), algorithm={algorithm}"
            ),
        );
    }
    close(
        &["f32", "f64"],
        "
        zero = T[] constant(0) two = T[] constant(2) low = s32[] constant(-5) high = s32[] constant(1000)
        uniform = T[30001] rng(zero, two), distribution=rng_uniform
        normal = T[30001] rng(zero, two), distribution=rng_normal
        whole = s32[30001] rng(low, high), distribution=rng_uniform
        ROOT r = (T[30001], T[30001], s32[30001]) tuple(uniform, normal, whole)",
    );
}

#[test]
fn top_k_and_sorts() {
    exact(
        &["f32", "bf16", "s32", "s4", "f8e4m3fnuz"],
        "x = T[37,3001] parameter(0)
        most = (T[37,20], s32[37,20]) topk(x), k=20, largest=true
        least = (T[37,3], s32[37,3]) topk(x), k=3, largest=false
        ROOT r = ((T[37,20], s32[37,20]), (T[37,3], s32[37,3])) tuple(most, least)",
    );
    let two_keys = "by_two {
        a = T[] parameter(0) b = T[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3) e = c64[] parameter(4) f = c64[] parameter(5)
        less = pred[] compare(a, b), direction=LT same = pred[] compare(a, b), direction=EQ next = pred[] compare(c, d), direction=GT
        tie = pred[] and(same, next) ROOT r = pred[] or(less, tie) }";
    check_with(&["f32", "f64", "u8", "s4", "pred"], Bound::Equal, two_keys, "
        x = T[3,5001,2] parameter(0) y = s32[3,5001,2] parameter(1) z = c64[3,5001,2] parameter(2)
        ROOT r = (T[3,5001,2], s32[3,5001,2], c64[3,5001,2]) sort(x, y, z), dimensions={1}, is_stable=true, to_apply=by_two");
}

#[test]
fn variadic_and_unordered_reductions() {
    exact(&["f32", "s64"], "
        x = T[301,403] parameter(0) y = T[301,403] parameter(1) five = T[] constant(5) at = s32[40,1] parameter(2) u = T[40,403] parameter(3)
        rows = (T[301], T[301]) reduce(x, y, five, five), dimensions={1}, to_apply=pairs
        columns = (T[403], T[403]) reduce(x, y, five, five), dimensions={0}, to_apply=pairs
        in_order = T[301] reduce(x, five), dimensions={1}, to_apply=subtract
        windows = (T[150,401], T[150,401]) reduce-window(x, y, five, five), window={size=3x3 stride=2x1}, to_apply=pairs
        both = (T[301,403], T[301,403]) scatter(x, y, at, u, u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=pairs
        ROOT r = ((T[301], T[301]), (T[403], T[403]), T[301], (T[150,401], T[150,401]), (T[301,403], T[301,403])) tuple(rows, columns, in_order, windows, both)");
    // A prime length leaves a rest when it is cut into pieces.
    exact(
        &["f32", "bf16", "c64"],
        "x = T[200003] parameter(0) five = T[] constant(5) ROOT r = T[] reduce(x, five), dimensions={0}, to_apply=add",
    );
}

#[test]
fn a_nan_survives_in_any_lane() {
    exact(
        &["f32", "f64", "bf16"],
        "
        x = T[150,131] parameter(0) low = T[] constant(-inf) nan = T[] constant(nan)
        i = s32[150,131] iota(), iota_dimension=0 j = s32[150,131] iota(), iota_dimension=1
        diagonal = pred[150,131] compare(i, j), direction=EQ nans = T[150,131] broadcast(nan), dimensions={}
        y = T[150,131] select(diagonal, nans, x)
        rows = T[150] reduce(y, low), dimensions={1}, to_apply=max
        columns = T[131] reduce(y, low), dimensions={0}, to_apply=max
        ROOT r = (T[150], T[131]) tuple(rows, columns)",
    );
}

#[test]
fn bitcasts() {
    for (from, to) in [
        ("f64[1001]", "u8[1001,8]"),
        ("s16[1001,2]", "u32[1001]"),
        ("c128[1001]", "c64[1001,2]"),
        ("u8[1001]", "s4[1001,2]"),
    ] {
        exact(&["f32"], &format!("x = {from} parameter(0) ROOT y = {to} bitcast-convert(x)"));
    }
    exact(
        &["f32"],
        "x = T[70,90] parameter(0) y = T[70,90]{0,1} copy(x) z = T[90,70] bitcast(y) ROOT r = T[90,70] add(z, z)",
    );
}

#[test]
fn ops_that_only_give_structure() {
    let callees = "
        twice { p = T[300,70] parameter(0) ROOT r = T[300,70] add(p, p) }
        running { x = T[70] parameter(0) c = T[70] parameter(1) s = T[70] add(x, c) ROOT r = (T[70], T[70]) tuple(s, s) }";
    check_with(&["f32", "s32"], Bound::Equal, callees, "
        x = T[300,70] parameter(0) start = T[70] parameter(1)
        called = T[300,70] call(x), to_apply=twice
        fused = T[300,70] fusion(called), kind=kLoop, calls=twice
        mapped = T[300,70] map(fused, x), dimensions={0,1}, to_apply=subtract, control-predecessors={called}
        started = ((T[300,70]), T[300,70], s32[]) async-start(mapped), calls=twice
        done = T[300,70] async-done(started)
        copying = (T[300,70], T[300,70], u32[]) copy-start(done)
        copied = T[300,70] copy-done(copying)
        token = token[] after-all()
        after = T[300,70] add-dependency(copied, token)
        hidden = T[300,70] opt-barrier(after)
        sharded = T[300,70] custom-call(hidden), custom_call_target=\"Sharding\"
        crossed = T[300,70] domain(sharded), domain={kind=\"sharding\", entry={replicated}, exit={replicated}}
        ROOT r = (T[300,70], T[70]) scan(crossed, start), dimensions={0}, num_carries=1, is_reverse=true, to_apply=running");
}

const SOFTMAX: &str = "
    a = T[203,64] parameter(0) b = T[64,515] parameter(1) low = T[] constant(-inf) zero = T[] constant(0)
    x = T[203,515] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    top = T[203] reduce(x, low), dimensions={1}, to_apply=max tops = T[203,515] broadcast(top), dimensions={0}
    shifted = T[203,515] subtract(x, tops) grown = T[203,515] exponential(shifted)
    sum = T[203] reduce(grown, zero), dimensions={1}, to_apply=add sums = T[203,515] broadcast(sum), dimensions={0}
    ROOT r = T[203,515] divide(grown, sums)";

#[test]
fn a_softmax_overwrites_the_result_of_its_dot() {
    close(&["f32", "f64"], SOFTMAX);
    let program =
        compile(&module("f32", "", SOFTMAX), &Options::default(), &Hooks::default()).unwrap().program;
    assert!(program.arena_bytes < 203 * 515 * 4, "the scores should live in the result");
}

/// Checks a loop of `trips` over (counter, `T[dims]`), whose body takes `i` and `x` and gives `next`, and that
/// no trip copies the array.
#[track_caller]
fn check_loop(dims: &str, trips: usize, body: &str) {
    let state = format!("(s32[], T[{dims}])");
    let callees = format!("
        go {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 n = s32[] constant({trips}) ROOT r = pred[] compare(i, n), direction=LT }}
        trip {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 x = T[{dims}] get-tuple-element(s), index=1
            one = s32[] constant(1) j = s32[] add(i, one) {body} ROOT r = {state} tuple(j, next) }}");
    let entry = format!(
        "x = T[{dims}] parameter(0) zero = s32[] constant(0) s = {state} tuple(zero, x) ROOT r = {state} while(s), condition=go, body=trip"
    );
    check_with(&["s32"], Bound::Equal, &callees, &entry);
    let (module, mut hooks, plan) =
        (module("s32", &callees, &entry), Hooks::default(), std::sync::Mutex::new(String::new()));
    let keep = |_, text: &str| *plan.lock().unwrap() = text.to_owned();
    hooks.stages = &[phlox_compiler::Stage::Buffers];
    hooks.dump = Some(&keep);
    let program = compile(&module, &Options::default(), &hooks).unwrap().program;
    let plan = plan.lock().unwrap();
    let copies = plan.lines().filter(|line| line.starts_with("     ") && line.contains("= copy b"));
    let sizes = |id: u32| program.buffers[id as usize].bytes;
    let sources =
        copies.map(|line| line.split("= copy b").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap());
    assert!(sources.map(sizes).all(|bytes| bytes < 100), "a trip copies the array:\n{plan}");
}

#[test]
fn loop_state_stays_in_place() {
    check_loop(
        "5000",
        300,
        "
        ahead = s32[] add(j, j) piece = T[9] dynamic-slice(x, ahead), dynamic_slice_sizes={9}
        next = T[5000] dynamic-update-slice(x, piece, i)",
    );
    check_loop("300,40", 300, "
        zero = s32[] constant(0) row = T[1,40] dynamic-slice(x, i, zero), dynamic_slice_sizes={1,40} squared = T[1,40] multiply(row, row)
        next = T[300,40] dynamic-update-slice(x, squared, i, zero)");
    for trips in [20, 21] {
        check_loop("200,203", trips, "
            up = T[198,201] slice(x), slice={[0:198],[1:202]} right = T[198,201] slice(x), slice={[1:199],[2:203]}
            sum = T[198,201] add(up, right) next = T[200,203] dynamic-update-slice(x, sum, one, one)");
    }
}

#[test]
fn a_long_chain_compiles_from_a_small_stack() {
    let chain: String = (0..6000)
        .map(|i| format!("x{} = T[33] {}(x{i}, y)\n", i + 1, ["add", "xor", "multiply"][i % 3]))
        .collect();
    let entry = format!("x0 = T[33] parameter(0) y = T[33] parameter(1) {chain}");
    std::thread::Builder::new()
        .stack_size(256 << 10)
        .spawn(move || exact(&["s32"], &entry))
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn an_argsort_stores_only_its_result() {
    let less = "less { a = T[] parameter(0) b = T[] parameter(1) c = s64[] parameter(2) d = s64[] parameter(3) ROOT r = pred[] compare(a, b), direction=LT }";
    let entry = "x = T[30,700,3] parameter(0) i = s64[30,700,3] iota(), iota_dimension=1
        sorted = (T[30,700,3], s64[30,700,3]) sort(x, i), dimensions={1}, is_stable=true, to_apply=less
        ROOT r = s64[30,700,3] get-tuple-element(sorted), index=1";
    check_with(&["f32", "s4"], Bound::Equal, less, entry);
    assert_eq!(
        compile(&module("f32", less, entry), &Options::default(), &Hooks::default())
            .unwrap()
            .program
            .arena_bytes,
        0
    );
}

#[test]
fn convolutions_to_few_features() {
    exact(&["f32", "f64"], "x = T[2,21,19,20] parameter(0) w = T[3,2,20,3] parameter(1)
        ROOT c = T[2,21,37,3] convolution(x, w), window={size=3x2 pad=1_1x-1_3 lhs_dilate=1x2 rhs_dilate=1x2 rhs_reversal=1x0}, dim_labels=b01f_01io->b01f");
    exact(
        &["f32"],
        "x = T[2,33,21,19] parameter(0) w = T[1,33,3,3] parameter(1)
        ROOT c = T[6,2,1,10] convolution(x, w), window={size=3x3 stride=2x3}, dim_labels=bf01_oi01->1bf0",
    );
}

#[test]
fn scatters_that_threads_can_share() {
    exact(&["f32", "s64"], "x = T[300,3,9] parameter(0) at = s32[200,1] parameter(1) u = T[200,300,2] parameter(2)
        ROOT r = T[300,3,9] scatter(x, at, u), update_window_dims={1,2}, inserted_window_dims={2}, scatter_dims_to_operand_dims={2}, index_vector_dim=1, to_apply=subtract");
}

#[test]
fn cumulative_windows_of_any_reducer() {
    // It keeps the last element that is not zero, so it is associative but not commutative.
    let latest = "latest { a = T[] parameter(0) b = T[] parameter(1) zero = T[] constant(0) skip = pred[] compare(b, zero), direction=EQ ROOT r = T[] select(skip, a, b) }";
    for pad in ["300_0", "0_300"] {
        check_with(&["s32", "f32"], Bound::Equal, latest, &format!("
            x = T[5,301,3] parameter(0) zero = T[] constant(0) low = T[] constant(-100)
            last = T[5,301,3] reduce-window(x, zero), window={{size=1x301x1 pad=0_0x{pad}x0_0}}, to_apply=latest
            both = (T[5,301,3], T[5,301,3]) reduce-window(x, x, zero, low), window={{size=1x301x1 pad=0_0x{pad}x0_0}}, to_apply=pairs
            ROOT r = (T[5,301,3], (T[5,301,3], T[5,301,3])) tuple(last, both)"));
    }
}

fn arena_bytes(entry: &str) -> usize {
    compile(&module("f32", "", entry), &Options::default(), &Hooks::default()).unwrap().program.arena_bytes
}

/// Two products with a stage of rows between them. Small whole numbers keep every sum exact.
fn attention([heads, queries, keys]: [usize; 3], root: &str) -> String {
    let scores = format!("T[{heads},{queries},{keys}]");
    format!(
        "q = T[{queries},{heads},5] parameter(0) k = T[{keys},{heads},5] parameter(1) v = T[{keys},{heads},5] parameter(2)
        s = {scores} dot(q, k), lhs_batch_dims={{1}}, rhs_batch_dims={{1}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
        low = T[] constant(-1000) most = T[{heads},{queries}] reduce(s, low), dimensions={{2}}, to_apply=max
        wide = {scores} broadcast(most), dimensions={{0,1}} p = {scores} subtract(s, wide)
        o = T[{heads},5,{queries}] dot(v, p), lhs_batch_dims={{1}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{0}}, rhs_contracting_dims={{2}}
        {root}"
    )
}

#[test]
fn scores_between_two_products_are_never_stored() {
    // Blocks of part of a head, and of whole heads of odd sizes.
    for (types, sizes) in [(&["f32"], [3, 330, 531]), (&["f64"], [34, 97, 81])] {
        let entry = attention(sizes, "");
        exact(types, &entry);
        let program = compile(&module(types[0], "", &entry), &Options::default(), &Hooks::default());
        assert_eq!(program.unwrap().program.arena_bytes, 0);
    }
}

#[test]
fn scores_that_are_summed_down_or_kept() {
    let transposed = "d = T[33,127,5] dot(p, q), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let both = format!("{transposed} ROOT r = (T[33,5,129], T[33,127,5]) tuple(o, d)");
    exact(&["f32"], &attention([33, 129, 127], &both));
    assert_eq!(arena_bytes(&attention([33, 129, 127], &both)), 0);
    let kept = "d = T[2,515,5] dot(p, q), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT r = (T[2,5,512], T[2,515,5], T[2,512,515]) tuple(o, d, s)";
    exact(&["f32"], &attention([2, 512, 515], kept));
}

#[test]
fn a_nest_prefetches_past_the_end_of_its_arrays() {
    close(&["f32"], "x = T[523,1003] parameter(0) e = T[523,1003] exponential(x) zero = T[] constant(0)
        sum = T[523] reduce(e, zero), dimensions={1}, to_apply=add wide = T[523,1003] broadcast(sum), dimensions={0}
        ROOT r = T[523,1003] divide(e, wide)");
}

#[test]
fn computed_indices_of_single_elements_are_not_stored() {
    let entry = "table = T[50] parameter(0) at = s32[9001] parameter(1) by = s32[9001] parameter(2)
        half = s32[9001] divide(at, by) found = T[9001] gather(table, half), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}
        base = T[9001] convert(half) ROOT r = T[9001] add(found, base)";
    exact(&["f32", "f64"], entry);
    assert_eq!(arena_bytes(entry), 0);
}

#[test]
fn scatters_of_many_windows() {
    // Blocks with and without a tail, updates that are staged and that are not, and a target that threads share.
    for (types, count, width) in
        [(ASSORTED, 300, 1), (INEXACT, 128, 3), (&["f32"][..], 77, 20), (&["f64"][..], 2100, 64)]
    {
        exact(
            types,
            &format!(
                "
            x = T[6,{width}] parameter(0) at = s64[{count},1] parameter(1) u = T[{count},{width}] parameter(2)
            v = T[{count},{width}] add(u, u)
            ROOT r = T[6,{width}] scatter(x, at, v), update_window_dims={{1}}, inserted_window_dims={{0}},
              scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=subtract"
            ),
        );
    }
}

#[test]
fn long_scatters_are_cut_or_wait_for_their_updates() {
    let program = |count: usize, update: &str, combiner: &str| {
        format!("
        x = T[6] parameter(0) at = s8[{count},1] parameter(1) u = T[{count}] parameter(2) v = T[{count}] {update}(u)
        ROOT r = T[6] scatter(x, at, v), update_window_dims={{}}, inserted_window_dims={{0}},
          scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={combiner}")
    };
    exact(&["s32"], &program(66_001, "abs", "add"));
    close(&["f32"], &program(33_000, "exponential", "max"));
}

#[test]
fn many_columns_are_joined() {
    let columns: String = (0..19).map(|i| format!("c{i} = T[3,7,1] parameter({i})\n")).collect();
    let names = Vec::from_iter((0..19).map(|i| format!("c{i}"))).join(", ");
    exact(&["f32", "u8"], &format!("{columns} ROOT r = T[3,7,19] concatenate({names}), dimensions={{2}}"));
}

#[test]
fn a_few_rows_times_large_weights() {
    for (rows, types) in [(2, &["f32", "bf16", "s32", "c64"][..]), (3, &["f64"]), (8, &["f32"])] {
        let columns = 4 << rows | 3;
        exact(types, &format!("
            x = T[{rows},261] parameter(0) narrow = s8[{columns},261] parameter(1) w = T[{columns},261] convert(narrow)
            ROOT y = T[{rows},{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"));
    }
    // Sums down columns in pieces, rows on two axes and on either side, and a batch.
    exact(&["f32", "f16"], "
        w = T[1030,70] parameter(0) x = T[2,1030,2] parameter(1) v = T[2,300,65] parameter(2) q = T[300,3,2] parameter(3)
        turned = T[2,2,1030] transpose(x), dimensions={2,0,1}
        a = T[2,2,70] dot(turned, w), lhs_contracting_dims={2}, rhs_contracting_dims={0}
        b = T[70,2,2] dot(w, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}
        c = T[2,3,65] dot(q, v), lhs_batch_dims={2}, rhs_batch_dims={0}, lhs_contracting_dims={0}, rhs_contracting_dims={1}
        ROOT r = (T[2,2,70], T[70,2,2], T[2,3,65]) tuple(a, b, c)");
}

#[test]
fn one_row_times_the_halves_of_a_long_matrix() {
    exact(
        &["f32"],
        "x = T[1,515] parameter(0) w = T[510,515] parameter(1)
        ROOT y = T[1,510] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    );
}

#[test]
fn a_layer_by_winograds_method() {
    exact(
        &["f32"],
        "
        x = T[1,13,12,32] parameter(0) w = T[3,3,32,32] parameter(1) bias = T[32] parameter(2)
        y = T[1,13,12,32] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
        wide = T[1,13,12,32] broadcast(bias), dimensions={3} ROOT r = T[1,13,12,32] maximum(y, wide)",
    );
}
