package local

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/souk/souk/market/job"
)

// VisibleGPUs is the variable that confines a process, and so a site, to some GPUs.
const VisibleGPUs = "CUDA_VISIBLE_DEVICES"

// Machine returns the cores, memory and GPUs that this process may use.
func Machine() job.Resources {
	return job.Resources{CPUs: runtime.NumCPU(), MemMB: memoryMB(), GPUs: len(gpus())}
}

// memoryMB is the host's memory, or the limit of a control group above this process if that is lower.
func memoryMB() int {
	var kB int64
	info, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscanf(string(info), "MemTotal: %d", &kB)
	limits := []string{"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory.max"}
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		if group, ok := strings.CutPrefix(strings.TrimSpace(line), "0::/"); ok {
			for ; filepath.IsLocal(group) && group != "."; group = filepath.Dir(group) {
				limits = append(limits, filepath.Join("/sys/fs/cgroup", group, "memory.max"))
			}
		}
	}
	for _, file := range limits {
		text, _ := os.ReadFile(file)
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			kB = min(kB, limit>>10)
		}
	}
	return int(kB >> 10)
}

// MemoryLeft is the share of the host's memory that could still be had, or 1 if the system does not say.
func MemoryLeft() float64 {
	var total, free, available float64
	info, _ := os.ReadFile("/proc/meminfo")
	if _, err := fmt.Sscanf(string(info), "MemTotal: %f kB\nMemFree: %f kB\nMemAvailable: %f", &total, &free, &available); err != nil {
		return 1
	}
	return available / total
}

// gpus names the GPUs as CUDA does: those that this process was confined to, or else all that have a device.
func gpus() []string {
	var names []string
	if list, confined := os.LookupEnv(VisibleGPUs); confined {
		for name := range strings.SplitSeq(list, ",") {
			// CUDA stops at the first name that is not valid, and "-1" is the usual way to hide all.
			if name = strings.TrimSpace(name); name == "" || name[0] == '-' {
				break
			}
			names = append(names, name)
		}
		return names
	}
	devices, _ := filepath.Glob("/dev/nvidia[0-9]*")
	for n := range devices {
		names = append(names, strconv.Itoa(n))
	}
	return names
}
