//! Asks the driver, through a library that is loaded at run time.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_DRAIN_AND_RESET_STATUS, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    NVML_FI_DEV_REMAPPED_FAILURE, NVML_FI_DEV_REMAPPED_PENDING, NVML_FI_DEV_RESET_STATUS,
};
use nvml_wrapper::{Device, Nvml};

use super::{Driver, Gpu, Slowdown, Unavailable, sysfs_address};

const MAX_NVLINKS: u32 = 36;

pub fn query() -> Result<Driver, Unavailable> {
    let unavailable = |error| match error {
        NvmlError::LibloadingError(_) => Unavailable::Absent("libnvidia-ml.so.1 is not installed"),
        NvmlError::DriverNotLoaded => Unavailable::Absent("NVIDIA's kernel module is not loaded"),
        NvmlError::NoPermission => Unavailable::Absent("this user may not use NVML"),
        error => Unavailable::Broken(format!("NVML: {error}")),
    };
    let nvml = Nvml::init().map_err(unavailable)?;
    let version = nvml.sys_driver_version().map_err(unavailable)?;
    let mut driver = Driver { version, ..Driver::default() };
    for index in 0..nvml.device_count().map_err(unavailable)? {
        match nvml.device_by_index(index).and_then(|device| describe(&device)) {
            Ok(gpu) => driver.gpus.push(gpu),
            // A cgroup hides other jobs' GPUs.
            Err(NvmlError::NoPermission) => {}
            Err(error) => driver.lost.push(format!("GPU {index}: {error}")),
        }
    }
    Ok(driver)
}

fn describe(device: &Device) -> Result<Gpu, NvmlError> {
    let address = match device.pci_info() {
        Ok(pci) => sysfs_address(&pci.bus_id),
        Err(NvmlError::NotSupported) => device.index()?.to_string(),
        Err(error) => return Err(error),
    };
    let capability = device.cuda_compute_capability().ok();
    let links = (0..MAX_NVLINKS).filter_map(|link| device.link_wrapper_for(link).is_active().ok());
    // MIG turns them off.
    let is_whole = !device.mig_mode().is_ok_and(|mode| mode.current != 0);
    let links: Vec<_> = links.filter(|_| is_whole).collect();
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    let page_pending = || device.are_pages_pending_retired().ok();
    Ok(Gpu {
        address,
        name: device.name().ok(),
        vbios: device.vbios_version().ok(),
        architecture: capability.map(|sm| format!("sm_{}{}", sm.major, sm.minor)),
        ecc_enabled: device.is_ecc_enabled().ok().map(|mode| mode.currently_enabled),
        uncorrected_errors: errors.ok(),
        remap_pending: flag(device, NVML_FI_DEV_REMAPPED_PENDING).or_else(page_pending),
        remap_failed: flag(device, NVML_FI_DEV_REMAPPED_FAILURE),
        // The binding has no call for it.
        sram_threshold_exceeded: false,
        recovery: recovery(device),
        slowdowns: device.current_throttle_reasons().ok().map(slowdowns),
        nvlinks: (!links.is_empty()).then_some(links),
        fabric_ready: None,
    })
}

/// Older drivers have two flags in place of the recovery action.
fn recovery(device: &Device) -> Option<Vec<String>> {
    let action = match number(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
        Some(0) => None,
        Some(1) => Some("Reset".into()),
        Some(2) => Some("Reboot".into()),
        Some(3) => Some("Drain P2P".into()),
        Some(4) => Some("Drain and Reset".into()),
        Some(other) => Some(format!("action {other}")),
        None if flag(device, NVML_FI_DEV_RESET_STATUS)? => Some("Reset".into()),
        None => flag(device, NVML_FI_DEV_DRAIN_AND_RESET_STATUS)?.then(|| "Drain and Reset".into()),
    };
    Some(Vec::from_iter(action))
}

fn flag(device: &Device, field: u32) -> Option<bool> {
    Some(number(device, field)? != 0)
}

fn number(device: &Device, field: u32) -> Option<u64> {
    match device.field_values_for(&[FieldId(field)]).ok()?.pop()?.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value.into()),
        SampleValue::U64(value) => Some(value),
        SampleValue::I64(value) => value.try_into().ok(),
        SampleValue::F64(_) => None,
    }
}

fn slowdowns(reasons: ThrottleReasons) -> Vec<Slowdown> {
    let bit = |slowdown: &Slowdown| match slowdown {
        Slowdown::Hardware => ThrottleReasons::HW_SLOWDOWN,
        Slowdown::HardwareThermal => ThrottleReasons::HW_THERMAL_SLOWDOWN,
        Slowdown::PowerBrake => ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN,
        Slowdown::SoftwareThermal => ThrottleReasons::SW_THERMAL_SLOWDOWN,
    };
    Slowdown::ALL.into_iter().filter(|slowdown| reasons.contains(bit(slowdown))).collect()
}
