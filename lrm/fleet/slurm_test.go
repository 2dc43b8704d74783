package fleet

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/slurm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
)

func TestRealSlurm(t *testing.T) {
	c := clusters.Slurm(t, clusters.SlurmConf("PartitionName=short Nodes=n2 MaxTime=10", "MessageTimeout=3"))
	brisk := clusterPace
	brisk.pulse, brisk.grace, brisk.absence, brisk.settle = 200*time.Millisecond, 2*time.Second, 3*time.Second, 500*time.Millisecond
	count := 0
	on := func(name string, play func(r *rig, tag work.Tag)) {
		t.Run(name, func(t *testing.T) {
			count++
			tag := work.Tag(fmt.Sprint("souk-epoch-", count))
			r := newRig(t, Config{
				Driver: slurm.New(lrm.Options{Env: append(os.Environ(), c.Env...)}), WorkDir: c.WorkDir + "/a work folder",
				Poll: 500 * time.Millisecond, Setup: []string{"export GREETING=hello"},
			}, brisk)
			play(r, tag)
			r.await(tag, ended)
			r.forget(tag)
			r.eventually("the queue to empty", func() bool { return c.Run(t, "squeue", "-h", "-n", string(tag)) == "" })
		})
	}
	runOnce := func(r *rig, tag work.Tag) {
		runs := c.WorkDir + "/runs-" + string(tag)
		r.await(tag, greeted)
		r.tell(tag, lease(1, "echo run >>"+runs+"; echo $GREETING; cat data", job.Input{Path: "data", Mode: 0o644, Content: r.put("input")}))
		r.tell(tag, work.Order{Quit: true})
		expect.Equal(r, "output", string(r.await(tag, finished(1)).results[0].Stdout.Data), "hello\ninput")
		r.await(tag, ended)
		text, _ := os.ReadFile(runs)
		expect.Equal(r, "runs", string(text), "run\n")
	}
	startIn := func(r *rig, tag work.Tag, partition string) {
		shape := work.Shape{Size: pilot.Size, Time: time.Hour, Place: work.Place{Partition: partition}}
		r.Do(negotiation.Command{Tag: tag, Verb: negotiation.Start, Shape: shape})
	}
	busy := func(r *rig, tag work.Tag, script string) (id string) {
		r.do(tag, negotiation.Start)
		r.tell(tag, lease(1, script))
		return r.await(tag, func(s story) bool { return started(s) && queued(s) }).ID
	}

	on("a task", func(r *rig, tag work.Tag) {
		r.do(tag, negotiation.Start)
		runOnce(r, tag)
	})
	for partition, words := range map[string]string{"nowhere": "nvalid partition", "short": "cannot start: Partition"} {
		on("refused in "+partition, func(r *rig, tag work.Tag) {
			startIn(r, tag, partition)
			got := r.await(tag, ended)
			expect.Mentions(r, got.Reason, words)
			expect.Equal(r, "refused", got.Refused, true)
		})
	}
	on("stopped while it waits", func(r *rig, tag work.Tag) {
		r.Do(negotiation.Command{Tag: tag, Verb: negotiation.Start, Shape: work.Shape{Size: pilot.Size, Own: true, Sbatch: []string{"--begin=now+1hour"}}})
		r.await(tag, func(s story) bool { return s.Reason == "BeginTime" })
		r.do(tag, negotiation.Stop)
	})
	on("cancelled by an operator", func(r *rig, tag work.Tag) {
		c.Run(r, "scancel", busy(r, tag, "exec sleep 600"))
		expect.Equal(r, "outcome", r.await(tag, finished(1)).results[0].Outcome, work.Lost)
	})
	on("agent killed", func(r *rig, tag work.Tag) {
		id := busy(r, tag, "sleep 1; kill -KILL $PPID; exec sleep 600")
		got := r.await(tag, ended)
		expect.Mentions(r, got.Reason, "job "+id, "FAILED")
		expect.Equal(r, "a Bye", got.bye, nil)
	})
	for outage, remedy := range map[string]string{"freeze": "thaw", "kill": "start"} {
		on("submit after "+outage, func(r *rig, tag work.Tag) {
			c.Controller(r, outage)
			r.do(tag, negotiation.Start)
			time.Sleep(8 * time.Second)
			c.Controller(r, remedy)
			runOnce(r, tag)
		})
	}
	on("results come while the controller is dead", func(r *rig, tag work.Tag) {
		busy(r, tag, "sleep 6; exit 7")
		c.Controller(r, "kill")
		defer c.Controller(r, "start")
		expect.Equal(r, "exit code", r.await(tag, finished(1)).results[0].Exit, 7)
		r.tell(tag, work.Order{Quit: true})
		expect.Equal(r, "the reason names the agent", strings.Contains(r.await(tag, ended).Reason, "agent"), true)
	})
}
