//! From `listen` to the start of `connect`: the handle, and what a rank brings to its group.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use sumcast_fabric::connection::Listener;
use sumcast_fabric::message::Text;
use sumcast_fabric::verbs::{Domain, Rail, Rails};
use sumcast_fabric::{Access, Handle, random, socket};

use super::acceptor::Acceptor;
use super::dialer::Dialer;
use super::interfaces::Interfaces;
use super::reservation::Reservation;
use super::runtime::{Resources, Runtime};
use crate::host::ControlServer;
use crate::machine::GroupSize;
use crate::plan::MAX_STREAMS;
use crate::wire::control::Hello;
use crate::wire::session::Ports;
use crate::{
    Compression, Error, HANDLE_LEN, HostConfig, MAX_RANKS, Rdma, Settings, Transport, WorkerShards,
};

/// The longest report is a survey of every host with a cause for each.
const REPORT_LIMIT: usize = 4 << 20;

/// A rank that has not connected yet. It holds a socket, and a thread that answers it.
#[derive(Debug)]
pub struct Rendezvous {
    acceptor: Acceptor,
    handle: Handle,
    tcp_ports: RangeInclusive<u16>,
    access: Access,
    link_rate: Option<u64>,
    /// Or why there is none.
    rail: Result<Rail, String>,
    runtime: Runtime,
}

/// All that the control thread starts with.
#[derive(Debug)]
pub struct JoinState {
    pub hello: Hello,
    /// The defaults, if the hello says why the rank's own cannot be used.
    pub settings: Settings,
    pub dialer: Dialer,
    pub interfaces: Interfaces,
    /// The most for I/O, and for the worker shards.
    pub threads: usize,
    pub ports: Ports,
    pub domain: Option<Domain>,
    /// Every rank's. There is at least one.
    pub handles: Vec<Handle>,
    pub acceptor: Acceptor,
    pub worker: Option<ControlServer>,
    pub resources: Arc<Resources>,
    pub reservation: Option<Reservation>,
}

impl Rendezvous {
    /// `ip` is where the other ranks can reach this one, over a link of `link_rate` bits per second.
    /// `access` holds for all its connections, even if its other settings turn out to be bad.
    pub fn listen(ip: IpAddr, link_rate: Option<u64>, access: &Access) -> io::Result<Self> {
        Self::listen_within(ip, socket::ANY_PORT, link_rate, access)
    }

    /// The same, with its own port and that of its worker shards among `tcp_ports`.
    pub fn listen_within(
        ip: IpAddr,
        tcp_ports: RangeInclusive<u16>,
        link_rate: Option<u64>,
        access: &Access,
    ) -> io::Result<Self> {
        let socket = socket::listen_within(SocketAddr::new(ip, 0), &tcp_ports)?;
        let handle = Handle { address: socket.local_addr()?, secret: random()?, listener: 0 };
        let credentials = access.for_handle(&handle.secret);
        let listener = Listener { socket, credentials, message_limit: REPORT_LIMIT };
        let rail = Err("this rank was given no RDMA port".to_owned());
        Ok(Self {
            acceptor: Acceptor::start(listener)?,
            handle,
            tcp_ports,
            access: access.clone(),
            link_rate,
            rail,
            runtime: Runtime::default(),
        })
    }

    /// Gives the rank an RDMA port, or the reason why it has none.
    #[must_use]
    pub fn with_rail(self, rail: Result<Rail, String>) -> Self {
        Self { rail, ..self }
    }

    /// Has the group share threads with the others of `runtime`, which should be those on its NIC.
    #[must_use]
    pub fn with_runtime(self, runtime: &Runtime) -> Self {
        Self { runtime: runtime.clone(), ..self }
    }

    /// What every rank must be given. Whoever has rank 0's and the token can join the group.
    pub fn handle(&self) -> [u8; HANDLE_LEN] {
        self.handle.encode()
    }

    pub(super) fn meet(
        self,
        handles: &[[u8; HANDLE_LEN]],
        rank: usize,
        settings: Result<Settings, String>,
    ) -> Result<JoinState, Error> {
        let handles = decode_all(handles, rank)?;
        let (mut settings, mut objection) = match settings {
            Ok(settings) => (settings, None),
            Err(cause) => (Settings::default(), Some(cause)),
        };
        let required = settings.transport == Transport::Verbs;
        let rail = self.rail.and_then(|rail| match settings.transport {
            Transport::Tcp => Err("SUMCAST_TRANSPORT=tcp".to_owned()),
            _ => Ok(rail),
        });
        objection = objection.or_else(|| objection_to(&settings, &rail));
        let rail = rail.ok();
        let domain = rail.as_ref().map(|rail| Domain::new(&rail.port)).transpose();
        let domain = domain.unwrap_or_else(|cause| {
            objection.get_or_insert(cause.to_string());
            None
        });
        let link_rate = settings
            .link_rate
            .or(rail.as_ref().map_or(self.link_rate, |rail| rail.port.hardware.rate));
        settings.tuning.over_rdma = rail.is_some();
        settings.tuning.compresses = match settings.compress {
            Compression::Auto => rail.is_none(),
            mode => mode == Compression::On,
        };
        let threads = settings.threads.unwrap_or_else(most_threads);
        let own_ports = rail.iter().map(|rail| rail.port.clone()).collect();
        let absence = vec!["its rank has none".to_owned()];
        let ports = Ports { position: rail.map(|rail| rail.position), required };
        let (ranks, has_worker) = (handles.len(), settings.worker_shards != WorkerShards::Off);
        let workers = if has_worker { ranks } else { 0 };
        let size = GroupSize { ranks, workers, servers: settings.servers.len() };
        let reservation = Reservation::new(size, settings.most_servers(ranks), domain.is_some())
            .map_err(|cause| _ = objection.get_or_insert(cause))
            .ok();
        let resources = self.runtime.resources();
        let worker = has_worker.then(|| {
            let listen = self.handle.address;
            ControlServer::new(
                socket::listen_within(listen, &self.tcp_ports)?,
                HostConfig {
                    listen,
                    threads,
                    max_memory: u64::MAX,
                    credentials: self.access.for_handle(&handles[0].secret),
                    link_rate,
                    link_rate_is_set: true,
                    rdma: Rdma { rails: Rails::new(own_ports, absence), required },
                    trace_capacity: 0,
                },
                &resources.shard_threads,
            )
            .map(|(server, _waker)| server)
        });
        let worker = worker.transpose().unwrap_or_else(|cause| {
            objection.get_or_insert(format!("cannot start its worker shard: {cause}"));
            None
        });
        let hello = Hello {
            rank: rank as u32,
            ranks: handles.len() as u32,
            host_name: host_name().unwrap_or_else(|| Text::of(self.handle.address.ip())),
            link_rate,
            settings: objection.map_or_else(|| Ok(settings.shared()), |cause| Err(cause.into())),
            worker: worker.as_ref().map(|host| (host.address, threads as u32)),
            descriptors: reservation.as_ref().map(Reservation::descriptors),
            round_trip: Duration::ZERO,
        };
        let (peer_timeout, failover) = (settings.peer_timeout, settings.failover);
        Ok(JoinState {
            interfaces: Interfaces::around(self.handle.address.ip()),
            dialer: Dialer { access: self.access, leader: handles[0], peer_timeout, failover },
            hello,
            settings,
            threads,
            ports,
            domain,
            handles,
            acceptor: self.acceptor,
            worker,
            resources,
            reservation,
        })
    }
}

/// Why the settings rule out a group on this rail, or with none.
fn objection_to(settings: &Settings, rail: &Result<Rail, String>) -> Option<String> {
    match rail {
        Err(cause) if settings.transport == Transport::Verbs => {
            Some(format!("SUMCAST_TRANSPORT=verbs, but {cause}"))
        }
        Ok(_) if settings.reduces_as_a_ring_would() => Some(
            "with no servers, worker shards gain nothing over the ring on RDMA; \
             SUMCAST_WORKER_SHARDS=on uses them all the same"
                .to_owned(),
        ),
        _ => None,
    }
}

/// Every rank checks every handle, so all of them refuse a group of mixed versions.
fn decode_all(handles: &[[u8; HANDLE_LEN]], rank: usize) -> Result<Vec<Handle>, Error> {
    let ranks = handles.len();
    if ranks > MAX_RANKS {
        return Err(Error::usage(format!("{ranks} ranks are past the limit of {MAX_RANKS}")));
    }
    if rank >= ranks {
        return Err(Error::usage(format!("there is no rank {rank} among {ranks}")));
    }
    let decode = |(rank, handle)| {
        Handle::decode(handle).map_err(|cause| Error::usage(format!("rank {rank} {cause}")))
    };
    handles.iter().enumerate().map(decode).collect()
}

/// Half the cores, since they also feed the GPUs.
fn most_threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (cores / 2).clamp(1, MAX_STREAMS as usize)
}

fn host_name() -> Option<Text> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(name.trim()).filter(|name| !name.is_empty()).map(Text::of)
}
