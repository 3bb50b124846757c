//! Pieces of markup that the sections share.

use maud::{Markup, Render, html};

/// A table that scrolls sideways where it must. The first `words` columns hold text and the rest numbers.
pub fn table(headings: &[impl Render], words: usize, rows: impl IntoIterator<Item = Vec<Markup>>) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for (column, heading) in headings.iter().enumerate() {
                th.words[column < words] { (heading) }
            } } }
            tbody { @for row in rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.words[column < words] { (cell) } } }
            } }
        } }
    }
}

/// A row of [`table`], from anything that renders.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { vec![$(maud::html! { ($cell) }),+] };
}
pub(super) use row;

/// Figures in as many columns as fit.
pub fn grid(figures: &[Markup]) -> Markup {
    html! { div.grid { @for figure in figures { (figure) } } }
}

/// The parts that there are, one after another; nothing if there is none.
pub fn joined(parts: impl IntoIterator<Item = Option<Markup>>) -> Option<Markup> {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| html! { @for part in parts { (part) } })
}
