//! Reads an op from its opcode and attributes.

use super::{attributes::Attributes, cursor::Cursor, parse::Computations};
use crate::{
    serial::codes::{ALGORITHMS, API_VERSIONS, collective_kind, is_total_order, plain_op},
    *,
};
use phlox_shape::{ElementType, Result, Shape};

/// One instruction's attributes, and the computations that they may name.
pub struct OpReader<'a, 'r> {
    /// The opcode's place.
    pub start: Cursor<'a>,
    pub attributes: &'r mut Attributes<'a>,
    pub computations: &'r mut Computations<'a>,
}

impl OpReader<'_, '_> {
    fn callee(&mut self, name: &str) -> Result<ComputationId> {
        self.attributes.required(name, |c| self.computations.reference(c))
    }

    fn callees(&mut self, name: &str) -> Result<Option<Vec<ComputationId>>> {
        self.attributes.optional(name, |c| c.list("{", "}", |c| self.computations.reference(c)))
    }

    fn window(&mut self) -> Result<Vec<WindowDim>> {
        self.attributes.or_default("window", Cursor::window)
    }

    pub fn op(&mut self, opcode: &str, shape: &Shape) -> Result<Op> {
        if let Some(collective) = self.collective(opcode)? {
            return Ok(Op::Collective(Box::new(collective)));
        }
        let a = &mut *self.attributes;
        Ok(match opcode {
            "iota" => Op::Iota { dim: a.number("iota_dimension")? },
            "compare" => {
                let direction = a.required("direction", |c| c.named("a direction", Direction::from_name))?;
                let total = |c: &mut Cursor<'_>| {
                    let start = *c;
                    is_total_order(c.word()).map_err(|error| start.locate(error))
                };
                Op::Compare {
                    direction,
                    total_order: a.or_default("type", total)? | a.or_default("order", total)?,
                }
            }
            "reduce-precision" => Op::ReducePrecision {
                exponent_bits: a.required("exponent_bits", Cursor::integer)?,
                mantissa_bits: a.required("mantissa_bits", Cursor::integer)?,
            },
            "broadcast" => Op::Broadcast { dims: a.indices("dimensions")? },
            "transpose" => Op::Transpose { permutation: a.required("dimensions", Cursor::indices)? },
            "reverse" => Op::Reverse { dims: a.required("dimensions", Cursor::indices)? },
            "slice" => Op::Slice(a.required("slice", Cursor::slice)?),
            "pad" => Op::Pad(a.or_default("padding", Cursor::padding)?),
            "concatenate" => Op::Concatenate { dim: a.dimension()? },
            "dynamic-slice" => {
                Op::DynamicSlice { sizes: a.required("dynamic_slice_sizes", Cursor::indices)? }
            }
            "gather" => Op::Gather(Box::new(Gather {
                dims: indexing(a, GATHER_DIMS)?,
                slice_sizes: a.required("slice_sizes", Cursor::indices)?,
                sorted: a.flag("indices_are_sorted")?,
            })),
            "scatter" => Op::Scatter(Box::new(Scatter {
                dims: indexing(a, SCATTER_DIMS)?,
                sorted: a.flag("indices_are_sorted")?,
                unique: a.flag("unique_indices")?,
                combiner: self.callee("to_apply")?,
            })),
            "reduce" => Op::Reduce {
                dims: a.required("dimensions", Cursor::indices)?,
                reducer: self.callee("to_apply")?,
            },
            "reduce-window" => Op::ReduceWindow { window: self.window()?, reducer: self.callee("to_apply")? },
            "select-and-scatter" => Op::SelectAndScatter {
                window: self.window()?,
                select: self.callee("select")?,
                scatter: self.callee("scatter")?,
            },
            "map" => {
                a.ignore(&["dimensions"]);
                Op::Map { body: self.callee("to_apply")? }
            }
            "scan" => Op::Scan(Scan {
                dim: a.dimension()?,
                carries: a.number("num_carries")?,
                reverse: a.flag("is_reverse")?,
                associative: a.optional("is_associative", Cursor::boolean)?,
                body: self.callee("to_apply")?,
            }),
            "dot" => Op::Dot(Box::new(dot(a)?)),
            "ragged-dot" => Op::RaggedDot(Box::new(RaggedDot {
                dot: dot(a)?,
                lhs_ragged: a.indices("lhs_ragged_dims")?,
                rhs_group: a.indices("rhs_group_dims")?,
            })),
            "convolution" => {
                let (input, kernel, output) = a.required("dim_labels", Cursor::dim_labels)?;
                Op::Convolution(Box::new(Convolution {
                    input,
                    kernel,
                    output,
                    feature_groups: a.optional("feature_group_count", Cursor::integer)?.unwrap_or(1),
                    batch_groups: a.optional("batch_group_count", Cursor::integer)?.unwrap_or(1),
                    precision: precision(a)?,
                    window: self.window()?,
                }))
            }
            "sort" => Op::Sort {
                dim: a.dimension()?,
                stable: a.flag("is_stable")?,
                comparator: self.callee("to_apply")?,
            },
            "topk" => {
                a.ignore(&["is_stable"]);
                Op::TopK {
                    k: a.number("k")?,
                    largest: a.optional("largest", Cursor::boolean)?.unwrap_or(true),
                }
            }
            "fft" => Op::Fft {
                kind: a.required("fft_type", |c| c.named("a kind of transform", FftKind::from_name))?,
                lengths: a.required("fft_length", Cursor::indices)?,
            },
            "cholesky" => Op::Cholesky { lower: a.flag("lower")? },
            "triangular-solve" => Op::TriangularSolve(TriangularSolve {
                left_side: a.flag("left_side")?,
                lower: a.flag("lower")?,
                unit_diagonal: a.flag("unit_diagonal")?,
                transpose: a
                    .optional("transpose_a", |c| c.named("a kind of transpose", Transpose::from_name))?
                    .unwrap_or(Transpose::None),
            }),
            "batch-norm-inference" => Op::BatchNormInference(batch_norm(a)?),
            "batch-norm-training" => Op::BatchNormTraining(batch_norm(a)?),
            "batch-norm-grad" => Op::BatchNormGrad(batch_norm(a)?),
            "rng" => {
                Op::Rng(a.required("distribution", |c| c.named("a distribution", Distribution::from_name))?)
            }
            "rng-bit-generator" => Op::RngBitGenerator(
                a.required("algorithm", |c| c.named("a generator", RngAlgorithm::from_name))?,
            ),
            "rng-get-and-update-state" => {
                Op::RngGetAndUpdateState { delta: a.required("delta", Cursor::integer)? }
            }
            "get-tuple-element" => Op::GetTupleElement(a.number("index")?),
            "call" => Op::Call { composite: a.flag("is_composite")?, body: self.callee("to_apply")? },
            "fusion" => {
                // These aliases are promises about memory, not part of what a fusion computes.
                a.ignore(&["output_to_operand_aliasing"]);
                let kind = a.required("kind", |c| c.named("a kind of fusion", FusionKind::from_name))?;
                Op::Fusion(Box::new(Fusion::new(kind, self.callee("calls")?)))
            }
            "while" => Op::While { condition: self.callee("condition")?, body: self.callee("body")? },
            "conditional" => match self.callees("branch_computations")? {
                Some(branches) => Op::Conditional { branches },
                None => Op::Conditional {
                    branches: vec![self.callee("true_computation")?, self.callee("false_computation")?],
                },
            },
            "custom-call" => self.custom_call()?,
            "infeed" => Op::Infeed { config: a.or_default("infeed_config", Cursor::bytes)? },
            "outfeed" => Op::Outfeed {
                config: a.or_default("outfeed_config", Cursor::bytes)?,
                shape: a.optional("outfeed_shape", Cursor::shape)?.unwrap_or(Shape::Token),
            },
            "send" => Op::Send(channel(a)?),
            "send-done" => Op::SendDone(channel(a)?),
            "recv" => Op::Recv(channel(a)?),
            "recv-done" => Op::RecvDone(channel(a)?),
            "get-dimension-size" => Op::GetDimensionSize { dim: a.dimension()? },
            "set-dimension-size" => Op::SetDimensionSize { dim: a.dimension()? },
            _ => {
                a.ignore(&[
                    "result_accuracy",
                    "inferred_dimension",
                    "domain",
                    "cross_program_prefetch_index",
                ]);
                match (plain_op(opcode), opcode.rsplit_once('-')) {
                    (Ok(op), _) if !opcode.starts_with("async-") => op,
                    (_, Some((inner, phase @ ("start" | "update" | "done"))))
                        if !inner.ends_with("-start") =>
                    {
                        self.asynchronous(inner, phase, shape)?
                    }
                    (op, _) => op.map_err(|error| self.start.locate(error))?,
                }
            }
        })
    }

    fn collective(&mut self, opcode: &str) -> Result<Option<Collective>> {
        let (start, reader) = (self.start, std::cell::RefCell::new(self));
        let dim = || match reader.borrow_mut().attributes.indices("dimensions")?[..] {
            [] if opcode == "all-to-all" => Ok(None),
            [dim] => Ok(Some(dim)),
            _ => Err(start.error("expected exactly one dimension")),
        };
        let Some((kind, started)) = collective_kind(opcode, dim, || reader.borrow_mut().callee("to_apply"))?
        else {
            return Ok(None);
        };
        let a = &mut *reader.into_inner().attributes;
        a.ignore(&["constrain_layout", "all_reduce_id"]);
        let name = if kind == CollectiveKind::Permute { "source_target_pairs" } else { "replica_groups" };
        Ok(Some(Collective {
            kind,
            groups: a.or_default(name, Cursor::groups)?,
            channel: a.or_default("channel_id", Cursor::integer)?,
            global_ids: a.flag("use_global_device_ids")?,
            started,
        }))
    }

    /// Reads `async-start` and its kin, or their short forms such as `add-start`, which imply a computation.
    fn asynchronous(&mut self, inner: &str, phase: &str, shape: &Shape) -> Result<Op> {
        self.attributes.ignore(&["async_group_id", "output_to_operand_aliasing"]);
        let thread = self.attributes.optional("async_execution_thread", Cursor::string)?;
        if phase != "start" {
            self.attributes.ignore(&["calls"]);
            return Ok(if phase == "done" { Op::AsyncDone } else { Op::AsyncUpdate });
        }
        let thread = thread.unwrap_or_else(|| "main".to_owned());
        if inner == "async" {
            return Ok(Op::AsyncStart { body: self.callee("calls")?, thread });
        }
        let Ok([Shape::Tuple(operands), result, ..]) = shape.as_tuple() else {
            if self.collective(inner)?.is_none() {
                plain_op(inner).map_err(|error| self.start.locate(error))?;
            }
            return Err(self
                .start
                .error(format!("expected the shape ((operands...), result, ...), found {shape}")));
        };
        let mut body = Computation::new("async_wrapped");
        let parameter =
            |(i, shape): (_, &Shape)| body.push(Instruction::new(Op::Parameter(i), &[], shape.clone()));
        let operands: Vec<_> = operands.iter().enumerate().map(parameter).collect();
        body.push(Instruction::new(self.op(inner, result)?, &operands, result.clone()));
        Ok(Op::AsyncStart { body: self.computations.add_unnamed(body), thread })
    }

    fn custom_call(&mut self) -> Result<Op> {
        let mut called = self.callees("called_computations")?.unwrap_or_default();
        let a = &mut *self.attributes;
        called.extend(a.optional("to_apply", |c| self.computations.reference(c))?);
        // A target's function is never shown these.
        a.ignore(&["window", "dim_labels", "feature_group_count", "batch_group_count", "padding_type"]);
        a.ignore(&["operand_precision", "literal", "schedule"]);
        let version = |c: &mut Cursor<'_>| {
            c.named("an API version", |word| API_VERSIONS.iter().position(|&v| v == word))
        };
        let alias = |c: &mut Cursor<'_>| {
            let output = c.indices()?;
            let ParameterPath { number, path } = c.expect(":").and_then(|()| c.parameter_path())?;
            c.expect(")").map(|()| OperandAlias { output, operand: number, operand_path: path })
        };
        Ok(Op::CustomCall(Box::new(CustomCall {
            target: a.required("custom_call_target", Cursor::string)?,
            backend_config: a.or_default("backend_config", Cursor::bytes)?,
            api_version: a.or_default("api_version", version)?.max(1) as i32,
            has_side_effect: a.flag("custom_call_has_side_effect")?,
            operand_layouts: a.optional("operand_layout_constraints", |c| c.list("{", "}", Cursor::shape))?,
            aliases: a.or_default("output_to_operand_aliasing", |c| c.list("{", "}", alias))?,
            called,
        })))
    }
}

/// A gather's names for the lists of [`IndexingDims`], in the order of its fields.
pub const GATHER_DIMS: [&str; 5] = [
    "offset_dims",
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
];

/// A scatter's names for the same.
pub const SCATTER_DIMS: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
];

fn indexing(a: &mut Attributes<'_>, names: [&str; 5]) -> Result<IndexingDims> {
    Ok(IndexingDims {
        window: a.indices(names[0])?,
        collapsed: a.indices(names[1])?,
        index_map: a.indices(names[2])?,
        operand_batching: a.indices(names[3])?,
        indices_batching: a.indices(names[4])?,
        index_vector: a.number("index_vector_dim")?,
    })
}

fn precision(a: &mut Attributes<'_>) -> Result<Precision> {
    let operand =
        |c: &mut Cursor<'_>| c.named("a precision", |word| OperandPrecision::from_name(&word.to_lowercase()));
    let algorithm =
        |c: &mut Cursor<'_>| c.named("a dot algorithm", |word| ALGORITHMS.iter().position(|&a| a == word));
    let mut operands = a.or_default("operand_precision", |c| c.list("{", "}", operand))?;
    if operands.iter().all(|&precision| precision == OperandPrecision::Default) {
        operands.clear();
    }
    let algorithm = a.or_default("algorithm", algorithm)?;
    Ok(Precision { operands, algorithm: (algorithm > 0).then(|| ALGORITHMS[algorithm].to_owned()) })
}

fn dot(a: &mut Attributes<'_>) -> Result<Dot> {
    Ok(Dot {
        lhs_batch: a.indices("lhs_batch_dims")?,
        rhs_batch: a.indices("rhs_batch_dims")?,
        lhs_contracting: a.indices("lhs_contracting_dims")?,
        rhs_contracting: a.indices("rhs_contracting_dims")?,
        precision: precision(a)?,
    })
}

fn batch_norm(a: &mut Attributes<'_>) -> Result<BatchNorm> {
    let epsilon = a.required("epsilon", |c| c.literal(&Shape::scalar(ElementType::F32))?.to_vec::<f32>())?;
    Ok(BatchNorm::new(epsilon[0], a.number("feature_index")?))
}

fn channel(a: &mut Attributes<'_>) -> Result<Channel> {
    Ok(Channel { id: a.or_default("channel_id", Cursor::integer)?, host: a.flag("is_host_transfer")? })
}
