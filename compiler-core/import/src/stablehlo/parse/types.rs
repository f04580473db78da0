//! Parses types.

use davit_ir::tensor::check_size;
use davit_ir::text::Parser;
use davit_ir::{DType, Diagnostic, Element, Location, ModelType, Result, Size};

use super::ModuleParser;
use crate::declared::Declared;
use crate::stablehlo::syntax::{Attributes, Place, Port};

/// A tensor, or a tuple as the tensors in it.
#[derive(Clone)]
pub struct Type {
    pub tensors: Vec<Declared>,
    /// For a tuple, the number of tensors in each element.
    pub widths: Vec<usize>,
}

impl From<&ModelType> for Type {
    fn from(ty: &ModelType) -> Type {
        Type { tensors: Declared::fixed(ty.element, &ty.shape).parts(), widths: Vec::new() }
    }
}

impl Type {
    /// A port for each tensor. A tuple's name and attributes belong to none of them.
    pub fn ports<'a>(&self, attributes: Attributes<'a>, place: Place<'a>, location: Location) -> Vec<Port<'a>> {
        let plain =
            |ty: &Declared| Port { ty: ty.clone(), attributes: Attributes::default(), place: Place::Other, location };
        let mut ports: Vec<Port> = self.tensors.iter().map(plain).collect();
        if let [only, rest @ ..] = &mut ports[..]
            && rest.iter().all(|port| port.ty.imaginary)
        {
            (only.attributes, only.place) = (attributes, place);
        }
        ports
    }
}

impl ModuleParser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        if !self.text.eat_word("tuple") {
            return Ok(Type { tensors: self.tensor_type()?.parts(), widths: Vec::new() });
        }
        let elements = self.list("<", ">", |parser| parser.nested(Self::ty))?;
        let widths = elements.iter().map(|element| element.tensors.len()).collect();
        Ok(Type { tensors: elements.into_iter().flat_map(|element| element.tensors).collect(), widths })
    }

    pub fn tensor_type(&mut self) -> Result<Declared> {
        let start = self.text;
        if self.text.eat("!") {
            let name = self.text.word("a type")?;
            let unknown =
                || Diagnostic::unsupported(format!("the type `!{name}` is not supported")).at(start.location());
            return self.type_aliases.get(name).cloned().ok_or_else(unknown);
        }
        if !self.text.eat_word("tensor") {
            return Err(self.text.expected("a tensor type"));
        }
        self.text.expect("<")?;
        let ranked = !self.text.eat("*x");
        let mut extents = Vec::new();
        while let Some(next @ (b'?' | b'0'..=b'9')) = self.text.peek() {
            extents.push(if next == b'?' && self.text.eat("?") { None } else { Some(self.text.integer()?) });
            self.text.expect("x")?;
        }
        let least: Vec<u64> = extents.iter().map(|extent| extent.unwrap_or(1)).collect();
        check_size(&Size::all(&least)).map_err(|error| error.at(start.location()))?;
        let element = self.element_type()?;
        if self.text.eat(",") {
            self.attribute(false)?;
        }
        self.text.expect(">").map(|()| Declared::new(element, ranked.then_some(extents)))
    }

    fn element_type(&mut self) -> Result<Element> {
        let location = self.text.location();
        self.text.eat("!");
        let named = |name: &str| {
            Element::from_name(name.strip_prefix('s').unwrap_or(name)).ok_or_else(|| {
                Diagnostic::unsupported(format!("the element type `{name}` is not supported"))
                    .help(
                        "the types are i1, integers of 2 to 64 bits, floats of 4 to 64, complex<f32> and complex<f64>",
                    )
                    .at(location)
            })
        };
        match self.text.word("an element type")? {
            "i1" => Ok(Element::Plain(DType::Bool)),
            "index" => Ok(Element::Plain(DType::I64)),
            "complex" => {
                let part = self.text.expect("<").and_then(|()| self.text.word("a type"))?;
                self.text.expect(">").and_then(|()| named(&format!("complex<{part}>")))
            }
            name => named(name),
        }
    }

    /// What follows the `!` of `!name = tensor<...>`.
    pub fn type_alias(&mut self) -> Result<()> {
        let name = self.text.word("an alias")?;
        self.text.expect("=")?;
        let ty = self.tensor_type()?;
        self.type_aliases.insert(name, ty);
        Ok(())
    }

    /// Reads `(a, b) -> c`, `a -> (b, c)` or `a, b`, and gives the last list.
    pub fn result_types(&mut self) -> Result<Vec<Type>> {
        let types = self.type_list()?;
        if self.text.eat("->") { self.type_list() } else { Ok(types) }
    }

    fn type_list(&mut self) -> Result<Vec<Type>> {
        if self.text.sees("(") { self.list("(", ")", Self::ty) } else { self.items(Self::ty) }
    }
}
