//! The sending side of making a channel.

use super::attachment::{Attachment, Owner};
use super::frame::Frame;
use super::upgrade::Opening;
use super::{Channel, Endpoint, Error, Rdma};
use crate::{Disconnect, Handle};

/// Makes the sending end of a channel.
pub struct Dialer {
    /// Until the listener's endpoint has answered, which it does without being polled.
    attachment: Option<Attachment>,
    rdma: Option<Rdma>,
    opening: Option<Opening>,
}

impl Dialer {
    pub fn new(endpoint: &Endpoint, handle: &Handle, rdma: Option<Rdma>) -> Result<Self, Error> {
        let outgoing = endpoint.start()?.path_to(handle)?;
        let path = outgoing.route.path.clone();
        let state = path.open_channel(None);
        let attachment = Attachment::new(path, state, Owner::Sender(outgoing));
        attachment.send(Frame::Open { listener: handle.listener, has_rdma: rdma.is_some() });
        Ok(Self { attachment: Some(attachment), rdma, opening: None })
    }

    /// Gives the channel once it is open, after which the dialer is spent.
    pub fn connect(&mut self) -> Result<Option<Channel>, Error> {
        if let Some(attachment) =
            self.attachment.take_if(|it| it.state.peer_has_rdma.get().is_some())
        {
            self.opening = Some(Opening::start(attachment, self.rdma.take())?);
        }
        match self.attachment.as_ref().and_then(|it| Some((it.path.peer, it.state.disconnect()?))) {
            Some((_, Disconnect::Local(cause))) => {
                Err(std::io::Error::other(cause.to_string()).into())
            }
            Some((peer, cause)) => Err(Error::Connect { peer, cause }),
            None => {
                self.opening.take_if(|opening| opening.is_ready()).map(Opening::finish).transpose()
            }
        }
    }
}
