//! The client under a global allocator that gives no more than it must: bytes at odd addresses, and not zeroed.

use phlox_client::calls::Call;
use phlox_client::memory::{Memory, MemoryOptions, Purpose, Strategy};
use phlox_client::shape::Result;
use phlox_client::{Client, ClientOptions, CompileOptions, SavedExecutable};
use std::alloc::{GlobalAlloc, Layout, System};

struct Grudging;

#[global_allocator]
static ALLOCATOR: Grudging = Grudging;

fn widened(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + layout.align(), 2 * layout.align()).unwrap()
}

// SAFETY: each block is the end of a larger one of the system's, and starts at an odd multiple of its alignment.
unsafe impl GlobalAlloc for Grudging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0, and the writes are within the block.
        unsafe {
            let start = System.alloc(widened(layout));
            if start.is_null() {
                return start;
            }
            start.write_bytes(0xa5, widened(layout).size());
            start.add(layout.align())
        }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: this undoes `alloc`.
        unsafe { System.dealloc(address.sub(layout.align()), widened(layout)) }
    }
}

fn add(call: &mut Call) -> Result<()> {
    assert!(call.addresses().0.iter().all(|address| address.addr().is_multiple_of(16)));
    let (x, y) = (call.operand::<f64>(0)?, call.operand::<f64>(1)?);
    call.result::<f64>(0)?.iter_mut().zip(x.iter().zip(y)).for_each(|(sum, (x, y))| *sum = x + y);
    Ok(())
}

#[test]
fn constants_are_aligned_when_compiled_and_when_loaded() -> Result<()> {
    let module = r#"HloModule constants
    less { a = f64[] parameter(0)  b = f64[] parameter(1)  c = f64[] parameter(2)  d = f64[] parameter(3)
        ROOT l = pred[] compare(c, d), direction=LT }
    ENTRY main {
        x = f64[4] parameter(0)
        keys = f64[4] constant({30, 10, 40, 20})
        none = f64[0] constant({})
        both = (f64[4], f64[4]) sort(x, keys), dimensions={0}, to_apply=less
        sorted = f64[4] get-tuple-element(both), index=0
        ROOT y = f64[4] custom-call(sorted, keys, none), custom_call_target="add"
    }"#;
    let client = Client::new(&ClientOptions::default())?;
    client.calls().register_fn("add", add);
    let compiled = client.compile(&module.parse()?, &CompileOptions::default())?;
    let loaded = client.load(&SavedExecutable::read(&compiled.serialize()?)?)?;
    let x = client.devices()[0].put_slice([4], &[1.0, 2.0, 3.0, 4.0])?;
    for executable in [compiled, loaded] {
        assert_eq!(executable.run(&[(&x).into()])?[0].to_vec::<f64>()?, [32.0, 14.0, 41.0, 23.0]);
    }
    Ok(())
}

#[test]
fn device_memory_is_initialised() -> Result<()> {
    for strategy in [Strategy::Pool, Strategy::System] {
        let mut options = MemoryOptions::default();
        options.strategy = strategy;
        for bytes in [1, 5000, 100_000] {
            let block = Memory::new(&options)?.allocate(Purpose::Temporary(bytes))?;
            // SAFETY: the block has this size, and is initialised.
            let contents = unsafe { std::slice::from_raw_parts(block.as_ptr(), bytes) };
            assert!(contents.iter().all(|&byte| byte == 0));
        }
    }
    Ok(())
}
