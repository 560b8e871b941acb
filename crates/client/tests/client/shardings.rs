//! Sharded executables.

use crate::*;
use phlox_client::shape::Sharding;
use phlox_client::{Argument, Donation, SavedExecutable};

/// Five rows do not divide by two, and the first result's sharding is the compiler's to choose.
const ROWS: &str = "HloModule rows, num_partitions=2, buffer_donor={ (0, {}) }
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[4,2] parameter(0), sharding={devices=[2,1]1,0}
  y = f32[5] parameter(1), sharding={devices=[2]0,1}
  start = f32[] parameter(2), sharding={maximal device=1}
  negated = f32[4,2] negate(x)
  sum = f32[] reduce(y, start), dimensions={0}, to_apply=add
  ROOT all = (f32[4,2], f32[], f32[5]) tuple(negated, sum, y), sharding={{unknown}, {replicated}, {devices=[2]1,0}}
}";

fn arguments() -> [Literal; 3] {
    let x = Literal::from_slice([4, 2], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]).unwrap();
    [x, Literal::from_slice([5], &[1f32, 2.0, 3.0, 4.0, 5.0]).unwrap(), Literal::scalar(100f32)]
}

fn run_whole(executable: &Executable) -> String {
    let shards = executable.shard(0, &arguments()).unwrap();
    let lists = Vec::from_iter(shards.iter().map(|list| Vec::from_iter(list.iter().map(Argument::Donate))));
    let executions = executable.execute(&[&lists[0], &lists[1]], &ExecuteOptions::default()).unwrap();
    let result = executable.assemble(&[executions[0].results(), executions[1].results()]).unwrap();
    format!(
        "{:?}",
        Vec::from_iter(result.leaves().into_iter().flat_map(|leaf| leaf.to_vec::<f32>().unwrap()))
    )
}

on_both!(shards_arguments_and_assembles_results);
fn shards_arguments_and_assembles_results() {
    let client = client_with(|options| options.devices = 2);
    let executable = client.compile(&ROWS.parse().unwrap(), &CompileOptions::default()).unwrap();
    let (parameters, results) = (executable.sharded_parameters(), executable.sharded_results());
    let shapes = Vec::from_iter(executable.parameters().iter().map(|parameter| parameter.shape.to_string()));
    assert_eq!(shapes, ["f32[2,2]", "f32[3]", "f32[]"]);
    assert_eq!((&parameters[1].devices[..], &parameters[2].devices[..]), (&[0, 1][..], &[1][..]));
    assert_eq!(
        (&results[0].sharding, &results[1].sharding),
        (&parameters[0].sharding, &Sharding::Replicated)
    );
    assert_eq!(executable.parameters()[0].donation, Donation::Optional);
    assert_eq!(
        executable.shard(0, &arguments()).unwrap()[0][0].to_vec::<f32>().unwrap(),
        [5.0, 6.0, 7.0, 8.0]
    );

    let expected = "[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0, -7.0, -8.0, 115.0, 1.0, 2.0, 3.0, 4.0, 5.0]";
    assert_eq!(run_whole(&executable), expected);
    let loaded = client.load(&SavedExecutable::read(&executable.serialize().unwrap()).unwrap()).unwrap();
    assert_eq!((run_whole(&loaded), loaded.sharded_results()), (expected.into(), results));

    let [x, _, start] = arguments();
    invalid(
        executable.shard(0, &[x.clone(), x, start]),
        "argument 1 of rows: expected f32[5], found f32[4,2]",
    );
    invalid(executable.shard(1, &arguments()), "rows has no replica 1");
}

#[test]
fn one_partition_ignores_shardings() {
    let mut options = CompileOptions::default();
    options.partitions = Some(1);
    let executable = Client::cpu().unwrap().compile(&ROWS.parse().unwrap(), &options).unwrap();
    assert_eq!(executable.parameters()[0].shape.to_string(), "f32[4,2]");
    let buffers = executable.shard(0, &arguments()).unwrap().remove(0);
    let results = executable.run(&Vec::from_iter(buffers.iter().map(Argument::Keep))).unwrap();
    assert_eq!(results[1].to_vec::<f32>().unwrap(), [115.0]);
}

#[test]
fn a_variable_needs_shards_of_one_size() {
    let mut options = CompileOptions::default();
    options.variables.insert(1, 2);
    let module = ROWS.replace("{devices=[2]1,0}}", "{replicated}}").parse().unwrap();
    let compiled = client_with(|options| options.devices = 2).compile(&module, &options);
    invalid(compiled, "result 2 cannot reuse the memory of argument 1: their shards are f32[5] and f32[3]");
}
