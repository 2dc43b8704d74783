package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

const (
	eventStream = "text/event-stream"
	// A stream looks at the node every lookEvery, or so that it has one part in lookShare of the machine's time.
	lookEvery = 250 * time.Millisecond
	lookShare = 20
	// quietFor is how long a stream may say nothing, and stuckFor how long its reader may take nothing.
	quietFor   = 15 * time.Second
	stuckFor   = time.Minute
	maxStreams = 16
)

// streams counts each account's event streams.
type streams struct {
	mu   sync.Mutex
	open map[string]int
}

func (s *streams) add(user string, n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[string]int{}
	}
	s.open[user] += n
	return s.open[user]
}

// events sends how things stand and then each change, as server-sent events. It compares looks at the node and keeps no
// queue, so a slow reader misses steps between but never the latest, and holds nothing up.
func (s *Server) events(w http.ResponseWriter, r *http.Request) error {
	defer s.streams.add(user(r), -1)
	if s.streams.add(user(r), 1) > maxStreams {
		return blame(http.StatusTooManyRequests, fmt.Errorf("an account may have %d event streams; close one", maxStreams))
	}
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	out, seen := http.NewResponseController(w), sight{mark: buyer.Bookmark{User: user(r)}}
	// Not every connection has deadlines.
	defer func() { _ = out.SetWriteDeadline(time.Time{}) }()
	for spoke := (time.Time{}); ; {
		events, err := s.look(r, &seen)
		if err != nil && spoke.IsZero() {
			return err
		} else if err != nil {
			return nil // The reader connects again, and is told then.
		}
		if len(events) > 0 || time.Since(spoke) > quietFor {
			spoke = time.Now()
			_ = out.SetWriteDeadline(spoke.Add(stuckFor))
			if _, err := w.Write(frames(events)); err != nil || out.Flush() != nil {
				return nil // The reader has gone.
			}
		}
		select {
		case <-r.Context().Done():
			return nil
		case <-time.After(min(max(lookEvery, lookShare*seen.took), quietFor)):
		}
	}
}

// frames ends with a comment, which keeps an idle connection open.
func frames(events []api.Event) (text []byte) {
	for _, e := range events {
		data, _ := json.Marshal(e) // Its types always encode.
		text = fmt.Appendf(text, "data: %s\n\n", data)
	}
	return append(text, ":\n\n"...)
}

// sight is what a stream has told, without the figures that change by the clock alone.
type sight struct {
	mark  buyer.Bookmark
	node  api.Node
	peers []api.Peer
	jobs  map[string]api.Status
	// took is how long the machine stood still for the last look.
	took time.Duration
}

func (s *Server) look(r *http.Request, seen *sight) ([]api.Event, error) {
	node, err := s.node(r)
	if err != nil {
		return nil, err
	}
	peers, err := s.peers(r)
	if err != nil {
		return nil, err
	}
	var jobs []api.Status
	if err := s.Engine.Do(r.Context(), func(t engine.Turn) error {
		defer func(began time.Time) { seen.took = time.Since(began) }(time.Now())
		views, err := t.Buyer.Since(t.Now, t.Records, &seen.mark)
		for _, v := range views {
			jobs = append(jobs, jobStatus(v, t.Members))
		}
		return err
	}); err != nil {
		return nil, err
	}
	return seen.news(node, peers, jobs), nil
}

func (s *sight) news(node api.Node, peers []api.Peer, jobs []api.Status) (events []api.Event) {
	before := *s
	s.node, s.peers, s.jobs = node, slices.Clone(peers), map[string]api.Status{}
	if !reflect.DeepEqual(s.node, before.node) {
		events = append(events, api.Event{Node: &node})
	}
	for i := range s.peers {
		s.peers[i].ReportAge, s.peers[i].ClockAhead = nil, 0
	}
	if !reflect.DeepEqual(s.peers, before.peers) {
		events = append(events, api.Event{Peers: peers})
	}
	for i, j := range jobs {
		j.ETA = nil
		if s.jobs[j.Job] = j; !reflect.DeepEqual(j, before.jobs[j.Job]) {
			events = append(events, api.Event{Job: &jobs[i]})
		}
	}
	return events
}
