//! When each buffer is in use.

use std::collections::BTreeMap;

use davit_ir::flow::{BufferId, Step};

/// For each buffer, the first and last moment at which it must hold its contents. A moment is one call or copy.
#[derive(Default)]
pub struct Lives {
    pub spans: BTreeMap<BufferId, (usize, usize)>,
    /// The moment of each bind.
    pub binds: Vec<usize>,
    now: usize,
}

impl Lives {
    /// The `lasting` buffers are read once the steps have run.
    pub fn of(steps: &[Step], lasting: &[BufferId]) -> Lives {
        let mut lives = Lives::default();
        lives.walk(steps, &mut Vec::new());
        lives.touch(lasting, &mut Vec::new());
        lives
    }

    /// `touched` gathers the buffers that the steps use.
    fn walk(&mut self, steps: &[Step], touched: &mut Vec<BufferId>) {
        for step in steps {
            match step {
                Step::Call { bindings, .. } => {
                    self.touch(&Vec::from_iter(bindings.iter().map(|part| part.buffer)), touched)
                }
                Step::Copy { from, to } => self.touch(&[*from, *to], touched),
                Step::Require(_) => {}
                Step::Bind(bind) => {
                    self.binds.push(self.now);
                    self.touch(&Vec::from_iter(bind.buffers()), touched)
                }
                Step::Case { selector, branches } => {
                    self.touch(&[*selector], touched);
                    branches.iter().for_each(|branch| self.walk(branch, touched));
                }
                Step::While { test, flag, body } => {
                    let (start, mut inside) = (self.now, Vec::new());
                    self.walk(test, &mut inside);
                    self.touch(&[*flag], &mut inside);
                    self.walk(body, &mut inside);
                    // The next turn needs again whatever came from before the loop.
                    inside.retain(|id| self.spans[id].0 < start);
                    self.touch(&inside, touched);
                }
            }
        }
    }

    fn touch(&mut self, buffers: &[BufferId], touched: &mut Vec<BufferId>) {
        for &id in buffers {
            self.spans.entry(id).or_insert((self.now, 0)).1 = self.now;
        }
        touched.extend(buffers);
        self.now += 1;
    }
}
