//! The local rules.

use crate::{Agreement, check, check_close, compare, count, ops, parse};

const ADD: &str = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(b, a) }";

/// A program that applies `op` to an array and a constant.
fn with_constant(ty: &str, op: &str, constant: &str) -> String {
    format!(
        "ENTRY e {{ x = {ty}[64] parameter(0)  c = {ty}[] constant({constant})
           b = {ty}[64] broadcast(c), dimensions={{}}  ROOT r = {ty}[64] {op}(x, b) }}"
    )
}

#[test]
fn only_true_identities_go() {
    for (ty, op, constant, stays) in [
        ("f32", "add", "-0", false),
        ("f32", "add", "0", true),
        ("f32", "subtract", "0", false),
        ("f32", "multiply", "1", false),
        ("f32", "multiply", "0", true),
        ("c64", "multiply", "(1, 0)", true),
        ("f32", "maximum", "-inf", false),
        ("f32", "divide", "8", false),
        ("f32", "divide", "3", true),
        ("f16", "divide", "32768", true),
        ("s32", "multiply", "0", false),
        ("u8", "and", "255", false),
        ("u8", "maximum", "0", false),
        ("s8", "subtract", "-128", false),
    ] {
        assert_eq!(count(&check(&with_constant(ty, op, constant)), op), stays.into(), "{ty} {op} {constant}");
    }
}

#[test]
fn small_powers_become_products_and_roots() {
    for exponent in ["0", "1", "2", "3", "4", "-1", "-2", "0.5", "1.5", "-0.5", "-1.5"] {
        for ty in ["f32", "f64", "bf16"] {
            let module = compare(&parse(&with_constant(ty, "power", exponent)), Agreement::ThreeUlps, 8);
            assert_eq!(count(&module, "power"), 0);
        }
    }
    assert_eq!(count(&check(&with_constant("s8", "power", "3")), "power"), 0);
    assert_eq!(count(&check(&with_constant("s8", "power", "-1")), "power"), 1);
}

#[test]
fn equal_work_is_shared_and_dead_work_dropped() {
    let module = check(&format!(
        "{ADD} other {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
         ENTRY e {{ x = f32[4] parameter(0)  y = f32[4] parameter(1)  z = f32[] constant(0)
           p = f32[4] multiply(x, y)  q = f32[4] multiply(y, x)  dead = f32[4] sine(p)
           s = f32[] reduce(p, z), dimensions={{0}}, to_apply=add
           t = f32[] reduce(q, z), dimensions={{0}}, to_apply=other
           ROOT r = (f32[], f32[]) tuple(s, t) }}"
    ));
    assert_eq!(ops(&module), ["add", "multiply", "reduce"]);
}

#[test]
fn barriers_hide_their_operands() {
    let module = check(
        "ENTRY e { c = f32[] constant(2)  a = f32[] opt-barrier(c)  b = f32[] opt-barrier(c)
           ROOT r = f32[] add(a, b) }",
    );
    assert_eq!(ops(&module), ["opt-barrier", "opt-barrier", "add"]);
}

#[test]
fn broadcasts_sink_below_elementwise_ops() {
    let module = check(
        "ENTRY e { x = f32[3] parameter(0)  k = f32[3,1] reshape(x)  e = f32[3,1] exponential(k)
           b = f32[3,1,5] broadcast(e), dimensions={0,1}  t = f32[5,3,1] transpose(b), dimensions={2,0,1}
           ROOT n = f32[5,3,1] negate(t) }",
    );
    assert_eq!(ops(&module), ["exponential", "negate", "broadcast"]);
}

#[test]
fn slices_see_through_concatenation_and_padding() {
    let module = check(
        "ENTRY e { x = f32[4] parameter(0)  y = f32[3] parameter(1)  z = f32[] constant(0)
           c = f32[7] concatenate(x, y), dimensions={0}  p = f32[16] pad(c, z), padding=2_1_1
           ROOT s = f32[3] slice(p), slice={[10:16:2]} }",
    );
    assert!(ops(&module).is_empty());
}

#[test]
fn folding_never_makes_a_large_constant() {
    let program = |n: usize| {
        format!("ENTRY e {{ i = f32[{n}] iota(), iota_dimension=0  ROOT r = f32[{n}] multiply(i, i) }}")
    };
    assert!(ops(&check(&program(8))).is_empty());
    assert_eq!(ops(&check(&program(200))), ["iota", "multiply"]);
    assert_eq!(ops(&check("ENTRY e { ROOT c = s32[3] constant({7, 7, 7}) }")), ["broadcast"]);
}

#[test]
fn ranges_remove_the_wrap_of_negative_indices() {
    let program = |ty: &str| {
        format!(
            "ENTRY e {{ x = {ty}[] parameter(0)  i = s32[] convert(x)  z = s32[] constant(0)  n = s32[] constant(9)
               p = pred[] compare(i, z), direction=LT  w = s32[] add(i, n)  ROOT r = s32[] select(p, w, i) }}"
        )
    };
    assert_eq!(ops(&check(&program("u8"))), ["convert"]);
    assert_eq!(count(&check(&program("u32")), "select"), 1);
}

#[test]
fn a_single_index_becomes_a_dynamic_slice() {
    for ty in ["s32", "u8", "u64", "s2"] {
        let module = check(&format!(
            "{ADD} ENTRY e {{ x = f32[6,7,3] parameter(0)  i = {ty}[2] parameter(1)  u = f32[2,3] parameter(2)
               g = f32[2,3] gather(x, i), offset_dims={{0,1}}, collapsed_slice_dims={{0}}, start_index_map={{1,0}},
                 index_vector_dim=0, slice_sizes={{1,2,3}}
               s = f32[6,7,3] scatter(x, i, u), update_window_dims={{0,1}}, inserted_window_dims={{0}},
                 scatter_dims_to_operand_dims={{1,0}}, index_vector_dim=0, to_apply=add
               ROOT r = (f32[2,3], f32[6,7,3]) tuple(g, s) }}"
        ));
        assert_eq!(count(&module, "gather") + count(&module, "scatter"), 0);
    }
}

#[test]
fn a_select_of_updates_moves_inside_them() {
    for (ty, arms) in [("s32", "s, x"), ("u8", "x, s"), ("u64", "s, x")] {
        let module = check(&format!(
            "{ADD} ENTRY e {{ x = f32[3,9,2] parameter(0)  p = pred[3] parameter(1)  i = {ty}[3,1] parameter(2)
               u = f32[3,2] parameter(3)  j = s32[] parameter(4)  v = f32[2,1,2] parameter(5)
               d = f32[3,9,2] dynamic-update-slice(x, v, j, j, j)
               s = f32[3,9,2] scatter(d, i, u), update_window_dims={{1}}, inserted_window_dims={{1}},
                 scatter_dims_to_operand_dims={{1}}, input_batching_dims={{0}}, scatter_indices_batching_dims={{0}},
                 index_vector_dim=1, to_apply=add
               b = pred[3,9,2] broadcast(p), dimensions={{0}}  ROOT r = f32[3,9,2] select(b, {arms}) }}"
        ));
        let whole = module.entry().iter().filter(|(_, instruction)| instruction.shape.bytes() >= 3 * 9 * 2);
        let whole: Vec<_> = whole.map(|(_, instruction)| instruction.op.name()).collect();
        assert_eq!(whole, ["parameter", "dynamic-update-slice", "scatter"]);
    }
}

#[test]
fn dots_absorb_transposes() {
    let program = |root: &str| {
        format!(
            "ENTRY e {{ a = s32[4,2,3] parameter(0)  b = s32[2,4,5] parameter(1)
               t = s32[2,3,4] transpose(a), dimensions={{1,2,0}}
               d = s32[2,3,5] dot(t, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
                 lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
               u = s32[2,5,3] transpose(d), dimensions={{0,2,1}}  ROOT r = {root} }}"
        )
    };
    assert_eq!(ops(&check(&program("(s32[2,5,3]) tuple(u)"))), ["dot"]);
    assert_eq!(ops(&check(&program("(s32[2,5,3], s32[2,3,5]) tuple(u, d)"))), ["dot", "transpose"]);
}

#[test]
fn an_outer_product_is_a_multiplication() {
    let module = check_close(
        "ENTRY e { a = f32[3,1,2] parameter(0)  b = f32[2,4,1] parameter(1)
           ROOT d = f32[2,3,4] dot(a, b), lhs_batch_dims={2}, rhs_batch_dims={0},
             lhs_contracting_dims={1}, rhs_contracting_dims={2} }",
    );
    assert_eq!(count(&module, "dot"), 0);
}

#[test]
fn empty_arrays_vanish() {
    let module = check(&format!(
        "{ADD} ENTRY e {{ n = f32[0,3] parameter(0)  x = f32[2,3] parameter(1)  v = f32[] parameter(2)
           i = s32[] parameter(3)  none = s32[4,0] parameter(4)  u = f32[4,1,2] parameter(5)
           a = f32[3] reduce(n, v), dimensions={{0}}, to_apply=add
           b = f32[2,3] concatenate(n, x, n), dimensions={{0}}
           c = f32[2,3] pad(n, v), padding=1_1x0_0
           d = f32[3,3] dot(n, n), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
           f = f32[2,3] dynamic-update-slice(x, n, i, i)
           g = f32[4,1,2] gather(x, none), offset_dims={{1,2}}, collapsed_slice_dims={{}}, start_index_map={{}},
             index_vector_dim=1, slice_sizes={{1,2}}
           s = f32[2,3] scatter(x, none, u), update_window_dims={{1,2}}, inserted_window_dims={{}},
             scatter_dims_to_operand_dims={{}}, index_vector_dim=1, to_apply=add
           t = f32[0,3] tanh(n)
           ROOT r = (f32[3], f32[2,3], f32[2,3], f32[3,3], f32[2,3], f32[4,1,2], f32[2,3], f32[0,3])
             tuple(a, b, c, d, f, g, s, t) }}"
    ));
    assert_eq!(ops(&module).into_iter().filter(|op| !["broadcast", "reshape"].contains(op)).count(), 3);
}

#[test]
fn transposes_cancel_through_masks() {
    let program = |other: &str| {
        format!(
            "ENTRY e {{ x = f32[3,4,5] parameter(0)  ok = pred[3] parameter(1)  y = f32[5,3,4] parameter(2)
               t = f32[5,3,4] transpose(x), dimensions={{2,0,1}}  mask = pred[5,3,4] broadcast(ok), dimensions={{1}}
               square = f32[5,3,4] multiply(t, t)  kept = f32[5,3,4] select(mask, square, {other})
               ROOT r = f32[3,4,5] transpose(kept), dimensions={{1,2,0}} }}"
        )
    };
    assert_eq!(count(&check(&program("t")), "transpose"), 0);
    assert_eq!(count(&check(&program("y")), "transpose"), 2);
}

#[test]
fn a_rectifiers_gradient_reads_its_result() {
    for (direction, limit, users) in [("GT", "0", 1), ("GT", "nan", 1), ("GE", "0", 2)] {
        let module = check(&format!(
            "ENTRY e {{ x = f32[64] parameter(0)  c = f32[] constant({limit})  b = f32[64] broadcast(c), dimensions={{}}
               y = f32[64] maximum(x, b)  on = pred[64] compare(x, b), direction={direction}
               ROOT r = (f32[64], pred[64]) tuple(y, on) }}"
        ));
        assert_eq!(module.entry().users()[module.entry().parameters()[0].index()].len(), users);
    }
}

#[test]
fn a_solve_reads_its_matrix_either_way_round() {
    for (ty, operation, transposes) in
        [("f64", "NO_TRANSPOSE", 0), ("f64", "ADJOINT", 0), ("c128", "TRANSPOSE", 0), ("c128", "ADJOINT", 1)]
    {
        let module = check_close(&format!("ENTRY main {{
            a = {ty}[40,40] parameter(0) b = {ty}[40,1] parameter(1) t = {ty}[40,40] transpose(a), dimensions={{1,0}}
            ROOT x = {ty}[40,1] triangular-solve(t, b), left_side=true, lower=true, unit_diagonal=true, transpose_a={operation} }}"));
        assert_eq!(count(&module, "transpose"), transposes);
    }
}

#[test]
fn a_sum_of_a_few_updates_makes_no_large_array() {
    for (index, picks) in [
        ("s32", "{{0,69},{70,-1},{5,5}}"),
        ("u8", "{{0,69},{70,255},{5,5}}"),
        ("s8", "{{-128,1},{69,70},{-1,-1}}"),
    ] {
        for (term, dims, result) in [("negate(all)", "1", "3"), ("copy(all)", "0,1", "")] {
            let module = check_close(&format!(
                "{ADD} ENTRY e {{ updates = f32[3,2] parameter(0)  start = f32[] parameter(1)  zero = f32[] constant(0)
                   zeros = f32[3,70] broadcast(zero), dimensions={{}}  picks = {index}[3,2] constant({picks})
                   all = f32[3,70] scatter(zeros, picks, updates), update_window_dims={{}}, inserted_window_dims={{1}},
                     scatter_dims_to_operand_dims={{1}}, input_batching_dims={{0}}, scatter_indices_batching_dims={{0}},
                     index_vector_dim=2, to_apply=add
                   terms = f32[3,70] {term}  ROOT r = f32[{result}] reduce(terms, start), dimensions={{{dims}}}, to_apply=add }}"
            ));
            assert!(module.entry().iter().all(|(_, x)| x.shape.bytes() <= 64), "{module}");
        }
    }
}
