package slurm

import (
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/test/drivertest"
)

// These have what the test cluster lacks: a banner, hosts in trouble, an array, and other releases' ways with GPUs.
const (
	someHosts = `CLUSTER: north
gpu*|up|1-00:00:00|n/a|g01|mixed|2/6/0/8|64000|gpu:a100:4(S:0-1)|gpu:a100:1(IDX:0)~
gpu*|up|1-00:00:00|n/a|g02|drained|0/0/8/8|64000|(null)|gpu:0~
`
	someJobs = `1|RUNNING|5|gpu|g[01,07]|N/A|10:00|4|2|2|cpu=4,gres/gpu=2,gres/gpu:a100=2|N/A|N/A|N/A|None|a|b~
2|PENDING|5|gpu||1-99%2|UNLIMITED|1|1|1|cpu=1|N/A|gres:gpu:2|N/A|Priority|array~
3|PENDING|9|gpu||N/A|1:00|8|1|1|cpu=8|N/A|N/A|N/A|Resources|urgent~
4|PENDING|9|gpu||N/A|1:00|8|1|1|cpu=8|N/A|N/A|N/A|Dependency|later~
`
)

func read(hostText, jobText string) (availability.Snapshot, error) {
	hosts, _ := readTable("sinfo", hostText, "~", len(hostFields))
	jobs, err := readTable("squeue", jobText, "~", len(jobFields))
	return snapshot(hosts, jobs), err
}

func TestSnapshot(t *testing.T) {
	snap, err := read(someHosts, someJobs)
	array := availability.Booking{Name: "array", CPUs: 1, GPUs: 2}
	drivertest.Equal(t, snap.Partitions, err, []availability.Partition{{
		Name: "gpu", Default: true, MaxTime: 24 * time.Hour, DefaultTime: 24 * time.Hour,
		Hosts: []availability.Host{
			{Name: "g01", CPUs: 8, FreeCPUs: 6, MemMB: 64000, GPUs: 4, FreeGPUs: 3, GPUType: "a100"},
			{Name: "g02", CPUs: 8, MemMB: 64000, Down: true},
		},
		Running: []availability.Booking{{Name: "a|b", CPUs: 2, GPUs: 1, Time: 10 * time.Minute}},
		Waiting: []availability.Booking{{Name: "urgent", CPUs: 8, Time: time.Minute}, array, array},
	}})
	_, err = read(someHosts, strings.TrimSuffix(someJobs, "~\n"))
	drivertest.WantUnknown(t, err)
}

func FuzzSnapshot(f *testing.F) {
	f.Add(someHosts, someJobs)
	f.Fuzz(func(t *testing.T, hosts, jobs string) {
		snap, _ := read(hosts, jobs)
		drivertest.Sound(t, snap)
	})
}
