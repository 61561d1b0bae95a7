use std::sync::atomic::{AtomicUsize, Ordering};

use ceteris_sandbox::{Backend, Group};
use ceteris_tests::{Finished, SIMULATED, agent, assert_contains, signal};
use nix::sys::signal::Signal;
use tokio::sync::Barrier;

use super::*;

fn limit_pods(namespace: &Namespace, pods: u32) {
    namespace.kubectl(&format!("create quota room --hard pods={pods}"));
    wait_until("the quota counts", || {
        namespace.kubectl("get quota room -o jsonpath={.status.used.pods}") == "0"
    });
}

#[tokio::test]
async fn two_runs_that_each_hold_half_of_their_pods_both_finish() {
    let Some(namespace) = Namespace::new("halves") else { return };
    limit_pods(&namespace, 2);
    let (backend, spec) = namespace.backend(None).await;
    assert_eq!(backend.capacity().cpus, 2);
    let (both_hold_one, tries) = (Barrier::new(2), AtomicUsize::new(0));
    let run = async || {
        let group = Group::new(&backend);
        let both = || async {
            group.start(&spec).await?;
            if tries.fetch_add(1, Ordering::Relaxed) < 2 {
                both_hold_one.wait().await;
            }
            group.start(&spec).await
        };
        group.gather(both).await.unwrap();
        group.destroy().await;
    };
    tokio::join!(run(), run());
    assert!(tries.into_inner() > 2, "neither gave way");
    assert_eq!(namespace.pods(), [""; 0]);
}

#[test]
fn waiting_for_a_quota_is_on_no_agents_clock_and_ctrl_c_ends_it() {
    let Some(namespace) = Namespace::new("quota") else { return };
    limit_pods(&namespace, 0);
    let plan = "[limits]\nwallclock = '1s'\n[cells.a]\nframework = 'oracle'";
    let study = namespace.host(Study::new(1, SIMULATED, plan), "cpus = 0.5");
    // That line comes after two seconds, which is past the ceiling.
    let wait = || {
        let mut running = study.spawn(Study::RUN);
        let mut said =
            std::io::BufRead::lines(std::io::BufReader::new(running.stderr.as_mut().unwrap()));
        let line = said.find_map(|line| line.ok().filter(|line| line.contains("waiting for room")));
        assert_contains(&line.unwrap(), &["exceeded quota: room"]);
        running
    };
    let interrupted = wait();
    signal(&interrupted, Signal::SIGINT);
    Finished::from(interrupted.wait_with_output().unwrap()).exits(1, &["interrupted"]);

    let running = wait();
    namespace.kubectl("delete quota room");
    Finished::from(running.wait_with_output().unwrap()).exits(0, &["1 of 1 runs"]);
    assert_eq!(study.events(0, "attempt_ended")[1]["ending"]["outcome"], "completed");
}

#[test]
fn a_pod_that_fits_no_node_gives_the_schedulers_reason() {
    let Some(namespace) = Namespace::new("huge") else { return };
    let study = Study::new(1, SIMULATED, &agent("a", "solve()"));
    let study = namespace.host(study, "memory = '900GiB'\nwait = '1s'");
    study.run().exits(1, &["no room for a pod", "Insufficient memory", "lower `memory`"]);
    assert_eq!(namespace.pods(), [""; 0]);
}
