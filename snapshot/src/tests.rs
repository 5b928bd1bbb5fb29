use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Per chunk, samples as (time, function numbers from the root).
type Script = Vec<Vec<(u64, Vec<u8>)>>;

fn function(name: &str) -> Function {
    Function { name: name.to_owned(), ..Function::default() }
}

fn start() -> Writer<Vec<u8>> {
    let mut writer = Writer::new(Vec::new(), Info::default()).unwrap();
    writer.process(Process::default());
    writer.thread(Thread::default());
    writer
}

fn sample(time_us: u64, stack: StackId) -> Sample {
    Sample::running(time_us, ThreadId(0), stack, 1)
}

fn write(script: &Script) -> Vec<u8> {
    let mut writer = start();
    let mut frames = std::collections::HashMap::new();
    for (second, chunk) in script.iter().enumerate() {
        for (time_us, path) in chunk {
            let mut stack = None;
            for &number in path {
                let frame = *frames.entry(number).or_insert_with(|| {
                    let code = writer.code(function(&number.to_string()), Tier::Tier1);
                    writer.frame(Frame { code, ..Frame::default() })
                });
                stack = Some(writer.stack(stack, frame));
            }
            writer.sample(sample(*time_us, stack.unwrap()));
        }
        writer.flush(second as u64).unwrap();
    }
    writer.finish(script.len() as u64).unwrap()
}

fn read(bytes: &[u8]) -> Result<(Vec<Sample>, Tables, Ending), ReadError> {
    let mut reader = Reader::new(bytes)?;
    let mut samples = Vec::new();
    while let Some(chunk) = reader.next_records()? {
        samples.extend(chunk.samples);
    }
    let (tables, ending) = reader.finish();
    Ok((samples, tables, ending))
}

fn paths(samples: &[Sample], tables: &Tables) -> Vec<(u64, Vec<u8>)> {
    let path = |stack| {
        let mut path: Vec<u8> =
            tables.frames_of(stack).map(|frame| tables.function_of(frame).name.parse().unwrap()).collect();
        path.reverse();
        path
    };
    samples.iter().map(|sample| (sample.time_us, path(sample.stack))).collect()
}

fn scripts() -> impl Strategy<Value = Script> {
    use prop::collection::vec;
    vec(vec((any::<u64>(), vec(0..12u8, 1..9)), 0..20), 1..5)
}

fn is_whole_chunks(read: &[(u64, Vec<u8>)], script: &Script) -> bool {
    (0..=script.len()).any(|chunks| script[..chunks].concat() == read)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn samples_come_back_as_written(script in scripts()) {
        let (samples, tables, ending) = read(&write(&script)).unwrap();
        prop_assert_eq!(paths(&samples, &tables), script.concat());
        prop_assert_eq!(ending, Ending::Complete);
    }

    #[test]
    fn a_cut_file_opens_up_to_its_last_whole_chunk(script in scripts(), cut in any::<prop::sample::Index>()) {
        let bytes = write(&script);
        let cut = cut.index(bytes.len());
        match read(&bytes[..cut]) {
            Ok((samples, tables, ending)) => {
                prop_assert_eq!(ending, Ending::CutShort);
                prop_assert!(is_whole_chunks(&paths(&samples, &tables), &script));
            }
            Err(error) => prop_assert!(cut < 80, "cut at {cut}: {error}"),
        }
    }

    #[test]
    fn a_flipped_bit_is_always_noticed(script in scripts(), bit in any::<prop::sample::Index>()) {
        let mut bytes = write(&script);
        let bit = bit.index(bytes.len() * 8);
        bytes[bit / 8] ^= 1 << (bit % 8);
        if let Ok((samples, tables, ending)) = read(&bytes) {
            prop_assert_ne!(ending, Ending::Complete);
            prop_assert!(is_whole_chunks(&paths(&samples, &tables), &script));
        }
    }
}

#[test]
fn a_name_may_arrive_after_its_samples() {
    let mut writer = start();
    let code = writer.code(function("1"), Tier::Unknown);
    let frame = writer.frame(Frame { code, ..Frame::default() });
    let stack = writer.stack(None, frame);
    writer.sample(sample(5, stack));
    writer.flush(10).unwrap();
    let code = writer.code(function("2"), Tier::Tier0);
    writer.name_late(frame, code, 7);
    let (samples, tables, _) = read(&writer.finish(20).unwrap()).unwrap();
    assert_eq!(paths(&samples, &tables), [(5, vec![2])]);
    assert_eq!(tables.frames[0].offset, 7);
}

#[test]
fn inline_parents_lines_and_losses_survive() {
    let mut writer = start();
    let file = writer.source_file(SourceFile { path: "a.cs".into(), checksum: vec![1] });
    let (outer, inner) = (writer.code(function("1"), Tier::Tier1), writer.code(function("2"), Tier::Tier1));
    let parent = writer.frame(Frame { code: outer, ..Frame::default() });
    let inlined = Frame {
        code: inner,
        offset: 9,
        inline_parent: Some(parent),
        il_offset: Some(0),
        source: Some(SourceLine { file, line: 12 }),
    };
    let frame = writer.frame(inlined);
    let stack = writer.stack(None, frame);
    writer.sample(sample(1, stack));
    writer.lost(Loss::BufferFull, 2);
    writer.flush(1).unwrap();
    writer.lost(Loss::BufferFull, 3);
    writer.lost(Loss::Throttled, 0);
    let (samples, tables, _) = read(&writer.finish(2).unwrap()).unwrap();
    assert_eq!(paths(&samples, &tables), [(1, vec![1, 2])]);
    assert_eq!(tables.frames[1], inlined);
    assert_eq!(Vec::from_iter(tables.losses), [(Loss::BufferFull, 5)]);
}

#[test]
fn a_reference_to_a_missing_row_is_damage() {
    let mut writer = start();
    writer.sample(sample(1, StackId(3)));
    assert!(matches!(read(&writer.finish(2).unwrap()), Err(ReadError::Damaged(_))));
}

#[test]
fn a_newer_version_asks_for_an_upgrade() {
    let mut bytes = write(&vec![]);
    bytes[8] = 2;
    assert!(read(&bytes).unwrap_err().to_string().contains("upgrade clrscope"));
}

#[test]
fn waits_and_events_survive_and_are_checked() {
    let mut writer = start();
    let code = writer.code(function("1"), Tier::Tier1);
    let frame = writer.frame(Frame { code, ..Frame::default() });
    let (state, reason, waker) = (ThreadState::Waiting, WaitReason::Lock, Some(ThreadId(0)));
    let wait = Sample { state, reason, waker, context: 3, ..sample(1, writer.stack(None, frame)) };
    let event = Event { name: writer.text("Timeout"), stack: Some(0), ..Event::of(EventKind::Exception) };
    writer.sample(wait);
    writer.event(event.clone());
    writer.flush(1).unwrap();
    writer.event(Event { name: 2, ..event.clone() });
    let bytes = writer.finish(2).unwrap();

    let mut reader = Reader::new(&bytes[..]).unwrap();
    let records = std::iter::from_fn(|| reader.next_records().unwrap()).last().unwrap();
    assert_eq!((records.samples, records.events), (vec![wait], vec![event]));
    let (tables, ending) = reader.finish();
    assert_eq!(tables.texts, ["", "Timeout"]);
    assert!(matches!(ending, Ending::Damaged(_)));
}
