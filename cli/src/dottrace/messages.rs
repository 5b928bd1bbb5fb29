//! Service messages, such as `##dotTrace["start", {pid: 1234}]`.

use serde_json::{Value, json};

pub const PREFIX: &str = "##dotTrace";
pub const MAX_BYTES: usize = 4096;
const FORM: &str = r#"expected ##dotTrace["NAME"] or ##dotTrace["NAME", {pid: 1234}]"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Start,
    Stop,
    GetSnapshot,
    Drop,
    Disconnect,
}

pub const COMMANDS: [(&str, Command); 5] = [
    ("start", Command::Start),
    ("stop", Command::Stop),
    ("get-snapshot", Command::GetSnapshot),
    ("drop", Command::Drop),
    ("disconnect", Command::Disconnect),
];

/// The name of the message that says that a command failed, or that a line was no command.
pub fn error_name(command: Option<Command>) -> String {
    COMMANDS
        .iter()
        .find(|(_, own)| Some(*own) == command)
        .map_or("error".to_owned(), |(name, _)| format!("{name}-error"))
}

/// A command, and the process that it is for. A failure has the command if that much is known.
pub fn parse(line: &str) -> Result<(Command, Option<u32>), (Option<Command>, String)> {
    let malformed = |command| (command, FORM.to_owned());
    let (prefix, rest) =
        line.split_at_checked(PREFIX.len()).filter(|_| line.len() <= MAX_BYTES).ok_or(malformed(None))?;
    let parts: Vec<Value> =
        jsonc_parser::parse_to_serde_value(rest, &Default::default()).or(Err(malformed(None)))?;
    let name = parts
        .first()
        .and_then(Value::as_str)
        .filter(|_| prefix.eq_ignore_ascii_case(PREFIX))
        .ok_or(malformed(None))?;
    let Some(&(_, command)) = COMMANDS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) else {
        return Err((
            None,
            format!("there is no command '{name}'. There are: {}", COMMANDS.map(|(name, _)| name).join(", ")),
        ));
    };
    let pid = match &parts[1..] {
        [] => None,
        [Value::Object(arguments)] if arguments.keys().all(|key| key.eq_ignore_ascii_case("pid")) => {
            arguments.values().next()
        }
        _ => return Err(malformed(Some(command))),
    };
    let number = |pid: &Value| {
        pid.as_str().map_or(pid.to_string(), String::from).parse().or(Err(malformed(Some(command))))
    };
    Ok((command, pid.map(number).transpose()?))
}

/// One line, with dotTrace's spacing, since scripts match it as text.
pub fn format(name: &str, fields: &[(&str, Value)]) -> String {
    let fields = Vec::from_iter(fields.iter().map(|(key, value)| format!("{}: {value}", json!(key))));
    let arguments = if fields.is_empty() { String::new() } else { format!(", {{{}}}", fields.join(", ")) };
    format!("{PREFIX}[{}{arguments}]\n", json!(name))
}
