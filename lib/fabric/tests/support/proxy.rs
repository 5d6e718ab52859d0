//! A TCP proxy on loopback that does what a faulty network does.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

/// Only so much of the traffic is kept.
const CAPTURE_LEN: usize = 4 << 20;

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    accepted: usize,
    carried: usize,
    capture: Vec<u8>,
    /// By direction: the bytes that pass before one is flipped.
    flip_after: [Option<usize>; 2],
    is_down: bool,
    is_closed: bool,
}

impl Proxy {
    pub fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.0.lock().unwrap();
                if state.is_closed {
                    return;
                }
                let Ok(far) = TcpStream::connect(target) else { return };
                state.accepted += 1;
                for (direction, [from, to]) in [[&near, &far], [&far, &near]].iter().enumerate() {
                    let [from, to, kept] = [from, to, to].map(|it| it.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    state.sockets.push(kept);
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || forward(&shared, direction, from, to));
                }
            }
        });
        proxy
    }

    /// Resets every connection, and loses what is on its way.
    pub fn reset(&self) {
        for socket in self.shared.0.lock().unwrap().sockets.drain(..) {
            socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Direction 0 is from the dialer.
    pub fn flip_bit(&self, direction: usize, after_bytes: usize) {
        self.shared.0.lock().unwrap().flip_after[direction] = Some(after_bytes);
    }

    /// While it is down nothing passes, and nobody is told.
    pub fn set_down(&self, is_down: bool) {
        self.shared.0.lock().unwrap().is_down = is_down;
        self.shared.1.notify_all();
    }

    pub fn accepted(&self) -> usize {
        self.shared.0.lock().unwrap().accepted
    }

    /// Bytes so far, in both directions.
    pub fn carried(&self) -> usize {
        self.shared.0.lock().unwrap().carried
    }

    pub fn has_carried(&self, bytes: &[u8]) -> bool {
        self.shared.0.lock().unwrap().capture.windows(bytes.len()).any(|part| part == bytes)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.0.lock().unwrap().is_closed = true;
        self.set_down(false);
        self.reset();
        let _ = TcpStream::connect(self.address);
    }
}

fn forward(
    shared: &(Mutex<State>, Condvar),
    direction: usize,
    mut from: TcpStream,
    mut to: TcpStream,
) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let mut state = shared.1.wait_while(shared.0.lock().unwrap(), |it| it.is_down).unwrap();
        if let Some(after) = state.flip_after[direction].take() {
            state.flip_after[direction] = after.checked_sub(len);
            buffer[..len].get_mut(after).into_iter().for_each(|byte| *byte ^= 4);
        }
        state.carried += len;
        if state.capture.len() < CAPTURE_LEN {
            state.capture.extend(&buffer[..len]);
        }
        drop(state);
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    drop(shared.1.wait_while(shared.0.lock().unwrap(), |it| it.is_down).unwrap());
    let _ = to.shutdown(Shutdown::Both);
}
