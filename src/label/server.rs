//! Serves a desk on loopback. Every address starts with a secret, which keeps out other sites and other users.

use std::io::Cursor;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Method, Request, Response};

use super::desk::Desk;
use super::page;
use crate::tune::labels::Pick;

const POLL: Duration = Duration::from_millis(100);
const HTML: &str = "text/html; charset=utf-8";
const HEADERS: [(&str, &str); 4] = [
    (
        "Content-Security-Policy",
        "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
];

type Reply = Response<Cursor<Vec<u8>>>;

pub struct Server {
    http: tiny_http::Server,
    port: u16,
    /// `/<secret>/`.
    home: String,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let (port, home) = (listener.local_addr()?.port(), format!("/{:032x}/", rand::random::<u128>()));
        Ok(Self { http: tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?, port, home })
    }

    pub fn address(&self) -> String {
        format!("http://{}:{}{}", Ipv4Addr::LOCALHOST, self.port, self.home)
    }

    /// Answers one request at a time, until `stopped`.
    pub fn serve(&self, desk: &mut Desk, stopped: impl Fn() -> bool) -> Result<()> {
        while !stopped() {
            if let Some(request) = self.http.recv_timeout(POLL)? {
                let failed = |error| notice(500, &format!("Something went wrong: {error:#}"), Some(&self.home));
                let reply = self.answer(&request, desk).unwrap_or_else(failed);
                // The browser may have gone on already.
                request.respond(HEADERS.into_iter().fold(reply, with_header)).ok();
            }
        }
        Ok(())
    }

    fn answer(&self, request: &Request, desk: &mut Desk) -> Result<Reply> {
        let path = request.url().split('?').next().unwrap_or_default();
        let (home, rest) = path.split_at_checked(self.home.len()).unwrap_or_default();
        // Digests are compared in constant time.
        if !is_local(request) || blake3::hash(home.as_bytes()) != blake3::hash(self.home.as_bytes()) {
            let advice =
                "Nothing was recorded. Open the address that `flowtune label` printed: it is new at each start.";
            return Ok(notice(403, advice, None));
        }
        Ok(match (request.method(), rest.split_once('/')) {
            (Method::Get, _) if rest.is_empty() => reply(200, HTML, page::of_desk(desk)?),
            (Method::Get, _) => match page::FILES.iter().find(|(name, ..)| *name == rest) {
                Some((_, kind, content)) => reply(200, kind, (*content).to_owned()),
                None => notice(404, "There is no such page.", Some(home)),
            },
            (Method::Post, Some((turn, _))) if turn != desk.turn() => {
                notice(409, "That page was out of date, so this key press was not recorded.", Some(home))
            }
            (Method::Post, Some((_, action))) if action == page::UNDO || Pick::parse(action).is_some() => {
                match Pick::parse(action) {
                    Some(pick) => desk.choose(pick)?,
                    None => desk.undo()?,
                }
                with_header(reply(303, HTML, String::new()), ("Location", home))
            }
            _ => notice(400, "The page never asks for that.", Some(home)),
        })
    }
}

/// Whether the browser means this machine, and the request comes from no other site. A tunnel may change the port.
fn is_local(request: &Request) -> bool {
    let header = |name| request.headers().iter().find(|one| one.field.equiv(name)).map(|one| one.value.as_str());
    let Some(host) = header("Host") else { return false };
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].contains(&name)
        && header("Origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}

fn reply(status: u16, kind: &str, body: String) -> Reply {
    with_header(Response::from_data(body).with_status_code(status), ("Content-Type", kind))
}

fn notice(status: u16, text: &str, home: Option<&str>) -> Reply {
    reply(status, HTML, page::notice(text, home))
}

fn with_header(reply: Reply, (name, value): (&str, &str)) -> Reply {
    reply.with_header(Header::from_bytes(name, value).expect("the server's own headers are ASCII"))
}
