package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/mesh"
)

// The near node refuses most of these itself, so the test speaks on the stream as a node would.
func TestWhatAnotherSiteMayAsk(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	open := func(name, listen string) *mesh.Mesh {
		m, err := mesh.Open(mesh.Config{Home: t.TempDir(), Name: name, Listen: listen, Log: log})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = m.Close() })
		m.Start()
		return m
	}
	hub := open("hub", "127.0.0.1:0")
	s := &Server{Config: Config{Mesh: hub, Log: log}}
	s.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if spec, _ := body[job.Spec](r); spec.PolicyPath+spec.Into != "" {
			t.Errorf("%s came with a path: %+v", r.URL, spec)
		}
		w.WriteHeader(http.StatusAccepted)
	})
	s.AdmitSites(t.Context(), false)
	join := func(name string, partner bool) func(call, text string) int {
		m := open(name, "")
		token, err := hub.Invite(mesh.RoleFor(false, partner), time.Hour)
		if err == nil {
			err = m.Join(t.Context(), token)
		}
		if err != nil {
			t.Fatal(err)
		}
		streams := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return m.Dial(ctx, "hub", apiProtocol) }}
		return func(call, text string) int {
			method, path, _ := strings.Cut(call, " ")
			r, _ := http.NewRequestWithContext(t.Context(), method, "http://hub/v1/"+path, strings.NewReader(text))
			answer, err := streams.RoundTrip(r)
			if err != nil {
				return 0
			}
			defer answer.Body.Close()
			_, _ = io.Copy(io.Discard, answer.Body)
			return answer.StatusCode
		}
	}
	own, partner := join("own", false), join("partner", true)
	const served, refused = http.StatusAccepted, http.StatusForbidden
	for _, tc := range []struct {
		call, text string
		want       int
	}{
		{"GET jobs", "", served},
		{"POST jobs/hub-1/cancel", "", served},
		{"PUT files/00", "", served},
		{"POST jobs", `{"policy_path": "/policy.ad", "into": "/results"}`, served},
		{"POST quotes", `{"policy_path": "/policy.ad"}`, served},
		{"POST jobs/hub-1/replan", `{"policy_path": "/policy.ad"}`, served},
		{"POST jobs", `{"here": true}`, http.StatusBadRequest},
		{"POST down", "", refused},
		{"POST invitations", "{}", refused},
		{"GET ledger", "", refused},
		{"PUT data/genome/hub", "{}", refused},
		{"GET sites/partner/jobs", "", refused},
	} {
		if got := own(tc.call, tc.text); got != tc.want {
			t.Errorf("%s %s: got %d, want %d", tc.call, tc.text, got, tc.want)
		}
		if got := partner(tc.call, tc.text); got != 0 {
			t.Errorf("%s: a partner got the answer %d", tc.call, got)
		}
	}
}
