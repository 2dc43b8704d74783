package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/test/expect"
)

func TestAddedWorkBecomesNamedSteps(t *testing.T) {
	node, c := start(t)
	ctx := t.Context()
	open, err := c.StartOpen(ctx, "search", "plan=fastest", "partners")
	expect.Must(t, err)
	_, err = open.Add(ctx, client.Command("a"), client.Command("b").Named("mine").With("cpus=2"))
	expect.Must(t, err)
	again, err := c.Attach(ctx, "last")
	expect.Must(t, err)
	names, err := again.AddAt(ctx, "oslo", client.Command("c").After("mine"))
	expect.Must(t, err)
	node.Do(func() {
		s := node.Spec
		if got := fmt.Sprintln(s.Name, s.Open, s.Plan, s.Steps[0].Name, s.Steps[1].Need.CPUs, names, s.Steps[2].Sites); got != "search true fastest task-1 2 [task-2] [oslo]\n" ||
			!slices.Equal(s.Steps[2].Needs, []job.Need{{Step: "mine", As: "mine"}}) {
			t.Errorf("got %s of %+v", got, s)
		}
	})

	for fault, work := range map[string]client.Work{
		"belongs to StartOpen": client.Command("a").With("budget=1"),
		"cannot name a step":   client.Command("a").Named("7"),
		"needs a value":        client.Command("a").With("cpus"),
		"no such file":         client.Command("a").With("send=missing"),
		"nothing to run":       {},
	} {
		_, err := open.Add(ctx, client.Command("fine"), work)
		if _, blamed := errors.AsType[*client.InputError](err); !blamed || !strings.Contains(err.Error(), fault) {
			t.Errorf("got %v, want %q", err, fault)
		}
	}
	if _, err := c.StartOpen(ctx, "", "cpus=4"); err == nil || calls(node, "POST") != 3 {
		t.Errorf("got %v, or faulty work reached the node", err)
	}
}

func TestWaitsOutlastTheNode(t *testing.T) {
	node, c := start(t)
	open, err := c.Attach(t.Context(), fakenode.Job)
	expect.Must(t, err)
	asked := 0
	node.Do(func() {
		node.Steps = []api.Step{{Name: "a", State: api.Running}, {Name: "b", State: api.Running}}
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodPost {
				return false
			}
			switch asked++; asked {
			case 1:
				panic(http.ErrAbortHandler)
			case 2:
				fakenode.Reply(w, http.StatusGatewayTimeout, api.Error{Message: "site lyon is away"})
				return true
			case 4:
				node.Steps[1].State = api.Done
			case 6:
				node.Steps[0].State = api.Failed
			}
			return false
		}
	})
	if first, err := open.WaitAny(t.Context(), "a", "b"); first != "b" || err != nil {
		t.Errorf("the first is %q, %v", first, err)
	}
	if failure, _ := errors.AsType[*client.Failure](open.WaitAll(t.Context())); failure == nil || *failure != (client.Failure{ID: "lyon-42.a", State: api.Failed}) {
		t.Errorf("got %v", failure)
	}
}
