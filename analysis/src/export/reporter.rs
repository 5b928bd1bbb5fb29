//! The XML report of dotTrace's Reporter: chosen methods, and each path that calls them.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};

use crate::hot_spots::hot_spots;
use crate::profile::Profile;
use crate::tree::CallTree;

/// How much is said about a method. A later one says more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callstacks {
    /// Only its sums.
    None,
    /// Also each path, by the bare names of its methods.
    MethodNameOnly,
    /// Also each path, by whole names.
    Full,
}

/// For each node, the samples in it and its callees.
fn samples(profile: &Profile, tree: &CallTree, parents: &[Option<u32>]) -> Vec<u64> {
    let mut samples = vec![0; tree.nodes.len()];
    for (weighted, leaf) in profile.stacks.iter().zip(&tree.leaves) {
        leaf.iter().for_each(|&leaf| samples[leaf as usize] += weighted.samples);
    }
    for (node, parent) in parents.iter().enumerate().rev() {
        parent.iter().for_each(|&parent| samples[parent as usize] += samples[node]);
    }
    samples
}

fn bare(name: &str) -> &str {
    name.split('(').next().unwrap_or(name).rsplit('.').next().unwrap_or(name)
}

/// `wanted` says of a method's name whether it is reported, and how. Scripts read whole numbers.
pub fn write_reporter(
    out: impl Write,
    profile: &Profile,
    tree: &CallTree,
    wanted: impl Fn(&str) -> Option<Callstacks>,
) -> io::Result<()> {
    let (methods, parents) = (&profile.snapshot.methods, tree.parents());
    let (samples, mut nodes_of) = (samples(profile, tree, &parents), vec![Vec::new(); methods.all().len()]);
    (0..).zip(&tree.nodes).for_each(|(index, node)| nodes_of[node.method as usize].push(index));
    let path = |node: u32| std::iter::successors(Some(node), |&node| parents[node as usize]);
    let figures = |total, own, samples: u64, calls: u64| {
        let whole = |weight| (profile.unit.value(weight).round() as u64).to_string();
        let count =
            if profile.snapshot.tables.info.counts_calls { ("Calls", calls) } else { ("Samples", samples) };
        [("TotalTime", whole(total)), ("OwnTime", whole(own)), (count.0, count.1.to_string())]
    };
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("utf-8"), None)))?;
    xml.create_element("Report").write_inner_content(|xml| {
        for spot in hot_spots(profile, tree) {
            let (name, nodes) = (&methods[spot.method].name, &nodes_of[spot.method as usize]);
            let Some(callstacks) = wanted(name) else { continue };
            // Nodes are depth first, so a recursive call lies before the end of its outermost one.
            let (count, _) = nodes.iter().fold((0, 0), |(count, end), &node: &u32| match node < end {
                true => (count, end),
                false => (count + samples[node as usize], tree.nodes[node as usize].end),
            });
            let own = [("Id", format!("{:08X}", spot.method)), ("FQN", name.clone())].into_iter();
            let own = own
                .chain(figures(spot.total, spot.own, count, spot.calls))
                .chain([("Instances", nodes.len().to_string())]);
            let function = own.fold(xml.create_element("Function"), |element, (key, value)| {
                element.with_attribute((key, &*value))
            });
            if callstacks == Callstacks::None {
                function.write_empty()?;
                continue;
            }
            function.write_inner_content(|xml| {
                nodes.iter().try_for_each(|&index| {
                    let names = path(index).map(|node| &*methods[tree.nodes[node as usize].method].name);
                    let mut names = Vec::from_iter(
                        names.map(|name| if callstacks == Callstacks::Full { name } else { bare(name) }),
                    );
                    names.reverse();
                    let node = tree.nodes[index as usize];
                    let own = [("CallStack", names.join("/"))].into_iter().chain(figures(
                        node.total,
                        node.own,
                        samples[index as usize],
                        node.calls,
                    ));
                    own.fold(xml.create_element("Instance"), |element, (key, value)| {
                        element.with_attribute((key, &*value))
                    })
                    .write_empty()
                    .map(drop)
                })
            })?;
        }
        Ok(())
    })?;
    writeln!(xml.get_mut())
}
