//! Prints ops and their regions, an op to a line.

use davit_ir::Result;

use crate::container::{OPTIONAL_LOCATIONS, REGIONS_IN_SECTIONS, USE_ORDERS};
use crate::cursor::{Cursor, damaged, entry, too_new};
use crate::properties::forms;
use crate::text::Text;

/// The flags that say which parts an op has.
const ATTRIBUTES: u8 = 1;
const RESULTS: u8 = 2;
const OPERANDS: u8 = 4;
const SUCCESSORS: u8 = 8;
const REGIONS: u8 = 16;
const ORDERS: u8 = 32;
const PROPERTIES: u8 = 64;

#[derive(Clone, Copy)]
struct Value {
    name: u64,
    ty: u64,
}

/// The values of the regions that are open, back to the last that sees nothing outside itself.
#[derive(Default)]
struct Scope {
    /// Each region's first number, and its values so far. It takes numbers for all of them when it opens.
    regions: Vec<(u64, Vec<Value>)>,
    taken: u64,
}

impl Scope {
    fn get(&self, number: u64) -> Result<Value> {
        let (first, values) = self
            .regions
            .iter()
            .rfind(|(first, _)| *first <= number)
            .ok_or_else(|| damaged("a value is not defined"))?;
        entry(values, number - first)
    }
}

/// Skips the order in which values are used, which means nothing.
fn skip_orders(body: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { body.number()? } else { 1 } {
        if values > 1 {
            body.number()?;
        }
        (0..body.flagged()?.0).try_for_each(|_| body.number().map(drop))?;
    }
    Ok(())
}

impl<'a> Text<'a> {
    pub fn module(&mut self) -> Result<()> {
        self.block(&mut self.file.body.clone(), &mut Scope::default())
    }

    fn define(&mut self, scope: &mut Scope, ty: u64) -> Result<()> {
        let (_, values) = scope.regions.last_mut().ok_or_else(|| damaged("a value lies outside all functions"))?;
        values.push(Value { name: self.named, ty });
        self.named += 1;
        self.put(self.named - 1)
    }

    fn region(&mut self, body: &mut Cursor<'a>, scope: &mut Scope) -> Result<()> {
        match body.number()? {
            0 => return self.put("{}"),
            1 => self.put("{\n")?,
            _ => return Err(damaged("a region has several blocks, as none of StableHLO has")),
        }
        let first = scope.taken;
        scope.taken = first.saturating_add(body.number()?);
        scope.regions.push((first, Vec::new()));
        self.nested(|text| text.block(body, scope))?;
        scope.regions.pop();
        scope.taken = first;
        self.put('}')
    }

    fn block(&mut self, body: &mut Cursor<'a>, scope: &mut Scope) -> Result<()> {
        let ((ops, has_arguments), version) = (body.flagged()?, self.file.version);
        if has_arguments {
            let arguments = body.list(|body| {
                let (ty, is_located) =
                    if version < OPTIONAL_LOCATIONS { (body.number()?, true) } else { body.flagged()? };
                Ok((ty, is_located.then(|| body.number()).transpose()?))
            })?;
            self.list(["^bb(", "):\n"], &arguments, |text, &(ty, location)| {
                text.put('%').and_then(|()| text.define(scope, ty))?;
                text.put(": ").and_then(|()| text.ty(ty))?;
                location.map_or(Ok(()), |location| text.argument_name(location))
            })?;
            if version >= USE_ORDERS && body.byte()? != 0 {
                skip_orders(body, arguments.len())?;
            }
        }
        (0..ops).try_for_each(|_| self.operation(body, scope))
    }

    fn operation(&mut self, body: &mut Cursor<'a>, scope: &mut Scope) -> Result<()> {
        let ((dialect, name), flags, location) = (entry(&self.file.ops, body.number()?)?, body.byte()?, body.number()?);
        let mut attributes = if flags & ATTRIBUTES == 0 { Vec::new() } else { self.entries(body.number()?)? };
        let forms = forms(dialect, name).ok_or_else(|| too_new(&format!("the op `{dialect}.{name}`")))?;
        if flags & PROPERTIES != 0 {
            let data = entry(&self.file.properties, body.number()?)?;
            let mut found = forms.iter().filter_map(|keys| read_properties(data, keys, dialect != "vhlo"));
            let found = found.next().or(forms.is_empty().then(Vec::new));
            attributes.extend(found.ok_or_else(|| too_new(&format!("another form of `{dialect}.{name}`")))?);
        }
        let mut list = |flag: u8| if flags & flag == 0 { Ok(Vec::new()) } else { body.list(Cursor::number) };
        let (results, operands, _) = (list(RESULTS)?, list(OPERANDS)?, list(SUCCESSORS)?);
        let operands = operands.into_iter().map(|number| scope.get(number)).collect::<Result<Vec<_>>>()?;
        if flags & ORDERS != 0 {
            skip_orders(body, results.len())?;
        }

        let end = if results.is_empty() { "" } else { " = " };
        self.list(["  ", end], &results, |text, &ty| text.put('%').and_then(|()| text.define(scope, ty)))?;
        match (dialect, name.rsplit_once("_v").filter(|_| dialect == "vhlo").map_or(name, |(name, _)| name)) {
            ("vhlo", name @ ("func" | "call")) => self.put(format_args!("\"func.{name}\"")),
            ("vhlo", name) => self.put(format_args!("\"stablehlo.{name}\"")),
            // These stand between VHLO and the ops that say how values are sharded.
            ("builtin", "unrealized_conversion_cast") => self.put("\"tensor.cast\""),
            _ => self.put(format_args!("\"{dialect}.{name}\"")),
        }?;
        self.list(["(", ")"], &operands, |text, value| text.put(format_args!("%{}", value.name)))?;
        if flags & REGIONS != 0 {
            let ((count, is_isolated), mut own) = (body.flagged()?, Scope::default());
            let mut section =
                (is_isolated && self.file.version >= REGIONS_IN_SECTIONS).then(|| body.section()).transpose()?;
            let body = section.as_mut().map_or(body, |(_, content)| content);
            let scope = if is_isolated { &mut own } else { scope };
            self.list([" (", ")"], 0..count, |text, _| text.region(body, scope))?;
        }
        self.dictionary(attributes)?;
        self.put(" : ").and_then(|()| self.types(operands.iter().map(|value| value.ty)))?;
        self.put(" -> ").and_then(|()| self.types(results))?;
        self.origin(location).and_then(|()| self.put('\n'))
    }

    fn dictionary(&mut self, mut attributes: Vec<(&[u8], u64)>) -> Result<()> {
        // VHLO spells out a function's default visibility as no word at all.
        attributes
            .retain(|&(key, value)| key != b"sym_visibility" || self.string(value).is_ok_and(|word| !word.is_empty()));
        self.list([" {", ""], attributes.iter().copied(), Text::pair)?;
        let axes = |keys: [&str; 3]| -> Option<Result<Vec<i64>>> {
            let own = keys.map(|key| {
                attributes.iter().find(|(name, _)| *name == key.as_bytes()).map(|&(_, value)| self.axes(value))
            });
            Some(own.into_iter().collect::<Option<Result<Vec<_>>>>()?.map(|lists| lists.concat()))
        };
        if let [Some(input), Some(kernel), Some(output)] = CONVOLUTION_AXES.map(axes) {
            self.put(", dimension_numbers = ").and_then(|()| self.layouts([input?, kernel?, output?]))?;
        }
        self.put('}')
    }
}

/// What VHLO has in place of a convolution's dimension numbers.
const CONVOLUTION_AXES: [[&str; 3]; 3] = [
    ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    ["kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"],
    ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
];

/// The attributes of an op, if the data is one for each of the `keys`.
fn read_properties(mut data: Cursor, keys: &'static str, has_optional: bool) -> Option<Vec<(&'static [u8], u64)>> {
    let mut found = Vec::new();
    for key in keys.trim_end_matches(" ..").split(' ') {
        let is_optional = has_optional && key.ends_with('?');
        let (number, is_present) = if is_optional { data.flagged().ok()? } else { (data.number().ok()?, true) };
        found.extend(is_present.then_some((key.trim_end_matches('?').as_bytes(), number)));
    }
    (data.rest.is_empty() || keys.ends_with("..")).then_some(found)
}
