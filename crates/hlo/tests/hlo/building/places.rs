//! The lines that errors, metadata and `Debug` name.

use super::*;
use phlox_hlo::Module;
use phlox_shape::{ElementType::*, Shape};

fn lines(module: &Module) -> Vec<(String, u32)> {
    let all = module.ids().flat_map(|id| module[id].iter()).map(|(_, x)| &x.info.metadata);
    let mut lines: Vec<_> = all.map(|place| (place.source_file.clone(), place.source_line)).collect();
    lines.sort();
    lines.dedup();
    lines
}

#[test]
fn every_instruction_has_its_callers_line() {
    fn build<'b>(b: &'b Builder<'b>) -> (Module, u32) {
        let first = line!() + 1;
        let x = b.parameter(Shape::array(F32, [2, 2]));
        let y = x.softmax(1);
        let z = b.for_loop(2, &[y], |_, s| vec![b.einsum("ij,jk", &[s[0], x])])[0];
        (b.finish(z.argsort(0)).unwrap(), first)
    }
    let (module, first) = build(&Builder::new("main"));
    assert_eq!(lines(&module), (first..first + 4).map(|line| (file!().to_owned(), line)).collect::<Vec<_>>());
    assert_eq!(lines(&build(&Builder::exact("main")).0), [(String::new(), 0)]);
}

#[test]
fn an_error_names_the_first_line_at_fault() {
    let b = Builder::new("main");
    let x = counting(&b, &[2]);
    let (y, line) = (x.softmax(3), line!());
    let error = b.finish(y.mean(&[0]).take(y, 1).cumsum(0)).unwrap_err();
    assert_eq!(
        error.message(),
        format!("{}:{line}: computation main: softmax: f64[2] has no dimension 3", file!())
    );
}

#[test]
fn debug_is_readable() {
    let b = Builder::new("main");
    let (x, line) = (-b.parameter(Shape::array(F32, [2])), line!());
    assert_eq!(format!("{x:?}"), format!("%1 = f32[2] negate(%0) at {}:{line}", file!()));
    assert!(format!("{b:?}").contains("%0 = f32[2] parameter()"));
    assert_eq!(format!("{:?}", Literal::from(vec![1.5f32, 2.0])), "Array(f32[2] {1.5, 2})");
}
