package notify

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

// headline holds only an id and Souk's own words.
func headline(n api.Notice) string {
	what := "has begun"
	switch state := n.Status.State; {
	case n.Event == job.OnAdvice:
		what = "has advice for you"
	case state == api.Done:
		what = "is done"
	case state == api.Failed:
		what = "has failed"
	case state.Ended():
		what = "was " + string(state)
	}
	return "Job " + n.Status.Job + " " + what
}

// write puts a notice into the words of a letter's channel.
func (o *Outbox) write(l *letter, n api.Notice) {
	if l.Channel == Webhook {
		text, _ := json.Marshal(n) // Its types cannot fail.
		l.Body = string(text)
		return
	}
	l.Subject = fmt.Sprintf("%s: %.60s", n.Text, oneLine(n.Status.Name))
	// No line is a word of answer alone, so a reply that only repeats this text answers nothing.
	body := &strings.Builder{}
	fmt.Fprintf(body, "%s.\n\n", n.Text)
	if n.Question != nil {
		o.writeQuestion(body, n)
		if o.settings.ReplyTo != "" {
			l.Subject += " [" + tokenMark + n.Token + "]"
		}
	}
	writeStatus(body, n.Status)
	l.Body = body.String()
}

func (o *Outbox) writeQuestion(body *strings.Builder, n api.Notice) {
	fmt.Fprintf(body, "%s\nTo answer, until %s:\n", inLines(n.Question.Text), n.Question.Expires.Local().Format(dateLayout))
	if o.settings.ReplyTo != "" {
		fmt.Fprintln(body, `- reply with the one word "accept" or "deny", and keep the subject`)
	}
	if n.AnswerURL != "" {
		fmt.Fprintln(body, "- open", n.AnswerURL)
	}
	fmt.Fprintf(body, "- run: souk advice accept %s\n  or:  souk advice deny %[1]s\n\n", n.Question.Advice)
}

const dateLayout = "Mon 2 Jan 15:04 MST"

func writeStatus(body *strings.Builder, s api.Status) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(body, "%s: %s\n", name, oneLine(value))
		}
	}
	c := s.Counts
	field("Name", s.Name)
	field("Tasks", counted(map[string]int{
		"pending": c.Pending, "running": c.Running, "suspended": c.Suspended, "done": c.Done, "failed": c.Failed,
		"cancelled": c.Cancelled, "skipped": c.Skipped, "unknown": c.Unknown,
	}, "%[2]d %[1]s"))
	field("Done at", counted(s.Sites, "%s %d"))
	field("Spent", s.Cost.String()+" credits")
	field("Held up", s.Waits)
	if s.Ended != nil {
		field("Took", s.Ended.Sub(s.Submitted).Round(time.Second).String()+" from submitting")
		field("Exit code", fmt.Sprint(*s.ExitCode))
	}
	fmt.Fprintf(body, "\nMore: souk status %s\n", s.Job)
}

func counted(counts map[string]int, format string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] > 0 {
			parts = append(parts, fmt.Sprintf(format, name, counts[name]))
		}
	}
	return strings.Join(parts, ", ")
}

// Outcome is the word for an answer that has been applied.
func Outcome(answer api.Answer) string {
	if answer.Accept {
		return "Accepted"
	}
	return "Denied"
}

func inLines(text string) (lines string) {
	for line := range strings.Lines(text) {
		lines += oneLine(line) + "\n"
	}
	return lines
}

// oneLine keeps the words of a user or a peer from starting a header or a line of their own, or turning the text around.
func oneLine(text string) string {
	return strings.TrimSpace(strings.Map(func(c rune) rune {
		if unicode.IsGraphic(c) {
			return c
		}
		return ' '
	}, text))
}
