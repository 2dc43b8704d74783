package drivertest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/market/job"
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

// gpus takes one of a host's two GPUs, with three cores and some memory, and looks for that in the snapshot.
func (s Site) gpus(t *testing.T) {
	s.idle(t)
	r := s.Request(t, sleeper)
	r.Shape.Size, r.Shape.GPUType = job.Resources{CPUs: 3, MemMB: 100, GPUs: 1}, "fake"
	Submit(t, s.Driver, r)
	Await(t, s.Driver, r.Tag, lrm.Running)
	p, taken := s.partition(t), 0
	for _, h := range p.Hosts {
		if taken += h.GPUs - h.FreeGPUs; h.GPUs != 2 || h.GPUType != "fake" || h.MemMB < 100 {
			t.Errorf("a host is %+v", h)
		}
	}
	if taken != 1 || len(p.Running) != 1 || p.Running[0].GPUs != 1 || p.Running[0].CPUs < 3 {
		t.Errorf("%+v run on %+v", p.Running, p.Hosts)
	}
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

// idle waits for the default partition to have no jobs, and returns it.
func (s Site) idle(t *testing.T) (p availability.Partition) {
	Eventually(t, "an idle cluster", func() bool {
		p = s.partition(t)
		return len(p.Running)+len(p.Waiting) == 0 && !slices.ContainsFunc(p.Hosts, func(h availability.Host) bool { return h.FreeCPUs < h.CPUs })
	})
	return p
}

func (s Site) partition(t *testing.T) availability.Partition {
	snap, err := s.Driver.Snapshot(t.Context())
	must(t, err)
	i := slices.IndexFunc(snap.Partitions, func(p availability.Partition) bool { return p.Default })
	if i < 0 || snap.Partitions[i].Closed || len(snap.Partitions[i].Hosts) == 0 {
		t.Fatalf("no open default partition in %+v", snap)
	}
	return snap.Partitions[i]
}

// snapshot fills all but one core of each host with a stranger's jobs, and queues two jobs behind them.
func (s Site) snapshot(t *testing.T) {
	p := s.idle(t)
	cores := p.Hosts[0].CPUs
	filler := s.Request(t, sleeper)
	filler.Dir, filler.Shape.Size.CPUs = s.folder(t, "filler", clusters.Other), cores-1
	for range p.Hosts {
		Submit(t, s.Stranger, filler)
	}
	Eventually(t, "the cluster to fill", func() bool { return strings.Count(Log(filler), "started") == len(p.Hosts) })
	var want []availability.Booking
	for _, cpus := range []int{3, 2} { // Two cores are free, but not on one host. Grid Engine serves wide jobs first.
		r := s.Request(t, sleeper)
		r.Shape.Size.CPUs, r.Shape.Time, r.Shape.Place.Partition = cpus, 10*time.Minute-time.Millisecond, p.Name
		Submit(t, s.Driver, r)
		Await(t, s.Driver, r.Tag, lrm.Waiting)
		want = append(want, availability.Booking{Name: string(r.Tag), CPUs: cpus, Time: 10 * time.Minute})
	}
	Eventually(t, "the jobs to show", func() bool {
		p = s.partition(t)
		return len(p.Running) == len(p.Hosts) && len(p.Waiting) == len(want)
	})
	Equal(t, p.Waiting, nil, want)
	for i, b := range p.Running {
		if b.Name != string(filler.Tag) || b.CPUs != cores-1 || b.Time <= 0 || b.Time > filler.Shape.Time || p.Hosts[i].FreeCPUs != 1 {
			t.Errorf("%+v runs beside %+v", b, p.Hosts[i])
		}
	}
}

func (s Site) reservation(t *testing.T) {
	d, ok := s.Operator.(lrm.Reserver)
	if !ok {
		return
	}
	s.idle(t)
	booking := lrm.Reservation{Tag: Tag(), Start: time.Now().Add(5 * time.Second), Length: 20 * time.Minute, CPUs: 4}
	id, err := d.Reserve(t.Context(), booking)
	must(t, err)
	again, err := d.Reserve(t.Context(), booking)
	Equal(t, again, err, id)
	_, err = d.Reserve(t.Context(), lrm.Reservation{Tag: Tag(), Start: time.Now().Add(time.Hour), Length: time.Minute, CPUs: 1000})
	WantRefusal(t, err, "")

	r := s.Request(t, sleeper)
	r.Reservation, r.Shape.Size.CPUs = id, 2
	Submit(t, s.Operator, r)
	Await(t, s.Operator, r.Tag, lrm.Running)
	must(t, d.Release(t.Context(), booking.Tag))
	AwaitEnd(t, s.Operator, r.Tag)
	must(t, d.Release(t.Context(), booking.Tag))
	must(t, d.Release(t.Context(), Tag()))
	s.idle(t)
}

// outage checks that a submit during an outage is never called a refusal, and that no job seems to end in one.
func (s Site) outage(t *testing.T, begin, end string) {
	old, r := s.Request(t, sleeper), s.Request(t, sleeper)
	Submit(t, s.Driver, old)
	Await(t, s.Driver, old.Tag, lrm.Running)
	Eventually(t, "the job to start", func() bool { return Log(old) != "" })

	s.Cluster.Controller(t, begin)
	// Long enough for Slurm to give up by itself, and too short for Grid Engine.
	ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
	defer cancel()
	var calls sync.WaitGroup
	var submitErr error
	calls.Go(func() { _, submitErr = s.Driver.Submit(ctx, r) })
	calls.Go(func() {
		if jobs, err := s.Driver.List(ctx, []work.Tag{old.Tag}); err == nil && len(command.Live(jobs)) != 1 {
			t.Errorf("the running job was listed as %+v", jobs)
		}
	})
	calls.Go(func() {
		if snap, err := s.Driver.Snapshot(ctx); err == nil && len(snap.Partitions) == 0 {
			t.Error("the cluster was shown as empty")
		}
	})
	calls.Wait()
	s.Cluster.Controller(t, end)

	t.Logf("submit: %v", submitErr)
	if submitErr != nil {
		WantUnknown(t, submitErr)
	} else {
		Await(t, s.Driver, r.Tag, lrm.Running)
	}
	if jobs := list(t, s.Driver, r.Tag); len(jobs) > 1 {
		t.Errorf("one submit made %+v", jobs)
	}
	must(t, s.Driver.Cancel(t.Context(), r.Tag))
	Equal(t, strings.Count(Log(old), "started"), nil, 1)
}
