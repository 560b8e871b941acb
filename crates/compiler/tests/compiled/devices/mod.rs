//! Programs that span several devices.

mod collectives;
mod shardings;

use crate::check::{isas, load, run_on};
use crate::guarded::Edge;
use phlox_executor::{Pool, exchange::Rendezvous};
use phlox_hlo::Module;
use phlox_shape::{Array, Literal};
use std::time::Duration;

/// Compiles a module without shardings, and gives the results of each of its devices.
fn run(module: &Module, arguments: &[Vec<Literal>], keep_denormals: bool) -> Result<Vec<Vec<Array>>, String> {
    let (loaded, pool) = (load(module, *isas().last().unwrap(), keep_denormals)?, Pool::new(2).unwrap());
    let rendezvous = Rendezvous::new((0..arguments.len()).collect(), Duration::from_secs(120), None);
    let drive = |place: usize| {
        let results =
            run_on((&pool, Edge::End), (place, Some(&rendezvous)), module, &loaded, &arguments[place]);
        rendezvous.leave(place, None);
        results
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..arguments.len()).map(|place| scope.spawn(move || drive(place))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn arrays(value: &Literal) -> Vec<Array> {
    value.leaves().into_iter().map(|leaf| leaf.as_array().unwrap().clone()).collect()
}
