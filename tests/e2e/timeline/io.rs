//! File and socket operations.

use super::{on_each_runtime, record, *};

fn sum(rows: &[Value], operation: &str, field: &str) -> f64 {
    rows.iter().filter(|row| row["operation"] == operation).map(|row| number(&row[field])).sum()
}

#[test]
fn file_operations_have_their_path_bytes_time_and_stack() {
    on_each_runtime(|major| {
        let mut target = Target::start(&mut programs::timeline(major));
        let (snapshot, facts) = record_on(CLRSCOPE, &mut target, "files", EBPF);
        let of = |name: &str| {
            list(&snapshot, "files", &["--name", target.folder.path().join(name).to_str().unwrap()])
        };
        let (large, small) = (of("large é.bin"), of("small.bin"));
        assert_eq!(
            [sum(&large, "write", "count"), sum(&large, "write", "bytes"), sum(&large, "read", "bytes")],
            [30.0, 30e6, 30e6]
        );
        assert_eq!([sum(&small, "write", "count"), sum(&small, "write", "bytes")], [100_000.0, 1e6]);
        assert!(small.len() < 10_000, "{} rows", small.len());
        let synced = sum(&large, "sync", "duration") + sum(&small, "sync", "duration");
        assert!(synced > 0.0 && synced <= number(&facts["sync"]));

        let bytes = snapshot.stacks(&["--measure", "file-bytes", "--name", "*.bin"]);
        assert_eq!(
            [bytes.time("Transfers.Files;Transfers.Save"), bytes.time("Transfers.Files;Transfers.Load")],
            [31e6, 30e6]
        );
    });
}

#[test]
fn socket_operations_have_their_peer_bytes_and_stack() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "sockets", &[]);
        let of = |peer: String| list(&snapshot, "sockets", &["--name", &peer]);
        let (sent, received) = (
            of(format!("127.0.0.1:{}", facts["port"])),
            of(format!("127.0.0.1 to our port {}", facts["port"])),
        );
        assert_eq!(
            [sum(&sent, "write", "bytes"), sum(&sent, "connect", "count"), sum(&received, "read", "bytes")],
            [10e6, 1.0, 10e6]
        );
        let bytes = snapshot.stacks(&["--measure", "socket-bytes"]);
        assert_eq!(bytes.total(), 20e6, "our own sessions are left out");
        assert_within(1.0, bytes.time("Transfers.Upload"), 10e6);
    });
}
