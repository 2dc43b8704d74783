//go:build !race

package ship

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/smtp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// advised starts a site that mails. Each call of submit starts a job that soon runs out of budget, and returns the notice of that.
func advised(t *testing.T) (n *grid.Node, office *postOffice, submit func() letter) {
	office = openPostOffice(t, plainly)
	n = site(t, "lyon", "notify:\n  smtp: "+office.address+"\n  from: souk@example.org\n  reply_to: answers@example.org\n")
	n.Up("--lrm", "local", "--cpus", "1", "--price", "3600")
	return n, office, func() letter {
		id := n.Souk("submit", "--notify", "advice", "--mail-user", "ann@example.org", "--budget", "0.2", "--estimate", "0.05s", "-a", "1-3", "--", "sleep", "0.15")
		for {
			// Advice is made afresh as the job spends, and holds still once it has stopped.
			var s api.Status
			grid.Await(t, "the job to stop and ask", func() bool {
				s = n.Status(id)
				return s.Asks && s.Counts.Running == 0 && len(s.Proposals) > 0
			})
			if l := receive(t, office.letters); strings.Contains(l.text, "accept "+s.Proposals[0].ID+"\n") {
				return l
			}
		}
	}
}

func stateOf(n *grid.Node, l letter) advice.State {
	for _, a := range grid.JSON[[]api.Advice](n, "advice") {
		if strings.Contains(l.text, "accept "+a.ID+"\n") {
			return a.State
		}
	}
	return ""
}

func TestAReplyWaitsOutAFullDisk(t *testing.T) {
	t.Parallel()
	n := site(t, "lyon", "")
	socket, err := net.Listen("unix", filepath.Join(n.Home, "souk.sock"))
	expect.Must(t, err)
	defer socket.Close()
	full := &http.Server{ReadHeaderTimeout: grid.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error": "the disk is full"}`, http.StatusInsufficientStorage)
	})}
	go func() { _ = full.Serve(socket) }()
	filter := n.Command("advice", "reply")
	filter.Stdin = strings.NewReader("From: ann@example.org\nSubject: Re: [souk:" + strings.Repeat("A", 26) + "]\n\naccept\n")
	said, _ := filter.CombinedOutput() // The code says it all.
	grid.Outcome{Stderr: string(said), Code: filter.ProcessState.ExitCode()}.Says(t, 75, "the disk is full")
}

func TestAReplyByMailAnswersAdviceOnce(t *testing.T) {
	t.Parallel()
	n, office, submit := advised(t)
	notice := submit()
	has(t, notice.text, "Advice: raise the budget to ", `reply with the one word "accept" or "deny"`)

	// Ann's phone sends through the same server, which hands the mail to the filter.
	reply := func(to letter, from, headers, text string) grid.Outcome {
		t.Helper()
		expect.Must(t, smtp.SendMail(office.address, nil, from, []string{strings.Trim(to.header.Get("Reply-To"), "<>")}, fmt.Appendf(nil,
			"From: <%s>\nSubject: Re: %s\n%sContent-Type: text/plain\nContent-Transfer-Encoding: quoted-printable\n\n%s=\n\n\nSent from my phone\n\n> %s",
			from, to.subject, headers, text, strings.ReplaceAll(to.text, "\n", "\n> "))))
		delivered := receive(t, office.letters)
		if delivered.to != "answers@example.org" {
			t.Fatalf("the next mail is %+v", delivered)
		}
		var stdout, stderr bytes.Buffer
		filter := n.Command("advice", "reply")
		filter.Stdin, filter.Stdout, filter.Stderr = strings.NewReader(delivered.raw), &stdout, &stderr
		_ = filter.Run() // The code says it all.
		return grid.Outcome{Stdout: stdout.String(), Stderr: stderr.String(), Code: filter.ProcessState.ExitCode()}
	}
	const ann = "ann@example.org"
	forged := notice
	forged.subject = regexp.MustCompile(`souk:\w+`).ReplaceAllString(notice.subject, "souk:"+strings.Repeat("A", 26))
	reply(forged, ann, "", "accept").Says(t, 2, "token is unknown")
	reply(notice, "bob@example.org", "", "accept").Says(t, 1, "another address")
	reply(notice, ann, "", "not sure").Says(t, 2, "reply again")
	reply(notice, ann, "Auto-Submitted: auto-replied\n", "OK").Says(t, 0)
	n.Kill()
	reply(notice, ann, "", "accept").Says(t, 75, "no node is running")
	if n.Up(); stateOf(n, notice) != advice.Proposed {
		t.Fatalf("the advice is %s before it was answered", stateOf(n, notice))
	}

	budget := n.Status("lyon-1").Proposals[0].Budget
	has(t, shell(n, `souk __complete advice accept ""`), "lyon-1:")
	has(t, reply(notice, ann, "", "Accept").Stdout, "Accepted advice lyon-1:")
	has(t, receive(t, office.letters).subject, "Accepted for job lyon-1")
	if s := n.Status("lyon-1"); stateOf(n, notice) != advice.Used || *s.Budget != budget {
		t.Errorf("the advice is %s, and the job %+v", stateOf(n, notice), s)
	}
	grid.Await(t, "the job to go on", func() bool { return n.Status("lyon-1").Cost > 200_000 })
	n.Souk("cancel", "lyon-1")
	n.Try("wait", "lyon-1")
	awaitMetric(n, `souk_notices_waiting{channel="mail"} 0`)
	for len(office.letters) > 0 {
		<-office.letters // The job may have asked for more meanwhile.
	}
	reply(notice, ann, "", "deny").Says(t, 2, "has been used")

	second := submit()
	if has(t, reply(second, ann, "", "No thanks").Stdout, "Denied advice lyon-2:"); stateOf(n, second) != advice.Denied {
		t.Errorf("the advice is %s", stateOf(n, second))
	}
}
