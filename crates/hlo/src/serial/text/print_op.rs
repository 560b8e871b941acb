//! Prints an op's attributes.

use super::{
    op::{GATHER_DIMS, SCATTER_DIMS},
    print::{indices, joined, quoted},
};
use crate::{
    serial::codes::{API_VERSIONS, without_attributes},
    *,
};
use phlox_shape::{Array, ElementType, Shape};
use std::fmt::{Display, Formatter, Result};

pub struct OpPrinter<'p, 'f> {
    pub f: &'p mut Formatter<'f>,
    /// The computations' names.
    pub computations: &'p [String],
}

fn labels(letters: [(usize, char); 2], spatial: &[usize]) -> String {
    let digits =
        spatial.iter().enumerate().map(|(i, &dim)| (dim, char::from_digit(i as u32, 10).unwrap_or('?')));
    let mut labels: Vec<_> = digits.chain(letters).collect();
    labels.sort_unstable();
    labels.into_iter().map(|(_, label)| label).collect()
}

impl OpPrinter<'_, '_> {
    fn put(&mut self, name: &str, value: &dyn Display) -> Result {
        write!(self.f, ", {name}={value}")
    }

    fn put_if(&mut self, present: bool, name: &str, value: &dyn Display) -> Result {
        if present { self.put(name, value) } else { Ok(()) }
    }

    fn flag(&mut self, name: &str, set: bool) -> Result {
        self.put_if(set, name, &true)
    }

    fn list(&mut self, name: &str, items: &[usize]) -> Result {
        self.put(name, &indices(items))
    }

    fn list_if_any(&mut self, name: &str, items: &[usize]) -> Result {
        self.put_if(!items.is_empty(), name, &indices(items))
    }

    fn callees(&mut self, name: &str, ids: &[ComputationId], braces: bool) -> Result {
        let names = self.computations;
        let list =
            joined(ids, ", ", |f, id| write!(f, "%{}", names.get(id.index()).map_or("?", |name| name)));
        if braces { self.put(name, &format_args!("{{{list}}}")) } else { self.put(name, &list) }
    }

    fn callee(&mut self, name: &str, id: ComputationId) -> Result {
        self.callees(name, &[id], false)
    }

    fn window(&mut self, window: &[WindowDim]) -> Result {
        type Field = fn(&WindowDim) -> String;
        let fields: [(&str, Field); 6] = [
            ("size", |dim| dim.size.to_string()),
            ("stride", |dim| dim.stride.to_string()),
            ("pad", |dim| format!("{}_{}", dim.low, dim.high)),
            ("lhs_dilate", |dim| dim.base_dilation.to_string()),
            ("rhs_dilate", |dim| dim.window_dilation.to_string()),
            ("rhs_reversal", |dim| u8::from(dim.reversed).to_string()),
        ];
        let needed = |&(name, field): &(&str, Field)| {
            name == "size" || window.iter().any(|dim| field(dim) != field(&WindowDim::default()))
        };
        let fields: Vec<_> = fields.into_iter().filter(needed).collect();
        let fields = joined(&fields, " ", |f, (name, field)| {
            write!(f, "{name}={}", joined(window, "x", |f, dim| f.write_str(&field(dim))))
        });
        self.put_if(!window.is_empty(), "window", &format_args!("{{{fields}}}"))
    }

    fn indexing(&mut self, names: [&str; 5], dims: &IndexingDims) -> Result {
        self.list(names[0], &dims.window)?;
        self.list(names[1], &dims.collapsed)?;
        self.list(names[2], &dims.index_map)?;
        self.list_if_any(names[3], &dims.operand_batching)?;
        self.list_if_any(names[4], &dims.indices_batching)?;
        self.put("index_vector_dim", &dims.index_vector)
    }

    fn precision(&mut self, Precision { operands, algorithm }: &Precision) -> Result {
        let any = operands.iter().any(|&precision| precision != OperandPrecision::Default);
        let list = joined(operands, ",", |f, precision| f.write_str(precision.name()));
        self.put_if(any, "operand_precision", &format_args!("{{{list}}}"))?;
        algorithm.iter().try_for_each(|algorithm| self.put("algorithm", algorithm))
    }

    fn dot(&mut self, dot: &Dot) -> Result {
        self.list_if_any("lhs_batch_dims", &dot.lhs_batch)?;
        self.list("lhs_contracting_dims", &dot.lhs_contracting)?;
        self.list_if_any("rhs_batch_dims", &dot.rhs_batch)?;
        self.list("rhs_contracting_dims", &dot.rhs_contracting)?;
        self.precision(&dot.precision)
    }

    fn convolution(&mut self, convolution: &Convolution) -> Result {
        let Convolution { window, input, kernel, output, feature_groups, batch_groups, precision } =
            convolution;
        let image = |dims: &ImageDims| labels([(dims.batch, 'b'), (dims.feature, 'f')], &dims.spatial);
        let kernel = labels([(kernel.input_feature, 'i'), (kernel.output_feature, 'o')], &kernel.spatial);
        self.window(window)?;
        self.put("dim_labels", &format_args!("{}_{kernel}->{}", image(input), image(output)))?;
        self.put_if(*feature_groups != 1, "feature_group_count", feature_groups)?;
        self.put_if(*batch_groups != 1, "batch_group_count", batch_groups)?;
        self.precision(precision)
    }

    fn custom_call(&mut self, call: &CustomCall) -> Result {
        self.put("custom_call_target", &quoted(call.target.as_bytes()))?;
        if let Some(shapes) = &call.operand_layouts {
            let shapes = joined(shapes, ", ", |f, shape| write!(f, "{shape:#}"));
            self.put("operand_layout_constraints", &format_args!("{{{shapes}}}"))?;
        }
        self.flag("custom_call_has_side_effect", call.has_side_effect)?;
        let aliases = joined(&call.aliases, ", ", |f, alias| {
            write!(f, "{}: ({}, {})", indices(&alias.output), alias.operand, indices(&alias.operand_path))
        });
        self.put_if(!call.aliases.is_empty(), "output_to_operand_aliasing", &format_args!("{{{aliases}}}"))?;
        if let Some(version) = API_VERSIONS.get(call.api_version as usize) {
            self.put_if(call.api_version > 1, "api_version", version)?;
        }
        if call.called.is_empty() { Ok(()) } else { self.callees("called_computations", &call.called, true) }
    }

    fn collective(&mut self, op: &Op, collective: &Collective) -> Result {
        self.put_if(collective.channel != 0, "channel_id", &collective.channel)?;
        if collective.kind == CollectiveKind::Permute {
            let pairs = Vec::from_iter(collective.groups.iter());
            let pairs = joined(&pairs, ",", |f, pair| write!(f, "{}", indices(pair)));
            self.put("source_target_pairs", &format_args!("{{{pairs}}}"))?;
        } else {
            self.put("replica_groups", &collective.groups)?;
        }
        self.list_if_any("dimensions", collective.dim().as_slice())?;
        self.flag("use_global_device_ids", collective.global_ids)?;
        op.called().try_for_each(|reducer| self.callee("to_apply", reducer))
    }

    pub fn attributes(&mut self, op: &Op, shape: &Shape, first_operand: Option<&Shape>) -> Result {
        match op {
            Op::Iota { dim } => self.put("iota_dimension", dim),
            Op::Compare { direction, total_order } => {
                self.put("direction", &direction.name())?;
                // The older spelling, which every XLA reads.
                self.put_if(*total_order, "type", &"TOTALORDER")
            }
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                self.put("exponent_bits", exponent_bits)?;
                self.put("mantissa_bits", mantissa_bits)
            }
            Op::Broadcast { dims } | Op::Reverse { dims } | Op::Transpose { permutation: dims } => {
                self.list("dimensions", dims)
            }
            Op::Concatenate { dim } | Op::GetDimensionSize { dim } | Op::SetDimensionSize { dim } => {
                self.list("dimensions", &[*dim])
            }
            Op::Slice(dims) => {
                let dims = joined(dims, ", ", |f, SliceDim { start, limit, stride }| match stride {
                    1 => write!(f, "[{start}:{limit}]"),
                    _ => write!(f, "[{start}:{limit}:{stride}]"),
                });
                self.put("slice", &format_args!("{{{dims}}}"))
            }
            Op::Pad(dims) => {
                let any_interior = dims.iter().any(|dim| dim.interior != 0);
                let padding = joined(dims, "x", |f, PadDim { low, high, interior }| {
                    if any_interior {
                        write!(f, "{low}_{high}_{interior}")
                    } else {
                        write!(f, "{low}_{high}")
                    }
                });
                self.put_if(!dims.is_empty(), "padding", &padding)
            }
            Op::DynamicSlice { sizes } => self.list("dynamic_slice_sizes", sizes),
            Op::Gather(gather) => {
                self.indexing(GATHER_DIMS, &gather.dims)?;
                self.list("slice_sizes", &gather.slice_sizes)?;
                self.flag("indices_are_sorted", gather.sorted)
            }
            Op::Scatter(scatter) => {
                self.indexing(SCATTER_DIMS, &scatter.dims)?;
                self.flag("indices_are_sorted", scatter.sorted)?;
                self.flag("unique_indices", scatter.unique)?;
                self.callee("to_apply", scatter.combiner)
            }
            Op::Reduce { dims, reducer } => {
                self.list("dimensions", dims)?;
                self.callee("to_apply", *reducer)
            }
            Op::ReduceWindow { window, reducer } => {
                self.window(window)?;
                self.callee("to_apply", *reducer)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                self.window(window)?;
                self.callee("select", *select)?;
                self.callee("scatter", *scatter)
            }
            Op::Map { body } => {
                let rank = shape.as_array().map_or(0, |array| array.rank());
                self.list("dimensions", &(0..rank).collect::<Vec<_>>())?;
                self.callee("to_apply", *body)
            }
            Op::Scan(scan) => {
                self.list("dimensions", &[scan.dim])?;
                self.put("num_carries", &scan.carries)?;
                self.flag("is_reverse", scan.reverse)?;
                scan.associative.iter().try_for_each(|known| self.put("is_associative", known))?;
                self.callee("to_apply", scan.body)
            }
            Op::Dot(dot) => self.dot(dot),
            Op::RaggedDot(ragged) => {
                self.dot(&ragged.dot)?;
                self.list("lhs_ragged_dims", &ragged.lhs_ragged)?;
                self.list_if_any("rhs_group_dims", &ragged.rhs_group)
            }
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Sort { dim, stable, comparator } => {
                self.list("dimensions", &[*dim])?;
                self.flag("is_stable", *stable)?;
                self.callee("to_apply", *comparator)
            }
            Op::TopK { k, largest } => {
                self.put("k", k)?;
                self.put("largest", largest)
            }
            Op::Fft { kind, lengths } => {
                self.put("fft_type", &kind.name())?;
                self.list("fft_length", lengths)
            }
            Op::Cholesky { lower } => self.flag("lower", *lower),
            Op::TriangularSolve(solve) => {
                self.flag("left_side", solve.left_side)?;
                self.flag("lower", solve.lower)?;
                self.flag("unit_diagonal", solve.unit_diagonal)?;
                self.put("transpose_a", &solve.transpose.name())
            }
            Op::BatchNormInference(norm) | Op::BatchNormTraining(norm) | Op::BatchNormGrad(norm) => {
                self.put("epsilon", &Array::scalar(norm.epsilon()))?;
                self.put("feature_index", &norm.feature)
            }
            Op::Rng(distribution) => self.put("distribution", &distribution.name()),
            Op::RngBitGenerator(algorithm) => self.put("algorithm", &algorithm.name()),
            Op::RngGetAndUpdateState { delta } => self.put("delta", delta),
            Op::GetTupleElement(index) => self.put("index", index),
            Op::Call { body, composite } => {
                self.callee("to_apply", *body)?;
                self.flag("is_composite", *composite)
            }
            Op::Fusion(fusion) => {
                self.put("kind", &fusion.kind.name())?;
                self.callee("calls", fusion.body)
            }
            Op::While { condition, body } => {
                self.callee("condition", *condition)?;
                self.callee("body", *body)
            }
            Op::Conditional { branches } => match (&branches[..], first_operand) {
                (&[on_true, on_false], Some(Shape::Array(selector)))
                    if selector.ty() == ElementType::Pred =>
                {
                    self.callee("true_computation", on_true)?;
                    self.callee("false_computation", on_false)
                }
                _ => self.callees("branch_computations", branches, true),
            },
            Op::CustomCall(call) => self.custom_call(call),
            Op::AsyncStart { body, thread } => {
                self.put_if(thread != "main", "async_execution_thread", &quoted(thread.as_bytes()))?;
                self.callee("calls", *body)
            }
            Op::Infeed { config } => self.put_if(!config.is_empty(), "infeed_config", &quoted(config)),
            Op::Outfeed { config, shape } => {
                self.put("outfeed_shape", &format_args!("{shape:#}"))?;
                self.put_if(!config.is_empty(), "outfeed_config", &quoted(config))
            }
            Op::Send(channel) | Op::SendDone(channel) | Op::Recv(channel) | Op::RecvDone(channel) => {
                self.put_if(channel.id != 0, "channel_id", &channel.id)?;
                self.flag("is_host_transfer", channel.host)
            }
            // XLA insists on the shardings at either side, which the IR does not keep.
            Op::Domain => self.put("domain", &r#"{kind="sharding", entry={replicated}, exit={replicated}}"#),
            Op::Collective(collective) => self.collective(op, collective),
            Op::Parameter(_) | Op::Constant(_) | without_attributes!() => Ok(()),
        }
    }
}
