//! Loops over the part of an axis that a tile covers.
//!
//! A span is cut into pieces whose sizes are constants, so that they can be vectors or be unrolled. What is left of a
//! fixed span is a smaller piece. What is left of an open one is a piece of the full size, of which only part counts.

use davit_ir::Size;
use davit_ir::flow::Stage;
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Value};
use davit_ir::scalar::{Comparison, Scalar, ScalarOp};

/// Up to `size` positions from `start` on.
#[derive(Clone)]
pub struct Span {
    pub start: Index,
    pub size: Size,
    length: Length,
}

#[derive(Clone)]
enum Length {
    Full,
    /// Where a flag holds, as in the last tile, there are only this many.
    Short(Value, u64),
    /// There are this many: at least one, and a multiple of the number.
    Part(Index, u64),
}

/// Receives a piece along each axis.
pub type Visit<'a> = dyn FnMut(&mut Builder, &[Span]) + 'a;
type VisitPiece<'a> = dyn FnMut(&mut Builder, Span) + 'a;
type Cut = fn(&Span, &mut Builder, u64, &mut VisitPiece);

impl Span {
    pub fn new(start: Index, size: impl Into<Size>) -> Span {
        Span { start, size: size.into(), length: Length::Full }
    }

    pub fn whole(extent: impl Into<Size>) -> Span {
        Span::new(Index::default(), extent)
    }

    /// Tile `position` of an axis that is cut every `size`.
    pub fn tile(b: &mut Builder, position: &Index, size: Size, extent: Size) -> Span {
        let (last, number) = (extent.div_ceil(size) - 1, b.index(position));
        let start = Index::value(number.0 as usize, 0, last) * size;
        match size.fixed().zip(extent.fixed()) {
            _ if extent.is_multiple_of(size) => Span::new(start, size),
            Some((size, extent)) => {
                let last = b.size(last);
                let is_last = b.apply(ScalarOp::Compare(Comparison::Eq), &[number, last]);
                Span { length: Length::Short(is_last, extent % size), ..Span::new(start, size) }
            }
            None => {
                let left = Index::constant(extent) - start.clone();
                Span::part(b, start, size, &left, extent.known_multiple())
            }
        }
    }

    /// `size` positions, or the `left` that remain of a `multiple` if those are fewer.
    fn part(b: &mut Builder, start: Index, size: Size, left: &Index, multiple: u64) -> Span {
        let (sides, most) = ([b.index(left), b.size(size)], size.range().1);
        let count = Index::value(b.apply(ScalarOp::Min, &sides).0 as usize, 1, most);
        Span { length: Length::Part(count, size.gcd(multiple.into()).known_multiple()), ..Span::new(start, most) }
    }

    /// An open span, where it is known to have no more than `size` positions.
    pub fn at_most(&self, size: u64) -> Span {
        if self.size.is_open() { self.clone() } else { Span { size: self.size.min(size), ..self.clone() } }
    }

    /// Whether its length is known only in a call.
    pub fn is_open(&self) -> bool {
        self.size.is_open() || matches!(self.length, Length::Part(..))
    }

    /// The size of a piece, or the typical size of any span.
    pub fn most(&self) -> u64 {
        self.size.typical()
    }

    /// How many positions there are, unless it is a fixed axis's tile.
    pub fn count(&self) -> Index {
        if let Length::Part(count, _) = &self.length { count.clone() } else { Index::constant(self.size) }
    }

    fn multiple(&self) -> u64 {
        if let Length::Part(_, multiple) = self.length { multiple } else { self.size.known_multiple() }
    }

    /// Whether pieces of `step` leave nothing of an open span.
    pub fn is_multiple_of(&self, step: u64) -> bool {
        self.multiple().is_multiple_of(step)
    }

    /// The position `offset` into a piece, or its last if it has no more.
    pub fn at(&self, b: &mut Builder, offset: Index) -> Index {
        let Length::Part(count, multiple) = &self.length else { return self.start.clone() + offset };
        if offset.is_within(*multiple) {
            return self.start.clone() + offset;
        }
        let sides = [b.index(&offset), b.index(&(count.clone() + -1))];
        self.start.clone() + Index::value(b.apply(ScalarOp::Min, &sides).0 as usize, 0, offset.range().1)
    }

    /// A piece as a vector. Lanes past its end repeat its last position.
    pub fn lanes(&self, b: &mut Builder) -> Index {
        let numbers = b.lane_numbers(self.most());
        self.at(b, numbers)
    }

    /// Whether a piece reaches `offset`, which may be a vector.
    pub fn reaches(&self, b: &mut Builder, offset: &Index) -> Value {
        if offset.is_within(self.count().range().0) {
            return b.constant(Scalar::bool(true));
        }
        let sides = [b.index(offset), b.index(&self.count())];
        b.apply(ScalarOp::Compare(Comparison::Lt), &sides)
    }

    /// Visits the span in pieces of `step`, and then what is left over.
    pub fn strip(&self, b: &mut Builder, step: u64, visit: &mut VisitPiece) {
        let at = |piece: Index| self.start.clone() + piece * step;
        if self.is_open() {
            let whole = self.count().quotient(step);
            b.repeat(&whole, |b, piece| visit(b, Span::new(at(piece), step)));
            if !self.is_multiple_of(step) {
                let [rest, zero] = [self.count().remainder(step), Index::default()].map(|index| b.index(&index));
                let multiple = Size::from(step).gcd(self.multiple().into()).known_multiple();
                let length = Length::Part(Index::value(rest.0 as usize, 1, step - 1), multiple);
                let remains = b.apply(ScalarOp::Compare(Comparison::Ne), &[rest, zero]);
                b.when(remains, |b| visit(b, Span { length, ..Span::new(at(whole), step) }));
            }
            return;
        }
        let (size, last) =
            (self.most(), if let Length::Short(flag, size) = self.length { Some((flag, size)) } else { None });
        let count = match last {
            Some((flag, short)) if short / step != size / step => {
                let [few, all] = [short, size].map(|size| (size / step) as i64);
                let operands = [flag, b.int(few), b.int(all)];
                Index::value(b.apply(ScalarOp::Select, &operands).0 as usize, few, all)
            }
            _ => Index::constant(size / step),
        };
        b.repeat(&count, |b, piece| visit(b, Span::new(at(piece), step)));
        match last {
            Some((flag, short)) if short % step != size % step => {
                let others = b.apply(ScalarOp::Not, &[flag]);
                for (when, size) in [(others, size), (flag, short)].into_iter().filter(|(_, size)| size % step > 0) {
                    b.when(when, |b| visit(b, Span::new(at(Index::constant(size / step)), size % step)));
                }
            }
            _ if !size.is_multiple_of(step) => visit(b, Span::new(at(count), size % step)),
            _ => {}
        }
    }

    /// The same for work that loops over each piece anyway. One copy of it then serves all of an open span.
    pub fn blocks(&self, b: &mut Builder, step: u64, visit: &mut VisitPiece) {
        if !self.is_open() || self.is_multiple_of(step) {
            return self.strip(b, step, visit);
        }
        b.repeat(&(self.count() + (step - 1)).quotient(step), |b, piece| {
            let left = self.count() - piece.clone() * step;
            let block = Span::part(b, self.start.clone() + piece * step, step.into(), &left, self.multiple());
            visit(b, block);
        });
    }

    /// Visits a piece as it is or, if it is open and wider than a `register`, as so many narrower ones.
    pub fn narrowed(&self, b: &mut Builder, register: u64, visit: &mut VisitPiece) {
        if self.is_open() && self.most() > register { self.strip(b, register, visit) } else { visit(b, self.clone()) }
    }
}

/// The size of each part, when `extent` is cut as evenly as can be into multiples of `unit` no larger than `most`.
pub fn even(extent: impl Into<Size>, most: u64, unit: u64) -> u64 {
    let extent = extent.into();
    let Some(extent) = extent.fixed() else {
        return (most.min(extent.range().1 as u64 + unit - 1) / unit).max(1) * unit;
    };
    if most >= extent {
        return extent;
    }
    let units = extent.div_ceil(unit);
    (units.div_ceil(units.div_ceil((most / unit).max(1))) * unit).min(extent)
}

/// The extents that loops typically cover: those of `spans`, and then the whole depth.
pub fn space(stage: &Stage, spans: &[Span]) -> Vec<u64> {
    spans.iter().map(Span::most).chain(stage.depth.iter().map(|extent| extent.typical())).collect()
}

pub fn starts(spans: &[Span]) -> Vec<Index> {
    spans.iter().map(|span| span.start.clone()).collect()
}

/// Strips every span. The axes in `inner` go innermost, in that order and with those steps; the others step by one.
pub fn nest(b: &mut Builder, spans: &[Span], inner: &[(usize, u64)], visit: &mut Visit) {
    nest_by(Span::strip, b, spans, inner, visit);
}

/// The same in [blocks](Span::blocks).
pub fn nest_blocks(b: &mut Builder, spans: &[Span], inner: &[(usize, u64)], visit: &mut Visit) {
    nest_by(Span::blocks, b, spans, inner, visit);
}

/// Visits pieces as they are, but one position at a time along those of the `axes` where they are open.
pub fn nest_narrowed(b: &mut Builder, pieces: &[Span], axes: &[(usize, u64)], visit: &mut Visit) {
    let [(number, _), rest @ ..] = axes else { return visit(b, pieces) };
    pieces[*number].narrowed(b, 1, &mut |b, piece| nest_narrowed(b, &with(pieces, *number, piece), rest, visit));
}

fn nest_by(cut: Cut, b: &mut Builder, spans: &[Span], inner: &[(usize, u64)], visit: &mut Visit) {
    fn descend(cut: Cut, b: &mut Builder, spans: &[Span], loops: &[(usize, u64)], visit: &mut Visit) {
        let [(number, step), rest @ ..] = loops else { return visit(b, spans) };
        cut(&spans[*number], b, *step, &mut |b, piece| descend(cut, b, &with(spans, *number, piece), rest, visit));
    }
    let outer = (0..spans.len()).filter(|number| inner.iter().all(|(other, _)| other != number));
    let loops: Vec<(usize, u64)> = outer.map(|number| (number, 1)).chain(inner.iter().copied()).collect();
    descend(cut, b, spans, &loops, visit);
}

/// The spans with another in one place.
pub fn with(spans: &[Span], number: usize, span: Span) -> Vec<Span> {
    let mut spans = spans.to_vec();
    spans[number] = span;
    spans
}

/// The point whose lanes cover pieces that are long along at most one axis, and how many lanes there are.
pub fn with_lanes(b: &mut Builder, pieces: &[Span]) -> (Vec<Index>, u64) {
    (pieces.iter().map(|piece| piece.lanes(b)).collect(), pieces.iter().map(Span::most).product())
}
