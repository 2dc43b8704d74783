package node

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/local"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/node/engine"
)

// watchHealth tells the machine of the risks that can be read off this host, and of what the operator's probe says.
func (n *node) watchHealth(ctx context.Context, home string) {
	var last health.Machine
	for n.batch.driver != nil {
		m := health.Machine{Disk: diskRisk(n.settings.WorkDir)}
		if n.batch.Name == queue.Local {
			// Short of memory, the kernel kills one task and not all.
			const scarce, most = 0.05, 0.25
			m.Memory = most * max(1-local.MemoryLeft()/scarce, 0)
		}
		if n.settings.Probe != "" {
			level, err := probe(ctx, home, n.settings.Probe)
			if ctx.Err() != nil {
				return
			} else if m.Probe = 1 - level; m.Probe != last.Probe {
				n.log.Info("the probe has a new level", "level", level, "error", err)
			}
		}
		if m != last {
			n.engine.Post(func(t engine.Turn) { t.Health.Machine = m })
		}
		last = m
		select {
		case <-ctx.Done():
			return
		case <-time.After(n.settings.ProbeEvery):
		}
	}
}

// diskRisk rises as the last of a disk's room goes, and is 1 for one that does not answer.
func diskRisk(dir string) float64 {
	const ample = 256 << 20
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); errors.Is(err, syscall.ENOENT) {
		return 0
	} else if err != nil {
		return 1
	}
	return max(1-float64(fs.Bavail)*float64(fs.Bsize)/ample, 0)
}

// probe runs the operator's command. Its level is the first word that it prints, if that is one, and else whether it succeeds.
func probe(ctx context.Context, home, line string) (float64, error) {
	out, err := command.New(nil).Run(ctx, command.Call{Name: "sh", Args: []string{"-c", line}, Dir: home})
	if err != nil {
		return 0, err
	}
	if level, err := job.ParseLevel(append(strings.Fields(out.Stdout), "")[0]); err == nil {
		return level, nil
	}
	return 1, nil
}
