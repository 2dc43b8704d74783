package faults

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/souk/souk/node/sim/unpack"
)

const (
	day = 24 * time.Hour
	// These bound a log.
	maxDays  = 3650
	maxBytes = 256 << 20
)

// Log is when servers failed and came back.
type Log struct {
	// Events are in order of time. Servers counts those that they name, and Faults the events that are not repairs.
	Events          []Event
	Servers, Faults int
}

// Event is the start or the end of one fault. A server may have several at once.
type Event struct {
	At     time.Duration
	Server int
	Ends   bool
}

// Length is the time of the last event.
func (l *Log) Length() time.Duration { return l.Events[len(l.Events)-1].At }

// Read reads a JSON list of events, each with a node_id, an event_time in days and an event_type. It may be gzipped.
func Read(r io.Reader) (*Log, error) {
	r, err := unpack.Reader(r)
	if err != nil {
		return nil, notAList(err)
	}
	// One event at a time: a whole list of empty ones would take many times its size.
	list := json.NewDecoder(io.LimitReader(r, maxBytes))
	if first, err := list.Token(); first != json.Delim('[') {
		return nil, notAList(cmp.Or(err, errors.New("it does not begin with [")))
	}
	log, servers := &Log{}, map[string]int{}
	for i := 0; list.More(); i++ {
		var e struct {
			Server string   `json:"node_id"`
			Days   *float64 `json:"event_time"`
			Type   string   `json:"event_type"`
		}
		if err := list.Decode(&e); err != nil {
			return nil, notAList(err)
		}
		if e.Server == "" || e.Days == nil || *e.Days < 0 || *e.Days > maxDays || e.Type != "fault_start" && e.Type != "fault_end" {
			return nil, fmt.Errorf("event %d needs a node_id, an event_time of 0 to %d days, and an event_type of fault_start or fault_end", i+1, maxDays)
		}
		if _, seen := servers[e.Server]; !seen {
			servers[e.Server] = len(servers)
		}
		if e.Type == "fault_start" {
			log.Faults++
		}
		log.Events = append(log.Events, Event{time.Duration(*e.Days * float64(day)), servers[e.Server], e.Type == "fault_end"})
	}
	if _, err := list.Token(); err != nil {
		return nil, notAList(err)
	}
	if log.Servers = len(servers); log.Faults == 0 {
		return nil, errors.New("it has no fault")
	}
	slices.SortStableFunc(log.Events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	return log, nil
}

func notAList(err error) error {
	return fmt.Errorf("it is not a JSON list of events, of at most %d MiB: %w", maxBytes>>20, err)
}
