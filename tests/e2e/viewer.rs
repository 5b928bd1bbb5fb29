//! The viewer's server, and the tests in `viewer/test`, which run in headless Chromium.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use clrscope_testkit::{run, workspace};

use crate::*;

/// Runs one file of `viewer/test`, with these variables.
pub fn run_in_node(file: &str, variables: &[(&str, &dyn AsRef<std::ffi::OsStr>)]) {
    let mut node = Command::new("node");
    node.args(["--test", &format!("test/{file}")]).current_dir(workspace().join("viewer"));
    run(node
        .env("CLRSCOPE", CLRSCOPE.program)
        .envs(variables.iter().map(|(name, value)| (name, value.as_ref()))))
    .unwrap();
}

#[test]
fn the_main_flows_work_in_a_browser_and_other_tools_read_the_exports() {
    let mut tests = Command::new("npm");
    tests.arg("test").current_dir(workspace().join("viewer")).env("CLRSCOPE", CLRSCOPE.program);
    run(tests.env("SLOW", ORDERS.0.path()).env("FIXED", ORDERS.1.path())).unwrap();
}

#[test]
fn only_its_own_page_at_its_secret_address_gets_answers() {
    let snapshot = Snapshot::new(CLRSCOPE);
    std::fs::write(snapshot.path(), "A.Main;A.Work 1").unwrap();
    let mut viewer = snapshot.command(&["view", "--no-open"]).stdout(Stdio::piped()).spawn().unwrap();
    let address = BufReader::new(viewer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (host, secret) = address.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let status = |path: &str, headers: &str| {
        let (mut stream, mut reply) = (std::net::TcpStream::connect(host).unwrap(), String::new());
        write!(stream, "GET /{path} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply[9..12].to_owned()
    };
    let (own, about) = (format!("Host: {host}"), format!("{secret}api/about"));
    let statuses = [
        status(&about, &own),
        status(secret, &format!("{own}\r\nOrigin: http://{host}")),
        status(&format!("{secret}api/tracks?start=NaN&end=-1&columns=0&first=99"), "Host: localhost:1"),
        status(&format!("{secret}api/tree?from=soon"), &own),
        status(&about, "Host: example.com"),
        status(&about, &format!("{own}\r\nOrigin: http://example.com")),
        status("api/about", &own),
        status("", &own),
    ];
    clrscope_testkit::target::send(&viewer, nix::sys::signal::Signal::SIGINT);
    assert!(viewer.wait().unwrap().success() && host.starts_with("127.0.0.1:") && secret.len() > 32);
    assert_eq!(statuses, ["200", "200", "200", "400", "403", "403", "404", "404"]);
}
