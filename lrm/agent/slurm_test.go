//go:build linux

package agent

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/slurm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
)

func TestRealSlurm(t *testing.T) {
	c := clusters.Slurm(t, clusters.GPUs(4))
	driver := slurm.New(lrm.Options{Env: append(append(os.Environ(), "API_TOKEN=hunter2"), c.Env...)})
	submit := func(t *testing.T, tag work.Tag, shape work.Shape) (n *node, id string) {
		t.Parallel()
		setup := cores(0)
		shape.Time = 10 * time.Minute
		setup.Shape, setup.Local, setup.Env = shape, false, nil
		n = prepareIn(t, filepath.Join(c.WorkDir, string(tag)), setup)
		self, err := os.Executable()
		n.must(err)
		id, err = driver.Submit(t.Context(), lrm.Request{Tag: tag, Shape: shape, Dir: string(n.dir), Command: []string{self, "agent", string(n.dir)}})
		n.must(err)
		t.Cleanup(func() { n.must(driver.Cancel(context.Background(), tag)) })
		return n, id
	}
	scancel := func(n *node, id string) {
		c.Run(n, "scancel", id)
		n.await("Bye", func() bool { return n.bye != nil })
	}

	t.Run("srun on two nodes", func(t *testing.T) {
		size := job.Resources{CPUs: 4}
		n, id := submit(t, "souk-own", work.Shape{Size: size, Own: true, NTasks: 4, Nodes: 2})
		step := times(2, script(`#!/bin/sh
#SBATCH -N 2 -n 4
[ $SOUK_TASK = 0 ] || exec srun sleep 300
srun sh -c 'echo $SLURMD_NODENAME $SLURM_JOB_ID $SLURM_ARRAY_TASK_ID $API_TOKEN; touch $SLURM_PROCID' | sort -u`))
		step.Need, step.Batch = size, job.Batch{Own: true, NTasks: 4, Nodes: 2}
		lease := n.lease(step)
		equal(t, n.output(lease, 0), "n1 "+id+" 0\nn2 "+id+" 0")
		equal(t, n.made(lease, 0), map[string]string{"0": "", "1": "", "2": "", "3": ""})
		n.await("the second step", func() bool { return strings.Contains(c.Run(t, "squeue", "-hs", "-j", id, "-o", "%i"), id+".1") })
		scancel(n, id)
		equal(t, n.result(lease, 1).Outcome, work.Lost)
	})

	t.Run("scancel of a task that then exits with 0", func(t *testing.T) {
		n, id := submit(t, "souk-alone", work.Shape{Size: job.Resources{CPUs: 1}, Own: true})
		lease := n.lease(sh("trap 'exit 0' TERM; sleep 300 & wait"))
		n.await("the task to run", func() bool { return len(n.running) == 1 })
		scancel(n, id)
		equal(t, n.result(lease, 0).Outcome, work.Lost)
	})

	t.Run("scancel of a task's id and of its pilot", func(t *testing.T) {
		n, id := submit(t, "souk-pilot", work.Shape{Size: job.Resources{CPUs: 8}})
		n.output(n.lease(script("#!/bin/sh\n#SBATCH -c 1\nscancel $SLURM_JOB_ID; sleep 1\n")), 0)
		lease := n.lease(times(10, sh("trap 'exit $SOUK_TASK' TERM; sleep 300 & wait")))
		n.await("the tasks to run", func() bool { return len(n.running) == 1+8 })
		scancel(n, id)
		for task := range span.Range(0, 10).Minus(n.returned[lease]).All() {
			equal(t, n.result(lease, task).Outcome, work.Lost)
		}
	})

	t.Run("GPUs are those granted", func(t *testing.T) {
		c.Run(t, "sbatch", "-w", "n1", "--gres=gpu:1", "--wrap", "sleep 300")
		c.Run(t, "sbatch", "-w", "n2", "--gres=gpu:1", "--wrap", "sleep 300")
		n, _ := submit(t, "souk-gpus", work.Shape{Size: job.Resources{CPUs: 2, GPUs: 2}})
		step := times(2, sh("echo $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES"))
		step.Need.GPUs = 1
		lease := n.lease(step)
		equal(t, []string{n.output(lease, 0), n.output(lease, 1)}, []string{"1", "2"})
	})
}
