//! A server that takes profiles, and one attempt to send it some.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clrscope_analysis::{Snapshot, export};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::args::PushArgs;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub struct Protocol {
    /// Also the option that chooses it.
    pub name: &'static str,
    path: &'static str,
    content_type: &'static str,
    pub encode: Encode,
}

type Encode = fn(&Snapshot, &[(String, String)]) -> Option<Vec<u8>>;

pub const PYROSCOPE: Protocol = Protocol {
    name: "pyroscope",
    path: "/push.v1.PusherService/Push",
    content_type: "application/proto",
    encode: export::pyroscope_request,
};
pub const OTLP: Protocol = Protocol {
    name: "otlp",
    path: "/v1development/profiles",
    content_type: "application/x-protobuf",
    encode: export::otlp_request,
};

pub struct Failure {
    pub reason: String,
    pub may_retry: bool,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
}

pub struct Destination {
    pub protocol: Protocol,
    url: Uri,
    headers_file: Option<PathBuf>,
    agent: ureq::Agent,
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)
        .with_context(|| format!("cannot read {}; check its path and permissions", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// An error never quotes the file, which holds secrets.
fn read_headers(path: &Path) -> Result<HeaderMap> {
    let text = read_text(path)?;
    let lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
    };
    lines
        .map(|(number, line)| {
            parse(line).with_context(|| {
                format!("line {number} of {} is not a header. Write it as `Name: value`", path.display())
            })
        })
        .collect()
}

fn roots(ca_file: Option<&Path>) -> Result<RootCerts> {
    let Some(path) = ca_file else { return Ok(RootCerts::PlatformVerifier) };
    let text = read_text(path)?;
    let certificates = Vec::from_iter(ureq::tls::parse_pem(text.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    }));
    ensure!(!certificates.is_empty(), "{} holds no certificate. Give --ca-file a PEM file", path.display());
    Ok(RootCerts::new_with_certs(&certificates))
}

impl Destination {
    pub fn new(protocol: Protocol, url: &str, headers_file: Option<&Path>, args: &PushArgs) -> Result<Self> {
        let (name, base) = (protocol.name, url.trim().trim_end_matches('/').trim_end_matches(protocol.path));
        ensure!(
            !base.contains('@'),
            "every user can see the password in --{name}. Put an Authorization header in a file, and name that with --{name}-headers"
        );
        let url = format!("{base}{}", protocol.path).parse::<Uri>().ok().filter(|url| url.query().is_none());
        let Some(url) = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))) else {
            bail!(
                "--{name} needs the server's address, such as https://profiles.example.com or http://localhost:4040"
            );
        };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let headers = headers_file.map(read_headers).transpose()?.unwrap_or_default();
        // A tenant's name is no secret, and often goes in the clear inside a cluster.
        let is_exposed = url.scheme_str() == Some("http")
            && !is_local
            && headers.keys().any(|name| name != "x-scope-orgid");
        ensure!(
            !is_exposed || args.allow_plain_headers,
            "--{name} would send its headers over the network in the clear. Use https://, or add --allow-plain-headers"
        );
        let mut config = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots(args.ca_file.as_deref())?).build())
            .user_agent(concat!("clrscope/", env!("CARGO_PKG_VERSION")))
            // A redirect could take the headers to another server.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_DEADLINE));
        if is_local {
            config = config.proxy(None);
        }
        Ok(Self {
            protocol,
            url,
            headers_file: headers_file.map(Path::to_owned),
            agent: config.build().into(),
        })
    }

    pub fn send(&self, body: &[u8]) -> Result<(), Failure> {
        let passing = |reason: String| Failure { reason, may_retry: true, retry_after: None };
        // Read each time, so that a token can be replaced.
        let headers = self
            .headers_file
            .as_deref()
            .map(read_headers)
            .transpose()
            .map_err(|error| passing(format!("{error:#}")))?;
        let mut request = self.agent.post(&self.url).content_type(self.protocol.content_type);
        request.headers_mut().into_iter().zip(headers).for_each(|(own, headers)| own.extend(headers));
        let mut response = request.send(body).map_err(|error| passing(error.to_string()))?;
        let answer =
            response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default();
        if response.status().is_success() {
            return Ok(());
        }
        let seconds =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure {
            reason: format!(
                "it answered {} {}",
                response.status(),
                String::from_utf8_lossy(&answer[..answer.len().min(200)]).trim()
            ),
            // OTLP allows no others.
            may_retry: matches!(response.status().as_u16(), 429 | 502..=504),
            retry_after: seconds.map(Duration::from_secs),
        })
    }
}
