//! Draws a fused module in Graphviz's DOT: a box for each step, and a frame for each computation.

use phlox_hlo::{Computation, Instruction, Module, Op};

/// The most ops that are listed in one box.
const LISTED: usize = 12;

/// Lines as one quoted label. Whatever they hold stays text.
fn label(lines: &[String]) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".to_owned(),
        c if c.is_control() => c.escape_debug().to_string().replace('\\', "\\\\"),
        c => c.to_string(),
    };
    let lines: Vec<String> = lines.iter().map(|line| line.chars().map(escape).collect()).collect();
    format!("\"{}\"", lines.join("\\n"))
}

fn work(module: &Module, instruction: &Instruction) -> String {
    let Op::Fusion(fusion) = &instruction.op else { return instruction.op.name().to_owned() };
    let is_work = |op: &&Op| {
        !matches!(op, Op::Parameter(_) | Op::Constant(_) | Op::Broadcast { .. } | Op::Reshape | Op::Tuple)
    };
    let names: Vec<_> =
        module[fusion.body].iter().map(|(_, x)| &x.op).filter(is_work).map(Op::name).collect();
    let more =
        if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    format!("fusion({}{more})", names[..names.len().min(LISTED)].join(", "))
}

pub(crate) fn graph(module: &Module) -> String {
    let (mut text, mut pending) = ("digraph {\n  node [shape=box];\n".to_owned(), vec![module.entry_id()]);
    let mut calls = String::new();
    while let Some(id) = pending.pop() {
        let (computation, c): (&Computation, _) = (&module[id], id.index());
        text +=
            &format!("  subgraph cluster{c} {{\n    label={};\n", label(&[computation.name().to_owned()]));
        for (i, instruction) in computation.iter().map(|(id, instruction)| (id.index(), instruction)) {
            let mut lines =
                vec![instruction.info.name.clone(), work(module, instruction), instruction.shape.to_string()];
            lines.retain(|line| !line.is_empty());
            text += &format!("    n{c}_{i} [label={}];\n", label(&lines));
            text.extend(
                instruction
                    .operands
                    .iter()
                    .map(|operand| format!("    n{c}_{} -> n{c}_{i};\n", operand.index())),
            );
            for callee in instruction
                .op
                .called()
                .filter(|_| matches!(instruction.op, Op::While { .. } | Op::Conditional { .. }))
            {
                calls += &format!(
                    "  n{}_{} -> n{c}_{i} [style=dashed];\n",
                    callee.index(),
                    module[callee].root().index()
                );
                pending.push(callee);
            }
        }
        text += "  }\n";
    }
    text + &calls + "}\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text() {
        assert_eq!(super::label(&["a\"];\n\\N&lt;".into(), "b".into()]), r#""a\"];\\n\\N&amp;lt;\nb""#);
    }
}
