//! The page on which a person picks the better of two forecasts: served on loopback, or written out to be sent.

mod deck;
mod desk;
pub mod handout;
mod page;
mod panels;
mod server;

pub use deck::Deck;
pub use desk::Desk;
pub use server::Server;
