//! Handlers that use the C interface as a compiled library would.

use crate::Threads;
use phlox_calls::ffi::{Foreign, UserData, register_type};
use phlox_calls::{Context, Registry, Site};
use phlox_pjrt_abi::ffi::*;
use phlox_shape::{Array, ElementType, ErrorKind, Shape};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

/// Calls a service, returns its error from the handler, and otherwise gives the arguments.
macro_rules! ask {
    ($frame:ident.$service:ident, $args:ident { $($fields:tt)+ }) => {{
        let mut args = $args { header: Header::of::<Frame>(), $($fields)+ };
        let error = ((*$frame.api).$service)(&raw mut args);
        if !error.is_null() {
            return error;
        }
        args
    }};
}

macro_rules! handlers {
    ($(fn $name:ident($frame:ident) $body:block)+) => {$(
        unsafe extern "C" fn $name(frame: *mut Frame) -> *mut Error {
            // SAFETY: the host follows the interface, and each test gives its handler the arrays it expects.
            unsafe {
                let $frame = &mut *frame;
                if $frame.header.extension.is_null() $body
            }
            null_mut()
        }
    )+};
}

static STATE_TYPE: AtomicI64 = AtomicI64::new(0);
static FREED: AtomicI64 = AtomicI64::new(0);

unsafe extern "C" fn free_state(state: *mut c_void) {
    // SAFETY: `make_state` boxed it.
    FREED.fetch_add(*unsafe { Box::from_raw(state.cast::<i64>()) }, SeqCst);
}

/// The API, the future, and where to write 7. With nowhere to write, it fails.
type Job = (*const Api, *const c_void, *mut i64);

unsafe extern "C" fn finish(job: *mut c_void) {
    std::thread::sleep(std::time::Duration::from_millis(5));
    // SAFETY: `later` boxed it, and the host waits for the future.
    unsafe {
        let ((api, future, result), header) = (*Box::from_raw(job.cast::<Job>()), Header::of::<Frame>());
        if result.is_null() {
            let error = ((*api).create_error)(&mut CreateErrorArgs {
                header,
                message: c"too late".as_ptr(),
                code: 4,
            });
            ((*api).fail_future)(&mut FailFutureArgs { header, future, error });
        } else {
            *result = 7;
            ((*api).complete_future)(&mut FutureArgs { header, future });
        }
    }
}

handlers! {
    // Writes what it can see, after the token that is its first result.
    fn report(frame) {
        let (x, out) = (&**frame.operands.buffers.add(1), &**frame.results.buffers.add(1));
        let value = |all: &Attributes, i| *all.values.add(i);
        let (text, inner) = (&*value(&frame.attributes, 0).cast::<Bytes>(), &*value(&frame.attributes, 1).cast());
        let (list, number) = (&*value(inner, 0).cast::<self::List>(), &*value(inner, 1).cast::<Scalar>());
        let memory = ask!(frame.allocate, AllocateArgs { context: frame.context, bytes: 8, alignment: 4096, data: null_mut() });
        ask!(frame.free, FreeArgs { context: frame.context, bytes: 8, data: memory.data });
        let seen = [
            (**frame.operands.buffers).ty.into(),
            x.ty.into(),
            *x.dims,
            (*x.data.cast::<i16>().add(1)).into(),
            text.len as i64,
            (*list.data.cast::<i32>().add(list.len - 1)).into(),
            *number.value.cast(),
            memory.data.addr() as i64 % 4096,
            ask!(frame.run_id, Query { context: frame.context, answer: 0 }).answer,
            ask!(frame.device, Query { context: frame.context, answer: 0 }).answer.into(),
            *ask!(frame.user_data, UserDataArgs { context: frame.context, id: &5, data: null_mut() }).data.cast(),
        ];
        out.data.cast::<[i64; 11]>().write(seen);
    }

    fn make_state(frame) {
        let state = Box::into_raw(Box::new(10i64.pow(frame.stage as u32))).cast();
        ask!(frame.set_state, StateArgs { context: frame.context, stage: frame.stage, id: STATE_TYPE.as_ptr(), state });
    }

    fn add_states(frame) {
        let mut sum = 0;
        for stage in 0..3 {
            let args = ask!(frame.state, StateArgs { context: frame.context, stage, id: STATE_TYPE.as_ptr(), state: null_mut() });
            sum += *args.state.cast::<i64>();
        }
        *(**frame.results.buffers).data.cast() = sum;
    }

    fn broken(frame) {
        let mut error = CreateErrorArgs { header: Header::of::<Frame>(), message: c"my bug".as_ptr(), code: 13 };
        frame.future = ask!(frame.create_future, FutureArgs { future: null() }).future;
        ask!(frame.fail_future, FailFutureArgs { future: frame.future, error: ((*frame.api).create_error)(&mut error) });
    }

    fn later(frame) {
        frame.future = ask!(frame.create_future, FutureArgs { future: null() }).future;
        let result = if frame.attributes.count == 0 { (**frame.results.buffers).data.cast() } else { null_mut() };
        let data = Box::into_raw(Box::<Job>::new((frame.api, frame.future, result))).cast();
        ask!(frame.schedule, ScheduleArgs { context: frame.context, task: finish, data });
    }
}

type List = phlox_pjrt_abi::ffi::Array;

fn registry(handler: Handler, stages: Option<Handler>) -> Registry {
    let registry = Registry::new();
    // SAFETY: the handlers above follow the interface.
    registry.register("f", unsafe { Foreign::new(handler).with_stages(stages, stages, stages) });
    registry
}

fn scalar_site(config: &str) -> Site {
    Site::new("f", Vec::new(), Shape::scalar(ElementType::S64)).with_config(config.into(), 4)
}

#[test]
fn a_handler_sees_its_arrays_attributes_and_run() {
    let x = Array::from_slice([2], &[8i16, 9]).unwrap();
    let result = Shape::tuple([Shape::Token, Shape::array(ElementType::S64, [11])]);
    let site = Site::new("f", vec![Shape::Token, x.shape().clone().into()], result)
        .with_config(b"{z = {n = -4, list = array<i32: 1, 6>}, a = \"abc\"}".to_vec(), 4);
    let (mut data, mut object, mut context) = (UserData::default(), 42i64, Context::default());
    let run = |context| registry(report, None).evaluate(&site, std::slice::from_ref(&x), &[], context);
    assert_eq!(
        run(context).unwrap_err().message(),
        "custom call `f`: the execution has no user data of type 5"
    );
    // SAFETY: the object outlives the call.
    unsafe { data.insert(5, (&raw mut object).cast()).unwrap() };
    (context.run_id, context.device) = (77, 3);
    context.user_data = Some(&data);
    assert_eq!(run(context).unwrap()[0].to_vec(), Ok(vec![17i64, 3, 2, 9, 3, 6, -4, 0, 77, 3, 42]));
}

#[test]
fn each_stage_keeps_state_which_is_freed_once() {
    // SAFETY: the deleter matches `make_state`.
    let declare = |id| unsafe { register_type("counter", id, Some(free_state)) };
    let run = |stages| registry(add_states, stages).evaluate(&scalar_site(""), &[], &[], Context::default());
    STATE_TYPE.store(declare(None).unwrap(), SeqCst);
    assert!(declare(None) == Ok(STATE_TYPE.load(SeqCst)) && declare(Some(1)).is_err());
    assert_eq!((run(Some(make_state)), FREED.load(SeqCst)), (Ok(vec![Array::scalar(111i64)]), 111));
    assert_eq!(run(None).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_call_waits_for_its_future() {
    let run = |config| registry(later, None).evaluate(&scalar_site(config), &[], &[], Threads(2).context());
    assert_eq!(run(""), Ok(vec![Array::scalar(7i64)]));
    let error = run("{fail = true}").unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::DeadlineExceeded, "custom call `f`: too late"));
}

#[test]
fn a_handlers_internal_error_is_no_bug_in_phlox() {
    let error = registry(broken, None).evaluate(&scalar_site(""), &[], &[], Context::default()).unwrap_err();
    assert_eq!(error.to_string(), "custom call `f`: my bug");
}
