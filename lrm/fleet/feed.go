package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

const (
	// newsSize is about the most of a journal that goes into one piece of news.
	newsSize = 1 << 20
	// adoptions is how many files of one allocation are stored at once, so that their syncs overlap.
	adoptions = 4
)

// A feed gives an agent's events once they are checked and their files are in the store.
type feed struct {
	*allocation
	journal *journal.Reader

	// held are frames that wait for their files. They were read at since, and are looked at again at due.
	held       []frame
	since, due time.Time

	// heard is set once an agent has written, and bye once its Bye has been given out.
	heard, bye bool
	// more is set if the last read may have left frames in the journal.
	more bool
	// broken is why a frame was refused. Nothing after it is read: a later Bye would vouch for results that were missed.
	broken  error
	warning rate.Sometimes
}

type frame struct {
	events []work.Event
	end    journal.Cursor
}

func newFeed(a *allocation, from journal.Cursor) *feed {
	return &feed{
		allocation: a, journal: journal.NewReader(a.dir.Events(), from), heard: from != 0,
		warning: rate.Sometimes{Interval: 10 * time.Minute},
	}
}

// drained reports whether the last read left nothing that could still be given.
func (f *feed) drained() bool { return len(f.held) == 0 && !f.more }

// read returns the events that are ready, and the cursor after them.
func (f *feed) read(now time.Time) (events []work.Event, cursor uint64) {
	fresh, unread := len(f.held) == 0, true
	if fresh {
		f.since, unread = now, f.fill()
	} else if now.Before(f.due) {
		return nil, 0
	}
	ready := f.adopt(now.Sub(f.since) >= f.fleet.pace.late)
	for _, fr := range f.held[:ready] {
		events, cursor = append(events, fr.events...), uint64(fr.end)
	}
	f.held = slices.Delete(f.held, 0, ready)
	f.more = unread && len(f.held) == 0
	// Each look may read a large file, so they grow rarer.
	f.due = time.Now().Add(min(time.Since(f.since)/4, 10*time.Second))
	for i, e := range events {
		if e.Hello != nil {
			leave := f.fleet.disk.enter()
			e.Hello.Age = f.dir.Pulse()
			leave()
		}
		if f.bye = e.Bye != nil; f.bye {
			return events[:i+1], cursor
		}
	}
	return events, cursor
}

// fill takes frames from the journal, and reports whether it stopped for want of room.
func (f *feed) fill() (full bool) {
	if f.broken != nil {
		return false
	}
	leave := f.fleet.disk.enter()
	frames := f.journal.Read(newsSize)
	leave()
	for _, fr := range frames {
		f.heard = true
		events, err := decode(fr.Payload)
		if err != nil {
			f.broken = fmt.Errorf("its agent wrote something that cannot be trusted: %s", command.Words(err.Error()))
			return false
		}
		f.held = append(f.held, frame{events, fr.End})
	}
	return f.journal.Full()
}

// A file is a part of a result that lies in the folder.
type file struct {
	frame  int
	result *work.Result
	part   folder.Part
	ref    *blob.Ref
	path   string
	err    error
}

func (f *feed) files() []*file {
	var files []*file
	for i, fr := range f.held {
		for _, e := range fr.events {
			if e.Finished == nil {
				continue
			}
			r := &e.Finished.Result
			for part, ref := range folder.Files(r) {
				files = append(files, &file{frame: i, result: r, part: part, ref: ref, path: f.dir.Result(e.Finished.Lease, r.Task, part)})
			}
		}
	}
	return files
}

// adopt stores the files of the held frames, and returns how many frames need wait no longer.
func (f *feed) adopt(overdue bool) (ready int) {
	files := f.files()
	var group errgroup.Group
	group.SetLimit(adoptions)
	for _, file := range files {
		group.Go(func() error {
			defer f.fleet.copies.enter()()
			if file.err = f.watched.Err(); file.err == nil {
				file.err = f.fleet.files.Adopt(file.path, *file.ref)
			}
			return nil
		})
	}
	_ = group.Wait()
	for _, file := range files {
		switch {
		case file.err == nil:
		case f.watched.Err() != nil || !overdue:
			return file.frame
		case ourFault(file.err):
			f.warning.Do(func() { f.log.Warn("cannot store a task's files; its result waits", "error", file.err) })
			return file.frame
		default:
			lose(file)
		}
		f.outbox.spend(file.path, f.held[file.frame].end)
	}
	return len(f.held)
}

// ourFault reports whether an error says nothing against the file, which must then be kept however long it takes.
func ourFault(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno) && slices.Contains([]syscall.Errno{
		syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM,
	}, errno)
}

// lose turns a result whose file cannot be had into a loss, which keeps its other parts.
func lose(f *file) {
	*f.ref = blob.Ref{}
	f.result.Outcome, f.result.Exit = work.Lost, cmp.Or(f.result.Exit, 1)
	what := map[folder.Part]string{
		folder.Stdout: "its output", folder.Stderr: "its error output",
		folder.Made: "the files that it made", folder.Kept: "the files that it made for later steps",
	}
	f.result.Note = command.Words(fmt.Sprintf("%s did not reach the node whole: %v", cmp.Or(what[f.part], "its checkpoint"), f.err))
}
