package oar

import (
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	jobs "github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/drivertest"
)

// These have what the test cluster lacks: quoted numbers, hosts that sleep or drain, and jobs of other types.
const (
	someCores = `{
"1": {"resource_id": "1", "network_address": "a", "type": "default", "state": "Alive", "gpu": "1", "gpu_model": "Tesla V100-PCIE"},
"2": {"resource_id": "2", "network_address": "a", "type": "default", "state": "Alive", "gpu": "2", "gpu_model": "Tesla V100-PCIE"},
"3": {"resource_id": "3", "network_address": "b", "type": "default", "state": "Absent", "available_upto": "2147483646", "gpu": null},
"4": {"resource_id": "4", "network_address": "c", "type": "default", "state": "Alive", "drain": "YES", "gpu": 0},
"5": {"resource_id": "5", "network_address": "a", "type": "disk", "state": "Alive"}}`
	someJobs = `{
"1": {"Job_Id": 1, "name": "runs", "state": "Running", "queue": "default", "assigned_resources": ["1", "5"], "walltime": "600", "startTime": "1900"},
"2": {"Job_Id": 2, "name": null, "state": "Running", "queue": "besteffort", "types": ["besteffort"], "assigned_resources": [2]},
"3": {"Job_Id": 3, "name": "unplaced", "state": "Waiting", "queue": "default", "reservation": "None", "scheduledStart": null},
"4": {"Job_Id": 4, "name": "first", "state": "Waiting", "queue": "long", "reservation": "None", "scheduledStart": 2600,
      "message": "R=2,W=1:0:0,J=B", "wanted_resources": "-l \"/network_address=1/gpu=2,walltime=1:0:0\"", "walltime": 3600},
"5": {"Job_Id": 5, "state": "Waiting", "queue": "default", "reservation": "Scheduled"}}`
)

var now = time.Unix(2000, 0)

func TestSnapshot(t *testing.T) {
	hosts, _ := readHosts(someCores)
	queue, err := readJobs(someJobs)
	partitions := snapshot(hosts, queue, "long", now).Partitions
	drivertest.Equal(t, len(partitions), err, 3)
	drivertest.Equal(t, partitions[2], nil, availability.Partition{
		Name: "long", Default: true, DefaultTime: 2 * time.Hour,
		Hosts: []availability.Host{
			{Name: "a", CPUs: 2, FreeCPUs: 1, GPUs: 2, FreeGPUs: 1, GPUType: "V100"}, {Name: "b", CPUs: 1, FreeCPUs: 1}, {Name: "c", CPUs: 1, Down: true},
		},
		Running: []availability.Booking{{Name: "runs", CPUs: 1, GPUs: 1, Time: 500 * time.Second}},
		Waiting: []availability.Booking{{Name: "first", CPUs: 2, GPUs: 2, Time: time.Hour}, {Name: "unplaced", CPUs: 1}},
	})
}

func TestResources(t *testing.T) {
	hosts, _ := readHosts(someCores)
	for want, s := range map[string]work.Shape{
		"{(gpu_model = 'Tesla V100-PCIE')}/network_address=1/gpu=2": {Size: jobs.Resources{CPUs: 2, GPUs: 1}, GPUType: "v100"},
		"/resource_id=3":     {Size: jobs.Resources{CPUs: 3, MemMB: 100}, NTasks: 3},
		"/network_address=3": {Size: jobs.Resources{CPUs: 3}, NTasks: 3, Exclusive: true},
	} {
		got, err := resources(s, hosts)
		drivertest.Equal(t, got, err, want)
	}
}

func TestOnlyALastingHoldIsStuck(t *testing.T) {
	held := job{State: "Hold", SubmissionTime: "2000"}
	for age, want := range map[time.Duration]lrm.State{time.Second: lrm.Waiting, time.Hour: lrm.Stuck} {
		got, _ := held.stage(now.Add(age))
		drivertest.Equal(t, got, nil, want)
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(someCores, someJobs)
	f.Fuzz(func(t *testing.T, coreText, jobText string) {
		hosts, _ := readHosts(coreText)
		queue, _ := readJobs(jobText)
		drivertest.Sound(t, snapshot(hosts, queue, "default", now))
		if wanted, err := resources(work.Shape{Size: jobs.Resources{CPUs: 2, GPUs: 1}}, hosts); (wanted == "") == (err == nil) {
			t.Errorf("got %q, %v", wanted, err)
		}
	})
}
