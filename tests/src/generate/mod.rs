//! Seeded random tensor programs, with inputs.
//!
//! Every value is a small whole number, or that times a power of two near an end of its type's range. So sums are exact
//! in any order, and every target must agree to the bit. Only the look-alikes of softmax have a tolerance.
//!
//! In an open program some axes of the first input are open. Other inputs have open extents of their own where they need
//! them, which the program requires to agree.

mod extremes;
mod network;

use davit_ir::index::{Index, axes};
use davit_ir::scalar::{Comparison, Lambda, Scalar, ScalarOp};
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::{Builder, Op, Padding, Program, Value};
use davit_ir::types::volume;
use davit_ir::{Constant, ConstantData, DType, Extent, FixedType, OpenExtent, Result, Size, TensorType, sizes};

/// Around the sizes of vectors and register tiles.
const EXTENTS: [u64; 14] = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 33, 40, 70];

pub struct Sample {
    pub program: Program,
    pub inputs: Vec<Vec<u8>>,
    pub shapes: Vec<Vec<u64>>,
    /// The share of a result by which it may be off.
    pub tolerance: f64,
}

impl Sample {
    /// An exact program of fixed shape.
    pub fn new(program: Program, inputs: Vec<Vec<u8>>) -> Sample {
        let shapes =
            program.functions[0].signature.inputs.iter().map(|port| port.fixed().expect("it is fixed").shape).collect();
        Sample { program, inputs, shapes, tolerance: 0.0 }
    }

    /// A program whose tensors have up to about `elements` elements. Every seventh is a convolutional network, and
    /// of every thirty one is like a softmax and one has large quantized weights.
    pub fn generate(seed: u64, elements: u64) -> Sample {
        Sample::calls(seed, elements, false).swap_remove(0)
    }

    /// The same kinds of program with open dimensions, at several sizes that include 1 and 0.
    pub fn open(seed: u64, elements: u64) -> Vec<Sample> {
        Sample::calls(seed, elements, true)
    }

    fn calls(seed: u64, elements: u64, open: bool) -> Vec<Sample> {
        let mut generator = Generator {
            state: seed,
            elements,
            open,
            first: Vec::new(),
            b: Builder::default(),
            pool: Vec::new(),
            inputs: Vec::new(),
            nested: false,
            magnitude: [1.0, 1.0, 2f64.powi(100), 2f64.powi(-100), 1.0][seed as usize % 5],
        };
        let (made, tolerance) = match seed % 30 {
            4 => (generator.like_softmax(), 2e-5),
            19 => (generator.quantized(), 0.0),
            _ if seed.is_multiple_of(7) => (generator.network(), 0.0),
            _ => (generator.anything(), 0.0),
        };
        made.unwrap_or_else(|error| panic!("seed {seed} makes an invalid program: {error}"));
        generator.finish_function();
        let program = std::mem::take(&mut generator.b).finish();
        let call = |number: u64| {
            let (shapes, inputs) = generator.arguments(number).into_iter().unzip();
            Sample { program: program.clone(), inputs, shapes, tolerance }
        };
        (0..if open { 4 } else { 1 }).map(call).collect()
    }

    pub fn shapes(&self) -> Vec<&[u64]> {
        self.shapes.iter().map(Vec::as_slice).collect()
    }

    pub fn agrees(&self, got: f64, expected: f64) -> bool {
        got == expected || (got - expected).abs() < self.tolerance * expected.abs()
    }

    pub fn constants(&self) -> Vec<&[u8]> {
        fn bytes(constant: &Constant) -> &[u8] {
            let ConstantData::Bytes(bytes) = &constant.data else { unreachable!("samples hold their constants") };
            bytes
        }
        self.program.constants.iter().map(bytes).collect()
    }
}

struct Generator {
    state: u64,
    elements: u64,
    open: bool,
    /// The first input's shape in the first call.
    first: Vec<u64>,
    b: Builder,
    /// The values that later ops may read.
    pool: Vec<Value>,
    /// Their types, in terms of the first input's symbols, and the elements of those that are fixed.
    inputs: Vec<(TensorType, Option<Vec<u8>>)>,
    nested: bool,
    /// What the terms of sums are multiplied by, and the sums divided by.
    magnitude: f64,
}

impl Generator {
    /// SplitMix64.
    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn shuffled(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        (1..count).for_each(|n| order.swap(n, self.below(n as u64 + 1) as usize));
        order
    }

    /// A size in the first call.
    fn usual(&self, size: Size) -> u64 {
        self.b.known(size).at(&[&self.first]).typical()
    }

    /// An extent that keeps a tensor within bounds, beside these others.
    fn extent(&mut self, others: &[Size]) -> u64 {
        self.one_of(&EXTENTS).min((self.elements / self.usual(volume(others)).max(1)).max(1))
    }

    fn anything(&mut self) -> Result<()> {
        use DType::*;
        let mut shape = Vec::new();
        for _ in 0..=self.below(4) {
            shape.push(self.extent(&Size::all(&shape)));
        }
        let dtype = self.one_of(&[F32, F32, F32, F32, I32, I8, F64, F16, BF16, I64]);
        let first = self.first_input(dtype, &shape, &[0, 1, 2, 3])?;
        self.pool.push(first);
        let count = 2 + self.below(10);
        self.steps(count)
    }

    fn finish_function(&mut self) {
        let results = [self.pool[self.pool.len() - 1], self.recent(), self.recent()];
        let outputs: Vec<(String, Value)> =
            (0..=self.below(3) as usize).map(|n| (format!("y{n}"), results[n])).collect();
        let alias = self.inputs.iter().position(|(ty, _)| ty == self.b.ty(results[0]));
        let aliases = alias.map(|input| (input as u32, 0)).into_iter().collect();
        self.b.finish_function("main", (0..self.inputs.len()).map(|n| format!("x{n}")).collect(), outputs, aliases);
    }

    fn numbers(&mut self, ty: &FixedType) -> Vec<u8> {
        let mut bytes = vec![0; ty.bytes() as usize];
        (0..ty.elements())
            .for_each(|n| Scalar::int(ty.dtype, i128::from(self.below(9)) - 4).write(&mut bytes, n as usize));
        bytes
    }

    /// Each input's shape and elements. After the first call the open extents are others, then mostly 1, and then some 0.
    fn arguments(&mut self, call: u64) -> Vec<(Vec<u64>, Vec<u8>)> {
        let inputs = self.inputs.clone();
        let extents: Vec<(u64, Size)> = self.first.iter().copied().zip(self.inputs[0].0.shape.clone()).collect();
        let vary = |(usual, extent): (u64, Size)| match call {
            _ if call == 0 || !extent.is_open() => usual,
            1 => 1 + self.below(usual + usual / 2 + 2),
            2 => self.one_of(&[1, 1, 2, 3]),
            _ => self.one_of(&[0, 0, 2]),
        };

        let first: Vec<u64> = extents.into_iter().map(vary).collect();
        let argument = |(ty, bytes): (TensorType, Option<Vec<u8>>)| {
            let ty = FixedType {
                dtype: ty.dtype,
                shape: ty.shape.iter().map(|extent| extent.at(&[&first]).typical()).collect(),
            };
            let bytes = bytes.unwrap_or_else(|| self.numbers(&ty));
            (ty.shape, bytes)
        };
        inputs.into_iter().map(argument).collect()
    }

    /// The first input. In an open program, most of `axes` are open.
    fn first_input(&mut self, dtype: DType, shape: &[u64], axes: &[usize]) -> Result<Value> {
        self.first = shape.to_vec();
        if !self.open {
            return self.fresh(dtype, &Size::all(shape), true);
        }
        let extent = |(axis, &usual): (usize, &u64)| match axes.contains(&axis) && self.below(3) > 0 {
            true => Extent::Open(OpenExtent {
                name: "n".into(),
                min: 0,
                max: self.one_of(&[MAX_OPEN, 2 * usual + 3]),
                from_data: false,
            }),
            false => usual.into(),
        };
        let extents: Vec<Extent> = shape.iter().enumerate().map(extent).collect();
        let input = self.b.input(dtype, &extents)?;
        self.inputs.push((self.b.ty(input).clone(), None));
        Ok(input)
    }

    /// A new input or constant. A constant repeats along open axes.
    fn fresh(&mut self, dtype: DType, shape: &[Size], input: bool) -> Result<Value> {
        let fixed = FixedType { dtype, shape: shape.iter().map(|extent| extent.fixed().unwrap_or(1)).collect() };
        let bytes = self.numbers(&fixed);
        if !input || self.nested {
            let constant = self.b.constant(Constant { ty: fixed, data: ConstantData::Bytes(bytes) })?;
            return self.b.broadcast(constant, &Vec::from_iter(0..shape.len()), shape);
        }
        let open = || Extent::Open(OpenExtent { name: "m".into(), min: 0, max: MAX_OPEN, from_data: false });
        let own = self.b.input(
            dtype,
            &Vec::from_iter(shape.iter().map(|extent| extent.fixed().map_or_else(open, Extent::Fixed))),
        )?;
        let ty = TensorType::new(dtype, shape);
        self.inputs.push((ty.clone(), (!ty.is_open()).then_some(bytes)));
        self.b.conform(own, shape, "a further input")
    }

    fn recent(&mut self) -> Value {
        let back = self.one_of(&[0, 0, 0, 0, 1, 1, 2, 4]);
        self.pool[(self.pool.len() - 1).saturating_sub(back)]
    }

    /// An earlier value of this type, or else a new one.
    fn operand(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let fits = |&value: &Value| self.b.dtype(value) == dtype && self.b.ty(value).elements() == volume(shape);
        let known: Vec<Value> = self.pool.iter().copied().filter(fits).collect();
        let input = self.below(2) == 0;
        if known.is_empty() || self.below(4) == 0 {
            return self.fresh(dtype, shape, input);
        }
        let value = self.one_of(&known);
        self.b.reshape(value, shape)
    }

    /// As [`Generator::operand`], but it may repeat along some axes.
    fn spread(&mut self, dtype: DType, shape: &[Size]) -> Result<Value> {
        let kept: Vec<usize> = (0..shape.len()).filter(|_| self.below(4) > 0).collect();
        let small = self.operand(dtype, &kept.iter().map(|&n| shape[n]).collect::<Vec<_>>())?;
        self.b.broadcast(small, &kept, shape)
    }

    /// Brings a value back among the small numbers.
    fn tamed(&mut self, x: Value) -> Result<Value> {
        let bounds = [self.b.splat_like(x, -9.0)?, self.b.splat_like(x, 9.0)?];
        let above = self.b.apply(ScalarOp::Max, &[x, bounds[0]])?;
        self.b.apply(ScalarOp::Min, &[above, bounds[1]])
    }

    fn steps(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            let x = self.recent();
            let value = match self.below(20) {
                0..5 => self.elementwise(x)?,
                _ if self.b.ty(x).rank() == 0 => self.b.broadcast(x, &[], &sizes![5, 9])?,
                5..8 => self.view(x)?,
                8..10 => self.assemble(x)?,
                10..13 => self.fold(x)?,
                13..17 => self.contract(x)?,
                17..19 => self.indexed(x)?,
                _ if self.nested => x,
                _ => self.control(x)?,
            };
            self.pool.push(value);
        }
        Ok(())
    }

    fn elementwise(&mut self, x: Value) -> Result<Value> {
        use ScalarOp::*;
        let (dtype, shape) = (self.b.dtype(x), self.b.shape(x));
        let y = self.spread(dtype, &shape)?;
        match self.one_of(&[Add, Add, Sub, Mul, Max, Neg, Sin, Select, Convert(DType::F32), Convert(DType::I8)]) {
            Select => {
                let flag = self.b.apply(Compare(Comparison::Lt), &[x, y])?;
                let other = self.spread(dtype, &shape)?;
                self.b.apply(Select, &[flag, x, other])
            }
            // No small whole number has a sine that is near a multiple of a quarter, but for zero.
            Sin => {
                let angle = self.b.convert(x, DType::F32)?;
                let factors = [self.b.apply(Sin, &[angle])?, self.b.splat_like(angle, 4.0)?];
                let scaled = self.b.apply(Mul, &factors)?;
                let whole = self.b.apply(Floor, &[scaled])?;
                self.b.convert(whole, dtype)
            }
            op @ (Add | Sub | Mul) => self.b.apply(op, &[x, y]).and_then(|value| self.tamed(value)),
            op => self.b.apply(op, &[x, y][..op.arity()]),
        }
    }

    fn view(&mut self, x: Value) -> Result<Value> {
        let shape = self.b.shape(x);
        let order = self.shuffled(shape.len());
        match self.below(5) {
            0 => self.b.reshape(x, &order.iter().map(|&n| shape[n]).collect::<Vec<_>>()),
            1 => self.b.reshape(x, &[shape[0], volume(&shape[1..])]),
            2 => self.b.reverse(x, &order[..1]),
            3 => {
                let ranges: Vec<_> = shape
                    .iter()
                    .map(|&n| (n.min(self.below(self.usual(n).clamp(1, 3))), n, self.one_of(&[1, 1, 1, 2, 5])))
                    .collect();
                self.b.slice(x, &ranges)
            }
            _ => self.b.transpose(x, &order),
        }
    }

    fn padded(&mut self, x: Value, paddings: &[(i64, i64, u64)]) -> Result<Value> {
        let fill = self.operand(self.b.dtype(x), &[])?;
        let padding = self.b.shape(x).into_iter().map(|extent| {
            let (low, high, interior) = self.one_of(paddings);
            Some(Padding { low: low.into(), high: high.into(), interior })
                .filter(|padding| self.usual(padding.apply(extent)) > 0 && self.usual(extent) > 0)
                .unwrap_or_default()
        });
        let padding = padding.collect();
        self.b.pad(x, fill, padding)
    }

    fn assemble(&mut self, x: Value) -> Result<Value> {
        if self.usual(self.b.ty(x).elements()) > self.elements {
            return self.view(x);
        }
        if self.below(2) == 0 {
            return self.padded(x, &[(0, 0, 0), (0, 0, 0), (1, 1, 0), (2, 0, 0), (-1, 2, 0), (0, -1, 1)]);
        }
        let (y, axis) = (self.operand(self.b.dtype(x), &self.b.shape(x))?, self.below(self.b.ty(x).rank() as u64));
        self.b.concat(&[y, x], axis as usize)
    }

    /// Reductions that are broadcast back, as in softmax, and scans and sorts.
    fn fold(&mut self, x: Value) -> Result<Value> {
        let (dtype, shape) = (self.b.dtype(x), self.b.shape(x));
        let (order, op) = (self.shuffled(shape.len()), self.one_of(&[ScalarOp::Add, ScalarOp::Max, ScalarOp::Min]));
        let (combiner, init) = (Lambda::binary(op, dtype), self.operand(dtype, &[])?);
        let dims = &order[..order.len().min(1 + self.below(2) as usize)];
        let folded = match self.below(7) {
            0 => self.b.one(Op::Scan { combiner }, &[x, init])?,
            1 => {
                let less = self
                    .b
                    .lambda(&[dtype; 4], |b, p| Ok(vec![b.apply(ScalarOp::Compare(Comparison::Lt), &[p[0], p[2]])?]))?;
                let y = self.operand(dtype, &shape)?;
                self.b.op(Op::Sort { less }, &[x, y])?[1]
            }
            2 | 3 => {
                let (x, init) = (self.scaled(x, self.magnitude)?, self.scaled(init, self.magnitude)?);
                let total = self.b.reduce(&[x], &[init], dims, combiner)?[0];
                self.scaled(total, 1.0 / self.magnitude)?
            }
            _ => {
                let kept: Vec<usize> = (0..shape.len()).filter(|n| !dims.contains(n)).collect();
                let total = self.b.reduce(&[x], &[init], dims, combiner)?[0];
                let total = self.tamed(total)?;
                let total = self.b.broadcast(total, &kept, &shape)?;
                self.b.apply(ScalarOp::Sub, &[x, total])?
            }
        };
        self.tamed(folded)
    }

    /// Sums one axis of `x` against new weights. The others are rows, batches, or slid along by a window.
    fn contract(&mut self, x: Value) -> Result<Value> {
        let x = if self.below(3) == 0 { self.padded(x, &[(0, 0, 0), (1, 1, 0)])? } else { x };
        let (dtype, from) = (self.b.dtype(x), self.b.shape(x));
        let (rank, summed) = (from.len(), self.below(from.len() as u64) as usize);
        let (mut shape, mut depth, mut lhs, mut rhs) = (Vec::new(), vec![from[summed]], Vec::new(), Vec::new());
        for (n, &extent) in from.iter().enumerate() {
            if n == summed {
                lhs.push(Index::axis(rank, extent));
                rhs.push((lhs[n].clone(), extent));
                continue;
            }
            let (role, stride) = (self.below(5), 1 + self.below(2));
            let window = if role == 0 { Size::from(self.usual(extent).clamp(1, 3)) } else { Size::ONE };
            let stride = if role == 0 { stride } else { 1 };
            shape.push(((extent - window) / stride + 1).max(0));
            let (own, tap) =
                (Index::axis(shape.len() - 1, shape[shape.len() - 1]), Index::axis(rank + depth.len(), window));
            depth.push(window);
            lhs.push(own.clone() * stride as i64 + tap.clone());
            rhs.push(if role == 1 { (own, extent) } else { (tap, window) });
        }
        // Now and then the columns are as many as the summed axis has, as in attention.
        let is_square = from[summed].is_open() && self.below(3) == 0;
        let columns = if is_square { from[summed] } else { self.extent(&shape).into() };
        shape.push(columns);
        rhs.push((Index::axis(rank - 1, columns), columns));
        let (rhs, weights): (Vec<Index>, Vec<Size>) =
            self.shuffled(rhs.len()).into_iter().map(|n| rhs[n].clone()).unzip();
        let mut sides = [(x, lhs), (self.operand(dtype, &weights)?, rhs)];
        sides.rotate_left(self.below(2) as usize);
        sides[0].0 = self.scaled(sides[0].0, self.magnitude)?;
        let sum = self.b.contract(
            sides,
            &depth,
            TensorType::new(if dtype == DType::I8 { DType::I32 } else { dtype }, &shape),
        )?;
        let sum = self.scaled(sum, 1.0 / self.magnitude)?;
        self.tamed(sum)
    }

    /// Gathers and scatters, whose starts are often out of range.
    fn indexed(&mut self, x: Value) -> Result<Value> {
        let (dtype, shape) = (self.b.dtype(x), self.b.shape(x));
        let (axis, mut space) = (self.below(shape.len() as u64) as usize, shape.clone());
        let taken = 1 + self.below(self.usual(shape[axis]).max(1));
        space[axis] =
            if shape[axis].is_open() && taken.is_multiple_of(2) { shape[axis].div_ceil(2) } else { taken.into() };
        let (mut map, last) = (axes(&space), shape[axis] - 1);
        let (start, slice) = (self.operand(DType::I32, &[])?, self.below(2) == 0);
        let starts = if slice { self.b.broadcast(start, &[], &space)? } else { self.spread(DType::I32, &space)? };
        let window = map[axis].clone() + Index::value(0, 0, last + 1 - space[axis]);
        if self.below(2) == 0 {
            map[axis] = if slice { window } else { Index::value(0, 0, last) };
            return self.b.one(Op::View { map, shape: space }, &[x, starts]);
        }
        map[axis] = if slice { window } else { Index::value(0, -1, last + 1) };
        let combiner = if slice { Lambda::replace(dtype) } else { Lambda::binary(ScalarOp::Add, dtype) };
        let updates = self.operand(dtype, &space)?;
        let scattered = self.b.one(Op::Scatter { map, combiner }, &[x, updates, starts])?;
        if slice { Ok(scattered) } else { self.tamed(scattered) }
    }

    /// A block that does a few steps from `params`, and gives what `finish` makes of two values like `like`.
    fn block(
        &mut self,
        types: &[TensorType],
        like: Value,
        finish: impl FnOnce(&mut Builder, &[Value], [Value; 2]) -> Result<Vec<Value>>,
    ) -> Result<davit_ir::tensor::Block> {
        let (known, params) = (self.pool.len(), self.b.enter(types)?);
        self.nested = true;
        self.pool.extend(params.iter().skip(1));
        let count = self.below(4);
        self.steps(count)?;
        let (dtype, shape) = (self.b.dtype(like), self.b.shape(like));
        let last = self.pool[self.pool.len() - 1];
        let first = if self.b.ty(last) == self.b.ty(like) { last } else { self.operand(dtype, &shape)? };
        let second = self.operand(dtype, &shape)?;
        let results = finish(&mut self.b, &params, [first, second])?;
        self.pool.truncate(known);
        self.nested = false;
        Ok(self.b.leave(results))
    }

    fn control(&mut self, x: Value) -> Result<Value> {
        let (counter, y) = (self.fresh(DType::I32, &[], true)?, self.operand(self.b.dtype(x), &self.b.shape(x))?);
        let results = if self.below(3) == 0 {
            let branches =
                (0..2).map(|_| self.block(&[], x, |_, _, values| Ok(values.to_vec()))).collect::<Result<_>>()?;
            self.b.op(Op::Case { branches }, &[counter])?
        } else {
            let types = [counter, y, x].map(|value| self.b.ty(value).clone());
            let with = |b: &mut Builder, op, counter, number| {
                b.splat_like(counter, number).and_then(|n| b.apply(op, &[counter, n]))
            };
            let condition = self
                .b
                .block(&types, |b, state| Ok(vec![with(b, ScalarOp::Compare(Comparison::Lt), state[0], 3.0)?]))?;
            let body = self.block(&types, x, |b, state, [first, second]| {
                Ok(vec![with(b, ScalarOp::Add, state[0], 2.0)?, second, first])
            })?;
            self.b.op(Op::While { condition, body }, &[counter, y, x])?[1..].to_vec()
        };
        self.pool.push(results[0]);
        Ok(results[1])
    }
}
