package faults

import (
	"strings"
	"testing"
)

func FuzzRead(f *testing.F) {
	f.Add(`[{"node_id": "a", "event_time": 2.5, "event_type": "fault_end"}, {"node_id": "a", "event_time": 1e0, "event_type": "fault_start"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		log, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		for i, e := range log.Events {
			if e.At < 0 || e.At > log.Length() || e.Server >= log.Servers || i > 0 && e.At < log.Events[i-1].At {
				t.Fatalf("event %d is %+v", i, e)
			}
		}
	})
}
