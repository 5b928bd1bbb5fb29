//! `clrscope export`

use std::io::{BufWriter, IsTerminal, Write};

use anyhow::{Result, ensure};
use clrscope_analysis::export;

use crate::args::{Export, Format};
use crate::load;
use crate::output::Output;

pub fn run(args: &Export) -> Result<()> {
    let endings = [
        (".svg", Format::Svg),
        (".pb.gz", Format::Pprof),
        (".pprof", Format::Pprof),
        (".speedscope.json", Format::Speedscope),
    ];
    let implied = endings
        .into_iter()
        .find(|(ending, _)| args.output.to_string_lossy().to_lowercase().ends_with(ending));
    let format = args.format.or(implied.map(|(_, format)| format)).unwrap_or(Format::Folded);
    let is_for_terminal = crate::output::is_standard_stream(&args.output) && std::io::stdout().is_terminal();
    ensure!(
        format != Format::Pprof || !is_for_terminal,
        "pprof is binary, and standard output is a terminal. Redirect it, or give -o a file"
    );
    let mut output = Output::create(&args.output, args.overwrite, 0o666)?;
    let snapshot = load::snapshot(&args.input.file, &args.input.filters.times, &args.input.symbols)?;
    ensure!(
        !snapshot.tables.info.counts_calls || matches!(format, Format::Folded | Format::Svg | Format::Pprof),
        "that format shows stacks in order of time, which tracing does not keep. Use folded, svg or pprof"
    );
    let (selection, profile) = load::select(&snapshot, &args.input.filters)?;
    let mut writer = BufWriter::with_capacity(1 << 16, &output.file);
    match format {
        Format::Folded => export::write_folded(&profile, &mut writer)?,
        Format::Pprof => export::write_pprof(&profile, &mut writer)?,
        Format::Speedscope => export::write_speedscope(&selection, &profile, &mut writer)?,
        Format::Firefox => export::write_firefox(&selection, &profile, &mut writer)?,
        Format::Chrome => export::write_chrome(&selection, &profile, &mut writer)?,
        Format::Svg => {
            ensure!(
                profile.total() > 0,
                "there are no samples to draw. Check the filters, or record while the process is busy"
            );
            export::write_svg(&profile, &mut writer)?;
        }
    }
    writer.flush()?;
    drop(writer);
    Ok(output.publish()?)
}
