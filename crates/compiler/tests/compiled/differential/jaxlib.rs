//! Asks XLA:CPU about the random modules, in case the compiler and the interpreter are wrong alike.

use super::{Worker, folder, report, seeds};
use crate::check::{Bound, Case};
use crate::generate::generate;
use phlox_hlo::{Op, UnaryOp};
use phlox_shape::{Array, ArrayShape, ElementType::*, Literal};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

enum Verdict {
    Agrees,
    Disagrees(String),
    /// The module was not put to jaxlib, or it gave no result.
    Silent(String),
}

/// `mode` is `usual`, or `unsimplified` to turn off XLA's algebraic simplifier.
fn verdict(case: &Case, mode: &str, jaxlib: &mut Worker, folder: &Path) -> Verdict {
    let mut module = case.module.clone();
    module.aliases.clear();
    for (computation, id) in module.canonical_order() {
        let instruction = &mut module[computation][id];
        instruction.shape = instruction.shape.without_layout();
        let ty = instruction.shape.as_array().map_or(Pred, ArrayShape::ty);
        if matches!(ty, S1 | U1 | F4E2M1Fn | F6E2M3Fn | F6E3M2Fn) {
            return Verdict::Silent("left out: jaxlib lacks or mishandles one of its types".into());
        }
        match instruction.op {
            Op::Bitcast => {
                return Verdict::Silent(
                    "left out: a bitcast depends on layouts, and XLA picks its own".into(),
                );
            }
            // The way into jaxlib is through StableHLO, which lacks this.
            Op::Unary(UnaryOp::Abs) if ty.is_unsigned() => instruction.op = Op::Convert,
            _ => {}
        }
    }
    std::fs::write(folder.join("module.pb"), module.to_protobuf()).unwrap();
    for (i, leaf) in case.arguments.iter().flat_map(Literal::leaves).enumerate() {
        std::fs::write(folder.join(format!("argument{i}")), leaf.as_array().unwrap().bytes()).unwrap();
    }
    let failure = jaxlib.ask(&format!("{mode} {}", folder.display()));
    if !failure.is_empty() {
        return Verdict::Silent(failure);
    }
    let expected = case.expected();
    let read = |(i, like): (usize, &Array)| {
        let bytes = std::fs::read(folder.join(format!("result{i}"))).unwrap();
        Array::from_bytes(like.shape().ty(), like.shape().dims(), bytes).unwrap()
    };
    let actual = Vec::from_iter(expected.iter().enumerate().map(read));
    // XLA takes `x + 0` to be `x`, so the signs of its zeros tell nothing.
    let case = Case { bound: Bound::Equal, ..case.clone() };
    case.compare(&actual, &expected).map_or_else(Verdict::Disagrees, |()| Verdict::Agrees)
}

#[test]
#[ignore = "needs a Python with jaxlib; see docs/testing.md"]
fn third_opinion() {
    let mut command = Command::new(std::env::var_os("PHLOX_TEST_PYTHON").unwrap_or("python3".into()));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/jaxlib_oracle.py"));
    let (mut jaxlib, folder, mut counts) = (Worker::new(command), folder("jaxlib"), BTreeMap::new());
    for seed in seeds(0..1000) {
        let case = generate(seed);
        // XLA:CPU always flushes denormals, and its elementary functions have bounds of their own.
        if case.keep_denormals {
            continue;
        }
        let mut ask = |case: &Case, mode| verdict(case, mode, &mut jaxlib, &folder);
        let outcome = match ask(&case, "usual") {
            Verdict::Agrees => "agrees".into(),
            Verdict::Silent(why) => why,
            Verdict::Disagrees(_) if matches!(ask(&case, "unsimplified"), Verdict::Agrees) => {
                "agrees without its simplifier".into()
            }
            Verdict::Disagrees(why) => {
                println!("seed {seed} differs: {why}");
                report(seed, &folder, &mut |case| match ask(case, "usual") {
                    Verdict::Disagrees(why) if !matches!(ask(case, "unsimplified"), Verdict::Agrees) => {
                        Some(why)
                    }
                    _ => None,
                });
                "disagrees".into()
            }
        };
        println!("seed {seed}: {outcome}");
        *counts.entry(outcome).or_insert(0) += 1;
    }
    counts.iter().for_each(|(outcome, count)| println!("{count:6}  {outcome}"));
    let count = |outcome: &str| counts.get(outcome).copied().unwrap_or(0);
    assert!(count("agrees") > 9 * count("disagrees"), "jaxlib has faults of its own, but not so many");
}
