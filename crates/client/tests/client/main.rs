//! The client, through its public API.

/// Makes a function two tests: one on the CPU's client, and one on a plugin's, through `libphlox_pjrt.so`.
macro_rules! on_both {
    ($test:ident) => {
        mod $test {
            #[test]
            fn cpu() {
                super::$test()
            }

            #[test]
            fn plugin() {
                crate::ON_PLUGIN.set(true);
                super::$test()
            }
        }
    };
}

mod buffers;
mod building;
mod caching;
mod calls;
mod collectives;
mod devices;
mod donation;
mod dynamic;
mod events;
mod executables;
mod feeds;
mod functions;
#[cfg(target_os = "linux")]
mod hardening;
mod memory;
mod mocks;
mod packed;
mod plugins;
mod portable;
mod processes;
mod saved;
mod shardings;
mod stress;
mod threads;
mod weights;

use phlox_client::hlo::Module;
use phlox_client::shape::{ErrorKind, Literal, Result};
use phlox_client::{Attribute, Plugin, PluginOptions};
use phlox_client::{
    Buffer, Client, ClientOptions, CompileOptions, Device, Dispatch, Executable, ExecuteOptions, Execution,
};
use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Long enough that only a hang runs out of it.
const LONG: Duration = Duration::from_secs(120);
/// How long to watch for something that must not happen.
const MOMENT: Duration = Duration::from_millis(30);

const ADD: &str = "HloModule add
ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] parameter(1)
  ROOT sum = f32[4] add(x, y)
}";

const ADD_IN_PLACE: &str = "HloModule accumulate, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] parameter(1)
  ROOT sum = f32[4] add(x, y)
}";

/// Adds the next infeed to its argument, and so stays pending for as long as a test likes.
const ADD_INFEED: &str = "HloModule fed
ENTRY main {
  x = f32[4] parameter(0)
  start = token[] after-all()
  fed = (f32[4], token[]) infeed(start)
  y = f32[4] get-tuple-element(fed), index=0
  ROOT sum = f32[4] add(x, y)
}";

thread_local!(static ON_PLUGIN: Cell<bool> = const { Cell::new(false) });

/// Cargo builds it beside the tests, as one of their dependencies.
fn library() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .with_file_name("libphlox_pjrt")
        .with_extension(std::env::consts::DLL_EXTENSION)
}

fn client_with(change: impl FnOnce(&mut ClientOptions)) -> Client {
    if ON_PLUGIN.get() { plugin_with(change) } else { Client::new(&client_options(change)).unwrap() }
}

fn plugin_with(change: impl FnOnce(&mut ClientOptions)) -> Client {
    let (cpu, mut options) = (client_options(change), PluginOptions::default());
    let limit = cpu.memory.limit.map(|limit| limit.bytes().unwrap());
    for (name, value) in
        [("cpu_device_count", Some(cpu.devices)), ("threads", cpu.threads), ("memory_limit", limit)]
    {
        options.named.extend(value.map(|value| (name.into(), Attribute::Integer(value as i64))));
    }
    let timeout = Attribute::Text(cpu.collective_timeout.as_secs_f64().to_string());
    options.named.insert("collective_timeout".into(), timeout);
    (options.synchronous, options.cache, options.node) = (cpu.synchronous, cpu.cache, cpu.node);
    Plugin::load(library()).unwrap().client(&options).unwrap()
}

fn client_options(change: impl FnOnce(&mut ClientOptions)) -> ClientOptions {
    let mut options = ClientOptions::default();
    (options.threads, options.cache.folder) = (Some(2), None);
    change(&mut options);
    options
}

fn setup() -> (Client, Device) {
    let client = client_with(|_| ());
    let device = client.devices()[0].clone();
    (client, device)
}

fn module(text: &str) -> Module {
    text.parse().unwrap()
}

fn options(change: impl FnOnce(&mut CompileOptions)) -> CompileOptions {
    let mut options = CompileOptions::default();
    change(&mut options);
    options
}

fn compile(client: &Client, text: &str) -> Executable {
    client.compile(&module(text), &CompileOptions::default()).unwrap()
}

fn dispatch(dispatch: Dispatch) -> ExecuteOptions {
    let mut options = ExecuteOptions::default();
    options.dispatch = dispatch;
    options
}

fn launch(executable: &Executable, arguments: &[phlox_client::Argument]) -> Execution {
    executable.execute(&[arguments], &ExecuteOptions::default()).unwrap().remove(0)
}

fn four(value: f32) -> Literal {
    Literal::from_slice([4], &[value; 4]).unwrap()
}

fn put(device: &Device, value: f32) -> Buffer {
    device.put(&four(value)).unwrap()
}

/// The value of all of a buffer's elements.
fn get(buffer: &Buffer) -> f32 {
    let values = buffer.to_vec::<f32>().unwrap();
    assert!(values.iter().all(|&value| value == values[0]), "{values:?}");
    values[0]
}

fn in_use(device: &Device) -> usize {
    device.memory_stats().unwrap().bytes_in_use
}

/// A callback, and the number of times that it has run.
fn counter() -> (impl FnOnce() + Send + 'static, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let shared = count.clone();
    (move || _ = shared.fetch_add(1, Ordering::SeqCst), move || count.load(Ordering::SeqCst))
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error with `{words}`") };
    assert!(
        error.kind() == kind && error.message().contains(words),
        "expected {kind:?} with `{words}`, found {error:?}"
    );
}

#[track_caller]
fn invalid<T>(result: Result<T>, words: &str) {
    fails(result, ErrorKind::InvalidArgument, words);
}
