package slurm

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/drivertest"
)

func TestRealSlurm(t *testing.T) {
	c := clusters.Slurm(t, clusters.GPUs(2), clusters.SlurmConf("PartitionName=short Nodes=n2 MaxTime=10", "MessageTimeout=5"))
	s := drivertest.OnCluster(t, c, New, Commands)
	s.Operator, s.Query = New(lrm.Options{Env: append(os.Environ(), c.Env...)}), "sinfo"
	drivertest.Run(t, s, drivertest.Checks{
		"shapes":              shapes,
		"account":             account,
		"srun":                srun,
		"stuck":               overTheLimit,
		"exclusive":           exclusive,
		"hostile job names":   hostileNames,
		"plain users' limits": plainUserCannotReserve,
		"requeue":             cannotBeRequeued,
	})
}

func shapes(s drivertest.Site, t *testing.T) {
	for want, shape := range map[string]work.Shape{
		"1 1 3 100M 2:00 short gres:gpu:fake:1": {
			Size: job.Resources{CPUs: 3, MemMB: 100, GPUs: 1}, GPUType: "fake", Time: 61 * time.Second, Place: work.Place{Partition: "short"},
		},
		"2 4 8 300M 1:00:00 batch gres:gpu:1": {Own: true, Size: job.Resources{CPUs: 8, MemMB: 600, GPUs: 2}, NTasks: 4, Nodes: 2},
		"1 2 2 50M 5:00 short N/A": {
			Own: true, Size: job.Resources{CPUs: 2, MemMB: 100, GPUs: 1}, NTasks: 2, Time: 5 * time.Minute,
			Place: work.Place{Partition: "short"}, Sbatch: []string{"--comment=a b"},
		},
	} {
		r := s.Request(t, `echo $(squeue -h -j $SLURM_JOB_ID -O NumNodes,NumTasks,NumCPUs,MinMemory,TimeLimit,Partition,tres-per-node) $CUDA_VISIBLE_DEVICES`)
		r.Shape = shape
		if got := drivertest.Output(t, s.Driver, r); !strings.HasPrefix(got, want+" ") {
			t.Errorf("got %q, want %q and a GPU", got, want)
		}
	}
}

func account(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "echo $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION")
	r.Shape.Place = work.Place{Partition: "short", Account: "physics"}
	drivertest.Equal(t, drivertest.Output(t, s.Driver, r), nil, "physics short\n")
}

func srun(s drivertest.Site, t *testing.T) {
	r := s.Request(t, `GREETING=hello srun sh -c 'echo $GREETING $SLURMD_NODENAME' | sort`)
	r.Shape.Own, r.Shape.Nodes, r.Shape.Size.CPUs = true, 2, 2
	drivertest.Equal(t, drivertest.Output(t, s.Driver, r), nil, "hello n1\nhello n2\n")
}

func overTheLimit(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "true")
	r.Shape.Place.Partition, r.Shape.Time = "short", time.Hour
	drivertest.Submit(t, s.Driver, r)
	if reason := drivertest.Await(t, s.Driver, r.Tag, lrm.Stuck).Reason; !strings.HasPrefix(reason, "Partition") {
		t.Errorf("the reason is %q", reason)
	}
}

func exclusive(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "echo $SLURM_CPUS_ON_NODE")
	r.Shape.Own, r.Shape.Exclusive = true, true
	drivertest.Equal(t, drivertest.Output(t, s.Driver, r), nil, "16\n")
}

func hostileNames(s drivertest.Site, t *testing.T) {
	as := s.Cluster.As(clusters.Researcher)
	name := "x|\x1b[2J\n99|RUNNING|None|souk-forged-1"
	id := s.Cluster.Run(t, append(as, "sbatch", "--parsable", "-J", name, "-p", "short", "--gpus=1", "--wrap", "sleep 240")...)
	defer s.Cluster.Run(t, "scancel", id)
	jobs, err := s.Driver.List(t.Context(), []work.Tag{"souk-forged-1"})
	drivertest.Equal(t, len(jobs), err, 0)
	drivertest.Eventually(t, "the job to show in both partitions of its host", func() bool {
		snap, err := s.Driver.Snapshot(t.Context())
		drivertest.Equal(t, len(snap.Partitions), err, 2)
		return !slices.ContainsFunc(snap.Partitions, func(p availability.Partition) bool {
			return !slices.ContainsFunc(p.Running, func(b availability.Booking) bool {
				return b.Name == "x| [2J 99|RUNNING|None|souk-forged-1" && b.GPUs == 1
			})
		})
	})
}

func plainUserCannotReserve(s drivertest.Site, t *testing.T) {
	_, err := s.Driver.(lrm.Reserver).Reserve(t.Context(), lrm.Reservation{Tag: drivertest.Tag(), Length: time.Minute, CPUs: 1})
	drivertest.WantRefusal(t, err, "operators")
}

func cannotBeRequeued(s drivertest.Site, t *testing.T) {
	r := s.Request(t, "echo started; exec sleep 240")
	id := drivertest.Submit(t, s.Driver, r)
	drivertest.Eventually(t, "the job to start", func() bool { return drivertest.Log(r) != "" })
	if out, err := s.Cluster.Command("scontrol", "requeue", id).CombinedOutput(); err == nil {
		t.Errorf("the job could be requeued: %s", out)
	}
}
