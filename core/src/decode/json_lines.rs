//! VictoriaMetrics's JSON lines: `{"metric": {"__name__": "up"}, "values": [1], "timestamps": [1700000000000]}`.

use std::collections::BTreeMap;

use super::gathering::Gathering;
use super::json::{Json, Token};
use super::{BYTE_ORDER_MARK, Decoded, Fingerprint, Naming, Room, Span, in_nanoseconds, push_sent};
use crate::error::{Error, Result};
use crate::labels::LabelsBuilder;
use crate::samples::STALE;

/// `text` is whole lines of a stream, of which the first has this number. A wrong line costs no other.
///
/// The extra labels are given to every series, in place of its own of those names.
pub fn decode(
    text: &[u8],
    first_line_number: usize,
    extra_labels: BTreeMap<String, String>,
    room: &mut Room,
) -> Result<Decoded> {
    let (mut out, mut line, mut kept) = (Gathering::new(room), Line::default(), Vec::new());
    let (start, text) =
        (Fingerprint::of_syntax("JSON lines"), text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
    let extra_words = || extra_labels.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    let start = extra_words().fold(start, Fingerprint::with);
    let (extra_bytes, mut begins) = (extra_words().map(<[u8]>::len).sum::<usize>(), 0);
    for (number, ends) in (first_line_number..).zip(memchr::memchr_iter(b'\n', text).chain([text.len()])) {
        let sent = &text[std::mem::replace(&mut begins, ends + 1)..ends];
        if sent.trim_ascii().is_empty() {
            continue;
        }
        match line.read(sent, out.room) {
            Ok(metric) => {
                for (time_ms, value) in line.times_ms.iter().zip(&line.values) {
                    out.push(in_nanoseconds(*time_ms), *value)?;
                }
                out.end_series(
                    start.with(metric),
                    Span { start: kept.len(), length: metric.len() },
                    2 * metric.len() + extra_bytes,
                )?;
                kept.extend_from_slice(metric);
            }
            Err(Error::Invalid(why)) => out.refused.add(start.with(sent), None, || {
                (format!("line {number}"), format!("It is not a series in JSON: {why}"))
            }),
            Err(other) => return Err(other),
        }
    }
    Ok(out.finish(|series| Words { kept, series, extra_labels }))
}

#[derive(Default)]
struct Line {
    times_ms: Vec<i64>,
    values: Vec<f64>,
}

impl Line {
    /// Returns the object of labels, as it is spelt.
    fn read<'t>(&mut self, text: &'t [u8], room: &mut Room) -> Result<&'t [u8]> {
        self.times_ms.clear();
        self.values.clear();
        let (mut json, mut metric) = (Json::new(text), None);
        let Token::Object = json.value()? else { return Err(Error::invalid("expected an object in UTF-8")) };
        while let Some(key) = json.key()? {
            let before = json.rest();
            match (&key[..], json.value()?) {
                (b"metric", Token::Object) => {
                    json.skip(&Token::Object)?;
                    metric = Some(&before[..before.len() - json.rest().len()]);
                }
                (b"timestamps", Token::List) => {
                    read_list(&mut json, &mut self.times_ms, room, "a time in milliseconds", |item| {
                        item.integer().map(|time_ms| time_ms.clamp(-1, i64::MAX.into()) as i64)
                    })?
                }
                // VictoriaMetrics writes a staleness marker as null.
                (b"values", Token::List) => {
                    read_list(&mut json, &mut self.values, room, "a number", |item| {
                        if item.is_null() { Some(STALE) } else { item.float() }
                    })?
                }
                (b"timestamps" | b"values", _) => {
                    return Err(Error::invalid("its values and timestamps must be lists"));
                }
                (b"histograms", _) => return Err(Error::invalid("histograms go in by remote write")),
                (_, other) => json.skip(&other)?,
            }
        }
        json.end()?;
        let (values, times) = (self.values.len(), self.times_ms.len());
        if values != times || values == 0 {
            return Err(Error::Invalid(format!("it has {values} values for {times} timestamps")));
        }
        metric.ok_or_else(|| Error::invalid("it has no object of labels under the key metric"))
    }
}

fn read_list<T>(
    json: &mut Json,
    list: &mut Vec<T>,
    room: &mut Room,
    kind: &str,
    convert: impl Fn(&Token) -> Option<T>,
) -> Result<()> {
    while let Some(item) = json.item()? {
        if list.len() == list.capacity() {
            room.take(size_of_val(&list[..]))?;
        }
        list.push(convert(&item).ok_or_else(|| Error::Invalid(format!("{} is not {kind}", item.quoted())))?);
    }
    Ok(())
}

struct Words {
    kept: Vec<u8>,
    series: Vec<Span>,
    extra_labels: BTreeMap<String, String>,
}

impl Naming for Words {
    fn labels(&self, series: usize, labels: &mut LabelsBuilder) -> Result<()> {
        let mut json = Json::new(self.series[series].within(&self.kept));
        json.value()?;
        while let Some(name) = json.key()? {
            let Token::Text(value) = json.value()? else {
                return Err(Error::invalid("It has a label whose value is not a string"));
            };
            if !self.extra_labels.keys().any(|extra| extra.as_bytes() == &name[..]) {
                push_sent(labels, &name, &value)?;
            }
        }
        self.extra_labels
            .iter()
            .try_for_each(|(name, value)| push_sent(labels, name.as_bytes(), value.as_bytes()))
    }
}
