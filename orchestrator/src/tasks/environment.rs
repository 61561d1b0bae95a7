//! The image of a task made from a repository: its dependencies, installed from a tree without the fix.

use std::path::Path;

use anyhow::Result;
use ceteris_base::Digest;
use ceteris_coding::git::Git;

use super::SetupArgs;
use super::writing::{Manifest, write_tree};

const FOLDER: &str = "_environments";
/// The files that say what a tree depends on.
const DEPENDENCY_FILES: [&str; 21] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "requirements/*",
    "constraints*.txt",
    "environment.y*ml",
    "Pipfile",
    "*.lock",
    "package.json",
    "package-lock.json",
    "pnpm-lock.yaml",
    "Cargo.toml",
    "go.mod",
    "go.sum",
    "Gemfile",
    "*.gemspec",
    "pom.xml",
    "*.gradle",
    "*.gradle.kts",
    "composer.json",
];

/// Only what the set-up leaves behind stays, since a task brings its own tree.
const DOCKERFILE: &str = r#"USER 0
WORKDIR /work
COPY ceteris-ca.crt setup.sh tracked /tmp/setup/
COPY tree /work
RUN cat /etc/ssl/certs/ca-certificates.crt /tmp/setup/ceteris-ca.crt > /tmp/setup/trusted.crt 2>/dev/null; \
    for name in SSL_CERT_FILE PIP_CERT REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO; do \
        export $name=/tmp/setup/trusted.crt; \
    done \
    && sh -e /tmp/setup/setup.sh \
    && xargs -0 rm -f -- < /tmp/setup/tracked \
    && find /work -mindepth 1 -type d -empty -delete \
    && rm -r /tmp/setup
"#;

/// The commit that last changed what `base` depends on. Tasks that share it share an image.
pub fn origin_of_dependencies(git: &Git, base: &str) -> Result<String> {
    let patterns = DEPENDENCY_FILES.map(|name| format!(":(glob,top)**/{name}"));
    let arguments = ["rev-list", "--first-parent", "-1", base, "--"]
        .into_iter()
        .chain(patterns.iter().map(String::as_str));
    let found = git.text(&Vec::from_iter(arguments))?;
    let first = || git.text(&["rev-list", "--first-parent", "--max-parents=0", "-1", base]);
    if found.is_empty() { first() } else { Ok(found) }
}

impl SetupArgs {
    /// Points the manifest at its image. With a set-up command, writes the recipe into `suite` if it is new.
    pub fn apply(
        &self,
        git: &Git,
        revision: &str,
        suite: &Path,
        manifest: &mut Manifest,
    ) -> Result<()> {
        let Some(command) = &self.setup_command else {
            manifest.image = manifest.image.take().or(self.image.clone());
            return Ok(());
        };
        let image = manifest.image.take().or(self.image.clone());
        let name = format!(
            "{FOLDER}/{}",
            Digest::of_json(&(git.text(&["rev-parse", revision])?, command, &image)).short()
        );
        manifest.environment = Some(format!("../{name}"));
        if suite.join(&name).exists() {
            return Ok(());
        }
        fs_err::create_dir_all(suite.join(FOLDER))?;
        let draft = tempfile::tempdir_in(suite.join(FOLDER))?;
        let folder = draft.path().join("recipe");
        write_tree(git, revision, &folder.join("tree"))?;
        let tracked = git.tree(revision)?.into_iter().filter(|(_, blob)| blob.kind.is_some());
        fs_err::write(
            folder.join("tracked"),
            tracked
                .flat_map(|(path, _)| Vec::from(path).into_iter().chain([0]))
                .collect::<Vec<_>>(),
        )?;
        fs_err::write(folder.join("setup.sh"), format!("{command}\n"))?;
        let from = image
            .map_or("ARG CETERIS_BASE\nFROM $CETERIS_BASE".into(), |image| format!("FROM {image}"));
        fs_err::write(
            folder.join("Dockerfile"),
            format!("# tree/ is {revision}.\n{from}\n{DOCKERFILE}"),
        )?;
        Ok(fs_err::rename(folder, suite.join(name))?)
    }
}
