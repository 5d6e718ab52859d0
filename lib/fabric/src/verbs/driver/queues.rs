//! Completion queues and queue pairs. Posting and polling go through the context's own table.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ibverbs_sys::{
    ibv_access_flags as Access, ibv_comp_channel, ibv_context_ops, ibv_cq, ibv_qp, ibv_qp_attr,
    ibv_qp_attr_mask as Mask, ibv_qp_cap, ibv_qp_init_attr, ibv_qp_state as State, ibv_qp_type,
    ibv_recv_wr, ibv_send_flags as Flags, ibv_send_wr, ibv_sge, ibv_wc, ibv_wr_opcode as Opcode,
};

use super::device::thread_safe;
use super::library::{done, made};
use super::{Context, Path, Protection, Shape};
use crate::Region;
use crate::verbs::{Action, Completion, Work};

/// Requests or completions in one call.
const BATCH: usize = 32;
/// Bytes that travel in the request itself, which saves the NIC a read. Not every device has any.
const INLINE: [u32; 3] = [128, 64, 0];
/// READs in flight on a pair that reads, unless the device allows fewer.
const READS: u8 = 16;

#[derive(Debug)]
pub struct Completions {
    raw: NonNull<ibv_cq>,
    channel: Option<Channel>,
    context: Arc<Context>,
}

#[derive(Debug)]
struct Channel(NonNull<ibv_comp_channel>, Arc<Context>);

#[derive(Debug)]
pub struct Queues {
    raw: NonNull<ibv_qp>,
    max_inline: usize,
    reads: u8,
    protection: Arc<Protection>,
    _completions: Arc<Completions>,
}

thread_safe!(Completions, Queues);

impl Completions {
    pub fn new(context: &Arc<Context>, entries: usize, events: bool) -> io::Result<Self> {
        /// Spreads the queues over the device's interrupts.
        static MADE: AtomicU32 = AtomicU32::new(0);
        let channel = events.then(|| Channel::new(context)).transpose()?;
        let pointer = channel.as_ref().map_or(null_mut(), |channel| channel.0.as_ptr());
        let entries = c_int::try_from(entries).map_err(io::Error::other)?;
        // SAFETY: the context and the channel are open.
        let raw = made(unsafe {
            let vectors = (*context.raw.as_ptr()).num_comp_vectors.max(1) as u32;
            let vector = (MADE.fetch_add(1, Ordering::Relaxed) % vectors) as c_int;
            (context.library.create_cq)(context.raw.as_ptr(), entries, null_mut(), pointer, vector)
        })?;
        Ok(Self { raw, channel, context: Arc::clone(context) })
    }

    pub fn poll(&self, room: &mut [Completion]) -> io::Result<usize> {
        let poll = operations(&self.context).poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let mut raw = [MaybeUninit::<ibv_wc>::zeroed(); BATCH];
        let most = room.len().min(BATCH) as c_int;
        // SAFETY: the queue is open, and there is room for as many.
        let count = unsafe { poll(self.raw.as_ptr(), most, raw.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("polling failed"))?;
        for (completion, raw) in room.iter_mut().zip(&raw[..count]) {
            // SAFETY: it holds only integers, which start as zeroes.
            let raw = unsafe { raw.assume_init_ref() };
            *completion = Completion {
                id: raw.wr_id(),
                status: raw.error().map_or(0, |(status, _)| status),
                len: raw.len() as u32,
                immediate: raw.imm_data().map(u32::from_be),
            };
        }
        Ok(count)
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        // SAFETY: the channel is open.
        self.channel.as_ref().map(|channel| unsafe { (*channel.0.as_ptr()).fd })
    }

    pub fn arm(&self) -> io::Result<()> {
        let arm = operations(&self.context).req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is open.
        done(unsafe { arm(self.raw.as_ptr(), 0) })
    }

    pub fn take_event(&self) -> bool {
        let (library, mut queue, mut unused) = (self.context.library, null_mut(), null_mut());
        // SAFETY: the channel is open, does not block, and has this queue alone.
        self.channel.as_ref().is_some_and(|channel| unsafe {
            let got = (library.get_cq_event)(channel.0.as_ptr(), &mut queue, &mut unused) == 0;
            if got {
                (library.ack_cq_events)(queue, 1);
            }
            got
        })
    }
}

impl Channel {
    fn new(context: &Arc<Context>) -> io::Result<Self> {
        // SAFETY: the context is open, and the descriptor is the new channel's.
        unsafe {
            let raw = made((context.library.create_comp_channel)(context.raw.as_ptr()))?;
            let channel = Self(raw, Arc::clone(context));
            match libc::fcntl(raw.as_ref().fd, libc::F_SETFL, libc::O_NONBLOCK) {
                0 => Ok(channel),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Queues {
    pub fn new(
        protection: &Arc<Protection>,
        completions: &Arc<Completions>,
        shape: Shape,
    ) -> io::Result<Self> {
        let create = |max_inline_data| {
            let (max_send_wr, max_recv_wr) = (shape.sends as u32, shape.receives as u32);
            let (max_send_sge, max_recv_sge) = (1, 1);
            let mut wanted = ibv_qp_init_attr {
                send_cq: completions.raw.as_ptr(),
                recv_cq: completions.raw.as_ptr(),
                cap: ibv_qp_cap {
                    max_send_wr,
                    max_recv_wr,
                    max_send_sge,
                    max_recv_sge,
                    max_inline_data,
                },
                qp_type: ibv_qp_type::IBV_QPT_RC,
                ..Default::default()
            };
            let create = protection.context.library.create_qp;
            // SAFETY: the domain and the completion queue are open.
            made(unsafe { create(protection.raw.as_ptr(), &mut wanted) })
                .map(|raw| (raw, max_inline_data as usize))
        };
        let [most, less @ ..] = INLINE;
        let (raw, max_inline) =
            less.into_iter().fold(create(most), |made, less| made.or_else(|_| create(less)))?;
        let queues = Self {
            raw,
            max_inline,
            reads: if shape.readable { READS.min(protection.context.max_reads) } else { 1 },
            protection: Arc::clone(protection),
            _completions: Arc::clone(completions),
        };
        let read = if shape.readable { Access::IBV_ACCESS_REMOTE_READ.0 } else { 0 };
        let initial = ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            pkey_index: shape.partition,
            port_num: shape.port as u8,
            qp_access_flags: Access::IBV_ACCESS_REMOTE_WRITE.0 | read,
            ..Default::default()
        };
        let fields = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        queues.modify(initial, fields).map(|()| queues)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is open.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub fn connect(&mut self, port: u32, path: &Path<'_>) -> io::Result<()> {
        let Path { ours, peer, route, gid_index, options } = *path;
        let mut receiving = ibv_qp_attr {
            qp_state: State::IBV_QPS_RTR,
            path_mtu: route.mtu.clamp(256, 4096).ilog2() - 7,
            dest_qp_num: peer.number,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: self.reads,
            // 0.64 ms, as in NCCL. Credits keep it from being needed.
            min_rnr_timer: 12,
            ..Default::default()
        };
        let header = &mut receiving.ah_attr;
        (header.dlid, header.sl, header.port_num) =
            (route.lid, ours.class.service_level, port as u8);
        if let Some(gid) = route.gid {
            header.is_global = 1;
            header.grh.dgid.raw = gid.octets();
            header.grh.sgid_index = gid_index;
            header.grh.hop_limit = u8::MAX;
            header.grh.traffic_class = ours.class.traffic_class;
        }
        let fields = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let more =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.modify(receiving, fields | more)?;

        let sending = ibv_qp_attr {
            qp_state: State::IBV_QPS_RTS,
            timeout: options.timeout,
            retry_cnt: options.retry_count,
            // For ever.
            rnr_retry: 7,
            sq_psn: ours.first_packet,
            max_rd_atomic: self.reads,
            ..Default::default()
        };
        let fields = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.modify(sending, fields | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    pub fn post(&mut self, work: &[Work]) -> io::Result<()> {
        let post = operations(&self.protection.context).post_send;
        let requests = work.iter().map(|work| (self.request(work), work.local));
        let link =
            |request, sg_list, num_sge, next| ibv_send_wr { sg_list, num_sge, next, ..request };
        self.post_chains(post, requests, link)
    }

    pub fn expect(&mut self, places: impl Iterator<Item = (u64, Region)>) -> io::Result<()> {
        let post = operations(&self.protection.context).post_recv;
        let link = |wr_id, sg_list, num_sge, next| ibv_recv_wr { wr_id, sg_list, num_sge, next };
        self.post_chains(post, places, link)
    }

    /// Posts linked lists that are built on the stack. `link` completes a request with its memory
    /// and its successor.
    fn post_chains<Part, Request>(
        &self,
        post: Option<unsafe extern "C" fn(*mut ibv_qp, *mut Request, *mut *mut Request) -> c_int>,
        parts: impl Iterator<Item = (Part, Region)>,
        link: impl Fn(Part, *mut ibv_sge, c_int, *mut Request) -> Request,
    ) -> io::Result<()> {
        let (post, mut parts) = (post.ok_or(io::ErrorKind::Unsupported)?, parts.peekable());
        let mut requests = MaybeUninit::<[Request; BATCH]>::uninit();
        let mut memory = MaybeUninit::<[ibv_sge; BATCH]>::uninit();
        let (requests, memory): (*mut Request, *mut ibv_sge) =
            (requests.as_mut_ptr().cast(), memory.as_mut_ptr().cast());
        let mut index = 0;
        while let Some((part, region)) = parts.next() {
            let (entry, last) = (entry(region)?, index + 1 == BATCH || parts.peek().is_none());
            // SAFETY: the index is within both arrays, and a list is whole when it is posted. The
            // pair is open, and the NIC checks each region against its key.
            unsafe {
                let next = if last { null_mut() } else { requests.add(index + 1) };
                memory.add(index).write(entry);
                let request = link(part, memory.add(index), (!region.is_empty()).into(), next);
                requests.add(index).write(request);
                if last {
                    done(post(self.raw.as_ptr(), requests, &mut null_mut()))?;
                }
            }
            index = if last { 0 } else { index + 1 };
        }
        Ok(())
    }

    fn request(&self, &Work { id, action, local, signalled }: &Work) -> ibv_send_wr {
        let mut request = ibv_send_wr { wr_id: id, ..Default::default() };
        let place;
        (request.opcode, place) = match action {
            Action::Send => (Opcode::IBV_WR_SEND, Default::default()),
            Action::Write(place) => (Opcode::IBV_WR_RDMA_WRITE, place),
            Action::WriteWithImmediate(place, immediate) => {
                request.__bindgen_anon_1.imm_data = immediate.to_be();
                (Opcode::IBV_WR_RDMA_WRITE_WITH_IMM, place)
            }
            Action::Read(place) => (Opcode::IBV_WR_RDMA_READ, place),
        };
        request.wr.rdma.remote_addr = place.address;
        request.wr.rdma.rkey = place.key;
        // Inlining is a copy by the CPU.
        let inline = (1..=self.max_inline).contains(&local.len())
            && !local.is_on_gpu()
            && !matches!(action, Action::Read(_));
        request.send_flags = (u32::from(inline) * Flags::IBV_SEND_INLINE.0)
            | (u32::from(signalled) * Flags::IBV_SEND_SIGNALED.0);
        request
    }

    fn modify(&self, mut attributes: ibv_qp_attr, fields: Mask) -> io::Result<()> {
        let (modify, fields) =
            (self.protection.context.library.modify_qp, fields | Mask::IBV_QP_STATE);
        // SAFETY: the pair is open.
        done(unsafe { modify(self.raw.as_ptr(), &mut attributes, fields.0 as c_int) })
    }
}

fn operations(context: &Context) -> &ibv_context_ops {
    // SAFETY: the context is open, and its table never changes.
    unsafe { &(*context.raw.as_ptr()).ops }
}

fn entry(region: Region) -> io::Result<ibv_sge> {
    let lkey = region.local_key().or(region.is_empty().then_some(0));
    Ok(ibv_sge {
        addr: region.iovec().iov_base.expose_provenance() as u64,
        length: u32::try_from(region.len()).map_err(io::Error::other)?,
        lkey: lkey.ok_or_else(|| io::Error::other("the memory is not registered"))?,
    })
}

// These fail only while children exist, and children keep their parents alive.

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: it is open, and is used no more.
        unsafe { (self.protection.context.library.destroy_qp)(self.raw.as_ptr()) };
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: as for the pair, and every event has been acknowledged.
        unsafe { (self.context.library.destroy_cq)(self.raw.as_ptr()) };
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: as for the pair.
        unsafe { (self.1.library.destroy_comp_channel)(self.0.as_ptr()) };
    }
}
