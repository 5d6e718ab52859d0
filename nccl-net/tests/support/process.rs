//! A child process that ends with its test.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::until;

/// With the lines of the plugin's summary that it has printed.
pub struct Process(Child, Arc<Mutex<String>>);

impl Process {
    /// Gives the child's stdout, by line. Its stderr goes to the test's captured output.
    pub fn spawn(command: &mut Command) -> (Self, impl Iterator<Item = String> + Send + use<>) {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            piped.spawn().unwrap_or_else(|error| panic!("cannot run {piped:?}: {error}"));
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (id, complaints) = (child.id(), BufReader::new(stderr).lines().map_while(Result::ok));
        let summary = Arc::<Mutex<String>>::default();
        let shared = Arc::clone(&summary);
        std::thread::spawn(move || {
            for line in complaints {
                eprintln!("[{id}] {line}");
                if line.starts_with("Sumcast: summary") || line.starts_with("Sumcast:   ") {
                    *shared.lock().unwrap() += &(line + "\n");
                }
            }
        });
        (Self(child, summary), BufReader::new(stdout).lines().map_while(Result::ok))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn summary(&self) -> String {
        self.1.lock().unwrap().clone()
    }

    pub fn write_line(&self, line: &str) {
        self.0.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        until("a process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
