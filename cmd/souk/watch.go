package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/home"
)

const (
	// tick is how often output and the bar are brought up to date, and slowTick how often the node is asked when there
	// is neither. The node answers the moment that the job ends, so no tick delays that.
	tick     = 200 * time.Millisecond
	slowTick = 2 * time.Second
	// newsGap spaces the remarks on one subject, whose wording may change with every forecast.
	newsGap = 30 * time.Second
	// maxNamed bounds the failed tasks that are named one by one.
	maxNamed = 10
)

// watcher follows jobs for run, wait and logs -f, through any restarts of the node.
type watcher struct {
	*screen
	node *client.Client
	// waits is why the job waits, and remarks what else the node says of it.
	waits, remarks news
	// chooser is set until the user has picked the plan that follows the test jobs.
	chooser *chooser
	// told is the way on that the user has been told of, while the job still asks.
	told string
	// stepsRead is when the bar last learnt which steps run.
	stepsRead time.Time
	// advised is how far the user has been told of each job's advice, and advice the state that they know each piece in.
	advised map[string]uint64
	advice  map[string]advice.State
}

// news is the last remark on one subject, and its time.
type news struct {
	text string
	at   time.Time
}

func (n *news) update(s *screen, lead, text string) {
	if text != "" && text != n.text && time.Since(n.at) >= newsGap {
		*n = news{text, time.Now()}
		s.remark("%s%s", lead, clean(text))
	}
}

// watching runs follow until it returns or the user presses Ctrl-C, which leaves the jobs alone and ends with the
// message that detached gives.
func (c *cli) watching(ctx context.Context, detached func() string, follow func(context.Context, *watcher) error) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	// A second Ctrl-C must work even if a blocked write keeps the first from being noticed.
	context.AfterFunc(ctx, stop)

	w := &watcher{screen: c.screen(), node: c.client(), advised: map[string]uint64{}, advice: map[string]advice.State{}}
	err := follow(ctx, w)
	if errors.Is(err, context.Canceled) {
		err = interruption(detached())
	}
	if err != nil {
		w.freshLine()
	}
	if endErr := w.end(); endErr != nil {
		return endErr
	}
	return err
}

// patiently repeats call for as long as the node, or the site that holds the job, is away.
func (w *watcher) patiently(ctx context.Context, call func() error) error {
	var told, back string
	tries := 0
	err := client.Patiently(ctx, func() error {
		err := w.despiteFullDisk(ctx, call)
		tries++
		text := "the node has stopped; running tasks go on, and this command goes on after 'souk up'"
		switch {
		// A broken answer does not say whose fault it was. The next try will.
		case !client.Away(err), tries == 1 && errors.Is(err, client.ErrBroken):
			return err
		case client.SiteAway(err):
			text, back = "the site that holds the job is away; this command goes on when it is back", "the site is back"
		default:
			back = "the node is back"
		}
		if text != told {
			told = text
			w.remark("%s", text)
		}
		return err
	})
	if back != "" && ctx.Err() == nil {
		w.remark("%s", back)
	}
	return err
}

// pin looks a job up for the first time. A node or site that is away then is a mistake, not a restart to wait for.
func (w *watcher) pin(ctx context.Context, id string) (pinned string, err error) {
	lookUp := func() (err error) {
		pinned, _, err = w.node.Pin(ctx, id)
		return err
	}
	if err = lookUp(); client.Away(err) && !errors.Is(err, home.ErrNotRunning) && !client.SiteAway(err) {
		err = w.patiently(ctx, lookUp)
	}
	return pinned, err
}

// follow returns when the job has ended and tail, if there is one, has given all its output.
func (w *watcher) follow(ctx context.Context, id string, tail *client.Tail) (api.Status, error) {
	wait := tick
	if tail == nil && w.width == nil {
		wait = slowTick
	}
	var status api.Status
	var revisionRead uint64
	step := func() (err error) {
		answered := explainSilence(ctx, w.node, w.remark)
		status, err = w.node.Status(ctx, id, wait)
		switch answered(); {
		case err != nil || tail == nil:
			return err
		case status.State.Ended():
			return tail.All(ctx)
		case status.Counts.Running > 0 || status.Revision != revisionRead:
			if err := tail.Advance(ctx); err != nil {
				return err
			}
			revisionRead = status.Revision
		}
		return nil
	}
	for {
		if err := w.patiently(ctx, step); err != nil {
			return status, err
		}
		if w.counsel(ctx, status); status.State.Ended() {
			return status, nil
		}
		if err := w.attend(ctx, id, status); err != nil {
			return status, err
		}
		w.nameSteps(ctx, id, status)
		if err := w.progress(status); err != nil {
			return status, err
		}
	}
}

// nameSteps tells the bar which steps of a workflow run. It asks the more seldom, the longer the list may be.
func (w *watcher) nameSteps(ctx context.Context, id string, status api.Status) {
	const most, perTask = 8, time.Millisecond
	if w.width == nil || !status.Workflow || time.Since(w.stepsRead) < min(perTask*time.Duration(total(status.Counts)), newsGap) {
		return
	}
	w.stepsRead, w.steps = time.Now(), nil
	// A failure only leaves the bar plainer.
	for step, err := range w.node.Steps(ctx, id) {
		if err != nil || len(w.steps) == most {
			return
		} else if step.Counts.Running > 0 {
			w.steps = append(w.steps, clean(step.Name))
		}
	}
}

// first returns the first of the jobs that is seen to have ended.
func (w *watcher) first(ctx context.Context, ids []string) (string, error) {
	for i := 0; ; i = (i + 1) % len(ids) {
		var status api.Status
		var wait time.Duration
		if i == len(ids)-1 {
			wait = tick
		}
		err := w.patiently(ctx, func() (err error) {
			status, err = w.node.Status(ctx, ids[i], wait)
			return err
		})
		if err != nil || status.State.Ended() {
			return ids[i], err
		}
	}
}

// attend passes on what the node says of a job that has not ended, and what it asks.
func (w *watcher) attend(ctx context.Context, id string, status api.Status) error {
	w.remarks.update(w.screen, id+": ", status.Remark)
	if !status.Asks {
		w.told = ""
		w.waits.update(w.screen, id+" waits: ", status.Waits)
		return nil
	}
	if w.told == wayOn(status) {
		return nil
	}
	w.remark("%s waits: %s", id, clean(cmp.Or(status.Waits, "it needs a plan")))
	if w.chooser != nil {
		err := w.ask(ctx, id)
		if w.chooser = nil; err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		w.remark("%v", err)
	}
	w.told = wayOn(status)
	w.remark("to go on, %s", w.told)
	return nil
}

// ask lets the user pick a plan for the rest of a job. It gives up the question if that is answered from elsewhere.
func (w *watcher) ask(ctx context.Context, id string) error {
	if err := w.end(); err != nil {
		return err
	}
	question, withdraw := context.WithCancel(ctx)
	defer withdraw()
	go func() {
		for question.Err() == nil {
			if status, err := w.node.Status(question, id, 0); err == nil && !status.Asks {
				withdraw()
			}
			time.Sleep(tick)
		}
	}()
	var wishes job.Wishes
	var quote api.Quote
	err := w.patiently(question, func() (err error) {
		quote, err = w.node.Requote(question, id)
		return err
	})
	if err == nil {
		err = w.chooser.choose(question, quote, &wishes)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	return w.patiently(ctx, func() error {
		chosen, err := w.node.Replan(ctx, id, wishes)
		if err == nil {
			w.remark("%s", planText(id, chosen))
		}
		return err
	})
}

// conclude says how a job ended.
func (w *watcher) conclude(ctx context.Context, id string, status api.Status) error {
	err := w.nameFailures(ctx, id, status)
	w.remark("%s", outcome(id, status))
	return err
}

// nameFailures says which tasks of an ended job went wrong, and why.
func (w *watcher) nameFailures(ctx context.Context, id string, status api.Status) error {
	failures := status.Counts.Failed + status.Counts.Unknown
	if failures == 0 {
		return nil
	}
	named, from := 0, 0
	err := w.patiently(ctx, func() error {
		for task, err := range w.node.Tasks(ctx, id, api.TaskQuery{From: from, Eventful: true}) {
			if err != nil {
				return err
			}
			from = task.Number + 1
			if task.State == api.Failed || task.State == api.Unknown {
				w.remark("%s", clean(failure(task)))
				if named++; named == min(failures, maxNamed) {
					break
				}
			}
		}
		return nil
	})
	if err == nil && failures > named {
		w.remark("and %s more; see 'souk status %s --tasks'", number(failures-named), id)
	}
	return err
}

func failure(task api.Task) string {
	text := task.Name + " failed"
	if task.State == api.Unknown {
		text = task.Name + " may have run, but gave no result"
	}
	if task.Site != "" {
		text += " at " + task.Site
	}
	if task.ExitCode != nil {
		text += fmt.Sprintf(" with exit code %d", *task.ExitCode)
	}
	if task.Note != "" {
		text += ": " + task.Note
	}
	return text
}

// outcome is one line on how a job ended.
func outcome(id string, status api.Status) string {
	text := fmt.Sprintf("%s %s", id, status.State)
	if status.Ended != nil {
		text += " after " + roughly(job.InSeconds(status.Ended.Sub(status.Submitted)))
	}
	text += ": " + tally(status.Counts)
	if len(status.Sites) > 0 {
		text += " (" + shares(status.Sites) + ")"
	}
	if status.Cost > 0 {
		text += ", for " + outOf(status.Cost, status.Budget)
	}
	for _, note := range []string{status.Waits, status.Remark} {
		if note != "" {
			text += "; " + note
		}
	}
	return clean(text)
}

// jobExit is the error that ends run and wait with the highest code of some ended jobs.
func jobExit(statuses ...api.Status) error {
	code := 0
	for _, status := range statuses {
		if status.ExitCode != nil {
			code = max(code, *status.ExitCode)
		}
		if status.State != api.Done {
			code = max(code, 1)
		}
	}
	return exit(min(code, 255))
}
