//! A service traced with `tracing`. `/health` is an ordinary trace, `/ask` is a run, and `/feedback` keeps
//! a run that a customer complains about, even if it was sampled out.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use opentelemetry_sdk::trace::SdkTracerProvider;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use runtail::{Agent, Flag, Flagged, Handle, Run, Runtail, TraceId};
use runtail_ecosystem::{chat_request, model, subscriber};
use runtail_providers::RecordLayer;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::Instrument;

#[derive(Clone)]
struct App {
    runtail: Handle,
    agent: Agent,
    http: ClientWithMiddleware,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    tracing::subscriber::set_global_default(subscriber(&provider))?;

    let routes = Router::new()
        .route("/health", get(async || "ok"))
        .route("/ask", post(ask))
        .route("/feedback", post(feedback))
        .route_layer(middleware::from_fn(trace))
        .with_state(App {
            runtail: runtail.handle(),
            agent: runtail.agent(&provider, "support"),
            http: ClientBuilder::new(reqwest::Client::new())
                .with(RecordLayer::new())
                .build(),
        });
    let address = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, routes)
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?;
    Ok(runtail.shutdown()?)
}

async fn trace(request: Request, next: Next) -> Response {
    let name = format!("{} {}", request.method(), request.uri().path());
    let span = tracing::info_span!("request", otel.name = name, otel.kind = "server");
    next.run(request).instrument(span).await
}

async fn ask(State(app): State<App>, question: String) -> Result<Json<Value>, StatusCode> {
    let task = |run: Run| async move {
        let body = json!({"model": model(), "messages": [{"role": "user", "content": question}]});
        let response = chat_request(&app.http).json(&body).send().await?;
        let reply: Value = response.error_for_status()?.json().await?;
        let answer = &reply["choices"][0]["message"]["content"];
        // The client sends this id back with its feedback.
        anyhow::Ok(json!({"answer": answer, "trace_id": run.trace_id().to_string()}))
    };
    app.agent
        .run(task)
        .await
        .map(Json)
        .map_err(|_| StatusCode::BAD_GATEWAY)
}

#[derive(Deserialize)]
struct Feedback {
    trace_id: String,
    comment: String,
}

async fn feedback(State(app): State<App>, Json(feedback): Json<Feedback>) -> StatusCode {
    let Ok(trace_id) = TraceId::from_hex(&feedback.trace_id) else {
        return StatusCode::BAD_REQUEST;
    };
    let flag = Flag::new("thumbs_down").with_comment(feedback.comment);
    match app.runtail.flag(trace_id, flag).await {
        Flagged::Unknown => StatusCode::NOT_FOUND,
        _ => StatusCode::ACCEPTED,
    }
}
