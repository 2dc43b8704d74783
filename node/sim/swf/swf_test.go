package swf

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const s = time.Second

const sample = `;MaxProcs: 8 (batch partition)

3 1020 -1 50.5 2 37.00 -1 -1 -1 -1 1 7 1 -1 1 1 1 1 {1261} q_1w 1:ppn=1
1 1000  5 100 16 -1 -1 16 200 -1 1 7 1 4 1 -1 -1 -1
2 1010  0 300  2 -1 -1  4 200 -1 1 9 1 4 1 -1 -1 -1
4 1030  0   0  2 -1 -1  4 200 -1 1 9 1 4 1 -1 -1 -1
`

func packed(t *testing.T, text string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	if _, err := w.Write([]byte(text)); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestSWF(t *testing.T) {
	want := []Job{
		{Number: 2, Run: 200 * s, Request: 200 * s, Requested: true, Cores: 4, User: 9, Executable: 4},
		{Number: 3, Submit: 10 * s, Wait: Unknown, Run: 101 * s / 2, Request: 101 * s / 2, Cores: 2, User: 7, Executable: Unknown},
	}
	for _, text := range []string{sample, packed(t, sample), "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		log, err := Read(strings.NewReader(text))
		if err != nil || log.Cores != 8 || log.Dropped != 1 || len(log.Jobs) != 3 {
			t.Fatalf("read %+v, %v", log, err)
		}
		if got := log.Replay(8, 0); !slices.Equal(got, want) {
			t.Errorf("replays %+v, want %+v", got, want)
		}
		if got := log.After(time.Hour).Replay(8, 0); len(got) > 0 || len(log.After(s).Jobs) != len(log.Jobs)-1 {
			t.Errorf("after an hour there are %v, and after a second %v", got, log.After(s).Jobs)
		}
		if got := log.Replay(8, 10*s); !slices.Equal(got, want[:1]) {
			t.Errorf("the first 10 s are %+v, want %+v", got, want[:1])
		}
	}
}

const accounting = `JobID|JobName|User|Submit|Start|End|NCPUS|Timelimit
7|a|b|ann|2024-03-01T10:00:00|2024-03-01T10:00:30|2024-03-01T10:10:30|4|1-02:00:00
7.batch|batch||2024-03-01T10:00:30|2024-03-01T10:00:30|2024-03-01T10:10:30|4|
8_1|c|bob|2024-03-01T10:01:00|2024-03-01T10:01:00|2024-03-01T10:01:20|1|UNLIMITED
9|c|bob|2024-03-01T10:02:00|None|2024-03-01T10:03:00|1|10:00
10|c|bob|2024-03-01T10:02:00|2024-03-01T10:02:00|Unknown|1|10:00
`

func TestSacct(t *testing.T) {
	log, err := Read(strings.NewReader(accounting))
	want := []Job{
		{Number: 1, Wait: 30 * s, Run: 600 * s, Request: 26 * time.Hour, Requested: true, Cores: 4, User: 1, Executable: 1},
		{Number: 2, Submit: 60 * s, Run: 20 * s, Request: 20 * s, Cores: 1, User: 2, Executable: 2},
	}
	if err != nil || !slices.Equal(log.Jobs, want) || log.Dropped != 2 {
		t.Errorf("read %+v, %v; want %+v", log, err, want)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "no job",
		"; header\n1 2 3\n":                 "line 2: 3 fields",
		"1 NaN" + strings.Repeat(" 1", 16):  "field 2",
		"1 1e99" + strings.Repeat(" 1", 16): "field 2",
		packed(t, sample)[:60]:              "unexpected EOF",
		"JobID|Start|End|NCPUS\n":           `no column "submit"`,
		"Submit|Start|End|NCPUS\n1|2\n":     "2 columns",
		"Submit|Start|End|NCPUS\nx|2|3|1":   `submit is "x"`,
		"Submit|Start|End|NCPUS\n1|2|3|1K":  "CPU count",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestPublicLogs(t *testing.T) {
	dir := os.Getenv("SOUK_TEST_DATA")
	if dir == "" {
		t.Skip("set SOUK_TEST_DATA to a folder whose swf/ holds logs of the Parallel Workloads Archive")
	}
	for name, jobs := range map[string]int{
		"Sandia-Ross-2001-1.1-cln": 57882, "DAS2-fs1-2003-1": 40315, "wagap-2013": 17900, "LCG-2005": 188041,
		"LLNL-Thunder-2007-1.1-cln": 121039, "NASA-iPSC-1993-3.1-cln": 18239,
	} {
		log, err := Open(filepath.Join(dir, "swf", name+".swf.gz"))
		if got := len(log.Jobs) + log.Dropped; err != nil || got != jobs {
			t.Errorf("%s has %d jobs, %v; want %d", name, got, err, jobs)
		}
	}
}
