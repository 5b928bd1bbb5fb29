//! Snapshots whose checksums are right, whatever they hold. `snapshot/` has tests of its own for the framing.

use std::io::{self, Write};

use clrscope_analysis::{
    CallTree, Columns, Detail, Filters, Measure, Named, Profile, Quality, Selection, Shape, Snapshot,
    Summary, Table, Vitals, export, findings, hot_spots, line_times,
};
use clrscope_snapshot::MAGIC;

use crate::first_part;

fn framed(mut payloads: &[u8]) -> io::Result<Vec<u8>> {
    let (mut file, mut checksum) = ([&MAGIC[..], &1u32.to_le_bytes()].concat(), crc32fast::Hasher::new());
    let mut compressor = zstd::stream::write::Encoder::new(Vec::new(), 1)?;
    while !payloads.is_empty() {
        let payload;
        (payload, payloads) = first_part(payloads);
        compressor.write_all(payload).and_then(|()| compressor.flush())?;
        let compressed = std::mem::take(compressor.get_mut());
        let sizes = [compressed.len(), payload.len()].map(|len| (len as u32).to_le_bytes());
        let header = [sizes.as_flattened(), [0, 1_000_000].map(u64::to_le_bytes).as_flattened()].concat();
        [&header, &compressed].into_iter().for_each(|part| checksum.update(part));
        file.extend([&header[..], &checksum.clone().finalize().to_le_bytes(), &compressed].concat());
    }
    Ok(file)
}

/// The plain payload of each chunk.
pub fn payloads(bytes: &[u8]) {
    let file = framed(bytes).expect("memory takes any bytes");
    let Ok(snapshot) = Snapshot::read(&file[..], Detail::All, |_| {}) else { return };
    let filters = [Filters::default(), Filters { region: Some("*".to_owned()), ..Filters::default() }];
    for selection in filters.iter().flat_map(|filters| Selection::new(&snapshot, filters)) {
        drop((findings(&selection, Some("*")), Vitals::of(&selection)));
        Table::all().for_each(|table| drop(Summary::of(table, &selection)));
        let columns = Columns::new(0.0..1e6, 20);
        selection.selected_threads().into_iter().for_each(|thread| drop(columns.thread(&selection, thread)));
        for measure in [Measure::Cpu, Measure::Wall, Measure::Calls, Measure::Exceptions] {
            let profile = Profile::new(&selection, measure).with_awaits(&selection);
            let shapes =
                [Shape::default(), Shape { folds_framework: true, folds_recursion: true, focus: None }];
            shapes.iter().for_each(|shape| drop(hot_spots(&profile, &CallTree::shaped(&profile, shape))));
            drop((
                Quality::of(&profile),
                line_times(&profile, "*"),
                export::write_folded(&profile, &mut io::sink()),
            ));
        }
        let profile = Profile::new(&selection, Measure::default_in(&snapshot.tables));
        let in_order = [export::write_chrome, export::write_firefox, export::write_speedscope];
        in_order.iter().for_each(|write| drop(write(&selection, &profile, io::sink())));
    }
}
