//! A record of steps, and its form as an `XSpace` message, which XProf and Perfetto's converter read.

use phlox_client::hlo::Instruction;
use phlox_client::{Executable, StepTiming};
use prost::Message;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant, SystemTime};

/// A long loop would otherwise fill the memory, and no viewer shows more.
const MOST_EVENTS: usize = 1 << 20;
/// The profiler merges planes of this name, and their lines by id. Its own lines have the system's ids of threads.
const PLANE: &str = "/host:CPU";
const FIRST_LINE: i64 = 1 << 30;
/// Each one's id is its place, from 1.
const STATS: [&str; 8] =
    ["hlo_op", "hlo_module", "run_id", "kind", "tf_op", "source", "flops", "bytes_accessed"];

pub struct Run {
    pub executable: Executable,
    pub id: u64,
}

struct Thread {
    name: String,
    steps: Vec<(Arc<Run>, StepTiming)>,
}

pub struct Trace {
    /// One moment on both clocks.
    start: (Instant, SystemTime),
    threads: Vec<Thread>,
    places: HashMap<ThreadId, usize>,
    count: usize,
}

impl Default for Trace {
    fn default() -> Self {
        Self {
            start: (Instant::now(), SystemTime::now()),
            threads: Vec::new(),
            places: HashMap::new(),
            count: 0,
        }
    }
}

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_kinds: BTreeMap<i64, Kind>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_kinds: BTreeMap<i64, Kind>,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    start_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, optional, tag = "2")]
    offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

/// What all events of one step share, or the name of a statistic.
#[derive(Message, PartialEq)]
struct Kind {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    stats: Vec<Stat>,
}

#[derive(Message, PartialEq)]
struct Stat {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    #[prost(string, optional, tag = "5")]
    text: Option<String>,
}

fn stat(name: &str) -> Stat {
    let kind = (1..).zip(STATS).find_map(|(id, known)| (known == name).then_some(id));
    Stat { kind: kind.unwrap_or(0), number: None, text: None }
}

fn text(name: &str, text: &str) -> Stat {
    Stat { text: Some(text.into()), ..stat(name) }
}

fn number(name: &str, number: u64) -> Stat {
    Stat { number: Some(number), ..stat(name) }
}

fn picoseconds(time: Duration) -> i64 {
    i64::try_from(time.as_nanos() * 1000).unwrap_or(i64::MAX)
}

fn describe(id: i64, step: &StepTiming, instruction: Option<&Instruction>) -> Kind {
    let mut stats =
        vec![text("kind", step.kind), number("flops", step.flops), number("bytes_accessed", step.bytes)];
    let Some(Instruction { op, info, .. }) = instruction else {
        return Kind { id, name: format!("{}.{}", step.kind, step.step), stats };
    };
    let place = &info.metadata;
    stats.extend((!place.op_name.is_empty()).then(|| text("tf_op", &format!("{}:", place.op_name))));
    stats.extend(
        (!place.source_file.is_empty())
            .then(|| text("source", &format!("{}:{}", place.source_file, place.source_line))),
    );
    let name = if info.name.is_empty() { format!("{}.{}", op.name(), step.step) } else { info.name.clone() };
    Kind { id, name, stats }
}

impl Trace {
    /// Records a step that this thread ran.
    pub fn add(&mut self, run: &Arc<Run>, step: &StepTiming) {
        if self.count == MOST_EVENTS {
            return;
        }
        let thread = thread::current();
        let place = *self.places.entry(thread.id()).or_insert_with(|| {
            let name = thread.name().unwrap_or("phlox-caller").to_owned();
            self.threads.push(Thread { name, steps: Vec::new() });
            self.threads.len() - 1
        });
        self.threads[place].steps.push((run.clone(), *step));
        self.count += 1;
    }

    pub fn encode(self) -> Vec<u8> {
        let mut plane = Plane { name: PLANE.into(), ..Plane::default() };
        plane.stat_kinds.extend(
            (1..).zip(STATS).map(|(id, name)| (id, Kind { id, name: name.into(), stats: Vec::new() })),
        );
        let start_ns =
            self.start.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        let (mut orders, mut kinds) = (HashMap::new(), HashMap::new());
        for (id, Thread { name, steps }) in (FIRST_LINE..).zip(&self.threads) {
            let mut events = Vec::new();
            for (run, step) in steps {
                let (module, next) = (run.executable.module(), kinds.len() as i64 + 1);
                let kind = *kinds.entry((std::ptr::from_ref(module), step.step)).or_insert(next);
                let described = plane.event_kinds.entry(kind).or_insert_with(|| {
                    let order =
                        orders.entry(std::ptr::from_ref(module)).or_insert_with(|| module.canonical_order());
                    let place = step.origin.and_then(|origin| order.get(origin as usize));
                    describe(kind, step, place.map(|&(at, id)| &module[at][id]))
                });
                events.push(Event {
                    kind,
                    offset_ps: Some(picoseconds(step.start - self.start.0)),
                    duration_ps: picoseconds(step.end - step.start),
                    stats: vec![
                        text("hlo_op", &described.name),
                        text("hlo_module", &module.name),
                        number("run_id", run.id),
                    ],
                });
            }
            // A loop is recorded after its steps.
            events.sort_by_key(|event| (event.offset_ps, -event.duration_ps));
            plane.lines.push(Line { id, name: name.clone(), start_ns, events });
        }
        Space { planes: vec![plane] }.encode_to_vec()
    }
}
