//! The functions of executables, loaded or not.

use super::buffer::ElementType;
use super::client::Program;
use super::{Buffer, Bytes, Context, Device, Event, Executable, Lent, Loaded, NamedValue, Span};
use std::ffi::c_void;

structs! {
    /// Frees an executable.
    Of { executable: *mut Executable }
    /// Gives its name or its fingerprint.
    Text { executable: *mut Executable => text: Bytes }
    /// Gives its number of replicas, partitions, results or bytes of code.
    Count { executable: *mut Executable => count: usize }
    /// Gives estimates of its cost.
    Cost { executable: *mut Executable => count: usize, properties: *const NamedValue }
    /// Gives a string for each parameter or result: a memory kind, or an `OpSharding`.
    Strings { executable: *mut Executable => count: usize, strings: *const *const u8, lengths: *const usize }
    /// Gives the type of each result.
    OutputTypes { executable: *mut Executable => types: Span<ElementType> }
    /// Gives the dimensions of all results in turn, and the rank of each.
    OutputDims { executable: *mut Executable => count: usize, dims: *const i64, ranks: *const usize }
    /// Writes the compiled module to `program`. If that has no address for the code, it only sets the size.
    OptimizedProgram { executable: *mut Executable, program: *mut Program }
    /// Serialises it, or its compile options.
    Serialize { executable: *mut Executable => bytes: Lent<u8> }
    /// Gives the memory that it needs. `host` has the first five figures for the host's memory.
    MemoryStats {
        executable: *mut Executable
        => code: i64, arguments: i64, outputs: i64, aliased: i64, temporary: i64, host: [i64; 5], peak: i64,
        total: i64, total_allocated: i64, indefinite: i64, peak_heap: i64
    }
    /// Frees or deletes a loaded executable.
    OfLoaded { loaded: *mut Loaded }
    /// Gives a new handle on its executable.
    GetExecutable { loaded: *mut Loaded => executable: *mut Executable }
    /// Asks whether it is deleted.
    IsDeleted { loaded: *mut Loaded => deleted: bool }
    /// Gives its fingerprint.
    LoadedFingerprint { loaded: *mut Loaded => text: Bytes }
    /// Lists its addressable devices.
    Devices { loaded: *mut Loaded => devices: Span<*mut Device> }
    /// Gives the replica and the partition of each of those.
    Places { loaded: *mut Loaded => places: Span<[i32; 2]> }
    /// Gives its `DeviceAssignmentProto`, or no bytes if it is portable.
    Assignment { loaded: *mut Loaded => bytes: Lent<u8> }
    /// How to execute. `kept` numbers the arguments that must not be donated, and `custom` is for FFI handlers.
    Options {
        send_callbacks: *const c_void, recv_callbacks: *const c_void, sends: usize, recvs: usize,
        launch_id: i32, kept: Span<i64>, context: *mut Context, call_location: *const u8, tasks: usize,
        task_ids: *const i32, incarnation_ids: *const i64, multi_slice: *const c_void, row_major_callbacks: u8,
        output_callbacks: Span<u8>, custom: Span<NamedValue>
    }
    /// Launches it. `arguments`, `results` and `done`, which may be null, have an entry for each device.
    /// If `device` is given, only that one runs.
    Execute {
        loaded: *mut Loaded, options: *const Options, arguments: Span<*const *mut Buffer>, argument_count: usize,
        results: *const *mut *mut Buffer, done: *mut *mut Event, device: *mut Device
    }
}
