//! What the launches and transfers of different threads wait for. CPU only: a custom call holds the runs back.

use crate::*;
use phlox_client::Argument::{Donate, Keep};
use phlox_client::memory::Limit;
use phlox_client::shape::{ArrayShape, ElementType};
use phlox_client::{Event, HostRule, Promise};
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

const HOLD: &str = "ROOT y = $T custom-call(x), custom_call_target=\"hold\"";
const EFFECT: &str = ", custom_call_has_side_effect=true";

/// The target `hold`, a copy that reports its operand and then, if that is negative, waits for the gate to open.
struct Gate {
    client: Client,
    reached: Receiver<f32>,
    promise: Option<Promise>,
}

impl Gate {
    fn new(change: impl FnOnce(&mut ClientOptions)) -> Self {
        let (client, (opened, promise), (sender, reached)) =
            (client_with(change), Event::pending(), channel());
        client.calls().register_fn("hold", move |call| {
            let x = call.operand::<f32>(0)?[0];
            sender.send(x).ok();
            if x < 0.0 { opened.wait() } else { Ok(()) }?;
            call.result(0).map(|result| result.fill(x))
        });
        Self { client, reached, promise: Some(promise) }
    }

    fn compile(&self, replicas: usize, body: &str) -> Executable {
        compile(&self.client, &collectives::replicated(replicas, 4, "", body))
    }

    fn next(&self) -> f32 {
        self.reached.recv_timeout(LONG).expect("no run reached its custom call")
    }

    fn is_quiet(&self) -> bool {
        self.reached.recv_timeout(MOMENT).is_err()
    }

    fn open(&mut self) {
        self.promise.take().unwrap().set(Ok(()));
    }
}

fn queue(executable: &Executable, value: f32) -> Execution {
    let values = vec![value; executable.replicas()];
    collectives::start(executable, &values, &dispatch(Dispatch::Queued)).remove(0)
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_full_queue_holds_back_only_its_own_thread() {
    let mut gate = Gate::new(|_| ());
    let (hold, effect) = (gate.compile(1, HOLD), gate.compile(1, &format!("{HOLD}{EFFECT}")));
    let own: Vec<_> = (0..32).map(|i| queue(&hold, i as f32 - 1.0)).collect();
    assert_eq!(gate.next(), -1.0);
    assert_eq!(collectives::outcome(&elsewhere(|| queue(&hold, 100.0))), Ok(100.0));
    let inline = || get(&effect.run(&[Keep(&put(&effect.addressable_devices()[0], 200.0))]).unwrap()[0]);
    assert_eq!((elsewhere(inline), gate.next(), gate.next(), gate.is_quiet()), (200.0, 100.0, 200.0, true));
    gate.open();
    assert!((0..31).all(|i| gate.next() == i as f32) && own.into_iter().all(|run| run.wait().is_ok()));
}

#[test]
fn effects_and_collectives_keep_one_order_across_threads() {
    let sum = format!("{}\n{}", HOLD.replace("ROOT", ""), collectives::SUM.replace("(x)", "(y)"));
    let quiet_sum = collectives::SUM.to_owned();
    for (replicas, first, second) in
        [(1, format!("{HOLD}{EFFECT}"), format!("{HOLD}{EFFECT}")), (2, sum, quiet_sum)]
    {
        let mut gate = Gate::new(|options| options.devices = 2);
        let (first, second) = (gate.compile(replicas, &first), gate.compile(replicas, &second));
        let (held, next) = (queue(&first, -1.0), elsewhere(|| queue(&second, 2.0)));
        assert_eq!(next.done().wait_timeout(MOMENT), None);
        gate.open();
        let scale = replicas as f32;
        assert_eq!([&held, &next].map(collectives::outcome), [Ok(-scale), Ok(2.0 * scale)]);
    }
}

#[test]
fn data_and_donation_tie_threads_together() {
    let mut gate = Gate::new(|_| ());
    let (hold, add, device) =
        (gate.compile(1, HOLD), compile(&gate.client, ADD_IN_PLACE), &gate.client.devices()[0]);
    let (x, y) = (put(device, -1.0), put(device, 10.0));
    let held = launch(&hold, &[Keep(&x)]);
    let reader = elsewhere(|| launch(&add, &[Keep(&held.results()[0]), Keep(&y)]));
    let donor = elsewhere(|| launch(&add, &[Donate(&x), Keep(&y)]));
    assert_eq!([&reader, &donor].map(|run| run.done().wait_timeout(MOMENT)), [None, None]);
    gate.open();
    assert_eq!([&held, &reader, &donor].map(collectives::outcome), [-1.0, 9.0, 9.0].map(Ok));
}

#[test]
fn at_most_64_threads_drive_a_device_and_a_reset_reaches_them_all() {
    let mut gate = Gate::new(|_| ());
    let hold = gate.compile(1, HOLD);
    let runs: Vec<_> = (0..70).map(|_| elsewhere(|| queue(&hold, -1.0))).collect();
    assert!((0..64).all(|_| gate.next() == -1.0) && gate.is_quiet());
    thread::scope(|scope| {
        scope.spawn(|| hold.addressable_devices()[0].reset().unwrap());
        runs[64..].iter().for_each(|run| fails(collectives::outcome(run), ErrorKind::Cancelled, "cancelled"));
        gate.open();
    });
    assert!(runs.iter().all(|run| run.done().is_done()) && gate.is_quiet());
}

#[test]
fn runs_that_do_not_fit_side_by_side_take_turns() {
    let mut gate = Gate::new(|options| options.memory.limit = Some(Limit::Bytes(3 << 19)));
    let wide =
        format!("wide = f32[4,65536] broadcast(x), dimensions={{0}}\n{}", HOLD.replace("(x)", "(wide)"));
    let (wide, device) = (gate.compile(1, &wide), gate.client.devices()[0].clone());
    // Both are launched while the memory is free, and start when the infeed comes.
    let fed = launch(&compile(&gate.client, ADD_INFEED), &[Keep(&put(&device, -3.0))]);
    let runs = [(); 2].map(|()| elsewhere(|| launch(&wide, &[Keep(&fed.results()[0])])));
    device.infeed(&four(1.0)).unwrap();
    assert!(gate.next() == -2.0 && gate.is_quiet());
    gate.open();
    assert_eq!(runs.each_ref().map(collectives::outcome), [Ok(-2.0), Ok(-2.0)]);
}

#[test]
fn a_transfer_does_not_wait_for_another_threads() {
    let (device, data, (opened, promise)) = (setup().1, vec![7u8; 1 << 20], Event::pending());
    let (shape, hold) = (ArrayShape::new(ElementType::U8, [data.len()]), move || drop(opened.wait()));
    // SAFETY: `data` outlives the wait for the value.
    let held = unsafe { device.put_host(data.as_ptr(), &shape, None, HostRule::CopyLater, hold) }.unwrap();
    let other = elsewhere(|| device.put(&Literal::from_slice([data.len()], &data).unwrap()).unwrap());
    assert_eq!(other.ready().wait_timeout(LONG), Some(Ok(())));
    promise.set(Ok(()));
    assert!(held.to_raw_bytes().unwrap() == data);
}

#[test]
fn custom_calls_have_8_mib_of_stack_on_a_worker_and_in_the_pool() {
    let (client, device) = setup();
    client.calls().register_fn("hold", move |call| {
        let threads = Mutex::new(HashSet::new());
        while threads.lock().unwrap().len() < 2 {
            call.context().parallel.for_each(2, &|_| {
                let mut deep = [1u8; 8 << 20];
                std::hint::black_box(&mut deep);
                threads.lock().unwrap().insert(thread::current().id());
            });
        }
        call.result(0).map(|result| result.fill(2f32))
    });
    // Enough work that the run wakes the pool.
    let body =
        format!("wide = f32[4,262144] broadcast(x), dimensions={{0}}\n{}", HOLD.replace("(x)", "(wide)"));
    let deep = compile(&client, &collectives::replicated(1, 4, "", &body));
    assert_eq!(collectives::outcome(&launch(&deep, &[Keep(&put(&device, 0.0))])), Ok(2.0));
}
