package fleet

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
	"github.com/souk/souk/test/expect"
)

func sumOf(t testing.TB, content string) blob.Ref {
	ref, err := blob.SumOf(strings.NewReader(content))
	expect.Must(t, err)
	return ref
}

func TestHelloHasTheAgeOfTheAllocation(t *testing.T) {
	staged(t, func(s *stage) {
		s.do(tag, negotiation.Start)
		s.await(tag, queued)
		s.restart(func() {
			s.arrive()
			s.pulse(time.Minute)
		})
		expect.Equal(s, "age", s.await(tag, greeted).hello.Age, 61*time.Second)
	})
}

func TestALateFileIsWaitedForEvenAfterTheEnd(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		ref, path := sumOf(s, "made"), s.dir(tag).Result(1, 0, folder.Made)
		s.say(gave(work.Result{Made: ref}))
		s.say(gave(work.Result{Task: 1}))
		s.lrm.show(lrm.Ended, "TIMEOUT")
		time.Sleep(30 * time.Second)
		write(s, path, "\x00\x00\x00\x00")
		time.Sleep(40 * time.Second)
		expect.Equal(s, "pieces of news with a result", len(s.story(tag).results), 0)
		write(s, path, "made")
		got := s.await(tag, ended).results
		if len(got) != 2 || !got[0].OK() || got[1].Task != 1 || !s.config.Blobs.Has(ref.Sum) {
			s.Errorf("got %+v", got)
		}
	})
}

func TestKeptFilesAreVerifiedAndNeverStay(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		good, bad := sumOf(s, "kept"), sumOf(s, "true")
		write(s, s.dir(tag).Result(1, 0, folder.Kept), "kept")
		write(s, s.dir(tag).Result(1, 1, folder.Kept), "fake")
		s.say(gave(work.Result{Kept: good, Stays: true}), gave(work.Result{Task: 1, Kept: bad, Stays: true}), bye)
		got := s.await(tag, ended).results
		if !got[0].OK() || got[0].Stays || !s.config.Blobs.Has(good.Sum) || got[1].Outcome != work.Lost || !got[1].Kept.IsZero() {
			s.Errorf("got %+v", got)
		}
		expect.Mentions(s, got[1].Note, "for later steps")
	})
}

func TestAFileThatIsNeverRightLosesItsResult(t *testing.T) {
	for name, leave := range map[string]func(path string) error{
		"missing": func(string) error { return nil },
		"wrong":   func(path string) error { return os.WriteFile(path, []byte("fake"), 0o600) },
		"pipe":    func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"link": func(path string) error {
			write(t, path+".target", "made")
			return os.Symlink(path+".target", path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			staged(t, func(s *stage) {
				s.begin()
				expect.Must(s, leave(s.dir(tag).Result(1, 0, folder.Made)))
				s.say(gave(work.Result{Made: sumOf(s, "made"), Stdout: blob.Inline([]byte("kept"))}), gave(work.Result{Task: 1}), bye)
				got := s.await(tag, ended).results
				lost := got[0]
				if lost.Outcome != work.Lost || lost.Exit == 0 || len(lost.Files()) > 0 || string(lost.Stdout.Data) != "kept" || !got[1].OK() {
					s.Errorf("got %+v", got)
				}
				expect.Must(s, lost.Check())
				expect.Mentions(s, lost.Note, "files that it made")
			})
		})
	}
}

var damages = map[string]func([]byte) []byte{
	"torn tail": func(b []byte) []byte { return b[:len(b)-5] },
	"zeros":     func(b []byte) []byte { clear(b[len(b)-30:]); return b },
}

func TestADamagedJournalIsReadAgain(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			staged(t, func(s *stage) {
				s.begin()
				synctest.Wait()
				s.say(gave(work.Result{Exit: 7}), bye)
				mend := s.damage(damage)
				s.stillOpenAfter(5 * time.Minute)
				mend()
				expect.Equal(s, "exit code", s.await(tag, ended).results[0].Exit, 7)
			})
		})
	}
}

func TestLastingDamageIsNamed(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			staged(t, func(s *stage) {
				s.begin()
				synctest.Wait()
				s.say(gave(work.Result{}), bye)
				s.damage(damage)
				s.lrm.show(lrm.Ended, "NODE_FAIL")
				expect.Mentions(s, s.await(tag, ended).Reason, "NODE_FAIL", "events/0000000001", "damaged")
			})
		})
	}
}

func TestNothingIsBelievedAfterADishonestEvent(t *testing.T) {
	for name, event := range map[string]work.Event{
		"result":  gave(work.Result{Exit: 256}),
		"path":    gave(work.Result{Made: blob.Ref{Size: 1, Sum: "../../key"}}),
		"running": {Running: &work.Running{Task: -1}},
		"set":     {Returned: &work.Returned{Tasks: span.Set{{From: 5, To: 1}}}},
		"two":     {Hello: &work.Hello{}, Bye: &work.Bye{}},
	} {
		t.Run(name, func(t *testing.T) {
			staged(t, func(s *stage) {
				s.begin()
				s.say(work.Event{}, gave(work.Result{}))
				s.say(event)
				s.say(bye)
				s.await(tag, finished(1))
				s.restart(func() {})
				got := s.await(tag, ended)
				expect.Mentions(s, got.Reason, "cannot be trusted")
				if len(got.results) != 1 || got.bye != nil || !s.dir(tag).Stopped() {
					s.Errorf("got %+v", got)
				}
			})
		})
	}
}

func TestABacklogComesInBatchesAndIsTrimmed(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		const tasks = 700
		s.restart(func() {
			for task := range tasks {
				s.say(gave(work.Result{Task: task, Stdout: blob.Inline(make([]byte, blob.MaxInline))}))
			}
		})
		got := s.await(tag, finished(tasks))
		if got.pieces < 10 || got.pieces > 20 || got.results[tasks-1].Task != tasks-1 {
			s.Errorf("11 MB came in %d pieces", got.pieces)
		}
		first := s.dir(tag).Events() + "/0000000001"
		expect.Equal(s, "the journal is kept until it is stored", exists(first), true)
		s.do(tag, negotiation.Stored)
		s.eventually("the journal to be trimmed", func() bool { return !exists(first) })
		s.restart(func() { s.say(bye) })
		expect.Equal(s, "results", len(s.await(tag, ended).results), tasks)
	})
}

func TestOrdersSurviveWriteErrors(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		dir, input := s.dir(tag), s.put("input")
		for _, name := range []string{"orders", "inputs"} {
			expect.Must(s, os.Remove(dir.Path(name)))
		}
		s.tell(tag, work.Order{Release: 9})
		s.tell(tag, lease(1, "true", job.Input{Path: "data", Content: input}))
		s.tell(tag, work.Order{Quit: true})
		time.Sleep(5 * time.Minute)
		expect.Must(s, os.Mkdir(dir.Orders(), 0o700))
		time.Sleep(10 * time.Second)
		for _, o := range s.orders() {
			if o.Quit || o.Lease != nil && o.Lease.ID == 1 {
				s.Errorf("%+v came before the input", o)
			}
		}
		expect.Must(s, os.Mkdir(dir.Path("inputs"), 0o700))
		time.Sleep(10 * time.Second)
		got := s.orders()
		if n := len(got); n < 3 || got[0].Release != 9 || got[n-2].Lease.ID != 1 || !got[n-1].Quit || !exists(dir.Input(input.Sum)) {
			s.Errorf("got %+v", got)
		}
	})
}

func TestALargeInputIsTakenFromAnotherAllocation(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		s.do("souk-epoch-2", negotiation.Start)
		s.await("souk-epoch-2", queued)
		content := strings.Repeat("x", largeInput)
		input := s.put(content)
		write(s, s.dir("souk-epoch-2").Input(input.Sum), content)
		s.tell(tag, lease(1, "true", job.Input{Path: "data", Content: input}))
		expect.Equal(s, "orders", len(s.orders()), 1)
		theirs, _ := os.Stat(s.dir("souk-epoch-2").Input(input.Sum))
		ours, _ := os.Stat(s.dir(tag).Input(input.Sum))
		expect.Equal(s, "one file", os.SameFile(theirs, ours), true)
	})
}

func FuzzDecode(f *testing.F) {
	seed, err := codec.Encode([]work.Event{
		{Hello: &work.Hello{Host: "n1"}}, gave(work.Result{Made: sumOf(f, "made")}),
		{Returned: &work.Returned{Tasks: span.Of(1, 3)}}, {Bye: &work.Bye{Fault: "\x1b[2J"}},
	})
	expect.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, payload []byte) {
		events, _ := decode(payload)
		for _, e := range events {
			if e.Finished != nil {
				expect.Must(t, e.Finished.Result.Check())
			}
			if e.Bye != nil && (len(e.Bye.Fault) > work.MaxNote || strings.Contains(e.Bye.Fault, "\x1b")) {
				t.Errorf("the fault %q got through", e.Bye.Fault)
			}
		}
	})
}
