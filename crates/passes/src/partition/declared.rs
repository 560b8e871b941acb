//! The factors that a custom call declares in its frontend attributes.

use super::rules::{Factor, Kind, Rule};
use phlox_hlo::Info;

impl Rule {
    /// A declaration that does not fit the call's arrays is ignored, which costs only gathers.
    pub fn declare(&mut self, info: &Info) {
        if let Some(count) = info.frontend_attributes.get("num_batch_dims") {
            self.batch(count.parse().unwrap_or(0));
        } else if let Some(rule) =
            info.frontend_attributes.get("xla.sdy.sharding_rule").and_then(|it| self.read(it))
        {
            *self = rule;
        }
    }

    /// The call treats each place along its leading dimensions alone.
    fn batch(&mut self, count: usize) {
        let first = self.arrays[..self.operands].first().cloned().unwrap_or_default();
        for (d, leading) in first.iter().enumerate().take(count) {
            if self.arrays.iter().all(|dims| dims.get(d).is_some_and(|dim| dim.size == leading.size)) {
                self.whole(Kind::Parallel, (0..self.operands).map(|k| (k, d)), Some(d));
            }
        }
    }

    /// Reads Shardy's `#sdy.op_sharding_rule<([i, jk])->([i]) {i=8, j=2, k=3} ...>`. That says which dimensions are
    /// best split alike, and not that the function can work on parts.
    fn read(&self, text: &str) -> Option<Self> {
        let (arrays, rest) = text.split_once('<')?.1.split_once('{')?;
        let sizes = items(rest.split_once('}')?.0).map(|entry| entry.split_once('='));
        let (names, sizes): (Vec<_>, Vec<_>) = sizes.collect::<Option<_>>()?;
        let factor = |size: &&str| {
            Some(Factor { size: size.parse().ok().filter(|&size| size > 0)?, kind: Kind::Moved })
        };
        let mut rule = Self { factors: sizes.iter().map(factor).collect::<Option<_>>()?, ..self.clone() };
        let mut arrays = arrays.split('[').skip(1);
        for dims in &mut rule.arrays {
            let mut stated = items(arrays.next()?.split_once(']')?.0);
            for dim in dims {
                let (mut rest, mut size) = (stated.next()?, 1usize);
                while !rest.is_empty() {
                    // A name is a letter, and perhaps a number after it.
                    let more = rest.get(1..)?.find(|c: char| c.is_ascii_alphabetic());
                    let name = rest.split_at(more.map_or(rest.len(), |at| at + 1));
                    let factor = names.iter().position(|known| *known == name.0)?;
                    (rest, size) = (name.1, size.checked_mul(rule.factors[factor].size)?);
                    dim.factors.push(factor);
                }
                (size == dim.size).then_some(())?;
            }
        }
        Some(rule)
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
