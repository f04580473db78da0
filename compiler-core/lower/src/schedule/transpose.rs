//! Maps that load along one axis and store along another. They work in squares, which are turned in registers.

use davit_ir::flow::{Access, Array, Expr, ExprId, Memory, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Statement, Value};

use super::loops::{Span, nest_blocks, starts, with};
use super::scope::{Body, load, store};
use super::{CACHE_LINE, Context};

/// A formula of up to this many expressions is repeated for each row of a square. A longer one loops over a copy.
const UNROLLED: usize = 8;

/// How many steps ahead lines are fetched. The processor's own prefetching does not follow so many far streams.
const AHEAD: i64 = 32;

/// Each of `loads` is contiguous `across`, and the vectors run `along`. Ragged squares gather instead.
pub fn emit(
    b: &mut Builder,
    cx: &mut Context,
    stage: &Stage,
    spans: &[Span],
    [across, along]: [usize; 2],
    side: u64,
    loads: &[ExprId],
) {
    let access = |&id: &ExprId| if let Expr::Load(access) = stage.expr(id) { Some((id, access)) } else { None };
    let loads: Vec<(ExprId, &Access)> = loads.iter().filter_map(access).collect();
    let line = (CACHE_LINE / cx.element(loads[0].1.memory).bytes()).max(side);
    let copy = |(_, load): &(ExprId, &Access)| {
        let array = Array::new(cx.element(load.memory), side * side);
        cx.local(b, array, Index::default())
    };
    let copies = (stage.exprs.len() > UNROLLED).then(|| loads.iter().map(copy).collect());
    let squares = Squares { body: Body::new(b, cx, stage), across, along, side, loads, copies };
    let wide = spans[along].clone();
    nest_blocks(b, &with(spans, along, Span::whole(1)), &[(across, line)], &mut |b, pieces| {
        wide.strip(b, side, &mut |b, columns| {
            let pieces = with(pieces, along, columns);
            squares.prefetch(b, &starts(&pieces), &Vec::from_iter(pieces.iter().map(Span::most)));
            pieces[across].strip(b, side, &mut |b, rows| squares.square(b, &with(&pieces, across, rows)));
        });
    });
}

struct Squares<'a> {
    body: Body<'a>,
    across: usize,
    along: usize,
    side: u64,
    loads: Vec<(ExprId, &'a Access)>,
    /// For each load, the local that holds its turned square.
    copies: Option<Vec<Memory>>,
}

impl Squares<'_> {
    fn moved(&self, corner: &[Index], down: Index, right: Index) -> Vec<Index> {
        let mut point = corner.to_vec();
        point[self.across] = corner[self.across].clone() + down;
        point[self.along] = corner[self.along].clone() + right;
        point
    }

    /// Fetches the lines of a later block, of the buffers that do not fit in L2.
    fn prefetch(&self, b: &mut Builder, corner: &[Index], sizes: &[u64]) {
        let loads = self.loads.iter().map(|&(_, load)| (load, [1, sizes[self.along]]));
        let stores = self.body.stage.stores.iter().map(|store| (&store.to, [sizes[self.across], 1]));
        for (access, [rows, columns]) in loads.chain(stores) {
            let is_direct = Expr::Load(access.clone()).operands().is_empty();
            if !is_direct || b.array(access.memory).bytes().typical() <= self.body.cx.machine.l2_bytes {
                continue;
            }
            for line in 0..(rows * columns) as i64 {
                let (down, right) = (line % rows as i64, line / rows as i64 + AHEAD);
                let point = self.moved(corner, Index::constant(down), Index::constant(right));
                let position = self.body.at(&point).position(b, access);
                let address = b.address(access.memory, &position);
                b.push(Statement::Prefetch(address));
            }
        }
    }

    fn square(&self, b: &mut Builder, pieces: &[Span]) {
        let (corner, rows, columns) = (&starts(pieces), &pieces[self.across], &pieces[self.along]);
        let (lanes, side) = (columns.lanes(b) - columns.start.clone(), self.side as i64);
        let finish = |b: &mut Builder, row: Index, turned: Vec<Value>| {
            let mut scope = self.body.at(&self.moved(corner, row, lanes.clone()));
            self.loads.iter().zip(turned).for_each(|(&(id, _), value)| scope.set(id, value));
            scope.store(b);
        };
        if [rows, columns].iter().any(|piece| piece.is_open() || piece.most() < self.side) {
            return b.repeat(&rows.count(), |b, row| finish(b, row, Vec::new()));
        }
        let rows: Vec<Vec<Value>> = self.loads.iter().map(|(_, load)| self.turned(b, corner, load)).collect();
        let Some(copies) = &self.copies else {
            for row in 0..side {
                finish(b, Index::constant(row), rows.iter().map(|rows| rows[row as usize]).collect());
            }
            return;
        };
        for (&copy, rows) in copies.iter().zip(rows) {
            (0..).zip(rows).for_each(|(row, value)| store(b, copy, &(lanes.clone() + row * side), value));
        }
        b.repeat(&Index::constant(side), |b, row| {
            let place = row.clone() * side + lanes.clone();
            let turned = copies.iter().map(|&copy| load(b, self.body.cx, copy, &place, b.level())).collect();
            finish(b, row, turned);
        });
    }

    /// The rows of the square that `access` loads.
    fn turned(&self, b: &mut Builder, corner: &[Index], access: &Access) -> Vec<Value> {
        let lanes = b.lane_numbers(self.side);
        let columns = (0..self.side as i64).map(|column| {
            let point = self.moved(corner, lanes.clone(), Index::constant(column));
            let position = self.body.at(&point).position(b, access);
            let value = load(b, self.body.cx, access.memory, &position, b.level());
            b.splat(value, self.side)
        });
        let columns = columns.collect();
        transpose(b, columns)
    }
}

/// Each round swaps the off-diagonal blocks of one size, which every instruction set does in a shuffle or two.
fn transpose(b: &mut Builder, mut rows: Vec<Value>) -> Vec<Value> {
    let side = rows.len() as u64;
    for block in (0..side.ilog2()).map(|round| 1 << round) {
        for upper in (0..side).filter(|row| row & block == 0) {
            let [x, y] = [upper, upper + block].map(|row| row as usize);
            [rows[x], rows[y]] = exchange(b, rows[x], rows[y], block);
        }
    }
    rows
}

/// Swaps the odd blocks of `x` with the even ones of `y`.
pub fn exchange(b: &mut Builder, x: Value, y: Value, block: u64) -> [Value; 2] {
    let side = b.ty(x).lanes;
    let lane = |lane: u64| if lane & block == 0 { lane } else { side + lane - block };
    [0, block].map(|shift| b.shuffle(x, y, (0..side).map(|n| lane(n) + shift)))
}
