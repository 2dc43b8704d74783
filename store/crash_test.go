package store

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const childDir = "SOUK_TEST_STORE"

// asChild returns a command that runs the calling test again, after the words of wrapper, with childDir set.
func asChild(t *testing.T, dir string, wrapper ...string) *exec.Cmd {
	args := slices.Concat(wrapper, []string{os.Args[0], "-test.run=^" + t.Name() + "$"})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return cmd
}

func TestKilledWriterLosesNothing(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		s := open(t, dir)
		for n := wholeGeneration(t, s) + 1; ; n++ {
			check(s.Commit(generation(n)))
			fmt.Println(n)
		}
	}
	dir := t.TempDir()
	for round := range 12 {
		cmd := asChild(t, dir)
		lines := bufio.NewScanner(must(cmd.StdoutPipe()))
		check(cmd.Start())
		acknowledged := 0
		for first := true; lines.Scan(); first = false {
			acknowledged = must(strconv.Atoi(lines.Text()))
			if first {
				time.Sleep(time.Duration(round) * 4 * time.Millisecond)
				check(cmd.Process.Kill())
			}
		}
		_ = cmd.Wait()
		s := open(t, dir)
		if n := wholeGeneration(t, s); acknowledged == 0 || n < acknowledged || n > acknowledged+1 {
			t.Fatalf("generation %d is stored, and %d was acknowledged", n, acknowledged)
		}
		check(s.Close())
	}
}

func TestFullDisk(t *testing.T) {
	dir := os.Getenv(childDir)
	if dir == "" {
		mount := []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=160m none "$` + childDir + `" && exec "$@"`, "sh"}
		if out, err := asChild(t, t.TempDir(), append(mount, "true")...).CombinedOutput(); err != nil {
			t.Skipf("needs root, to mount a small disk: %v: %s", err, out)
		}
		if out, err := asChild(t, t.TempDir(), mount...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	s := open(t, dir+"/store")
	check(s.Room())
	check(os.WriteFile(dir+"/other", make([]byte, 40<<20), 0o600))
	var err error
	commits := 0
	for ; err == nil; commits++ {
		var b Batch
		for i := range 100 {
			b.Put(fmt.Sprint(commits, "/", i), make([]byte, 5000))
		}
		err = s.Commit(&b)
	}
	if room := s.Room(); commits < 20 || !errors.Is(err, ErrFull) || !errors.Is(room, ErrFull) || !strings.Contains(room.Error(), dir) {
		t.Fatal(commits, err, room)
	}
	check(s.Close())

	_ = os.WriteFile(dir+"/rest", make([]byte, 160<<20), 0o600)
	if _, err := Open(dir+"/store", quiet); !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	check(errors.Join(os.Remove(dir+"/rest"), os.Remove(dir+"/other")))
	s = open(t, dir+"/store")
	if _, found, err := s.Get(fmt.Sprint(commits-2, "/99")); !found {
		t.Fatal("the last commit is lost:", err)
	}
	check(s.Commit(generation(1)))
}
