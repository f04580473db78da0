//! Loops over the part of an axis that a tile covers.

use davit_ir::flow::Stage;
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Value};
use davit_ir::scalar::{Comparison, ScalarOp};

/// `size` positions from `start` on.
#[derive(Clone)]
pub struct Span {
    pub start: Index,
    pub size: u64,
    /// Where a flag holds, as in the last tile, there are only this many.
    short: Option<(Value, u64)>,
}

/// Receives the start and the static size of a piece along each axis.
pub type Visit<'a> = dyn FnMut(&mut Builder, &[Index], &[u64]) + 'a;

impl Span {
    pub fn new(start: Index, size: u64) -> Span {
        Span { start, size, short: None }
    }

    pub fn whole(extent: u64) -> Span {
        Span::new(Index::default(), extent)
    }

    /// The spans of a piece that [`nest`] visits.
    pub fn all(starts: &[Index], sizes: &[u64]) -> Vec<Span> {
        starts.iter().zip(sizes).map(|(start, &size)| Span::new(start.clone(), size)).collect()
    }

    /// Tile `position` of an axis that is cut every `size`.
    pub fn tile(b: &mut Builder, position: &Index, size: u64, extent: u64) -> Span {
        let (last, number) = (extent.div_ceil(size) as i64 - 1, b.index(position));
        let short = (!extent.is_multiple_of(size)).then(|| {
            let last = b.int(last);
            (b.apply(ScalarOp::Compare(Comparison::Eq), &[number, last]), extent % size)
        });
        Span { start: Index::value(number.0 as usize, 0, last) * size as i64, size, short }
    }

    /// Visits the span in pieces of `step`, and then what is left over, so that every piece's size is static.
    pub fn strip(&self, b: &mut Builder, step: u64, visit: &mut dyn FnMut(&mut Builder, Index, u64)) {
        let short = self.short.map_or(self.size, |(_, size)| size);
        let count = match self.short {
            Some((flag, _)) if short / step != self.size / step => {
                let [few, all] = [short, self.size].map(|size| (size / step) as i64);
                let operands = [flag, b.int(few), b.int(all)];
                Index::value(b.apply(ScalarOp::Select, &operands).0 as usize, few, all)
            }
            _ => Index::constant((self.size / step) as i64),
        };
        let at = |piece: Index| self.start.clone() + piece * step as i64;
        b.repeat(&count, |b, piece| visit(b, at(piece), step));
        match self.short {
            Some((flag, _)) if short % step != self.size % step => {
                let others = b.apply(ScalarOp::Not, &[flag]);
                for (when, size) in [(others, self.size), (flag, short)].into_iter().filter(|(_, size)| size % step > 0)
                {
                    b.when(when, |b| visit(b, at(Index::constant((size / step) as i64)), size % step));
                }
            }
            _ if !self.size.is_multiple_of(step) => visit(b, at(count), self.size % step),
            _ => {}
        }
    }
}

/// The size of each part, when `extent` is cut as evenly as can be into multiples of `unit` no larger than `most`.
pub fn even(extent: u64, most: u64, unit: u64) -> u64 {
    if most >= extent {
        return extent;
    }
    let units = extent.div_ceil(unit);
    (units.div_ceil(units.div_ceil((most / unit).max(1))) * unit).min(extent)
}

/// The extents that loops cover: those of `spans`, and then the whole depth.
pub fn space(stage: &Stage, spans: &[Span]) -> Vec<u64> {
    spans.iter().map(|span| span.size).chain(stage.depth.iter().copied()).collect()
}

/// Strips every span. The axes in `inner` go innermost, in that order and with those steps; the others step by one.
pub fn nest(b: &mut Builder, spans: &[Span], inner: &[(usize, u64)], visit: &mut Visit) {
    fn descend(
        b: &mut Builder,
        spans: &[Span],
        loops: &[(usize, u64)],
        piece: &mut (Vec<Index>, Vec<u64>),
        visit: &mut Visit,
    ) {
        let [(number, step), rest @ ..] = loops else { return visit(b, &piece.0, &piece.1) };
        spans[*number].strip(b, *step, &mut |b, start, size| {
            (piece.0[*number], piece.1[*number]) = (start, size);
            descend(b, spans, rest, piece, visit);
        });
    }
    let outer = (0..spans.len()).filter(|number| inner.iter().all(|(other, _)| other != number));
    let loops: Vec<(usize, u64)> = outer.map(|number| (number, 1)).chain(inner.iter().copied()).collect();
    descend(b, spans, &loops, &mut (vec![Index::default(); spans.len()], vec![1; spans.len()]), visit);
}

/// The point whose lanes cover a piece that is long along at most one axis, and how many lanes there are.
pub fn with_lanes(b: &mut Builder, starts: &[Index], sizes: &[u64]) -> (Vec<Index>, u64) {
    let point = starts.iter().zip(sizes).map(|(start, &size)| start.clone() + b.lane_numbers(size)).collect();
    (point, sizes.iter().product())
}
