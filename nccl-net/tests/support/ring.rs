//! A rank's part in a ring of net connections, as NCCL's other collectives use them.

use sumcast_nccl_abi::loader::{Error, Net, NetListener, RecvComm, SendComm, Span};
use sumcast_nccl_abi::tables::Handle;

use super::orders::{Event, Reply};

const LONGEST: usize = 600_000;

pub struct Ring {
    sender: SendComm,
    receiver: RecvComm,
    buffers: [Span; 2],
    /// Messages so far. It seeds the next, which is the same on all ranks.
    count: u64,
}

impl Ring {
    pub fn connect(net: &Net, mut listener: NetListener, next: Handle) -> Result<Self, Error> {
        let (mut sender, mut receiver) = super::connect_to(net, next, &mut listener);
        let buffers = [sender.register(LONGEST)?, receiver.register(LONGEST)?];
        Ok(Self { sender, receiver, buffers, count: 0 })
    }

    /// Sends a message to the next rank, and checks the one from the rank before.
    pub fn exchange(&mut self) -> Result<(), Error> {
        let [from, to] = self.start()?;
        assert_eq!(super::deliver(&mut self.sender, &mut self.receiver)?, to.len());
        assert!(self.sender.bytes(from)? == self.receiver.bytes(to)?, "a message has changed");
        Ok(())
    }

    pub fn send_and_exit(&mut self) -> Result<(), Error> {
        self.start()?;
        super::until("the send", || self.sender.poll().transpose())?;
        super::rank::report(&Event::Outcome(Ok(Reply::Done)));
        std::process::exit(0)
    }

    fn start(&mut self) -> Result<[Span; 2], Error> {
        self.count += 1;
        let mut random = fastrand::Rng::with_seed(self.count);
        // The first is short, so that its send finishes whatever the network does.
        let shift = if self.count == 1 { 8 } else { random.choice([0, 0, 8]).unwrap() };
        let len = random.usize(..LONGEST) >> shift;
        let [from, to] = self.buffers.map(|buffer| buffer.slice(0, len));
        random.fill(self.sender.bytes_mut(from)?);
        assert!(self.sender.send(from)? && self.receiver.receive(to)?);
        Ok([from, to])
    }
}
