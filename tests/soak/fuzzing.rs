//! Runs cargo-fuzz on each parser. What it learns stays in `fuzz/corpus`, and what it finds in `fuzz/artifacts`.

use clrscope_fuzz::{PARSERS, seeds};
use clrscope_testkit::{cache, cargo, run, workspace};

#[test]
fn no_parser_panics_hangs_or_takes_a_gigabyte() {
    let (tools, seconds) = (cache("tools"), std::env::var("FUZZ_SECONDS").unwrap_or("60".to_owned()));
    if !tools.join("bin/cargo-fuzz").exists() {
        run(cargo(&["install", "--locked", "--debug", "cargo-fuzz@^0.13", "--root"]).arg(&tools)).unwrap();
    }
    let has_failed = |name: &&str| {
        let corpus = workspace().join("fuzz/corpus").join(name);
        std::fs::create_dir_all(&corpus).unwrap();
        seeds::of(name)
            .iter()
            .enumerate()
            .for_each(|(number, seed)| std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap());
        let mut fuzz = std::process::Command::new(tools.join("bin/cargo-fuzz"));
        fuzz.args([
            "run",
            "--sanitizer=none",
            "--no-default-features",
            "--features=link",
            "--codegen-units=16",
            "--target-dir",
        ])
        .arg(cache("fuzz"));
        fuzz.arg("parsers").arg(corpus).args([
            "--",
            "-timeout=5",
            "-rss_limit_mb=1000",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ]);
        fuzz.arg(format!("-max_total_time={seconds}")).env("PARSER", name).current_dir(workspace());
        println!("Fuzzing {name}");
        !fuzz.status().unwrap().success()
    };
    assert_eq!(Vec::from_iter(PARSERS.iter().map(|(name, _)| *name).filter(has_failed)), [""; 0]);
}
