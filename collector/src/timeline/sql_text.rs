//! Takes the literals out of SQL of an unknown dialect. Where dialects differ, it takes too much.

use std::hash::{BuildHasher, Hash, Hasher};

/// After these words, text in double quotes is a name. MySQL and SQLite also take it for a string.
const BEFORE_NAMES: [&str; 14] = [
    "SELECT",
    "FROM",
    "JOIN",
    "INTO",
    "UPDATE",
    "TABLE",
    "AS",
    "SET",
    "WHERE",
    "AND",
    "OR",
    "ON",
    "ORDER",
    "RETURNING",
];

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || "_@$".contains(character)
}

/// The length of what starts with a quote. A backslash before a quote means different things in
/// different dialects, so the rest then counts as quoted.
fn quoted_len(text: &str, quote: char) -> usize {
    let mut end = 1;
    loop {
        match text[end..].find(quote) {
            Some(at) if !text[..end + at].ends_with('\\') => end += at + 1,
            _ => return text.len(),
        }
        if !text[end..].starts_with(quote) {
            return end;
        }
        end += 1;
    }
}

/// The length of `text` up to the end of `closer`, which is looked for after `skip` bytes.
fn len_through(text: &str, skip: usize, closer: &str) -> usize {
    text[skip..].find(closer).map_or(text.len(), |at| skip + at + closer.len())
}

/// Replaces each string and number with `?`, and drops comments.
pub fn without_literals(sql: &str) -> String {
    let (mut kept, mut rest) = (String::new(), sql);
    // Whether the clause lists names, and whether one is due now.
    let (mut lists_names, mut expects_name, mut in_into) = (false, false, false);
    while let Some(first) = rest.chars().next() {
        let word = &rest[..rest.find(|character| !is_word(character)).unwrap_or(rest.len())];
        let dollar_tag = word.strip_prefix('$').and_then(|tag| tag.find('$')).map(|at| &word[..at + 2]);
        let (len, replacement) = match first {
            '\'' => (quoted_len(rest, '\''), Some("?")),
            '"' => {
                let len = quoted_len(rest, '"');
                let is_qualified = kept.ends_with('.') || rest[len..].starts_with('.');
                (
                    len,
                    (!(expects_name || is_qualified) || len == rest.len() && rest.matches('"').count() != 2)
                        .then_some("?"),
                )
            }
            '-' if rest.starts_with("--") => (len_through(rest, 2, "\n"), Some(" ")),
            '#' if rest.starts_with("# ") => (len_through(rest, 2, "\n"), Some(" ")),
            // Comments nest in some dialects.
            '/' if rest.starts_with("/*") => match len_through(rest, 2, "*/") {
                len if rest[2..len].contains("/*") => (rest.len(), Some(" ")),
                len => (len, Some(" ")),
            },
            '$' if let Some(tag) = dollar_tag => (len_through(rest, tag.len(), tag), Some("?")),
            '0'..='9' => (
                rest.find(|character| !is_word(character) && character != '.').unwrap_or(rest.len()),
                Some("?"),
            ),
            _ => (word.len().max(first.len_utf8()), None),
        };
        let is_any = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        match first {
            _ if first.is_whitespace() => {}
            _ if is_any(&BEFORE_NAMES) => {
                (lists_names, expects_name, in_into) = (true, true, is_any(&["INTO"]))
            }
            _ if is_any(&["BY"]) => {}
            _ if is_any(&["VALUES", "VALUE"]) => (lists_names, expects_name, in_into) = (false, false, false),
            '(' => (lists_names, expects_name) = (in_into, in_into),
            ',' => expects_name = lists_names,
            _ => expects_name = false,
        }
        kept += replacement.unwrap_or(&rest[..len]);
        rest = &rest[len..];
    }
    Vec::from_iter(kept.split_whitespace()).join(" ")
}

/// Equal for two spellings of a command that differ only in their parameters, which a driver may rewrite.
pub fn shape(sql: &str) -> u64 {
    let mut hasher = rustc_hash::FxBuildHasher.build_hasher();
    let words =
        sql.split(|character| !is_word(character)).filter(|word| word.starts_with(char::is_alphabetic));
    words.for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_and_parameters_stay() {
        for sql in [
            r#"SELECT o."Id", "Total" FROM "Orders" AS o WHERE o."Id" = @p0 AND t2.x = $1 ORDER BY "Total""#,
            r#"INSERT INTO "Orders" ("A", "B") VALUES (@p0, @p1) RETURNING "Id""#,
            "SELECT [o].[Id], `x1` FROM #temp",
        ] {
            assert_eq!(without_literals(sql), sql);
        }
        assert_eq!(without_literals("a = N'it''s'\n AND b > -1.5e3 /* c */"), "a = N? AND b > -?");
        assert_eq!(shape("SELECT a WHERE b = @p0"), shape("SELECT a WHERE b = $1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_literal_survives(
            place in prop::sample::select(vec!["WHERE a = ", "VALUES (1, ", "WHERE a IN (", "SET a = md5(", "IDENTIFIED BY ", "WHERE a LIKE "]),
            literals in prop::collection::vec(prop::sample::select(vec![
                "'SECRET'", "'a''SECRET'", r"'a\'SECRET'", r"'a\'", "\"SECRET\"", "$$SECRET$$", "$t$a$$SECRET$t$",
                "0xSECRET", "/* SECRET' */", "/* /* */ SECRET */", "-- SECRET'\n", "'--'", "'\"'",
            ]), 1..6),
        ) {
            let kept = without_literals(&format!("{place}{} 'SECRET", literals.join(" || ")));
            prop_assert!(!kept.contains("SECRET"), "{kept}");
        }

        #[test]
        fn any_text_gives_no_more_than_it_had(sql in "[a1'\"$\\\\/*#. é-]{0,24}") {
            prop_assert!(without_literals(&sql).len() <= sql.len());
        }
    }
}
