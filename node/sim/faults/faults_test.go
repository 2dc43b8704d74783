package faults

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
)

func events(list ...string) string { return "[" + strings.Join(list, ",") + "]" }

func fault(kind string, days float64) string {
	return fmt.Sprintf(`{"node_id": "n", "event_time": %v, "event_type": "fault_%s"}`, days, kind)
}

// One job of ten hours on one server, which fails after six.
func TestOneFaultByHand(t *testing.T) {
	log, err := Read(strings.NewReader(events(fault("end", 0.5), fault("start", 0.25))))
	if err != nil {
		t.Fatal(err)
	}
	s := &Study{Log: log, Servers: 1, Sites: 1, Save: 6 * time.Minute}
	for _, c := range []struct {
		Policy
		lost, saving, finish float64
	}{
		{Policy{Name: "restart"}, 6, 0, 22},
		// It saves at 4 h and works again from 4.2 h. At 12 h it reads that back, and saves once more.
		{Policy{"every 4h", true, new(job.Seconds(4 * 3600))}, 1.8, 0.5, 18.3},
	} {
		jobs := []*arrival{{run: 10 * time.Hour, servers: 1}}
		if err := replay(s, c.Policy, jobs); err != nil {
			t.Fatal(err)
		}
		if f := sum(jobs); f.Hits != 1 || math.Abs(f.Lost-c.lost)+math.Abs(f.Saving-c.saving)+math.Abs(float64(f.MeanFinish)/3600-c.finish) > 0.02 {
			t.Errorf("%s gives %+v", c.Name, f)
		}
	}
}

func TestBadLogsAreRefused(t *testing.T) {
	for _, text := range []string{"", "{}", "[]", "[{}]", events(fault("end", 1)), events(fault("start", -1)), events(fault("start", 1e9)), events(fault("x", 1))} {
		if _, err := Read(strings.NewReader(text)); err == nil {
			t.Errorf("%q was read", text)
		}
	}
}

func TestCheckpointsHalveTheWasteOnARealLog(t *testing.T) {
	data := os.Getenv("SOUK_TEST_DATA")
	if data == "" {
		t.Skip("SOUK_TEST_DATA does not name the folder of public data")
	}
	f, err := os.Open(filepath.Join(data, "failures", "fault_trace.json.gz"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	log, err := Read(f)
	if err != nil || log.Faults != 584 || log.Servers != 231 {
		t.Fatalf("the log is read as %+v: %v", log, err)
	}
	s := &Study{Log: log, Servers: 400, Sites: 4, Load: 0.2, Widest: 32, Longest: 7 * day, Save: time.Minute, Copy: 5 * time.Minute, Seed: 1}
	plain, err := s.Run(Policy{})
	if err != nil {
		t.Fatal(err)
	}
	if saved, err := s.Run(Policy{Checkpoint: true}); err != nil || saved.Failed > 0 || saved.Saving <= 0 || saved.Wasted > plain.Wasted/2 {
		t.Errorf("restarts give %+v, and checkpoints %+v: %v", plain.Figures, saved.Figures, err)
	}
}
