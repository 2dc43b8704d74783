package fleet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/expect"
)

func TestSweepTakesOnlyWhatThisStoreHasForgotten(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		spared := []work.Tag{"souk-epoch-2", "souk-other-3", "souk-epoch-notes", "thesis"}
		for _, tag := range append(spared, "souk-epoch-3") {
			expect.Must(s, s.dir(tag).Create(folder.Setup{}))
		}
		write(s, string(s.dir("souk-epoch-4")), "a file")
		expect.Must(s, os.Symlink(string(s.dir("thesis")), string(s.dir("souk-epoch-5"))))
		s.Sweep(spared[:1])
		expect.Equal(s, "cancelled", fmt.Sprint(s.lrm.get().cancelled), "[souk-epoch-3]")
		expect.Equal(s, "the forgotten folder is there", exists(string(s.dir("souk-epoch-3"))), false)
		for _, tag := range append(spared, tag, "souk-epoch-5") {
			expect.Equal(s, string(tag)+" has gone", s.dir(tag).Gone(), false)
		}
		expect.Equal(s, "the file is there", exists(string(s.dir("souk-epoch-4"))), true)
	})
}

func TestSweepFindsTheJobOfAnAllocationForgottenInACrash(t *testing.T) {
	staged(t, func(s *stage) {
		s.do(tag, negotiation.Start)
		s.await(tag, queued)
		s.Close()
		s.open()
		s.Sweep(nil)
		expect.Equal(s, "jobs and folder", fmt.Sprint(len(s.lrm.get().jobs), exists(string(s.dir(tag)))), "0 false")
	})
}

func TestEachVersionHasItsCopyForAsLongAsItIsNeeded(t *testing.T) {
	staged(t, func(s *stage) {
		upgrade := func(version string) {
			expect.Must(s, os.Remove(s.config.Binary))
			write(s, s.config.Binary, version)
		}
		run := func(tag work.Tag) (path, content string) {
			s.do(tag, negotiation.Start)
			s.await(tag, queued)
			requests := s.lrm.get().requests
			path = requests[len(requests)-1].Command[0]
			data, err := os.ReadFile(path)
			expect.Must(s, err)
			return path, string(data)
		}
		upgrade("two")
		old, content := run(tag)
		expect.Equal(s, "what the first node's agents run", content, "#!/bin/sh\n")
		expect.Equal(s, "where", filepath.Dir(filepath.Dir(old)), s.config.WorkDir)

		s.restart(func() {})
		s.Sweep([]work.Tag{tag})
		current, content := run("souk-epoch-2")
		expect.Equal(s, "what the second's run", content, "two")
		expect.Equal(s, "a waiting job keeps its copy", exists(old), true)

		s.forget(tag)
		s.forget("souk-epoch-2")
		s.Sweep(nil)
		s.eventually("the old copy to go", func() bool { return !exists(old) })
		expect.Must(s, errors.Join(os.Remove(current), os.Remove(filepath.Dir(current))))
		_, content = run("souk-epoch-3")
		expect.Equal(s, "after a purge", content, "two")
	})
}
