package pbs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// options returns the arguments of qsub that say what is wanted and where.
func (d *Driver) options(ctx context.Context, r lrm.Request) ([]string, error) {
	s := r.Shape
	pro, err := d.isPro(ctx)
	if err != nil {
		return nil, err
	}
	var args []string
	if pro {
		args, err = d.selection(ctx, s)
		// Without -f, qsub leaves a daemon on the login node. To Torque the letter means something else.
		args = append(args, "-f")
	} else {
		args, err = nodes(s)
	}
	if s.Time > 0 {
		args = append(args, "-l", "walltime="+command.Clock(s.Time))
	}
	// A reservation is a queue.
	return slices.Concat(args, command.Option("-q", cmp.Or(r.Reservation, s.Place.Partition)), command.Option("-A", s.Place.Account)), err
}

// own reports the resources that a shape sets.
func own(name string) bool {
	return slices.Contains(strings.Fields("ncpus mpiprocs ompthreads mem vmem ngpus ppn gpus mics"), strings.ToLower(name))
}

// selection words a shape for Pro.
func (d *Driver) selection(ctx context.Context, s work.Shape) ([]string, error) {
	features, err := command.Features(s.Place.Constraint, own)
	if err != nil {
		return nil, err
	}
	l := command.SpreadEvenly(s)
	chunks := fmt.Sprintf("select=%d:ncpus=%d", l.Chunks, l.CPUs)
	if s.Own {
		chunks += fmt.Sprintf(":mpiprocs=%d:ompthreads=%d", l.Procs, l.CPUs/l.Procs)
	}
	if l.MemMB > 0 {
		chunks += fmt.Sprintf(":mem=%dmb", l.MemMB)
	}
	if l.GPUs > 0 {
		chunks += fmt.Sprintf(":ngpus=%d", l.GPUs)
	}
	if l.GPUs > 0 && s.GPUType != "" {
		key, err := d.gpuType.Get(ctx, d.askGPUType)
		if err != nil {
			return nil, err
		}
		features = append(features, command.Feature{Name: key, Value: s.GPUType})
	}
	for _, f := range features {
		// A plus would start another chunk.
		if strings.Contains(f.Value, "+") {
			return nil, command.Refuse("PBS cannot take the + in %q", f.Value)
		}
		chunks += ":" + f.Name + "=" + cmp.Or(f.Value, "True")
	}
	var place []string
	if l.Apart && l.Chunks > 1 {
		place = append(place, "scatter")
	}
	if s.Exclusive {
		place = append(place, "exclhost")
	}
	if len(place) == 0 {
		return []string{"-l", chunks}, nil
	}
	return []string{"-l", chunks, "-l", "place=" + strings.Join(place, ":")}, nil
}

// askGPUType returns the resource in which this site's nodes name the type of their GPUs.
func (d *Driver) askGPUType(ctx context.Context) (string, error) {
	all, err := d.ask(ctx, "", "pbsnodes", "-av")
	for _, n := range all {
		if key := gpuTypeKey(n); key != "" {
			return key, nil
		}
	}
	return "", cmp.Or(err, command.Refuse("no node of this PBS names the type of its GPUs"))
}

func gpuTypeKey(node record) string {
	for _, key := range command.GPUTypeKeys {
		if node.get[available+key] != "" {
			return key
		}
	}
	return ""
}

// nodes words a shape for Torque, where a feature is a property of a node.
func nodes(s work.Shape) ([]string, error) {
	features, err := command.Features(s.Place.Constraint, own)
	if err != nil {
		return nil, err
	}
	l := command.SpreadEvenly(s)
	wanted := fmt.Sprintf("nodes=%d:ppn=%d", l.Chunks, l.CPUs)
	if l.GPUs > 0 {
		wanted += fmt.Sprintf(":gpus=%d", l.GPUs)
	}
	if s.GPUType != "" {
		return nil, command.Refuse("Torque has no types of GPU; name a property of the nodes with --constraint")
	}
	for _, f := range features {
		if f.Value != "" {
			return nil, command.Refuse("Torque's properties have no values, so it cannot meet %s=%s", f.Name, f.Value)
		}
		wanted += ":" + f.Name
	}
	if s.Size.MemMB > 0 {
		wanted += fmt.Sprintf(",mem=%dmb", s.Size.MemMB)
	}
	if s.Exclusive {
		return []string{"-l", wanted, "-n"}, nil
	}
	return []string{"-l", wanted}, nil
}
