//! Brings a model's constants into memory, as kernels need them.

use davit_ir::hal::{ALIGNMENT, Command, Program};
use davit_ir::{Constant, ConstantData, DType, Encoding, Result, SourceId};
use davit_runtime::{Buffer, Bytes};

use crate::files::Sources;

/// The bytes of each constant. One that lies in its source as kernels need it is not copied, if it `may_stay` there.
///
/// The copies share one buffer, since each alone would be rounded up to huge pages.
pub fn load<'a>(
    sources: &Sources,
    constants: impl IntoIterator<Item = &'a Constant>,
    may_stay: impl Fn(SourceId) -> bool,
) -> Result<Vec<Bytes>> {
    let (mut places, mut end) = (Vec::new(), 0u64);
    for constant in constants {
        let view = in_place(sources, constant, &may_stay)?;
        let start = end;
        if view.is_none() {
            end = end.saturating_add(constant.ty.bytes().div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        }
        places.push((constant, view, start));
    }
    let mut buffer = Buffer::zeroed(end)?;
    for (constant, _, start) in places.iter().filter(|(_, view, _)| view.is_none()) {
        let mut filled = *start as usize;
        davit_driver::stream_constant(sources, constant, &mut |piece| {
            buffer[filled..][..piece.len()].copy_from_slice(piece);
            filled += piece.len();
            Ok(())
        })?;
    }
    let copies = Bytes::from(buffer);
    let bytes = |(constant, view, start): (&Constant, Option<Bytes>, u64)| {
        view.or_else(|| copies.slice(start, constant.ty.bytes())).expect("the buffer has room for each copy")
    };
    Ok(places.into_iter().map(bytes).collect())
}

fn in_place(
    sources: &Sources,
    Constant { ty, data }: &Constant,
    may_stay: impl Fn(SourceId) -> bool,
) -> Result<Option<Bytes>> {
    let &ConstantData::External { source, offset, encoding: Encoding::Raw } = data else { return Ok(None) };

    let is_aligned = |view: &Bytes| (view.as_ptr().addr() as u64).is_multiple_of(ty.dtype.bytes());
    Ok(sources
        .get(source)?
        .slice(offset, ty.bytes())
        .filter(|view| may_stay(source) && is_aligned(view) && ty.dtype != DType::Bool))
}

/// As [`load`], for a program that is loaded once and lives long.
///
/// What it keeps is in a buffer apart from what its initializer releases, which is then freed. It is also copied out of
/// the model's own file, the first source, since programs export a model again to the path of one that they still use.
pub fn load_for(program: &Program, sources: &Sources, constants: &[Constant]) -> Result<Vec<Bytes>> {
    let mut is_kept = vec![true; constants.len()];
    for command in &program.initializer.commands {
        if let Command::Release(number) = *command {
            is_kept[number as usize] = false;
        }
    }
    let those = |kept: bool| constants.iter().zip(&is_kept).filter(move |pair| *pair.1 == kept).map(|pair| pair.0);
    let mut released = load(sources, those(false), |_| true)?.into_iter();
    let mut kept = load(sources, those(true), |source| source != SourceId(0))?.into_iter();
    Ok(is_kept.iter().filter_map(|&is_kept| if is_kept { kept.next() } else { released.next() }).collect())
}
