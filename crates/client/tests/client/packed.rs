//! The packed copies of weights: when they are made, when they go, and that they are never stale.

use crate::*;
use phlox_client::Argument::{Donate, Keep};
use phlox_client::memory::Limit;

const SIDE: usize = 256;
const WEIGHTS: usize = 4 * SIDE * SIDE;

/// With whole vectors of rows, the product may be turned round, and read the weights where they are.
fn product(rows: usize) -> String {
    format!(
        "ENTRY main {{ w = f32[256,256] parameter(0)  one = f32[] constant(1)
          x = f32[{rows},256] broadcast(one), dimensions={{}}
          ROOT y = f32[{rows},256] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}} }}"
    )
}

fn weights(device: &Device, value: f32) -> Buffer {
    device.put_slice([SIDE, SIDE], &vec![value; SIDE * SIDE]).unwrap()
}

/// Checks enough runs for a copy to be made and used, and gives the bytes that are then in use.
#[track_caller]
fn serve(device: &Device, product: &Executable, weights: &[phlox_client::Argument], value: f32) -> usize {
    for _ in 0..5 {
        assert_eq!(get(&product.run(weights).unwrap()[0]), SIDE as f32 * value);
    }
    in_use(device)
}

#[test]
fn executables_share_one_copy_which_goes_with_its_buffer() {
    let (client, device) = setup();
    let w = weights(&device, 2.0);
    for rows in [25, 41] {
        assert_eq!(serve(&device, &compile(&client, &product(rows)), &[Keep(&w)], 2.0), 2 * WEIGHTS);
    }
    drop(w);
    assert_eq!(in_use(&device), 0);
}

#[test]
fn each_slice_of_stacked_narrow_weights_has_a_narrow_copy() {
    let text =
        "ENTRY main { all = s8[2,256,256] parameter(0)  i = s32[] parameter(1)  zero = s32[] constant(0)
      layer = s8[1,256,256] dynamic-slice(all, i, zero, zero), dynamic_slice_sizes={1,256,256}
      flat = s8[256,256] reshape(layer)  w = f32[256,256] convert(flat)
      one = f32[] constant(1)  x = f32[25,256] broadcast(one), dimensions={}
      ROOT y = f32[25,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1} }";
    let (client, device) = setup();
    let (product, stacked) = (compile(&client, text), [[3i8; SIDE * SIDE], [-5; SIDE * SIDE]].concat());
    let stacked = device.put_slice([2, SIDE, SIDE], &stacked).unwrap();
    for (layer, value, copies) in [(0, 3.0, 1), (1, -5.0, 2), (0, 3.0, 2)] {
        let layer = device.put(&Literal::scalar(layer)).unwrap();
        let bytes = serve(&device, &product, &[Keep(&stacked), Keep(&layer)], value);
        assert_eq!(bytes, (2 + copies) * SIDE * SIDE + 4);
    }
}

#[test]
fn a_constant_has_a_copy_for_as_long_as_its_executable() {
    let (client, device) = setup();
    // Each row has the same sum, in an order of its own.
    let row = |i: usize| Vec::from_iter((0..SIDE).map(|j| ["1", "3"][(i + j) % 2])).join(",");
    let rows = Vec::from_iter((0..SIDE).map(|i| format!("{{{}}}", row(i)))).join(",");
    let text = product(25).replace("parameter(0)", &format!("constant({{{rows}}})"));
    let (product, one) =
        (compile(&client, &text.replace("constant(1)", "parameter(0)")), Literal::scalar(1f32));
    assert_eq!(serve(&device, &product, &[Keep(&device.put(&one).unwrap())], 2.0), WEIGHTS + 4);
    drop(product);
    assert_eq!(in_use(&device), 0);
}

#[test]
fn weights_that_are_updated_in_place_are_packed_anew() {
    let double = "HloModule double, input_output_alias={ {}: (0, {}, may-alias) }
      ENTRY main { w = f32[256,256] parameter(0)  ROOT twice = f32[256,256] add(w, w) }";
    let (client, device) = setup();
    let (product, double, mut w) =
        (compile(&client, &product(25)), compile(&client, double), weights(&device, 1.0));
    for value in [1.0, 2.0, 4.0] {
        assert_eq!(serve(&device, &product, &[Keep(&w)], value), 2 * WEIGHTS);
        w = double.run(&[Donate(&w)]).unwrap().remove(0);
        assert_eq!((get(&w), in_use(&device)), (2.0 * value, WEIGHTS));
    }
}

#[test]
fn memory_that_others_can_write_has_no_copy() {
    let (client, device) = setup();
    let (product, w) = (compile(&client, &product(25)), weights(&device, 1.0));
    assert_eq!(serve(&device, &product, &[Keep(&w)], 1.0), 2 * WEIGHTS);
    let address = w.external_reference().unwrap().as_ptr();
    // SAFETY: `w` keeps the memory for longer than the view.
    let view = unsafe { device.view(address, w.shape(), || ()) }.unwrap();
    for (buffer, value) in [(&w, 2.0), (&w, 3.0), (&view, 4.0), (&view, 5.0)] {
        // SAFETY: the memory holds so many floats, and no run is reading them.
        unsafe { std::slice::from_raw_parts_mut(address.cast(), SIDE * SIDE) }.fill(value);
        assert_eq!(serve(&device, &product, &[Keep(buffer)], value), WEIGHTS);
    }
}

#[test]
fn copies_give_way_to_buffers_and_come_back() {
    let client = client_with(|options| options.memory.limit = Some(Limit::Bytes(5 * WEIGHTS)));
    let device = &client.devices()[0];
    let (product, w) = (compile(&client, &product(25)), weights(device, 1.0));
    assert_eq!(serve(device, &product, &[Keep(&w)], 1.0), 2 * WEIGHTS);
    let mut others = Vec::from_iter((0..4).map(|_| weights(device, 0.0)));
    others.truncate(1);
    assert_eq!(serve(device, &product, &[Keep(&w)], 1.0), 2 * WEIGHTS, "over half of the limit");
    others.clear();
    assert_eq!(serve(device, &product, &[Keep(&w)], 1.0), 2 * WEIGHTS);
}

#[test]
fn they_can_be_turned_off() {
    let client = client_with(|options| options.memory.keep_packed = false);
    let device = &client.devices()[0];
    assert_eq!(serve(device, &compile(&client, &product(25)), &[Keep(&weights(device, 1.0))], 1.0), WEIGHTS);
}
