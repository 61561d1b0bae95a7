use ceteris_tests::provider::{Answer, Provider};
use ceteris_tests::{SIMULATED, Study, assert_contains, require_engine};
use serde_json::json;

fn with_packages(requirements: &str, code: &str) -> Study {
    let cell = format!(
        "[cells.mine]\nmodel = \"m\"\nlock = \"requirements.txt\"\ncommand = [\"python3\", \"-c\", \"{code}\"]"
    );
    let study = Study::new(1, SIMULATED, &cell);
    study.write("requirements.txt", requirements);
    study
}

#[test]
fn a_lock_installs_an_agents_packages_once_and_builds_go_through_the_hosts_proxy() {
    require_engine!();
    let study = with_packages("idna==3.10\n", "import idna; print(idna.__version__.split('.')[1])");
    study.complete();
    assert_eq!(study.said("mine"), json!([10]));
    assert!(
        !study
            .execute("orchestrator build --plan plan.toml")
            .exits(0, &[])
            .stderr
            .contains("building")
    );

    // The proxy lets nothing through, so this build fails.
    let proxy = Provider::start(|_| Answer::json(403, &json!({})));
    let mut study = with_packages("idna==3.9\n", "");
    let url = proxy.url.replace("://", "://someone:hunter2@");
    study.env.extend([
        ("HTTPS_PROXY", url.clone()),
        ("https_proxy", url),
        ("NO_PROXY", String::new()),
        ("no_proxy", String::new()),
    ]);
    let failed = study
        .execute("orchestrator build --plan plan.toml")
        .exits(1, &["building ceteris/packages", "the network and the proxy"]);
    assert_contains(&proxy.seen()[0].headers["proxy-authorization"], &["Basic "]);
    assert!(!failed.stderr.contains("hunter2"));
}
