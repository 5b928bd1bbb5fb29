//! What a process's cgroups say of it, and the choice of one cgroup to record.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clrscope_bpf::MAX_CGROUP_NAMES;

use super::target::ProcTarget;
use crate::error::Error;
use crate::host::Membership;

const MOUNTS: &str = "/sys/fs/cgroup";
const HOST_CGROUP_NAMESPACE: &str = "cgroup:[4026531835]";
/// The kubelet keeps a folder called `NAMESPACE_NAME_UID` here for each pod.
const POD_LOGS: &str = "/proc/1/root/var/log/pods";

/// The controllers and the path in each line of `/proc/PID/cgroup`.
pub fn paths(cgroups: &str) -> impl Iterator<Item = (&str, &str)> {
    cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

fn long_id(name: &str) -> Option<&str> {
    name.split(|character: char| !character.is_ascii_hexdigit()).find(|word| word.len() == 64)
}

/// Container runtimes put a container's id in its cgroup's name, but also in those of its monitor and pod.
fn container_id(name: &str) -> Option<&str> {
    long_id(name).filter(|_| !name.contains("conmon") && !name.contains("libpod_pod"))
}

fn pod_uid(name: &str) -> Option<String> {
    // systemd's driver writes the uid with underscores. That of a static pod has no dashes.
    let after_pod = name.split(['.', ':']).next()?.rsplit_once("pod")?.1;
    let uid = after_pod.trim_start_matches('_').replace('_', "-");
    let is_uid = uid.chars().all(|character| character.is_ascii_hexdigit() || character == '-');
    (is_uid && matches!(uid.len(), 32 | 36 | 64)).then_some(uid)
}

fn pod_name(uid: &str) -> Option<String> {
    std::fs::read_dir(POD_LOGS).ok()?.flatten().find_map(|entry| {
        let folder = entry.file_name().into_string().ok()?;
        let (namespace, name) = folder.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
        Some(format!("{namespace}/{name}"))
    })
}

impl Membership {
    fn parse(cgroups: &str) -> Self {
        let inner_first = || paths(cgroups).flat_map(|(_, path)| path.rsplit('/'));
        let of_systemd =
            paths(cgroups).filter(|(controllers, _)| matches!(*controllers, "" | "name=systemd"));
        let is_unit = |name: &&str| name.ends_with(".service") || name.ends_with(".scope");
        Self {
            container: inner_first().find_map(container_id).unwrap_or_default().to_owned(),
            pod_uid: inner_first().find_map(pod_uid).unwrap_or_default(),
            pod_name: String::new(),
            unit: of_systemd
                .flat_map(|(_, path)| path.rsplit('/'))
                .find(is_unit)
                .unwrap_or_default()
                .to_owned(),
        }
    }

    pub(crate) fn container_in(cgroups: &str) -> Option<String> {
        Some(Self::parse(cgroups).container).filter(|id| !id.is_empty())
    }

    pub(crate) fn of(target: &ProcTarget) -> Self {
        let membership = Self::parse(&target.text("cgroup").unwrap_or_default());
        let pod_name = (!membership.pod_uid.is_empty()).then(|| pod_name(&membership.pod_uid)).flatten();
        Self { pod_name: pod_name.unwrap_or_default(), ..membership }
    }
}

/// A cgroup with all below it, in whichever hierarchy has it.
#[derive(Clone, Debug)]
pub struct Cgroup {
    /// A run of nested cgroups, outermost first. The root's name is empty.
    pub(crate) names: Vec<String>,
    pub(crate) path: String,
    pub(crate) label: String,
}

fn names_in(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "." | ".."))
}

/// Where each hierarchy is mounted: those of v1, then that of v2.
fn mounts() -> impl Iterator<Item = PathBuf> {
    let is_hybrid = !Path::new(MOUNTS).join("cgroup.controllers").exists();
    let entries = std::fs::read_dir(MOUNTS).into_iter().flatten().flatten().filter(move |_| is_hybrid);
    entries.map(|entry| entry.path()).chain((!is_hybrid).then(|| MOUNTS.into()))
}

fn cgroups_of_all() -> impl Iterator<Item = String> {
    super::processes().map(super::cgroups_of)
}

impl Cgroup {
    /// Takes a path as `/proc/PID/cgroup` shows it, or the cgroup's folder.
    pub fn at(given: &str) -> Result<Self, Error> {
        let below_mount = mounts().find_map(|mount| Path::new(given).strip_prefix(mount).ok()?.to_str());
        let path = Vec::from_iter(names_in(below_mount.unwrap_or(given))).join("/");
        // In a cgroup namespace, paths begin at a cgroup whose name we cannot know.
        let sees_root = std::fs::read_link("/proc/self/ns/cgroup")
            .is_ok_and(|namespace| namespace == Path::new(HOST_CGROUP_NAMESPACE));
        let names =
            Vec::from_iter(sees_root.then_some("").into_iter().chain(names_in(&path)).map(String::from));
        let cgroup = Self { names, label: format!("cgroup /{path}"), path };
        let exists = mounts().any(|mount| mount.join(&cgroup.path).join("cgroup.procs").exists())
            || cgroups_of_all().any(|cgroups| cgroup.holds(&cgroups));
        match cgroup.names.len() {
            _ if !exists => Err(Error::NoSuchCgroup(given.to_owned())),
            1..=MAX_CGROUP_NAMES => Ok(cgroup),
            _ => Err(Error::UnusableCgroup(given.to_owned())),
        }
    }

    /// That of the running container whose id starts this way.
    pub fn of_container(given: &str) -> Result<Self, Error> {
        // kubectl prints an id after its runtime, as in containerd://ID.
        let wanted = given.trim().rsplit("://").next().unwrap_or_default().to_ascii_lowercase();
        let (mut ids, mut found) = (BTreeSet::new(), None);
        for cgroups in cgroups_of_all().filter(|_| !wanted.is_empty()) {
            for (_, path) in paths(&cgroups) {
                let is_wanted = |name: &&str| container_id(name).is_some_and(|id| id.starts_with(&wanted));
                let Some(name) = names_in(path).find(is_wanted) else { continue };
                let id = &container_id(name).unwrap_or_default()[..12];
                let above = names_in(path).take_while(|above| *above != name);
                let path = Vec::from_iter(above.chain([name])).join("/");
                ids.insert(id.to_owned());
                found = Some(Self { names: vec![name.to_owned()], path, label: format!("container {id}") });
            }
        }
        match found {
            Some(cgroup) if ids.len() == 1 => Ok(cgroup),
            Some(_) => Err(Error::AmbiguousContainer { id: wanted, ids: Vec::from_iter(ids).join(", ") }),
            None => Err(Error::NoSuchContainer(given.to_owned())),
        }
    }

    /// Takes the text of `/proc/PID/cgroup`, and decides as the kernel program does.
    pub(crate) fn holds(&self, cgroups: &str) -> bool {
        paths(cgroups).any(|(_, path)| {
            let names = Vec::from_iter([""].into_iter().chain(names_in(path)));
            names.windows(self.names.len().max(1)).any(|run| run == self.names)
        })
    }

    /// Its folder in the hierarchy that perf events go by.
    pub(crate) fn perf_folder(&self) -> PathBuf {
        let mounts = ["perf_event", "unified"].map(|hierarchy| Path::new(MOUNTS).join(hierarchy));
        mounts.into_iter().find(|mount| mount.exists()).unwrap_or(MOUNTS.into()).join(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_runtime_s_layout_gives_its_container_pod_and_unit() {
        let (id, other) = ("0123456789abcdef".repeat(4), "f".repeat(64));
        let (uid, escaped) = ("2c48913c-b29f-11e7-9350-020968147796", "2c48913c_b29f_11e7_9350_020968147796");
        let slice = format!("kubepods-burstable-pod{escaped}.slice");
        let [docker, cri, crio, podman] =
            ["docker", "cri-containerd", "crio", "libpod"].map(|runtime| format!("{runtime}-{id}.scope"));
        let (conmon, user) =
            (format!("crio-conmon-{id}.scope"), "user.slice/user-1000.slice/user@1000.service");
        let layouts: [(String, [&str; 3]); 13] = [
            (format!("4:cpu,cpuacct:/docker/{id}\n1:name=systemd:/docker/{id}"), [&id, "", ""]),
            (format!("0::/system.slice/{docker}"), [&id, "", &docker]),
            (format!("3:memory:/kubepods/burstable/pod{uid}/{id}\n0::/"), [&id, uid, ""]),
            (format!("0::/kubepods.slice/kubepods-burstable.slice/{slice}/{cri}"), [&id, uid, &cri]),
            (format!("0::/../../{slice}/{crio}/container"), [&id, uid, &crio]),
            (format!("0::/kubepods.slice/{slice}/{conmon}"), ["", uid, &conmon]),
            (
                format!("0::/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
                [&id, uid, "containerd.service"],
            ),
            (format!("0::/{user}/user.slice/{podman}/container"), [&id, "", &podman]),
            (format!("0::/machine.slice/machine-libpod_pod_{other}.slice/{podman}"), [&id, &other, &podman]),
            (format!("0::/system.slice/web.service/libpod-payload-{id}"), [&id, "", "web.service"]),
            (format!("5:pids:/docker/{other}/docker/{id}"), [&id, "", ""]),
            ("2:cpu:/\n1:name=systemd:/system.slice/orders.service".to_owned(), ["", "", "orders.service"]),
            ("0::/tripod/podium".to_owned(), ["", "", ""]),
        ];
        for (cgroups, expected) in layouts {
            let Membership { container, pod_uid, unit, .. } = Membership::parse(&cgroups);
            assert_eq!([container, pod_uid, unit], expected, "{cgroups}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cgroup_holds_exactly_the_paths_below_it(wanted in "(/[ab]){1,3}", path in "(/[ab]){0,5}") {
            let cgroup = Cgroup { names: wanted.split('/').map(String::from).collect(), path: String::new(), label: String::new() };
            prop_assert_eq!(cgroup.holds(&format!("1:cpu:/\n0::{path}")), path.starts_with(&wanted));
        }
    }
}
