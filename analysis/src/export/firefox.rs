//! The Firefox Profiler's processed format.

use std::io::{self, Write};

use fxprof_processed_profile::{
    self as firefox, CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, ReferenceTimestamp,
    SamplingInterval, StackHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;

use super::paths::Paths;
use crate::activity::Activity;
use crate::measure::Unit;
use crate::profile::Profile;
use crate::selection::Selection;

/// Writes each thread's samples. The format's weights are whole numbers, so a time is a count of
/// sampling intervals, and what is rounded off one sample is carried to the next.
pub fn write_firefox(selection: &Selection, profile: &Profile, output: impl Write) -> io::Result<()> {
    let (paths, snapshot) = (Paths::new(selection, profile), profile.snapshot);
    let (tables, interval_ns) =
        (&snapshot.tables, 1_000_000_000 / u64::from(snapshot.tables.info.frequency.clamp(1, 1_000_000)));
    let start = ReferenceTimestamp::from_millis_since_unix_epoch(tables.info.start_unix_us as f64 / 1e3);
    let mut file =
        firefox::Profile::new(&snapshot.subject(), start, SamplingInterval::from_nanos(interval_ns));
    let categories = [
        file.add_category("Framework and native", CategoryColor::Blue),
        file.add_category("Application", CategoryColor::Orange),
    ];
    let (zero, mut processes) = (Timestamp::from_nanos_since_reference(0), FxHashMap::default());
    for (row, items) in &paths.threads {
        let (own, process) =
            (&tables.threads[*row], &tables.processes[tables.threads[*row].process as usize]);
        let handle = *processes
            .entry(process.id)
            .or_insert_with(|| file.add_process(&crate::printable(&process.name), process.pid, zero));
        let thread = file.add_thread(handle, own.tid, zero, own.tid == process.pid);
        file.set_thread_name(thread, &crate::printable(&own.name));
        if profile.unit == Unit::Bytes {
            file.set_thread_samples_weight_type(thread, WeightType::Bytes);
        }
        let (mut stacks, mut sum) = (FxHashMap::<u32, StackHandle>::default(), 0);
        for item in items {
            let stack = stacks.get(&item.node).copied().or_else(|| {
                paths.to(item.node).into_iter().fold(None, |parent, node| {
                    Some(*stacks.entry(node).or_insert_with(|| {
                        let method = &snapshot.methods[paths.method(node)];
                        let (frame, category) = (
                            Frame::Label(file.intern_string(&method.name)),
                            categories[usize::from(method.is_user_code)],
                        );
                        let frame = file.intern_frame(
                            thread,
                            FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() },
                        );
                        file.intern_stack(thread, parent, frame)
                    }))
                })
            });
            let grain = if profile.unit == Unit::Time { interval_ns } else { 1 };
            let counted = |sum: u64| sum.saturating_add(grain / 2) / grain;
            let weight = counted(sum + item.weight) - counted(sum);
            sum += item.weight;
            let is_running = item.sample.is_some_and(|sample| Activity::of(&sample) == Activity::Running);
            let (time, cpu) = (
                Timestamp::from_nanos_since_reference(item.time_us.saturating_mul(1000)),
                CpuDelta::from_nanos(if is_running { item.weight } else { 0 }),
            );
            file.add_sample(thread, time, stack, cpu, weight.try_into().unwrap_or(i32::MAX));
        }
    }
    Ok(serde_json::to_writer(output, &file)?)
}
