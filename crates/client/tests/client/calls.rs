//! CPU only: a plugin knows only its own custom calls.

use crate::*;
use phlox_client::Argument::{Donate, Keep};
use phlox_client::calls::{Call, Handler, Site};
use phlox_client::shape::Error;
use std::sync::{Barrier, Mutex};

fn calling(target: &str, attributes: &str) -> Module {
    module(&format!(
        "ENTRY main {{ x = f32[4] parameter(0)  ROOT y = f32[4] custom-call(x), custom_call_target=\"{target}\"{attributes} }}"
    ))
}

fn build(client: &Client, target: &str, attributes: &str) -> Result<Executable> {
    client.compile(&calling(target, attributes), &CompileOptions::default())
}

#[test]
fn a_target_prepares_once_and_gets_typed_arrays_and_threads() {
    let (client, device) = setup();
    let loads = Arc::new(AtomicUsize::new(0));
    let counted = loads.clone();
    client.calls().register("scale", move |site: &Site| {
        counted.fetch_add(1, Ordering::SeqCst);
        let factor: f32 = String::from_utf8_lossy(site.backend_config())
            .parse()
            .map_err(|_| Error::invalid("no factor"))?;
        Ok(Arc::new(move |call: &mut Call| {
            let (x, y) = (call.operand::<f32>(0)?, Mutex::new(call.result::<f32>(0)?));
            call.context().parallel.for_each(x.len(), &|i| y.lock().unwrap()[i] = factor * x[i]);
            Ok(())
        }) as Arc<dyn Handler>)
    });
    let (scale, x) = (build(&client, "scale", ", backend_config=\"2.5\"").unwrap(), put(&device, 2.0));
    assert_eq!([(); 2].map(|()| get(&scale.run(&[Keep(&x)]).unwrap()[0])), [5.0; 2]);
    assert_eq!(loads.load(Ordering::SeqCst), 1);
    invalid(build(&client, "scale", ""), "instruction y (custom-call): custom call `scale`: no factor");
}

#[test]
fn a_bound_name_replaces_a_routine_that_would_be_generated() {
    let (client, device) = setup();
    client.calls().register_fn("lapack_sgeqrf_ffi", |call| call.result(0).map(|result| result.fill(7f32)));
    let text = "ENTRY main { x = f32[4] parameter(0)  a = f32[2,2] reshape(x)
        qr = (f32[2,2], f32[2]) custom-call(a), custom_call_target=\"lapack_sgeqrf_ffi\"
        r = f32[2,2] get-tuple-element(qr), index=0  ROOT y = f32[4] reshape(r) }";
    let factor = client.compile(&module(text), &CompileOptions::default()).unwrap();
    assert_eq!(get(&factor.run(&[Keep(&put(&device, 2.0))]).unwrap()[0]), 7.0);
}

#[test]
fn the_lowest_limit_on_threads_holds() {
    let (client, device) = setup();
    client.calls().register_fn("count", |call| {
        call.result::<f32>(0)?.fill(call.context().parallel.threads() as f32);
        Ok(())
    });
    let (plain, x) = (build(&client, "count", "").unwrap(), put(&device, 0.0));
    let limited =
        |threads| client.compile(plain.module(), &options(|options| options.threads = Some(threads)));
    let count = |executable: &Executable, threads| {
        let mut options = ExecuteOptions::default();
        options.threads = threads;
        executable.execute(&[&[Keep(&x)]], &options).map(|runs| get(&runs[0].results()[0]))
    };
    let saved = phlox_client::SavedExecutable::read(&limited(1).unwrap().serialize().unwrap()).unwrap();
    let (one, all) = (client.load(&saved).unwrap(), count(&plain, None));
    assert_eq!(
        [count(&plain, Some(1)), count(&one, None), count(&one, Some(2))],
        [Ok(1.0), Ok(1.0), Ok(1.0)]
    );
    assert_eq!(count(&limited(99).unwrap(), Some(99)), all);
    assert_eq!(one.fingerprint(), plain.fingerprint());
    invalid(limited(0), "at least one thread");
    invalid(count(&plain, Some(0)), "at least one thread");
}

#[test]
fn errors_and_panics_name_the_callers_own_line() {
    let (client, device) = setup();
    fails(
        build(&client, "missing", ""),
        ErrorKind::NotFound,
        "instruction y (custom-call): custom call `missing`: no function",
    );
    client.calls().register_fn("fussy", |call| match call.operand::<f32>(0)?[0] {
        0.0 => Err(Error::unimplemented("zero")),
        other => panic!("found {other}"),
    });
    for line in [10, 20] {
        let fussy =
            build(&client, "fussy", &format!(", metadata={{source_file=\"model.py\" source_line={line}}}"))
                .unwrap();
        let run = |value| launch(&fussy, &[Keep(&put(&device, value))]).wait();
        fails(run(0.0), ErrorKind::Unimplemented, &format!("at model.py:{line}: custom call `fussy`: zero"));
        fails(run(1.0), ErrorKind::Unknown, "custom call `fussy`: panicked: found 1");
    }
    assert_eq!((client.cache_stats().hits, in_use(&device)), (1, 0));
}

#[test]
fn a_callback_can_use_its_own_device() {
    let (client, device) = setup();
    let (add, x) = (compile(&client, ADD_IN_PLACE), Arc::new(put(&device, 1.0)));
    client.calls().register_fn("nested", move |call| {
        let x: &Buffer = call.context().user_data.and_then(|data| data.downcast_ref()).unwrap();
        // The outer execution is still reading `x`, and is at the head of the queue.
        let ten = put(x.device(), 10.0);
        let first = add.execute_sharded(x.device(), &[Donate(x), Keep(&ten)], &dispatch(Dispatch::Queued))?;
        let second = launch(&add, &[Keep(&first.results()[0]), Keep(&ten)]);
        let (sum, operand) = (get(&second.results()[0]), call.operand::<f32>(0)?[0]);
        call.result(0).map(|result| result.fill(sum + operand))
    });
    let (outer, mut options) =
        (build(&client, "nested", ", custom_call_has_side_effect=true").unwrap(), ExecuteOptions::default());
    options.user_data = Some(x.clone());
    let execution = outer.execute_sharded(&device, &[Keep(&x)], &options).unwrap();
    assert_eq!((execution.done().wait_timeout(LONG), get(&execution.results()[0])), (Some(Ok(())), 22.0));
}

#[test]
fn the_devices_of_a_run_are_live_at_once_and_share_its_id() {
    let (client, barrier) =
        (client_with(|options| (options.devices, options.threads) = (3, Some(1))), Barrier::new(3));
    client.calls().register_fn("meet", move |call| {
        barrier.wait();
        let id = call.context().run_id % 1000;
        call.result(0).map(|result| result.fill(id as f32))
    });
    let meet = calling("meet", ", custom_call_has_side_effect=true");
    let meet = client.compile(&meet, &options(|options| options.replicas = Some(3))).unwrap();
    let buffers: Vec<_> = client.devices().iter().map(|device| put(device, 0.0)).collect();
    let ids = |executions: Vec<Execution>| {
        executions.iter().map(|execution| get(&execution.results()[0])).collect::<Vec<_>>()
    };

    let lists = [&[Keep(&buffers[0])][..], &[Keep(&buffers[1])], &[Keep(&buffers[2])]];
    let [first, second] = [Dispatch::Automatic, Dispatch::Inline]
        .map(|choice| ids(meet.execute(&lists, &dispatch(choice)).unwrap()));
    assert!(first == [first[0]; 3] && second == [second[0]; 3] && first != second);

    let mut options = ExecuteOptions::default();
    options.launch_id = Some(77);
    assert_eq!(
        ids(buffers
            .iter()
            .map(|x| meet.execute_sharded(x.device(), &[Keep(x)], &options).unwrap())
            .collect()),
        [77.0; 3]
    );
}
