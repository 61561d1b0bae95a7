//! The kernel that a microVM boots, and the initramfs that goes with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ceteris_base::{Digest, Exit, OrExit, terminal};
use ceteris_init::{FAREWELL_FILE, GUEST_FOLDER, MODULE_FOLDER, MODULES};

use super::disks::unnamed;
use crate::docker::Engine;

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

#[derive(Clone, Debug)]
pub struct OwnKernel {
    pub file: PathBuf,
    /// Searched for the drivers that are not built in.
    pub modules: Option<PathBuf>,
}

/// Our own copies, so that what boots is what was digested.
pub struct Kernel {
    pub image: File,
    pub initramfs: File,
    pub digest: Digest,
    /// The secret that starts a machine's last line.
    pub farewell: String,
}

/// By file name.
type Modules = BTreeMap<String, Vec<u8>>;

impl Kernel {
    pub async fn load(engine: &Engine, own: Option<&OwnKernel>) -> Result<Self> {
        let mut image = unnamed(0o644)?;
        let modules = match own {
            Some(own) => copy_own(own, &mut image).or_exit(Exit::BadInput)?,
            None => copy_debians(engine, &mut image).await?,
        };
        image.rewind()?;
        let farewell = Digest::of(entropy()?).short();
        let initramfs = initramfs(&modules, &farewell)?;
        Ok(Self { digest: Digest::of_reader(&image)?.0, image, initramfs, farewell })
    }
}

pub fn entropy() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).ok().context("the host has no randomness").map(|()| bytes)
}

/// The file's name, if it is one of the modules that we load, compressed or not.
fn wanted(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    MODULES.contains(&name.split_once(".ko")?.0).then_some(name)
}

fn copy_own(own: &OwnKernel, image: &mut File) -> Result<Modules> {
    io::copy(&mut fs_err::File::open(&own.file)?, image)?;
    let mut modules = Modules::new();
    for entry in own.modules.iter().flat_map(walkdir::WalkDir::new) {
        let path = entry?.into_path();
        let Some(name) = wanted(&path) else { continue };
        modules.insert(name.into(), fs_err::read(&path)?);
    }
    let names = Vec::from_iter(modules.keys().cloned());
    for name in names.iter().filter(|name| !name.ends_with(".ko")) {
        let plain = name.split_inclusive(".ko").next().unwrap_or_default();
        ensure!(
            modules.remove(name).is_some() && modules.contains_key(plain),
            "the module {name} is compressed; unpack a copy of each of {} into a folder, and name that as `kernel_modules`",
            MODULES.join(", ")
        );
    }
    Ok(modules)
}

async fn copy_debians(engine: &Engine, image: &mut File) -> Result<Modules> {
    let built = engine.kernel_image(&terminal::note).await?;
    let mut archive = tokio::fs::File::from(unnamed(0o600)?);
    engine.copy_files(&built, Some("/kernel"), &mut archive).await?;
    let mut archive = archive.into_std().await;
    archive.rewind()?;
    let mut modules = Modules::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if path.ends_with("vmlinux") {
            io::copy(&mut entry, image)?;
        } else if let Some(name) = wanted(&path) {
            entry.read_to_end(modules.entry(name.into()).or_default())?;
        }
    }
    Ok(modules)
}

fn initramfs(modules: &Modules, farewell: &str) -> Result<File> {
    let fixed = [
        ("init".into(), PROGRAM, ceteris_payloads::INIT),
        (FAREWELL_FILE.into(), PROGRAM, farewell.as_bytes()),
        (GUEST_FOLDER.into(), FOLDER, &[]),
        (format!("{GUEST_FOLDER}/guest"), PROGRAM, ceteris_payloads::GUEST),
        (MODULE_FOLDER.into(), FOLDER, &[]),
    ];
    let modules = modules
        .iter()
        .map(|(name, bytes)| (format!("{MODULE_FOLDER}/{name}"), PROGRAM, &bytes[..]));
    let entries = fixed.into_iter().chain(modules).map(|(name, mode, bytes)| {
        (cpio::NewcBuilder::new(&name).mode(mode), io::Cursor::new(bytes))
    });
    let mut written = cpio::write_cpio(entries, BufWriter::new(unnamed(0o644)?))?;
    written.flush()?;
    written.into_inner().context("cannot write the initramfs")
}
