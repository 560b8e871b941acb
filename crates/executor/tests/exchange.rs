//! Exchanges through shared memory, in programs of nothing else.

use phlox_executor::exchange::Rendezvous;
use phlox_executor::program::{Block, Buffer, Exchange, Host, HostOp, Location, Program, Step, Work};
use phlox_executor::{HostCall, Launch, Loaded, Pool};
use phlox_shape::{ElementType, ErrorKind, Result, Shape};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// An exchange, with the sizes of its operand and its result.
type Sized = (Exchange, usize, usize);

/// Either side of the size at which receivers start to copy for themselves, and in several pieces.
const SIZES: [usize; 3] = [3, 16 << 10, 300_001];

fn operand(place: usize, step: usize, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|i| (i % 251 + place * 31 + step * 7) as u8).collect()
}

/// Exchange `i` takes argument `i` and gives result `i`.
fn program(exchanges: &[Sized]) -> Loaded {
    let mut program = Program { entry: Block::default(), ..Program::default() };
    for (i, &(ref exchange, operand, result)) in exchanges.iter().enumerate() {
        program.buffers.push(Buffer { bytes: operand, location: Location::Parameter(i) });
        program.buffers.push(Buffer { bytes: result, location: Location::Result(i) });
        let host = Host {
            op: HostOp::Exchange(exchange.clone()),
            operand_shapes: vec![Shape::array(ElementType::U8, [operand])],
            result_shape: Shape::array(ElementType::U8, [result]),
            operands: vec![2 * i as u32],
            results: vec![2 * i as u32 + 1],
        };
        let work = Work::Host(Box::new(host));
        program.entry.steps.push(Step { work, origin: None, cost_ns: result as u64, flops: 0, bytes: 0 });
        program.entry.successors.push(Vec::new());
    }
    Loaded::new(&program).unwrap()
}

/// Runs each place's own list of exchanges, as if they had taken different branches. Place `i` is device `10 + i`.
fn run(places: &[Vec<Sized>]) -> Vec<Result<Vec<Vec<u8>>>> {
    let rendezvous = Rendezvous::new((10..10 + places.len()).collect(), Duration::from_secs(120), None);
    let pool = Pool::new(2).unwrap();
    let drive = |place: usize| {
        let (exchanges, stop) = (&places[place], AtomicBool::new(false));
        let operands: Vec<_> = exchanges.iter().enumerate().map(|(i, e)| operand(place, i, e.1)).collect();
        let mut results: Vec<_> = exchanges.iter().map(|exchange| vec![0xff; exchange.2]).collect();
        let arguments: Vec<_> = operands.iter().map(Vec::as_ptr).collect();
        let addresses: Vec<_> = results.iter_mut().map(Vec::as_mut_ptr).collect();
        // SAFETY: the call is the executor's, and this thread alone has this place.
        let host = |call: &HostCall| unsafe { rendezvous.exchange(place, call, &stop) };
        let mut launch = Launch::new(&pool, &arguments, &addresses, std::ptr::null_mut());
        launch.host = Some(&host);
        // SAFETY: the arrays have the sizes that the program states, and it needs no arena.
        let outcome = unsafe { program(exchanges).run(&launch) };
        rendezvous.leave(place, outcome.as_ref().err());
        outcome.map(|()| results)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..places.len()).map(|place| scope.spawn(move || drive(place))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn expected((exchange, bytes, result): &Sized, place: usize, step: usize) -> Vec<u8> {
    let of = |sender: usize| operand(sender, step, *bytes);
    let group = |groups: &[Vec<usize>]| groups.iter().find(|group| group.contains(&place)).unwrap().clone();
    let mut value: Vec<u8> = match exchange {
        Exchange::Gather(groups) => group(groups).into_iter().flat_map(of).collect(),
        Exchange::AllToAll(groups) => {
            let group = group(groups);
            let (part, own) =
                (bytes / group.len(), group.iter().position(|&member| member == place).unwrap());
            group.iter().flat_map(|&member| of(member)[own * part..][..part].to_vec()).collect()
        }
        Exchange::Sum(_) => unreachable!("the compiler's tests have sums"),
        Exchange::Permute(pairs) => {
            pairs.iter().filter(|pair| pair.1 == place).flat_map(|pair| of(pair.0)).collect()
        }
    };
    value.resize(*result, 0);
    value
}

#[test]
fn moves_the_bytes_of_each_kind() {
    let kinds = |part: usize| {
        [
            (Exchange::Gather(vec![vec![4, 0, 2], vec![5], vec![1, 3]]), part, 3 * part),
            (Exchange::AllToAll(vec![vec![1, 0, 5], vec![2, 3, 4]]), 3 * part, 3 * part),
            (Exchange::Permute(vec![(0, 1), (0, 0), (0, 4), (1, 2), (5, 3)]), part, part),
            (Exchange::AllToAll(vec![(0..6).collect()]), 6 * part, 6 * part),
        ]
    };
    let exchanges: Vec<_> = SIZES.into_iter().chain([1; 50]).flat_map(kinds).collect();
    for (place, results) in run(&vec![exchanges.clone(); 6]).into_iter().enumerate() {
        for (step, (result, exchange)) in results.unwrap().iter().zip(&exchanges).enumerate() {
            assert!(*result == expected(exchange, place, step), "place {place} of {exchange:?}");
        }
    }
}

#[test]
fn groups_may_make_different_numbers_of_trips() {
    let (pairs, all) =
        (Exchange::Gather(vec![vec![0, 1], vec![2, 3]]), Exchange::Gather(vec![vec![0, 1, 2, 3]]));
    let trips = |count| [vec![(pairs.clone(), 2, 4); count], vec![(all.clone(), 2, 8)]].concat();
    let whole = [(0, 1), (1, 1), (2, 5), (3, 5)].map(|(place, step)| operand(place, step, 2)).concat();
    for results in run(&[1, 1, 5, 5].map(trips)) {
        assert_eq!(results.unwrap().last(), Some(&whole));
    }
}

#[test]
fn devices_that_disagree_all_fail() {
    let all_fail = |places: &[Vec<Sized>], words: &str| {
        for (outcome, _) in run(places).into_iter().zip(places).filter(|(_, list)| !list.is_empty()) {
            let error = outcome.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains(words), "{error}");
        }
    };
    for part in SIZES {
        let gather = |group: [usize; 2], part| vec![(Exchange::Gather(vec![group.to_vec()]), part, 2 * part)];
        let swap = vec![(Exchange::AllToAll(vec![vec![0, 1]]), 2 * part, 2 * part)];
        all_fail(&[gather([0, 1], part), swap], &format!("device 11 at an all-to-all of {part}-byte parts"));
        all_fail(&[gather([0, 1], part), gather([0, 1], 9)], "device 11 at a gather of 9-byte parts");
        all_fail(&[gather([0, 1], part), gather([1, 0], part)], "in another group");
        all_fail(&[gather([0, 1], part), vec![]], "device 11 ended its run without reaching this collective");
        all_fail(&[gather([0, 1], part), gather([1, 2], part), gather([2, 0], part)], "wait for each other");
    }
}
