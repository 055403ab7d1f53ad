//! An application whose every answer is given by the test.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lease_testkit::servers::{Port, Scratch};
use lease_testkit::soon;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::sidecar::Sidecar;

pub(crate) struct App {
    port: Port,
    /// What `/dapr/config` answers. With none, it answers 503.
    pub(crate) config: Arc<Mutex<Option<Value>>>,
    pub(crate) requests: mpsc::UnboundedReceiver<Incoming>,
}

/// A request that the application has not answered yet.
#[derive(Debug)]
pub(crate) struct Incoming {
    /// The verb and the target, in which `~` stands for `/actors/Cart/`.
    pub(crate) line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) reply: oneshot::Sender<Response>,
}

impl Incoming {
    pub(crate) fn answer(self, response: impl IntoResponse) {
        let _ = self.reply.send(response.into_response());
    }

    pub(crate) fn fail(self) {
        self.answer((StatusCode::INTERNAL_SERVER_ERROR, "on purpose"));
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl App {
    /// Starts an application with the type `Cart`, and these settings.
    pub(crate) async fn start(mut settings: Value) -> Self {
        settings["entities"] = json!(["Cart"]);
        let config = Arc::new(Mutex::new(Some(settings)));
        let shown = Arc::clone(&config);
        let show_config = async move || {
            shown.lock().as_ref().map(Value::to_string).ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        let (sender, requests) = mpsc::unbounded_channel();
        let pass_on = async move |verb: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let line = format!("{verb} {uri}").replacen("/actors/Cart/", "~", 1);
            let (reply, answer) = oneshot::channel();
            let _ = sender.send(Incoming { line, headers, body, reply });
            answer.await.unwrap_or_default()
        };
        let routes = Router::new().route("/dapr/config", get(show_config)).fallback(pass_on);
        let port = Port::reserve();
        let listener = TcpListener::bind(port.address()).await.unwrap();
        tokio::spawn(
            axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).into_future(),
        );
        Self { port, config, requests }
    }

    /// Starts an application, and its sidecar in a cluster of its own.
    pub(crate) async fn with_sidecar(settings: Value, flags: &[&str]) -> (Self, Sidecar) {
        let app = Self::start(settings).await;
        let sidecar = Sidecar::start(&Arc::new(Scratch::new()), app.address(), flags).await;
        (app, sidecar)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Takes the next request, which must be this one.
    pub(crate) async fn expect(&mut self, line: &str) -> Incoming {
        let request = soon(line, self.requests.recv()).await.unwrap();
        assert_eq!(request.line, line);
        request
    }

    /// Takes the deactivation with which each activation begins, and then this request.
    pub(crate) async fn expect_first(&mut self, line: &str) -> Incoming {
        let id = line.split(['~', '/']).nth(1).unwrap();
        self.expect(&format!("DELETE ~{id}")).await.fail();
        self.expect(line).await
    }

    /// Activates the actor `a`.
    pub(crate) async fn activate(&mut self, sidecar: &Sidecar) {
        let call = sidecar.begin("PUT ~a/method/m", "");
        self.expect_first("PUT ~a/method/m").await.answer(());
        call.await.unwrap().assert(200, "");
    }

    pub(crate) async fn expect_nothing(&mut self) {
        if let Ok(request) = timeout(Duration::from_millis(500), self.requests.recv()).await {
            panic!("the application was sent {request:?}");
        }
    }
}
