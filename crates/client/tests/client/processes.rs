//! Clients that span processes. Most tests start themselves again under each MPI's `mpirun`, on loopback.

use crate::collectives::*;
use crate::*;
use phlox_client::shape::DeviceAssignment;
use phlox_client::{KeyValueStore, Node};
use std::collections::HashMap;
use std::process::Command;
use std::sync::{Condvar, Mutex};

fn is_rank() -> bool {
    std::env::var_os("PHLOX_TEST_RANK").is_some()
}

#[derive(Clone, Copy, Debug)]
enum Launcher {
    Mpich,
    OpenMpi,
}

impl Launcher {
    const BOTH: [Self; 2] = [Self::Mpich, Self::OpenMpi];

    /// Its names, since plain `mpirun` may be either, and the arguments that keep a job on this machine.
    fn command(self) -> ([&'static str; 2], &'static str) {
        match self {
            Self::Mpich => {
                (["mpirun.mpich", "mpiexec.hydra"], "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1")
            }
            Self::OpenMpi => (
                ["mpirun.openmpi", "mpirun"],
                "--allow-run-as-root --oversubscribe --bind-to none --host 127.0.0.1",
            ),
        }
    }
}

const SHARED_MEMORY: [(&str, &str); 4] = [
    ("UCX_TLS", "sm,self"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

/// Runs the calling test in each of `count` ranks, each with the `hidden` variables of the launcher's unset. It gives
/// whether the job succeeded and what it printed.
fn mpirun(launcher: Launcher, count: usize, hidden: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
    let ([name, other], arguments) = launcher.command();
    let start = |name: &str| {
        let mut command = Command::new(name);
        command.args(arguments.split(' ')).args(["-n", &count.to_string(), "env"]);
        command.args(hidden.iter().flat_map(|name| ["-u", name])).arg(std::env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", "--include-ignored", std::thread::current().name().unwrap()]);
        // Jobs that start at once would race to make and remove one folder.
        let folder = tempfile::tempdir().unwrap();
        command.env("TMPDIR", folder.path());
        command.env("PHLOX_TEST_RANK", "1").env("MPIEXEC_TIMEOUT", LONG.as_secs().to_string());
        command.envs(SHARED_MEMORY).envs(variables.iter().copied()).output()
    };
    let output = start(name).or_else(|_| start(other));
    let output = output.expect("these tests need MPICH and Open MPI, which `ci/setup --mpi` installs");
    let text = [output.stdout, output.stderr].concat();
    (output.status.success(), format!("under {launcher:?}: {}", String::from_utf8_lossy(&text)))
}

fn all_pass(launcher: Launcher, count: usize, hidden: &[&str], variables: &[(&str, &str)]) {
    let (succeeded, output) = mpirun(launcher, count, hidden, variables);
    assert!(
        succeeded && output.matches(" 1 passed").count() == count && !output.to_lowercase().contains("warn"),
        "{output}"
    );
}

/// Passes if `test` does in each of `count` ranks, and they exit cleanly.
fn on_ranks(count: usize, test: impl FnOnce(Node)) {
    on_ranks_with(count, &[], test);
}

fn on_ranks_with(count: usize, variables: &[(&str, &str)], test: impl FnOnce(Node)) {
    if is_rank() {
        return test(Node::mpi().unwrap());
    }
    Launcher::BOTH.into_iter().for_each(|launcher| all_pass(launcher, count, &[], variables));
}

fn joined(node: &Node, devices: usize) -> Client {
    client_with(|options| (options.node, options.devices) = (Some(node.clone()), devices))
}

#[derive(Default)]
struct Store(Mutex<HashMap<Vec<u8>, Vec<u8>>>, Condvar);

impl KeyValueStore for Store {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        assert!(self.0.lock().unwrap().insert(key.to_vec(), value.to_vec()).is_none(), "a key is put twice");
        self.1.notify_all();
        Ok(())
    }

    fn get(&self, key: &[u8], timeout: Duration) -> Result<Option<Vec<u8>>> {
        let woken = self.1.wait_timeout_while(self.0.lock().unwrap(), timeout, |map| !map.contains_key(key));
        Ok(woken.unwrap().0.get(key).cloned())
    }
}

on_both!(without_mpirun_all_but_collectives_between_processes_work);
fn without_mpirun_all_but_collectives_between_processes_work() {
    fails(Node::mpi(), ErrorKind::FailedPrecondition, "it was not started by `mpirun`");
    let (store, on_plugin) = (Arc::new(Store::default()), ON_PLUGIN.get());
    let process = |id: usize| {
        ON_PLUGIN.set(on_plugin);
        let node = Node::new(id as u32, 2, store.clone()).unwrap();
        assert_eq!(joined(&node, 1).devices().len(), 2);
        let client = joined(&node, 2 + id);
        let describe = |device: &Device| (device.id(), device.process_index(), device.is_addressable());
        let expected = [0, 0, 1, 1, 1].into_iter().enumerate().map(|(i, owner)| (i, owner, owner == id));
        assert!(client.devices().iter().map(describe).eq(expected) && client.process_index() == id);
        assert_eq!(client.local_device(1).unwrap().id(), 2 * id + 1);

        let (own, foreign) = (&client.addressable_devices()[0], &client.devices()[4 * (1 - id)]);
        let words = format!("belongs to process {}", 1 - id);
        invalid(foreign.put(&four(1.0)), &words);
        invalid(put(own, 1.0).copy_to(foreign), &words);
        invalid(foreign.memory_stats(), &words);

        assert_eq!(run(&compile(&client, &replicated(2, 4, "", SUM)), &[1.0, 2.0]), [Ok(3.0), Ok(3.0)]);
        let away =
            options(|options| options.assignment = DeviceAssignment::new(1, 1, vec![foreign.id()]).ok());
        if !on_plugin {
            let away = client.compile(&module(ADD), &away).unwrap();
            assert!(
                away.execute(&[], &ExecuteOptions::default()).unwrap().is_empty()
                    && away.memory_usage().is_ok()
            );
            invalid(away.run(&[]), "none of the devices of add belongs to this process");
        }
        let body = "i = u32[] replica-id()  f = f32[] convert(i)  ROOT y = $T broadcast(f), dimensions={}";
        let reversed =
            options(|options| options.assignment = DeviceAssignment::new(5, 1, vec![4, 3, 2, 1, 0]).ok());
        let numbers = client.compile(&module(&replicated(5, 4, "", body)), &reversed).unwrap();
        let expected = numbers.addressable_devices().iter().map(|device| Ok(4.0 - device.id() as f32));
        assert!(run(&numbers, &[0.0; 3]).into_iter().eq(expected));

        let refused = compile(&client, &replicated(5, 4, "", SUM)).execute_sharded(
            own,
            &[(&put(own, 1.0)).into()],
            &ExecuteOptions::default(),
        );
        let words = format!("run over MPI: process {id} cannot use MPI: it was not started by `mpirun`");
        fails(refused, ErrorKind::FailedPrecondition, &words);
    };
    std::thread::scope(|scope| (0..2).for_each(|id| _ = scope.spawn(move || process(id))));
}

#[test]
fn a_process_that_makes_no_client_is_named() {
    let node = Node::new(0, 2, Arc::new(Store::default())).ok();
    let options = client_options(|options| (options.node, options.collective_timeout) = (node, MOMENT));
    fails(Client::new(&options), ErrorKind::DeadlineExceeded, "process 1 made no client within 30ms");
}

on_both!(devices_of_three_processes_trade_arrays);
fn devices_of_three_processes_trade_arrays() {
    on_ranks(3, |node| {
        // The processes have 1, 2 and 1 devices, and the assignment mixes them.
        let (client, order) = (joined(&node, 1 + node.id() as usize % 2), vec![2, 0, 3, 1]);
        let mixed = options(|options| options.assignment = DeviceAssignment::new(4, 1, order.clone()).ok());
        for length in [4, 2000, LARGE] {
            let shift = "ROOT y = $T collective-permute(x), source_target_pairs={{0,1},{1,2},{2,3}}";
            let [sum, shift] = [SUM, shift]
                .map(|body| client.compile(&module(&replicated(4, length, "", body)), &mixed).unwrap());
            let place = |device: &Device| order.iter().position(|&id| id == device.id()).unwrap() as f32;
            let places: Vec<_> = sum.addressable_devices().iter().map(place).collect();
            let values = |step: f32| places.iter().map(|place| place + step).collect::<Vec<_>>();
            let both = |step: u8| {
                [&sum, &shift].map(|which| start(which, &values(step.into()), &ExecuteOptions::default()))
            };
            for (step, [sums, shifts]) in (0..5).map(|step| (f32::from(step), both(step))).collect::<Vec<_>>()
            {
                for ((sum, shift), &place) in sums.iter().zip(&shifts).zip(&places) {
                    assert_eq!(outcome(sum), Ok(6.0 + 4.0 * step));
                    assert_eq!(outcome(shift), Ok(if place == 0.0 { 0.0 } else { place - 1.0 + step }));
                }
            }
            let shares: Vec<_> = (0..places.len()).map(|i| share(&sum, i, 1.0, Some(9))).collect();
            assert!(shares.iter().all(|share| outcome(share) == Ok(4.0)));
        }
    });
}

/// Process 1 gets `length` bytes from process 0, after a run that fails while they are on their way.
fn send_bytes(node: Node, length: usize) {
    let client = joined(&node, 1);
    let text = format!(
        "HloModule send, replica_count=2
        ENTRY main {{ x = u8[{length}] parameter(0)  ROOT y = u8[{length}] collective-permute(x), source_target_pairs={{{{0,1}}}} }}"
    );
    let (send, mut bytes) = (compile(&client, &text), vec![0u8; length]);
    (0..length).step_by(4093).chain([length - 1]).for_each(|i| bytes[i] = (i % 251 + 1) as u8);
    let x = client.addressable_devices()[0].put_slice([length], &bytes).unwrap();
    drop(bytes);
    if node.id() == 0 {
        invalid(send.run(&[(&x).into()]), "device 1 failed: send takes 1 arguments");
    } else {
        std::thread::sleep(10 * MOMENT);
        invalid(send.run(&[]), "send takes 1 arguments");
    }
    let y = send.run(&[(&x).into()]).unwrap().remove(0);
    let [x, y] = [x, y].map(|buffer| buffer.external_reference().unwrap());
    assert!(node.id() == 0 || x.bytes().unwrap() == y.bytes().unwrap());
}

#[test]
fn a_part_may_take_several_messages() {
    on_ranks(2, |node| send_bytes(node, (64 << 20) + 5));
}

/// As between machines. A rank then needs the others' help to move a part, and to exit.
#[test]
fn parts_go_over_tcp_too() {
    let tcp = [
        ("UCX_TLS", "tcp"),
        ("UCX_NET_DEVICES", "lo"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ];
    on_ranks_with(2, &tcp, |node| send_bytes(node, 4 << 20));
}

#[test]
#[ignore = "it needs 9 GiB of memory"]
fn a_part_may_be_over_2_gib() {
    on_ranks(2, |node| send_bytes(node, (2 << 30) + 5));
}

#[test]
fn failures_pass_between_processes_and_later_runs_work() {
    on_ranks(2, |node| {
        let (client, id) = (joined(&node, 2), node.id() as usize);
        register_hook(&client);
        for length in [4, LARGE] {
            let sum = compile(&client, &replicated(4, length, "", HOOKED_SUM));
            for outcome in run(&sum, &[[1.0, 1.0], [1.0, -1.0]][id]) {
                fails(outcome, ErrorKind::Unimplemented, "custom call `hook`: it is negative");
            }

            let repeated = compile(&client, &repeated_sum(4, length, "{{0,2},{1,3}}"));
            assert_eq!(run(&repeated, &[1.0, 5.0]), [Ok(2.0), Ok(32.0)]);
            let uneven = run(&repeated, &[0.0, 1.0 + id as f32]).remove(1);
            if id == 1 {
                invalid(uneven, "device 1 ended its run without reaching this collective");
            }
            let endless = start(&repeated, &[1e30; 2], &ExecuteOptions::default());
            std::thread::sleep(MOMENT);
            endless.iter().take(id).for_each(Execution::cancel);
            endless.iter().for_each(|execution| fails(outcome(execution), ErrorKind::Cancelled, "cancelled"));

            let other = compile(&client, &replicated(4, length + 64 * id, "", SUM));
            run(&other, &[1.0; 2])
                .into_iter()
                .for_each(|outcome| invalid(outcome, "at different collectives"));
            let twice = format!("{}\n{}", SUM.replace("ROOT sum", "y"), SUM.replace("(x)", "(y)"));
            let other = compile(&client, &replicated(4, length, "", [SUM, &twice][id]));
            run(&other, &[1.0; 2])
                .into_iter()
                .for_each(|outcome| invalid(outcome, "differ in their collectives"));
            let crossed = [0, 1].map(|i| share(&sum, i, 1.0, Some(id as u32)));
            crossed
                .iter()
                .for_each(|share| invalid(outcome(share), "launched their runs in different orders"));
            assert_eq!(run(&sum, &[1.0, 2.0]), [Ok(6.0), Ok(6.0)]);
        }
    });
}

#[test]
fn a_process_that_is_late_or_has_exited_is_named() {
    on_ranks(2, |node| {
        let hasty = [Duration::from_secs(2), LONG][node.id() as usize];
        let client =
            client_with(|options| (options.node, options.collective_timeout) = (Some(node.clone()), hasty));
        let (sum, store) = (compile(&client, &replicated(2, LARGE, "", SUM)), node.store());
        if node.id() == 1 {
            assert_eq!(store.get(b"late", LONG), Ok(Some(vec![7; 100_000])));
        }
        fails(
            run(&sum, &[1.0]).remove(0),
            ErrorKind::DeadlineExceeded,
            "device 1 did not reach the collective",
        );
        if node.id() == 0 {
            store.put(b"late", &[7; 100_000]).unwrap();
            fails(store.get(b"never", LONG), ErrorKind::FailedPrecondition, "every other process has exited");
            fails(
                run(&sum, &[1.0]).remove(0),
                ErrorKind::FailedPrecondition,
                "the process of device 1 exited",
            );
        }
    });
}

#[test]
fn a_process_that_exits_finishes_the_runs_that_others_wait_for() {
    on_ranks(2, |node| {
        let repeated = compile(&joined(&node, 1), &repeated_sum(2, LARGE, "{}"));
        let [needed, _endless] =
            [20.0, 1e30].map(|trips| start(&repeated, &[trips], &ExecuteOptions::default()));
        assert!(node.id() == 1 || outcome(&needed[0]) == Ok(1048576.0));
    });
}

#[test]
fn a_rank_that_dies_ends_the_job() {
    if !is_rank() {
        for launcher in Launcher::BOTH {
            for how in ["signal", "panic"] {
                let (succeeded, output) = mpirun(launcher, 2, &[], &[("HOW", how)]);
                let timed_out = output.contains("TIMED OUT") || output.contains("time limit");
                assert!(!succeeded && output.contains("dying") && !timed_out, "{output}");
            }
        }
        return;
    }
    let node = Node::mpi().unwrap();
    let endless = compile(&joined(&node, 1), &repeated_sum(2, LARGE, "{}"));
    let execution = start(&endless, &[1e30], &ExecuteOptions::default()).remove(0);
    if node.id() == 0 {
        return drop(execution.wait());
    }
    std::thread::sleep(MOMENT);
    eprintln!("dying");
    assert_eq!(std::env::var("HOW").unwrap(), "signal");
    // SAFETY: it takes only a number.
    unsafe { libc::raise(libc::SIGKILL) };
}

fn is_refused() {
    fails(Node::mpi(), ErrorKind::FailedPrecondition, &std::env::var("WORDS").unwrap());
}

/// Without `PMI_FD`, MPICH cannot reach its launcher, and so acts as a build for another launcher does.
#[test]
fn a_library_that_would_leave_each_process_alone_is_an_error() {
    if is_rank() {
        return is_refused();
    }
    let words = "MPICH's `mpirun` started 2 processes, but the MPI library (MPICH";
    all_pass(Launcher::Mpich, 2, &["PMI_FD"], &[("WORDS", words)]);
    let words = "started at least 2 processes, but the MPI library (MPICH";
    all_pass(Launcher::Mpich, 2, &["PMI_FD", "PMI_SIZE"], &[("WORDS", words)]);
}

#[test]
fn a_library_that_does_not_suit_the_launcher_is_refused_by_name() {
    if is_rank() {
        return is_refused();
    }
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["mock.cc", "libmock.so"].map(|name| folder.path().join(name));
    let mock = r#"extern "C" int MPI_Get_library_version(char* text, int*) {
        __builtin_strcpy(text, "Other MPI v1.2, package: a mock");
        return 0;
    }"#;
    std::fs::write(&source, mock).unwrap();
    let built = Command::new("c++").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    for (launcher, file, words) in [
        (Launcher::Mpich, "libmpi.so.40", "the MPI library is Open MPI v"),
        (Launcher::OpenMpi, "libmpich.so.12", "Under Open MPI's `mpirun`, Phlox needs Open MPI"),
        (Launcher::Mpich, library.to_str().unwrap(), "the MPI library is Other MPI v1.2. Under"),
        (Launcher::Mpich, source.to_str().unwrap(), "cannot load MPI"),
    ] {
        all_pass(launcher, 2, &[], &[("PHLOX_MPI_LIBRARY", file), ("WORDS", words)]);
    }
}

/// Open MPI's launcher is a PMIx server like `srun --mpi=pmix`, once its own variables are hidden.
#[test]
fn any_pmix_launcher_will_do() {
    if is_rank() {
        return assert_eq!(joined(&Node::mpi().unwrap(), 1).devices().len(), 2);
    }
    all_pass(Launcher::OpenMpi, 2, &["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"], &[]);
}

#[test]
fn one_process_in_a_larger_allocation_works() {
    on_ranks_with(1, &[("SLURM_NTASKS", "4"), ("SLURM_PROCID", "0")], |node| {
        assert_eq!(
            run(&compile(&joined(&node, 2), &replicated(2, 4, "", SUM)), &[1.0, 2.0]),
            [Ok(3.0), Ok(3.0)]
        );
    });
}

#[test]
fn nodes_that_are_not_the_launchers_processes_are_an_error() {
    on_ranks(1, |_| {
        let store = Arc::new(Store::default());
        let process = |id| {
            let client = joined(&Node::new(id, 2, store.clone()).unwrap(), 1);
            let (sum, x) =
                (compile(&client, &replicated(2, 4, "", SUM)), put(&client.addressable_devices()[0], 1.0));
            fails(sum.run(&[(&x).into()]), ErrorKind::FailedPrecondition, "`mpirun` started 1");
        };
        std::thread::scope(|scope| (0..2).for_each(|id| _ = scope.spawn(move || process(id))));
    });
}
