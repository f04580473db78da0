//! Reads the text that the printer writes. Buffers, dispatches, bindings and expressions are numbered in order.

use super::{Access, Array, Buffer, BufferId, Contraction, Dispatch, Expr, ExprId, Fold, Kind, Memory, Panels};
use super::{Part, Place, Program, Repeat, Stage, Step, Store, verify};
use crate::scalar::ScalarOp;
use crate::text::{Cursor, Parser};
use crate::{DType, Result, Size};

/// Parses and verifies a program.
pub fn parse(text: &str) -> Result<Program> {
    let (text, mut program) = (&mut Cursor::new(text), Program::default());
    while text.peek().is_some() {
        if text.eat_word("buffer") {
            let array = declaration(text, "#", program.buffers.len())?;
            program.buffers.push(Buffer { array, place: place(text)? });
        } else if text.eat_word("dispatch") {
            next_number(text, "@", program.dispatches.len())?;
            program.dispatches.push(dispatch(text)?);
        } else if text.eat_word("initializer") {
            program.initializer = steps(text)?;
        } else {
            text.expect_word("entry")?;
            program.entries.push(steps(text)?);
        }
    }
    verify(&program)?;
    Ok(program)
}

fn number(text: &mut Cursor, sigil: &str) -> Result<u32> {
    text.expect(sigil)?;
    text.integer()
}

fn next_number(text: &mut Cursor, sigil: &str, next: usize) -> Result<()> {
    let start = *text;
    if number(text, sigil)? as usize == next { Ok(()) } else { Err(start.expected(&format!("`{sigil}{next}`"))) }
}

/// As in `b0: 6xf32`.
fn declaration(text: &mut Cursor, sigil: &str, next: usize) -> Result<Array> {
    next_number(text, sigil, next)?;
    text.expect(":")?;
    text.tensor_type().map(|ty| Array { dtype: ty.dtype, len: ty.elements() })
}

fn place(text: &mut Cursor) -> Result<Place> {
    let start = *text;
    Ok(match text.word("a place")? {
        "input" => Place::Input(text.integer()?),
        "output" => Place::Output(text.integer()?),
        "constant" => Place::Constant(text.integer()?),
        "state" => Place::State,
        "temporary" => Place::Temporary,
        _ => return Err(start.expected("a place")),
    })
}

fn buffer(text: &mut Cursor) -> Result<BufferId> {
    number(text, "#").map(BufferId)
}

fn part(text: &mut Cursor) -> Result<Part> {
    Ok(Part { buffer: buffer(text)?, start: if text.eat("+") { text.integer()? } else { 0 } })
}

fn steps(text: &mut Cursor) -> Result<Vec<Step>> {
    text.expect("{")?;
    let mut steps = Vec::new();
    while !text.eat("}") {
        steps.push(text.nested(step)?);
    }
    Ok(steps)
}

fn step(text: &mut Cursor) -> Result<Step> {
    let start = *text;
    Ok(match text.word("a step")? {
        "call" => Step::Call {
            dispatch: number(text, "@")?,
            bindings: text.list("(", ")", part)?,
            origins: text.origins()?,
            renaming: Default::default(),
        },
        "copy" => Step::Copy { from: buffer(text)?, to: text.expect_word("to").and_then(|()| buffer(text))? },
        "loop" => {
            let test = steps(text)?;
            text.expect_word("while")?;
            Step::While { test, flag: buffer(text)?, body: steps(text)? }
        }
        "case" => {
            let (selector, mut branches) = (buffer(text)?, Vec::new());
            while branches.is_empty() || text.sees_word("branch") {
                text.expect_word("branch")?;
                branches.push(steps(text)?);
            }
            Step::Case { selector, branches }
        }
        _ => return Err(start.expected("a step")),
    })
}

fn dispatch(text: &mut Cursor) -> Result<Dispatch> {
    let mut numbers = 0..;
    let bindings = text.list("(", ")", |text| declaration(text, "b", numbers.next().unwrap_or_default()))?;
    text.expect_word("grid")?;
    let grid = text.list("[", "]", Cursor::size)?;
    text.expect("{")?;
    let (mut locals, mut stages) = (Vec::new(), Vec::new());
    while text.eat_word("local") {
        locals.push(declaration(text, "l", locals.len())?);
    }
    let mut repeat = None;
    while stages.is_empty() || !text.eat("}") {
        if repeat.is_none() && text.eat_word("while") {
            repeat = Some(Repeat { test: stages.len(), flag: memory(text)? });
            continue;
        }
        stages.push(stage(text, &grid)?);
    }
    Ok(Dispatch { grid, bindings, locals, stages, repeat })
}

fn stage(text: &mut Cursor, grid: &[Size]) -> Result<Stage> {
    let (start, name) = (*text, text.word("a stage")?);
    let mut stage = Stage { grid: vec![usize::MAX; grid.len()], ..Stage::map(&[]) };
    text.list("[", "]", |text| {
        let (here, shared) = (*text, text.eat("g"));
        let extent = if shared {
            let along = text.integer::<u32>()? as usize;
            *stage.grid.get_mut(along).ok_or_else(|| here.expected("an axis of the grid"))? = stage.extents.len();
            grid[along]
        } else {
            text.size()?
        };
        stage.extents.push(extent);
        Ok(())
    })?;
    if text.eat_word("depth") {
        stage.depth = text.list("[", "]", Cursor::size)?;
    }
    let space = stage.space();
    crate::tensor::check_size(&space).map_err(|error| error.at(start.location()))?;
    stage.kind = match name {
        "map" => Kind::Map,
        "reduce" => Kind::Reduce(fold(text)?),
        "scan" => Kind::Scan(fold(text)?),
        "contract" => Kind::Contract(contraction(text, &space)?),
        "scatter" => Kind::Scatter { guard: text.eat_word("if").then(|| expr_id(text)).transpose()? },
        "sort" => Kind::Sort { inputs: exprs_after(text, "of")?, less: text.lambda()? },
        _ => return Err(start.expected("a stage")),
    };
    text.expect("{")?;
    while text.sees("%") {
        next_number(text, "%", stage.exprs.len())?;
        text.expect("=")?;
        stage.exprs.push(expr(text, &space)?);
    }
    while !text.eat("}") {
        let to = access(text, &space)?;
        text.expect("=")?;
        stage.stores.push(Store { to, value: expr_id(text)? });
    }
    Ok(stage)
}

fn expr_id(text: &mut Cursor) -> Result<ExprId> {
    number(text, "%").map(ExprId)
}

fn exprs_after(text: &mut Cursor, word: &str) -> Result<Vec<ExprId>> {
    text.expect_word(word)?;
    text.items(expr_id)
}

fn fold(text: &mut Cursor) -> Result<Fold> {
    Ok(Fold { inputs: exprs_after(text, "of")?, inits: exprs_after(text, "from")?, combiner: text.lambda()? })
}

fn contraction(text: &mut Cursor, space: &[Size]) -> Result<Contraction> {
    let dtype = text.dtype()?;
    let parts =
        [("pairs", 2), ("quads", 4)].into_iter().find(|(word, _)| text.eat_word(word)).map_or(1, |found| found.1);
    let lhs = access(text, space)?;
    text.expect_word("by")?;
    let rhs = match text.eat_word("panels") {
        true => Panels::Packed { width: text.integer()?, start: access(text, space)? },
        false if text.eat_word("codes") => Panels::Scaled {
            width: text.integer()?,
            codes: expr_id(text)?,
            term: text.expect_word("summing").and_then(|()| expr_id(text))?,
        },
        false => Panels::Loose(expr_id(text)?),
    };
    Ok(Contraction { lhs, rhs, dtype, parts })
}

fn bracketed(text: &mut Cursor, space: &[Size]) -> Result<crate::index::Index> {
    text.expect("[")?;
    let index = text.index(space)?;
    text.expect("]").map(|()| index)
}

fn memory(text: &mut Cursor) -> Result<Memory> {
    if text.sees("l") { number(text, "l").map(Memory::Local) } else { number(text, "b").map(Memory::Binding) }
}

fn access(text: &mut Cursor, space: &[Size]) -> Result<Access> {
    Ok(Access { memory: memory(text)?, index: bracketed(text, space)? })
}

fn expr(text: &mut Cursor, space: &[Size]) -> Result<Expr> {
    let (start, name) = (*text, text.word("an expression")?);
    Ok(match (name, DType::from_name(name), ScalarOp::from_name(name)) {
        ("index", ..) => {
            let dtype = text.dtype()?;
            Expr::Index(bracketed(text, space)?, dtype)
        }
        ("load", ..) => Expr::Load(access(text, space)?),
        ("result", ..) => Expr::Result(text.integer()?),
        (_, Some(dtype), _) => Expr::Constant(text.scalar(dtype)?),
        (_, _, Some(op)) => Expr::Apply(op, text.items(expr_id)?),
        _ => return Err(start.expected("an expression")),
    })
}
