//! Serves `/metrics` over HTTP.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::{Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    task::yield_now,
    time::{sleep, timeout},
};

use super::{main_loop::MainLoop, metrics::Metrics, socket::ACCEPT_PAUSE};
use crate::allocator;

/// Whoever can reach the port must not be able to use up the agent's descriptors, or its memory.
const MAX_IDLE: usize = 128;
const MAX_WAITING: usize = 128;
const MAX_READING: usize = 4;
const DEADLINE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A client goes from room to room. One that enters a full room turns out whoever has been there longest, so no
/// client waits for another that does nothing.
struct Server {
    metrics: Metrics,
    main_loop: MainLoop,
    idle: Room,
    waiting: Room,
    reading: Room,
    /// An answer takes megabytes to make, so one is made at a time.
    making: Semaphore,
}

struct Room {
    capacity: usize,
    seats: Mutex<VecDeque<Weak<Seat>>>,
}

/// A client has its seat until it drops this. It is notified when it must go.
struct Seat(Arc<Notify>);

impl Room {
    fn new(capacity: usize) -> Self {
        Self { capacity, seats: Mutex::default() }
    }

    fn enter(&self, turned_out: &Arc<Notify>) -> Arc<Seat> {
        let (seat, mut seats) = (Arc::new(Seat(turned_out.clone())), self.seats.lock());
        seats.retain(|seat| seat.strong_count() > 0);
        if seats.len() == self.capacity
            && let Some(oldest) = seats.pop_front().and_then(|seat| seat.upgrade())
        {
            oldest.0.notify_one();
        }
        seats.push_back(Arc::downgrade(&seat));
        seat
    }
}

/// Binds the address, and returns a future that serves for ever.
pub(crate) async fn export(
    address: SocketAddr,
    metrics: Metrics,
    main_loop: MainLoop,
) -> Result<impl Future<Output = ()>> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ([vpnagent] metrics_listen)"))?;
    let [idle, waiting, reading] = [MAX_IDLE, MAX_WAITING, MAX_READING].map(Room::new);
    let server = Arc::new(Server { metrics, main_loop, idle, waiting, reading, making: Semaphore::new(1) });
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(timeout(DEADLINE, server.clone().serve(stream)));
                    // A client that has already asked is read before later ones can turn it out.
                    yield_now().await;
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    })
}

impl Server {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let turned_out = Arc::new(Notify::new());
        let seat = Mutex::new(self.idle.enter(&turned_out));
        let has_garbage = AtomicBool::new(false);
        let answer = async |is_metrics: bool| {
            *seat.lock() = self.waiting.enter(&turned_out);
            let response = self.respond(is_metrics).await;
            has_garbage.store(is_metrics, Ordering::Relaxed);
            *seat.lock() = self.reading.enter(&turned_out);
            Ok::<_, Infallible>(response)
        };
        let service = service_fn(|request| answer(request.uri().path() == "/metrics"));
        let mut http = http1::Builder::new();
        tokio::select! {
            _ = http.keep_alive(false).serve_connection(TokioIo::new(stream), service) => {}
            () = turned_out.notified() => {}
        }
        if has_garbage.load(Ordering::Relaxed) {
            allocator::return_free_pages();
        }
    }

    async fn respond(&self, is_metrics: bool) -> Response<String> {
        let mut response = Response::new(String::new());
        if !is_metrics {
            *response.status_mut() = StatusCode::NOT_FOUND;
            return response;
        }
        let _turn = self.making.acquire().await;
        if let Some(overview) = self.main_loop.overview().await {
            *response.body_mut() = self.metrics.encode_overview(overview, jiff::Timestamp::now());
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(OPEN_METRICS));
        } else {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        response
    }
}
