//! A bottom-up merge sort, which goes back and forth between the two halves of a local for each input.

use davit_ir::Size;
use davit_ir::flow::{Array, ExprId, Memory, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Value};
use davit_ir::scalar::ScalarOp::{Add, And, Clz, Compare, Min, Not, Or, Select, Shl, Sub};
use davit_ir::scalar::{Comparison, Lambda};

use super::Context;
use super::loops::{Span, nest, starts};
use super::scope::{Body, load, store};

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, inputs: &[ExprId], less: &Lambda, spans: &[Span]) {
    let len = stage.depth[0];
    let rows =
        less.params[..inputs.len()].iter().map(|&dtype| cx.local(b, Array { dtype, len: len * 2 }, Index::default()));
    let rows: Vec<Memory> = rows.collect();
    let sorter = Sorter { body: Body::new(b, cx, stage), rows, less, len };
    let (count, passes) = (Index::constant(sorter.len), doublings(b, len));
    nest(b, spans, &[], &mut |b, pieces| {
        let at = |position: &Index| sorter.body.at(&[starts(pieces), vec![position.clone()]].concat());
        b.repeat(&count, |b, position| {
            let values = at(&position).values(b, inputs);
            sorter.write(b, &position, &values);
        });
        b.repeat(&passes, |b, pass| sorter.merge(b, &pass));
        b.repeat(&count, |b, position| {
            let mut scope = at(&position);
            scope.set_results(&sorter.read(b, &(sorter.half(&passes) + position)));
            scope.store(b);
        });
    });
}

/// How often 1 must be doubled to reach `len`.
pub fn doublings(b: &mut Builder, len: Size) -> Index {
    let last = b.size(len.max(1) - 1);
    let sides = [b.int(b.ty(last).dtype.bits().into()), b.apply(Clz, &[last])];
    let bits = b.apply(Sub, &sides);
    b.as_constant(bits).map_or(Index::value(bits.0 as usize, 0, 31), |bits| Index::constant(bits.to_int()))
}

struct Sorter<'a> {
    body: Body<'a>,
    rows: Vec<Memory>,
    less: &'a Lambda,
    len: Size,
}

impl Sorter<'_> {
    /// Where the elements are after this many passes.
    fn half(&self, passes: &Index) -> Index {
        passes.remainder(2) * self.len
    }

    fn read(&self, b: &mut Builder, position: &Index) -> Vec<Value> {
        self.rows.iter().map(|&row| load(b, self.body.cx, row, position, b.level())).collect()
    }

    fn write(&self, b: &mut Builder, position: &Index, values: &[Value]) {
        self.rows.iter().zip(values).for_each(|(&row, &value)| store(b, row, position, value));
    }

    /// Merges each two neighbouring runs of `2^pass` elements, with no branch on a comparison.
    fn merge(&self, b: &mut Builder, pass: &Index) {
        let [zero, one, last, len] = [Size::ZERO, Size::ONE, self.len - 1, self.len].map(|value| b.size(value));
        let shift = b.index(pass);
        let width = b.apply(Shl, &[one, shift]);
        let [left, middle, right, end] = [zero; 4].map(|value| b.variable(value));
        b.repeat(&Index::constant(self.len), |b, position| {
            let operands = [b.index(&position), b.read(end)];
            let exhausted = b.apply(Compare(Comparison::Eq), &operands);
            b.when(exhausted, |b| {
                let mut after = |start: Value| {
                    let stop = b.apply(Add, &[start, width]);
                    b.apply(Min, &[stop, len])
                };
                let split = after(operands[0]);
                let bounds = [(left, operands[0]), (middle, split), (right, split), (end, after(split))];
                bounds.into_iter().for_each(|(variable, value)| b.assign(variable, value));
            });
            let [(i, has_x, x), (j, has_y, y)] = [(left, middle), (right, end)].map(|(next, stop)| {
                let (next, stop) = (b.read(next), b.read(stop));
                let valid = Index::value(b.apply(Min, &[next, last]).0 as usize, 0, self.len - 1);
                (next, b.apply(Compare(Comparison::Lt), &[next, stop]), self.read(b, &(self.half(pass) + valid)))
            });
            // Ties go to the left run, which makes the sort stable.
            let reasons = [b.apply(Not, &[has_x]), self.body.call(b, self.less, &[&y[..], &x].concat())[0]];
            let wanted = b.apply(Or, &reasons);
            let from_right = b.apply(And, &[has_y, wanted]);
            let taken: Vec<Value> = x.iter().zip(&y).map(|(&x, &y)| b.apply(Select, &[from_right, y, x])).collect();
            self.write(b, &(self.half(&(pass.clone() + 1)) + position), &taken);
            for (variable, now, steps) in [(left, i, [zero, one]), (right, j, [one, zero])] {
                let step = b.apply(Select, &[from_right, steps[0], steps[1]]);
                let next = b.apply(Add, &[now, step]);
                b.assign(variable, next);
            }
        });
    }
}
