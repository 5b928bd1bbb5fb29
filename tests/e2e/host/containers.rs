//! Targets, and the recorder itself, in real containers.

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::SCENARIOS;
use clrscope_testkit::workspace;

use super::*;

/// `split`, from `/app` in a file system of its own, with `Sixty` renamed. Two such have one path, inode and size.
fn renamed_split(name: &str) -> Command {
    let mut command = Part::Runtime(9).get().unwrap().exec("/app/Scenarios.dll".as_ref());
    let copy = format!(
        r#"cp "$0"/Scenarios.* /app && LC_ALL=C sed -i s/Sixty/{name}/ /app/Scenarios.dll && exec "$@""#
    );
    wrapped(&["sh", "-c", &copy, SCENARIOS.parent().unwrap().to_str().unwrap()], command.arg("split"))
}

fn sockets(pid: u32) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    descriptors
        .filter(|entry| {
            std::fs::read_link(entry.path()).is_ok_and(|link| link.to_string_lossy().starts_with("socket:"))
        })
        .count()
}

#[test]
fn one_recorder_names_every_container_across_namespaces_and_groups_them() {
    let (sandbox, outsider) = (Sandbox::create(), Target::start(&mut scenario(8, "libc")));
    let own_app = |config: &mut Value| {
        push(&mut config["mounts"], json!({ "type": "tmpfs", "source": "tmpfs", "destination": "/app" }))
    };
    let docker = sandbox.run(&format!("docker/{}", container_id('a')), &scenario(8, "split"), |config| {
        as_user(config, 1654);
        config["mounts"][2]["options"] = json!(["ro"]);
    });
    let in_clock = wrapped(
        &["unshare", "--time", "--monotonic", "90000", "--boottime", "90000"],
        &renamed_split("First"),
    );
    let first = sandbox.run(&in_pod('b'), &in_clock, |config| {
        own_app(config);
        config["process"]["capabilities"] = Value::from_iter(
            ["bounding", "effective", "permitted"].map(|set| (set, json!(["CAP_SYS_ADMIN", "CAP_SYS_TIME"]))),
        );
    });
    let snapshot = Snapshot::new(CLRSCOPE);
    let mut command = CLRSCOPE.command(&["record", "--cgroup", &sandbox.path, "-o"]);
    // The kubelet's folder is looked for in the root of pid 1.
    let logs = format!(
        r#"mount -t tmpfs none /proc/1 && mkdir -p /proc/1/root/var/log/pods/shop_orders-7d9f_{POD_UID} && exec "$@""#
    );
    let sockets_before = sockets(first.target.pid());
    let recorder = Recorder::start(
        wrapped(&["unshare", "--mount", "sh", "-c", &logs, "sh"], command.arg(snapshot.path())),
        snapshot,
    );

    let podman = sandbox.run(
        &format!("web.service/libpod-payload-{}", container_id('c')),
        &renamed_split("Other"),
        |config| {
            own_app(config);
            push(&mut config["linux"]["namespaces"], json!({ "type": "user" }));
            for map in ["uidMappings", "gidMappings"] {
                config["linux"][map] = json!([{ "containerID": 0, "hostID": 100_000, "size": 65_536 }]);
            }
        },
    );
    [&docker, &first, &podman].iter().for_each(|container| container.target.wait_for_cpu(millis(500)));
    assert_eq!(sockets(first.target.pid()), sockets_before, "a session was opened");
    let snapshot = recorder.interrupt();

    let report = snapshot.json(&[]);
    assert_eq!(of_processes(&report, "container"), ["aaaaaaaaaaaa", "bbbbbbbbbbbb", "cccccccccccc"]);
    assert_eq!(of_processes(&report, "pod"), ["", "", "shop/orders-7d9f"]);
    assert!(!of_processes(&report, "pid").contains(&outsider.pid().to_string()));
    snapshot.assert_clean();
    assert_split(&snapshot.stacks(&["--container", &container_id('a')]), 6.0);
    for (filter, own, other) in [
        (["--pod", "orders-*"], "Split.First", "Split.Other"),
        (["--pod", POD_UID], "Split.First", "Split.Sixty"),
        (["--unit", "web"], "Split.Other", "Split.First"),
    ] {
        snapshot.stacks(&filter).assert_has(own, 40.0);
        assert_eq!(snapshot.stacks(&filter).time(other), 0.0);
    }
    let totals =
        report["groups"]["container"].as_array().unwrap().iter().map(|group| number(&group["total"]));
    assert!((totals.sum::<f64>() / number(&report["total"]) - 1.0).abs() < 1e-6);
    assert!(snapshot.output(&["report", "--by", "unit"]).contains("  web.service\n"));
    crate::viewer::run_in_node("host.check.js", &[("HOST", &snapshot.path())]);

    for backend in ["ebpf", "perf"] {
        let recorder = CLRSCOPE.start(&["--container", "AAAAaaaa", "--backend", backend]);
        docker.target.wait_for_cpu(millis(500));
        let snapshot = recorder.interrupt();
        assert_eq!(of_processes(&snapshot.json(&[]), "pid"), [docker.target.pid().to_string()]);
        assert_split(&snapshot.stacks(&[]), 6.0);
    }
}

/// The capabilities that a file in `deploy/` grants.
fn granted(file: &str, marker: &str) -> Vec<String> {
    let text = std::fs::read_to_string(workspace().join("deploy").join(file)).unwrap();
    let list = text.lines().find_map(|line| line.trim().strip_prefix(marker)).unwrap();
    let names = list.split([' ', ',', '[', ']']).filter(|name| !name.is_empty());
    names.map(|name| format!("CAP_{}", name.trim_start_matches("CAP_"))).collect()
}

#[test]
fn a_sidecar_that_is_not_root_needs_only_the_shipped_capabilities_and_doctor_names_each() {
    let (sandbox, needed) = (Sandbox::create(), granted("clrscope-agent.service", "AmbientCapabilities="));
    assert_eq!(granted("daemonset.yaml", "add:"), needed);
    let app = sandbox.run(&in_pod('d'), scenario(10, "syscalls").env("TMPDIR", "/scratch"), |config| {
        as_user(config, 1654);
        config["mounts"][2]["destination"] = json!("/scratch");
    });
    let sidecar = |arguments: &[&str], capabilities: &[String]| {
        sandbox.bundle("sidecar", &CLRSCOPE.command(arguments), |config| {
            as_user(config, 1000);
            config["linux"]["namespaces"][0]["path"] = json!(format!("/proc/{}/ns/pid", app.target.pid()));
            push(&mut config["linux"]["namespaces"], json!({ "type": "cgroup" }));
            push(
                &mut config["mounts"],
                json!({ "type": "sysfs", "source": "sysfs", "destination": "/sys", "options": ["ro"] }),
            );
            let sets = ["bounding", "effective", "permitted", "inheritable", "ambient"];
            config["process"]["capabilities"] = Value::from_iter(sets.map(|set| (set, json!(capabilities))));
        })
    };
    let record = |arguments: &[&str], capabilities: &[String]| {
        let (snapshot, bundle) = (
            Snapshot::new(CLRSCOPE),
            sidecar(&[&["record", "-d", "1s", "-o", "-"], arguments].concat(), capabilities),
        );
        let output = bundle.command().output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        std::fs::write(snapshot.path(), output.stdout).unwrap();
        snapshot
    };
    let without =
        |name: &str| Vec::from_iter(needed.iter().filter(|capability| *capability != name).cloned());

    let snapshot = record(&["-a"], &without("CAP_DAC_OVERRIDE"));
    snapshot.assert_clean();
    snapshot.stacks(&[]).assert_has("Split.SystemCalls;*;vfs_read [kernel]", 5.0);
    assert_eq!(
        (of_processes(&snapshot.json(&[]), "pid"), of_processes(&snapshot.json(&[]), "pod")),
        (vec!["1".into()], vec![POD_UID.into()])
    );
    let timeline = record(&["-p", "Scenarios", "--mode", "timeline"], &needed).json(&[]);
    assert_eq!(
        timeline["timeline"]["events"]["gc"]["accuracy"], "exact",
        "{}",
        timeline["timeline"]["events"]
    );
    let blind = record(&["-a"], &without("CAP_SYS_PTRACE")).json(&[]);
    assert_eq!(blind["quality"]["lost"]["unreadable"], 1);

    let missing = |capabilities: &[String]| {
        let text =
            String::from_utf8(sidecar(&["doctor"], capabilities).command().output().unwrap().stdout).unwrap();
        Vec::from_iter(
            text.lines()
                .filter_map(|line| line.split_whitespace().nth(1).filter(|name| name.starts_with("CAP_")))
                .map(String::from),
        )
    };
    assert_eq!(
        (missing(&[]), missing(&needed), missing(&without("CAP_PERFMON"))),
        (needed.clone(), vec![], vec!["CAP_PERFMON".into()])
    );
}

#[test]
fn a_recorder_with_a_clock_of_its_own_keeps_every_sample_and_event() {
    let (mut target, snapshot) =
        (Target::start(&mut clrscope_testkit::programs::timeline(10)), Snapshot::new(CLRSCOPE));
    let mut command =
        CLRSCOPE.command(&["record", "--mode", "timeline", "-p", &target.pid().to_string(), "-o"]);
    let in_clock = wrapped(&["unshare", "--time", "--monotonic", "90000"], command.arg(snapshot.path()));
    let recorder = Recorder::start(in_clock, snapshot);
    target.step("exceptions");
    let report = recorder.interrupt().json(&["--list", "exceptions"]);
    let last = report["list"].as_array().unwrap().last().unwrap();
    assert!(
        number(&report["total"]) > 0.0
            && (0.001..number(&report["duration"])).contains(&number(&last["start"])),
        "{last}"
    );
}

#[test]
fn a_container_or_cgroup_that_is_not_there_is_refused() {
    let sandbox = Sandbox::create();
    let _twins = ['1', '2'].map(|digit| {
        Target::start(&mut sandbox.enter(
            &format!("docker/e{}", &container_id(digit)[1..]),
            Command::new("sh").args(["-c", "echo ready; read line"]),
        ))
    });
    for (arguments, expected) in [
        (["--container", "orders"], "no running container has an id that starts with 'orders'"),
        (["--container", "e"], "several containers: e11111111111, e22222222222"),
        (["--cgroup", "/no/such.service"], "there is no cgroup '/no/such.service'"),
    ] {
        let output = CLRSCOPE.command(&["record", "-d", "1s"]).args(arguments).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
    }
}
