//! Adds to naga's SPIR-V what Vulkan has and naga cannot express, and takes out what Vulkan forbids.

use std::collections::{BTreeMap, BTreeSet};

use spirv::{Capability, Decoration, ExecutionMode, MemorySemantics, Op, StorageClass};

const HEADER_WORDS: usize = 5;
/// Where the header has the number after the greatest id.
const BOUND: usize = 3;

/// A module as it is copied.
struct Amended(Vec<u32>);

/// Each instruction's op and operands.
fn instructions(words: &[u32]) -> impl Iterator<Item = (Op, &[u32])> {
    let mut rest = &words[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let whole = rest.split_off(..(*rest.first()? >> 16) as usize)?;
        Some((Op::from_u32(whole[0] & 0xffff)?, &whole[1..]))
    })
}

impl Amended {
    fn new(words: &[u32], capabilities: impl IntoIterator<Item = Capability>) -> Amended {
        let mut module = Amended(words[..HEADER_WORDS].to_vec());
        capabilities.into_iter().for_each(|capability| module.push(Op::Capability, &[capability as u32]));
        module
    }

    fn push(&mut self, op: Op, operands: &[u32]) {
        self.0.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.0.extend(operands);
    }

    fn id(&mut self) -> u32 {
        self.0[BOUND] += 1;
        self.0[BOUND] - 1
    }

    fn extension(&mut self, name: &str) {
        let mut bytes = name.as_bytes().to_vec();
        bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
        let words: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        self.push(Op::Extension, &words);
    }
}

/// Keeps Vulkan's rules on memory. A workgroup's arrays may have no stride, and a relaxed atomic no storage class. A
/// binding that passes data between threads must be coherent.
pub fn keep_memory_rules(words: &[u32]) -> Vec<u32> {
    let (mut arrays, mut bindings, mut constants) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let (mut touched, mut coherent, mut passes_data) = (Vec::new(), BTreeSet::new(), false);
    for (op, operands) in instructions(words) {
        match (op, operands) {
            (Op::TypeArray, &[id, ..]) => _ = arrays.insert(id),
            (Op::Constant, &[_, id, value]) => _ = constants.insert(id, value),
            (Op::Variable, &[_, id, class]) if class == StorageClass::StorageBuffer as u32 => _ = bindings.insert(id),
            (Op::AccessChain, &[_, _, base, ..]) if bindings.contains(&base) => touched.push(base),
            (Op::ControlBarrier, [_, _, semantics]) => {
                passes_data |= constants[semantics] & MemorySemantics::UNIFORM_MEMORY.bits() != 0
            }
            (Op::FunctionEnd, _) => {
                let passes_data = std::mem::take(&mut passes_data);
                coherent.extend(touched.drain(..).filter(|_| passes_data));
            }
            _ => {}
        }
    }
    let mut module = Amended::new(words, []);
    let relaxed = module.id();
    for (op, operands) in instructions(words) {
        match (op, operands) {
            (Op::Decorate, [id, ..]) if arrays.contains(id) => {}
            (Op::AtomicLoad | Op::AtomicXor, _) => {
                module.push(op, &[&operands[..4], &[relaxed], &operands[5..]].concat())
            }
            _ => module.push(op, operands),
        }
        match (op, operands) {
            (Op::TypeInt, &[word, 32, 0]) => module.push(Op::Constant, &[word, relaxed, 0]),
            (Op::Decorate, &[id, ..]) if coherent.remove(&id) => module.push(op, &[id, Decoration::Coherent as u32]),
            _ => {}
        }
    }
    module.0
}

/// Has every entry point keep NaNs, infinities and the signs of zeros.
pub fn keep_special_values(words: &[u32], doubles: bool) -> Vec<u32> {
    let mut module = Amended::new(words, [Capability::SignedZeroInfNanPreserve]);
    for (op, operands) in instructions(words) {
        if op == Op::ExtInstImport {
            module.extension("SPV_KHR_float_controls");
        }
        module.push(op, operands);
        // Each entry point has one mode so far: its size.
        for bits in [32, 64].into_iter().filter(|&bits| op == Op::ExecutionMode && (bits == 32 || doubles)) {
            module.push(op, &[operands[0], ExecutionMode::SignedZeroInfNanPreserve as u32, bits]);
        }
    }
    module.0
}

/// The types for bindings of one size of element, each within the one before: a block, its array, and an element.
struct Narrow {
    bytes: u32,
    types: [u32; 3],
    pointers: [u32; 3],
}

/// Gives elements of 1 or 2 bytes to the bindings in groups 1 and 2, and moves them to group 0. naga was told that
/// they hold a `u32` for each element, so each load is now widened, and each store narrowed.
pub fn narrow_bindings(words: &[u32]) -> Vec<u32> {
    const SET: u32 = Decoration::DescriptorSet as u32;
    // For each pointer into such a binding: the size of the elements, and how many levels down it points.
    let mut pointers: BTreeMap<u32, (u32, usize)> = BTreeMap::new();
    for (op, operands) in instructions(words) {
        if let (Op::Decorate, &[variable, SET, bytes @ (1 | 2)]) = (op, operands) {
            pointers.insert(variable, (bytes, 0));
        }
    }
    let mut module = Amended::new(words, [Capability::StorageBuffer8BitAccess, Capability::StorageBuffer16BitAccess]);
    let sizes = [1, 2].map(|bytes| Narrow {
        bytes,
        types: [(); 3].map(|()| module.id()),
        pointers: [(); 3].map(|()| module.id()),
    });
    let of = |bytes: u32| &sizes[bytes as usize - 1];
    let mut declared = false;
    for (op, operands) in instructions(words) {
        if !declared && (Op::TypeVoid as u32..=Op::TypeFunction as u32).contains(&(op as u32)) {
            sizes.iter().for_each(|narrow| narrow.decorate(&mut module));
            sizes.iter().for_each(|narrow| narrow.declare(&mut module));
            declared = true;
        }
        let narrow = |id: &u32| pointers.get(id).copied();
        match (op, operands) {
            (Op::ExtInstImport, _) => {
                module.extension("SPV_KHR_8bit_storage");
                module.push(op, operands);
            }
            (Op::Decorate, &[variable, SET, _]) => module.push(op, &[variable, SET, 0]),
            (Op::Variable, &[_, id, class]) if let Some((bytes, _)) = narrow(&id) => {
                module.push(op, &[of(bytes).pointers[0], id, class]);
            }
            (Op::AccessChain, [_, id, base, steps @ ..]) if let Some((bytes, level)) = narrow(base) => {
                pointers.insert(*id, (bytes, level + steps.len()));
                module.push(op, &[&[of(bytes).pointers[level + steps.len()]], &operands[1..]].concat());
            }
            (Op::Load, &[word, id, pointer]) if let Some((bytes, _)) = narrow(&pointer) => {
                let element = module.id();
                module.push(op, &[of(bytes).types[2], element, pointer]);
                module.push(Op::UConvert, &[word, id, element]);
            }
            (Op::Store, &[pointer, value]) if let Some((bytes, _)) = narrow(&pointer) => {
                let element = module.id();
                module.push(Op::UConvert, &[of(bytes).types[2], element, value]);
                module.push(op, &[pointer, element]);
            }
            _ => module.push(op, operands),
        }
    }
    module.0
}

impl Narrow {
    fn decorate(&self, module: &mut Amended) {
        let [block, array, _] = self.types;
        module.push(Op::Decorate, &[array, Decoration::ArrayStride as u32, self.bytes]);
        module.push(Op::Decorate, &[block, Decoration::Block as u32]);
        module.push(Op::MemberDecorate, &[block, 0, Decoration::Offset as u32, 0]);
    }

    fn declare(&self, module: &mut Amended) {
        let [block, array, element] = self.types;
        module.push(Op::TypeInt, &[element, 8 * self.bytes, 0]);
        module.push(Op::TypeRuntimeArray, &[array, element]);
        module.push(Op::TypeStruct, &[block, array]);
        for (pointer, ty) in self.pointers.into_iter().zip(self.types) {
            module.push(Op::TypePointer, &[pointer, StorageClass::StorageBuffer as u32, ty]);
        }
    }
}
