use crate::sample;
use phlox_shape::{Array, Complex, ElementType};

fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn written(array: &Array) -> Vec<u8> {
    let mut bytes = Vec::new();
    array.write_npy(&mut bytes).unwrap();
    bytes
}

#[test]
fn every_type_round_trips() {
    for &ty in ElementType::ALL {
        for dims in [&[][..], &[5], &[2, 0], &[2, 3, 2]] {
            let (array, bytes) = (sample(ty, dims), written(&sample(ty, dims)));
            assert_eq!((bytes.len() - array.bytes().len()) % 64, 0);
            assert_eq!(Array::from_npy(&bytes, Some(ty)), Ok(array));
        }
    }
}

#[test]
fn the_header_is_as_numpy_writes_it() {
    let header = |ty, dims| String::from_utf8_lossy(&written(&sample(ty, dims))[10..]).into_owned();
    let expected = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }   ";
    assert!(header(ElementType::F32, &[3]).starts_with(expected));
    assert!(
        header(ElementType::Bf16, &[]).starts_with("{'descr': '|V2', 'fortran_order': False, 'shape': (), }")
    );
}

#[test]
fn fortran_order_and_big_endian_are_converted() {
    let data: Vec<_> = [1i16, 4, 2, 5, 3, 6].iter().flat_map(|n| n.to_be_bytes()).collect();
    let array = Array::from_npy(&file("'>i2'", "True", "(2L, 3L)", &data), None);
    assert_eq!(array, Array::from_slice([2, 3], &[1i16, 2, 3, 4, 5, 6]));
    let data = [1f32.to_be_bytes(), 2f32.to_be_bytes()].concat();
    assert_eq!(
        Array::from_npy(&file("'>c8'", "False", "()", &data), None),
        Ok(Array::scalar(Complex::new(1f32, 2.0)))
    );
}

#[test]
fn raw_bytes_are_only_for_types_that_numpy_lacks() {
    let numpys = "pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 c64 c128";
    for &ty in ElementType::ALL {
        let raw = file(&format!("'<V{}'", ty.bytes()), "False", "()", &vec![0; ty.bytes()]);
        assert_eq!(
            Array::from_npy(&raw, Some(ty)).is_err(),
            numpys.split(' ').any(|name| name == ty.name()),
            "{ty}"
        );
        let named = Array::from_npy(&file("'<f1'", "False", "()", &[0x3c]), Some(ty)).unwrap();
        assert_eq!((named.shape().ty(), named.get(0).to_f64()), (ElementType::F8E5M2, 1.0));
    }
}

#[test]
fn bad_files_are_refused() {
    let cases = [
        (file("'<V2'", "False", "()", &[0; 2]), None, "several types"),
        (file("'<V2'", "False", "()", &[0; 2]), Some(ElementType::S4), "width of s4"),
        (file("'<V2'", "False", "()", &[0; 2]), Some(ElementType::F16), "not f16, which it saves as `f2`"),
        (file("'|O'", "False", "()", &[]), None, "`O` is not an element type"),
        (file("[('a', '<i4')]", "False", "()", &[0; 4]), None, "`descr`"),
        (file("'<i4'", "False", "(-1,)", &[]), None, "`shape`"),
        (file("'<i4'", "False", "(4294967296, 4294967296)", &[]), None, "overflows"),
        (file("'<i4'", "False", "(2,)", &[0; 7]), None, "holds 7 bytes of elements, but s32[2] takes 8"),
        (b"PK\x03\x04".to_vec(), None, ".npz"),
    ];
    for (bytes, raw, cause) in cases {
        let error = Array::from_npy(&bytes, raw).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    let whole = written(&sample(ElementType::U8, &[3]));
    assert!((0..whole.len()).all(|length| Array::from_npy(&whole[..length], None).is_err()));
}
