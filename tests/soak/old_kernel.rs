//! Every eBPF program on the distribution's own kernel, which for Debian 12 is 6.1.

use std::path::Path;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::guest::Guest;
use clrscope_testkit::programs::CONTROLLED;
use clrscope_testkit::report::{Snapshot, Stacks};

use crate::CLRSCOPE;

const SCRIPT: &str = r#"
uname -r
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableWriteXorExecute=0 DOTNET_TieredCompilation=0
record() { clrscope record -F 199 "$@"; }
step() { echo "$*" >&3; read -r _ <&4; }
begin() { mkfifo /tmp/messages; record "$@" 2> /tmp/messages & exec 5< /tmp/messages; rm /tmp/messages; grep -m1 ^Recording <&5; }
finish() { kill -INT $(pidof clrscope); cat <&5; wait $!; }

record --backend ebpf --mode timeline --use-api -o launch.csnap -- $APP start first:300 sleep:300 stop third:100 start second:300 child:$DLL,sleep:100
mkfifo /tmp/in /tmp/out
mkdir /sys/fs/cgroup/app
$APP < /tmp/in > /tmp/out & pid=$!
exec 3> /tmp/in 4< /tmp/out
echo $pid > /sys/fs/cgroup/app/cgroup.procs
read -r _ <&4

begin --backend ebpf --cgroup /app --mode timeline -o host.csnap
step first:300 sleep:300 child:$DLL,second:300
finish
for backend in ebpf perf; do
    begin --backend $backend -p $pid -o $backend.csnap
    step first:300
    echo 0 > /sys/devices/system/cpu/cpu1/online
    step second:1500
    echo 1 > /sys/devices/system/cpu/cpu1/online
    taskset -p 2 $pid
    step sleep:1500 third:600
    taskset -p 3 $pid
    finish
done
"#;

#[test]
fn every_program_runs_and_a_cpu_may_go_and_come_back() {
    let (guest, runtime) = (Guest::default(), Part::Runtime(8).get().unwrap());
    let dotnet = runtime.root.join("dotnet");
    guest.add_program(Path::new(CLRSCOPE.program));
    guest.add(&[&dotnet, &runtime.root.join("host"), &runtime.folder, CONTROLLED.parent().unwrap()]);
    let out = guest.run(&format!("DLL={}; APP=\"{} $DLL\"{SCRIPT}", CONTROLLED.display(), dotnet.display()));
    let [launch, host, ebpf, perf] = ["launch", "host", "ebpf", "perf"]
        .map(|name| Snapshot::copy_of(CLRSCOPE, out.path().join(format!("{name}.csnap"))));
    // An emulated timer is late often, so these only show that each step has about its time.
    let assert_time = |stacks: &Stacks, frames: &str, expected_ms: f64| {
        let found = stacks.time(frames) / 1e3;
        assert!(
            (0.5 * expected_ms..=2.0 * expected_ms).contains(&found),
            "{found} ms in {frames}\n{}",
            stacks.heaviest(|_| true)
        );
    };
    for (timeline, slept) in [(&launch, 400.0), (&host, 300.0)] {
        let stacks = timeline.stacks(&[]);
        [("Jobs.First", 300.0), ("Jobs.Second", 300.0), ("Jobs.Third", 0.0)]
            .iter()
            .for_each(|(frames, time)| assert_time(&stacks, frames, *time));
        assert_time(&timeline.stacks(&["--state", "sleep"]), "Program.Main;*;Jobs.Sleep", slept);
        assert!(timeline.output(&["report", "--list", "files"]).contains("Controlled.dll"));
    }
    for stacks in [ebpf.stacks(&[]), perf.stacks(&[])] {
        [("Jobs.First", 300.0), ("Jobs.Second", 1500.0), ("Jobs.Third", 600.0)]
            .iter()
            .for_each(|(frames, time)| assert_time(&stacks, frames, *time));
    }
    assert!(ebpf.output(&["report"]).contains("CPU 1 came online"));
}
