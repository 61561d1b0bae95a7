//! Looks for hidden tests, references and canaries in all that an agent starts with.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use bstr::ByteSlice;
use ceteris_base::files::Kind;
use ceteris_base::{Digest, Files};
use ceteris_sandbox::docker::Engine;
use ceteris_suite::coding::{Check, Form};
use sha1::{Digest as _, Sha1};
use sha2::Sha256;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{Stage, blocking};

/// A shorter file, such as an empty `__init__.py`, is in every image by chance.
const MIN_SECRET_BYTES: u64 = 32;
/// A longer one is known by its digest alone, and not looked for in git's objects.
const MAX_BLOB_BYTES: u64 = 4 << 20;
const WINDOW_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The index of a task, and words for one of its secrets.
type Secret = (usize, String);

#[derive(Default)]
struct Secrets {
    by_digest: HashMap<Digest, Vec<Secret>>,
    sizes: HashSet<u64>,
    /// The ids that git gives the same files.
    by_blob: HashMap<[u8; 20], Vec<Secret>>,
    canaries: Vec<(String, usize)>,
}

/// The first leak of each task that has one, by its index. The tasks share one image.
pub async fn in_image(
    engine: &Engine,
    image: &str,
    stages: Vec<Arc<Stage>>,
) -> Result<BTreeMap<usize, String>> {
    let saved = SyncIoBridge::new(StreamReader::new(Box::pin(engine.export_image(image))));
    blocking(move || {
        let mut secrets = Secrets::default();
        stages.iter().enumerate().try_for_each(|(task, stage)| secrets.add_task(task, stage))?;
        let mut scan = Scan::new(&secrets, &stages)?;
        scan.image(saved)?;
        for (task, stage) in stages.iter().enumerate() {
            scan.starting_files(task, stage)?;
        }
        Ok(scan.leaks)
    })
    .await
}

fn starting_files(stage: &Stage) -> &Files {
    match &stage.task.form {
        Form::Repository(repository) => &repository.repo,
        Form::Harbor(harbor) => &harbor.files,
    }
}

impl Secrets {
    fn add_task(&mut self, task: usize, stage: &Stage) -> Result<()> {
        self.canaries.extend(stage.task.about.canary.clone().map(|canary| (canary, task)));
        match &stage.task.form {
            Form::Repository(repository) => {
                // What the starting tree shows anyway, such as a visible test or a file that is only moved.
                let visible: HashSet<_> =
                    repository.repo.list()?.values().map(|item| item.digest).collect();
                let fixed = stage
                    .reference()
                    .into_iter()
                    .flatten()
                    .filter_map(|(path, edit)| Some((path, &edit.as_ref()?.1)));
                for (path, content) in
                    fixed.filter(|(_, content)| !visible.contains(&Digest::of(content)))
                {
                    self.add_content((task, format!("the fixed {path}")), content);
                }
                self.add_content((task, "solution.patch".into()), &repository.solution);
                match &repository.check {
                    Check::Tests(tests) => {
                        tests.run.hidden.iter().try_for_each(|(prefix, files)| {
                            self.add_files(
                                task,
                                &format!("the hidden {prefix}"),
                                files,
                                |_, digest| !visible.contains(digest),
                            )
                        })
                    }
                    Check::Contest(contest) => {
                        self.add_files(task, "cases/", &contest.cases, |path, digest| {
                            !path.ends_with(b".in") && !visible.contains(digest)
                        })
                    }
                }
            }
            // Their tests often hold copies of the task's input, which is no secret.
            Form::Harbor(harbor) => {
                let is_answer = |path: &[u8], _: &Digest| {
                    let name = path.rsplit_str("/").next().unwrap_or(path);
                    name == b"test.sh"
                        || crate::paths::is_test_file(name)
                        || ["solve", "solution", "expected", "answer"]
                            .iter()
                            .any(|start| name.starts_with_str(start))
                };
                self.add_files(task, "tests/", &harbor.tests, is_answer)?;
                self.add_files(task, "solution/", &harbor.solution, is_answer)
            }
        }
    }

    fn add_files(
        &mut self,
        task: usize,
        words: &str,
        files: &Files,
        is_secret: impl Fn(&[u8], &Digest) -> bool,
    ) -> Result<()> {
        for (path, item) in files
            .list()?
            .iter()
            .filter(|(path, item)| item.kind != Kind::Link && is_secret(path, &item.digest))
        {
            let secret = (task, format!("{words}{path}"));
            if item.size <= MAX_BLOB_BYTES {
                self.add_content(secret, &files.read(path, item)?);
            } else {
                self.sizes.insert(item.size);
                self.by_digest.entry(item.digest).or_default().push(secret);
            }
        }
        Ok(())
    }

    fn add_content(&mut self, secret: Secret, content: &[u8]) {
        if content.len() as u64 >= MIN_SECRET_BYTES {
            self.sizes.insert(content.len() as u64);
            self.by_digest.entry(Digest::of(content)).or_default().push(secret.clone());
            let blob = Sha1::new()
                .chain_update(format!("blob {}\0", content.len()))
                .chain_update(content)
                .finalize();
            self.by_blob.entry(blob.into()).or_default().push(secret);
        }
    }
}

struct Scan<'a> {
    secrets: &'a Secrets,
    canaries: AhoCorasick,
    blobs: (AhoCorasick, Vec<&'a Vec<Secret>>),
    /// The repository in a working directory is replaced before an agent starts.
    replaced: Vec<Option<String>>,
    leaks: BTreeMap<usize, String>,
}

impl<'a> Scan<'a> {
    fn new(secrets: &'a Secrets, stages: &[Arc<Stage>]) -> Result<Self> {
        let (ids, owners): (Vec<&[u8; 20]>, _) = secrets.by_blob.iter().unzip();
        let git_folder = |stage: &Arc<Stage>| {
            stage.start.as_ref().map(|_| format!("{}/.git/", stage.agent.workdir))
        };
        Ok(Self {
            secrets,
            canaries: AhoCorasick::new(secrets.canaries.iter().map(|(canary, _)| canary))?,
            blobs: (AhoCorasick::new(ids)?, owners),
            replaced: stages.iter().map(git_folder).collect(),
            leaks: BTreeMap::new(),
        })
    }

    /// Layers are tar archives, packed or not. Anything else is configuration, with the image's history.
    fn image(&mut self, saved: impl Read) -> Result<()> {
        for part in tar::Archive::new(BufReader::with_capacity(256 << 10, saved)).entries()? {
            let mut part = BufReader::new(part?);
            let (is_packed, is_json) = (
                part.fill_buf()?.starts_with(&GZIP_MAGIC),
                matches!(part.fill_buf()?, [b'{' | b'[', ..]),
            );
            if is_packed {
                self.layer(flate2::bufread::GzDecoder::new(part))?;
            } else if is_json || part.get_ref().size() < 512 {
                let found = self.file("", 0, part)?;
                self.note(found, "the image's configuration");
            } else {
                self.layer(part)?;
            }
        }
        Ok(())
    }

    fn layer(&mut self, layer: impl Read) -> Result<()> {
        for entry in tar::Archive::new(layer).entries()? {
            let entry = entry?;
            let path = format!("/{}", entry.path_bytes().to_str_lossy().trim_start_matches("./"));
            let mut found = self.file(&path, entry.size(), entry)?;
            found.retain(|(task, _)| {
                !self.replaced[*task].as_ref().is_some_and(|folder| path.starts_with(folder))
            });
            self.note(found, &format!("a layer of the image, at {path}"));
        }
        Ok(())
    }

    fn starting_files(&mut self, task: usize, stage: &Stage) -> Result<()> {
        let files = starting_files(stage);
        for (path, item) in files.list()?.iter().filter(|(_, item)| {
            stage.task.about.canary.is_some() || self.secrets.sizes.contains(&item.size)
        }) {
            let mut found = self.file("", item.size, files.read(path, item)?.as_slice())?;
            found.retain(|(owner, _)| *owner == task);
            self.note(found, &format!("the starting tree, at {path}"));
        }
        Ok(())
    }

    fn file(&self, path: &str, size: u64, mut content: impl Read) -> Result<Vec<Secret>> {
        let Secrets { by_digest, sizes, by_blob, canaries } = self.secrets;
        let loose = path
            .rsplit_once("/objects/")
            .and_then(|(_, id)| <[u8; 20] as hex::FromHex>::from_hex(id.replace('/', "")).ok());
        let mut found: BTreeSet<Secret> =
            loose.and_then(|id| by_blob.get(&id)).into_iter().flatten().cloned().collect();
        let (mut hasher, mut window) = (sizes.contains(&size).then(Sha256::new), Vec::new());
        // Each window starts with the end of the last, so no match is cut in two.
        let overlap = self.canaries.max_pattern_len().max(self.blobs.0.max_pattern_len());
        while let read @ 1.. = content.by_ref().take(WINDOW_BYTES).read_to_end(&mut window)? {
            hasher.iter_mut().for_each(|hasher| hasher.update(&window[window.len() - read..]));
            for hit in self.canaries.find_iter(&window) {
                let owners =
                    canaries.iter().filter(|(canary, _)| canary.as_bytes() == &window[hit.range()]);
                found.extend(owners.map(|(_, task)| (*task, "the canary".into())));
            }
            // A pack's index lists the ids of its objects.
            if path.ends_with(".idx") {
                found.extend(
                    self.blobs
                        .0
                        .find_iter(&window)
                        .flat_map(|hit| self.blobs.1[hit.pattern().as_usize()])
                        .cloned(),
                );
            }
            window.drain(..window.len().saturating_sub(overlap));
        }
        found.extend(
            hasher.and_then(|hasher| by_digest.get(&hasher.into())).into_iter().flatten().cloned(),
        );
        Ok(found.into_iter().collect())
    }

    fn note(&mut self, found: Vec<Secret>, place: &str) {
        for (task, secret) in found {
            self.leaks.entry(task).or_insert_with(|| {
                format!("{secret} is in {place}; keep it out of what the agent starts with")
            });
        }
    }
}
