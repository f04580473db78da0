//! The kernel level's invariants: values are in scope, types agree, and every op is primitive.

use super::{Address, Expr, Kernel, MAX_LANES, Run, Statement, Type, Value, is_primitive};
use crate::machine::MatrixUnit;
use crate::scalar::ScalarOp;
use crate::{DType, Result, ensure};

pub fn verify(kernel: &Kernel) -> Result<()> {
    for array in kernel.bindings.iter().chain(&kernel.locals) {
        ensure!(array.dtype != DType::Bool && !array.dtype.is_half(), "memory cannot hold {}", array.dtype);
    }
    Scopes { kernel, visible: vec![false; kernel.types.len()], made: Vec::new() }.block(&kernel.body, |_| Ok(()))
}

const FLAG: Type = Type { dtype: DType::Bool, lanes: 1 };

struct Scopes<'a> {
    kernel: &'a Kernel,
    visible: Vec<bool>,
    made: Vec<Value>,
}

impl Scopes<'_> {
    fn ty(&self, value: Value) -> Result<Type> {
        ensure!(self.visible.get(value.0 as usize) == Some(&true), "{value} is out of scope");
        Ok(self.kernel.ty(value))
    }

    fn expect(&self, value: Value, ty: Type) -> Result<()> {
        ensure!(self.ty(value)? == ty, "{value} is {}, not {ty}", self.kernel.ty(value));
        Ok(())
    }

    fn index(&self, lanes: u64) -> Type {
        Type { dtype: self.kernel.index, lanes }
    }

    /// The type of the elements at an address whose index has this many lanes.
    fn element(&self, address: Address, lanes: u64) -> Result<DType> {
        self.expect(address.index, self.index(lanes))?;
        Ok(self.kernel.array(address.memory).dtype)
    }

    fn run(&self, run: Run) -> Result<()> {
        [run.count, run.stride].into_iter().try_for_each(|value| self.expect(value, self.index(1)))
    }

    fn define(&mut self, value: Value) {
        self.visible[value.0 as usize] = true;
        self.made.push(value);
    }

    /// Checks a block, and `then` while its values are still visible.
    fn block(&mut self, block: &[Statement], then: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.made.len();
        block.iter().try_for_each(|statement| self.statement(statement))?;
        then(self)?;
        self.made.drain(start..).for_each(|value| self.visible[value.0 as usize] = false);
        Ok(())
    }

    fn nested(&mut self, block: &[Statement]) -> Result<()> {
        self.block(block, |_| Ok(()))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Let(value, expr) => {
                let ty = self.kernel.ty(*value);
                ensure!((1..=MAX_LANES).contains(&ty.lanes) && self.fits(expr, ty)?, "`{expr}` cannot be {ty}");
                self.define(*value);
                Ok(())
            }
            Statement::Assign(variable, value) => self.expect(*value, self.kernel.variables[variable.0 as usize]),
            Statement::Store(address, value) => {
                self.expect(*value, Type { dtype: self.element(*address, 1)?, ..self.ty(*value)? })
            }
            Statement::Prefetch(address) => self.element(*address, 1).map(drop),
            Statement::For { counter, count, body } => {
                self.expect(*count, self.index(1))?;
                self.block(&[], |scopes| {
                    scopes.define(*counter);
                    scopes.nested(body)
                })
            }
            Statement::While { test, condition, body } => self.block(test, |scopes| {
                scopes.expect(*condition, FLAG)?;
                scopes.nested(body)
            }),
            Statement::If { condition, body } => {
                self.expect(*condition, FLAG)?;
                self.nested(body)
            }
            Statement::Barrier => {
                ensure!(self.kernel.threads.is_some(), "only a GPU has barriers");
                Ok(())
            }
            Statement::Pack(pack) => {
                self.run(pack.steps)?;
                let sizes = [self.element(pack.panel, 1)?, self.element(pack.from, 1)?].map(DType::bytes);
                ensure!(
                    sizes == [4; 2] && pack.columns <= pack.width && pack.width < 128,
                    "the panel cannot be packed"
                );
                Ok(())
            }
            Statement::Tile(_, tile) => {
                ensure!(!tile.rows.is_empty() && tile.columns <= tile.panel_stride, "the tile has no valid shape");
                tile.addresses().try_for_each(|address| self.element(address, 1).map(drop))?;
                tile.depth.into_iter().try_for_each(|run| self.run(run))?;
                self.expect(tile.accumulate, FLAG)
            }
        }
    }

    fn fits(&self, expr: &Expr, ty: Type) -> Result<bool> {
        let types = expr.operands().into_iter().map(|value| self.ty(value)).collect::<Result<Vec<_>>>()?;
        let bits = |ty: Type| ty.lanes * u64::from(ty.dtype.bits());
        Ok(match expr {
            Expr::Constant(scalar) => scalar.dtype() == ty.dtype,
            Expr::TileNumber => ty == self.index(1),
            Expr::ThreadNumber => ty == self.index(1) && self.kernel.threads.is_some(),
            Expr::LaneNumbers => ty == self.index(ty.lanes),
            Expr::Splat(_) => types == [Type { lanes: 1, ..ty }],
            Expr::Apply(ScalarOp::Bitcast(to), _) => *to == ty.dtype && bits(types[0]) == bits(ty),
            Expr::Apply(op, _) => {
                let dtypes: Vec<DType> = types.iter().map(|ty| ty.dtype).collect();
                op.result(&dtypes)? == ty.dtype
                    && is_primitive(*op, dtypes[dtypes.len() - 1])
                    && types.iter().all(|operand| operand.lanes == ty.lanes)
            }
            Expr::Call(op, _) => {
                ty.lanes == 1 && matches!(ty.dtype, DType::F32 | DType::F64) && types == vec![ty; op.arity()]
            }
            Expr::MatrixProduct { unit, dtypes, .. } => {
                let wave = MatrixUnit::SIDE * MatrixUnit::SIDE / ty.lanes;
                let factor = Type { lanes: unit.factor_lanes(wave), ..types[0] };
                let is_taken =
                    unit.factor(*dtypes, ty.dtype).is_some_and(|taken| taken.bytes() == factor.dtype.bytes());
                let whole_waves = self.kernel.threads.is_some_and(|threads| threads.is_multiple_of(wave));
                whole_waves && is_taken && types == [factor, factor, ty]
            }
            Expr::Exchange(_, bits) => types == [ty] && Some(u64::from(*bits)) < self.kernel.threads,
            Expr::DotPairs(..) => {
                let factor = Type { lanes: 2 * ty.lanes, ..types[0] };
                matches!((factor.dtype, ty.dtype), (DType::I8, DType::I16) | (DType::I16, DType::I32))
                    && types == [factor; 2]
            }
            Expr::DotQuads(_) => {
                let second = [ty, Type { dtype: DType::U32, ..ty }].contains(&types[1]);
                ty.dtype == DType::I32 && [types[0], types[2]] == [ty; 2] && second
            }
            Expr::Shuffle(_, _, lanes) => {
                types[0] == types[1]
                    && ty == Type { lanes: lanes.len() as u64, ..types[0] }
                    && lanes.iter().all(|&lane| u64::from(lane) < 2 * types[0].lanes)
            }
            Expr::Any(_) => ty == FLAG && types[0].dtype == DType::Bool,
            Expr::Load(address) => self.element(*address, 1)? == ty.dtype,
            Expr::Gather(address) => self.element(*address, ty.lanes)? == ty.dtype,
            Expr::Read(variable) => self.kernel.variables[variable.0 as usize] == ty,
        })
    }
}
