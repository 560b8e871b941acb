//! Reads modules, computations and instructions.

use super::{attributes::Attributes, cursor::Cursor, header::Frames, op::OpReader};
use crate::{Computation, ComputationId, Info, InstrId, Instruction, Module, Op, serial::assemble};
use phlox_shape::{Result, Shape};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The module's computations. One gets its id when it is first named, which may be before its definition.
#[derive(Default)]
pub struct Computations<'a> {
    ids: FxHashMap<&'a str, ComputationId>,
    /// The definition, or else the first mention.
    slots: Vec<Result<Computation, Cursor<'a>>>,
}

impl<'a> Computations<'a> {
    /// Takes a computation's name.
    pub fn reference(&mut self, c: &mut Cursor<'a>) -> Result<ComputationId> {
        let start = *c;
        Ok(*self.ids.entry(c.name()?).or_insert_with(|| {
            self.slots.push(Err(start));
            ComputationId::new(self.slots.len() - 1)
        }))
    }

    pub fn add_unnamed(&mut self, computation: Computation) -> ComputationId {
        self.slots.push(Ok(computation));
        ComputationId::new(self.slots.len() - 1)
    }
}

/// A mention of an instruction, whose definition may come later.
struct Use<'a> {
    start: Cursor<'a>,
    name: &'a str,
    /// The indices of `%name#1#0`, which newer XLA writes in place of `get-tuple-element`.
    path: Vec<usize>,
    /// The shape that older XLA writes in front of an operand.
    shape: Option<Shape>,
    user: usize,
    control: bool,
}

#[derive(Default)]
struct Parser<'a> {
    computations: Computations<'a>,
    frames: Frames,
    uses: Vec<Use<'a>>,
}

impl<'a> Parser<'a> {
    fn uses(&mut self, c: &mut Cursor<'a>, user: usize, control: bool) -> Result<()> {
        let (open, close) = if control { ("{", "}") } else { ("(", ")") };
        c.each(open, close, &mut |c| {
            let shape = c.at_shape().then(|| c.shape()).transpose()?;
            let (start, name, mut path) = (*c, c.name()?, Vec::new());
            while c.eat_adjacent(b'#') {
                path.push(c.integer()?);
            }
            self.uses.push(Use { start, name, path, shape, user, control });
            Ok(())
        })
    }

    /// Takes what follows the `=` of the instruction at `place`.
    fn instruction(&mut self, c: &mut Cursor<'a>, name: &str, place: usize) -> Result<Instruction> {
        let shape = c.shape()?;
        let start = *c;
        let opcode = c.named("an opcode", |word| (!word.is_empty()).then_some(word))?;
        let mut op = None;
        if matches!(opcode, "parameter" | "constant") {
            c.expect("(")?;
            op = Some(if opcode == "constant" {
                Op::Constant(c.literal(&shape)?)
            } else {
                Op::Parameter(c.integer()?)
            });
            c.expect(")")?;
        } else {
            self.uses(c, place, false)?;
        }
        let mut attributes = Attributes::trailing(c, start)?;
        let mut reader =
            OpReader { start, attributes: &mut attributes, computations: &mut self.computations };
        let op = op.map_or_else(|| reader.op(opcode, &shape), Ok)?;
        let info = Info {
            name: name.to_owned(),
            metadata: attributes.or_default("metadata", |c| self.frames.metadata(c))?,
            sharding: attributes.optional("sharding", Cursor::sharding)?,
            frontend_attributes: attributes.or_default("frontend_attributes", Cursor::frontend_attributes)?,
            backend_config: attributes.or_default("backend_config", Cursor::bytes)?,
            ..Info::default()
        };
        attributes.optional("control-predecessors", |c| self.uses(c, place, true))?;
        attributes.ignore(&["statistics", "origin", "parameter_replication"]);
        attributes.finish()?;
        Ok(Instruction::with_info(op, &[], shape, Arc::new(info)))
    }

    /// Takes the instructions in braces.
    fn body(&mut self, c: &mut Cursor<'a>, name: &str) -> Result<Computation> {
        let (mut instructions, mut starts, mut places) = (Vec::new(), Vec::new(), FxHashMap::default());
        let mut root = None;
        c.expect("{")?;
        while instructions.is_empty() || !c.eat("}") {
            let (start, place) = (*c, instructions.len());
            if matches!(c.peek(), None | Some(b'}')) {
                return Err(c.expected(if place == 0 { "an instruction" } else { "an instruction or `}`" }));
            }
            if c.keyword("ROOT") && root.replace(place).is_some() {
                return Err(start.error(format!("`{name}` has a second ROOT")));
            }
            let name = c.name()?;
            if places.insert(name, place).is_some() {
                return Err(start.error(format!("instruction `{name}` is defined twice")));
            }
            c.expect("=")?;
            instructions.push(self.instruction(c, name, place)?);
            starts.push(start);
        }
        let (root, mut elements) = (root.unwrap_or(starts.len() - 1), FxHashMap::default());
        for Use { start, name, path, shape, user, control } in self.uses.drain(..) {
            let mut place = *places
                .get(name)
                .ok_or_else(|| start.error(format!("instruction `{name}` is not defined")))?;
            for index in path {
                let whole = &instructions[place].shape;
                let element = whole.as_tuple().ok().and_then(|shapes| shapes.get(index)).cloned();
                let element =
                    element.ok_or_else(|| start.error(format!("{whole} has no element {index}")))?;
                place = *elements.entry((place, index)).or_insert_with(|| {
                    instructions.push(Instruction::new(
                        Op::GetTupleElement(index),
                        &[InstrId::new(place)],
                        element,
                    ));
                    starts.push(start);
                    starts.len() - 1
                });
            }
            let actual = &instructions[place].shape;
            if let Some(shape) = shape.filter(|shape| !shape.compatible(actual)) {
                return Err(start.error(format!("`{name}` is {actual}, not {shape}")));
            } else if control {
                instructions[user].control.push(InstrId::new(place));
            } else {
                instructions[user].operands.push(InstrId::new(place));
            }
        }
        assemble::computation(name, instructions, root)
            .map_err(|place| starts[place].error("this instruction is on a cycle: it depends on itself"))
    }

    fn computation(&mut self, c: &mut Cursor<'a>) -> Result<ComputationId> {
        let start = *c;
        let name = c.name()?;
        let signature = (c.peek() == Some(b'(')).then(|| c.signature()).transpose()?;
        let computation = self.body(c, name)?;
        Attributes::trailing(c, start)?;
        if let Some(signature) = signature {
            assemble::check_signature(&computation, &signature.parameters, &signature.result)
                .map_err(|error| signature.start.locate(error))?;
        }
        let id = self.computations.reference(&mut { start })?;
        match std::mem::replace(&mut self.computations.slots[id.index()], Ok(computation)) {
            Ok(_) => Err(start.error(format!("computation `{name}` is defined twice"))),
            Err(_) => Ok(id),
        }
    }
}

impl Module {
    /// Reads and verifies HLO text, as any version of XLA prints it. A syntax error gives its line and column.
    ///
    /// ```
    /// let module = phlox_hlo::Module::parse(
    ///     "HloModule double
    ///      ENTRY main {
    ///        x = f32[4] parameter(0)
    ///        ROOT y = f32[4] add(x, x)
    ///      }",
    /// )?;
    /// assert!(module.to_string().contains("ROOT %y = f32[4]{0} add(%x, %x)"));
    /// # Ok::<(), phlox_shape::Error>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self> {
        let (c, mut parser) = (&mut Cursor::new(text), Parser::default());
        let (mut module, layout) = c.header()?;
        let (mut entry, mut last) = (None, None);
        while c.peek().is_some() {
            if parser.frames.table(c)? {
                continue;
            }
            let (start, is_entry) = (*c, c.keyword("ENTRY"));
            let id = parser.computation(c)?;
            if is_entry && entry.replace(id).is_some() {
                return Err(start.error("the module has a second ENTRY"));
            }
            last = Some(id);
        }
        module.set_entry(entry.or(last).ok_or_else(|| c.expected("a computation"))?);
        for slot in parser.computations.slots {
            module.push(slot.map_err(|mention| {
                mention
                    .error(format!("computation `{}` is not defined", { mention }.name().unwrap_or_default()))
            })?);
        }
        if let Some(layout) = layout {
            assemble::set_entry_layout(&mut module, &layout.parameters, &layout.result)
                .map_err(|error| layout.start.locate(error))?;
        }
        module.verify().map(|()| module)
    }
}

impl std::str::FromStr for Module {
    type Err = phlox_shape::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}
