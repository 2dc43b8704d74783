package journal

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

type tester interface {
	Helper()
	Fatal(args ...any)
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// life appends payloads in a new life of the writer.
func life(t tester, dir string, payloads ...string) *Writer {
	t.Helper()
	w, err := NewWriter(dir)
	must(t, err)
	for _, p := range payloads {
		must(t, w.Append([]byte(p)))
	}
	return w
}

// expect reads on, and checks what comes and what the reader is then blocked by.
func expect(t tester, r *Reader, blocked string, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Read(1 << 30) {
		got = append(got, string(f.Payload))
	}
	if err := r.Blocked(); !slices.Equal(got, want) || (err == nil) != (blocked == "") || !strings.Contains(fmt.Sprint(err), blocked) {
		t.Fatalf("got %.20q and %v, want %.20q and %q", got, err, want, blocked)
	}
}

// content and replace read and write the first file.
func content(t tester, dir string) []byte {
	data, err := os.ReadFile(fileName(dir, 1))
	must(t, err)
	return data
}

func replace(t tester, dir string, data []byte) {
	must(t, os.WriteFile(fileName(dir, 1), data, 0o600))
}

func TestTheFormatIsFixed(t *testing.T) {
	dir := t.TempDir()
	life(t, dir, "hi")
	const want = "000000000100000008000000b18cabc0000000000000000018000000010000000200000000fc879b6869"
	if got := fmt.Sprintf("%x", content(t, dir)); got != want {
		t.Errorf("agents outlive upgrades, so the format must stay; got %s", got)
	}
}

func TestEveryWholeFrameArrivesOnceWhoeverRestarts(t *testing.T) {
	top := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		must(t, err)
		w, r := life(t, dir), NewReader(dir, 0)
		var unread [][]byte
		var at Cursor
		payload := rapid.SliceOfN(rapid.Byte(), 0, 40)
		read := func(limit int) {
			for _, f := range r.Read(limit) {
				if len(unread) == 0 || !bytes.Equal(f.Payload, unread[0]) || f.End <= at {
					t.Fatalf("got %+v after %x, want %v", f, at, unread)
				}
				unread, at = unread[1:], f.End
			}
			if !r.Full() && len(unread) > 0 {
				t.Fatalf("%v did not arrive: %v", unread, r.Blocked())
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				payloads := rapid.SliceOfN(payload, 0, 3).Draw(t, "payloads")
				must(t, w.Append(payloads...))
				unread = append(unread, payloads...)
			},
			"die in a write": func(t *rapid.T) {
				var from int64
				if w.own {
					from = w.end.offset()
				}
				must(t, w.Append(payload.Draw(t, "payload")))
				must(t, os.Truncate(fileName(dir, w.end.file()), rapid.Int64Range(from, w.end.offset()-1).Draw(t, "size")))
				w = life(t, dir)
			},
			"new writer": func(t *rapid.T) { w = life(t, dir) },
			"new reader": func(*rapid.T) { r = NewReader(dir, at) },
			"read":       func(t *rapid.T) { read(rapid.IntRange(1, 200).Draw(t, "limit")) },
			"trim":       func(t *rapid.T) { must(t, Trim(dir, at)) },
		})
		read(1 << 30)
	})
}

func TestZerosAreReadAgainAndNeverSkipped(t *testing.T) {
	dir := t.TempDir()
	life(t, dir, "one", "two", "three")
	life(t, dir, "four")
	whole := content(t, dir)
	replace(t, dir, bytes.Replace(whole, []byte("two"), make([]byte, 3), 1))
	r := NewReader(dir, 0)
	expect(t, r, "0000000001, byte 43", "one")
	expect(t, r, "damaged")
	replace(t, dir, whole)
	expect(t, r, "", "two", "three", "four")
}

func TestAFileIsNotLeftBeforeItsEndHasArrived(t *testing.T) {
	dir := t.TempDir()
	life(t, dir, "one")
	short := content(t, dir)
	must(t, os.Remove(fileName(dir, 1)))
	life(t, dir, "one", "two")
	life(t, dir, "three")
	whole := content(t, dir)
	must(t, os.Remove(fileName(dir, 1)))
	r := NewReader(dir, 0)
	expect(t, r, "missing")
	replace(t, dir, short)
	expect(t, r, "missing", "one")
	replace(t, dir, whole)
	expect(t, r, "", "two", "three")
}

func TestAFailedAppendCanBeRepeated(t *testing.T) {
	dir := t.TempDir()
	w, r := life(t, dir, "one"), NewReader(dir, 0)
	// A disk that fills in mid-write leaves the first frame whole and the writer where it was.
	before := *w
	must(t, w.Append([]byte("two"), []byte("three")))
	must(t, os.Truncate(fileName(dir, 1), w.end.offset()-2))
	expect(t, r, "damaged", "one", "two")
	must(t, before.Append([]byte("two"), []byte("three"), []byte("four")))
	expect(t, r, "", "three", "four")
}

func TestLongJournalsAreSplitAndTrimmed(t *testing.T) {
	dir := t.TempDir()
	large := strings.Repeat("x", fileSize)
	w := life(t, dir, large, "next")
	if err := w.Append(make([]byte, MaxFrame+1)); err == nil {
		t.Error("a frame over the limit was taken")
	}
	r := NewReader(dir, 0)
	first := r.Read(1)[0].End
	must(t, Trim(dir, first))
	expect(t, NewReader(dir, 0), "", large, "next")
	last := r.Read(1)[0].End
	must(t, Trim(dir, last))
	if left, _ := files(dir); !slices.Equal(left, []uint32{2}) || first.SameFile(last) {
		t.Errorf("files %v are left", left)
	}
	expect(t, NewReader(dir, first), "", "next")
}

func TestLinksAndPipesAreNotFollowed(t *testing.T) {
	elsewhere := t.TempDir()
	life(t, elsewhere, "secret")
	for blocked, plant := range map[string]func(string) error{
		"symbolic link": func(path string) error { return os.Symlink(fileName(elsewhere, 1), path) },
		"0000000001":    func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		dir := t.TempDir()
		w := life(t, dir)
		must(t, plant(fileName(dir, 1)))
		expect(t, NewReader(dir, 0), blocked)
		if w.Append([]byte("x")) == nil {
			t.Errorf("wrote through a %s", blocked)
		}
	}
}

func TestAPipeThatIsHeldOpenDoesNotHangAReader(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(fileName(dir, 1), 0o600))
	held, err := os.OpenFile(fileName(dir, 1), os.O_RDWR, 0)
	must(t, err)
	defer held.Close()
	expect(t, NewReader(dir, 0), "0000000001")
}

// FuzzFrames checks that whatever lies in a file, the reader gives only frames that are there, and a writer can go on.
func FuzzFrames(f *testing.F) {
	seed := f.TempDir()
	life(f, seed, "one", "", "three")
	f.Add(content(f, seed))
	f.Add(append(content(f, seed), make([]byte, 40)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		replace(t, dir, data)
		r, at := NewReader(dir, 0), firstFrame(1)
		for _, frame := range r.Read(1 << 30) {
			if !bytes.Equal(appendFrame(nil, at, frame.Payload), data[at.offset():frame.End.offset()]) {
				t.Fatalf("%+v is not in %s", frame, filepath.Base(fileName(dir, 1)))
			}
			at = frame.End
		}
		if follows, _ := readLink(dir, 1); follows == 0 {
			life(t, dir, "next")
			expect(t, r, "", "next")
		}
	})
}
