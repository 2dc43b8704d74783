package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/local"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

// onThisHost returns a rig with the local driver and real agents.
func onThisHost(t testing.TB, changes ...func(*Config, *pace)) *rig {
	c, p := Config{Local: true, WorkDir: t.TempDir()}, localPace
	driver := local.New(pilot.Size, c.WorkDir)
	c.Driver = driver
	for _, change := range changes {
		change(&c, &p)
	}
	t.Cleanup(func() { expect.Must(t, driver.Cancel(context.Background(), tag)) })
	return newRig(t, c, p)
}

func TestATaskRunsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	r := onThisHost(t, func(c *Config, _ *pace) { c.Setup = []string{"export GREETING=hello"} })
	large := strings.Repeat("0123456789", 10_000)
	r.do(tag, negotiation.Start)
	r.tell(tag, lease(1, `cat data; echo $GREETING $SOUK_SITE >&2; exit 3`, job.Input{Path: "data", Mode: 0o644, Content: r.put("[" + large)}))
	r.tell(tag, lease(2, `tr -d '[' <data`, job.Input{Path: "data", Mode: 0o644, Content: r.put("[" + large)}))
	for _, result := range r.await(tag, finished(2)).results {
		content, err := r.config.Blobs.Open(result.Stdout)
		expect.Must(t, err)
		out, err := io.ReadAll(content)
		expect.Must(t, errors.Join(err, content.Close()))
		if result.OK() {
			expect.Equal(t, "whole output", string(out) == large, true)
		} else {
			expect.Equal(t, "failure", fmt.Sprint(result.Exit, " ", string(result.Stderr.Data)), "3 hello lyon\n")
		}
	}

	file := r.dir(tag).Result(2, 0, folder.Stdout)
	expect.Equal(t, "the file is kept until its result is stored", exists(file), true)
	r.do(tag, negotiation.Stored)
	r.eventually("the file to go", func() bool { return !exists(file) })

	r.tell(tag, work.Order{Quit: true})
	s := r.await(tag, ended)
	if s.bye == nil || s.Refused || s.ID == "" {
		t.Errorf("ended as %+v", s)
	}
	r.forget(tag)
}

func TestLiveOutput(t *testing.T) {
	t.Parallel()
	r := onThisHost(t)
	r.do(tag, negotiation.Start)
	r.tell(tag, lease(1, `echo one two; exec sleep 600`))
	r.await(tag, started)
	r.eventually("the output", func() bool {
		out, err := r.Fleet.Output(tag, 1, 0, folder.Stdout, 4, 3)
		expect.Must(t, err)
		return string(out) == "two"
	})
	if out, err := r.Fleet.Output(tag, 1, 7, folder.Stdout, 0, 10); out != nil || err != nil {
		t.Errorf("a task that does not run gave %q, %v", out, err)
	}
	for tag, part := range map[work.Tag]folder.Part{tag: "x/../../setup", "..": folder.Stdout} {
		if _, err := r.Fleet.Output(tag, 1, 0, part, 0, 10); err == nil {
			t.Errorf("%q of %q was accepted", part, tag)
		}
	}

	r.do(tag, negotiation.Stop)
	s := r.await(tag, ended)
	if len(s.results) != 1 || s.results[0].Outcome != work.Lost || string(s.results[0].Stdout.Data) != "one two\n" {
		t.Errorf("the stopped task gave %+v", s.results)
	}
}

func TestTasksOutliveTheNodeAndRunOnce(t *testing.T) {
	t.Parallel()
	r := onThisHost(t)
	scratch := t.TempDir()
	first := lease(1, fmt.Sprintf(`cd %s; echo run >>runs; until [ -e go ]; do sleep 0.02; done; touch done; exit 7`, scratch))
	r.do(tag, negotiation.Start)
	r.tell(tag, first)
	r.await(tag, started)
	r.restart(func() {
		r.config.Driver = local.New(pilot.Size, r.config.WorkDir)
		write(t, scratch+"/go", "")
		r.eventually("the task to end", func() bool { return exists(scratch + "/done") })
	})
	r.tell(tag, first)
	r.tell(tag, work.Order{Quit: true})
	s := r.await(tag, ended)
	runs, _ := os.ReadFile(scratch + "/runs")
	if len(s.results) != 1 || s.results[0].Exit != 7 || string(runs) != "run\n" {
		t.Errorf("got %+v after the runs %q", s.results, runs)
	}
}

func TestResumeOfWhatNeverStarted(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(folder.Dir) error{
		"no folder": func(folder.Dir) error { return nil },
		"no submit": func(d folder.Dir) error { return d.Create(folder.Setup{}) },
		"a submit that did not happen": func(d folder.Dir) error {
			return errors.Join(d.Create(folder.Setup{Shape: pilot}), d.Submitting("souk"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := onThisHost(t)
			expect.Must(t, leave(r.dir(tag)))
			r.do(tag, negotiation.Resume)
			r.tell(tag, lease(1, "true"))
			expect.Equal(t, "success", r.await(tag, finished(1)).results[0].OK(), true)
		})
	}
}

func TestAKilledAgentLeavesNoTask(t *testing.T) {
	t.Parallel()
	r := onThisHost(t)
	r.do(tag, negotiation.Start)
	r.tell(tag, lease(1, `trap '' TERM; setsid sleep 600 & echo $!; wait`))
	agent, err := strconv.Atoi(r.await(tag, func(s story) bool { return started(s) && queued(s) }).ID)
	expect.Must(t, err)
	var task int
	r.eventually("the grandchild's id", func() bool {
		out, _ := r.Fleet.Output(tag, 1, 0, folder.Stdout, 0, 20)
		task, _ = strconv.Atoi(strings.TrimSpace(string(out)))
		return task != 0
	})
	write(t, r.dir(tag).Path(lrm.LogFile), "out of \x1b[2Jmemory\n")
	expect.Must(t, syscall.Kill(agent, syscall.SIGKILL))

	s := r.await(tag, ended)
	expect.Mentions(t, s.Reason, "process has gone", "out of [2Jmemory")
	expect.Equal(t, "refused", s.Refused, false)
	expect.Equal(t, "what is left of the grandchild", strings.Join(proc.Environ(task), ""), "")
}

func TestAnAgentThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	binary := t.TempDir() + "/souk"
	write(t, binary, "#!/bin/sh\necho no such library >&2\n")
	r := onThisHost(t, func(c *Config, _ *pace) { c.Binary = binary })
	r.do(tag, negotiation.Start)
	expect.Mentions(t, r.await(tag, ended).Reason, "no such library")
}

func TestAgentsStartAfterTheBinaryHasGone(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	expect.Must(t, err)
	binary := t.TempDir() + "/souk"
	write(t, binary, fmt.Sprintf("#!/bin/sh\nexec %s \"$@\"\n", self))
	r := onThisHost(t, func(c *Config, _ *pace) { c.Binary = binary })
	expect.Must(t, os.Remove(binary))
	r.do(tag, negotiation.Start)
	r.await(tag, greeted)
}

func TestAFailingSetupLineIsShownAndCanBeMended(t *testing.T) {
	t.Parallel()
	module := t.TempDir() + "/module"
	r := onThisHost(t, func(c *Config, p *pace) { c.Setup, p.stale = []string{". " + module}, 0 })
	step := &lease(1, "true").Lease.Step
	r.do("souk-epoch-2", negotiation.Start)
	s := r.await("souk-epoch-2", ended)
	expect.Mentions(t, s.Reason, "set-up line", module)
	expect.Equal(t, "refused", s.Refused, true)
	r.eventually("a refusal that may pass", func() bool {
		refusal := r.Lacks(t.Context(), step)
		return refusal != nil && !refusal.Final && strings.Contains(refusal.Reason, module)
	})

	write(t, module, "")
	r.eventually("the site to work", func() bool { return r.Lacks(t.Context(), step) == nil })
	r.do(tag, negotiation.Start)
	r.await(tag, greeted)
}

func TestCloseLetsALoginFinish(t *testing.T) {
	t.Parallel()
	done := t.TempDir() + "/done"
	r := onThisHost(t, func(c *Config, _ *pace) { c.Setup = []string{"sleep 0.2", "touch " + done} })
	r.Close()
	r.eventually("the set-up lines to end", func() bool { return exists(done) })
}

func TestAnAgentWaitsForASlowInput(t *testing.T) {
	t.Parallel()
	r := onThisHost(t, func(c *Config, _ *pace) { c.Idle = 2 * time.Second })
	order := lease(1, "cat data", job.Input{Path: "data", Mode: 0o644, Content: r.put("slow")})
	go func() {
		_, _, _ = r.exports.Do(string(order.Lease.Step.Inputs[0].Content.Sum), func() (any, error) {
			r.do(tag, negotiation.Start)
			r.tell(tag, order)
			time.Sleep(2 * r.config.Idle)
			return nil, nil
		})
	}()
	expect.Equal(t, "output", string(r.await(tag, finished(1)).results[0].Stdout.Data), "slow")
}

func TestAMissingInputLosesOnlyItsTask(t *testing.T) {
	t.Parallel()
	r := onThisHost(t)
	r.do(tag, negotiation.Start)
	r.tell(tag, lease(1, "true", job.Input{Path: "data", Content: blob.Ref{Size: 1, Sum: blob.Sum(strings.Repeat("0", 64))}}))
	expect.Equal(t, "outcome", r.await(tag, finished(1)).results[0].Outcome, work.Lost)
	r.tell(tag, lease(2, "true"))
	expect.Equal(t, "the next succeeds", r.await(tag, finished(2)).results[1].OK(), true)
}

// rerun starts every allocation again on request, as an LRM does that has lost its state.
type rerun struct {
	lrm.Driver
	requests chan lrm.Request
}

func (d rerun) Submit(ctx context.Context, r lrm.Request) (string, error) {
	d.requests <- r
	return d.Driver.Submit(ctx, r)
}

func TestAnAllocationThatIsRunAgainRunsNoTask(t *testing.T) {
	t.Parallel()
	var d rerun
	r := onThisHost(t, func(c *Config, _ *pace) { d = rerun{c.Driver, make(chan lrm.Request, 1)}; c.Driver = d })
	runs := t.TempDir() + "/runs"
	r.do(tag, negotiation.Start)
	r.tell(tag, lease(1, "echo run >>"+runs))
	r.tell(tag, work.Order{Quit: true})
	r.await(tag, ended)
	_, err := d.Driver.Submit(t.Context(), <-d.requests)
	expect.Must(t, err)
	r.eventually("the second agent to leave", func() bool {
		return strings.Contains(folder.LastWords(r.dir(tag).Path(lrm.LogFile)), "has run already")
	})
	text, _ := os.ReadFile(runs)
	expect.Equal(t, "runs", string(text), "run\n")
}

func BenchmarkStartToHello(b *testing.B) {
	r := onThisHost(b)
	_, err := r.environment.get(b.Context())
	expect.Must(b, err)
	for n := 0; b.Loop(); n++ {
		tag := work.Tag(fmt.Sprint("souk-bench-", n))
		r.do(tag, negotiation.Start)
		r.await(tag, greeted)
		b.StopTimer()
		r.tell(tag, work.Order{Quit: true})
		r.await(tag, ended)
		r.forget(tag)
		b.StartTimer()
	}
}

func benchmarkLeases(b *testing.B, tasks int) {
	r := onThisHost(b)
	r.do(tag, negotiation.Start)
	r.await(tag, greeted)
	array := job.Array{{First: 1, Count: tasks, Stride: 1}}
	for n := 1; b.Loop(); n++ {
		o := lease(work.LeaseID(n), "")
		o.Lease.Key, o.Lease.Step.Command, o.Lease.Step.Array, o.Lease.Tasks = "", []string{"/bin/true"}, array, span.Range(0, tasks)
		r.tell(tag, o)
		r.await(tag, finished(n*tasks))
		r.do(tag, negotiation.Stored)
	}
	b.ReportMetric(float64(b.N*tasks)/b.Elapsed().Seconds(), "tasks/s")
}

func BenchmarkOneTask(b *testing.B) { benchmarkLeases(b, 1) }
func BenchmarkArray(b *testing.B)   { benchmarkLeases(b, 2000) }
