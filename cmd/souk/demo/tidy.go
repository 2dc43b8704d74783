package demo

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const poll = 20 * time.Millisecond

// tidy stops the nodes and removes the demo's folder, which is the sign for their agents to leave too. Whatever has not
// gone in time, such as a node that was interrupted while starting, is killed.
func (d *Demo) tidy(ctx context.Context) error {
	deadline := time.Now().Add(tidyLimit)
	gently, stop := context.WithTimeout(ctx, tidyLimit*3/4)
	defer stop()
	var downs sync.WaitGroup
	for _, s := range sites {
		downs.Go(func() { _ = d.command(gently, s, "down").Run() }) // The site may never have started.
	}
	downs.Wait()
	for ; ; time.Sleep(poll) {
		// A process may write while it leaves, so the last removal must follow the last exit.
		left := d.processes()
		err := os.RemoveAll(d.dir)
		switch {
		case len(left) == 0:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("processes %v of the demo in %s would not end", left, d.dir)
		case gently.Err() != nil:
			for _, pid := range left {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have just left.
			}
		}
	}
}

// processes lists those that run this program on something in the demo's folder. Without /proc it finds none.
func (d *Demo) processes() []int {
	program, err := os.Stat(d.Souk)
	if err != nil {
		return nil
	}
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		if exe, err := os.Stat(filepath.Join("/proc", e.Name(), "exe")); err != nil || !os.SameFile(exe, program) {
			continue
		}
		if args, _ := os.ReadFile(filepath.Join("/proc", e.Name(), "cmdline")); bytes.Contains(args, []byte(filepath.Base(d.dir)+"/")) {
			pids = append(pids, pid)
		}
	}
	return pids
}
