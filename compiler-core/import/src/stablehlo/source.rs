//! Loads a model's text, leaving its long hexadecimal strings where they are.
//!
//! A model with its weights inside is nearly all such strings. They are only checked and measured here.

use std::collections::BTreeMap;

use davit_ir::{ConstantData, Diagnostic, Encoding, Result, SourceId, Sources};

use crate::data::{from_hex, read};

/// The digits of a string that are kept. It covers every constant that the builder folds.
const KEPT_DIGITS: u64 = 1040;

/// Read at once: small enough to stay in the cache while it is scanned.
const CHUNK: u64 = 1 << 18;

/// The longest text. In the core, no allocation can reach 2 GiB.
const MAX_BYTES: u64 = 2_000_000_000;

/// Text that outgrows this gets room for the rest of the file at once. Doubling would fill the core's memory.
const DOUBLED_BYTES: usize = 64 << 20;

const OPENING: &[u8] = b"\"0x";

pub struct Source {
    pub text: String,
    id: SourceId,
    /// The strings that were cut short, by the offset of their opening quote in `text`.
    cut: BTreeMap<usize, Digits>,
}

/// A run of digits in the file.
#[derive(Clone, Copy)]
struct Digits {
    offset: u64,
    count: u64,
}

/// The bytes that a hexadecimal string spells.
#[derive(Clone)]
pub struct Blob {
    pub data: ConstantData,
    pub length: u64,
}

impl Source {
    pub fn load(sources: &dyn Sources, id: SourceId, length: u64) -> Result<Source> {
        if length > MAX_BYTES {
            let message = format!("the text has {length} bytes, which exceeds the limit of 2 GB");
            return Err(Diagnostic::limit(message).help("pass the weights as arguments, and bind them with --weights"));
        }
        let mark = read(sources, id, 0, length.min(3))? == "\u{feff}".as_bytes();
        let (text, cut) = scan(sources, id, if mark { 3 } else { 0 }, length)?;
        Ok(Source { text, id, cut })
    }

    /// Decodes `string`, whose opening quote is at `offset`, less its first `skip` bytes.
    pub fn blob(&self, offset: usize, string: &str, skip: u64) -> Option<Blob> {
        let digits = string.strip_prefix("0x").filter(|digits| hex_run(digits.as_bytes()) == digits.len())?;
        let (data, count) = match self.cut.get(&offset) {
            Some(&Digits { offset, count }) => {
                (ConstantData::External { source: self.id, offset: offset + 2 * skip, encoding: Encoding::Hex }, count)
            }
            None => (ConstantData::Bytes(from_hex(digits.as_bytes().get(2 * skip as usize..)?)), digits.len() as u64),
        };
        count.is_multiple_of(2).then(|| Blob { data, length: count / 2 - skip })
    }
}

fn scan(sources: &dyn Sources, id: SourceId, start: u64, end: u64) -> Result<(String, BTreeMap<usize, Digits>)> {
    let (mut text, mut cut) = (Vec::new(), BTreeMap::new());
    let mut open: Option<(usize, Digits)> = None;
    let mut buffer = vec![0; CHUNK.min(end) as usize];
    for offset in (start..end).step_by(CHUNK as usize) {
        let chunk = &mut buffer[..CHUNK.min(end - offset) as usize];
        sources.read(id, offset, chunk)?;
        if text.len() > DOUBLED_BYTES {
            let refusal = |_| Diagnostic::limit(format!("a text of {end} bytes does not fit in memory"));
            text.try_reserve_exact((end - offset) as usize).map_err(refusal)?;
        }
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            if let Some((quote, digits)) = &mut open {
                let run = hex_run(rest);
                text.extend_from_slice(&rest[..run.min(KEPT_DIGITS.saturating_sub(digits.count) as usize)]);
                digits.count += run as u64;
                if digits.count > KEPT_DIGITS {
                    cut.insert(*quote, *digits);
                }
                rest = &rest[run..];
                open = open.filter(|_| rest.is_empty());
            } else {
                let (plain, after) = rest.split_at(rest.iter().position(|&b| b == b'x').map_or(rest.len(), |x| x + 1));
                text.extend_from_slice(plain);
                rest = after;
                let digits = Digits { offset: offset + (chunk.len() - rest.len()) as u64, count: 0 };
                open = text.ends_with(OPENING).then(|| (text.len() - OPENING.len(), digits));
            }
        }
    }
    text.shrink_to_fit();
    Ok((from_utf8(text), cut))
}

/// How many hexadecimal digits `bytes` starts with.
fn hex_run(bytes: &[u8]) -> usize {
    let mut whole = 0;
    for [a, b, c, d] in bytes.as_chunks().0.as_chunks().0 {
        if digit_marks(a) & digit_marks(b) & digit_marks(c) & digit_marks(d) & TOPS != TOPS {
            break;
        }
        whole += 32;
    }
    whole + bytes[whole..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count()
}

const ONES: u64 = u64::MAX / 255;
const TOPS: u64 = ONES * 0x80;

/// Has the top bit of all eight bytes set only if all are hexadecimal digits.
#[inline(always)]
fn digit_marks(bytes: &[u8; 8]) -> u64 {
    // Adding `0x80 - n` to an ASCII byte sets its top bit if it is at least `n`.
    const fn from(least: u8) -> u64 {
        ONES * (0x80 - least as u64)
    }
    let word = u64::from_le_bytes(*bytes);
    let lower = word | (ONES * 0x20);
    let decimal = word.wrapping_add(const { from(b'0') }) & !word.wrapping_add(const { from(b'9' + 1) });
    let letter = lower.wrapping_add(const { from(b'a') }) & !lower.wrapping_add(const { from(b'f' + 1) });
    (decimal | letter) & !word
}

/// Replaces each byte of another encoding, as a comment may have, with `?`. Offsets stay as they are.
fn from_utf8(mut bytes: Vec<u8>) -> String {
    let mut checked = 0;
    while let Err(error) = str::from_utf8(&bytes[checked..]) {
        checked += error.valid_up_to();
        bytes[checked] = b'?';
    }
    String::from_utf8(bytes).expect("every other byte was replaced")
}
