package main

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

func TestTheBarNeverSharesALine(t *testing.T) {
	var terminal bytes.Buffer
	s := (&cli{stdout: &terminal, stderr: &terminal}).screen()
	s.out.withRemarks, s.width = true, func() int { return 10 }
	status := api.Status{Job: "a-1", Counts: api.Counts{Done: 1}}
	say := func(stream client.Stream, text string) error { return s.Output(api.Task{}, stream, []byte(text)) }
	for _, err := range []error{
		s.progress(status), say(client.Stdout, "half"), s.progress(status), say(client.Stderr, " a line\n"),
		s.progress(status), say(client.Stdout, "open"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	s.remark("note")
	const bar = "a-1 [####\r\x1b[K"
	if want := bar + "half a line\n" + bar + "open\nsouk: note\n"; s.end() != nil || terminal.String() != want {
		t.Errorf("got %q, want %q", terminal.String(), want)
	}
}

func TestProgressBar(t *testing.T) {
	status := api.Status{Job: "a-1", Counts: api.Counts{Done: 2400, Failed: 100, Running: 8, Pending: 2492}, ETA: new(job.Seconds(95))}
	if got, want := progressBar(status, 80), "a-1 [##########----------] 2,500/5,000, ETA 1m35s, 100 failed, 8 running"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEscapeGuard(t *testing.T) {
	for text, want := range map[string]string{
		"é°\t50%\r\b\n":             "é°\t50%\r\b\n",
		"\x1b[1;31mred\x1b[m\x1b[K": "\x1b[1;31mred\x1b[m\x1b[K",
		"a\x1b[2Jb\x1b[>4;2mc":      "abc",
		"\x1b]52;c;eA==\a":          "]52;c;eA==",
		"a\u009b2Jb":                "a2Jb",
	} {
		if got := new(escapeGuard).filter([]byte(text)); string(got) != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzEscapeGuard(f *testing.F) {
	f.Add([]byte("a\x1b[31m\x1b[6n\xc2\x1b\x9b\xc2\xb0\x1b\x1b[0m"), uint8(3))
	allowed := regexp.MustCompile(`\x1b\[[0-9;:]*[mK]|[\n\r\t\x08]`)
	f.Fuzz(func(t *testing.T, text []byte, size uint8) {
		var guard escapeGuard
		var got []byte
		for piece := range slices.Chunk(text, int(size)+1) {
			got = append(got, guard.filter(piece)...)
		}
		if whole := new(escapeGuard).filter(text); !bytes.Equal(got, whole) {
			t.Errorf("in pieces %q, whole %q", got, whole)
		}
		if bytes.ContainsFunc(allowed.ReplaceAll(got, []byte(" ")), unicode.IsControl) {
			t.Errorf("%q has a control character", got)
		}
	})
}

func TestRoughly(t *testing.T) {
	for s, want := range map[job.Seconds]string{
		-1: "0s", 0.0123: "12ms", 0.9999: "1s", 2.54: "2.5s", 9.97: "10s", 59.6: "1m00s", 3599.6: "1h00m", 200_000: "2d07h",
	} {
		if got := roughly(s); got != want {
			t.Errorf("roughly(%v) = %q, want %q", s, got, want)
		}
	}
}

func TestALongTableStreams(t *testing.T) {
	var out strings.Builder
	table := newTable(&out)
	for range pageRows + 1 {
		table.row("é", "x")
	}
	if got := out.String(); got != strings.Repeat("é  x\n", pageRows) {
		t.Errorf("before its end the table wrote %d bytes, want one page", len(got))
	}
}
