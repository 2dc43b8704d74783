package gridengine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// options returns the arguments of qsub that say what is wanted and where. A trial leaves out what is measured on the
// hosts, because qsub -w takes every such resource for unknown.
func (d *Driver) options(ctx context.Context, r lrm.Request, trial bool) ([]string, error) {
	s := r.Shape
	if err := cmp.Or(command.CheckPlain(s), command.CheckNames(r.Reservation)); err != nil {
		return nil, err
	}
	args, err := d.place(ctx, s, trial)
	if s.Time > 0 {
		args = append(args, "-l", fmt.Sprintf("h_rt=%d", command.Ceil(s.Time, time.Second)))
	}
	return slices.Concat(args, command.Option("-P", s.Place.Account), command.Option("-ar", r.Reservation)), err
}

// place returns the options that qsub and qrsub share.
func (d *Driver) place(ctx context.Context, s work.Shape, trial bool) ([]string, error) {
	rs, err := d.resources.Get(ctx, d.askResources)
	if err != nil {
		return nil, err
	}
	queue := s.Place.Partition
	if queue == anyQueue {
		queue = ""
	}
	args := command.Option("-q", queue)
	l := command.SpreadEvenly(s)
	if slots := l.Chunks * l.CPUs; slots > 1 {
		name, err := d.environment(ctx, l, queue)
		if err != nil {
			return nil, err
		}
		args = append(args, "-pe", name, strconv.Itoa(slots))
	}
	wants, err := rs.wants(s, l, trial)
	return append(args, command.Option("-l", strings.Join(wants, ","))...), err
}

func (d *Driver) environment(ctx context.Context, l command.Layout, queue string) (string, error) {
	if l.Chunks == 1 && d.parallelEnv != "" {
		return d.parallelEnv, nil
	}
	all, err := d.environments.Get(ctx, d.askEnvironments)
	if err != nil {
		return "", err
	}
	return choose(all, l, queue)
}

// choose returns the parallel environment that suits a layout best.
func choose(all []environment, l command.Layout, queue string) (string, error) {
	name, best := "", 0
	for _, e := range all {
		if fit := e.fit(l); fit > best && (queue == "" || slices.Contains(e.queues, queue)) {
			name, best = e.name, fit
		}
	}
	switch {
	case name != "":
		return name, nil
	case l.Chunks > 1 && l.Apart:
		return "", command.Refuse("no parallel environment in %s queue gives %d slots on each host; ask for processes "+
			"(-n) and leave out the number of nodes", cmp.Or(queue, "any"), l.CPUs)
	}
	return "", command.Refuse("no parallel environment in %s queue gives %d slots on one host; name one as parallel_env "+
		"in souk.yaml", cmp.Or(queue, "any"), l.CPUs)
}

// fit is 0 if the environment could split a chunk or join hosts that must be apart, and otherwise the higher, the
// more freely it places the job.
func (e environment) fit(l command.Layout) int {
	each := command.Number(e.rule)
	switch {
	case e.rule == "$pe_slots" && l.Chunks == 1, (e.rule == "$fill_up" || e.rule == "$round_robin") && !l.Apart && l.CPUs == 1:
		return 3
	case each == l.CPUs, !l.Apart && each > 0 && each%l.CPUs == 0 && l.Chunks*l.CPUs%each == 0:
		return 2
	case e.rule == "$pe_slots" && !l.Apart:
		return 1
	}
	return 0
}

// memories are the resources by which sites book memory.
var memories = []string{"m_mem_free", "mem", "mem_free", "virtual_free", "h_rss", "h_data", "h_vmem"}

// leastAddressSpace is the least h_vmem of a host's part of a job, in MB. That limits addresses rather than memory in
// use, and the agent, like any Go program, sets aside about a gigabyte of them.
const leastAddressSpace = 2048

// wants returns the terms of -l for everything but time.
func (rs resources) wants(s work.Shape, l command.Layout, trial bool) ([]string, error) {
	features, err := command.Features(s.Place.Constraint, func(name string) bool {
		r := rs.find(name)
		return r.consumable() || r.name == "qname" || strings.HasPrefix(r.name, "h_") || strings.HasPrefix(r.name, "s_")
	})
	if err != nil {
		return nil, err
	}
	var wants []string
	for _, f := range features {
		wants = append(wants, f.Name+"="+cmp.Or(f.Value, "true"))
	}
	if s.Size.MemMB > 0 {
		wants = append(wants, rs.memory(l, trial)...)
	}
	if s.Exclusive {
		i := slices.IndexFunc(rs, func(r resource) bool { return r.exclusive })
		if i < 0 {
			return nil, command.Refuse("this Grid Engine has no resource for exclusive use of a host")
		}
		wants = append(wants, rs[i].name+"=true")
	}
	if s.Size.GPUs == 0 {
		return wants, nil
	}
	gpus, err := rs.gpus(s.GPUType, l)
	return append(wants, gpus...), err
}

// memory asks for every memory that the site books, since each has a default that would otherwise be the limit.
func (rs resources) memory(l command.Layout, trial bool) []string {
	var wants []string
	for _, r := range rs {
		if !slices.Contains(memories, r.name) || !r.consumable() {
			continue
		}
		mb := l.MemMB
		if r.name == "h_vmem" {
			mb = max(mb, leastAddressSpace)
		}
		if r.booked == "YES" {
			mb = command.Ceil(mb, l.CPUs)
		}
		wants = append(wants, fmt.Sprintf("%s=%dM", r.name, mb))
	}
	if len(wants) == 0 && !trial && rs.find("mem_free").name != "" {
		return []string{fmt.Sprintf("mem_free=%dM", l.MemMB)}
	}
	return wants
}

func (rs resources) gpus(kind string, l command.Layout) ([]string, error) {
	r, amount := rs.gpu(), float64(l.GPUs)
	switch {
	case r.name == "":
		return nil, command.Refuse("this Grid Engine has no consumable resource for GPUs")
	case r.booked == "YES":
		// Rounded down, so that the slots' shares add up to no more than the whole.
		amount = math.Floor(amount/float64(l.CPUs)*1e6) / 1e6
	case l.Chunks > 1 && (r.booked == "JOB" || !l.Apart):
		return nil, command.Refuse("this Grid Engine cannot book GPUs for each process; ask for one node")
	}
	wants := []string{r.name + "=" + strconv.FormatFloat(amount, 'f', -1, 64)}
	if kind == "" {
		return wants, nil
	}
	if key := rs.find(command.GPUTypeKeys...).name; key != "" {
		return append(wants, key+"="+kind), nil
	}
	return nil, command.Refuse("this Grid Engine has no resource for the type of a GPU")
}
