//! No agent can open the guest's stream, so a relay in front of the engine stands in for one that has found a way.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;

use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{
    Finished, Study, agent, assert_fields, containers_of, require_engine, wait_until,
};
use serde_json::json;

/// Gives the client's end of each attach stream.
fn relay(study: &mut Study) -> mpsc::Receiver<UnixStream> {
    let engine = study.shell("docker context inspect --format {{.Endpoints.docker.Host}}");
    let listener = UnixListener::bind(study.path("relay.sock")).unwrap();
    study.env.push(("DOCKER_HOST", format!("unix://{}", study.path("relay.sock").display())));
    let (attached, streams) = mpsc::channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(engine.trim().trim_start_matches("unix://")).unwrap();
            let ends = [(&client, &server), (&server, &client)];
            for (from, to) in ends.map(|(a, b)| (a.try_clone().unwrap(), b.try_clone().unwrap())) {
                let attached = attached.clone();
                std::thread::spawn(move || {
                    (pass_on(&from, &to, &attached), to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    streams
}

fn pass_on(
    mut from: &UnixStream,
    mut to: &UnixStream,
    attached: &mpsc::Sender<UnixStream>,
) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    while let read @ 1.. = from.read(&mut buffer)? {
        if buffer.starts_with(b"POST") && buffer[..read].windows(8).any(|word| word == b"/attach?")
        {
            let _ = attached.send(from.try_clone()?);
        }
        to.write_all(&buffer[..read])?;
    }
    Ok(())
}

#[test]
fn garbage_on_the_guests_stream_is_the_agents_error_and_earns_no_retry() {
    require_engine!();
    let provider = Provider::after_probe(|_| Answer::message(MODEL));
    // A sound frame on each channel that the host may have open, around a message that means nothing.
    let in_frames = (1..32).step_by(2).flat_map(|channel| [0, channel, 8, 4, u32::MAX]);
    for garbage in [b"garbage".repeat(99), in_frames.flat_map(u32::to_be_bytes).collect()] {
        let mut study =
            Study::new(1, &provider.sonnet(), &agent("a", "ask(); say(); time.sleep(9)"));
        let (streams, running) = (relay(&mut study), study.spawn(Study::RUN));
        let pid = running.id();
        wait_until("the agent waits", || !study.events(1, "output").is_empty());
        let as_stdout = [1 << 24, u32::try_from(garbage.len()).unwrap()].map(u32::to_be_bytes);
        streams.recv().unwrap().write_all(&[as_stdout.concat(), garbage].concat()).unwrap();
        Finished::from(running.wait_with_output().unwrap()).exits(0, &[]);
        assert!(containers_of(pid).is_empty());
        study.score().exits(0, &[]);
        assert_fields(
            &study.row("a"),
            json!({"outcome": "agent_error", "detail": "the guest's stream carried garbage", "verdict": "fail", "attempts": 1, "cost_usd": 0.0045}),
        );
    }
}
