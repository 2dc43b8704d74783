package oar

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm/command"
)

// defaultTime is what OAR's stock admission rules give. A plain account can read neither a site's rules nor its limits.
const defaultTime = 2 * time.Hour

// core is a record of oarnodes. The fields from GPU on exist only where a site has added them.
type core struct {
	ID                 command.Value `json:"resource_id"`
	Host               string        `json:"network_address"`
	Type, State, Drain string
	AvailableUpto      command.Value `json:"available_upto"`
	GPU, Memnode       command.Value
	GPUModel           command.Value `json:"gpu_model"`
}

// up includes a host that is switched off to save energy, and starts on demand.
func (c core) up(now time.Time) bool {
	return c.Drain != "YES" && (c.State == "Alive" || c.State == "Absent" && c.AvailableUpto.Time().After(now))
}

type host struct {
	name, gpuModel string
	memMB          int
	cores          []core
}

// gpusOf returns the ids of the GPUs that some cores belong to.
func gpusOf(cores []core) map[int]bool {
	ids := map[int]bool{}
	for _, c := range cores {
		ids[c.GPU.Int()] = true
	}
	delete(ids, 0)
	return ids
}

func (d *Driver) askHosts(ctx context.Context) ([]host, error) {
	out, err := d.run.Ask(ctx, "oarnodes", "-J")
	if err != nil {
		return nil, err
	}
	return readHosts(out)
}

func readHosts(out string) ([]host, error) {
	cores, err := command.ReadJSON[map[string]core]("oarnodes", out)
	byName := map[string]host{}
	for _, c := range cores {
		if c.Type == "default" && c.Host != "" {
			h := byName[c.Host]
			byName[c.Host] = host{c.Host, max(h.gpuModel, string(c.GPUModel)), max(h.memMB, c.Memnode.Int()), append(h.cores, c)}
		}
	}
	if len(byName) == 0 {
		return nil, cmp.Or(err, command.Unreadable("oarnodes", out))
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b host) int { return cmp.Compare(a.name, b.name) }), nil
}

var queueOption = regexp.MustCompile(`(?:^| )(?:--queue[= ]|-q ?)(\S+)`)

// Snapshot implements lrm.Driver. Only OAR's administrator can list its queues, so the partitions are the stock queues,
// the one that the site's arguments name, and those that hold a job. Each has all the hosts.
func (d *Driver) Snapshot(ctx context.Context) (availability.Snapshot, error) {
	hosts, err := d.askHosts(ctx)
	if err != nil {
		return availability.Snapshot{}, err
	}
	jobs, err := d.jobs(ctx)
	if err != nil {
		return availability.Snapshot{}, err
	}
	return snapshot(hosts, jobs, cmp.Or(command.Last(queueOption, strings.Join(d.args, " ")), "default"), time.Now()), nil
}

func snapshot(hosts []host, jobs []job, usual string, now time.Time) availability.Snapshot {
	queues := []string{usual, "default", "besteffort"}
	for _, j := range jobs {
		queues = append(queues, j.Queue)
	}
	slices.Sort(queues)
	queues = slices.Compact(queues)
	// A best-effort job gives way to any other, and an inner job lies within its container.
	jobs = slices.DeleteFunc(jobs, func(j job) bool {
		return slices.ContainsFunc(j.Types, func(t string) bool { return t == "besteffort" || strings.HasPrefix(t, inner("")) })
	})
	busy := map[command.Value]bool{}
	for _, j := range jobs {
		for _, id := range j.Resources {
			busy[id] = true
		}
	}

	var c command.Census
	for _, name := range queues {
		c.Partition(availability.Partition{Name: name, Default: name == usual, DefaultTime: defaultTime})
	}
	cores := map[command.Value]core{}
	for _, h := range hosts {
		state := h.state(busy, now)
		for _, name := range queues {
			c.Host(name, state)
		}
		for _, core := range h.cores {
			cores[core.ID] = core
		}
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return a.turn().Compare(b.turn()) })
	for _, j := range jobs {
		b := availability.Booking{Name: string(j.Name), Time: time.Duration(j.Walltime.Int()) * time.Second}
		switch {
		case len(j.Resources) > 0:
			var held []core
			var names []string
			for _, id := range j.Resources {
				if core, known := cores[id]; known {
					held, names = append(held, core), append(names, core.Host)
				}
			}
			b.CPUs, b.GPUs, b.Time = len(held), len(gpusOf(held)), command.Left(b.Time, now.Sub(j.StartTime.Time()))
			c.Running(b, names)
		case j.State == "Waiting" && j.Reservation == "None" && len(j.Dependencies) == 0:
			b.CPUs, b.GPUs = max(command.Number(command.Last(estimate, j.Message)), 1), command.Number(command.Last(gpusWanted, j.Wanted))
			for _, name := range queues {
				c.Waiting(name, b, 1)
			}
		}
	}
	return c.Snapshot()
}

var (
	// estimate matches OAR's own count of a job's cores.
	estimate   = regexp.MustCompile(`^R=(\d+),`)
	gpusWanted = regexp.MustCompile(`/gpu=(\d+)`)
)

// turn is when OAR means to start the job. One that it has not yet placed comes last.
func (j job) turn() time.Time { return cmp.Or(j.ScheduledStart, "99999999999").Time() }

func (h host) state(busy map[command.Value]bool, now time.Time) availability.Host {
	s := availability.Host{Name: h.name, CPUs: len(h.cores), MemMB: h.memMB, GPUs: len(gpusOf(h.cores)), Down: true}
	var taken []core
	for _, c := range h.cores {
		if s.Down = s.Down && !c.up(now); busy[c.ID] || !c.up(now) {
			taken = append(taken, c)
		}
	}
	s.FreeCPUs, s.FreeGPUs = s.CPUs-len(taken), s.GPUs-len(gpusOf(taken))
	if s.GPUs > 0 {
		s.GPUType = command.Model(h.gpuModel)
	}
	return s
}
