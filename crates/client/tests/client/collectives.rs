//! How the shares of a run find each other and fail together. The compiler's tests check what each collective computes.

use crate::*;
use phlox_client::Argument::{self, Keep};
use phlox_client::calls::Call;
use phlox_client::memory::{Limit, Strategy};
use phlox_client::shape::Error;

/// Large enough that receivers copy for themselves, in several pieces.
pub const LARGE: usize = 200_000;

/// A module whose entry takes `x`, and whose `body` may use the reducer `add`. `$T` is the type `f32[length]`.
pub fn replicated(replicas: usize, length: usize, others: &str, body: &str) -> String {
    let text = format!(
        "HloModule joint, replica_count={replicas}
        add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
        {others}
        ENTRY main {{ x = $T parameter(0)\n{body} }}"
    );
    text.replace("$T", &format!("f32[{length}]"))
}

pub const SUM: &str = "ROOT sum = $T all-reduce(x), replica_groups={}, to_apply=add";
/// Calls the target of [`register_hook`] first.
pub const HOOKED_SUM: &str = "y = $T custom-call(x), custom_call_target=\"hook\"
    ROOT sum = $T all-reduce(y), replica_groups={}, to_apply=add";

/// A copy, which fails if its operand is negative.
pub fn register_hook(client: &Client) {
    client.calls().register_fn("hook", |call: &mut Call| {
        let x = call.operand::<f32>(0)?;
        call.result(0)?.copy_from_slice(x);
        if x[0] < 0.0 { Err(Error::unimplemented("it is negative")) } else { Ok(()) }
    });
}

/// Sums within `groups` as many times as the argument says, starting from ones.
pub fn repeated_sum(replicas: usize, length: usize, groups: &str) -> String {
    let others = format!(
        "more {{ s = (f32[], $T) parameter(0)  n = f32[] get-tuple-element(s), index=0
          zero = f32[] constant(0)  ROOT more = pred[] compare(n, zero), direction=GT }}
        trip {{ s = (f32[], $T) parameter(0)  n = f32[] get-tuple-element(s), index=0
          y = $T get-tuple-element(s), index=1  one = f32[] constant(1)  left = f32[] subtract(n, one)
          sum = $T all-reduce(y), replica_groups={groups}, to_apply=add
          ROOT next = (f32[], $T) tuple(left, sum) }}"
    );
    let body = "first = f32[1] slice(x), slice={[0:1]}  n = f32[] reshape(first)
        one = f32[] constant(1)  ones = $T broadcast(one), dimensions={}  start = (f32[], $T) tuple(n, ones)
        end = (f32[], $T) while(start), condition=more, body=trip
        ROOT y = $T get-tuple-element(end), index=1";
    replicated(replicas, length, &others, body)
}

fn devices(count: usize) -> Client {
    client_with(|options| options.devices = count)
}

fn filled(executable: &Executable, device: &Device, value: f32) -> Buffer {
    let length = executable.parameters()[0].shape.dims()[0];
    device.put_slice([length], &vec![value; length]).unwrap()
}

/// Launches all local devices, each on an array that is filled with its value.
pub fn start(executable: &Executable, values: &[f32], options: &ExecuteOptions) -> Vec<Execution> {
    let pairs = executable.addressable_devices().iter().zip(values);
    let buffers: Vec<_> = pairs.map(|(device, &value)| filled(executable, device, value)).collect();
    let lists: Vec<[Argument; 1]> = buffers.iter().map(|buffer| [Keep(buffer)]).collect();
    executable.execute(&lists.iter().map(|list| &list[..]).collect::<Vec<_>>(), options).unwrap()
}

/// The same for one of them.
pub fn share(executable: &Executable, index: usize, value: f32, launch_id: Option<u32>) -> Execution {
    let (device, mut options) = (&executable.addressable_devices()[index], ExecuteOptions::default());
    options.launch_id = launch_id;
    executable.execute_sharded(device, &[Keep(&filled(executable, device, value))], &options).unwrap()
}

pub fn outcome(execution: &Execution) -> Result<f32> {
    execution.done().wait_timeout(LONG).expect("the execution hangs").map(|()| get(&execution.results()[0]))
}

pub fn run(executable: &Executable, values: &[f32]) -> Vec<Result<f32>> {
    start(executable, values, &ExecuteOptions::default()).iter().map(outcome).collect()
}

#[track_caller]
fn all_give(executions: &[Execution], value: f32) {
    executions.iter().for_each(|execution| assert_eq!(outcome(execution), Ok(value)));
}

on_both!(more_devices_than_threads_meet_however_they_are_dispatched);
fn more_devices_than_threads_meet_however_they_are_dispatched() {
    for (synchronous, length) in [(false, 4), (false, LARGE), (true, 4)] {
        let client = client_with(|options| {
            (options.devices, options.threads, options.synchronous) = (8, Some(1), synchronous)
        });
        let sum = compile(&client, &replicated(8, length, "", SUM));
        for choice in [Dispatch::Automatic, Dispatch::Inline, Dispatch::Queued] {
            all_give(&start(&sum, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &dispatch(choice)), 36.0);
        }
    }
}

#[test]
fn a_launch_that_waits_does_so_only_if_it_completes_its_run() {
    for (synchronous, choice) in [(true, Dispatch::Automatic), (false, Dispatch::Inline)] {
        let client = client_with(|options| (options.devices, options.synchronous) = (3, synchronous));
        let sum = compile(&client, &replicated(3, 4, "", SUM));
        let one =
            |device| sum.execute_sharded(device, &[Keep(&put(device, 2.0))], &dispatch(choice)).unwrap();
        let executions: Vec<_> = client.devices().iter().map(one).collect();
        assert_eq!(executions[2].done().outcome(), Some(Ok(())));
        all_give(&executions, 6.0);
    }
}

on_both!(a_thread_for_each_device_keeps_in_step);
fn a_thread_for_each_device_keeps_in_step() {
    let sum = &compile(&devices(3), &replicated(3, 4, "", SUM));
    // No ids, ids that are used again, and unique ones.
    for period in [None, Some(2), Some(1000)] {
        let drive = move |index| {
            let step = |step: u32| share(sum, index, step as f32, period.map(|period| 1 + step % period));
            let executions: Vec<_> = (0..70).map(step).collect();
            (0..)
                .zip(&executions)
                .for_each(|(step, execution)| assert_eq!(outcome(execution), Ok(3.0 * step as f32)));
        };
        std::thread::scope(|scope| (0..3).for_each(|index| _ = scope.spawn(move || drive(index))));
    }
}

#[test]
fn runs_may_reach_two_devices_in_opposite_orders() {
    let client = devices(2);
    register_hook(&client);
    let with_effects = HOOKED_SUM.replace("\"hook\"", "\"hook\", custom_call_has_side_effect=true");
    for body in [SUM, &with_effects] {
        let [sum, other] = [(); 2].map(|()| compile(&client, &replicated(2, 4, "", body)));
        for (second, ids) in
            [(&sum, [Some(1), Some(2)]), (&other, [None, None]), (&other, [Some(1), Some(1)])]
        {
            let (a0, b1) = (share(&sum, 0, 1.0, ids[0]), share(second, 1, 10.0, ids[1]));
            // The first run's second share needs a launch that is queued after the second run's first.
            let (device, add) = (&client.devices()[1], compile(&client, ADD));
            let x = put(device, 1.0);
            let add = client.compile(add.module(), &options(|options| options.portable = true)).unwrap();
            let x = add.execute_portable(device, &[Keep(&x), Keep(&x)], &dispatch(Dispatch::Queued)).unwrap();
            let (b0, mut with_id) = (share(second, 0, 20.0, ids[1]), ExecuteOptions::default());
            with_id.launch_id = ids[0];
            let a1 = sum.execute_sharded(device, &[Keep(&x.results()[0])], &with_id).unwrap();
            all_give(&[a0, a1], 3.0);
            all_give(&[b0, b1], 30.0);
        }
    }
}

#[test]
fn many_threads_launch_at_once() {
    let sum = &compile(&devices(4), &replicated(4, 4, "", SUM));
    let drive = move |thread: usize| {
        let value = thread as f32;
        let step = |step: usize| match step % 3 {
            0 => start(sum, &[value; 4], &ExecuteOptions::default()),
            _ => (0..4).map(|i| share(sum, (i + thread + step) % 4, value, Some(thread as u32))).collect(),
        };
        all_give(&(0..30).flat_map(step).collect::<Vec<_>>(), 4.0 * value);
    };
    std::thread::scope(|scope| (0..6).for_each(|thread| _ = scope.spawn(move || drive(thread))));
}

#[test]
fn side_effects_keep_the_order_of_their_launches() {
    let client = devices(2);
    let tell = "start = token[] after-all()  ROOT told = token[] outfeed(sum, start), outfeed_shape=$T";
    let joint = compile(&client, &replicated(2, 4, "", &format!("{}\n{tell}", SUM.replace("ROOT", ""))));
    let alone = compile(&client, &replicated(1, 4, "", &tell.replace("sum", "x")));
    for step in 0..10 {
        share(&joint, 0, 2.0 * step as f32, None);
        share(&alone, 0, 2.0 * step as f32 + 1.0, None);
    }
    (0..10).for_each(|_| _ = share(&joint, 1, 0.0, None));
    (0..20).for_each(|step| assert_eq!(client.devices()[0].outfeed(Some(LONG)), Ok(four(step as f32))));
}

#[test]
fn callbacks_can_run_collectives_on_their_own_devices() {
    let client = client_with(|options| (options.devices, options.threads) = (2, Some(1)));
    let inner = compile(&client, &replicated(2, 4, "", SUM));
    client.calls().register_fn("hook", move |call| {
        let x = call.operand::<f32>(0)?[0];
        let (whole, part) =
            (run(&inner, &[x, x]).remove(0)?, outcome(&share(&inner, call.context().replica, x, None))?);
        call.result(0).map(|result| result.fill(whole + 100.0 * part))
    });
    assert_eq!(
        run(&compile(&client, &replicated(2, 4, "", HOOKED_SUM)), &[1.0, 2.0]),
        [Ok(606.0), Ok(606.0)]
    );
}

#[test]
fn groups_may_loop_for_different_times_but_not_their_members() {
    let repeated = compile(&devices(4), &repeated_sum(4, 4, "{{0,1},{2,3}}"));
    assert_eq!(run(&repeated, &[1.0, 1.0, 9.0, 9.0]), [2.0, 2.0, 512.0, 512.0].map(Ok));
    invalid(
        run(&repeated, &[1.0, 1.0, 2.0, 3.0]).remove(3),
        "device 2 ended its run without reaching this collective",
    );
}

#[test]
fn the_others_get_the_error_of_a_custom_call_or_an_input() {
    let client = devices(3);
    register_hook(&client);
    for length in [4, LARGE] {
        let sum = compile(&client, &replicated(3, length, "", HOOKED_SUM));
        let failed = start(&sum, &[1.0, -1.0, 1.0], &ExecuteOptions::default());
        for i in [0, 2] {
            let words = "device 1 failed: computation main, instruction y (custom-call): custom call `hook`: it is negative";
            fails(outcome(&failed[i]), ErrorKind::Unimplemented, words);
        }
        let others = [0, 1].map(|i| share(&sum, i, 1.0, None));
        sum.execute_sharded(
            &client.devices()[2],
            &[Keep(&failed[2].results()[0])],
            &ExecuteOptions::default(),
        )
        .unwrap();
        others.iter().for_each(|other| fails(outcome(other), ErrorKind::Unimplemented, "device 2 failed: "));
        assert_eq!(run(&sum, &[1.0; 3]), [3.0; 3].map(Ok));
    }
}

#[test]
fn a_refused_launch_fails_its_run_and_no_other() {
    let client =
        client_with(|options| (options.devices, options.memory.limit) = (2, Some(Limit::Bytes(8 << 20))));
    let (sum, device) = (compile(&client, &replicated(2, LARGE, "", SUM)), &client.devices()[1]);
    let (waiting, x) = (share(&sum, 0, 1.0, None), filled(&sum, device, 1.0));
    let hog = device.put_slice([7 << 20], &vec![0u8; 7 << 20]).unwrap();
    let refused = sum.execute_sharded(device, &[Keep(&x)], &ExecuteOptions::default());
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ResourceExhausted);
    fails(outcome(&waiting), ErrorKind::ResourceExhausted, "device 1 failed: ");
    drop(hog);

    invalid(sum.execute_sharded(device, &[], &ExecuteOptions::default()), "takes 1 arguments");
    invalid(outcome(&share(&sum, 0, 1.0, None)), "device 1 failed: joint takes 1 arguments");
    all_give(&[share(&sum, 0, 1.0, None), share(&sum, 1, 2.0, None)], 3.0);
}

#[test]
fn cancelling_or_resetting_one_device_ends_the_run_at_any_point() {
    let client = client_with(|options| (options.devices, options.memory.strategy) = (3, Strategy::System));
    for length in [4, LARGE] {
        let repeated = compile(&client, &repeated_sum(3, length, "{}"));
        for round in 0..6 {
            // Taking one from this changes nothing, so the loop has no end.
            let executions = start(&repeated, &[1e30; 3], &ExecuteOptions::default());
            std::thread::sleep(Duration::from_micros(700) * round);
            if round % 2 == 0 {
                executions[1].cancel()
            } else {
                client.devices()[1].reset().unwrap()
            }
            fails(outcome(&executions[1]), ErrorKind::Cancelled, "cancelled");
            [0, 2]
                .into_iter()
                .for_each(|i| fails(outcome(&executions[i]), ErrorKind::Cancelled, "device 1 failed"));
        }
        assert_eq!(run(&repeated, &[2.0; 3]), [9.0; 3].map(Ok));
    }
    assert!(client.devices().iter().all(|device| in_use(device) == 0));
}

on_both!(a_device_that_never_arrives_is_named);
fn a_device_that_never_arrives_is_named() {
    let client = client_with(|options| (options.devices, options.collective_timeout) = (4, MOMENT));
    let sum = compile(&client, &replicated(4, 4, "", &SUM.replace("{}", "{{0,1},{2,3}}")));
    // Those that come late get the same error.
    for index in [2, 3, 0] {
        let words = "device 2 timed out after 30ms: device 3 did not reach the collective";
        fails(outcome(&share(&sum, index, 1.0, Some(1))), ErrorKind::DeadlineExceeded, words);
    }
}
