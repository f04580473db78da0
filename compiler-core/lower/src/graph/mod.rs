//! The flow level while it is being formed: stages that name their buffers directly, in blocks of control flow.
//!
//! Here `Memory::Binding(n)` is buffer `n` of the whole program. Outlining gives each dispatch its own bindings.

mod print;
mod table;
mod verify;

use std::collections::BTreeSet;

use davit_ir::flow::{Access, Array, Bind, BufferId, Contraction, Expr, ExprId, Kind, Memory, Place, Stage, Store};
use davit_ir::index::{Index, Name, axes, linearize};
use davit_ir::scalar::Scalar;
use davit_ir::size::Symbol;
use davit_ir::tensor::Requirement;
use davit_ir::{DType, Location, Size, TensorType};
use table::Table;
pub use table::{BlockId, INITIALIZER, StageId};

pub struct Graph {
    pub buffers: Vec<Buffer>,
    /// A stage that stores nothing has been removed.
    pub stages: Table<StageId, Work>,
    pub blocks: Table<BlockId, Vec<Item>>,

    pub entries: Vec<BlockId>,
    /// Those of every entry point.
    pub symbols: BTreeSet<Symbol>,
    /// The blocks that are the bodies of loops, and have the same sizes in every turn.
    pub bodies: BTreeSet<BlockId>,
    /// The stages that compute a softmax's exponentials.
    pub softmaxes: BTreeSet<StageId>,
    /// What the passes chose for a stage or refused it, as `--explain` prints it.
    pub remarks: Vec<(StageId, &'static str)>,
}

pub struct Buffer {
    /// Its elements lie in row-major order of this shape.
    pub ty: TensorType,
    pub place: Place,
    /// The block that holds all of a temporary's uses, directly or in nested blocks.
    pub home: BlockId,
    /// Whether something other than its stages depends on the order of its elements.
    pub fixed_layout: bool,
    /// Whether an element may be written twice, as by a loop or a scatter.
    pub rewritten: bool,
    /// Whether control flow reads it.
    pub steers: bool,
    /// For an output, the input that may be the same memory.
    pub alias: Option<BufferId>,
    /// The stages that load or store it, in the order in which they came to.
    pub users: Vec<StageId>,
}

pub struct Work {
    pub stage: Stage,
    pub block: BlockId,
    pub origins: Vec<Location>,
}

/// Why a pass leaves a stage alone. `None` says that the stage is not of the kind that the pass looks for.
pub type Refusal = Option<&'static str>;

/// Refuses for this reason, unless the condition holds.
pub fn need(condition: bool, reason: &'static str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Some(reason)) }
}

#[derive(Clone)]
pub enum Item {
    Stage(StageId),
    /// Stages that will be one dispatch. Grouping puts every stage in one.
    Group(Vec<StageId>),
    While {
        test: BlockId,
        flag: BufferId,
        body: BlockId,
        /// Whether the whole loop will be one dispatch.
        serial: bool,
    },
    Case {
        selector: BufferId,
        branches: Vec<BlockId>,
    },
    Require(Requirement),
    /// No stage may move above it. The buffers that it names all steer.
    Bind(Bind),
}

impl Item {
    pub fn stages(&self) -> &[StageId] {
        match self {
            Item::Stage(id) => std::slice::from_ref(id),
            Item::Group(members) => members,
            _ => &[],
        }
    }

    pub fn blocks(&self) -> Vec<BlockId> {
        match self {
            Item::While { test, body, .. } => vec![*test, *body],
            Item::Case { branches, .. } => branches.clone(),
            _ => Vec::new(),
        }
    }
}

pub fn buffer_of(access: &Access) -> BufferId {
    match access.memory {
        Memory::Binding(number) => BufferId(number),
        Memory::Local(_) => unreachable!("locals appear only in dispatches"),
    }
}

pub fn access(buffer: BufferId, index: Index) -> Access {
    Access { memory: Memory::Binding(buffer.0), index }
}

/// Each point's position in row-major order.
pub fn in_order(extents: &[Size]) -> Index {
    linearize(&axes(extents), extents)
}

pub fn axis(number: usize) -> Name {
    Name::Axis(number as u32)
}

pub fn size_expr(size: Size, dtype: DType) -> Expr {
    size.as_int()
        .map_or(Expr::Index(Index::constant(size), dtype), |value| Expr::Constant(Scalar::int(dtype, value.into())))
}

/// The expressions that `value` is made of, itself included.
pub fn formula_of(stage: &Stage, value: ExprId) -> impl Iterator<Item = &Expr> {
    stage.exprs.iter().zip(stage.needed_by(&[value])).filter_map(|(expr, needed)| needed.then_some(expr))
}

pub fn loads_of(stage: &Stage, value: ExprId) -> impl Iterator<Item = &Access> {
    formula_of(stage, value).filter_map(|expr| if let Expr::Load(load) = expr { Some(load) } else { None })
}

/// Whether each point does the loads that `reads` picks only where it stores, and just before. The stage would then be
/// right if it stored over them.
pub fn reads_where_it_stores(stage: &Stage, reads: impl Fn(&Access) -> bool) -> bool {
    let at_end = match &stage.kind {
        Kind::Contract(contraction) if reads(&contraction.lhs) => false,
        Kind::Map | Kind::Reduce(_) | Kind::Contract(_) => {
            !stage.kind.operands().into_iter().any(|walked| loads_of(stage, walked).any(&reads))
        }
        _ => false,
    };
    let is_stored = |load: &Access| stage.stores.iter().any(|store| store.to.index == load.index);
    at_end && stage.loads().filter(|load| reads(load)).all(is_stored)
}

/// What a stage loads and where it stores it, if it does nothing else.
pub fn as_copy(stage: &Stage) -> Option<(&Access, &Access)> {
    match (&stage.kind, &stage.exprs[..], &stage.stores[..]) {
        (Kind::Map, [Expr::Load(from)], [store]) => Some((from, &store.to)),
        _ => None,
    }
}

impl Buffer {
    pub fn array(&self) -> Array {
        Array { dtype: self.ty.dtype, len: self.ty.elements() }
    }
}

impl Graph {
    pub fn new() -> Graph {
        let (buffers, entries, symbols, bodies, softmaxes, remarks) = Default::default();
        let mut graph =
            Graph { buffers, stages: Table::new(), blocks: Table::new(), entries, symbols, bodies, softmaxes, remarks };
        graph.add_block();
        graph
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.index()]
    }

    pub fn buffer_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.index()]
    }

    pub fn stage(&self, id: StageId) -> &Stage {
        &self.stages[id].stage
    }

    pub fn remark(&mut self, id: StageId, text: &'static str) {
        self.remarks.push((id, text));
    }

    /// What a pass has found it can do for a stage. If that is nothing, the reason becomes a remark.
    pub fn accept<T>(&mut self, id: StageId, found: Result<T, Refusal>) -> Option<T> {
        found.map_err(|refusal| self.remarks.extend(refusal.map(|reason| (id, reason)))).ok()
    }

    pub fn add_block(&mut self) -> BlockId {
        self.blocks.push(Vec::new())
    }

    /// The blocks of the entry points, each after those within it.
    pub fn inside_out(&self) -> Vec<BlockId> {
        let (mut found, mut next) = (self.entries.clone(), 0);
        while let Some(&block) = found.get(next) {
            found.extend(self.blocks[block].iter().flat_map(Item::blocks));
            next += 1;
        }
        found.reverse();
        found
    }

    pub fn add_buffer(&mut self, ty: TensorType, place: Place, home: BlockId) -> BufferId {
        let fixed_layout = place != Place::Temporary;
        let users = Vec::new();
        self.buffers.push(Buffer {
            ty,
            place,
            home,
            fixed_layout,
            rewritten: false,
            steers: false,
            alias: None,
            users,
        });
        BufferId(self.buffers.len() as u32 - 1)
    }

    /// Adds a stage at the end of its block, unless it has no points.
    pub fn add_stage(&mut self, work: Work) {
        if work.stage.points() != 0 && !work.stage.stores.is_empty() {
            let block = work.block;
            let id = self.stages.push(Work { stage: Stage::map(&[]), ..work });
            self.blocks[block].push(Item::Stage(id));
            self.replace(id, work.stage);
        }
    }

    /// Adds a stage that copies an operand for stage `reader`.
    pub fn add_copy(&mut self, reader: StageId, block: BlockId, extents: &[Size], [from, to]: [Access; 2]) {
        let mut stage = Stage::map(extents);
        let value = stage.push(Expr::Load(from));
        stage.stores.push(Store { to, value });
        self.add_stage(Work { stage, block, origins: self.stages[reader].origins.clone() });
    }

    /// Puts `stage` in the place of another, and keeps the buffers' users right.
    pub fn replace(&mut self, id: StageId, stage: Stage) -> Stage {
        let touched = |stage: &Stage| stage.accesses().map(buffer_of).collect::<Vec<_>>();
        let (before, after) = (touched(self.stage(id)), touched(&stage));
        for buffer in before.iter().filter(|buffer| !after.contains(buffer)) {
            self.buffers[buffer.index()].users.retain(|&user| user != id);
        }
        for (position, buffer) in after.iter().enumerate() {
            if !before.contains(buffer) && !after[..position].contains(buffer) {
                self.buffers[buffer.index()].users.push(id);
            }
        }
        std::mem::replace(&mut self.stages[id].stage, stage)
    }

    pub fn remove(&mut self, id: StageId) -> Stage {
        self.replace(id, Stage::map(&[]))
    }

    /// Calls `visit` for each stage. The stages that it adds to the same block go before that one.
    pub fn for_each_stage(&mut self, mut visit: impl FnMut(&mut Graph, StageId)) {
        for block in self.blocks.ids() {
            for item in std::mem::take(&mut self.blocks[block]) {
                if let Item::Stage(id) = item {
                    visit(self, id);
                }
                self.blocks[block].push(item);
            }
        }
    }

    pub fn for_each_contraction(&mut self, mut visit: impl FnMut(&mut Graph, StageId, Contraction)) {
        self.for_each_stage(|graph, id| {
            if let Kind::Contract(contraction) = graph.stage(id).kind.clone() {
                visit(graph, id, contraction);
            }
        });
    }

    pub fn element(&self, memory: Memory) -> DType {
        self.buffer(buffer_of(&Access { memory, index: Index::default() })).ty.dtype
    }

    /// The type of each of a stage's expressions.
    pub fn dtypes(&self, stage: &Stage) -> Vec<DType> {
        stage.dtypes(|memory| self.element(memory)).expect("stages are typed")
    }

    /// Whether the initializer could compute an expression.
    pub fn is_early(&self, stage: &Stage, value: ExprId) -> bool {
        let is_fixed = formula_of(stage, value).filter_map(Expr::index).all(|index| !index.is_open());
        is_fixed && loads_of(stage, value).all(|load| self.buffer(buffer_of(load)).home == INITIALIZER)
    }

    /// Whether `block` is a loop's body, and a buffer that it reads is the same in every turn.
    pub fn is_invariant(&self, buffer: BufferId, block: BlockId) -> bool {
        self.bodies.contains(&block) && self.buffer(buffer).home != block && !self.buffer(buffer).rewritten
    }

    /// The stages of a block, if it has no control flow.
    pub fn stages_of(&self, block: BlockId) -> Option<Vec<StageId>> {
        let items = &self.blocks[block];
        items
            .iter()
            .all(|item| !item.stages().is_empty())
            .then(|| items.iter().flat_map(Item::stages).copied().collect())
    }

    /// Takes the removed stages out of their blocks.
    pub fn sweep(&mut self) {
        let removed = |item: &Item| matches!(*item, Item::Stage(id) if self.stages[id].stage.stores.is_empty());
        self.blocks.ids().for_each(|block| self.blocks[block].retain(|item| !removed(item)));
    }

    pub fn writers(&self, buffer: BufferId) -> impl Iterator<Item = StageId> {
        let writes = move |id: &StageId| self.stage(*id).stores.iter().any(|store| buffer_of(&store.to) == buffer);
        self.buffer(buffer).users.iter().copied().filter(writes)
    }

    /// The stage that writes a buffer, if there is just one and it writes each element once.
    pub fn sole_writer(&self, buffer: BufferId) -> Option<StageId> {
        let mut writers = self.writers(buffer);
        writers.next().filter(|_| !self.buffer(buffer).rewritten && writers.next().is_none())
    }

    /// Sends every access of `from` to `to`, at the index that `moved` gives. Does nothing, and says so, if a
    /// contraction could then no longer stride through its left side.
    pub fn redirect(&mut self, from: BufferId, to: BufferId, moved: impl Fn(&Index) -> Index) -> bool {
        let mut changed = Vec::new();
        for &id in &self.buffer(from).users {
            let mut stage = self.stage(id).clone();
            for old in stage.accesses_mut().filter(|old| buffer_of(old) == from) {
                *old = access(to, moved(&old.index));
            }
            if let Kind::Contract(contraction) = &stage.kind {
                let mut depth = stage.extents.len()..stage.space().len();
                if depth.any(|number| contraction.lhs.index.stride(axis(number)).is_none()) {
                    return false;
                }
            }
            changed.push((id, stage));
        }
        if from != to {
            self.buffer_mut(from).users.clear();
        }
        changed.into_iter().for_each(|(id, stage)| drop(self.replace(id, stage)));
        true
    }

    /// The buffer that stands for this one and its alias, when asking what may overwrite what.
    pub fn memory_of(&self, buffer: BufferId) -> BufferId {
        self.buffer(buffer).alias.unwrap_or(buffer)
    }

    /// Calls `visit` with each buffer that an item touches, in nested blocks too.
    pub fn touches(&self, item: &Item, visit: &mut impl FnMut(BufferId)) {
        if let Item::While { flag: steering, .. } | Item::Case { selector: steering, .. } = item {
            visit(*steering);
        }
        if let Item::Bind(bind) = item {
            bind.buffers().for_each(&mut *visit);
        }
        item.stages().iter().flat_map(|&id| self.stage(id).accesses()).map(buffer_of).for_each(&mut *visit);
        item.blocks().into_iter().flat_map(|block| &self.blocks[block]).for_each(|inner| self.touches(inner, visit));
    }

    /// The two buffers, if the stage copies all of one to the same places in the other.
    pub fn as_whole_copy(&self, stage: &Stage) -> Option<(BufferId, BufferId)> {
        let (from, to) = as_copy(stage).filter(|(from, to)| from.index == to.index)?;
        let (from, to) = (buffer_of(from), buffer_of(to));
        [from, to].iter().all(|&id| self.buffer(id).ty.elements() == stage.points()).then_some((from, to))
    }
}
