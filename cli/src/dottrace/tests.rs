use proptest::prelude::*;
use serde_json::{Value, json};

use super::messages::*;

#[test]
fn keys_may_be_bare_and_mistakes_name_their_command() {
    assert_eq!(parse(r#"##dotTrace["start", {pid: 12}]"#), Ok((Command::Start, Some(12))));
    assert_eq!(parse(r#"##dottrace[ "Get-Snapshot" , {"pid":"12"} ]"#), Ok((Command::GetSnapshot, Some(12))));
    assert_eq!(parse(r#"##dotTrace["drop",{}]"#), Ok((Command::Drop, None)));
    let error = |line| error_name(parse(line).unwrap_err().0);
    assert_eq!(
        [r#"##dotTrace["drop", {pid: -1}]"#, r#"##dotTrace["drop", {pdi: 1}]"#].map(error),
        ["drop-error"; 2]
    );
    let deep = format!("##dotTrace{}", "[".repeat(4000));
    assert_eq!(
        ["", "start", "##dotTrace[start]", r#"##dotTrace["start""#, r#"##dotTrace["go"]"#, &deep].map(error),
        ["error"; 6]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_stays_one_line_of_json_and_any_line_is_survived(text: String, noise in r#"[\[\]{}:,"' a-z0-9é-]{0,30}"#) {
        let line = format("snapshot-saved", &[("pid", json!(1)), ("filename", json!(text))]);
        prop_assert_eq!(line.matches(['\n', '\r']).count(), 1);
        prop_assert_eq!(&serde_json::from_str::<Value>(&line[PREFIX.len()..]).unwrap()[1]["filename"], &json!(text));
        let command = parse(&[PREFIX, &noise].concat());
        prop_assert!(command.is_err() || COMMANDS.iter().any(|(name, _)| noise.contains(name)));
    }
}
