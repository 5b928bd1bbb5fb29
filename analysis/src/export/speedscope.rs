//! speedscope's own format, with a profile for each thread: <https://www.speedscope.app/file-format-schema.json>.

use std::io::{self, Write};

use serde_json::json;

use super::paths::Paths;
use crate::measure::Unit;
use crate::profile::Profile;
use crate::selection::Selection;

/// Writes the samples of each thread in order of time.
pub fn write_speedscope(selection: &Selection, profile: &Profile, mut output: impl Write) -> io::Result<()> {
    let (paths, snapshot) = (Paths::new(selection, profile), profile.snapshot);
    let frames = Vec::from_iter(snapshot.methods.all().iter().map(|method| json!({ "name": method.name })));
    let (schema, name) = ("https://www.speedscope.app/file-format-schema.json", json!(snapshot.subject()));
    write!(
        output,
        r#"{{"$schema":"{schema}","exporter":"clrscope","name":{name},"shared":{},"profiles":["#,
        json!({ "frames": frames })
    )?;
    let unit = match profile.unit {
        Unit::Time => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "none",
    };
    for (index, (thread, items)) in paths.threads.iter().enumerate() {
        let runs = Vec::from_iter(items.chunk_by(|left, right| left.node == right.node));
        let weights = Vec::from_iter(runs.iter().map(|run| run.iter().map(|item| item.weight).sum::<u64>()));
        let (name, total, comma) = (
            json!(snapshot.thread_label(*thread as u32)),
            weights.iter().sum::<u64>(),
            if index == 0 { "" } else { "," },
        );
        write!(
            output,
            r#"{comma}{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":{total},"weights":{},"samples":"#,
            json!(weights)
        )?;
        let stacks = runs
            .iter()
            .map(|run| Vec::from_iter(paths.to(run[0].node).into_iter().map(|node| paths.method(node))));
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut output), stacks)?;
        write!(output, "}}")?;
    }
    writeln!(output, "]}}")
}
