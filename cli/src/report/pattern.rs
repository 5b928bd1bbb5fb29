//! `report --pattern`: dotTrace's file of patterns, and the report that it asks for.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clrscope_analysis::export::{Callstacks, write_reporter};
use clrscope_analysis::{CallTree, Profile};
use quick_xml::events::{BytesStart, Event};
use regex::Regex;

use crate::args::Report;
use crate::output::Output;
use crate::text_file;

fn callstacks(element: &BytesStart) -> Result<Callstacks> {
    let attributes = element.attributes().collect::<Result<Vec<_>, _>>()?;
    let own = attributes.iter().find(|attribute| attribute.key.0.eq_ignore_ascii_case(b"PrintCallstacks"));
    Ok(match own.map(|attribute| attribute.value.to_ascii_lowercase()).as_deref() {
        None | Some(b"none") => Callstacks::None,
        Some(b"full") => Callstacks::Full,
        Some(b"methodnameonly") => Callstacks::MethodNameOnly,
        Some(_) => bail!("PrintCallstacks must be Full or MethodNameOnly"),
    })
}

/// Adds the next pattern, and says whether there was one.
fn read_next(xml: &mut quick_xml::Reader<&[u8]>, patterns: &mut Vec<(Regex, Callstacks)>) -> Result<bool> {
    loop {
        match xml.read_event()? {
            Event::Start(element) if element.local_name().as_ref().eq_ignore_ascii_case(b"Pattern") => {
                let mut text = String::new();
                loop {
                    match xml.read_event()? {
                        Event::Text(part) => text += &part.decode()?,
                        Event::CData(part) => text += &part.decode()?,
                        Event::GeneralRef(name) => {
                            text += &quick_xml::escape::unescape(&format!("&{};", name.decode()?))?
                        }
                        Event::Comment(_) => {}
                        Event::End(_) => break,
                        _ => bail!("a pattern is plain text up to </Pattern>. Write < as &lt;"),
                    }
                }
                let explain = |error: regex::Error| {
                    anyhow::anyhow!(
                        "{}",
                        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
                    )
                };
                patterns.push((Regex::new(text.trim()).map_err(explain)?, callstacks(&element)?));
                return Ok(true);
            }
            Event::Eof => return Ok(false),
            _ => {}
        }
    }
}

fn patterns(path: &Path) -> Result<Vec<(Regex, Callstacks)>> {
    let (text, mut patterns) = (text_file::read(path)?, Vec::new());
    let mut xml = quick_xml::Reader::from_str(&text);
    while read_next(&mut xml, &mut patterns).with_context(|| {
        format!("{}, line {}", path.display(), text_file::line_at(&text, xml.buffer_position() as usize))
    })? {}
    ensure!(
        !patterns.is_empty(),
        "{} has no pattern. Write <Patterns><Pattern>REGEX</Pattern></Patterns>",
        path.display()
    );
    Ok(patterns)
}

pub fn write(args: &Report, path: &Path, profile: &Profile, tree: &CallTree) -> Result<()> {
    let patterns = patterns(path)?;
    let mut output = Output::create(args.save_to.as_deref().unwrap_or("-".as_ref()), args.overwrite, 0o666)?;
    let wanted =
        |name: &str| patterns.iter().filter(|(regex, _)| regex.is_match(name)).map(|pattern| pattern.1).max();
    let mut buffered = BufWriter::new(&output.file);
    write_reporter(&mut buffered, profile, tree, wanted).and_then(|()| buffered.flush())?;
    drop(buffered);
    Ok(output.publish()?)
}
