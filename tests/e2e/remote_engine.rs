//! An engine that is reached over the network. A relay on loopback stands for the way there.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use ceteris_tests::{SIMULATED, Study, agent, require_engine};

/// Gives its port, and counts its connections.
fn relay(socket: String, connections: Arc<AtomicUsize>) -> u16 {
    fn pass(mut from: impl Read, mut to: impl Write) {
        let _ = io::copy(&mut from, &mut to);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            connections.fetch_add(1, Ordering::Relaxed);
            let far = UnixStream::connect(&socket).unwrap();
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| (pass(&near, &far), far.shutdown(Shutdown::Write)));
                    (pass(&far, &near), near.shutdown(Shutdown::Both))
                })
            });
        }
    });
    port
}

#[test]
fn a_study_is_run_and_judged_on_an_engine_over_tcp() {
    require_engine!();
    let host =
        std::env::var("DOCKER_HOST").unwrap_or_else(|_| "unix:///var/run/docker.sock".into());
    let Some(socket) = host.strip_prefix("unix://") else {
        return eprintln!("skipped: every test already uses a remote engine");
    };
    let connections = Arc::new(AtomicUsize::new(0));
    let port = relay(socket.into(), connections.clone());
    let mut study = Study::new(1, SIMULATED, &agent("a", "solve()"));
    study.env.push(("DOCKER_HOST", format!("tcp://127.0.0.1:{port}")));
    study.complete();
    assert_eq!(study.row("a")["verdict"], "pass");
    assert!(connections.load(Ordering::Relaxed) >= 2, "the relay was not used");
}
