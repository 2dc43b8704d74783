package client

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

// madeUp starts the name of a step that was given none.
const madeUp = "task-"

// StartOpen starts a job with nothing in it, which takes work from Add until Close. The options are those of a whole job,
// such as "plan=fastest", "budget=50" or "via=lyon".
func (c *Client) StartOpen(ctx context.Context, name string, options ...string) (*Job, error) {
	// Options are read along with a command, so one stands in.
	bare, err := Command("open").Draft()
	if err != nil {
		return nil, err
	}
	draft, err := Command("open").Named(name).With(options...).Draft()
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(draft.Spec.Steps, bare.Spec.Steps) || !reflect.DeepEqual(draft.Steps, bare.Steps) {
		return nil, badInput("an option that describes tasks, such as cpus or send, belongs to the Work that is added, and not to the open job")
	}
	draft.Spec.Open, draft.Spec.Steps, draft.Steps = true, nil, nil
	return c.start(ctx, draft)
}

// Add adds work to an open job, all of it or none, and returns the name of the step that each has become. Work without a
// Name is called task-1, task-2 and so on. Of a whole job's options it may have only sites and require.
func (j *Job) Add(ctx context.Context, work ...Work) ([]string, error) {
	names, err := j.names(ctx, work)
	if err != nil || len(work) == 0 {
		return nil, err
	}
	var all job.Draft
	for i, w := range work {
		step, files, err := w.step(names[i])
		if err != nil {
			return nil, fmt.Errorf("step %s: %w", names[i], err)
		}
		all.Spec.Steps, all.Steps = append(all.Spec.Steps, step), append(all.Steps, files)
	}
	spec, contents, err := describe(ctx, all, checkSteps)
	if err != nil {
		return nil, err
	}
	if err := Patiently(ctx, func() error { return j.client.uploadAll(ctx, contents) }); err != nil {
		return nil, err
	}
	if _, err := j.client.AddSteps(ctx, j.ID, spec.Steps); err != nil {
		return nil, err
	}
	return names, nil
}

// AddAt is Add for work that must run at one site.
func (j *Job) AddAt(ctx context.Context, site string, work ...Work) ([]string, error) {
	work = slices.Clone(work)
	for i, w := range work {
		work[i] = w.With("sites=" + site)
	}
	return j.Add(ctx, work...)
}

// checkSteps leaves needs to the node, which knows the earlier steps.
func checkSteps(spec *job.Spec) error {
	for _, step := range spec.Steps {
		if err := step.Check(); err != nil {
			return fmt.Errorf("step %s: %w", step.Name, err)
		}
	}
	return nil
}

func (w Work) step(name string) (step job.Step, files job.StepFiles, err error) {
	if err := job.CheckStepName(name); err != nil {
		return step, files, &InputError{err}
	}
	draft, err := w.Named("").Draft()
	if err != nil {
		return step, files, err
	}
	spec := draft.Spec
	switch own := (job.Spec{Name: spec.Name, Steps: spec.Steps, Sites: spec.Sites, Wishes: job.Wishes{Require: spec.Require}}); {
	case spec.Workflow():
		return step, files, badInput("a workflow cannot be added to an open job; start it as a job, or add its steps")
	case spec.Here:
		return step, files, badInput("a #SBATCH script needs the option send, chdir or sites to be a step")
	case draft.Via != "" || !reflect.DeepEqual(spec, own):
		return step, files, badInput("an option of a whole job, such as plan, budget or into, belongs to StartOpen or Replan")
	}
	step = spec.Steps[0]
	step.Name, step.Sites, step.Require = name, spec.Sites, spec.Require
	for _, need := range w.Needs {
		step.Needs = append(step.Needs, job.Need{Step: need, As: need})
	}
	return step, draft.Steps[0], nil
}

// names makes up those that are lacking. A handle goes on from the ones that the job had when it first needed one.
func (j *Job) names(ctx context.Context, work []Work) ([]string, error) {
	j.naming.Lock()
	defer j.naming.Unlock()
	var names []string
	for _, w := range work {
		if w.Name == "" && !j.numbered {
			taken, err := j.stepNames(ctx)
			if err != nil {
				return nil, err
			}
			for _, name := range taken {
				n, _ := strconv.Atoi(strings.TrimPrefix(name, madeUp)) // Any other name counts as 0.
				j.named = max(j.named, n)
			}
			j.numbered = true
		}
		if w.Name == "" {
			j.named++
			w.Name = madeUp + strconv.Itoa(j.named)
		}
		names = append(names, w.Name)
	}
	return names, nil
}

func (j *Job) stepNames(ctx context.Context) (names []string, err error) {
	err = Patiently(ctx, func() error {
		names = nil
		for step, err := range j.client.Steps(ctx, j.ID) {
			if err != nil {
				return err
			}
			names = append(names, step.Name)
		}
		return nil
	})
	return names, err
}

// WaitFor returns when all of some steps have ended. Its error has a *Failure for each that did not succeed.
func (j *Job) WaitFor(ctx context.Context, steps ...string) error {
	ended, err := j.await(ctx, steps, false)
	failures := []error{err}
	for _, step := range ended {
		failures = append(failures, j.failure(step))
	}
	return errors.Join(failures...)
}

// WaitAll is WaitFor for every step that has been added so far. The job stays open.
func (j *Job) WaitAll(ctx context.Context) error {
	steps, err := j.stepNames(ctx)
	if err != nil {
		return err
	}
	return j.WaitFor(ctx, steps...)
}

// WaitAny returns the name of one of some steps once it has ended, with a *Failure if it did not succeed. Leave that name
// out of the next call, which would return it again.
func (j *Job) WaitAny(ctx context.Context, steps ...string) (string, error) {
	if len(steps) == 0 {
		return "", badInput("WaitAny needs at least one step to wait for")
	}
	ended, err := j.await(ctx, steps, true)
	if err != nil {
		return "", err
	}
	return ended[0].Name, j.failure(ended[0])
}

func (j *Job) failure(step api.Step) error {
	if step.State == api.Done {
		return nil
	}
	return &Failure{j.ID + "." + step.Name, step.State}
}

// await asks again only about the steps that it has not seen end.
func (j *Job) await(ctx context.Context, steps []string, one bool) (ended []api.Step, err error) {
	for left := slices.Clone(steps); len(left) > 0 && (!one || len(ended) == 0); {
		var news []api.Step
		if err := Patiently(ctx, func() (err error) {
			news, err = j.client.Await(ctx, j.ID, api.Await{Steps: left, Any: one}, longPoll)
			return err
		}); err != nil {
			return ended, err
		}
		seen := map[string]bool{}
		for _, step := range news {
			seen[step.Name] = true
		}
		ended, left = append(ended, news...), slices.DeleteFunc(left, func(name string) bool { return seen[name] })
	}
	return ended, nil
}

// Close says that no more work comes, so that the job ends with its last step. It does not wait for that.
func (j *Job) Close(ctx context.Context) error {
	return Patiently(ctx, func() error { return j.client.CloseJob(ctx, j.ID) })
}
