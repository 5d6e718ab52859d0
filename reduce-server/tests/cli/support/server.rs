use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{HANG_TIMEOUT, Run, eventually, program};

pub struct Server {
    pub address: String,
    process: Child,
    stdout: BufReader<ChildStdout>,
    metrics: Option<String>,
    lines: Receiver<String>,
    log: String,
}

impl Server {
    /// On a free port of loopback.
    pub fn start(flags: &str) -> Self {
        Self::spawn(&mut program(&format!("serve --listen 127.0.0.1:0 --threads 1 {flags}")))
    }

    pub fn spawn(command: &mut Command) -> Self {
        // So that not even a killed test leaves its server behind.
        command.arg("--stop-with-stdin").stdin(Stdio::piped());
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stderr = BufReader::new(process.stderr.take().unwrap());
        std::thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let (address, log) = Default::default();
        let mut server = Self { address, process, stdout, metrics: None, lines, log };
        server.address = server.announced("listening on ");
        server
    }

    fn announced(&mut self, prefix: &str) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        match line.strip_prefix(prefix) {
            Some(address) => address.trim_end().into(),
            None => panic!("{line:?} is not {prefix:?}: {:?}", self.wait()),
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, part: &str) {
        while !self.log.contains(part) {
            match self.lines.recv_timeout(HANG_TIMEOUT) {
                Ok(line) => self.log += &(line + "\n"),
                Err(_) => panic!("{part:?} is not in:\n{}", self.log),
            }
        }
    }

    /// The exit code and the whole log.
    pub fn wait(&mut self) -> (Option<i32>, String) {
        let status = eventually("the server end", || self.process.try_wait().unwrap());
        self.log.extend(self.lines.iter().map(|line| line + "\n"));
        (status.code(), self.log.clone())
    }

    /// Returns the log.
    #[track_caller]
    pub fn stop(&mut self) -> String {
        self.signal(Signal::SIGTERM);
        let (code, log) = self.wait();
        assert_eq!(code, Some(0), "{log}");
        log
    }

    pub fn status_command(&self) -> Command {
        program(&format!("status {} --timeout 60s", self.address))
    }

    pub fn status(&self) -> Value {
        self.status_command().arg("--format=json").json()["servers"][0].take()
    }

    pub fn metrics_address(&mut self) -> String {
        let address = self.metrics.take().unwrap_or_else(|| self.announced("metrics on "));
        self.metrics.insert(address).clone()
    }

    /// The whole response, with its head.
    pub fn request(&mut self, request: &str) -> String {
        let mut stream = TcpStream::connect(self.metrics_address()).unwrap();
        stream.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn get(&mut self, path: &str) -> String {
        self.request(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    /// The value of the first sample whose line has all the parts.
    #[track_caller]
    pub fn metric(&mut self, parts: &[&str]) -> f64 {
        let page = self.get("/metrics");
        let mut samples = page.lines().filter(|line| line.starts_with("sumcast_"));
        let line = samples.find(|line| parts.iter().all(|part| line.contains(part)));
        let line = line.unwrap_or_else(|| panic!("no {parts:?} in:\n{page}"));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
