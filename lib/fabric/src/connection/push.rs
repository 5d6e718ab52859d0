//! Has TCP try again soon after this host's own queue has refused a packet.
//!
//! With nothing else in flight, Linux waits 200 ms before it does, and tells nobody. Streams that
//! advance in lockstep then all stand still. So the event loop looks at each socket shortly after
//! its last write, and pushes what is still unsent.

use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;

use crate::tcp_info::TcpInfo;

const INTERVAL: Duration = Duration::from_millis(2);
/// Keeps the looks below a tenth of a core, however many connections there are.
const INTERVAL_PER_CONNECTION: Duration = Duration::from_micros(20);
/// After so many looks TCP's own timer is due anyway.
const LOOKS: u8 = 100;

/// One connection's looks that are left.
#[derive(Debug, Default)]
pub struct Pusher(u8);

pub fn interval(connections: usize) -> Duration {
    INTERVAL.max(INTERVAL_PER_CONNECTION.saturating_mul(connections as u32))
}

impl Pusher {
    /// Returns whether it wants another look.
    pub fn look(
        &mut self,
        has_written: bool,
        socket: impl FnOnce() -> Option<Arc<TcpStream>>,
    ) -> bool {
        self.0 = match self.0 {
            // That write has pushed too.
            _ if has_written => LOOKS,
            1.. if socket().is_some_and(|socket| push(&socket)) => self.0 - 1,
            _ => 0,
        };
        self.0 > 0
    }
}

/// Returns whether anything was unsent.
fn push(socket: &TcpStream) -> bool {
    // Setting the option pushes, even though it is set already.
    TcpInfo::of(socket).has_unsent && socket.set_nodelay(true).is_ok()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::socket;

    #[test]
    fn it_pushes_what_a_write_left_unsent_and_then_rests() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let near = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (near, mut far) = (Arc::new(TcpStream::from_std(near)), listener.accept().unwrap().0);
        let mut pusher = Pusher::default();
        let mut look = |has_written| pusher.look(has_written, || Some(Arc::clone(&near)));
        assert!(!look(false));

        // A cork holds a packet back as a full queue does.
        socket::cork(&near, true);
        (&*near).write_all(b"held").unwrap();
        assert!(look(true));
        look(false);
        assert!(!TcpInfo::of(&near).has_unsent && !look(false));
        far.read_exact(&mut [0; 4]).unwrap();
    }
}
