package drivertest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
)

// Checks is tests by name.
type Checks map[string]func(Site, *testing.T)

// Run checks that a site's driver keeps the contract, and runs the driver's own checks beside the shared ones.
func Run(t *testing.T, s Site, own Checks) {
	shared := Checks{
		"text stays text":       Site.textStaysText,
		"no exit code requeues": Site.noRequeue,
		"list and cancel":       Site.listAndCancel,
		"unknown tag":           Site.unknownTag,
	}
	var cluster Checks
	if s.Cluster != nil {
		cluster = Checks{
			"environment":      Site.environment,
			"other accounts":   Site.otherAccounts,
			"refusals":         Site.refusals,
			"hostile requests": Site.hostileRequests,
			"preview":          Site.preview,
			"unknown GPU type": Site.unknownGPUType,
		}
	}
	// These mostly wait, so they all run at once, whatever -parallel says.
	var running sync.WaitGroup
	for _, checks := range []Checks{shared, cluster, own} {
		for name, check := range checks {
			running.Go(func() { t.Run(name, func(t *testing.T) { check(s, t) }) })
		}
	}
	running.Wait()
	if s.Cluster != nil {
		t.Run("GPUs", s.gpus)
		t.Run("snapshot", s.snapshot)
		t.Run("reservation", s.reservation)
		t.Run("frozen controller", func(t *testing.T) { s.outage(t, "freeze", "thaw") })
		t.Run("dead controller", func(t *testing.T) { s.outage(t, "kill", "start") })
	}
}

const sleeper = "echo started; exec sleep 240"

func (s Site) textStaysText(t *testing.T) {
	words := []string{"a b", `it's "so"`, "$(touch pwned) `touch pwned` $HOME", "100%j é\\", "", "-x", "a\n#$ -q nowhere\n#SBATCH -p nowhere\n#OAR -q nowhere"}
	r := s.Request(t, `pwd; printf '[%s]' "$@"; echo err >&2`)
	r.Command = append(append(r.Command, "sh"), words...)
	r.Dir = s.folder(t, `thèse d'été "100%j" %jobid% $JOB_ID;a:b,c \n*`, clusters.Researcher)
	if got, want := Output(t, s.Driver, r), r.Dir+"\n["+strings.Join(words, "][")+"]err\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (s Site) noRequeue(t *testing.T) {
	requests := []lrm.Request{s.Request(t, "echo ran; exit 99"), s.Request(t, "echo ran; exit 100")}
	for _, r := range requests {
		Submit(t, s.Driver, r)
	}
	for _, r := range requests {
		Eventually(t, "the job to start", func() bool { return Log(r) != "" })
		AwaitEnd(t, s.Driver, r.Tag)
		Equal(t, Log(r), nil, "ran\n")
	}
}

func (s Site) listAndCancel(t *testing.T) {
	r, neighbour := s.Request(t, sleeper), s.Request(t, sleeper)
	neighbour.Tag = r.Tag + "0x"
	ids := []string{Submit(t, s.Driver, r)}
	if s.Cluster != nil { // As after a submit that was thought lost.
		ids = append(ids, Submit(t, s.Driver, r))
	}
	Submit(t, s.Driver, neighbour)
	Eventually(t, "the jobs to start", func() bool { return strings.Count(Log(r)+Log(neighbour), "started") == len(ids)+1 })
	Await(t, s.Driver, r.Tag, lrm.Running)
	Equal(t, slices.Sorted(slices.Values(command.Live(list(t, s.Driver, r.Tag)))), nil, slices.Sorted(slices.Values(ids)))
	Equal(t, len(list(t, s.Driver, r.Tag, neighbour.Tag, Tag())), nil, len(ids)+1)

	must(t, s.Driver.Cancel(t.Context(), r.Tag))
	must(t, s.Driver.Cancel(t.Context(), r.Tag))
	AwaitEnd(t, s.Driver, r.Tag)
	Await(t, s.Driver, neighbour.Tag, lrm.Running)
}

func (s Site) unknownTag(t *testing.T) {
	Equal(t, len(list(t, s.Driver, Tag())), nil, 0)
	Equal(t, len(list(t, s.Driver)), nil, 0)
	must(t, s.Driver.Cancel(t.Context(), Tag()))
}

func (s Site) environment(t *testing.T) {
	// Grid Engine records the submitter's PATH in every job, under a name that nothing acts on.
	got := Output(t, s.Driver, s.Request(t, "env | grep -v ^SGE_O_PATH=; "+s.Query+" >/dev/null && echo works as $(id -un)"))
	for _, leak := range []string{secret, "nowhere", "LC_ALL", "fr_FR", "SLURM_TIME_FORMAT"} {
		if strings.Contains(got, leak) {
			t.Errorf("%s reached the job:\n%s", leak, got)
		}
	}
	if !strings.HasSuffix(got, "works as researcher\n") {
		t.Errorf("%s failed in the job:\n%s", s.Query, got)
	}
}

func (s Site) otherAccounts(t *testing.T) {
	r := s.Request(t, sleeper)
	r.Dir = s.folder(t, "stranger", clusters.Other)
	Submit(t, s.Stranger, r)
	Await(t, s.Stranger, r.Tag, lrm.Running)
	for _, d := range []lrm.Driver{s.Driver, s.Operator} {
		Equal(t, len(list(t, d, r.Tag)), nil, 0)
		must(t, d.Cancel(t.Context(), r.Tag))
	}
	// A whole job's life gives a wrong cancel the time to act.
	Output(t, s.Driver, s.Request(t, "echo done"))
	Await(t, s.Stranger, r.Tag, lrm.Running)
}

func (s Site) refusals(t *testing.T) {
	for name, change := range map[string]func(*work.Shape){
		"partition":  func(s *work.Shape) { s.Place.Partition = "nowhere" },
		"constraint": func(s *work.Shape) { s.Place.Constraint = "nothing" },
		"extra":      func(s *work.Shape) { s.Own, s.Sbatch = true, []string{"--no-such-option"} },
		"no cores":   func(s *work.Shape) { s.Size.CPUs = 0 },
	} {
		r := s.Request(t, sleeper)
		change(&r.Shape)
		_, err := s.Driver.Submit(t.Context(), r)
		t.Logf("%s: %v", name, err)
		WantRefusal(t, err, "")
		Equal(t, command.Live(list(t, s.Driver, r.Tag)), nil, nil)
	}
}

// unknownGPUType allows the refusal to come from the preview, for a system that queues what it can never run.
func (s Site) unknownGPUType(t *testing.T) {
	r := s.Request(t, sleeper)
	r.Shape.Size.GPUs, r.Shape.GPUType = 1, "abacus"
	var err error
	if p, ok := s.Driver.(lrm.Previewer); ok {
		_, err = p.Preview(t.Context(), r)
	} else {
		_, err = s.Driver.Submit(t.Context(), r)
	}
	WantRefusal(t, err, "")
}

// hostileRequests allows a refusal, or a job that takes the text as a name.
func (s Site) hostileRequests(t *testing.T) {
	pwned := filepath.Join(s.WorkDir, "pwned")
	text := "x'\"; touch " + pwned + "; $(touch " + pwned + ") --wrap=id -N other"
	for _, place := range []work.Place{
		{Partition: text}, {Account: text}, {QOS: text}, {Constraint: text}, {Partition: "-help"}, {Account: "a\n#SBATCH -J b"},
	} {
		r := s.Request(t, "echo ran")
		r.Shape.Place = place
		if _, err := s.Driver.Submit(t.Context(), r); err != nil {
			WantRefusal(t, err, "")
			continue
		}
		Eventually(t, "the job to run", func() bool { return Log(r) == "ran\n" })
	}
	if _, err := os.Stat(pwned); err == nil {
		t.Error("text was run as a command")
	}
	for _, tag := range []work.Tag{"", "*", "a,b", "1", "a' OR 'a'='a"} {
		WantRefusal(t, s.Driver.Cancel(t.Context(), tag), "tag")
	}
}

func (s Site) preview(t *testing.T) {
	p, ok := s.Driver.(lrm.Previewer)
	if !ok {
		return
	}
	r := s.Request(t, sleeper)
	if _, err := p.Preview(t.Context(), lrm.Request{Shape: r.Shape}); !errors.Is(err, lrm.ErrNoForecast) {
		must(t, err)
	}
	r.Shape.Size.CPUs = 1000
	_, err := p.Preview(t.Context(), r)
	WantRefusal(t, err, "")
	Equal(t, len(list(t, s.Driver, r.Tag)), nil, 0)
}
