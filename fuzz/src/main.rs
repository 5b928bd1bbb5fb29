//! The program that cargo-fuzz runs, on the parser that `PARSER` names.
#![no_main]

use std::sync::LazyLock;

static PARSE: LazyLock<clrscope_fuzz::Parser> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER names a parser");
    clrscope_fuzz::PARSERS.iter().find(|(name, _)| *name == wanted).expect("there is such a parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSE(bytes));
