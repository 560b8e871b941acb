//! A dependency graph whose nodes can be merged as long as that makes no cycle.
//!
//! It keeps a topological order, so a search for a cycle stays between the two nodes (Pearce and Kelly).

/// A merge is refused after looking at this many edges, which keeps the whole pass linear.
const BUDGET: usize = 2000;

pub(super) struct Graph {
    parent: Vec<usize>,
    order: Vec<usize>,
    /// The successors, then the predecessors. An entry may name a node that has since been merged.
    edges: [Vec<Vec<usize>>; 2],
}

impl Graph {
    /// Nodes with these distinct places in a topological order.
    pub fn new(order: Vec<usize>) -> Self {
        Self {
            parent: (0..order.len()).collect(),
            edges: [0, 1].map(|_| vec![Vec::new(); order.len()]),
            order,
        }
    }

    pub fn connect(&mut self, from: usize, to: usize) {
        if from != to && self.edges[0][from].last() != Some(&to) {
            self.edges[0][from].push(to);
            self.edges[1][to].push(from);
        }
    }

    /// The node that `node` is now part of.
    pub fn find(&mut self, mut node: usize) -> usize {
        while self.parent[node] != node {
            self.parent[node] = self.parent[self.parent[node]];
            node = self.parent[node];
        }
        node
    }

    /// The nodes that have not been merged away, in order.
    pub fn sorted(&self) -> Vec<usize> {
        let mut nodes: Vec<_> = (0..self.parent.len()).filter(|&node| self.parent[node] == node).collect();
        nodes.sort_unstable_by_key(|&node| self.order[node]);
        nodes
    }

    /// What lies beyond `start` and before `end` in the direction `side`, unless a path through it reaches `end`.
    fn between(&mut self, start: usize, end: usize, side: usize) -> Option<Vec<usize>> {
        let (mut found, mut seen, mut budget) = (vec![start], rustc_hash::FxHashSet::default(), BUDGET);
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            budget = budget.checked_sub(self.edges[side][node].len())?;
            for i in 0..self.edges[side][node].len() {
                let other = self.find(self.edges[side][node][i]);
                if other == end && node != start {
                    return None;
                }
                if other != start
                    && other != end
                    && (self.order[other] < self.order[end]) == (side == 0)
                    && seen.insert(other)
                {
                    found.push(other);
                }
            }
            next += 1;
        }
        found.swap_remove(0);
        found.sort_unstable_by_key(|&node| self.order[node]);
        Some(found)
    }

    /// Makes `gone` part of `kept`, unless a path through a third node joins them.
    pub fn merge(&mut self, kept: usize, gone: usize) -> bool {
        let (early, late) = if self.order[kept] < self.order[gone] { (kept, gone) } else { (gone, kept) };
        let Some(after) = self.between(early, late, 0) else { return false };
        let Some(before) = self.between(late, early, 1) else { return false };
        let moved = || before.iter().chain([&gone, &kept]).chain(&after);
        let mut places: Vec<_> = moved().map(|&node| self.order[node]).collect();
        places.sort_unstable();
        moved().zip(places).for_each(|(&node, place)| self.order[node] = place);
        self.parent[gone] = kept;
        for edges in &mut self.edges {
            let moved = std::mem::take(&mut edges[gone]);
            edges[kept].extend(moved);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::Graph;

    #[test]
    fn merges_keep_the_order_and_refuse_cycles() {
        let mut graph = Graph::new((0..5).collect());
        [(0, 1), (2, 3), (1, 4)].into_iter().for_each(|(from, to)| graph.connect(from, to));
        assert!(!graph.merge(0, 4));
        assert!(graph.merge(3, 0));
        assert_eq!(graph.sorted(), [2, 3, 1, 4]);
        assert!(!graph.merge(2, 1));
    }
}
