//! The viewer's HTTP server. Only a page that knows its secret address, and came from it, gets answers.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, Query as Pairs, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use clrscope_collector::Stopper;
use serde_json::Value;

use super::{Opened, Site, api};

const PAGE: &str = include_str!("../../../viewer/src/index.html");
const SCRIPT: &str = include_str!(concat!(env!("OUT_DIR"), "/main.js"));
const STYLES: &str = include_str!(concat!(env!("OUT_DIR"), "/main.css"));
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Any port will do, so that an SSH tunnel works. A name that was pointed at loopback will not.
fn is_own(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else { return false };
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    matches!(name, "127.0.0.1" | "localhost" | "[::1]")
        && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

async fn guard(request: Request, next: Next) -> Response {
    if !is_own(request.headers()) {
        return (StatusCode::FORBIDDEN, "The viewer answers only its own page, on localhost.\n")
            .into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend(
        HEADERS.map(|(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value))),
    );
    response
}

/// Works out an answer on a thread that may block.
async fn respond(work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(move || work().map(|value| value.to_string())).await {
        Ok(Ok(json)) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, format!("{error:#}")).into_response(),
        Err(_) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "clrscope failed on this question; its terminal has the details",
        )
            .into_response(),
    }
}

type Parameters = Vec<(String, String)>;

fn answer(opened: &Opened, question: &str, pairs: Parameters) -> Result<Value> {
    opened.with_dependent(|_, viewed| api::answer(viewed, question, pairs))
}

async fn ask(
    State(site): State<Arc<Site>>,
    Path(question): Path<String>,
    Pairs(pairs): Pairs<Parameters>,
) -> Response {
    respond(move || match &*site {
        Site::Snapshots(opened) => answer(opened, &question, pairs),
        Site::Home(home) => home.answer(&question),
    })
    .await
}

async fn ask_of_file(
    State(site): State<Arc<Site>>,
    Path((file, question)): Path<(String, String)>,
    Pairs(pairs): Pairs<Parameters>,
) -> Response {
    respond(move || answer(&*site.home()?.open(&file)?, &question, pairs)).await
}

async fn order(
    State(site): State<Arc<Site>>,
    Path(order): Path<String>,
    Pairs(pairs): Pairs<Parameters>,
) -> Response {
    respond(move || site.home()?.obey(&order, &pairs)).await
}

pub fn serve(
    listener: TcpListener,
    secret: String,
    site: Arc<Site>,
    stopper: &Stopper,
) -> std::io::Result<()> {
    let file = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let page = |router: Router<_>, base: &str| {
        router
            .route(&format!("/{secret}/{base}"), file("text/html; charset=utf-8", PAGE))
            .route(&format!("/{secret}/{base}main.js"), file("text/javascript; charset=utf-8", SCRIPT))
            .route(&format!("/{secret}/{base}main.css"), file("text/css; charset=utf-8", STYLES))
    };
    let router = ["", "snapshots/{file}/"]
        .into_iter()
        .fold(Router::new(), page)
        .route(&format!("/{secret}/api/{{question}}"), get(ask).post(order))
        .route(&format!("/{secret}/snapshots/{{file}}/api/{{question}}"), get(ask_of_file))
        .with_state(site)
        .fallback((StatusCode::NOT_FOUND, "Use the whole address that `clrscope view` printed.\n"))
        .layer(middleware::from_fn(guard));
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        tokio::select! {
            result = axum::serve(tokio::net::TcpListener::from_std(listener)?, router) => result,
            () = stopper.stopped() => Ok(()),
        }
    });
    runtime.shutdown_background();
    result
}
