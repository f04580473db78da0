//! A graph as text. Its stages read as the flow level's do, with `bN` for buffer `N`.

use std::fmt::{Display, Formatter, Result};

use davit_ir::text::list;

use super::{BlockId, Graph, INITIALIZER, Item, StageId};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for (number, buffer) in self.buffers.iter().enumerate().filter(|(_, buffer)| !buffer.users.is_empty()) {
            write!(f, "buffer b{number}: {} {} in {}", buffer.ty, buffer.place, buffer.home)?;
            let flags = [(buffer.fixed_layout, " fixed"), (buffer.rewritten, " rewritten"), (buffer.steers, " steers")];
            flags.iter().filter(|flag| flag.0).try_for_each(|flag| f.write_str(flag.1))?;
            buffer.alias.iter().try_for_each(|input| write!(f, " aliases b{}", input.0))?;
            writeln!(f)?;
        }
        self.print_block(f, "initializer", INITIALIZER)?;
        self.entries.iter().try_for_each(|&block| self.print_block(f, "entry", block))
    }
}

impl Graph {
    fn print_block(&self, f: &mut Formatter, head: &str, block: BlockId) -> Result {
        writeln!(f, "{head} {block} {{")?;

        for item in &self.blocks[block] {
            match item {
                &Item::Stage(id) => self.print_stage(f, id)?,
                Item::Require(requirement) => writeln!(f, "  {requirement}")?,
                Item::Bind(bind) => writeln!(f, "  {bind}")?,
                Item::Group(members) => {
                    writeln!(f, "  group {}", list(members))?;
                    members.iter().try_for_each(|&id| self.print_stage(f, id))?;
                }
                &Item::While { test, flag, body, serial } => {
                    self.print_block(f, if serial { "serial loop" } else { "loop" }, test)?;
                    self.print_block(f, &format!("while b{}", flag.0), body)?;
                }
                Item::Case { selector, branches } => {
                    branches
                        .iter()
                        .try_for_each(|&branch| self.print_block(f, &format!("case b{}", selector.0), branch))?;
                }
            }
        }
        writeln!(f, "}}")
    }

    fn print_stage(&self, f: &mut Formatter, id: StageId) -> Result {
        write!(f, "  {id}: {}", self.stage(id).to_string().trim_start())
    }
}
