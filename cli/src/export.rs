//! `clrscope export`

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use clrscope_analysis::{CallTree, export};

use crate::args::{Export, Format};
use crate::output::Output;
use crate::{load, report};

pub fn run(args: &Export) -> Result<()> {
    let is_svg_file = args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    let format = args.format.unwrap_or(if is_svg_file { Format::Svg } else { Format::Folded });
    let mut output = Output::create(&args.output, args.overwrite, 0o666)?;
    let profile = load::profile(&args.input)?;
    let tree = CallTree::new(&profile);
    let mut writer = BufWriter::with_capacity(1 << 16, &output.file);
    match format {
        Format::Folded => export::write_folded(&tree, &profile.methods, &mut writer)?,
        Format::Svg => {
            ensure!(
                profile.total_ns() > 0,
                "there are no samples to draw. Check the filters, or record while the process is busy"
            );
            let title = format!("CPU time of {}", report::subject(&profile.tables));
            export::write_svg(&tree, &profile.methods, &title, &mut writer)?;
        }
    }
    writer.flush()?;
    drop(writer);
    Ok(output.publish()?)
}
