//! A table of typed cells, as text that fits a screen or as CSV.

use super::text::{self, fit, plain};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// Shortened if the table is too wide, the widest first.
    Text(String),
    Count(u64),
    /// In nanoseconds.
    Time(u64),
    Bytes(u64),
    /// A part of a whole.
    Share(u64, u64),
    Real(f64),
    /// Unknown, or without meaning in this row.
    Empty,
}

#[derive(Default)]
pub struct Table {
    /// Each column's title on a screen, and its key in a file, which ends in its unit.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Vec<Cell>>,
}

impl Cell {
    fn shown(&self) -> String {
        match *self {
            Self::Text(ref text) => plain(text),
            Self::Count(count) => count.to_string(),
            Self::Time(time) => text::duration(time),
            Self::Bytes(count) => text::bytes(count),
            Self::Share(part, whole) => text::percent(part, whole),
            Self::Real(number) => format!("{number:.2}"),
            Self::Empty => String::new(),
        }
    }

    fn exact(&self) -> String {
        match *self {
            // A spreadsheet would take it for a formula.
            Self::Text(ref text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", plain(text)),
            Self::Time(number) | Self::Bytes(number) => number.to_string(),
            Self::Share(part, whole) => format!("{:.3}", 100.0 * part as f64 / whole.max(1) as f64),
            Self::Real(number) => number.to_string(),
            _ => self.shown(),
        }
    }
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, &'a str)>, rows: Vec<Vec<Cell>>) -> Self {
        Self { columns: columns.into_iter().map(|(title, key)| (title.into(), key.into())).collect(), rows }
    }

    /// Each line starts with two spaces. A table with no rows has no lines.
    pub fn text(&self, width: usize) -> Vec<String> {
        const NARROWEST: usize = 12;
        let all = 0..self.columns.len();
        let is_text: Vec<_> =
            all.clone().map(|at| self.rows.iter().any(|row| matches!(row[at], Cell::Text(_)))).collect();
        let heading = (!self.rows.is_empty()).then(|| self.columns.iter().map(|(title, _)| plain(title)).collect());
        let rows: Vec<Vec<_>> =
            heading.into_iter().chain(self.rows.iter().map(|row| row.iter().map(Cell::shown).collect())).collect();
        let mut widths: Vec<_> =
            all.clone().map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0).min(width)).collect();
        while widths.iter().sum::<usize>() + 2 * widths.len() > width {
            // The first text column is the subject of the table, and gets three times the room of the others.
            let texts = all.clone().filter(|at| is_text[*at]).enumerate().filter(|(_, at)| widths[*at] > NARROWEST);
            let Some((_, widest)) = texts.max_by_key(|(rank, at)| widths[*at] * if *rank == 0 { 1 } else { 3 }) else {
                break;
            };
            widths[widest] -= 1;
        }
        let line = |row: &Vec<String>| {
            let cells = all.clone().map(|at| {
                let cell = fit(&row[at], widths[at]);
                let padding = " ".repeat(widths[at].saturating_sub(cell.width()));
                if is_text[at] { format!("  {cell}{padding}") } else { format!("  {padding}{cell}") }
            });
            cells.collect::<String>().trim_end().to_owned()
        };
        rows.iter().map(line).collect()
    }

    pub fn write_csv(&self, output: impl std::io::Write) -> std::io::Result<()> {
        let mut writer = csv::Writer::from_writer(output);
        writer.write_record(self.columns.iter().map(|(_, key)| key))?;
        self.rows.iter().try_for_each(|row| writer.write_record(row.iter().map(Cell::exact)))?;
        writer.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_csv() {
        let rows = ["=cmd()", "a,\"b\"\n", " @x"].map(|name| vec![Cell::Text(name.into()), Cell::Time(1500)]);
        let mut output = Vec::new();
        Table::new([("Name", "name"), ("Time", "time_ns")], rows.into()).write_csv(&mut output).unwrap();
        assert_eq!(str::from_utf8(&output), Ok("name,time_ns\n'=cmd(),1500\n\"a,\"\"b\"\"\\n\",1500\n' @x,1500\n"));
    }
}
