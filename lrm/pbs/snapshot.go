package pbs

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
)

const (
	available = "resources_available."
	assigned  = "resources_assigned."
)

// site is everything that PBS shows.
type site struct {
	server              record
	queues, nodes, jobs []record
}

// Snapshot implements lrm.Driver.
func (d *Driver) Snapshot(ctx context.Context) (availability.Snapshot, error) {
	pro, err := d.isPro(ctx)
	allNodes := "-a"
	if pro {
		allNodes = "-av"
	}
	ask := func(heading, name string, args ...string) (records []record) {
		if err == nil {
			records, err = d.ask(ctx, heading, name, args...)
		}
		return records
	}
	servers := ask("Server:", "qstat", "-B", "-f")
	s := site{queues: ask("Queue:", "qstat", "-Q", "-f"), nodes: ask("", "pbsnodes", allNodes), jobs: ask("Job Id:", "qstat", "-f", "-t")}
	if err != nil || len(servers) == 0 {
		return availability.Snapshot{}, cmp.Or(err, command.Unreadable("qstat -B", ""))
	}
	s.server = servers[0]
	return s.snapshot(), nil
}

var reservationQueue = regexp.MustCompile(`^[RSM]\d+$`)

func (s site) snapshot() availability.Snapshot {
	var c command.Census
	gpusInUse := map[string]int{}
	for _, j := range s.jobs {
		if state, _ := stage(j); state == lrm.Running {
			for _, host := range places(j.get["exec_gpus"]) {
				gpusInUse[strings.TrimSuffix(host, "-gpu")]++
			}
		}
	}
	// A job in an execution queue also stands in the way of the routing queues that lead there.
	ahead := map[string][]string{}
	for _, q := range s.queues {
		if reservationQueue.MatchString(q.name) || isTrue(q.get["from_route_only"]) {
			continue
		}
		targets := s.targets(q)
		c.Partition(s.partition(q, targets))
		for _, h := range s.hosts(targets, gpusInUse) {
			c.Host(q.name, h)
		}
		for _, t := range append(targets, q) {
			if !slices.Contains(ahead[t.name], q.name) {
				ahead[t.name] = append(ahead[t.name], q.name)
			}
		}
	}
	// PBS does not show its scheduler's order, so the waiting jobs are taken in the order of their submission.
	for _, j := range s.jobs {
		b := booking(j)
		switch state, _ := stage(j); {
		case strings.Contains(j.name, "[]"): // An array's tasks are listed one by one.
		case state == lrm.Running:
			b.Time = command.Left(b.Time, command.Duration(j.get["resources_used.walltime"]))
			c.Running(b, places(j.get["exec_host"]))
		case state == lrm.Waiting && j.get["job_state"] == "Q":
			for _, queue := range ahead[j.get["queue"]] {
				c.Waiting(queue, b, 1)
			}
		}
	}
	return c.Snapshot()
}

func isTrue(text string) bool { return strings.EqualFold(text, "true") }

// targets returns the execution queues that a queue's jobs may end up in.
func (s site) targets(q record) []record {
	var targets []record
	seen := map[string]bool{q.name: true}
	for todo := []record{q}; len(todo) > 0; todo = todo[1:] {
		if !strings.HasPrefix(strings.ToLower(todo[0].get["queue_type"]), "r") {
			targets = append(targets, todo[0])
			continue
		}
		for to := range strings.SplitSeq(todo[0].get["route_destinations"], ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(to), "@")
			if i := slices.IndexFunc(s.queues, func(q record) bool { return q.name == name }); i >= 0 && !seen[name] {
				seen[name], todo = true, append(todo, s.queues[i])
			}
		}
	}
	return targets
}

func (s site) partition(q record, targets []record) availability.Partition {
	const most, usual = "resources_max.walltime", "resources_default.walltime"
	open := func(q record) bool { return isTrue(q.get["enabled"]) && isTrue(q.get["started"]) }
	p := availability.Partition{
		Name: q.name, Default: q.name == s.server.get["default_queue"],
		Closed: !open(q) || !slices.ContainsFunc(targets, open),
	}
	for _, t := range targets {
		limit := command.Duration(cmp.Or(q.get[most], t.get[most], s.server.get[most]))
		if p.MaxTime = max(p.MaxTime, limit); limit == 0 {
			p.MaxTime = 0
			break
		}
	}
	p.DefaultTime = cmp.Or(command.Duration(cmp.Or(q.get[usual], s.server.get[usual])), p.MaxTime)
	return p
}

// serves reports whether a node runs the jobs of an execution queue. Sites tie them together by the node's queue
// attribute, by a resource that the queue gives to every chunk, or on Torque by a property.
func serves(node, q record) bool {
	if tied := node.get["queue"]; tied != "" || isTrue(q.get["hasnodes"]) {
		return tied == q.name
	}
	holds := func(list, word string) bool { return slices.Contains(strings.Split(list, ","), word) }
	for key, value := range q.get {
		name, found := strings.CutPrefix(key, "default_chunk.")
		if found && !own(name) && strings.IndexAny(value, "0123456789") != 0 && !holds(cmp.Or(node.get[available+name], "False"), value) {
			return false
		}
	}
	need := q.get["resources_default.neednodes"]
	return need == "" || holds(node.get["properties"], need)
}

var (
	down = regexp.MustCompile(`down|offline|unknown|stale|unresolvable|maintenance`)
	// full matches the states in which a node takes no further job, whatever it has left.
	full    = regexp.MustCompile(`exclusive|busy|reserve`)
	physmem = regexp.MustCompile(`physmem=(\w+)`)
	// held matches the cores of one job in Torque's list "0-3/12.server,4,6/13.server".
	held = regexp.MustCompile(`(?:^|, ?)([\d,-]+)/`)
)

// hosts returns the hosts of some queues. Pro may show one host as several vnodes.
func (s site) hosts(queues []record, gpusInUse map[string]int) []availability.Host {
	var hosts []availability.Host
	index := map[string]int{}
	for _, n := range s.nodes {
		part := vnode(n, gpusInUse)
		if part.CPUs == 0 || !slices.ContainsFunc(queues, func(q record) bool { return serves(n, q) }) {
			continue
		}
		i, known := index[part.Name]
		if !known {
			index[part.Name], hosts = len(hosts), append(hosts, part)
			continue
		}
		h := &hosts[i]
		h.CPUs, h.FreeCPUs, h.MemMB = h.CPUs+part.CPUs, h.FreeCPUs+part.FreeCPUs, h.MemMB+part.MemMB
		h.GPUs, h.FreeGPUs, h.GPUType = h.GPUs+part.GPUs, h.FreeGPUs+part.FreeGPUs, cmp.Or(h.GPUType, part.GPUType)
		h.Down = h.Down && part.Down
	}
	return hosts
}

func vnode(n record, gpusInUse map[string]int) availability.Host {
	h := availability.Host{
		Name: short(cmp.Or(n.get[available+"host"], n.name)), Down: down.MatchString(n.get["state"]),
		CPUs:    cmp.Or(n.number(available+"ncpus"), n.number("np")),
		MemMB:   command.Megabytes(cmp.Or(n.get[available+"mem"], command.Last(physmem, n.get["status"]))),
		GPUs:    cmp.Or(n.number(available+"ngpus"), n.number("gpus")),
		GPUType: n.get[available+gpuTypeKey(n)],
	}
	if h.Down || full.MatchString(n.get["state"]) {
		return h
	}
	h.FreeCPUs, h.FreeGPUs = h.CPUs-n.number(assigned+"ncpus"), h.GPUs-n.number(assigned+"ngpus")-gpusInUse[h.Name]
	if n.get["np"] != "" {
		for _, m := range held.FindAllStringSubmatch(n.get["jobs"], -1) {
			h.FreeCPUs -= command.Tasks(m[1])
		}
	}
	return h
}

func short(host string) string { name, _, _ := strings.Cut(host, "."); return name }

// maxPlaces bounds the cores of one job.
const maxPlaces = 1_000_000

// places names a host once for each core in a list such as Pro's "a/0*8+b/1" or Torque's "a/0-7+b/0,2".
func places(list string) []string {
	var hosts []string
	for part := range strings.SplitSeq(list, "+") {
		host, cores, found := strings.Cut(part, "/")
		if !found {
			continue
		}
		n := command.Tasks(cores)
		if _, times, found := strings.Cut(cores, "*"); found {
			n = command.Number(times)
		}
		hosts = append(hosts, slices.Repeat([]string{short(host)}, min(n, maxPlaces-len(hosts)))...)
	}
	return hosts
}

var (
	perNode     = regexp.MustCompile(`:ppn=(\d+)`)
	gpusPerNode = regexp.MustCompile(`:gpus=(\d+)`)
)

func booking(j record) availability.Booking {
	b := availability.Booking{Name: j.get["Job_Name"], Time: command.Duration(j.get["Resource_List.walltime"])}
	if wanted := j.get["Resource_List.nodes"]; wanted != "" && j.get["Resource_List.select"] == "" {
		for part := range strings.SplitSeq(wanted, "+") {
			count := min(max(command.Number(part), 1), maxPlaces)
			b.CPUs += count * min(max(command.Number(command.Last(perNode, part)), 1), maxPlaces)
			b.GPUs += count * min(command.Number(command.Last(gpusPerNode, part)), maxPlaces)
		}
	}
	b.CPUs = max(b.CPUs, j.number("Resource_List.ncpus"), j.number("Resource_List.procs"), 1)
	b.CPUs, b.GPUs = min(b.CPUs, maxPlaces), min(max(b.GPUs, j.number("Resource_List.ngpus")), maxPlaces)
	return b
}
