//! The pages' markup. Each control is a plain button or link, which `page.js` presses for its `data-keys`.

use anyhow::Result;
use maud::{DOCTYPE, Markup, html};

use super::deck::Card;
use super::desk::Desk;
use super::panels;
use crate::tune::held_out::HeldOut;
use crate::tune::labels::Pick;

pub const UNDO: &str = "undo";
/// What lies beside a page: each file's name, type and content.
pub const FILES: [(&str, &str, &str); 2] = [
    ("page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];

pub fn of_desk(desk: &mut Desk) -> Result<String> {
    let (held_out, turn, made) = (desk.held_out()?, desk.turn(), desk.log.labels.len());
    let status = html! {
        (desk.log.judge) " · " b #made { (made) } " saved, " (desk.remaining()) " to go · "
        span #accuracy {
            @if let Some(held_out) = held_out { "The scorer " (held_out) }
            @else { "The scorer is tested once " (HeldOut::LEAST_WINDOWS) " windows are decided" }
        }
    };
    let controls = html! {
        form.controls method="post" {
            @for pick in Pick::ALL.into_iter().filter(|_| desk.card.is_some()) {
                @let (words, arrow, keys) = match pick {
                    Pick::Left => ("Left is better", "←", "ArrowLeft"),
                    Pick::Tie => ("Tie", "↓", "ArrowDown t"),
                    Pick::Right => ("Right is better", "→", "ArrowRight"),
                };
                button formaction={ (turn) "/" (pick.name()) } data-keys=(keys) { (words) " " kbd { (arrow) } }
            }
            button.minor formaction={ (turn) "/" (UNDO) } data-keys="u Backspace" disabled[made == 0] {
                "Undo " kbd { "U" }
            }
        }
    };
    page(desk.card.as_ref(), status, controls)
}

/// The page with this number, from 1, in a handout of `count`.
pub fn of_handout(card: &Card, number: usize, count: usize) -> Result<String> {
    let status = html! { "Page " b { (number) } " of " (count) " · Write left, right or tie in its row of the sheet" };
    let controls = html! {
        nav.controls {
            @if number > 1 { a href={ (number - 1) ".html" } data-keys="ArrowLeft" { "Previous " kbd { "←" } } }
            @if number < count { a href={ (number + 1) ".html" } data-keys="ArrowRight" { "Next " kbd { "→" } } }
        }
    };
    page(Some(card), status, controls)
}

pub fn notice(text: &str, home: Option<&str>) -> String {
    let page = html! {
        (DOCTYPE) html lang="en" {
            title { "flowtune label" }
            p { (text) }
            @if let Some(home) = home { p { a href=(home) autofocus { "Go on" } } }
        }
    };
    page.into_string()
}

fn page(card: Option<&Card>, status: Markup, controls: Markup) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "flowtune label" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                header {
                    h1 { @if card.is_some() { "Which forecast is better?" } @else { "Every pair is judged" } }
                    p.note { (status) }
                }
                @if let Some(Card { pair, candidates }) = card {
                    main data-pair=(pair.id) data-left=[candidates.map(|both| both[0])]
                        data-right=[candidates.map(|both| both[1])] { (panels::of(pair)?) }
                } @else {
                    main { p { "Stop the server with Ctrl-C, and run the pipeline to tune on these choices." } }
                }
                footer { (controls) }
            }
        }
    };
    Ok(page.into_string())
}
