//! The checking evaluator of kernel IR.
//!
//! It reports what compiled code would get away with or crash on: an access out of bounds, a use of memory that was
//! never written, and a primitive applied to operands on which processors differ. In a GPU's kernel it also reports
//! races, and barriers that only some threads reach. A workgroup's threads take each statement together.

mod memory;
#[cfg(test)]
mod tests;

use davit_ir::index::Index;
use davit_ir::kernel::{self, Address, Array, Expr, Factors, Kernel, Memory, Pack, Run, Statement, Tile, Type, Value};
use davit_ir::machine::MatrixUnit;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::{DType, Diagnostic, Result, Size, ensure};
pub(crate) use memory::Bytes;
use memory::{Cell, Region, Touch};

/// Verifies a kernel that has no open sizes, and runs every tile of it.
pub fn run(kernel: &Kernel, bindings: &mut [&mut [u8]]) -> Result<()> {
    let results = dispatch(
        kernel,
        kernel.tiles.typical(),
        u64::MAX,
        bindings.iter().map(|bytes| Bytes::filled(bytes)).collect(),
    )?;
    bindings.iter_mut().zip(results).for_each(|(bytes, result)| bytes.copy_from_slice(&result.data));
    Ok(())
}

/// Runs so many tiles with so many bytes of scratch, over bindings that may be partly unwritten. Gives them back.
pub(crate) fn dispatch(kernel: &Kernel, tiles: u64, scratch: u64, bindings: Vec<Bytes>) -> Result<Vec<Bytes>> {
    let blame = |place: String, error: Diagnostic| Diagnostic::bug(format!("kernel {}{place}: {error}", kernel.name));
    // An open binding is as long as its slot, and the last one lists the other sizes.
    let given = |(array, bytes): (&Array, &Bytes)| {
        Array::new(array.dtype, array.len.fixed().unwrap_or(bytes.data.len() as u64 / array.dtype.bytes()))
    };
    let arrays: Vec<Array> = kernel.bindings.iter().zip(&bindings).map(given).collect();
    check(kernel, &arrays, &bindings).map_err(|error| blame(String::new(), error))?;
    let listed = |size: Size| {
        let position = kernel.sizes.iter().position(|&listed| listed == size);
        position.map_or(size, |position| {
            Scalar::read(DType::I32, &bindings[bindings.len() - 1].data, position).to_int().into()
        })
    };
    let locals: Vec<Array> =
        kernel.locals.iter().map(|local| Array::new(local.dtype, listed(local.len).max(0))).collect();
    if let Some(number) =
        (0..locals.len()).find(|&n| !(listed(kernel.local_offset(n)) + locals[n].bytes()).is_at_most(scratch))
    {
        return Err(blame(
            String::new(),
            Diagnostic::bug(format!("l{number} ends past its {scratch} bytes of scratch")),
        ));
    }
    let threads: Vec<usize> = (0..kernel.threads.unwrap_or(1) as usize).collect();
    let registers = |types: &[Type]| types.iter().map(|ty| vec![None; threads.len() * ty.lanes as usize]).collect();
    let watched = |memory: Memory| kernel.threads.is_some() && kernel.writes(memory);
    let region = |memory: Memory, array: Array, bytes: Bytes| {
        Region::new(array.dtype, array.len.typical(), bytes, watched(memory))
    };
    let binding = |(number, bytes): (u32, Bytes)| region(Memory::Binding(number), arrays[number as usize], bytes);
    let local =
        |(number, &array): (u32, &Array)| region(Memory::Local(number), array, Bytes::blank(array.bytes().typical()));
    let mut state = State {
        kernel,
        bindings: (0..).zip(bindings).map(binding).collect(),
        locals: Vec::new(),
        values: registers(&kernel.types),
        variables: Vec::new(),
        tile: 0,
        phase: 0,
    };
    for tile in 0..tiles {
        state.locals = (0..).zip(&locals).map(local).collect();
        (state.tile, state.variables) = (tile, registers(&kernel.variables));
        state.block(&kernel.body, &threads).map_err(|error| blame(format!(", tile {tile}"), error))?;
    }
    Ok(state.bindings.into_iter().map(|region| region.bytes).collect())
}

fn check(kernel: &Kernel, arrays: &[Array], bindings: &[Bytes]) -> Result<()> {
    ensure!(bindings.len() == kernel.bindings.len(), "got {} of {} bindings", bindings.len(), kernel.bindings.len());
    for (number, (array, Bytes { data, .. })) in arrays.iter().zip(bindings).enumerate() {
        ensure!(array.bytes().is_at_most(data.len()), "b{number} is {array}, but got {} bytes", data.len());
    }
    kernel::verify(kernel)
}

struct State<'a> {
    kernel: &'a Kernel,
    bindings: Vec<Region>,
    locals: Vec<Region>,
    /// Each has the lanes of every thread in turn.
    values: Vec<Vec<Cell>>,
    variables: Vec<Vec<Cell>>,
    tile: u64,
    /// How many barriers have been passed.
    phase: u64,
}

impl State<'_> {
    fn lanes(&self, value: Value, thread: usize) -> &[Cell] {
        let count = self.kernel.ty(value).lanes as usize;
        &self.values[value.0 as usize][thread * count..][..count]
    }

    /// A lane that decides an address or a branch.
    fn int(&self, value: Value, thread: usize, lane: usize) -> Result<i128> {
        let known = self.lanes(value, thread)[lane].map(Scalar::to_int);
        known.ok_or_else(|| Diagnostic::bug(format!("{value} comes from memory that was never written")))
    }

    /// The element that is `step` past where lane `lane` of the address points.
    fn locate(&mut self, address: Address, thread: usize, lane: usize, step: i128) -> Result<usize> {
        let (index, len) = (self.int(address.index, thread, lane)?, self.region(address.memory).len);
        let element = index + i128::from(address.offset) + step;
        ensure!(index >= 0, "the index of {address} is {index}");
        ensure!((0..len.into()).contains(&element), "{address} reaches element {element} of {len}");
        Ok(element as usize)
    }

    fn region(&mut self, memory: Memory) -> &mut Region {
        match memory {
            Memory::Binding(number) => &mut self.bindings[number as usize],
            Memory::Local(number) => &mut self.locals[number as usize],
        }
    }

    fn read(&mut self, address: Address, thread: usize, element: usize) -> Result<Cell> {
        let now = self.touch(thread);
        self.region(address.memory).read(element, now).map_err(|error| error.within(address))
    }

    /// A wide load may cover gaps in a binding, so there it is only an error to use what was never written.
    fn load(&mut self, address: Address, thread: usize, lane: usize, step: i128) -> Result<Cell> {
        let element = self.locate(address, thread, lane, step)?;
        let cell = self.read(address, thread, element)?;
        let excused = cell.is_some() || matches!(address.memory, Memory::Binding(_));
        ensure!(excused, "{address} reads element {element} before it is written");
        Ok(cell)
    }

    fn store(&mut self, address: Address, thread: usize, step: i128, value: Cell) -> Result<()> {
        let (element, now) = (self.locate(address, thread, 0, step)?, self.touch(thread));
        self.region(address.memory).write(element, now, value).map_err(|error| error.within(address))
    }

    fn touch(&self, thread: usize) -> Touch {
        Touch { tile: self.tile, phase: self.phase, thread }
    }

    /// The threads in which `value` exceeds `floor`.
    fn exceeding(&self, value: Value, floor: i128, threads: &[usize]) -> Result<Vec<usize>> {
        let keep = |&thread: &usize| self.int(value, thread, 0).map(|x| (x > floor).then_some(thread)).transpose();
        threads.iter().filter_map(keep).collect()
    }

    fn together(&self, what: &str, threads: &[usize]) -> Result<()> {
        let all = self.kernel.threads.unwrap_or(1);
        ensure!(threads.len() as u64 == all, "only {} of {all} threads reach {what}", threads.len());
        Ok(())
    }

    fn block(&mut self, block: &[Statement], threads: &[usize]) -> Result<()> {
        if threads.is_empty() { Ok(()) } else { block.iter().try_for_each(|next| self.statement(next, threads)) }
    }

    fn statement(&mut self, statement: &Statement, threads: &[usize]) -> Result<()> {
        match statement {
            Statement::Let(value, expr) => {
                match expr {
                    Expr::MatrixProduct { .. } => self.together("a matrix product", threads)?,
                    Expr::Exchange(..) => self.together("an exchange", threads)?,
                    _ => {}
                }
                let ty = self.kernel.ty(*value);
                for &thread in threads {
                    for lane in 0..ty.lanes as usize {
                        self.values[value.0 as usize][thread * ty.lanes as usize + lane] =
                            self.lane(expr, ty, thread, lane)?;
                    }
                }
            }
            Statement::Assign(variable, value) => {
                let count = self.kernel.ty(*value).lanes as usize;
                for lanes in threads.iter().map(|thread| thread * count..(thread + 1) * count) {
                    let cells = &self.values[value.0 as usize][lanes.clone()];
                    self.variables[variable.0 as usize][lanes].copy_from_slice(cells);
                }
            }
            Statement::Store(address, value) => {
                for &thread in threads {
                    for lane in 0..self.kernel.ty(*value).lanes as usize {
                        self.store(*address, thread, lane as i128, self.lanes(*value, thread)[lane])?;
                    }
                }
            }
            Statement::Prefetch(_) => {}
            Statement::For { counter, count, body } => {
                let (mut step, mut looping) = (0, self.exceeding(*count, 0, threads)?);
                while !looping.is_empty() {
                    self.values[counter.0 as usize].fill(Some(Scalar::int(self.kernel.index, step)));
                    self.block(body, &looping)?;
                    step += 1;
                    looping = self.exceeding(*count, step, &looping)?;
                }
            }
            Statement::While { test, condition, body } => {
                let mut looping = threads.to_vec();
                while !looping.is_empty() {
                    self.block(test, &looping)?;
                    looping = self.exceeding(*condition, 0, &looping)?;
                    self.block(body, &looping)?;
                }
            }
            Statement::If { condition, body } => self.block(body, &self.exceeding(*condition, 0, threads)?)?,
            Statement::Tile(factors, tile) => self.multiply(*factors, tile)?,
            Statement::Pack(pack) => self.pack(pack)?,
            Statement::Barrier => {
                self.together("a barrier", threads)?;
                self.phase += 1;
            }
        }
        Ok(())
    }

    /// One lane of an expression of type `ty`.
    fn lane(&mut self, expr: &Expr, ty: Type, thread: usize, lane: usize) -> Result<Cell> {
        let of = |value: &Value| self.lanes(*value, thread);
        Ok(match expr {
            Expr::Constant(scalar) => Some(*scalar),
            Expr::TileNumber => Some(Scalar::int(ty.dtype, self.tile.into())),
            Expr::ThreadNumber => Some(Scalar::int(ty.dtype, thread as i128)),
            Expr::LaneNumbers => Some(Scalar::int(ty.dtype, lane as i128)),
            Expr::Splat(x) => of(x)[0],
            Expr::Apply(ScalarOp::Bitcast(to), operands) if self.kernel.ty(operands[0]).lanes != ty.lanes => {
                relane(of(&operands[0]), *to, lane)
            }
            Expr::Apply(ScalarOp::Select, operands) => {
                of(&operands[0])[lane].and_then(|flag| of(&operands[if flag.bits() != 0 { 1 } else { 2 }])[lane])
            }
            Expr::Apply(op, operands) | Expr::Call(op, operands) => {
                let mut scalars = [Scalar::bool(false); 3];
                for (scalar, operand) in scalars.iter_mut().zip(operands) {
                    let Some(known) = of(operand)[lane] else { return Ok(None) };
                    *scalar = known;
                }
                let scalars = &scalars[..operands.len()];
                ensure!(is_defined(*op, scalars), "`{expr}` is undefined for {}", davit_ir::text::list(scalars));
                Some(op.eval(scalars))
            }
            Expr::DotQuads(operands) => {
                let [x, y, sum] = operands.map(|operand| of(&operand)[lane]);
                let bytes = |y: Scalar| Factors::Bytes(if y.dtype().is_signed() { DType::I8 } else { DType::U8 });
                x.zip(y).zip(sum).map(|((x, y), sum)| multiply_add(bytes(y), y, x, sum))
            }
            Expr::DotPairs(x, y) => {
                let is_negative = of(y)[2 * lane..][..2].iter().flatten().any(|y| y.to_int() < 0);
                ensure!(ty.dtype == DType::I32 || !is_negative, "`{expr}` is undefined for a negative byte");
                let product = |lane: usize| Some(of(x)[lane]?.to_int() * of(y)[lane]?.to_int());
                product(2 * lane).zip(product(2 * lane + 1)).map(|(low, high)| Scalar::int(ty.dtype, low + high))
            }
            Expr::MatrixProduct { unit, dtypes, operands } => {
                self.matrix_product(*unit, *dtypes, operands, thread, lane)
            }
            Expr::Exchange(x, bits) => self.lanes(*x, thread ^ *bits as usize)[lane],
            Expr::Shuffle(x, y, chosen) => {
                let (x, y, chosen) = (of(x), of(y), usize::from(chosen[lane]));
                if chosen < x.len() { x[chosen] } else { y[chosen - x.len()] }
            }
            Expr::Any(flags) => {
                of(flags).iter().try_fold(0, |any, flag| Some(any | (*flag)?.bits())).map(|any| Scalar::bool(any != 0))
            }
            // A strided load takes all between its ends, gaps too, and a shuffle then drops those.
            Expr::Load(address) if (1..ty.lanes as usize - 1).contains(&lane) => {
                let element = self.locate(*address, thread, 0, lane as i128)?;
                self.read(*address, thread, element)?
            }
            Expr::Load(address) => self.load(*address, thread, 0, lane as i128)?,
            Expr::Gather(address) => self.load(*address, thread, lane, 0)?,
            Expr::Read(variable) => self.variables[variable.0 as usize][thread * ty.lanes as usize + lane],
        })
    }

    /// One sum of a wave's product, from the factors that its other threads hold.
    fn matrix_product(
        &self,
        unit: MatrixUnit,
        dtypes: [DType; 2],
        operands: &[Value; 3],
        thread: usize,
        lane: usize,
    ) -> Cell {
        const SIDE: usize = MatrixUnit::SIDE as usize;
        let [left, _, sums] = *operands;
        let wave = SIDE * SIDE / self.kernel.ty(sums).lanes as usize;
        let (first, held) = (thread / wave * wave, self.kernel.ty(left).lanes as usize);
        let row =
            unit.row(wave as u64, &Index::constant((thread % wave) as i64), lane as u64).offset().typical() as usize;
        let factor = |side: usize, line: usize, step: usize| {
            let bits = self.lanes(operands[side], first + step / held * SIDE + line)[step % held]?.bits();
            Some(Scalar::from_bits(dtypes[side], bits).convert(self.kernel.ty(sums).dtype))
        };
        (0..SIDE).try_fold(self.lanes(sums, thread)[lane]?, |sum, step| {
            let (x, y) = (factor(0, row, step)?, factor(1, thread % SIDE, step)?);
            Some(match dtypes[0].is_float() {
                true => ScalarOp::MulAdd.eval(&[x, y, sum]),
                false => ScalarOp::Add.eval(&[ScalarOp::Mul.eval(&[x, y]), sum]),
            })
        })
    }

    /// The offset of each step. The routines take one step before they look at the count.
    fn offsets(&self, Run { count, stride }: Run) -> Result<impl Iterator<Item = i128> + Clone + use<>> {
        let (steps, stride) = (self.int(count, 0, 0)?, self.int(stride, 0, 0)?);
        ensure!(steps >= 1, "a routine is given {steps} steps in {count}");
        Ok((0..steps).map(move |step| step * stride))
    }

    fn pack(&mut self, &Pack { panel, width, from, columns, steps }: &Pack) -> Result<()> {
        let zero = Some(Scalar::zero(self.kernel.array(panel.memory).dtype));
        let places = (0..).zip(self.offsets(steps)?).flat_map(|step| (0..width).map(move |column| (step, column)));
        for ((step, offset), column) in places {
            let place = offset + i128::from(column);
            let element = if column < columns { self.load(from, 0, 0, place)? } else { zero };
            self.store(panel, 0, i128::from(step * width + column), element)?;
        }
        Ok(())
    }

    fn multiply(&mut self, factors: Factors, tile: &Tile) -> Result<()> {
        let dtype = self.kernel.array(tile.sums.memory).dtype;
        let (outer, inner) = (self.offsets(tile.depth[0])?, self.offsets(tile.depth[1])?);
        for (number, &row) in (0..).zip(&tile.rows) {
            for column in 0..i128::from(tile.columns) {
                let place = number * i128::from(tile.sums_stride) + column;
                let accumulate = self.int(tile.accumulate, 0, 0)? != 0;
                let mut sum = if accumulate { self.load(tile.sums, 0, 0, place)? } else { Some(Scalar::zero(dtype)) };
                let depth = outer.clone().flat_map(|start| inner.clone().map(move |offset| start + offset));
                for (k, offset) in (0..).zip(depth) {
                    let a = self.load(row, 0, 0, offset)?;
                    let b = self.load(tile.panel, 0, 0, k * i128::from(tile.panel_stride) + column)?;
                    sum = a.zip(b).zip(sum).map(|((a, b), sum)| multiply_add(factors, a, b, sum));
                }
                self.store(tile.sums, 0, place, sum)?;
            }
        }
        Ok(())
    }
}

/// One step of a tile.
fn multiply_add(factors: Factors, a: Scalar, b: Scalar, sum: Scalar) -> Scalar {
    match factors {
        Factors::Floats(dtype) => {
            ScalarOp::MulAdd.eval(&[a, Scalar::from_bits(dtype, b.bits()).convert(DType::F32), sum])
        }
        Factors::Pairs => [16, 0].into_iter().fold(sum, |sum, shift| {
            let [a, b] = [a, b].map(|word| Scalar::from_bits(DType::BF16, word.bits() >> shift).convert(DType::F32));
            ScalarOp::MulAdd.eval(&[a, b, sum])
        }),
        Factors::Bytes(dtype) => {
            let byte =
                |dtype, word: Scalar, number: u64| Scalar::from_bits(dtype, word.bits() >> (8 * number)).to_int();
            let products: i128 = (0..4).map(|number| byte(dtype, a, number) * byte(DType::I8, b, number)).sum();
            ScalarOp::Add.eval(&[Scalar::int(DType::I32, products), sum])
        }
    }
}

/// One lane of the same bytes as another type.
fn relane(from: &[Cell], to: DType, lane: usize) -> Cell {
    let mut bytes = vec![0; from.len() * 8];
    for (index, cell) in from.iter().enumerate() {
        (*cell)?.write(&mut bytes, index);
    }
    Some(Scalar::read(to, &bytes, lane))
}

/// Whether the operands meet the kernel level's preconditions.
fn is_defined(op: ScalarOp, operands: &[Scalar]) -> bool {
    use ScalarOp::*;
    match (op, operands) {
        (Div | Rem, [x, y]) if x.dtype().is_integer() => {
            y.to_int() != 0 && !(y.to_int() == -1 && x.to_int() == x.dtype().range().0)
        }
        (Shl | ShrLogical | ShrArithmetic, [x, count]) => count.bits() < x.dtype().bits().into(),
        (Convert(to), [x]) if x.dtype().is_float() && to.is_integer() => {
            let (least, most) = to.range();
            (least as f64..(most + 1) as f64).contains(&x.to_f64().trunc())
        }
        _ => true,
    }
}
