//! A Python process that runs `server.py`, which describes the messages.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bench::stored::Plane;

/// Triton reads a kernel's source from its file, so these are written out, not passed with `-c`.
const SOURCES: [(&str, &str); 2] =
    [("server.py", include_str!("server.py")), ("triton_mx.py", include_str!("triton_mx.py"))];

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    /// The names of the tensors that it holds.
    tensors: HashSet<String>,
    /// The library's version or why it is of no use, once the first reply has been read.
    greeting: Option<Result<String, String>>,
    has_stopped: bool,
    _sources: TempDir,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    #[serde(default)]
    fatal: bool,
    #[serde(default)]
    value: Value,
    bytes: u64,
}

impl Process {
    /// Starts `python` without waiting for it.
    pub fn start(python: &OsStr, settings: &Value) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder for the peers' sources")?;
        for (name, source) in SOURCES {
            fs::write(folder.path().join(name), source).context("cannot write a peer's source")?;
        }
        let mut child = Command::new(python)
            .arg(folder.path().join("server.py"))
            .arg(settings.to_string())
            .env_remove("PYTHONSAFEPATH")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {python:?}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (requests, replies) = pipes.context("Python has no pipes")?;
        Ok(Self {
            child,
            requests,
            replies: BufReader::new(replies),
            tensors: HashSet::new(),
            greeting: None,
            has_stopped: false,
            _sources: folder,
        })
    }

    /// Waits until the library has opened the device, and gives its version.
    pub fn version(&mut self) -> Result<String, String> {
        let greeting = self.greeting.take().unwrap_or_else(|| {
            self.receive().map(|(version, _)| version).map_err(|error| format!("{error:#}"))
        });
        self.greeting.insert(greeting).clone()
    }

    /// Whether it has served, and then died or lost its device.
    pub fn has_crashed(&self) -> bool {
        self.has_stopped && matches!(self.greeting, Some(Ok(_)))
    }

    /// Sends `plane`, unless the process holds a tensor called `name`.
    pub fn store(&mut self, name: &str, plane: &Plane) -> Result<()> {
        if !self.tensors.contains(name) {
            let (dtype, shape) = (plane.dtype.to_string(), plane.shape);
            let request =
                json!({ "request": "store", "name": name, "dtype": dtype, "shape": shape });
            self.exchange::<()>(request, &plane.bytes)?;
            self.tensors.insert(name.to_owned());
        }
        Ok(())
    }

    /// Frees all that was stored.
    pub fn forget(&mut self) {
        if self.tensors.drain().len() > 0 {
            // A failure shows in `has_crashed`, and belongs to no row.
            let _ = self.ask::<()>(json!({ "request": "forget" }));
        }
    }

    /// The value and the bytes of the reply to `request`.
    pub fn ask<T: DeserializeOwned>(&mut self, request: Value) -> Result<(T, Vec<u8>)> {
        self.exchange(request, &[])
    }

    fn exchange<T: DeserializeOwned>(
        &mut self,
        mut request: Value,
        payload: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        ensure!(!self.has_stopped, "Python has stopped");
        request["bytes"] = payload.len().into();
        let line = format!("{request}\n");
        let sent = [line.as_bytes(), payload].iter().try_for_each(|x| self.requests.write_all(x));
        self.has_stopped = sent.is_err();
        sent.context("Python has stopped")?;
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>)> {
        let received = self.read_reply();
        self.has_stopped = received.as_ref().map_or(true, |(reply, _)| reply.fatal);
        let (reply, bytes) = received?;
        if let Some(error) = reply.error {
            bail!(error);
        }
        Ok((serde_json::from_value(reply.value)?, bytes))
    }

    fn read_reply(&mut self) -> Result<(Reply, Vec<u8>)> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "Python has stopped");
        let reply: Reply = serde_json::from_str(&line)
            .with_context(|| format!("Python answered {:?}", line.trim_end()))?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(reply.bytes as usize)?;
        let count = (&mut self.replies).take(reply.bytes).read_to_end(&mut bytes)?;
        ensure!(count as u64 == reply.bytes, "Python has stopped");
        Ok((reply, bytes))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It holds nothing worth saving, and PyTorch's own shutdown is slow.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
