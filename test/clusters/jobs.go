package clusters

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// Job is a job as the batch system's own commands show it.
type Job struct {
	ID, Name string
	State    State
}

// State is the stage of a Job.
type State string

// The stages of a Job.
const (
	Waiting State = "waiting"
	Running State = "running"
	Ended   State = "ended"
)

// Jobs returns every job that an account has submitted, oldest first. The controller must be up. Grid Engine, when it
// is restarted, forgets the jobs that were cancelled while they waited.
func (c *Cluster) Jobs(t testing.TB, account string) []Job {
	t.Helper()
	var jobs []Job
	for line := range strings.SplitSeq(c.Run(t, c.script, "--jobs", c.dir), "\n") {
		if f := strings.SplitN(line+" ", " ", 4); len(f) == 4 && f[1] == account {
			jobs = append(jobs, Job{ID: f[0], State: State(f[2]), Name: strings.TrimSpace(f[3])})
		}
	}
	return jobs
}

// Queue returns the Jobs that have not ended.
func (c *Cluster) Queue(t testing.TB, account string) []Job {
	t.Helper()
	return slices.DeleteFunc(c.Jobs(t, account), func(j Job) bool { return j.State == Ended })
}

// Fill takes every core for an hour, with jobs of the account Other, and waits until they run.
func (c *Cluster) Fill(t testing.TB) {
	t.Helper()
	c.Run(t, c.script, "--fill", c.dir)
	await(t, "the cluster to fill", func() bool {
		return !slices.ContainsFunc(c.Queue(t, Other), func(j Job) bool { return j.State == Waiting })
	})
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
