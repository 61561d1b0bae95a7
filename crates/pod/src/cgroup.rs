//! The limits that a pod has no field for.

use std::ffi::CString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountFlags, mount};

const ROOT: &str = "/sys/fs/cgroup";
/// Shorter text could be part of another group's name by chance.
const MIN_ID_LENGTH: usize = 32;

/// `container` is the id of another container of this pod. Gives the file that holds the limit.
pub fn limit(container: &str, processes: &str) -> io::Result<fs::File> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let (controllers, own) = counting_processes(&memberships)
        .ok_or_else(|| io::Error::other("no control group counts them"))?;
    if !controllers.is_empty() {
        // On version 1, a container is shown its own group only.
        mount("cgroup", ROOT, "cgroup", MountFlags::empty(), &*CString::new(controllers)?)?;
    }
    confine(&group_beside(Path::new(ROOT), own, container)?, processes)
}

/// The controllers of the hierarchy, which are empty on version 2, and our path in it.
fn counting_processes(memberships: &str) -> Option<(&str, &str)> {
    let mut all = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let version_1 = all.clone().find(|(names, _)| names.split(',').any(|name| name == "pids"));
    version_1.or_else(|| all.find(|(names, _)| names.is_empty()))
}

/// Every runtime names a container's group after its id. Some put its processes one level down.
fn group_beside(root: &Path, own: &str, container: &str) -> io::Result<PathBuf> {
    let parents = Path::new(own.trim_start_matches('/')).ancestors().skip(1).take(2);
    let mut groups = parents.flat_map(|parent| children(&root.join(parent)));
    let found = groups.find(|group| {
        let name = group.file_name().unwrap_or_default().to_string_lossy();
        container.len() >= MIN_ID_LENGTH && name.contains(container) && !name.contains("conmon")
    });
    found.ok_or_else(|| io::Error::other("the agent's control group is not beside ours"))
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn confine(group: &Path, processes: &str) -> io::Result<fs::File> {
    let mut limit = fs::File::create(group.join("pids.max"))?;
    limit.write_all(processes.as_bytes())?;
    // On version 2 the kubelet has the kernel kill the whole container, guest and all, for one process.
    let groups = children(group).into_iter().chain([group.to_owned()]);
    let switches = groups.map(|group| group.join("memory.oom.group"));
    switches.filter(|switch| switch.exists()).try_for_each(|switch| fs::write(switch, "0"))?;
    Ok(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_counts_processes_where_both_versions_are_mounted() {
        assert_eq!(counting_processes("8:pids:/a/b\n1:cpu:/c\n0::/d\n"), Some(("pids", "/a/b")));
        assert_eq!(counting_processes("0::/d\n"), Some(("", "/d")));
        assert_eq!(counting_processes("1:cpu:/c\n"), None);
    }

    #[test]
    fn only_the_named_container_of_this_pod_is_confined() -> io::Result<()> {
        let (root, id) = (tempfile::tempdir()?, "c".repeat(64));
        let agent = root.path().join(format!("pods/ours/crio-{id}.scope"));
        fs::create_dir_all(agent.join("container"))?;
        fs::create_dir_all(root.path().join(format!("pods/ours/crio-conmon-{id}.scope")))?;
        let switches = ["memory.oom.group", "container/memory.oom.group"].map(|at| agent.join(at));
        switches.iter().try_for_each(|switch| fs::write(switch, "1"))?;

        for own in ["/pods/ours/seal.scope", "/pods/ours/seal.scope/container"] {
            assert_eq!(group_beside(root.path(), own, &id)?, agent);
        }
        assert!(group_beside(root.path(), "/pods/theirs/seal.scope", &id).is_err());
        assert!(group_beside(root.path(), "/pods/ours/seal.scope", "").is_err());
        confine(&agent, "64")?;
        assert_eq!(fs::read(agent.join("pids.max"))?, b"64");
        assert_eq!([fs::read(&switches[0])?, fs::read(&switches[1])?], [b"0", b"0"]);
        Ok(())
    }
}
