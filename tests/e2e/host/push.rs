//! Pushing, to a loopback receiver that decodes with each protocol's own published Rust types.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use prost::Message;
use pyroscope::encode::r#gen::{google, push::PushRequest};
use rustls::pki_types::pem::PemObject;

use super::*;

type Labels = BTreeMap<String, String>;

/// The head, in lower case, and the body of a request.
fn receive(stream: &mut (impl Read + Write), answer: &str) -> std::io::Result<(String, Vec<u8>)> {
    let (mut reader, mut head) = (BufReader::new(&mut *stream), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let head = head.to_lowercase();
    let mut body =
        vec![
            0;
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)
        ];
    reader.read_exact(&mut body)?;
    write!(stream, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
    stream.flush().map(|()| (head, body))
}

/// Returns its port, and each request that it gets. `answer` takes the request's number.
fn serve(
    tls: Option<Arc<rustls::ServerConfig>>,
    answer: fn(usize) -> &'static str,
) -> (u16, mpsc::Receiver<(String, Vec<u8>)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut received =
            listener.incoming().flatten().enumerate().filter_map(|(number, mut stream)| match &tls {
                Some(tls) => receive(
                    &mut rustls::StreamOwned::new(
                        rustls::ServerConnection::new(tls.clone()).unwrap(),
                        stream,
                    ),
                    answer(number),
                )
                .ok(),
                None => receive(&mut stream, answer(number)).ok(),
            });
        received.try_for_each(|request| sender.send(request))
    });
    (port, requests)
}

fn tls_for_localhost(folder: &std::path::Path) -> Arc<rustls::ServerConfig> {
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    run(Command::new("openssl").args(options.split_whitespace()).current_dir(folder)).unwrap();
    let (certificate, key) =
        (PemObject::from_pem_file(folder.join("cert.pem")), PemObject::from_pem_file(folder.join("key.pem")));
    Arc::new(
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap())
            .unwrap(),
    )
}

fn path<'a>(leaf_first: impl DoubleEndedIterator<Item = &'a String>) -> String {
    format!(";{};", Vec::from_iter(leaf_first.rev().cloned()).join(";"))
}

fn from_pyroscope(body: &[u8]) -> Vec<(Labels, Stacks)> {
    let series = PushRequest::decode(body).unwrap().series.into_iter().map(|series| {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&series.samples[0].raw_profile[..]).read_to_end(&mut plain).unwrap();
        let profile = google::Profile::decode(&plain[..]).unwrap();
        let text = |index: i64| &profile.string_table[index as usize];
        for kind in [profile.sample_type[0], profile.period_type.unwrap()] {
            assert_eq!([text(kind.r#type), text(kind.unit)], ["cpu", "nanoseconds"]);
        }
        assert!(
            profile.time_nanos > 0
                && profile.duration_nanos > 0
                && series.labels.is_sorted_by_key(|label| &label.name)
        );
        let name = |id: &u64| {
            let function =
                profile.location.iter().find(|location| location.id == *id).unwrap().line[0].function_id;
            text(profile.function.iter().find(|known| known.id == function).unwrap().name)
        };
        let stacks = profile
            .sample
            .iter()
            .map(|sample| (path(sample.location_id.iter().map(name)), sample.value[0] as f64 / 1e3));
        (series.labels.into_iter().map(|label| (label.name, label.value)).collect(), Stacks(stacks.collect()))
    });
    series.collect()
}

fn from_otlp(body: &[u8]) -> Vec<(Labels, Stacks)> {
    let request = ExportProfilesServiceRequest::decode(body).unwrap();
    let tables = request.dictionary.unwrap();
    let firsts = [
        tables.mapping_table[0].encoded_len(),
        tables.location_table[0].encoded_len(),
        tables.function_table[0].encoded_len(),
    ];
    assert_eq!(
        (firsts, tables.attribute_table[0].encoded_len(), tables.stack_table[0].encoded_len()),
        ([0; 3], 0, 0)
    );
    assert!(tables.string_table[0].is_empty() && tables.link_table.len() == 1);
    let text = |index: i32| &tables.string_table[index as usize];
    let name = |&row: &i32| {
        text(
            tables.function_table[tables.location_table[row as usize].lines[0].function_index as usize]
                .name_strindex,
        )
    };
    let resources = request.resource_profiles.into_iter().map(|resource| {
        let profile = &resource.scope_profiles[0].profiles[0];
        let kinds = [profile.sample_type, profile.period_type].map(|kind| {
            kind.map(|kind| format!("{} {}", text(kind.type_strindex), text(kind.unit_strindex))).unwrap()
        });
        assert!(
            kinds == ["samples count", "cpu nanoseconds"]
                && profile.time_unix_nano > 0
                && profile.duration_nano > 0
        );
        let stacks = profile.samples.iter().map(|sample| {
            let locations = &tables.stack_table[sample.stack_index as usize].location_indices;
            (path(locations.iter().map(name)), (sample.values[0] * profile.period) as f64 / 1e3)
        });
        let labels = resource.resource.unwrap().attributes.into_iter().map(|attribute| {
            match attribute.value.unwrap().value {
                Some(any_value::Value::StringValue(value)) => (attribute.key, value),
                other => panic!("{other:?}"),
            }
        });
        (labels.collect(), Stacks(stacks.collect()))
    });
    resources.collect()
}

#[test]
fn both_protocols_carry_all_that_the_folder_has_with_labels_tls_and_headers() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let file = |name: &str| archive.folder.path().join(name).to_str().unwrap().to_owned();
    std::fs::write(
        file("headers"),
        "\u{feff}# The tenant\r\nX-Scope-OrgID: shop\r\n\r\nauthorization:  Bearer secret \r\n",
    )
    .unwrap();
    let busy_twice = |number| if number < 2 { "503 Busy\r\nRetry-After: 0" } else { "200 OK" };
    let ((secure_port, pyroscope), (plain_port, otlp)) =
        (serve(Some(tls_for_localhost(archive.folder.path())), |_| "200 OK"), serve(None, busy_twice));
    let pod = sandbox.run(&in_pod('a'), &scenario(8, "split"), |_| {});
    let _unit = Target::start(&mut sandbox.enter("billing.service", &scenario(10, "frameless")));
    let options = format!(
        "--rotate 1s -F 499 --label env=test --ca-file {} --pyroscope https://127.0.0.1:{secure_port}/ --pyroscope-headers {} --otlp http://127.0.0.1:{plain_port}",
        file("cert.pem"),
        file("headers")
    );
    let agent = Agent::start(Agent::command(
        CLRSCOPE,
        &sandbox,
        &archive.path(),
        &Vec::from_iter(options.split(' ')),
    ));
    pod.target.wait_for_cpu(millis(2200));
    assert_eq!(agent.metric(r#"clrscope_pushes_total{destination="otlp",outcome="retried"}"#), 2.0);
    agent.stop();

    let (pyroscope, otlp) = (Vec::from_iter(pyroscope.try_iter()), Vec::from_iter(otlp.try_iter().skip(2)));
    let has = |head: &str, lines: &[&str]| lines.iter().all(|line| head.lines().any(|own| own == *line));
    let secret = "authorization: bearer secret";
    assert!(has(
        &pyroscope[0].0,
        &[
            "post /push.v1.pusherservice/push http/1.1",
            "content-type: application/proto",
            "x-scope-orgid: shop",
            secret
        ]
    ));
    assert!(
        has(&otlp[0].0, &["post /v1development/profiles http/1.1", "content-type: application/x-protobuf"])
            && !has(&otlp[0].0, &[secret])
    );
    let pyroscope = Vec::from_iter(pyroscope.iter().flat_map(|(_, body)| from_pyroscope(body)));
    let otlp = Vec::from_iter(otlp.iter().flat_map(|(_, body)| from_otlp(body)));
    assert!(pyroscope.iter().all(|(labels, _)| labels["__name__"] == "process_cpu"));
    let names = [
        ["service_name", "container_id", "pod_uid", "systemd_unit"],
        ["service.name", "container.id", "k8s.pod.uid", "systemd.unit"],
    ];
    for (profiles, [service, container, pod, unit]) in [pyroscope, otlp].iter().zip(names) {
        assert!(profiles.iter().all(|(labels, _)| labels[service] == "Scenarios" && labels["env"] == "test"));
        let with = |name: &str, value: &str| {
            let matching =
                profiles.iter().filter(|(labels, _)| labels.get(name).is_some_and(|own| own == value));
            Stacks(matching.flat_map(|(_, stacks)| stacks.0.clone()).collect())
        };
        assert_split(&with(container, &container_id('a')), 5.0);
        with(unit, "billing.service").assert_has("Program.Main;Shapes.Frameless", 80.0);
        assert!(
            (with(pod, POD_UID).total() / archive.stacks(&["--pod", POD_UID]).total() - 1.0).abs() < 1e-3
        );
    }
}

#[test]
fn retries_and_the_queue_are_bounded_and_an_unknown_certificate_gets_nothing() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let _target = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let (secure_port, untrusted) = serve(Some(tls_for_localhost(archive.folder.path())), |_| "200 OK");
    let (plain_port, busy) =
        serve(None, |number| if number < 8 { "429 Slow down\r\nRetry-After: 0" } else { "400 Bad" });
    let [secure, plain] =
        [format!("https://127.0.0.1:{secure_port}"), format!("http://127.0.0.1:{plain_port}")];
    let agent = Agent::start(Agent::command(
        CLRSCOPE,
        &sandbox,
        &archive.path(),
        &["--rotate", "1s", "--pyroscope", &secure, "--otlp", &plain],
    ));
    agent.wait_for_more(r#"clrscope_pushes_total{destination="pyroscope",outcome="dropped"}"#, 1.0);
    let [retried, failed] = ["retried", "failed"].map(|outcome| {
        agent.metric(&format!(r#"clrscope_pushes_total{{destination="otlp",outcome="{outcome}"}}"#))
    });
    let bodies = Vec::from_iter(busy.try_iter().map(|(_, body)| body));
    assert!(retried == 7.0 && failed >= 9.0 && bodies[7] == bodies[0] && bodies[8] != bodies[0]);
    assert!(untrusted.try_recv().is_err() && agent.metric(SAVED) >= 11.0);
    let messages = agent.stop();
    assert!(messages.contains("certificate") && messages.contains("it answered 429"), "{messages}");
}

#[test]
fn settings_that_would_leak_a_secret_or_are_malformed_are_refused() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    std::fs::write(archive.folder.path().join("good"), "Authorization: Bearer secret\n").unwrap();
    std::fs::write(archive.folder.path().join("bad"), "\nBearer secret\n").unwrap();
    for (options, expected) in [
        ("--otlp http://collector.invalid --otlp-headers good", "in the clear"),
        ("--otlp http://localhost:1 --otlp-headers bad", "line 2 of bad is not a header"),
        ("--pyroscope https://user:secret@localhost:1", "every user can see the password"),
        ("--pyroscope localhost:4040", "needs the server's address"),
        ("--otlp https://localhost:1 --ca-file good", "holds no certificate"),
        ("--max-age 7", "give it a unit"),
        ("--label 1=2", "expected NAME=VALUE"),
    ] {
        let mut command =
            Agent::command(CLRSCOPE, &sandbox, &archive.path(), &Vec::from_iter(options.split(' ')));
        let output = command.current_dir(&archive.folder).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(expected) && !message.contains("secret"),
            "{message}"
        );
    }
}
