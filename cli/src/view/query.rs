//! A question's parameters. Its filters are those of the command line, under the same names.

use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};
use clrscope_analysis::{Filters, Selection, Snapshot};

use super::Viewed;
use crate::filter_args::FilterArgs;

const REMEMBERED: usize = 4;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct FiltersOnly {
    #[command(flatten)]
    filters: FilterArgs,
}

pub struct Query<'v, 'a> {
    pub viewed: &'v Viewed<'a>,
    pub question: String,
    pairs: Vec<(String, String)>,
    pub args: FilterArgs,
    /// The filters, as on a command line.
    pub flags: Vec<String>,
}

impl<'v, 'a> Query<'v, 'a> {
    pub fn parse(viewed: &'v Viewed<'a>, question: &str, pairs: Vec<(String, String)>) -> Result<Self> {
        let command = FiltersOnly::command();
        let is_filter =
            |name: &str| command.get_arguments().any(|argument| argument.get_long() == Some(name));
        let flags = Vec::from_iter(
            pairs.iter().filter(|(name, _)| is_filter(name)).map(|(name, value)| format!("--{name}={value}")),
        );
        let parsed = FiltersOnly::try_parse_from(&flags)
            .map_err(|error| anyhow!("{}", error.to_string().trim_start_matches("error: ").trim()))?;
        Ok(Self { viewed, question: question.to_owned(), pairs, args: parsed.filters, flags })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.pairs.iter().rfind(|pair| pair.0 == name).map(|pair| &*pair.1)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    /// Which snapshot it is about: the last, unless it asks for the baseline.
    pub fn side(&self) -> usize {
        if self.text("snapshot") == Some("before") { 0 } else { self.viewed.snapshots.len() - 1 }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        &self.viewed.snapshots[self.side()].1
    }

    pub fn filters(&self) -> Filters {
        self.args.filters(self.snapshot())
    }

    pub fn select(&self, filters: &Filters) -> Result<Selection<'a>> {
        Selection::new(self.snapshot(), filters).map_err(anyhow::Error::msg)
    }
}

/// The last few results of some work, by what they were made from.
pub struct Recent<T>(Mutex<Vec<(String, Arc<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    /// A second question for the same result waits for the first, rather than doing the work again.
    pub fn get(&self, key: String, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut results = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = match results.iter().position(|(known, _)| *known == key) {
            Some(index) => results.remove(index).1,
            None => Arc::new(make()?),
        };
        results.truncate(REMEMBERED - 1);
        results.insert(0, (key, result.clone()));
        Ok(result)
    }
}
