//go:build linux

package proc

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	roleVariable = "SOUK_TEST_ROLE"
	// daemon prints the id of a process that has left its parent, its session and its environment.
	daemon = `(setsid env -i sh -c 'echo $$; exec sleep 300' &); `
)

// A Reaper takes over its process, so each test has a process of its own.
func TestMain(m *testing.M) {
	if !Keep() {
		m.Run()
	}
}

func again(t *testing.T) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), roleVariable+"=reaper", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// alone runs the test again in a new process, and reports whether this is that one.
func alone(t *testing.T) bool {
	if os.Getenv(roleVariable) != "" {
		return true
	}
	t.Parallel()
	if out, err := again(t).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newReaper(t *testing.T) *Reaper {
	t.Cleanup(KillDescendants)
	return must(NewReaper(FamilyOf(fmt.Sprint("test ", os.Getpid()))))
}

// start runs a script, and returns the first few numbers that it prints.
func start(r *Reaper, script string, count int) (*Tree, []int) {
	out, in, err := os.Pipe()
	must(0, err)
	defer out.Close()
	tree := must(r.Start("/bin/sh", []string{"sh", "-c", script}, syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, in.Fd(), 2}}))
	in.Close()
	pids, lines := make([]int, count), bufio.NewReader(out)
	for i := range pids {
		must(fmt.Fscanln(lines, &pids[i]))
	}
	return tree, pids
}

func lives(pid int) bool { p := look(pid); return p.parent != 0 && !p.zombie }

func TestEveryCommandGetsItsOwnStatus(t *testing.T) {
	if !alone(t) {
		return
	}
	r := newReaper(t)
	var commands sync.WaitGroup
	for code := range 5 * directWaits {
		commands.Go(func() {
			for range 10 {
				tree, _ := start(r, fmt.Sprint("exit ", code), 0)
				r.Reap()
				if status := tree.Wait(); status.ExitStatus() != code || tree.Clear() {
					t.Errorf("exit %d gave %v, or was said to leave orphans", code, status)
				}
			}
		})
	}
	commands.Wait()
	if _, err := r.Start("/no/such/program", nil, syscall.ProcAttr{}); !errors.Is(err, syscall.ENOENT) || len(r.trees)+len(r.leaders) > 0 {
		t.Errorf("got %v, and %d trees are left", err, len(r.trees))
	}
}

func TestClearEndsOnlyItsOwnOrphans(t *testing.T) {
	if !alone(t) {
		return
	}
	r := newReaper(t)
	_, spared := start(r, daemon+"exec sleep 300", 1)
	for _, script := range []string{daemon, daemon + "sleep 0.2", "trap '' TERM; " + daemon} {
		tree, pids := start(r, script, 1)
		if status := tree.Wait(); status != 0 || !tree.Clear() || lives(pids[0]) || !lives(spared[0]) {
			t.Errorf("after %q its daemon lives: %v; the other's: %v", script, lives(pids[0]), lives(spared[0]))
		}
	}
}

func TestEndAsksFirst(t *testing.T) {
	if !alone(t) {
		return
	}
	r := newReaper(t)
	polite, _ := start(r, "trap 'exit 3' TERM; echo $$; while :; do sleep 0.05; done 2>/dev/null", 1)
	deaf, pids := start(r, "trap '' TERM; "+daemon+"kill -STOP $$", 1)
	polite.End()
	deaf.End()
	if a, b := polite.Wait(), deaf.Wait(); a.ExitStatus() != 3 || b.Signal() != syscall.SIGKILL {
		t.Errorf("they ended with %v and %v", a, b)
	}
	if deaf.Clear(); lives(pids[0]) {
		t.Error("the daemon lives")
	}
}

func TestWithoutMarks(t *testing.T) {
	if !alone(t) {
		return
	}
	must(0, unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: 100, Max: 100}))
	r := newReaper(t)
	r.own = 0 // Root can raise the limit again.
	helper := must(syscall.ForkExec("/bin/sleep", []string{"sleep", "300"}, nil))
	tree, pids := start(r, daemon+"sleep 0.2", 1)
	if tree.Wait(); !tree.Clear() || lives(pids[0]) || !lives(helper) {
		t.Errorf("the daemon lives: %v; the helper: %v", lives(pids[0]), lives(helper))
	}
}

func TestKeeperClearsUpAfterSIGKILL(t *testing.T) {
	if os.Getenv(roleVariable) != "" {
		r := newReaper(t)
		must(0, Family(r.own>>32).StartKeeper())
		_, pids := start(r, "trap '' TERM; echo $$; "+daemon+"sleep 300 & echo $!; wait", 3)
		fmt.Println(pids[0], pids[1], pids[2])
		time.Sleep(time.Minute)
		return
	}
	t.Parallel()
	cmd := again(t)
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	pids := make([]int, 3)
	must(fmt.Fscan(out, &pids[0], &pids[1], &pids[2]))
	must(0, cmd.Process.Kill())
	_ = cmd.Wait()
	for deadline := time.Now().Add(30 * time.Second); slices.ContainsFunc(pids, lives); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("some of %v live", pids)
		}
	}
}
