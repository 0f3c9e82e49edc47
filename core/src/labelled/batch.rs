//! A batch of labelled samples: one request's for one sack, in its queue. See docs/formats.md.

use std::mem::take;
use std::ops::Range;

use foldhash::HashMap;

use super::index_page::Hours;
use super::key::{Key, sack_of};
use super::writers::{IndexWriter, RowWriter};
use crate::error::{Error, Result};
use crate::histogram::Histogram;
use crate::labels::{LabelSets, Labels};
use crate::page::bytes::{Cursor, compress, decompress, malformed, put_bytes, put_varint};
use crate::page::{Rows, histograms};
use crate::samples::{END_NS, histogram_place, histogram_value};

const MAGIC: [u8; 3] = *b"GLS";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 16;
/// Entries and histograms are compressed in sections, each of which a reader can bound.
const SECTION_BYTES: usize = 1 << 20;
pub const MAX_HISTOGRAM_CELLS: usize = 1 << 18;

#[derive(Default)]
pub struct BatchBuilder<'a> {
    bytes: Vec<u8>,
    pub runs: u32,
    pub samples: u32,
    entries: Vec<u8>,
    entry_sections: Vec<Vec<u8>>,
    histograms: Vec<&'a Histogram>,
}

impl<'a> BatchBuilder<'a> {
    /// Samples of one series. `table` has the histograms for which values stand.
    pub fn push(
        &mut self,
        key: Key,
        samples: impl Iterator<Item = (i64, f64)>,
        table: &'a [Histogram],
    ) -> u32 {
        if self.bytes.is_empty() {
            self.bytes.resize(HEADER_BYTES, 0);
        }
        let (start, mut count) = (self.bytes.len(), 0u32);
        self.bytes.extend_from_slice(&key.to_be_bytes());
        self.bytes.extend_from_slice(&[0; 4]);
        for (time_ns, mut value) in samples {
            if let Some(histogram) = histogram_place(value).and_then(|place| table.get(place)) {
                value = histogram_value(self.histograms.len());
                self.histograms.push(histogram);
            }
            self.bytes.extend_from_slice([time_ns.to_le_bytes(), value.to_le_bytes()].as_flattened());
            count += 1;
        }
        if count == 0 {
            self.bytes.truncate(start);
        } else {
            self.bytes[start + 16..start + 20].copy_from_slice(&count.to_le_bytes());
            (self.runs, self.samples) = (self.runs + 1, self.samples + count);
        }
        count
    }

    pub fn announce(&mut self, key: Key, hours: Hours, labels: Labels) {
        self.entries.extend_from_slice(&key.to_be_bytes());
        self.entries.extend_from_slice([hours.0, hours.1].map(u32::to_le_bytes).as_flattened());
        put_bytes(&mut self.entries, labels.as_str().as_bytes());
        if self.entries.len() >= SECTION_BYTES {
            self.entry_sections.push(compress(&[&take(&mut self.entries)]));
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        if !self.entries.is_empty() {
            self.entry_sections.push(compress(&[&self.entries]));
        }
        let mut cells = 0;
        let in_one_section = |_: &&Histogram, next: &&Histogram| {
            cells += histograms::cells(next);
            cells <= MAX_HISTOGRAM_CELLS || (false, cells = 0).0
        };
        let packed =
            self.histograms.chunk_by(in_one_section).map(|some| histograms::pack(&[some.to_vec()])).collect();
        let mut bytes = self.bytes;
        bytes.resize(bytes.len().max(HEADER_BYTES), 0);
        for sections in [self.entry_sections, packed] {
            put_varint(&mut bytes, sections.len() as u64);
            sections.iter().for_each(|section| put_bytes(&mut bytes, section));
        }
        let [first, second, third] = MAGIC;
        let numbers =
            [crc32fast::hash(&bytes[HEADER_BYTES..]), self.runs, self.samples].map(u32::to_le_bytes);
        bytes[..4].copy_from_slice(&[first, second, third, VERSION]);
        bytes[4..HEADER_BYTES].copy_from_slice(numbers.as_flattened());
        bytes
    }
}

/// The content of some batches, in the order sent.
pub struct Arrivals {
    runs: Vec<(Key, Range<usize>)>,
    rows: Rows,
    entries: Vec<(Key, Hours, usize)>,
    labels: LabelSets,
}

impl Default for Arrivals {
    fn default() -> Self {
        Self { runs: Vec::new(), rows: Rows::new(1), entries: Vec::new(), labels: LabelSets::default() }
    }
}

impl Arrivals {
    /// After an error it is of no further use.
    pub fn add(&mut self, batch: &[u8]) -> Result<()> {
        let mut cursor = Cursor::new(batch);
        if batch.len() < HEADER_BYTES || cursor.array()? != MAGIC {
            return Err(Error::damaged("a batch has no header"));
        }
        if cursor.u8()? > VERSION {
            return Err(Error::TooNew(format!("a batch has version {}", batch[3])));
        }
        let (checksum, runs, samples, first_row) =
            (cursor.u32()?, cursor.u32()?, cursor.u32()?, self.rows.len());
        if checksum != crc32fast::hash(cursor.rest()) as usize {
            return Err(Error::damaged("a batch fails its checksum"));
        }
        for _ in 0..runs {
            let (key, count, start) = (Key::from_be_bytes(cursor.array()?), cursor.u32()?, self.rows.len());
            for [time, value] in cursor.take(16 * count)?.as_chunks().0.as_chunks().0 {
                self.rows.times_ns.push(i64::from_le_bytes(*time));
                self.rows.columns[0].push(f64::from_le_bytes(*value));
            }
            self.runs.push((key, start..self.rows.len()));
        }
        let times_ns = &self.rows.times_ns[first_row..];
        if times_ns.len() != samples || !times_ns.iter().all(|time_ns| (0..END_NS).contains(time_ns)) {
            return Err(Error::damaged("a batch fails its checksum"));
        }
        for _ in 0..cursor.count()? {
            self.add_entries(&decompress(cursor.bytes()?)?)?;
        }
        let mut table = Vec::new();
        for _ in 0..cursor.count()? {
            table.extend(histograms::unpack(cursor.bytes()?)?);
        }
        self.rows.adopt_histograms(first_row, &table);
        Ok(())
    }

    fn add_entries(&mut self, section: &[u8]) -> Result<()> {
        let mut cursor = Cursor::new(section);
        while !cursor.rest().is_empty() {
            let (key, hours) =
                (Key::from_be_bytes(cursor.array()?), Hours(cursor.u32()? as u32, cursor.u32()? as u32));
            self.entries.push((key, hours, self.labels.len()));
            self.labels.push(Labels::checked(cursor.text()?).ok_or_else(malformed)?);
        }
        Ok(())
    }

    /// Takes out what a process with another number of sacks has put here, as a batch for each sack.
    pub fn take_misrouted(&mut self, own: usize, sacks: usize) -> Vec<(usize, BatchBuilder<'_>)> {
        let mut batches: HashMap<usize, BatchBuilder> = HashMap::default();
        let Self { runs, rows, entries, labels } = self;
        for (key, own_rows) in runs.extract_if(.., |run| sack_of(run.0, sacks) != own) {
            let samples = own_rows.map(|row| (rows.times_ns[row], rows.columns[0][row]));
            batches.entry(sack_of(key, sacks)).or_default().push(key, samples, &rows.histograms);
        }
        for (key, hours, row) in entries.extract_if(.., |entry| sack_of(entry.0, sacks) != own) {
            batches.entry(sack_of(key, sacks)).or_default().announce(key, hours, labels.get(row));
        }
        batches.into_iter().collect()
    }

    pub fn write_index(&mut self, writer: &mut IndexWriter) -> Result<()> {
        self.entries.sort_unstable_by_key(|entry| entry.0);
        for same in self.entries.chunk_by(|one, other| one.0 == other.0) {
            let (key, first_hours, row) = same[0];
            writer.push(
                key,
                same.iter().fold(first_hours, |all, each| all.joined(each.1)),
                self.labels.get(row),
            )?;
        }
        Ok(())
    }

    pub fn write_samples(&self, writer: &mut RowWriter) -> Result<()> {
        // A series mostly comes many times in a pass, so only the distinct keys are sorted.
        // Each run then points to the one before it of the same key.
        let mut lasts: HashMap<Key, u32> = HashMap::default();
        let earlier: Vec<Option<u32>> =
            (0..).zip(&self.runs).map(|(run, (key, _))| lasts.insert(*key, run)).collect();
        let mut lasts: Vec<(Key, u32)> = lasts.into_iter().collect();
        lasts.sort_unstable_by_key(|each| each.0);
        let (mut series, mut runs) = (Rows::new(1), Vec::new());
        for (key, last) in lasts {
            runs.extend(std::iter::successors(Some(last), |&run| earlier[run as usize]));
            series.clear();
            runs.drain(..).rev().for_each(|run| series.extend(&self.rows, self.runs[run as usize].1.clone()));
            series.settle(0);
            writer.push(key, &series, 0..series.len())?;
        }
        Ok(())
    }
}
