//! A flame graph that a browser can zoom and search.

use std::hash::BuildHasher;
use std::io::{self, Write};

use clrscope_snapshot::FunctionKind;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded::{for_each_path, frame_name};
use crate::measure::Unit;
use crate::methods::Method;
use crate::named::Named;
use crate::profile::Profile;
use crate::tree::CallTree;

const LEGEND: &str =
    "orange: application, yellow: framework, blue: runtime and native, green: kernel, grey: unknown";
/// Wider than this share of the graph, a frame is drawn.
const MIN_PERCENT: f64 = 0.05;

fn colour(method: &Method) -> Color {
    let [r, g, b] = match method.kind {
        FunctionKind::Managed if !method.is_user_code => [232, 208, 96],
        FunctionKind::Managed => [235, 130, 60],
        FunctionKind::Native | FunctionKind::Unnamed | FunctionKind::UnnamedGc | FunctionKind::Stub => {
            [130, 175, 225]
        }
        FunctionKind::Kernel => [130, 200, 140],
        FunctionKind::Unknown
        | FunctionKind::Truncated
        | FunctionKind::Uncertain
        | FunctionKind::Continuation
        | FunctionKind::Unattributed => [185, 185, 185],
    };
    // A steady shade for each name tells neighbours apart.
    let shade = (rustc_hash::FxBuildHasher.hash_one(&method.name) % 20) as u8;
    Color { r: r + shade, g: g + shade, b: b + shade }
}

/// Writes a flame graph of a profile that has some weight.
pub fn write_svg(profile: &Profile, output: impl Write) -> io::Result<()> {
    let (methods, unit, mut lines) = (&profile.snapshot.methods, profile.unit, Vec::new());
    for_each_path(&without_slivers(&CallTree::new(profile)), methods, |path, weight| {
        lines.push(format!("{path} {}", unit.whole(weight)));
        Ok(())
    })?;
    let mut palette = PaletteMap::default();
    for method in methods.all() {
        palette.insert(frame_name(&method.name), colour(method));
    }
    let mut options = Options::default();
    options.title = format!("{} of {}", profile.measure.title(), profile.snapshot.subject());
    options.subtitle = Some(LEGEND.to_owned());
    (options.count_name, options.factor) =
        (unit.name().to_owned(), if unit == Unit::Time { 0.001 } else { 1.0 });
    options.name_type = "Method:".to_owned();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    // The end of a .NET name says the most.
    options.text_truncate_direction = TextTruncateDirection::Left;
    options.palette_map = Some(&mut palette);
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), output)
}

/// Folds each subtree that is too thin to see into its caller, which keeps the file small.
fn without_slivers(tree: &CallTree) -> CallTree {
    let total: u64 = tree.nodes.iter().map(|node| node.own).sum();
    let (mut kept, mut path) = (Vec::<crate::Node>::new(), Vec::<usize>::new());
    for node in &tree.nodes {
        path.truncate(node.depth as usize);
        if node.depth == 0 || node.total as f64 >= total as f64 * MIN_PERCENT / 100.0 {
            path.push(kept.len());
            kept.push(*node);
        } else if let Some(&caller) = path.last() {
            kept[caller].own += node.own;
        }
    }
    CallTree { nodes: kept, leaves: Vec::new() }
}
