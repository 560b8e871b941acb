//! Loops and conditionals.

use crate::{Agreement, check, compare, count, ops, parse};
use phlox_hlo::{Module, Op};

const STATE: &str = "(s32[], f32[300], f32[300], f32[300])";

/// A loop from `i = 0` while `i < trips`. `body` makes `next` from `i`, the carry `x` and the invariants
/// `y` and `z`, and `z` starts as `start`.
fn counted(trips: i32, start: &str, body: &str) -> Module {
    let text = format!(
        "test {{ s = {STATE} parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant({trips})
           ROOT r = pred[] compare(i, n), direction=LT }}
         step {{ s = {STATE} parameter(0)  i = s32[] get-tuple-element(s), index=0
           x = f32[300] get-tuple-element(s), index=1  y = f32[300] get-tuple-element(s), index=2
           z = f32[300] get-tuple-element(s), index=3  one = s32[] constant(1)  j = s32[] add(i, one)
           {body}  ROOT r = {STATE} tuple(j, next, y, z) }}
         ENTRY e {{ x = f32[300] parameter(0)  y = f32[300] parameter(1)  v = f32[] parameter(2)
           zero = s32[] constant(0)  z = f32[300] {start}  s = {STATE} tuple(zero, x, y, z)
           ROOT w = {STATE} while(s), condition=test, body=step }}"
    );
    compare(&parse(&text), Agreement::Exact, 2)
}

/// The state of the entry's loop.
fn state(module: &Module) -> String {
    let mut loops =
        module.entry().iter().filter(|(_, instruction)| matches!(instruction.op, Op::While { .. }));
    loops.next().expect("a loop").1.shape.to_string()
}

const IOTA: &str = "iota(), iota_dimension=0";

#[test]
fn short_loops_are_unrolled() {
    for (trips, loops, products) in [(-1, 0, 0), (1, 0, 1), (5, 0, 5), (20, 1, 1)] {
        let module = counted(trips, IOTA, "next = f32[300] multiply(x, y)");
        assert_eq!((count(&module, "while"), count(&module, "multiply")), (loops, products));
    }
    assert_eq!(count(&counted(5, IOTA, "next = f32[300] reverse(x), dimensions={0}"), "while"), 1);
}

#[test]
fn constants_and_broadcasts_sink_into_loops() {
    assert_eq!(state(&counted(9, IOTA, "next = f32[300] add(x, z)")), "(s32[], f32[300])");
    let module = counted(9, "broadcast(v), dimensions={}", "next = f32[300] add(x, z)");
    assert_eq!(state(&module), "(s32[], f32[300], f32[])");
}

#[test]
fn invariant_work_is_hoisted_unless_it_takes_more_memory() {
    let in_entry =
        |module: &Module, op: &str| module.entry().iter().any(|(_, instruction)| instruction.op.name() == op);
    let module = counted(9, "negate(y)", "t = f32[300] multiply(y, z)  next = f32[300] add(x, t)");
    assert!(in_entry(&module, "multiply"));
    assert_eq!(state(&module), "(s32[], f32[300], f32[300])");
    let widened = "a = f64[300] convert(y)  b = f64[300] convert(x)  c = f64[300] add(a, b)  next = f32[300] convert(c)";
    assert!(!in_entry(&counted(9, IOTA, widened), "convert"));
}

#[test]
fn a_counter_needs_no_bounds_checks() {
    let module = counted(
        9,
        IOTA,
        "e = f32[1] dynamic-slice(y, i), dynamic_slice_sizes={1}  zero = s32[] constant(0)  n = s32[] constant(300)
         negative = pred[] compare(i, zero), direction=LT  wrapped = s32[] add(i, n)
         at = s32[] select(negative, wrapped, i)  next = f32[300] dynamic-update-slice(x, e, at)",
    );
    assert_eq!(count(&module, "select"), 0);
}

#[test]
fn counters_that_wrap_have_no_range() {
    for (ty, start, step, test, bound) in [
        ("s8", 100, 21, "LT", 125),
        ("s8", -100, -7, "GT", -127),
        ("u8", 250, 3, "LE", 253),
        ("u8", 20, 255, "GT", 3),
        ("s8", 20, -3, "GE", 0),
        ("s8", 0, 1, "LE", 6),
    ] {
        let state = format!("({ty}[], s8[], s32[])");
        compare(
            &parse(&format!(
                "test {{ s = {state} parameter(0)  i = {ty}[] get-tuple-element(s), index=0  n = {ty}[] constant({bound})
                   ROOT r = pred[] compare(i, n), direction={test} }}
                 step {{ s = {state} parameter(0)  i = {ty}[] get-tuple-element(s), index=0
                   k = s8[] get-tuple-element(s), index=1  total = s32[] get-tuple-element(s), index=2
                   d = {ty}[] constant({step})  e = s8[] constant(30)  j = {ty}[] add(i, d)  l = s8[] add(k, e)
                   first = {ty}[] constant({start})  below = pred[] compare(i, first), direction=LT
                   zero = s8[] constant(0)  negative = pred[] compare(k, zero), direction=LT
                   odd = pred[] xor(below, negative)  n = s32[] convert(odd)  sum = s32[] add(total, n)
                   ROOT r = {state} tuple(j, l, sum) }}
                 ENTRY e {{ i = {ty}[] constant({start})  k = s8[] constant(0)  total = s32[] parameter(0)
                   s = {state} tuple(i, k, total)  ROOT w = {state} while(s), condition=test, body=step }}"
            )),
            Agreement::Exact,
            1,
        );
    }
}

#[test]
fn nested_states_are_flattened_and_dead_carries_dropped() {
    let module = check(
        "test { s = (u8[], (f32[2], f32[0], f32[3])) parameter(0)  i = u8[] get-tuple-element(s), index=0
           n = u8[] constant(6)  ROOT r = pred[] compare(i, n), direction=LT }
         step { s = (u8[], (f32[2], f32[0], f32[3])) parameter(0)  i = u8[] get-tuple-element(s), index=0
           t = (f32[2], f32[0], f32[3]) get-tuple-element(s), index=1  a = f32[2] get-tuple-element(t), index=0
           n = f32[0] get-tuple-element(t), index=1  b = f32[3] get-tuple-element(t), index=2
           one = u8[] constant(1)  j = u8[] add(i, one)  c = f32[2] sine(a)  d = f32[3] cosine(b)
           u = (f32[2], f32[0], f32[3]) tuple(c, n, d)  ROOT r = (u8[], (f32[2], f32[0], f32[3])) tuple(j, u) }
         ENTRY e { s = (u8[], (f32[2], f32[0], f32[3])) parameter(0)
           w = (u8[], (f32[2], f32[0], f32[3])) while(s), condition=test, body=step
           t = (f32[2], f32[0], f32[3]) get-tuple-element(w), index=1  ROOT a = f32[2] get-tuple-element(t), index=0 }",
    );
    assert_eq!(state(&module), "(u8[], f32[2])");
}

fn conditional(selector: &str) -> Module {
    check(&format!(
        "a {{ s = (f32[4], f32[4], f32[4]) parameter(0)  x = f32[4] get-tuple-element(s), index=0
           y = f32[4] get-tuple-element(s), index=1  z = f32[4] get-tuple-element(s), index=2
           p = f32[4] multiply(x, z)  q = f32[4] cosine(y)  ROOT r = (f32[4], f32[4]) tuple(q, p) }}
         b {{ x = f32[4] parameter(0)  s = f32[4] sine(x)  ROOT r = (f32[4], f32[4]) tuple(x, s) }}
         ENTRY e {{ x = f32[4] parameter(0)  y = f32[4] parameter(1)  k = {selector}
           ones = f32[4] constant({{1, 1, 1, 1}})  s = (f32[4], f32[4], f32[4]) tuple(x, y, ones)
           c = (f32[4], f32[4]) conditional(k, s, y, x), branch_computations={{a, b, b}}
           ROOT r = f32[4] get-tuple-element(c), index=1 }}"
    ))
}

#[test]
fn conditionals_keep_only_what_is_needed() {
    assert_eq!(ops(&conditional("s32[] parameter(2)")), ["sine", "sine", "conditional"]);
    assert_eq!(ops(&conditional("s32[] constant(-5)")), ["sine"]);
    assert!(ops(&conditional("s32[] constant(0)")).is_empty());
}

#[test]
fn side_effects_keep_a_loop_and_its_carries() {
    let module = check(
        "test { i = s32[] parameter(0)  n = s32[] constant(3)  s = u64[2] rng-get-and-update-state(), delta=1
           ROOT r = pred[] compare(i, n), direction=LT }
         step { i = s32[] parameter(0)  one = s32[] constant(1)  s = u64[2] rng-get-and-update-state(), delta=100
           ROOT j = s32[] add(i, one) }
         ENTRY e { zero = s32[] constant(0)  w = s32[] while(zero), condition=test, body=step
           ROOT s = u64[2] rng-get-and-update-state(), delta=0 }",
    );
    assert_eq!(count(&module, "while"), 1);
}

/// One loop stacks `s * (k - s)`, `s` and `s > k` in arrays of 12 rows, and a second reads them backwards.
fn saved_and_read(first: i32, trips: i32) -> Module {
    let state = "(s32[], f32[5], f32[], f32[12,5], f32[12,5], pred[12,5])";
    let start = format!(
        "s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  x = f32[5] get-tuple-element(s), index=1
         k = f32[] get-tuple-element(s), index=2  a = f32[12,5] get-tuple-element(s), index=3
         b = f32[12,5] get-tuple-element(s), index=4  c = pred[12,5] get-tuple-element(s), index=5
         zero = s32[] constant(0)  one = s32[] constant(1)  j = s32[] add(i, one)"
    );
    let text = format!(
        "test {{ {start}  n = s32[] constant({})  ROOT r = pred[] compare(i, n), direction=LT }}
         save {{ {start}  y = f32[5] sine(x)  ks = f32[5] broadcast(k), dimensions={{}}  rest = f32[5] subtract(ks, y)
           slope = f32[5] multiply(y, rest)  above = pred[5] compare(y, ks), direction=GT
           u = f32[1,5] reshape(slope)  v = f32[1,5] reshape(y)  w = pred[1,5] reshape(above)
           d = f32[12,5] dynamic-update-slice(a, u, i, zero)  e = f32[12,5] dynamic-update-slice(b, v, i, zero)
           f = pred[12,5] dynamic-update-slice(c, w, i, zero)  ROOT r = {state} tuple(j, y, k, d, e, f) }}
         read {{ {start}  last = s32[] constant(11)  at = s32[] subtract(last, i)
           u = f32[1,5] dynamic-slice(a, at, zero), dynamic_slice_sizes={{1,5}}
           v = f32[1,5] dynamic-slice(b, at, zero), dynamic_slice_sizes={{1,5}}
           w = pred[1,5] dynamic-slice(c, at, zero), dynamic_slice_sizes={{1,5}}
           row = f32[1,5] select(w, u, v)  flat = f32[5] reshape(row)  sum = f32[5] add(x, flat)  y = f32[5] cosine(sum)
           ROOT r = {state} tuple(j, y, k, a, b, c) }}
         ENTRY e {{ x = f32[5] parameter(0)  k = f32[] parameter(1)  a = f32[12,5] parameter(2)  c = pred[12,5] parameter(3)
           i = s32[] constant({first})  s = {state} tuple(i, x, k, a, a, c)  t = {state} while(s), condition=test, body=save
           d = f32[12,5] get-tuple-element(t), index=3  e = f32[12,5] get-tuple-element(t), index=4
           f = pred[12,5] get-tuple-element(t), index=5  u = {state} tuple(i, x, k, d, e, f)
           v = {state} while(u), condition=test, body=read  ROOT r = f32[5] get-tuple-element(v), index=1 }}",
        first + trips
    );
    check(&text)
}

#[test]
fn a_scan_saves_only_what_its_other_residuals_follow_from() {
    let module = saved_and_read(0, 12);
    assert_eq!((count(&module, "dynamic-update-slice"), count(&module, "dynamic-slice")), (1, 1));
    assert!(module.entry().iter().all(|(_, instruction)| !instruction.op.is_elementwise()));
    // A row that no trip writes keeps its initial value.
    for (first, trips) in [(0, 11), (1, 12)] {
        assert_eq!(count(&saved_and_read(first, trips), "dynamic-update-slice"), 3);
    }
}

#[test]
fn a_matrix_that_each_trip_reads_transposed_is_transposed_once() {
    let state = "(s32[], f32[3,20], f32[20,20])";
    let text = format!(
        "test {{ s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(3)
           ROOT r = pred[] compare(i, n), direction=LT }}
         step {{ s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  one = s32[] constant(1)
           x = f32[3,20] get-tuple-element(s), index=1  w = f32[20,20] get-tuple-element(s), index=2  j = s32[] add(i, one)
           y = f32[3,20] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}  ROOT r = {state} tuple(j, y, w) }}
         ENTRY e {{ x = f32[3,20] parameter(0)  w = f32[20,20] parameter(1)  zero = s32[] constant(0)
           s = {state} tuple(zero, x, w)  ROOT r = {state} while(s), condition=test, body=step }}"
    );
    let module = compare(&parse(&text), Agreement::Exact, 2);
    assert_eq!((count(&module, "transpose"), self::state(&module).as_str()), (1, state));
    assert!(module.entry().iter().any(|(_, instruction)| matches!(instruction.op, Op::Transpose { .. })));
}
