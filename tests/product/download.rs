//! `download`, against a server on the loopback interface that each test starts.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::sandbox::{Outcome, Sandbox, wait_until};

const LENGTH: usize = 1_000_000;
/// Of a million times `a`: the test vectors of FIPS 180 and of NESSIE.
const SHA256: &str = "sha256 = 'cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0'";
const MD5: &str = "md5 = '7707D6AE4E027C70EEA2A935C2296F21'";

#[derive(Clone, Copy)]
enum Reply {
    /// Serves a version of the file, in which every byte is that letter, and hangs up after so many bytes.
    Send(u8, usize),
    IgnoreRange,
    /// Sends a thousand bytes and then nothing.
    Stall,
    Status(u16),
}

/// The first byte that each request asked for.
type Asked = Arc<Mutex<Vec<usize>>>;

fn serve(sandbox: &Sandbox, digest: &str, replies: Vec<Reply>) -> Asked {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").unwrap(), Asked::default());
    let url = format!("http://{}/files/a.bin?version=1", listener.local_addr().unwrap());
    sandbox.write("p.toml", format!("[stages.raw]\nkind = 'download'\nurl = '{url}'\n{digest}"));
    let log = asked.clone();
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let lines: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
            let wanted = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            log.lock().unwrap().push(wanted);
            let (letter, start, most) = match reply {
                Reply::Status(status) => {
                    write!(stream, "HTTP/1.1 {status} No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
                    continue;
                }
                Reply::Send(letter, most) if header("if-range: ").is_some_and(|tag| tag != format!("\"{letter}\"")) => {
                    (letter, 0, most)
                }
                Reply::Send(letter, most) => (letter, wanted, most),
                Reply::IgnoreRange => (b'a', 0, LENGTH),
                Reply::Stall => (b'a', wanted, 1000),
            };
            let status = if start == 0 {
                "200 OK".into()
            } else {
                format!("206 Part\r\ncontent-range: bytes {start}-{}/{LENGTH}", LENGTH - 1)
            };
            write!(stream, "HTTP/1.1 {status}\r\netag: \"{letter}\"\r\ncontent-length: {}\r\n\r\n", LENGTH - start)
                .unwrap();
            stream.write_all(&vec![letter; most.min(LENGTH - start)]).unwrap();
            stalled.extend(matches!(reply, Reply::Stall).then_some(stream));
        }
    });
    asked
}

/// The binary, which no proxy in the environment may lead away from the loopback interface.
fn command(sandbox: &Sandbox) -> std::process::Command {
    let mut command = sandbox.command(&["run", "p.toml"]);
    command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
    command
}

fn run(sandbox: &Sandbox) -> Outcome {
    command(sandbox).output().unwrap().into()
}

fn holds(sandbox: &Sandbox, letter: u8) -> bool {
    std::fs::read(sandbox.path("data/runs/p/raw/a.bin")).is_ok_and(|bytes| bytes == vec![letter; LENGTH])
}

#[test]
fn a_broken_connection_is_resumed_and_the_result_is_cached() {
    let sandbox = Sandbox::new();
    let replies = vec![Reply::Send(b'a', 300_000), Reply::Status(503), Reply::Send(b'a', LENGTH)];
    let asked = serve(&sandbox, &format!("{SHA256}\n{MD5}"), replies);
    run(&sandbox).exits(0);
    run(&sandbox).exits(0).says("1 cached");
    assert!(holds(&sandbox, b'a'));
    assert_eq!(*asked.lock().unwrap(), [0, 300_000, 300_000]);
}

#[test]
fn a_killed_run_publishes_nothing_and_the_next_goes_on() {
    for signal in [Signal::KILL, Signal::INT] {
        let sandbox = Sandbox::new();
        let asked = serve(&sandbox, SHA256, vec![Reply::Stall, Reply::Send(b'a', LENGTH)]);
        let mut child = command(&sandbox).spawn().unwrap();
        let part = sandbox.path("data/cache/work/*/checkpoint*/part").display().to_string();
        wait_until("a part", || {
            glob::glob(&part).unwrap().flatten().any(|part| part.metadata().unwrap().len() == 1000)
        });
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), signal).unwrap();
        assert!(!child.wait().unwrap().success() && sandbox.tree("data/cache/results").is_empty());
        run(&sandbox).exits(0);
        assert!(holds(&sandbox, b'a'));
        assert_eq!(*asked.lock().unwrap(), [0, 1000]);
    }
}

#[test]
fn two_versions_are_never_spliced() {
    for (second, letter) in [(Reply::Send(b'b', LENGTH), b'b'), (Reply::IgnoreRange, b'a')] {
        let sandbox = Sandbox::new();
        serve(&sandbox, "", vec![Reply::Send(b'a', 5000), second]);
        run(&sandbox).exits(0).says("to pin it, set sha256");
        assert!(holds(&sandbox, letter));
    }
}

#[test]
fn a_wrong_file_is_dropped_and_a_refusal_is_named() {
    let sandbox = Sandbox::new();
    let asked = serve(&sandbox, MD5, vec![Reply::Send(b'b', LENGTH), Reply::Status(404), Reply::Send(b'a', LENGTH)]);
    run(&sandbox).exits(1).says("have the md5");
    run(&sandbox).exits(1).says("404");
    assert!(sandbox.tree("data/cache/results").is_empty());
    run(&sandbox).exits(0);
    assert_eq!(*asked.lock().unwrap(), [0, 0, 0]);
    for (setting, message) in
        [("raw.name=../a", "relative path"), ("raw.md5=abc", "32 hex"), ("raw.url=a.bin", "http://")]
    {
        sandbox.flowtune(&["plan", "p.toml", "--set", setting]).exits(2).says(message);
    }
}
