//! Aligned columns for a terminal. Every cell is escaped, since it may hold a tenant's or a peer's text.

use unicode_width::UnicodeWidthStr;

use crate::{logging::escape, model::Status};

/// An ANSI style.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl From<Status> for Style {
    fn from(status: Status) -> Self {
        match status {
            Status::Active => Self::Green,
            Status::Down => Self::Yellow,
            Status::Error => Self::Red,
        }
    }
}

enum Line {
    Row(Vec<(String, Style)>),
    /// Free text under a row, which does not widen any column.
    Note(String),
}

#[derive(Default)]
pub struct Table(Vec<Line>);

impl Table {
    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = (T, Style)>) {
        self.0
            .push(Line::Row(cells.into_iter().map(|(text, style)| (escape(text.as_ref()), style)).collect()));
    }

    pub fn header(&mut self, titles: &[&str]) {
        self.row(titles.iter().map(|&title| (title, Style::Bold)));
    }

    pub fn note(&mut self, text: &str) {
        self.0.push(Line::Note(escape(text)));
    }

    pub fn render(&self, coloured: bool) -> String {
        let width = |column: usize| {
            let cells = self
                .0
                .iter()
                .filter_map(|line| if let Line::Row(cells) = line { cells.get(column) } else { None });
            cells.map(|(text, _)| text.width()).max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        let cell = |((text, style), width): (&(String, Style), &usize)| {
            let padding = " ".repeat(width - text.width() + 2);
            if coloured && *style != Style::Plain {
                format!("\x1b[{}m{text}\x1b[0m{padding}", *style as u8)
            } else {
                format!("{text}{padding}")
            }
        };
        let line = |line: &Line| match line {
            Line::Row(cells) => {
                cells.iter().zip(&widths).map(cell).collect::<String>().trim_end().to_owned() + "\n"
            }
            Line::Note(text) => format!("{text}\n"),
        };
        self.0.iter().map(line).collect()
    }
}
