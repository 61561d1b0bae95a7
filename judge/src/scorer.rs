//! Scores final reports in a container that holds only the scorer: no network, no writable root,
//! and inputs that arrive as a stream.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ceteris_base::{Entry, Tree};
use ceteris_sandbox::docker::{Docker, Engine};
use ceteris_sandbox::{Command, Sandbox, Spec};
use ceteris_scoring::{Score, Submission};

const LIFETIME: Duration = Duration::from_secs(1800);
const BATCH_BYTES: usize = 256 << 10;

/// Gives a score for each submission, in order, and the id of the scorer's image.
pub async fn score_offline(
    submissions: impl ExactSizeIterator<Item = Result<Submission>>,
) -> Result<(Vec<Score>, String)> {
    let engine = Engine::connect().await?;
    engine.reap_containers().await?;
    let mut files = Tree::default();
    files
        .insert("scorer", Entry::File { bytes: ceteris_payloads::SCORER.into(), executable: true });
    let spec = Spec {
        image: engine.image_of_files("scorer", &files).await?,
        bundles: Vec::new(),
        memory_bytes: 512 << 20,
        cpus: 1.0,
        processes: 16,
        read_only: true,
        has_users: false,
        lifetime: LIFETIME,
    };
    let (sandbox, _) =
        Sandbox::start(&Docker::new(engine, ceteris_sandbox::DEFAULT_DISK_BYTES).await?, &spec)
            .await?;
    let scores = converse(&sandbox, submissions)
        .await
        .context("the scorer's container failed; run this again");
    sandbox.destroy().await?;
    Ok((scores?, spec.image))
}

async fn converse(
    sandbox: &Sandbox,
    submissions: impl ExactSizeIterator<Item = Result<Submission>>,
) -> Result<Vec<Score>> {
    let expected = submissions.len();
    let command =
        Command { argv: vec!["/scorer".into()], directory: "/".into(), ..Command::default() };
    let (mut input, process) = sandbox.run(command).await?;
    let send = async {
        let mut batch = Vec::new();
        for submission in submissions {
            serde_json::to_writer(&mut batch, &submission?)?;
            batch.push(b'\n');
            if batch.len() >= BATCH_BYTES {
                input.write(&std::mem::take(&mut batch).into()).await?;
            }
        }
        input.write(&batch.into()).await?;
        input.close().await
    };
    let ((), (stdout, stderr, exited)) = tokio::try_join!(send, process.collect())?;
    ensure!(
        exited.status == 0,
        "it exited with {}: {}",
        exited.status,
        String::from_utf8_lossy(&stderr)
    );
    let scores = serde_json::Deserializer::from_slice(&stdout)
        .into_iter()
        .collect::<Result<Vec<Score>, _>>()?;
    ensure!(scores.len() == expected, "it gave {} scores for {expected} runs", scores.len());
    Ok(scores)
}
