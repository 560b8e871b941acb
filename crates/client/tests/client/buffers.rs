use crate::*;
use phlox_client::HostRule;
use phlox_client::shape::{Array, ArrayShape, ElementType, Layout};

#[repr(align(64))]
struct Aligned([f32; 8]);

static HOST: Aligned = Aligned([0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);

fn f32s(dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ElementType::F32, dims)
}

/// A buffer from `HOST`, starting at one of its elements.
fn from_host(
    device: &Device,
    start: usize,
    shape: &ArrayShape,
    strides: &[isize],
    rule: HostRule,
) -> (Result<Buffer>, impl Fn() -> usize + use<>) {
    let (done, count) = counter();
    // SAFETY: the tests' strides stay within `HOST`, which never changes.
    (unsafe { device.put_host(HOST.0.as_ptr().add(start).cast(), shape, Some(strides), rule, done) }, count)
}

on_both!(every_type_and_size_comes_back);
fn every_type_and_size_comes_back() {
    let device = setup().1;
    for &ty in ElementType::ALL {
        for dims in [&[][..], &[0, 3], &[2, 3], &[110_000 / ty.bytes()]] {
            let literal = Literal::from(
                Array::from_fn(ty, dims, |i| (i as u128 + 1) * 0x0123_4567_89ab_cdef_0f1e).unwrap(),
            );
            let buffer = device.put(&literal).unwrap();
            assert_eq!(buffer.size_on_device(), Ok(literal.shape().bytes()));
            assert!(buffer.to_literal().unwrap() == literal, "{ty} {dims:?}");
        }
    }
    invalid(device.put(&Literal::Tuple(vec![])), "put_leaves");
    invalid(device.put_slice([3], &[1f32]), "f32[3] takes 12 bytes, not 4");
    assert_eq!(device.uninitialized(&f32s(&[2, 5])).unwrap().to_vec::<f32>().unwrap().len(), 10);
}

on_both!(reads_any_strides_into_any_order);
fn reads_any_strides_into_any_order() {
    let device = setup().1;
    let cases = [
        (0, [4, 8], [0, 2, 4, 1, 3, 5]),
        (7, [-16, -4], [7, 6, 5, 3, 2, 1]),
        (2, [0, 8], [2, 4, 6, 2, 4, 6]),
    ];
    for (start, strides, expected) in cases {
        for shape in [f32s(&[2, 3]), f32s(&[2, 3]).with_layout(Layout::new([0, 1]))] {
            let buffer = from_host(&device, start, &shape, &strides, HostRule::CopyNow).0.unwrap();
            assert_eq!(
                (buffer.shape(), buffer.to_vec().unwrap()),
                (&shape, expected.map(|n| n as f32).to_vec())
            );
        }
    }
    let (refused, done) = from_host(&device, 0, &f32s(&[2, 3]), &[4], HostRule::Borrow);
    invalid(refused, "needs 2 strides, not 1");
    assert_eq!(done(), 1);
}

/// CPU only: a plugin decides what it borrows.
#[test]
fn borrows_only_aligned_dense_memory_and_only_when_asked() {
    let device = setup().1;
    let cases = [
        (0, 4, HostRule::Borrow, true),
        (1, 4, HostRule::Borrow, false),
        (0, 8, HostRule::Borrow, false),
        (0, 4, HostRule::CopyLater, false),
    ];
    for (start, stride, rule, borrows) in cases {
        let (buffer, done) = from_host(&device, start, &f32s(&[4]), &[stride], rule);
        let buffer = buffer.unwrap();
        let is_host =
            buffer.external_reference().unwrap().as_ptr().cast_const() == HOST.0[start..].as_ptr().cast();
        assert_eq!((is_host, done() == 0, in_use(&device) == 0), (borrows, borrows, borrows));
        drop(buffer);
        assert_eq!(done(), 1);
    }
}

/// CPU only: a plugin decides which thread copies.
#[test]
fn only_large_copies_go_to_the_background() {
    let device = setup().1;
    for (bytes, rule, is_inline) in [
        (90 << 10, HostRule::CopyLater, true),
        (1 << 20, HostRule::CopyLater, false),
        (1 << 20, HostRule::CopyNow, true),
    ] {
        let (data, (sender, threads)) = (vec![7u8; bytes], std::sync::mpsc::channel());
        let done = move || sender.send(std::thread::current().id()).unwrap();
        // SAFETY: `data` outlives the wait for `done`.
        let buffer = unsafe {
            device.put_host(data.as_ptr(), &ArrayShape::new(ElementType::U8, [bytes]), None, rule, done)
        }
        .unwrap();
        assert_eq!(threads.recv().unwrap() == std::thread::current().id(), is_inline);
        assert!(buffer.to_raw_bytes().unwrap() == data);
    }
}

/// CPU only: it holds a run back with an infeed.
#[test]
fn a_view_is_released_after_its_last_use() {
    let ((client, device), (release, released)) = (setup(), counter());
    // SAFETY: `HOST` holds four elements from the second on, and never changes.
    let view = unsafe { device.view(HOST.0[1..].as_ptr().cast(), &f32s(&[4]), release) }.unwrap();
    let execution = launch(&compile(&client, ADD_INFEED), &[(&view).into()]);
    view.delete();
    assert!(view.is_deleted() && released() == 0);
    invalid(view.to_literal(), "it was deleted");
    invalid(view.ready().wait(), "it was deleted");
    device.infeed(&four(10.0)).unwrap();
    assert_eq!(
        (execution.wait().unwrap()[0].to_vec().unwrap(), released()),
        (vec![11f32, 12.0, 13.0, 14.0], 1)
    );
    // SAFETY: the address is refused before it is read.
    invalid(
        unsafe { device.view(HOST.0.as_ptr().cast::<u8>().add(1), &f32s(&[4]), || ()) },
        "aligned to 4 bytes",
    );
}

on_both!(copies_to_the_host_in_any_layout_or_raw);
fn copies_to_the_host_in_any_layout_or_raw() {
    let shape = ArrayShape::new(ElementType::U8, [2, 3]).with_layout(Layout::new([0, 1]));
    let buffer = setup().1.put_bytes(&shape, &[1, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(buffer.to_raw_bytes().unwrap(), [1, 4, 2, 5, 3, 6]);
    let copy = |capacity, layout| {
        let mut host = vec![9u8; capacity];
        // SAFETY: `host` has this capacity, and outlives the wait.
        unsafe { buffer.copy_to_host(host.as_mut_ptr(), capacity, layout) }?.wait().map(|()| host)
    };
    let mut tiled = Layout::row_major(2);
    tiled.tiles = vec![vec![2, 2]];
    assert_eq!(copy(7, None).unwrap(), [1, 2, 3, 4, 5, 6, 9]);
    assert_eq!(copy(8, Some(&tiled)).unwrap(), [1, 2, 4, 5, 3, 0, 6, 0]);
    invalid(copy(6, Some(&tiled)), "takes 8 bytes, but the destination has 6");

    let mut part = [0; 2];
    // SAFETY: `part` has two bytes, and outlives the wait.
    let mut copy = |offset| unsafe { buffer.copy_raw_to_host(offset, part.as_mut_ptr(), 2) }?.wait();
    invalid(copy(5), "has 6 bytes, so not 2 from offset 5");
    assert_eq!((copy(3), part), (Ok(()), [5, 3]));
}

on_both!(copies_between_devices_and_clients);
fn copies_between_devices_and_clients() {
    let (client, stranger) = (client_with(|options| options.devices = 2), setup().1);
    let copy = put(&client.devices()[0], 5.0).copy_to(&client.devices()[1]).unwrap();
    assert_eq!(client.devices().iter().map(in_use).collect::<Vec<_>>(), [0, 16]);
    drop(client);
    let abroad = copy.copy_to(&stranger).unwrap();
    assert_eq!((abroad.device(), get(&abroad)), (&stranger, 5.0));
}

/// CPU only: the C API has no `release`.
#[test]
fn hands_its_memory_over_after_its_readers() {
    let (client, device) = setup();
    let x = put(&device, 1.0);
    let reader = launch(&compile(&client, ADD_INFEED), &[(&x).into()]);
    let owned = std::thread::scope(|scope| {
        let releasing = scope.spawn(|| x.release().unwrap());
        std::thread::sleep(MOMENT);
        assert!(!releasing.is_finished());
        device.infeed(&four(2.0)).unwrap();
        releasing.join().unwrap()
    });
    assert_eq!(get(&reader.wait().unwrap()[0]), 3.0);
    assert_eq!(
        (x.is_deleted(), in_use(&device), &owned.bytes().unwrap()[..4]),
        (true, 16, &1f32.to_le_bytes()[..])
    );
    drop(owned);
    assert_eq!(in_use(&device), 0);
}

on_both!(a_large_source_is_copied_whole_before_the_call_returns);
fn a_large_source_is_copied_whole_before_the_call_returns() {
    let device = setup().1;
    // The dimensions, and the first element and the strides in elements.
    let cases: [([usize; 2], isize, [isize; 2]); 4] = [
        ([1, 300_001], 0, [0, 1]),
        ([601, 499], 0, [1, 601]),
        ([3, 100_001], 600_005, [-200_002, -2]),
        ([100_003, 3], 1, [3, 0]),
    ];
    for (dims, first, strides) in cases {
        let (mut host, shape): (Vec<i32>, _) =
            ((0..600_006).collect(), ArrayShape::new(ElementType::S32, dims));
        let (data, in_bytes) = (host[first as usize..].as_ptr().cast(), strides.map(|stride| 4 * stride));
        // SAFETY: the strides stay within `host`, which changes only after the call.
        let buffer =
            unsafe { device.put_host(data, &shape, Some(&in_bytes), HostRule::CopyNow, || ()) }.unwrap();
        host.fill(-1);
        let place =
            |i: usize| first + (i / dims[1]) as isize * strides[0] + (i % dims[1]) as isize * strides[1];
        assert!(buffer.to_vec::<i32>().unwrap().into_iter().enumerate().all(|(i, x)| x as isize == place(i)));
    }
}

/// CPU only: a plugin chooses its own threads.
#[test]
fn a_program_that_only_moves_lent_memory_has_ended_when_its_launch_returns() {
    let (client, device) = setup();
    let host = vec![3f32; 1 << 22];
    let copy =
        compile(&client, "ENTRY main { x = f32[4194304] parameter(0)  ROOT y = f32[4194304] copy(x) }");
    // SAFETY: `host` outlives the buffer, and never changes.
    let lent = unsafe { device.view(host.as_ptr().cast(), &f32s(&[host.len()]), || ()) }.unwrap();
    // A queued launch would be behind this one.
    let held = launch(&compile(&client, ADD_INFEED), &[(&put(&device, 1.0)).into()]);
    assert_eq!(launch(&copy, &[(&lent).into()]).done().outcome(), Some(Ok(())));
    held.cancel();
}
