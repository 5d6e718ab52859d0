//! Just enough HTTP for scrapers and probes: one GET per connection.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tracing::debug;

/// One more closes the oldest, so clients that never speak cannot lock a scraper out.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST_LEN: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: &'static str, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }
}

/// Answers each request with `respond(path)`, until the process ends.
pub fn serve(listener: &TcpListener, respond: impl Fn(&str) -> Response + Clone + Send + 'static) {
    let mut clients: VecDeque<Weak<TcpStream>> = VecDeque::new();
    for stream in listener.incoming() {
        let started = stream.and_then(|stream| {
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() >= MAX_CLIENTS
                && let Some(oldest) = clients.pop_front().and_then(|client| client.upgrade())
            {
                // It fails only if the client has already gone.
                let _ = oldest.shutdown(Shutdown::Both);
            }
            let (stream, respond) = (Arc::new(stream), respond.clone());
            clients.push_back(Arc::downgrade(&stream));
            thread::Builder::new().name("http".into()).spawn(move || {
                if let Err(error) = answer(&stream, respond) {
                    debug!("dropped a metrics client: {error}");
                }
            })
        });
        if let Err(error) = started {
            debug!("cannot accept a metrics client: {error}");
            // Out of descriptors or threads, which retrying at once would not cure.
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn answer(mut stream: &TcpStream, respond: impl Fn(&str) -> Response) -> io::Result<()> {
    let request = read_request(stream)?;
    let response = match &request {
        Some((method, target)) if method == "GET" || method == "HEAD" => {
            respond(target.split('?').next().unwrap_or_default())
        }
        Some(_) => Response::text("405 Method Not Allowed", "use GET"),
        None => Response::text("400 Bad Request", "not an HTTP request of at most 16 KiB"),
    };
    let Response { status, content_type, body } = response;
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all((head + body).as_bytes())
}

/// The method and target, or `None` for what is not a request.
fn read_request(mut stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let deadline = Instant::now() + TIMEOUT;
    let mut buffer = vec![0; MAX_REQUEST_LEN];
    let mut len = 0;
    while len < buffer.len() {
        // A timeout of zero is an error, which ends the connection as the deadline should.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer[len..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(read) => len += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}
