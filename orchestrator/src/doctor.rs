//! `orchestrator doctor`: what would stop a study on this machine, and how to fix it. It changes nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ceteris_base::{cache, terminal};
use ceteris_sandbox::docker::Engine;
use ceteris_sandbox::kubernetes::{self, Cluster, Registry};
use ceteris_sandbox::{Capacity, Kind};
use ceteris_suite::coding::Image;

use crate::keys::Key;
use crate::plan::Plan;

/// For one framework's image and a small record.
const MIN_FREE_BYTES: u64 = 3 << 30;
const GIB: f64 = (1 << 30) as f64;

#[derive(Default)]
struct Findings {
    problems: usize,
}

impl Findings {
    fn add(&mut self, subject: &str, finding: Result<String>) -> Result<()> {
        self.problems += usize::from(finding.is_err());
        Ok(terminal::print(&match finding {
            Ok(state) => format!("ok    {subject}: {state}"),
            Err(problem) => {
                format!("FIX   {subject}: {}", format!("{problem:#}").replace('\n', "\n      "))
            }
        })?)
    }
}

pub async fn doctor(plan: Option<PathBuf>, backend: Option<Kind>) -> Result<()> {
    let mut findings = Findings::default();
    let engine = match Engine::connect().await {
        Ok(engine) => Some(engine),
        Err(problem) => findings.add("engine", Err(problem)).map(|()| None)?,
    };
    if let Some(engine) = &engine {
        findings.add("engine", Ok(describe(engine.capacity())))?;
        // A remote engine's folder is not on this machine.
        engine
            .storage()
            .filter(|folder| folder.exists())
            .into_iter()
            .try_for_each(|folder| findings.add("disk of the engine", room(folder)))?;
    }
    findings.add("disk here", room(Path::new(".")))?;
    findings.add(
        "cache",
        cache::folder("verdicts").and_then(|folder| room(folder.parent().unwrap_or(&folder))),
    )?;

    let path = plan.or_else(|| Some(PathBuf::from("plan.toml")).filter(|path| path.exists()));
    let plan = match path.as_ref().map(|path| Plan::load(path, false)) {
        Some(Ok(plan)) => Some(plan.on(backend)),
        Some(Err(problem)) => findings.add("plan", Err(problem)).map(|()| None)?,
        None => terminal::print(
            "Pass --plan to check its keys and images too; `orchestrator init` writes one.",
        )
        .map(|()| None)?,
    };
    let backend = plan.as_ref().map(|plan| plan.sandbox.kind).or(backend);
    if backend == Some(Kind::Microvm) {
        findings.add("microVM", microvm().await)?;
    }
    let mut capacity = engine.as_ref().map(|engine| engine.capacity().clone());
    if backend == Some(Kind::Kubernetes) {
        let settings = plan.as_ref().map(|plan| &plan.sandbox.kubernetes);
        capacity = cluster(&mut findings, settings).await?;
    }
    if plan.as_ref().is_none_or(|plan| plan.suite.is_coding()) {
        findings
            .add("git", ceteris_coding::git::Git::of_user(Path::new(".")).text(&["--version"]))?;
    }
    if let Some((plan, path)) = plan.as_ref().zip(path) {
        findings.add(
            "plan",
            Ok(format!(
                "{}, with {} tasks and {} cells",
                path.display(),
                plan.suite.tasks.len(),
                plan.study.cells.len()
            )),
        )?;
        for name in plan.study.models.keys() {
            findings.add(&format!("key of {name}"), key(plan, name))?;
        }
        if let Some(capacity) = &capacity {
            findings.add("memory", memory(capacity, plan))?;
        }
        if let Some(engine) = &engine {
            findings.add("images", images(engine, plan, &path).await)?;
        }
    }
    ensure!(findings.problems == 0, "{} to fix", terminal::counted(findings.problems, "thing"));
    Ok(())
}

async fn microvm() -> Result<String> {
    let version = ceteris_sandbox::microvm::Programs::find().await?.version;
    Ok(match std::fs::File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => format!(
            "{version}; /dev/kvm opens, and `orchestrator build --sandbox microvm` tries a boot with it"
        ),
        Err(cause) => format!(
            "{version}, emulated and so much slower; for KVM, /dev/kvm must open ({cause}), which takes the group kvm"
        ),
    })
}

fn room(folder: &Path) -> Result<String> {
    let disk = nix::sys::statvfs::statvfs(folder)
        .with_context(|| format!("cannot look at {}", folder.display()))?;
    let free = disk.blocks_available() * disk.fragment_size();
    let state = format!("{:.1} GiB free in {}", free as f64 / GIB, folder.display());
    ensure!(
        free >= MIN_FREE_BYTES,
        "only {state}; make room for at least 3 GiB, for example with `docker image prune`"
    );
    Ok(state)
}

fn describe(capacity: &Capacity) -> String {
    let Capacity { description, cpus, memory_bytes } = capacity;
    format!("{description}, {cpus} CPUs, {:.1} GiB", *memory_bytes as f64 / GIB)
}

/// Without a plan, it looks at the kubeconfig's current context, and at no registry.
async fn cluster(
    findings: &mut Findings,
    planned: Option<&kubernetes::Settings>,
) -> Result<Option<Capacity>> {
    if let Some(settings) = planned {
        let push = async {
            Registry::connect(settings.repository()?).await?;
            Ok(format!("you may push to {}", settings.repository()?))
        };
        findings.add("registry", push.await)?;
    }
    let look = async {
        let cluster = Cluster::connect(&planned.cloned().unwrap_or_default()).await?;
        anyhow::Ok((cluster.capacity().await?, cluster))
    };
    let (capacity, cluster) = match look.await {
        Ok(found) => found,
        Err(problem) => return findings.add("cluster", Err(problem)).map(|()| None),
    };
    findings.add("cluster", Ok(describe(&capacity)))?;
    let allowed = cluster.check_permissions().await;
    let state = format!("you may run pods in the namespace {}", cluster.namespace());
    findings.add("permissions", allowed.map(|()| state))?;
    Ok(Some(capacity))
}

fn key(plan: &Plan, model: &str) -> Result<String> {
    let Some(source) = &plan.access[model].key else { return Ok("none is needed".into()) };
    Ok(match Key::read(source, model)? {
        Some(_) => format!("{} is set; `orchestrator preflight` tries it", source.variable),
        None => format!("{} is not set, so none is sent", source.variable),
    })
}

fn memory(capacity: &Capacity, plan: &Plan) -> Result<String> {
    let limits = plan.study.cells.values().flat_map(|cell| {
        plan.study.suite.tasks.iter().map(|task| cell.limits_on(task).memory_bytes)
    });
    let (most, there) =
        (limits.max().unwrap_or(0) as f64 / GIB, capacity.memory_bytes as f64 / GIB);
    ensure!(
        most <= there,
        "a run may use {most:.1} GiB, and {} has {there:.1}; lower `memory` under [sandbox], or use a larger machine",
        capacity.description
    );
    Ok(format!("a run may use {most:.1} GiB"))
}

async fn images(engine: &Engine, plan: &Plan, path: &Path) -> Result<String> {
    let mut absent = std::collections::BTreeSet::new();
    for (cell, recipe) in
        plan.kits.iter().filter_map(|(cell, kit)| Some((cell, kit.recipe.as_ref()?)))
    {
        if !engine.has_installed(recipe).await? {
            absent.insert(format!("the packages of {cell}"));
        }
    }
    let named = plan
        .study
        .cells
        .values()
        .map(|cell| &cell.image)
        .chain(plan.suite.server.iter().map(|server| &server.image));
    let own = named.flatten().map(|name| (name.clone(), Image::Named(name.clone())));
    let tasks = plan.suite.tasks.iter().filter_map(|task| Some((&task.id, task.coding()?)));
    let of_tasks = tasks.flat_map(|(id, task)| {
        let images = std::iter::once(&task.image)
            .chain(task.services.iter().flat_map(|service| &service.image));
        images.map(move |image| (format!("the image of {id}"), image.clone()))
    });
    for (words, image) in own.chain(of_tasks) {
        let has = match &image {
            Image::Default => engine.find_coding_image().await?.is_some(),
            Image::Named(name) => engine.find_image(name).await?.is_some(),
            Image::Built(context) => engine.has_built(context).await?,
            Image::NamedOrBuilt(name, context) => {
                engine.find_image(name).await?.is_some() || engine.has_built(context).await?
            }
        };
        absent.extend((!has).then_some(words));
    }
    let listed = terminal::excerpt(&Vec::from_iter(absent).join(", "), 300);
    Ok(match listed.is_empty() {
        true => "all are there".into(),
        false => format!(
            "the first run builds or pulls {listed}; to do that now: orchestrator build --plan {}",
            path.display()
        ),
    })
}
