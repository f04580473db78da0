//! One kernel as a function: its statements, and the threads' places in the grid.

use davit_ir::DType;
use davit_ir::hal::folded_grid;
use davit_ir::kernel::{self, Expr, Kernel, Memory, Statement, Value, walk};
use naga::Statement as Naga;
use naga::{
    Barrier, BinaryOperator, Binding, Block, BuiltIn, Expression, Function, FunctionArgument, GatherMode, Handle,
    Literal, LocalVariable, Module, Range, Span, TypeInner, VectorSize,
};

use super::Dialect;
use super::memory::Storage;
use super::ops::scalar_type;

pub type Node = Handle<Expression>;

pub struct Translator<'a> {
    pub kernel: &'a Kernel,
    pub module: &'a mut Module,
    pub function: Function,
    /// The block that is being written.
    block: Block,
    /// For each value, its expression and what made it. A counter has no maker.
    pub values: Vec<Option<(Node, Option<&'a Expr>)>>,
    variables: Vec<Node>,
    /// The bindings, and then the locals.
    pub storage: Vec<Storage>,
    /// The workgroup's three coordinates.
    group: Node,
    /// How many workgroups a row of the grid has, if it has several rows or may have.
    width: Option<Node>,
    /// A `u32` that is zero, though no compiler can know it: the grid has no depth.
    pub zero: Node,
    barrier: Barrier,
}

pub fn translate(module: &mut Module, kernel: &Kernel, dialect: Dialect) -> Function {
    let mut function = Function::default();
    let group = function.expressions.append(Expression::FunctionArgument(0), Span::UNDEFINED);
    let (values, barrier) = (vec![None; kernel.types.len()], barrier(kernel));
    let (block, variables, storage) = Default::default();
    let mut t = Translator {
        kernel,
        module,
        function,
        block,
        values,
        variables,
        storage,
        group,
        width: None,
        zero: group,
        barrier,
    };
    t.argument("group", BuiltIn::WorkGroupId);
    let depth = t.add(Expression::AccessIndex { base: group, index: 2 });
    t.zero = t.named("zero", depth);
    t.width = t.grid_width();
    t.declare_memory(dialect);
    t.variables = kernel.variables.iter().map(|ty| t.variable("carried", ty.dtype)).collect();
    if let Some(tiles) = t.tiles_if_some_are_spare() {
        let tile = t.tile_number();
        let spare = t.binary(BinaryOperator::GreaterEqual, tile, tiles);
        t.when(spare, Block::from_vec(vec![Naga::Return { value: None }]));
    }
    t.statements(&kernel.body);
    Function { body: t.block, ..t.function }
}

/// A barrier orders the bindings too, unless all stores to them come after the last.
fn barrier(kernel: &Kernel) -> Barrier {
    let (mut stored, mut flags) = (false, Barrier::WORK_GROUP);
    walk(&kernel.body, &mut |statement| match statement {
        Statement::Store(address, _) => stored |= matches!(address.memory, Memory::Binding(_)),
        Statement::Barrier if stored => flags |= Barrier::STORAGE,
        _ => {}
    });
    flags
}

impl<'a> Translator<'a> {
    pub fn push(&mut self, statement: Naga) {
        self.block.push(statement, Span::UNDEFINED);
    }

    /// Evaluates an expression here.
    pub fn add(&mut self, expression: Expression) -> Node {
        let given = expression.needs_pre_emit() || matches!(expression, Expression::SubgroupOperationResult { .. });
        let node = self.function.expressions.append(expression, Span::UNDEFINED);
        if !given {
            self.push(Naga::Emit(Range::new_from_bounds(node, node)));
        }
        node
    }

    /// A name gives the value a line of its own in WGSL, so that no expression nests deeply.
    fn named(&mut self, name: &str, node: Node) -> Node {
        if !self.function.expressions[node].needs_pre_emit() {
            self.function.named_expressions.entry(node).or_insert_with(|| name.into());
        }
        node
    }

    pub fn binary(&mut self, op: BinaryOperator, left: Node, right: Node) -> Node {
        self.add(Expression::Binary { op, left, right })
    }

    pub fn word(&mut self, value: u32) -> Node {
        self.add(Expression::Literal(Literal::U32(value)))
    }

    pub fn ty(&mut self, inner: TypeInner) -> Handle<naga::Type> {
        self.module.types.insert(naga::Type { name: None, inner }, Span::UNDEFINED)
    }

    pub fn value(&self, value: Value) -> Node {
        self.values[value.0 as usize].expect("a value is made before it is read").0
    }

    fn argument(&mut self, name: &str, built_in: BuiltIn) -> Node {
        let scalar = naga::Scalar::U32;
        let ty = self.ty(match built_in {
            BuiltIn::WorkGroupId | BuiltIn::NumWorkGroups => TypeInner::Vector { size: VectorSize::Tri, scalar },
            _ => TypeInner::Scalar(scalar),
        });
        let binding = Some(Binding::BuiltIn(built_in));
        self.function.arguments.push(FunctionArgument { name: Some(name.into()), ty, binding });
        self.add(Expression::FunctionArgument(self.function.arguments.len() as u32 - 1))
    }

    fn variable(&mut self, name: &str, dtype: DType) -> Node {
        let variable =
            LocalVariable { name: Some(name.into()), ty: self.ty(TypeInner::Scalar(scalar_type(dtype))), init: None };
        let handle = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.add(Expression::LocalVariable(handle))
    }

    fn grid_width(&mut self) -> Option<Node> {
        let Some(tiles) = self.kernel.tiles.fixed() else {
            let base = self.argument("grid", BuiltIn::NumWorkGroups);
            return Some(self.add(Expression::AccessIndex { base, index: 0 }));
        };
        let [width, height] = folded_grid(tiles);
        (height > 1).then(|| self.word(width as u32))
    }

    /// The count of tiles, if the grid may have more workgroups.
    fn tiles_if_some_are_spare(&mut self) -> Option<Node> {
        let Some(tiles) = self.kernel.tiles.fixed() else { return Some(self.listed(self.kernel.tiles)) };
        let [width, height] = folded_grid(tiles);
        (width * height > tiles).then(|| self.add(Expression::Literal(Literal::I32(tiles as i32))))
    }

    fn tile_number(&mut self) -> Node {
        let mut tile = self.add(Expression::AccessIndex { base: self.group, index: 0 });
        if let Some(width) = self.width {
            let row = self.add(Expression::AccessIndex { base: self.group, index: 1 });
            let before = self.binary(BinaryOperator::Multiply, row, width);
            tile = self.binary(BinaryOperator::Add, before, tile);
        }
        self.bitcast(tile, DType::U32, DType::I32)
    }

    /// Where threads exchange values, they are numbered through their subgroups, which a device may form in any way.
    fn thread_number(&mut self) -> Node {
        let mut exchanges = false;
        walk(&self.kernel.body, &mut |statement| {
            exchanges |= matches!(statement, Statement::Let(_, Expr::Exchange(..)))
        });
        let thread = if exchanges {
            let subgroup = self.argument("subgroup", BuiltIn::SubgroupId);
            let size = self.argument("size", BuiltIn::SubgroupSize);
            let (before, lane) = (
                self.binary(BinaryOperator::Multiply, subgroup, size),
                self.argument("lane", BuiltIn::SubgroupInvocationId),
            );
            self.binary(BinaryOperator::Add, before, lane)
        } else {
            self.argument("thread", BuiltIn::LocalInvocationIndex)
        };
        self.bitcast(thread, DType::U32, DType::I32)
    }

    fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.block);
        write(self);
        std::mem::replace(&mut self.block, outer)
    }

    fn when(&mut self, condition: Node, accept: Block) {
        self.push(Naga::If { condition, accept, reject: Block::new() });
    }

    fn repeat(&mut self, write: impl FnOnce(&mut Self)) {
        let body = self.nested(write);
        self.push(Naga::Loop { body, continuing: Block::new(), break_if: None });
    }

    fn statements(&mut self, block: &'a [Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &'a Statement) {
        let stop = || Block::from_vec(vec![Naga::Break]);
        match statement {
            Statement::Let(value, expr) => {
                let node = self.expr(expr, self.kernel.ty(*value));
                self.values[value.0 as usize] = Some((self.named("v", node), Some(expr)));
            }
            Statement::Assign(variable, value) => {
                self.push(Naga::Store { pointer: self.variables[variable.0 as usize], value: self.value(*value) });
            }
            Statement::Store(address, value) => self.store(*address, self.value(*value)),
            Statement::For { counter, count, body } => {
                let pointer = self.variable("counter", DType::I32);
                let [first, one] = [0, 1].map(|value| self.add(Expression::Literal(Literal::I32(value))));
                self.push(Naga::Store { pointer, value: first });
                self.repeat(|t| {
                    let step = t.add(Expression::Load { pointer });
                    t.values[counter.0 as usize] = Some((t.named("i", step), None));
                    let done = t.binary(BinaryOperator::GreaterEqual, step, t.value(*count));
                    t.when(done, stop());
                    t.statements(body);
                    let value = t.binary(BinaryOperator::Add, step, one);
                    t.push(Naga::Store { pointer, value });
                });
            }
            Statement::While { test, condition, body } => self.repeat(|t| {
                t.statements(test);
                let done = t.add(Expression::Unary { op: naga::UnaryOperator::LogicalNot, expr: t.value(*condition) });
                t.when(done, stop());
                t.statements(body);
            }),
            Statement::If { condition, body } => {
                let accept = self.nested(|t| t.statements(body));
                self.when(self.value(*condition), accept);
            }
            Statement::Barrier => self.push(Naga::ControlBarrier(self.barrier)),
            Statement::Prefetch(_) | Statement::Tile(..) | Statement::Pack(_) => {
                unreachable!("a fitted kernel has no such statement")
            }
        }
    }

    fn expr(&mut self, expr: &Expr, ty: kernel::Type) -> Node {
        match expr {
            Expr::Constant(scalar) => self.constant(*scalar),
            Expr::TileNumber => self.tile_number(),
            Expr::ThreadNumber => self.thread_number(),
            Expr::Apply(op, operands) => self.apply(*op, operands),
            Expr::Load(address) => self.load(*address),
            Expr::Read(variable) => self.add(Expression::Load { pointer: self.variables[variable.0 as usize] }),
            Expr::Exchange(x, mask) => {
                let (mode, ty) =
                    (GatherMode::ShuffleXor(self.word(*mask)), self.ty(TypeInner::Scalar(scalar_type(ty.dtype))));
                let result = self.add(Expression::SubgroupOperationResult { ty });
                self.push(Naga::SubgroupGather { mode, argument: self.value(*x), result });
                result
            }
            _ => unreachable!("a fitted kernel has no `{expr}`"),
        }
    }
}
