//! Lays out rows of text in columns that fit a screen.

use super::text::{fit, plain};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Number,
    /// Shortened if the table is too wide, the widest first.
    Text,
}

/// Each line starts with two spaces.
pub fn render<const N: usize>(columns: [(&str, Column); N], rows: &[[String; N]], width: usize) -> Vec<String> {
    const NARROWEST: usize = 12;
    let heading = columns.map(|(title, _)| title.to_owned());
    let rows: Vec<[String; N]> =
        [&heading].into_iter().chain(rows).map(|row| row.each_ref().map(|cell| plain(cell))).collect();
    let mut widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0).min(width));
    while widths.iter().sum::<usize>() + 2 * N > width {
        // The first text column is the subject of the table, and gets three times the room of the others.
        let texts =
            (0..N).filter(|at| columns[*at].1 == Column::Text).enumerate().filter(|(_, at)| widths[*at] > NARROWEST);
        let Some((_, widest)) = texts.max_by_key(|(rank, at)| widths[*at] * if *rank == 0 { 1 } else { 3 }) else {
            break;
        };
        widths[widest] -= 1;
    }
    let line = |row: &[String; N]| {
        let cells = (0..N).map(|at| {
            let cell = fit(&row[at], widths[at]);
            let padding = " ".repeat(widths[at].saturating_sub(cell.width()));
            if columns[at].1 == Column::Number { format!("  {padding}{cell}") } else { format!("  {cell}{padding}") }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
