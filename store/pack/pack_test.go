package pack

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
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

// A tree maps each path to "MODE/" for a folder, "MODE CONTENT" for a file or "-> TARGET" for a link.
type tree map[string]string

func plant(t testing.TB, files tree) string {
	dir := t.TempDir()
	t.Cleanup(func() { unlock(dir) })
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		switch p, what := filepath.Join(dir, name), files[name]; {
		case what[0] == '-':
			check(os.Symlink(what[3:], p))
		case what[3] == '/':
			check(os.Mkdir(p, 0o700))
		default:
			check(os.WriteFile(p, []byte(what[4:]), 0o600))
		}
	}
	for _, name := range names {
		var mode uint32
		if _, err := fmt.Sscanf(files[name], "%o", &mode); err == nil {
			check(syscall.Chmod(filepath.Join(dir, name), mode))
		}
	}
	return dir
}

func unlock(dir string) {
	_ = filepath.WalkDir(dir, func(p string, e fs.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			return os.Chmod(p, 0o700)
		}
		return nil
	})
}

func wantTree(t *testing.T, dir string, want tree) {
	t.Helper()
	got := tree{}
	check(filepath.Walk(dir, func(p string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(p, dir+"/"); {
		case p == dir || err != nil:
		case info.IsDir():
			got[name] = fmt.Sprintf("%o/", info.Mode().Perm())
		case info.Mode().IsRegular():
			got[name] = fmt.Sprintf("%o %s", info.Mode(), must(os.ReadFile(p)))
		default:
			got[name] = "-> " + must(os.Readlink(p))
		}
		return err
	}))
	if !maps.Equal(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func packed(dir string) []byte {
	var b bytes.Buffer
	check(WriteTree(&b, dir))
	return b.Bytes()
}

func extract(data []byte, dir string) ([]Note, error) {
	root := must(os.OpenRoot(dir))
	defer root.Close()
	return Extract(bytes.NewReader(data), root)
}

func handMade(headers ...tar.Header) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		check(w.WriteHeader(&h))
	}
	check(w.Close())
	return b.Bytes()
}

var sample = tree{
	"empty": "750/", "none": "600 ", "run me.sh": "755 echo", "é\xff": "644 latin", strings.Repeat("n", 255): "644 long",
	"locked": "555/", "locked/in": "500/", "locked/in/f": "444 x", "locked/up": "-> ../none", "dangling": "-> absent",
}

func TestRoundTripTwice(t *testing.T) {
	src, dst := plant(t, sample), plant(t, nil)
	data := packed(src)
	for range 2 {
		if notes := must(extract(data, dst)); len(notes) > 0 {
			t.Fatal(notes)
		}
		wantTree(t, dst, sample)
	}
	check(os.Chtimes(dst+"/none", time.Time{}, time.Unix(5, 0)))
	if !bytes.Equal(packed(dst), data) {
		t.Error("the same tree gave another archive")
	}
}

func TestWriteTakesExactlyItsPaths(t *testing.T) {
	src, dst := plant(t, tree{"d": "700/", "d/yes": "644 y", "d/no": "644 n", "out": "-> /absent"}), t.TempDir()
	check(syscall.Mkfifo(src+"/pipe", 0o600))
	var b bytes.Buffer
	check(Write(&b, must(os.OpenRoot(src)), []string{"pipe", "out", "d/yes", "d", "d/yes"}))
	if notes := must(extract(b.Bytes(), dst)); !slices.Equal(notes, []Note{{Name: "out", Link: "/absent"}}) {
		t.Error(notes)
	}
	wantTree(t, dst, tree{"d": "700/", "d/yes": "644 y"})
}

func TestWriteTreeFollowsLinksThatLeave(t *testing.T) {
	src, dst := plant(t, tree{
		"send": "755/", "send/data": "-> ../data", "send/one": "-> ../top", "top": "644 top",
		"data": "755/", "data/f": "644 f", "data/near": "-> f", "data/far": "-> ../top",
	}), t.TempDir()
	must(extract(packed(src+"/send"), dst))
	wantTree(t, dst, tree{"one": "644 top", "data": "755/", "data/f": "644 f", "data/near": "-> f", "data/far": "644 top"})
}

func TestWriteTreeRefusals(t *testing.T) {
	dir := plant(t, tree{"loop": "755/", "loop/l": "-> ../loop", "mend": "755/", "mend/l": "-> ../absent", "pipe": "755/"})
	check(syscall.Mkfifo(dir+"/pipe/p", 0o600))
	for _, word := range []string{"loop", "mend", "pipe"} {
		if err := WriteTree(io.Discard, dir+"/"+word); err == nil || !strings.Contains(err.Error(), " "+word) {
			t.Error(word, err)
		}
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	data := packed(plant(t, tree{"f": "644 new", "d": "755/", "d/x": "644 x", "l": "-> f", "mine": "755/", "via": "644 v"}))
	want := tree{"f": "644 old", "f.souk-1": "644 odd", "d": "-> mine", "mine": "700/", "l": "644 l", "via": "-> absent"}
	dst := plant(t, want)
	maps.Copy(want, tree{"f.souk-2": "644 new", "d.souk-1": "755/", "d.souk-1/x": "644 x", "l.souk-1": "-> f", "via.souk-1": "644 v"})
	for range 2 {
		if notes := must(extract(data, dst)); len(notes) != 4 || notes[1] != (Note{Name: "f", SavedAs: "f.souk-2"}) {
			t.Error(notes)
		}
		wantTree(t, dst, want)
	}
}

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func TestLinksStayInside(t *testing.T) {
	dst := plant(t, tree{"mine": "-> ..", "d": "755/"})
	notes := must(extract(handMade(symlink("d/up", ".."), symlink("a", "d/up/.."), symlink("b", "../x"),
		symlink("c", "mine/x"), tar.Header{Name: "suid", Mode: 0o6755}), dst))
	if len(notes) != 3 {
		t.Error(notes)
	}
	wantTree(t, dst, tree{"mine": "-> ..", "d": "755/", "d/up": "-> ..", "suid": "755 "})
}

func TestBadArchivesLeaveNothing(t *testing.T) {
	for name, data := range map[string][]byte{
		"parent":    handMade(tar.Header{Name: "../x"}),
		"absolute":  handMade(tar.Header{Name: t.TempDir() + "/x"}),
		"deep":      handMade(tar.Header{Name: strings.Repeat("d/", maxDepth) + "x"}),
		"hard link": handMade(tar.Header{Typeflag: tar.TypeLink, Name: "x", Linkname: "../y"}),
		"nameless":  handMade(tar.Header{Name: "."}),
		"pipe":      handMade(tar.Header{Typeflag: tar.TypeFifo, Name: "x"}),
		"cut short": packed(plant(t, tree{"f": "644 content"}))[:515],
	} {
		dir := plant(t, tree{"in": "755/"})
		if _, err := extract(data, dir+"/in"); err == nil {
			t.Error(name, "was accepted")
		}
		if Merge(io.Discard, maps.All(map[string][]byte{"7": data})) == nil {
			t.Error(name, "was merged")
		}
		wantTree(t, dir, tree{"in": "755/"})
	}
}

func TestMerge(t *testing.T) {
	var b bytes.Buffer
	check(Merge(&b, maps.All(map[string][]byte{
		"0": packed(plant(t, sample)), "1": nil, "7": handMade(symlink("out", "../0/none"), tar.Header{Name: "./f", Mode: 0o4600}),
	})))
	want, dst := tree{"0": "755/", "1": "755/", "7": "755/", "7/f": "600 "}, plant(t, nil)
	for name, what := range sample {
		want["0/"+name] = what
	}
	must(extract(b.Bytes(), dst))
	wantTree(t, dst, want)

	deepest := handMade(tar.Header{Name: strings.Repeat("d/", maxDepth-1) + "x"})
	for prefix, part := range map[string][]byte{"..": nil, "/top": nil, "7": deepest} {
		if Merge(io.Discard, maps.All(map[string][]byte{prefix: part})) == nil {
			t.Error(prefix, "was merged")
		}
	}
}

func FuzzExtract(f *testing.F) {
	f.Add("a", "..", "a/b", "../c", "a/b/c", packed(plant(f, tree{"f": "644 x"})))
	f.Add("d/l", "..", "m", "d/l/..", "m/x", []byte{})
	f.Fuzz(func(t *testing.T, link1, target1, link2, target2, file string, raw []byte) {
		var b bytes.Buffer
		w := tar.NewWriter(&b)
		for _, h := range []tar.Header{symlink(link1, target1), symlink(link2, target2), {Name: file, Mode: 0o644}} {
			_ = w.WriteHeader(&h)
		}
		dir := plant(t, tree{"in": "755/"})
		in := must(filepath.EvalSymlinks(dir + "/in"))
		_, _ = extract(append(b.Bytes(), raw...), in)
		unlock(in)
		_ = filepath.WalkDir(in, func(p string, _ fs.DirEntry, _ error) error {
			if to, err := filepath.EvalSymlinks(p); err == nil && !strings.HasPrefix(to+"/", in+"/") {
				t.Errorf("%q leads to %q", p, to)
			}
			return nil
		})
		if beside := must(os.ReadDir(dir)); len(beside) != 1 {
			t.Error(beside)
		}
	})
}

func BenchmarkExtract10000(b *testing.B) {
	files := tree{"d": "755/"}
	for i := range 10_000 {
		files[fmt.Sprint("d/", i)] = "644 small"
	}
	data := packed(plant(b, files))
	for b.Loop() {
		must(extract(data, b.TempDir()))
	}
}
