package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func open(t testing.TB, dir string) *Store {
	s := must(Open(dir, quiet))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestReopen(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	if !regexp.MustCompile(`^[a-z][a-z0-9]{7}$`).MatchString(s.Epoch()) || s.Epoch() == open(t, t.TempDir()).Epoch() {
		t.Error(s.Epoch())
	}
	if _, err := Open(dir, quiet); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Error("a second Open:", err)
	}
	view := s.Snapshot()
	check(s.Close())
	if _, _, err := view.Get("k"); !errors.Is(err, ErrClosed) {
		t.Error(err)
	}
	view.Close()

	check(os.WriteFile(dir+"/00099.mem", nil, 0o600)) // as a crash can leave it
	again := open(t, dir)
	if again.Epoch() != s.Epoch() {
		t.Error("the epoch changed")
	}
	check(again.write(false, func(w *writer) error { return w.set([]byte(formatKey), []byte("2")) }))
	check(again.Close())
	if _, err := Open(dir, quiet); err == nil || !strings.Contains(err.Error(), "upgrade souk") {
		t.Error("a newer format:", err)
	}
}

func TestBehavesLikeAMap(t *testing.T) {
	s := open(t, t.TempDir())
	model := map[string]string{}
	keys := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b', 0xff}), 0, 3), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		old, oldModel := s.Snapshot(), maps.Clone(model)
		defer old.Close()
		var b Batch
		next := maps.Clone(model)
		for i := range rapid.IntRange(1, 20).Draw(t, "changes") {
			switch key := keys.Draw(t, "key"); rapid.IntRange(0, 7).Draw(t, "verb") {
			case 6:
				b.Delete(key)
				delete(next, key)
			case 7:
				b.DeletePrefix(key)
				maps.DeleteFunc(next, func(k, _ string) bool { return strings.HasPrefix(k, key) })
			default:
				next[key] = strconv.Itoa(i)
				b.Put(key, []byte(next[key]))
			}
		}
		prefix, from := keys.Draw(t, "prefix"), keys.Draw(t, "from")
		check(rapid.SampledFrom([]func(*Batch) error{s.Commit, s.commitLarge}).Draw(t, "way")(&b))
		model = next
		wantState(t, old, oldModel, prefix, from)
		now := s.Snapshot()
		defer now.Close()
		wantState(t, now, model, prefix, from)
		wantState(t, now, model, "", "")
	})
}

func wantState(t *rapid.T, v *View, model map[string]string, prefix, from string) {
	var got, forth, back []string
	for _, k := range slices.Sorted(maps.Keys(model)) {
		if strings.HasPrefix(k, prefix) {
			back = slices.Insert(back, 0, k+"="+model[k])
			if k >= from {
				forth = append(forth, back[0])
			}
		}
	}
	collect := func(k string, value []byte) bool {
		got = append(got, k+"="+string(value))
		return true
	}
	check(errors.Join(v.Scan(prefix, from, collect), v.ScanBack(prefix, collect)))
	if want := slices.Concat(forth, back); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	want, has := model[from]
	if value, found, err := v.Get(from); err != nil || found != has || string(value) != want {
		t.Fatalf("Get(%q) = %q, %v, %v", from, value, found, err)
	}
}

// generation replaces all that is stored. Every other one is too large for a transaction.
func generation(n int) *Batch {
	var b Batch
	b.DeletePrefix("g/")
	for i := range generationSize(n) {
		b.Put(fmt.Sprint("g/", n, "/", i), make([]byte, 1000))
	}
	b.Put("n", []byte(strconv.Itoa(n)))
	return &b
}

func generationSize(n int) int { return min(n, 1) * (10 + n%2*3000) }

// wholeGeneration returns the generation that s holds, and fails unless it holds all of that and nothing else.
func wholeGeneration(t *testing.T, s *Store) (n int) {
	t.Helper()
	check(s.View(func(v *View) error {
		text, _, err := v.Get("n")
		n, _ = strconv.Atoi(string(text))
		all, own := 0, 0
		check(v.Scan("g/", "", func(key string, _ []byte) bool {
			if all++; strings.HasPrefix(key, fmt.Sprint("g/", n, "/")) {
				own++
			}
			return true
		}))
		if all != own || own != generationSize(n) {
			t.Fatalf("generation %d has %d keys among %d", n, own, all)
		}
		return err
	}))
	return n
}

func TestReadersNeverSeeHalfABatch(t *testing.T) {
	s := open(t, t.TempDir())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := range 8 {
			check(s.Commit(generation(n + 1)))
		}
	}()
	for seen := 0; seen < 8; {
		seen = wholeGeneration(t, s)
	}
	<-done
}

func TestLargestValue(t *testing.T) {
	s, value := open(t, t.TempDir()), bytes.Repeat([]byte("v"), maxValue)
	b := generation(1)
	b.Put("large", value)
	check(s.Commit(b))
	if got, _, err := s.Get("large"); err != nil || !bytes.Equal(got, value) {
		t.Fatal(len(got), err)
	}
	b = generation(3)
	b.Put("larger", append(value, 0))
	if err := s.Commit(b); err == nil || wholeGeneration(t, s) != 1 {
		t.Fatal(err)
	}
}

func TestDeletePrefixLargerThanATransaction(t *testing.T) {
	s := open(t, t.TempDir())
	var fill, empty Batch
	for i := range 30_000 {
		fill.Put(fmt.Sprint("g/", i), nil)
	}
	empty.DeletePrefix("g/")
	check(errors.Join(s.Commit(&fill), s.Commit(&empty)))
	wholeGeneration(t, s)
}

func BenchmarkCommit(b *testing.B) {
	s := open(b, b.TempDir())
	for n := 0; b.Loop(); n++ {
		var batch Batch
		for i := range 50 {
			batch.Put(fmt.Sprint(n, "/", i), make([]byte, 200))
		}
		check(s.Commit(&batch))
	}
}
