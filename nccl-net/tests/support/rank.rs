//! A rank process: this same executable, taking orders on stdin.
#![allow(unsafe_code)]

use std::fs;
use std::sync::mpsc::{self, Receiver};

use sumcast_nccl_abi::loader::{CollListener, CollNet, Error, Level, NetListener, set_log_sink};
use sumcast_nccl_abi::tables::tuner;

use super::orders::{Event, Failure, Order, Reply, Usage};
use super::ring::Ring;
use super::workload::{Member, usual_load};
use super::{connect_to, deliver, plugin, until};

/// Set in a rank's environment.
pub const MARKER: &str = "SUMCAST_TEST_RANK";

#[derive(Default)]
struct State {
    collnet: Option<CollNet>,
    listener: Option<CollListener>,
    member: Option<Member>,
    set_aside: Vec<Member>,
    ring_listener: Option<NetListener>,
}

pub fn serve() -> ! {
    set_log_sink(|level, line| match level {
        Level::Warn => report(&Event::Warning(line.into())),
        Level::Info => report(&Event::Info(line.into())),
        Level::Trace => eprintln!("{line}"),
    });
    let (sender, orders) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        for line in std::io::stdin().lines() {
            sender.send(serde_json::from_str(&line.unwrap()).unwrap()).unwrap();
        }
        // The test is gone, whatever this rank is waiting for.
        std::process::exit(0);
    });
    let mut state = State::default();
    loop {
        let order = orders.recv().unwrap();
        if !matches!(order, Order::Stop) {
            report(&Event::Outcome(state.obey(order, &orders).map_err(|error| match error {
                Error::Failed { status, warning: Some(warning), .. } => {
                    Failure { status: status.0, warning }
                }
                other => panic!("{other}"),
            })));
        }
    }
}

pub fn report(event: &Event) {
    println!("{}", serde_json::to_string(event).unwrap());
}

impl State {
    fn obey(&mut self, order: Order, orders: &Receiver<Order>) -> Result<Reply, Error> {
        let told_to_stop = || matches!(orders.try_recv(), Ok(Order::Stop));
        match order {
            Order::Listen { version } => {
                let collnet = self.collnet.insert(plugin(version).collnet()?);
                let device =
                    std::env::var("SUMCAST_TEST_DEVICE").map_or(0, |text| text.parse().unwrap());
                return Ok(Reply::Handle(
                    self.listener.insert(collnet.listen(device)?).handle().into(),
                ));
            }
            Order::Connect { handles, rank } => {
                let handles: Vec<_> = handles.into_iter().map(|h| h.try_into().unwrap()).collect();
                let listener = self.listener.take().unwrap();
                let mut comm = flushing_subnormals(|| listener.connect(&handles, rank))?;
                if mimics_gpu() {
                    comm.mimic_gpu();
                }
                self.member = Some(Member::new(comm, rank, handles.len()));
            }
            Order::SetAside => self.set_aside.extend(self.member.take()),
            Order::TakeBack => self.member = self.set_aside.pop(),
            Order::LimitDescriptors(most) => limit_descriptors(most),
            Order::ListenForRing => {
                let listener = self.collnet.as_ref().unwrap().net().listen(0)?;
                return Ok(Reply::Handle(self.ring_listener.insert(listener).handle().into()));
            }
            Order::ConnectRing(next) => {
                let (net, listener) =
                    (self.collnet.as_ref().unwrap().net(), self.ring_listener.take());
                let ring = Ring::connect(net, listener.unwrap(), next.try_into().unwrap())?;
                self.member().ring = Some(ring);
            }
            Order::Exchange => self.member().ring.as_mut().unwrap().exchange()?,
            Order::SendAndExit => self.member().ring.as_mut().unwrap().send_and_exit()?,
            Order::Reduce(works) => {
                works.iter().try_for_each(|&work| self.member().reduce(work))?
            }
            Order::Sum(bits) => return self.member().sum(&bits).map(Reply::Bits),
            Order::Load => self.member().load(&usual_load(), told_to_stop)?,
            Order::LoadOf(works) => self.member().load(&works, told_to_stop)?,
            Order::Stop => {}
            Order::Saturate(work) => return self.member().saturate(work).map(Reply::Count),
            Order::Abort(work, requests) => self.member().abort(work, requests)?,
            Order::UseNet => use_net(self.collnet.as_ref().unwrap())?,
            Order::TuneWithoutCollNet => tune_without_collnet()?,
            Order::Unload => *self = Self::default(),
            Order::ConnectWithoutDescriptors => connect_without_descriptors()?,
            Order::Fork => fork(),
            Order::ListDevices => {
                let devices = plugin(11).collnet()?.devices()?.into_iter();
                return Ok(Reply::Devices(
                    devices.map(|each| (each.name, each.ptr_support)).collect(),
                ));
            }
            Order::ListOffers => {
                let (net, collnet) = (plugin(11).net().is_ok(), plugin(11).collnet().is_ok());
                return Ok(Reply::Offers { net, collnet });
            }
            Order::Measure => return Ok(Reply::Usage(usage())),
        }
        Ok(Reply::Done)
    }

    fn member(&mut self) -> &mut Member {
        self.member.as_mut().unwrap()
    }
}

fn mimics_gpu() -> bool {
    std::env::var_os("SUMCAST_TEST_GPU").is_some()
}

fn use_net(collnet: &CollNet) -> Result<(), Error> {
    let net = collnet.net();
    let mut listener = net.listen(0)?;
    let (mut sender, mut receiver) = connect_to(net, listener.handle(), &mut listener);
    if mimics_gpu() {
        sender.mimic_gpu();
        receiver.mimic_gpu();
    }
    let (from, to) = (sender.register(1 << 20)?, receiver.register(2 << 20)?);
    fastrand::fill(sender.bytes_mut(from)?);
    let (to, spare) = (to.slice(0, 1 << 20), to.slice(1 << 20, 1 << 20));
    assert!(sender.send(from)? && receiver.receive(to)? && receiver.receive(spare)?);
    assert_eq!(deliver(&mut sender, &mut receiver)?, 1 << 20);
    assert!(sender.bytes(from)? == receiver.bytes(to)?);
    // Earlier versions have no `finalize` to clear these away.
    if net.version() >= 11 {
        let listener = net.listen(0)?;
        // As a rule it is not through yet.
        drop(net.connect(0, &mut listener.handle())?);
        listener.abandon();
        collnet.listen(0)?.abandon();
    }
    Ok(())
}

fn tune_without_collnet() -> Result<(), Error> {
    let mut costs = [[tuner::UNAVAILABLE; tuner::PROTOCOLS]; tuner::ALGORITHMS];
    costs[tuner::RING][tuner::SIMPLE] = 1.0;
    let table = plugin(11).tuner(5, &[8, 8])?;
    (0..2).try_for_each(|_| table.tune(tuner::ALL_REDUCE, 1 << 20, &mut costs).map(drop))
}

fn connect_without_descriptors() -> Result<(), Error> {
    let net = plugin(11).net()?;
    let listener = net.listen(0)?;
    limit_descriptors(0);
    until("the failure", || net.connect(0, &mut listener.handle()).transpose()).map(drop)
}

fn limit_descriptors(most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
}

fn fork() {
    // With no events asked for, only the closing of stdin's other end wakes the child.
    let mut stdin = libc::pollfd { fd: 0, events: 0, revents: 0 };
    // SAFETY: the child makes only async-signal-safe calls, and the pointer is to a local.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::poll(&mut stdin, 1, -1);
            libc::_exit(0);
        }
    }
}

fn usage() -> Usage {
    let entries = |directory| fs::read_dir(directory).unwrap().count();
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: these take no pointers.
    let (heap, page) = unsafe { (libc::mallinfo2(), libc::sysconf(libc::_SC_PAGESIZE)) };
    Usage {
        threads: entries("/proc/self/task"),
        descriptors: entries("/proc/self/fd"),
        heap: heap.uordblks + heap.hblkhd,
        mapped: pages * page as usize,
    }
}

/// Training processes often flush subnormals to zero, and threads that they start inherit that.
fn flushing_subnormals<T>(start_threads: impl FnOnce() -> T) -> T {
    let set = |flush: bool| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: only the flush bits differ from the default, and no float is computed meanwhile.
        unsafe {
            let mode: u32 = if flush { 0x9fc0 } else { 0x1f80 };
            std::arch::asm!("ldmxcsr [{}]", in(reg) &mode);
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("msr fpcr, {}", in(reg) u64::from(flush) << 24);
        }
    };
    set(true);
    let result = start_threads();
    set(false);
    result
}
