//! What the user wrote that a step came from.

use phlox_client::StepTiming;
use phlox_hlo::{Computation, Instruction, Module, Op};
use phlox_shape::{ElementType, Shape};
use serde_json::json;
use std::time::Instant;

/// The source instructions in canonical order.
pub struct Source<'a>(Vec<(&'a Computation, &'a Instruction)>);

pub struct Description {
    pub kind: &'static str,
    /// The instruction's name and shape.
    pub name: String,
    /// What steps that do the same work have in common: the op, and the shapes that matter.
    pub form: String,
    /// The file and line, or else the framework's name for the op.
    pub place: String,
    /// The types of the two operands if it is a product, and then that of the result.
    pub types: [ElementType; 3],
}

/// A module's names may hold line breaks, or codes that a terminal would obey.
pub fn on_one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

fn short(shape: &Shape) -> String {
    let text = shape.without_layout().to_string();
    format!("{text:.40}{}", if text.len() > 40 { "..." } else { "" })
}

fn element_type(shape: &Shape) -> ElementType {
    shape.leaves().into_iter().find_map(|leaf| Some(leaf.as_array().ok()?.ty())).unwrap_or(ElementType::F32)
}

impl<'a> Source<'a> {
    pub fn new(module: &'a Module) -> Self {
        Self(module.canonical_order().into_iter().map(|(c, id)| (&module[c], &module[c][id])).collect())
    }

    pub fn describe(&self, step: &StepTiming) -> Description {
        let Some(&(computation, instruction)) = step.origin.and_then(|origin| self.0.get(origin as usize))
        else {
            let (name, form) = (format!("step {}", step.step), format!("{} bytes", step.bytes / 2));
            return Description {
                kind: step.kind,
                name,
                form,
                place: String::new(),
                types: [ElementType::F32; 3],
            };
        };
        let Instruction { info, op, shape, operands, .. } = instruction;
        let operand = |i: usize| operands.get(i).map_or(shape, |&id| &computation[id].shape);
        let is_product = matches!(op, Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_));
        let kind = match step.kind {
            "gemm" => "product (gemm)",
            "kernel" if is_product => "product (loop)",
            other => other,
        };
        let form = match op {
            _ if is_product => format!("{} x {}", short(operand(0)), short(operand(1))),
            Op::CustomCall(call) => format!("{} {}", call.target, short(operand(0))),
            Op::Reduce { .. } => format!("reduce {} to {}", short(operand(0)), short(shape)),
            _ => format!("{} {}", op.name(), short(shape)),
        };
        let place = match info.metadata.source_file.as_str() {
            "" => info.metadata.op_name.clone(),
            file => format!("{file}:{}", info.metadata.source_line),
        };
        let name = format!("{} {}", if info.name.is_empty() { op.name() } else { &info.name }, short(shape));
        let types = if is_product { [operand(0), operand(1), shape] } else { [shape; 3] }.map(element_type);
        Description { kind, name, form, place, types }
    }

    /// Each thread's timeline, in Chrome's format.
    pub fn trace(&self, events: &[StepTiming], begin: Instant) -> String {
        let threads = events.iter().map(|event| event.thread + 1).max().unwrap_or(0);
        let names = (0..threads).map(|thread| {
            let name = if thread == 0 { "caller".to_owned() } else { format!("worker {thread}") };
            json!({"ph": "M", "pid": 1, "tid": thread + 1, "name": "thread_name", "args": {"name": name}})
        });
        let spans = events.iter().map(|event| {
            let Description { name, place, .. } = self.describe(event);
            let [start, length] = [event.start - begin, event.end - event.start].map(|time| time.as_nanos() as f64 / 1e3);
            let args = json!({"step": event.step, "source": place, "helping": event.helping});
            json!({"ph": "X", "pid": 1, "tid": event.thread + 1, "ts": start, "dur": length, "name": name, "cat": event.kind, "args": args})
        });
        let lines: Vec<_> = names.chain(spans).map(|event| event.to_string()).collect();
        format!("{{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{}\n]}}\n", lines.join(",\n"))
    }
}
