package folder

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/expect"
)

func created(t *testing.T) Dir {
	d := Of(t.TempDir()+"/work", "souk-epoch-1")
	expect.Must(t, d.Create(Setup{}))
	return d
}

func TestTheLifeOfAFolder(t *testing.T) {
	d := Of(t.TempDir(), "souk-epoch-1")
	check := func(want string) {
		t.Helper()
		program, submitted := d.Submitted()
		if got := fmt.Sprintf("%t %q %t %t %v %t", d.Gone(), program, submitted, d.Claimed(), d.Pulse(), d.Stopped()); got != want {
			t.Errorf("gone, program, submitted, claimed, pulse and stopped are %s, want %s", got, want)
		}
	}
	check(`true "" false false 0s false`)
	setup := Setup{Site: "lyon", Shape: work.Shape{Size: job.Resources{CPUs: 2}}, Env: []string{"A=b"}, Idle: time.Minute}
	expect.Must(t, d.Create(Setup{Site: strings.Repeat("first try", 100)}))
	expect.Must(t, d.Create(setup))
	if got, err := d.Setup(); err != nil || !reflect.DeepEqual(got, setup) {
		t.Errorf("got %+v, %v", got, err)
	}
	if info, err := os.Stat(string(d)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is not private: %v, %v", info, err)
	}
	check(`false "" false false 0s false`)

	expect.Must(t, d.Submitting("/bin/souk"))
	_, err := d.Claim()
	expect.Must(t, err)
	expect.Must(t, d.Beat(time.Hour))
	expect.Must(t, d.Beat(time.Second))
	expect.Must(t, d.Stop())
	check(`false "/bin/souk" true true 1s true`)

	expect.Must(t, d.Destroy())
	expect.Must(t, d.Destroy())
	check(`true "" false false 0s false`)
	if won, err := d.Claim(); won || err == nil {
		t.Errorf("a folder that has gone was claimed: %t, %v", won, err)
	}
}

func TestOneClaimWins(t *testing.T) {
	d := created(t)
	var winners atomic.Int32
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			if won, err := d.Claim(); err != nil {
				t.Error(err)
			} else if won {
				winners.Add(1)
			}
		})
	}
	if all.Wait(); winners.Load() != 1 {
		t.Errorf("%d won", winners.Load())
	}
}

func TestAPulseOfRubbishIsZero(t *testing.T) {
	d := created(t)
	for _, text := range []string{"", "-5", "\x00\x00", "99999999999999999999999"} {
		expect.Must(t, os.WriteFile(d.Path("pulse"), []byte(text), 0o600))
		if got := d.Pulse(); got != 0 {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestReadAt(t *testing.T) {
	d := created(t)
	file := d.Live(1, 2, Stdout)
	expect.Must(t, os.WriteFile(file, []byte("0123456789"), 0o600))
	for _, c := range []struct {
		offset int64
		limit  int
		want   string
	}{{2, 3, "234"}, {8, 5, "89"}, {20, 5, ""}, {-3, 2, "78"}, {-20, 2, "01"}, {0, -1, ""}} {
		if got, err := ReadAt(file, c.offset, c.limit); string(got) != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	expect.Must(t, os.Symlink(file, d.Path("link")))
	expect.Must(t, syscall.Mkfifo(d.Path("pipe"), 0o600))
	for _, name := range []string{"link", "pipe", "live", "absent"} {
		if got, _ := ReadAt(d.Path(name), 0, 10); len(got) > 0 {
			t.Errorf("%s gave %q", name, got)
		}
	}
}

func TestLastWordsAreShortAndSafe(t *testing.T) {
	log := t.TempDir() + "/log"
	expect.Must(t, os.WriteFile(log, []byte(strings.Repeat("é", 1000)+"\n\x1b[2Jout\tof\r\nmemory\xff\n"), 0o600))
	if got := LastWords(log); len(got) > 600 || !strings.HasPrefix(got, "é") || !strings.HasSuffix(got, "é [2Jout of memory") {
		t.Errorf("got %q", got)
	}
}

func TestDestroyTakesLockedFoldersAndFollowsNoLink(t *testing.T) {
	d, outside := created(t), t.TempDir()
	expect.Must(t, os.WriteFile(outside+"/precious", nil, 0o600))
	expect.Must(t, os.MkdirAll(d.Slot(1)+"/locked/inner", 0o700))
	expect.Must(t, os.Symlink(outside, d.Slot(1)+"/locked/link"))
	expect.Must(t, os.Chmod(d.Slot(1)+"/locked", 0))
	expect.Must(t, d.Destroy())
	if _, err := os.Lstat(string(d)); err == nil {
		t.Error("the folder is still there")
	}
	_, err := os.Stat(outside + "/precious")
	expect.Must(t, err)
}
