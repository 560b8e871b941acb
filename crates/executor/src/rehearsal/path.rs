//! The critical path: what a run would take if every piece had a core, and handing it over were free.

use super::{Node, Piece, Share, Span};

fn longest(pieces: &[Piece]) -> Option<(f64, &Piece)> {
    let each = pieces.iter().map(|piece| match piece {
        Piece::Plain(ns) => (*ns, piece),
        Piece::Tile(spans) => (length(spans), piece),
    });
    each.max_by(|a, b| a.0.total_cmp(&b.0))
}

fn length(spans: &[Span]) -> f64 {
    let each = spans.iter().map(|span| match span {
        Span::Alone(times) => times.values().sum(),
        Span::Shared(shared) => longest(&shared.pieces).map_or(0.0, |piece| piece.0),
        Span::SideBySide(nodes) => chain(nodes).0,
    });
    each.sum()
}

/// The length of a block's longest chain, and its steps from the last to the first.
fn chain(nodes: &[Node]) -> (f64, Vec<usize>) {
    let (mut starts, mut end, mut pinned) = (vec![(0.0, None); nodes.len()], (0.0, None), (0.0, None));
    let later = |a: (f64, Option<usize>), b: (f64, Option<usize>)| if b.0 > a.0 { b } else { a };
    for (i, node) in nodes.iter().enumerate() {
        if node.is_pinned {
            starts[i] = later(starts[i], pinned);
        }
        let done = (starts[i].0 + length(&node.spans), Some(i));
        node.successors.iter().for_each(|&next| starts[next as usize] = later(starts[next as usize], done));
        (end, pinned) = (later(end, done), if node.is_pinned { done } else { pinned });
    }
    (end.0, std::iter::successors(end.1, |&step| starts[step].1).collect())
}

/// Adds each step's part of the path to its share.
pub(super) fn charge(spans: &[Span], steps: &mut [Share]) {
    for span in spans {
        match span {
            Span::Alone(times) => {
                times.iter().for_each(|(&step, ns)| steps[step].critical_seconds += ns / 1e9)
            }
            Span::Shared(shared) => match longest(&shared.pieces) {
                Some((_, Piece::Tile(spans))) => charge(spans, steps),
                other => steps[shared.step].critical_seconds += other.map_or(0.0, |piece| piece.0) / 1e9,
            },
            Span::SideBySide(nodes) => {
                chain(nodes).1.into_iter().for_each(|i| charge(&nodes[i].spans, steps))
            }
        }
    }
}

pub(super) fn count_pieces(spans: &[Span], steps: &mut [Share]) {
    for span in spans {
        match span {
            Span::Alone(_) => {}
            Span::Shared(shared) => {
                steps[shared.step].pieces = steps[shared.step].pieces.max(shared.pieces.len());
                for piece in &shared.pieces {
                    if let Piece::Tile(spans) = piece {
                        count_pieces(spans, steps);
                    }
                }
            }
            Span::SideBySide(nodes) => nodes.iter().for_each(|node| count_pieces(&node.spans, steps)),
        }
    }
}
