package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/client/fakenode"
)

func TestSilenceIsExplainedByAFullDisk(t *testing.T) {
	t.Parallel()
	node := fakenode.Start(t)
	node.Do(func() {
		node.Before = func(w http.ResponseWriter, _ *http.Request) bool {
			fakenode.Reply(w, http.StatusInsufficientStorage, api.Error{Message: "the node stands still"})
			return true
		}
	})
	said := make(chan string, 1)
	defer explainSilence(t.Context(), client.New(node.Home), func(format string, args ...any) { said <- fmt.Sprintf(format, args...) })()
	if got := <-said; !strings.Contains(got, "waits: the node stands still") {
		t.Errorf("the user is told %q", got)
	}
}
