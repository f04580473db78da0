//! The sections of a file, and the tables in them. Attributes and types are decoded only when they are printed.

use davit_ir::Result;

use crate::cursor::{Cursor, damaged, entry, too_new};

pub const MAGIC: &[u8] = b"ML\xefR";

/// The versions of the format, by what each brought.
const DIALECT_VERSIONS: u64 = 1;
pub const REGIONS_IN_SECTIONS: u64 = 2;
pub const USE_ORDERS: u64 = 3;
pub const OPTIONAL_LOCATIONS: u64 = 4;
const PROPERTIES: u64 = 5;
const LATEST: u64 = 6;

/// An attribute or a type.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub dialect: &'a str,
    /// Otherwise it is MLIR text.
    pub is_encoded: bool,
    pub data: Cursor<'a>,
}

#[derive(Default)]
pub struct Container<'a> {
    pub version: u64,
    pub strings: Vec<&'a [u8]>,
    /// Each op's dialect and name.
    pub ops: Vec<(&'a str, &'a str)>,
    pub attributes: Vec<Item<'a>>,
    pub types: Vec<Item<'a>>,
    pub properties: Vec<Cursor<'a>>,
    /// Each starts with its alignment and its length.
    pub resources: Vec<Cursor<'a>>,
    pub body: Cursor<'a>,
}

impl<'a> Container<'a> {
    pub fn read(bytecode: &'a [u8]) -> Result<Container<'a>> {
        let mut file = Cursor { rest: bytecode, offset: 0 };
        let version = file.take(MAGIC.len() as u64).and_then(|_| file.number())?;
        if version > LATEST {
            return Err(too_new(&format!("the format version {version}")));
        }
        // The name of the program that wrote it.
        while file.byte()? != 0 {}
        let mut sections = [None; 9];
        while !file.rest.is_empty() {
            let (kind, content) = file.section()?;
            *sections.get_mut(usize::from(kind)).ok_or_else(|| damaged("a section is of no known kind"))? =
                Some(content);
        }
        let [
            Some(strings),
            Some(names),
            Some(items),
            Some(sizes),
            Some(body),
            resources,
            resource_sizes,
            _,
            properties,
        ] = sections
        else {
            return Err(damaged("a section is missing"));
        };
        let mut container = Container { version, body, strings: read_strings(strings)?, ..Container::default() };
        let dialects = container.read_names(names)?;
        container.read_items(&dialects, sizes, items)?;
        if let Some(mut properties) = properties {
            container.properties = properties.list(Cursor::blob)?;
        }
        if let Some((sizes, data)) = resource_sizes.zip(resources) {
            container.resources = read_resources(sizes, data)?;
        }
        Ok(container)
    }

    fn name(&self, number: u64) -> Result<&'a str> {
        let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-$".contains(&byte));
        str::from_utf8(entry(&self.strings, number)?).ok().filter(is_plain).ok_or_else(|| damaged("a name is garbled"))
    }

    /// Gives the dialects.
    fn read_names(&mut self, mut names: Cursor<'a>) -> Result<Vec<&'a str>> {
        let version = self.version;
        let flagged =
            |names: &mut Cursor, since| if version < since { Ok((names.number()?, false)) } else { names.flagged() };
        let dialects = names.list(|names| {
            let (name, has_version) = flagged(names, DIALECT_VERSIONS)?;
            if has_version {
                names.section()?;
            }
            self.name(name)
        })?;
        if version >= OPTIONAL_LOCATIONS {
            names.number()?;
        }
        while !names.rest.is_empty() {
            let dialect = entry(&dialects, names.number()?)?;
            let ops = names.list(|names| Ok((dialect, self.name(flagged(names, PROPERTIES)?.0)?)))?;
            self.ops.extend(ops);
        }
        Ok(dialects)
    }

    fn read_items(&mut self, dialects: &[&'a str], mut sizes: Cursor<'a>, mut data: Cursor<'a>) -> Result<()> {
        let counts = [sizes.number()?, sizes.number()?];
        for (table, count) in [&mut self.attributes, &mut self.types].into_iter().zip(counts) {
            while (table.len() as u64) < count {
                let dialect = entry(dialects, sizes.number()?)?;
                table.extend(sizes.list(|sizes| {
                    let (size, is_encoded) = sizes.flagged()?;
                    Ok(Item { dialect, is_encoded, data: data.take(size)? })
                })?);
            }
        }
        Ok(())
    }
}

/// The lengths come first, from the last string's on. They count a closing zero.
fn read_strings(mut section: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let lengths = section.list(Cursor::number)?;
    lengths
        .into_iter()
        .rev()
        .map(|length| Ok(section.take(length)?.rest.split_last().map_or(&[][..], |(_, rest)| rest)))
        .collect()
}

/// Gives those of dialects, which follow those of other tools.
fn read_resources<'a>(mut sizes: Cursor<'a>, mut data: Cursor<'a>) -> Result<Vec<Cursor<'a>>> {
    let mut group = |sizes: &mut Cursor<'a>| {
        let _owner = sizes.number()?;
        sizes.list(|sizes| {
            let (_key, size, _kind) = (sizes.number()?, sizes.number()?, sizes.byte()?);
            data.take(size)
        })
    };
    sizes.list(&mut group)?;
    let mut resources = Vec::new();
    while !sizes.rest.is_empty() {
        resources.extend(group(&mut sizes)?);
    }
    Ok(resources)
}
