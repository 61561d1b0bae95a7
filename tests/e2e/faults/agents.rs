use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{SIMULATED, Study, agent, assert_fields, require_engine};
use serde_json::json;

const FORK_BOMB: &str = "while True:\n    with contextlib.suppress(OSError): os.fork(); os.setsid()\n    time.sleep(0.02)";

const BABBLE: &str = "import random, socket
noise = random.Random(1)
starts = [b'', b'POST /v1/messages HTTP/1.1\\r\\n', b'POST /mcp HTTP/1.1\\r\\ntransfer-encoding: chunked\\r\\n\\r\\n']
for start in starts * 20:
    with socket.create_connection(('127.0.0.1', 7000)) as port, contextlib.suppress(OSError):
        port.sendall(start + noise.randbytes(noise.choice([9, 999, 999_999])))
say([post(path, noise.randbytes(99)).status for path in ['/v1/messages', '/tools/finalReport']])";

/// Twice as many as a stream has channels, each with a request that never ends.
const HANG_UPS: &str = "import socket, struct
for _ in range(512):
    with socket.create_connection(('127.0.0.1', 7000)) as port:
        port.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
        port.sendall(b'POST /v1/messages HTTP/1.1\\r\\ncontent-length: 99\\r\\n\\r\\n{')
    time.sleep(0.001)";

#[test]
fn an_agent_that_forks_or_sends_garbage_to_the_guests_port_harms_only_itself() {
    require_engine!();
    let cells = [
        agent("forks", FORK_BOMB) + "limits.wallclock = \"3s\"",
        agent("babbles", &format!("{BABBLE}\nsolve()")),
        agent("hangs-up", &format!("{HANG_UPS}\nsolve()")),
        "\n[sandbox]\nprocesses = 32".into(),
    ];
    let study = Study::new(1, SIMULATED, &cells.concat());
    study.execute("orchestrator run --plan plan.toml --jobs 3").exits(0, &[]);
    study.score().exits(0, &[]);
    assert_fields(
        &study.row("forks"),
        json!({"outcome": "ceiling_wallclock", "verdict": "fail", "attempts": 1}),
    );
    for cell in ["babbles", "hangs-up"] {
        assert_fields(&study.row(cell), json!({"verdict": "pass", "steps": 4, "attempts": 1}));
    }
    assert_eq!(study.said("babbles"), json!([[[400, 400]]]));
}

#[test]
fn a_detached_process_spends_nothing_past_the_ceiling_and_every_call_is_counted() {
    require_engine!();
    let provider = Provider::after_probe(|_| Answer::message(MODEL));
    let code = "import signal\nif os.fork(): time.sleep(999)\nos.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)\n\
                while True: ask(); time.sleep(0.02)";
    let cell = agent("a", code) + "limits = { wallclock = \"3s\", steps = \"none\" }";
    let study = Study::new(1, &provider.sonnet(), &cell);
    study.complete();
    let served = (provider.seen().len() - 1) as f64;
    assert_fields(&study.row("a"), json!({"outcome": "ceiling_wallclock", "model_calls": served}));
    assert!(served > 0.0 && super::calls_paid_for(&study) == [served, served]);
}
