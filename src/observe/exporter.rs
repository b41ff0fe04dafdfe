//! Serves `/metrics` over HTTP.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    metrics::Metrics,
    socket::{ACCEPT_PAUSE, MainLoop},
};

/// Whoever can reach the port must not be able to use up the agent's descriptors.
const MAX_CLIENTS: usize = 16;
const DEADLINE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Binds the address, and returns a future that serves for ever.
pub(crate) async fn export(
    address: SocketAddr,
    metrics: Metrics,
    main_loop: MainLoop,
) -> Result<impl Future<Output = ()>> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ([vpnagent] metrics_listen)"))?;
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    Ok(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let metrics = metrics.clone();
            let main_loop = main_loop.clone();
            tokio::spawn(async move {
                let service =
                    service_fn(|request| respond(request.uri().path() == "/metrics", &metrics, &main_loop));
                let _ = timeout(
                    DEADLINE,
                    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service),
                )
                .await;
                drop(permit);
            });
        }
    })
}

async fn respond(
    is_metrics: bool,
    metrics: &Metrics,
    main_loop: &MainLoop,
) -> Result<Response<String>, Infallible> {
    let mut response = Response::new(String::new());
    if !is_metrics {
        *response.status_mut() = StatusCode::NOT_FOUND;
    } else if let Some(overview) = main_loop.overview().await {
        *response.body_mut() = metrics.encode_overview(&overview, jiff::Timestamp::now());
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(OPEN_METRICS));
    } else {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(response)
}
