//! Checks run in a copy of this process. A kernel that faults or hangs, or crashes the compiler, then
//! fails alone, and can be shrunk like any other.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, panic, thread};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::TempDir;
use zellige::{Device, Target};
use zellige_codegen::Options;

use super::{Case, launch};
use crate::offline::ptxas;

/// Makes this process a worker, and names its [`Check`].
const CHECK_VARIABLE: &str = "ZELLIGE_RANDOM_WORKER";
/// A check takes a second or two. One that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
const PASSED: &str = "passed";

/// What is asked of a case, once it has run on the CPU.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// The compiler's passes accept it. To save time the targets take turns, unless
    /// `ZELLIGE_TEST_ALL_TARGETS` is set.
    Fits,
    /// It compiles for this target, and `ptxas` accepts the code if that is NVIDIA's.
    Assembles(Target),
    /// The GPU has the same results, with this target's code.
    Agrees(Target),
}

impl Check {
    fn all() -> impl Iterator<Item = Self> {
        let each =
            Target::ALL.iter().flat_map(|&target| [Self::Assembles(target), Self::Agrees(target)]);
        each.chain([Self::Fits])
    }

    pub fn targets(self, case: Case) -> Vec<Target> {
        match self {
            Self::Fits if env::var_os("ZELLIGE_TEST_ALL_TARGETS").is_some() => Target::ALL.to_vec(),
            Self::Fits => vec![Target::ALL[case.seed as usize % Target::ALL.len()]],
            Self::Assembles(target) | Self::Agrees(target) => vec![target],
        }
    }

    fn device(self) -> Result<Device> {
        let Self::Agrees(target) = self else { return Ok(Device::cpu()) };
        let gpu = Device::auto()?;
        Ok(if gpu.target() == Some(target) { gpu } else { gpu.with_target(target)? })
    }

    fn run(self, case: Case, device: &Device) -> Result<()> {
        let (program, cpu) = (case.program(), Device::cpu());
        let expected = launch::run(case, &program, &cpu).context("on the CPU")?;
        let variant = launch::variant(case, &cpu)?;
        match self {
            Self::Fits => self.targets(case).into_iter().try_for_each(|target| {
                let estimate = zellige_codegen::estimate(variant.ir(), target, Options::default());
                estimate.map(drop).with_context(|| format!("refused for {target}"))
            }),
            Self::Assembles(target) => {
                let compiled = zellige_codegen::compile(variant.ir(), target, Options::default())?;
                if target.is_amd() { Ok(()) } else { ptxas::assemble(&compiled.assembly).map(drop) }
            }
            Self::Agrees(_) => {
                launch::compare(&program, &expected, &launch::run(case, &program, device)?)
            }
        }
    }
}

/// If this process is a worker, answers each case on its input with a line, and tells that it did.
pub fn serve() -> bool {
    let Ok(name) = env::var(CHECK_VARIABLE) else { return false };
    let check = Check::all().find(|check| format!("{check:?}") == name).expect("a check is named");
    panic::set_hook(Box::new(|panic| {
        println!("{}", panic.to_string().replace('\n', " "));
        std::process::exit(1);
    }));
    let device = check.device();
    for line in io::stdin().lines().map_while(Result::ok) {
        let device = device.as_ref().map_err(|error| anyhow!("{error:#}"));
        match device.and_then(|device| check.run(line.parse()?, device)) {
            Ok(()) => println!("{PASSED}"),
            Err(error) => println!("{}", format!("{error:#}").replace('\n', " ")),
        }
    }
    true
}

pub struct Worker {
    pub check: Check,
    process: Option<Process>,
}

struct Process {
    child: Child,
    answers: Receiver<String>,
    /// Its temporary files, which it cannot remove if it is killed.
    _folder: TempDir,
}

impl Worker {
    pub fn new(check: Check) -> Self {
        Self { check, process: None }
    }

    /// Why `case` fails, if it does.
    pub fn failure(&mut self, case: Case) -> Result<Option<String>> {
        let mut process = self.process.take().map_or_else(|| Process::start(self.check), Ok)?;
        writeln!(process.child.stdin.as_ref().context("no pipe")?, "{case}")?;
        let answer = match process.answers.recv_timeout(PATIENCE) {
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => format!("hung: no answer in {PATIENCE:?}"),
            Err(RecvTimeoutError::Disconnected) => format!("crashed: {}", process.child.wait()?),
        };
        // After anything else its GPU context may be dead.
        if answer == PASSED || answer.starts_with("mismatch") {
            self.process = Some(process);
        }
        Ok((answer != PASSED).then_some(answer))
    }
}

impl Process {
    fn start(check: Check) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(env::current_exe()?);
        command.env(CHECK_VARIABLE, format!("{check:?}")).env("TMPDIR", folder.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let Some(output) = child.stdout.take() else { bail!("no pipe") };
        let (sender, answers) = mpsc::channel();
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Ok(Self { child, answers, _folder: folder })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
