package condor

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
)

// pool is the one partition.
const pool = "pool"

// slot is a machine's ClassAd. That of a partitionable slot gives what is left as Cpus and GPUs.
type slot struct {
	Name, State, PartitionableSlot, Cpus, GPUs    command.Value
	TotalSlotCpus, TotalSlotMemory, TotalSlotGPUs command.Value
	DeviceName                                    command.Value `json:"GPUs_DeviceName"`
	OldDeviceName                                 command.Value `json:"CUDADeviceName"`
}

const slotAttributes = "Name,State,PartitionableSlot,Cpus,GPUs,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs," +
	"GPUs_DeviceName,CUDADeviceName"

// Snapshot implements lrm.Driver. Each slot is a host, since no job spans two. The jobs are those of this submit host;
// the others' show only as cores that are not free.
func (d *Driver) Snapshot(ctx context.Context) (availability.Snapshot, error) {
	slots, err := ask[slot](ctx, d, "condor_status", slotAttributes, "-constraint", "DynamicSlot =!= true && BackfillSlot =!= true")
	if err != nil {
		return availability.Snapshot{}, err
	}
	// A collector that has just restarted knows no machines.
	if len(slots) == 0 {
		return availability.Snapshot{}, errors.New("condor_status shows no machines")
	}
	jobs, err := ask[job](ctx, d, "condor_q", jobAttributes, "-allusers")
	if err != nil {
		return availability.Snapshot{}, err
	}
	return snapshot(slots, jobs, time.Now()), nil
}

// dynamic matches what sets "slot1_7@host" apart from its parent "slot1@host".
var dynamic = regexp.MustCompile(`_\d+@`)

func snapshot(slots []slot, jobs []job, now time.Time) availability.Snapshot {
	var c command.Census
	c.Partition(availability.Partition{Name: pool, Default: true})
	for _, s := range slots {
		h := availability.Host{
			Name: string(s.Name), Down: s.State == "Owner" || s.State == "Drained",
			CPUs: max(s.TotalSlotCpus.Int(), s.Cpus.Int()), MemMB: s.TotalSlotMemory.Int(),
			GPUs: max(s.TotalSlotGPUs.Int(), s.GPUs.Int()), GPUType: command.Model(string(cmp.Or(s.DeviceName, s.OldDeviceName))),
		}
		if s.State == "Unclaimed" || s.State == "Backfill" || s.PartitionableSlot == "true" {
			h.FreeCPUs, h.FreeGPUs = s.Cpus.Int(), s.GPUs.Int()
		}
		c.Host(pool, h)
	}
	slices.SortFunc(jobs, func(a, b job) int {
		return cmp.Or(cmp.Compare(a.ClusterID.Int(), b.ClusterID.Int()), cmp.Compare(a.ProcID.Int(), b.ProcID.Int()))
	})
	for _, j := range jobs {
		b := availability.Booking{
			Name: string(j.JobBatchName), CPUs: max(j.RequestCpus.Int(), 1), GPUs: j.RequestGPUs.Int(),
			Time: time.Duration(j.MaxRuntime.Int()) * time.Second,
		}
		switch state, _ := j.stage(); {
		case state == lrm.Running:
			b.Time = command.Left(b.Time, now.Sub(j.JobCurrentStartDate.Time()))
			c.Running(b, []string{dynamic.ReplaceAllString(string(j.RemoteHost), "@")})
		// Jobs of the scheduler, grid and local universes take no slot.
		case state == lrm.Waiting && !slices.Contains([]command.Value{"7", "9", "12"}, j.JobUniverse):
			c.Waiting(pool, b, 1)
		}
	}
	return c.Snapshot()
}
