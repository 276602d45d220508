//! The peers: one Python process that runs PyTorch's operations on request.
//!
//! `peer.py` is its source, and describes the messages.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zellige::{DType, Device};

use super::race::Runner;
use super::report::Report;
use crate::matrix::Matrix;

/// The Python process, which starts only if a suite wants it.
pub struct Peers {
    command: RefCell<Command>,
    open_request: Value,
    process: OnceCell<Result<RefCell<Process>>>,
    /// PyTorch's version once it has opened the device, or why it has not.
    version: OnceCell<Result<String, String>>,
}

impl Peers {
    pub fn new(python: &OsStr, device: &Device, flush_bytes: usize) -> Self {
        let mut command = Command::new(python);
        command.args(["-c", include_str!("peer.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Or a folder named `torch` in the current one would be imported.
        command.env("PYTHONSAFEPATH", "1");
        let open_request =
            json!({ "request": "open", "device": device.to_string(), "flush_bytes": flush_bytes });
        Self {
            command: command.into(),
            open_request,
            process: OnceCell::new(),
            version: OnceCell::new(),
        }
    }

    /// Starts Python without waiting for it. Importing PyTorch takes seconds, and leaves the GPU alone.
    pub fn start(&self) -> &Result<RefCell<Process>> {
        self.process
            .get_or_init(|| Process::start(&mut self.command.borrow_mut()).map(RefCell::new))
    }

    /// The entrant that applies `operation` of `peer.py` to `operands`, giving bf16 of shape
    /// `out`. If there is no PyTorch, `report` learns why.
    pub fn runner<'a>(
        &'a self,
        operation: &'static str,
        operands: Vec<&'a Matrix>,
        out: [usize; 2],
        report: &Report,
    ) -> Result<Option<impl Runner + 'a>> {
        let process = self.start().as_ref();
        let version = self.version.get_or_init(|| {
            let opened = process.map(|process| process.borrow_mut().open(&self.open_request));
            opened.map_err(|error| format!("{error:#}"))?.map_err(|error| format!("{error:#}"))
        });
        if let Err(reason) = version {
            report.note(format!("no PyTorch, so ours are timed alone: {reason}"))?;
            return Ok(None);
        }
        Ok(process.ok().map(|process| Peer { process, operation, operands, out, id: None }))
    }

    /// PyTorch's version, if it took part.
    pub fn version(&self) -> Option<String> {
        self.version.get()?.clone().ok()
    }
}

/// One operation on one set of operands, in the Python process.
struct Peer<'a> {
    process: &'a RefCell<Process>,
    operation: &'static str,
    operands: Vec<&'a Matrix>,
    out: [usize; 2],
    /// What the process calls it, once it has the operands.
    id: Option<u64>,
}

impl Peer<'_> {
    fn id(&mut self) -> Result<u64> {
        if let Some(id) = self.id {
            return Ok(id);
        }
        let describe = |x: &&Matrix| json!({ "dtype": x.dtype().to_string(), "shape": x.shape() });
        let operands: Vec<_> = self.operands.iter().map(describe).collect();
        let request =
            json!({ "request": "load", "operation": self.operation, "operands": operands });
        let payloads: Vec<_> = self.operands.iter().map(|operand| operand.bytes()).collect();
        let (id, _) = self.process.borrow_mut().ask(request, &payloads)?;
        Ok(*self.id.insert(id))
    }
}

impl Runner for Peer<'_> {
    fn result(&mut self) -> Result<Matrix> {
        let request = json!({ "request": "result", "id": self.id()? });
        let ((), bytes) = self.process.borrow_mut().ask(request, &[])?;
        let expected = self.out[0] * self.out[1] * DType::BF16.bytes();
        ensure!(bytes.len() == expected, "it sent {} bytes instead of {expected}", bytes.len());
        Ok(Matrix::from_bytes(DType::BF16, self.out, bytes))
    }

    fn time(&mut self, launches: usize) -> Result<Vec<f64>> {
        let request = json!({ "request": "time", "id": self.id()?, "launches": launches });
        Ok(self.process.borrow_mut().ask(request, &[])?.0)
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // This only frees memory. If the process is gone, the next request will say so.
            let _ =
                self.process.borrow_mut().ask::<()>(json!({ "request": "free", "id": id }), &[]);
        }
    }
}

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    #[serde(default)]
    value: Value,
    #[serde(default)]
    bytes: u64,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child =
            command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (requests, replies) = pipes.context("Python has no pipes")?;
        Ok(Self { child, requests, replies: BufReader::new(replies) })
    }

    /// Waits for the import, opens the device, and returns PyTorch's version.
    fn open(&mut self, request: &Value) -> Result<String> {
        let (version, _) = self.receive()?;
        self.ask::<()>(request.clone(), &[])?;
        Ok(version)
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        mut request: Value,
        payloads: &[&[u8]],
    ) -> Result<(T, Vec<u8>)> {
        request["payloads"] = payloads.iter().map(|payload| payload.len()).collect();
        let line = format!("{request}\n");
        for bytes in [line.as_bytes()].iter().chain(payloads) {
            self.requests.write_all(bytes).context("Python has stopped")?;
        }
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>)> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "Python has stopped");
        let reply: Reply = serde_json::from_str(&line)
            .with_context(|| format!("Python answered {:?}", line.trim_end()))?;
        if let Some(error) = reply.error {
            bail!(error);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(reply.bytes as usize)?;
        (&mut self.replies).take(reply.bytes).read_to_end(&mut bytes)?;
        Ok((serde_json::from_value(reply.value)?, bytes))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It holds nothing worth saving, and PyTorch's own shutdown is slow.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
