package guest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
)

var large = strings.Repeat("0123456789", 300_000)

// visit is the whole life of an allocation of Ann's, with a restart of the node while a task runs.
func visit(r *rig) {
	tag := r.start(ann, "acme")
	expect.Equal(r, "identity", r.run(tag, `id -Gn; echo $USER $HOME $GREETING $API_TOKEN`),
		fmt.Sprintf("%s %s\n%[1]s %[3]s/%[1]s hello\n", ann, clusters.Lab, r.top))
	expect.Equal(r, "a large input and output", r.run(tag, `cat data; echo`, r.input(large)) == large+"\n", true)
	expect.Mentions(r, r.run(tag, "ls "+r.config.Home+"/files 2>&1"), "Permission denied")

	scratch := r.open(0o777)
	slow := lease(4, "cd "+scratch+"; echo run >>runs; echo one two; until [ -e go ]; do sleep 0.05; done; exit 7")
	r.tell(tag, slow)
	r.eventually("live output", func() bool {
		out, _ := r.fleet.Output(tag, 4, 0, folder.Stdout, 4, 3)
		return string(out) == "two"
	})
	r.fleet.Close()
	expect.Must(r, os.WriteFile(scratch+"/go", nil, 0o644))
	r.up()
	r.tell(tag, slow)
	r.tell(tag, work.Order{Quit: true})
	expect.Equal(r, "exit code", r.await(tag, finished(4)).results[3].Exit, 7)
	expect.Equal(r, "results", len(r.await(tag, ended).results), 4)
	runs, _ := os.ReadFile(scratch + "/runs")
	expect.Equal(r, "runs", string(runs), "run\n")

	r.do(tag, negotiation.Forget)
	next := r.start(ann, "another")
	expect.Equal(r, "folders that the next owner finds", r.run(next, "cd ~/.souk-guest/$SOUK_SITE; echo souk-*"), string(next)+"\n")
}

func TestAsRoot(t *testing.T) {
	t.Parallel()
	visit(newRig(t))
}

func TestThroughSudo(t *testing.T) {
	t.Parallel()
	clusters.AccountsDir(t)
	if _, err := exec.LookPath("sudo"); err != nil {
		t.Skip("needs sudo: run test/clusters/install.sh")
	}
	if os.Geteuid() == 0 {
		out, err := exec.Command("setpriv", "--reuid", clusters.Operator, "--regid", clusters.Operator, "--clear-groups",
			os.Args[0], "-test.v", "-test.run", "^TestThroughSudo$").CombinedOutput()
		if err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	r := newRig(t)
	expect.Must(t, r.fleet.Check(t.Context(), ann))
	expect.Mentions(t, fmt.Sprint(r.fleet.Check(t.Context(), clusters.Operator)), "the node's own account")
	expect.Mentions(t, fmt.Sprint(r.fleet.Check(t.Context(), bob)), "password is required",
		fmt.Sprintf(`"%s ALL=(%s) NOPASSWD: %s agent deputy"`, clusters.Operator, bob, os.Args[0]))
	visit(r)
}

func TestRealSlurm(t *testing.T) {
	clusters.AccountsDir(t)
	c := clusters.Slurm(t)
	r := newRig(t, func(config *Config) {
		config.Local, config.Poll, config.System.Name, config.System.Size.GPUs = false, 500*time.Millisecond, "slurm", 0
		config.System.Options.Env = append(os.Environ(), c.Env...)
	})
	visit(r)
	expect.Equal(t, "Ann's jobs", len(c.Jobs(t, ann)), 2)

	c.Run(t, "scontrol", "update", "PartitionName=batch", "State=DOWN")
	waiting := r.start(bob, "")
	r.eventually("Bob's job", func() bool { return len(c.Queue(t, bob)) == 1 })
	r.do(waiting, negotiation.Stop)
	r.eventually("Bob's job to be cancelled", func() bool { return len(c.Queue(t, bob)) == 0 })
	expect.Equal(t, "root's jobs, the self-test included", len(c.Jobs(t, "root")), 1)
}

func TestAccountsShareAMachine(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tags := []work.Tag{r.start("", ""), r.start(ann, "acme"), r.start(bob, "")}
	expect.Mentions(t, r.run(tags[1], "id -un; ls "+r.config.WorkDir+" 2>&1"), ann, "Permission denied")
	expect.Mentions(t, r.run(tags[2], "id -un; ls "+string(r.dir(tags[1]))+" 2>&1"), bob, "Permission denied")
	expect.Equal(t, "the node's own account", r.run(tags[0], "id -un"), "root\n")

	// Three tasks want the two GPUs, and each fails if it finds its own in use.
	scratch := r.open(0o777)
	for _, tag := range tags {
		o := lease(2, "cd "+scratch+"; mkdir gpu$CUDA_VISIBLE_DEVICES && sleep 1 && rmdir gpu$CUDA_VISIBLE_DEVICES")
		o.Lease.Step.Need.GPUs = 1
		r.tell(tag, o)
	}
	for _, tag := range tags {
		expect.Equal(t, "exit code", r.await(tag, finished(2)).results[1].Exit, 0)
	}
}

func TestKilledDeputiesLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const tasks = 30
	tag, scratch := r.start(ann, "acme"), r.open(0o777)
	for n := 1; n <= tasks; n++ {
		r.tell(tag, lease(n, "echo >>"+scratch+"/runs; cat data; echo", r.input(fmt.Sprint(n, large))))
		if n%6 == 1 {
			var d *deputy
			r.eventually("a deputy", func() bool { d = r.deputy(ann); return d != nil })
			time.Sleep(rand.N(60 * time.Millisecond))
			expect.Must(t, d.process.Kill())
			r.eventually("the loss to be noticed", func() bool { return r.deputy(ann) != d })
		}
		r.do(tag, negotiation.Stored)
	}
	r.tell(tag, work.Order{Quit: true})
	outputs := map[string]bool{}
	results := r.await(tag, ended).results
	for _, result := range results {
		n, whole := strings.CutSuffix(r.stdout(result), large+"\n")
		expect.Equal(t, "a whole result", whole && result.OK(), true)
		outputs[n] = true
	}
	runs, _ := os.ReadFile(scratch + "/runs")
	expect.Equal(t, "results, outputs and runs", [3]int{len(results), len(outputs), len(runs)}, [3]int{tasks, tasks, tasks})
}

// The store has the file that the result names, but the account has only a stand-in for it.
func TestAResultNeedsItsContent(t *testing.T) {
	t.Parallel()
	for name, standIn := range map[string]func(secret, path string) error{
		"symbolic link": os.Symlink,
		"hard link":     func(secret, path string) error { return errors.Join(os.Chmod(secret, 0o400), os.Link(secret, path)) },
		"pipe":          func(_, path string) error { return syscall.Mkfifo(path, 0o666) },
		"other bytes":   func(_, path string) error { return os.WriteFile(path, make([]byte, len(large)), 0o644) },
		"huge file": func(_, path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o644), os.Truncate(path, 1<<40))
		},
		"nothing": func(_, _ string) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tag, scratch, in := r.start(ann, "acme"), r.open(0o777), r.input(large)
			secret := r.config.Home + "/files/" + string(in.Content.Sum)
			r.tell(tag, lease(1, "until [ -e "+scratch+"/go ]; do sleep 0.05; done; cat data", in))
			r.tell(tag, work.Order{Quit: true})
			r.await(tag, started)
			r.fleet.Close()
			expect.Must(t, os.WriteFile(scratch+"/go", nil, 0o644))
			path := r.dir(tag).Result(1, 0, folder.Stdout)
			r.eventually("the task's file", func() bool { return os.Remove(path) == nil })
			expect.Must(t, standIn(secret, path))
			r.up()
			result := r.await(tag, finished(1)).results[0]
			if result.Outcome != work.Lost || !result.Stdout.IsZero() {
				t.Errorf("got %+v", result)
			}
		})
	}
}

func TestLinksInTheFolderReachNothingOfTheNode(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tag, key := r.start(ann, "acme"), r.config.Home+"/key"
	expect.Must(t, os.WriteFile(key, []byte("secret"), 0o644))
	r.run(tag, fmt.Sprintf(`cd %s; rmdir inputs; ln -s %s inputs; ln -sf %s lrm.log; ln -s %[3]s live/9-0.stdout; ln -s %[2]s home`,
		r.dir(tag), r.config.Home, key))
	out, _ := r.fleet.Output(tag, 9, 0, folder.Stdout, 0, 100)
	expect.Equal(t, "live output", string(out), "")
	in := r.input(large)
	r.tell(tag, lease(2, "true", in))
	expect.Must(t, os.Symlink(key, r.dir(tag).Path("stop")))
	r.do(tag, negotiation.Stop)
	expect.Equal(t, "the reason has the key", strings.Contains(r.await(tag, ended).Reason, "secret"), false)
	r.do(tag, negotiation.Forget)
	r.eventually("the folder to go", func() bool { return !exists(string(r.dir(tag))) })
	text, _ := os.ReadFile(key)
	expect.Equal(t, "the key", string(text), "secret")
	expect.Equal(t, "an input in the node's home", exists(r.config.Home+"/"+string(in.Content.Sum)), false)
}

func TestLimitsOnResults(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	r := newRig(t, func(c *Config) {
		c.MaxFile = 1 << 20
		c.Room = func() error {
			if refusals.Add(1) == 1 {
				return syscall.ENOSPC
			}
			return nil
		}
	})
	tag := r.start(ann, "acme")
	expect.Equal(t, "an output that had to wait for room", len(r.run(tag, "head -c 500000 /dev/zero")), 500_000)
	r.run(tag, "head -c 2000000 /dev/zero")
	expect.Mentions(t, r.story(tag).results[1].Note, "at most 1.0 MiB")
}

func TestWhatWasForgottenGoesAfterARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) { c.Idle = time.Second })
	tag, scratch := r.start(ann, "acme"), r.open(0o777)
	r.tell(tag, lease(1, "echo $$ >"+scratch+"/pid; exec sleep 600"))
	r.await(tag, started)
	pid, _ := os.ReadFile(scratch + "/pid")
	task := "/proc/" + strings.TrimSpace(string(pid)) + "/cwd"
	expect.Equal(t, "the task runs", exists(task), true)
	r.fleet.Close()
	r.stories[tag].Ended = true
	r.up()
	r.eventually("the deputy to retire", func() bool { return !exists(r.config.Home + "/guests/" + ann) })
	expect.Equal(t, "a folder or task is left", exists(string(r.dir(tag))) || exists(task), false)
	next := r.start(ann, "acme")
	expect.Equal(t, "a later allocation", r.run(next, "echo again"), "again\n")
}

func TestCheck(t *testing.T) {
	t.Parallel()
	refused := func(r *rig, account string, words ...string) {
		t.Helper()
		expect.Mentions(t, fmt.Sprint(r.fleet.Check(t.Context(), account)), words...)
	}
	r := newRig(t)
	expect.Must(t, r.fleet.Check(t.Context(), ann))
	for _, account := range []string{"souk-nobody", "0", "#0", "-u", ""} {
		refused(r, account, "no account")
	}
	refused(r, "root", "it is root")

	expect.Must(t, os.Chmod(r.config.Home, 0o711))
	refused(r, ann, "can read "+r.config.Home)
	s := r.await(r.start(ann, "acme"), ended)
	expect.Equal(t, "an allocation is refused too", s.Refused && strings.Contains(s.Reason, "can read"), true)
	expect.Must(t, os.Chmod(r.config.Home, 0o700))

	moved := r.open(0o755)
	expect.Must(t, os.Symlink(moved, r.config.Home+"/store"))
	refused(r, ann, "can read "+moved)

	shared := r.open(0o777)
	refused(newRig(t, func(c *Config) { c.Dir = shared }), ann, "other accounts can write in "+shared, "guest_dir")
	expect.Must(t, os.Chmod(shared, 0o777|os.ModeSticky))
	r = newRig(t, func(c *Config) { c.Dir = shared })
	expect.Mentions(t, r.run(r.start(ann, "acme"), "pwd"), shared+"/"+ann+"/"+r.config.Site)
	expect.Must(t, os.Chmod(shared+"/"+ann, 0o777))
	expect.Must(t, os.Rename(shared+"/"+ann, shared+"/"+bob))
	refused(r, bob, "third account")
	expect.Must(t, os.Rename(shared+"/"+bob, shared+"/"+ann))

	for mode, words := range map[os.FileMode]string{0o700: "must be able to run", 0o777: "can change"} {
		binary := r.open(mode) + "/souk"
		expect.Must(t, os.Link(os.Args[0], binary))
		refused(newRig(t, func(c *Config) { c.Binary = binary }), ann, words, binary)
	}
}
