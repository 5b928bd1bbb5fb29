//! Folded stacks, the input of most flame graph tools.

use std::io::{self, Write};

use crate::methods::Methods;
use crate::profile::Profile;
use crate::tree::CallTree;

/// A name must not hold the separator, nor end in what readers would take for a second weight.
pub(super) fn frame_name(name: &str) -> String {
    let name = name.trim().replace(';', ",");
    match name.rsplit_once(' ') {
        Some((start, last)) if last.parse::<f64>().is_ok() => format!("{start}_{last}"),
        _ => name,
    }
}

/// Passes on each path that has self time, from root to leaf, with that time.
pub(super) fn for_each_path(
    tree: &CallTree,
    methods: &Methods,
    mut visit: impl FnMut(&str, u64) -> io::Result<()>,
) -> io::Result<()> {
    let names: Vec<_> = methods.all().iter().map(|method| frame_name(&method.name)).collect();
    let (mut path, mut ends) = (String::new(), Vec::new());
    for node in &tree.nodes {
        ends.truncate(node.depth as usize);
        path.truncate(ends.last().copied().unwrap_or(0));
        path.extend([if node.depth == 0 { "" } else { ";" }, &names[node.method as usize]]);
        ends.push(path.len());
        if node.own > 0 {
            visit(&path, node.own)?;
        }
    }
    Ok(())
}

/// Writes a line for each call path: its frames from root to leaf, and its own weight, in microseconds if that is time.
pub fn write_folded(profile: &Profile, output: &mut impl Write) -> io::Result<()> {
    let (tree, unit) = (CallTree::new(profile), profile.unit);
    for_each_path(&tree, &profile.snapshot.methods, |path, weight| {
        writeln!(output, "{path} {}", unit.whole(weight))
    })
}
