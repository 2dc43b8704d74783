package blob

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func refOf(text string) Ref { return must(SumOf(strings.NewReader(text))) }

func wantContent(t *testing.T, s *Store, ref Ref, want string) {
	t.Helper()
	r := must(s.Open(ref))
	defer r.Close()
	if got := string(must(io.ReadAll(r))); got != want {
		t.Fatalf("content is %q, want %q", got, want)
	}
}

func TestPutAndOpen(t *testing.T) {
	s := must(Open(t.TempDir()))
	ref := must(s.Put(strings.NewReader("abc")))
	if ref.Sum != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" || ref.Size != 3 || !s.Has(ref.Sum) {
		t.Fatal(ref)
	}
	wantContent(t, s, ref, "abc")
	wantContent(t, s, Ref{Sum: ref.Sum}, "abc")
	wantContent(t, s, Inline([]byte("small")), "small")
	check(must(s.Put(strings.NewReader(""))).Check())
	if _, err := s.Open(Ref{Sum: ref.Sum, Size: 4}); !errors.Is(err, ErrMismatch) {
		t.Error("wrong size:", err)
	}
	if _, err := s.Open(refOf("absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Error("absent:", err)
	}
	if s.Has("partial") || s.Has("") {
		t.Error("a name that is no sum was found")
	}
}

func TestFailedReceiveLeavesNothing(t *testing.T) {
	s, ref := must(Open(t.TempDir())), refOf("right")
	if err := s.Receive(ref.Sum, strings.NewReader("wrong")); !errors.Is(err, ErrMismatch) {
		t.Error(err)
	}
	broken := io.MultiReader(strings.NewReader("right"), iotest.ErrReader(io.ErrClosedPipe))
	if err := s.Receive(ref.Sum, broken); !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
	if s.Has(ref.Sum) || len(must(os.ReadDir(s.tempDir()))) > 0 {
		t.Error("something was left")
	}
}

func TestAdoptAndExport(t *testing.T) {
	t.Run("one disk", func(t *testing.T) { adoptAndExport(t, t.TempDir()) })
	t.Run("two disks", func(t *testing.T) {
		dir, err := os.MkdirTemp("/dev/shm", "souk")
		if err != nil {
			t.Skip("needs a second file system:", err)
		}
		defer os.RemoveAll(dir)
		adoptAndExport(t, dir)
	})
}

func adoptAndExport(t *testing.T, dir string) {
	s, ref := must(Open(t.TempDir())), refOf("made")
	check(os.WriteFile(dir+"/good", []byte("made"), 0o600))
	check(os.WriteFile(dir+"/other", []byte("mode"), 0o600))
	check(os.WriteFile(dir+"/longer", []byte("made more"), 0o600))
	check(os.Symlink("good", dir+"/link"))
	check(syscall.Mkfifo(dir+"/pipe", 0o600))
	for _, name := range []string{"other", "longer", "link", "pipe", "absent", "."} {
		if s.Adopt(filepath.Join(dir, name), ref) == nil || s.Has(ref.Sum) {
			t.Fatal("adopted", name)
		}
	}
	check(s.Adopt(dir+"/good", ref))
	wantContent(t, s, ref, "made")
	check(s.Export(ref.Sum, dir+"/out"))
	check(s.Export(ref.Sum, dir+"/out"))
	if string(must(os.ReadFile(dir+"/out"))) != "made" || must(os.Stat(dir+"/out")).Mode()&0o222 != 0 {
		t.Error("the export is wrong or writable")
	}
	if left := must(os.ReadDir(dir)); len(left) != 6 {
		t.Error(left)
	}
}

func TestPartialResumes(t *testing.T) {
	dir, ref := t.TempDir(), refOf("first second")
	s := must(Open(dir))
	p := must(s.Partial(ref.Sum))
	must(io.WriteString(p, "wrong"))
	if _, err := s.Partial(ref.Sum); !errors.Is(err, ErrBusy) {
		t.Fatal(err)
	}
	if err := p.Commit(); !errors.Is(err, ErrMismatch) {
		t.Fatal(err)
	}
	p = must(s.Partial(ref.Sum))
	must(io.WriteString(p, "first "))
	check(p.Close())

	s = must(Open(dir))
	p = must(s.Partial(ref.Sum))
	if p.Size() != 6 || s.Has(ref.Sum) {
		t.Fatal(p.Size())
	}
	must(p.ReadFrom(strings.NewReader("second")))
	check(errors.Join(p.Commit(), p.Close()))
	wantContent(t, s, ref, "first second")
}

func TestCommitAllJudgesEachFile(t *testing.T) {
	s := must(Open(t.TempDir()))
	var partials []*Partial
	for _, name := range []string{"one", "two", "six"} {
		p := must(s.Partial(refOf(name).Sum))
		must(p.ReadFrom(strings.NewReader(strings.Replace(name, "two", "bad", 1))))
		partials = append(partials, p)
	}
	if errs := CommitAll(partials...); errs[0] != nil || !errors.Is(errs[1], ErrMismatch) || errs[2] != nil || s.Has(refOf("two").Sum) {
		t.Fatal(errs)
	}
	wantContent(t, s, refOf("six"), "six")
	if len(s.busy)+len(must(os.ReadDir(s.partialDir()))) > 0 {
		t.Error("a download is left over")
	}
}

func TestSweep(t *testing.T) {
	s := must(Open(t.TempDir()))
	for _, name := range []string{"pin", "one", "two", "six"} {
		must(s.Put(strings.NewReader(name)))
	}
	abandoned := must(s.Partial(refOf("abandoned").Sum))
	must(abandoned.Write([]byte("aba")))
	check(abandoned.Close())
	s.Has(refOf("one").Sum)
	sweep := func(after time.Duration, capBytes int64, want string) {
		t.Helper()
		check(s.Sweep(time.Now().Add(after), capBytes, func(sum Sum) bool { return sum == refOf("pin").Sum }))
		var got []string
		for _, name := range []string{"pin", "one", "two", "six", "abandoned", "busy"} {
			sum := string(refOf(name).Sum)
			if len(must(filepath.Glob(s.dir+"/"+sum)))+len(must(filepath.Glob(s.partialDir()+"/"+sum))) > 0 {
				got = append(got, name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("after %v under %d bytes: %q, want %q", after, capBytes, got, want)
		}
	}
	sweep(1000*time.Hour, 12, "pin one two six abandoned")
	s.opened = time.Time{}
	sweep(9*time.Minute, 0, "pin one two six abandoned")
	sweep(11*time.Minute, 11, "pin one six abandoned")
	sweep(11*time.Minute, 3, "pin one")

	must(s.Put(strings.NewReader("two")))
	check(os.Chtimes(s.path(refOf("two").Sum), time.Time{}, time.Unix(5, 0)))
	s = must(Open(s.dir))
	sweep(9*time.Minute, 0, "pin one two")
	sweep(11*time.Minute, 3, "pin one")

	busy := must(s.Partial(refOf("busy").Sum))
	defer busy.Close()
	must(busy.Write([]byte("bu")))
	sweep(time.Hour, 0, "pin busy")
}

func TestSpool(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir := must(os.MkdirTemp(base, ""))
		spool := NewSpool(dir)
		var all []byte
		for i, n := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, MaxInline, bufferSize + 1}), 0, 4).Draw(t, "writes") {
			p := bytes.Repeat([]byte{byte(i)}, n)
			must(spool.Write(p))
			all = append(all, p...)
		}
		ref := must(spool.Finish())
		check(ref.Check())
		got, files := ref.Data, 0
		if len(all) > MaxInline {
			got, files = must(os.ReadFile(filepath.Join(dir, string(refOf(string(all)).Sum)))), 1
		}
		if !bytes.Equal(got, all) || len(must(os.ReadDir(dir))) != files {
			t.Fatalf("%d bytes gave %d", len(all), len(got))
		}
	})
}

func TestSpoolFailureSticks(t *testing.T) {
	spool := NewSpool(filepath.Join(t.TempDir(), "absent"))
	_, _ = spool.Write(make([]byte, 2*bufferSize))
	if _, err := spool.Finish(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
}
