//! Drives `peer.py`, which plays Neutron or the Python agent. It ends when its input closes.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::agent::{HOST, patiently};

pub struct Oslo {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Oslo {
    pub fn new(url: &str, options: &Value) -> Self {
        let python = std::env::var("NEUTRON").unwrap_or("/opt/neutron".into()) + "/bin/python";
        let mut child = Command::new(&python)
            .args(["-W", "ignore", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rpc/peer.py")])
            .args([url.replace("agent:pass%2Fw%40rd", "neutron:neutron"), options.to_string()])
            // The queue manager reads its process group's leader, which in a background job may have ended.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect(&python);
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub async fn neutron(url: &str, options: &Value) -> Self {
        let mut oslo = Self::new(url, options);
        oslo.ask(json!(["listen", "ipsec_driver", "controller"])).await;
        oslo
    }

    pub async fn agent(url: &str, options: &Value) -> Self {
        let mut oslo = Self::new(url, options);
        oslo.ask(json!(["listen", topic(), HOST])).await;
        oslo
    }

    pub async fn ask(&mut self, command: Value) -> Value {
        self.child.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).await.unwrap();
        let line = patiently(self.output.next_line()).await.unwrap().expect("peer.py ended");
        serde_json::from_str(&line).unwrap()
    }

    pub async fn cast(&mut self, method: &str, args: Value) {
        assert_eq!(self.ask(json!(["send", "cast", method, args, {"topic": topic()}])).await, Value::Null);
    }

    pub async fn call(&mut self, method: &str, args: Value) -> Value {
        self.ask(json!(["send", "call", method, args, {"topic": topic()}])).await
    }

    /// `{"result": ...}`, `{"raise": text}`, or `{"together": n}` to answer only once n calls are open.
    pub async fn script(&mut self, method: &str, script: Value) {
        self.ask(json!(["script", method, script])).await;
    }

    pub async fn received(&mut self) -> Vec<Value> {
        serde_json::from_value(self.ask(json!(["received"])).await).unwrap()
    }

    pub async fn wait_until_received(&mut self, count: usize) {
        let enough = async {
            while self.received().await.len() < count {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        patiently(enough).await;
    }

    pub async fn end(mut self) {
        patiently(self.child.wait()).await.unwrap();
    }
}

pub fn topic() -> String {
    format!("ipsec_agent.{HOST}")
}
