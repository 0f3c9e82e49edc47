//! Label matchers. Users write patterns in RE2's syntax, and they run in time linear in the text.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::error::{Error, Result};
use crate::labels::Labels;

const MAX_PATTERN_BYTES: usize = 16 << 20;

/// A regular expression that must match a whole value. As in Prometheus 3, a dot also matches a newline.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(re2: &str) -> Result<Self> {
        let options = syntax::Config::new().dot_matches_new_line(true).octal(true);
        let translated = from_re2(re2);
        // It is parsed alone first, or "a)(b" would pass between the brackets around it.
        syntax::parse_with(&translated, &options).map_err(|error| {
            Error::invalid(error.to_string().rsplit("error: ").next().unwrap_or_default())
        })?;
        Regex::builder()
            .syntax(options)
            .configure(Regex::config().nfa_size_limit(Some(MAX_PATTERN_BYTES)))
            .build(&format!("^(?:{translated})$"))
            .map(Self)
            .map_err(|_| Error::invalid("it is too large"))
    }

    pub fn regex(&self) -> &Regex {
        &self.0
    }
}

/// Spells out what RE2 reads differently: its classes are ASCII, and it has fewer special characters.
fn from_re2(re2: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), re2, false);
    let literal = |out: &mut String, each: char| out.push_str(&format!("\\x{{{:x}}}", u32::from(each)));
    while let Some(each) = rest.chars().next() {
        rest = &rest[each.len_utf8()..];
        match each {
            '\\' => {
                let Some(escaped) = rest.chars().next() else { return out + "\\" };
                rest = &rest[escaped.len_utf8()..];
                match escaped {
                    'd' => out.push_str("[0-9]"),
                    'D' => out.push_str("[^0-9]"),
                    'w' => out.push_str("[0-9A-Za-z_]"),
                    'W' => out.push_str("[^0-9A-Za-z_]"),
                    's' => out.push_str("[\\t\\n\\f\\r ]"),
                    'S' => out.push_str("[^\\t\\n\\f\\r ]"),
                    'b' | 'B' if !in_class => out.extend(['(', '?', '-', 'u', ':', '\\', escaped, ')']),
                    'Q' => {
                        let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
                        quoted.chars().for_each(|each| literal(&mut out, each));
                        rest = after;
                    }
                    'p' | 'P' | 'x' if rest.starts_with('{') => {
                        let (braces, after) = rest.split_at(rest.find('}').map_or(rest.len(), |at| at + 1));
                        out.extend(['\\', escaped]);
                        out.push_str(braces);
                        rest = after;
                    }
                    _ if escaped.is_ascii_punctuation() => literal(&mut out, escaped),
                    _ => out.extend(['\\', escaped]),
                }
            }
            '[' if !in_class => {
                in_class = true;
                out.push('[');
                if let Some(after) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = after;
                }
                if let Some(after) = rest.strip_prefix(']') {
                    literal(&mut out, ']');
                    rest = after;
                }
            }
            '[' if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]").unwrap_or_default();
                out.extend(["[", name, ":]"]);
                rest = after;
            }
            '[' | '&' | '~' if in_class => literal(&mut out, each),
            '-' if in_class && out.ends_with('-') => literal(&mut out, each),
            ']' if in_class => {
                in_class = false;
                out.push(']');
            }
            '{' if !in_class && !starts_with_repetition(rest) => literal(&mut out, each),
            _ => out.push(each),
        }
    }
    out
}

/// Whether the text after a `{` is `3}`, `3,}` or `3,5}`.
fn starts_with_repetition(text: &str) -> bool {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        !least.is_empty() && is_number(least) && is_number(most)
    })
}

#[derive(Clone, Debug)]
pub enum Test {
    /// Sorted values, as of `a`, or of a pattern such as `a|b|c`.
    OneOf(Vec<String>),
    Matches(Pattern),
}

#[derive(Clone, Debug)]
pub struct Matcher {
    pub label: String,
    pub test: Test,
    pub is_negative: bool,
}

impl Matcher {
    pub fn one_of(label: &str, mut values: Vec<String>, is_negative: bool) -> Self {
        values.sort_unstable();
        Self { label: label.to_owned(), test: Test::OneOf(values), is_negative }
    }

    /// A missing label has the value "".
    pub fn accepts(&self, value: &str) -> bool {
        let passes = match &self.test {
            Test::OneOf(values) => values.binary_search_by(|each| each.as_str().cmp(value)).is_ok(),
            Test::Matches(pattern) => pattern.0.is_match(value),
        };
        passes != self.is_negative
    }

    /// The values of which a series must have one, if the matcher lists them.
    pub fn required_values(&self) -> Option<&[String]> {
        match &self.test {
            Test::OneOf(values) if !self.is_negative && !self.accepts("") => Some(values),
            _ => None,
        }
    }
}

pub fn all_accept(matchers: &[Matcher], labels: Labels) -> bool {
    matchers.iter().all(|matcher| matcher.accepts(labels.get(&matcher.label)))
}
