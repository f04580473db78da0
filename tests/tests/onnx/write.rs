//! Writes ONNX files from short texts.

use davit_ir::scalar::Scalar;
use davit_ir::text::{Cursor, Parser};
use davit_ir::{DType, FixedType};

/// A protobuf message, built one field at a time.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Message {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn bytes(self, field: u64, payload: impl AsRef<[u8]>) -> Message {
        let head = self.varint(field << 3 | 2).varint(payload.as_ref().len() as u64);
        Message([&head.0, payload.as_ref()].concat())
    }

    pub fn each(self, field: u64, payloads: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Message {
        payloads.into_iter().fold(self, |message, payload| message.bytes(field, payload))
    }

    /// Gives a node a graph as an attribute.
    pub fn with_graph(self, name: &str, graph: Message) -> Message {
        self.bytes(5, field(1, name).bytes(6, graph))
    }
}

pub fn field(number: u64, payload: impl AsRef<[u8]>) -> Message {
    Message::default().bytes(number, payload)
}

/// The type and bytes of a tensor such as `2x2xf32=1,2,3,4`.
pub fn literal(text: &str) -> (FixedType, Vec<u8>) {
    let mut text = Cursor::new(text);
    let ty = text.tensor_type().unwrap().fixed().unwrap();
    text.expect("=").unwrap();
    let values: Vec<Scalar> =
        if ty.elements() == 0 { Vec::new() } else { text.items(|text| text.scalar(ty.dtype)).unwrap() };
    assert_eq!(values.len() as u64, ty.elements());
    let mut bytes = vec![0; ty.bytes() as usize];
    values.iter().enumerate().for_each(|(position, value)| value.write(&mut bytes, position));
    (ty, bytes)
}

fn code(dtype: DType) -> i64 {
    use DType::*;
    [(F32, 1), (U8, 2), (I8, 3), (I32, 6), (I64, 7), (Bool, 9)].into_iter().find(|pair| pair.0 == dtype).unwrap().1
}

/// A tensor without its elements.
pub fn tensor(name: &str, ty: &FixedType) -> Message {
    ty.shape.iter().fold(field(8, name).int(2, code(ty.dtype)), |tensor, &extent| tensor.int(1, extent as i64))
}

/// An input such as `x: batch 3 f32`, or only a name.
pub fn port(text: &str) -> Message {
    let Some((name, ty)) = text.split_once(": ") else { return field(1, text) };
    let (dims, dtype) = ty.rsplit_once(' ').unwrap_or(("", ty));
    let dim = |dim: &str| dim.parse().map_or_else(|_| field(2, dim), |extent| Message::default().int(1, extent));
    let shape = Message::default().each(1, dims.split_whitespace().map(dim));
    field(1, name).bytes(2, field(1, field(2, shape).int(1, code(DType::from_name(dtype).unwrap()))))
}

/// An attribute such as `axes=0,1`, `alpha=0.5`, `mode=edge`, or `alpha=@slope` for that of a function's caller.
pub fn attribute(text: &str) -> Message {
    let (name, value) = text.split_once('=').unwrap();
    let numbers: Option<Vec<i64>> = value.split(',').map(|number| number.parse().ok()).collect();
    match (numbers, value.parse::<f32>(), value.strip_prefix('@')) {
        (Some(numbers), ..) => numbers.into_iter().fold(field(1, name), |attribute, number| attribute.int(8, number)),
        (_, Ok(float), _) => field(1, name).bytes(7, float.to_le_bytes()),
        (.., Some(reference)) => field(1, name).bytes(21, reference),
        _ => field(1, name).bytes(4, value),
    }
}

/// A node such as `y z = Split x axis=1`. The input `_` is left out.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (attributes, words): (Vec<&str>, Vec<&str>) = call.split(' ').partition(|word| word.contains('='));
    let (domain, op) = words[0].rsplit_once('.').unwrap_or(("", words[0]));
    let inputs = words[1..].iter().map(|&input| if input == "_" { "" } else { input });
    field(4, op)
        .bytes(7, domain)
        .each(1, inputs)
        .each(2, outputs.split(' '))
        .each(5, attributes.into_iter().map(attribute))
}

/// A graph of inputs, and lines that are nodes or initializers such as `w := 2xf32=1,2`.
pub fn graph(inputs: &[&str], lines: &[&str], outputs: &str) -> Message {
    let ports =
        Message::default().each(11, inputs.iter().copied().map(port)).each(12, outputs.split_whitespace().map(port));
    lines.iter().fold(ports, |graph, line| match line.split_once(" := ") {
        Some((name, text)) => graph.bytes(5, tensor(name, &literal(text).0).bytes(9, literal(text).1)),
        None => graph.bytes(1, node(line)),
    })
}

pub fn model(opset: i64, graph: Message) -> Message {
    Message::default().int(1, 10).bytes(7, graph).bytes(8, Message::default().int(2, opset))
}
