package test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/souk/souk/node/sim/baseline"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

// loggedJob is a line of a job log, in seconds.
type loggedJob struct{ home, submit, run, cores, program int }

// smallWorkload keeps two sites of four cores overfull for five minutes. A replay begins each log at 0, and so do both here.
func smallWorkload(seed uint64) (jobs []loggedJob) {
	r := rand.New(rand.NewPCG(seed, 0))
	for at := 0; at < 300; {
		program := r.IntN(3)
		jobs = append(jobs, loggedJob{len(jobs) % 2, at, 20<<program + r.IntN(20), 2 + r.IntN(3), program})
		if len(jobs) > 1 {
			at += 5 + r.IntN(25)
		}
	}
	return jobs
}

// BenchmarkLiveAgainstSimulated runs a workload through two nodes beside real Slurm clusters, and through souk sim.
func BenchmarkLiveAgainstSimulated(b *testing.B) {
	for seed := range uint64(6) {
		b.Run(fmt.Sprint(seed+1), func(b *testing.B) {
			for b.Loop() {
				jobs := smallWorkload(seed + 1)
				live, simulated := liveResponse(b, jobs), simulatedResponse(b, jobs)
				b.ReportMetric(float64(len(jobs)), "jobs")
				b.ReportMetric(live, "live-response-s")
				b.ReportMetric(simulated, "simulated-response-s")
				b.ReportMetric(100*(live/simulated-1), "%-longer")
			}
		})
	}
}

// liveResponse is the mean seconds from a job's submission to its end.
func liveResponse(b *testing.B, jobs []loggedJob) (mean float64) {
	cluster := func() *clusters.Cluster { return clusters.Slurm(b, clusters.Cores(4), clusters.Nodes(1)) }
	sites := []*grid.Node{beside(b, "site0", cluster()).Up("--listen", "127.0.0.1:0"), beside(b, "site1", cluster())}
	sites[1].Up("--join", sites[0].Souk("invite")).AwaitPeers(2)
	ids, begin := make([]string, len(jobs)), time.Now()
	for i, j := range jobs {
		time.Sleep(time.Until(begin.Add(time.Duration(j.submit) * time.Second)))
		ids[i] = sites[j.home].Souk("submit", "--ntasks", fmt.Sprint(j.cores), "--time", "5m", "--env", fmt.Sprint("RUN=", j.run),
			"--", "sh", "-c", "sleep $RUN", fmt.Sprint("program", j.program))
	}
	for i, j := range jobs {
		// A long job that short ones pass may wait beyond the patience that a command is given.
		s := sites[j.home].Status(ids[i])
		for ; s.Ended == nil; s = sites[j.home].Status(ids[i]) {
			time.Sleep(5 * time.Second)
		}
		sites[j.home].Souk("wait", ids[i])
		mean += s.Ended.Sub(s.Submitted).Seconds() / float64(len(jobs))
	}
	return mean
}

func simulatedResponse(b *testing.B, jobs []loggedJob) float64 {
	var logs [2]string
	var run float64
	for i, j := range jobs {
		logs[j.home] += fmt.Sprintf("%d %d 0 %d %d -1 -1 %[4]d 300 -1 1 1 1 %d 1 1 -1 -1\n", i+1, j.submit, j.run, j.cores, j.program+1)
		run += float64(j.run) / float64(len(jobs))
	}
	n := grid.New(b, "sim")
	return run + grid.JSON[baseline.Figures](n, "sim", "jobs", "--site", "4:"+n.Write("0.swf", logs[0]), "--site", "4:"+n.Write("1.swf", logs[1])).MeanWait
}
