// Package local is the driver for one machine with no batch system. An allocation is a detached process, which starts
// at once and outlives the node.
//
// The driver stores nothing. An allocation's processes carry its folder in their environment, and that is how they
// are found again after a restart, so an id that the kernel has given to somebody else is never mistaken for one.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

const (
	marker = "SOUK_ALLOCATION"
	// patience is how long a cancelled agent has to report on its tasks.
	patience = 10 * time.Second
)

type driver struct {
	size    job.Resources
	workDir string
	account func() login.Env

	mu sync.Mutex
	// children are known to live until they are reaped. Processes that were found must be checked each time.
	children, found map[work.Tag]int
}

// New returns the driver of this machine, which offers size and keeps its allocations' folders under workDir.
func New(size job.Resources, workDir string) lrm.Driver {
	if abs, err := filepath.Abs(workDir); err == nil {
		workDir = abs
	}
	return &driver{size: size, workDir: workDir, account: sync.OnceValue(login.Account), children: map[work.Tag]int{}}
}

// Snapshot shows the machine as free, because only the seller knows what its agents hold.
func (d *driver) Snapshot(context.Context) (availability.Snapshot, error) {
	name, _ := os.Hostname()
	host := availability.Host{
		Name: name, CPUs: d.size.CPUs, FreeCPUs: d.size.CPUs, MemMB: d.size.MemMB, GPUs: d.size.GPUs, FreeGPUs: d.size.GPUs,
	}
	return availability.Snapshot{Partitions: []availability.Partition{{Name: "local", Default: true, Hosts: []availability.Host{host}}}}, nil
}

func (d *driver) Submit(_ context.Context, r lrm.Request) (string, error) {
	if err := command.Check(r); err != nil {
		return "", err
	}
	log, err := os.OpenFile(filepath.Join(r.Dir, lrm.LogFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", fmt.Errorf("%w: %w", lrm.ErrRefused, err)
	}
	defer log.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	cmd := exec.Command(r.Command[0], r.Command[1:]...)
	cmd.Env = d.account().With(marker+"="+string(folder.Of(d.workDir, r.Tag)), VisibleGPUs+"="+d.pickGPUs(r.Shape.Size.GPUs))
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("%w: %w", lrm.ErrRefused, err)
	}
	pid := cmd.Process.Pid
	d.children[r.Tag] = pid
	go func() {
		_ = cmd.Wait()
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.children[r.Tag] == pid {
			delete(d.children, r.Tag)
		}
	}()
	return strconv.Itoa(pid), nil
}

// pickGPUs returns the n GPUs that live allocations use least.
func (d *driver) pickGPUs(n int) string {
	if n == 0 {
		return ""
	}
	names := gpus()
	// An allocation from before a restart may be larger than what the site now offers.
	offered := max(d.size.GPUs, n)
	for i := 0; len(names) < offered; i++ {
		if name := strconv.Itoa(i); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	names = names[:offered]
	users := map[string]int{}
	for _, pids := range d.search() {
		for name := range strings.SplitSeq(login.Env(proc.Environ(pids[0])).Get(VisibleGPUs), ",") {
			users[name]++
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return users[a] - users[b] })
	return strings.Join(names[:n], ",")
}

// List shows every tag: as running while a process carries it, and otherwise as ended.
func (d *driver) List(_ context.Context, tags []work.Tag) ([]lrm.Job, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var jobs []lrm.Job
	searched := false
	for _, tag := range tags {
		pid := d.children[tag]
		if pid == 0 && !searched && d.tagOf(d.found[tag]) != tag {
			searched, d.found = true, map[work.Tag]int{}
			for tag, pids := range d.search() {
				d.found[tag] = pids[0]
			}
		}
		if pid == 0 {
			pid = d.found[tag]
		}
		if pid == 0 {
			jobs = append(jobs, lrm.Job{Tag: tag, State: lrm.Ended, Reason: "the agent's process has gone"})
		} else {
			jobs = append(jobs, lrm.Job{Tag: tag, ID: strconv.Itoa(pid), State: lrm.Running})
		}
	}
	return jobs, nil
}

// search finds the processes of all allocations.
func (d *driver) search() map[work.Tag][]int {
	pids := map[work.Tag][]int{}
	for _, pid := range proc.Mine() {
		if tag := d.tagOf(pid); tag != "" {
			pids[tag] = append(pids[tag], pid)
		}
	}
	return pids
}

func (d *driver) tagOf(pid int) work.Tag {
	if dir := login.Env(proc.Environ(pid)).Get(marker); filepath.Dir(dir) == d.workDir {
		return work.Tag(filepath.Base(dir))
	}
	return ""
}

// Cancel returns once the agent and its tasks are gone, even if the agent and its keeper were killed together.
func (d *driver) Cancel(ctx context.Context, tag work.Tag) error {
	tasks := proc.FamilyOf(string(folder.Of(d.workDir, tag)))
	warned := map[int]bool{}
	for start := time.Now(); time.Since(start) < 2*patience; {
		d.mu.Lock()
		_, child := d.children[tag]
		d.mu.Unlock()
		pids := d.search()[tag]
		if len(pids) == 0 && !child && tasks.Kill() {
			return nil
		}
		for _, pid := range pids {
			if time.Since(start) > patience {
				d.signal(tag, pid, syscall.SIGKILL)
			} else if !warned[pid] {
				warned[pid] = true
				d.signal(tag, pid, syscall.SIGTERM)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5*time.Millisecond + time.Since(start)/8):
		}
	}
	return errors.New("its processes do not end, even on SIGKILL: look for a file system that hangs")
}

// signal takes hold of the process before it checks whose it is, so that the id cannot change hands in between.
func (d *driver) signal(tag work.Tag, pid int, sig syscall.Signal) {
	if p, err := os.FindProcess(pid); err == nil {
		if d.tagOf(pid) == tag {
			_ = p.Signal(sig)
		}
		_ = p.Release()
	}
}
