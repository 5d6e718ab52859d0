/* A stand-in for NVML: two GPUs of four NVLinks each. $FAULT names what is wrong with the second. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_ARGUMENT = 2, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };
struct pci { char legacy[16]; unsigned numbers[5]; char bus_id[32]; };
struct field { unsigned id, scope; long long times[2]; int type, result; unsigned long long value; };

static int has(long gpu, const char *fault) { return gpu == 1 && !strncmp(getenv("FAULT"), fault, strlen(fault)); }

int nvmlInit_v2(void) { return has(1, "mismatch") ? VERSION_MISMATCH : OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index; return has(index, "lost") ? GPU_IS_LOST : OK; }
int nvmlDeviceGetPciInfo_v3(long gpu, struct pci *pci) { sprintf(pci->bus_id, "00000000:%dB:00.0", (int)gpu); return OK; }
int nvmlDeviceGetEccMode(long gpu, int *now, int *next) { *now = *next = 1; return OK; }
int nvmlDeviceGetTotalEccErrors(long gpu, int uncorrected, int aggregate, unsigned long long *count) {
    *count = uncorrected && !aggregate ? has(gpu, "ecc") : 9;
    return OK;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, unsigned long long *reasons) {
    *reasons = has(gpu, "brake") ? 0x88 : 0x05;
    return OK;
}
int nvmlDeviceGetNvLinkState(long gpu, unsigned link, int *is_up) {
    *is_up = !(link == 2 && has(gpu, "link"));
    return link < 4 ? OK : INVALID_ARGUMENT;
}
int nvmlDeviceGetMigMode(long gpu, unsigned *now, unsigned *next) { *now = *next = has(gpu, "link, as in MIG"); return OK; }
int nvmlDeviceGetFieldValues(long gpu, int count, struct field *field) {
    field->type = 1;
    field->result = OK;
    field->value = (field->id == 144 && has(gpu, "pending")) || (field->id == 145 && has(gpu, "unmapped"));
    if (field->id == 230 && has(gpu, "reboot")) field->value = 2;
    if (field->id == 230 && has(gpu, "old driver")) field->result = INVALID_ARGUMENT;
    if (field->id == 226) field->value = has(gpu, "old driver");
    return OK;
}
