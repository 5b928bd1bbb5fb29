//! A value in a TOML or JSON file, which knows where it is, so that a mistake can name its line and key.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::de::DeValue;

use crate::text_file::line_at;

/// A file that has been read.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

enum Value<'a> {
    /// Also a number or a truth value, as it was written.
    Text(String),
    List(Vec<Node<'a>>),
    Table(Vec<Node<'a>>),
    Null,
}

pub struct Node<'a> {
    source: Source<'a>,
    offset: usize,
    /// That of its list, if it is in one.
    pub key: String,
    value: Value<'a>,
}

impl<'a> Source<'a> {
    fn fault(self, offset: usize, what: impl Display) -> Error {
        anyhow!("{}, line {}: {what}", self.path.display(), line_at(self.text, offset))
    }

    /// For a mistake in the syntax, whose key only its line can show.
    fn fault_on_line(self, offset: usize, what: impl Display) -> Error {
        let line = self.text.lines().nth(line_at(self.text, offset) - 1).unwrap_or_default().trim();
        self.fault(offset, format!("{what}, in `{}`", console::truncate_str(line, 80, "...")))
    }

    fn toml_node(self, key: &str, offset: usize, value: &DeValue) -> Node<'a> {
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Text(number.to_string()),
            DeValue::Float(number) => Value::Text(number.to_string()),
            DeValue::Boolean(truth) => Value::Text(truth.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => Value::List(
                items.iter().map(|item| self.toml_node(key, item.span().start, item.get_ref())).collect(),
            ),
            DeValue::Table(table) => {
                let mut entries =
                    Vec::from_iter(table.iter().map(|(key, value)| {
                        self.toml_node(key.get_ref(), key.span().start, value.get_ref())
                    }));
                entries.sort_by_key(|entry| entry.offset);
                Value::Table(entries)
            }
        };
        Node { source: self, offset, key: key.to_owned(), value }
    }

    pub fn toml(self) -> Result<Node<'a>> {
        let table = toml::de::DeTable::parse(self.text).map_err(|error| {
            self.fault_on_line(error.span().map_or(0, |span| span.start), error.message())
        })?;
        Ok(self.toml_node("", 0, &DeValue::Table(table.into_inner())))
    }

    fn json_node(self, key: &str, value: &ast::Value) -> Node<'a> {
        let own = match value {
            ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
            ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
            ast::Value::BooleanLit(truth) => Value::Text(truth.value.to_string()),
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::Array(items) => {
                Value::List(items.elements.iter().map(|item| self.json_node(key, item)).collect())
            }
            ast::Value::Object(object) => Value::Table(
                object
                    .properties
                    .iter()
                    .map(|entry| self.json_node(entry.name.as_str(), &entry.value))
                    .collect(),
            ),
        };
        Node { source: self, offset: value.start(), key: key.to_owned(), value: own }
    }

    /// Comments and trailing commas are allowed.
    pub fn json(self) -> Result<Node<'a>> {
        let parsed = jsonc_parser::parse_to_ast(self.text, &Default::default(), &Default::default())
            .map_err(|error| self.fault_on_line(error.range().start, error.kind()))?;
        Ok(self.json_node("", &parsed.value.ok_or_else(|| self.fault(0, "it is empty"))?))
    }
}

impl Node<'_> {
    pub fn fault(&self, what: impl Display) -> Error {
        self.source.fault(
            self.offset,
            if self.key.is_empty() { what.to_string() } else { format!("'{}': {what}", self.key) },
        )
    }

    pub fn text(&self) -> Result<&str> {
        let Value::Text(text) = &self.value else {
            return Err(self.fault("expected one value, such as a text in quotes"));
        };
        if text.contains('\0') { Err(self.fault("it holds a NUL character")) } else { Ok(text) }
    }

    pub fn parse<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        parse(self.text()?.trim()).map_err(|error| self.fault(error))
    }

    /// The items of a list, or the parts of one text.
    pub fn words(&self, split: impl Fn(&str) -> Vec<String>) -> Result<Vec<String>> {
        match &self.value {
            Value::List(items) => items.iter().map(|item| item.text().map(String::from)).collect(),
            _ => self.text().map(split),
        }
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = &Self>> {
        let Value::Table(entries) = &self.value else {
            return Err(self.fault("expected a table of names and values"));
        };
        Ok(entries.iter().filter(|entry| !matches!(entry.value, Value::Null)))
    }

    /// By its key, in any letter case.
    pub fn get(&self, key: &str) -> Result<Option<&Self>> {
        Ok(self.entries()?.filter(|entry| entry.key.eq_ignore_ascii_case(key)).last())
    }

    /// A table of environment variables.
    pub fn variables(&self, expand: impl Fn(&Self) -> Result<String>) -> Result<Vec<(OsString, OsString)>> {
        let variable = |entry: &Self| match entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            true => Err(entry.fault("no variable can have that name")),
            false => Ok((entry.key.clone().into(), expand(entry)?.into())),
        };
        self.entries()?.map(variable).collect()
    }

    /// A folder that exists. On Linux too, `text` may have backslashes.
    pub fn folder(&self, text: &str, base: &Path) -> Result<std::path::PathBuf> {
        let path = base.join(text.replace('\\', std::path::MAIN_SEPARATOR_STR));
        if path.is_dir() {
            Ok(path)
        } else {
            Err(self.fault(format!("there is no folder {}", path.display())))
        }
    }
}

/// A bare name is looked for on `PATH`, and any other path starts at `base`.
pub fn program_path(text: &str, base: &Path) -> OsString {
    let text = text.trim();
    let is_path = text.contains(['/', '\\']) || super::is_assembly(text.as_ref());
    if is_path { base.join(text.replace('\\', std::path::MAIN_SEPARATOR_STR)).into() } else { text.into() }
}
