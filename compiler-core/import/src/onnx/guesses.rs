//! The search for the branches to take, where a rank would otherwise depend on a size.
//!
//! PyTorch exports `x.squeeze(2)` as an `If` on that axis's extent, whose branches differ in rank. One of them is then
//! imported, and each call is required to take it. If the rest of the model does not fit, the import starts again with
//! another choice.
//!
//! A branch on data that does not fit becomes an error in the calls that take it. Since a wrong choice may be the cause,
//! that comes last.

use std::cell::{Cell, RefCell};

use davit_ir::Size;

use super::syntax::Graph;

/// A model that is wrong for some other reason would otherwise be tried with every combination.
const MAX_ATTEMPTS: u32 = 32;

/// An `If`, known by one of its graphs, and its condition.
type Place = (*const Graph, Size);

#[derive(Default)]
pub struct Guesses {
    /// In the order in which they were first asked for.
    made: RefCell<Vec<(Place, bool)>>,
    failures: u32,
    has_misfit: Cell<bool>,
    allows_misfits: bool,
}

impl Guesses {
    /// Whether to take the condition as true.
    pub fn choose(&self, graph: &Graph, condition: Size) -> bool {
        let (mut made, place) = (self.made.borrow_mut(), (std::ptr::from_ref(graph), condition));
        let earlier = made.iter().find(|guess| guess.0 == place).map(|guess| guess.1);
        made.extend(earlier.is_none().then_some((place, true)));
        earlier.unwrap_or(true)
    }

    pub fn conditions(&self) -> Vec<Size> {
        self.made.borrow().iter().map(|&((_, condition), _)| condition).collect()
    }

    /// Whether to go on without a branch that does not fit.
    pub fn allows_misfit(&self) -> bool {
        self.has_misfit.set(true);
        self.allows_misfits || self.made.borrow().is_empty()
    }

    /// Starts the search again with such branches allowed, if that could help.
    pub fn relent(&mut self) -> bool {
        let helps = self.has_misfit.get() && !self.allows_misfits && !self.made.get_mut().is_empty();
        *self = Guesses { allows_misfits: true, ..Guesses::default() };
        helps
    }

    /// Changes the last guess that has not been tried both ways, if there is one, and forgets those after it.
    pub fn revise(&mut self) -> bool {
        let made = self.made.get_mut();
        self.failures += 1;
        let Some(last) = made.iter().rposition(|guess| guess.1) else { return false };
        made.truncate(last + 1);
        made[last].1 = false;
        self.failures < MAX_ATTEMPTS
    }
}
