package grid

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Stepper is a task that counts until it is told to stop, and saves itself between two steps. It notes each step in
// its output, in a file that comes back, and in a file outside Souk's reach, which shows what truly ran.
type Stepper struct {
	t   testing.TB
	dir string
}

const stepper = `n=$(cat "$SOUK_CHECKPOINT_DIR/n" 2>/dev/null); trap 'asked=1' USR1
until [ -e "$0/stop" ]; do
	n=$((n+1)); echo "$n $SOUK_SITE" | tee -a made "$0/steps"; sleep 0.1
	[ -z "$asked" ] || { echo $n > "$SOUK_CHECKPOINT_DIR/n"; head -c 100000 /dev/urandom > "$SOUK_CHECKPOINT_DIR/bulk"; exit 85; }
done`

// NewStepper takes a folder that every site's tasks can reach.
func NewStepper(t testing.TB, dir string) *Stepper {
	s := &Stepper{t, dir}
	s.create("steps")
	return s
}

func (s *Stepper) create(name string) {
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, nil, 0o600); err != nil || os.Chmod(path, 0o666) != nil {
		s.t.Fatal(err)
	}
}

// Args returns a command line that ends in the task.
func (s *Stepper) Args(before ...string) []string {
	return slices.Concat(before, []string{"--checkpoint", "--into", "out", "--", "sh", "-c", stepper, s.dir})
}

// Steps returns a line for each step that has run: its number and its site.
func (s *Stepper) Steps() string {
	data, _ := os.ReadFile(filepath.Join(s.dir, "steps"))
	return string(data)
}

// AwaitAt returns once the task has made some more steps at a site.
func (s *Stepper) AwaitAt(site string) {
	s.t.Helper()
	count := func() int { return strings.Count(s.Steps(), " "+site+"\n") }
	before := count()
	Await(s.t, "steps at "+site, func() bool { return count() >= before+3 })
}

// Finish ends the job, checks that its output and its file hold every step once, and returns them.
func (s *Stepper) Finish(buyer *Node, job string) string {
	s.t.Helper()
	s.create("stop")
	buyer.Souk("wait", job)
	buyer.Souk("get", job)
	made, logs := buyer.Read("out/made"), buyer.Souk("logs", job)+"\n"
	if logs != made {
		s.t.Errorf("the task printed %q and made %q", logs, made)
	}
	for i, line := range slices.Collect(strings.Lines(made)) {
		if !strings.HasPrefix(line, fmt.Sprint(i+1, " ")) {
			s.t.Fatalf("a step is lost or repeated in %q", made)
		}
	}
	return made
}

// FinishWhole is Finish for a task that must not have run any step twice.
func (s *Stepper) FinishWhole(buyer *Node, job string) {
	s.t.Helper()
	if made := s.Finish(buyer, job); made != s.Steps() {
		s.t.Errorf("the task made %q, and ran %q", made, s.Steps())
	}
}
