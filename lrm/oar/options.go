package oar

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// maxGroups bounds the processes that are each asked for by a group of their own. OAR searches for every group anew.
const maxGroups = 256

// options returns the arguments of oarsub that say what is wanted and where.
func (d *Driver) options(ctx context.Context, s work.Shape) ([]string, error) {
	if err := command.CheckPlain(s); err != nil {
		return nil, err
	}
	var hosts []host
	if s.Size.GPUs > 0 || s.Size.MemMB > 0 || s.Exclusive {
		var err error
		if hosts, err = d.hosts.Get(ctx, d.askHosts); err != nil {
			return nil, err
		}
	}
	wanted, err := resources(s, hosts)
	if err != nil {
		return nil, err
	}
	if s.Time > 0 {
		wanted += ",walltime=" + command.Clock(s.Time)
	}
	return slices.Concat([]string{"-l", wanted}, command.Option("-q", s.Place.Partition), command.Option("--project", s.Place.Account)), nil
}

// resources returns the value of -l without the time. It counts cores as resource_id, the one name that every site
// has, and puts conditions in braces, which leaves -p to the site's own arguments.
func resources(s work.Shape, hosts []host) (string, error) {
	features, err := command.Features(s.Place.Constraint, func(name string) bool { return strings.EqualFold(name, "type") })
	if err != nil {
		return "", err
	}
	var conditions []string
	for _, f := range features {
		conditions = append(conditions, fmt.Sprintf("%s = '%s'", f.Name, cmp.Or(f.Value, "YES")))
	}
	l := command.SpreadEvenly(s)
	// OAR books no memory. The most that can be had is a host that is large enough.
	if l.MemMB > 0 && slices.ContainsFunc(hosts, func(h host) bool { return h.memMB > 0 }) {
		conditions = append(conditions, fmt.Sprintf("memnode >= %d", l.MemMB))
	}
	part := fmt.Sprintf("/resource_id=%d", l.CPUs)
	if l.GPUs > 0 {
		n, condition, err := gpus(l, s.GPUType, hosts)
		if err != nil {
			return "", err
		}
		part, conditions = fmt.Sprintf("/gpu=%d", n), append(conditions, condition)
	}
	where := ""
	if len(conditions) > 0 {
		where = "{" + strings.Join(conditions, " AND ") + "}"
	}
	switch {
	case s.Exclusive:
		return where + fmt.Sprintf("/network_address=%d", wholeHosts(l, hosts)), nil
	case l.Apart:
		return where + fmt.Sprintf("/network_address=%d", l.Chunks) + part, nil
	case l.CPUs == 1 && l.GPUs == 0:
		return where + fmt.Sprintf("/resource_id=%d", l.Chunks), nil
	case l.Chunks > maxGroups:
		return "", command.Refuse("OAR can place at most %d processes of several cores; give the number of nodes", maxGroups)
	}
	return strings.Join(slices.Repeat([]string{where + "/network_address=1" + part}, l.Chunks), "+"), nil
}

// wholeHosts returns how many hosts hold the layout, if they are of the smallest kind that holds a chunk.
func wholeHosts(l command.Layout, hosts []host) int {
	if l.Apart {
		return l.Chunks
	}
	n := 1
	for _, h := range hosts {
		each := len(h.cores) / l.CPUs
		if l.GPUs > 0 {
			each = min(each, len(gpusOf(h.cores))/l.GPUs)
		}
		if each > 0 {
			n = max(n, command.Ceil(l.Chunks, each))
		}
	}
	return n
}

// gpus returns how many GPUs to ask for in a chunk, and the condition that finds them. In OAR a GPU is a group of
// cores, so a chunk that needs more cores than its GPUs have takes more GPUs.
func gpus(l command.Layout, kind string, hosts []host) (int, string, error) {
	n := 0
	var models []string
	for _, h := range hosts {
		count := len(gpusOf(h.cores))
		if count < l.GPUs || len(h.cores) < l.CPUs || kind != "" && !strings.EqualFold(kind, command.Model(h.gpuModel)) {
			continue
		}
		n = max(n, l.GPUs, min(command.Ceil(l.CPUs, len(h.cores)/count), count))
		models = append(models, "gpu_model = '"+strings.ReplaceAll(h.gpuModel, "'", "''")+"'")
	}
	switch {
	case n == 0:
		return 0, "", command.Refuse("no host has %d cores and %d %s", l.CPUs, l.GPUs, strings.TrimSpace(kind+" GPUs"))
	case kind == "":
		return n, "gpu <> '0'", nil
	}
	slices.Sort(models)
	return n, "(" + strings.Join(slices.Compact(models), " OR ") + ")", nil
}
