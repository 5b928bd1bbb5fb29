//! `clrscope export`

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use clrscope_analysis::export;

use crate::args::{Export, Format};
use crate::load;
use crate::output::Output;

pub fn run(args: &Export) -> Result<()> {
    let is_svg_file = args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    let format = args.format.unwrap_or(if is_svg_file { Format::Svg } else { Format::Folded });
    let mut output = Output::create(&args.output, args.overwrite, 0o666)?;
    let snapshot = load::snapshot(&args.input)?;
    let (_, profile) = load::select(&snapshot, &args.input)?;
    let mut writer = BufWriter::with_capacity(1 << 16, &output.file);
    match format {
        Format::Folded => export::write_folded(&profile, &mut writer)?,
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
