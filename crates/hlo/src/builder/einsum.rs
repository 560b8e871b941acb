//! Products in Einstein's notation.

use super::{Builder, Value};
use crate::Dot;
use phlox_shape::{ElementType, Error, Result, ensure};
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// A dimension's name. The order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of an ellipsis, counted from its end.
    Unnamed(Reverse<usize>),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(_) => f.write_str("a dimension of `...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

/// The labels of `term`. `unnamed` gives the length of its ellipsis from the number of its letters.
fn labels(term: &str, unnamed: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        let letter = |c: char| {
            ensure!(c.is_ascii_alphabetic(), "`{c}` in `{term}` is not a letter");
            Ok(Label::Letter(c))
        };
        text.chars().map(letter).collect::<Result<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let middle = (0..unnamed(before.len() + after.len())).rev().map(|i| Label::Unnamed(Reverse(i)));
    Ok(before.into_iter().chain(middle).chain(after).collect())
}

struct Term<'b> {
    value: Value<'b>,
    labels: Vec<Label>,
}

impl<'b> Term<'b> {
    fn find(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn dims_of(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|&label| self.find(label)).collect()
    }

    /// Leaves each label once, by taking diagonals.
    fn take_diagonals(&mut self) -> Result<()> {
        for d in (0..self.labels.len()).rev() {
            let Some(first) = self.find(self.labels[d]).filter(|&first| first < d) else { continue };
            let (x, label) = (self.value, self.labels.remove(d));
            ensure!(x.checked_size(first)? == x.checked_size(d)?, "{label} has two sizes in {}", x.shape());
            let [i, j] = [first, d].map(|d| x.builder.iota(ElementType::S64, &x.dims(), d));
            self.value = i.eq(j).select(x, 0).sum(&[d]);
        }
        Ok(())
    }

    fn sum_unless(&mut self, is_needed: impl Fn(Label) -> bool) {
        let dims: Vec<_> = (0..self.labels.len()).filter(|&d| !is_needed(self.labels[d])).collect();
        if !dims.is_empty() {
            self.value = self.value.sum(&dims);
            self.labels.retain(|&label| is_needed(label));
        }
    }

    fn times(mut self, mut other: Self, is_needed: impl Fn(Label) -> bool) -> Self {
        self.sum_unless(|label| is_needed(label) || other.find(label).is_some());
        other.sum_unless(|label| is_needed(label) || self.find(label).is_some());
        let (shared, left): (Vec<_>, Vec<_>) = self.labels.iter().partition(|&&l| other.find(l).is_some());
        let right = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|&&label| is_needed(label));
        let dot = Dot::new(self.dims_of(&summed), other.dims_of(&summed))
            .with_batch(self.dims_of(&batch), other.dims_of(&batch));
        Self { value: self.value.dot(other.value, dot), labels: [batch, left, right].concat() }
    }
}

/// The operands with their labels, and the output's labels.
fn parse<'b>(equation: &str, operands: &[Value<'b>]) -> Result<(Vec<Term<'b>>, Vec<Label>)> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) = equation.split_once("->").map_or((&*equation, None), |(x, y)| (x, Some(y)));
    let count = inputs.split(',').count();
    ensure!(count == operands.len(), "it names {count} operands, but there are {}", operands.len());
    let term = |(text, &value): (&str, &Value<'b>)| {
        let shape = value.array()?;
        let labels = labels(text, |letters| shape.rank().saturating_sub(letters))?;
        ensure!(labels.len() == shape.rank(), "`{text}` does not fit the rank of {shape}");
        Ok(Term { value, labels })
    };
    let terms = inputs.split(',').zip(operands).map(term).collect::<Result<Vec<_>>>()?;
    let mut uses = BTreeMap::<_, usize>::new();
    terms.iter().flat_map(|term| &term.labels).for_each(|&label| *uses.entry(label).or_default() += 1);
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let Some(text) = output else {
        return Ok((
            terms,
            uses.iter().filter(|&(l, &n)| n == 1 || is_unnamed(l)).map(|(&l, _)| l).collect(),
        ));
    };
    let unnamed = uses.keys().filter(|label| is_unnamed(label)).count();
    ensure!(unnamed == 0 || text.contains("..."), "the output lacks the operands' `...`");
    let output = labels(text, |_| unnamed)?;
    for (i, label) in output.iter().enumerate() {
        ensure!(uses.contains_key(label), "{label} of the output is in no operand");
        ensure!(!output[..i].contains(label), "{label} appears twice in the output");
    }
    Ok((terms, output))
}

/// Gives each label's size, and drops the dimensions of size 1 that broadcast.
fn settle_sizes(terms: &mut [Term]) -> Result<BTreeMap<Label, usize>> {
    let mut sizes = BTreeMap::new();
    for term in &*terms {
        for (&label, own) in term.labels.iter().zip(term.value.dims()) {
            let size = sizes.entry(label).or_insert(own);
            ensure!(own == *size || own == 1 || *size == 1, "{label} has the sizes {size} and {own}");
            *size = if own == 1 { *size } else { own };
        }
    }
    for term in terms {
        let shape = term.value.array()?;
        for (d, &own) in shape.dims().iter().enumerate().rev() {
            if own != sizes[&term.labels[d]] && !shape.is_dynamic_dim(d) {
                term.value = term.value.squeeze(d);
                term.labels.remove(d);
            }
        }
    }
    Ok(sizes)
}

fn einsum<'b>(equation: &str, operands: &[Value<'b>]) -> Result<Value<'b>> {
    let (mut terms, output) = parse(equation, operands)?;
    terms.iter_mut().try_for_each(Term::take_diagonals)?;
    let sizes = settle_sizes(&mut terms)?;
    loop {
        let mut uses = BTreeMap::<_, usize>::new();
        terms
            .iter()
            .flat_map(|term| &term.labels)
            .chain(&output)
            .for_each(|&l| *uses.entry(l).or_default() += 1);
        let outlives =
            |label, x: &Term, y: &Term| uses[&label] > [x, y].iter().filter_map(|t| t.find(label)).count();
        // The pair with the smallest product goes first.
        let elements = |&(i, j): &(usize, usize)| {
            let (x, y) = (&terms[i], &terms[j]);
            let all = x.labels.iter().chain(y.labels.iter().filter(|&&label| x.find(label).is_none()));
            all.filter(|&&label| outlives(label, x, y)).fold(1, |n, label| sizes[label].saturating_mul(n))
        };
        let pairs = (0..terms.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
        let Some((i, j)) = pairs.min_by_key(elements) else { break };
        let (y, x) = (terms.remove(j), terms.remove(i));
        let needed: Vec<_> =
            x.labels.iter().chain(&y.labels).copied().filter(|&l| outlives(l, &x, &y)).collect();
        terms.insert(i, x.times(y, |label| needed.contains(&label)));
    }
    let mut last = terms.pop().ok_or_else(|| Error::invalid("there are no operands"))?;
    last.sum_unless(|label| output.contains(&label));
    Ok(if last.labels == output { last.value } else { last.value.transpose(&last.dims_of(&output)) })
}

impl Builder<'_> {
    /// NumPy's `einsum`, such as `"bij,bjk->bik"`: with any number of operands, `...`, an implicit output, and
    /// repeated letters for diagonals. Of several products, the one with the smallest result is taken first.
    #[track_caller]
    pub fn einsum<'b>(&'b self, equation: &str, operands: &[Value<'b>]) -> Value<'b> {
        self.attempt(&format!("einsum `{equation}`"), || {
            operands.iter().try_for_each(|&x| self.check_reach("an operand", x))?;
            einsum(equation, operands)
        })
    }
}

impl Value<'_> {
    /// NumPy's `@`: the product of the last two dimensions as matrices, with the others broadcast. An operand of
    /// rank 1 is a vector.
    #[track_caller]
    pub fn batch_matmul(self, other: Self) -> Self {
        self.builder.attempt("batch_matmul", || {
            let (x, y) = (self.array()?, other.array()?);
            let fits = y.rank() > 0 && x.dims().last() == y.dims().get(y.rank().saturating_sub(2));
            ensure!(fits, "cannot multiply {x} by {y}");
            let equation = match (x.rank(), y.rank()) {
                (_, 1) => "...j,j->...",
                (1, _) => "j,...jk->...k",
                _ => "...ij,...jk->...ik",
            };
            einsum(equation, &[self, other]).map_err(|error| error.at(format_args!("{x} and {y}")))
        })
    }
}
