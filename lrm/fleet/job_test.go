package fleet

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/expect"
)

func TestAWaitingJobIsReportedOnlyWhenItChanges(t *testing.T) {
	staged(t, func(s *stage) {
		s.do(tag, negotiation.Start)
		expect.Equal(s, "id", s.await(tag, queued).ID, "1")
		s.lrm.show(lrm.Waiting, "Priority")
		s.stillOpenAfter(10 * time.Minute)
		got := s.story(tag)
		expect.Equal(s, "reason and pieces of news", fmt.Sprint(got.Reason, got.pieces), "Priority2")

		s.arrive()
		s.say(bye)
		s.await(tag, ended)
		s.forget(tag)
		expect.Equal(s, "cancels of a job that ends by itself", len(s.lrm.get().cancelled), 0)
	})
}

func TestARefusalHasTheWordsOfTheLRM(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.submitErr, p.dropped = command.Refuse("no such account"), true })
		s.do(tag, negotiation.Start)
		got := s.await(tag, ended)
		expect.Mentions(s, got.Reason, "no such account")
		s.forget(tag)
		state := s.lrm.get()
		expect.Equal(s, "refused, submits and cancels", fmt.Sprint(got.Refused, len(state.requests), len(state.cancelled)), "true 1 0")
	})
}

func TestAStuckJobIsCancelled(t *testing.T) {
	staged(t, func(s *stage) {
		s.do(tag, negotiation.Start)
		s.await(tag, queued)
		s.lrm.show(lrm.Stuck, "PartitionTimeLimit")
		got := s.await(tag, ended)
		expect.Mentions(s, got.Reason, "job 1", "PartitionTimeLimit")
		expect.Equal(s, "refused", got.Refused, true)
		expect.Equal(s, "jobs left", len(s.lrm.get().jobs), 0)
	})
}

func TestASubmitThatTimesOutButWasQueuedIsNotRepeated(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.submitErr, p.delay, p.down = errSilent, time.Minute, true })
		s.do(tag, negotiation.Start)
		s.stillOpenAfter(10 * time.Minute)
		s.lrm.set(func(p *puppetState) { p.down = false })
		s.await(tag, queued)
		s.restart(func() {})
		s.stillOpenAfter(10 * time.Minute)
		expect.Equal(s, "submits", len(s.lrm.get().requests), 1)
	})
}

func TestAnAgentIsHeardWhileItsSubmitHangs(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.delay = time.Hour })
		s.begin()
		expect.Equal(s, "submits in progress", s.lrm.get().busy, 1)
	})
}

func TestTheTwinOfARepeatedSubmitIsCancelled(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.submitErr, p.blind = errSilent, true })
		s.do(tag, negotiation.Start)
		expect.Equal(s, "submits before a look-up", len(s.lrm.get().requests), 1)
		s.lrm.set(func(p *puppetState) { p.submitErr = nil })
		expect.Equal(s, "id", s.await(tag, queued).ID, "2")
		s.arrive()
		s.lrm.set(func(p *puppetState) { p.blind, p.jobs[1].State = false, lrm.Ended })
		s.stillOpenAfter(5 * time.Minute)
		s.say(bye)
		s.await(tag, ended)
		expect.Equal(s, "jobs left", len(s.lrm.get().jobs), 0)
	})
}

func TestSubmitsThatComeToNothingAreGivenUp(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.submitErr, p.dropped = errSilent, true })
		s.do(tag, negotiation.Start)
		expect.Mentions(s, s.await(tag, ended).Reason, errSilent.Error())
		expect.Equal(s, "submits", len(s.lrm.get().requests), maxTries)
		expect.Equal(s, "a late agent is kept out", s.dir(tag).Claimed(), true)
	})
}

func TestStopNeedsNoAnswerFromTheLRM(t *testing.T) {
	staged(t, func(s *stage) {
		s.lrm.set(func(p *puppetState) { p.delay, p.down = time.Minute, true })
		s.do(tag, negotiation.Start)
		time.Sleep(time.Second)
		s.do(tag, negotiation.Stop)
		s.await(tag, ended)
		expect.Equal(s, "agents are kept out", s.dir(tag).Claimed(), true)
		s.do(tag, negotiation.Forget)
		time.Sleep(10 * time.Minute)
		expect.Equal(s, "the folder stays while the job does", exists(string(s.dir(tag))), true)
		s.lrm.set(func(p *puppetState) { p.down = false })
		s.forget(tag)
		expect.Equal(s, "jobs left", len(s.lrm.get().jobs), 0)
	})
}

func TestStopWaitsForAnAgentThatGotThereFirst(t *testing.T) {
	staged(t, func(s *stage) {
		s.do(tag, negotiation.Start)
		s.await(tag, queued)
		_, err := s.dir(tag).Claim()
		expect.Must(s, err)
		s.do(tag, negotiation.Stop)
		s.pulse(5 * time.Minute)
		expect.Equal(s, "ended and stopped", fmt.Sprint(s.story(tag).Ended, s.dir(tag).Stopped()), "false true")
		expect.Mentions(s, s.await(tag, ended).Reason, "cancelled")
	})
}

func TestLateResultsOutlastFailedAndEmptyListings(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		s.lrm.set(func(p *puppetState) { p.down = true })
		s.stillOpenAfter(10 * time.Minute)
		s.lrm.set(func(p *puppetState) { p.down, p.blind = false, true })
		s.stillOpenAfter(80 * time.Second)
		s.say(gave(work.Result{Exit: 7}))
		got := s.await(tag, ended)
		expect.Mentions(s, got.Reason, "no longer lists")
		expect.Equal(s, "exit code", got.results[0].Exit, 7)
		expect.Equal(s, "fenced", s.dir(tag).Stopped(), true)
	})
}

func TestAPulseOutweighsTheLRM(t *testing.T) {
	for name, lose := range map[string]func(*puppet){
		"omitted":  func(p *puppet) { p.set(func(p *puppetState) { p.jobs = nil }) },
		"ended":    func(p *puppet) { p.show(lrm.Ended, "NODE_FAIL") },
		"requeued": func(p *puppet) { p.show(lrm.Waiting, "BeginTime") },
		"held":     func(p *puppet) { p.show(lrm.Stuck, "launch failed requeued held") },
		"id reused": func(p *puppet) {
			p.set(func(p *puppetState) { p.jobs[0].Tag = "a stranger's" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			staged(t, func(s *stage) {
				s.begin()
				lose(s.lrm)
				s.pulse(5 * time.Minute)
				s.stillOpenAfter(s.pace.grace / 2)
				write(s, s.dir(tag).Path(lrm.LogFile), "killed")
				got := s.await(tag, ended)
				expect.Mentions(s, got.Reason, "killed")
				state := s.lrm.get()
				expect.Equal(s, "refused, submits and cancels", fmt.Sprint(got.Refused, len(state.requests), state.cancelled), "false 1 ["+string(tag)+"]")
			})
		})
	}
}

func TestASuspendedJobIsNotLost(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		for range 10 {
			s.lrm.set(func(p *puppetState) { p.blind = !p.blind })
			s.stillOpenAfter(45 * time.Second)
		}
	})
}

func TestAPurgedAllocationIsNotSubmittedAgain(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		s.restart(func() { expect.Must(s, os.RemoveAll(s.config.WorkDir)) })
		s.tell(tag, lease(1, "true"))
		s.lrm.show(lrm.Ended, "FAILED")
		expect.Mentions(s, s.await(tag, ended).Reason, "FAILED")
		expect.Equal(s, "submits", len(s.lrm.get().requests), 1)
	})
}

func TestAUsedFolderIsNotStartedAgain(t *testing.T) {
	staged(t, func(s *stage) {
		s.begin()
		s.Close()
		clear(s.stories)
		s.open()
		s.do(tag, negotiation.Start)
		got := s.await(tag, ended)
		expect.Mentions(s, got.Reason, "earlier allocation")
		expect.Equal(s, "old events", got.hello, nil)
		s.forget(tag)
		expect.Equal(s, "jobs left", len(s.lrm.get().jobs), 0)
	})
}

func TestATagCannotNameOtherFiles(t *testing.T) {
	staged(t, func(s *stage) {
		precious := s.config.WorkDir + "/souk.bin/precious"
		write(s, precious, "")
		for _, tag := range []work.Tag{"", ".", "souk.bin", "a/../souk.bin"} {
			s.do(tag, negotiation.Start)
			expect.Equal(s, "refused", s.await(tag, ended).Refused, true)
			s.do(tag, negotiation.Forget)
		}
		expect.Equal(s, "submits", len(s.lrm.get().requests), 0)
		expect.Equal(s, "the file is there", exists(precious), true)
	})
}

func TestTheLoadOnTheLRMDependsOnTimeAlone(t *testing.T) {
	staged(t, func(s *stage) {
		time.Sleep(time.Hour)
		s.lrm.set(func(p *puppetState) { p.delay = time.Second })
		each := func(do func(work.Tag)) {
			for n := range 50 {
				do(work.Tag(fmt.Sprint("souk-epoch-", n)))
			}
		}
		each(func(tag work.Tag) { s.do(tag, negotiation.Start) })
		time.Sleep(31 * time.Second)
		state := s.lrm.get()
		expect.Equal(s, "submits, most at once and listings", fmt.Sprint(len(state.requests), state.busiest, state.lists), "50 4 6")
		each(func(tag work.Tag) { s.do(tag, negotiation.Forget) })
		time.Sleep(time.Hour)
		state = s.lrm.get()
		expect.Equal(s, "jobs, listings and allocations", fmt.Sprint(len(state.jobs), state.lists, len(s.allocations)), "0 6 0")
	})
}
