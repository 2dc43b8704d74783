package site_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

func (a *agent) resume(t *task) {
	for _, archive := range t.lease.Step.Saves.Of(span.Of(t.task)).Archives() {
		if t.from = archive.Sum; !a.files[t.from] {
			a.t.Fatalf("%s starts without its checkpoint", t.signature())
		}
	}
}

func (a *agent) save(t *task) work.Result {
	sum := blob.Sum(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, t.signature(), len(t.saves)))))
	took := a.now.Sub(t.started)
	a.made[sum], a.files[sum], a.progress[sum], t.saves = true, true, a.progress[t.from]+took, append(t.saves, sum)
	return work.Result{Task: t.task, Outcome: work.Saved, Exit: work.SavedExit, Started: t.started, Took: took, Checkpoint: blob.Ref{Size: 1 << 20, Sum: sum}}
}

func (a *agent) keepSaving(t *task) {
	if every := work.Interval(&t.lease.Step, 0); t.lease.Step.Checkpoint && every > 0 {
		a.after(every, func() {
			if !t.stopped {
				a.emit(work.Event{Finished: &work.Finished{Lease: t.lease.ID, Result: a.save(t), GoesOn: true}})
				a.keepSaving(t)
			}
		})
	}
}

func (h *host) drain(on bool) { h.user(func() { h.machine.Seller.Drain(on) }) }

// billed reports whether a run, or the part of it that its checkpoints hold, is charged for.
func (r *run) billed() bool {
	return len(r.saves) > 0 || r.result != nil && r.result.Outcome != work.Lost && r.result.Outcome != work.Preempted
}

// checkResumed holds a task to its newest checkpoint, whatever became of the attempt that made it.
func (o *ordeal) checkResumed(r *run) {
	var newest blob.Sum
	for _, before := range o.runs[r.taskID] {
		if len(before.saves) > 0 {
			newest = before.saves[len(before.saves)-1]
		}
	}
	if r.from != newest {
		o.t.Fatalf("%s starts from %v of work, and %v was saved", r.signature(), o.progress[r.from], o.progress[newest])
	}
}

func (w *world) pinned(h *host) (sums []blob.Sum) {
	for _, f := range append(h.machine.Seller.Files(), h.machine.Broker.Files()...) {
		sums = append(sums, f.Sum)
	}
	if err := buyer.Files(&h.disk, func(sum blob.Sum) { sums = append(sums, sum) }); err != nil {
		w.t.Fatal(err)
	}
	slices.Sort(sums)
	return slices.DeleteFunc(slices.Compact(sums), func(sum blob.Sum) bool { _, saved := w.progress[sum]; return !saved })
}

// checkFreed allows a grid at rest one checkpoint for each task that is not done.
func (o *ordeal) checkFreed() {
	var pinned []blob.Sum
	for _, h := range o.hosts {
		pinned = append(pinned, o.pinned(h)...)
	}
	for id, runs := range o.runs {
		allowed := 1
		for _, r := range slices.Backward(runs) {
			if r.result != nil && r.result.OK() {
				allowed = 0
			}
			for _, sum := range r.saves {
				if slices.Contains(pinned, sum) {
					allowed--
				}
			}
		}
		if allowed < 0 {
			o.t.Fatalf("checkpoints of %v are kept that nothing needs", id)
		}
	}
}

// savingWorld runs one task of ten minutes, which saves itself every minute, at the cheaper of two sites.
func savingWorld(t *testing.T, change func(*job.Spec)) (w *world, number uint64) {
	w = newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("cheap", "slurm", 1, seller.Config{Price: 60 * money.Credit})
	w.add("dear", "local", 1, seller.Config{Price: 120 * money.Credit})
	w.behave = func(string, *run) (time.Duration, int) { return 10 * time.Minute, 0 }
	w.start()
	spec := array(1)
	spec.Plan, spec.Steps[0].Checkpoint, spec.Steps[0].CheckpointEvery = "cheapest", true, new(job.Seconds(60))
	change(&spec)
	laptop.submit(spec, func(n uint64) { number = n })
	w.pass(270 * time.Second)
	return w, number
}

func (w *world) wantEnd(number uint64, state buyer.State, credits float64) {
	w.t.Helper()
	laptop := w.host("laptop")
	w.until(time.Hour, func() bool { return !laptop.machine.Buyer.Busy() })
	v := laptop.view(number)
	if cost := float64(v.Cost()) / float64(money.Credit); v.Counts()[state] != v.Tasks || cost < credits-0.1 || cost > credits+0.1 {
		w.t.Fatalf("the job has %v and cost %v; want %s and %v", v.Counts(), cost, state, credits)
	}
}

func TestASavedTaskGoesOnElsewhere(t *testing.T) {
	for name, change := range map[string]func(*job.Spec){
		"plain":      func(*job.Spec) {},
		"no-requeue": func(s *job.Spec) { s.Steps[0].NoRequeue = true },
		"workflow":   func(s *job.Spec) { s.Steps[0].Name = "fit" },
	} {
		t.Run(name, func(t *testing.T) {
			w, number := savingWorld(t, change)
			w.host("cheap").drain(true)
			w.wantEnd(number, buyer.Done, 4.5+2*5.5)
		})
	}
}

func TestOnlyTheSavedPartOfALostAttemptIsBilled(t *testing.T) {
	kill := func(w *world) {
		for _, a := range w.host("cheap").agents {
			a.die()
		}
	}
	w, number := savingWorld(t, func(*job.Spec) {})
	kill(w)
	w.host("cheap").drain(true)
	w.wantEnd(number, buyer.Done, 4+2*6)

	w, number = savingWorld(t, func(s *job.Spec) { s.Steps[0].NoRequeue = true })
	kill(w)
	w.wantEnd(number, buyer.Unknown, 4)
	laptop := w.host("laptop")
	laptop.crash()
	laptop.up()
	laptop.user(func() {
		j, tasks, _ := laptop.machine.Buyer.Find(&laptop.disk, job.ID{Number: number}, "")
		if _, err := laptop.machine.Buyer.Retry(w.now, &laptop.disk, j, tasks); err != nil {
			t.Fatal(err)
		}
	})
	w.wantEnd(number, buyer.Done, 10)
}

func TestCheckpointsDoNotPileUpWhileTheBuyerSleeps(t *testing.T) {
	w, number := savingWorld(t, func(*job.Spec) {})
	w.host("laptop").crash()
	w.pass(5 * time.Minute)
	if runs, kept := w.runs[taskID{"laptop-1", 0}], w.pinned(w.host("cheap")); len(runs[0].saves) != 9 || len(kept) != 2 {
		t.Fatalf("of %d checkpoints the seller keeps %d", len(runs[0].saves), len(kept))
	}
	w.host("laptop").up()
	w.wantEnd(number, buyer.Done, 10)
}

func TestADrainOutlastsARestart(t *testing.T) {
	w, number := savingWorld(t, func(s *job.Spec) { s.Sites = []string{"cheap"} })
	cheap, laptop := w.host("cheap"), w.host("laptop")
	cheap.drain(true)
	cheap.crash()
	cheap.up()
	w.pass(10 * time.Minute)
	if v := laptop.view(number); v.Counts()[buyer.Pending] != 1 || laptop.machine.Reports["cheap"].Load.Trouble != seller.Drained {
		t.Fatalf("the job has %v, and the site reports %+v", v.Counts(), laptop.machine.Reports["cheap"].Load)
	}
	cheap.drain(false)
	w.wantEnd(number, buyer.Done, 10)
}
