//! Shows a diagnostic, with the line of the model that it points to.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use davit_driver::Format;
use davit_ir::{Diagnostic, Fault, Location};

use crate::files::File;
use crate::origins::Origins;
use crate::words;

/// A message may quote the user's text, which has no limit of its own.
const MAX_MESSAGE_BYTES: usize = 2000;
/// A line may be a constant of many megabytes, so it is cut this far after the place.
const BYTES_AFTER: usize = 200;
/// A place further along its line than this is given without its text.
const MAX_COLUMN: u32 = 100_000;

/// `model` is the file that locations refer to.
pub fn render(diagnostic: &Diagnostic, model: Option<&File>, coloured: bool) -> String {
    let Diagnostic { fault, message, location, help } = diagnostic;
    let mut group = Group::with_title(Level::ERROR.primary_title(shortened(message)));
    if let Some(model) = model.filter(|_| location.is_known()) {
        group = point(group, model, *location);
        let origin = (model.format() == Format::Text).then(|| Origins::new(&model.bytes).of(location.line));
        if let Some(origin) = origin.flatten() {
            group = group.element(Level::NOTE.message(format!("it comes from {}", words::plain(&origin))));
        }
    }
    if let Some(help) = help {
        group = group.element(Level::HELP.message(words::plain(&shortened(help))));
    }
    if *fault == Fault::Bug {
        group = group.element(Level::NOTE.message("this is a bug in Davit, not in the model; please report it"));
    }

    (if coloured { Renderer::styled() } else { Renderer::plain() }).render(&[group]) + "\n"
}

fn shortened(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
    if kept.len() < text.len() { format!("{kept}...") } else { kept.into() }
}

fn point<'a>(group: Group<'a>, model: &'a File, Location { line, column }: Location) -> Group<'a> {
    if model.format() != Format::Text {
        // An ONNX node has a number, and no column.
        let (unit, source) = if column == 0 { ("node", "graph") } else { ("line", "text") };
        return group.element(Level::NOTE.message(format!("at {unit} {line} of the {source} behind {}", model.name)));
    }
    let content = model.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&model.bytes);
    let found = content.split(|&byte| byte == b'\n').nth(line as usize - 1).filter(|_| column <= MAX_COLUMN);
    let Some(found) = found else {
        return group.element(Origin::path(&model.name).line(line as usize).char_column(column as usize));
    };
    let before = (column as usize).saturating_sub(1);
    let text = String::from_utf8_lossy(found[..found.len().min(4 * before + BYTES_AFTER)].trim_ascii_end());
    let start = text.char_indices().nth(before).map_or(text.len(), |(at, _)| at);
    let word = text[start..].find(|c: char| !c.is_alphanumeric() && !"%@._".contains(c));
    let span = start..word.map_or(text.len(), |length| start + length);
    let snippet = Snippet::source(text).path(&model.name).line_start(line as usize);
    group.element(snippet.annotation(AnnotationKind::Primary.span(span)))
}
