//! Turns the tree of operations into an HLO module.

mod arrays;
mod calls;
mod chlo;
mod collective;
mod control;
mod entry;
mod quantised;
mod quantised_products;
mod refine;
mod scope;
mod series;
mod sharding;
mod special;
mod table;

pub use calls::callees;
pub use entry::{Contract, Parameter};

use crate::attribute::{Attribute, Dictionary, Tensor};
use crate::tree::{Operation, Program, ValueId, body};
use phlox_hlo::{Builder, ComputationId, Module, Value};
use phlox_shape::{DeviceList, ElementType, Error, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use scope::Scope;
use std::cell::RefCell;

/// What every function of a module shares.
struct Importer<'a> {
    program: &'a Program<'a>,
    /// The entry's builder, which keeps the first error of any.
    builder: &'a Builder<'a>,
    /// The functions and meshes.
    symbols: FxHashMap<&'a str, &'a Operation>,
    /// These are made anew in each computation that uses them.
    constants: FxHashMap<ValueId, &'a Tensor>,
    /// The value behind each cast's result.
    casts: FxHashMap<ValueId, ValueId>,
    /// The operands of each sum.
    sums: FxHashMap<ValueId, &'a [ValueId]>,
    /// The functions, unless they are specialised.
    functions: FxHashMap<&'a str, ComputationId>,
    /// It is there if the program has symbolic sizes or several platforms.
    refinement: Option<refine::Refinement>,
    /// For each manual computation, the axes that are manual already.
    manual_around: FxHashMap<*const Operation, sharding::Axes<'a>>,
    /// The `device_ids` of the meshes that have been read.
    device_lists: RefCell<FxHashMap<*const Attribute, DeviceList>>,
    replicas: usize,
    partitions: usize,
}

pub fn import(program: &Program, contract: &Contract) -> Result<Module> {
    let (attributes, operations) = program.module()?;
    let is_refined = contract.platform.is_some() || program.types.iter().any(|ty| ty.symbolic().is_some());
    let builder = Builder::exact(attributes.optional("sym_name")?.unwrap_or("main"));
    let mut importer = Importer {
        program,
        builder: &builder,
        symbols: FxHashMap::default(),
        constants: FxHashMap::default(),
        casts: FxHashMap::default(),
        sums: FxHashMap::default(),
        functions: FxHashMap::default(),
        refinement: is_refined.then(Default::default),
        manual_around: FxHashMap::default(),
        device_lists: RefCell::default(),
        replicas: attributes.optional("mhlo.num_replicas")?.unwrap_or(1),
        partitions: attributes.optional("mhlo.num_partitions")?.unwrap_or(1),
    };
    operations.iter().try_for_each(|operation| importer.declare(operation))?;
    let main = program.main()?;
    let callees = importer.callees_in_order(main)?;
    if importer.partitions > 1 {
        let functions =
            callees.iter().rev().map(|name| importer.function(name)).collect::<Result<Vec<_>>>()?;
        importer.find_manual_axes([main].into_iter().chain(functions));
    }
    for name in callees.into_iter().filter(|_| !is_refined) {
        let function = importer.function(name)?;
        let id = importer.computation(name, |scope| scope.function(body(function)?))?;
        importer.functions.insert(name, id);
    }
    let mut module = entry::import(&importer, main, contract)?;
    module.frontend_attributes.extend(frontend_attributes(attributes)?);
    Ok(module)
}

fn frontend_attributes(attributes: Dictionary) -> Result<Vec<(String, String)>> {
    let Dictionary(entries) = attributes.or_default("mhlo.frontend_attributes")?;
    let text = |value: &Attribute| match value {
        Attribute::Number(ElementType::Pred, bits) => Some((*bits != 0).to_string()),
        _ => value.to::<&str>().ok().map(String::from),
    };
    Ok(entries.iter().filter_map(|(name, value)| Some((name.to_string(), text(value)?))).collect())
}

impl<'a> Importer<'a> {
    fn place(&self, operation: &Operation, error: Error) -> Error {
        self.program.place(operation, error)
    }

    fn declare(&mut self, symbol: &'a Operation) -> Result<()> {
        let name = symbol.attributes().get("sym_name").map_err(|error| self.place(symbol, error))?;
        ensure!(self.symbols.insert(name, symbol).is_none(), "@{name} is defined twice");
        symbol.walk(&mut |operation| {
            if matches!(&*operation.name, "stablehlo.constant" | "chlo.constant" | "sdy.constant")
                && operation.results.len() == 1
                && let Ok(tensor) = operation.attributes().get("value")
            {
                self.constants.insert(operation.results.start, tensor);
            } else if *operation.name == *"builtin.unrealized_conversion_cast" {
                self.casts.extend(operation.results.clone().zip(operation.operands.iter().copied()));
            } else if self.refinement.is_some() && *operation.name == *"stablehlo.add" {
                self.sums.insert(operation.results.start, &operation.operands);
            }
        });
        Ok(())
    }

    fn function(&self, name: &str) -> Result<&'a Operation> {
        let function = self.symbols.get(name).filter(|symbol| *symbol.name == *"func.func");
        function.copied().ok_or_else(|| Error::invalid(format!("there is no function @{name}")))
    }

    /// The functions that `main` reaches, each after those that it calls.
    fn callees_in_order(&self, main: &'a Operation) -> Result<Vec<&'a str>> {
        let callees = |function: &'a Operation| {
            let mut names = Vec::new();
            function.walk(&mut |operation| names.extend(calls::callees(operation).map(|name| (name, false))));
            names
        };
        let (mut entered, mut placed) = (FxHashSet::default(), FxHashSet::default());
        let (mut order, mut pending) = (Vec::new(), callees(main));
        while let Some((name, expanded)) = pending.pop() {
            if expanded {
                placed.insert(name);
                order.push(name);
            } else if entered.insert(name) {
                pending.push((name, true));
                pending.extend(callees(self.function(name)?));
            } else {
                ensure!(placed.contains(name), "@{name} calls itself");
            }
        }
        Ok(order)
    }

    fn computation(
        &self,
        name: &str,
        build: impl for<'b> FnOnce(&Scope<'_, 'b>) -> Result<Value<'b>>,
    ) -> Result<ComputationId> {
        let mut failure = None;
        let id = self.builder.computation(name, |b| {
            build(&Scope::new(self, b)).unwrap_or_else(|error| {
                failure = Some(error);
                b.tuple(&[])
            })
        });
        failure.map_or(Ok(id), Err)
    }

    fn is_single_device(&self) -> bool {
        self.replicas == 1 && self.partitions == 1
    }
}
