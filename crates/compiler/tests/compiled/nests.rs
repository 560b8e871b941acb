//! The file tests in `tests/nests`, and what they cannot say. See docs/testing.md.

use crate::check::{Bound, Case};
use crate::random::Random;
use crate::{differential, generate::generate};
use phlox_compiler::{Hooks, Isa, Options, Stage, compile};
use phlox_hlo::Module;
use phlox_shape::{Array, ErrorKind, Literal};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

struct File {
    path: PathBuf,
    text: String,
    machine: String,
    module: Module,
}

const EXPECT: &str = "expect:\n";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/nests")
}

impl File {
    fn read(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap();
        let (machine, rest) = text.split_once("machine: ").unwrap().1.split_once('\n').unwrap();
        let module =
            rest.split_once(EXPECT).unwrap().0.parse().unwrap_or_else(|error| panic!("{path:?}: {error}"));
        Self { path, machine: machine.into(), module, text }
    }

    fn case(&self, limit: i64) -> Case {
        let (shapes, mut random) = (self.module.entry().parameter_shapes(), Random(1));
        let arguments = shapes.iter().map(|shape| random.whole(shape.as_array().unwrap(), limit)).collect();
        let is_exact = !self.text.contains("exponential");
        let bound = if is_exact { Bound::Equal } else { Bound::Overall(16.0) };
        Case { module: self.module.clone(), arguments, bound, keep_denormals: false }
    }

    /// Checks another module, after each change in turn: an argument, an element of it, and a value.
    fn agrees_despite(&mut self, text: &str, changes: &[(usize, usize, f32)]) {
        self.module = text.parse().unwrap();
        for &(argument, at, value) in changes {
            // No term underflows: an infinity times one that does may give either an infinity or NaN.
            let mut case = self.case(2);
            let old = case.arguments[argument].as_array().unwrap();
            let bits = |i| if i == at { value.to_bits().into() } else { old.bits(i) };
            case.arguments[argument] =
                Literal::from(Array::from_fn(old.shape().ty(), old.shape().dims(), bits).unwrap());
            let wrong = case.disagreement_for(&self.machine, &[Isa::detect()], 3);
            assert_eq!(wrong, None, "{value} in {argument}:\n{text}");
        }
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.machine, options.isa) = (self.machine.clone(), Some(Isa::Baseline));
        options
    }
}

pub fn print(module: &Module, options: &Options, stage: Stage) -> String {
    let (text, stages, mut hooks) = (Mutex::new(String::new()), [stage], Hooks::default());
    let enough = AtomicBool::new(false);
    let keep = |_, dumped: &str| {
        text.lock().unwrap().push_str(dumped);
        enough.store(true, Ordering::Relaxed);
    };
    hooks.stages = &stages;
    hooks.dump = Some(&keep);
    hooks.cancel = Some(&enough);
    let error = compile(module, options, &hooks).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
    text.into_inner().unwrap()
}

#[test]
fn each_file_gives_its_nest_and_the_interpreters_result() {
    let mut differing = Vec::new();
    for entry in folder().read_dir().unwrap() {
        let file = File::read(entry.unwrap().path());
        let (nests, (head, expected)) =
            (print(&file.module, &file.options(), Stage::Nests), file.text.split_once(EXPECT).unwrap());
        if std::env::var_os("PHLOX_TEST_UPDATE").is_some() {
            std::fs::write(&file.path, [head, EXPECT, &nests].concat()).unwrap();
        } else if nests != expected {
            differing.push(format!("{:?} gives:\n{nests}", file.path));
        }
        let wrong = file.case(7).disagreement_for(&file.machine, &[Isa::detect()], 3);
        differing.extend(wrong.map(|why| format!("{:?}: {why}", file.path)));
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}

#[test]
fn a_limit_on_decisions_stops_after_that_many() {
    let file = File::read(folder().join("late_reader.txt"));
    let count = |most| {
        let mut options = file.options();
        options.most_nests = Some(most);
        let text = print(&file.module, &options, Stage::Nests);
        text.lines().filter(|line| line.starts_with("parallel") || line.starts_with("sequential")).count()
    };
    // The first decision is to make the scores twice.
    assert_eq!([0, 1, 2, 100].map(count), [0, 0, 1, 2]);
}

#[test]
fn a_refusal_names_the_array_and_the_cause() {
    let file = File::read(folder().join("both_ways.txt"));
    let refusals = print(&file.module, &file.options(), Stage::Refusals);
    assert!(
        refusals.starts_with("s f32[128,128]: in no nest because along each axis some reader"),
        "{refusals}"
    );
}

#[test]
fn a_growing_maximum_gives_the_plain_forms_infinities() {
    let mut file = File::read(folder().join("causal_attention.txt"));
    let plain = file.text.split_once("step_ns=1\n").unwrap().1.split_once(EXPECT).unwrap().0.to_owned();
    let added = plain.replace(
        "x = f32[256,320] select(seen, s, fills)",
        "zeros = f32[256,320] broadcast(zero), dimensions={} mask = f32[256,320] select(seen, zeros, fills)
        bent = f32[256,320] tanh(s) x = f32[256,320] add(bent, mask)",
    );
    // A fill that the scores can outweigh must not be trusted.
    let weak = added.replace("add(bent, mask)", "add(great, mask) m = f32[] constant(16) ms = f32[256,320] broadcast(m), dimensions={} great = f32[256,320] multiply(s, ms)").replace("-1e9", "-200");
    for text in [&added, &weak] {
        assert!(print(&text.parse().unwrap(), &file.options(), Stage::Nests).contains("case 1"));
    }
    // Some rows see nothing, some see only the last tile, and some sum without dividing.
    let variants = [
        plain.clone(),
        plain.replace("-1e9", "-inf").replace("direction=GE", "direction=GT"),
        plain.replace("-1e9", "-inf").replace("direction=GE", "direction=LT"),
        plain
            .replace("-1e9", "-inf")
            .replace("direction=GE", "direction=GT")
            .replace("dot(p, v)", "dot(e, v)"),
        plain.replace("direction=GE", "direction=GT"),
        added.replace("-1e9", "-inf").replace("direction=GE", "direction=LT"),
        added,
        weak,
    ];
    // The last keys are in tiles that most rows skip.
    let changes =
        [(0, 0, 1.0), (1, 9 * 8, f32::INFINITY), (1, 200 * 8, f32::NAN), (2, 319 * 8, f32::INFINITY)];
    variants.iter().for_each(|text| file.agrees_despite(text, &changes));
}

#[test]
fn a_band_gives_what_whole_rows_give() {
    let mut file = File::read(folder().join("masked_gradient.txt"));
    let plain = file.text.split_once("step_ns=1\n").unwrap().1.split_once(EXPECT).unwrap().0.to_owned();
    let mask = "seen = pred[192,192] compare(i, j), direction=GE";
    let window = "d = s32[192,192] subtract(i, j) far = s32[192,192] abs(d) w = s32[] constant(20)
        ws = s32[192,192] broadcast(w), dimensions={} seen = pred[192,192] compare(far, ws), direction=LT";
    let added = plain.replace(
        "x = f32[192,192] select(seen, s, fills)",
        "bias = f32[192,192] select(seen, zeros, fills) x = f32[192,192] add(s, bias)",
    );
    let great = "m = f32[] constant(8192) ms = f32[192,192] broadcast(m), dimensions={}
        great = f32[192,192] multiply(s, ms)";
    let variants = [
        plain.replace("-1e9", "-inf").replace("direction=GE", "direction=LE"),
        // The first row sees nothing.
        plain.replace("direction=GE", "direction=GT"),
        plain.replace("-1e9", "-inf").replace("direction=GE", "direction=GT"),
        plain.replace(mask, window),
        plain
            .replace("select(seen, s, fills)", "select(seen, fills, s)")
            .replace("(seen, dx, zeros)", "(seen, zeros, dx)"),
        // The gradient of a bias is zero outside the band.
        added.replace("f32[192,4]) tuple(dq, dk, dv)", "f32[192,192]) tuple(dq, dk, dx)"),
        // The scores outweigh these fills.
        plain
            .replace("-1e9", "-16384")
            .replace("select(seen, s, fills)", &format!("select(seen, great, fills) {great}")),
        added.replace("-1e9", "-16384").replace("add(s, bias)", &format!("add(great, bias) {great}")),
        added,
        plain,
    ];
    let far = 191 * 4;
    let changes =
        [(0, 0, 1.0), (1, far, f32::NAN), (2, far, f32::INFINITY), (3, 40, f32::NAN), (0, 40, f32::NAN)];
    for text in &variants {
        file.agrees_despite(text, &changes);
        assert!(print(&file.module, &file.options(), Stage::Nests).contains("case 3"), "{text}");
    }
}

#[test]
fn the_random_modules_reach_every_kind_of_loop_and_statement() {
    let kinds = "parallel sequential carry halo while map reduce update scatter multiply convolve call";
    let mut counts = Vec::from_iter(kinds.split(' ').map(|kind| (kind, 0)));
    let is_asked = std::env::var_os("PHLOX_TEST_SEEDS").is_some();
    for seed in differential::seeds(0..1500).filter(|&seed| !differential::machine(seed).is_empty()) {
        let (mut options, mut outer) = (Options::default(), None);
        options.machine = differential::machine(seed).into();
        // Only what is within a nest counts.
        for line in print(&generate(seed).module, &options, Stage::Nests).lines() {
            let (depth, word) =
                (line.len() - line.trim_start().len(), line.split_whitespace().next().unwrap());
            let is_nest = ["parallel", "sequential"].contains(&word);
            outer = outer.filter(|&outer| outer < depth).or(is_nest.then_some(depth));
            let word =
                if word == "read" && (line.contains("i-") || line.contains("i+")) { "halo" } else { word };
            counts
                .iter_mut()
                .filter(|count| outer.is_some() && count.0 == word)
                .for_each(|count| count.1 += 1);
        }
        if !is_asked && counts.iter().all(|count| count.1 > 0) {
            return;
        }
    }
    println!("{counts:?}");
    assert!(counts.iter().all(|count| count.1 > 0), "{counts:?}");
}
