//! Sharded programs give what they give on one device.

use super::{arrays, run};
use crate::check::{Bound, Case};
use crate::generate::generate;
use crate::random::Random;
use phlox_hlo::{Module, Op};
use phlox_passes::{Options, Partitioned, choose_shardings, partition};
use phlox_shape::{Array, ArrayShape, DeviceList, Literal, Shape, Sharding, Subgroup, Tiling};

/// Partitions a module, and gives what it computes from whole arguments.
fn run_sharded(
    module: &Module,
    arguments: &[Literal],
    keep_denormals: bool,
) -> Result<(Vec<Array>, Partitioned), String> {
    let (mut module, mut options) = (module.clone(), Options::default());
    options.keep_denormals = keep_denormals;
    choose_shardings(&mut module).map_err(|error| error.to_string())?;
    let partitioned = partition(&module, &options).map_err(|error| error.to_string())?;
    let (devices, given) =
        (module.partitions, |sharding: Option<Sharding>| sharding.unwrap_or(Sharding::Replicated));
    let shards = arguments.iter().flat_map(arrays).zip(module.parameter_shardings());
    let shards =
        Vec::from_iter(shards.map(|(array, sharding)| given(sharding).shard(&array, devices).unwrap()));
    let lists =
        (0..devices).map(|device| Vec::from_iter(shards.iter().map(|shards| shards[device].clone().into())));
    let results = run(&partitioned.module, &Vec::from_iter(lists), keep_denormals)?;
    let join = |(k, (whole, sharding)): (usize, (&Shape, _))| {
        let (shards, sharding) = (Vec::from_iter(results.iter().map(|own| own[k].clone())), given(sharding));
        if sharding == Sharding::Replicated && shards.iter().any(|shard| *shard != shards[0]) {
            return Err(format!("the devices disagree on result {k}"));
        }
        Ok(sharding.assemble(whole.as_array().unwrap(), &shards).unwrap())
    };
    let wholes = module.entry().result_shape().leaves().into_iter().zip(module.result_shardings());
    Ok((wholes.enumerate().map(join).collect::<Result<_, _>>()?, partitioned))
}

/// `orders` are the module's ways to number its devices. With few of them, splits often agree.
fn random_sharding(
    random: &mut Random,
    shape: &ArrayShape,
    orders: &[Vec<usize>],
    may_be_partial: bool,
) -> Sharding {
    let devices = orders[0].len();
    match random.below(16) {
        0 => return Sharding::Replicated,
        1 => return Sharding::Maximal(random.below(devices)),
        2 | 3 => return Sharding::Unknown,
        _ => {}
    }
    let (mut primes, mut rest) = (Vec::new(), devices);
    for prime in [2, 2, 2, 3, 5, 7] {
        if rest.is_multiple_of(prime) {
            rest /= prime;
            primes.push(prime);
        }
    }
    // Each prime is an axis, and goes to a dimension, to the partial sums or to the copies.
    let (rank, mut dims) = (shape.rank(), vec![1; shape.rank() + 2]);
    let mut places = Vec::new();
    for (axis, &prime) in primes.iter().enumerate() {
        let even = Vec::from_iter((0..rank).filter(|&d| shape.dims()[d].is_multiple_of(dims[d] * prime)));
        let place = match random.below(8) {
            0 if may_be_partial && shape.ty().is_integer() => rank,
            2.. if !even.is_empty() => random.pick(&even),
            2..5 if rank > 0 => random.below(rank),
            _ => rank + 1,
        };
        dims[place] *= prime;
        places.push((place, random.below(2), axis));
    }
    places.sort_unstable();
    let (axes, order) = (Vec::from_iter(places.into_iter().map(|place| place.2)), random.pick(orders));
    let devices: DeviceList =
        DeviceList::iota(&primes, &axes).unwrap().iter().map(|place| order[place]).collect();
    Tiling::new(dims, devices, vec![Subgroup::Unreduced, Subgroup::Replicated]).into_sharding().unwrap()
}

fn shard_at_random(module: &mut Module, random: &mut Random) {
    module.partitions = random.pick(&[2, 2, 2, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8]);
    let mut orders = vec![random.permutation(module.partitions); 3];
    orders.push(random.permutation(module.partitions));
    let (odds, entry) = (random.pick(&[2, 5, 50]), module.entry_id());
    for (computation, id) in module.canonical_order() {
        let instruction = &mut module[computation][id];
        if let (Shape::Array(shape), true) = (instruction.shape.clone(), random.one_in(odds))
            && (computation != entry || !matches!(instruction.op, Op::Parameter(_)))
        {
            instruction.info_mut().sharding =
                Some(random_sharding(random, &shape, &orders, shape.rank() > 0));
        }
    }
    let (parameters, result) =
        (Shape::tuple(module.entry().parameter_shapes()), module.entry().result_shape().clone());
    let [parameters, results] = [parameters, result].map(|shape| {
        Vec::from_iter(
            shape
                .leaves()
                .iter()
                .map(|leaf| random_sharding(random, leaf.as_array().unwrap(), &orders, true)),
        )
    });
    module.set_entry_shardings(&parameters, &results);
}

#[test]
fn random_shardings() {
    let mut failed = Vec::new();
    for seed in crate::differential::seeds(0..400) {
        let mut case = generate(seed);
        let expected = case.expected();
        shard_at_random(&mut case.module, &mut Random(!seed));
        let results = run_sharded(&case.module, &case.arguments, case.keep_denormals);
        if let Err(why) = results.and_then(|(results, _)| case.compare(&results, &expected)) {
            println!("seed {seed}: {why}\n{}", case.module);
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn parse(partitions: usize, body: &str) -> Module {
    let text = format!(
        "HloModule m, num_partitions={partitions}
        add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
        max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }}
        less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }}
        {body}"
    );
    let text = text
        .replace("ROWS", "sharding={devices=[4,1]<=[4]}")
        .replace("COLUMNS", "sharding={devices=[1,4]<=[4]}");
    text.parse().unwrap()
}

/// Checks a module for 4 partitions against the interpreter, and gives the collectives that it needs.
#[track_caller]
fn collectives(entry: &str) -> String {
    let (module, mut random) = (
        parse(4, &if entry.contains("ENTRY") { entry.into() } else { format!("ENTRY main {{ {entry} }}") }),
        Random(3),
    );
    let shapes = module.entry().parameter_shapes();
    let arguments = Vec::from_iter(shapes.iter().map(|shape| random.whole(shape.as_array().unwrap(), 9)));
    let (results, Partitioned { module: program, gathers, .. }) =
        run_sharded(&module, &arguments, false).unwrap();
    let case = Case { module, arguments, bound: Bound::Equal, keep_denormals: false };
    case.compare(&results, &case.expected()).unwrap();
    let ops = program.canonical_order().into_iter().map(|(c, id)| &program[c][id].op);
    let names = Vec::from_iter(ops.filter(|op| matches!(op, Op::Collective(_))).map(Op::name));
    assert_eq!(gathers.len(), names.iter().filter(|&&name| name == "all-gather").count());
    names.join(" ")
}

#[test]
fn ops_along_other_dimensions_need_no_collective() {
    for op in [
        "f32[8,6] abs(x), ROWS",
        "f32[6,8] transpose(x), dimensions={1,0}, COLUMNS",
        "f32[16,3] reshape(x), ROWS",
        "f32[8,2] slice(x), slice={[0:8], [1:5:2]}, ROWS",
        "f32[8,9] pad(x, zero), padding=0_0x1_2, ROWS",
        "f32[8,12] concatenate(x, x), dimensions={1}, ROWS",
        "f32[8,6] sort(x), dimensions={1}, to_apply=less, ROWS",
        "f32[8,3] dynamic-slice(x, i, i), dynamic_slice_sizes={8,3}, ROWS",
        "f32[8,3] reduce-window(x, zero), window={size=1x2 stride=1x2}, to_apply=max, ROWS",
        "f32[8] reduce(x, zero), dimensions={1}, to_apply=add, sharding={devices=[4]<=[4]}",
        "f32[8,6,4] broadcast(x), dimensions={0,1}, sharding={devices=[4,1,1]<=[4]}",
        "f32[8,8] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}, ROWS",
        "f32[8,8] convolution(x, w), dim_labels=bf_io->bf, ROWS",
    ] {
        let inputs = "x = f32[8,6] parameter(0), ROWS  i = s32[] parameter(1)  w = f32[6,8] parameter(2)";
        assert_eq!(collectives(&format!("{inputs} zero = f32[] constant(0) y = {op}")), "", "{op}");
    }
    let depthwise = "x = f32[2,9,8] parameter(0), sharding={devices=[1,1,4]<=[4]}
        k = f32[3,1,16] parameter(1), sharding={devices=[1,1,4]<=[4]}
        y = f32[2,7,16] convolution(x, k), window={size=3}, dim_labels=b0f_0io->b0f, feature_group_count=8,
          sharding={devices=[1,1,4]<=[4]}";
    assert_eq!(collectives(depthwise), "");
    assert_eq!(collectives("x = f32[7,3] parameter(0), ROWS  y = f32[7,3] negate(x), ROWS"), "");
}

#[test]
fn each_change_of_sharding_takes_one_collective() {
    let to = |sharding: &str| {
        collectives(&format!("x = f32[8,4] parameter(0), ROWS  y = f32[8,4] copy(x), {sharding}"))
    };
    assert_eq!(to("COLUMNS"), "all-to-all");
    assert_eq!(to("sharding={replicated}"), "all-gather");
    assert_eq!(to("sharding={devices=[4,1]3,1,0,2}"), "collective-permute");
    assert_eq!(to("sharding={devices=[2,2]<=[4]}"), "all-to-all");
    assert_eq!(to("sharding={unreduced}"), "");
}

#[test]
fn reductions_over_split_dimensions_gather_nothing() {
    let dot = "x = f32[8,12] parameter(0), COLUMNS  w = f32[12,8] parameter(1), ROWS
        y = f32[8,8] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    assert_eq!(collectives(dot), "all-reduce");
    assert_eq!(collectives(&dot.replace("f32", "bf16")), "all-reduce");
    assert_eq!(collectives(&format!("{dot}, ROWS")), "reduce-scatter");
    assert_eq!(collectives(&format!("{dot}, sharding={{unreduced}}")), "");
    for reducer in ["add", "max"] {
        let reduce =
            "x = f32[64,3] parameter(0), ROWS  start = f32[] parameter(1)  y = f32[3] reduce(x, start)";
        assert_eq!(collectives(&format!("{reduce}, dimensions={{0}}, to_apply={reducer}")), "all-reduce");
    }
    let table = "t = f32[8,3] parameter(0), ROWS  i = s8[5] parameter(1)  u = f32[5,3] parameter(2)";
    let gather =
        "gather(t, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, slice_sizes={1,3}";
    assert_eq!(collectives(&format!("{table} y = f32[5,3] {gather}, index_vector_dim=1")), "all-reduce");
    let scatter = "y = f32[8,3] scatter(t, i, u), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add";
    assert_eq!(collectives(&format!("{table} {scatter}, ROWS")), "");
    let updates = "t = f32[8,3] parameter(0)  i = s8[64] parameter(1)  u = f32[64,3] parameter(2), ROWS";
    assert_eq!(collectives(&format!("{updates} {scatter}")), "all-reduce");
}

#[test]
fn layers_of_a_split_dimension_are_read_and_written_where_they_lie() {
    let inputs = "x = f32[19,30] parameter(0), ROWS  i = s8[] parameter(1)  row = f32[1,30] parameter(2)";
    let with = |op: &str| collectives(&format!("{inputs} y = {op}"));
    assert_eq!(with("f32[3,20] dynamic-slice(x, i, i), dynamic_slice_sizes={3,20}"), "all-reduce");
    assert_eq!(with("f32[1,15] slice(x), slice={[18:19], [0:30:2]}"), "all-reduce");
    assert_eq!(with("f32[19,30] dynamic-update-slice(x, row, i, i), ROWS"), "");
}

#[test]
fn independent_small_sums_share_an_all_reduce() {
    let sum =
        |name: &str, x: &str| format!("{name} = f32[3] reduce({x}, zero), dimensions={{0}}, to_apply=add\n");
    let start = format!(
        "x = f32[64,3] parameter(0), ROWS  zero = f32[] constant(0)  y = f32[64,3] abs(x) {}",
        sum("a", "x")
    );
    assert_eq!(collectives(&format!("{start} {} c = f32[3] multiply(a, b)", sum("b", "y"))), "all-reduce");
    let dependent = "all = f32[64,3] broadcast(a), dimensions={1}  z = f32[64,3] add(all, x)";
    assert_eq!(collectives(&format!("{start} {dependent} {}", sum("b", "z"))), "all-reduce all-reduce");
}

#[test]
fn a_loop_keeps_its_state_split() {
    let text = "
        more { s = (s32[], f32[8,2]) parameter(0)  i = s32[] get-tuple-element(s), index=0
          n = s32[] constant(5)  ROOT go = pred[] compare(i, n), direction=LT }
        trip { s = (s32[], f32[8,2]) parameter(0)  i = s32[] get-tuple-element(s), index=0
          x = f32[8,2] get-tuple-element(s), index=1  one = s32[] constant(1)  j = s32[] add(i, one)
          y = f32[8,2] add(x, x)  ROOT t = (s32[], f32[8,2]) tuple(j, y) }
        ENTRY main { x = f32[8,2] parameter(0), ROWS  zero = s32[] constant(0)  s = (s32[], f32[8,2]) tuple(zero, x)
          w = (s32[], f32[8,2]) while(s), condition=more, body=trip
          y = f32[8,2] get-tuple-element(w), index=1, sharding={unknown} }";
    assert_eq!(collectives(text), "");
}

#[test]
fn other_ops_gather_and_say_so() {
    let module = parse(
        4,
        "ENTRY main { x = f32[8,6] parameter(0), ROWS  y = f32[8,6] sort(x), dimensions={0}, to_apply=less, ROWS }",
    );
    let gathers = partition(&module, &Options::default()).unwrap().gathers;
    assert_eq!(
        gathers,
        ["computation main, instruction y (sort): gathers f32[8,6] from parts of [2, 6] to parts of [8, 6]"]
    );
}

#[test]
fn a_manual_region_sees_its_own_rows_while_its_columns_stay_automatic() {
    let (outer, inner) =
        ("sharding={devices=[2,2]<=[4]}", "sharding={devices=[1,2,2]<=[2,2]T(1,0) last_tile_dims={manual}}");
    let text = format!(
        r#"ENTRY main {{
          x = f32[2,2] parameter(0), {outer}
          own = f32[1,2] custom-call(x), custom_call_target="SPMDFullToShardShape", {inner}
          flipped = f32[1,2] reverse(own), dimensions={{1}}
          swapped = f32[1,2] collective-permute(flipped), channel_id=1, source_target_pairs={{{{0,2}},{{1,3}}}}, {inner}
          y = f32[2,2] custom-call(swapped), custom_call_target="SPMDShardToFullShape", {outer} }}"#
    );
    let x = Literal::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    let (results, _) = run_sharded(&parse(4, &text), &[x], false).unwrap();
    assert_eq!(results[0].to_vec::<f32>().unwrap(), [0.0, 0.0, 2.0, 1.0]);
}

#[test]
fn a_sharding_for_other_devices_is_refused() {
    let module =
        parse(2, "ENTRY main { x = f32[8,6] parameter(0)  y = f32[8,6] abs(x), ROWS  z = f32[8,6] abs(y) }");
    let error = partition(&module, &Options::default()).unwrap_err().to_string();
    assert!(error.contains("instruction y") && error.ends_with("does not suit 2 partitions"), "{error}");
    let module = parse(1 << 40, "ENTRY main { x = f32[8,6] parameter(0), sharding={manual} }");
    let error = partition(&module, &Options::default()).unwrap_err().to_string();
    assert!(error.ends_with("needs 1 to 131072 devices"), "{error}");
}
