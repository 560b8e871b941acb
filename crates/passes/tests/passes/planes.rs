//! Complex arrays in loops.

use crate::{check, check_close, count};
use phlox_hlo::{Module, Op};

/// Twenty trips of `body`, which makes `next` from `z` and the counter `i`.
fn looped(callees: &str, body: &str) -> String {
    let state = "(s32[], c64[4,4])";
    format!(
        "add {{ a = c64[] parameter(0) b = c64[] parameter(1) ROOT r = c64[] add(a, b) }} {callees}
        go {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 n = s32[] constant(20) ROOT r = pred[] compare(i, n), direction=LT }}
        trip {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 z = c64[4,4] get-tuple-element(s), index=1
            one = s32[] constant(1) j = s32[] add(i, one) k = c64[] constant((0.125, -0.0625)) ks = c64[4,4] broadcast(k), dimensions={{}}
            {body} ROOT r = {state} tuple(j, next) }}
        ENTRY main {{ z = c64[4,4] parameter(0) zero = s32[] constant(0) s = {state} tuple(zero, z) ROOT r = {state} while(s), condition=go, body=trip }}"
    )
}

/// The ops in loops that give complex arrays.
fn complex_ops(module: &Module) -> Vec<&'static str> {
    let inside =
        module.canonical_order().into_iter().filter(|&(computation, _)| computation != module.entry_id());
    let complex = inside.map(|(computation, id)| &module[computation][id]).filter(|instruction| {
        instruction.shape.as_array().is_ok_and(|array| array.ty().is_complex() && array.rank() > 0)
    });
    complex
        .filter(|instruction| !matches!(instruction.op, Op::GetTupleElement(_)))
        .map(|x| x.op.name())
        .collect()
}

#[test]
fn arithmetic_and_movement_act_on_parts() {
    let module = check(&looped("", "
        turned = c64[4,4] transpose(z), dimensions={1,0} product = c64[4,4] multiply(turned, ks)
        row = c64[1,4] dynamic-slice(product, i, one), dynamic_slice_sizes={1,4} padded = c64[4,4] pad(row, k), padding=2_1x0_0
        same = pred[4,4] compare(z, turned), direction=EQ minus = c64[4,4] negate(product)
        chosen = c64[4,4] select(same, padded, minus) next = c64[4,4] subtract(chosen, z)"));
    assert!(!complex_ops(&module).iter().any(|op| ["multiply", "subtract", "select", "pad"].contains(op)));
}

#[test]
fn sums_and_thin_dots_act_on_parts() {
    let module = check_close(&looped(
        "",
        "
        small = c64[4,4] multiply(z, ks) sums = c64[4] reduce(small, k), dimensions={0}, to_apply=add
        row = c64[1,4] slice(ks), slice={[0:1], [0:4]}
        mixed = c64[1,4] dot(row, small), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        wide = c64[4,4] broadcast(sums), dimensions={0} at = s32[1,1] reshape(i)
        next = c64[4,4] scatter(wide, at, mixed), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add",
    ));
    assert_eq!(complex_ops(&module), [""; 0]);
}

#[test]
fn an_inner_loop_shares_the_outer_ones_parts() {
    let state = "(s32[], c64[4,4])";
    let inner = format!("
        again {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 n = s32[] constant(20) ROOT r = pred[] compare(i, n), direction=LT }}
        turn {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0 z = c64[4,4] get-tuple-element(s), index=1
            five = s32[] constant(5) j = s32[] add(i, five) next = c64[4,4] negate(z) ROOT r = {state} tuple(j, next) }}");
    let module = check(&looped(
        &inner,
        &format!(
            "
        start = {state} tuple(i, z) end = {state} while(start), condition=again, body=turn
        w = c64[4,4] get-tuple-element(end), index=1 next = c64[4,4] add(w, ks)"
        ),
    ));
    assert_eq!((count(&module, "while"), complex_ops(&module)), (2, vec![]));
}

#[test]
fn what_a_library_call_reads_stays_whole() {
    let module = check_close(&looped(
        "",
        "
        spectrum = c64[4,4] fft(z), fft_type=FFT, fft_length={4} next = c64[4,4] multiply(spectrum, ks)",
    ));
    assert_eq!(count(&module, "real"), 0);
}

#[test]
fn branches_take_and_give_parts() {
    let branches = "
        scale { p = (c64[4,4], c64[4,4]) parameter(0) a = c64[4,4] get-tuple-element(p), index=0
            b = c64[4,4] get-tuple-element(p), index=1 c = c64[4,4] multiply(a, b) ROOT r = (c64[4,4], c64[4,4]) tuple(c, a) }
        flip { p = (c64[4,4]) parameter(0) a = c64[4,4] get-tuple-element(p), index=0
            b = c64[4,4] negate(a) ROOT r = (c64[4,4], c64[4,4]) tuple(a, b) }";
    let module = check(&looped(
        branches,
        "
        side = s32[] and(i, one) both = (c64[4,4], c64[4,4]) tuple(z, ks) single = (c64[4,4]) tuple(z)
        pair = (c64[4,4], c64[4,4]) conditional(side, both, single), branch_computations={scale, flip}
        a = c64[4,4] get-tuple-element(pair), index=0 b = c64[4,4] get-tuple-element(pair), index=1
        next = c64[4,4] subtract(a, b)",
    ));
    assert_eq!((complex_ops(&module), count(&module, "conditional")), (vec![], 1));
}
