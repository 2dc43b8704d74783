//go:build linux

package agent

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// The test binary is also the agent.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "agent" {
		_ = flag.Set("rapid.seed", "1")
		// The tests mostly wait.
		_ = flag.Set("test.parallel", "6")
		os.Exit(m.Run())
	}
	if err := Main(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

const patience = 30 * time.Second

// A node plays the other side of an allocation's folder.
type node struct {
	testing.TB
	dir folder.Dir
	// scratch is a folder that tasks know as $T.
	scratch string
	cmd     *exec.Cmd
	exited  chan struct{}

	orders *journal.Writer
	reader *journal.Reader
	bell   *journal.Bell
	leases work.LeaseID

	checkpoints []work.Result

	frames   int
	hello    *work.Hello
	bye      *work.Bye
	running  map[attempt]time.Time
	results  map[attempt]work.Result
	returned map[work.LeaseID]span.Set
	answers  map[work.LeaseID]int
}

type attempt struct {
	lease work.LeaseID
	task  int
}

func cores(n int) folder.Setup {
	return folder.Setup{
		Site: "lyon", Shape: work.Shape{Size: job.Resources{CPUs: n}}, Local: true,
		Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "USER=ada"}, Idle: time.Hour, Pulse: 20 * time.Millisecond,
	}
}

// prepare makes an allocation's folder.
func prepare(t testing.TB, setup folder.Setup) *node {
	t.Helper()
	return prepareIn(t, t.TempDir(), setup)
}

func prepareIn(t testing.TB, workDir string, setup folder.Setup) *node {
	t.Helper()
	n := &node{
		TB: t, dir: folder.Of(workDir, "souk-1-1"), scratch: t.TempDir(),
		running: map[attempt]time.Time{}, results: map[attempt]work.Result{},
		returned: map[work.LeaseID]span.Set{}, answers: map[work.LeaseID]int{},
	}
	n.must(n.dir.Create(setup))
	var err error
	n.orders, err = journal.NewWriter(n.dir.Orders())
	n.must(err)
	n.reader = journal.NewReader(n.dir.Events(), 0)
	watcher := journal.NewWatcher(true)
	n.bell = watcher.Watch(n.dir.Events())
	t.Cleanup(func() {
		n.bell.Close()
		watcher.Close()
		n.must(folder.Remove(string(n.dir)))
	})
	return n
}

// start starts an agent as a batch system would. The words before it may be variables, and then a wrapper.
func (n *node) start(before ...string) *node {
	n.Helper()
	self, err := os.Executable()
	n.must(err)
	cmd := exec.Command("/usr/bin/env", slices.Concat(before, []string{self, "agent", string(n.dir)})...)
	log, err := os.Create(filepath.Join(n.scratch, lrm.LogFile))
	n.must(err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + n.scratch, "USER=ada", "SHELL=/bin/sh", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	n.must(cmd.Start())
	exited := make(chan struct{})
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	n.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-exited
		if text, _ := os.ReadFile(log.Name()); n.Failed() || cmd.ProcessState.ExitCode() > 1 {
			n.Errorf("the agent ended with %v, and said:\n%s", cmd.ProcessState, text)
		}
	})
	return n
}

// begin returns the node of a running agent, in a test that runs beside the others.
func begin(t *testing.T, setup folder.Setup, before ...string) *node {
	t.Helper()
	t.Parallel()
	return prepare(t, setup).start(before...)
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func (n *node) tell(orders ...work.Order) {
	n.Helper()
	var frames [][]byte
	for _, o := range orders {
		frame, err := codec.Encode(o)
		n.must(err)
		frames = append(frames, frame)
	}
	n.must(n.orders.Append(frames...))
}

func sh(script string) job.Step { return job.Step{Command: []string{"sh", "-c", script}} }

func script(body string, args ...string) job.Step {
	return job.Step{Command: args, Script: &job.Script{
		Name: "job.sh", Body: blob.Inline([]byte(body)), Sbatch: strings.Contains(body, "#SBATCH"),
	}}
}

func times(count int, step job.Step) job.Step {
	step.Array = job.Array{{Count: count, Stride: 1}}
	return step
}

// order returns a lease of a whole step, as a job of its own.
func (n *node) order(step job.Step) *work.Lease {
	n.leases++
	step.Need.CPUs = max(step.Need.CPUs, 1)
	step.Env = append(slices.Clip(step.Env), "T="+n.scratch)
	return &work.Lease{
		ID: n.leases, Key: fmt.Sprint("key-", n.leases), Job: "paris-42", JobNumber: 42, JobName: "fit",
		Step: step, Tasks: span.Range(0, step.Tasks()), Attempt: 1, Limit: step.Time.Duration(),
	}
}

func (n *node) lease(step job.Step) work.LeaseID {
	n.Helper()
	n.tell(work.Order{Lease: n.order(step)})
	return n.leases
}

// run runs a step of one task.
func (n *node) run(step job.Step) work.Result {
	n.Helper()
	return n.result(n.lease(step), 0)
}

// output returns what a task that must succeed printed.
func (n *node) output(id work.LeaseID, task int) string {
	n.Helper()
	r := n.result(id, task)
	if !r.OK() {
		n.Fatalf("task %d ended with outcome %d and code %d: %s\n%s", task, r.Outcome, r.Exit, r.Note, r.Stderr.Data)
	}
	return strings.TrimSuffix(string(n.content(id, task, folder.Stdout, r.Stdout)), "\n")
}

func (n *node) result(id work.LeaseID, task int) work.Result {
	n.Helper()
	n.await(fmt.Sprintf("the result of task %d of lease %d", task, id), func() bool {
		_, ok := n.results[attempt{id, task}]
		return ok
	})
	return n.results[attempt{id, task}]
}

// wantEnd checks how a task ended.
func (n *node) wantEnd(r work.Result, outcome work.Outcome, exit int, note string) {
	n.Helper()
	if r.Outcome != outcome || r.Exit != exit || !strings.Contains(r.Note, note) {
		n.Errorf("got outcome %d, code %d and %q; want %d, %d and %q\n%s", r.Outcome, r.Exit, r.Note, outcome, exit, note, r.Stderr.Data)
	}
}

func (n *node) awaitRunning(id work.LeaseID, task int) {
	n.Helper()
	n.await("a task to run", func() bool { return !n.running[attempt{id, task}].IsZero() })
}

// awaitExit waits for the agent to leave, and returns its Bye.
func (n *node) awaitExit() *work.Bye {
	n.Helper()
	select {
	case <-n.exited:
	case <-time.After(patience):
		n.Fatal("the agent does not leave")
	}
	n.hear()
	return n.bye
}

func (n *node) await(what string, done func() bool) {
	n.Helper()
	for deadline := time.Now().Add(patience); !done(); n.hear() {
		if time.Now().After(deadline) {
			n.Fatalf("timed out waiting for %s", what)
		}
		select {
		case <-n.bell.C:
		case <-n.exited:
			if n.cmd.ProcessState.ExitCode() > 1 {
				n.Fatalf("the agent crashed before %s", what)
			}
			time.Sleep(10 * time.Millisecond)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// hear reads the new events, and checks what the contract says of all of them.
func (n *node) hear() {
	n.Helper()
	for _, frame := range n.reader.Read(1 << 30) {
		n.frames++
		var events []work.Event
		n.must(codec.Decode(frame.Payload, &events))
		for _, e := range events {
			if n.bye != nil || (n.hello == nil) != (e.Hello != nil) && e.Bye == nil {
				n.Errorf("%+v is out of turn", e)
			}
			n.apply(e)
		}
	}
}

func (n *node) apply(e work.Event) {
	open := func(a attempt) attempt {
		if _, ended := n.results[a]; ended || n.returned[a.lease].Has(a.task) {
			n.Errorf("%+v was accounted for already", a)
		}
		return a
	}
	switch {
	case e.Hello != nil:
		n.hello = e.Hello
	case e.Running != nil:
		n.running[open(attempt{e.Running.Lease, e.Running.Task})] = e.Running.Started
	case e.Finished != nil && e.Finished.GoesOn:
		n.must(e.Finished.Result.Check())
		open(attempt{e.Finished.Lease, e.Finished.Result.Task})
		n.checkpoints = append(n.checkpoints, e.Finished.Result)
	case e.Finished != nil:
		n.must(e.Finished.Result.Check())
		n.results[open(attempt{e.Finished.Lease, e.Finished.Result.Task})] = e.Finished.Result
	case e.Returned != nil:
		id := e.Returned.Lease
		for task := range e.Returned.Tasks.All() {
			open(attempt{id, task})
		}
		n.returned[id] = n.returned[id].Union(e.Returned.Tasks)
		n.answers[id]++
	default:
		n.bye = e.Bye
	}
}

// content returns a part of a result, checked against its sum.
func (n *node) content(id work.LeaseID, task int, part folder.Part, ref blob.Ref) []byte {
	n.Helper()
	if ref.Sum == "" {
		return ref.Data
	}
	data, err := os.ReadFile(n.dir.Result(id, task, part))
	n.must(err)
	got, err := blob.SumOf(bytes.NewReader(data))
	n.must(err)
	equal(n, got, ref)
	return data
}

// made returns what came back: each file's content, each link's target, and nothing for a folder.
func (n *node) made(id work.LeaseID, task int) map[string]string {
	n.Helper()
	files := map[string]string{}
	archive := tar.NewReader(bytes.NewReader(n.content(id, task, folder.Made, n.result(id, task).Made)))
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		n.must(err)
		data, err := io.ReadAll(archive)
		n.must(err)
		files[h.Name] = string(data) + h.Linkname
	}
}

// send stores content as the node does.
func (n *node) send(data []byte) blob.Ref {
	n.Helper()
	ref, err := blob.SumOf(bytes.NewReader(data))
	n.must(err)
	n.must(os.WriteFile(n.dir.Input(ref.Sum), data, 0o644))
	return ref
}

func (n *node) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(n.scratch, name))
	return string(text)
}

func (n *node) write(name, text string) string {
	n.Helper()
	path := filepath.Join(n.scratch, name)
	n.must(os.WriteFile(path, []byte(text), 0o700))
	return path
}

// gate is a command that waits until the test calls open.
const gate = `until [ -e "$T/open" ]; do sleep 0.02; done`

func (n *node) open() { n.write("open", "") }

// pids waits until tasks have added so many process ids to $T/pids.
func (n *node) pids(count int) []int {
	n.Helper()
	n.await("processes to start", func() bool { return strings.Count(n.read("pids"), "\n") >= count })
	var pids []int
	for word := range strings.FieldsSeq(n.read("pids")) {
		pid, err := strconv.Atoi(word)
		n.must(err)
		pids = append(pids, pid)
	}
	return pids
}

// alive returns those of pids that still run.
func alive(pids []int) (living []int) {
	for _, pid := range pids {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil && !bytes.Contains(stat, []byte(") Z ")) {
			living = append(living, pid)
		}
	}
	return living
}

// status returns a number from the kernel's account of the agent.
func (n *node) status(key string) (value int) {
	n.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.cmd.Process.Pid))
	n.must(err)
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	_, err = fmt.Sscan(rest, &value)
	n.must(err)
	return value
}
